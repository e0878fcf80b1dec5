//! A need as `bsub` options.

use jobtile_core::cluster::{SchedulerName, Setting};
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
    let usable = needs
        .iter()
        .filter_map(|need| Some((need, Pieces::of(need, cluster, false)?)));
    let by_nodes = cluster.settings.get(Setting::LsfRequest) == Some("nodes");
    let per_host = cluster.settings.get(Setting::LsfMemoryScope) == Some("host");
    let is_sure = |(need, pieces): &(&Need, Pieces)| {
        let is_by_host = need
            .memory
            .is_some_and(|memory| per_host || matches!(memory, Memory::PerNode(_)));
        pieces.apart || !by_nodes && need.gpus == 0 && (pieces.count == 1 || !is_by_host)
    };
    let (need, mut pieces) = usable.into_iter().find(is_sure).ok_or_else(unlike_slots)?;
    pieces.whole |= by_nodes;
    let mut request = Request::new(need, pieces.summary(), pieces.most_cores(need, cluster));
    request.slots_a_core = pieces.slots_a_core;
    request.terms.alone = pieces.whole || geometry.exclusive;
    request.terms.cores_a_slot = pieces.whole.then_some(MAX_HWTHREADS);
    request.add(format!("-J {}", legal_name(&job.name)));
    if by_nodes {
        request.add(format!("-nnodes {}", pieces.count));
    } else {
        slots(&mut request, subject, &pieces);
    }
    if !geometry.features.is_empty() && !subject.states_features() {
        let term = |feature: &String| {
            if feature.contains('|') {
                format!("({})", feature.replace('|', " || "))
            } else {
                feature.clone()
            }
        };
        let terms: Vec<String> = geometry.features.iter().map(term).collect();
        request.add(format!("-R \"select[{}]\"", terms.join(" && ")));
    }
    let queue = Site::idle(cluster).queue(geometry);
    let queue = queue.map(|queue| {
        if queue.contains(',') {
            format!("\"{}\"", queue.replace(',', " "))
        } else {
            queue.into()
        }
    });
    if !pieces.others(subject).is_empty() {
        request.add(format!(
            "-m \"{}\"",
            need.hosts.iter().collect::<Vec<_>>().join(" ")
        ));
        request.summary += &format!(", among {}", need.hosts);
    }
    // LSF counts whole minutes, and reads two fields as hours and minutes.
    let time = job
        .walltime
        .map(|walltime| walltime.0.div_ceil(60))
        .map(|minutes| format!("{}:{:02}", minutes / 60, minutes % 60));
    for (option, value) in [
        ("-q", queue.as_deref()),
        ("-P", job.account.as_deref()),
        ("-sla", job.qos.as_deref()),
        ("-W", time.as_deref()),
    ] {
        request
            .directives
            .extend(value.map(|value| (format!("{option} {value}"), None)));
    }
    request
        .directives
        .extend((request.terms.alone && !by_nodes).then(|| ("-x".into(), None)));
    request.add(if job.requeue { "-r" } else { "-rn" });
    // `-R` may repeat, so it clashes only section by section.
    let topics = |directive: &str| {
        let sections = ["span[", "rusage[mem"]
            .into_iter()
            .filter(|section| directive.contains(section))
            .map(String::from);
        option_topics(directive)
            .into_iter()
            .filter(|topic| topic != "-R")
            .map(|topic| topic.replace("-nnodes", "-n"))
            .chain(sections)
            .collect()
    };
    add_native(&mut request, job, SchedulerName::Lsf, topics)?;
    Ok(request)
}

fn slots(request: &mut Request, subject: Subject<'_>, pieces: &Pieces) {
    let (need, geometry) = (request.need.clone(), &subject.job.geometry);
    request.add(format!("-n {}", pieces.count * u64::from(pieces.slots())));
    match (pieces.count, pieces.slots()) {
        (_, slots) if pieces.apart => request.add(format!("-R \"span[ptile={slots}]\"")),
        (_, 1) => {}
        (1, _) => request.add("-R \"span[hosts=1]\""),
        (_, slots) => request.explain(
            format!("-R \"span[block={slots}]\""),
            "Each rank's slots stay on one host.",
        ),
    }
    if let Some(wanted) = need.memory {
        memory(request, subject, pieces, wanted);
    }
    if need.gpus > 0 {
        let model = geometry
            .gpu_type
            .as_ref()
            .map_or(String::new(), |name| format!(":gmodel={name}"));
        request.explain(
            format!("-gpu \"num={}/host:j_exclusive=yes{model}\"", need.gpus),
            "By default LSF shares a GPU with other jobs.",
        );
        request.terms.gpus = Some(need.gpus);
    }
}

/// A site that states its scope gets the same figure for the reservation and the limit. Elsewhere the reservation names
/// its own scope, and the limit is the whole job's, which is the one figure that no site's reading makes too small.
fn memory(request: &mut Request, subject: Subject<'_>, pieces: &Pieces, wanted: Memory) {
    let setting = |setting| subject.cluster.settings.get(setting);
    let (of_piece, usual_scope) = match wanted {
        Memory::PerCore(each) => (each.0 * u64::from(pieces.cores), "slot"),
        Memory::PerNode(all) => (*request.terms.memory_bytes.insert(all.0), "host"),
    };
    let figure = |scope: &str| {
        let bytes = match scope {
            "slot" => of_piece.div_ceil(pieces.slots().into()),
            "host" => of_piece,
            _ => of_piece * pieces.count,
        };
        match setting(Setting::LsfMemoryUnit) {
            Some("KB") => bytes.div_ceil(MIB >> 10).to_string(),
            Some("GB") => bytes.div_ceil(MIB << 10).to_string(),
            Some(_) => bytes.div_ceil(MIB).to_string(),
            None => format!("{}MB", bytes.div_ceil(MIB)),
        }
    };
    let (reserved, limit) = match setting(Setting::LsfMemoryScope) {
        Some(scope) => (figure(scope), figure(scope)),
        None => (
            format!(
                "{}/{}",
                figure(usual_scope),
                usual_scope.replace("slot", "task")
            ),
            figure("job"),
        ),
    };
    request.add(format!("-R \"rusage[mem={reserved}]\""));
    request.add(format!("-M {limit}"));
}
