//! The files of a stored job that its nodes write or read. Each is written whole, and put in place by rename.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use jobtile_core::hostlist::HostList;
use jobtile_schedulers::submission::NativeAllocation;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::environment::Environment;
use super::exit::{Cause, ExitRecord};
use super::sweep::Members;
use crate::error::Result;
use crate::os::files::{self, Durability};
use crate::os::machine;
use crate::os::world::seconds;

/// The time in seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs())
}

/// A value that has a file of its own in a job's directory.
pub trait Record: Serialize + DeserializeOwned {
    /// The name of the file.
    const FILE: &str;
    /// Whether the job itself writes or reads it, so that it lives in the directory that the nodes see.
    const IS_SHARED: bool;

    /// Reads the record from a directory. Returns `None` if it is not there.
    fn load(directory: &Path) -> Result<Option<Self>> {
        files::load(&directory.join(Self::FILE))
    }

    /// Writes the record to a directory, so that it survives a crash of the machine.
    fn save(&self, directory: &Path) -> Result<()> {
        files::save(&directory.join(Self::FILE), self, Durability::Synced)
    }
}

/// A job that must have ended before another one runs.
#[derive(Serialize, Deserialize)]
pub struct Dependency {
    /// The job's id.
    pub id: String,
    /// The job's directory that the nodes see, which holds its end.
    pub work: PathBuf,
    /// The directory of the whole job, which differs for a member of a sweep.
    pub root: PathBuf,
    /// Whether the job must have succeeded, and not merely ended.
    pub must_succeed: bool,
}

/// What the job does before it runs.
#[derive(Serialize, Deserialize)]
pub struct Prelude {
    /// The jobs that this one comes after.
    pub dependencies: Vec<Dependency>,
    /// The submitter's values of the variables that schedulers reset or strip.
    pub variables: Vec<(String, String)>,
    /// The members, if the job is a sweep.
    #[serde(default)]
    pub members: Option<Members>,
    /// Whether the submitter's other variables are stored too, as an [`Environment`].
    #[serde(default)]
    pub has_environment: bool,
}

/// The record that a user has cancelled the job.
#[derive(Serialize, Deserialize)]
pub struct Cancelled {
    /// The time, in seconds since 1970.
    pub at: u64,
}

/// The record that a running job has seen that it is cancelled, and is ending its ranks.
#[derive(Serialize, Deserialize)]
pub struct Stopping {
    /// The time, in seconds since 1970.
    pub at: u64,
}

/// The record that a job without a scheduler waits for its turn.
#[derive(Serialize, Deserialize)]
pub struct Waiting {
    /// What it waits for.
    pub reason: String,
}

/// How the shell of a user's own script has ended. The scheduler may still be copying its logs.
#[derive(Serialize, Deserialize)]
pub struct ScriptExit(pub ExitRecord);

/// The record that the job has started on its first host.
#[derive(Serialize, Deserialize)]
pub struct Started {
    /// The scheduler's id for the job.
    pub native_id: String,
    /// The time, in seconds since 1970.
    pub at: u64,
    /// The hosts that it was given.
    #[serde(default)]
    pub hosts: HostList,
}

impl Started {
    /// The record of a job that starts now, in this allocation or else in this process.
    pub fn now(allocation: Option<NativeAllocation>) -> Self {
        let Some(allocation) = allocation else {
            return Self {
                native_id: std::process::id().to_string(),
                at: now(),
                hosts: [machine::hostname()].into_iter().collect(),
            };
        };
        Self {
            hosts: allocation.hosts.iter().map(|slots| &slots.host).collect(),
            native_id: allocation.native_id,
            at: now(),
        }
    }
}

/// Where the job's output goes.
#[derive(Serialize, Deserialize)]
pub struct Logs {
    /// The file of its standard output.
    pub stdout: PathBuf,
    /// The file of its standard error.
    pub stderr: PathBuf,
}

/// The final state of a job that could not say so itself, kept because schedulers forget.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FinalState {
    /// The state that the job ended in.
    pub state: State,
    /// A sentence for the user that says why.
    pub reason: Option<String>,
    /// The program's exit code, if it exited by itself.
    pub exit_code: Option<i32>,
    /// The signal that ended the program, if one did.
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

impl Record for Stopping {
    const FILE: &str = "stopping.json";
    const IS_SHARED: bool = true;
}

impl Record for Waiting {
    const FILE: &str = "waiting.json";
    const IS_SHARED: bool = true;
}

impl Record for ScriptExit {
    const FILE: &str = "script-end.json";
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
    /// A final state with neither an exit code nor a signal.
    pub fn of(state: State, reason: impl Into<Option<String>>) -> Self {
        Self {
            state,
            reason: reason.into(),
            exit_code: None,
            signal: None,
        }
    }

    /// Adds remarks to the reason.
    pub fn with_remarks(mut self, remarks: Vec<String>) -> Self {
        let mut sentences = Vec::from_iter(self.reason.take());
        sentences.extend(remarks);
        if !sentences.is_empty() {
            self.reason = Some(sentences.join("; "));
        }
        self
    }
}

impl From<ExitRecord> for FinalState {
    fn from(record: ExitRecord) -> Self {
        let ExitRecord {
            cause,
            code,
            signal,
            reason,
            ..
        } = record;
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

/// How many seconds a job may be in neither the queue nor the accounts, with no record, before it is lost.
pub fn grace() -> u64 {
    seconds("JOBTILE_GRACE", 90).as_secs()
}

/// Records where the job's output goes.
pub fn note_logs(work: &Path, stdout: PathBuf, stderr: PathBuf) -> Result<()> {
    Logs { stdout, stderr }.save(work)
}

/// Whether the job has been cancelled or, for a member of a sweep, the whole sweep has.
pub fn is_cancelled(work: &Path) -> bool {
    work.ancestors().take(3).any(has_now::<Cancelled>)
}

/// Whether a directory holds a record. Opening the directory makes NFS ask its server, where it would otherwise remember
/// for up to a minute that the file was missing.
pub fn has_now<R: Record>(directory: &Path) -> bool {
    let _ = std::fs::File::open(directory);
    directory.join(R::FILE).exists()
}
