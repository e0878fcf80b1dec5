//! Writes a job's request as PBS chunks, or as Torque's nodes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jobtile_core::cluster::{Cluster, Setting};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Key, MixedNodes, SchedulerKey};
use jobtile_core::place::Unit;
use jobtile_core::request::{Memory, RequestOption};
use jobtile_core::topology::MAX_HWTHREADS;
use jobtile_core::units::MIB;

use super::Pbs;
use crate::request::slots::{Pieces, unlike_slots};
use crate::request::{Directive, Request, RequestContext, add_native, legal_name, option_topics};
use crate::traits::Scheduler;

/// Whether Torque's scheduler could put two nodes of the request on one host.
fn may_be_packed(context: RequestContext<'_>, pieces: &Pieces) -> bool {
    let mut sizes = context
        .cluster
        .nodes()
        .iter()
        .map(|nodes| nodes.slots.unwrap_or(nodes.node_type.topology.core_count()));
    pieces.apart && pieces.count > 1 && sizes.any(|slots| slots >= 2 * pieces.slots())
}

/// Whether the job depends on more of a host than its number of CPUs.
fn is_choosy(dialect: Pbs, context: RequestContext<'_>, pieces: &Pieces) -> bool {
    let geometry = &context.job.geometry;
    let classes = &context.preview.runs[0].share.rules.classes;
    pieces.whole
        || classes.iter().any(|class| class.unit == Unit::Hwthread)
        || geometry.hosts.is_some()
        || !geometry.constraints.is_empty()
        || geometry.gpu_type.is_some() && context.states_gpu_types()
        || geometry.mixed_nodes == MixedNodes::Forbid
        || geometry
            .features
            .iter()
            .any(|feature| feature.contains('|'))
        || dialect == Pbs::Pro && !geometry.features.is_empty()
}

/// Whether a host that was not planned for could fail the job, rather than only mix its kinds of node.
///
/// Neither PBS nor Torque can leave hosts out, so the request must then name those that it wants.
fn must_name_hosts(dialect: Pbs, context: RequestContext<'_>, pieces: &Pieces) -> bool {
    let cluster = context.cluster;
    let packs_nodes =
        dialect == Pbs::Torque && cluster.settings.get(Setting::TorqueNodes) == Some("packed");
    if packs_nodes && may_be_packed(context, pieces) {
        return true;
    }
    let unplanned = pieces.unplanned_hosts(context);
    if unplanned.is_empty() {
        return false;
    }
    if is_choosy(dialect, context, pieces) {
        return true;
    }
    cluster.nodes().iter().any(|nodes| {
        let is_unplanned = !nodes.hosts.intersection(&unplanned).is_empty();
        is_unplanned && nodes.slots_per_core(None, 1) != pieces.slots_per_core
    })
}

/// Finds the first need that can be asked for with certainty, and its pieces.
fn first_sure_need<'a>(
    dialect: Pbs,
    context: RequestContext<'_>,
    needs: &'a [RequestOption],
) -> Option<(&'a RequestOption, Pieces)> {
    for need in needs {
        let Some(pieces) = Pieces::of(need, context.cluster, false) else {
            continue;
        };
        // Named hosts need a fixed number of them. Chunks that share a host would each ask for the node's memory.
        let has_node_memory = matches!(need.memory, Some(Memory::PerNode(_)));
        if pieces.apart || !must_name_hosts(dialect, context, &pieces) && !has_node_memory {
            return Some((need, pieces));
        }
    }
    None
}

/// Writes the request for the first of `needs` that can be asked for with certainty.
pub fn request(
    dialect: Pbs,
    context: RequestContext<'_>,
    needs: &[RequestOption],
) -> Result<Request, Diagnostic> {
    let RequestContext { job, cluster, .. } = context;
    let (need, pieces) = first_sure_need(dialect, context, needs).ok_or_else(unlike_slots)?;
    let mut request = Request::new(need, pieces.summary(), pieces.max_cores(need, cluster));
    request.slots_per_core = pieces.slots_per_core;
    request.terms.alone = pieces.whole || job.geometry.exclusive;
    if need.gpus > 0 && pieces.apart {
        request.terms.gpus = Some(need.gpus);
    }
    request.add(Directive::new("-N", legal_name(&job.name)));
    request.add(Directive::new("-S", "/bin/bash"));

    let mut named = None;
    if must_name_hosts(dialect, context, &pieces) {
        let mut idle_first = pieces.hosts.difference(&cluster.busy);
        idle_first.extend(&pieces.hosts.intersection(&cluster.busy));
        let hosts = idle_first.slice(0, pieces.count);
        request.summary += &format!(", named as {hosts}");
        request.need.hosts = hosts.clone();
        named = Some(hosts);
    } else if job.geometry.mixed_nodes == MixedNodes::Avoid
        && pieces.count > 1
        && !pieces.unplanned_hosts(context).is_empty()
    {
        request.approximations.push((
            Key::MixedNodes,
            "the scheduler may mix kinds of node; `forbid` names the hosts".into(),
        ));
    }
    let bytes_per_piece = match need.memory {
        Some(Memory::PerCore(per_core)) => Some(per_core.0 * u64::from(pieces.cores)),
        Some(Memory::PerNode(per_node)) => {
            request.terms.memory_bytes = Some(per_node.0);
            Some(per_node.0)
        }
        None => None,
    };
    match dialect {
        Pbs::Pro => add_chunks(&mut request, context, &pieces, named, bytes_per_piece),
        Pbs::Torque => add_nodes(&mut request, context, &pieces, named, bytes_per_piece),
    }
    // An exclusive node is the job's whole, however few of its cores the request had to name.
    if pieces.whole {
        request.terms.cores_per_slot = Some(MAX_HWTHREADS);
    }

    if let Some(queue) = context.named_queue() {
        request.add(Directive::new("-q", queue).carrying(SchedulerKey::Queue));
    }
    if let Some(account) = &job.account {
        request.add(Directive::new("-A", account).carrying(SchedulerKey::Account));
    }
    if let Some(walltime) = job.walltime {
        request
            .add(Directive::new("-l walltime", walltime.clock()).carrying(SchedulerKey::Walltime));
    }
    // PBS takes an array only if it may be run again.
    let may_run_again = job.requeue || dialect == Pbs::Pro && job.members() > 1;
    request.add(
        Directive::new("-r", if may_run_again { "y" } else { "n" }).carrying(SchedulerKey::Requeue),
    );
    add_native(&mut request, job, dialect.name(), option_topics)?;
    Ok(request)
}

/// Adds the `select` and `place` resources of PBS.
fn add_chunks(
    request: &mut Request,
    context: RequestContext<'_>,
    pieces: &Pieces,
    named: Option<HostList>,
    bytes_per_piece: Option<u64>,
) {
    let settings = &context.cluster.settings;
    let processes = if pieces.cores.is_multiple_of(pieces.ranks) {
        pieces.ranks
    } else {
        1
    };
    let mut threads = 1;
    for run in &context.preview.runs {
        for class in &run.share.rules.classes {
            threads = threads.max(class.threads);
        }
    }
    // A whole node is asked for in one way, however many ranks of one thread it is to hold.
    let width = pieces.slots() / processes;
    let threads = if pieces.whole && threads == 1 {
        width
    } else {
        threads.min(width)
    };
    // Left out, `mpiprocs` is 1 and `ompthreads` all of the chunk's CPUs.
    let mut chunk = format!(
        "ncpus={}:mpiprocs={processes}:ompthreads={threads}",
        pieces.slots()
    );
    if let Some(bytes) = bytes_per_piece {
        let resource = settings.get(Setting::PbsMemoryResource).unwrap_or("mem");
        chunk += &format!(":{resource}={}mb", bytes.div_ceil(MIB));
    }
    if request.need.gpus > 0 {
        let resource = settings.get(Setting::PbsGpuResource).unwrap_or("ngpus");
        chunk += &format!(":{resource}={}", request.need.gpus);
        if let Some(resource) = settings.get(Setting::PbsGpuTypeResource)
            && let Some(model) = &context.job.geometry.gpu_type
        {
            chunk += &format!(":{resource}={model}");
        }
    }
    if let Some(native) = context.job.native(Pbs::Pro.name()) {
        for resource in &native.chunk {
            chunk += &format!(":{resource}");
        }
    }
    let select = match named {
        Some(hosts) => {
            let chunks: Vec<String> = hosts
                .iter()
                .map(|host| format!("1:host={host}:{chunk}"))
                .collect();
            chunks.join("+")
        }
        None => format!("{}:{chunk}", pieces.count),
    };
    request.add(Directive::new("-l select", select).choosing_hosts());
    let arrangement = if pieces.apart { "scatter" } else { "free" };
    let sharing = if request.terms.alone { ":exclhost" } else { "" };
    request.add(
        Directive::new("-l place", format!("{arrangement}{sharing}"))
            .carrying(SchedulerKey::Exclusive),
    );
    request.terms.cores_per_slot = Some(pieces.cores / processes);
}

/// So many of Torque's nodes, each of which holds so many pieces.
struct Nodes {
    count: u64,
    pieces: u32,
}

/// Divides the pieces among Torque's nodes, the largest first.
///
/// Torque refuses more nodes than it has hosts, and its own scheduler never puts two on one host. So where there are
/// too few hosts for a node a piece, each node takes several, and as few as will do.
fn fold(
    need: &RequestOption,
    cluster: &Cluster,
    pieces: &Pieces,
    bytes_per_piece: Option<u64>,
) -> Vec<Nodes> {
    let unfolded = vec![Nodes {
        count: pieces.count,
        pieces: 1,
    }];
    if pieces.apart {
        return unfolded;
    }
    let mut capacities = Vec::new();
    for (nodes, hosts) in need.nodes(cluster) {
        let node_type = &nodes.node_type;
        let mut capacity = node_type.usable.core_count() / pieces.cores;
        if let Some(by_gpus) = node_type.usable.gpu_count().checked_div(need.gpus) {
            capacity = capacity.min(by_gpus);
        }
        if let Some((memory, bytes)) = node_type.memory.zip(bytes_per_piece) {
            capacity = (memory.0 / bytes.max(1)).min(capacity.into()) as u32;
        }
        capacities.push(Nodes {
            count: hosts.len(),
            pieces: capacity,
        });
    }
    capacities.sort_by_key(|nodes| Reverse(nodes.pieces));
    let largest = capacities.first().map_or(0, |nodes| nodes.pieces);
    let Some(max) = (1..=largest).find(|max| room(&capacities, *max) >= pieces.count) else {
        return unfolded;
    };

    let mut counts_by_size: BTreeMap<u32, u64> = BTreeMap::new();
    let mut rest = pieces.count;
    for nodes in &capacities {
        let size = nodes.pieces.min(max);
        if size == 0 {
            break;
        }
        let full = (rest / u64::from(size)).min(nodes.count);
        *counts_by_size.entry(size).or_default() += full;
        rest -= full * u64::from(size);
        if full < nodes.count && rest > 0 {
            *counts_by_size.entry(rest as u32).or_default() += 1;
            rest = 0;
        }
    }
    counts_by_size.retain(|_, count| *count > 0);
    let largest_first = counts_by_size.into_iter().rev();
    largest_first
        .map(|(pieces, count)| Nodes { count, pieces })
        .collect()
}

/// Counts the pieces that hosts of these capacities hold, with at most `max` on each.
fn room(capacities: &[Nodes], max: u32) -> u64 {
    let rooms = capacities
        .iter()
        .map(|nodes| nodes.count * u64::from(nodes.pieces.min(max)));
    rooms.sum()
}

/// Writes what follows the count or the host in Torque's `nodes`, for a node that holds `multiple` pieces.
fn node_properties(
    request: &Request,
    context: RequestContext<'_>,
    pieces: &Pieces,
    multiple: u32,
) -> String {
    let mut node = format!("ppn={}", pieces.slots() * multiple);
    if request.need.gpus > 0 {
        node += &format!(":gpus={}", request.need.gpus * multiple);
    }
    for feature in &context.job.geometry.features {
        // A choice of features is made by naming the hosts.
        if !feature.contains('|') {
            node += &format!(":{feature}");
        }
    }
    node
}

/// Adds Torque's `nodes` resource, and the memory.
fn add_nodes(
    request: &mut Request,
    context: RequestContext<'_>,
    pieces: &Pieces,
    named: Option<HostList>,
    bytes_per_piece: Option<u64>,
) {
    let settings = &context.cluster.settings;
    if named.is_none()
        && may_be_packed(context, pieces)
        && settings.get(Setting::TorqueNodes) != Some("exact")
    {
        request.is_sure = false;
        request.summary += ", if the site keeps such nodes apart (JOBNODEMATCHPOLICY EXACTNODE), which `[torque] nodes` can state";
    }
    let mut groups = Vec::new();
    if let Some(hosts) = named {
        let node = node_properties(request, context, pieces, 1);
        groups.extend(hosts.iter().map(|host| format!("{host}:{node}")));
    } else {
        for nodes in fold(&request.need, context.cluster, pieces, bytes_per_piece) {
            let node = node_properties(request, context, pieces, nodes.pieces);
            groups.push(format!("{}:{node}", nodes.count));
        }
    }
    request.add(Directive::new("-l nodes", groups.join("+")).choosing_hosts());
    if request.terms.alone {
        request.add(Directive::flag("-n").carrying(SchedulerKey::Exclusive));
    }
    if let Some(bytes) = bytes_per_piece {
        add_torque_memory(request, context, pieces, bytes);
    }
}

/// `pmem` is set aside for each slot, but is also the limit of each process. So it suits only ranks of one slot.
fn add_torque_memory(
    request: &mut Request,
    context: RequestContext<'_>,
    pieces: &Pieces,
    bytes_per_piece: u64,
) {
    let settings = &context.cluster.settings;
    let per_process = settings
        .get(Setting::TorqueMemoryResource)
        .unwrap_or("pmem");
    let has_a_slot_per_rank = pieces.slots() == pieces.ranks
        && !pieces.whole
        && matches!(request.need.memory, Some(Memory::PerCore(_)));
    let directive = if has_a_slot_per_rank {
        let mebibytes = bytes_per_piece.div_ceil(MIB * u64::from(pieces.slots()));
        Directive::new(format!("-l {per_process}"), format!("{mebibytes}mb"))
    } else {
        let per_job = per_process.trim_start_matches('p');
        let mebibytes = bytes_per_piece.div_ceil(MIB) * pieces.count;
        Directive::new(format!("-l {per_job}"), format!("{mebibytes}mb")).because(format!(
            "This is the whole job's memory. `{per_process}` would hold each rank to one core's share."
        ))
    };
    request.add(directive.carrying(SchedulerKey::Memory));
}
