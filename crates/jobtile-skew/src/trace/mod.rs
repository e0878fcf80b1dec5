//! A recording: what each rank did inside MPI, with the messages paired and all times on one clock.

pub mod blame;
mod clocks;
mod communicators;
mod file;
mod load;
mod pairing;
mod rank;
pub mod steps;
pub mod waits;

use std::ops::Range;
use std::sync::Arc;

use jobtile_core::diagnostic::Diagnostic;

pub use self::load::Loader;

/// What an operation is: an end of a message, or a collective with its pattern of dependence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A send to one rank.
    Send,
    /// A receive from one rank.
    Receive,
    /// A probe waits for the message that the next receive with its envelope takes.
    Probe,
    /// A collective in which every member needs every other.
    AmongAll,
    /// A collective of which it is not known which members need which.
    AmongSome,
    /// A collective in which the members need the root, such as a broadcast.
    FromRoot,
    /// A collective in which the root needs the members, such as a gather.
    ToRoot,
}

impl Kind {
    /// Whether this is a collective, and not an end of a message.
    pub fn is_collective(self) -> bool {
        !matches!(self, Self::Send | Self::Receive | Self::Probe)
    }
}

/// A send, receive, probe or collective of one rank.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// What the operation does.
    pub kind: Kind,
    /// Whether it is a send that waits for its receive.
    pub is_synchronous: bool,
    /// The number of its communicator.
    pub communicator: u32,
    /// The other end or the root, as a rank of the world.
    pub peer: Option<u32>,
    /// The message's MPI tag.
    pub tag: i32,
    /// The size of the message.
    pub bytes: u64,
    /// When it was posted, in nanoseconds.
    pub posted: i64,
    /// When it was seen to be complete, if ever.
    pub done: Option<i64>,
    /// The index of the other end's operation, or of a collective's meeting.
    pub link: Option<u32>,
}

/// A stretch of time inside MPI. A polling loop counts as one.
#[derive(Clone, Debug)]
pub struct Call {
    /// When the call began, in nanoseconds.
    pub start: i64,
    /// When the call returned, in nanoseconds.
    pub end: i64,
    /// The number of operations posted up to here.
    pub posted: u32,
    /// The call's part of the rank's `awaited` list.
    pub awaits: Range<u32>,
    /// Whether the recording ends inside this call.
    pub is_open: bool,
}

/// All that was recorded of one rank.
#[derive(Clone, Debug, Default)]
pub struct Rank {
    /// Whether the recording has a file for this rank.
    pub is_recorded: bool,
    /// Whether the rank reached `MPI_Finalize`.
    pub has_finished: bool,
    /// The host on which it ran.
    pub host: Arc<str>,
    /// The name of its component.
    pub component: Arc<str>,
    /// The number of its threads.
    pub threads: u32,
    /// When its recording began, in nanoseconds.
    pub begin: i64,
    /// When its recording ended, in nanoseconds.
    pub end: i64,
    /// Its operations, in the order in which they were posted.
    pub operations: Vec<Operation>,
    /// Its MPI calls, in order.
    pub calls: Vec<Call>,
    awaited: Vec<u32>,
    /// Whether the file is damaged or cut short, so that what the rank did later is unknown.
    is_cut: bool,
    /// Whether several threads were inside MPI at once.
    has_overlaps: bool,
    /// What turns its host's steady clock into the time of day.
    offset: i64,
}

impl Rank {
    /// The indices of the operations that a call waited for.
    pub fn awaited(&self, call: &Call) -> &[u32] {
        &self.awaited[call.awaits.start as usize..call.awaits.end as usize]
    }

    /// Whether the rank's file is intact, but stops before `MPI_Finalize`.
    fn is_killed(&self) -> bool {
        self.is_recorded && !self.has_finished && !self.is_cut
    }

    /// The stretch outside MPI before each call, and the one after the last.
    pub fn gaps(&self) -> impl Iterator<Item = Range<i64>> {
        let call_starts = self.calls.iter().map(|call| call.start);
        let call_ends = self.calls.iter().map(|call| call.end);
        let gap_starts = std::iter::once(self.begin).chain(call_ends);
        let gap_ends = call_starts.chain([self.end]);
        gap_starts
            .zip(gap_ends)
            .map(|(from, to)| from..to.max(from))
    }
}

/// One call of a collective, by all of a communicator's members.
#[derive(Clone, Debug)]
pub struct Meeting {
    /// The ranks of the communicator.
    pub members: Arc<[u32]>,
    /// The time and the rank of each arrival, the earliest first.
    pub arrivals: Vec<(i64, u32)>,
    /// The last meeting before this one on its communicator in which all waited for all.
    pub earlier: Option<u32>,
}

/// The recording of a whole run. Times are nanoseconds from the first rank's start.
#[derive(Clone)]
pub struct Trace {
    /// Every rank, by its number.
    pub ranks: Vec<Rank>,
    /// The collectives that the ranks took part in.
    pub meetings: Vec<Meeting>,
    /// The length of the run, in nanoseconds.
    pub end: i64,
    /// What is missing or uncertain.
    pub caveats: Vec<Diagnostic>,
}

impl Trace {
    /// The numbers of the ranks for which a condition holds.
    pub fn ranks_where(&self, holds: impl Fn(&Rank) -> bool) -> Vec<u32> {
        let mut numbers = Vec::new();
        for (number, rank) in (0..).zip(&self.ranks) {
            if holds(rank) {
                numbers.push(number);
            }
        }
        numbers
    }

    /// Whether every rank was recorded up to `MPI_Finalize`.
    pub fn is_complete(&self) -> bool {
        self.ranks.iter().all(|rank| rank.has_finished)
    }

    /// Each component with its ranks, in the order of their first ranks.
    pub fn components(&self) -> Vec<(&str, Vec<u32>)> {
        let mut components: Vec<(&str, Vec<u32>)> = Vec::new();
        for (number, rank) in (0..).zip(&self.ranks).filter(|(_, rank)| rank.is_recorded) {
            match components
                .iter_mut()
                .find(|(name, _)| *name == &*rank.component)
            {
                Some((_, ranks)) => ranks.push(number),
                None => components.push((&rank.component, vec![number])),
            }
        }
        components
    }

    /// The other end of a message.
    pub fn partner(&self, operation: &Operation) -> Option<&Operation> {
        if operation.kind.is_collective() {
            return None;
        }
        let peer = &self.ranks[operation.peer? as usize];
        peer.operations.get(operation.link? as usize)
    }

    /// The meeting that a collective operation is part of.
    pub fn meeting(&self, operation: &Operation) -> Option<&Meeting> {
        if !operation.kind.is_collective() {
            return None;
        }
        self.meetings.get(operation.link? as usize)
    }
}
