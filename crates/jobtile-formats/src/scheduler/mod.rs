//! Schedulers, each a module that turns values into commands and replies into values.

mod answer;
pub mod answer_site;
mod by_host;
mod flux;
pub mod htcondor;
mod lsf;
mod pbs;
mod sge;
mod slurm;

pub use answer::{requirements, with_elements};
use jobtile_core::cluster::{Cluster, Facts, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Job, Key, Launcher, Status};
use jobtile_core::place::Plan;
use jobtile_core::request::{Need, Shape};
use serde::{Deserialize, Serialize};

use crate::batch::Dialect;
use crate::command::{CommandLine, Reply, World};

/// Every scheduler that has a back end.
pub const ALL: [&dyn Scheduler; 7] =
    [&slurm::Slurm, &sge::GridEngine, &pbs::Pbs::Pro, &pbs::Pbs::Torque, &lsf::Lsf, &flux::Flux, &htcondor::HtCondor];

/// Nothing for this machine.
pub fn named(name: SchedulerName) -> Option<&'static dyn Scheduler> {
    ALL.into_iter().find(|scheduler| scheduler.name() == name)
}

/// A job, and where it is to run.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub job: &'a Job,
    pub cluster: &'a Cluster,
    /// Its plan on the idle cluster.
    pub preview: &'a Plan,
}

impl Subject<'_> {
    fn states_features(self) -> bool {
        self.cluster.nodes().iter().any(|nodes| !nodes.kind.features.is_empty())
    }

    fn states_gpu_types(self) -> bool {
        self.cluster.nodes().iter().any(|nodes| nodes.kind.gpu_type.is_some())
    }
}

/// What a running job must know of its request to read its grant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    /// Memory and GPUs were set aside for each of the scheduler's tasks, so ranks must land as those do.
    pub follows_tasks: bool,
    /// What was set aside on each host.
    pub gpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    /// A slot stands for this many cores, not for a hwthread or a core.
    pub cores_a_slot: Option<u32>,
    /// No other job can be on its hosts.
    pub alone: bool,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub need: Need,
    /// Without the scheduler's prefix, each with a comment if its reason is not obvious.
    pub directives: Vec<(String, Option<String>)>,
    /// What is asked for and why, as a phrase.
    pub summary: String,
    /// The most cores that it can take.
    pub cores: u64,
    /// The scheduler's CPUs or slots that make a core.
    pub slots_a_core: u32,
    /// Whether every allotment that it permits holds the job.
    pub is_sure: bool,
    /// Where the request differs from the job.
    pub approximations: Vec<(Key, String)>,
    pub terms: Terms,
}

impl Request {
    fn new(need: &Need, summary: String, cores: u64) -> Self {
        let (directives, approximations, terms) = Default::default();
        Self { need: need.clone(), directives, summary, cores, slots_a_core: 1, is_sure: true, approximations, terms }
    }

    fn add(&mut self, directive: impl Into<String>) {
        self.directives.push((directive.into(), None));
    }

    fn explain(&mut self, directive: impl Into<String>, comment: impl Into<String>) {
        self.directives.push((directive.into(), Some(comment.into())));
    }

    /// The fixed number of nodes, and the most ranks on each, unless the ranks may land anywhere.
    pub fn nodes(&self) -> Option<(u64, u32)> {
        match self.need.shape {
            Shape::Ranks { .. } => None,
            Shape::Shares { nodes, ranks, .. } | Shape::WholeNodes { nodes, ranks } => Some((nodes, ranks)),
        }
    }
}

/// Part of a sweep. Its tasks count from 1, and the script is told how many members come before them.
#[derive(Clone, Copy)]
pub struct Array {
    pub offset: u32,
    pub tasks: u32,
    pub max_running: Option<u32>,
}

impl Array {
    fn throttle(self) -> String {
        self.max_running.map_or(String::new(), |most| format!("%{most}"))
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
    fn qsub_option(&self) -> [String; 2] {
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
    fn of(reply: &Reply, unreachable: &[&str], cut_short: &[&str], refusal: &[&str]) -> Self {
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
        matches!(self, Self::Succeeded | Self::Failed | Self::TimedOut | Self::Cancelled)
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
    fn new(id: &str, phase: Phase, reason: Option<String>) -> Self {
        Self { id: id.into(), phase, reason, exit_code: None, signal: None }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    Cancel,
    Hold,
    Release,
}

impl Control {
    fn pick<T>(self, cancel: T, hold: T, release: T) -> T {
        match self {
            Self::Cancel => cancel,
            Self::Hold => hold,
            Self::Release => release,
        }
    }
}

pub trait Scheduler: Sync {
    fn name(&self) -> SchedulerName;

    /// Whether the scheduler is set up here. Several may have their commands installed.
    fn is_set_up(&self, world: &dyn World, has_command: &dyn Fn(&str) -> bool) -> bool;

    fn discover(&self, world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic>;

    /// Further facts of its hosts, where they take a query that is too dear to make for every job.
    fn facts(&self, _: &dyn World) -> Vec<(String, Facts)> {
        Vec::new()
    }

    /// The best of `needs` that the site allows, or why the job cannot be requested.
    fn request(&self, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic>;

    /// Whether the cluster file leaves out something that every request needs.
    fn lacks_facts(&self, _: &Cluster) -> bool {
        false
    }

    /// How far a key that the scheduler must carry is carried.
    fn answer(&self, key: answer::Carried, subject: Subject<'_>) -> (Status, String);

    /// Whether it keeps a job's processes on the CPUs that it granted.
    fn confines(&self) -> bool;

    /// Whether its CPUs are hwthreads, where the cluster does not say.
    fn counts_hwthreads(&self) -> bool;

    fn directive_prefix(&self) -> &'static str;

    /// How its scripts are read, and written to run without jobtile.
    fn dialect(&self) -> &'static dyn Dialect;

    fn submit_command(&self, submission: &Submission<'_>, world: &dyn World) -> Result<CommandLine, Diagnostic>;

    fn submitted_id(&self, reply: &Reply) -> Result<String, SubmitFailure>;

    /// The most tasks in one array, if the site sets a limit.
    fn max_array_size(&self, request: &Request, world: &dyn World) -> Result<Option<u32>, Diagnostic>;

    /// Whether it can limit how many tasks of an array run at once.
    fn throttles(&self) -> bool {
        true
    }

    fn task_id(&self, array: &str, task: u32) -> String;

    /// The variable that tells a task its number.
    fn task_variable(&self) -> &'static str;

    /// The id of the job that carries a token, if the scheduler lists one.
    fn find(&self, name: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic>;

    /// One query for all the jobs that it still lists.
    fn listed(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic>;

    /// Why jobs wait, by id, where that takes a query of its own.
    fn reasons(&self, _ids: &[String], _: &dyn World) -> Vec<(String, String)> {
        Vec::new()
    }

    /// What its accounts say of jobs that it no longer lists. A site without accounts says nothing.
    fn accounted(&self, ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic>;

    fn control(&self, control: Control, id: &str, world: &dyn World) -> Result<(), Diagnostic>;

    /// The batch job that this process is in, if any.
    fn allocation(&self, world: &dyn World) -> Option<Result<Allocation, Diagnostic>>;

    /// Changes to a launcher's environment, so that its processes get all the job's CPUs on each host.
    fn prepare_launch(&self, command: CommandLine) -> CommandLine {
        command
    }

    /// Starts one command on one host of the job, where the scheduler has no launcher of its own.
    fn remote_shell(&self, _host: &str, _: &dyn World) -> Option<CommandLine> {
        None
    }

    /// A program that stands in for ssh, where MPI launchers do not know the scheduler.
    fn rsh(&self, _: &dyn World) -> Option<String> {
        None
    }

    fn own_launcher(&self) -> Option<Launcher> {
        None
    }
}

/// What each option in a `qsub` directive speaks of. `-l` speaks of each resource in its list.
fn option_topics(directive: &str) -> Vec<String> {
    let words: Vec<&str> = directive.split_whitespace().collect();
    let resource = |item: &str| match item.split('=').next().unwrap_or_default() {
        "h" => "hostname".to_owned(),
        "nodes" | "ncpus" | "procs" => "select".to_owned(),
        name => name.to_owned(),
    };
    let each =
        words.iter().enumerate().filter(|(_, word)| word.starts_with('-')).flat_map(|(position, word)| match *word {
            "-l" => words.get(position + 1).into_iter().flat_map(|list| list.split(',')).map(resource).collect(),
            other => vec![other.to_owned()],
        });
    each.collect()
}

/// The numbers in `3-9`, `1-4,7` or `1-10:3`.
fn task_numbers(text: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for part in text.split(',') {
        let (range, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last = last.parse().ok().filter(|last| *last < 1 << 24)?;
        numbers.extend((first.parse::<u32>().ok()?..=last).step_by(step.parse().ok().filter(|step| *step > 0)?));
    }
    Some(numbers)
}

/// A name that every scheduler takes. Users still see their own, and tracking goes by id.
pub(crate) fn legal_name(name: &str) -> String {
    let name: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' }).take(60).collect();
    let is_reserved = ["none", "all", "template"].contains(&name.to_ascii_lowercase().as_str());
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_reserved { name } else { format!("j{name}") }
}

/// Adds the job's raw options, unless one of them speaks of the same thing as a directive of ours.
fn add_native(
    request: &mut Request,
    job: &Job,
    name: SchedulerName,
    topics: impl Fn(&str) -> Vec<String>,
) -> Result<(), Diagnostic> {
    let ours = request.directives.clone();
    for option in job.native(name).into_iter().flat_map(|native| &native.options) {
        let own = topics(option);
        if let Some((directive, _)) =
            ours.iter().find(|(directive, _)| topics(directive).iter().any(|topic| own.contains(topic)))
        {
            let error = Diagnostic::error(format!(
                "the native option `{option}` clashes with `{directive}`, which the job's keys ask for"
            ));
            return Err(error.at(job.draft.span(Key::Native)).hint("remove the option, or the key that says the same"));
        }
        request.add(option);
    }
    Ok(())
}
