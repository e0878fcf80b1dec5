//! A made-up cluster, for a script that is read where its nodes are not known.

use jobtile_core::cluster::{AllocationRule, Cluster, Kind, Nodes, ParallelEnvironment};
use jobtile_core::hostlist::{HostList, MAX_HOSTS};
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS};

use super::header::{Header, Part, value};

const LEAST_CORES: u64 = 32;

/// The most pieces that must share a host.
fn pieces_a_node(part: &Part) -> u64 {
    let most_nodes = part
        .exact_nodes()
        .or(value(&part.nodes).map(|(_, most)| most));
    let stated = value(&part.slots_a_node)
        .unwrap_or(1)
        .div_ceil(part.slots_a_piece());
    most_nodes
        .map_or(1, |nodes| part.pieces().div_ceil(nodes))
        .max(stated)
}

/// `site` with two-socket nodes that hold the request, and `cpus_a_node` on each, in place of its own.
pub fn cluster(site: &Cluster, header: &Header, cpus_a_node: u64) -> Cluster {
    with_nodes(site, header, cpus_a_node.max(LEAST_CORES), 2)
}

/// The same with one socket, and no core to spare.
pub fn tight_cluster(site: &Cluster, header: &Header, cpus_a_node: u64) -> Cluster {
    with_nodes(site, header, cpus_a_node, 1)
}

fn with_nodes(site: &Cluster, header: &Header, cpus_a_node: u64, sockets: u32) -> Cluster {
    let most = |of: &dyn Fn(&Part) -> u64| header.parts.iter().map(of).max().unwrap_or(0);
    let cores = most(&|part| pieces_a_node(part).saturating_mul(part.cpus_a_piece()))
        .max(cpus_a_node)
        .clamp(1, MAX_HWTHREADS.into());
    let gpus = most(&|part| part.on_a_node(&part.gpus, pieces_a_node(part))).min(MAX_GPUS.into());
    let topology = Counts {
        gpus: gpus as u32,
        ..Counts::new(sockets, (cores as u32).div_ceil(sockets), 1)
    }
    .topology();
    let wanted: u64 = header
        .parts
        .iter()
        .map(|part| {
            part.pieces()
                .max(value(&part.nodes).map_or(1, |(least, _)| least))
        })
        .sum();
    let mut hosts = header
        .hosts
        .as_ref()
        .map(|named| named.value.clone())
        .unwrap_or_default();
    if hosts.is_empty() || header.needs_all_hosts {
        let more: HostList = format!("node[1-{}]", wanted.clamp(2, MAX_HOSTS))
            .parse()
            .unwrap_or_default();
        hosts.extend(&more.difference(&hosts));
    }
    let mut cluster = Cluster::new("made-up nodes", None)
        .with_nodes([Nodes::new(hosts, Kind::new(topology, None))]);
    (cluster.settings, cluster.sge, cluster.launcher) =
        (site.settings.clone(), site.sge.clone(), site.launcher);
    cluster
}

/// Adds the parallel environments that are usual at Grid Engine sites. `tiles` are the slots that a host must give.
pub fn add_environments(cluster: &mut Cluster, tiles: impl Iterator<Item = u64>) {
    let fixed = tiles.filter(|slots| *slots > 0).map(|slots| {
        (
            format!("mpi{slots}ppn"),
            AllocationRule::Fixed(slots.min(MAX_HWTHREADS.into()) as u32),
        )
    });
    let usual = [
        ("smp".into(), AllocationRule::OneHost),
        ("mpi".into(), AllocationRule::FillUp),
    ];
    let each = usual
        .into_iter()
        .chain(fixed)
        .map(|(name, rule)| ParallelEnvironment {
            name,
            rule,
            queues: Vec::new(),
            slots: None,
            control_slaves: true,
        });
    cluster.parallel_environments.extend(each);
    cluster.sge.exclusive_resource.get_or_insert("excl".into());
    cluster.sge.memory_resource.get_or_insert("h_vmem".into());
}
