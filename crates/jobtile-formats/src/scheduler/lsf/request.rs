//! A need as `bsub` options.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place::Site;
use jobtile_core::request::{Memory, Need};
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_core::units::MIB;

use crate::scheduler::by_host::{Pieces, unlike_slots};
use crate::scheduler::{Request, Subject, add_native, legal_name, option_topics};

pub fn request(subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
    let (job, cluster, geometry) = (subject.job, subject.cluster, &subject.job.geometry);
    // LSF counts GPUs for a slot or a host, never for a block of slots.
    let usable = needs.iter().filter_map(|need| Some((need, Pieces::of(need, cluster)?)));
    let (need, pieces) =
        usable.into_iter().find(|(need, pieces)| pieces.apart || need.gpus == 0).ok_or_else(unlike_slots)?;
    let mut request = Request::new(need, pieces.summary(), pieces.most_cores(need, cluster));
    request.slots_a_core = pieces.slots_a_core;
    request.terms.alone = pieces.whole || geometry.exclusive;
    request.terms.cores_a_slot = pieces.whole.then_some(MAX_HWTHREADS);
    request.add(format!("-J {}", legal_name(&job.name)));
    request.add(format!("-n {}", pieces.count * u64::from(pieces.slots())));
    match (pieces.count, pieces.slots()) {
        (_, slots) if pieces.apart => request.add(format!("-R \"span[ptile={slots}]\"")),
        (_, 1) => {}
        (1, _) => request.add("-R \"span[hosts=1]\""),
        (_, slots) => request.explain(format!("-R \"span[block={slots}]\""), "Each rank's slots stay on one host."),
    }
    match need.memory {
        Some(Memory::PerCore(each)) => {
            request.add(format!("-R \"rusage[mem={}MB/task]\"", each.0.div_ceil(MIB * u64::from(pieces.slots_a_core))))
        }
        Some(Memory::PerNode(all)) => {
            request.add(format!("-R \"rusage[mem={}MB/host]\"", all.0.div_ceil(MIB)));
            request.terms.memory_bytes = Some(all.0);
        }
        None => {}
    }
    if need.gpus > 0 {
        let model = geometry.gpu_type.as_ref().map_or(String::new(), |name| format!(":gmodel={name}"));
        request.explain(
            format!("-gpu \"num={}/host:j_exclusive=yes{model}\"", need.gpus),
            "By default LSF shares a GPU with other jobs.",
        );
        request.terms.gpus = Some(need.gpus);
    }
    if !geometry.features.is_empty() && cluster.nodes().iter().all(|nodes| nodes.kind.features.is_empty()) {
        request.add(format!("-R \"select[{}]\"", geometry.features.join(" && ")));
    }
    let queue = Site::idle(cluster).queue(geometry);
    let mut in_queue = cluster.nodes().iter().filter(|nodes| queue.is_none_or(|queue| nodes.serves(queue)));
    if in_queue.any(|nodes| !nodes.hosts.difference(&need.hosts).is_empty()) {
        request.add(format!("-m \"{}\"", need.hosts.iter().collect::<Vec<_>>().join(" ")));
        request.summary += &format!(", among {}", need.hosts);
    }
    // LSF counts whole minutes, and reads two fields as hours and minutes.
    let time = job
        .walltime
        .map(|walltime| walltime.0.div_ceil(60))
        .map(|minutes| format!("{}:{:02}", minutes / 60, minutes % 60));
    for (option, value) in
        [("-q", queue), ("-P", job.account.as_deref()), ("-sla", job.qos.as_deref()), ("-W", time.as_deref())]
    {
        request.directives.extend(value.map(|value| (format!("{option} {value}"), None)));
    }
    request.directives.extend(request.terms.alone.then(|| ("-x".into(), None)));
    request.add(if job.requeue { "-r" } else { "-rn" });
    // `-R` may repeat, so it clashes only section by section.
    let topics = |directive: &str| {
        let sections =
            ["span[", "rusage[mem"].into_iter().filter(|section| directive.contains(section)).map(String::from);
        option_topics(directive).into_iter().filter(|topic| topic != "-R").chain(sections).collect()
    };
    add_native(&mut request, job, SchedulerName::Lsf, topics)?;
    Ok(request)
}
