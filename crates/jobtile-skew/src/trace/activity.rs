//! Where a running rank is, from the first bytes of its file alone.

use std::time::{Duration, SystemTime};

use super::file::{Ending, Header};

/// A rank that has polled within this many nanoseconds is still in its loop of polls.
const POLL_PAUSE: i64 = 100_000_000;

/// What a rank has done inside MPI so far. Its times of day are those of its own host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The rank's number in the world.
    pub rank: u32,
    /// The host on which it runs.
    pub host: String,
    /// The MPI calls that it has completed. Polls that found nothing do not count.
    pub calls: u64,
    /// When it entered the call or the loop of polls that it is in, or `None` if it is outside MPI.
    pub inside_since: Option<SystemTime>,
    /// All its time inside MPI up to `seen`, with the call that it is in.
    pub inside: Duration,
    /// When it returned from `MPI_Init`.
    pub began: SystemTime,
    /// Its last sign of life. A rank that runs gives five in a second.
    pub seen: SystemTime,
    /// Whether it has returned from `MPI_Finalize`.
    pub has_finished: bool,
    /// Whether the recorder has stopped while the rank runs on, so that these figures no longer move.
    pub is_abandoned: bool,
}

impl Activity {
    /// Reads the first [`STATUS_BYTES`](super::STATUS_BYTES) of a rank's file. It gives `None` if they are damaged, not
    /// yet written, or of format 1.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        let header = Header::read("", bytes).ok()??;
        let status = header.status?;
        let duration = |nanoseconds: i64| Duration::from_nanos(nanoseconds.max(0) as u64);
        let time_of_day =
            |time: i64| SystemTime::UNIX_EPOCH + duration(time.saturating_add(header.offset));
        let entered = header
            .current
            .map(|current| current.start.max(header.begin));
        let seen = status.last_end.max(status.alive.max(entered).unwrap_or(0));
        let polls = status.polls.filter(|(_, until)| seen - until < POLL_PAUSE);
        let in_this_call = entered.map_or(0, |start| seen - start.max(status.last_end));
        let ending = status.ending.map(|(ending, _)| ending);
        Some(Self {
            rank: header.rank,
            host: header.host,
            calls: status.calls,
            inside_since: entered.or(polls.map(|(since, _)| since)).map(time_of_day),
            inside: duration(status.inside + in_this_call),
            began: time_of_day(header.begin),
            seen: time_of_day(seen),
            has_finished: ending == Some(Ending::Finalized),
            is_abandoned: ending == Some(Ending::GaveUp),
        })
    }
}
