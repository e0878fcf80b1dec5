//! Works out what the terminal map and the picture both show of a run, which is a series of nodes
//! that are used in the same way.

use std::collections::HashMap;

use jobtile_core::expr::Name;
use jobtile_core::idset::IdSet;
use jobtile_core::place::{NodeRun, Numbering, Plan, RankBinding, RankLocation};
use jobtile_core::topology::Topology;
use jobtile_core::units::Bytes;
use jobtile_core::words::count;

/// This says how a plan uses one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// The CPU is not allocated to the job.
    Free,
    /// The site keeps the CPU from all jobs.
    Reserved,
    /// The CPU is allocated to the job, but is in no rank's mask.
    Idle,
    /// Only floating ranks may use the CPU.
    Floating,
    /// The CPU belongs to this local rank alone.
    Rank(usize),
    /// Several ranks are bound to the CPU.
    Shared,
}

/// This explains each use that is not a single rank's.
pub const LEGEND: [(Use, &str); 5] = [
    (Use::Shared, "shared by ranks"),
    (Use::Floating, "only floating ranks"),
    (Use::Idle, "the job's, but idle"),
    (Use::Free, "not the job's"),
    (Use::Reserved, "reserved"),
];

/// These describe one local rank of a run. A field is empty if it has nothing to say.
#[derive(Default)]
pub struct Facts {
    /// The rank's numbers on the nodes of the run.
    pub ranks: String,
    /// The name of the rank's component.
    pub component: String,
    /// The CPUs that the rank is bound to.
    pub cpus: String,
    /// The NUMA domains of those CPUs.
    pub numa: String,
    /// The rank's GPUs.
    pub gpus: String,
    /// The rank's memory.
    pub memory: String,
}

impl Facts {
    /// Returns the fields as the cells of a table's row.
    pub fn into_cells(self) -> [String; 6] {
        [
            self.ranks,
            self.component,
            self.cpus,
            self.numa,
            self.gpus,
            self.memory,
        ]
    }
}

/// A view of a run knows how each CPU is used, and which number each rank has.
pub struct RunView<'a> {
    /// The nodes that are shown.
    pub run: &'a NodeRun,
    plan: &'a Plan,
    numbering: &'a Numbering,
    first: RankLocation,
    uses: HashMap<u32, Use>,
}

fn cpu_uses(run: &NodeRun) -> HashMap<u32, Use> {
    let mut uses = HashMap::new();
    for cpu in run.topology.cpus().iter() {
        uses.insert(cpu, Use::Free);
    }
    let has_floating = run.binding.ranks.iter().any(|rank| rank.floating);
    let unbound = if has_floating {
        Use::Floating
    } else {
        Use::Idle
    };
    for cpu in run.binding.cpus.iter() {
        uses.insert(cpu, unbound);
    }
    for (local, rank) in run.binding.ranks.iter().enumerate() {
        if rank.floating {
            continue;
        }
        for cpu in rank.cpus.iter() {
            let usage = match uses.get(&cpu) {
                Some(Use::Rank(_) | Use::Shared) => Use::Shared,
                _ => Use::Rank(local),
            };
            uses.insert(cpu, usage);
        }
    }
    uses
}

impl<'a> RunView<'a> {
    /// Yields a view of each run of a plan, made only when it is asked for.
    pub fn of_plan(plan: &'a Plan, numbering: &'a Numbering) -> impl Iterator<Item = Self> {
        let mut next_node = 0;
        plan.runs.iter().enumerate().map(move |(position, run)| {
            let first = RankLocation {
                run: position,
                node: next_node,
                local_rank: 0,
            };
            next_node += run.hosts.len();
            Self {
                run,
                plan,
                numbering,
                first,
                uses: cpu_uses(run),
            }
        })
    }

    /// Returns how a CPU is used on each node of the run.
    pub fn use_of(&self, cpu: u32) -> Use {
        self.uses.get(&cpu).copied().unwrap_or(Use::Reserved)
    }

    /// Tells whether the hwthreads of some core are used differently, so that they must be shown
    /// one by one.
    pub fn splits_cores(&self) -> bool {
        for core in self.run.machine.cores() {
            let mut uses = core.cpus.iter().map(|cpu| self.use_of(cpu));
            if let Some(first) = uses.next()
                && uses.any(|usage| usage != first)
            {
                return true;
            }
        }
        false
    }

    /// Returns the number of a local rank on a node. `node` counts from the run's first node.
    pub fn rank(&self, node: u64, local: usize) -> u64 {
        self.numbering.rank_of(RankLocation {
            node: self.first.node + node,
            local_rank: local as u32,
            ..self.first
        })
    }

    /// Describes what the run holds, as in `2 nodes, each with 4 ranks on 8 of 16 cores`.
    pub fn summary(&self) -> String {
        let run = self.run;
        let mut text = String::new();
        let nodes = run.hosts.len();
        if nodes > 1 {
            text += &format!("{nodes} nodes, each with ");
        }
        text += &count(run.share.processes(), "rank");
        let floating = run
            .binding
            .ranks
            .iter()
            .filter(|rank| rank.floating)
            .count();
        if floating > 0 {
            text += &format!(" ({floating} floating)");
        }
        let cores = count(run.machine.core_count(), "core");
        format!("{text} on {} of {cores}", run.share.cores)
    }

    /// Lists the numbers of a local rank on the run's nodes, and shortens a long list.
    fn rank_numbers(&self, local: usize) -> String {
        let nodes = self.run.hosts.len();
        if nodes > 3 {
            return format!(
                "{}, {} ... {}",
                self.rank(0, local),
                self.rank(1, local),
                self.rank(nodes - 1, local)
            );
        }
        let numbers: Vec<String> = (0..nodes)
            .map(|node| self.rank(node, local).to_string())
            .collect();
        numbers.join(", ")
    }

    fn gpu_list(&self, rank: &RankBinding) -> String {
        let gpus: Vec<String> = rank.gpus.iter().map(u32::to_string).collect();
        let mut text = gpus.join(",");
        if self.run.distant_gpus_of(rank) > 0 {
            text += " (far)";
        }
        text
    }

    /// Describes one local rank.
    pub fn facts(&self, local: usize) -> Facts {
        let run = self.run;
        let rank = &run.binding.ranks[local];
        let mut facts = Facts {
            ranks: self.rank_numbers(local),
            cpus: rank.cpus.to_string(),
            gpus: self.gpu_list(rank),
            ..Facts::default()
        };
        if self.plan.components.len() > 1 {
            facts.component = self.plan.components[rank.component].clone();
        }
        if rank.floating {
            facts.cpus += " (floats)";
        }
        if run.machine.numa_domains() > 1 {
            facts.numa = run.numa_domains_of(rank).to_string();
        }
        let memory = run.share.rules.classes[rank.component].memory;
        if memory > 0 {
            facts.memory = Bytes(memory).to_string();
        }
        facts
    }
}

/// Counts the distinct GPUs that the ranks on one node of the run use.
fn gpus_per_node(run: &NodeRun) -> u64 {
    let ranks = run.binding.ranks.iter();
    let gpus: IdSet = ranks.flat_map(|rank| rank.gpus.iter().copied()).collect();
    gpus.len() as u64
}

/// Sums up a plan, as in `5 ranks on 3 nodes, 40 cores`.
pub fn headline(plan: &Plan) -> String {
    let mut text = format!(
        "{} on {}, {}",
        count(plan.processes(), "rank"),
        count(plan.nodes(), "node"),
        count(plan.cores(), "core")
    );
    let gpus = plan.sum(gpus_per_node);
    if gpus > 0 {
        text += &format!(", {}", count(gpus, "GPU"));
    }
    text
}

/// Describes a node, as in `2 sockets x 8 cores x 2 hwthreads`. Totals are given if the sockets or
/// the cores are not all alike.
pub fn shape(topology: &Topology) -> String {
    let sockets = topology.sockets();
    let cores = topology.size(Name::CoresPerSocket);
    let threads = topology.threads_per_core();
    if sockets * cores * threads != topology.hwthreads() {
        return format!(
            "{}, {}, {}",
            count(sockets, "socket"),
            count(topology.core_count(), "core"),
            count(topology.hwthreads(), "hwthread")
        );
    }
    let mut text = format!("{} x {}", count(sockets, "socket"), count(cores, "core"));
    if threads != 1 {
        text += &format!(" x {threads} hwthreads");
    }
    text
}
