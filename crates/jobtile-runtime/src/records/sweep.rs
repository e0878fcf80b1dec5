//! A sweep in the store: one job whose members each have a directory and a state, sent as the scheduler's own arrays.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The members of a sweep that are sent, and how they are divided into the scheduler's arrays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Members {
    /// How many members are sent.
    pub count: u32,
    /// The indices that are sent, if only the failed members of an earlier sweep are.
    pub chosen: Option<Vec<u32>>,
    /// The maximum number of members in one of the scheduler's arrays.
    pub array_size: u32,
}

impl Members {
    /// The index of the member that is sent at `position`, which counts from 0.
    pub fn index(&self, position: u32) -> Option<u32> {
        match &self.chosen {
            Some(chosen) => chosen.get(position as usize).copied(),
            None if position < self.count => Some(position + 1),
            None => None,
        }
    }

    /// The indices of all members that are sent, in their order.
    pub fn indices(&self) -> impl Iterator<Item = u32> {
        (0..self.count).filter_map(|position| self.index(position))
    }

    /// Each array as the position of its first member, and its size.
    pub fn arrays(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..self.count)
            .step_by(self.array_size.max(1) as usize)
            .map(|first| (first, self.array_size.min(self.count - first)))
    }
}

/// The directory of one member, below that of its sweep.
pub fn member_directory(sweep: &Path, index: u32) -> PathBuf {
    sweep.join("members").join(index.to_string())
}
