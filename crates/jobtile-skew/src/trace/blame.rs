//! Blame for waiting: each wait is passed upstream until it lands on a rank that was working.
//!
//! Since two ranks were last in step, the late one has either worked longer than the other, or waited longer. The first
//! part is its own; the second goes to the waits that it had in that time, and from there on in the same way.

use std::ops::Range;

use foldhash::HashMap;

use super::waits::Wait;

/// Which ranks kept the others waiting.
#[derive(Default)]
pub struct Blame {
    /// The nanoseconds of others' waiting that each rank caused.
    pub caused: Vec<f64>,
    /// Each rank that was waiting at the end, with the rank at the end of its chain of waits (`None` in a deadlock).
    pub at_the_end: Vec<(u32, Option<u32>)>,
}

/// A rank's waits, with the prefix sums of their lengths.
pub struct Sums<'a> {
    waits: &'a [Wait],
    /// Entry `n` is the total length of the first `n` waits.
    before: Vec<i64>,
}

impl<'a> Sums<'a> {
    /// Sums up waits that are in the order of time.
    pub fn of(waits: &'a [Wait]) -> Self {
        let mut before = Vec::with_capacity(waits.len() + 1);
        let mut sum = 0;
        before.push(sum);
        for wait in waits {
            sum += wait.length();
            before.push(sum);
        }
        Self { waits, before }
    }

    /// The number of waits that have ended by this time.
    fn ended(&self, time: i64) -> usize {
        self.waits.partition_point(|wait| wait.end <= time)
    }

    /// The total length of the waits at these positions, or 0 if the range runs backwards.
    fn total(&self, positions: &Range<usize>) -> i64 {
        (self.before[positions.end] - self.before[positions.start]).max(0)
    }

    /// The total length of the waits that ended after `from` and no later than `to`.
    pub fn between(&self, from: i64, to: i64) -> i64 {
        self.total(&(self.ended(from)..self.ended(to)))
    }
}

/// The blame that has been passed to one rank's waits, as a rate per nanosecond of their length.
///
/// Blame is passed to whole ranges of waits, so the rates are kept as a difference array, which is summed from the last
/// wait to the first.
struct PassedBlame {
    changes: Vec<f64>,
    /// The waits from this position on have been handled, and can take no more blame.
    handled_from: usize,
    /// The rate of the wait at `handled_from`.
    rate: f64,
}

impl PassedBlame {
    fn new(waits: usize) -> Self {
        Self {
            changes: vec![0.0; waits + 1],
            handled_from: waits,
            rate: 0.0,
        }
    }

    fn add(&mut self, positions: &Range<usize>, rate: f64) {
        self.changes[positions.end] += rate;
        self.changes[positions.start] -= rate;
    }

    /// Marks the wait at `position` as handled, and returns its rate.
    fn handle(&mut self, position: usize) -> f64 {
        if let Some(changes) = self.changes.get(position + 1..=self.handled_from) {
            self.rate += changes.iter().sum::<f64>();
        }
        self.handled_from = position.min(self.handled_from);
        self.rate.max(0.0)
    }
}

/// Names a wait. The fields' order sorts waits by when the late rank came.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WaitId {
    came: i64,
    rank: u32,
    position: u32,
}

fn sorted_by_arrival(waits: &[Vec<Wait>]) -> Vec<WaitId> {
    let mut order = Vec::new();
    for (rank, rank_waits) in (0..).zip(waits) {
        for (position, wait) in (0..).zip(rank_waits) {
            order.push(WaitId {
                came: wait.came,
                rank,
                position,
            });
        }
    }
    order.sort_unstable();
    order
}

/// When a pair of ranks last met, and the time before that, which the other polls of the same loop need.
#[derive(Default)]
struct Encounters {
    previous: i64,
    latest: i64,
}

/// For each wait in `order`, the time at which its two ranks were last in step.
fn times_in_step(waits: &[Vec<Wait>], order: &[WaitId]) -> Vec<i64> {
    let mut pairs: HashMap<[u32; 2], Encounters> = HashMap::default();
    let mut times = Vec::with_capacity(order.len());
    for id in order {
        let wait = &waits[id.rank as usize][id.position as usize];
        let pair = [wait.late.min(id.rank), wait.late.max(id.rank)];
        let encounters = pairs.entry(pair).or_default();
        if encounters.latest < id.came {
            encounters.previous = encounters.latest;
            encounters.latest = id.came;
        }
        times.push(encounters.previous.max(wait.in_step).min(id.came));
    }
    times
}

/// The wait that a rank was in when the recording ended.
fn open_wait(waits: &[Wait]) -> Option<&Wait> {
    waits.last().filter(|wait| wait.is_open)
}

/// Follows each rank's chain of open waits to a rank that was not waiting. A chain that runs into a cycle gives `None`.
fn root_causes(waits: &[Vec<Wait>]) -> Vec<Option<u32>> {
    // A rank that was not waiting points to itself.
    let mut waited_for = Vec::with_capacity(waits.len());
    for (rank, rank_waits) in (0..).zip(waits) {
        waited_for.push(open_wait(rank_waits).map_or(rank, |wait| wait.late));
    }
    // Pointer jumping: each round doubles the length of chain that has been followed.
    let mut reached = waited_for.clone();
    for _ in 0..=waits.len().ilog2() {
        reached = reached.iter().map(|rank| reached[*rank as usize]).collect();
    }
    reached
        .into_iter()
        .map(|rank| (waited_for[rank as usize] == rank).then_some(rank))
        .collect()
}

/// Finds who caused each rank's `waits`. Lateness that the `blind` waits explain is blamed on nobody.
pub fn blame(waits: &[Vec<Wait>], blind: &[Vec<Wait>]) -> Blame {
    let order = sorted_by_arrival(waits);
    let in_step = times_in_step(waits, &order);
    let roots = root_causes(waits);
    let sums: Vec<Sums<'_>> = waits.iter().map(|waits| Sums::of(waits)).collect();
    let blind: Vec<Sums<'_>> = blind.iter().map(|waits| Sums::of(waits)).collect();
    let mut passed: Vec<PassedBlame> = waits
        .iter()
        .map(|waits| PassedBlame::new(waits.len()))
        .collect();
    let mut caused = vec![0.0; waits.len()];

    // Blame flows back in time, so the latest wait is handled first.
    for (id, since) in order.into_iter().zip(in_step).rev() {
        let came = id.came;
        let rank = id.rank as usize;
        let position = id.position as usize;
        let wait = &waits[rank][position];
        let late = wait.late as usize;
        let cost = wait.length() as f64 * (1.0 + passed[rank].handle(position));
        if wait.is_open {
            if let Some(root) = roots[rank] {
                caused[root as usize] += cost;
            }
            continue;
        }

        let late_waits =
            sums[late].ended(since)..sums[late].ended(came).min(passed[late].handled_from);
        let late_waited = sums[late].total(&late_waits) as f64;
        // All the polls of a loop are one wait.
        let first_poll = waits[rank][..position].partition_point(|other| other.came < came);
        let lateness = (came - waits[rank][first_poll].start).max(1) as f64;
        let rank_waited = sums[rank].total(&(sums[rank].ended(since)..first_poll)) as f64;
        let upstream = cost * ((late_waited - rank_waited) / lateness).clamp(0.0, 1.0);

        let blind_excess = blind[late].between(since, came) - blind[rank].between(since, came);
        let unexplained = cost * (blind_excess as f64 / lateness).clamp(0.0, 1.0);
        caused[late] += (cost - upstream - unexplained).max(0.0);
        if upstream > 0.0 {
            passed[late].add(&late_waits, upstream / late_waited);
        }
    }

    let mut at_the_end = Vec::new();
    for (rank, rank_waits) in (0..).zip(waits) {
        if open_wait(rank_waits).is_some() {
            at_the_end.push((rank, roots[rank as usize]));
        }
    }
    Blame { caused, at_the_end }
}
