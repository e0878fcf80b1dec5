//! Writes a job's request as `bsub` options.

use jobtile_core::cluster::{Cluster, SchedulerName, Setting};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, MixedNodes, SchedulerKey};
use jobtile_core::place::Site;
use jobtile_core::request::{Memory, RequestOption, Shape};
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_core::units::{MIB, Seconds};

use crate::request::slots::{Pieces, unlike_slots};
use crate::request::{Directive, Request, RequestContext, add_native, legal_name, option_topics};

/// Writes the request for the first of `needs` that can be asked for with certainty.
pub fn request(
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Request, Diagnostic> {
    let RequestContext { job, cluster, .. } = context;
    let geometry = &job.geometry;
    let by_nodes = cluster.settings.get(Setting::LsfRequest) == Some("nodes");
    let (need, mut pieces) = first_sure_need(cluster, needs, by_nodes).ok_or_else(unlike_slots)?;
    pieces.whole |= by_nodes;
    let mut request = Request::new(need, pieces.summary(), pieces.max_cores(need, cluster));
    request.slots_per_core = pieces.slots_per_core;
    request.terms.alone = pieces.whole || geometry.exclusive;
    request.terms.cores_per_slot = pieces.whole.then_some(MAX_HWTHREADS);
    request.add(Directive::new("-J", legal_name(&job.name)));
    if by_nodes {
        request.add(Directive::new("-nnodes", pieces.count));
    } else {
        add_slots(&mut request, context, &pieces);
    }
    if !geometry.features.is_empty() && !context.states_features() {
        request.add(
            Directive::new(
                "-R",
                format!("\"select[{}]\"", selection(&geometry.features)),
            )
            .carrying(SchedulerKey::Features),
        );
    }
    add_hosts(&mut request, context, &pieces);
    if let Some(queue) = context.named_queue() {
        if queue.contains(',') {
            request.add(
                Directive::new("-q", format!("\"{}\"", queue.replace(',', " ")))
                    .carrying(SchedulerKey::Queue),
            );
        } else {
            request.add(Directive::new("-q", queue).carrying(SchedulerKey::Queue));
        }
    }
    if let Some(account) = &job.account {
        request.add(Directive::new("-P", account).carrying(SchedulerKey::Account));
    }
    if let Some(qos) = &job.qos {
        request.add(Directive::new("-sla", qos).carrying(SchedulerKey::Qos));
    }
    if let Some(walltime) = job.walltime {
        request.add(Directive::new("-W", run_limit(walltime)).carrying(SchedulerKey::Walltime));
    }
    if request.terms.alone && !by_nodes {
        request.add(Directive::flag("-x").carrying(SchedulerKey::Exclusive));
    }
    request.add(
        Directive::flag(if job.requeue { "-r" } else { "-rn" }).carrying(SchedulerKey::Requeue),
    );
    add_native(&mut request, job, SchedulerName::Lsf, topics)?;
    Ok(request)
}

/// Writes a time for `-W`. LSF counts whole minutes, and reads two fields as hours and minutes.
pub fn run_limit(time: Seconds) -> String {
    let minutes = time.0.div_ceil(60);
    format!("{}:{:02}", minutes / 60, minutes % 60)
}

/// Names what the job asks of its hosts that only LSF can tell of each, if there is such a thing.
fn known_only_to_lsf(context: RequestContext<'_>, need: &RequestOption) -> Option<&'static str> {
    let RequestContext { job, cluster, .. } = context;
    let geometry = &job.geometry;
    let groups = need.nodes(cluster);
    let has_queue = Site::idle(cluster).queue(geometry).is_some();
    if geometry.wants_gpus()
        && groups
            .iter()
            .any(|(nodes, _)| nodes.node_type.has_unknown_gpus)
    {
        Some("have GPUs")
    } else if has_queue && groups.iter().any(|(nodes, _)| nodes.queues.is_empty()) {
        Some("are in the queue")
    } else if geometry.wants_gpus() && geometry.gpu_type.is_some() && !context.states_gpu_types() {
        Some("have that type of GPU")
    } else if !geometry.features.is_empty() && !context.states_features() {
        Some("have the features")
    } else {
        None
    }
}

/// Adds `-m` if the job must keep to some of its queue's hosts.
///
/// Where it is not known which hosts suit the job, LSF might refuse those of our choice or never start the job on them.
/// Then only the job's own keys narrow the hosts.
fn add_hosts(request: &mut Request, context: RequestContext<'_>, pieces: &Pieces) {
    let RequestContext { job, cluster, .. } = context;
    let geometry = &job.geometry;
    let mut others = pieces.others(context);
    if geometry.mixed_nodes != MixedNodes::Forbid
        && let Some(unknown) = known_only_to_lsf(context, &request.need)
    {
        let eligible = Site::idle(cluster).eligible_nodes(geometry).hosts();
        if !others.intersection(&eligible).is_empty() {
            others = others.difference(&eligible);
            request.need.hosts = eligible;
            request.summary += &format!(", of any kind, since it is not known which {unknown}");
            request.is_sure = matches!(request.need.shape, Shape::Ranks { .. });
            if geometry.mixed_nodes == MixedNodes::Avoid && pieces.count > 1 {
                let note = format!("kinds of node may mix, since it is not known which {unknown}");
                request.approximations.push((Key::MixedNodes, note));
            }
        }
    }
    if !others.is_empty() {
        let hosts: Vec<String> = request.need.hosts.iter().collect();
        request.add(Directive::new("-m", format!("\"{}\"", hosts.join(" "))).choosing_hosts());
        request.summary += &format!(", among {}", request.need.hosts);
    }
}

/// Finds the first need that can be asked for with certainty, and its pieces.
fn first_sure_need<'a>(
    cluster: &Cluster,
    needs: &'a [RequestOption],
    by_nodes: bool,
) -> Option<(&'a RequestOption, Pieces)> {
    let site_counts_per_host = cluster.settings.get(Setting::LsfMemoryScope) == Some("host");
    for need in needs {
        let Some(pieces) = Pieces::of(need, cluster, false) else {
            continue;
        };
        let has_memory_per_host = match need.memory {
            Some(Memory::PerNode(_)) => true,
            Some(Memory::PerCore(_)) => site_counts_per_host,
            None => false,
        };
        // LSF counts GPUs for a slot or a host, never for a block of slots.
        let may_share_hosts =
            !by_nodes && need.gpus == 0 && (pieces.count == 1 || !has_memory_per_host);
        if pieces.apart || may_share_hosts {
            return Some((need, pieces));
        }
    }
    None
}

/// Writes the job's features as an expression for `select[]`.
fn selection(features: &[String]) -> String {
    let mut terms = Vec::new();
    for feature in features {
        if feature.contains('|') {
            terms.push(format!("({})", feature.replace('|', " || ")));
        } else {
            terms.push(feature.clone());
        }
    }
    terms.join(" && ")
}

/// Returns what a directive speaks of, to find clashes. `-R` may repeat, so it clashes only section by section.
fn topics(directive: &str) -> Vec<String> {
    let mut topics = Vec::new();
    for option in option_topics(directive) {
        if option != "-R" {
            topics.push(option.replace("-nnodes", "-n"));
        }
    }
    for section in ["span[", "rusage[mem"] {
        if directive.contains(section) {
            topics.push(section.into());
        }
    }
    topics
}

/// Adds the options that ask for slots, with their spread, memory and GPUs.
fn add_slots(request: &mut Request, context: RequestContext<'_>, pieces: &Pieces) {
    let slots = pieces.slots();
    request.add(Directive::new("-n", pieces.count * u64::from(slots)));
    if pieces.apart {
        request.add(Directive::new("-R", format!("\"span[ptile={slots}]\"")));
    } else if slots == 1 {
        // Pieces of one slot may land anywhere.
    } else if pieces.count == 1 {
        request.add(Directive::new("-R", "\"span[hosts=1]\""));
    } else {
        request.add(
            Directive::new("-R", format!("\"span[block={slots}]\""))
                .because("Each rank's slots stay on one host."),
        );
    }
    if let Some(memory) = request.need.memory {
        add_memory(request, context, pieces, memory);
    }
    let gpus = request.need.gpus;
    if gpus > 0 {
        let model = match &context.job.geometry.gpu_type {
            Some(name) => format!(":gmodel={name}"),
            None => String::new(),
        };
        request.add(
            Directive::new(
                "-gpu",
                format!("\"num={gpus}/host:j_exclusive=yes{model}\""),
            )
            .carrying(SchedulerKey::Gpus)
            .because("By default LSF shares a GPU with other jobs."),
        );
        request.terms.gpus = Some(gpus);
    }
}

/// Adds the reservation and the limit of memory.
///
/// A site that states its scope gets the same figure for both. Elsewhere the reservation names its own scope, and the
/// limit is the whole job's, which is the one figure that no site's reading makes too small.
fn add_memory(request: &mut Request, context: RequestContext<'_>, pieces: &Pieces, memory: Memory) {
    let settings = &context.cluster.settings;
    let unit = settings.get(Setting::LsfMemoryUnit);
    let per_piece = match memory {
        Memory::PerCore(per_core) => per_core.0 * u64::from(pieces.cores),
        Memory::PerNode(per_node) => {
            request.terms.memory_bytes = Some(per_node.0);
            per_node.0
        }
    };
    let per_slot = per_piece.div_ceil(pieces.slots().into());
    let site_scope = settings.get(Setting::LsfMemoryScope);
    let limit = match site_scope {
        Some("slot") => in_unit(per_slot, unit),
        Some("host") => in_unit(per_piece, unit),
        _ => in_unit(per_piece * pieces.count, unit),
    };
    let reserved = match (site_scope, memory) {
        (Some(_), _) => limit.clone(),
        (None, Memory::PerCore(_)) => format!("{}/task", in_unit(per_slot, unit)),
        (None, Memory::PerNode(_)) => format!("{}/host", in_unit(per_piece, unit)),
    };
    request.add(
        Directive::new("-R", format!("\"rusage[mem={reserved}]\"")).carrying(SchedulerKey::Memory),
    );
    request.add(Directive::new("-M", limit).carrying(SchedulerKey::Memory));
}

/// Writes an amount as a bare number of the site's unit, or with `MB` if the site states none.
fn in_unit(bytes: u64, unit: Option<&str>) -> String {
    match unit {
        Some("KB") => bytes.div_ceil(MIB >> 10).to_string(),
        Some("GB") => bytes.div_ceil(MIB << 10).to_string(),
        Some(_) => bytes.div_ceil(MIB).to_string(),
        None => format!("{}MB", bytes.div_ceil(MIB)),
    }
}
