//! A pattern as a schedule: each step is a calc, and then the pattern's messages.

use jobtile_core::diagnostic::Diagnostic;

use super::collective::{Collective, Flow};
use super::schedule::{Kind, MAX_OPERATIONS, Operation, Schedule};
use super::{Network, Outcome, run};
use crate::bound::Restraint;
use crate::graph::Graph;
use crate::pattern::{Pattern, Shape, Stall};

/// Login nodes are shared.
const MOST_THREADS: usize = 8;
/// Above every step's own tag.
const COLLECTIVE_TAG: u32 = 1 << 31;

pub struct Model<'a> {
    pub pattern: &'a Pattern,
    pub restraint: Restraint,
    pub steps: u32,
    /// For each rank, in nanoseconds.
    pub step_times: Vec<u64>,
    /// The mean of a random delay in each step, as a share of the step. The delays are exponential.
    pub noise: f64,
    pub seed: u64,
    pub stalls: Vec<Stall>,
    pub bytes: u64,
}

fn is_due(period: Option<u32>, step: u32) -> bool {
    period.is_some_and(|period| step.is_multiple_of(period))
}

impl Model<'_> {
    fn time(&self, rank: u32, step: u32, dice: &mut fastrand::Rng) -> u64 {
        let (usual, stalls) = (
            self.step_times[rank as usize],
            self.stalls
                .iter()
                .filter(|stall| (stall.rank, stall.step) == (rank, step)),
        );
        let delay = -libm::log(1.0 - dice.f64()) * self.noise * usual as f64;
        stalls
            .filter_map(|stall| stall.nanoseconds)
            .fold(usual.saturating_add(delay as u64), u64::saturating_add)
    }

    fn add_rank(
        &self,
        schedule: &mut Schedule,
        rank: u32,
        [sends, receives]: &[Graph; 2],
        dice: &mut fastrand::Rng,
    ) {
        // What each step waits for.
        let mut needs = vec![Vec::new(); self.steps as usize + 2];
        for step in 1..=self.steps {
            let message = |kind, peer| Operation::new(kind, self.bytes, peer, step);
            let mut before = std::mem::take(&mut needs[step as usize]);
            let early: Vec<_> = receives
                .leaving(rank)
                .iter()
                .filter(|edge| edge.lag == 0)
                .collect();
            if !early.is_empty() {
                let gate = schedule.add(Operation::new(Kind::Calc, 0, 0, 0), &before);
                before = early
                    .iter()
                    .map(|edge| schedule.add(message(Kind::Receive, edge.to), &[gate]))
                    .collect();
            }
            let calc = schedule.add(
                Operation::new(Kind::Step, self.time(rank, step, dice), 0, 0),
                &before,
            );
            let kind = if is_due(self.restraint.sync_every, step) {
                Kind::SyncSend
            } else {
                Kind::Send
            };
            let mut last = vec![calc];
            last.extend(
                sends
                    .leaving(rank)
                    .iter()
                    .map(|edge| schedule.add(message(kind, edge.to), &[calc])),
            );
            for edge in receives.leaving(rank).iter().filter(|edge| edge.lag > 0) {
                let receive = schedule.add(message(Kind::Receive, edge.to), &[calc]);
                needs
                    .get_mut((step + edge.lag) as usize)
                    .into_iter()
                    .for_each(|later| later.push(receive));
            }
            last.append(&mut needs[step as usize + 1]);
            let is_allreduce = matches!(self.pattern.shape, Shape::Allreduce);
            if is_allreduce || is_due(self.restraint.barrier_every, step) {
                let (size, bytes) = (
                    self.pattern.ranks,
                    if is_allreduce { self.bytes } else { 1 },
                );
                last = Collective {
                    flow: Flow::AmongAll,
                    size,
                    member: &|rank| rank,
                    bytes,
                    tag: COLLECTIVE_TAG | step,
                }
                .add(schedule, rank, last);
            }
            needs[step as usize + 1] = last;
        }
        schedule.close_rank();
    }

    /// Each trial has its own noise, which does not depend on the threads. Only the first keeps its ranks' times.
    pub fn run(&self, network: &Network, trials: u32) -> Result<(Outcome, Vec<u64>), Diagnostic> {
        let (ranks, mut edges) = (self.pattern.ranks, Vec::new());
        self.pattern.for_each_edge(|edge| edges.push(edge));
        let period = if let Shape::Allreduce = self.pattern.shape {
            Some(1)
        } else {
            self.restraint.barrier_every
        };
        let in_collectives = u64::from(period.map_or(0, |period| self.steps / period))
            * u64::from(ranks * 2 * (ranks.ilog2() + 1));
        let operations = (u64::from(self.steps) * 2 * (u64::from(ranks) + edges.len() as u64))
            .saturating_add(in_collectives);
        if operations > MAX_OPERATIONS as u64 {
            let error = Diagnostic::error(format!(
                "that is up to {operations} operations, above the limit of {MAX_OPERATIONS}"
            ));
            return Err(error.hint("simulate fewer steps or ranks"));
        }
        let sends = Graph::new(ranks as usize, edges);
        let graphs = {
            let receives = sends.reversed();
            [sends, receives]
        };
        let trial = |number: u32| {
            let (mut schedule, mut dice) = (
                Schedule::default(),
                fastrand::Rng::with_seed(self.seed ^ u64::from(number) << 32).fork(),
            );
            (0..ranks).for_each(|rank| self.add_rank(&mut schedule, rank, &graphs, &mut dice));
            run(schedule, network)
        };
        let room = (MAX_OPERATIONS as u64 / 4 / operations).max(1) as usize;
        let threads = std::thread::available_parallelism()
            .map_or(1, usize::from)
            .min(MOST_THREADS)
            .min(room);
        let (mut ends, share) = (
            vec![0; trials as usize],
            (trials as usize).div_ceil(threads),
        );
        let first = std::sync::OnceLock::new();
        std::thread::scope(|scope| {
            for (part, start) in ends.chunks_mut(share).zip((0..).step_by(share)) {
                let (trial, first) = (&trial, &first);
                scope.spawn(move || {
                    for (end, number) in part.iter_mut().zip(start..) {
                        let outcome = trial(number);
                        *end = outcome.end();
                        let _ = (number == 0).then(|| first.set(outcome));
                    }
                });
            }
        });
        Ok((first.into_inner().unwrap_or_default(), ends))
    }
}
