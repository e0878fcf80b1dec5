//! A list of integers that takes a few bits for each, and can still be read at any position.
//!
//! This is frame-of-reference coding along a line: a block keeps a base, a slope, and each value's distance from that line
//! in as few bits as the largest needs. Constants and counters, which most of a trace is, take no bits at all.

const BLOCK: usize = 128;
/// A wider value could span nine bytes, so it takes all 64 bits, which keeps it aligned.
const MAX_UNALIGNED_WIDTH: u32 = 56;

#[derive(Clone, Copy, Debug)]
struct Block {
    base: i64,
    slope: i64,
    /// Where the block's bits begin, in words.
    first_word: u32,
    width: u32,
}

/// Packed integers. Positions beyond the end read as anything, and never panic.
#[derive(Clone, Debug, Default)]
pub struct Column {
    blocks: Box<[Block]>,
    bytes: Box<[u8]>,
    len: usize,
}

/// The line through the first and the last value, lowered until no value lies below it.
fn fit(values: &[i64], first_word: u32) -> Block {
    let last = values.len() - 1;
    let first_step = values[last.min(1)].wrapping_sub(values[0]);
    // Most blocks are straight lines, which this loop finds with vector instructions.
    let mut unevenness = 0;
    for (value, next) in values.iter().zip(&values[1..]) {
        unevenness |= next.wrapping_sub(*value) ^ first_step;
    }
    if unevenness == 0 {
        return Block {
            base: values[0],
            slope: first_step,
            first_word,
            width: 0,
        };
    }
    let slope = values[last].wrapping_sub(values[0]) / last as i64;
    let mut line = values[0];
    let mut min = 0;
    let mut max = 0;
    for value in values {
        let distance = value.wrapping_sub(line);
        min = distance.min(min);
        max = distance.max(max);
        line = line.wrapping_add(slope);
    }
    let width = i64::BITS - max.wrapping_sub(min).leading_zeros();
    Block {
        base: values[0].wrapping_add(min),
        slope,
        first_word,
        width: if width > MAX_UNALIGNED_WIDTH {
            i64::BITS
        } else {
            width
        },
    }
}

fn pack(values: &[i64], block: &Block, bytes: &mut Vec<u8>) {
    let mut line = block.base;
    let mut pending = 0u128;
    let mut bits = 0;
    for value in values {
        pending |= u128::from(value.wrapping_sub(line) as u64) << bits;
        bits += block.width;
        line = line.wrapping_add(block.slope);
        if bits >= 64 {
            bytes.extend_from_slice(&(pending as u64).to_le_bytes());
            pending >>= 64;
            bits -= 64;
        }
    }
    if bits > 0 {
        bytes.extend_from_slice(&(pending as u64).to_le_bytes());
    }
}

impl Column {
    /// Packs one number of each item.
    pub fn of<T>(items: &[T], number: impl Fn(&T) -> i64) -> Self {
        let mut blocks = Vec::with_capacity(items.len().div_ceil(BLOCK));
        let mut bytes = Vec::new();
        let mut buffer = [0; BLOCK];
        for chunk in items.chunks(BLOCK) {
            let values = &mut buffer[..chunk.len()];
            for (value, item) in values.iter_mut().zip(chunk) {
                *value = number(item);
            }
            let block = fit(values, (bytes.len() / 8) as u32);
            if block.width > 0 {
                pack(values, &block, &mut bytes);
            }
            blocks.push(block);
        }
        if !bytes.is_empty() {
            // The last value is read as a whole word too.
            bytes.extend_from_slice(&[0; 8]);
        }
        Self {
            blocks: blocks.into(),
            bytes: bytes.as_slice().into(),
            len: items.len(),
        }
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// The value at a position. As this cannot panic, the compiler drops the reads whose results go unused.
    #[inline(always)]
    pub fn get(&self, position: usize) -> i64 {
        let Some(block) = self.blocks.get(position / BLOCK) else {
            return 0;
        };
        let within = position % BLOCK;
        let line = block
            .base
            .wrapping_add(block.slope.wrapping_mul(within as i64));
        if block.width == 0 {
            return line;
        }
        let bit = within * block.width as usize;
        let at = block.first_word as usize * 8 + bit / 8;
        let Some(word) = self.bytes.get(at..).and_then(<[u8]>::first_chunk) else {
            return line;
        };
        let mask = u64::MAX.wrapping_shr(64u32.wrapping_sub(block.width));
        line.wrapping_add(((u64::from_le_bytes(*word) >> (bit % 8)) & mask) as i64)
    }

    /// The number of values that are at most `limit`, in a column that rises.
    pub fn count_up_to(&self, limit: i64) -> usize {
        self.count_up_to_before(limit, self.len)
    }

    /// The same among the first `end` values. It gallops back from there, so it is quick if the answer is near.
    pub fn count_up_to_before(&self, limit: i64, end: usize) -> usize {
        let mut high = end;
        let mut stride = 1;
        while high >= stride && self.get(high - stride) > limit {
            high -= stride;
            stride *= 2;
        }
        let mut low = (high + 1).saturating_sub(stride);
        while low < high {
            let middle = low.midpoint(high);
            if self.get(middle) > limit {
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        low
    }

    /// The same, given that it is near `start`. It gallops from there.
    #[inline]
    pub fn count_up_to_from(&self, limit: i64, start: usize) -> usize {
        let is_within = |position: usize| position < self.len && self.get(position) <= limit;
        // The answer is usually the start, or the position after it.
        if is_within(start) {
            if !is_within(start + 1) {
                return start + 1;
            }
        } else if start == 0 || is_within(start - 1) {
            return start;
        }
        let mut end = start;
        let mut stride = 1;
        while end < self.len && self.get(end) <= limit {
            end = (end + stride).min(self.len);
            stride *= 2;
        }
        self.count_up_to_before(limit, end)
    }

    /// Adds to every value.
    pub fn shift(&mut self, change: i64) {
        for block in &mut self.blocks {
            block.base = block.base.wrapping_add(change);
        }
    }

    /// The bytes of memory that the values take.
    pub fn memory(&self) -> usize {
        size_of_val(&*self.blocks) + self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_of_every_width_read_back() {
        let mut dice = fastrand::Rng::with_seed(1);
        for width in 0..64 {
            let values: Vec<i64> = (0..dice.i64(1..700))
                .map(|at| (dice.i64(..) >> width).wrapping_add(1000 * at))
                .collect();
            let column = Column::of(&values, |value| *value);
            let read: Vec<i64> = (0..column.len()).map(|at| column.get(at)).collect();
            assert_eq!(read, values);
        }
    }

    #[test]
    fn a_search_agrees_with_a_plain_one() {
        let values: Vec<i64> = (0..300).map(|at| at / 3 * 2).collect();
        let column = Column::of(&values, |value| *value);
        for limit in -1..202 {
            for end in [0, 1, 2, 77, 300] {
                let plain = values[..end].partition_point(|value| *value <= limit);
                assert_eq!(column.count_up_to_before(limit, end), plain);
            }
            assert_eq!(column.count_up_to_from(limit, 0), column.count_up_to(limit));
        }
    }
}
