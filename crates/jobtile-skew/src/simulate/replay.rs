//! A recording as a schedule: its work takes the time that it took, and its messages what the model says.

use jobtile_core::diagnostic::{Diagnostic, ValueError};

use super::collective::{Collective, Flow};
use super::schedule::{Kind, Operation, Schedule};
use super::what_if;
use crate::trace::steps::{Grid, Steps};
use crate::trace::waits::Waits;
use crate::trace::work::Work;
use crate::trace::{self, Trace};

/// What an operation of a schedule takes in memory, with its followers and while their lists grow.
const BYTES_PER_OPERATION: u64 = 3 * size_of::<Operation>() as u64;
/// A collective among more members than this is simulated as a whole, and not message by message.
const MAX_MEMBERS_BY_MESSAGES: usize = 64;
/// This bit sets a collective's tag apart from that of a message, which is the index of its send.
const COLLECTIVE_TAG: u32 = 1 << 31;

/// A recording that is to be simulated, perhaps with its work changed.
pub struct Replay<'a> {
    trace: &'a Trace,
    steps: Steps,
    grid: Grid,
    recorded: Work,
    /// The work as it is to be.
    wanted: Work,
    /// Each rank's waits, if any rank is to work more.
    waits: Vec<Waits>,
}

fn position_in(members: &[u32], rank: u32) -> Option<u32> {
    let position = members.binary_search(&rank).ok()?;
    Some(position as u32)
}

impl<'a> Replay<'a> {
    /// A replay of the trace as it is.
    pub fn of(trace: &'a Trace) -> Self {
        let steps = Steps::of(trace);
        let grid = steps.grid(trace);
        let recorded = Work::of(trace, &grid);
        Self {
            trace,
            steps,
            grid,
            wanted: recorded.clone(),
            recorded,
            waits: Vec::new(),
        }
    }

    /// Makes some ranks take no longer in any step than their peers usually do. Each text lists ranks, hosts or
    /// components.
    pub fn speed_up(&mut self, who: &[String]) -> Result<(), ValueError> {
        what_if::speed_up(
            self.trace,
            &mut self.wanted,
            &what_if::named_ranks(self.trace, who)?,
        )
    }

    /// Shares the work of each step evenly between all ranks.
    pub fn share_evenly(&mut self) {
        what_if::share_evenly(&mut self.wanted);
        self.waits = self.trace.waits();
    }

    /// About how many bytes of memory the schedule takes.
    pub fn memory(&self) -> u64 {
        let mut operations = 0;
        for rank in &self.trace.ranks {
            operations += (rank.operation_count() + 2 * rank.call_count()) as u64;
        }
        for meeting in &self.trace.meetings {
            let rounds = if meeting.arrived as usize > MAX_MEMBERS_BY_MESSAGES {
                1
            } else {
                meeting.arrived.next_power_of_two().ilog2()
            };
            operations += 2 * u64::from(meeting.arrived) * u64::from(rounds);
        }
        operations * BYTES_PER_OPERATION
    }

    /// The nanoseconds that a rank is to work before each call, and after the last. Work that is taken away comes off all
    /// of a step alike. Work that is added goes where the rank then waited longest, which is when the others did it.
    fn stretches(&self, number: u32) -> Vec<f64> {
        let rank = &self.trace.ranks[number as usize];
        let mut stretches: Vec<f64> = (0..=rank.call_count())
            .map(|position| rank.work_before(position) as f64)
            .collect();
        let Ok(row) = self.recorded.ranks.binary_search(&number) else {
            return stretches;
        };
        let end = |column: usize| {
            self.grid
                .end(number as usize, column)
                .min(rank.call_count())
        };
        let mut added = Vec::new();
        let mut first = 0;
        for (column, (recorded, wanted)) in self.recorded.rows[row]
            .iter()
            .zip(&self.wanted.rows[row])
            .enumerate()
        {
            if wanted < recorded {
                for stretch in &mut stretches[first..first.max(end(column) + 1)] {
                    *stretch *= f64::from(wanted / recorded);
                }
            } else if let Some(waits) = self.waits.get(number as usize) {
                let length = |position: &usize| waits.at(*position).map_or(0, |wait| wait.length);
                let position = (end(column)..end(column + 1)).rev().max_by_key(length);
                added.push((
                    position.unwrap_or(end(column)),
                    f64::from(wanted - recorded),
                ));
            }
            first = first.max(end(column) + 1);
        }
        for (position, work) in added {
            stretches[position] += work;
        }
        stretches
    }

    /// Adds a recorded operation after `calc`, and returns the last of the operations that it becomes. It is left out,
    /// with `None`, if its other ends were not recorded.
    fn post(&self, schedule: &mut Schedule, rank: u32, id: u32, calc: u32) -> Option<Vec<u32>> {
        let recorded = &self.trace.ranks[rank as usize].operation(id);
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
            trace::Kind::Probe | trace::Kind::Other => return None,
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
        let members = self.trace.members(meeting);
        if meeting.arrived as usize != members.len() || meeting.is_mismatched {
            return None;
        }
        let flow = match recorded.kind {
            trace::Kind::FromRoot => Flow::FromRoot(position_in(members, recorded.peer?)?),
            trace::Kind::ToRoot => Flow::ToRoot(position_in(members, recorded.peer?)?),
            _ => Flow::AmongAll,
        };
        let tag = COLLECTIVE_TAG | recorded.link?;
        if matches!(flow, Flow::AmongAll) && members.len() > MAX_MEMBERS_BY_MESSAGES {
            let meet = Operation::new(Kind::Meet, recorded.bytes.max(1), members.len() as u32, tag);
            return Some(vec![schedule.add(meet, &[calc])]);
        }
        let collective = Collective {
            flow,
            size: members.len() as u32,
            member: &|position| members[position as usize],
            bytes: recorded.bytes,
            tag,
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
        for (position, work) in self.stretches(number).into_iter().enumerate() {
            let mut calc = schedule.add(Operation::new(Kind::Calc, work as u64, 0, 0), &before);
            let steps_now_done = self.steps.done_near(number, position as u32, steps_done);
            for _ in steps_done..steps_now_done {
                calc = schedule.add(Operation::new(Kind::Step, 0, 0, 0), &[calc]);
            }
            steps_done = steps_now_done;

            if position == rank.call_count() {
                break;
            }
            let call = rank.call(position);
            for id in last_operations.len() as u32..call.posted {
                last_operations.push(self.post(schedule, number, id, calc).unwrap_or_default());
            }
            before.clear();
            for id in rank.awaited(&call) {
                if let Some(operations) = last_operations.get(id as usize) {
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
