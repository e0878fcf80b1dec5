//! Helpers for the schedulers that count CPUs on hosts and know nothing of sockets.

use std::collections::HashMap;

use jobtile_core::cluster::{Cluster, NodeGroup, NodeType};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::place::Site;
use jobtile_core::request::{RequestOption, Shape};
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS};
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::words::count;

use super::RequestContext;

/// A host as these schedulers report it: its CPUs, with no word of sockets or hwthreads.
#[derive(Clone, Default)]
pub struct Reported {
    pub name: String,
    pub cpus: u32,
    pub gpus: u32,
    pub memory: u64,
    pub features: Vec<String>,
    /// The queues that the host serves. If none is listed, it serves all.
    pub queues: Vec<String>,
    pub is_down: bool,
    pub is_busy: bool,
    /// The CPUs that a busy host has free, if the scheduler says.
    pub free_cpus: Option<u32>,
}

/// Adds reported hosts to a cluster, taking each CPU for a core. Returns false if the cluster
/// then has no node.
pub fn add_hosts(
    cluster: &mut Cluster,
    hosts: Vec<Reported>,
    diagnostics: &mut Diagnostics,
) -> bool {
    let mut templates = HashMap::new();
    for host in hosts {
        if !(1..=MAX_HWTHREADS).contains(&host.cpus) || host.gpus > MAX_GPUS {
            continue;
        }
        if host.is_down {
            cluster.down.push(&host.name);
        } else if host.is_busy {
            cluster.busy.push(&host.name);
            if let Some(free) = host.free_cpus {
                cluster.free_cores.insert(host.name.clone(), free);
            }
        }
        let hardware = Hardware {
            cpus: host.cpus,
            gpus: host.gpus,
            memory: rounded_memory(host.memory),
            features: host.features,
        };
        let template = templates
            .entry(hardware)
            .or_insert_with_key(Hardware::template);
        cluster.add(NodeGroup {
            hosts: [host.name].into_iter().collect(),
            queues: host.queues,
            ..template.clone()
        });
    }
    let note = Diagnostic::advice(
        "the scheduler reports no sockets or hwthreads, so each of its CPUs is taken for a core of one socket",
    );
    diagnostics.push(note.hint(
        "`jobtile cluster --capture --format toml` writes a cluster file with the true shapes",
    ));
    !cluster.nodes().is_empty()
}

/// What makes reported hosts be of one kind.
#[derive(PartialEq, Eq, Hash)]
struct Hardware {
    cpus: u32,
    gpus: u32,
    memory: Option<Bytes>,
    features: Vec<String>,
}

impl Hardware {
    /// Makes a group of nodes that has this hardware and no hosts yet.
    fn template(&self) -> NodeGroup {
        let mut counts = Counts::new(1, self.cpus, 1);
        counts.gpus = self.gpus;
        let mut kind = NodeType::new(counts.topology(), self.memory);
        kind.features = self.features.clone();
        let mut nodes = NodeGroup::new(HostList::default(), kind);
        nodes.slots = Some(self.cpus);
        nodes
    }
}

/// Rounds memory down, because equal machines report amounts that differ by a few pages.
fn rounded_memory(bytes: u64) -> Option<Bytes> {
    const STEP: u64 = 64 * MIB;
    let rounded = bytes / STEP * STEP;
    (rounded > 0).then_some(Bytes(rounded))
}

fn slots_per_core(nodes: &NodeGroup, counts_hwthreads: bool) -> u32 {
    let default = if counts_hwthreads {
        nodes.node_type.topology.threads_per_core()
    } else {
        1
    };
    nodes.slots_per_core(None, default)
}

/// A need, expressed as a number of equal pieces that each lie on one host.
pub struct Pieces {
    /// The number of pieces.
    pub count: u64,
    /// The cores of each piece.
    pub cores: u32,
    /// How many of the scheduler's slots make a core.
    pub slots_per_core: u32,
    /// The maximum number of ranks in a piece.
    pub ranks: u32,
    /// Whether each piece must be on a host of its own.
    pub apart: bool,
    /// Whether each piece takes its whole host.
    pub whole: bool,
    counts_hwthreads: bool,
    /// The hosts on which the pieces may lie.
    pub hosts: HostList,
}

impl Pieces {
    /// Counts a need in the scheduler's slots. Returns `None` if its hosts count their slots
    /// differently.
    pub fn of(need: &RequestOption, cluster: &Cluster, counts_hwthreads: bool) -> Option<Self> {
        let groups = need.nodes(cluster);
        let (first, _) = groups.first()?;
        let slots = slots_per_core(first, counts_hwthreads);
        if groups
            .iter()
            .any(|(nodes, _)| slots_per_core(nodes, counts_hwthreads) != slots)
        {
            return None;
        }
        Some(Self {
            slots_per_core: slots,
            counts_hwthreads,
            ..Self::in_cores(need, cluster)
        })
    }

    /// Counts a need of one piece for hosts that differ in their hwthreads, with as many slots for a core as any of
    /// them has. Returns `None` if that would be too large for one of the hosts.
    pub fn for_unlike_hosts(need: &RequestOption, cluster: &Cluster) -> Option<Self> {
        let groups = need.nodes(cluster);
        let ratios = groups.iter().map(|(nodes, _)| slots_per_core(nodes, true));
        let pieces = Self {
            slots_per_core: ratios.max()?,
            counts_hwthreads: true,
            ..Self::in_cores(need, cluster)
        };
        let fits_all = groups.iter().all(|(nodes, _)| {
            nodes.node_type.usable.core_count() * slots_per_core(nodes, true) >= pieces.slots()
        });
        (pieces.count == 1 && fits_all).then_some(pieces)
    }

    /// Counts a need in cores. A whole node asks for as many cores as the smallest node has.
    pub fn in_cores(need: &RequestOption, cluster: &Cluster) -> Self {
        let smallest = need
            .nodes(cluster)
            .iter()
            .map(|(nodes, _)| nodes.node_type.usable.core_count())
            .min()
            .unwrap_or(1);
        let (count, cores, ranks) = match need.shape {
            Shape::Ranks { processes, cores } => (processes, cores, 1),
            Shape::Shares {
                nodes,
                cores,
                ranks,
            } => (nodes, cores, ranks),
            Shape::WholeNodes { nodes, ranks } => (nodes, smallest, ranks),
        };
        let apart = !matches!(need.shape, Shape::Ranks { .. });
        let whole = matches!(need.shape, Shape::WholeNodes { .. });
        Self {
            count,
            cores,
            slots_per_core: 1,
            counts_hwthreads: false,
            ranks,
            apart,
            whole,
            hosts: need.hosts.clone(),
        }
    }

    fn others_that(
        &self,
        context: RequestContext<'_>,
        qualifies: impl Fn(&NodeGroup) -> bool,
    ) -> HostList {
        let queue = Site::idle(context.cluster).queue(&context.job.geometry);
        let mut others = HostList::default();
        for nodes in context.cluster.nodes() {
            if queue.is_none_or(|queue| nodes.serves(queue)) && qualifies(nodes) {
                others.extend(&nodes.hosts.difference(&self.hosts));
            }
        }
        others
    }

    /// Returns the hosts of the job's queue that are not the need's.
    pub fn others(&self, context: RequestContext<'_>) -> HostList {
        self.others_that(context, |_| true)
    }

    /// Returns those of [`Self::others`] that have the slots for a piece, so that the scheduler
    /// might choose them.
    pub fn unplanned_hosts(&self, context: RequestContext<'_>) -> HostList {
        self.others_that(context, |nodes| {
            nodes.node_type.topology.core_count() * slots_per_core(nodes, self.counts_hwthreads)
                >= self.slots()
        })
    }

    /// Returns the slots of one piece.
    pub fn slots(&self) -> u32 {
        self.cores * self.slots_per_core
    }

    /// Describes the pieces in a phrase for the user.
    pub fn summary(&self) -> String {
        if self.whole {
            format!(
                "{}, since it matters which of a node's cores the job gets",
                count(self.count, "whole node")
            )
        } else if self.apart {
            format!(
                "{} on each of {}",
                count(self.cores, "core"),
                count(self.count, "node")
            )
        } else {
            format!(
                "{} of {}, each on one node",
                count(self.count, "rank"),
                count(self.cores, "core")
            )
        }
    }

    /// Returns the maximum number of cores that the job keeps from others.
    pub fn max_cores(&self, need: &RequestOption, cluster: &Cluster) -> u64 {
        let mut cores = self.cores;
        if self.whole {
            let groups = need.nodes(cluster);
            let sizes = groups
                .iter()
                .map(|(nodes, _)| nodes.node_type.usable.core_count());
            cores = sizes.max().unwrap_or(cores);
        }
        self.count * u64::from(cores)
    }
}

/// Makes the error for a job whose nodes count their slots differently.
pub fn unlike_slots() -> Diagnostic {
    Diagnostic::error("the job can be placed, but cannot be requested: its nodes differ in how many slots make a core")
        .hint("keep it to one kind with `mixed_nodes = \"forbid\"` or `hosts`")
}
