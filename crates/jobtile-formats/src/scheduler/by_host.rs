//! What the schedulers share that hand a job a list of hosts, and leave the launch to its MPI.

use jobtile_core::cluster::{Cluster, Kind, Nodes};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::job::Launcher;
use jobtile_core::request::{Need, Shape};
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS};
use jobtile_core::units::{Bytes, MIB};

use super::HostGrant;
use crate::launcher::Mpi;
use crate::script::Ranks;

/// A file that names a host once for each of its slots.
pub fn counted_lines(text: &str) -> Vec<HostGrant> {
    let (mut grants, mut positions) = (Vec::<HostGrant>::new(), std::collections::HashMap::new());
    for host in text.split_whitespace() {
        let position = *positions.entry(host).or_insert_with(|| {
            grants.push(HostGrant { host: host.into(), ..HostGrant::default() });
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
}

/// False if no host has a CPU.
pub fn add_hosts(cluster: &mut Cluster, hosts: Vec<Reported>, diagnostics: &mut Diagnostics) -> bool {
    let mut kinds = std::collections::HashMap::new();
    for host in hosts.into_iter().filter(|host| (1..=MAX_HWTHREADS).contains(&host.cpus) && host.gpus <= MAX_GPUS) {
        match (host.is_down, host.is_busy) {
            (true, _) => cluster.down.push(&host.name),
            (_, true) => cluster.busy.push(&host.name),
            _ => {}
        }
        // Equal machines report memory that differs by a few pages.
        let memory = Some(Bytes(host.memory / (64 * MIB) * (64 * MIB))).filter(|memory| memory.0 > 0);
        let like: &Nodes = kinds.entry((host.cpus, host.gpus, memory, host.features.clone())).or_insert_with(|| {
            let topology = Counts { gpus: host.gpus, ..Counts::new(1, host.cpus, 1) }.topology();
            Nodes {
                slots: Some(host.cpus),
                ..Nodes::new(HostList::default(), Kind { features: host.features, ..Kind::new(topology, memory) })
            }
        });
        cluster.add(Nodes { hosts: [host.name].into_iter().collect(), ..like.clone() });
    }
    let note = Diagnostic::advice(
        "the scheduler reports no sockets or hwthreads, so each of its CPUs is taken for a core of one socket",
    );
    diagnostics.push(note.hint("`jobtile cluster --capture --format toml` writes a cluster file with the true shapes"));
    !cluster.nodes().is_empty()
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
    /// The need's hosts that count their slots alike.
    pub hosts: HostList,
}

impl Pieces {
    /// Nothing if too few of the need's hosts count their slots alike. A whole node asks for what the smallest has.
    pub fn of(need: &Need, cluster: &Cluster) -> Option<Self> {
        let all = need.nodes(cluster);
        let slots_a_core = all.first()?.0.slots_a_core(None, 1);
        if all.iter().any(|(nodes, _)| nodes.slots_a_core(None, 1) != slots_a_core) {
            return None;
        }
        let smallest = all.iter().map(|(nodes, _)| nodes.kind.usable.core_count()).min()?;
        let (count, cores, ranks) = match need.shape {
            Shape::Ranks { processes, cores } => (processes, cores, 1),
            Shape::Shares { nodes, cores, ranks } => (nodes, cores, ranks),
            Shape::WholeNodes { nodes, ranks } => (nodes, smallest, ranks),
        };
        let (apart, whole) =
            (!matches!(need.shape, Shape::Ranks { .. }), matches!(need.shape, Shape::WholeNodes { .. }));
        Some(Self { count, cores, slots_a_core, ranks, apart, whole, hosts: need.hosts.clone() })
    }

    pub fn slots(&self) -> u32 {
        self.cores * self.slots_a_core
    }

    pub fn summary(&self) -> String {
        use jobtile_core::words::count;
        match (self.whole, self.apart) {
            (true, _) => {
                format!("{}, since it matters which of a node's cores the job gets", count(self.count, "whole node"))
            }
            (_, true) => format!("{} on each of {}", count(self.cores, "core"), count(self.count, "node")),
            _ => format!("{} of {}, each on one node", count(self.count, "rank"), count(self.cores, "core")),
        }
    }

    /// The most cores that the job keeps from others.
    pub fn most_cores(&self, need: &Need, cluster: &Cluster) -> u64 {
        let largest =
            need.nodes(cluster).iter().map(|(nodes, _)| nodes.kind.usable.core_count()).max().filter(|_| self.whole);
        self.count * u64::from(largest.unwrap_or(self.cores))
    }
}

pub fn unlike_slots() -> Diagnostic {
    Diagnostic::error("the job can be placed, but cannot be requested: its nodes differ in how many slots make a core")
        .hint("keep it to one kind with `mixed_nodes = \"forbid\"` or `hosts`")
}

/// Starts the ranks through their MPI. `slots` is a file of lines that begin with a host and its slots.
pub fn launch(ranks: &Ranks<'_>, slots: &str) -> Vec<String> {
    let (processes, cores, command) = (ranks.processes, ranks.cores, ranks.command);
    let on_host = match (ranks.request.nodes(), ranks.request.terms.cores_a_slot) {
        (Some(_), _) => ranks.on_each_host(),
        (None, Some(_)) => "$2".into(),
        (None, None) => format!("int($2 / {})", cores * ranks.request.slots_a_core),
    };
    let listed = |line: &str| {
        format!(
            "awk '{{ for (i = 0; i < {on_host} && rank < {processes}; i++) {line} }}' \\\n    \"{slots}\" >\"$work/ranks\""
        )
    };
    let mut lines = vec!["# Launchers take every slot for a rank, so each rank's host is written out.".to_owned()];
    if !ranks.request.terms.alone {
        lines.push("# Ranks are bound from each host's first core: nothing says which cores other jobs use.".into());
    }
    let exported: String = ranks.exported.iter().map(|name| format!("-x {name} ")).collect();
    lines.extend(if ranks.mpi == Some(Mpi::Mpich) {
        [
            listed("{ print $1; rank++ }"),
            format!("mpiexec.hydra -f \"$work/ranks\" -bind-to core:{cores} -n {processes} {command}"),
        ]
    } else {
        [
            listed(&format!(
                "printf \"rank %d=%s slot=%d-%d\\n\", rank++, $1, i * {cores}, i * {cores} + {}",
                cores - 1
            )),
            format!("mpirun --rankfile \"$work/ranks\" {exported}-np {processes} {command}"),
        ]
    });
    lines
}

/// The same, from a file that names a host once for each slot.
pub fn launch_from_lines(ranks: &Ranks<'_>, file: &str) -> Vec<String> {
    let counted = "!slots[$1]++ { hosts[++n] = $1 } END { for (i = 1; i <= n; i++) print hosts[i], slots[hosts[i]] }";
    [vec![format!("awk '{counted}' \\\n    \"{file}\" >\"$work/slots\"")], launch(ranks, "$work/slots")].concat()
}

pub fn obstacle(ranks: &Ranks<'_>) -> Option<&'static str> {
    match ranks.launcher {
        _ if ranks.processes == 1 => None,
        _ if ranks.is_cyclic => Some("`distribution = \"cyclic\"`"),
        _ if ranks.gpus > 0 => Some("a GPU of its own for each rank"),
        Launcher::Direct | Launcher::Srun => Some("this `launcher`"),
        Launcher::Mpi | Launcher::Openmpi | Launcher::Hydra => None,
    }
}
