//! A sweep in the store: one job whose members each have a folder and a state, sent as the scheduler's own arrays.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::events::Verdict;
use super::{State, Status};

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

pub fn member_folder(sweep: &Path, index: u32) -> PathBuf {
    sweep.join("members").join(index.to_string())
}

/// A sweep has ended when all its members have, and then has the end of the first that did not succeed.
pub fn summary(members: &[Status]) -> Verdict {
    use State::{Cancelled, Failed, Held, Lost, Queued, Running, Submitting, Succeeded, Timeout};
    let with = |state: State| {
        members
            .iter()
            .filter(|member| member.state == state)
            .count()
    };
    let counts = [
        Succeeded, Failed, Timeout, Cancelled, Lost, Running, Queued, Held, Submitting,
    ]
    .map(|state| (state, with(state)));
    let tally: Vec<String> = counts
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(state, count)| format!("{count} {state}"))
        .collect();
    let reason = Some(tally.join(", "));
    let active = counts
        .iter()
        .find(|(state, count)| *count > 0 && !state.has_ended());
    match (
        active,
        members.iter().find(|member| member.state != Succeeded),
    ) {
        (Some((state, _)), _) => Verdict {
            state: *state,
            reason,
            exit_code: None,
            signal: None,
        },
        (None, Some(first)) => Verdict {
            state: first.state,
            reason,
            exit_code: first.exit_code,
            signal: first.signal,
        },
        (None, None) => Verdict {
            state: Succeeded,
            reason,
            exit_code: Some(0),
            signal: None,
        },
    }
}
