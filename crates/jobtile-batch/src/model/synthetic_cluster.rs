//! Makes up a cluster for a script that is read where its nodes are not known.

use jobtile_core::cluster::{AllocationRule, Cluster, NodeGroup, NodeType, ParallelEnvironment};
use jobtile_core::hostlist::{HostList, MAX_HOSTS};
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS};
use jobtile_schedulers::directives::header::{Header, Part, value};

const MIN_CORES: u64 = 32;

/// Returns `site` with made-up nodes of two sockets, which hold the request and have at least `min_cpus_per_node`.
pub fn cluster(site: &Cluster, header: &Header, min_cpus_per_node: u64) -> Cluster {
    with_nodes(site, header, min_cpus_per_node.max(MIN_CORES), 2)
}

/// Does the same as [`cluster`], but the nodes have one socket and no core to spare.
pub fn tight_cluster(site: &Cluster, header: &Header, min_cpus_per_node: u64) -> Cluster {
    with_nodes(site, header, min_cpus_per_node, 1)
}

/// Returns `site` with enough GPUs for the request on the hosts whose number is unknown.
pub fn with_assumed_gpus(site: &Cluster, header: &Header) -> Cluster {
    if !site.has_unknown_gpus() {
        return site.clone();
    }
    let mut gpus = 0;
    for part in &header.parts {
        gpus = gpus.max(part.amount_per_node(&part.gpus, part.pieces()));
    }
    site.assuming_gpus(gpus.min(MAX_GPUS.into()) as u32)
}

fn with_nodes(site: &Cluster, header: &Header, min_cpus_per_node: u64, sockets: u32) -> Cluster {
    let mut cores = min_cpus_per_node;
    let mut gpus = 0;
    for part in &header.parts {
        let pieces = pieces_per_node(part);
        cores = cores.max(pieces.saturating_mul(part.cpus_per_piece()));
        gpus = gpus.max(part.amount_per_node(&part.gpus, pieces));
    }
    let cores = cores.clamp(1, MAX_HWTHREADS.into()) as u32;
    let counts = Counts {
        gpus: gpus.min(MAX_GPUS.into()) as u32,
        ..Counts::new(sockets, cores.div_ceil(sockets), 1)
    };
    let nodes = NodeGroup::new(host_names(header), NodeType::new(counts.topology(), None));

    let mut cluster = Cluster::new("made-up nodes", None).with_nodes([nodes]);
    cluster.settings = site.settings.clone();
    cluster.scripts = site.scripts.clone();
    cluster.sge = site.sge.clone();
    cluster.launcher = site.launcher;
    cluster
}

/// Returns the largest number of the part's pieces that must share a host.
fn pieces_per_node(part: &Part) -> u64 {
    let upper_end = value(&part.nodes).map(|nodes| nodes.max);
    let implied = match part.exact_nodes().or(upper_end) {
        Some(max_nodes) => part.pieces().div_ceil(max_nodes),
        None => 1,
    };
    let stated_slots = value(&part.slots_per_node).unwrap_or(1);
    implied.max(stated_slots.div_ceil(part.slots_per_piece()))
}

/// Returns the hosts that the script names, and if it may get others, enough of those for a host per piece.
fn host_names(header: &Header) -> HostList {
    let mut hosts = match &header.hosts {
        Some(named) => named.value.clone(),
        None => HostList::default(),
    };
    if hosts.is_empty() || header.needs_all_hosts {
        let mut wanted: u64 = 0;
        for part in &header.parts {
            let min_nodes = value(&part.nodes).map_or(1, |nodes| nodes.min);
            wanted += part.pieces().max(min_nodes);
        }
        let made_up: HostList = format!("node[1-{}]", wanted.clamp(2, MAX_HOSTS))
            .parse()
            .unwrap_or_default();
        hosts.extend(&made_up.difference(&hosts));
    }
    hosts
}

/// Adds the parallel environments and resources that are usual at Grid Engine sites, and an environment with a fixed
/// rule for each of `slots_per_host`.
pub fn add_environments(cluster: &mut Cluster, slots_per_host: impl Iterator<Item = u64>) {
    add_environment(cluster, "smp".into(), AllocationRule::OneHost);
    add_environment(cluster, "mpi".into(), AllocationRule::FillUp);
    for slots in slots_per_host {
        if slots > 0 {
            let rule = AllocationRule::Fixed(slots.min(MAX_HWTHREADS.into()) as u32);
            add_environment(cluster, format!("mpi{slots}ppn"), rule);
        }
    }
    cluster.sge.exclusive_resource.get_or_insert("excl".into());
    cluster.sge.memory_resource.get_or_insert("h_vmem".into());
}

fn add_environment(cluster: &mut Cluster, name: String, rule: AllocationRule) {
    cluster.parallel_environments.push(ParallelEnvironment {
        name,
        rule,
        queues: Vec::new(),
        slots: None,
        control_slaves: true,
    });
}
