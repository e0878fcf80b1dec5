//! A job as it is handed from one jobtile process to another: from `submit` to the batch job, or across bash.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use jobtile_core::cluster;
use jobtile_core::diagnostic::{Diagnostics, Source};
use jobtile_core::job::Draft;
use jobtile_core::value::Table;
use jobtile_formats::syntax::json;
use jobtile_schedulers::request::AllocationTerms;
use serde::{Deserialize, Serialize};

use super::client_files::ClientFiles;
use crate::error::{Error, Result};
use crate::job::ResolvedJob;
use crate::os::files;
use crate::transfer::Unfinished;

pub const FILE: &str = "order.json";
/// Names the folder of the run whose `script` we are in.
pub const VARIABLE: &str = "JOBTILE_SCRIPT_RUN";

/// What surrounds a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunContext {
    /// Relative paths start here.
    pub directory: PathBuf,
    pub job_id: Option<String>,
    /// The folder of a stored job, which keeps its logs and its plans.
    #[serde(rename = "job_folder")]
    pub job_directory: Option<PathBuf>,
    pub terms: AllocationTerms,
    /// Which member of a sweep this is.
    pub index: Option<u32>,
    /// Use this machine, even inside a batch job.
    pub is_local: bool,
    #[serde(rename = "laptop")]
    pub client_files: Option<ClientFiles>,
    /// Where the script around this run has its steps recorded.
    pub recording: Option<PathBuf>,
    /// It is the `resubmit` of a job, whose staged files may still be there.
    pub is_sent_again: bool,
    /// What earlier attempts of that job have left at its targets.
    pub unfinished: Unfinished,
    /// The submitter's variables that have come past the scheduler, which therefore hands them to no other host.
    pub submitted_variables: Vec<String>,
    /// The run that hands over shows its commands.
    pub is_verbose: bool,
    /// An earlier attempt of the job has written logs.
    #[serde(skip)]
    pub is_repeat: bool,
    #[serde(skip)]
    pub is_nested: bool,
    /// `setup` has run, and has changed to the job's folder.
    #[serde(skip)]
    pub is_set_up: bool,
}

impl RunContext {
    pub fn new(is_local: bool) -> Result<Self> {
        Ok(Self {
            directory: files::absolute(".")?,
            is_local,
            ..Self::default()
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct JobManifest {
    /// In the keys of the job file and the cluster file, whose meaning every release keeps.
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
    #[serde(rename = "setting")]
    pub context: RunContext,
}

pub fn table(name: &str, value: &serde_json::Value) -> Result<Table> {
    json::read(&Source::new(name, format!("{value:#}"))).map_err(Error::system)
}

impl JobManifest {
    pub fn new(job: &ResolvedJob, cluster: &cluster::Cluster, context: RunContext) -> Self {
        let (exact_command, cluster) = (
            job.exact_command.clone(),
            serde_json::json!(cluster.to_table()),
        );
        Self {
            job: serde_json::json!(job.model.draft.table),
            cluster,
            exact_command,
            waived: job.waived.clone(),
            user_script: None,
            context,
        }
    }

    pub fn around_us() -> Result<Option<Self>> {
        std::env::var_os(VARIABLE).map_or(Ok(None), |folder| {
            files::load(&Path::new(&folder).join(FILE))
        })
    }

    pub fn cluster(&self) -> Result<cluster::Cluster> {
        let table = table("the job's cluster", &self.cluster)?;
        crate::cluster::from_table(&table, Path::new(""), Diagnostics::default())
    }

    pub fn draft(&self) -> Result<Draft> {
        table("the job", &self.job).map(Draft::from)
    }

    /// Its warnings were shown when it was first read.
    pub fn job(&self) -> Result<ResolvedJob> {
        let job = ResolvedJob::read_again(self.draft()?, self.cluster()?)?;
        Ok(ResolvedJob {
            exact_command: self.exact_command.clone(),
            waived: self.waived.clone(),
            ..job
        })
    }
}
