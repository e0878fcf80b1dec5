//! A job at its scheduler: how it is sent, what is said of it, and what it is granted.

use super::{Request, Subject};
use crate::command::Reply;
use jobtile_core::diagnostic::Diagnostic;
use serde::{Deserialize, Serialize};

/// Part of a sweep. Its tasks count from 1, and the script is told how many members come before them.
#[derive(Clone, Copy)]
pub struct Array {
    pub offset: u32,
    pub tasks: u32,
    pub max_running: Option<u32>,
}

impl Array {
    pub(super) fn throttle(self) -> String {
        self.max_running
            .map_or(String::new(), |most| format!("%{most}"))
    }
}

/// Carries an array's offset where a script can be given no argument.
pub const OFFSET_VARIABLE: &str = "JOBTILE_OFFSET";

/// When a job that is deferred may start.
#[derive(Clone)]
pub struct Start {
    pub seconds_from_now: i64,
    /// The next whole minute on this machine's clock, as `YYYY:MM:DD:hh:mm`.
    pub local: String,
}

impl Start {
    /// As POSIX's `qsub` takes it.
    pub(super) fn qsub_option(&self) -> [String; 2] {
        ["-a".into(), self.local.replace(':', "")]
    }
}

pub struct Submission<'a> {
    pub script: &'a str,
    /// The job starts here, and the scheduler's own output goes to [`SCHEDULER_LOG`] in it.
    pub folder: &'a str,
    /// Marks the job, so that it can be found if the reply is lost.
    pub token: &'a str,
    /// The scheduler's ids of the jobs that must end first.
    pub after: &'a [String],
    pub array: Option<Array>,
    pub start: Option<Start>,
    pub request: &'a Request,
    pub subject: Subject<'a>,
}

/// Tells apart clusters that share a home folder, since each numbers its own jobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterIdentity {
    /// Two clusters may both have kept their scheduler's default name.
    pub name: String,
    /// Its controlling host, which a cluster may change.
    pub server: String,
}

pub const SCHEDULER_LOG: &str = "scheduler.log";

pub enum SubmitFailure {
    /// The scheduler said no, so there is no job.
    Rejected(Diagnostic),
    /// The scheduler could not be reached, so there is no job.
    Unreachable(Diagnostic),
    /// There may be a job.
    Uncertain(Diagnostic),
}

impl SubmitFailure {
    /// Sorts a reply that holds no id by the words in it. What is not surely a refusal may have been taken.
    pub(super) fn of(
        reply: &Reply,
        unreachable: &[&str],
        cut_short: &[&str],
        refusal: &[&str],
    ) -> Self {
        let said = |words: &[&str]| words.iter().any(|word| reply.stderr.contains(word));
        match reply.succeeded {
            true => Self::Uncertain(reply.unreadable("it holds no job id")),
            false if said(unreachable) => Self::Unreachable(reply.failure()),
            false if said(refusal) && !said(cut_short) => Self::Rejected(reply.failure()),
            false => Self::Uncertain(reply.failure()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Queued,
    Held,
    /// Listed, but it will not run without help.
    Stuck,
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Cancelled,
    /// A word that is new to us; the job counts as not ended.
    Unknown,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        matches!(
            self,
            Self::Succeeded | Self::Failed | Self::TimedOut | Self::Cancelled
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    pub id: String,
    pub phase: Phase,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

impl Observation {
    pub(super) fn new(id: &str, phase: Phase, reason: Option<String>) -> Self {
        Self {
            id: id.into(),
            phase,
            reason,
            exit_code: None,
            signal: None,
        }
    }
}

/// What the batch job that we are in holds on one host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostGrant {
    pub host: String,
    /// In the scheduler's own count.
    pub slots: u32,
    pub tasks: Option<u32>,
    /// The very cores, as (socket, core within it), if the scheduler names them.
    pub cores: Vec<(u32, u32)>,
    /// The very GPUs, if no variable on that host names them.
    pub gpus: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub native_id: String,
    pub queue: Option<String>,
    /// Set if the slots count no more than so many hwthreads of each core.
    pub slots_a_core: Option<u32>,
    pub hosts: Vec<HostGrant>,
}

/// What a scheduler would do with a job, asked without queueing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trial {
    /// `moment` is in seconds since 1970.
    Starts { moment: i64, queue: Option<String> },
    /// With the scheduler's own words.
    Refused(String),
}

/// The tasks that an allocation was asked for, in the scheduler's own count of CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskSize {
    pub tasks: u32,
    pub slots: u32,
    pub gpus: u32,
}

/// One of the processes that the scheduler's own launcher has started together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub number: u32,
    pub count: u32,
    /// Its step, or one around that, has a pseudo-terminal.
    pub is_under_pty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    Cancel,
    Hold,
    Release,
}

impl Control {
    pub(super) fn pick<T>(self, cancel: T, hold: T, release: T) -> T {
        match self {
            Self::Cancel => cancel,
            Self::Hold => hold,
            Self::Release => release,
        }
    }
}

/// The numbers in `3-9`, `1-4,7` or `1-10:3`.
pub(super) fn task_numbers(text: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for part in text.split(',') {
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last = last.parse().ok().filter(|last| *last < 1 << 24)?;
        numbers.extend(
            (first.parse::<u32>().ok()?..=last)
                .step_by(step.parse().ok().filter(|step| *step > 0)?),
        );
    }
    Some(numbers)
}
