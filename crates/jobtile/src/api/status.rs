//! The state of a job, as callers see it.

use std::fmt;

use jobtile_core::fields::FORMAT;
use jobtile_core::words::one_line;
use jobtile_runtime::os::program::OWN_FAILURE;
use jobtile_runtime::records::events::State;
use jobtile_runtime::records::exit::TIME_LIMIT;
use serde::{Deserialize, Serialize};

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
pub struct Statuses(pub(crate) Vec<Status>);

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
        let table = jobtile_formats::render::table(
            "",
            &std::iter::once(heading).chain(rows).collect::<Vec<_>>(),
        );
        f.write_str(if self.0.is_empty() { "" } else { &table })
    }
}
