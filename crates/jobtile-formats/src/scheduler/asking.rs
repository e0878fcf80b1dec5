//! What a scheduler is asked for, as directives.

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Job, Key};
use jobtile_core::place::Plan;
use jobtile_core::request::{Need, Shape};
use serde::{Deserialize, Serialize};

/// The seconds that a job needs after its limit: half for the ranks to save their work, and half for a stage-out.
pub const TIME_TO_END: u64 = 60;

/// A job, and where it is to run.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub job: &'a Job,
    pub cluster: &'a Cluster,
    /// Its plan on the idle cluster.
    pub preview: &'a Plan,
}

impl Subject<'_> {
    pub(super) fn states_features(self) -> bool {
        self.cluster
            .nodes()
            .iter()
            .any(|nodes| !nodes.kind.features.is_empty())
    }

    pub(super) fn states_gpu_types(self) -> bool {
        self.cluster
            .nodes()
            .iter()
            .any(|nodes| !nodes.kind.gpu_types.is_empty())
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
    /// The ranks are told to end so many seconds before `walltime`.
    pub ends_early_by: u64,
    /// USR1 is the notice of a suspension and USR2 that of a kill, so neither is meant for the ranks.
    pub gets_notices: bool,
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
    /// The scheduler chooses a kind of node, and keeps the job to it.
    pub leaves_kind_open: bool,
    /// Where the request differs from the job.
    pub approximations: Vec<(Key, String)>,
    pub terms: Terms,
}

impl Request {
    pub(super) fn new(need: &Need, summary: String, cores: u64) -> Self {
        let (directives, approximations, terms) = Default::default();
        Self {
            need: need.clone(),
            directives,
            summary,
            cores,
            slots_a_core: 1,
            is_sure: true,
            leaves_kind_open: false,
            approximations,
            terms,
        }
    }

    pub(super) fn add(&mut self, directive: impl Into<String>) {
        self.directives.push((directive.into(), None));
    }

    pub(super) fn explain(&mut self, directive: impl Into<String>, comment: impl Into<String>) {
        self.directives
            .push((directive.into(), Some(comment.into())));
    }

    /// Takes the time to end out of the job's `walltime`.
    pub(super) fn end_early(&mut self, job: &Job) {
        let Some(walltime) = job.walltime else { return };
        self.terms.ends_early_by = TIME_TO_END.min(walltime.0 / 2);
        let note = format!(
            "the ranks are told to end {} s before it, so that their work is saved and staged out in time",
            self.terms.ends_early_by
        );
        self.approximations.push((Key::Walltime, note));
    }

    /// The fixed number of nodes, and the most ranks on each, unless the ranks may land anywhere.
    pub fn nodes(&self) -> Option<(u64, u32)> {
        match self.need.shape {
            Shape::Ranks { .. } => None,
            Shape::Shares { nodes, ranks, .. } | Shape::WholeNodes { nodes, ranks } => {
                Some((nodes, ranks))
            }
        }
    }
}

/// What each option in a `qsub` directive speaks of. `-l` speaks of each resource in its list.
pub(super) fn option_topics(directive: &str) -> Vec<String> {
    let words: Vec<&str> = directive.split_whitespace().collect();
    let resource = |item: &str| match item.split('=').next().unwrap_or_default() {
        "h" => "hostname".to_owned(),
        "nodes" | "ncpus" | "procs" => "select".to_owned(),
        name => name.to_owned(),
    };
    let each = words
        .iter()
        .enumerate()
        .filter(|(_, word)| word.starts_with('-'))
        .flat_map(|(position, word)| match *word {
            "-l" => words
                .get(position + 1)
                .into_iter()
                .flat_map(|list| list.split(','))
                .map(resource)
                .collect(),
            other => vec![other.to_owned()],
        });
    each.collect()
}

/// A name that every scheduler takes. Users still see their own, and tracking goes by id.
pub(crate) fn legal_name(name: &str) -> String {
    let name: String = name
        .chars()
        .map(|c| {
            if c.is_ascii_alphanumeric() || "-_.".contains(c) {
                c
            } else {
                '_'
            }
        })
        .take(60)
        .collect();
    let is_reserved = ["none", "all", "template"].contains(&name.to_ascii_lowercase().as_str());
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_reserved {
        name
    } else {
        format!("j{name}")
    }
}

/// Adds the job's raw options, unless one of them speaks of the same thing as a directive of ours.
pub(super) fn add_native(
    request: &mut Request,
    job: &Job,
    name: SchedulerName,
    topics: impl Fn(&str) -> Vec<String>,
) -> Result<(), Diagnostic> {
    let ours = request.directives.clone();
    for option in job
        .native(name)
        .into_iter()
        .flat_map(|native| &native.options)
    {
        let own = topics(option);
        if let Some((directive, _)) = ours
            .iter()
            .find(|(directive, _)| topics(directive).iter().any(|topic| own.contains(topic)))
        {
            let error = Diagnostic::error(format!(
                "the native option `{option}` clashes with `{directive}`, which the job's keys ask for"
            ));
            return Err(error
                .at(job.draft.span(Key::Native))
                .hint("remove the option, or the key that says the same"));
        }
        request.add(option);
    }
    Ok(())
}
