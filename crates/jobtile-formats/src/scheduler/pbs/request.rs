//! A need as PBS chunks, or as Torque's nodes.

use jobtile_core::cluster::Setting;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Key, MixedNodes};
use jobtile_core::place::{Site, Unit};
use jobtile_core::request::{Memory, Need};
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_core::units::MIB;

use super::Pbs;
use crate::scheduler::by_host::{Pieces, unlike_slots};
use crate::scheduler::{Request, Scheduler, Subject, add_native, legal_name, option_topics};

/// Whether Torque's scheduler could put two nodes of the request on one host.
fn may_be_packed(subject: Subject<'_>, pieces: &Pieces) -> bool {
    let mut sizes = subject
        .cluster
        .nodes()
        .iter()
        .map(|nodes| nodes.slots.unwrap_or(nodes.kind.topology.core_count()));
    pieces.apart && pieces.count > 1 && sizes.any(|slots| slots >= 2 * pieces.slots())
}

/// Whether a stranger could fail the job, rather than only mix its kinds of node. Neither dialect can leave hosts out.
fn must_name_hosts(dialect: Pbs, subject: Subject<'_>, pieces: &Pieces) -> bool {
    let (geometry, strangers) = (&subject.job.geometry, pieces.strangers(subject));
    let others = || {
        subject
            .cluster
            .nodes()
            .iter()
            .filter(|nodes| !nodes.hosts.intersection(&strangers).is_empty())
    };
    let by_hwthread = subject.preview.runs[0]
        .share
        .rules
        .classes
        .iter()
        .any(|class| class.unit == Unit::Hwthread);
    let is_choosy = pieces.whole
        || by_hwthread
        || geometry.hosts.is_some()
        || !geometry.demands.is_empty()
        || geometry.gpu_type.is_some() && subject.states_gpu_types()
        || geometry.mixed_nodes == MixedNodes::Forbid
        || geometry
            .features
            .iter()
            .any(|feature| feature.contains('|'))
        || dialect == Pbs::Pro && !geometry.features.is_empty();
    let is_packed = dialect == Pbs::Torque
        && subject.cluster.settings.get(Setting::TorqueNodes) == Some("packed");
    is_packed && may_be_packed(subject, pieces)
        || !strangers.is_empty()
            && (is_choosy
                || others().any(|nodes| nodes.slots_a_core(None, 1) != pieces.slots_a_core))
}

pub fn request(dialect: Pbs, subject: Subject<'_>, needs: &[Need]) -> Result<Request, Diagnostic> {
    let (job, cluster) = (subject.job, subject.cluster);
    // Named hosts need a fixed number of them. Chunks that share a host would each ask for the node's memory.
    let is_sure = |(need, pieces): &(&Need, Pieces)| {
        pieces.apart
            || !must_name_hosts(dialect, subject, pieces)
                && !matches!(need.memory, Some(Memory::PerNode(_)))
    };
    let (need, pieces) = needs
        .iter()
        .filter_map(|need| Some((need, Pieces::of(need, cluster, false)?)))
        .find(is_sure)
        .ok_or_else(unlike_slots)?;
    let mut request = Request::new(need, pieces.summary(), pieces.most_cores(need, cluster));
    request.slots_a_core = pieces.slots_a_core;
    request.terms.alone = pieces.whole || job.geometry.exclusive;
    request.terms.gpus = Some(need.gpus).filter(|gpus| *gpus > 0 && pieces.apart);
    request.add(format!("-N {}", legal_name(&job.name)));
    request.add("-S /bin/bash");

    let mut named = pieces.hosts.difference(&cluster.busy);
    named.extend(&pieces.hosts.intersection(&cluster.busy));
    let named = must_name_hosts(dialect, subject, &pieces).then(|| named.slice(0, pieces.count));
    match &named {
        Some(hosts) => {
            request.summary += &format!(", named as {hosts}");
            request.need.hosts = hosts.clone();
        }
        None if job.geometry.mixed_nodes == MixedNodes::Avoid
            && pieces.count > 1
            && !pieces.strangers(subject).is_empty() =>
        {
            request.approximations.push((
                Key::MixedNodes,
                "the scheduler may mix kinds of node; `forbid` names the hosts".into(),
            ));
        }
        None => {}
    }
    let memory = need.memory.map(|memory| match memory {
        Memory::PerCore(each) => each.0 * u64::from(pieces.cores),
        Memory::PerNode(all) => *request.terms.memory_bytes.insert(all.0),
    });
    match dialect {
        Pbs::Pro => chunks(&mut request, subject, &pieces, named, memory),
        Pbs::Torque => nodes(&mut request, subject, &pieces, named, memory),
    }
    // An exclusive node is the job's whole, however few of its cores the request had to name.
    request.terms.cores_a_slot = if pieces.whole {
        Some(MAX_HWTHREADS)
    } else {
        request.terms.cores_a_slot
    };

    let queue = Site::idle(cluster).queue(&job.geometry);
    let walltime = job
        .walltime
        .map(|walltime| format!("-l walltime={}", walltime.clock()));
    let rest = [
        queue.map(|queue| format!("-q {queue}")),
        job.account.as_ref().map(|account| format!("-A {account}")),
        walltime,
    ];
    rest.into_iter()
        .flatten()
        .for_each(|directive| request.add(directive));
    // PBS takes an array only if it may be run again.
    request.add(if job.requeue || dialect == Pbs::Pro && job.members() > 1 {
        "-r y"
    } else {
        "-r n"
    });
    add_native(&mut request, job, dialect.name(), option_topics)?;
    Ok(request)
}

fn chunks(
    request: &mut Request,
    subject: Subject<'_>,
    pieces: &Pieces,
    named: Option<HostList>,
    memory: Option<u64>,
) {
    let processes = if pieces.cores.is_multiple_of(pieces.ranks) {
        pieces.ranks
    } else {
        1
    };
    // Left out, `mpiprocs` is 1 and `ompthreads` all of the chunk's CPUs.
    let mut chunk = format!(
        "ncpus={}:mpiprocs={processes}:ompthreads={}",
        pieces.slots(),
        pieces.slots() / processes
    );
    let setting = |setting| subject.cluster.settings.get(setting);
    chunk.extend(memory.map(|bytes| {
        format!(
            ":{}={}mb",
            setting(Setting::PbsMemoryResource).unwrap_or("mem"),
            bytes.div_ceil(MIB)
        )
    }));
    if request.need.gpus > 0 {
        chunk += &format!(
            ":{}={}",
            setting(Setting::PbsGpuResource).unwrap_or("ngpus"),
            request.need.gpus
        );
        let model =
            setting(Setting::PbsGpuTypeResource).zip(subject.job.geometry.gpu_type.as_ref());
        chunk.extend(model.map(|(resource, model)| format!(":{resource}={model}")));
    }
    chunk.extend(
        subject
            .job
            .native(Pbs::Pro.name())
            .into_iter()
            .flat_map(|native| &native.chunk)
            .map(|more| format!(":{more}")),
    );
    let select = match named {
        Some(hosts) => hosts
            .iter()
            .map(|host| format!("1:host={host}:{chunk}"))
            .collect::<Vec<_>>()
            .join("+"),
        None => format!("{}:{chunk}", pieces.count),
    };
    request.add(format!("-l select={select}"));
    request.add(format!(
        "-l place={}{}",
        if pieces.apart { "scatter" } else { "free" },
        if request.terms.alone { ":exclhost" } else { "" }
    ));
    request.terms.cores_a_slot = Some(pieces.cores / processes);
}

fn nodes(
    request: &mut Request,
    subject: Subject<'_>,
    pieces: &Pieces,
    named: Option<HostList>,
    memory: Option<u64>,
) {
    let mut part = format!("ppn={}", pieces.slots());
    part.extend(
        Some(request.need.gpus)
            .filter(|gpus| *gpus > 0)
            .map(|gpus| format!(":gpus={gpus}")),
    );
    // A choice of features is made by naming the hosts.
    part.extend(
        subject
            .job
            .geometry
            .features
            .iter()
            .filter(|feature| !feature.contains('|'))
            .map(|feature| format!(":{feature}")),
    );
    let setting = |setting| subject.cluster.settings.get(setting);
    if named.is_none()
        && may_be_packed(subject, pieces)
        && setting(Setting::TorqueNodes) != Some("exact")
    {
        request.is_sure = false;
        request.summary += ", if the site keeps such nodes apart (JOBNODEMATCHPOLICY EXACTNODE), which `[torque] nodes` can state";
    }
    let nodes = match named {
        Some(hosts) => hosts
            .iter()
            .map(|host| format!("{host}:{part}"))
            .collect::<Vec<_>>()
            .join("+"),
        None => format!("{}:{part}", pieces.count),
    };
    request.add(format!("-l nodes={nodes}"));
    if request.terms.alone {
        request.add("-n");
    }
    if let Some(bytes) = memory {
        let each = bytes.div_ceil(MIB * u64::from(pieces.slots()));
        request.explain(
            format!(
                "-l {}={each}mb",
                setting(Setting::TorqueMemoryResource).unwrap_or("pmem")
            ),
            "Memory counts for each core; `mem` is ignored on more than one node.",
        );
    }
}
