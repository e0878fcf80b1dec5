//! How a run ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;
use serde::{Deserialize, Serialize};

use crate::message::{Tell, emit};
use crate::os::program::OWN_FAILURE;
use crate::os::signals;

/// The exit code of a run that reached its time limit, which is that of `timeout`.
pub const TIME_LIMIT: i32 = 124;

/// What ended a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The program ended by itself.
    Program,
    /// A signal from outside asked the job to end.
    Interrupted,
    /// The job reached its time limit.
    TimeLimit,
    /// The job did not start, since one that it comes after did not succeed.
    Dependency,
    /// jobtile could not start it as planned.
    Jobtile,
}

/// How a run or one of its processes ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitRecord {
    /// What ended it.
    pub cause: Cause,
    /// The exit code as a shell reports it, which is 128 + N for signal N.
    pub code: i32,
    /// The signal that ended it, if one did.
    pub signal: Option<i32>,
    /// A sentence for the user that says why it did not succeed.
    pub reason: Option<String>,
    /// What the user must know even of a job that has succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,
    /// The ranks had been sent the job's `warn` signal, so they may have saved their work without finishing it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_warned: bool,
    /// The time that ran out was the job's `stall`, and not its `walltime`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_stalled: bool,
    /// For how long the whole job has run. Only a job's own record has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elapsed_ms: Option<u64>,
}

impl ExitRecord {
    /// The end of a program that exited with the code 0.
    pub const SUCCESS: Self = Self {
        cause: Cause::Program,
        code: 0,
        signal: None,
        reason: None,
        remarks: Vec::new(),
        was_warned: false,
        has_stalled: false,
        elapsed_ms: None,
    };

    /// The end of a process. `subject` names the process in the reason.
    pub fn of(status: ExitStatus, subject: &str) -> Self {
        let signal = status.signal();
        let code = status.code().unwrap_or(128 + signal.unwrap_or(0));
        let reason = match signal {
            Some(signal) => Some(format!("{subject} died of {}", signals::name(signal))),
            None if code != 0 => Some(format!("{subject} exited with code {code}")),
            None => None,
        };
        Self {
            code,
            signal,
            reason,
            ..Self::SUCCESS
        }
    }

    /// The end of a run that a signal from outside has stopped.
    pub fn interrupted(signal: i32) -> Self {
        let reason = Some(format!("stopped by {}", signals::name(signal)));
        Self {
            cause: Cause::Interrupted,
            code: 128 + signal,
            signal: Some(signal),
            reason,
            ..Self::SUCCESS
        }
    }

    /// The end of a run that has reached its time limit.
    pub fn out_of_time(walltime: Option<Seconds>) -> Self {
        Self {
            cause: Cause::TimeLimit,
            code: TIME_LIMIT,
            reason: walltime.map(|walltime| format!("the time limit of {walltime} was reached")),
            ..Self::SUCCESS
        }
    }

    /// The end of a run that jobtile could not carry out.
    pub fn own_failure(reason: String) -> Self {
        Self {
            cause: Cause::Jobtile,
            code: OWN_FAILURE,
            reason: Some(reason),
            ..Self::SUCCESS
        }
    }

    /// Whether the program ended by itself with the code 0.
    pub fn has_succeeded(&self) -> bool {
        self.cause == Cause::Program && self.code == 0
    }

    /// Shows a warning now, and keeps it for `status`.
    pub fn remark(&mut self, remark: String, tell: Tell<'_>) {
        emit(tell, [Diagnostic::warning(&remark)]);
        self.remarks.push(remark);
    }

    /// What the user is told at the end. jobtile's own failures have been told in full where they arose.
    pub fn report(&self) -> Option<Diagnostic> {
        // A shell is silent about these two signals as well.
        let is_quiet_signal = matches!(self.signal, Some(libc::SIGPIPE | signals::SIGINT));
        if self.cause == Cause::Jobtile || is_quiet_signal {
            return None;
        }
        self.reason.as_ref().map(Diagnostic::error)
    }
}
