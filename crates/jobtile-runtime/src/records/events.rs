//! The files of a stored job that its nodes write or read. Each is written whole, and put in place by rename.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::environment::Environment;
use super::exit::{Cause, ExitRecord};
use super::sweep::Members;
use crate::error::Result;
use crate::os::files::{self, Durability};
use crate::os::world::seconds;

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs())
}

pub trait Record: Serialize + DeserializeOwned {
    const FILE: &str;
    /// Whether the job itself writes or reads it, so that it lives in the folder that the nodes see.
    const IS_SHARED: bool;

    fn load(folder: &Path) -> Result<Option<Self>> {
        files::load(&folder.join(Self::FILE))
    }

    fn save(&self, folder: &Path) -> Result<()> {
        files::save(&folder.join(Self::FILE), self, Durability::Synced)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Dependency {
    pub id: String,
    pub work: PathBuf,
    /// The folder of the whole job, which differs for a member of a sweep.
    pub root: PathBuf,
    pub must_succeed: bool,
}

/// What the job does before it runs.
#[derive(Serialize, Deserialize)]
pub struct Prelude {
    pub dependencies: Vec<Dependency>,
    /// The submitter's, for the variables that schedulers reset or strip.
    pub variables: Vec<(String, String)>,
    #[serde(default)]
    pub members: Option<Members>,
    /// The others are in a file of their own too.
    #[serde(default)]
    pub has_environment: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Cancelled {
    pub at: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Started {
    pub native_id: String,
    pub at: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Logs {
    pub stdout: PathBuf,
    pub stderr: PathBuf,
}

/// The final state of a job that could not say so itself, kept because schedulers forget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FinalState {
    pub state: State,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

impl Record for Prelude {
    const FILE: &str = "prelude.json";
    const IS_SHARED: bool = true;
}

impl Record for Environment {
    const FILE: &str = "environment.json";
    const IS_SHARED: bool = true;
}

impl Record for Cancelled {
    const FILE: &str = "cancelled.json";
    const IS_SHARED: bool = true;
}

impl Record for Started {
    const FILE: &str = "started.json";
    const IS_SHARED: bool = true;
}

impl Record for Logs {
    const FILE: &str = "logs.json";
    const IS_SHARED: bool = true;
}

impl Record for ExitRecord {
    const FILE: &str = "end.json";
    const IS_SHARED: bool = true;
}

impl Record for FinalState {
    const FILE: &str = "verdict.json";
    const IS_SHARED: bool = true;
}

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

impl FinalState {
    pub fn of(state: State, reason: impl Into<Option<String>>) -> Self {
        Self {
            state,
            reason: reason.into(),
            exit_code: None,
            signal: None,
        }
    }

    pub fn with_remarks(self, remarks: Vec<String>) -> Self {
        let all: Vec<String> = self.reason.into_iter().chain(remarks).collect();
        Self {
            reason: (!all.is_empty()).then(|| all.join("; ")),
            ..self
        }
    }
}

impl From<ExitRecord> for FinalState {
    fn from(
        ExitRecord {
            cause,
            code,
            signal,
            reason,
            ..
        }: ExitRecord,
    ) -> Self {
        match cause {
            Cause::TimeLimit => Self::of(State::Timeout, reason),
            Cause::Dependency => Self::of(State::Cancelled, reason),
            Cause::Jobtile => Self::of(State::Failed, reason),
            // It may have saved its work and left, which is not to have finished it.
            Cause::Interrupted if code == 0 => Self::of(
                State::Cancelled,
                Some("it was told to end from outside, and did".into()),
            ),
            Cause::Program | Cause::Interrupted => {
                let state = if code == 0 {
                    State::Succeeded
                } else {
                    State::Failed
                };
                Self {
                    state,
                    reason,
                    exit_code: signal.is_none().then_some(code),
                    signal,
                }
            }
        }
    }
}

/// How long a job may be in neither the queue nor the accounts, with no record, before it is lost.
pub fn grace() -> u64 {
    seconds("JOBTILE_GRACE", 90).as_secs()
}

pub fn note_logs(work: &Path, stdout: PathBuf, stderr: PathBuf) -> Result<()> {
    Logs { stdout, stderr }.save(work)
}

/// For a member of a sweep, the whole may have been.
pub fn is_cancelled(work: &Path) -> bool {
    work.ancestors()
        .take(3)
        .any(|folder| folder.join(Cancelled::FILE).exists())
}
