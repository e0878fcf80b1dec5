//! What the shims of a run are told. Its size depends on the number of node types, and not on the number of nodes.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use jobtile_core::idset::IdSet;
use jobtile_core::job::{HostConstraint, Limit, MemoryPolicy};
use jobtile_core::place::{Numbering, Share};
use jobtile_formats::hardware::gpu::Inherited;
use serde::{Deserialize, Serialize};

use crate::recorder::recording::Recording;

/// The file in a run's directory that holds its [`LaunchSpec`].
pub const FILE: &str = "launch.json";

/// The cores and GPUs that the scheduler has named for the job on one node.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Named {
    /// The cores, each as a socket and a core within that.
    pub cores: Vec<(u32, u32)>,
    /// The numbers of the GPUs.
    pub gpus: Vec<u32>,
    /// The variables of the host that starts the launcher, which is kept from carrying them to the others.
    pub gpu_variables: Option<Inherited>,
}

/// The file in a run's directory that holds a node's [`Named`].
pub fn named_file(node: u64) -> String {
    format!("named-{node}.json")
}

/// What the shims are told of consecutive nodes that have the same type and the same share of the job.
#[derive(Serialize, Deserialize)]
pub struct RunSpec {
    /// The part of the job that each of these nodes runs.
    pub share: Share,
    /// The CPUs that the cluster keeps from jobs on such a node.
    pub reserved_cpus: IdSet,
    /// The scheduler leaves the reserved CPUs out of a job's mask, so that mask is more exact than the cluster's list.
    pub mask_excludes_reserved: bool,
    /// How many cores the cluster says that such a node has.
    pub cores: u32,
    /// How many GPUs the cluster says that such a node has, for nodes whose PCI devices do not show them.
    pub gpus: u32,
    /// The memory that the ranks of such a node may use together, if it is up to the shims to see to that.
    pub max_memory_bytes: Option<u64>,
}

/// What decides which CPUs and GPUs of a host a run may have.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostTerms {
    /// How many runs this one is nested in.
    pub depth: u16,
    /// Whether the run is inside a scheduler's allocation.
    pub is_batch_job: bool,
    /// What tells that allocation from others. Each may number its GPUs from 0, so they are claimed within it.
    pub allocation_id: String,
    /// Whether the job asks for GPUs.
    pub wants_gpus: bool,
    /// The job asks for no cores of its own, so it runs beside others where none are free.
    pub may_share: bool,
}

/// All that a shim needs to bind and start any rank of the run.
#[derive(Serialize, Deserialize)]
pub struct LaunchSpec {
    /// Which node each rank is on.
    pub numbering: Numbering,
    /// The groups of like nodes, in the plan's order.
    pub runs: Vec<RunSpec>,
    /// The names of the job's components.
    pub components: Vec<String>,
    /// The command of each component.
    pub commands: Vec<Vec<OsString>>,
    /// The directory that the ranks start in.
    pub directory: PathBuf,
    /// The file that rank 0 reads as its standard input.
    pub stdin: Option<PathBuf>,
    /// The variables that a remote shell might not carry, such as the exports of `setup`.
    pub carried: Vec<(OsString, OsString)>,
    /// The job's own variables, which win over all others.
    pub environment: Vec<(String, String)>,
    /// The value of `JOBTILE_JOB_ID`.
    pub job_id: String,
    /// The value of `JOBTILE_HEAD_HOST`.
    pub head_host: String,
    /// What decides which CPUs and GPUs of a host the run may have.
    pub terms: HostTerms,
    /// The ranks are meant to be one MPI world, so one that starts MPI by itself is an error.
    pub expects_one_world: bool,
    /// Whether each rank may also see the GPUs of its host's other ranks.
    pub sees_all_gpus: bool,
    /// Whether OpenMP is told to pin each thread within its rank's mask.
    pub pin_threads: bool,
    /// Which NUMA domains the ranks take memory from.
    pub memory_policy: MemoryPolicy,
    /// The recording that the ranks write to, if the run is recorded.
    pub recording: Option<Recording>,
    /// Whether the shims measure what their ranks use.
    pub is_measured: bool,
    /// The time without progress after which the job is ended.
    pub stall: Option<Duration>,
    /// The limits of each rank, with their amounts.
    pub limits: Vec<(Limit, u64)>,
    /// The constraints that each host checks for itself.
    #[serde(rename = "demands")]
    pub constraints: Vec<HostConstraint>,
    /// The launcher cannot wake the shims with a signal, so they poll for signals in the run's directory.
    pub polls_for_signals: bool,
    /// The scheduler sends its notices to what it has started on each host.
    pub gets_notices: bool,
    /// The shims are below a launcher, which passes those notices on.
    pub has_launcher: bool,
}
