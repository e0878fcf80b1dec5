//! Passes each wait upstream until it lands on work.
//!
//! Since two ranks were last in step, the late one has either worked longer than the other, or waited longer. The first
//! part is its own; the second goes to the waits that it had in that time, and from there on in the same way.

use foldhash::HashMap;

use super::waits::Wait;

#[derive(Default)]
pub struct Blame {
    /// The nanoseconds of others' waiting that each rank caused.
    pub caused: Vec<f64>,
    /// For each rank that was waiting at the end, the one that it was waiting for in the last place. Nothing in a deadlock.
    pub at_the_end: Vec<(u32, Option<u32>)>,
}

/// A rank's waits, with the sum of their lengths before each.
pub struct Sums<'a> {
    waits: &'a [Wait],
    before: Vec<i64>,
}

impl<'a> Sums<'a> {
    pub fn of(waits: &'a [Wait]) -> Self {
        let sums = waits.iter().scan(0, |sum, wait| {
            Some(std::mem::replace(sum, *sum + wait.length()))
        });
        Self {
            waits,
            before: sums.chain([waits.iter().map(Wait::length).sum()]).collect(),
        }
    }

    /// How many have ended by this time.
    fn ended(&self, time: i64) -> usize {
        self.waits.partition_point(|wait| wait.end <= time)
    }

    pub fn between(&self, from: i64, to: i64) -> i64 {
        (self.before[self.ended(to)] - self.before[self.ended(from)]).max(0)
    }
}

/// Follows the ranks that were waiting at the end to one that was not.
fn last_causes(waits: &[Vec<Wait>]) -> Vec<Option<u32>> {
    let next = |(rank, own): (u32, &Vec<Wait>)| {
        own.last()
            .filter(|wait| wait.is_open)
            .map_or(rank, |wait| wait.late)
    };
    let first: Vec<u32> = (0..).zip(waits).map(next).collect();
    let far = (0..=waits.len().ilog2()).fold(first.clone(), |far, _| {
        far.iter().map(|rank| far[*rank as usize]).collect()
    });
    far.into_iter()
        .map(|rank| (first[rank as usize] == rank).then_some(rank))
        .collect()
}

/// What the `blind` waits explain is nobody's.
pub fn blame(waits: &[Vec<Wait>], blind: &[Vec<Wait>]) -> Blame {
    let mut order: Vec<(i64, u32, u32)> = (0..)
        .zip(waits)
        .flat_map(|(rank, own)| {
            (0..)
                .zip(own)
                .map(move |(position, wait)| (wait.came, rank, position))
        })
        .collect();
    order.sort_unstable();
    // When each pair last met, and the time before that, for the other polls of the same loop.
    let mut met: HashMap<[u32; 2], [i64; 2]> = HashMap::default();
    let in_step = order.iter().map(|(came, rank, position)| {
        let wait = &waits[*rank as usize][*position as usize];
        let times = met
            .entry([wait.late.min(*rank), wait.late.max(*rank)])
            .or_default();
        *times = if times[1] < *came {
            [times[1], *came]
        } else {
            *times
        };
        times[0].max(wait.in_step).min(*came)
    });
    let in_step: Vec<i64> = in_step.collect();

    let (sums, causes): (Vec<Sums<'_>>, _) = (
        waits.iter().map(|own| Sums::of(own)).collect(),
        last_causes(waits),
    );
    let blind: Vec<Sums<'_>> = blind.iter().map(|own| Sums::of(own)).collect();
    // What is passed to a range of a rank's waits, for each of their nanoseconds, is kept as its change from wait to wait.
    let mut changes: Vec<Vec<f64>> = waits.iter().map(|own| vec![0.0; own.len() + 1]).collect();
    let mut passed: Vec<(usize, f64)> = waits.iter().map(|own| (own.len(), 0.0)).collect();
    let mut caused = vec![0.0; waits.len()];
    for ((came, rank, position), since) in order.into_iter().zip(in_step).rev() {
        let (rank, position) = (rank as usize, position as usize);
        let (wait, (next, rate)) = (&waits[rank][position], &mut passed[rank]);
        *rate += changes[rank]
            .get(position + 1..=*next)
            .unwrap_or_default()
            .iter()
            .sum::<f64>();
        *next = position.min(*next);
        let (cost, late) = (
            wait.length() as f64 * (1.0 + rate.max(0.0)),
            wait.late as usize,
        );
        if wait.is_open {
            causes[rank]
                .into_iter()
                .for_each(|root| caused[root as usize] += cost);
            continue;
        }
        let range = sums[late].ended(since)..sums[late].ended(came).min(passed[late].0);
        let waited = (sums[late].before[range.end] - sums[late].before[range.start]).max(0) as f64;
        // All the polls of a loop are one wait.
        let first = waits[rank][..position].partition_point(|other| other.came < came);
        let whole = (came - waits[rank][first].start).max(1) as f64;
        let before =
            (sums[rank].before[first] - sums[rank].before[sums[rank].ended(since)]).max(0) as f64;
        let upstream = cost * ((waited - before) / whole).clamp(0.0, 1.0);
        let unseen = blind[late].between(since, came) - blind[rank].between(since, came);
        caused[late] += (cost - upstream - cost * (unseen as f64 / whole).clamp(0.0, 1.0)).max(0.0);
        if upstream > 0.0 {
            changes[late][range.end] += upstream / waited;
            changes[late][range.start] -= upstream / waited;
        }
    }
    let stuck = (0..)
        .zip(waits)
        .filter(|(_, own)| own.last().is_some_and(|wait| wait.is_open));
    Blame {
        caused,
        at_the_end: stuck
            .map(|(rank, _)| (rank, causes[rank as usize]))
            .collect(),
    }
}
