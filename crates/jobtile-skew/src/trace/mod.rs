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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Send,
    Receive,
    /// It waits for the message that the next receive like it takes.
    Probe,
    AmongAll,
    /// Which members need which is not known.
    AmongSome,
    FromRoot,
    ToRoot,
}

impl Kind {
    pub fn is_collective(self) -> bool {
        !matches!(self, Self::Send | Self::Receive | Self::Probe)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub kind: Kind,
    pub is_synchronous: bool,
    pub communicator: u32,
    /// The other end or the root, as a rank of the world.
    pub peer: Option<u32>,
    pub tag: i32,
    pub bytes: u64,
    pub posted: i64,
    pub done: Option<i64>,
    /// The other end's operation, or a collective's meeting.
    pub link: Option<u32>,
}

/// A stretch inside MPI. A polling loop is one.
#[derive(Clone, Debug)]
pub struct Call {
    pub start: i64,
    pub end: i64,
    /// The number of operations posted up to here.
    pub posted: u32,
    /// Its part of the rank's `awaited`.
    pub awaits: Range<u32>,
    /// The recording ends inside it.
    pub is_open: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Rank {
    pub is_recorded: bool,
    pub has_finished: bool,
    pub host: Arc<str>,
    pub component: Arc<str>,
    pub threads: u32,
    pub begin: i64,
    pub end: i64,
    pub operations: Vec<Operation>,
    pub calls: Vec<Call>,
    awaited: Vec<u32>,
    /// Its file is damaged or cut short, so that what it did later is unknown.
    is_cut: bool,
    has_overlaps: bool,
    /// What turns its host's steady clock into the time of day.
    offset: i64,
}

impl Rank {
    pub fn awaited(&self, call: &Call) -> &[u32] {
        &self.awaited[call.awaits.start as usize..call.awaits.end as usize]
    }

    /// The stretch outside MPI before each call, and the one after the last.
    pub fn gaps(&self) -> impl Iterator<Item = Range<i64>> {
        let (ends, starts) = (
            self.calls.iter().map(|call| call.end),
            self.calls.iter().map(|call| call.start),
        );
        [self.begin]
            .into_iter()
            .chain(ends)
            .zip(starts.chain([self.end]))
            .map(|(from, to)| from..to.max(from))
    }
}

/// One call of a collective, by all of a communicator's members.
#[derive(Clone, Debug)]
pub struct Meeting {
    pub members: Arc<[u32]>,
    /// When each came, and who, the earliest first.
    pub arrivals: Vec<(i64, u32)>,
    /// The one before it on its communicator in which all waited for all.
    pub earlier: Option<u32>,
}

/// Times are nanoseconds from the first rank's start.
pub struct Trace {
    pub ranks: Vec<Rank>,
    pub meetings: Vec<Meeting>,
    pub end: i64,
    /// What is missing or uncertain.
    pub caveats: Vec<Diagnostic>,
}

impl Trace {
    pub fn those(&self, holds: impl Fn(&Rank) -> bool) -> Vec<u32> {
        (0..)
            .zip(&self.ranks)
            .filter(|(_, rank)| holds(rank))
            .map(|(number, _)| number)
            .collect()
    }

    pub fn is_whole(&self) -> bool {
        self.ranks.iter().all(|rank| rank.has_finished)
    }

    /// Each component with its ranks, in the order of those.
    pub fn components(&self) -> Vec<(&str, Vec<u32>)> {
        let mut all: Vec<(&str, Vec<u32>)> = Vec::new();
        for (number, rank) in (0..).zip(&self.ranks).filter(|(_, rank)| rank.is_recorded) {
            match all.iter_mut().find(|(name, _)| *name == &*rank.component) {
                Some((_, ranks)) => ranks.push(number),
                None => all.push((&rank.component, vec![number])),
            }
        }
        all
    }

    /// The other end of a message.
    pub fn partner(&self, operation: &Operation) -> Option<&Operation> {
        self.ranks[operation.peer? as usize]
            .operations
            .get(operation.link.filter(|_| !operation.kind.is_collective())? as usize)
    }

    pub fn meeting(&self, operation: &Operation) -> Option<&Meeting> {
        self.meetings
            .get(operation.link.filter(|_| operation.kind.is_collective())? as usize)
    }
}
