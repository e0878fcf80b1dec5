//! The parts of calls in which a rank waited for another.

use super::{Call, Kind, Operation, Rank, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    LateReceiver,
    Collective,
    LateSender,
}

impl Cause {
    pub const ALL: [Self; 3] = [Self::LateSender, Self::LateReceiver, Self::Collective];

    pub fn name(self) -> &'static str {
        ["late receiver", "late to a collective", "late sender"][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub start: i64,
    pub end: i64,
    pub cause: Cause,
    /// The rank that it waited for, which may have been waiting itself.
    pub late: u32,
    /// When that came. It is after the end for all but the last poll of a loop.
    pub came: i64,
    /// When the two were last known to be in step, if a collective shows it.
    pub in_step: i64,
    /// The other never came.
    pub is_open: bool,
}

impl Wait {
    pub fn length(&self) -> i64 {
        self.end - self.start
    }
}

const NEVER: i64 = i64::MAX;

impl Trace {
    /// One that was recorded to the last, so that what is not in its file did not happen.
    fn is_known(&self, rank: u32) -> bool {
        self.ranks[rank as usize].is_recorded && !self.ranks[rank as usize].is_cut
    }

    /// One that came after this rank had left was not waited for. That also settles which members a root, or a rank
    /// inside a library's tree, really needed. `absent` has, for each meeting, a member that never came.
    fn late_to_collective(&self, own: &Operation, absent: &[Option<u32>]) -> Option<(i64, u32)> {
        let arrivals = &self.meeting(own)?.arrivals;
        let Some(done) = own.done else {
            let root = own.peer.filter(|root| {
                own.kind == Kind::FromRoot && arrivals.iter().all(|(_, rank)| rank != root)
            });
            return root
                .or(absent[own.link? as usize])
                .map(|never| (NEVER, never))
                .or(arrivals.last().copied());
        };
        arrivals[..arrivals.partition_point(|(time, _)| *time <= done)]
            .last()
            .copied()
    }

    /// A send can wait for its receive, or, once the buffers are full, for the receiver to enter MPI at all.
    fn late_to_receive(&self, own: &Operation, call: &Call) -> Option<i64> {
        let (Some(done), posted) = (own.done, self.partner(own).map(|receive| receive.posted))
        else {
            return self
                .partner(own)
                .map(|receive| receive.posted)
                .or(own.is_synchronous.then_some(NEVER));
        };
        let calls = &self.ranks[own.peer? as usize].calls;
        let entered = calls
            .get(calls.partition_point(|other| other.end <= call.start))
            .map(|next| next.start);
        posted
            .filter(|posted| (call.start..=done).contains(posted))
            .or(entered.filter(|entered| *entered <= done))
    }

    /// Of several operations, only the longest wait counts.
    fn wait_in(
        &self,
        number: u32,
        rank: &Rank,
        call: &Call,
        absent: &[Option<u32>],
    ) -> Option<Wait> {
        let each = rank.awaited(call).iter().filter_map(|id| {
            let own = &rank.operations[*id as usize];
            let (cause, (came, late)) = match own.kind {
                Kind::Send => (
                    Cause::LateReceiver,
                    self.late_to_receive(own, call).zip(own.peer)?,
                ),
                Kind::Receive | Kind::Probe => (
                    Cause::LateSender,
                    self.partner(own)
                        .map(|send| send.posted)
                        .or(own.done.is_none().then_some(NEVER))
                        .zip(own.peer)?,
                ),
                _ => (Cause::Collective, self.late_to_collective(own, absent)?),
            };
            let earlier = self
                .meeting(own)
                .and_then(|meeting| self.meetings[meeting.earlier? as usize].arrivals.last());
            let (end, in_step) = (came.min(call.end), earlier.map_or(0, |(time, _)| *time));
            let wait = Wait {
                start: call.start,
                end,
                cause,
                late,
                came: came.min(self.end),
                in_step,
                is_open: came == NEVER,
            };
            (late != number
                && (came != NEVER || self.is_known(late))
                && (end > call.start || wait.is_open))
                .then_some(wait)
        });
        // A send that ends in the same call as a late message may have been done long before.
        each.max_by_key(|wait| {
            (
                wait.cause != Cause::LateReceiver || wait.end + wait.length() / 10 >= call.end,
                wait.end,
                wait.cause,
            )
        })
    }

    /// Each rank's calls that awaited a message whose other end is lost. They may have been waits, so they are no work.
    pub fn blind_waits(&self) -> Vec<Vec<Wait>> {
        let is_lost = |own: &&Operation| {
            !own.kind.is_collective()
                && own.link.is_none()
                && own.peer.is_some_and(|peer| !self.is_known(peer))
        };
        let has_losses = (0..self.ranks.len() as u32).any(|rank| !self.is_known(rank));
        let of_rank = |rank: &Rank| {
            let each = rank
                .calls
                .iter()
                .take_while(|_| has_losses)
                .filter_map(|call| {
                    let late = rank
                        .awaited(call)
                        .iter()
                        .map(|id| &rank.operations[*id as usize])
                        .find(is_lost)?
                        .peer?;
                    let (start, end) = (call.start, call.end);
                    Some(Wait {
                        start,
                        end,
                        cause: Cause::LateSender,
                        late,
                        came: end,
                        in_step: 0,
                        is_open: false,
                    })
                });
            each.collect()
        };
        self.ranks.iter().map(of_rank).collect()
    }

    /// For each rank, in the order of time.
    pub fn waits(&self) -> Vec<Vec<Wait>> {
        let absent = self.meetings.iter().map(|meeting| {
            let mut present: Vec<u32> = meeting
                .arrivals
                .iter()
                .map(|(_, rank)| *rank)
                .filter(|_| meeting.arrivals.len() < meeting.members.len())
                .collect();
            present.sort_unstable();
            let missing = meeting.members.iter().copied().filter(|rank| {
                !present.is_empty() && present.binary_search(rank).is_err() && self.is_known(*rank)
            });
            missing.min_by_key(|rank| {
                self.ranks[*rank as usize]
                    .calls
                    .last()
                    .is_some_and(|call| call.is_open)
            })
        });
        let absent: Vec<Option<u32>> = absent.collect();
        let of_rank = |(number, rank): (u32, &Rank)| {
            rank.calls
                .iter()
                .filter_map(|call| self.wait_in(number, rank, call, &absent))
                .collect()
        };
        (0..).zip(&self.ranks).map(of_rank).collect()
    }
}
