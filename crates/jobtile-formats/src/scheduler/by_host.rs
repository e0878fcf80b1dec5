//! What the schedulers share that count CPUs on hosts, and know nothing of sockets.

use jobtile_core::cluster::{Cluster, Kind, Nodes};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::place::Site;
use jobtile_core::request::{Need, Shape};
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS};
use jobtile_core::units::{Bytes, MIB};

use super::{HostGrant, Subject};

/// A file that names a host once for each of its slots.
pub fn counted_lines(text: &str) -> Vec<HostGrant> {
    let (mut grants, mut positions) = (Vec::<HostGrant>::new(), std::collections::HashMap::new());
    for host in text.split_whitespace() {
        let position = *positions.entry(host).or_insert_with(|| {
            grants.push(HostGrant {
                host: host.into(),
                ..HostGrant::default()
            });
            grants.len() - 1
        });
        grants[position].slots += 1;
    }
    grants
}

/// A host as these schedulers report it: its CPUs, with no word of sockets or hwthreads.
#[derive(Clone, Default)]
pub struct Reported {
    pub name: String,
    pub cpus: u32,
    pub gpus: u32,
    pub memory: u64,
    pub features: Vec<String>,
    pub is_down: bool,
    pub is_busy: bool,
    /// Of a busy host, if the scheduler says.
    pub free_cpus: Option<u32>,
}

/// False if no host has a CPU.
pub fn add_hosts(
    cluster: &mut Cluster,
    hosts: Vec<Reported>,
    diagnostics: &mut Diagnostics,
) -> bool {
    let mut kinds = std::collections::HashMap::new();
    for host in hosts
        .into_iter()
        .filter(|host| (1..=MAX_HWTHREADS).contains(&host.cpus) && host.gpus <= MAX_GPUS)
    {
        match (host.is_down, host.is_busy) {
            (true, _) => cluster.down.push(&host.name),
            (_, true) => {
                cluster.busy.push(&host.name);
                cluster
                    .free_cores
                    .extend(host.free_cpus.map(|free| (host.name.clone(), free)));
            }
            _ => {}
        }
        // Equal machines report memory that differs by a few pages.
        let memory =
            Some(Bytes(host.memory / (64 * MIB) * (64 * MIB))).filter(|memory| memory.0 > 0);
        let like: &Nodes = kinds
            .entry((host.cpus, host.gpus, memory, host.features.clone()))
            .or_insert_with(|| {
                let topology = Counts {
                    gpus: host.gpus,
                    ..Counts::new(1, host.cpus, 1)
                }
                .topology();
                Nodes {
                    slots: Some(host.cpus),
                    ..Nodes::new(
                        HostList::default(),
                        Kind {
                            features: host.features,
                            ..Kind::new(topology, memory)
                        },
                    )
                }
            });
        cluster.add(Nodes {
            hosts: [host.name].into_iter().collect(),
            ..like.clone()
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

fn slots_a_core(nodes: &Nodes, counts_hwthreads: bool) -> u32 {
    nodes.slots_a_core(
        None,
        if counts_hwthreads {
            nodes.kind.topology.threads_per_core()
        } else {
            1
        },
    )
}

/// A need as so many equal pieces, each on one host.
pub struct Pieces {
    pub count: u64,
    pub cores: u32,
    pub slots_a_core: u32,
    pub ranks: u32,
    /// Whether each must be on a host of its own.
    pub apart: bool,
    pub whole: bool,
    counts_hwthreads: bool,
    pub hosts: HostList,
}

impl Pieces {
    /// Nothing if the need's hosts count their slots differently.
    pub fn of(need: &Need, cluster: &Cluster, counts_hwthreads: bool) -> Option<Self> {
        let mut each = need
            .nodes(cluster)
            .into_iter()
            .map(|(nodes, _)| slots_a_core(nodes, counts_hwthreads));
        let slots_a_core = each.next().filter(|first| each.all(|own| own == *first))?;
        Some(Self {
            slots_a_core,
            counts_hwthreads,
            ..Self::in_cores(need, cluster)
        })
    }

    /// A whole node asks for what the smallest has.
    pub fn in_cores(need: &Need, cluster: &Cluster) -> Self {
        let smallest = need
            .nodes(cluster)
            .iter()
            .map(|(nodes, _)| nodes.kind.usable.core_count())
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
        let (apart, whole) = (
            !matches!(need.shape, Shape::Ranks { .. }),
            matches!(need.shape, Shape::WholeNodes { .. }),
        );
        Self {
            count,
            cores,
            slots_a_core: 1,
            counts_hwthreads: false,
            ranks,
            apart,
            whole,
            hosts: need.hosts.clone(),
        }
    }

    fn others_that(&self, subject: Subject<'_>, counts: impl Fn(&Nodes) -> bool) -> HostList {
        let (queue, mut others) = (
            Site::idle(subject.cluster).queue(&subject.job.geometry),
            HostList::default(),
        );
        let in_queue = subject
            .cluster
            .nodes()
            .iter()
            .filter(|nodes| queue.is_none_or(|queue| nodes.serves(queue)));
        in_queue
            .filter(|nodes| counts(nodes))
            .for_each(|nodes| others.extend(&nodes.hosts.difference(&self.hosts)));
        others
    }

    /// The hosts of the job's queue that are not the need's.
    pub fn others(&self, subject: Subject<'_>) -> HostList {
        self.others_that(subject, |_| true)
    }

    /// Those of them that have the slots for a piece.
    pub fn strangers(&self, subject: Subject<'_>) -> HostList {
        self.others_that(subject, |nodes| {
            nodes.kind.topology.core_count() * slots_a_core(nodes, self.counts_hwthreads)
                >= self.slots()
        })
    }

    pub fn slots(&self) -> u32 {
        self.cores * self.slots_a_core
    }

    pub fn summary(&self) -> String {
        use jobtile_core::words::count;
        match (self.whole, self.apart) {
            (true, _) => {
                format!(
                    "{}, since it matters which of a node's cores the job gets",
                    count(self.count, "whole node")
                )
            }
            (_, true) => format!(
                "{} on each of {}",
                count(self.cores, "core"),
                count(self.count, "node")
            ),
            _ => format!(
                "{} of {}, each on one node",
                count(self.count, "rank"),
                count(self.cores, "core")
            ),
        }
    }

    /// The most cores that the job keeps from others.
    pub fn most_cores(&self, need: &Need, cluster: &Cluster) -> u64 {
        let largest = need
            .nodes(cluster)
            .iter()
            .map(|(nodes, _)| nodes.kind.usable.core_count())
            .max()
            .filter(|_| self.whole);
        self.count * u64::from(largest.unwrap_or(self.cores))
    }
}

pub fn unlike_slots() -> Diagnostic {
    Diagnostic::error("the job can be placed, but cannot be requested: its nodes differ in how many slots make a core")
        .hint("keep it to one kind with `mixed_nodes = \"forbid\"` or `hosts`")
}
