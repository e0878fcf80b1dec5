//! The hosts that a job may use, and how much of each.

use std::sync::Arc;

use crate::cluster::{Cluster, Kind, Nodes};
use crate::diagnostic::Mistake;
use crate::hostlist::HostList;
use crate::job::{Geometry, Match};
use crate::units::Bytes;

/// What a scheduler gave on each of some hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Granted {
    pub hosts: HostList,
    pub cores: u32,
    pub gpus: Option<u32>,
    pub memory: Option<Bytes>,
    /// The most ranks for which memory and GPUs were set aside.
    pub ranks: Option<u32>,
}

impl Granted {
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant(pub Vec<Granted>);

impl Grant {
    /// Reads `n8a:8,c[1-4]:16`. A host without a count gives all its cores.
    pub fn parse(text: &str, cluster: &Cluster) -> Result<Self, Mistake> {
        let cure = "write HOST:CORES for each host, as in n8a:8,n16b:16";
        let (mut grant, mut all, mut in_brackets) = (Self::default(), HostList::default(), false);
        let parts = text.split(|c: char| {
            in_brackets = c == '[' || in_brackets && c != ']';
            c == ',' && !in_brackets
        });
        for part in parts {
            let (hosts, cores) = part
                .split_once(':')
                .map_or((part, None), |(hosts, cores)| (hosts, Some(cores.trim())));
            let hosts: HostList = hosts.parse()?;
            let cores = match cores.map(str::parse) {
                Some(Ok(cores @ 1..)) if !hosts.is_empty() => Some(cores),
                None if !hosts.is_empty() => None,
                _ => {
                    return Err(Mistake::new(
                        format!("has `{part}`, which is not a host and a count of cores"),
                        cure,
                    ));
                }
            };
            let unknown = hosts.difference(&cluster.hosts());
            if !unknown.is_empty() {
                return Err(Mistake::new(
                    format!("names {unknown}, not in the cluster"),
                    format!("it has {}", cluster.hosts()),
                ));
            }
            for nodes in cluster.nodes() {
                let (these, own) = (
                    hosts.intersection(&nodes.hosts),
                    nodes.kind.usable.core_count(),
                );
                match cores.unwrap_or(own) {
                    _ if these.is_empty() => {}
                    cores if cores <= own => grant.0.push(Granted::cores(these, cores)),
                    cores => {
                        return Err(Mistake::new(
                            format!("gives {cores} cores of {these}, which has {own}"),
                            cure,
                        ));
                    }
                }
            }
            all.extend(&hosts);
        }
        all.repeated().map_or(Ok(grant), |host| {
            Err(Mistake::new(
                format!("names {host} twice"),
                "add up its cores",
            ))
        })
    }
}

/// Where a job is placed: an idle cluster, or the part of one that was granted.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub grant: Option<&'a Grant>,
}

/// Hosts that the solver cannot tell apart.
#[derive(Clone, Debug)]
pub struct Group {
    pub hosts: HostList,
    pub count: i64,
    pub kind: Arc<Kind>,
    pub cores: u32,
    pub gpus: u32,
    pub memory: Option<Bytes>,
    pub ranks: Option<u32>,
}

impl Group {
    pub fn whole(hosts: HostList, kind: &Arc<Kind>) -> Self {
        Self {
            count: hosts.len() as i64,
            hosts,
            kind: Arc::clone(kind),
            cores: kind.usable.core_count(),
            gpus: kind.usable.gpu_count(),
            memory: kind.memory,
            ranks: None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Offer {
    pub groups: Vec<Group>,
    /// The hosts that are left out, and why.
    pub ruled_out: Vec<(HostList, String)>,
}

impl Offer {
    pub fn add(&mut self, group: Group) {
        let alike = |old: &&mut Group| {
            Arc::ptr_eq(&old.kind, &group.kind)
                && (old.cores, old.gpus, old.memory, old.ranks)
                    == (group.cores, group.gpus, group.memory, group.ranks)
        };
        if let Some(old) = self.groups.iter_mut().find(alike) {
            old.hosts.extend(&group.hosts);
            old.count += group.count;
        } else if group.count > 0 {
            self.groups.push(group);
        }
    }

    fn rule_out(&mut self, hosts: &HostList, reason: String) {
        match self.ruled_out.iter_mut().find(|(_, old)| *old == reason) {
            _ if hosts.is_empty() => {}
            Some((old, _)) => old.extend(hosts),
            None => self.ruled_out.push((hosts.clone(), reason)),
        }
    }

    pub fn hosts(&self) -> HostList {
        let mut hosts = HostList::default();
        self.groups
            .iter()
            .for_each(|group| hosts.extend(&group.hosts));
        hosts
    }
}

impl<'a> Site<'a> {
    pub fn idle(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            grant: None,
        }
    }

    /// The queue that the job goes to, if one is known. A grant has settled that already.
    pub fn queue(&self, geometry: &'a Geometry) -> Option<&'a str> {
        geometry.queue.as_deref().or(self
            .cluster
            .default_queue
            .as_deref()
            .filter(|_| self.grant.is_none()))
    }

    pub fn offer(&self, geometry: &Geometry) -> Offer {
        let mut offer = Offer::default();
        let mut consider = |nodes: &Nodes, group: Group| {
            if let Some(reason) = self.objection(nodes, geometry) {
                return offer.rule_out(&group.hosts, reason);
            }
            let Some(named) = &geometry.hosts else {
                return offer.add(group);
            };
            offer.rule_out(&group.hosts.difference(named), "not among `hosts`".into());
            let hosts = group.hosts.intersection(named);
            offer.add(Group {
                count: hosts.len() as i64,
                hosts,
                ..group
            });
        };
        let Some(grant) = self.grant else {
            for nodes in self.cluster.nodes() {
                let whole = Group::whole(nodes.hosts.clone(), &nodes.kind);
                let cores = nodes
                    .slots_in(self.queue(geometry))
                    .map_or(whole.cores, |slots| slots.min(whole.cores));
                let gpus = nodes.kind.gpus_of_type(
                    geometry
                        .gpu_type
                        .as_deref()
                        .filter(|_| geometry.wants_gpus()),
                );
                consider(
                    nodes,
                    Group {
                        cores,
                        gpus,
                        ..whole
                    },
                );
            }
            return offer;
        };
        for (granted, nodes) in grant
            .0
            .iter()
            .flat_map(|one| self.cluster.nodes().iter().map(move |nodes| (one, nodes)))
        {
            let whole = Group::whole(granted.hosts.intersection(&nodes.hosts), &nodes.kind);
            let gpus = granted.gpus.map_or(whole.gpus, |gpus| gpus.min(whole.gpus));
            let memory = granted.memory.into_iter().chain(whole.memory).min();
            consider(
                nodes,
                Group {
                    cores: granted.cores.min(whole.cores),
                    gpus,
                    memory,
                    ranks: granted.ranks,
                    ..whole
                },
            );
        }
        offer
    }

    /// What a cluster states nowhere is unknown, and no ground to leave a node out.
    fn objection(&self, nodes: &Nodes, geometry: &Geometry) -> Option<String> {
        if let Some(queue) = self.queue(geometry).filter(|queue| !nodes.serves(queue)) {
            return Some(format!("not in the queue {queue}"));
        }
        for demand in &geometry.demands {
            if let Match::Unmet(own) = demand.against(&nodes.facts, nodes.kind.memory) {
                return Some(format!("with {own}"));
            }
        }
        let missing = geometry
            .features
            .iter()
            .find(|feature| !nodes.kind.has_feature(feature));
        if let Some(feature) = missing.filter(|_| {
            self.cluster
                .nodes()
                .iter()
                .any(|any| !any.kind.features.is_empty())
        }) {
            return Some(format!("without the feature {feature}"));
        }
        let wanted = geometry
            .gpu_type
            .as_ref()
            .filter(|_| geometry.wants_gpus())?;
        let own: Vec<&str> = nodes.kind.gpu_type_names().collect();
        let is_among = own.is_empty() || own.iter().any(|name| name.eq_ignore_ascii_case(wanted));
        (!is_among).then(|| format!("with GPUs of type {}", own.join(" and ")))
    }
}
