//! Finds the parts of MPI calls in which a rank waited for another.

use super::column::Column;
use super::rank::{Call, Kind, Operation, Rank};
use super::{Arrival, Meeting, Trace};

/// Why a rank waited. Of two waits that end together, the one with the greater cause counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// A send waited for its receive to be posted, or a one-sided call for its target to enter MPI.
    LateReceiver,
    /// A collective waited for another of its members.
    Collective,
    /// A receive waited for its message to be sent.
    LateSender,
}

impl Cause {
    /// The causes, in the order in which reports list them.
    pub const ALL: [Self; 3] = [Self::LateSender, Self::LateReceiver, Self::Collective];

    /// The cause as reports name it.
    pub fn name(self) -> &'static str {
        match self {
            Self::LateReceiver => "late receiver",
            Self::Collective => "late to a collective",
            Self::LateSender => "late sender",
        }
    }
}

/// The first part of a call, in which a rank waited for another.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// How long the wait lasted, in nanoseconds.
    pub length: i64,
    /// What the rank waited for.
    pub cause: Cause,
    /// The rank that was waited for, which may have been waiting itself.
    pub late: u32,
    /// The position of the call to which the late rank came, or `None` if it never came. For all but the last poll of a
    /// loop, it came after the wait.
    pub late_call: Option<u32>,
}

/// The waits of one rank, by the positions of its calls.
#[derive(Clone, Default)]
pub struct Waits {
    /// Entry `n` is the total length of the waits in the first `n` calls.
    before: Column,
    /// 0 for a call without a wait. Otherwise 1 more than the cause, and [`OPEN`] more if the late rank never came.
    causes: Column,
    late: Column,
    /// The position of the late rank's call, less that of the waiting one.
    late_calls: Column,
}

const OPEN: i64 = 4;

impl Waits {
    fn of(waits: &[Option<Wait>]) -> Self {
        let mut before = Vec::with_capacity(waits.len() + 1);
        let mut sum = 0;
        before.push(sum);
        // A call without a wait repeats the one before, which costs no bits.
        let mut late = Vec::with_capacity(waits.len());
        let mut latest = (0, 0);
        for (position, wait) in (0..).zip(waits) {
            if let Some(wait) = wait {
                sum += wait.length;
                latest = (
                    wait.late,
                    wait.late_call
                        .map_or(latest.1, |call| i64::from(call) - position),
                );
            }
            before.push(sum);
            late.push(latest);
        }
        Self {
            before: Column::of(&before, |sum| *sum),
            causes: Column::of(waits, |wait| match wait {
                Some(wait) => 1 + wait.cause as i64 + OPEN * i64::from(wait.late_call.is_none()),
                None => 0,
            }),
            late: Column::of(&late, |(rank, _)| (*rank).into()),
            late_calls: Column::of(&late, |(_, distance)| *distance),
        }
    }

    /// The wait in the call at a position, if it has one.
    #[inline(always)]
    pub fn at(&self, position: usize) -> Option<Wait> {
        if position >= self.causes.len() {
            return None;
        }
        let code = self.causes.get(position);
        let cause = match code % OPEN {
            1 => Cause::LateReceiver,
            2 => Cause::Collective,
            3 => Cause::LateSender,
            _ => return None,
        };
        let late_call = self.late_calls.get(position).wrapping_add(position as i64) as u32;
        Some(Wait {
            length: self
                .before
                .get(position + 1)
                .wrapping_sub(self.before.get(position)),
            cause,
            late: self.late.get(position) as u32,
            late_call: (code < OPEN).then_some(late_call),
        })
    }

    /// Each wait, with the position of its call.
    pub fn iter(&self) -> impl Iterator<Item = (usize, Wait)> {
        (0..self.causes.len()).filter_map(
            #[inline(always)]
            |position| Some((position, self.at(position)?)),
        )
    }

    /// The total length of the waits in the calls before a position.
    #[inline(always)]
    pub fn before(&self, position: usize) -> i64 {
        self.before.get(position.min(self.causes.len()))
    }

    /// The total length of all the waits.
    pub fn total(&self) -> i64 {
        self.before(usize::MAX)
    }
}

/// A small send or a one-sided call may take this many nanoseconds without waiting for anyone.
const MAX_EAGER_SEND: i64 = 20_000;
/// So many of a target's calls are searched for the one that let a one-sided call go on.
const MAX_LOOK_AHEAD: usize = 16;
/// The arrival time of a rank that never came.
const NEVER: i64 = i64::MAX;

fn never(rank: u32) -> Arrival {
    Arrival {
        time: NEVER,
        rank,
        call: 0,
    }
}

impl Trace {
    /// The members that were not seen to come to a meeting.
    pub fn missing_members(&self, meeting: &Meeting) -> Vec<u32> {
        let mut absent = Vec::new();
        if meeting.arrived as usize >= self.members(meeting).len() {
            return absent;
        }
        let mut present: Vec<u32> = meeting
            .arrivals
            .iter()
            .map(|arrival| arrival.rank)
            .collect();
        present.sort_unstable();
        for &member in self.members(meeting) {
            if present.binary_search(&member).is_err() {
                absent.push(member);
            }
        }
        absent
    }

    /// One of some ranks to stand for all that are waited for. One that was not stuck in MPI itself is preferred.
    fn most_suspect(&self, ranks: impl Iterator<Item = u32>) -> Option<Arrival> {
        ranks
            .min_by_key(|rank| self.ranks[*rank as usize].is_open)
            .map(never)
    }

    /// Whom a collective that never ended was waiting for.
    #[cold]
    fn late_to_open_collective(
        &self,
        number: u32,
        root: Option<u32>,
        meeting: &Meeting,
    ) -> Option<Arrival> {
        let mut absent = self.missing_members(meeting);
        absent.retain(|member| self.ranks[*member as usize].is_known());
        if let Some(root) = root.filter(|root| absent.contains(root)) {
            return Some(never(root));
        }
        if absent.is_empty() && meeting.is_mismatched {
            return self.most_suspect(
                self.members(meeting)
                    .iter()
                    .copied()
                    .filter(|member| *member != number),
            );
        }
        self.most_suspect(absent.into_iter()).or(Some(meeting.last))
    }

    /// The last arrival that a collective waited for.
    ///
    /// A member that came after this rank had left was not waited for. That also settles which members a root, or a rank
    /// inside a library's tree, really needed.
    #[inline(always)]
    fn late_to_collective(&self, number: u32, collective: &Operation) -> Option<Arrival> {
        let meeting = self.meeting(collective)?;
        let Some(done) = self.ranks[number as usize].done(collective) else {
            let root = collective
                .peer
                .filter(|_| collective.kind == Kind::FromRoot);
            return self.late_to_open_collective(number, root, meeting);
        };
        if meeting.last.time <= done {
            return Some(meeting.last);
        }
        let in_time = meeting
            .arrivals
            .partition_point(|arrival| arrival.time <= done);
        meeting.arrivals[..in_time].last().copied()
    }

    /// When the receiver of a send came. A send can wait for its receive, or, once the buffers are full, for the receiver
    /// to enter MPI at all. So can a one-sided call.
    #[inline(always)]
    fn receiver_arrival(&self, rank: &Rank, send: &Operation, call: &Call) -> Option<Arrival> {
        let peer = send.peer?;
        let posted = self.partner_arrival(send);
        let Some(done) = rank.done(send) else {
            let is_blocked = send.is_rendezvous() || call.awaits.len() == 1;
            return posted.or(is_blocked.then_some(never(peer)));
        };
        if posted.is_some_and(|posted| (call.start..=done).contains(&posted.time)) {
            return posted;
        }
        let receiver = &self.ranks[peer as usize];
        let next = match posted {
            Some(posted) if posted.time < call.start => receiver
                .columns
                .ends
                .count_up_to_from(call.start, posted.call as usize),
            Some(posted) => receiver
                .columns
                .ends
                .count_up_to_before(call.start, posted.call as usize),
            None => receiver.ended_by(call.start),
        };
        // The target of a one-sided call may have been busy with other calls, and then worked before it came to the one that was needed.
        let is_in_time = |position: &usize| {
            *position < receiver.call_count() && receiver.start_of(*position) <= done
        };
        let absence = |position: &usize| {
            receiver.start_of(*position) - receiver.gap(*position).start.max(call.start)
        };
        let candidates = if send.kind == Kind::Other {
            MAX_LOOK_AHEAD
        } else {
            1
        };
        let next = (next..next + candidates)
            .take_while(is_in_time)
            .max_by_key(absence)
            .unwrap_or(next);
        let time = receiver.start_of(next);
        (next < receiver.call_count() && time <= done).then_some(Arrival {
            time,
            rank: peer,
            call: next as u32,
        })
    }

    /// When the sender of a received or probed message came.
    #[inline(always)]
    fn sender_arrival(&self, number: u32, receive: &Operation) -> Option<Arrival> {
        if receive.link.is_some() || receive.done_in.is_some() {
            return self.partner_arrival(receive);
        }
        if receive.is_wildcard {
            let members = self.communicators[receive.communicator as usize]
                .iter()
                .copied();
            return self.most_suspect(members.filter(|member| *member != number));
        }
        receive.peer.map(never)
    }

    /// The wait of rank `number` for one of the operations that a call awaited, if there was any.
    #[inline(always)]
    fn wait_for(&self, number: u32, operation: &Operation, call: &Call) -> Option<Wait> {
        let (came, cause) = match operation.kind {
            Kind::Send | Kind::Other => (
                self.receiver_arrival(&self.ranks[number as usize], operation, call)?,
                Cause::LateReceiver,
            ),
            Kind::Receive | Kind::Probe => {
                (self.sender_arrival(number, operation)?, Cause::LateSender)
            }
            _ => (
                self.late_to_collective(number, operation)?,
                Cause::Collective,
            ),
        };
        let is_open = came.time == NEVER;
        let length = came.time.min(call.end) - call.start;
        let is_wait = if is_open {
            self.ranks[came.rank as usize].is_known()
        } else {
            length > 0
        };
        (is_wait && came.rank != number).then_some(Wait {
            length,
            cause,
            late: came.rank,
            late_call: (!is_open).then_some(came.call),
        })
    }

    /// The wait inside a call. Of several operations, only the longest wait counts.
    #[inline(always)]
    fn wait_in(&self, number: u32, rank: &Rank, call: &Call) -> Option<Wait> {
        // A send that ends in the same call as a late message may have been done long before.
        let weight = |wait: &Wait| {
            let is_credible = wait.cause != Cause::LateReceiver
                || wait.length + wait.length / 10 >= call.end - call.start;
            (is_credible, wait.length, wait.cause)
        };
        let mut longest: Option<Wait> = None;
        for id in rank.awaited(call) {
            let operation = rank.operation(id);
            let unexplained = call.end - call.start - longest.map_or(0, |wait| wait.length);
            let is_eager = matches!(operation.kind, Kind::Send | Kind::Other)
                && !operation.is_rendezvous()
                && operation.done_in.is_some();
            if is_eager && unexplained < MAX_EAGER_SEND {
                continue;
            }
            if let Some(wait) = self.wait_for(number, &operation, call)
                && longest.is_none_or(|longest| weight(&wait) >= weight(&longest))
            {
                longest = Some(wait);
            }
        }
        longest
    }

    /// A call that awaited a message whose other end is lost, as a wait.
    fn blind_wait_in(&self, rank: &Rank, call: &Call) -> Option<Wait> {
        for id in rank.awaited(call) {
            let operation = rank.operation(id);
            let is_unpaired = !operation.kind.is_collective() && operation.link.is_none();
            if let Some(late) = operation
                .peer
                .filter(|peer| is_unpaired && !self.ranks[*peer as usize].is_known())
            {
                return Some(Wait {
                    length: call.end - call.start,
                    cause: Cause::LateSender,
                    late,
                    late_call: None,
                });
            }
        }
        None
    }

    #[inline(always)]
    fn waits_by(&self, wait_in: impl Fn(u32, &Rank, &Call) -> Option<Wait>) -> Vec<Waits> {
        let mut all = Vec::with_capacity(self.ranks.len());
        let mut waits = Vec::new();
        for (number, rank) in (0..).zip(&self.ranks) {
            waits.clear();
            for call in rank.calls() {
                waits.push(wait_in(number, rank, &call));
            }
            all.push(Waits::of(&waits));
        }
        all
    }

    /// Each rank's calls that awaited a message whose other end is lost. They may have been waits, so they are no work.
    /// The list is empty if nothing is lost.
    pub fn blind_waits(&self) -> Vec<Waits> {
        if self.ranks.iter().all(Rank::is_known) {
            return Vec::new();
        }
        self.waits_by(|_, rank, call| self.blind_wait_in(rank, call))
    }

    /// Each rank's waits.
    pub fn waits(&self) -> Vec<Waits> {
        self.waits_by(
            #[inline(always)]
            |number, rank, call| self.wait_in(number, rank, call),
        )
    }
}
