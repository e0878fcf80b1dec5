//! The files of a stored job. Each is written whole, and a job's state is worked out from which of them exist.

use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::fields::Fields;
use jobtile_core::job::{Draft, Sweep};
use jobtile_formats::scheduler::ClusterIdentity;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::environment::Environment;
use super::sweep::Members;
use super::{State, Status};
use crate::error::Result;
use crate::job::Job;
use crate::run::ending::Ending;
use crate::run::order::{self, Order};
use crate::system::files::{self, Keep};

/// Seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs())
}

pub trait Event: Serialize + DeserializeOwned {
    const FILE: &str;
    /// Whether the job itself writes or reads it, so that it lives in the folder that the nodes see.
    const IS_SHARED: bool;

    fn load(folder: &Path) -> Result<Option<Self>> {
        files::load(&folder.join(Self::FILE))
    }

    fn save(&self, folder: &Path) -> Result<()> {
        files::save(&folder.join(Self::FILE), self, Keep::ForGood)
    }
}

macro_rules! events {
    ($($type:ty: $file:literal, shared = $shared:literal;)*) => {$(
        impl Event for $type {
            const FILE: &str = $file;
            const IS_SHARED: bool = $shared;
        }
    )*};
}

events! {
    Intent: "job.json", shared = false;
    Accepted: "accepted.json", shared = false;
    Seen: "seen.json", shared = false;
    Heard: "heard.json", shared = false;
    Prelude: "prelude.json", shared = true;
    Credentials: "credentials.json", shared = true;
    Environment: "environment.json", shared = true;
    Cancelled: "cancelled.json", shared = true;
    Started: "started.json", shared = true;
    Logs: "logs.json", shared = true;
    Ending: "end.json", shared = true;
    Verdict: "verdict.json", shared = true;
}

/// Stored before the scheduler is called, so that no crash can lose a job that it has taken.
#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    pub name: String,
    pub scheduler: SchedulerName,
    pub token: String,
    pub created: u64,
    pub submit_host: String,
    /// The job's folder that the nodes see.
    pub work: PathBuf,
    /// What `work` was when the job was submitted, if the store has been moved or copied since.
    #[serde(skip)]
    pub moved_from: Option<PathBuf>,
    /// The job's folder in the store that submitted it, of which this one may be a copy.
    #[serde(default)]
    pub first_folder: Option<PathBuf>,
    #[serde(default)]
    pub cluster: Option<ClusterIdentity>,
    pub requeue: bool,
    /// It waits for other jobs, which a scheduler may show as a hold.
    pub has_dependencies: bool,
    #[serde(default)]
    pub members: Option<Members>,
    /// Set for a user's script that is sent as it stands.
    #[serde(default)]
    pub own_script: Option<super::unchanged::OwnScript>,
    /// Set if another machine's store keeps the job, which leaves only its name and age to count here.
    #[serde(default)]
    pub far: Option<Far>,
}

impl Intent {
    /// Of a single job that is submitted here and now, and waits for no other.
    pub fn new(name: &str, scheduler: SchedulerName, work: PathBuf) -> Self {
        let (token, submit_host) = (super::token(), crate::system::machine::hostname());
        let (requeue, has_dependencies, members, own_script, far) = Default::default();
        Self {
            name: name.into(),
            scheduler,
            token,
            created: now(),
            submit_host,
            work,
            moved_from: None,
            first_folder: None,
            cluster: None,
            requeue,
            has_dependencies,
            members,
            own_script,
            far,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Far {
    pub host: String,
    /// The greatest index, if it is a sweep.
    pub members: Option<u32>,
    /// The folder that is copied there, and the cluster's `shared_directory`.
    pub mirrored: Option<(PathBuf, Option<String>)>,
    #[serde(default)]
    pub staged: Option<crate::far::staging::Staged>,
}

/// What the far store last said.
#[derive(Serialize, Deserialize)]
pub struct Heard {
    pub status: Status,
}

#[derive(Serialize, Deserialize)]
pub struct Accepted {
    pub native_id: String,
}

/// What the scheduler last said.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub state: State,
    pub reason: Option<String>,
    /// When the scheduler first had no word of the job.
    pub missing_since: Option<u64>,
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

/// The passwords of the job's transfers. Only its owner can read the file, and it is removed when the job has ended.
#[derive(Serialize, Deserialize)]
pub struct Credentials {
    pub of: std::collections::BTreeMap<String, String>,
    /// The job's sweep, if its values hold any.
    #[serde(default)]
    pub sweep: Option<serde_json::Value>,
}

impl Credentials {
    pub fn of_job(draft: &Draft) -> Option<Self> {
        let sweep = draft
            .sweep_with_passwords
            .as_ref()
            .map(|item| serde_json::json!(item.value));
        (sweep.is_some() || !draft.credentials.is_empty()).then(|| Self {
            of: draft.credentials.clone(),
            sweep,
        })
    }

    /// Leaves them for the process on the other side of bash, whose commands may use the sweep's values.
    pub fn leave_in(folder: &Path, draft: &Draft) -> Result<()> {
        Self::of_job(draft)
            .filter(|own| own.sweep.is_some())
            .map_or(Ok(()), |own| own.save(folder))
    }

    pub fn take_from(folder: &Path) -> Result<Option<Self>> {
        let left = Self::load(folder);
        let _ = std::fs::remove_file(folder.join(Self::FILE));
        left
    }

    /// The order's job, with its passwords.
    pub fn restore(stored: Option<Self>, order: &Order) -> Result<Job> {
        let (of, sweep) = stored
            .map(|stored| (stored.of, stored.sweep))
            .unwrap_or_default();
        let mut job = order.job()?;
        if let Some(sweep) = sweep {
            let written = serde_json::json!({ "sweep": sweep });
            let table = order::table("the job's sweep", &written)?;
            job.model.sweep =
                Fields::new(&table, &mut Diagnostics::default()).within("sweep", Sweep::read);
            job.model.draft.sweep_with_passwords = table.get("sweep").cloned();
        }
        job.model.draft.credentials = of;
        Ok(job)
    }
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
#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub state: State,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}
