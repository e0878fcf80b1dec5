//! The totals that a job can ask for besides nodes: cores, sockets and hwthreads.

use std::ops::{Index, IndexMut};

/// A resource of which the job can ask for a total over all its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Total {
    /// The job's `total_cores`.
    Cores,
    /// The job's `total_sockets`.
    Sockets,
    /// The job's `total_hwthreads`.
    Hwthreads,
}

impl Total {
    /// Every total.
    pub const ALL: [Self; 3] = [Self::Cores, Self::Sockets, Self::Hwthreads];
}

/// One value for each [`Total`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PerTotal<T> {
    /// The value for [`Total::Cores`].
    pub cores: T,
    /// The value for [`Total::Sockets`].
    pub sockets: T,
    /// The value for [`Total::Hwthreads`].
    pub hwthreads: T,
}

impl<T> Index<Total> for PerTotal<T> {
    type Output = T;

    fn index(&self, total: Total) -> &T {
        match total {
            Total::Cores => &self.cores,
            Total::Sockets => &self.sockets,
            Total::Hwthreads => &self.hwthreads,
        }
    }
}

impl<T> IndexMut<Total> for PerTotal<T> {
    fn index_mut(&mut self, total: Total) -> &mut T {
        match total {
            Total::Cores => &mut self.cores,
            Total::Sockets => &mut self.sockets,
            Total::Hwthreads => &mut self.hwthreads,
        }
    }
}
