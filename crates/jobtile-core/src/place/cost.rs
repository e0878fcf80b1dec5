//! What makes one placement of the same ranks worse than another.

use std::ops::{Add, AddAssign, Mul, Sub};

/// The levels of the hardware that a rank should not straddle, the worst first. They index a [`Cost`].
pub const LEVELS: [usize; 3] = [SOCKET, NUMA, L3];
pub const SOCKET: usize = 0;
pub const NUMA: usize = 1;
pub const L3: usize = 2;
/// GPUs on another socket than their rank.
pub const GPUS_OFF_SOCKET: usize = 3;
/// GPUs that are not attached to their rank's CPUs, on whichever socket.
pub const GPUS_NOT_NEAR: usize = 4;
/// The size of the chosen nodes, which is what the job keeps from others.
pub const NODE_GPUS: usize = 5;
pub const NODE_CORES: usize = 6;

/// Compared field by field, the first deciding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cost(pub [i64; 7]);

impl Cost {
    pub const ZERO: Self = Self([0; 7]);
    pub const WORST: Self = Self([i64::MAX; 7]);
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|field| self.0[field] + other.0[field]))
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1
    }
}

impl Mul<i64> for Cost {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self(self.0.map(|field| field * times))
    }
}
