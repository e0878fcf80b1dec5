//! A recording: what each rank did inside MPI, with the messages paired and all times on one clock.

pub mod blame;
mod clocks;
mod communicators;
mod file;
mod pairing;
mod rank;
pub mod steps;
pub mod waits;

use std::ops::Range;
use std::sync::Arc;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::count;

use self::communicators::Communicators;
use crate::words;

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
        let (ends, starts) = (self.calls.iter().map(|call| call.end), self.calls.iter().map(|call| call.start));
        [self.begin].into_iter().chain(ends).zip(starts.chain([self.end])).map(|(from, to)| from..to.max(from))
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

/// Takes in the ranks' files one by one.
#[derive(Default)]
pub struct Loader {
    ranks: Vec<Rank>,
    communicators: Communicators,
    caveats: Vec<Diagnostic>,
}

impl Loader {
    /// Damage is no error; a newer format is.
    pub fn add(&mut self, name: &str, bytes: &[u8]) -> Result<(), Diagnostic> {
        let fits = |header: &file::Header| {
            self.ranks.is_empty()
                || header.size as usize == self.ranks.len() && !self.ranks[header.rank as usize].is_recorded
        };
        let Some(header) = file::Header::read(name, bytes)?.filter(fits) else {
            self.caveats.push(Diagnostic::warning(format!(
                "{name} is left out: its header is damaged, or it is from another run"
            )));
            return Ok(());
        };
        self.ranks.resize_with(header.size as usize, Rank::default);
        let (rank, damage) = rank::read(&header, bytes, &mut self.communicators);
        self.caveats.extend(damage.map(|at| {
            Diagnostic::warning(format!("{name} is damaged or cut short at byte {at}; what comes before that is used"))
        }));
        self.ranks[header.rank as usize] = rank;
        Ok(())
    }

    /// `ended` is the time of day at which the program was seen to end. Nothing if no rank could be read.
    pub fn finish(self, ended: Option<i64>) -> Result<Trace, Vec<Diagnostic>> {
        if self.ranks.is_empty() {
            return Err(self.caveats);
        }
        let mut trace = Trace { ranks: self.ranks, meetings: Vec::new(), end: 0, caveats: self.caveats };
        let unpaired = trace.pair_messages();
        trace.gather_meetings(&self.communicators);
        trace.set_clocks(ended);
        let warning = |holds: &dyn Fn(&Rank) -> bool, what: &str| {
            let all = trace.those(holds);
            (!all.is_empty()).then(|| Diagnostic::warning(format!("{}: {what}", words::ranks(&all))))
        };
        let warnings = [
            warning(&|rank| !rank.is_recorded, "not recorded, so waiting for them is not counted"),
            warning(
                &|rank| rank.is_recorded && !rank.has_finished && !rank.is_cut,
                "killed, or still running; the recording stops before MPI_Finalize",
            ),
            warning(&|rank| rank.has_overlaps, "several threads were inside MPI at once, and are taken as one"),
            (unpaired > 0 && trace.is_whole()).then(|| {
                Diagnostic::warning(format!("the other end of {} is not in the recording", count(unpaired, "message")))
            }),
        ];
        trace.caveats.extend(warnings.into_iter().flatten());
        Ok(trace)
    }
}

impl Trace {
    pub fn those(&self, holds: impl Fn(&Rank) -> bool) -> Vec<u32> {
        (0..).zip(&self.ranks).filter(|(_, rank)| holds(rank)).map(|(number, _)| number).collect()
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
        self.meetings.get(operation.link.filter(|_| operation.kind.is_collective())? as usize)
    }
}
