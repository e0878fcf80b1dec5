//! The files of a stored job that only the submitting side reads and writes. Those that the job's nodes see are in
//! [`jobtile_runtime::records`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jobtile_core::cluster::SchedulerName;
use jobtile_runtime::os::digest::token;
use jobtile_runtime::os::machine;
use jobtile_runtime::records::events::{FinalState, Record, State, now};
use jobtile_runtime::records::home::Home;
use jobtile_runtime::records::sweep::Members;
use jobtile_schedulers::submission::ClusterIdentity;
use serde::{Deserialize, Serialize};

use crate::api::id::JobId;
use crate::api::status::Status;
use crate::remote::staging::StagedFiles;

/// What was submitted. It is stored before the scheduler is called, so that no crash can lose a job that it has taken.
#[derive(Clone, Serialize, Deserialize)]
pub struct SubmitRecord {
    /// The job's name.
    pub name: String,
    /// The scheduler that it was sent to.
    pub scheduler: SchedulerName,
    /// A random word that the scheduler keeps with the job, and by which the job can be found there.
    pub token: String,
    /// When it was submitted, in seconds since 1970.
    pub created: u64,
    /// The host that it was submitted on.
    pub submit_host: String,
    /// The job's directory that the nodes see.
    pub work: PathBuf,
    /// What `work` was when the job was submitted, if the store has been moved or copied since.
    #[serde(skip)]
    pub moved_from: Option<PathBuf>,
    /// The job's directory in the store that submitted it, of which this one may be a copy.
    #[serde(default, rename = "first_folder")]
    pub first_directory: Option<PathBuf>,
    /// The cluster that has the job, if its scheduler could say.
    #[serde(default)]
    pub cluster: Option<ClusterIdentity>,
    /// The scheduler may start it again under the same id.
    pub requeue: bool,
    /// It waits for other jobs, which a scheduler may show as a hold.
    pub has_dependencies: bool,
    /// The members, if it is a sweep.
    #[serde(default)]
    pub members: Option<Members>,
    /// It is a sweep that `jobtile run` has started inside another's allocation, which goes on without it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_step: bool,
    /// Set for a user's script that is sent as it stands.
    #[serde(default, rename = "own_script")]
    pub user_script: Option<UserScript>,
    /// Set if another machine's store keeps the job, which leaves only its name and age to count here.
    #[serde(default, rename = "far")]
    pub remote: Option<RemoteJob>,
}

impl SubmitRecord {
    /// The record of a single job that is submitted here and now, and waits for no other.
    pub fn new(name: &str, scheduler: SchedulerName, work: PathBuf) -> Self {
        Self {
            name: name.into(),
            scheduler,
            token: token(),
            created: now(),
            submit_host: machine::hostname(),
            work,
            moved_from: None,
            first_directory: None,
            cluster: None,
            requeue: false,
            has_dependencies: false,
            members: None,
            is_step: false,
            user_script: None,
            remote: None,
        }
    }

    /// Puts the directory that the nodes see under `shared`, unless that is the store itself.
    pub fn place_work(&mut self, id: JobId, shared: &Path, store: &Home) {
        if shared != store.0 {
            self.work = shared.join("jobs").join(format!("{id}-{}", self.token));
        }
    }
}

impl Record for SubmitRecord {
    const FILE: &str = "job.json";
    const IS_SHARED: bool = false;
}

/// What is needed to find the logs of a script that was sent as it stands.
#[derive(Clone, Serialize, Deserialize)]
pub struct UserScript {
    /// Its output and errors where their names are known, with `{{id}}`, `{{number}}`, `{{task}}`, `{{task_id}}` and `{{item}}` to
    /// fill in.
    pub logs: [Option<String>; 2],
    /// The item of each task, as in HTCondor's `queue x in (a, b)`. They are shared, since every member has a copy of
    /// the record.
    #[serde(default, skip_serializing_if = "<[String]>::is_empty")]
    pub items: Arc<[String]>,
}

/// Where a job is that another machine's store keeps.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteJob {
    /// The host as ssh knows it.
    pub host: String,
    /// The greatest index, if it is a sweep.
    pub members: Option<u32>,
    /// The directory that is copied there, and the cluster's `shared_directory`.
    pub mirrored: Option<(PathBuf, Option<String>)>,
    /// The files of this machine that the job stages in or out.
    #[serde(default)]
    pub staged: Option<StagedFiles>,
}

/// What the remote store last said of a job.
#[derive(Serialize, Deserialize)]
pub struct CachedRemoteStatus {
    /// The job's status, without its members.
    pub status: Status,
}

impl Record for CachedRemoteStatus {
    const FILE: &str = "heard.json";
    const IS_SHARED: bool = false;
}

/// The scheduler has taken the job.
#[derive(Serialize, Deserialize)]
pub struct Accepted {
    /// The id that it gave.
    pub native_id: String,
}

impl Record for Accepted {
    const FILE: &str = "accepted.json";
    const IS_SHARED: bool = false;
}

/// What the scheduler last said of a job that had not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastObservation {
    /// The state that followed from it.
    pub state: State,
    /// Why the job waited.
    pub reason: Option<String>,
    /// When the job was first found to have left the queue, in seconds since 1970.
    pub missing_since: Option<u64>,
}

impl Record for LastObservation {
    const FILE: &str = "seen.json";
    const IS_SHARED: bool = false;
}

/// How a packed sweep has ended as a whole. The other records in its directory are those of its allocation.
#[derive(Serialize, Deserialize)]
pub struct SweepEnd(pub FinalState);

impl Record for SweepEnd {
    const FILE: &str = "sweep-end.json";
    const IS_SHARED: bool = false;
}
