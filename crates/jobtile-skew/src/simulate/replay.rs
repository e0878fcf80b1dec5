//! A recording as a schedule: its work takes the time that it took, and its messages what the model says.

use jobtile_core::diagnostic::{Diagnostic, Mistake};
use jobtile_core::words::list;

use super::collective::{Collective, Flow};
use super::schedule::{Kind, Operation, Schedule};
use crate::trace::steps::{Steps, usual};
use crate::trace::{self, Trace};

const COLLECTIVE_TAG: u32 = 1 << 31;

pub struct Replay<'a> {
    trace: &'a Trace,
    steps: Steps,
    /// For each rank and step, what its work is multiplied by. The last stands for all that follows the last step.
    factors: Vec<Vec<f64>>,
}

impl<'a> Replay<'a> {
    pub fn of(trace: &'a Trace) -> Self {
        Self {
            trace,
            steps: Steps::of(trace),
            factors: vec![Vec::new(); trace.ranks.len()],
        }
    }

    fn step_of(&self, rank: u32, end: i64) -> usize {
        self.steps.progress.0[rank as usize].partition_point(|done| (*done as i64) < end)
    }

    fn work(&self, rank: u32) -> Vec<f64> {
        let mut work = vec![0.0; self.steps.count as usize + 1];
        self.trace.ranks[rank as usize]
            .gaps()
            .for_each(|gap| work[self.step_of(rank, gap.end)] += (gap.end - gap.start) as f64);
        work
    }

    /// A rank or a component takes no longer in any step than its peers usually do.
    pub fn speed_up(&mut self, who: &str) -> Result<(), Mistake> {
        let (components, number) = (self.trace.components(), who.trim().parse::<u32>().ok());
        let found = components
            .iter()
            .find(|(name, ranks)| *name == who || number.is_some_and(|rank| ranks.contains(&rank)));
        let there = || {
            format!(
                "it has the ranks 0-{} of {}",
                self.trace.ranks.len() - 1,
                list(components.iter().map(|(name, _)| name))
            )
        };
        let (name, own) = found.ok_or_else(|| {
            Mistake::new(
                format!("names `{who}`, which is not in the recording"),
                there(),
            )
        })?;
        let slow = number
            .filter(|_| *name != who)
            .map_or(own.clone(), |rank| vec![rank]);
        let peers = if slow.len() < own.len() {
            own.clone()
        } else {
            self.trace.those(|rank| rank.is_recorded)
        };
        let others: Vec<Vec<f64>> = peers
            .into_iter()
            .filter(|rank| slow.binary_search(rank).is_err())
            .map(|rank| self.work(rank))
            .collect();
        if others.is_empty() {
            return Err(Mistake::new(
                "names all the ranks, so there are none to compare them with",
                "name one rank",
            ));
        }
        let usual = usual(&others, self.steps.count as usize + 1);
        for rank in slow {
            let each = self
                .work(rank)
                .into_iter()
                .zip(&usual)
                .map(|(own, usual)| (usual.unwrap_or(own) / own.max(1.0)).min(1.0));
            self.factors[rank as usize] = each.collect();
        }
        Ok(())
    }

    /// The last operations of one that has been recorded. None if its other ends have not.
    fn post(&self, schedule: &mut Schedule, rank: u32, id: u32, calc: u32) -> Option<Vec<u32>> {
        let own = &self.trace.ranks[rank as usize].operations[id as usize];
        let message = match own.kind {
            trace::Kind::Send => Operation::new(
                if own.is_synchronous {
                    Kind::SyncSend
                } else {
                    Kind::Send
                },
                own.bytes.max(1),
                own.link.and(own.peer)?,
                id,
            ),
            trace::Kind::Receive => Operation::new(
                Kind::Receive,
                self.trace.partner(own)?.bytes.max(1),
                own.peer?,
                own.link?,
            ),
            kind => {
                let members = &self
                    .trace
                    .meeting(own)
                    .filter(|meeting| meeting.arrivals.len() == meeting.members.len())?
                    .members;
                let position = |rank: u32| {
                    members
                        .binary_search(&rank)
                        .ok()
                        .map(|position| position as u32)
                };
                let flow = match kind {
                    trace::Kind::FromRoot => Flow::FromRoot(position(own.peer?)?),
                    trace::Kind::ToRoot => Flow::ToRoot(position(own.peer?)?),
                    _ => Flow::AmongAll,
                };
                let (size, member, tag) = (
                    members.len() as u32,
                    &|at| members[at as usize],
                    COLLECTIVE_TAG | own.link?,
                );
                return Some(
                    Collective {
                        flow,
                        size,
                        member,
                        bytes: own.bytes,
                        tag,
                    }
                    .add(schedule, position(rank)?, vec![calc]),
                );
            }
        };
        Some(vec![schedule.add(message, &[calc])])
    }

    pub fn schedule(&self) -> Result<Schedule, Diagnostic> {
        let mut schedule = Schedule::default();
        for (number, rank) in (0..).zip(&self.trace.ranks) {
            let (mut before, mut lasts, mut done) = (Vec::new(), Vec::<Vec<u32>>::new(), 0);
            schedule.add(Operation::new(Kind::Calc, rank.begin as u64, 0, 0), &[]);
            for (position, gap) in rank.gaps().enumerate() {
                let factor = self.factors[number as usize]
                    .get(self.step_of(number, gap.end))
                    .unwrap_or(&1.0);
                let mut calc = schedule.add(
                    Operation::new(
                        Kind::Calc,
                        ((gap.end - gap.start) as f64 * factor) as u64,
                        0,
                        0,
                    ),
                    &before,
                );
                for _ in std::mem::replace(
                    &mut done,
                    self.steps.progress.done_by(number, gap.end as u64),
                )..done
                {
                    calc = schedule.add(Operation::new(Kind::Step, 0, 0, 0), &[calc]);
                }
                let Some(call) = rank.calls.get(position) else {
                    break;
                };
                lasts.extend((lasts.len() as u32..call.posted).map(|id| {
                    self.post(&mut schedule, number, id, calc)
                        .unwrap_or_default()
                }));
                before = rank
                    .awaited(call)
                    .iter()
                    .filter_map(|id| lasts.get(*id as usize))
                    .flatten()
                    .copied()
                    .chain([calc])
                    .collect();
                if schedule.is_full() {
                    return Err(Diagnostic::error(
                        "the recording has too many operations to replay",
                    )
                    .hint("record a shorter run"));
                }
            }
            schedule.close_rank();
        }
        Ok(schedule)
    }
}
