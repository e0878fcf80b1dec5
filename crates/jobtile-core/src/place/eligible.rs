//! The input of the solver: the hosts that a job may use, and how much of each.
//!
//! Hosts that the solver cannot tell apart are merged into one group (symmetry reduction), so a
//! large cluster with few node types is a small problem.

use std::sync::Arc;

use super::math::min_limit;
use crate::cluster::{Cluster, NodeGroup, NodeType};
use crate::diagnostic::ValueError;
use crate::hostlist::HostList;
use crate::job::{Geometry, Match};
use crate::units::Bytes;

const ALLOCATION_SYNTAX: &str = "write HOST:CORES for each host, as in n8a:8,n16b:16";

/// What a scheduler allocated on each of some hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostAllocation {
    /// The hosts, which each give the same.
    pub hosts: HostList,
    /// The cores per host.
    pub cores: u32,
    /// The GPUs per host, or `None` for all that it has.
    pub gpus: Option<u32>,
    /// The memory per host, or `None` for all that it has.
    pub memory: Option<Bytes>,
    /// The maximum number of ranks per host for which memory and GPUs were set aside.
    pub ranks: Option<u32>,
}

impl HostAllocation {
    /// Returns an allocation of `cores` cores on each host, with no other limit.
    pub fn cores(hosts: HostList, cores: u32) -> Self {
        Self {
            hosts,
            cores,
            gpus: None,
            memory: None,
            ranks: None,
        }
    }
}

/// All that a scheduler allocated to a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation(pub Vec<HostAllocation>);

impl Allocation {
    /// Reads text such as `n8a:8,c[1-4]:16`. A host without a count gives all its cores.
    pub fn parse(text: &str, cluster: &Cluster) -> Result<Self, ValueError> {
        let mut allocation = Self::default();
        let mut named = HostList::default();
        for entry in split_outside_brackets(text) {
            let (hosts, cores) = parse_entry(entry)?;
            allocation.add_hosts(&hosts, cores, cluster)?;
            named.extend(&hosts);
        }
        if let Some(host) = named.repeated() {
            return Err(ValueError::new(
                format!("names {host} twice"),
                "add up its cores",
            ));
        }
        Ok(allocation)
    }

    fn add_hosts(
        &mut self,
        hosts: &HostList,
        cores: Option<u32>,
        cluster: &Cluster,
    ) -> Result<(), ValueError> {
        let unknown = hosts.difference(&cluster.hosts());
        if !unknown.is_empty() {
            return Err(ValueError::new(
                format!("names {unknown}, not in the cluster"),
                format!("it has {}", cluster.hosts()),
            ));
        }
        for nodes in cluster.nodes() {
            let matching = hosts.intersection(&nodes.hosts);
            if matching.is_empty() {
                continue;
            }
            let available = nodes.node_type.usable.core_count();
            let cores = cores.unwrap_or(available);
            if cores > available {
                return Err(ValueError::new(
                    format!("gives {cores} cores of {matching}, which has {available}"),
                    ALLOCATION_SYNTAX,
                ));
            }
            self.0.push(HostAllocation::cores(matching, cores));
        }
        Ok(())
    }
}

/// Splits text at its commas, except for those inside a host list's brackets.
fn split_outside_brackets(text: &str) -> Vec<&str> {
    let mut entries = Vec::new();
    let mut start = 0;
    let mut in_brackets = false;
    for (position, character) in text.char_indices() {
        match character {
            '[' => in_brackets = true,
            ']' => in_brackets = false,
            ',' if !in_brackets => {
                entries.push(&text[start..position]);
                start = position + 1;
            }
            _ => {}
        }
    }
    entries.push(&text[start..]);
    entries
}

/// Reads `HOSTS` or `HOSTS:CORES`.
fn parse_entry(entry: &str) -> Result<(HostList, Option<u32>), ValueError> {
    let (hosts, cores) = match entry.split_once(':') {
        Some((hosts, cores)) => (hosts, Some(cores.trim())),
        None => (entry, None),
    };
    let hosts: HostList = hosts.parse()?;
    if !hosts.is_empty() {
        match cores.map(str::parse) {
            None => return Ok((hosts, None)),
            Some(Ok(cores @ 1..)) => return Ok((hosts, Some(cores))),
            Some(_) => {}
        }
    }
    Err(ValueError::new(
        format!("has `{entry}`, which is not a host and a count of cores"),
        ALLOCATION_SYNTAX,
    ))
}

/// Where a job is placed: an idle cluster, or the part of one that was allocated.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    /// The whole cluster.
    pub cluster: &'a Cluster,
    /// The job's allocation, or `None` if the whole cluster is taken to be idle.
    pub allocation: Option<&'a Allocation>,
}

/// Hosts that the solver cannot tell apart.
#[derive(Clone, Debug)]
pub struct Group {
    /// The names of the hosts.
    pub hosts: HostList,
    /// How many hosts there are.
    pub count: i64,
    /// The hardware of each host.
    pub node_type: Arc<NodeType>,
    /// The cores available per host.
    pub cores: u32,
    /// The GPUs available per host.
    pub gpus: u32,
    /// The memory available per host, if it is known.
    pub memory: Option<Bytes>,
    /// The maximum number of ranks per host, if the allocation limits them.
    pub ranks: Option<u32>,
}

impl Group {
    /// Returns a group whose hosts give all that jobs may use of them.
    pub fn whole(hosts: HostList, node_type: &Arc<NodeType>) -> Self {
        Self {
            count: hosts.len() as i64,
            hosts,
            node_type: Arc::clone(node_type),
            cores: node_type.usable.core_count(),
            gpus: node_type.usable.gpu_count(),
            memory: node_type.memory,
            ranks: None,
        }
    }

    fn gives_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node_type, &other.node_type)
            && self.cores == other.cores
            && self.gpus == other.gpus
            && self.memory == other.memory
            && self.ranks == other.ranks
    }
}

/// The hosts of a site that one job may use.
#[derive(Clone, Debug, Default)]
pub struct EligibleNodes {
    /// The hosts that the job may use.
    pub groups: Vec<Group>,
    /// The hosts that are left out, and why.
    pub ruled_out: Vec<(HostList, String)>,
}

impl EligibleNodes {
    /// Adds hosts, and merges them into an earlier group if that gives the same.
    pub fn add(&mut self, group: Group) {
        if let Some(existing) = self
            .groups
            .iter_mut()
            .find(|existing| existing.gives_same_as(&group))
        {
            existing.hosts.extend(&group.hosts);
            existing.count += group.count;
        } else if group.count > 0 {
            self.groups.push(group);
        }
    }

    fn rule_out(&mut self, hosts: &HostList, reason: String) {
        if hosts.is_empty() {
            return;
        }
        match self
            .ruled_out
            .iter_mut()
            .find(|(_, existing)| *existing == reason)
        {
            Some((existing, _)) => existing.extend(hosts),
            None => self.ruled_out.push((hosts.clone(), reason)),
        }
    }

    /// Returns all the hosts that the job may use.
    pub fn hosts(&self) -> HostList {
        let mut hosts = HostList::default();
        for group in &self.groups {
            hosts.extend(&group.hosts);
        }
        hosts
    }
}

/// Returns the type of GPU that the job needs. A job without GPUs needs none, even if it names one.
fn required_gpu_type(geometry: &Geometry) -> Option<&str> {
    if geometry.wants_gpus() {
        geometry.gpu_type.as_deref()
    } else {
        None
    }
}

/// Returns whether two jobs may use the same hosts on every site.
pub(super) fn selects_same_hosts(a: &Geometry, b: &Geometry) -> bool {
    a.queue == b.queue
        && a.features == b.features
        && a.hosts == b.hosts
        && required_gpu_type(a) == required_gpu_type(b)
        && a.constraints == b.constraints
}

impl<'a> Site<'a> {
    /// Returns a site on which the whole cluster is free.
    pub fn idle(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            allocation: None,
        }
    }

    /// Returns the queue that the job goes to, if one is known. The default queue does not apply
    /// within an allocation, which has settled that already.
    pub fn queue(&self, geometry: &'a Geometry) -> Option<&'a str> {
        let named = geometry.queue.as_deref();
        if self.allocation.is_some() {
            return named;
        }
        named.or(self.cluster.default_queue.as_deref())
    }

    /// Returns the hosts that the job may use, and the reasons why it may not use the others.
    pub fn eligible_nodes(&self, geometry: &Geometry) -> EligibleNodes {
        let mut eligible = EligibleNodes::default();
        let Some(allocation) = self.allocation else {
            for nodes in self.cluster.nodes() {
                let mut group = Group::whole(nodes.hosts.clone(), &nodes.node_type);
                if let Some(slots) = nodes.slots_in(self.queue(geometry)) {
                    group.cores = group.cores.min(slots);
                }
                group.gpus = nodes.node_type.gpus_of_type(required_gpu_type(geometry));
                self.add_or_rule_out(&mut eligible, group, nodes, geometry);
            }
            return eligible;
        };
        for allocated in &allocation.0 {
            for nodes in self.cluster.nodes() {
                let mut group =
                    Group::whole(allocated.hosts.intersection(&nodes.hosts), &nodes.node_type);
                group.cores = group.cores.min(allocated.cores);
                if let Some(gpus) = allocated.gpus {
                    group.gpus = group.gpus.min(gpus);
                }
                group.memory = min_limit(allocated.memory, group.memory);
                group.ranks = allocated.ranks;
                self.add_or_rule_out(&mut eligible, group, nodes, geometry);
            }
        }
        eligible
    }

    fn add_or_rule_out(
        &self,
        eligible: &mut EligibleNodes,
        mut group: Group,
        nodes: &NodeGroup,
        geometry: &Geometry,
    ) {
        if let Some(reason) = self.reason_to_rule_out(nodes, geometry) {
            eligible.rule_out(&group.hosts, reason);
            return;
        }
        if let Some(named) = &geometry.hosts {
            eligible.rule_out(&group.hosts.difference(named), "not among `hosts`".into());
            group.hosts = group.hosts.intersection(named);
            group.count = group.hosts.len() as i64;
        }
        eligible.add(group);
    }

    /// Returns why the job cannot use these nodes. What a cluster states nowhere is unknown, and is
    /// no reason to leave a node out.
    fn reason_to_rule_out(&self, nodes: &NodeGroup, geometry: &Geometry) -> Option<String> {
        if let Some(queue) = self.queue(geometry)
            && !nodes.serves(queue)
        {
            return Some(format!("not in the queue {queue}"));
        }
        for constraint in &geometry.constraints {
            if let Match::Unmet(actual) = constraint.against(&nodes.facts, nodes.node_type.memory) {
                return Some(format!("with {actual}"));
            }
        }
        let missing = geometry
            .features
            .iter()
            .find(|feature| !nodes.node_type.has_feature(feature));
        if let Some(feature) = missing
            && self.states_features()
        {
            return Some(format!("without the feature {feature}"));
        }
        let required = required_gpu_type(geometry)?;
        let types: Vec<&str> = nodes.node_type.gpu_type_names().collect();
        if types.is_empty() || types.iter().any(|name| name.eq_ignore_ascii_case(required)) {
            return None;
        }
        Some(format!("with GPUs of type {}", types.join(" and ")))
    }

    fn states_features(&self) -> bool {
        self.cluster
            .nodes()
            .iter()
            .any(|nodes| !nodes.node_type.features.is_empty())
    }
}
