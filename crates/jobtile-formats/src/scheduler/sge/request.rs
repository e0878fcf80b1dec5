//! Chooses among the sure requests, and writes the choice as `qsub` options.

use std::cmp::Reverse;

use jobtile_core::cluster::{
    AllocationRule, Cluster, MemoryScope, ParallelEnvironment, SchedulerName,
};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::Key;
use jobtile_core::place::Site;
use jobtile_core::request::{Memory, Need, Shape};
use jobtile_core::units::{Bytes, MIB, Seconds};
use jobtile_core::words::count;

use super::slot_trick;
use super::strategy::{Candidate, Search, Strategy};
use crate::scheduler::{Request, Subject, TIME_TO_END, add_native, legal_name, option_topics};

pub fn memory_resource(cluster: &Cluster) -> &str {
    cluster.sge.memory_resource.as_deref().unwrap_or("h_vmem")
}

pub fn request(subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
    let (job, cluster) = (subject.job, subject.cluster);
    let needs = &on_one_host_if_gpus(subject, needs)?;
    let mut request = match job
        .native(SchedulerName::Sge)
        .and_then(|native| native.slot_per_process.as_deref())
    {
        Some(resource) => slot_trick::request(subject, &needs[0], resource)?,
        None => {
            let overridden = with_own_rules(cluster, needs);
            written(
                &best(subject, needs, &overridden).ok_or_else(|| refusal(subject, &needs[0]))?,
                cluster,
            )
        }
    };
    if let Some(resource) = cluster
        .sge
        .gpu_resource
        .as_ref()
        .filter(|_| request.need.gpus > 0)
    {
        request.add(format!("-l {resource}={}", request.need.gpus));
        request.terms.gpus = Some(request.need.gpus);
    }
    // The #! line is ignored in Grid Engine's usual start mode.
    request.directives.splice(
        0..0,
        [
            (format!("-N {}", legal_name(&job.name)), None),
            ("-S /bin/bash".into(), None),
        ],
    );
    if cluster
        .nodes()
        .iter()
        .all(|nodes| nodes.kind.features.is_empty())
    {
        job.geometry
            .features
            .iter()
            .for_each(|feature| request.add(format!("-l {feature}")));
    }
    request.directives.extend(
        job.account
            .iter()
            .map(|account| (format!("-A {account}"), None)),
    );
    request.directives.extend(
        job.walltime
            .map(|walltime| (format!("-l h_rt={}", walltime.clock()), None)),
    );
    request.add(if job.requeue { "-r y" } else { "-r n" });
    if job
        .native(SchedulerName::Sge)
        .is_some_and(|native| native.options.iter().any(|option| option.contains('#')))
    {
        let error = Diagnostic::error(
            "a native option holds `#`, where Grid Engine ends a directive even inside quotes",
        );
        return Err(error
            .at(job.draft.span(Key::Native))
            .hint("set variables in [environment] instead"));
    }
    add_native(&mut request, job, SchedulerName::Sge, option_topics)?;
    Ok(request)
}

/// Grid Engine kills without warning, both at `h_rt` and for `qdel`, unless it is asked for notice.
///
/// `s_rt` would not do: the job is killed as soon as the queue's `notify` time after it has passed.
pub fn leave_time_to_end(subject: Subject<'_>, request: &mut Request) {
    let cluster = subject.cluster;
    // A job that asks for these signals itself has a program that expects them.
    if !request
        .directives
        .iter()
        .any(|(directive, _)| directive.contains("-notify") || directive.contains("s_rt="))
    {
        request.explain(
            "-notify",
            "Without notice, a job that is deleted could not save its work.",
        );
        request.terms.gets_notices = true;
    }
    let Some(walltime) = subject.job.walltime else {
        return;
    };
    let longer = Seconds(walltime.0 + TIME_TO_END);
    // Users often ask for just as much as a queue allows, and a job that asks for more waits for ever.
    let are_limits_known = cluster.is_discovered || !cluster.walltime_limits.is_empty();
    let may_pass_a_limit = if are_limits_known {
        cluster
            .walltime_limits
            .values()
            .any(|limit| (walltime..longer).contains(limit))
    } else {
        walltime.0 >= 10 * TIME_TO_END
    };
    if may_pass_a_limit {
        return request.end_early(subject.job);
    }
    if let Some(limit) = request
        .directives
        .iter_mut()
        .find(|(directive, _)| directive.starts_with("-l h_rt="))
    {
        let comment =
            format!("jobtile ends the ranks after {walltime}. The rest is for saving their work.");
        *limit = (format!("-l h_rt={}", longer.clock()), Some(comment));
    }
}

/// The ids of a resource map are told rightly only to a job on one host.
fn on_one_host_if_gpus(subject: Subject<'_>, needs: &[Need]) -> Result<Vec<Need>, Diagnostic> {
    let mut needs = needs.to_vec();
    if subject.cluster.sge.gpu_resource.is_some() && subject.job.geometry.wants_gpus() {
        needs.retain(|need| {
            matches!(
                need.shape,
                Shape::Ranks { processes: 1, .. }
                    | Shape::Shares { nodes: 1, .. }
                    | Shape::WholeNodes { nodes: 1, .. }
            )
        });
    }
    if needs.is_empty() {
        let error = Diagnostic::error(
            "Grid Engine tells a job its GPUs only if it has one host, and this job needs more",
        );
        return Err(
            error.hint("make it fit one host, or ask for the GPUs with [native.sge] options")
        );
    }
    Ok(needs)
}

/// From Cluster Scheduler 9.1.4 on, `-par` gives an environment any rule. Older ones abound, so the version must be known.
fn with_own_rules(cluster: &Cluster, needs: &[Need]) -> Vec<ParallelEnvironment> {
    let mut all: Vec<ParallelEnvironment> = Vec::new();
    if !cluster
        .version_of(SchedulerName::Sge)
        .is_some_and(|version| version.is_at_least(&[9, 1, 4]))
    {
        return all;
    }
    for need in needs {
        let (Shape::Ranks { cores, .. } | Shape::Shares { cores, .. }) = need.shape else {
            continue;
        };
        for (nodes, _) in need.nodes(cluster) {
            let rule = AllocationRule::Fixed(cores * nodes.slots_a_core(None, 1));
            for environment in &cluster.parallel_environments {
                let overridden = ParallelEnvironment {
                    rule,
                    ..environment.clone()
                };
                if !all.contains(&overridden) {
                    all.push(overridden);
                }
            }
        }
    }
    all
}

/// Of the requests that ask for no more than the job needs, the one that leaves the scheduler most hosts to spare.
/// Failing those, the smallest.
fn best<'a>(
    subject: Subject<'a>,
    needs: &'a [Need],
    overridden: &'a [ParallelEnvironment],
) -> Option<Candidate<'a>> {
    let (cluster, geometry) = (subject.cluster, &subject.job.geometry);
    let queues = match Site::idle(cluster).queue(geometry) {
        Some(named) => named.split(',').map(Some).collect(),
        // Slots are counted queue by queue, so a choice of queue is left open only where that cannot matter.
        None if cluster.queues().len() > 1 => std::iter::once(None)
            .chain(cluster.queues().into_iter().map(Some))
            .collect(),
        None => vec![None],
    };
    let in_time = |queue: &&Option<&str>| {
        let limit = queue.and_then(|queue| cluster.walltime_limits.get(queue));
        queues.len() == 1
            || limit
                .zip(subject.job.walltime)
                .is_none_or(|(limit, walltime)| walltime <= *limit)
    };
    let mut candidates = Vec::new();
    for (need, &queue) in needs.iter().flat_map(|need| {
        queues
            .iter()
            .filter(in_time)
            .map(move |queue| (need, queue))
    }) {
        let mut sizes: Vec<u32> = need
            .nodes(cluster)
            .iter()
            .map(|(nodes, _)| nodes.slots_a_core(queue, 1))
            .collect();
        sizes.sort_unstable();
        sizes.dedup();
        let offered = cluster
            .parallel_environments
            .iter()
            .chain(overridden)
            .filter(|environment| {
                environment.queues.is_empty()
                    || queue.is_none_or(|queue| environment.queues.iter().any(|own| own == queue))
            });
        for environment in std::iter::once(None).chain(offered.map(Some)) {
            let search = |&slots_a_core| {
                Search {
                    cluster,
                    need,
                    environment,
                    queue,
                    slots_a_core,
                    exclusive: geometry.exclusive,
                }
                .candidates()
            };
            let is_sure = |one: &Candidate<'_>| {
                queue.is_some() || queues.len() == 1 || one.strategy <= Strategy::OneHost
            };
            candidates.extend(sizes.iter().flat_map(search).filter(is_sure));
        }
    }
    candidates.into_iter().min_by_key(|one| {
        let is_loose = one.strategy <= Strategy::OneHost && !one.exclusive;
        let spare = if one.strategy <= Strategy::AnySpread {
            one.hosts.len()
        } else {
            one.hosts.len() - one.hosts_taken
        };
        let waits = if spare == 0 {
            one.hosts.intersection(&cluster.busy).len()
        } else {
            0
        };
        let surplus =
            (one.slots / u64::from(one.slots_a_core)).saturating_sub(subject.preview.cores());
        (
            surplus,
            !is_loose,
            Reverse(spare),
            waits,
            one.strategy,
            one.hosts_taken,
        )
    })
}

fn reason(candidate: &Candidate<'_>) -> String {
    let (hosts, slots) = (&candidate.hosts, candidate.slots);
    let name = candidate
        .environment
        .map_or("", |environment| &environment.name);
    match candidate.strategy {
        Strategy::Serial => "one slot".into(),
        Strategy::AnySpread => {
            format!(
                "{} of {name}, spread in any way, as each rank needs only one",
                count(slots, "slot")
            )
        }
        Strategy::FixedRule(each) => {
            format!(
                "{} of {name}, whose fixed rule gives {each} on every host",
                count(slots, "slot")
            )
        }
        Strategy::OneHost => format!(
            "{} of {name}, which keeps them on one host",
            count(slots, "slot")
        ),
        Strategy::WholeHosts => {
            format!(
                "{slots} slots of {name} on whole hosts among {hosts}, whose sizes fit the job's ranks"
            )
        }
        Strategy::NamedHosts => {
            format!(
                "all {slots} slots of {hosts} through {name}, so that they can be spread in only one way"
            )
        }
        Strategy::RoundRobin => {
            format!("{slots} slots of {name}, dealt evenly over the whole hosts {hosts}")
        }
    }
}

/// Restricts a request to some hosts, unless they are all that it could get anyway.
pub fn name_hosts(request: &mut Request, cluster: &Cluster, hosts: &HostList, queue: Option<&str>) {
    request
        .directives
        .extend(queue.map(|queue| (format!("-q {queue}"), None)));
    let mut in_queue = cluster
        .nodes()
        .iter()
        .filter(|nodes| queue.is_none_or(|queue| nodes.serves(queue)));
    if in_queue.any(|nodes| !nodes.hosts.difference(hosts).is_empty()) {
        request.add(format!(
            "-l hostname={}",
            hosts.iter().collect::<Vec<_>>().join("|")
        ));
    }
}

fn written(candidate: &Candidate<'_>, cluster: &Cluster) -> Request {
    let mut request = Request::new(
        candidate.need,
        reason(candidate),
        candidate.slots / u64::from(candidate.slots_a_core),
    );
    request.need.hosts = candidate.hosts.clone();
    request.slots_a_core = candidate.slots_a_core;
    request.terms.alone = candidate.alone;
    if let Some(environment) = candidate.environment {
        request.explain(
            format!("-pe {} {}", environment.name, candidate.slots),
            format!("Asks for {}.", reason(candidate)),
        );
        if !cluster.parallel_environments.contains(environment) {
            request.add(format!("-par {}", environment.rule));
        }
    }
    name_hosts(&mut request, cluster, &candidate.hosts, candidate.queue);
    if let Some(resource) = cluster
        .sge
        .exclusive_resource
        .as_ref()
        .filter(|_| candidate.exclusive)
    {
        request.add(format!("-l {resource}=true"));
    }
    if let Some(each) = candidate.memory_a_slot {
        let (asked, scope) = match cluster.sge.memory_scope {
            MemoryScope::Slot => (each, "each slot"),
            MemoryScope::Host => (Bytes(each.0 * candidate.most_slots_a_host), "each host"),
            MemoryScope::Job => (Bytes(each.0 * candidate.slots), "the whole job"),
        };
        request.explain(
            format!("-l {}={}M", memory_resource(cluster), asked.0 / MIB),
            format!("Memory counts for {scope}."),
        );
    }
    if let Some(Memory::PerNode(memory)) = candidate.need.memory {
        request.terms.memory_bytes = Some(memory.0);
    }
    request
}

fn refusal(subject: Subject<'_>, need: &Need) -> Diagnostic {
    let cluster = subject.cluster;
    let (slots, wanted) = match need.shape {
        Shape::Ranks { cores, .. } => (
            cores,
            format!("keep each rank's {} on one host", count(cores, "core")),
        ),
        Shape::Shares { nodes, cores, .. } => (
            cores,
            format!(
                "give {} on each of {}",
                count(cores, "core"),
                count(nodes, "host")
            ),
        ),
        Shape::WholeNodes { nodes, .. } => (
            subject.preview.runs[0].topology.core_count(),
            format!("give {}", count(nodes, "whole host")),
        ),
    };
    let slots = slots
        * need
            .nodes(cluster)
            .first()
            .map_or(1, |(nodes, _)| nodes.slots_a_core(None, 1));
    let mut error = Diagnostic::error(format!(
        "the job can be placed, but cannot be requested: no parallel environment is sure to {wanted}"
    ));
    for environment in &cluster.parallel_environments {
        let loose = if environment.control_slaves {
            ""
        } else {
            ", and control_slaves FALSE lets no job start on a second host"
        };
        error = error.note(format!(
            "{} has the rule {}{loose}",
            environment.name, environment.rule
        ));
    }
    if cluster.parallel_environments.is_empty() {
        error = error.note("the cluster states no parallel environment; `jobtile cluster --format toml` lists them on the cluster itself");
    }
    if subject.job.geometry.exclusive && cluster.sge.exclusive_resource.is_none() {
        error = error.note("the site has no resource for exclusive hosts");
    }
    let queue = Site::idle(cluster)
        .queue(&subject.job.geometry)
        .or(cluster.queues().first().copied())
        .unwrap_or("all.q");
    error.hint(format!(
        "an administrator can add one, with `qconf -Ap FILE` and `qconf -aattr queue pe_list mpi{slots}ppn {queue}`, where FILE is\n\
         pe_name mpi{slots}ppn\nslots 99999\nuser_lists NONE\nxuser_lists NONE\nstart_proc_args NONE\nstop_proc_args NONE\n\
         allocation_rule {slots}\ncontrol_slaves TRUE\njob_is_first_task FALSE\nurgency_slots min\naccounting_summary FALSE\n\
         qsort_args NONE"
    ))
}
