//! A job as it is handed from one jobtile process to another: from `submit` to the batch job, or across bash.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jobtile_core::cluster;
use jobtile_core::diagnostic::{Diagnostics, Source};
use jobtile_core::job::Draft;
use jobtile_core::job::RecordSize;
use jobtile_core::value::Table;
use jobtile_formats::syntax::json;
use jobtile_schedulers::request::AllocationTerms;
use serde::{Deserialize, Serialize};

use super::client_files::ClientFiles;
use super::portion::Portion;
use crate::cluster::from_table;
use crate::error::{Error, Result};
use crate::job::ResolvedJob;
use crate::os::files;
use crate::transfer::Unfinished;

/// The file that holds a [`JobManifest`].
pub const FILE: &str = "order.json";
/// The variable that names the directory of the run whose `script` this process is in.
pub const VARIABLE: &str = "JOBTILE_SCRIPT_RUN";

/// What a run needs to know beyond its job: where it starts, and what it is a part of.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunContext {
    /// Relative paths start here.
    pub directory: PathBuf,
    /// The id of the stored job that the run belongs to.
    pub job_id: Option<String>,
    /// The directory of a stored job, which keeps its logs and its plans.
    #[serde(rename = "job_folder")]
    pub job_directory: Option<PathBuf>,
    /// The terms on which the job's allocation was asked for.
    pub terms: AllocationTerms,
    /// Which member of a sweep this is.
    pub index: Option<u32>,
    /// Whether the run uses only this machine, even inside a batch job.
    pub is_local: bool,
    /// The client's files, if the job was submitted through ssh.
    #[serde(rename = "laptop")]
    pub client_files: Option<ClientFiles>,
    /// Where the script around this run has its steps recorded.
    pub recording: Option<PathBuf>,
    /// How much each of their ranks may write there.
    pub record_size: Option<RecordSize>,
    /// It is the `resubmit` of a job, whose staged files may still be there.
    pub is_sent_again: bool,
    /// What earlier attempts of that job have left at its targets.
    pub unfinished: Unfinished,
    /// The submitter's variables that have come past the scheduler, which therefore hands them to no other host.
    pub submitted_variables: Vec<String>,
    /// The run that hands over shows its commands.
    pub is_verbose: bool,
    /// The part of the allocation that a packed member has, if that is on other hosts too. Its steps divide it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub part: Vec<Portion>,
    /// What tells the allocation from others, for a packed member that has only its own host of it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub allocation_id: String,
    /// The run is a member of a packed sweep, whose output goes where its supervisor's does unless it names logs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_packed: bool,
    /// That sweep was started by `jobtile run`, which shows its members' output, and whose program other hosts may not see.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_in_foreground: bool,
    /// Where the directories of a stored job's runs go, if not into its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_directory: Option<PathBuf>,
    /// The time limit that was worked out for the allocation of a packed sweep that states none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pack_seconds: Option<u64>,
    /// How many nodes that allocation has, which is less than `pack` says if few members were left to send again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pack_nodes: Option<u32>,
    /// An earlier attempt of the job has written logs.
    #[serde(skip)]
    pub is_repeat: bool,
    /// Whether the run was started from inside another run.
    #[serde(skip)]
    pub is_nested: bool,
    /// `setup` has run, and has changed to the job's directory.
    #[serde(skip)]
    pub is_set_up: bool,
}

impl RunContext {
    /// The context of a run that starts in the current directory, and is a part of nothing.
    pub fn new(is_local: bool) -> Result<Self> {
        Ok(Self {
            directory: files::absolute(".")?,
            is_local,
            ..Self::default()
        })
    }
}

/// A job with its cluster and its context, in the form in which it is written to disk.
#[derive(Serialize, Deserialize)]
pub struct JobManifest {
    /// The job and the cluster are kept in the keys of their files, whose meaning every release keeps.
    job: serde_json::Value,
    cluster: serde_json::Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    exact_command: Vec<OsString>,
    #[serde(default)]
    waived: Vec<String>,
    /// The name and the text of a batch script that is sent as it stands.
    #[serde(
        default,
        rename = "own_script",
        skip_serializing_if = "Option::is_none"
    )]
    pub user_script: Option<(String, String)>,
    /// What the run needs to know beyond its job.
    #[serde(rename = "setting")]
    pub context: RunContext,
}

/// Reads stored JSON as a table of keys. `name` stands for the file in messages.
pub fn table(name: &str, value: &serde_json::Value) -> Result<Table> {
    json::read(&Source::new(name, format!("{value:#}"))).map_err(Error::system)
}

impl JobManifest {
    /// The manifest of a job that is to run on `cluster`.
    pub fn new(job: &ResolvedJob, cluster: &cluster::Cluster, context: RunContext) -> Self {
        Self {
            job: serde_json::json!(job.model.draft.table),
            cluster: serde_json::json!(cluster.to_table()),
            exact_command: job.exact_command.clone(),
            waived: job.waived.clone(),
            user_script: None,
            context,
        }
    }

    /// The manifest of the run whose `script` this process is in, if it is in one.
    pub fn of_enclosing_job() -> Result<Option<Self>> {
        match std::env::var_os(VARIABLE) {
            Some(directory) => files::load(&Path::new(&directory).join(FILE)),
            None => Ok(None),
        }
    }

    /// Reads the cluster again from its keys.
    pub fn cluster(&self) -> Result<cluster::Cluster> {
        let table = table("the job's cluster", &self.cluster)?;
        from_table(&table, Path::new(""), Diagnostics::default())
    }

    /// Reads the job's keys, without giving them their meaning.
    pub fn draft(&self) -> Result<Draft> {
        table("the job", &self.job).map(Draft::from)
    }

    /// Reads the job again. Its warnings were shown when it was first read, and are not repeated.
    pub fn job(&self) -> Result<ResolvedJob> {
        let job = ResolvedJob::read_again(self.draft()?, self.cluster()?)?;
        Ok(ResolvedJob {
            exact_command: self.exact_command.clone(),
            waived: self.waived.clone(),
            ..job
        })
    }
}
