//! Finds the parts of MPI calls in which a rank waited for another.

use super::{Call, Kind, Meeting, Operation, Rank, Trace};

/// Why a rank waited. Of two waits that end together, the one with the greater cause counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// A send waited for its receive to be posted.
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

/// A stretch of time in which a rank waited for another.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// When the wait began, in nanoseconds.
    pub start: i64,
    /// When the wait ended, in nanoseconds.
    pub end: i64,
    /// What the rank waited for.
    pub cause: Cause,
    /// The rank that was waited for, which may have been waiting itself.
    pub late: u32,
    /// When the late rank came. This is after `end` for all but the last poll of a loop.
    pub came: i64,
    /// When the two were last known to be in step, if a collective shows it.
    pub in_step: i64,
    /// Whether the late rank never came.
    pub is_open: bool,
}

impl Wait {
    /// The length of the wait in nanoseconds.
    pub fn length(&self) -> i64 {
        self.end - self.start
    }
}

/// The arrival time of a rank that never came.
const NEVER: i64 = i64::MAX;

impl Trace {
    /// Whether a rank was recorded to the last, so that what is not in its file did not happen.
    fn is_known(&self, rank: u32) -> bool {
        self.ranks[rank as usize].is_recorded && !self.ranks[rank as usize].is_cut
    }

    /// The time and the rank of the last arrival that a collective waited for.
    ///
    /// A member that came after this rank had left was not waited for. That also settles which members a root, or a rank
    /// inside a library's tree, really needed. `absent` has, for each meeting, a member that never came.
    fn late_to_collective(
        &self,
        collective: &Operation,
        absent: &[Option<u32>],
    ) -> Option<(i64, u32)> {
        let arrivals = &self.meeting(collective)?.arrivals;
        if let Some(done) = collective.done {
            let in_time = arrivals.partition_point(|(time, _)| *time <= done);
            return arrivals[..in_time].last().copied();
        }
        if let (Kind::FromRoot, Some(root)) = (collective.kind, collective.peer) {
            let has_root_come = arrivals.iter().any(|(_, rank)| *rank == root);
            if !has_root_come {
                return Some((NEVER, root));
            }
        }
        match absent[collective.link? as usize] {
            Some(member) => Some((NEVER, member)),
            None => arrivals.last().copied(),
        }
    }

    /// When the receiver of a send came. A send can wait for its receive, or, once the buffers are full, for the receiver
    /// to enter MPI at all.
    fn receiver_arrival(&self, send: &Operation, call: &Call) -> Option<i64> {
        let posted = self.partner(send).map(|receive| receive.posted);
        let Some(done) = send.done else {
            if posted.is_none() && send.is_synchronous {
                return Some(NEVER);
            }
            return posted;
        };
        if posted.is_some_and(|posted| (call.start..=done).contains(&posted)) {
            return posted;
        }
        let receiver_calls = &self.ranks[send.peer? as usize].calls;
        let next = receiver_calls.partition_point(|other| other.end <= call.start);
        let entered = receiver_calls.get(next)?.start;
        (entered <= done).then_some(entered)
    }

    /// When the sender of a received or probed message came.
    fn sender_arrival(&self, receive: &Operation) -> Option<i64> {
        match self.partner(receive) {
            Some(send) => Some(send.posted),
            None if receive.done.is_none() => Some(NEVER),
            None => None,
        }
    }

    /// When the members of a collective last met in one in which all waited for all.
    fn last_in_step(&self, operation: &Operation) -> Option<i64> {
        let earlier = self.meeting(operation)?.earlier?;
        let (time, _) = self.meetings[earlier as usize].arrivals.last()?;
        Some(*time)
    }

    /// The wait of rank `number` for one of the operations that a call awaited, if there was any.
    fn wait_for(
        &self,
        number: u32,
        operation: &Operation,
        call: &Call,
        absent: &[Option<u32>],
    ) -> Option<Wait> {
        let (came, late) = match operation.kind {
            Kind::Send => (self.receiver_arrival(operation, call)?, operation.peer?),
            Kind::Receive | Kind::Probe => (self.sender_arrival(operation)?, operation.peer?),
            _ => self.late_to_collective(operation, absent)?,
        };
        let is_open = came == NEVER;
        let end = came.min(call.end);
        let is_wait = if is_open {
            self.is_known(late)
        } else {
            end > call.start
        };
        if late == number || !is_wait {
            return None;
        }
        let cause = match operation.kind {
            Kind::Send => Cause::LateReceiver,
            Kind::Receive | Kind::Probe => Cause::LateSender,
            _ => Cause::Collective,
        };
        Some(Wait {
            start: call.start,
            end,
            cause,
            late,
            came: came.min(self.end),
            in_step: self.last_in_step(operation).unwrap_or(0),
            is_open,
        })
    }

    /// The wait inside a call. Of several operations, only the longest wait counts.
    fn wait_in(
        &self,
        number: u32,
        rank: &Rank,
        call: &Call,
        absent: &[Option<u32>],
    ) -> Option<Wait> {
        let waits = rank
            .awaited(call)
            .iter()
            .filter_map(|id| self.wait_for(number, &rank.operations[*id as usize], call, absent));
        waits.max_by_key(|wait| {
            // A send that ends in the same call as a late message may have been done long before.
            let is_credible =
                wait.cause != Cause::LateReceiver || wait.end + wait.length() / 10 >= call.end;
            (is_credible, wait.end, wait.cause)
        })
    }

    /// The peer of the first message that a call awaited whose other end is lost.
    fn lost_peer(&self, rank: &Rank, call: &Call) -> Option<u32> {
        for id in rank.awaited(call) {
            let operation = &rank.operations[*id as usize];
            let is_unpaired = !operation.kind.is_collective() && operation.link.is_none();
            if is_unpaired && operation.peer.is_some_and(|peer| !self.is_known(peer)) {
                return operation.peer;
            }
        }
        None
    }

    /// Each rank's calls that awaited a message whose other end is lost. They may have been waits, so they are no work.
    pub fn blind_waits(&self) -> Vec<Vec<Wait>> {
        let mut waits = vec![Vec::new(); self.ranks.len()];
        if (0..self.ranks.len() as u32).all(|rank| self.is_known(rank)) {
            return waits;
        }
        for (rank, rank_waits) in self.ranks.iter().zip(&mut waits) {
            for call in &rank.calls {
                let Some(late) = self.lost_peer(rank, call) else {
                    continue;
                };
                rank_waits.push(Wait {
                    start: call.start,
                    end: call.end,
                    cause: Cause::LateSender,
                    late,
                    came: call.end,
                    in_step: 0,
                    is_open: false,
                });
            }
        }
        waits
    }

    /// A member that is known never to have come to a meeting. One that was not stuck in MPI itself is preferred.
    fn absent_member(&self, meeting: &Meeting) -> Option<u32> {
        if meeting.arrivals.is_empty() || meeting.arrivals.len() >= meeting.members.len() {
            return None;
        }
        let mut present: Vec<u32> = meeting.arrivals.iter().map(|(_, rank)| *rank).collect();
        present.sort_unstable();
        let members = meeting.members.iter().copied();
        let absent =
            members.filter(|rank| present.binary_search(rank).is_err() && self.is_known(*rank));
        absent.min_by_key(|rank| {
            let last_call = self.ranks[*rank as usize].calls.last();
            last_call.is_some_and(|call| call.is_open)
        })
    }

    /// Each rank's waits, in the order of time.
    pub fn waits(&self) -> Vec<Vec<Wait>> {
        let absent: Vec<Option<u32>> = self
            .meetings
            .iter()
            .map(|meeting| self.absent_member(meeting))
            .collect();
        let mut waits = Vec::with_capacity(self.ranks.len());
        for (number, rank) in (0..).zip(&self.ranks) {
            let rank_waits = rank
                .calls
                .iter()
                .filter_map(|call| self.wait_in(number, rank, call, &absent));
            waits.push(rank_waits.collect());
        }
        waits
    }
}
