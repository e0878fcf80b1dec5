//! The values of a job's life at its scheduler: its submission, its reported state and its
//! allocation.

use std::collections::HashMap;

use jobtile_core::diagnostic::Diagnostic;
use serde::{Deserialize, Serialize};

use crate::command::{CommandLine, Reply};
use crate::request::{Request, RequestContext};

/// A program that is to run in an allocation of its own, while the user waits.
pub struct Interactive<'a> {
    /// What the scheduler is asked for.
    pub request: &'a Request,
    /// The program and its arguments.
    pub program: &'a [String],
    /// A file that starts the program, for a scheduler that takes only a script.
    pub script: &'a str,
    /// Whether the user's streams are a terminal.
    pub has_terminal: bool,
}

impl Interactive<'_> {
    /// The program as one word, for a scheduler that has the user's shell split it again.
    pub(crate) fn shell_code(&self) -> String {
        CommandLine::new(self.program).to_string()
    }
}

/// A job array that runs part of a sweep. Its tasks count from 1.
#[derive(Clone, Copy)]
pub struct Array {
    /// How many members of the sweep come before the first task. The script is told this number.
    pub offset: u32,
    /// The number of tasks.
    pub tasks: u32,
    /// The limit on how many tasks run at once.
    pub max_running: Option<u32>,
}

impl Array {
    /// Returns the `%N` that follows an array's range to limit its running tasks, or an empty string.
    pub(crate) fn throttle(self) -> String {
        match self.max_running {
            Some(max) => format!("%{max}"),
            None => String::new(),
        }
    }
}

/// This variable carries an array's offset where a script can be given no argument.
pub const OFFSET_VARIABLE: &str = "JOBTILE_OFFSET";

/// When a job that is deferred may start.
#[derive(Clone)]
pub struct Start {
    /// The delay from the time of submission.
    pub seconds_from_now: i64,
    /// The next whole minute after that delay on this machine's clock, as `YYYY:MM:DD:hh:mm`.
    pub local: String,
}

impl Start {
    /// Returns the start as the option that POSIX's `qsub` takes.
    pub(crate) fn qsub_option(&self) -> [String; 2] {
        ["-a".into(), self.local.replace(':', "")]
    }
}

/// What someone who looks at a job with the scheduler's own commands wants to know.
pub struct JobView {
    /// jobtile's id of the job.
    pub id: String,
    /// The job's program. Its arguments are left out, since other users see these listings.
    pub program: String,
    /// The directory that the job was submitted from.
    pub directory: String,
    /// The file of its output, which may hold placeholders.
    pub stdout: String,
    /// Its logs are the files `stdout` and `stderr` of its directory in the store.
    pub has_default_logs: bool,
}

impl JobView {
    /// The view as one line, without what would end a value in a scheduler's list.
    pub(crate) fn line(&self) -> String {
        let Self {
            id,
            program,
            directory,
            stdout,
            ..
        } = self;
        let line = format!("{id} runs {program} in {directory} with output in {stdout}");
        let kept = line.chars().take(800);
        kept.map(|c| {
            if c.is_control() || ",|='\"".contains(c) {
                '_'
            } else {
                c
            }
        })
        .collect()
    }
}

/// Everything that a back end needs to write the command that submits a job.
pub struct Submission<'a> {
    /// The path of the batch script.
    pub script: &'a str,
    /// The job starts here, and the scheduler's own output goes to [`SCHEDULER_LOG`] in it.
    pub directory: &'a str,
    /// This text marks the job, so that it can be found if the reply is lost.
    pub token: &'a str,
    /// The scheduler's ids of the jobs that must end first.
    pub after: &'a [String],
    /// The array to submit, if the job is part of a sweep.
    pub array: Option<Array>,
    /// The earliest start, if the job is deferred.
    pub start: Option<Start>,
    /// What the scheduler's own listings should show of the job, beside the script that only starts jobtile.
    pub view: Option<JobView>,
    /// What is asked of the scheduler.
    pub request: &'a Request,
    /// The job, its cluster and its plan.
    pub context: RequestContext<'a>,
}

/// Tells apart clusters that share a home directory, since each numbers its own jobs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterIdentity {
    /// The cluster's name, which is not enough: two clusters may both have kept their scheduler's
    /// default.
    pub name: String,
    /// The cluster's controlling host, which may change.
    pub server: String,
}

/// The name of the file in a job's directory that gets the scheduler's own output.
pub const SCHEDULER_LOG: &str = "scheduler.log";

/// The same for one task of an array, where the tasks would replace each other's log. `offset` is the array's.
pub fn scheduler_log_of_task(offset: u32, task: impl std::fmt::Display) -> String {
    format!("{SCHEDULER_LOG}-{offset}-{task}")
}

/// Why a submission gave no job id, and whether a job may exist all the same.
pub enum SubmitFailure {
    /// The scheduler said no, so there is no job.
    Rejected(Diagnostic),
    /// The scheduler could not be reached, so there is no job.
    Unreachable(Diagnostic),
    /// There may be a job.
    Uncertain(Diagnostic),
}

impl SubmitFailure {
    /// Classifies a reply that holds no id by the phrases in its standard error. Whatever is not
    /// surely a refusal may have been accepted.
    pub(crate) fn of(
        reply: &Reply,
        unreachable: &[&str],
        cut_short: &[&str],
        refusal: &[&str],
    ) -> Self {
        if reply.succeeded {
            Self::Uncertain(reply.unreadable("it holds no job id"))
        } else if says_any(reply, unreachable) {
            Self::Unreachable(reply.failure())
        } else if says_any(reply, refusal) && !says_any(reply, cut_short) {
            Self::Rejected(reply.failure())
        } else {
            Self::Uncertain(reply.failure())
        }
    }
}

/// A job's state at its scheduler, in terms that all schedulers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The job waits for its turn.
    Queued,
    /// The job waits until it is released.
    Held,
    /// The job is listed, but will not run without help.
    Stuck,
    /// The job has started, and has not ended.
    Running,
    /// The job has ended without a failure.
    Succeeded,
    /// The job has ended with a failure.
    Failed,
    /// The scheduler has given the job up without starting it, since it can never have what it asks for.
    Unsatisfiable,
    /// The job was ended at its time limit.
    TimedOut,
    /// The job was ended at somebody's request.
    Cancelled,
    /// The scheduler named a state that jobtile does not know. The job counts as not ended.
    Unknown,
}

impl Phase {
    /// Whether the job is over, however it ended.
    pub fn has_ended(self) -> bool {
        matches!(
            self,
            Self::Succeeded | Self::Failed | Self::Unsatisfiable | Self::TimedOut | Self::Cancelled
        )
    }
}

/// What a scheduler reports of one job or one task of an array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    /// The scheduler's id of the job or the task.
    pub id: String,
    /// Its state.
    pub phase: Phase,
    /// The scheduler's explanation of that state, if it gives one.
    pub reason: Option<String>,
    /// The exit code of the job's script, if the scheduler reports one.
    pub exit_code: Option<i32>,
    /// The signal that ended the job, if the scheduler reports one.
    pub signal: Option<i32>,
}

impl Observation {
    /// Makes an observation that has no exit code and no signal.
    pub(crate) fn new(id: &str, phase: Phase, reason: Option<String>) -> Self {
        Self {
            id: id.into(),
            phase,
            reason,
            exit_code: None,
            signal: None,
        }
    }
}

/// The part of an allocation that is on one host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostSlots {
    /// The host's name.
    pub host: String,
    /// The CPUs or slots, as the scheduler counts them.
    pub slots: u32,
    /// How many tasks the scheduler's own launcher would start on the host, if that is known.
    pub tasks: Option<u32>,
    /// The allocated cores, as (socket, core within it), if the scheduler names them.
    pub cores: Vec<(u32, u32)>,
    /// The numbers of the allocated GPUs, if no variable on that host names them.
    pub gpus: Vec<u32>,
}

/// The resources of the batch job that this process is in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NativeAllocation {
    /// The scheduler's id of the job.
    pub native_id: String,
    /// The queue that the job runs in, if the scheduler says.
    pub queue: Option<String>,
    /// The maximum number of each core's hwthreads that the slots count, if there is one.
    pub slots_per_core: Option<u32>,
    /// What the job has on each of its hosts.
    pub hosts: Vec<HostSlots>,
}

/// What a scheduler would do with a job, asked without queueing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trial {
    /// The job would be accepted, and would start.
    Starts {
        /// The estimated start, in seconds since 1970.
        moment: i64,
        /// The queue that the job would run in, if the scheduler says.
        queue: Option<String>,
    },
    /// The job would be refused, with this message from the scheduler.
    Refused(String),
}

/// The tasks that an allocation was asked for, in the scheduler's own count of CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskSize {
    /// The number of tasks.
    pub tasks: u32,
    /// The CPUs of each task.
    pub slots: u32,
    /// The GPUs of each task.
    pub gpus: u32,
}

/// One of the processes that the scheduler's own launcher has started together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    /// The task's number within its step, from 0.
    pub number: u32,
    /// The number of tasks in the step.
    pub count: u32,
    /// The task's step, or a step around that, has a pseudo-terminal.
    pub is_under_pty: bool,
}

/// An action on a job that has been submitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    /// Ends the job, or takes it out of the queue.
    Cancel,
    /// Keeps a queued job from starting.
    Hold,
    /// Lets a held job start.
    Release,
}

impl Control {
    /// Returns the argument that has this action's name.
    pub(crate) fn pick<T>(self, cancel: T, hold: T, release: T) -> T {
        match self {
            Self::Cancel => cancel,
            Self::Hold => hold,
            Self::Release => release,
        }
    }
}

fn says_any(reply: &Reply, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| reply.stderr.contains(phrase))
}

/// This variable names the directory in which the slots of a parallel job have met. The
/// directory holds `hosts`, and `rsh` to reach them.
pub const SLOTS_VARIABLE: &str = "JOBTILE_SLOTS";

/// One slot of a job that has several.
pub struct Slot {
    /// The slot's number within the job, from 0.
    pub number: u32,
    /// How many slots the job has.
    pub count: u32,
    /// This text tells the present start of the job from earlier ones.
    pub attempt: String,
    /// The slot's host and CPUs.
    pub allocation: HostSlots,
}

/// Reads a host file, which names a host once for each of its slots.
pub(crate) fn parse_host_file(text: &str) -> Vec<HostSlots> {
    let mut hosts: Vec<HostSlots> = Vec::new();
    let mut positions = HashMap::new();
    for name in text.split_whitespace() {
        let position = *positions.entry(name).or_insert(hosts.len());
        if position == hosts.len() {
            hosts.push(HostSlots {
                host: name.into(),
                ..HostSlots::default()
            });
        }
        hosts[position].slots += 1;
    }
    hosts
}
