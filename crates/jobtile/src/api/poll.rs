//! A query for the states of jobs and its answer, as they pass between a store's two sides.

use std::collections::BTreeSet;

use jobtile_core::diagnostic::{Cause, Diagnostic, Severity};
use serde::{Deserialize, Serialize};

use super::id::JobId;
use super::status::Status;

/// The optional parts of a query for states, each of which costs more.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Detail {
    pub members: bool,
    pub reasons: bool,
}

impl Detail {
    /// All parts.
    pub const FULL: Self = Self {
        members: true,
        reasons: true,
    };
    /// None of them.
    pub const BRIEF: Self = Self {
        members: false,
        reasons: false,
    };
}

/// The states of some jobs, and the queries that failed on the way.
pub struct Poll {
    /// One for each job. A job that a failure concerns has its last known state, marked as stale.
    pub statuses: Vec<Status>,
    /// What could not be asked.
    pub failures: Vec<PollFailure>,
}

/// A query that failed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PollFailure {
    /// What went wrong.
    pub error: Diagnostic,
    /// The whole jobs that it was about.
    pub jobs: BTreeSet<JobId>,
}

impl PollFailure {
    /// The failure of a query about these jobs or members.
    pub fn new(error: Diagnostic, jobs: impl IntoIterator<Item = JobId>) -> Self {
        Self {
            error,
            jobs: jobs.into_iter().map(JobId::whole).collect(),
        }
    }

    /// An answer that makes no sense is an error, while no answer only leaves the states stale.
    pub fn is_fatal(&self) -> bool {
        self.error.cause == Some(Cause::UnreadableReply)
    }

    /// The failure as it is told when the command goes on.
    pub fn as_warning(&self) -> Diagnostic {
        Diagnostic {
            severity: Severity::Warning,
            ..self.error.clone()
        }
    }
}
