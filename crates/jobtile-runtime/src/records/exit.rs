//! How a run ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use jobtile_core::diagnostic::Diagnostic;
use serde::{Deserialize, Serialize};

use crate::message::{Tell, emit};
use crate::os::program::OWN_FAILURE;
use crate::os::signals;

pub const TIME_LIMIT: i32 = 124;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The program ended by itself.
    Program,
    /// A signal from outside asked the job to end.
    Interrupted,
    TimeLimit,
    /// The job did not start, since one that it comes after did not succeed.
    Dependency,
    /// jobtile could not start it as planned.
    Jobtile,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitRecord {
    pub cause: Cause,
    /// As a shell reports it: 128 + N for signal N.
    pub code: i32,
    pub signal: Option<i32>,
    pub reason: Option<String>,
    /// What the user must know even of a job that has succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,
    /// The ranks had been sent the job's `warn` signal, so they may have saved their work without finishing it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_warned: bool,
}

impl ExitRecord {
    pub const SUCCESS: Self = Self {
        cause: Cause::Program,
        code: 0,
        signal: None,
        reason: None,
        remarks: Vec::new(),
        was_warned: false,
    };

    /// `subject` names the process in the reason.
    pub fn of(status: ExitStatus, subject: &str) -> Self {
        let (code, signal) = (
            status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
            status.signal(),
        );
        let reason = signal.map_or(format!("{subject} exited with code {code}"), |signal| {
            format!("{subject} died of {}", signals::name(signal))
        });
        Self {
            code,
            signal,
            reason: (code != 0).then_some(reason),
            ..Self::SUCCESS
        }
    }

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

    pub fn own_failure(reason: String) -> Self {
        Self {
            cause: Cause::Jobtile,
            code: OWN_FAILURE,
            reason: Some(reason),
            ..Self::SUCCESS
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.cause == Cause::Program && self.code == 0
    }

    /// It is told now, and kept for `status`.
    pub fn remark(&mut self, remark: String, tell: Tell<'_>) {
        emit(tell, [Diagnostic::warning(&remark)]);
        self.remarks.push(remark);
    }

    /// What the user is told at the end. jobtile's own failures have been told in full where they arose.
    pub fn report(&self) -> Option<Diagnostic> {
        let is_news = self.cause != Cause::Jobtile
            && self.signal != Some(libc::SIGPIPE)
            && self.signal != Some(signals::SIGINT);
        self.reason
            .as_ref()
            .filter(|_| is_news)
            .map(Diagnostic::error)
    }
}
