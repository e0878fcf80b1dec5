//! Chooses among the ways to ask for a job, so that the wish for one kind of node costs no wait.

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Geometry, Key, MixedNodes};
use jobtile_core::place::Site;
use jobtile_core::request::{Need, Shape, needs};

use super::{Request, Scheduler, Subject, Trial};
use crate::command::World;

/// Each costs the scheduler a simulation of its queue.
const MOST_TRIALS: usize = 8;
/// Estimates of a start that differ by no more than so many seconds are the same.
const SAME_START: i64 = 30;

/// The sure ways to ask for a job, each list with the best first.
#[derive(Clone, Default)]
pub struct Ways {
    /// Those that keep the job to one kind of node.
    unmixed: Vec<Need>,
    mixed: Vec<Need>,
}

impl Ways {
    pub fn of(subject: Subject<'_>) -> Self {
        let geometry = &subject.job.geometry;
        let with = |mixed_nodes| {
            needs(
                &Geometry {
                    mixed_nodes,
                    ..geometry.clone()
                },
                subject.cluster,
                subject.preview,
            )
        };
        match geometry.mixed_nodes {
            MixedNodes::Allow => Self {
                unmixed: Vec::new(),
                mixed: with(MixedNodes::Allow),
            },
            MixedNodes::Avoid if subject.cluster.kinds().len() > 1 => Self {
                unmixed: with(MixedNodes::Avoid),
                mixed: with(MixedNodes::Allow),
            },
            wish => Self {
                unmixed: with(wish),
                mixed: Vec::new(),
            },
        }
    }

    pub fn map(&self, change: impl Fn(&[Need]) -> Vec<Need>) -> Self {
        Self {
            unmixed: change(&self.unmixed),
            mixed: change(&self.mixed),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.unmixed.is_empty() && self.mixed.is_empty()
    }
}

/// Turns the best of some needs into a request.
type Write<'a> = &'a dyn Fn(&[Need]) -> Result<Request, Diagnostic>;

#[derive(Clone, Copy)]
pub struct Chooser<'a> {
    pub subject: Subject<'a>,
    pub scheduler: &'a dyn Scheduler,
    /// Set if the scheduler is here and may be asked, with the time in seconds since 1970.
    pub live: Option<(&'a dyn World, i64)>,
}

struct Candidate {
    request: Request,
    is_mixed: bool,
}

impl Chooser<'_> {
    /// The first way that can start now. Failing that, the one that can start soonest.
    pub fn choose(&self, ways: &Ways, write: Write<'_>) -> Result<Request, Diagnostic> {
        let first = self.first_choices(ways, write)?;
        let eligible = Site::idle(self.subject.cluster)
            .offer(&self.subject.job.geometry)
            .hosts();
        let has_choice = first.len() > 1 || first[0].request.need.hosts.len() < eligible.len();
        // Today's load says nothing of what a sweep's later members will meet, or a job that must first wait.
        let job = self.subject.job;
        let starts_later = job.members() > 1
            || job.not_before.is_some()
            || !job.after.is_empty()
            || !job.after_any.is_empty();
        let discovered;
        let load = match self.live {
            _ if !has_choice || starts_later => None,
            _ if self.subject.cluster.is_discovered => Some(self.subject.cluster),
            Some((world, _)) => {
                discovered = self
                    .scheduler
                    .discover(world, &mut Diagnostics::default())
                    .ok();
                discovered.as_ref()
            }
            None => None,
        };
        let Some(load) = load else {
            // With nothing known of the load, only the scheduler's own choice is sure to cost no wait.
            let is_left_open = |one: &&Candidate| one.is_mixed || one.request.leaves_kind_open;
            return Ok(self.taken(first.iter().find(is_left_open).unwrap_or(&first[0])));
        };
        let candidates = self.all_choices(first, ways, load, write);
        let position = self
            .by_trial(&candidates)
            .unwrap_or_else(|| self.by_load(&candidates, load));
        Ok(self.taken(&candidates[position]))
    }

    fn taken(&self, candidate: &Candidate) -> Request {
        let mut request = candidate.request.clone();
        let nodes = request.need.nodes(self.subject.cluster);
        let may_mix = candidate.is_mixed
            && self.subject.preview.processes() > 1
            && request.nodes().is_none_or(|(count, _)| count > 1)
            && nodes.iter().any(|(own, _)| own.kind != nodes[0].0.kind);
        let is_said = request
            .approximations
            .iter()
            .any(|(key, _)| *key == Key::MixedNodes);
        if may_mix && !is_said && self.subject.job.geometry.mixed_nodes == MixedNodes::Avoid {
            let note = "kinds of node may mix, since keeping to one could cost a wait; `forbid` keeps to one";
            request.approximations.push((Key::MixedNodes, note.into()));
        }
        request
    }

    /// The scheduler's own choice of one kind, the best request for one kind, and the best for any.
    fn first_choices(&self, ways: &Ways, write: Write<'_>) -> Result<Vec<Candidate>, Diagnostic> {
        let (mut candidates, mut refusal) = (Vec::new(), None);
        for (needs, is_mixed) in [(&ways.unmixed, false), (&ways.mixed, true)] {
            match (!needs.is_empty()).then(|| write(needs)) {
                Some(Ok(request)) => add(&mut candidates, request, is_mixed),
                Some(Err(error)) => _ = refusal.get_or_insert(error),
                None => {}
            }
        }
        let Some(best) = candidates.first() else {
            return Err(refusal.unwrap_or_else(|| {
                Diagnostic::error("the job can be placed, but cannot be requested")
            }));
        };
        let position = usize::from(best.request.nodes().is_some_and(|(nodes, _)| nodes == 1));
        if let Some((need, directive)) = self.scheduler.of_any_one_kind(
            self.subject,
            &ways.unmixed,
            self.live.map(|(world, _)| world),
        ) && let Ok(mut request) = write(&[need])
        {
            request.explain(
                directive,
                "All nodes are of one kind, which the scheduler chooses.",
            );
            request.summary += ", all of one kind";
            request.leaves_kind_open = true;
            candidates.insert(
                position,
                Candidate {
                    request,
                    is_mixed: false,
                },
            );
        }
        Ok(candidates)
    }

    /// Adds a request for each other need, and last for the hosts that are idle, which a request may have to name.
    fn all_choices(
        &self,
        mut candidates: Vec<Candidate>,
        ways: &Ways,
        load: &Cluster,
        write: Write<'_>,
    ) -> Vec<Candidate> {
        let on_idle_hosts = |need: &Need| {
            let hosts = need.hosts.difference(&load.busy).difference(&load.down);
            let is_enough = match need.shape {
                Shape::Ranks { .. } => !hosts.is_empty(),
                Shape::Shares { nodes, .. } | Shape::WholeNodes { nodes, .. } => {
                    hosts.len() >= nodes
                }
            };
            is_enough.then(|| Need {
                hosts,
                ..need.clone()
            })
        };
        for (needs, is_mixed) in [(&ways.unmixed, false), (&ways.mixed, true)] {
            // The last need takes whole nodes for want of a better way, which is not worth an earlier start.
            for need in needs.iter().take(needs.len().saturating_sub(1).max(1)) {
                let Ok(request) = write(std::slice::from_ref(need)) else {
                    continue;
                };
                // Where a job's size follows that of its nodes, smaller ones would give it less than the user was shown.
                if request.cores < self.subject.preview.cores() {
                    continue;
                }
                let has_chosen_hosts = request.need.hosts != need.hosts;
                add(&mut candidates, request, is_mixed);
                if has_chosen_hosts
                    && let Some(Ok(request)) = on_idle_hosts(need).map(|need| write(&[need]))
                {
                    add(&mut candidates, request, is_mixed);
                }
            }
        }
        candidates.sort_by_key(|candidate| candidate.is_mixed);
        candidates
    }

    /// Nothing if the scheduler cannot say when jobs would start.
    fn by_trial(&self, candidates: &[Candidate]) -> Option<usize> {
        let (world, now) = self.live.filter(|_| candidates.len() > 1)?;
        let first_mixed = candidates.iter().position(|candidate| candidate.is_mixed);
        let mut soonest: Option<(i64, usize)> = None;
        for (position, candidate) in candidates.iter().enumerate() {
            if position >= MOST_TRIALS && Some(position) != first_mixed {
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
        // If it takes none, the widest request gets the refusal that says most.
        Some(
            soonest
                .map(|(_, position)| position)
                .or(first_mixed)
                .unwrap_or(0),
        )
    }

    fn by_load(&self, candidates: &[Candidate], load: &Cluster) -> usize {
        // A native option may rule out the very kind that we would keep to, and we cannot tell.
        let mut natives = self
            .subject
            .job
            .native(self.scheduler.name())
            .into_iter()
            .flat_map(|native| &native.options);
        let chooses_hosts = |option: &String| {
            HOST_OPTIONS
                .iter()
                .any(|start| option.trim_start().starts_with(start))
        };
        if natives.any(chooses_hosts)
            && let Some(position) = candidates.iter().position(|candidate| candidate.is_mixed)
        {
            return position;
        }
        let free: Vec<f64> = candidates
            .iter()
            .map(|one| free_share(&one.request, self.subject.cluster, load))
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

/// How native options begin that can narrow a job's hosts.
const HOST_OPTIONS: [&str; 12] = [
    "-l",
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

fn add(candidates: &mut Vec<Candidate>, request: Request, is_mixed: bool) {
    if candidates
        .iter()
        .all(|old| old.request.directives != request.directives)
    {
        candidates.push(Candidate { request, is_mixed });
    }
}

/// How much of a request its hosts have free now, where 1 is all of it.
fn free_share(request: &Request, cluster: &Cluster, load: &Cluster) -> f64 {
    let (wanted, width) = match request.need.shape {
        Shape::Ranks { processes, cores } => (processes, u64::from(cores)),
        Shape::Shares { nodes, cores, .. } => (nodes, (request.cores / nodes).max(cores.into())),
        Shape::WholeNodes { nodes, .. } => (nodes, 0),
    };
    let pieces_in = |cores: u32| match request.need.shape {
        Shape::Ranks { .. } => u64::from(cores) / width,
        _ => u64::from(request.terms.alone || u64::from(cores) >= width),
    };
    let mut free = 0;
    for (nodes, hosts) in request.need.nodes(cluster) {
        let idle = hosts.difference(&load.busy).difference(&load.down);
        free += idle.len() * pieces_in(nodes.kind.usable.core_count());
    }
    // Of a busy host only the free cores are known, and not its memory or its GPUs.
    if !request.terms.alone && request.need.gpus == 0 {
        let partly_free = load
            .free_cores
            .iter()
            .filter(|(host, _)| request.need.hosts.contains(host));
        free += partly_free.map(|(_, cores)| pieces_in(*cores)).sum::<u64>();
    }
    free as f64 / wanted as f64
}
