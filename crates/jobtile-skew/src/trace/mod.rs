//! A recording: what each rank did inside MPI, with the messages paired and all times on one clock.

mod activity;
pub mod blame;
mod clocks;
mod column;
mod communicators;
mod exchanges;
mod file;
mod load;
mod pairing;
mod pending;
mod rank;
mod reader;
mod rounds;
pub mod steps;
mod timeline;
pub mod totals;
pub mod waits;
pub mod work;

use std::ops::Range;
use std::sync::Arc;

use jobtile_core::diagnostic::Diagnostic;

pub use self::activity::Activity;
pub use self::file::{Ending, HEADER_BYTES, STATUS_BYTES, is_settled, reconcile};
pub use self::load::{Loader, Window};
pub use self::rank::{Call, Kind, Operation, Rank, Stop};
use self::totals::Site;

/// A rank's coming to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    /// When it came, in nanoseconds.
    pub time: i64,
    /// The rank.
    pub rank: u32,
    /// The position of the call among the rank's.
    pub call: u32,
}

/// One call of a collective, by all of a communicator's members.
#[derive(Clone, Debug)]
pub struct Meeting {
    /// The number of the communicator.
    pub communicator: u32,
    /// How many members came.
    pub arrived: u32,
    /// The last to come.
    pub last: Arrival,
    /// When the first member left.
    first_done: i64,
    /// Every arrival, the earliest first. This is empty if all came, and none left before the last had come.
    pub arrivals: Vec<Arrival>,
    /// When the last member came to the latest earlier meeting on this communicator in which all waited for all.
    pub in_step: i64,
    /// Whether the members called different functions, or named different roots.
    pub is_mismatched: bool,
}

/// The recording of a run, or of a part of it. Times are nanoseconds from the first rank's start in that part.
#[derive(Clone, Default)]
pub struct Trace {
    /// Every rank, by its number.
    pub ranks: Vec<Rank>,
    /// The collectives that the ranks took part in.
    pub meetings: Vec<Meeting>,
    /// The members of each communicator, rising.
    pub communicators: Vec<Arc<[u32]>>,
    /// The places from which MPI was called.
    pub sites: Vec<Site>,
    /// How long the run had lasted at the time 0.
    pub start: i64,
    /// The length of the part whose calls are known, in nanoseconds.
    pub end: i64,
    /// The time that was asked about, if it reaches back to calls that were dropped. Only the ranks' histories cover it.
    pub summarised: Option<Range<i64>>,
    /// Whether only a part of the run was asked about.
    pub is_part: bool,
    /// Whether the run is still going on.
    pub is_live: bool,
    /// What the program uses through which ranks can wait without its being recorded, as a noun.
    pub unseen: Option<String>,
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

    /// Whether the trace holds every rank's `MPI_Finalize`.
    pub fn reaches_the_end(&self) -> bool {
        self.ranks.iter().all(Rank::reaches_the_end)
    }

    /// Whether the trace has every call from `MPI_Init` to `MPI_Finalize`.
    pub fn is_whole(&self) -> bool {
        self.is_complete() && !self.is_part && self.summarised.is_none()
    }

    /// Whether any calls are known one by one. A part of a long run may have only totals.
    pub fn has_calls(&self) -> bool {
        self.summarised.is_none() || self.ranks.iter().any(|rank| rank.call_count() > 2)
    }

    /// The mean share of their time for which some ranks were ready to run, and had no CPU.
    pub fn queued(&self, ranks: &[u32]) -> f64 {
        ranks
            .iter()
            .map(|rank| self.ranks[*rank as usize].queued)
            .sum::<f64>()
            / ranks.len().max(1) as f64
    }

    /// The length of all the time that was asked about, in nanoseconds.
    pub fn length(&self) -> i64 {
        match &self.summarised {
            Some(range) => (range.end - range.start).max(1),
            None => self.end,
        }
    }

    /// The recorded ranks by some name, in the order of each name's first rank.
    fn grouped_by(&self, name_of: impl Fn(&Rank) -> &str) -> Vec<(&str, Vec<u32>)> {
        let mut positions = foldhash::HashMap::default();
        let mut groups: Vec<(&str, Vec<u32>)> = Vec::new();
        for (number, rank) in (0..).zip(&self.ranks).filter(|(_, rank)| rank.is_recorded) {
            let position = *positions.entry(name_of(rank)).or_insert(groups.len());
            if position == groups.len() {
                groups.push((name_of(rank), Vec::new()));
            }
            groups[position].1.push(number);
        }
        groups
    }

    /// Each component with its ranks, in the order of their first ranks.
    pub fn components(&self) -> Vec<(&str, Vec<u32>)> {
        self.grouped_by(|rank| &rank.component)
    }

    /// Each host with its ranks, in the order of their first ranks.
    pub fn hosts(&self) -> Vec<(&str, Vec<u32>)> {
        self.grouped_by(|rank| &rank.host)
    }

    /// The other end of a message.
    #[inline(always)]
    pub fn partner(&self, operation: &Operation) -> Option<Operation> {
        if operation.kind.is_collective() {
            return None;
        }
        let peer = self.ranks.get(operation.peer? as usize)?;
        Some(peer.operation(operation.link?))
    }

    /// When and in which call the other end of a message was posted.
    #[inline(always)]
    pub fn partner_arrival(&self, operation: &Operation) -> Option<Arrival> {
        let partner = self.partner(operation)?;
        let rank = operation.peer?;
        Some(Arrival {
            time: self.ranks[rank as usize].posted(&partner),
            rank,
            call: partner.posted_in,
        })
    }

    /// The meeting that a collective operation is part of.
    #[inline(always)]
    pub fn meeting(&self, operation: &Operation) -> Option<&Meeting> {
        if !operation.kind.is_collective() {
            return None;
        }
        self.meetings.get(operation.link? as usize)
    }

    /// The ranks that should come to a meeting.
    pub fn members(&self, meeting: &Meeting) -> &[u32] {
        &self.communicators[meeting.communicator as usize]
    }
}
