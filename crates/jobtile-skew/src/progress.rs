//! When each rank had done each step, and so how far apart the ranks were.

/// For each rank, the rising times at which it had done each step. A rank with no times does not count.
#[derive(Clone, Debug, Default)]
pub struct Progress(pub Vec<Vec<u64>>);

impl Progress {
    /// Each moment at which the number of steps between the first and the last rank changes, with the new number.
    pub fn skew_over_time(&self) -> Vec<(u64, u32)> {
        let mut moments: Vec<(u64, u32)> = Vec::new();
        for times in &self.0 {
            moments.extend(times.iter().copied().zip(1..));
        }
        moments.sort_unstable();
        let ranks = self.0.iter().filter(|times| !times.is_empty()).count();
        let steps = self.0.iter().map(Vec::len).max().unwrap_or(0);
        // For each step, the number of ranks that have done it.
        let mut arrived = vec![0; steps + 1];
        let mut min_done = 0;
        let mut max_done = 0;
        let mut skew = 0;
        let mut changes = vec![(0, skew)];
        for simultaneous in moments.chunk_by(|a, b| a.0 == b.0) {
            for &(_, step) in simultaneous {
                arrived[step as usize] += 1;
                if arrived[step as usize] == ranks {
                    min_done = step;
                }
                max_done = max_done.max(step);
            }
            if max_done - min_done != skew {
                skew = max_done - min_done;
                let (time, _) = simultaneous[0];
                changes.push((time, skew));
            }
        }
        changes
    }

    /// The most steps that ever lay between the first and the last rank.
    pub fn max_skew(&self) -> u32 {
        self.skew_over_time()
            .into_iter()
            .map(|(_, skew)| skew)
            .max()
            .unwrap_or(0)
    }
}

/// Each moment at which the skew changes, with the new skew, given when the first and the last rank had done each step.
pub fn skew_between(first: &[i64], last: &[i64]) -> Vec<(u64, u32)> {
    let ahead = first.iter().map(|time| (*time, 1));
    let mut moments: Vec<(i64, i64)> = ahead.chain(last.iter().map(|time| (*time, -1))).collect();
    moments.sort_unstable();
    let mut skew = 0;
    let mut changes = vec![(0, 0)];
    for simultaneous in moments.chunk_by(|a, b| a.0 == b.0) {
        let change: i64 = simultaneous.iter().map(|(_, change)| change).sum();
        skew += change;
        if change != 0 {
            changes.push((simultaneous[0].0.max(0) as u64, skew.max(0) as u32));
        }
    }
    changes
}

/// The greatest skew in each of `bins` equal parts of the time up to `end`.
pub fn binned(changes: &[(u64, u32)], end: u64, bins: usize) -> Vec<u32> {
    let mut greatest = vec![0; bins];
    for (position, &(time, skew)) in changes.iter().enumerate() {
        let last = match changes.get(position + 1) {
            Some(&(until, _)) => bin_of(until, end, bins),
            None => bins - 1,
        };
        for bin in &mut greatest[bin_of(time, end, bins)..=last] {
            *bin = skew.max(*bin);
        }
    }
    greatest
}

fn bin_of(time: u64, end: u64, bins: usize) -> usize {
    let share = time as f64 / end.max(1) as f64;
    ((share * bins as f64) as usize).min(bins - 1)
}

/// Draws the skew over time as one line of characters that rise with it.
pub fn sparkline(changes: &[(u64, u32)], end: u64) -> String {
    const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let max_skew = changes.iter().map(|(_, skew)| *skew).fold(1, u32::max);
    let mut line = String::new();
    for skew in binned(changes, end, 60) {
        let level = (u64::from(skew) * 7).div_ceil(max_skew.into());
        line.push(LEVELS[level as usize]);
    }
    line
}
