//! Works out what to ask a scheduler for, so that every allocation that it may make holds the job.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::cluster::{Cluster, NodeGroup, NodeType};
use crate::expr::Name;
use crate::hostlist::HostList;
use crate::job::{Count, Geometry, Limits, MixedNodes, Range};
use crate::place::{
    Class, EligibleNodes, Group, NodeRun, Outcome, Plan, Rules, Share, Site, Unit, best_variant,
    capacity, place,
};
use crate::topology::Topology;
use crate::units::Bytes;

/// The form in which a job's cores are requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// So many ranks of `cores` cores each, anywhere, with each rank's cores on one host.
    Ranks {
        /// How many ranks there are.
        processes: u64,
        /// The cores per rank.
        cores: u32,
    },
    /// The same cores on each of so many nodes, for at most `ranks` ranks.
    Shares {
        /// How many nodes there are.
        nodes: u64,
        /// The cores per node.
        cores: u32,
        /// The maximum number of ranks on a node.
        ranks: u32,
    },
    /// So many whole nodes, each for at most `ranks` ranks.
    WholeNodes {
        /// How many nodes there are.
        nodes: u64,
        /// The maximum number of ranks on a node.
        ranks: u32,
    },
}

/// The memory that is requested, and what it is counted by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// This much is requested for each core.
    PerCore(Bytes),
    /// This much is requested on each node.
    PerNode(Bytes),
}

/// One way to request a job that is sure to hold it, in terms that every scheduler has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestOption {
    /// How many ranks, cores or nodes are requested.
    pub shape: Shape,
    /// The hosts that the scheduler may choose from.
    pub hosts: HostList,
    /// The memory to request, if the job needs any set aside.
    pub memory: Option<Memory>,
    /// The GPUs per rank if the shape is `Ranks`, and else per node.
    pub gpus: u32,
}

impl RequestOption {
    /// The hosts that may be chosen, grouped as the cluster groups them.
    pub fn nodes<'a>(&self, cluster: &'a Cluster) -> Vec<(&'a NodeGroup, HostList)> {
        let mut groups = Vec::new();
        for nodes in cluster.nodes() {
            let hosts = nodes.hosts.intersection(&self.hosts);
            if !hosts.is_empty() {
                groups.push((nodes, hosts));
            }
        }
        groups
    }
}

/// The ways to request a job that are sure to hold it, the best first. `preview` is the job's plan
/// on the idle cluster.
///
/// Hosts that are down are left out if the job fits without them, so that it does not wait for a
/// repair.
pub fn needs(geometry: &Geometry, cluster: &Cluster, preview: &Plan) -> Vec<RequestOption> {
    let geometry = &as_previewed(geometry, cluster, preview);
    let mut eligible = Site::idle(cluster).eligible_nodes(geometry);
    let mut plan = preview.clone();
    if !cluster.down.is_empty() {
        let working = without_hosts(&eligible, &cluster.down);
        if let Outcome::Placed(plan_on_working) = place(geometry, &working) {
            eligible = working;
            plan = plan_on_working;
        }
    }
    let one_type = geometry.mixed_nodes != MixedNodes::Allow && has_one_topology(&plan);
    let hosts = eligible.hosts();
    let may_get_reserved = cluster
        .nodes()
        .iter()
        .any(|nodes| nodes.counts_reserved_cpus() && !nodes.hosts.intersection(&hosts).is_empty());
    let builder = OptionBuilder {
        geometry,
        eligible: &eligible,
        plan: &plan,
        one_type,
        may_get_reserved,
    };

    let mut options = builder.as_ranks();
    let by_nodes = builder.as_nodes();
    // A request for ranks must name one type of host. One node is always of one type, so a request
    // for a single node may name every host that holds the job, and is the better one.
    if one_type && plan.processes() > 1 && builder.node_types().len() > 1 && !options.is_empty() {
        let on_one_node = by_nodes
            .iter()
            .find(|option| matches!(option.shape, Shape::Shares { nodes: 1, .. }));
        if let Some(option) = on_one_node {
            options.insert(0, option.clone());
        }
    }
    options.extend(by_nodes);
    // The last resort is to take the very hosts of the plan, whole.
    options.push(builder.option(&plan, plan.hosts(), true));
    options.dedup();
    options
}

/// The geometry with its choices settled: one variant, and a fixed number in place of `fill`.
fn as_previewed(geometry: &Geometry, cluster: &Cluster, preview: &Plan) -> Geometry {
    let mut settled = if geometry.alternatives.is_empty() {
        geometry.clone()
    } else {
        best_variant(geometry, &Site::idle(cluster).eligible_nodes(geometry)).0
    };
    // Smaller nodes would meet `fill` too, with fewer ranks than the user was shown.
    if let Some(filler) = geometry.filler() {
        let processes = preview.numbering().processes_of(filler);
        settled.components[filler].processes = Count::exactly(processes as i64);
    }
    settled
}

fn without_hosts(eligible: &EligibleNodes, excluded: &HostList) -> EligibleNodes {
    let mut rest = EligibleNodes::default();
    for group in &eligible.groups {
        let hosts = group.hosts.difference(excluded);
        rest.add(Group {
            count: hosts.len() as i64,
            hosts,
            ..group.clone()
        });
    }
    rest
}

fn has_one_topology(plan: &Plan) -> bool {
    plan.runs
        .iter()
        .all(|run| Arc::ptr_eq(&run.topology, &plan.runs[0].topology))
}

/// Derives the ways to request a job from its plan on the eligible hosts.
struct OptionBuilder<'a> {
    geometry: &'a Geometry,
    eligible: &'a EligibleNodes,
    plan: &'a Plan,
    /// Whether all the job's nodes must be of one type.
    one_type: bool,
    /// Whether a part of a node might be made up of CPUs that the job may not use.
    may_get_reserved: bool,
}

/// Hosts that together have room for all the job's ranks.
struct Pool {
    hosts: HostList,
    /// How many ranks they hold.
    capacity: i64,
    wastes_gpus: bool,
}

/// How good a request for nodes is. The fields are compared in order, and less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    nodes: u64,
    wastes_gpus: bool,
    eligible_hosts: Reverse<u64>,
    cores_per_node: u32,
}

fn eligible_nodes(groups: Vec<Group>) -> EligibleNodes {
    EligibleNodes {
        groups,
        ruled_out: Vec::new(),
    }
}

/// Whether the ranks of all components take the same resources, whatever their threads.
fn ranks_are_interchangeable(rules: &Rules) -> bool {
    let classes = &rules.classes;
    if classes.len() > 1 && classes[0].limits != Default::default() {
        return false;
    }
    classes
        .iter()
        .all(|class| without_threads(class) == without_threads(&classes[0]))
}

fn without_threads(class: &Class) -> Class {
    Class {
        threads: 0,
        ..*class
    }
}

fn binds_to_hwthreads(rules: &Rules) -> bool {
    rules
        .classes
        .iter()
        .any(|class| class.unit == Unit::Hwthread)
}

/// Whether two nodes agree in both the minimum and the maximum number of hwthreads that a core has.
fn have_same_hwthreads(a: &Topology, b: &Topology) -> bool {
    a.size(Name::HwthreadsPerCore) == b.size(Name::HwthreadsPerCore)
        && a.threads_per_core() == b.threads_per_core()
}

/// The greatest value that `count` has on any node of the plan.
fn max_per_node(plan: &Plan, count: impl Fn(&NodeRun) -> u32) -> u32 {
    plan.runs.iter().map(count).max().unwrap_or(0)
}

/// How many different GPUs the ranks on each of the run's nodes are bound to.
fn distinct_gpus(run: &NodeRun) -> usize {
    let mut gpus: BTreeSet<u32> = BTreeSet::new();
    for rank in &run.binding.ranks {
        gpus.extend(rank.gpus.iter().copied());
    }
    gpus.len()
}

impl OptionBuilder<'_> {
    fn node_types(&self) -> Vec<&Arc<NodeType>> {
        let mut node_types: Vec<&Arc<NodeType>> = Vec::new();
        for group in &self.eligible.groups {
            if !node_types
                .iter()
                .any(|node_type| Arc::ptr_eq(node_type, &group.node_type))
            {
                node_types.push(&group.node_type);
            }
        }
        node_types
    }

    fn wastes_gpus(&self, node_type: &NodeType) -> bool {
        !self.geometry.wants_gpus() && node_type.topology.gpu_count() > 0
    }

    /// The requests for a number of ranks, which leave it to the scheduler to spread them.
    fn as_ranks(&self) -> Vec<RequestOption> {
        let geometry = self.geometry;
        let rules = &self.plan.runs[0].share.rules;
        let class = rules.classes[0];
        let processes = self.plan.processes();
        let cores = class.width.max(1);
        let mut memory_per_core = geometry.memory_per_core;
        if class.memory > 0 {
            let for_rank = Bytes(class.memory.div_ceil(cores.into()));
            memory_per_core = memory_per_core.max(Some(for_rank));
        }
        if !self.ranks_may_land_anywhere(rules) {
            return Vec::new();
        }
        if memory_per_core.is_some() && (geometry.memory_per_node.is_some() || geometry.exclusive) {
            return Vec::new();
        }
        let memory = match memory_per_core {
            Some(memory) => Some(Memory::PerCore(memory)),
            None => geometry.memory_per_node.map(Memory::PerNode),
        };
        let mut options = Vec::new();
        for pool in self.pools() {
            options.push(RequestOption {
                shape: Shape::Ranks { processes, cores },
                hosts: pool.hosts,
                memory,
                gpus: class.gpus,
            });
        }
        options
    }

    /// Whether the job is met however the scheduler spreads its ranks over nodes.
    fn ranks_may_land_anywhere(&self, rules: &Rules) -> bool {
        let geometry = self.geometry;
        let class = &rules.classes[0];
        let has_limits = geometry.scopes().any(|limits| *limits != Limits::default());
        let has_fixed_count = geometry
            .components
            .iter()
            .all(|component| component.processes.fixed().is_some());
        let depends_on_nodes =
            geometry.totals.any() || geometry.tile.is_some() || geometry.names_node_sizes();
        let shares_gpus =
            geometry.gpus_per_node > 0 || (class.gpus > 0 && geometry.processes_per_gpu != 1);
        ranks_are_interchangeable(rules)
            && !self.may_get_reserved
            && class.unit != Unit::Hwthread
            && !has_limits
            && has_fixed_count
            && !depends_on_nodes
            && !shares_gpus
    }

    /// The sets of hosts that a request for ranks may name: first those that leave no GPUs idle,
    /// and among those the largest first.
    fn pools(&self) -> Vec<Pool> {
        // The ranks are interchangeable, so the first component stands for all of them.
        let first_component = Geometry {
            components: self.geometry.components[..1].to_vec(),
            ..self.geometry.clone()
        };
        let at_least_one = Range {
            min: 1,
            ..Range::ANY
        };
        let mut capacities = Vec::new();
        for group in &self.eligible.groups {
            let eligible = eligible_nodes(vec![group.clone()]);
            if let Some(ranks) = capacity(&first_component, &eligible, 0, at_least_one) {
                capacities.push((group, ranks));
            }
        }
        let mut pools = Vec::new();
        if self.one_type && self.plan.processes() > 1 {
            for node_type in self.node_types() {
                pools.extend(self.pool(&capacities, Some(node_type)));
            }
        } else {
            pools.extend(self.pool(&capacities, None));
        }
        pools.sort_by_key(|pool| (pool.wastes_gpus, Reverse(pool.capacity)));
        pools
    }

    /// The groups of one type, or of every type, if together they hold the job. `capacities` has
    /// the number of ranks that each group holds.
    fn pool(
        &self,
        capacities: &[(&Group, i64)],
        node_type: Option<&Arc<NodeType>>,
    ) -> Option<Pool> {
        let mut groups = Vec::new();
        let mut capacity = 0;
        for &(group, ranks) in capacities {
            if node_type.is_none_or(|node_type| Arc::ptr_eq(node_type, &group.node_type)) {
                groups.push(group.clone());
                capacity += ranks;
            }
        }
        if (capacity as u64) < self.plan.processes() {
            return None;
        }
        Some(Pool {
            hosts: eligible_nodes(groups).hosts(),
            capacity,
            wastes_gpus: node_type.is_some_and(|node_type| self.wastes_gpus(node_type)),
        })
    }

    /// The requests for a number of nodes. Each group in turn is taken as a model: the job is
    /// planned as if all hosts were like it, and the request names the hosts that can stand in.
    fn as_nodes(&self) -> Vec<RequestOption> {
        let all_hosts = self.eligible.hosts();
        let mut found = Vec::new();
        for model in &self.eligible.groups {
            let uniform = eligible_nodes(vec![Group {
                hosts: all_hosts.clone(),
                count: all_hosts.len() as i64,
                ..model.clone()
            }]);
            let Outcome::Placed(plan) = place(self.geometry, &uniform) else {
                continue;
            };
            let hosts = self.stand_ins(model, &plan);
            if hosts.len() < plan.nodes() {
                continue;
            }
            let cost = Cost {
                nodes: plan.nodes(),
                wastes_gpus: self.wastes_gpus(&model.node_type),
                eligible_hosts: Reverse(hosts.len()),
                cores_per_node: model.cores,
            };
            let whole = self.needs_whole_nodes(&plan);
            found.push((cost, self.option(&plan, hosts, whole)));
        }
        found.sort_by_key(|(cost, _)| *cost);
        found.into_iter().map(|(_, option)| option).collect()
    }

    /// The hosts that can take the place of any node of a plan that was made for `model`.
    fn stand_ins(&self, model: &Group, plan: &Plan) -> HostList {
        let may_mix = !self.one_type || plan.nodes() == 1;
        let mut groups = Vec::new();
        for group in &self.eligible.groups {
            let is_allowed = may_mix || Arc::ptr_eq(&group.node_type, &model.node_type);
            if is_allowed && plan.runs.iter().all(|run| self.stands_in(group, run)) {
                groups.push(group.clone());
            }
        }
        eligible_nodes(groups).hosts()
    }

    /// Whether it matters which of a node's cores the job gets.
    fn needs_whole_nodes(&self, plan: &Plan) -> bool {
        let geometry = self.geometry;
        let run = &plan.runs[0];
        let has_uneven_cores =
            run.topology.size(Name::HwthreadsPerCore) != run.topology.threads_per_core();
        geometry.exclusive
            || self.may_get_reserved
            || geometry.totals.sockets.is_some()
            || geometry
                .scopes()
                .any(|limits| limits.socket.is_some() || limits.numa.is_some())
            || geometry.names_node_sizes()
            || !ranks_are_interchangeable(&run.share.rules)
            || (binds_to_hwthreads(&run.share.rules) && has_uneven_cores)
    }

    /// Whether a host of `group` can hold what the plan puts on each node of `run`.
    fn stands_in(&self, group: &Group, run: &NodeRun) -> bool {
        let topology = &group.node_type.usable;
        let rules = &run.share.rules;
        let cores = self.cores_of(run);
        if group.cores < cores || (group.gpus as usize) < distinct_gpus(run) {
            return false;
        }
        if !self.gives_same_rules(topology, rules) {
            return false;
        }
        let counts_hwthreads = binds_to_hwthreads(rules) || run.share.hwthreads.is_some();
        if counts_hwthreads && !have_same_hwthreads(topology, &run.topology) {
            return false;
        }
        let overflows = rules.classes.iter().any(|class| class.overflows);
        if overflows && !Arc::ptr_eq(topology, &run.topology) {
            return false;
        }
        if group
            .memory
            .is_some_and(|memory| memory < self.memory_of(run))
        {
            return false;
        }
        let share = Share {
            cores,
            ..run.share.clone()
        };
        share.bind(topology).is_some()
    }

    /// Whether the job's keys come to the same `rules` on a node with this topology.
    fn gives_same_rules(&self, topology: &Topology, rules: &Rules) -> bool {
        if self.geometry.allocation_only {
            return true;
        }
        let crowding = rules
            .classes
            .iter()
            .map(|class| class.share)
            .max()
            .unwrap_or(1);
        Rules::of(self.geometry, topology, 1) == *rules
            || Rules::of(self.geometry, topology, crowding) == *rules
    }

    /// The cores that each node of `run` must have.
    fn cores_of(&self, run: &NodeRun) -> u32 {
        let geometry = self.geometry;
        if !geometry.exclusive || geometry.tile.is_some() || geometry.totals.any() {
            return run.share.cores;
        }
        // Under `exclusive` a node gives what it has, which need not be what the model has.
        let min = if geometry.all_float() {
            run.share.processes()
        } else {
            1
        };
        run.binding.bound_cores(&run.topology).max(min)
    }

    /// The GPUs that each node of `run` must have for its ranks.
    fn gpus_of(&self, run: &NodeRun) -> u32 {
        let mut total: u32 = 0;
        let mut max_per_rank = 0;
        for rank in &run.binding.ranks {
            let gpus = rank.gpus.len() as u32;
            total += gpus;
            max_per_rank = max_per_rank.max(gpus);
        }
        total
            .div_ceil(self.geometry.processes_per_gpu)
            .max(max_per_rank)
    }

    /// The memory that each node of `run` must have.
    fn memory_of(&self, run: &NodeRun) -> Bytes {
        let mut for_ranks: u64 = 0;
        for (class, &ranks) in run.share.rules.classes.iter().zip(&run.share.ranks) {
            for_ranks = for_ranks.saturating_add(class.memory.saturating_mul(ranks.into()));
        }
        let Bytes(per_core) = self.geometry.memory_per_core.unwrap_or_default();
        let for_cores = per_core.saturating_mul(run.share.cores.into());
        let Bytes(for_node) = self.geometry.memory_per_node.unwrap_or_default();
        Bytes(for_ranks.max(for_cores).max(for_node))
    }

    /// A request for as many of `hosts` as the plan has nodes, each sized for its fullest node.
    fn option(&self, plan: &Plan, hosts: HostList, whole: bool) -> RequestOption {
        let nodes = plan.nodes();
        let ranks = max_per_node(plan, |run| run.share.processes());
        let cores = max_per_node(plan, |run| run.share.cores);
        let gpus = max_per_node(plan, |run| self.gpus_of(run));
        let shape = if whole {
            Shape::WholeNodes { nodes, ranks }
        } else {
            Shape::Shares {
                nodes,
                cores,
                ranks,
            }
        };
        // Unequal named hosts cannot all give as much memory as the largest does. They are taken
        // whole, which covers each one's part, so no memory is requested of them.
        let max_memory = plan.runs.iter().map(|run| self.memory_of(run)).max();
        let memory = match max_memory {
            Some(memory) if memory.0 > 0 && has_one_topology(plan) => Some(Memory::PerNode(memory)),
            _ => None,
        };
        RequestOption {
            shape,
            hosts,
            memory,
            gpus: gpus.max(self.geometry.gpus_per_node),
        }
    }
}
