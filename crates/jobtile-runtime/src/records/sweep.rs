//! A sweep in the store: one job whose members each have a state, sent as the scheduler's own arrays or packed.

use std::path::{Path, PathBuf};

use jobtile_schedulers::request::AllocationTerms;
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
    /// Whether they run in one allocation, or on this machine, and have their records in a journal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_packed: bool,
    /// If they differ in size, the groups of equal ones in which they are sent. No array spans two groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Group>,
}

/// Members of one size, which follow one another in the order of sending.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    /// How many there are.
    pub count: u32,
    /// The terms on which the allocation of each was asked for.
    pub terms: AllocationTerms,
}

impl Members {
    /// Members that all run in one allocation.
    pub fn packed(count: u32, chosen: Option<Vec<u32>>) -> Self {
        Self {
            count,
            chosen,
            array_size: count,
            is_packed: true,
            groups: Vec::new(),
        }
    }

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
    pub fn arrays(&self) -> Vec<(u32, u32)> {
        let mut counts: Vec<u32> = self.groups.iter().map(|group| group.count).collect();
        if counts.is_empty() {
            counts.push(self.count);
        }
        let mut arrays = Vec::new();
        let mut start = 0;
        for count in counts {
            let end = start + count;
            let firsts = (start..end).step_by(self.array_size.max(1) as usize);
            arrays.extend(firsts.map(|first| (first, self.array_size.min(end - first))));
            start = end;
        }
        arrays
    }

    /// The number of the group that has the member at `position`.
    pub fn group_of(&self, mut position: u32) -> usize {
        for (number, group) in self.groups.iter().enumerate() {
            if position < group.count {
                return number;
            }
            position -= group.count;
        }
        0
    }
}

/// The directory of one member, below that of its sweep.
pub fn member_directory(sweep: &Path, index: u32) -> PathBuf {
    sweep.join("members").join(index.to_string())
}

/// The indices of the members that have a directory, in rising order.
pub fn members_with_files(sweep: &Path) -> Vec<u64> {
    crate::os::files::numbered(&sweep.join("members"), "")
}
