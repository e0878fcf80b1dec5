//! Replays a trace with less work, to find when it would have ended. Each call still needs what it needed, and then takes
//! as long as it did, so a replay without a change gives the run as it was.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::trace::steps::Grid;
use crate::trace::waits::{Cause, Wait, Waits};
use crate::trace::{Call, Kind, Operation, Rank, Trace};

/// A rank's calls are unpacked so many at a time, which keeps the work of many ranks within the processor's cache.
const BATCH: usize = 64;
/// A shorter wait for a rank that MPI's rules do not make a call need is taken for a coincidence.
const MIN_TELLING_WAIT: i64 = 20_000;
/// A sample of a long trace has about this many calls, and at least this many steps.
const SAMPLED_CALLS: usize = 500_000;
const MIN_SAMPLED_STEPS: usize = 128;
const NOBODY: u32 = u32::MAX;

/// For each rank, what its work in each column is multiplied by. An empty row leaves the work as it is.
pub type Factors = Vec<Vec<f32>>;

/// What a call takes once all that it needs is there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    /// As long as it took.
    Recorded,
    /// No time.
    Ideal,
}

#[derive(Clone, Copy)]
enum Action {
    /// Spends these nanoseconds, and comes to the next call.
    Enter(i64),
    Join {
        meeting: u32,
        is_root: bool,
    },
    AwaitAll(u32),
    AwaitRoot(u32),
    AwaitCall {
        rank: u32,
        call: u32,
    },
}

/// Turns one rank's calls into actions.
#[derive(Default)]
struct Unpacker {
    position: usize,
    posted: u32,
    /// What the last call takes after its needs are met.
    transfer: i64,
    column: usize,
}

/// Rising times in four bytes each: a distance from the first of their batch.
#[derive(Default)]
struct Times {
    firsts: Vec<i64>,
    distances: Vec<f32>,
}

impl Times {
    #[inline(always)]
    fn push(&mut self, time: i64) {
        let batch = self.distances.len() / BATCH;
        if batch == self.firsts.len() {
            self.firsts.push(time);
        }
        self.distances.push((time - self.firsts[batch]) as f32);
    }

    #[inline(always)]
    fn get(&self, position: usize) -> Option<i64> {
        let distance = *self.distances.get(position)? as i64;
        Some(self.firsts[position / BATCH].saturating_add(distance))
    }
}

#[derive(Default)]
struct Runner {
    time: i64,
    entered: u32,
    /// The number of calls that it has entered when it reaches its goal.
    goal: u32,
    next: usize,
    actions: Vec<Action>,
    /// The next rank that waits for the same meeting.
    next_waiter: u32,
    is_blocked: bool,
    /// When it came to each call, if any rank may ask.
    starts: Times,
    /// The ranks that wait for it to come to a call.
    waiters: BinaryHeap<Reverse<(u32, u32)>>,
    unpacker: Unpacker,
}

#[derive(Clone, Copy)]
struct Gathering {
    missing: u32,
    first_waiter: u32,
    latest: i64,
    root_came: Option<i64>,
}

/// A trace that is ready to be replayed.
#[derive(Clone, Copy)]
pub struct WhatIf<'a> {
    trace: &'a Trace,
    waits: &'a [Waits],
    grid: &'a Grid,
    needs_starts: bool,
    /// The number of the grid's columns that are replayed.
    columns: usize,
}

impl<'a> WhatIf<'a> {
    pub fn of(trace: &'a Trace, waits: &'a [Waits], grid: &'a Grid) -> Self {
        let has_partial_meetings = trace
            .meetings
            .iter()
            .any(|meeting| !meeting.arrivals.is_empty());
        let needs_starts = has_partial_meetings || trace.ranks.iter().any(|rank| rank.has_peers);
        Self {
            trace,
            waits,
            grid,
            needs_starts,
            columns: grid.columns(),
        }
    }

    /// The replay of the first steps only, with their number, if the trace is so long that they stand for the rest.
    pub fn sample(&self) -> Option<(Self, usize)> {
        let calls: usize = self.trace.ranks.iter().map(Rank::call_count).sum();
        let columns = MIN_SAMPLED_STEPS.max(self.grid.steps * SAMPLED_CALLS / calls.max(1));
        (2 * columns < self.grid.steps).then_some((Self { columns, ..*self }, columns))
    }

    /// The position of the call at whose start a rank is done: `MPI_Finalize`, or the end of the last step that all did.
    pub fn goal(&self, number: usize) -> usize {
        let rank = &self.trace.ranks[number];
        if self.columns > self.grid.steps {
            rank.call_count()
                .saturating_sub(usize::from(rank.reaches_the_end()))
        } else {
            self.grid
                .end(number, self.columns - 1)
                .min(rank.call_count())
        }
    }

    /// When the last rank really came to its goal.
    pub fn recorded_end(&self) -> f64 {
        let ranks = self
            .trace
            .ranks
            .iter()
            .enumerate()
            .filter(|(_, rank)| rank.is_intact());
        ranks
            .map(|(number, rank)| rank.start_of(self.goal(number)))
            .fold(1, i64::max) as f64
    }

    /// What a collective that a call completes needs of the other members.
    #[inline(always)]
    fn need_of_collective(
        &self,
        number: u32,
        collective: &Operation,
        call: &Call,
        wait: Option<Wait>,
    ) -> Option<Action> {
        let meeting = self.trace.meeting(collective)?;
        let is_root = collective.peer == Some(number);
        let has_waited = wait.is_some_and(|wait| {
            wait.length >= MIN_TELLING_WAIT && Some(wait.late) != collective.peer
        });
        let needs_all = match collective.kind {
            Kind::AmongAll => true,
            Kind::ToRoot if is_root => true,
            Kind::AmongSome => meeting.arrivals.is_empty(),
            _ => meeting.arrivals.is_empty() && has_waited,
        };
        if needs_all && meeting.last.time <= call.end {
            return Some(Action::AwaitAll(collective.link?));
        }
        (collective.kind == Kind::FromRoot && !meeting.is_mismatched)
            .then_some(Action::AwaitRoot(collective.link?))
    }

    /// Adds what a call needs, and returns how long it took after that.
    #[inline(always)]
    fn unpack_needs(
        &self,
        number: u32,
        rank: &Rank,
        position: usize,
        call: &Call,
        actions: &mut Vec<Action>,
    ) -> i64 {
        let wait = self.waits[number as usize].at(position);
        let mut ready = call.start + wait.map_or(0, |wait| wait.length);
        let mut is_wait_covered = false;
        for id in rank.awaited(call) {
            let operation = rank.operation(id);
            if operation.done_in != Some(position as u32) {
                continue;
            }
            if operation.kind.is_collective() {
                let need = self.need_of_collective(number, &operation, call, wait);
                is_wait_covered |= matches!(need, Some(Action::AwaitAll(_)));
                actions.extend(need);
            } else if (operation.kind != Kind::Send || operation.is_rendezvous())
                && let Some(partner) = self
                    .trace
                    .partner_arrival(&operation)
                    .filter(|partner| partner.time <= call.end)
            {
                ready = ready.max(partner.time);
                actions.push(Action::AwaitCall {
                    rank: partner.rank,
                    call: partner.call,
                });
            }
        }
        if let Some(Wait {
            length: MIN_TELLING_WAIT..,
            cause,
            late,
            late_call: Some(late_call),
        }) = wait
            && !is_wait_covered
            && cause != Cause::LateSender
            && self.trace.ranks[late as usize].start_of(late_call as usize) <= call.end
        {
            actions.push(Action::AwaitCall {
                rank: late,
                call: late_call,
            });
        }
        call.end - ready
    }

    /// Fills a runner's actions with its next calls. They stay empty at its end.
    fn unpack(&self, number: u32, runner: &mut Runner, factors: &[f32], network: Network) {
        let rank = &self.trace.ranks[number as usize];
        let Runner {
            unpacker: state,
            actions,
            ..
        } = runner;
        actions.clear();
        for position in state.position..(state.position + BATCH).min(rank.call_count() + 1) {
            let mut work = rank.work_before(position);
            if !factors.is_empty() {
                while self.grid.end(number as usize, state.column) < position {
                    state.column += 1;
                }
                work = (work as f64 * f64::from(*factors.get(state.column).unwrap_or(&1.0))) as i64;
            }
            actions.push(Action::Enter(work.saturating_add(state.transfer)));
            if position == rank.call_count() {
                break;
            }
            let call = rank.call(position);
            for id in state.posted..call.posted {
                let operation = rank.operation(id);
                if let Some(meeting) = operation.link.filter(|_| operation.kind.is_collective()) {
                    actions.push(Action::Join {
                        meeting,
                        is_root: operation.peer == Some(number),
                    });
                }
            }
            state.posted = call.posted;
            let transfer = self.unpack_needs(number, rank, position, &call, actions);
            state.transfer = if network == Network::Ideal || rank.is_file_access(position) {
                0
            } else {
                transfer
            };
        }
        state.position += BATCH;
        runner.next = 0;
    }

    /// When the last rank would come to its goal.
    pub fn end(&self, factors: &Factors, network: Network) -> f64 {
        let mut replay = Replay {
            what_if: self,
            runners: Vec::new(),
            meetings: Vec::new(),
            ready: VecDeque::new(),
            end: 1,
            short_of_goal: self.trace.ranks_where(Rank::is_intact).len(),
        };
        for (number, rank) in self.trace.ranks.iter().enumerate() {
            let distances = Vec::with_capacity(if self.needs_starts {
                self.goal(number) + 2
            } else {
                0
            });
            let starts = Times {
                firsts: Vec::new(),
                distances,
            };
            let goal = if rank.is_intact() {
                self.goal(number) as u32 + 1
            } else {
                0
            };
            replay.runners.push(Runner {
                time: rank.begin,
                goal,
                starts,
                ..Runner::default()
            });
            replay.ready.push_back(number as u32);
        }
        for meeting in &self.trace.meetings {
            replay.meetings.push(Gathering {
                missing: meeting.arrived,
                first_waiter: NOBODY,
                latest: 0,
                root_came: None,
            });
        }
        let mut suspect = 0;
        loop {
            while let Some(number) = replay.ready.pop_front() {
                replay.advance(number, &factors[number as usize], network);
                if replay.short_of_goal == 0 {
                    return replay.end as f64;
                }
            }
            // Only damage or wrong clocks make the needs circular. One rank then goes on without what it needs.
            let mut candidates = (suspect..replay.runners.len()).chain(0..suspect);
            let Some(blocked) = candidates.find(|number| replay.runners[*number].is_blocked) else {
                return replay.end as f64;
            };
            suspect = blocked;
            replay.forget_waiter(blocked as u32);
            replay.runners[blocked].next += 1;
            replay.wake(blocked as u32);
        }
    }
}

struct Replay<'a> {
    what_if: &'a WhatIf<'a>,
    runners: Vec<Runner>,
    meetings: Vec<Gathering>,
    ready: VecDeque<u32>,
    end: i64,
    /// The number of ranks that have yet to come to their goals.
    short_of_goal: usize,
}

impl Replay<'_> {
    #[inline(always)]
    fn wake(&mut self, number: u32) {
        if std::mem::take(&mut self.runners[number as usize].is_blocked) {
            self.ready.push_back(number);
        }
    }

    /// Empties the list of the ranks that wait for a meeting. Those that still have to wait will join it again.
    fn wake_members(&mut self, meeting: u32) {
        let mut waiter =
            std::mem::replace(&mut self.meetings[meeting as usize].first_waiter, NOBODY);
        while waiter != NOBODY {
            self.wake(waiter);
            waiter = self.runners[waiter as usize].next_waiter;
        }
    }

    /// Takes a blocked rank off its meeting's list, as it can be on only one.
    fn forget_waiter(&mut self, number: u32) {
        let runner = &self.runners[number as usize];
        if let Action::AwaitAll(meeting) | Action::AwaitRoot(meeting) = runner.actions[runner.next]
        {
            self.wake_members(meeting);
        }
    }

    /// When a meeting's need is met. If it is not yet, the rank is put on its list.
    #[inline(always)]
    fn await_meeting(&mut self, number: u32, meeting: u32, needs_all: bool) -> Option<i64> {
        let gathering = &mut self.meetings[meeting as usize];
        match gathering.root_came {
            Some(time) if !needs_all => Some(time),
            _ if gathering.missing == 0 => Some(if needs_all { gathering.latest } else { 0 }),
            _ => {
                self.runners[number as usize].next_waiter =
                    std::mem::replace(&mut gathering.first_waiter, number);
                None
            }
        }
    }

    /// Carries out an action, and returns the time before which the rank cannot go on. `None` means that it is blocked.
    #[inline(always)]
    fn act(&mut self, number: u32, action: Action) -> Option<i64> {
        let runner = &mut self.runners[number as usize];
        match action {
            Action::Enter(time) => {
                runner.time = runner.time.saturating_add(time);
                runner.entered += 1;
                if self.what_if.needs_starts {
                    runner.starts.push(runner.time);
                }
                if runner.entered == runner.goal {
                    self.end = self.end.max(runner.time);
                    self.short_of_goal -= 1;
                }
                Some(0)
            }
            Action::Join { meeting, is_root } => {
                let gathering = &mut self.meetings[meeting as usize];
                gathering.latest = gathering.latest.max(runner.time);
                gathering.missing = gathering.missing.saturating_sub(1);
                if is_root {
                    gathering.root_came = Some(runner.time);
                }
                if is_root || gathering.missing == 0 {
                    self.wake_members(meeting);
                }
                Some(0)
            }
            Action::AwaitAll(meeting) => self.await_meeting(number, meeting, true),
            Action::AwaitRoot(meeting) => self.await_meeting(number, meeting, false),
            Action::AwaitCall { rank, call } => {
                let other = &mut self.runners[rank as usize];
                if other.entered > call {
                    return Some(other.starts.get(call as usize).unwrap_or(0));
                }
                other.waiters.push(Reverse((call, number)));
                None
            }
        }
    }

    /// Runs a rank until it is blocked or done, and wakes those that waited for the calls that it came to.
    fn advance(&mut self, number: u32, factors: &[f32], network: Network) {
        loop {
            let runner = &mut self.runners[number as usize];
            if runner.next == runner.actions.len() {
                self.what_if.unpack(number, runner, factors, network);
            }
            let Some(&action) = runner.actions.get(runner.next) else {
                break;
            };
            let earliest = self.act(number, action);
            let runner = &mut self.runners[number as usize];
            let Some(earliest) = earliest else {
                runner.is_blocked = true;
                break;
            };
            runner.time = runner.time.max(earliest);
            runner.next += 1;
        }
        let entered = self.runners[number as usize].entered;
        while let Some(&Reverse((call, waiter))) = self.runners[number as usize].waiters.peek()
            && call < entered
        {
            self.runners[number as usize].waiters.pop();
            let other = &self.runners[waiter as usize];
            if matches!(
                other.actions.get(other.next),
                Some(Action::AwaitCall { .. })
            ) {
                self.wake(waiter);
            }
        }
    }
}
