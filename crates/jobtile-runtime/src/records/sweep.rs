//! A sweep in the store: one job whose members each have a folder and a state, sent as the scheduler's own arrays.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Members {
    pub count: u32,
    /// The indices that are sent, where only the failed members of an earlier sweep are.
    pub chosen: Option<Vec<u32>>,
    /// The most members in one of the scheduler's arrays.
    pub array_size: u32,
}

impl Members {
    /// The index of the member that is sent at `position`, which counts from 0.
    pub fn index(&self, position: u32) -> Option<u32> {
        self.chosen
            .as_ref()
            .map_or((position < self.count).then_some(position + 1), |chosen| {
                chosen.get(position as usize).copied()
            })
    }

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

pub fn member_directory(sweep: &Path, index: u32) -> PathBuf {
    sweep.join("members").join(index.to_string())
}
