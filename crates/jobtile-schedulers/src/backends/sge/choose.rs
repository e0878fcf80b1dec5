//! Chooses the best of the sure requests, over all of a job's needs and the site's queues and parallel environments.

use std::cmp::Reverse;

use jobtile_core::cluster::{AllocationRule, Cluster, ParallelEnvironment, SchedulerName};
use jobtile_core::place::Site;
use jobtile_core::request::{RequestOption, Shape};

use super::strategy::{Candidate, Search, Strategy};
use crate::request::RequestContext;

/// Returns the site's parallel environments with the fixed rules that would suit these needs.
///
/// From Cluster Scheduler 9.1.4 on, `-par` gives an environment any rule. Older ones abound, so the version must be known.
pub fn overridden_environments(
    cluster: &Cluster,
    needs: &[RequestOption],
) -> Vec<ParallelEnvironment> {
    let mut environments = Vec::new();
    let version = cluster.version_of(SchedulerName::Sge);
    if !version.is_some_and(|version| version.is_at_least(&[9, 1, 4])) {
        return environments;
    }
    for need in needs {
        let (Shape::Ranks { cores, .. } | Shape::Shares { cores, .. }) = need.shape else {
            continue;
        };
        for (nodes, _) in need.nodes(cluster) {
            let rule = AllocationRule::Fixed(cores * nodes.slots_per_core(None, 1));
            for environment in &cluster.parallel_environments {
                let overridden = ParallelEnvironment {
                    rule,
                    ..environment.clone()
                };
                if !environments.contains(&overridden) {
                    environments.push(overridden);
                }
            }
        }
    }
    environments
}

/// Returns the request that leaves the scheduler most hosts to spare, of those that ask for no more than the job needs.
/// If all ask for more, returns the smallest.
pub fn best<'a>(
    context: RequestContext<'a>,
    needs: &'a [RequestOption],
    overridden: &'a [ParallelEnvironment],
) -> Option<Candidate<'a>> {
    let queues = queue_choices(context);
    let has_choice = queues.len() != 1;
    let mut candidates = Vec::new();
    for need in needs {
        for &queue in &queues {
            if has_choice && exceeds_time_limit(context, queue) {
                continue;
            }
            let mut found = candidates_in_queue(context, need, queue, overridden);
            // Slots are counted queue by queue, so a choice of queue is left open only where that cannot matter.
            if has_choice && queue.is_none() {
                found.retain(|candidate| candidate.strategy <= Strategy::OneHost);
            }
            candidates.extend(found);
        }
    }
    candidates
        .into_iter()
        .min_by_key(|candidate| Preference::of(candidate, context))
}

/// Returns the queues that a request could name. `None` leaves the queue to the scheduler.
fn queue_choices(context: RequestContext<'_>) -> Vec<Option<&str>> {
    let cluster = context.cluster;
    if let Some(named) = Site::idle(cluster).queue(&context.job.geometry) {
        return named.split(',').map(Some).collect();
    }
    let mut choices = vec![None];
    let queues = cluster.queues();
    if queues.len() > 1 {
        choices.extend(queues.into_iter().map(Some));
    }
    choices
}

fn exceeds_time_limit(context: RequestContext<'_>, queue: Option<&str>) -> bool {
    if let Some(queue) = queue
        && let Some(limit) = context.cluster.walltime_limits.get(queue)
        && let Some(walltime) = context.job.walltime
    {
        walltime > *limit
    } else {
        false
    }
}

/// Returns the sure requests for one need in one queue, with no parallel environment and with each that the queue has.
fn candidates_in_queue<'a>(
    context: RequestContext<'a>,
    need: &'a RequestOption,
    queue: Option<&'a str>,
    overridden: &'a [ParallelEnvironment],
) -> Vec<Candidate<'a>> {
    let cluster = context.cluster;
    let mut slot_ratios = Vec::new();
    for (nodes, _) in need.nodes(cluster) {
        slot_ratios.push(nodes.slots_per_core(queue, 1));
    }
    slot_ratios.sort_unstable();
    slot_ratios.dedup();

    let mut environments = vec![None];
    for environment in cluster.parallel_environments.iter().chain(overridden) {
        if is_offered(environment, queue) {
            environments.push(Some(environment));
        }
    }

    let mut candidates = Vec::new();
    for environment in environments {
        for &slots_per_core in &slot_ratios {
            let search = Search {
                cluster,
                need,
                environment,
                queue,
                slots_per_core,
                exclusive: context.job.geometry.exclusive,
            };
            candidates.extend(search.candidates());
        }
    }
    candidates
}

fn is_offered(environment: &ParallelEnvironment, queue: Option<&str>) -> bool {
    let Some(queue) = queue else {
        return true;
    };
    environment.queues.is_empty() || environment.queues.iter().any(|name| name == queue)
}

/// The order of candidates. The lowest is best, and earlier fields count for more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Preference {
    /// The cores that are asked for beyond those that the job needs.
    surplus_cores: u64,
    /// The request needs exclusive hosts, or all the slots of named ones.
    takes_whole_hosts: bool,
    spare_hosts: Reverse<u64>,
    /// The busy hosts that the job must wait for, as it has none to spare.
    awaited_hosts: u64,
    strategy: Strategy,
    hosts_taken: u64,
}

impl Preference {
    fn of(candidate: &Candidate<'_>, context: RequestContext<'_>) -> Self {
        let spare_hosts = if candidate.strategy <= Strategy::AnySpread {
            candidate.hosts.len()
        } else {
            candidate.hosts.len() - candidate.hosts_taken
        };
        let awaited_hosts = if spare_hosts == 0 {
            candidate.hosts.intersection(&context.cluster.busy).len()
        } else {
            0
        };
        let cores = candidate.slots / u64::from(candidate.slots_per_core);
        Self {
            surplus_cores: cores.saturating_sub(context.preview.cores()),
            takes_whole_hosts: candidate.strategy > Strategy::OneHost || candidate.exclusive,
            spare_hosts: Reverse(spare_hosts),
            awaited_hosts,
            strategy: candidate.strategy,
            hosts_taken: candidate.hosts_taken,
        }
    }
}
