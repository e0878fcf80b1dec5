//! Asks for one slot for each rank, with so much of a per-slot consumable that a host can take only one.
//!
//! The trick needs nothing from the site, but guarantees nothing, so it is used only on request.

use jobtile_core::cluster::{AllocationRule, Cluster, ParallelEnvironment};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Job, Key, SchedulerKey};
use jobtile_core::place::Site;
use jobtile_core::request::{Memory, RequestOption, Shape};
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::words::count;

use super::resources::name_hosts;
use crate::request::{Directive, Request, RequestContext};

/// The part of a host's consumable that is asked for, which leaves a little for the host itself.
const PERCENT: u64 = 95;

const REMOVE_IT: &str = "remove it, and a sure request is chosen";

/// Equal hosts that the job could land on.
struct HostGroup {
    hosts: HostList,
    /// The usable cores of each host.
    cores: u32,
    /// What each host holds of the consumable.
    capacity: Bytes,
}

impl HostGroup {
    /// Counts the slots that each host can give, if a slot takes `per_slot` of the consumable.
    fn slots_per_host(&self, per_slot: Bytes) -> u64 {
        self.capacity.0 / per_slot.0
    }
}

/// Writes the request for a job that sets `slot_per_process` to the consumable `resource`.
pub fn request(
    context: RequestContext<'_>,
    need: &RequestOption,
    resource: &str,
) -> Result<Request, Diagnostic> {
    let RequestContext { job, cluster, .. } = context;
    let Shape::Ranks { processes, cores } = need.shape else {
        let cause = "needs equal ranks, with no limits, totals or tile";
        return Err(refusal(job, cause, REMOVE_IT));
    };
    let queue = Site::idle(cluster).queue(&job.geometry);
    let allowed = job
        .geometry
        .hosts
        .clone()
        .unwrap_or_else(|| cluster.hosts());
    let groups = host_groups(cluster, queue, &allowed, resource);
    let wide_enough = groups.iter().filter(|group| group.cores >= cores);
    let Some(min_capacity) = wide_enough.map(|group| group.capacity).min() else {
        let cause = format!(
            "names {resource}, but no host with {} has that as a consumable",
            count(cores, "core")
        );
        let hint = "name a memory consumable that `jobtile cluster --format toml` lists";
        return Err(refusal(job, &cause, hint));
    };

    let mut mebibytes = (min_capacity.0 / 100 * PERCENT / MIB).max(1);
    if let Some(Memory::PerCore(per_core)) = need.memory {
        let per_rank = per_core.0 * u64::from(cores);
        mebibytes = mebibytes.max(per_rank.div_ceil(MIB));
    }
    let per_slot = Bytes(mebibytes * MIB);
    let total_slots: u64 = groups
        .iter()
        .map(|group| group.hosts.len() * group.slots_per_host(per_slot))
        .sum();
    if total_slots < processes {
        let cause = format!(
            "cannot be met: the hosts have {} of {resource}={per_slot}, not {processes}",
            count(total_slots, "slot")
        );
        return Err(refusal(job, &cause, REMOVE_IT));
    }
    let Some(environment) = spanning_environment(cluster) else {
        let cause = "needs a parallel environment that spans hosts";
        return Err(refusal(job, cause, "ask an administrator for one"));
    };

    let verdict = verdict(&groups, resource, per_slot, cores);
    let summary =
        format!("one slot a rank with {resource}={mebibytes}M, which reserves no cores; {verdict}");
    let mut request = Request::new(need, summary.clone(), processes * u64::from(cores));
    request.add(
        Directive::new("-pe", format!("{} {processes}", environment.name))
            .carrying(SchedulerKey::Exclusive)
            .because(format!("Asks for {summary}.")),
    );
    request.add(
        Directive::new(format!("-l {resource}"), format!("{mebibytes}M"))
            .carrying(SchedulerKey::Memory),
    );
    name_hosts(&mut request, cluster, &allowed, queue);
    request.terms.cores_per_slot = Some(cores);
    request.is_sure = false;
    request.approximations.push((Key::Native, summary));
    Ok(request)
}

fn refusal(job: &Job, cause: &str, hint: &str) -> Diagnostic {
    Diagnostic::error(format!("`slot_per_process` {cause}"))
        .at(job.draft.span(Key::Native))
        .hint(hint)
}

/// Returns the allowed hosts of the queue that have the consumable.
fn host_groups(
    cluster: &Cluster,
    queue: Option<&str>,
    allowed: &HostList,
    resource: &str,
) -> Vec<HostGroup> {
    let mut groups = Vec::new();
    for nodes in cluster.nodes() {
        if queue.is_some_and(|queue| !nodes.serves(queue)) {
            continue;
        }
        let hosts = nodes.hosts.intersection(allowed);
        if !hosts.is_empty()
            && let Some(&capacity) = nodes.consumables.get(resource)
        {
            let cores = nodes.node_type.usable.core_count();
            groups.push(HostGroup {
                hosts,
                cores,
                capacity,
            });
        }
    }
    groups
}

/// Finds a parallel environment that can give one slot on each of several hosts. One that fills hosts up comes last.
fn spanning_environment(cluster: &Cluster) -> Option<&ParallelEnvironment> {
    let spanning = cluster.parallel_environments.iter().filter(|environment| {
        environment.control_slaves
            && matches!(
                environment.rule,
                AllocationRule::Fixed(1) | AllocationRule::RoundRobin | AllocationRule::FillUp
            )
    });
    spanning.min_by_key(|environment| environment.rule == AllocationRule::FillUp)
}

/// Says which hosts defeat the trick, by taking a rank that they are too small for or by taking several.
fn verdict(groups: &[HostGroup], resource: &str, per_slot: Bytes, cores_per_rank: u32) -> String {
    let mut defeats = Vec::new();
    for group in groups {
        let HostGroup { hosts, cores, .. } = group;
        let slots = group.slots_per_host(per_slot);
        if slots == 0 {
            continue;
        }
        if *cores < cores_per_rank {
            defeats.push(format!(
                "{hosts}, with too few cores ({cores}) and enough {resource}"
            ));
        } else if slots >= 2 {
            let outcome = if slots * u64::from(cores_per_rank) <= u64::from(*cores) {
                "they have cores for those"
            } else {
                "the job would then fail"
            };
            defeats.push(format!(
                "{hosts}, with {resource} for {slots} ranks ({outcome})"
            ));
        }
    }
    if defeats.is_empty() {
        "no host defeats it today".into()
    } else {
        format!("it is defeated by {}", defeats.join("; and by "))
    }
}
