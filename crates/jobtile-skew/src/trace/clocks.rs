//! Puts all hosts on one clock. Each starts from its own time of day, and is moved by as little as it takes for no
//! message to arrive before it was sent. The recorder sends no message of its own, so it cannot make a program hang.

use foldhash::HashMap;
use jobtile_core::diagnostic::Diagnostic;

use super::file::LONGEST_GAP;
use super::rank::{Kind, Operation, Rank};
use super::{Arrival, Trace};
use crate::words::time;

/// Clocks that differ by fewer nanoseconds than this are not reported.
const NOTICEABLE: i64 = 1_000_000;
/// The search for shifts needs a limit, because clocks that drift leave none that satisfy all messages.
const MAX_ROUNDS: usize = 64;

/// The clock of host `to` is behind that of host `from` by at least `nanoseconds`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Lag {
    from: usize,
    to: usize,
    nanoseconds: i64,
}

impl Lag {
    /// How much of the lag is left when each host's clock is shifted forward.
    fn unmet(&self, shifts: &[i64]) -> i64 {
        let needed = shifts[self.from].saturating_add(self.nanoseconds);
        needed.saturating_sub(shifts[self.to]).clamp(0, LONGEST_GAP)
    }
}

/// The hosts of a run, by number.
struct Hosts {
    of_rank: Vec<usize>,
    /// What turns each host's steady clock into the time of day.
    offsets: Vec<i64>,
}

impl Hosts {
    fn of(ranks: &[Rank]) -> Self {
        let mut numbers = HashMap::default();
        let mut of_rank = Vec::with_capacity(ranks.len());
        let mut offsets = Vec::new();
        for rank in ranks {
            let host = *numbers
                .entry((&rank.host, rank.is_recorded))
                .or_insert(offsets.len());
            if host == offsets.len() {
                offsets.push(rank.offset);
            }
            of_rank.push(host);
        }
        Self { of_rank, offsets }
    }
}

/// The smallest shift of each host's clock that meets the lags, by Bellman-Ford relaxation.
fn find_shifts(lags: &[Lag], hosts: usize) -> Vec<i64> {
    let mut shifts = vec![0; hosts];
    for _ in 0..MAX_ROUNDS.min(hosts) {
        for lag in lags {
            shifts[lag.to] = (shifts[lag.to] + lag.unmet(&shifts)).min(LONGEST_GAP);
        }
    }
    shifts
}

/// The advice about clocks that differ or drift noticeably, if they do.
fn clock_caveat(lags: &[Lag], shifts: &[i64]) -> Option<Diagnostic> {
    let min_shift = shifts.iter().copied().min().unwrap_or(0);
    let max_shift = shifts.iter().copied().max().unwrap_or(0);
    let apart = max_shift - min_shift;
    let drift = lags.iter().map(|lag| lag.unmet(shifts)).max().unwrap_or(0);
    if apart.max(drift) < NOTICEABLE {
        return None;
    }
    let mut message = format!(
        "the hosts' clocks differ by up to {}, and were set by the order of the messages",
        time(apart as f64)
    );
    if drift > 0 {
        message += &format!(
            "; they drift, so waits between hosts may be wrong by {}",
            time(drift as f64)
        );
    }
    Some(Diagnostic::advice(message))
}

impl Trace {
    /// What an operation cannot have ended before.
    #[inline(always)]
    fn precondition(&self, operation: &Operation) -> Option<Arrival> {
        match operation.kind {
            Kind::Receive => self.partner_arrival(operation),
            Kind::AmongAll => {
                let meeting = self.meeting(operation)?;
                (!meeting.is_mismatched).then_some(meeting.last)
            }
            _ => None,
        }
    }

    /// The largest lag that the messages, and perhaps the collectives, show for each pair of hosts.
    fn lags(&self, hosts: &Hosts, with_collectives: bool) -> Vec<Lag> {
        let mut by_pair = HashMap::default();
        for (rank, &to) in self.ranks.iter().zip(&hosts.of_rank) {
            for operation in rank.operations() {
                let is_local = operation
                    .peer
                    .is_some_and(|peer| hosts.of_rank[peer as usize] == to);
                let is_telling = if operation.kind == Kind::Receive {
                    !is_local
                } else {
                    with_collectives
                };
                if !is_telling {
                    continue;
                }
                let (Some(cause), Some(done)) =
                    (self.precondition(&operation), rank.done(&operation))
                else {
                    continue;
                };
                let from = hosts.of_rank[cause.rank as usize];
                if from != to {
                    let max_lag = by_pair.entry((from, to)).or_insert(i64::MIN);
                    *max_lag = cause.time.saturating_sub(done).max(*max_lag);
                }
            }
        }
        let mut lags: Vec<Lag> = by_pair
            .into_iter()
            .map(|((from, to), nanoseconds)| Lag {
                from,
                to,
                nanoseconds,
            })
            .collect();
        lags.sort_unstable();
        lags
    }

    /// Adds to the times of each host, and then moves the first start to 0. Returns where that start was.
    fn shift_hosts(&mut self, hosts: &Hosts, shifts: &[i64]) -> i64 {
        let mut origin = i64::MAX;
        for (rank, host) in self.ranks.iter().zip(&hosts.of_rank) {
            if rank.is_recorded {
                origin = origin.min(rank.begin + shifts[*host]);
            }
        }
        for (rank, host) in self.ranks.iter_mut().zip(&hosts.of_rank) {
            if rank.is_recorded {
                let begin = (rank.begin + shifts[*host] - origin).min(1 << 60);
                rank.shift_times(begin - rank.begin);
            }
        }
        origin
    }

    /// Moves all times to one clock that starts with the first rank, and returns the time of day at its start.
    pub(super) fn set_clocks(&mut self) -> i64 {
        let hosts = Hosts::of(&self.ranks);
        let mut origin = self.shift_hosts(&hosts, &hosts.offsets);
        let has_wrong_meetings = self.time_meetings();
        let has_wrong_messages = || {
            self.lags(&hosts, false)
                .iter()
                .any(|lag| lag.nanoseconds > 0)
        };
        if hosts.offsets.len() > 1 && (has_wrong_meetings || has_wrong_messages()) {
            let lags = self.lags(&hosts, true);
            let shifts = find_shifts(&lags, hosts.offsets.len());
            self.caveats.extend(clock_caveat(&lags, &shifts));
            origin += self.shift_hosts(&hosts, &shifts);
            self.time_meetings();
        }
        self.list_arrivals();
        origin
    }

    /// Sets the end of the run. A killed rank that gave no signs of life lasts until then.
    pub(super) fn set_end(&mut self, seen_end: Option<i64>) {
        self.end = self.ranks.iter().map(|rank| rank.end).fold(1, i64::max);
        let is_open_ended = |rank: &Rank| rank.stop.is_some_and(|stop| !stop.is_end_known);
        if !self.ranks.iter().any(is_open_ended) {
            return;
        }
        if let Some(end) = seen_end.filter(|end| *end < LONGEST_GAP) {
            self.end = self.end.max(end);
        }
        for rank in self.ranks.iter_mut().filter(|rank| is_open_ended(rank)) {
            rank.end = self.end;
        }
    }
}
