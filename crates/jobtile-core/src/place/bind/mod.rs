//! CPU and GPU binding, the second stage of placement.
//!
//! The binding of a host's ranks is a pure function of its share and its topology. The ranks are
//! packed into cells (`pack`), given the CPUs of those cells (`cpus`), and then given GPUs
//! (`gpus`).

mod cpus;

use serde::{Deserialize, Serialize};

use self::cpus::{assign_hwthreads, job_cpus, job_region};
use super::budget::StepBudget;
use super::gpus;
use super::node::{bound_and_floating, socket_choices};
use super::pack::{PackProblem, Packing, Strategy};
use super::pool::CpuCount;
use super::rules::{Rules, Unit};
use crate::idset::IdSet;
use crate::topology::Topology;

/// All that a host needs to know of a job to bind its own ranks.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Share {
    /// The job's rules on this node type.
    pub rules: Rules,
    /// How many ranks of each component the host has.
    pub ranks: Vec<u32>,
    /// How many cores the host gives to the job.
    pub cores: u32,
    /// How many hwthreads the host gives, if the job has a total of them.
    pub hwthreads: Option<u32>,
    /// How many sockets the host gives, if the job has a total of them.
    pub sockets: Option<u32>,
    /// Whether the node is the job's alone, so that the ranks spread over it.
    pub alone: bool,
}

/// The CPUs and GPUs of one rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankBinding {
    /// The index of the rank's component.
    pub component: usize,
    /// The CPUs that the rank may run on.
    pub cpus: IdSet,
    /// The rank's GPUs, by the node's own indices.
    pub gpus: Vec<u32>,
    /// Whether the rank floats over all the job's CPUs on the node.
    pub floating: bool,
    /// How many threads the rank runs.
    pub threads: u32,
}

/// The CPUs and GPUs of all the ranks on one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// All the job's CPUs on the node, the spare ones too.
    pub cpus: IdSet,
    /// The ranks, in the order of their local ranks.
    pub ranks: Vec<RankBinding>,
}

impl Binding {
    /// Returns how many cores have a rank bound to them.
    pub fn bound_cores(&self, topology: &Topology) -> u32 {
        let bound: IdSet = self.bound_cpus().collect();
        topology.cores_of(&bound).count() as u32
    }

    /// Returns the CPUs of each bound rank in turn, so that a shared CPU occurs more than once.
    pub(super) fn bound_cpus(&self) -> impl Iterator<Item = u32> {
        let bound = self.ranks.iter().filter(|rank| !rank.floating);
        bound.flat_map(|rank| rank.cpus.iter())
    }
}

impl Share {
    /// Returns how many ranks the host has.
    pub fn processes(&self) -> u32 {
        self.ranks.iter().sum()
    }

    /// Binds the ranks, or returns `None` if the topology cannot hold this share.
    pub fn bind(&self, topology: &Topology) -> Option<Binding> {
        let layout = topology.layout();
        let (bound, floating) = bound_and_floating(&self.rules, topology, &self.ranks);
        let problem = PackProblem {
            layout,
            rules: &self.rules,
            bound: &bound,
            floating: &floating,
            open: &[],
            max_cpus: CpuCount {
                cores: self.cores,
                hwthreads: self.hwthreads.unwrap_or(u32::MAX),
            },
            strategy: Strategy::Compact,
            accepts_any: false,
        };
        if !self.has_enough_gpus(topology, &problem) {
            return None;
        }
        let (packing, region) = self.pack(problem)?;
        let by_class = assign_hwthreads(self, layout, &packing, &region)?;
        let requests = problem.gpu_requests(|class| {
            by_class[class]
                .iter()
                .map(|rank| rank.cells.clone())
                .collect()
        });
        let mut gpus_by_rank = gpus::assign(layout, &self.rules, &requests)
            .by_rank
            .into_iter();
        let bound_cpus = by_class
            .iter()
            .flatten()
            .flat_map(|rank| rank.cpus(topology))
            .collect();
        let all_cpus = job_cpus(self, topology, &region, &bound_cpus);

        let mut ranks = Vec::new();
        for (component, class) in self.rules.classes.iter().enumerate() {
            let bound_ranks = &by_class[component];
            for position in 0..bound_ranks.len() + floating[component] as usize {
                let cpus = match bound_ranks.get(position) {
                    Some(rank) => rank.cpus(topology).collect(),
                    None => all_cpus.clone(),
                };
                let gpus = gpus_by_rank.next()?;
                ranks.push(RankBinding {
                    component,
                    cpus,
                    gpus: gpus
                        .into_iter()
                        .map(|gpu| topology.gpus()[gpu].index)
                        .collect(),
                    floating: position >= bound_ranks.len(),
                    threads: class.threads,
                });
            }
        }
        Some(Binding {
            cpus: all_cpus,
            ranks,
        })
    }

    /// Returns the cheapest packing on any choice of sockets, and the job's cores in each cell.
    fn pack(&self, problem: PackProblem<'_>) -> Option<(Packing, Vec<u32>)> {
        // Each packing brings steps of its own.
        let budget = StepBudget::new(0);
        let strategies: &[Strategy] = if self.alone || self.sockets.is_some() {
            &[Strategy::Spread, Strategy::Compact]
        } else {
            &[Strategy::Compact]
        };
        let choices = socket_choices(problem.layout, self.sockets);
        let mut best: Option<(Packing, &[u32])> = None;
        for open in &choices {
            if open.iter().sum::<u32>() < self.cores {
                continue;
            }
            for &strategy in strategies {
                let variant = PackProblem {
                    open,
                    strategy,
                    ..problem
                };
                if let Some(packing) = variant.solve(&budget)
                    && best
                        .as_ref()
                        .is_none_or(|(best, _)| packing.cost < best.cost)
                {
                    best = Some((packing, open));
                }
            }
        }
        let (mut packing, open) = best?;

        let region = job_region(self, problem.layout, &packing, open);
        if self.cores > packing.used.cores && self.may_share_cores(&packing) {
            let variant = PackProblem {
                open: &region,
                strategy: Strategy::Even,
                ..problem
            };
            if let Some(even) = variant.solve(&budget)
                && even.cost <= packing.cost
            {
                packing = even;
            }
        }
        Some((packing, region))
    }

    fn has_enough_gpus(&self, topology: &Topology, problem: &PackProblem<'_>) -> bool {
        let requests =
            problem.gpu_requests(|class| vec![Vec::new(); problem.bound[class] as usize]);
        let requested: u64 = requests.iter().map(|request| u64::from(request.gpus)).sum();
        let available = self.rules.gpus_on(topology);
        available >= self.rules.gpus_per_node
            && requests.iter().all(|request| request.gpus <= available)
            && requested <= u64::from(available * self.rules.processes_per_gpu)
    }

    /// Returns whether the packing has ranks that may share a core, and so could use spare cores.
    fn may_share_cores(&self, packing: &Packing) -> bool {
        packing.batches.iter().any(|batch| {
            let class = &self.rules.classes[batch.class];
            class.unit != Unit::Core || class.share != 1
        })
    }
}
