//! Writes a job's request as `qsub` options, or explains why no request is sure to hold it.

use jobtile_core::cluster::{Cluster, MemoryScope, SchedulerName};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, SchedulerKey};
use jobtile_core::place::Site;
use jobtile_core::request::{Memory, RequestOption, Shape};
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::words::count;

use super::resources::{memory_resource, name_hosts};
use super::strategy::{Candidate, Strategy};
use super::{choose, slot_trick};
use crate::request::{Directive, Request, RequestContext, add_native, legal_name, option_topics};

/// Writes the best sure request for any of `needs`.
pub fn request(
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Request, Diagnostic> {
    let RequestContext { job, cluster, .. } = context;
    let needs = on_one_host_if_gpus(context, needs)?;
    let native = job.native(SchedulerName::Sge);
    let mut request = match native.and_then(|native| native.slot_per_process.as_deref()) {
        Some(resource) => slot_trick::request(context, &needs[0], resource)?,
        None => sure_request(context, &needs)?,
    };
    let gpus = request.need.gpus;
    if gpus > 0
        && let Some(resource) = &cluster.sge.gpu_resource
    {
        request.add(Directive::new(format!("-l {resource}"), gpus).carrying(SchedulerKey::Gpus));
        request.terms.gpus = Some(gpus);
    }
    let name = Directive::new("-N", legal_name(&job.name));
    request.directives.insert(0, name);
    // The #! line is ignored in Grid Engine's usual start mode.
    request
        .directives
        .insert(1, Directive::new("-S", "/bin/bash"));
    if !context.states_features() {
        for feature in &job.geometry.features {
            request.add(Directive::new("-l", feature).carrying(SchedulerKey::Features));
        }
    }
    if let Some(account) = &job.account {
        request.add(Directive::new("-A", account).carrying(SchedulerKey::Account));
    }
    if let Some(walltime) = job.walltime {
        request.add(Directive::new("-l h_rt", walltime.clock()).carrying(SchedulerKey::Walltime));
    }
    request.add(
        Directive::new("-r", if job.requeue { "y" } else { "n" }).carrying(SchedulerKey::Requeue),
    );
    if let Some(native) = native
        && native.options.iter().any(|option| option.contains('#'))
    {
        let error = Diagnostic::error(
            "a native option holds `#`, where Grid Engine ends a directive even inside quotes",
        );
        return Err(error
            .at(job.draft.span(Key::Native))
            .hint("set variables in [environment] instead"));
    }
    request.names_site_objects = request
        .directives
        .iter()
        .any(|directive| directive.option == "-pe" || directive.keys == [SchedulerKey::Exclusive]);
    add_native(&mut request, job, SchedulerName::Sge, option_topics)?;
    Ok(request)
}

fn sure_request(
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Request, Diagnostic> {
    let overridden = choose::overridden_environments(context.cluster, needs);
    match choose::best(context, needs, &overridden) {
        Some(candidate) => Ok(write_candidate(&candidate, context.cluster)),
        None => Err(refusal(context, &needs[0])),
    }
}

/// Asks for notice and for a little more time, so that the job can save its work.
///
/// Grid Engine kills without warning, both at `h_rt` and for `qdel`, unless it is asked for notice.
///
/// `s_rt` would not do: the job is killed as soon as the queue's `notify` time after it has passed.
pub fn leave_time_to_end(context: RequestContext<'_>, request: &mut Request) {
    let cluster = context.cluster;
    // A job that asks for these signals itself has a program that expects them.
    let asks_for_notice = request.directives.iter().any(|directive| {
        directive.option.contains("-notify") || directive.option.contains("s_rt=")
    });
    if !asks_for_notice {
        request.add(
            Directive::flag("-notify")
                .because("Without notice, a job that is deleted could not save its work."),
        );
        request.terms.gets_notices = true;
    }
    let are_limits_known = cluster.is_discovered || !cluster.walltime_limits.is_empty();
    request.add_time_to_end(context, are_limits_known, |time| time.clock().to_string());
}

/// Keeps a job with GPUs to one host, since only there does Grid Engine tell it the right ids of a resource map.
fn on_one_host_if_gpus(
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Vec<RequestOption>, Diagnostic> {
    let mut needs = needs.to_vec();
    if context.cluster.sge.gpu_resource.is_some() && context.job.geometry.wants_gpus() {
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

/// Says in a phrase what a candidate asks for, and why that is sure.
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
        Strategy::FixedRule(per_host) => {
            format!(
                "{} of {name}, whose fixed rule gives {per_host} on every host",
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

fn write_candidate(candidate: &Candidate<'_>, cluster: &Cluster) -> Request {
    let mut request = Request::new(
        candidate.need,
        reason(candidate),
        candidate.slots / u64::from(candidate.slots_per_core),
    );
    request.need.hosts = candidate.hosts.clone();
    request.slots_per_core = candidate.slots_per_core;
    request.terms.alone = candidate.alone;
    if let Some(environment) = candidate.environment {
        request.add(
            Directive::new("-pe", format!("{} {}", environment.name, candidate.slots))
                .carrying(SchedulerKey::Exclusive)
                .because(format!("Asks for {}.", reason(candidate))),
        );
        if !cluster.parallel_environments.contains(environment) {
            request.add(Directive::new("-par", environment.rule));
        }
    }
    name_hosts(&mut request, cluster, &candidate.hosts, candidate.queue);
    if candidate.exclusive
        && let Some(resource) = &cluster.sge.exclusive_resource
    {
        request.add(
            Directive::new(format!("-l {resource}"), "true").carrying(SchedulerKey::Exclusive),
        );
    }
    if let Some(per_slot) = candidate.memory_per_slot {
        let (slots, scope) = match cluster.sge.memory_scope {
            MemoryScope::Slot => (1, "each slot"),
            MemoryScope::Host => (candidate.max_slots_per_host, "each host"),
            MemoryScope::Job => (candidate.slots, "the whole job"),
        };
        let asked = Bytes(per_slot.0 * slots);
        request.add(
            Directive::new(
                format!("-l {}", memory_resource(cluster)),
                format!("{}M", asked.0 / MIB),
            )
            .carrying(SchedulerKey::Memory)
            .because(format!("Memory counts for {scope}.")),
        );
    }
    if let Some(Memory::PerNode(memory)) = candidate.need.memory {
        request.terms.memory_bytes = Some(memory.0);
    }
    request
}

/// Explains that no parallel environment suits a need, and how an administrator can add one.
fn refusal(context: RequestContext<'_>, need: &RequestOption) -> Diagnostic {
    let cluster = context.cluster;
    let (cores, wanted) = match need.shape {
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
            context.preview.runs[0].topology.core_count(),
            format!("give {}", count(nodes, "whole host")),
        ),
    };
    let slots_per_core = match need.nodes(cluster).first() {
        Some((nodes, _)) => nodes.slots_per_core(None, 1),
        None => 1,
    };
    let slots = cores * slots_per_core;
    let mut error = Diagnostic::error(format!(
        "the job can be placed, but cannot be requested: no parallel environment is sure to {wanted}"
    ));
    for environment in &cluster.parallel_environments {
        let restriction = if environment.control_slaves {
            ""
        } else {
            ", and control_slaves FALSE lets no job start on a second host"
        };
        error = error.note(format!(
            "{} has the rule {}{restriction}",
            environment.name, environment.rule
        ));
    }
    if cluster.parallel_environments.is_empty() {
        error = error.note("the cluster states no parallel environment; `jobtile cluster --format toml` lists them on the cluster itself");
    }
    if context.job.geometry.exclusive && cluster.sge.exclusive_resource.is_none() {
        error = error.note("the site has no resource for exclusive hosts");
    }
    let queue = Site::idle(cluster)
        .queue(&context.job.geometry)
        .or(cluster.queues().first().copied())
        .unwrap_or("all.q");
    error.hint(format!(
        "an administrator can add one, with `qconf -Ap FILE` and `qconf -aattr queue pe_list mpi{slots}ppn {queue}`, where FILE is\n\
         pe_name mpi{slots}ppn\nslots 99999\nuser_lists NONE\nxuser_lists NONE\nstart_proc_args NONE\nstop_proc_args NONE\n\
         allocation_rule {slots}\ncontrol_slaves TRUE\njob_is_first_task FALSE\nurgency_slots min\naccounting_summary FALSE\n\
         qsort_args NONE"
    ))
}
