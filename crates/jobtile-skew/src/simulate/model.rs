//! A pattern as a schedule: each step is a calc, and then the pattern's messages.

use std::sync::OnceLock;

use jobtile_core::diagnostic::Diagnostic;
use rayon::iter::{IntoParallelIterator, ParallelIterator};
use rayon::{ThreadBuilder, ThreadPoolBuilder};

use super::collective::{Collective, Flow};
use super::schedule::{Kind, MAX_OPERATIONS, Operation, Schedule};
use super::{Network, Outcome, run};
use crate::bound::Restraint;
use crate::graph::{Edge, Graph};
use crate::pattern::{Pattern, Shape, Stall};

/// Trials take no more threads than this, since login nodes are shared.
const MAX_THREADS: usize = 8;
/// This bit sets a collective's tag apart from that of any step's messages.
const COLLECTIVE_TAG: u32 = 1 << 31;

/// A program that repeats a pattern for some steps.
pub struct Model<'a> {
    /// The messages of each step.
    pub pattern: &'a Pattern,
    /// The synchronous sends and barriers that are added to them.
    pub restraint: Restraint,
    /// The number of steps.
    pub steps: u32,
    /// The nanoseconds that each rank works in a step.
    pub step_times: Vec<u64>,
    /// The mean of a random delay in each step, as a share of the step. The delays are exponential.
    pub noise: f64,
    /// The seed of the random delays.
    pub seed: u64,
    /// The steps in which a rank is held up, and for how long.
    pub stalls: Vec<Stall>,
    /// The size of each message.
    pub bytes: u64,
}

/// A pattern's edges in both directions. At each rank, they lead to the other ends of its sends and of its receives.
struct Peers {
    sends: Graph,
    receives: Graph,
}

fn is_due(period: Option<u32>, step: u32) -> bool {
    period.is_some_and(|period| step.is_multiple_of(period))
}

impl Model<'_> {
    /// The length of one step of a rank, with its noise and its stalls.
    fn step_time(&self, rank: u32, step: u32, rng: &mut fastrand::Rng) -> u64 {
        let usual = self.step_times[rank as usize];
        let delay = -libm::log(1.0 - rng.f64()) * self.noise * usual as f64;
        let mut time = usual.saturating_add(delay as u64);
        for stall in &self.stalls {
            if stall.rank == rank && stall.step == step {
                time = time.saturating_add(stall.nanoseconds.unwrap_or(0));
            }
        }
        time
    }

    fn message(&self, kind: Kind, peer: u32, step: u32) -> Operation {
        Operation::new(kind, self.bytes, peer, step)
    }

    /// Adds the receives without lag, which a step needs before its work, and returns what that work must wait for.
    fn add_early_receives(
        &self,
        schedule: &mut Schedule,
        receives: &[Edge],
        step: u32,
        before: Vec<u32>,
    ) -> Vec<u32> {
        if receives.iter().all(|edge| edge.lag > 0) {
            return before;
        }
        let gate = schedule.add(Operation::new(Kind::Calc, 0, 0, 0), &before);
        let mut added = Vec::new();
        for edge in receives.iter().filter(|edge| edge.lag == 0) {
            added.push(schedule.add(self.message(Kind::Receive, edge.to, step), &[gate]));
        }
        added
    }

    fn add_rank(&self, schedule: &mut Schedule, rank: u32, peers: &Peers, rng: &mut fastrand::Rng) {
        let receives = peers.receives.leaving(rank);
        let is_allreduce = matches!(self.pattern.shape, Shape::Allreduce);
        // What each step waits for.
        let mut needs = vec![Vec::new(); self.steps as usize + 2];
        for step in 1..=self.steps {
            let before = std::mem::take(&mut needs[step as usize]);
            let before = self.add_early_receives(schedule, receives, step, before);
            let work = Operation::new(Kind::Step, self.step_time(rank, step, rng), 0, 0);
            let calc = schedule.add(work, &before);

            let kind = if is_due(self.restraint.sync_every, step) {
                Kind::SyncSend
            } else {
                Kind::Send
            };
            let sends = peers.sends.leaving(rank);
            let mut last = Vec::with_capacity(1 + sends.len());
            last.push(calc);
            for edge in sends {
                last.push(schedule.add(self.message(kind, edge.to, step), &[calc]));
            }
            for edge in receives.iter().filter(|edge| edge.lag > 0) {
                let receive = schedule.add(self.message(Kind::Receive, edge.to, step), &[calc]);
                if let Some(later) = needs.get_mut((step + edge.lag) as usize) {
                    later.push(receive);
                }
            }
            last.append(&mut needs[step as usize + 1]);

            if is_allreduce || is_due(self.restraint.barrier_every, step) {
                let collective = Collective {
                    flow: Flow::AmongAll,
                    size: self.pattern.ranks,
                    member: &|rank| rank,
                    bytes: if is_allreduce { self.bytes } else { 1 },
                    tag: COLLECTIVE_TAG | step,
                };
                last = collective.add(schedule, rank, last);
            }
            needs[step as usize + 1] = last;
        }
        schedule.close_rank();
    }

    /// An upper bound on the operations of one trial, for a pattern with so many edges.
    fn max_operations(&self, edges: usize) -> u64 {
        let ranks = self.pattern.ranks;
        let collectives = match self.pattern.shape {
            Shape::Allreduce => self.steps,
            _ => self
                .restraint
                .barrier_every
                .map_or(0, |period| self.steps / period),
        };
        let per_collective = u64::from(ranks * 2 * (ranks.ilog2() + 1));
        let in_steps = u64::from(self.steps) * 2 * (u64::from(ranks) + edges as u64);
        in_steps.saturating_add(u64::from(collectives) * per_collective)
    }

    fn trial(&self, number: u32, peers: &Peers, network: &Network) -> Outcome {
        let mut schedule = Schedule::default();
        let mut rng = fastrand::Rng::with_seed(self.seed ^ (u64::from(number) << 32)).fork();
        for rank in 0..self.pattern.ranks {
            self.add_rank(&mut schedule, rank, peers, &mut rng);
        }
        run(schedule, network)
    }

    /// Simulates some trials, and returns the outcome of the first with the time at which each ended. Each trial has its
    /// own noise, which does not depend on the threads.
    pub fn run(&self, network: &Network, trials: u32) -> Result<(Outcome, Vec<u64>), Diagnostic> {
        let mut edges = Vec::new();
        self.pattern.for_each_edge(|edge| edges.push(edge));
        let operations = self.max_operations(edges.len());
        if operations > MAX_OPERATIONS as u64 {
            let error = Diagnostic::error(format!(
                "that is up to {operations} operations, above the limit of {MAX_OPERATIONS}"
            ));
            return Err(error.hint("simulate fewer steps or ranks"));
        }
        let sends = Graph::new(self.pattern.ranks as usize, edges);
        let peers = &Peers {
            receives: sends.reversed(),
            sends,
        };

        // Each thread holds a whole schedule.
        let fitting_in_memory = (MAX_OPERATIONS as u64 / 4 / operations).max(1) as usize;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = cores
            .min(MAX_THREADS)
            .min(fitting_in_memory)
            .min(trials.max(1) as usize);
        let first_outcome = OnceLock::new();
        let end_of_trial = |number| {
            let outcome = self.trial(number, peers, network);
            let end = outcome.end();
            if number == 0 {
                first_outcome.get_or_init(|| outcome);
            }
            end
        };
        // Rayon's global pool would outlive this call, and a process that forks later must have only one thread.
        let ends = ThreadPoolBuilder::new()
            .num_threads(threads)
            .build_scoped(ThreadBuilder::run, |pool| {
                pool.install(|| (0..trials).into_par_iter().map(end_of_trial).collect())
            })
            .map_err(|error| Diagnostic::error(format!("cannot start a thread: {error}")))?;
        Ok((first_outcome.into_inner().unwrap_or_default(), ends))
    }
}
