//! A need as the commands of a submit description.

use jobtile_core::cluster::{SchedulerName, Setting};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_core::request::{Memory, Need, Shape};
use jobtile_core::units::MIB;

use crate::scheduler::by_host::{Pieces, unlike_slots};
use crate::scheduler::{Request, Subject, add_native, legal_name};

const DEDICATED: &str = ", through the pool's dedicated scheduler";

/// One slot on each host. Two that shared a host would each have limits of their own, which its ranks could not pool.
pub fn slot_a_host(subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
    let (cluster, exclusive) = (subject.cluster, subject.job.geometry.exclusive);
    let enlarged = |need| {
        let mut pieces = Pieces::of(need, cluster, true)
            .filter(|pieces| pieces.apart || pieces.count == 1 && !exclusive)?;
        let sizes = || {
            need.nodes(cluster)
                .into_iter()
                .map(|(nodes, _)| nodes.kind.topology.core_count())
        };
        let (used, was_whole) = (pieces.cores, pieces.whole);
        if pieces.count > 1 {
            pieces.cores = used.max(sizes().max()? / 2 + 1);
            pieces.whole |= sizes().any(|size| size < pieces.cores);
        }
        Some((need, pieces, used, was_whole))
    };
    let smallest = needs
        .iter()
        .filter_map(enlarged)
        .min_by_key(|(need, pieces, ..)| (pieces.count > 1, pieces.most_cores(need, cluster)));
    let (need, pieces, used, was_whole) = smallest.ok_or_else(unlike_slots)?;
    let mut request = written(subject, need, &pieces, used)?;
    if pieces.cores > used && !was_whole {
        let size = if pieces.whole {
            "all".into()
        } else {
            format!("{} cores", pieces.cores)
        };
        request.summary = format!(
            "{size} of each of {} nodes, so that no two slots share a host{DEDICATED}",
            pieces.count
        );
    }
    Ok(request)
}

/// A slot for each rank, where the job says nothing of nodes and does not fit on one.
pub fn slot_a_rank(subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
    let is_free = |need: &&Need| {
        matches!(need.shape, Shape::Ranks { .. })
            && !matches!(need.memory, Some(Memory::PerNode(_)))
    };
    let free = needs
        .iter()
        .filter(is_free)
        .filter(|_| subject.preview.nodes() > 1 && !subject.job.geometry.exclusive);
    match free
        .filter_map(|need| Some((need, Pieces::of(need, subject.cluster, true)?)))
        .next()
    {
        Some((need, pieces)) => written(subject, need, &pieces, pieces.cores),
        None => slot_a_host(subject, needs),
    }
}

/// `used` is how many of a slot's cores the job has a use for.
fn written(
    subject: Subject<'_>,
    need: &Need,
    pieces: &Pieces,
    used: u32,
) -> Result<Request, Diagnostic> {
    let (job, cluster) = (subject.job, subject.cluster);
    let mut request = Request::new(need, pieces.summary(), pieces.most_cores(need, cluster));
    (request.slots_a_core, request.terms.alone) = (pieces.slots_a_core, pieces.whole);
    request.add(format!("batch_name = {}", legal_name(&job.name)));
    if pieces.count > 1 {
        request.explain(
            "universe = parallel",
            "The job stays idle in a pool that has no dedicated scheduler.",
        );
        request.add(format!("machine_count = {}", pieces.count));
        request.summary += DEDICATED;
    } else {
        request.add("universe = vanilla");
    }
    match pieces.whole {
        true => request.explain(
            "request_cpus = int(TARGET.TotalCpus)",
            "All the CPUs of each host.",
        ),
        false if pieces.cores > used => {
            request.explain(
                format!("request_cpus = {}", pieces.slots()),
                "Over half a host, so that no two slots share one.",
            );
        }
        false => request.add(format!("request_cpus = {}", pieces.slots())),
    }
    let memory = need.memory.map(|memory| match memory {
        Memory::PerCore(each) => each.0 * u64::from(used),
        Memory::PerNode(all) => *request.terms.memory_bytes.insert(all.0),
    });
    request.terms.gpus = Some(need.gpus).filter(|gpus| *gpus > 0);
    let others = if pieces.whole {
        pieces.others(subject)
    } else {
        pieces.strangers(subject)
    };
    let names = || {
        need.hosts
            .iter()
            .map(|host| host.split('.').next().unwrap_or_default().to_owned())
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut removals = Vec::from_iter(job.walltime.map(|_| "HoldReasonCode =?= 47"));
    let mut requirements = Vec::new();
    if !others.is_empty() {
        requirements.push(format!(
            "stringListIMember(split(TARGET.Machine, \".\")[0], \"{}\")",
            names()
        ));
    }
    if !job.requeue && pieces.count == 1 {
        removals.push("JobStatus == 1 && NumJobStarts > 0");
    } else if !job.requeue {
        // A parallel job's shadow takes it for idle while it runs, so its starts cannot tell an eviction. And the
        // dedicated scheduler would start it again on the same claims before it is removed.
        removals.push("JobStatus == 1 && LastVacateTime =!= undefined");
        requirements.push("MY.LastVacateTime =?= undefined".into());
    }
    let attribute = cluster.settings.get(Setting::HtcondorWalltimeAttribute);
    let rest = [
        memory.map(|bytes| format!("request_memory = {}M", bytes.div_ceil(MIB))),
        request
            .terms
            .gpus
            .map(|gpus| format!("request_gpus = {gpus}")),
        (!requirements.is_empty()).then(|| format!("requirements = {}", requirements.join(" && "))),
        job.account
            .as_ref()
            .map(|group| format!("accounting_group = {group}")),
        job.walltime
            .map(|walltime| format!("allowed_execute_duration = {}", walltime.0)),
        job.walltime
            .zip(attribute)
            .map(|(walltime, name)| format!("MY.{name} = {}", walltime.0)),
    ];
    rest.into_iter()
        .flatten()
        .for_each(|line| request.add(line));
    if !removals.is_empty() {
        let comment = match (job.walltime, job.requeue) {
            (None, _) => "An evicted job would otherwise start again.",
            (_, true) => "A job that is out of time would otherwise be held.",
            _ => {
                "A job that is out of time would otherwise be held, and an evicted one start again."
            }
        };
        request.explain(
            format!("periodic_remove = {}", removals.join(" || ")),
            comment,
        );
    }
    request.explain(
        "should_transfer_files = NO",
        "The job's files are on a file system that the hosts share.",
    );
    request.add("transfer_executable = false");
    add_options(&mut request, subject).map(|()| request)
}

fn add_options(request: &mut Request, subject: Subject<'_>) -> Result<(), Diagnostic> {
    let command = |line: &str| {
        line.split_once('=')
            .map(|(name, _)| name.trim().to_ascii_lowercase())
    };
    let is_reserved = |line: &&String| {
        command(line).is_none_or(|name| {
            ["executable", "arguments", "environment", "initialdir"].contains(&name.as_str())
                || name.contains(' ')
        }) || line.ends_with('\\')
    };
    let job = subject.job;
    if let Some(line) = job
        .native(SchedulerName::Htcondor)
        .into_iter()
        .flat_map(|native| &native.options)
        .find(is_reserved)
    {
        let error = Diagnostic::error(format!(
            "the native option `{line}` cannot be passed to HTCondor"
        ))
        .at(job.draft.span(Key::Native));
        return Err(
            error.hint("write NAME = VALUE, and leave the program, its folder and its environment to the job's keys")
        );
    }
    let ours = request.directives.len();
    let topics = |line: &str| {
        command(line)
            .into_iter()
            .filter(|name| name != "requirements")
            .collect()
    };
    add_native(request, job, SchedulerName::Htcondor, topics)?;
    for (line, _) in request.directives[ours..]
        .iter_mut()
        .filter(|(line, _)| command(line).as_deref() == Some("requirements"))
    {
        *line = format!(
            "requirements = ($(requirements:true)) && ({})",
            line.split_once('=').unwrap_or_default().1.trim()
        );
    }
    Ok(())
}
