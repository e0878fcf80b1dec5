//! The state of a job, as callers see it.

use std::fmt;

use jobtile_core::fields::FORMAT;
use jobtile_core::words::one_line;
use serde::{Deserialize, Serialize};

use crate::internal::OWN_FAILURE;
use crate::run::ending::TIME_LIMIT;

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It is not yet known whether the scheduler has taken it.
    Submitting,
    /// It waits for hosts, or for other jobs.
    Queued,
    /// It will not start until it is released or mended.
    Held,
    /// It has started.
    Running,
    /// It ended with the code 0.
    Succeeded,
    /// It ended with another code or a signal, or could not start.
    Failed,
    /// It reached its time limit.
    Timeout,
    /// It was ended from outside, or a job before it failed.
    Cancelled,
    /// It vanished without a record.
    Lost,
}

impl State {
    /// Whether it can change no more.
    pub fn has_ended(self) -> bool {
        !matches!(
            self,
            Self::Submitting | Self::Queued | Self::Held | Self::Running
        )
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One job as `jobtile status` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// As in `j7`, or `j7.2` for a member of a sweep.
    pub id: String,
    /// The scheduler's own id.
    pub native_id: Option<String>,
    /// The job's `name`, or else its program's.
    pub name: String,
    /// Where it is in its life.
    pub state: State,
    /// Why it waits, or how it ended.
    pub reason: Option<String>,
    /// The scheduler did not answer, so this is the last state known.
    pub stale: bool,
    /// If it ended by itself.
    pub exit_code: Option<i32>,
    /// If one ended it.
    pub signal: Option<i32>,
    /// The members of a sweep that was asked about by its id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Status>,
}

impl Status {
    /// The job's own code, 128 + N for signal N, 124 for a time limit, and 125 for any other end.
    pub fn code(&self) -> i32 {
        match self.state {
            State::Succeeded => 0,
            State::Timeout => TIME_LIMIT,
            State::Failed => self
                .signal
                .map(|signal| 128 + signal)
                .or(self.exit_code)
                .filter(|code| *code != 0)
                .unwrap_or(OWN_FAILURE),
            _ => OWN_FAILURE,
        }
    }
}

/// Several jobs' states. It displays as a table.
#[derive(Clone, Debug)]
pub struct Statuses(pub(super) Vec<Status>);

impl std::ops::Deref for Statuses {
    type Target = [Status];

    fn deref(&self) -> &[Status] {
        &self.0
    }
}

impl Statuses {
    /// As `--format json` prints it.
    pub fn json(&self) -> String {
        format!(
            "{:#}\n",
            serde_json::json!({"format": FORMAT, "jobs": self.0})
        )
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self
            .0
            .iter()
            .flat_map(|job| std::iter::once(job).chain(&job.members))
            .map(|job| {
                let code = if matches!(job.state, State::Succeeded | State::Failed) {
                    job.code().to_string()
                } else {
                    String::new()
                };
                let (state, reason) = (
                    format!("{}{}", job.state, if job.stale { " (stale)" } else { "" }),
                    job.reason.as_deref().unwrap_or_default(),
                );
                vec![
                    job.id.clone(),
                    job.native_id.clone().unwrap_or_default(),
                    one_line(&job.name),
                    state,
                    code,
                    one_line(reason),
                ]
            });
        let heading = ["id", "scheduler's id", "name", "state", "code", "reason"]
            .map(String::from)
            .to_vec();
        let table = jobtile_formats::view::table(
            "",
            &std::iter::once(heading).chain(rows).collect::<Vec<_>>(),
        );
        f.write_str(if self.0.is_empty() { "" } else { &table })
    }
}
