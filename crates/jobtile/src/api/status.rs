//! The state of a job, as callers see it.

use std::fmt;

use jiff::Timestamp;
use jobtile_core::fields::FORMAT;
use jobtile_core::hostlist::HostList;
use jobtile_core::units::Seconds;
use jobtile_core::words::{count, one_line};
use jobtile_formats::render;
use jobtile_runtime::os::program::OWN_FAILURE;
use jobtile_runtime::records::events::State;
use jobtile_runtime::records::exit::TIME_LIMIT;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A listing has the jobs that were active within so many seconds, and the latest few however old they are.
const RECENT_SECONDS: i64 = 3 * 86_400;
const MIN_LISTED: usize = 10;
/// A longer list of hosts is shown as their number.
const MAX_NODES_WIDTH: usize = 24;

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
    /// When it was submitted, as in `2030-01-31T17:00:00Z`.
    #[serde(default)]
    pub submitted: Option<String>,
    /// For how long it has run.
    #[serde(default)]
    pub elapsed_seconds: Option<u64>,
    /// The hosts that it was given, as in `n[1-4]`.
    #[serde(default)]
    pub nodes: Option<String>,
    /// A member's values of its sweep's keys, if the sweep or the member was asked about by its id.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub values: Map<String, Value>,
    /// The members of a sweep that was asked about by its id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<Status>,
    /// How many of a sweep's members have ended, and how many it has, if they have just been counted.
    #[serde(skip)]
    pub(crate) progress: Option<(u64, u64)>,
}

impl Status {
    /// The status of a job of which only the state is known.
    pub(crate) fn new(id: String, name: String, state: State) -> Self {
        Self {
            id,
            native_id: None,
            name,
            state,
            reason: None,
            stale: false,
            exit_code: None,
            signal: None,
            submitted: None,
            elapsed_seconds: None,
            nodes: None,
            values: Map::new(),
            members: Vec::new(),
            progress: None,
        }
    }

    /// A member's values, as in `seed=3 size=large`.
    pub(crate) fn describe_values(values: &Map<String, Value>) -> String {
        let pairs = values
            .iter()
            .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
        one_line(&pairs.collect::<Vec<_>>().join(" "))
    }

    fn was_active_since(&self, moment: i64) -> bool {
        let submitted: Option<Timestamp> =
            self.submitted.as_ref().and_then(|text| text.parse().ok());
        let elapsed = self.elapsed_seconds.unwrap_or(0) as i64;
        !self.state.has_ended()
            || submitted.is_some_and(|time| time.as_second() + elapsed >= moment)
    }

    fn nodes_in_brief(&self) -> String {
        let nodes = self.nodes.clone().unwrap_or_default();
        match nodes.parse::<HostList>() {
            Ok(hosts) if nodes.len() > MAX_NODES_WIDTH && hosts.len() > 1 => {
                count(hosts.len(), "node")
            }
            _ => one_line(&nodes),
        }
    }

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
            self.elapsed_seconds
                .map(|seconds| Seconds(seconds).to_string())
                .unwrap_or_default(),
            self.nodes_in_brief(),
            Self::describe_values(&self.values),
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
    /// Keeps the jobs that are wanted. A sweep stays with those of its members that are, even if it is not itself.
    pub fn retain(&mut self, is_wanted: impl Fn(&Status) -> bool) {
        self.0.retain_mut(|job| {
            job.members.retain(&is_wanted);
            is_wanted(job) || !job.members.is_empty()
        });
    }

    /// Keeps the jobs that are active or were so within three days, and the last ten in any case. Returns how many
    /// others there were.
    pub fn retain_recent(&mut self) -> usize {
        let total = self.0.len();
        let since = Timestamp::now().as_second() - RECENT_SECONDS;
        let latest = self.0.split_off(total.saturating_sub(MIN_LISTED));
        self.0.retain(|job| job.was_active_since(since));
        self.0.extend(latest);
        total - self.0.len()
    }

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
        let headings = [
            "id",
            "scheduler's id",
            "name",
            "state",
            "code",
            "elapsed",
            "nodes",
            "values",
            "reason",
        ];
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
        Status::new(id.into(), name.into(), State::Queued)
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
