//! Divides a number of items, such as ranks, among hosts of given capacities. Items that do not fit are left out.

/// Gives every host the same number as far as its capacity allows, and the first hosts one more.
pub fn fill_evenly(total: u64, capacities: &[u64]) -> Vec<u64> {
    let max_level = capacities.iter().copied().max().unwrap_or(0);
    fill(total, capacities, max_level, 1)
}

/// Gives every host one item if there are enough, and then fills the hosts in order.
pub fn fill_after_one_each(total: u64, capacities: &[u64]) -> Vec<u64> {
    fill(total, capacities, 1, u64::MAX)
}

/// Fills all hosts to a common level of at most `max_level`, and then adds up to `max_extra` to each in order.
fn fill(total: u64, capacities: &[u64], max_level: u64, max_extra: u64) -> Vec<u64> {
    // A binary search finds the highest level for which there are enough items.
    let mut level = 0;
    let mut high = max_level;
    while level < high {
        let middle = (level + high).div_ceil(2);
        if items_up_to(middle, capacities) <= total {
            level = middle;
        } else {
            high = middle - 1;
        }
    }

    let mut remaining = total - items_up_to(level, capacities);
    let mut counts = Vec::with_capacity(capacities.len());
    for &capacity in capacities {
        let base = level.min(capacity);
        let extra = remaining.min(capacity - base).min(max_extra);
        remaining -= extra;
        counts.push(base + extra);
    }
    counts
}

fn items_up_to(level: u64, capacities: &[u64]) -> u64 {
    capacities.iter().map(|&capacity| level.min(capacity)).sum()
}
