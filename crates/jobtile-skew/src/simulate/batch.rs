//! The order in which operations that become ready together are queued.

/// Up to this many, LogGOPSim's sort keeps equal keys in their order.
const STABLE: usize = 16;

/// Sorts as the `std::sort` of libstdc++ does, since the order that it leaves equal keys in changes the times.
pub fn sort(batch: &mut [u32], key: &impl Fn(u32) -> u8) {
    partition(batch, key);
    batch.sort_by_key(|id| key(*id));
}

/// The position of the median of the second, the middle and the last key, with the ties of libstdc++'s
/// `__move_median_to_first`.
fn median_of_three(range: &[u32], key: &impl Fn(u32) -> u8) -> usize {
    let middle = range.len() / 2;
    let last = range.len() - 1;
    let (low, high) = if key(range[1]) < key(range[middle]) {
        (1, middle)
    } else {
        (middle, 1)
    };
    let last_key = key(range[last]);
    if key(range[high]) < last_key {
        high
    } else if key(range[low]) < last_key {
        last
    } else {
        low
    }
}

/// The quicksort phase of introsort, which leaves ranges of up to `STABLE` to the stable sort that follows.
fn partition(mut range: &mut [u32], key: &impl Fn(u32) -> u8) {
    while range.len() > STABLE {
        range.swap(0, median_of_three(range, key));
        let pivot = key(range[0]);
        let mut left = 1;
        let mut right = range.len() - 1;
        loop {
            while key(range[left]) < pivot {
                left += 1;
            }
            while pivot < key(range[right]) {
                right -= 1;
            }
            if left >= right {
                break;
            }
            range.swap(left, right);
            left += 1;
            right -= 1;
        }
        let (lower, upper) = range.split_at_mut(left);
        partition(upper, key);
        range = lower;
    }
}
