//! The order in which operations that become ready together are queued.

/// Up to this many, LogGOPSim's sort keeps equal keys in their order.
const STABLE: usize = 16;

/// Sorts as the `std::sort` of libstdc++ does, since the order that it leaves equal keys in changes the times.
pub fn sort(batch: &mut [u32], key: &impl Fn(u32) -> u8) {
    partition(batch, key);
    batch.sort_by_key(|id| key(*id));
}

fn partition(mut range: &mut [u32], key: &impl Fn(u32) -> u8) {
    while range.len() > STABLE {
        let mut three = [1, range.len() / 2, range.len() - 1];
        let [x, y, z] = three.map(|at| key(range[at]));
        if x >= y {
            three.swap(0, 1);
        }
        let (low, high) = (x.min(y), x.max(y));
        range.swap(
            0,
            three[if high < z {
                1
            } else if low < z {
                2
            } else {
                0
            }],
        );
        let (pivot, mut left, mut right) = (key(range[0]), 1, range.len() - 1);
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
            (left, right) = (left + 1, right - 1);
        }
        let (lower, upper) = range.split_at_mut(left);
        partition(upper, key);
        range = lower;
    }
}
