//! Puts all hosts on one clock. Each starts from its own time of day, and is moved by as little as it takes for no
//! message to arrive before it was sent. The recorder sends no message of its own, so it cannot make a program hang.

use foldhash::HashMap;
use jobtile_core::diagnostic::Diagnostic;

use super::file::LONGEST_GAP;
use super::{Kind, Rank, Trace};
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

    fn time_of_day(&self, time: i64, rank: u32) -> i64 {
        time + self.offsets[self.of_rank[rank as usize]]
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

impl Rank {
    fn shift_times(&mut self, change: i64) {
        for call in &mut self.calls {
            call.start += change;
            call.end += change;
        }
        for operation in &mut self.operations {
            operation.posted += change;
            if let Some(done) = &mut operation.done {
                *done += change;
            }
        }
        self.begin += change;
        self.end += change;
    }
}

impl Trace {
    /// The largest lag that the messages and collectives show for each pair of hosts.
    fn lags(&self, hosts: &Hosts) -> Vec<Lag> {
        let mut last_arrivals = Vec::with_capacity(self.meetings.len());
        for meeting in &self.meetings {
            let arrivals = meeting.arrivals.iter().copied();
            last_arrivals.push(arrivals.max_by_key(|(time, rank)| hosts.time_of_day(*time, *rank)));
        }
        let mut by_pair = HashMap::default();
        for (number, rank) in (0..).zip(&self.ranks) {
            for operation in &rank.operations {
                let Some(done) = operation.done else {
                    continue;
                };
                let cause = match operation.kind {
                    Kind::Receive => self
                        .partner(operation)
                        .map(|send| send.posted)
                        .zip(operation.peer),
                    Kind::AmongAll => operation
                        .link
                        .and_then(|meeting| last_arrivals[meeting as usize]),
                    _ => None,
                };
                let Some((sent, source)) = cause else {
                    continue;
                };
                let from = hosts.of_rank[source as usize];
                let to = hosts.of_rank[number as usize];
                if from != to {
                    let lag = hosts
                        .time_of_day(sent, source)
                        .saturating_sub(hosts.time_of_day(done, number));
                    let max_lag = by_pair.entry((from, to)).or_insert(i64::MIN);
                    *max_lag = lag.max(*max_lag);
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

    /// Moves all times to one clock that starts with the first rank. `ended` is the time of day at which the program was
    /// seen to end.
    pub(super) fn set_clocks(&mut self, ended: Option<i64>) {
        let hosts = Hosts::of(&self.ranks);
        let lags = self.lags(&hosts);
        let shifts = find_shifts(&lags, hosts.offsets.len());
        self.caveats.extend(clock_caveat(&lags, &shifts));

        let mut changes: Vec<i64> = hosts
            .of_rank
            .iter()
            .map(|host| hosts.offsets[*host] + shifts[*host])
            .collect();
        let recorded = self
            .ranks
            .iter()
            .zip(&changes)
            .filter(|(rank, _)| rank.is_recorded);
        let origin = recorded
            .map(|(rank, change)| rank.begin + change)
            .min()
            .unwrap_or(0);
        for (rank, change) in self.ranks.iter_mut().zip(&mut changes) {
            *change = change.saturating_sub(origin).min(1 << 61);
            if rank.is_recorded {
                rank.shift_times(*change);
            }
        }
        for meeting in &mut self.meetings {
            for (time, rank) in &mut meeting.arrivals {
                *time += changes[*rank as usize];
            }
            meeting.arrivals.sort_unstable();
        }
        self.set_end(ended.map(|ended| ended.saturating_sub(origin)));
    }

    /// Sets the end of the run, and lets the ranks that were killed last until then.
    fn set_end(&mut self, seen_end: Option<i64>) {
        self.end = self.ranks.iter().map(|rank| rank.end).fold(1, i64::max);
        if !self.ranks.iter().any(Rank::is_killed) {
            return;
        }
        if let Some(end) = seen_end.filter(|end| *end < LONGEST_GAP) {
            self.end = self.end.max(end);
        }
        for rank in self.ranks.iter_mut().filter(|rank| rank.is_killed()) {
            rank.end = self.end;
            if let Some(call) = rank.calls.last_mut().filter(|call| call.is_open) {
                call.end = self.end;
            }
        }
    }
}
