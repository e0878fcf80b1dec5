//! Puts all hosts on one clock. Each starts from its own time of day, and is moved by as little as it takes for no
//! message to arrive before it was sent. The recorder sends no message of its own, so it cannot make a program hang.

use foldhash::HashMap;
use jobtile_core::diagnostic::Diagnostic;

use super::file::LONGEST_GAP;
use super::{Kind, Trace};
use crate::words::time;

/// Less than this is not worth a word.
const NOTICEABLE: i64 = 1_000_000;
/// Clocks that drift leave no shift that satisfies all.
const MOST_ROUNDS: usize = 64;

impl Trace {
    /// For pairs of hosts, by how much the second's clock is at least behind the first's.
    fn lags(&self, hosts: &[usize], offsets: &[i64]) -> Vec<((usize, usize), i64)> {
        let (mut lags, of_day) = (HashMap::default(), |time: i64, rank: u32| {
            time + offsets[hosts[rank as usize]]
        });
        let last_in = |arrivals: &[(i64, u32)]| {
            arrivals
                .iter()
                .copied()
                .max_by_key(|(time, rank)| of_day(*time, *rank))
        };
        let lasts: Vec<_> = self
            .meetings
            .iter()
            .map(|meeting| last_in(&meeting.arrivals))
            .collect();
        for (number, rank) in (0..).zip(&self.ranks) {
            for (own, done) in rank
                .operations
                .iter()
                .filter_map(|one| Some((one, one.done?)))
            {
                let cause = match own.kind {
                    Kind::Receive => self.partner(own).map(|send| send.posted).zip(own.peer),
                    Kind::AmongAll => own.link.and_then(|meeting| lasts[meeting as usize]),
                    _ => None,
                };
                if let Some((sent, source)) =
                    cause.filter(|(_, source)| hosts[*source as usize] != hosts[number as usize])
                {
                    let lag = lags
                        .entry((hosts[source as usize], hosts[number as usize]))
                        .or_insert(i64::MIN);
                    *lag = of_day(sent, source)
                        .saturating_sub(of_day(done, number))
                        .max(*lag);
                }
            }
        }
        let mut lags: Vec<_> = lags.into_iter().collect();
        lags.sort_unstable();
        lags
    }

    pub(super) fn set_clocks(&mut self, ended: Option<i64>) {
        let (mut numbers, mut offsets) = (HashMap::default(), Vec::new());
        let host_of = |rank: &super::Rank| {
            *numbers
                .entry((rank.host.clone(), rank.is_recorded))
                .or_insert_with(|| {
                    offsets.push(rank.offset);
                    offsets.len() - 1
                })
        };
        let hosts: Vec<usize> = self.ranks.iter().map(host_of).collect();
        let (lags, mut shifts) = (self.lags(&hosts, &offsets), vec![0i64; offsets.len()]);
        let unmet = |shifts: &[i64], ((from, to), lag): ((usize, usize), i64)| {
            shifts[from]
                .saturating_add(lag)
                .saturating_sub(shifts[to])
                .clamp(0, LONGEST_GAP)
        };
        for _ in 0..MOST_ROUNDS.min(shifts.len()) {
            lags.iter().for_each(|one| {
                shifts[one.0.1] = (shifts[one.0.1] + unmet(&shifts, *one)).min(LONGEST_GAP)
            });
        }
        let (least, left) = (
            shifts.iter().copied().min().unwrap_or(0),
            lags.iter()
                .map(|one| unmet(&shifts, *one))
                .fold(0, i64::max),
        );
        let apart = shifts.iter().fold(0, |most, shift| most.max(shift - least));
        self.caveats.extend((apart.max(left) >= NOTICEABLE).then(|| {
            let drift = if left > 0 {
                format!("; they drift, so waits between hosts may be wrong by {}", time(left as f64))
            } else {
                String::new()
            };
            Diagnostic::advice(format!(
                "the hosts' clocks differ by up to {}, and were set by the order of the messages{drift}",
                time(apart as f64)
            ))
        }));

        let changes: Vec<i64> = hosts
            .iter()
            .map(|host| offsets[*host] + shifts[*host])
            .collect();
        let recorded = || {
            self.ranks
                .iter()
                .zip(&changes)
                .filter(|(rank, _)| rank.is_recorded)
        };
        let first = recorded()
            .map(|(rank, change)| rank.begin + change)
            .min()
            .unwrap_or(0);
        let changes: Vec<i64> = changes
            .iter()
            .map(|change| change.saturating_sub(first).min(1 << 61))
            .collect();
        for (rank, change) in self
            .ranks
            .iter_mut()
            .zip(&changes)
            .filter(|(rank, _)| rank.is_recorded)
        {
            let in_calls = rank
                .calls
                .iter_mut()
                .flat_map(|call| [&mut call.start, &mut call.end]);
            let in_operations = rank
                .operations
                .iter_mut()
                .flat_map(|one| [&mut one.posted].into_iter().chain(&mut one.done));
            in_calls
                .chain(in_operations)
                .chain([&mut rank.begin, &mut rank.end])
                .for_each(|time| *time += change);
        }
        for meeting in &mut self.meetings {
            meeting
                .arrivals
                .iter_mut()
                .for_each(|(time, rank)| *time += changes[*rank as usize]);
            meeting.arrivals.sort_unstable();
        }
        let is_killed = |rank: &super::Rank| rank.is_recorded && !rank.has_finished && !rank.is_cut;
        let seen = ended
            .filter(|_| self.ranks.iter().any(is_killed))
            .map(|ended| ended.saturating_sub(first))
            .filter(|end| *end < LONGEST_GAP);
        self.end = self
            .ranks
            .iter()
            .map(|rank| rank.end)
            .chain(seen)
            .fold(1, i64::max);
        for rank in self.ranks.iter_mut().filter(|rank| is_killed(rank)) {
            rank.end = self.end;
            rank.calls
                .last_mut()
                .filter(|call| call.is_open)
                .into_iter()
                .for_each(|call| call.end = self.end);
        }
    }
}
