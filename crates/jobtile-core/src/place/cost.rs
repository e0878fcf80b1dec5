//! The objective function: a vector of counts that is minimized in lexicographic order.
//!
//! Ranks that straddle hardware domains matter most, then GPUs that are far from their rank, then
//! the size of the nodes.

use std::ops::{Add, AddAssign, Mul, Sub};

// The first fields of a cost count the ranks that straddle domains at each level of the hardware.
pub use crate::topology::layout::{LEVELS, NUMA, SOCKET};

/// GPUs on another socket than their rank.
pub const GPUS_OFF_SOCKET: usize = 3;
/// GPUs that are not attached to their rank's CPUs, on whichever socket.
pub const GPUS_NOT_NEAR: usize = 4;
/// The GPUs of the chosen nodes. With their cores, this is what the job keeps from others.
pub const NODE_GPUS: usize = 5;
/// The cores of the chosen nodes.
pub const NODE_CORES: usize = 6;

/// The cost of a placement. Costs are compared field by field, and the first difference decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cost(pub [i64; 7]);

impl Cost {
    /// The cost of nothing.
    pub const ZERO: Self = Self([0; 7]);
    /// A cost above that of any placement.
    pub const WORST: Self = Self([i64::MAX; 7]);

    /// Returns the cost of one rank, given whether it straddles domains at each of the [`LEVELS`].
    pub fn of_straddling(straddles: [bool; 3]) -> Self {
        let mut cost = Self::ZERO;
        for level in LEVELS {
            cost.0[level] = straddles[level].into();
        }
        cost
    }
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
