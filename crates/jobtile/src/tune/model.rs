//! What is asked of a tuning, and what it has found. The latter is its JSON too.

use std::path::PathBuf;

use serde::Serialize;

use crate::report::Change;

/// What the best layout is best at.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::EnumString, strum::VariantNames,
)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Goal {
    /// The shortest time
    #[default]
    Time,
    /// The fewest core-hours
    Cost,
}

/// What [`Store::tune`](crate::Store::tune) tries. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TuneOptions {
    /// The threads of a rank. Without any, each number that divides the job's cores and fits a node is tried.
    pub threads: Vec<u32>,
    /// The numbers of nodes, each with as many cores as the job has on one now. Without any, the job keeps its cores.
    pub nodes: Vec<u32>,
    /// The numbers of cores, in place of `nodes`.
    pub cores: Vec<u32>,
    /// A time such as `30s`, after which each run is stopped. The pace of their steps is then compared.
    pub duration: Option<String>,
    /// What the best layout is best at.
    pub goal: Goal,
    /// Whether the runs of an earlier tuning of this job are forgotten, and not used again.
    pub is_fresh: bool,
    /// The files and folders that trials use themselves, and get no copy of. It is meant for large inputs.
    pub in_place: Vec<PathBuf>,
}

impl TuneOptions {
    /// Whether the layouts are chosen, and not left to the default.
    pub(super) fn names_layouts(&self) -> bool {
        !(self.threads.is_empty() && self.cores.is_empty() && self.nodes.is_empty())
    }
}

/// How the runs of a layout have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum TrialState {
    /// They ran to their end.
    Succeeded,
    /// They were stopped after the time that was asked for.
    Stopped,
    /// One reached the job's time limit, or was given up as hopeless.
    Timeout,
    /// One has failed.
    Failed,
}

/// One layout, with the means over its runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// The layout in words, as in `4 ranks × 2 threads`.
    pub layout: String,
    /// The keys that give the job this layout, as `--set` takes them.
    pub set: Change,
    /// Whether the job has this layout already.
    pub as_written: bool,
    /// How its runs have ended.
    pub state: TrialState,
    /// Why it cannot be compared with the others, if it cannot.
    pub reason: Option<String>,
    /// The nodes of its plan.
    pub nodes: u64,
    /// The cores that the job takes on those.
    pub cores: u64,
    /// The ids of its runs.
    pub jobs: Vec<String>,
    /// For how long a run has lasted.
    pub seconds: Option<f64>,
    /// That time on all its cores.
    pub core_seconds: Option<f64>,
    /// The length of a step after the start-up, if the runs are compared by that.
    pub seconds_per_step: Option<f64>,
    /// Its time or its cost, whichever is the goal, over the lowest of any layout.
    pub relative: Option<f64>,
    /// How far its slowest and its fastest run were apart, as a share of their mean.
    pub spread: Option<f64>,
    /// Whether it is another than the best, and cannot be told apart from that.
    pub is_tied: bool,
}

/// The result of [`Store::tune`](crate::Store::tune). It displays as the table and the advice that the command prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tuning {
    /// What the best layout is best at.
    pub goal: Goal,
    /// Each layout that was tried.
    pub trials: Vec<Trial>,
    /// The one of them with the lowest mean. Of several that cannot be told apart, it is the one that is better by the
    /// other goal if the runs are steady, or else the job as it is written.
    pub best: Trial,
    /// The keys that must change for the job to have the best layout. It is empty if the job has that already.
    pub edit: Change,
    /// What all the runs have cost together.
    pub spent_core_seconds: f64,
    /// What else bears on the result.
    pub notes: Vec<String>,
}
