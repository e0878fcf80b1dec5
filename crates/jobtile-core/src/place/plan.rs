//! A plan, kept as runs of equal nodes.

use std::sync::Arc;

use super::bind::{Binding, RankBinding, Share};
use super::numbering::Numbering;
use crate::hostlist::HostList;
use crate::idset::IdSet;
use crate::job::{Distribution, Geometry};
use crate::topology::Topology;
use crate::units::Bytes;

/// Nodes of one kind that hold the same ranks on the same CPUs.
#[derive(Clone, Debug)]
pub struct Run {
    pub hosts: HostList,
    /// The part of the node that jobs may use.
    pub topology: Arc<Topology>,
    /// The node with its reserved CPUs.
    pub machine: Arc<Topology>,
    pub memory: Option<Bytes>,
    pub share: Share,
    pub binding: Binding,
}

impl Run {
    pub fn sockets_of(&self, rank: &RankBinding) -> IdSet {
        self.topology
            .cores_of(&rank.cpus)
            .map(|(_, core)| core.socket)
            .collect()
    }

    pub fn numa_domains_of(&self, rank: &RankBinding) -> IdSet {
        self.topology
            .cores_of(&rank.cpus)
            .filter_map(|(_, core)| core.numa)
            .collect()
    }

    /// A rank's GPUs that are not attached to any of its CPUs.
    pub fn far_gpus_of(&self, rank: &RankBinding) -> usize {
        let own = self
            .topology
            .gpus()
            .iter()
            .filter(|gpu| rank.gpus.contains(&gpu.index));
        own.filter(|gpu| !rank.floating && !gpu.near.intersects(&rank.cpus))
            .count()
    }

    pub fn straddles(&self, rank: &RankBinding) -> bool {
        !rank.floating && self.topology.sockets() > 1 && self.sockets_of(rank).len() > 1
    }

    /// The cores that the node gives and no rank can use.
    pub fn idle_cores(&self) -> u32 {
        let floats = self.binding.ranks.iter().any(|rank| rank.floating);
        if floats {
            0
        } else {
            self.share
                .cores
                .saturating_sub(self.binding.bound_cores(&self.topology))
        }
    }

    /// Whether some CPU is in the masks of two bound ranks.
    pub fn shares_cpus(&self) -> bool {
        let bound = || {
            self.binding
                .ranks
                .iter()
                .filter(|rank| !rank.floating)
                .flat_map(|rank| rank.cpus.iter())
        };
        bound().count() > bound().collect::<IdSet>().len()
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// False if a search was cut short, so that a better plan may exist.
    pub optimal: bool,
    pub distribution: Distribution,
    pub components: Vec<String>,
    pub runs: Vec<Run>,
}

impl Plan {
    pub(super) fn new(geometry: &Geometry, runs: Vec<Run>) -> Self {
        let components = geometry
            .components
            .iter()
            .map(|component| component.name.clone())
            .collect();
        Self {
            optimal: true,
            distribution: geometry.distribution,
            components,
            runs,
        }
    }

    pub fn numbering(&self) -> Numbering {
        let runs = self
            .runs
            .iter()
            .map(|run| (run.hosts.len(), run.share.ranks.clone()))
            .collect();
        Numbering {
            distribution: self.distribution,
            runs,
        }
    }

    pub fn hosts(&self) -> HostList {
        let mut hosts = HostList::default();
        self.runs.iter().for_each(|run| hosts.extend(&run.hosts));
        hosts
    }

    /// The sum over all nodes.
    pub fn sum(&self, on_a_node: impl Fn(&Run) -> u64) -> u64 {
        self.runs
            .iter()
            .map(|run| run.hosts.len() * on_a_node(run))
            .sum()
    }

    pub fn nodes(&self) -> u64 {
        self.sum(|_| 1)
    }

    pub fn processes(&self) -> u64 {
        self.sum(|run| run.share.processes().into())
    }

    pub fn cores(&self) -> u64 {
        self.sum(|run| run.share.cores.into())
    }
}
