//! What the terminal map and the picture both show of a run of equal nodes.

use std::collections::HashMap;

use jobtile_core::expr::Name;
use jobtile_core::place::{Numbering, Plan, Run, Seat};
use jobtile_core::topology::Topology;
use jobtile_core::units::Bytes;
use jobtile_core::words::count;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// Not the job's.
    Free,
    Reserved,
    /// The job's, but in no rank's mask.
    Idle,
    /// Only floating ranks may use it.
    Floating,
    /// One local rank's own.
    Rank(usize),
    Shared,
}

pub const LEGEND: [(Use, &str); 5] = [
    (Use::Shared, "shared by ranks"),
    (Use::Floating, "only floating ranks"),
    (Use::Idle, "the job's, but idle"),
    (Use::Free, "not the job's"),
    (Use::Reserved, "reserved"),
];

/// One rank of a run, in words.
pub struct Facts {
    /// Its number on each of the run's nodes.
    pub ranks: String,
    pub component: String,
    pub cpus: String,
    pub numa: String,
    pub gpus: String,
    pub memory: String,
}

pub struct Seating<'a> {
    pub run: &'a Run,
    plan: &'a Plan,
    numbering: &'a Numbering,
    first: Seat,
    uses: HashMap<u32, Use>,
}

impl<'a> Seating<'a> {
    pub fn all(plan: &'a Plan, numbering: &'a Numbering) -> impl Iterator<Item = Self> {
        plan.runs
            .iter()
            .enumerate()
            .scan(0, move |next, (position, run)| {
                let first = Seat {
                    run: position,
                    node: *next,
                    local_rank: 0,
                };
                *next += run.hosts.len();
                let floats = run.binding.ranks.iter().any(|rank| rank.floating);
                let mut uses: HashMap<u32, Use> = run
                    .topology
                    .cpus()
                    .iter()
                    .map(|cpu| (cpu, Use::Free))
                    .collect();
                uses.extend(
                    run.binding
                        .cpus
                        .iter()
                        .map(|cpu| (cpu, if floats { Use::Floating } else { Use::Idle })),
                );
                for (local, rank) in run
                    .binding
                    .ranks
                    .iter()
                    .enumerate()
                    .filter(|(_, rank)| !rank.floating)
                {
                    for cpu in rank.cpus.iter() {
                        let is_taken = matches!(uses.get(&cpu), Some(Use::Rank(_) | Use::Shared));
                        uses.insert(
                            cpu,
                            if is_taken {
                                Use::Shared
                            } else {
                                Use::Rank(local)
                            },
                        );
                    }
                }
                Some(Self {
                    run,
                    plan,
                    numbering,
                    first,
                    uses,
                })
            })
    }

    pub fn use_of(&self, cpu: u32) -> Use {
        self.uses.get(&cpu).copied().unwrap_or(Use::Reserved)
    }

    /// Whether the hwthreads of some core are used differently, so that they must be shown one by one.
    pub fn splits_cores(&self) -> bool {
        let uses = |cpus: &jobtile_core::idset::IdSet| {
            cpus.iter().map(|cpu| self.use_of(cpu)).collect::<Vec<_>>()
        };
        self.run
            .machine
            .cores()
            .iter()
            .any(|core| uses(&core.cpus).windows(2).any(|pair| pair[0] != pair[1]))
    }

    /// The number of a local rank on the run's node at `node`.
    pub fn rank(&self, node: u64, local: usize) -> u64 {
        self.numbering.rank_of(Seat {
            node: self.first.node + node,
            local_rank: local as u32,
            ..self.first
        })
    }

    pub fn holding(&self) -> String {
        let (run, nodes) = (self.run, self.run.hosts.len());
        let each = if nodes > 1 {
            format!("{nodes} nodes, each with ")
        } else {
            String::new()
        };
        let floating = run
            .binding
            .ranks
            .iter()
            .filter(|rank| rank.floating)
            .count();
        let floating = if floating > 0 {
            format!(" ({floating} floating)")
        } else {
            String::new()
        };
        format!(
            "{each}{}{floating} on {} of {}",
            count(run.share.processes(), "rank"),
            run.share.cores,
            count(run.machine.core_count(), "core")
        )
    }

    pub fn facts(&self, local: usize) -> Facts {
        let (run, rank, nodes) = (
            self.run,
            &self.run.binding.ranks[local],
            self.run.hosts.len(),
        );
        let ranks = match nodes {
            ..=3 => (0..nodes)
                .map(|node| self.rank(node, local).to_string())
                .collect::<Vec<_>>()
                .join(", "),
            _ => format!(
                "{}, {} ... {}",
                self.rank(0, local),
                self.rank(1, local),
                self.rank(nodes - 1, local)
            ),
        };
        let memory = run.share.rules.classes[rank.component].memory;
        let far = if run.far_gpus_of(rank) > 0 {
            " (far)"
        } else {
            ""
        };
        Facts {
            ranks,
            component: if self.plan.components.len() > 1 {
                self.plan.components[rank.component].clone()
            } else {
                String::new()
            },
            cpus: format!(
                "{}{}",
                rank.cpus,
                if rank.floating { " (floats)" } else { "" }
            ),
            numa: if run.machine.numa_domains() > 1 {
                run.numa_domains_of(rank).to_string()
            } else {
                String::new()
            },
            gpus: rank
                .gpus
                .iter()
                .map(u32::to_string)
                .collect::<Vec<_>>()
                .join(",")
                + far,
            memory: if memory > 0 {
                Bytes(memory).to_string()
            } else {
                String::new()
            },
        }
    }
}

/// `5 ranks on 3 nodes, 40 cores`.
pub fn headline(plan: &Plan) -> String {
    let gpus = plan.sum(|run| {
        run.binding
            .ranks
            .iter()
            .flat_map(|rank| rank.gpus.iter().copied())
            .collect::<jobtile_core::idset::IdSet>()
            .len() as u64
    });
    let gpus = if gpus > 0 {
        format!(", {}", count(gpus, "GPU"))
    } else {
        String::new()
    };
    format!(
        "{} on {}, {}{gpus}",
        count(plan.processes(), "rank"),
        count(plan.nodes(), "node"),
        count(plan.cores(), "core")
    )
}

/// `2 sockets x 8 cores x 2 hwthreads`, or totals where the parts differ.
pub fn shape(topology: &Topology) -> String {
    let (sockets, cores, threads) = (
        topology.sockets(),
        topology.size(Name::CoresPerSocket),
        topology.threads_per_core(),
    );
    match threads {
        _ if sockets * cores * threads != topology.hwthreads() => {
            format!(
                "{}, {}, {}",
                count(sockets, "socket"),
                count(topology.core_count(), "core"),
                count(topology.hwthreads(), "hwthread")
            )
        }
        1 => format!("{} x {}", count(sockets, "socket"), count(cores, "core")),
        _ => format!(
            "{} x {} x {threads} hwthreads",
            count(sockets, "socket"),
            count(cores, "core")
        ),
    }
}
