//! The request that a job makes of a scheduler, and the helpers with which back ends write its
//! directives.
//!
//! A "need" in this crate is a [`RequestOption`]: one way to ask for a job, in terms that all
//! schedulers share. The word "option" alone means an option of a scheduler's command.

mod directive;
pub(crate) mod slots;

pub use self::directive::Directive;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Job, Key, SchedulerKey};
use jobtile_core::place::Plan;
use jobtile_core::request::{RequestOption, Shape};
use jobtile_core::units::Seconds;
use serde::{Deserialize, Serialize};

/// The seconds that a job needs after its limit: half for the ranks to save their work, and half for a stage-out.
pub(crate) const TIME_TO_END: u64 = 60;

/// A job, with the cluster on which it is to run.
#[derive(Clone, Copy)]
pub struct RequestContext<'a> {
    /// The job that is to be requested.
    pub job: &'a Job,
    /// The cluster whose scheduler is asked.
    pub cluster: &'a Cluster,
    /// The job's plan on the idle cluster.
    pub preview: &'a Plan,
}

impl RequestContext<'_> {
    /// Returns the queue to name in the request. The default queue is left to the site where it was only discovered.
    pub(crate) fn named_queue(&self) -> Option<&str> {
        let queue = self.job.geometry.queue.as_deref();
        if self.cluster.site_chooses_queue {
            return queue;
        }
        queue.or(self.cluster.default_queue.as_deref())
    }

    /// Whether the cluster gives the features of any node.
    pub(crate) fn states_features(self) -> bool {
        self.cluster
            .nodes()
            .iter()
            .any(|nodes| !nodes.node_type.features.is_empty())
    }

    /// Whether the cluster gives the GPU types of any node.
    pub(crate) fn states_gpu_types(self) -> bool {
        self.cluster
            .nodes()
            .iter()
            .any(|nodes| !nodes.node_type.gpu_types.is_empty())
    }
}

/// What a running job must know of its request to make sense of its allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocationTerms {
    /// Memory and GPUs were set aside for each of the scheduler's tasks, so ranks must land as those do.
    pub follows_tasks: bool,
    /// The GPUs that were set aside on each host.
    pub gpus: Option<u32>,
    /// The memory that was set aside on each host.
    pub memory_bytes: Option<u64>,
    /// A slot stands for this many cores, not for a hwthread or a core.
    #[serde(rename = "cores_a_slot")]
    pub cores_per_slot: Option<u32>,
    /// No other job can be on the job's hosts.
    pub alone: bool,
    /// The ranks are told to end so many seconds before `walltime`.
    pub ends_early_by: u64,
    /// The scheduler was asked for so many seconds more than `walltime`.
    pub extra_time: u64,
    /// USR1 is the notice of a suspension and USR2 that of a kill, so neither is meant for the ranks.
    pub gets_notices: bool,
}

/// What a scheduler is asked for on behalf of one job.
#[derive(Clone, Debug)]
pub struct Request {
    /// The need that the directives express.
    pub need: RequestOption,
    /// The directives, in the order in which they are written.
    pub directives: Vec<Directive>,
    /// A phrase that says what is asked for and why.
    pub summary: String,
    /// The maximum number of cores that the request can take.
    pub cores: u64,
    /// How many of the scheduler's CPUs or slots make a core.
    pub slots_per_core: u32,
    /// Whether the job fits every allocation that the request permits.
    pub is_sure: bool,
    /// The scheduler chooses a kind of node, and keeps the job to it.
    pub leaves_kind_open: bool,
    /// It names a parallel environment or a resource that only this site has.
    pub names_site_objects: bool,
    /// The keys in which the request differs from the job, each with a note on how.
    pub approximations: Vec<(Key, String)>,
    /// What the running job will need to know of this request.
    pub terms: AllocationTerms,
}

impl Request {
    /// Makes a request that has no directives yet.
    pub(crate) fn new(need: &RequestOption, summary: String, cores: u64) -> Self {
        Self {
            need: need.clone(),
            directives: Vec::new(),
            summary,
            cores,
            slots_per_core: 1,
            is_sure: true,
            leaves_kind_open: false,
            names_site_objects: false,
            approximations: Vec::new(),
            terms: AllocationTerms::default(),
        }
    }

    /// The directives as the arguments of a command, without those whose option is among `left_out`.
    pub(crate) fn arguments(&self, left_out: &[&str]) -> Vec<String> {
        let mut words = Vec::new();
        for directive in &self.directives {
            let text = directive.to_string();
            let option = text.split(['=', ' ']).next().unwrap_or_default();
            if !left_out.contains(&option) {
                words.extend(shlex::split(&text).unwrap_or(vec![text]));
            }
        }
        words
    }

    /// Appends a directive.
    pub(crate) fn add(&mut self, directive: Directive) {
        self.directives.push(directive);
    }

    /// Takes the time to end out of the job's `walltime`.
    pub(crate) fn end_early(&mut self, job: &Job) {
        let Some(walltime) = job.walltime else { return };
        self.terms.ends_early_by = TIME_TO_END.min(walltime.0 / 2);
        let note = format!(
            "the ranks are told to end {} s before it, so that their work is saved and staged out in time",
            self.terms.ends_early_by
        );
        self.approximations.push((Key::Walltime, note));
    }

    /// Asks for the time to end on top of the job's `walltime`, or takes it out of that where the sum might pass a
    /// limit. `spell` writes a time as the scheduler takes it.
    pub(crate) fn add_time_to_end(
        &mut self,
        context: RequestContext<'_>,
        are_limits_known: bool,
        spell: impl Fn(Seconds) -> String,
    ) {
        let Some(walltime) = context.job.walltime else {
            return;
        };
        let longer = Seconds(walltime.0 + TIME_TO_END);
        // Users often ask for just as much as a queue allows, and a job that asks for more is refused or waits for ever.
        let mut limits = context.cluster.walltime_limits.values();
        let passes_a_limit = limits.any(|limit| (walltime..longer).contains(limit));
        let may_pass_a_limit = !are_limits_known && walltime.0 >= 10 * TIME_TO_END;
        if passes_a_limit || may_pass_a_limit {
            self.end_early(context.job);
            return;
        }
        for directive in &mut self.directives {
            if directive.keys.contains(&SchedulerKey::Walltime) {
                directive.value = Some(spell(longer));
                directive.comment = Some(format!(
                    "jobtile ends the ranks after {walltime}. The rest is for saving their work."
                ));
                self.terms.extra_time = TIME_TO_END;
            }
        }
    }

    /// Returns the fixed number of nodes and the maximum of ranks on each, or `None` if the ranks
    /// may land anywhere.
    pub fn nodes(&self) -> Option<(u64, u32)> {
        match self.need.shape {
            Shape::Ranks { .. } => None,
            Shape::Shares { nodes, ranks, .. } | Shape::WholeNodes { nodes, ranks } => {
                Some((nodes, ranks))
            }
        }
    }
}

/// Names what each option in a `qsub` directive is about. `-l` is about each resource in its list.
pub(crate) fn option_topics(directive: &str) -> Vec<String> {
    let mut topics = Vec::new();
    let mut words = directive.split_whitespace().peekable();
    while let Some(word) = words.next() {
        if word == "-l" {
            if let Some(list) = words.peek() {
                topics.extend(list.split(',').map(resource_topic));
            }
        } else if word.starts_with('-') {
            topics.push(word.to_owned());
        }
    }
    topics
}

fn resource_topic(resource: &str) -> String {
    let topic = match resource.split('=').next().unwrap_or_default() {
        "h" => "hostname",
        "nodes" | "ncpus" | "procs" => "select",
        name => name,
    };
    topic.to_owned()
}

/// Turns a job's name into one that every scheduler takes. Users still see the name they gave, and
/// tracking goes by id.
pub fn legal_name(name: &str) -> String {
    let mut legal = String::new();
    for c in name.chars().take(60) {
        let is_allowed = c.is_ascii_alphanumeric() || "-_.".contains(c);
        legal.push(if is_allowed { c } else { '_' });
    }
    let is_reserved = ["none", "all", "template"].contains(&legal.to_ascii_lowercase().as_str());
    if is_reserved || !legal.starts_with(|c: char| c.is_ascii_alphabetic()) {
        legal.insert(0, 'j');
    }
    legal
}

/// Appends the job's native options. Fails if one has the same topic as a directive that the
/// request already has.
pub(crate) fn add_native(
    request: &mut Request,
    job: &Job,
    name: SchedulerName,
    topics: impl Fn(&str) -> Vec<String>,
) -> Result<(), Diagnostic> {
    let Some(native) = job.native(name) else {
        return Ok(());
    };
    let generated = request.directives.len();
    for option in &native.options {
        let native_topics = topics(option);
        for directive in &request.directives[..generated] {
            if topics(&directive.to_string())
                .iter()
                .any(|topic| native_topics.contains(topic))
            {
                let error = Diagnostic::error(format!(
                    "the native option `{option}` clashes with `{directive}`, which the job's keys ask for"
                ));
                return Err(error
                    .at(job.draft.span(Key::Native))
                    .hint("remove the option, or the key that says the same"));
            }
        }
        request.add(Directive::verbatim(option));
    }
    Ok(())
}
