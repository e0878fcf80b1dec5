//! A seeded source of random numbers.

/// The SplitMix64 generator. It is written out here, and not taken from a crate, because the seeds
/// in `ONCE_WRONG` must go on meaning the same cases. The order of the rolls is part of that.
pub struct Dice(pub u64);

impl Dice {
    /// Returns a number from `min` to `max`.
    pub fn roll(&mut self, min: u32, max: u32) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        min + ((mixed ^ mixed >> 31) % u64::from(max - min + 1)) as u32
    }

    /// Returns true once in `odds` times.
    pub fn one_in(&mut self, odds: u32) -> bool {
        self.roll(1, odds) == 1
    }

    /// Returns a number from `min` to `max` once in `odds` times.
    pub fn maybe(&mut self, odds: u32, min: u32, max: u32) -> Option<u32> {
        if self.one_in(odds) {
            Some(self.roll(min, max))
        } else {
            None
        }
    }

    /// Returns any of the choices.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.roll(0, choices.len() as u32 - 1) as usize]
    }
}
