//! A program does not say where its steps end, so they are found in the rounds of its ranks' messages.

use super::Trace;
use super::column::Column;
use super::rank::{Kind, Rank};
use super::rounds::rounds_of;
use super::waits::Waits;
use crate::progress::skew_between;
use crate::statistics::{quantile, weighted_median};

/// A rank with fewer rounds than this does not count as repeating itself.
const FEWEST_STEPS: usize = 3;
/// A round with less than this share of the usual work is part of the next step.
const NEGLIGIBLE: f32 = 0.03;
/// The steps at the start that take this many times as long as the later ones belong to the start-up.
const SLUGGISH: f32 = 2.0;

/// Which rounds hold enough work to count as steps, given the least and the most that any rank did in each.
fn substantial(min_work: &[f32], max_work: &[f32]) -> Vec<bool> {
    let usual = quantile(&mut max_work.to_vec(), 0.8);
    for usual in [usual.max(weighted_median(min_work)), usual] {
        let kept: Vec<bool> = max_work
            .iter()
            .map(|work| *work >= NEGLIGIBLE * usual)
            .collect();
        if kept.iter().filter(|is_kept| **is_kept).count() >= FEWEST_STEPS {
            return kept;
        }
    }
    vec![true; max_work.len()]
}

/// The ends of the rounds that are to be kept.
fn only(ends: &Column, kept: &[bool]) -> Column {
    let positions: Vec<usize> = (0..ends.len()).filter(|position| kept[*position]).collect();
    Column::of(&positions, |position| ends.get(*position))
}

/// Picks the ends of `steps` steps from those of a rank's rounds. A rank with half as many rounds or fewer gets none.
fn resample(rounds: &Column, steps: usize) -> Column {
    if steps == 0 || 2 * rounds.len() <= steps {
        return Column::default();
    }
    let numbers: Vec<usize> = (1..=steps).collect();
    Column::of(&numbers, |step| {
        rounds.get((step * rounds.len()).div_ceil(steps) - 1)
    })
}

/// The rounds of all ranks.
#[derive(Default)]
struct Rounds {
    /// For each rank, the positions of the calls at which its rounds were done.
    ends: Vec<Column>,
    /// For each round, the least and the most work of any rank.
    min_work: Vec<f32>,
    max_work: Vec<f32>,
    /// The rank with the most work among those that have rounds, and its share of all the work.
    busiest: (usize, f32),
    are_collectives: bool,
}

impl Rounds {
    fn of(trace: &Trace) -> Self {
        let mut all = Self {
            are_collectives: true,
            ..Self::default()
        };
        let mut all_work = 0.0;
        for (number, rank) in trace.ranks.iter().enumerate() {
            let (mut rounds, is_collective) = rounds_of(rank);
            if rounds.len() < FEWEST_STEPS {
                rounds.clear();
            }
            all.are_collectives &= is_collective || rounds.is_empty();
            let known = all.max_work.len().max(rounds.len());
            all.min_work.resize(known, f32::MAX);
            all.max_work.resize(known, 0.0);
            let mut work = 0.0;
            for ((round, min), max) in rounds.iter().zip(&mut all.min_work).zip(&mut all.max_work) {
                *min = round.work.min(*min);
                *max = round.work.max(*max);
                work += round.work;
            }
            all_work += work;
            if !rounds.is_empty() && work >= all.busiest.1 {
                all.busiest = (number, work);
            }
            all.ends
                .push(Column::of(&rounds, |round| round.call.into()));
        }
        all.busiest.1 /= f32::max(all_work, 1.0);
        all
    }

    /// The numbers of rounds of the ranks that have any, rising.
    fn counts(&self) -> Vec<usize> {
        let mut counts: Vec<usize> = self
            .ends
            .iter()
            .map(Column::len)
            .filter(|count| *count > 0)
            .collect();
        counts.sort_unstable();
        counts
    }

    /// Whether round n of one rank is round n of the others. In a part of a run, some have come further than others.
    fn agree(&self, trace: &Trace) -> bool {
        match self.counts()[..] {
            [min, .., max] if trace.is_whole() => min == max,
            [min, .., max] => {
                self.are_collectives || 2 * min > max || self.do_last_messages_agree(trace)
            }
            _ => true,
        }
    }

    /// Whether the last message that each rank received was sent in about the same round of its sender.
    fn do_last_messages_agree(&self, trace: &Trace) -> bool {
        let mut has_messages = false;
        for (rank, ends) in trace.ranks.iter().zip(&self.ends) {
            let mut operations = (0..rank.operation_count() as u32)
                .rev()
                .map(|id| rank.operation(id));
            let Some(receive) = operations
                .find(|operation| operation.kind == Kind::Receive && operation.link.is_some())
            else {
                continue;
            };
            let Some(sent) = trace.partner_arrival(&receive) else {
                continue;
            };
            let sender_ends = &self.ends[sent.rank as usize];
            let distance = ends
                .count_up_to(receive.posted_in.into())
                .abs_diff(sender_ends.count_up_to(sent.call.into()));
            if distance > FEWEST_STEPS && ends.len() > 0 && sender_ends.len() > 0 {
                return false;
            }
            has_messages = true;
        }
        has_messages
    }
}

/// The steps that were found in a trace, and when each rank had done each.
pub struct Steps {
    /// The number of steps, which is 0 if the program does not repeat itself.
    pub count: u32,
    /// For each rank, the positions of the calls at whose starts its steps were done.
    ends: Vec<Column>,
    /// Whether each rank's steps are its own rounds, and not an estimate.
    is_exact: Vec<bool>,
    /// A rank with much work whose steps are exact.
    reference: usize,
}

/// The start-up of a run, and the pace of the steps after it.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// When the steady steps began, in nanoseconds.
    pub start_up: i64,
    /// The number of steady steps that every rank has done.
    pub steps: u32,
    /// Their mean length in nanoseconds.
    pub step: f64,
}

impl Steps {
    /// Finds the steps. Ranks with far more rounds than most have several in a step, and those with far fewer are left
    /// out.
    pub fn of(trace: &Trace) -> Self {
        let mut rounds = Rounds::of(trace);
        let (busiest, busiest_share) = rounds.busiest;
        let mut is_exact = vec![true; trace.ranks.len()];
        if rounds.agree(trace) {
            let kept = substantial(&rounds.min_work, &rounds.max_work);
            if kept.contains(&false) {
                for ends in &mut rounds.ends {
                    *ends = only(ends, &kept);
                }
            }
        } else {
            for (ends, rank) in rounds.ends.iter_mut().zip(&trace.ranks) {
                let work: Vec<f32> = rounds_of(rank).0.iter().map(|round| round.work).collect();
                *ends = only(ends, &substantial(&[], &work));
            }
            let counts = rounds.counts();
            let usual = if busiest_share > 0.5 {
                rounds.ends[busiest].len()
            } else {
                counts[(counts.len() - 1) / 2]
            };
            for (ends, is_exact) in rounds.ends.iter_mut().zip(&mut is_exact) {
                *is_exact = ends.len().is_multiple_of(usual);
                if trace.reaches_the_end() {
                    *ends = resample(ends, usual);
                } else {
                    *is_exact = false;
                }
            }
        }
        for ((ends, is_exact), rank) in rounds.ends.iter().zip(&mut is_exact).zip(&trace.ranks) {
            *is_exact &= ends.len() > 0 && rank.is_intact();
        }
        // Steps that only half of the ranks have are lined up by time instead.
        if 2 * is_exact.iter().filter(|is_exact| **is_exact).count() <= rounds.counts().len() {
            is_exact.fill(false);
        }
        let first_with_steps = rounds
            .ends
            .iter()
            .position(|ends| ends.len() > 0)
            .unwrap_or(0);
        let fallback = if rounds.ends[busiest].len() > 0 {
            busiest
        } else {
            first_with_steps
        };
        let first_exact = is_exact.iter().position(|is_exact| *is_exact);
        Self {
            count: rounds.ends.iter().map(Column::len).max().unwrap_or(0) as u32,
            ends: rounds.ends,
            reference: first_exact
                .filter(|_| !is_exact[busiest])
                .unwrap_or(fallback),
            is_exact,
        }
    }

    /// The ranks whose steps were found.
    pub fn ranks(&self) -> Vec<u32> {
        (0..)
            .zip(&self.ends)
            .filter(|(_, ends)| ends.len() > 0)
            .map(|(rank, _)| rank)
            .collect()
    }

    /// The number of steps that a rank did.
    pub fn count_of(&self, rank: u32) -> usize {
        self.ends[rank as usize].len()
    }

    /// The number of steps that a rank had done when it came to the call at a position, given that it is near `guess`.
    #[inline]
    pub fn done_near(&self, rank: u32, call: u32, guess: u32) -> u32 {
        let ends = &self.ends[rank as usize];
        ends.count_up_to_from(call.into(), (guess as usize).min(ends.len())) as u32
    }

    /// The most steps by which one rank was ahead of another.
    pub fn lead(&self, trace: &Trace, rank: u32, over: u32) -> u32 {
        let mut others = self.times(trace, over).peekable();
        let mut behind = 0;
        let mut lead = 0;
        for (step, time) in (1u32..).zip(self.times(trace, rank)) {
            while others.next_if(|other| *other <= time).is_some() {
                behind += 1;
            }
            lead = lead.max(step.saturating_sub(behind));
        }
        lead
    }

    /// The times at which a rank had done each of its steps.
    pub fn times<'a>(&'a self, trace: &'a Trace, rank: u32) -> impl Iterator<Item = i64> + 'a {
        let ends = &self.ends[rank as usize];
        let rank = &trace.ranks[rank as usize];
        (0..ends.len()).map(move |step| rank.start_of(ends.get(step) as usize))
    }

    /// When the first rank had done each step, and when the last had done each of those that all did.
    pub fn fronts(&self, trace: &Trace) -> (Vec<i64>, Vec<i64>) {
        let mut first = vec![i64::MAX; self.count as usize];
        let mut last = vec![0; self.count as usize];
        for rank in self.ranks() {
            last.truncate(self.count_of(rank));
            for (step, time) in self.times(trace, rank).enumerate() {
                first[step] = time.min(first[step]);
                if let Some(last) = last.get_mut(step) {
                    *last = time.max(*last);
                }
            }
        }
        (first, last)
    }

    /// Each time at which the skew changed, with the new skew, and the pace of the steps.
    pub fn progress(&self, trace: &Trace) -> (Vec<(u64, u32)>, Option<Pace>) {
        let (first, last) = self.fronts(trace);
        (skew_between(&first, &last), pace(&last))
    }

    /// For each of a rank's steps, the time that it did not spend waiting for others.
    pub fn busy(&self, trace: &Trace, rank: u32, waits: &Waits) -> Vec<f64> {
        let ends = &self.ends[rank as usize];
        let rank = &trace.ranks[rank as usize];
        let mut busy = Vec::with_capacity(ends.len());
        let mut before = rank.begin;
        for step in 0..ends.len() {
            let call = ends.get(step) as usize;
            let so_far = rank.start_of(call) - waits.before(call);
            busy.push((so_far - before).max(0) as f64);
            before = so_far;
        }
        busy
    }

    /// Cuts every rank's calls into the same steps, so that their work can be compared.
    pub fn grid(&self, trace: &Trace) -> Grid {
        let exact_counts = self
            .ends
            .iter()
            .zip(&self.is_exact)
            .filter(|(_, is_exact)| **is_exact);
        let fewest = exact_counts.map(|(ends, _)| ends.len()).min();
        let steps = fewest.unwrap_or(self.ends[self.reference].len());
        let times: Vec<i64> = self
            .times(trace, self.reference as u32)
            .take(steps)
            .collect();
        let mut ends = Vec::with_capacity(self.ends.len());
        for ((rank, own), is_exact) in trace.ranks.iter().zip(&self.ends).zip(&self.is_exact) {
            ends.push(if *is_exact {
                own.clone()
            } else {
                ends_by_time(rank, &times)
            });
        }
        let has_tail = steps == 0
            || trace
                .ranks
                .iter()
                .all(|rank| rank.reaches_the_end() || !rank.is_intact());
        Grid {
            steps,
            has_tail,
            ends,
            times,
        }
    }
}

/// For each time, the position of the call that follows the rank's last stretch of work that began before it.
fn ends_by_time(rank: &Rank, times: &[i64]) -> Column {
    Column::of(times, |time| rank.ended_by(time - 1) as i64)
}

/// Tells the start-up from the steady steps, given when all ranks had done each step.
fn pace(done: &[i64]) -> Option<Pace> {
    let mut lengths: Vec<f32> = done
        .windows(2)
        .map(|pair| (pair[1] - pair[0]) as f32)
        .collect();
    if lengths.len() < 2 {
        return None;
    }
    let half = lengths.len() / 2;
    let (early, late) = lengths.split_at_mut(half);
    let usual = quantile(late, 0.5);
    let sluggish = early
        .iter()
        .take_while(|length| **length > SLUGGISH * usual)
        .count();
    let steps = done.len() - 1 - sluggish;
    let step = (done[done.len() - 1] - done[sluggish]) as f64 / steps as f64;
    // The first step cannot be told from what comes before it, so it is taken to be as long as the others.
    let start_up = if sluggish > 0 {
        done[sluggish]
    } else {
        (done[0] - step as i64).max(0)
    };
    let steps = steps + usize::from(sluggish == 0);
    (step > 0.0).then_some(Pace {
        start_up,
        steps: steps as u32,
        step,
    })
}

/// The same steps for every rank, by its own rounds where they can be trusted and by time where not.
pub struct Grid {
    /// The number of steps.
    pub steps: usize,
    /// Whether what follows the last step can be compared too. In a run that stops early, some ranks have come further.
    pub has_tail: bool,
    ends: Vec<Column>,
    /// About when each step was done.
    pub times: Vec<i64>,
}

impl Grid {
    /// The number of steps, and one more for what follows them if that can be compared.
    pub fn columns(&self) -> usize {
        self.steps + usize::from(self.has_tail)
    }

    /// The position of the call that follows a rank's last stretch of work in a step.
    #[inline(always)]
    pub fn end(&self, rank: usize, step: usize) -> usize {
        if step < self.steps {
            self.ends[rank].get(step) as usize
        } else {
            usize::MAX
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_first_steps_belong_to_the_start_up() {
        let found = pace(&[5000, 5400, 5700, 5800, 5900, 6000, 6100, 6200]).unwrap();
        assert_eq!((found.start_up, found.steps, found.step), (5700, 5, 100.0));
        let found = pace(&[5100, 5200, 5300, 5400]).unwrap();
        assert_eq!((found.start_up, found.steps, found.step), (5000, 4, 100.0));
    }
}
