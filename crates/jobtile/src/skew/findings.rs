//! The parts of a [`Report`](super::Report), as plain values that serialize as they are in its JSON.

use jobtile_skew::diagnose;
use jobtile_skew::words::seconds;
use serde::Serialize;

/// One cause of lost time, or the finding that there is none.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Its kind, such as `slow-host`, `deadlock` or `balanced`. The manual lists them.
    pub kind: &'static str,
    /// The ranks that it is about, as a list such as `3,32-63`.
    pub ranks: String,
    /// Their hosts, as a list such as `c[001-002]`.
    pub hosts: String,
    /// How much sooner the run would end without it. For a hang, how long that has lasted.
    pub gain_seconds: f64,
    /// What it is, in a few sentences on one line.
    pub text: String,
    /// What to change, as one line for each suggestion.
    pub advice: Vec<String>,
}

impl Diagnosis {
    pub(super) fn of(model: &diagnose::Diagnosis) -> Self {
        Self {
            kind: model.kind.into(),
            ranks: model.rank_list(),
            hosts: model.hosts.clone(),
            gain_seconds: seconds(model.gain),
            text: model.text.clone(),
            advice: model.advice.clone(),
        }
    }
}

/// How a rank spent its time.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RankTime {
    /// The rank.
    pub rank: u32,
    /// The host on which it ran.
    pub host: String,
    /// Its time outside MPI.
    pub work_seconds: f64,
    /// Its time inside MPI.
    pub mpi_seconds: f64,
    /// The part of that in which it waited for another rank. Of a long run, only the calls that were kept count.
    pub wait_seconds: f64,
}

/// The pace of a run's steady steps.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Pace {
    /// The time from `MPI_Init` to the first of them, unless the calls of that time were dropped or not asked about.
    pub start_up_seconds: Option<f64>,
    /// The number that the pace is taken from.
    pub steps: u32,
    /// Their mean length.
    pub seconds_per_step: f64,
}

/// What one component gets in a [`Split`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SplitPart {
    /// The component's name.
    pub name: String,
    /// Its ranks.
    pub processes: u64,
    /// The cores of those, with the threads that each had.
    pub cores: u64,
}

/// A better split of the cores that a coupled job had.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Split {
    /// What each component gets, in the order of their ranks.
    pub components: Vec<SplitPart>,
    /// How much sooner the run would end, if each component's work scales with its cores.
    pub gain_seconds: f64,
}

impl Split {
    pub(super) fn of(model: &diagnose::Split) -> Self {
        let part = |share: &diagnose::Share| SplitPart {
            name: share.name.clone(),
            processes: share.ranks,
            cores: share.cores,
        };
        Self {
            components: model.shares.iter().map(part).collect(),
            gain_seconds: seconds(model.gain),
        }
    }
}
