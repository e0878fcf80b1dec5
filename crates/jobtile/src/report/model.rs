//! The parts of a report. They are its JSON too.

use jobtile_runtime::records::events::State;
use jobtile_runtime::records::plan::StoredPlan;
use serde::{Deserialize, Serialize};

/// Keys of a job with new values, as `--set` takes them. An empty string removes a key.
pub type Change = serde_json::Map<String, serde_json::Value>;

/// What a job has used and wasted. Whatever is not known is `None` or empty, and `notes` says why.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// jobtile's id, unless the job was submitted without it.
    pub id: Option<String>,
    /// The scheduler's id.
    pub native_id: Option<String>,
    /// The job's name.
    pub name: String,
    /// Where it is in its life.
    pub state: State,
    /// Why it waits, or how it ended.
    pub reason: Option<String>,
    /// One sentence on how much of the allocation was useful, or on why the job waits.
    pub summary: String,
    /// When it was submitted, as in `2030-01-31T17:00:00Z`.
    pub submitted: Option<String>,
    /// For how long it has waited to start.
    pub queued_seconds: Option<u64>,
    /// For how long it has run.
    pub elapsed_seconds: Option<f64>,
    /// When the scheduler expects it to start.
    pub expected_start: Option<String>,
    /// The cores of its allocation.
    pub cores: Option<u64>,
    /// The share of those cores' time in which its processes ran, from 0 to 1.
    pub busy: Option<f64>,
    /// The same without the time in MPI calls. It is not known for an MPI job that was not recorded.
    pub useful: Option<f64>,
    /// What to change, the worst first.
    pub findings: Vec<Finding>,
    /// The command that sends the job again with the changes of all the findings.
    pub resubmit: Option<String>,
    /// Why its ranks waited for each other, if their MPI calls were recorded.
    pub diagnoses: Vec<ReportedDiagnosis>,
    /// A table of the MPI call that each group of ranks is in, if they hang.
    pub open_calls: Option<String>,
    /// Where the ranks of a job that has stalled were, the smallest group first.
    pub stacks: Vec<Stack>,
    /// What each rank has used, with all its children.
    pub ranks: Vec<RankReport>,
    /// What was used on each host.
    pub hosts: Vec<HostReport>,
    /// The spread over the members, if the job is a sweep.
    pub sweep: Option<SweepReport>,
    /// What the linter says of the script of a job that jobtile does not run itself, a line for each finding.
    pub lint: Vec<String>,
    /// Further facts, and what is not known.
    pub notes: Vec<String>,
    /// The plan that the picture is drawn from.
    pub(super) layout: Option<StoredPlan>,
}

impl Report {
    /// A report that knows only the job's state.
    pub(super) fn new(name: String, state: State) -> Self {
        Self {
            id: None,
            native_id: None,
            name,
            state,
            reason: None,
            summary: String::new(),
            submitted: None,
            queued_seconds: None,
            elapsed_seconds: None,
            expected_start: None,
            cores: None,
            busy: None,
            useful: None,
            findings: Vec::new(),
            resubmit: None,
            diagnoses: Vec::new(),
            open_calls: None,
            stacks: Vec::new(),
            ranks: Vec::new(),
            hosts: Vec::new(),
            sweep: None,
            lint: Vec::new(),
            notes: Vec::new(),
            layout: None,
        }
    }
}

/// Something that the job has wasted or has lacked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// A name such as `idle-cores`. The manual lists them.
    pub kind: String,
    /// The ranks that it is about, as in `3,32-63`. It is empty if it is about the whole job.
    pub ranks: String,
    /// What was measured, and what follows.
    pub text: String,
    /// The change to the job, which has been planned again. It is empty if no change of keys would help.
    pub set: Change,
}

/// One cause of waiting between the ranks, as `skew report` finds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReportedDiagnosis {
    /// A name such as `slow-host` or `deadlock`.
    pub kind: String,
    /// The ranks that are the cause.
    pub ranks: String,
    /// Their hosts.
    pub hosts: String,
    /// How much sooner the run would end without it.
    pub gain_seconds: f64,
    /// The cause in words.
    pub text: String,
    /// What can be done about it.
    pub advice: Vec<String>,
}

/// Ranks that hung at the same place.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stack {
    /// The ranks, as in `3,32-63`.
    pub ranks: String,
    /// The functions that they were in, the innermost first.
    pub functions: Vec<String>,
}

impl Stack {
    /// `Rank 3` or `Ranks 0-2`.
    pub(super) fn subject(&self) -> String {
        let noun = if self.ranks.contains([',', '-']) {
            "Ranks"
        } else {
            "Rank"
        };
        format!("{noun} {}", self.ranks)
    }
}

/// What one rank has used, with all its children.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RankReport {
    /// The rank's number.
    pub rank: u64,
    /// In a job with a `script`, which of its `jobtile run`s the rank belongs to, counted from 1.
    pub step: Option<u32>,
    /// Its host.
    pub host: String,
    /// The CPUs that it was bound to.
    pub cpus: Vec<u32>,
    /// The CPUs that its busy threads were seen to be allowed on.
    pub seen_cpus: Vec<u32>,
    /// For how long it has run.
    pub seconds: f64,
    /// Its user and system time.
    pub cpu_seconds: f64,
    /// The share of its cores' time that this is.
    pub busy: f64,
    /// The time for which its threads were ready to run, but had no CPU.
    pub queued_seconds: Option<f64>,
    /// Its time in MPI calls, if those were recorded.
    pub mpi_seconds: Option<f64>,
    /// The most threads that it has kept busy at one time.
    pub busy_threads: u32,
    /// Its busiest threads.
    pub threads: Vec<ThreadReport>,
    /// The most resident memory that it has had.
    pub peak_memory_bytes: u64,
    /// How fast its memory has grown, if it has done so steadily in the second half of its time.
    pub memory_growth_bytes_per_hour: Option<f64>,
    /// What it has read from files, pipes and terminals.
    pub read_bytes: Option<u64>,
    /// What it has written to them.
    pub written_bytes: Option<u64>,
}

/// The times of one thread, as it was last seen.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ThreadReport {
    /// The time for which it has run.
    pub running_seconds: f64,
    /// The time for which it was ready to run, but had no CPU.
    pub queued_seconds: f64,
}

/// What the job has used on one host.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostReport {
    /// The host's name.
    pub host: String,
    /// The cores that the job has there.
    pub cores: u32,
    /// The CPU time of the ranks there.
    pub cpu_seconds: f64,
    /// The most memory that they have had together, with shared pages counted once.
    pub peak_memory_bytes: u64,
    /// That memory over time, as pairs of the seconds since the start and the bytes.
    pub memory: Vec<(f64, u64)>,
    /// The job's GPUs there.
    pub gpus: Vec<GpuReport>,
}

/// What one GPU has done. The figures are `None` if it was not measured.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GpuReport {
    /// Its index on its host.
    pub index: u32,
    /// The share of the time in which it ran a kernel.
    pub busy: Option<f64>,
    /// The most of its memory that was in use.
    pub peak_memory_bytes: Option<u64>,
}

/// The members of a sweep that have run to an end.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SweepReport {
    /// The figures of each.
    pub members: Vec<MemberReport>,
    /// The least, the median and the greatest time.
    pub elapsed_seconds: Option<[f64; 3]>,
    /// The same for the share of its cores that a member kept busy.
    pub busy: Option<[f64; 3]>,
    /// The same for the peak memory of a member's largest rank.
    pub peak_memory_bytes: Option<[f64; 3]>,
    /// The members that are far from the others, the farthest first.
    pub outliers: Vec<Outlier>,
    /// For a sweep of sizes, how the members that have succeeded compare.
    #[serde(default)]
    pub scaling: Vec<ScalingRow>,
}

/// One member of a sweep.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MemberReport {
    /// Its id.
    pub id: String,
    /// How it has ended.
    pub state: State,
    /// Its values of the sweep's keys.
    pub values: serde_json::Map<String, serde_json::Value>,
    /// For how long it has run.
    pub elapsed_seconds: Option<f64>,
    /// The cores of its allocation.
    pub cores: Option<u64>,
    /// The share of their time in which its processes ran.
    pub busy: Option<f64>,
    /// The peak memory of its largest rank.
    pub peak_memory_bytes: Option<u64>,
}

/// A member that is far from the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outlier {
    /// Its id.
    pub id: String,
    /// In what it differs, and by how much.
    pub text: String,
}

/// One member of a sweep of sizes, beside the one with the fewest cores among those whose other values are the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScalingRow {
    /// The member's id.
    pub id: String,
    /// Its values of the sweep's keys.
    pub values: serde_json::Map<String, serde_json::Value>,
    /// The cores of its plan.
    pub cores: u64,
    /// For how long it has run.
    pub seconds: f64,
    /// How many times faster it was than that smallest member.
    pub speedup: f64,
    /// The speed-up as a share of how many times more cores it had.
    pub efficiency: f64,
    /// What it has cost.
    pub core_hours: f64,
}
