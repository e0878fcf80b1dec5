//! Reaches a cluster through ssh. A copy of jobtile on its login node answers one call for each
//! connection.
//!
//! The machine that submits is the client, and the login node is the remote side. The remote side
//! keeps a store of its own, with the same ids as the client's. The client's store keeps only where
//! each job is, and its last state.

pub mod archive;
pub mod mirror;
mod ssh;
pub mod staging;

use std::path::PathBuf;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_runtime::error::ErrorKind;
use jobtile_runtime::records::client_files::ClientFiles;
use jobtile_runtime::records::credentials::Credentials;
use jobtile_runtime::records::manifest::JobManifest;
use jobtile_runtime::records::plan::StoredPlan;
use jobtile_schedulers::submission::Control;
use serde::{Deserialize, Serialize};

pub use self::ssh::{Outcome, SshConnection};
use crate::api::id::JobId;
use crate::api::poll::{Detail, PollFailure};
use crate::api::status::Status;

/// The line that separates the answer from whatever a login shell prints before it.
pub const GREETING: &str = "jobtile answers";

/// A call from the client to the remote side.
///
/// Both ends are the same binary, so neither the calls nor their answers are a stored format.
#[derive(Serialize, Deserialize)]
pub enum Rpc {
    /// Describes the cluster by asking this scheduler, or else the one that is set up there.
    Discover(Option<SchedulerName>),
    /// Makes the copy of the client's directory ready for its new files. The size limit does not
    /// hold for the given paths.
    Prepare(mirror::Mirror, Vec<PathBuf>),
    /// Makes a directory for staged files in this shared directory.
    MakeInbox(Option<String>),
    /// Unpacks entries into this directory. The files' bytes follow the call.
    Receive(PathBuf, Vec<archive::Entry>),
    /// Stores a job and hands it to the scheduler.
    Submit {
        /// The id that the client has chosen.
        id: JobId,
        /// The job and its cluster.
        manifest: Box<JobManifest>,
        /// The state of the hosts when the client planned the job.
        load: Load,
        /// The copy of the directory that the job is submitted from, if there is one.
        directory: Option<PathBuf>,
        /// Where the job's staged files are, if it has any.
        client_files: Option<ClientFiles>,
        /// The job's secrets, which the manifest does not hold.
        credentials: Option<Credentials>,
    },
    /// Submits a job that has ended once more, as a new job.
    Resubmit {
        /// The id that the client has chosen for the new job.
        id: JobId,
        /// The job that has ended.
        old: JobId,
        /// The changes to its keys.
        set: Vec<String>,
        /// The copy of the directory that the job is submitted from, if there is one.
        directory: Option<PathBuf>,
        /// Where the job's staged files are, if it has any.
        client_files: Option<ClientFiles>,
    },
    /// Reports on the job with this id, which may be the scheduler's.
    Report(String),
    /// Finds the command that gives a job the time or the memory that it has lacked.
    Cure(JobId),
    /// Finds the states of jobs.
    Status {
        /// The jobs to report on.
        ids: Vec<JobId>,
        /// Which optional parts of a status are wanted.
        detail: Detail,
        /// The jobs that must be refused from now on if they have not arrived yet.
        overdue: Vec<JobId>,
    },
    /// Cancels, holds or releases a job.
    Control(JobId, Control),
    /// Sends a job's output.
    Logs {
        /// The job whose output is wanted.
        id: JobId,
        /// Whether to go on until the job ends.
        follow: bool,
    },
    /// Lists the staged outputs of a job and its members.
    ListOutputs(JobId),
    /// Sends the bytes of these staged outputs, one after another.
    Fetch(Vec<staging::ListedOutput>),
    /// Removes the staged outputs in these directories, which the client now has.
    Fetched(Vec<PathBuf>),
    /// Sends the plan that a job ran with.
    Plan(JobId),
    /// Removes these jobs from the remote store.
    Clean(Vec<String>),
}

/// What a scheduler says of its hosts just now, which no cluster file holds.
#[derive(Serialize, Deserialize)]
pub struct Load {
    /// The hosts that cannot be used.
    pub down: HostList,
    /// The hosts that other jobs are using.
    pub busy: HostList,
}

/// The answer to [`Rpc::Discover`].
#[derive(Serialize, Deserialize)]
pub struct Discovered {
    /// The cluster, as the table of a cluster file.
    pub cluster: serde_json::Value,
    /// The state of its hosts.
    pub load: Load,
}

/// The answer to [`Rpc::Submit`] and [`Rpc::Resubmit`].
#[derive(Serialize, Deserialize)]
pub enum Submitted {
    /// The remote store has the job.
    Taken,
    /// A copy of the client's store has given the id to another job. The value is the greatest
    /// number in the remote store.
    IdInUse(u64),
}

/// The answer to [`Rpc::Status`].
#[derive(Serialize, Deserialize)]
pub struct Polled {
    /// One status for each id, in their order. It is `None` for a job that has not arrived.
    pub statuses: Vec<Option<Status>>,
    /// The queries to the scheduler that failed.
    pub failures: Vec<PollFailure>,
}

/// The answer to [`Rpc::Plan`].
#[derive(Serialize, Deserialize)]
pub struct Planned {
    /// The plan that the job ran with.
    pub plan: StoredPlan,
    /// The notes that are shown with the plan.
    pub remarks: Vec<Diagnostic>,
}

/// One line of an answer. The last is `Done` or `Failed`.
#[derive(Serialize, Deserialize)]
pub enum Frame {
    /// Warnings and notes for the user.
    Messages(Vec<Diagnostic>),
    /// Raw bytes follow this line.
    Output {
        /// Whether they are for the standard output, and not the standard error.
        is_stdout: bool,
        /// How many bytes follow.
        bytes: u64,
    },
    /// The call has succeeded with this value.
    Done(serde_json::Value),
    /// The call has failed.
    Failed {
        /// The kind of the error.
        kind: ErrorKind,
        /// The error's messages.
        messages: Vec<Diagnostic>,
        /// Whether the job of a submission exists all the same.
        is_stored: bool,
    },
}
