//! Chooses among the ways to ask for a job, so that the wish for one kind of node costs no wait.

use std::borrow::Cow;

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Geometry, Key, MixedNodes};
use jobtile_core::place::Site;
use jobtile_core::request::{RequestOption, Shape, needs};

use crate::command::World;
use crate::request::{Request, RequestContext};
use crate::submission::Trial;
use crate::traits::Scheduler;

/// The limit on trial submissions, each of which costs the scheduler a simulation of its queue.
const MAX_TRIALS: usize = 8;
/// Estimates of a start that differ by no more than so many seconds are the same.
const SAME_START: i64 = 30;

/// The sure ways to ask for a job, each list with the best first.
#[derive(Clone, Default)]
pub struct Ways {
    /// These needs keep the job to one kind of node.
    unmixed: Vec<RequestOption>,
    mixed: Vec<RequestOption>,
}

impl Ways {
    /// Works out the ways to ask for a job, as far as its `mixed_nodes` allows them.
    pub fn of(context: RequestContext<'_>) -> Self {
        match context.job.geometry.mixed_nodes {
            MixedNodes::Allow => Self {
                unmixed: Vec::new(),
                mixed: needs_with(context, MixedNodes::Allow),
            },
            MixedNodes::Avoid if context.cluster.node_types().len() > 1 => Self {
                unmixed: needs_with(context, MixedNodes::Avoid),
                mixed: needs_with(context, MixedNodes::Allow),
            },
            wish => Self {
                unmixed: needs_with(context, wish),
                mixed: Vec::new(),
            },
        }
    }

    /// Applies a change to both lists of needs.
    pub fn map(&self, change: impl Fn(&[RequestOption]) -> Vec<RequestOption>) -> Self {
        Self {
            unmixed: change(&self.unmixed),
            mixed: change(&self.mixed),
        }
    }

    /// Whether there is no way to ask for the job.
    pub fn is_empty(&self) -> bool {
        self.unmixed.is_empty() && self.mixed.is_empty()
    }
}

/// Returns the job's needs as they are with another value of `mixed_nodes`.
fn needs_with(context: RequestContext<'_>, mixed_nodes: MixedNodes) -> Vec<RequestOption> {
    let geometry = Geometry {
        mixed_nodes,
        ..context.job.geometry.clone()
    };
    needs(&geometry, context.cluster, context.preview)
}

/// A function that turns the best of some needs into a request.
type Write<'a> = &'a dyn Fn(&[RequestOption]) -> Result<Request, Diagnostic>;

/// Picks the request for a job that will start soonest on one scheduler.
#[derive(Clone, Copy)]
pub struct Chooser<'a> {
    /// The job, its cluster and its plan.
    pub context: RequestContext<'a>,
    /// The scheduler that is to run the job.
    pub scheduler: &'a dyn Scheduler,
    /// The world and the time in seconds since 1970, if the scheduler is here and may be asked.
    pub live: Option<(&'a dyn World, i64)>,
}

struct Candidate {
    request: Request,
    is_mixed: bool,
}

impl Chooser<'_> {
    /// Returns the request for the first way that can start now, or else for the one that can start soonest.
    pub fn choose(&self, ways: &Ways, write: Write<'_>) -> Result<Request, Diagnostic> {
        let first = self.first_choices(ways, write)?;
        let Some(load) = self.relevant_load(&first) else {
            // With nothing known of the load, only the scheduler's own choice is sure to cost no wait.
            let left_open = first
                .iter()
                .find(|candidate| candidate.is_mixed || candidate.request.leaves_kind_open);
            return Ok(self.accept(left_open.unwrap_or(&first[0])));
        };
        let candidates = self.all_choices(first, ways, &load, write);
        let position = self
            .by_trial(&candidates)
            .unwrap_or_else(|| self.by_load(&candidates, &load));
        Ok(self.accept(&candidates[position]))
    }

    /// Returns the cluster with its present load, if that can be known and bears on the choice.
    fn relevant_load(&self, first: &[Candidate]) -> Option<Cow<'_, Cluster>> {
        let RequestContext { job, cluster, .. } = self.context;
        let eligible = Site::idle(cluster).eligible_nodes(&job.geometry).hosts();
        let has_choice = first.len() > 1 || first[0].request.need.hosts.len() < eligible.len();
        // Today's load says nothing of what a sweep's later members will meet, or a job that must first wait.
        let starts_later = job.members() > 1
            || job.not_before.is_some()
            || !job.after.is_empty()
            || !job.after_any.is_empty();
        if !has_choice || starts_later {
            return None;
        }
        if cluster.is_discovered {
            return Some(Cow::Borrowed(cluster));
        }
        let (world, _) = self.live?;
        let discovered = self.scheduler.discover(world, &mut Diagnostics::default());
        discovered.ok().map(Cow::Owned)
    }

    /// Returns a candidate's request, with a note if it mixes kinds of node against the job's wish.
    fn accept(&self, candidate: &Candidate) -> Request {
        let mut request = candidate.request.clone();
        let nodes = request.need.nodes(self.context.cluster);
        let may_mix = candidate.is_mixed
            && self.context.preview.processes() > 1
            && request.nodes().is_none_or(|(count, _)| count > 1)
            && nodes
                .iter()
                .any(|(group, _)| group.node_type != nodes[0].0.node_type);
        let is_noted = request
            .approximations
            .iter()
            .any(|(key, _)| *key == Key::MixedNodes);
        if may_mix && !is_noted && self.context.job.geometry.mixed_nodes == MixedNodes::Avoid {
            let note = "kinds of node may mix, since keeping to one could cost a wait; `forbid` keeps to one";
            request.approximations.push((Key::MixedNodes, note.into()));
        }
        request
    }

    /// Returns the scheduler's own choice of one kind, the best request for one kind, and the best for any.
    fn first_choices(&self, ways: &Ways, write: Write<'_>) -> Result<Vec<Candidate>, Diagnostic> {
        let mut candidates = Vec::new();
        let mut first_refusal = None;
        for (needs, is_mixed) in [(&ways.unmixed, false), (&ways.mixed, true)] {
            if needs.is_empty() {
                continue;
            }
            match write(needs) {
                Ok(request) => add(&mut candidates, request, is_mixed),
                Err(error) => first_refusal = first_refusal.or(Some(error)),
            }
        }
        let Some(best) = candidates.first() else {
            return Err(first_refusal.unwrap_or_else(|| {
                Diagnostic::error("the job can be placed, but cannot be requested")
            }));
        };
        // A request for a single node stays ahead of the scheduler's choice of a kind.
        let position = match best.request.nodes() {
            Some((1, _)) => 1,
            _ => 0,
        };
        if let Some(candidate) = self.any_one_kind(ways, write) {
            candidates.insert(position, candidate);
        }
        Ok(candidates)
    }

    /// Makes the request that leaves the choice of one kind to the scheduler, if it can make one.
    fn any_one_kind(&self, ways: &Ways, write: Write<'_>) -> Option<Candidate> {
        let world = self.live.map(|(world, _)| world);
        let (need, directive) =
            self.scheduler
                .of_any_one_kind(self.context, &ways.unmixed, world)?;
        let mut request = write(&[need]).ok()?;
        request.add(directive.because("All nodes are of one kind, which the scheduler chooses."));
        request.summary += ", all of one kind";
        request.leaves_kind_open = true;
        Some(Candidate {
            request,
            is_mixed: false,
        })
    }

    /// Adds a request for each other need, and last for the hosts that are idle, which a request may have to name.
    fn all_choices(
        &self,
        mut candidates: Vec<Candidate>,
        ways: &Ways,
        load: &Cluster,
        write: Write<'_>,
    ) -> Vec<Candidate> {
        for (needs, is_mixed) in [(&ways.unmixed, false), (&ways.mixed, true)] {
            // The last need takes whole nodes for want of a better way, which is not worth an earlier start.
            for need in needs.iter().take(needs.len().saturating_sub(1).max(1)) {
                let Ok(request) = write(std::slice::from_ref(need)) else {
                    continue;
                };
                // Where a job's size follows that of its nodes, smaller ones would give it less than the user was shown.
                if request.cores < self.context.preview.cores() {
                    continue;
                }
                let has_chosen_hosts = request.need.hosts != need.hosts;
                add(&mut candidates, request, is_mixed);
                if has_chosen_hosts
                    && let Some(need) = on_idle_hosts(need, load)
                    && let Ok(request) = write(&[need])
                {
                    add(&mut candidates, request, is_mixed);
                }
            }
        }
        candidates.sort_by_key(|candidate| candidate.is_mixed);
        candidates
    }

    /// Picks the candidate that the scheduler would start soonest. Returns `None` if it cannot say.
    fn by_trial(&self, candidates: &[Candidate]) -> Option<usize> {
        if candidates.len() < 2 {
            return None;
        }
        let (world, now) = self.live?;
        let first_mixed = candidates.iter().position(|candidate| candidate.is_mixed);
        let mut soonest: Option<(i64, usize)> = None;
        for (position, candidate) in candidates.iter().enumerate() {
            if position >= MAX_TRIALS && Some(position) != first_mixed {
                continue;
            }
            let Trial::Starts { moment, .. } =
                self.scheduler.try_request(&candidate.request, world)?
            else {
                continue;
            };
            if soonest.is_none_or(|(earlier, _)| moment < earlier - SAME_START) {
                soonest = Some((moment, position));
            }
            if moment <= now + SAME_START {
                break;
            }
        }
        match soonest {
            Some((_, position)) => Some(position),
            // If the scheduler takes none, the widest request gets the refusal that says most.
            None => Some(first_mixed.unwrap_or(0)),
        }
    }
    /// Picks a candidate by how much of each the cluster has free now.
    fn by_load(&self, candidates: &[Candidate], load: &Cluster) -> usize {
        // A native option may rule out the very kind that we would keep to, and we cannot tell.
        if let Some(native) = self.context.job.native(self.scheduler.name())
            && native.options.iter().any(|option| chooses_hosts(option))
            && let Some(position) = candidates.iter().position(|candidate| candidate.is_mixed)
        {
            return position;
        }
        let free: Vec<f64> = candidates
            .iter()
            .map(|candidate| free_share(&candidate.request, self.context.cluster, load))
            .collect();
        if let Some(position) = free.iter().position(|share| *share >= 1.0) {
            return position;
        }
        // None starts now, so the kind that lacks least is taken to start soonest.
        let mut best = 0;
        for (position, candidate) in candidates.iter().enumerate() {
            if candidate.is_mixed == candidates[0].is_mixed && free[position] > free[best] {
                best = position;
            }
        }
        best
    }
}

/// Native options that begin with one of these can narrow a job's hosts.
const HOST_OPTIONS: [&str; 15] = [
    "-l",
    "-p",
    "-x",
    "--exclude",
    "-q",
    "-R",
    "-m ",
    "-C",
    "-w",
    "--require",
    "require",
    "--constraint",
    "--nodelist",
    "--reservation",
    "--partition",
];

fn chooses_hosts(option: &str) -> bool {
    let option = option.trim_start();
    HOST_OPTIONS.iter().any(|start| option.starts_with(start))
}

/// Narrows a need to its idle hosts, if there are enough of them.
fn on_idle_hosts(need: &RequestOption, load: &Cluster) -> Option<RequestOption> {
    let hosts = need.hosts.difference(&load.busy).difference(&load.down);
    let is_enough = match need.shape {
        Shape::Ranks { .. } => !hosts.is_empty(),
        Shape::Shares { nodes, .. } | Shape::WholeNodes { nodes, .. } => hosts.len() >= nodes,
    };
    if !is_enough {
        return None;
    }
    Some(RequestOption {
        hosts,
        ..need.clone()
    })
}

/// Appends a candidate, unless an earlier one has the same directives.
fn add(candidates: &mut Vec<Candidate>, request: Request, is_mixed: bool) {
    if candidates
        .iter()
        .all(|old| old.request.directives != request.directives)
    {
        candidates.push(Candidate { request, is_mixed });
    }
}

/// Returns how much of a request its hosts have free now, where 1 is all of it.
fn free_share(request: &Request, cluster: &Cluster, load: &Cluster) -> f64 {
    let (wanted, width) = match request.need.shape {
        Shape::Ranks { processes, cores } => (processes, u64::from(cores)),
        Shape::Shares { nodes, cores, .. } => (nodes, (request.cores / nodes).max(cores.into())),
        Shape::WholeNodes { nodes, .. } => (nodes, 0),
    };
    let mut free = 0;
    for (nodes, hosts) in request.need.nodes(cluster) {
        let idle = hosts.difference(&load.busy).difference(&load.down);
        free += idle.len() * pieces_on_host(request, width, nodes.node_type.usable.core_count());
    }
    // Of a busy host only the free cores are known, and not its memory or its GPUs.
    if !request.terms.alone && request.need.gpus == 0 {
        for (host, cores) in &load.free_cores {
            if request.need.hosts.contains(host) {
                free += pieces_on_host(request, width, *cores);
            }
        }
    }
    free as f64 / wanted as f64
}

/// Counts the ranks or node shares of `width` cores that a request can put on a host with `free_cores`.
fn pieces_on_host(request: &Request, width: u64, free_cores: u32) -> u64 {
    let free_cores = u64::from(free_cores);
    if matches!(request.need.shape, Shape::Ranks { .. }) {
        free_cores / width
    } else if request.terms.alone || free_cores >= width {
        1
    } else {
        0
    }
}
