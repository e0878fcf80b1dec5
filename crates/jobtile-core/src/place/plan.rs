//! The output of the solver: a plan, run-length encoded as runs of equal nodes.

use std::sync::Arc;

use super::bind::{Binding, RankBinding, Share};
use super::numbering::Numbering;
use crate::hostlist::HostList;
use crate::idset::IdSet;
use crate::job::{Distribution, Geometry};
use crate::topology::Topology;
use crate::units::Bytes;

/// Nodes of one type that hold the same ranks on the same CPUs.
#[derive(Clone, Debug)]
pub struct NodeRun {
    /// The names of the nodes.
    pub hosts: HostList,
    /// The part of the node that jobs may use.
    pub topology: Arc<Topology>,
    /// The node with its reserved CPUs.
    pub machine: Arc<Topology>,
    /// The memory of a node, if it is known.
    pub memory: Option<Bytes>,
    /// What each node holds and gives.
    pub share: Share,
    /// The CPUs and GPUs of the ranks on each node.
    pub binding: Binding,
}

impl NodeRun {
    /// Returns the sockets in which a rank has CPUs.
    pub fn sockets_of(&self, rank: &RankBinding) -> IdSet {
        self.topology
            .cores_of(&rank.cpus)
            .map(|(_, core)| core.socket)
            .collect()
    }

    /// Returns the NUMA domains in which a rank has CPUs.
    pub fn numa_domains_of(&self, rank: &RankBinding) -> IdSet {
        self.topology
            .cores_of(&rank.cpus)
            .filter_map(|(_, core)| core.numa)
            .collect()
    }

    /// Returns how many of a bound rank's GPUs are not attached to any of its CPUs.
    pub fn distant_gpus_of(&self, rank: &RankBinding) -> usize {
        if rank.floating {
            return 0;
        }
        let gpus = self.topology.gpus().iter();
        gpus.filter(|gpu| rank.gpus.contains(&gpu.index) && !gpu.near.intersects(&rank.cpus))
            .count()
    }

    /// Returns whether a rank is bound to CPUs in more than one socket.
    pub fn straddles(&self, rank: &RankBinding) -> bool {
        !rank.floating && self.topology.sockets() > 1 && self.sockets_of(rank).len() > 1
    }

    /// Returns how many cores a node gives that no rank can use.
    pub fn idle_cores(&self) -> u32 {
        if self.binding.ranks.iter().any(|rank| rank.floating) {
            return 0;
        }
        self.share
            .cores
            .saturating_sub(self.binding.bound_cores(&self.topology))
    }

    /// Returns whether some CPU is in the masks of two bound ranks.
    pub fn shares_cpus(&self) -> bool {
        let distinct: IdSet = self.binding.bound_cpus().collect();
        self.binding.bound_cpus().count() > distinct.len()
    }
}

/// The host, CPUs and GPUs of every rank of a job.
#[derive(Clone, Debug)]
pub struct Plan {
    /// This is false if a search was cut short, so that a better plan may exist.
    pub optimal: bool,
    /// The order in which ranks are numbered over the nodes.
    pub distribution: Distribution,
    /// The names of the job's components.
    pub components: Vec<String>,
    /// The nodes, in order.
    pub runs: Vec<NodeRun>,
}

impl Plan {
    pub(super) fn new(geometry: &Geometry, runs: Vec<NodeRun>) -> Self {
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

    /// Returns the mapping between rank numbers and their places in the plan.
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

    /// Returns the hosts of all runs, in order.
    pub fn hosts(&self) -> HostList {
        let mut hosts = HostList::default();
        for run in &self.runs {
            hosts.extend(&run.hosts);
        }
        hosts
    }

    /// Adds up a quantity over all nodes, given its value on one node of a run.
    pub fn sum(&self, per_node: impl Fn(&NodeRun) -> u64) -> u64 {
        self.runs
            .iter()
            .map(|run| run.hosts.len() * per_node(run))
            .sum()
    }

    /// Returns how many nodes the plan has.
    pub fn nodes(&self) -> u64 {
        self.sum(|_| 1)
    }

    /// Returns how many ranks the plan has.
    pub fn processes(&self) -> u64 {
        self.sum(|run| run.share.processes().into())
    }

    /// Returns the value of `{{processes}}` or `{{threads_per_process}}`. The threads are those of the first rank.
    pub fn placeholder(&self, name: &str) -> Option<String> {
        match name {
            "processes" => Some(self.processes().to_string()),
            "threads_per_process" => {
                let first = self.runs.iter().find_map(|run| run.binding.ranks.first())?;
                Some(first.threads.to_string())
            }
            _ => None,
        }
    }

    /// Returns how many cores the nodes give to the job.
    pub fn cores(&self) -> u64 {
        self.sum(|run| run.share.cores.into())
    }
}
