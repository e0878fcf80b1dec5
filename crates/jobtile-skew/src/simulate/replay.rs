//! A recording as a schedule: its work takes the time that it took, and its messages what the model says.

use jobtile_core::diagnostic::{Diagnostic, ValueError};
use jobtile_core::words::list;

use super::collective::{Collective, Flow};
use super::schedule::{Kind, Operation, Schedule};
use crate::trace::steps::{Steps, usual};
use crate::trace::{self, Trace};

/// This bit sets a collective's tag apart from that of a message, which is the index of its send.
const COLLECTIVE_TAG: u32 = 1 << 31;

/// A recording that is to be simulated, perhaps with some ranks sped up.
pub struct Replay<'a> {
    trace: &'a Trace,
    steps: Steps,
    /// For each rank and step, what its work is multiplied by. The last stands for all that follows the last step.
    factors: Vec<Vec<f64>>,
}

fn position_in(members: &[u32], rank: u32) -> Option<u32> {
    let position = members.binary_search(&rank).ok()?;
    Some(position as u32)
}

impl<'a> Replay<'a> {
    /// A replay of the trace as it is.
    pub fn of(trace: &'a Trace) -> Self {
        Self {
            trace,
            steps: Steps::of(trace),
            factors: vec![Vec::new(); trace.ranks.len()],
        }
    }

    /// The step, counted from 0, to which a rank's work belongs if it ends at this time.
    fn step_of(&self, rank: u32, end: i64) -> usize {
        self.steps.progress.0[rank as usize].partition_point(|done| (*done as i64) < end)
    }

    /// The nanoseconds that a rank worked in each step, and after the last.
    fn work(&self, rank: u32) -> Vec<f64> {
        let mut work = vec![0.0; self.steps.count as usize + 1];
        for gap in self.trace.ranks[rank as usize].gaps() {
            work[self.step_of(rank, gap.end)] += (gap.end - gap.start) as f64;
        }
        work
    }

    /// The ranks that `who` names, as a component or as a rank's number, and all ranks of their component.
    fn find_ranks(&self, who: &str) -> Result<(Vec<u32>, Vec<u32>), ValueError> {
        let components = self.trace.components();
        let number = who.trim().parse::<u32>().ok();
        for (name, ranks) in &components {
            if *name == who {
                return Ok((ranks.clone(), ranks.clone()));
            }
            if let Some(rank) = number
                && ranks.contains(&rank)
            {
                return Ok((vec![rank], ranks.clone()));
            }
        }
        let names = list(components.iter().map(|(name, _)| name));
        Err(ValueError::new(
            format!("names `{who}`, which is not in the recording"),
            format!(
                "it has the ranks 0-{} of {names}",
                self.trace.ranks.len() - 1
            ),
        ))
    }

    /// Makes a rank or a component take no longer in any step than its peers usually do.
    pub fn speed_up(&mut self, who: &str) -> Result<(), ValueError> {
        let (slow, component) = self.find_ranks(who)?;
        let mut peers = if slow.len() < component.len() {
            component
        } else {
            self.trace.ranks_where(|rank| rank.is_recorded)
        };
        peers.retain(|rank| slow.binary_search(rank).is_err());
        if peers.is_empty() {
            return Err(ValueError::new(
                "names all the ranks, so there are none to compare them with",
                "name one rank",
            ));
        }
        let peers_work: Vec<Vec<f64>> = peers.into_iter().map(|rank| self.work(rank)).collect();
        let usual = usual(&peers_work, self.steps.count as usize + 1);
        for rank in slow {
            let mut factors = Vec::with_capacity(usual.len());
            for (work, usual) in self.work(rank).into_iter().zip(&usual) {
                factors.push((usual.unwrap_or(work) / work.max(1.0)).min(1.0));
            }
            self.factors[rank as usize] = factors;
        }
        Ok(())
    }

    /// Adds a recorded operation after `calc`, and returns the last of the operations that it becomes. It is left out,
    /// with `None`, if its other ends were not recorded.
    fn post(&self, schedule: &mut Schedule, rank: u32, id: u32, calc: u32) -> Option<Vec<u32>> {
        let recorded = &self.trace.ranks[rank as usize].operations[id as usize];
        let link = recorded.link?;
        let message = match recorded.kind {
            trace::Kind::Send => {
                let kind = if recorded.is_synchronous {
                    Kind::SyncSend
                } else {
                    Kind::Send
                };
                Operation::new(kind, recorded.bytes.max(1), recorded.peer?, id)
            }
            trace::Kind::Receive => {
                let send = self.trace.partner(recorded)?;
                Operation::new(Kind::Receive, send.bytes.max(1), recorded.peer?, link)
            }
            trace::Kind::Probe => return None,
            _ => return self.post_collective(schedule, rank, recorded, calc),
        };
        Some(vec![schedule.add(message, &[calc])])
    }

    fn post_collective(
        &self,
        schedule: &mut Schedule,
        rank: u32,
        recorded: &trace::Operation,
        calc: u32,
    ) -> Option<Vec<u32>> {
        let meeting = self.trace.meeting(recorded)?;
        let members = &meeting.members;
        if meeting.arrivals.len() != members.len() {
            return None;
        }
        let flow = match recorded.kind {
            trace::Kind::FromRoot => Flow::FromRoot(position_in(members, recorded.peer?)?),
            trace::Kind::ToRoot => Flow::ToRoot(position_in(members, recorded.peer?)?),
            _ => Flow::AmongAll,
        };
        let collective = Collective {
            flow,
            size: members.len() as u32,
            member: &|position| members[position as usize],
            bytes: recorded.bytes,
            tag: COLLECTIVE_TAG | recorded.link?,
        };
        Some(collective.add(schedule, position_in(members, rank)?, vec![calc]))
    }

    fn add_rank(&self, schedule: &mut Schedule, number: u32) -> Result<(), Diagnostic> {
        let rank = &self.trace.ranks[number as usize];
        // What the next stretch of work waits for.
        let mut before = Vec::new();
        // For each recorded operation so far, the last of the operations that it became.
        let mut last_operations: Vec<Vec<u32>> = Vec::new();
        let mut steps_done = 0;
        schedule.add(Operation::new(Kind::Calc, rank.begin as u64, 0, 0), &[]);
        for (position, gap) in rank.gaps().enumerate() {
            let step = self.step_of(number, gap.end);
            let factor = self.factors[number as usize].get(step).unwrap_or(&1.0);
            let work = ((gap.end - gap.start) as f64 * factor) as u64;
            let mut calc = schedule.add(Operation::new(Kind::Calc, work, 0, 0), &before);
            let steps_now_done = self.steps.progress.done_by(number, gap.end as u64);
            for _ in steps_done..steps_now_done {
                calc = schedule.add(Operation::new(Kind::Step, 0, 0, 0), &[calc]);
            }
            steps_done = steps_now_done;

            let Some(call) = rank.calls.get(position) else {
                break;
            };
            for id in last_operations.len() as u32..call.posted {
                last_operations.push(self.post(schedule, number, id, calc).unwrap_or_default());
            }
            before.clear();
            for id in rank.awaited(call) {
                if let Some(operations) = last_operations.get(*id as usize) {
                    before.extend_from_slice(operations);
                }
            }
            before.push(calc);
            if schedule.is_full() {
                let error = Diagnostic::error("the recording has too many operations to replay");
                return Err(error.hint("record a shorter run"));
            }
        }
        schedule.close_rank();
        Ok(())
    }

    /// The schedule that replays the recording. It fails if that has too many operations.
    pub fn schedule(&self) -> Result<Schedule, Diagnostic> {
        let mut schedule = Schedule::default();
        for number in 0..self.trace.ranks.len() as u32 {
            self.add_rank(&mut schedule, number)?;
        }
        Ok(schedule)
    }
}
