//! What the shims are told. Its size follows the kinds of node, not the job's size.

use std::ffi::OsString;
use std::path::PathBuf;

use jobtile_core::idset::IdSet;
use jobtile_core::job::{HostConstraint, Limit, MemoryPolicy};
use jobtile_core::place::{Numbering, Share};
use jobtile_formats::hardware::gpu::Inherited;
use serde::{Deserialize, Serialize};

pub const FILE: &str = "launch.json";

/// What the scheduler named on one node.
#[derive(Default, Serialize, Deserialize)]
pub struct Named {
    /// As (socket, core within it).
    pub cores: Vec<(u32, u32)>,
    pub gpus: Vec<u32>,
    /// The variables of the host that starts the launcher, which is kept from carrying them to the others.
    pub gpu_variables: Option<Inherited>,
}

pub fn named_file(node: u64) -> String {
    format!("named-{node}.json")
}

#[derive(Serialize, Deserialize)]
pub struct RunSpec {
    pub share: Share,
    pub reserved_cpus: IdSet,
    /// The scheduler leaves the reserved CPUs out of a job's mask, so that mask is more exact than the cluster's list.
    pub mask_excludes_reserved: bool,
    /// How many cores the cluster says that such a node has.
    pub cores: u32,
    /// How many GPUs the cluster says that such a node has, for nodes whose PCI devices do not show them.
    pub gpus: u32,
}

#[derive(Serialize, Deserialize)]
pub struct LaunchSpec {
    pub numbering: Numbering,
    pub runs: Vec<RunSpec>,
    pub components: Vec<String>,
    pub commands: Vec<Vec<OsString>>,
    pub directory: PathBuf,
    pub stdin: Option<PathBuf>,
    /// What a remote shell might not carry, such as the exports of `setup`.
    pub carried: Vec<(OsString, OsString)>,
    /// The job's own, which wins over everything else.
    pub environment: Vec<(String, String)>,
    pub job_id: String,
    pub head_host: String,
    pub depth: u16,
    pub is_batch_job: bool,
    /// The ranks are meant to be one MPI world, so one that starts MPI by itself is an error.
    pub expects_one_world: bool,
    pub wants_gpus: bool,
    pub sees_all_gpus: bool,
    pub pin_threads: bool,
    pub memory_policy: MemoryPolicy,
    pub recording: Option<crate::recorder::recording::Recording>,
    pub limits: Vec<(Limit, u64)>,
    /// Each host checks these itself.
    pub demands: Vec<HostConstraint>,
    /// The launcher cannot ring the shims, so they look for signals in the run's folder.
    pub polls_for_signals: bool,
    /// The scheduler sends its notices to what it has started on each host.
    pub gets_notices: bool,
    /// The shims are below a launcher, which passes those notices on.
    pub has_launcher: bool,
}
