//! The state of a job, as callers see it.

use std::fmt;

use jobtile_core::fields::FORMAT;
use jobtile_core::words::one_line;
use jobtile_formats::render;
use jobtile_runtime::os::program::OWN_FAILURE;
use jobtile_runtime::records::events::State;
use jobtile_runtime::records::exit::TIME_LIMIT;
use serde::{Deserialize, Serialize};

/// One job as `jobtile status` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// jobtile's id, as in `j7`, or `j7.2` for a member of a sweep.
    pub id: String,
    /// The scheduler's own id.
    pub native_id: Option<String>,
    /// The job's `name`, or else its program's.
    pub name: String,
    /// Where it is in its life.
    pub state: State,
    /// Why it waits, or how it ended.
    pub reason: Option<String>,
    /// Whether the scheduler did not answer, so that this is the last state known.
    pub stale: bool,
    /// The job's exit code, if it ended by itself.
    pub exit_code: Option<i32>,
    /// The signal that ended the job, if one did.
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
            State::Failed => match (self.signal, self.exit_code) {
                (Some(signal), _) => 128 + signal,
                (None, Some(0) | None) => OWN_FAILURE,
                (None, Some(code)) => code,
            },
            _ => OWN_FAILURE,
        }
    }

    /// The job's row in the table of states.
    fn row(&self) -> Vec<String> {
        let mut state = self.state.to_string();
        if self.stale {
            state += " (stale)";
        }
        let code = match self.state {
            State::Succeeded | State::Failed => self.code().to_string(),
            _ => String::new(),
        };
        vec![
            self.id.clone(),
            self.native_id.clone().unwrap_or_default(),
            one_line(&self.name),
            state,
            code,
            one_line(self.reason.as_deref().unwrap_or_default()),
        ]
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
    /// The states as `status --format json` prints them.
    pub fn json(&self) -> String {
        format!(
            "{:#}\n",
            serde_json::json!({"format": FORMAT, "jobs": self.0})
        )
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return Ok(());
        }
        let headings = ["id", "scheduler's id", "name", "state", "code", "reason"];
        let mut rows = vec![headings.map(String::from).to_vec()];
        for job in &self.0 {
            rows.push(job.row());
            rows.extend(job.members.iter().map(Status::row));
        }
        f.write_str(&render::table("", &rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queued(id: &str, name: &str) -> Status {
        Status {
            id: id.into(),
            native_id: None,
            name: name.into(),
            state: State::Queued,
            reason: None,
            stale: false,
            exit_code: None,
            signal: None,
            members: Vec::new(),
        }
    }

    #[test]
    fn a_name_in_wide_characters_keeps_the_table_aligned() {
        let table = Statuses(vec![queued("j1", "海洋模型"), queued("j2", "ocean")]).to_string();
        assert_eq!(
            table,
            "id  name      state\nj1  海洋模型  queued\nj2  ocean     queued\n"
        );
    }
}
