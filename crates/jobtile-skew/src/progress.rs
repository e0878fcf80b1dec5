//! When each rank had done each step, and so how far apart the ranks were.

/// The times rise. A rank with none does not count.
#[derive(Clone, Debug, Default)]
pub struct Progress(pub Vec<Vec<u64>>);

impl Progress {
    pub fn done_by(&self, rank: u32, time: u64) -> u32 {
        self.0[rank as usize].partition_point(|done| *done <= time) as u32
    }

    /// Each moment at which the steps between the first and the last rank change, with their new number.
    pub fn skew_over_time(&self) -> Vec<(u64, u32)> {
        let mut moments: Vec<(u64, u32)> = self
            .0
            .iter()
            .flat_map(|times| times.iter().copied().zip(1..))
            .collect();
        moments.sort_unstable();
        let ranks = self.0.iter().filter(|times| !times.is_empty()).count();
        let mut arrived = vec![0; self.0.iter().map(Vec::len).max().unwrap_or(0) + 1];
        let (mut least, mut most, mut changes) = (0, 0, vec![(0, 0)]);
        for together in moments.chunk_by(|a, b| a.0 == b.0) {
            for (_, step) in together {
                arrived[*step as usize] += 1;
                (least, most) = (
                    if arrived[*step as usize] == ranks {
                        *step
                    } else {
                        least
                    },
                    most.max(*step),
                );
            }
            changes.extend(
                changes
                    .last()
                    .is_some_and(|last| last.1 != most - least)
                    .then_some((together[0].0, most - least)),
            );
        }
        changes
    }

    pub fn max_skew(&self) -> u32 {
        self.skew_over_time()
            .into_iter()
            .map(|(_, skew)| skew)
            .max()
            .unwrap_or(0)
    }

    /// The most steps by which one rank was ahead of another.
    pub fn lead(&self, rank: u32, over: u32) -> u32 {
        let each = self.0[rank as usize]
            .iter()
            .zip(1u32..)
            .map(|(time, step)| step.saturating_sub(self.done_by(over, *time)));
        each.max().unwrap_or(0)
    }
}

/// The greatest skew in each of so many equal parts of the time up to `end`.
pub fn binned(changes: &[(u64, u32)], end: u64, bins: usize) -> Vec<u32> {
    let (mut greatest, bin) = (vec![0; bins], |time: u64| {
        ((time as f64 / end.max(1) as f64 * bins as f64) as usize).min(bins - 1)
    });
    for (position, (time, skew)) in changes.iter().enumerate() {
        let last = changes
            .get(position + 1)
            .map_or(bins - 1, |(until, _)| bin(*until));
        greatest[bin(*time)..=last]
            .iter_mut()
            .for_each(|own| *own = (*skew).max(*own));
    }
    greatest
}

/// One line of characters that rise with the skew.
pub fn sparkline(changes: &[(u64, u32)], end: u64) -> String {
    const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let (bins, most) = (
        binned(changes, end, 60),
        changes.iter().map(|(_, skew)| *skew).fold(1, u32::max),
    );
    bins.into_iter()
        .map(|skew| LEVELS[(u64::from(skew) * 7).div_ceil(most.into()) as usize])
        .collect()
}
