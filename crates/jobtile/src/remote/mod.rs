//! A cluster that is reached through ssh. A copy of jobtile on its login node answers one call for each connection.
//!
//! That copy keeps a store of its own, with the same ids as ours. Ours keeps only where each job is, and its last state.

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

/// Comes before the answer, and so after whatever a login shell prints.
pub const GREETING: &str = "jobtile answers";

/// Both ends are the same binary, so none of this is a stored format.
#[derive(Serialize, Deserialize)]
pub enum Rpc {
    Discover(Option<SchedulerName>),
    /// Makes a copy of the laptop's folder ready for its new files. The paths are those that no limit holds for.
    Prepare(mirror::Mirror, Vec<PathBuf>),
    /// Makes a folder for staged files in this shared directory.
    MakeInbox(Option<String>),
    /// The files' bytes follow the call.
    Receive(PathBuf, Vec<archive::Entry>),
    Submit {
        id: JobId,
        manifest: Box<JobManifest>,
        load: Load,
        directory: Option<PathBuf>,
        client_files: Option<ClientFiles>,
        credentials: Option<Credentials>,
    },
    Resubmit {
        id: JobId,
        old: JobId,
        directory: Option<PathBuf>,
        client_files: Option<ClientFiles>,
    },
    /// The `overdue` must never arrive if they have not yet.
    Status {
        ids: Vec<JobId>,
        detail: Detail,
        overdue: Vec<JobId>,
    },
    Control(JobId, Control),
    Logs {
        id: JobId,
        follow: bool,
    },
    ListOutputs(JobId),
    /// The answer holds their bytes.
    Fetch(Vec<staging::Waiting>),
    /// These parcels can go.
    Fetched(Vec<PathBuf>),
    Plan(JobId),
    Clean(Vec<String>),
}

/// What a scheduler says of its hosts just now, which no cluster file holds.
#[derive(Serialize, Deserialize)]
pub struct Load {
    pub down: HostList,
    pub busy: HostList,
}

#[derive(Serialize, Deserialize)]
pub struct Discovered {
    pub cluster: serde_json::Value,
    pub load: Load,
}

#[derive(Serialize, Deserialize)]
pub enum Submitted {
    Taken,
    /// A copy of our store has given the id to a job of its own. This is the greatest number there.
    IdInUse(u64),
}

#[derive(Serialize, Deserialize)]
pub struct Surveyed {
    /// Nothing for a job that has not arrived.
    pub statuses: Vec<Option<Status>>,
    pub failures: Vec<PollFailure>,
}

#[derive(Serialize, Deserialize)]
pub struct Planned {
    pub plan: StoredPlan,
    pub remarks: Vec<Diagnostic>,
}

/// A line of the answer.
#[derive(Serialize, Deserialize)]
pub enum Frame {
    Said(Vec<Diagnostic>),
    /// So many bytes of a log follow.
    Output {
        is_stdout: bool,
        bytes: u64,
    },
    Done(serde_json::Value),
    /// `is_stored` tells whether the job of a submission exists all the same.
    Failed {
        kind: ErrorKind,
        messages: Vec<Diagnostic>,
        is_stored: bool,
    },
}
