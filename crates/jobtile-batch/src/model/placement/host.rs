//! Binds the ranks of one host to CPUs and GPUs, and describes the result as a run of a plan.

use std::sync::Arc;

use jobtile_core::idset::IdSet;
use jobtile_core::place::{Binding, Class, NodeRun, RankBinding, Rules, Share, Unit};

use crate::BatchScript;
use crate::launch::{Block, Launch, LaunchKind};
use crate::model::allocation::AllocatedHosts;
use crate::model::default_binding::{Host, first_cores};

/// Returns the run for the hosts of `allocated`, each of which gets `ranks_per_block`. `total_ranks` counts all hosts.
pub fn run(
    batch: &BatchScript,
    launch: &Launch,
    allocated: &AllocatedHosts,
    ranks_per_block: &[u32],
    total_ranks: u64,
) -> NodeRun {
    let header = &batch.header;
    let kind = &allocated.nodes.node_type;
    let alternates_sockets = batch.script_reader.capabilities().alternates_sockets
        && header.parts[allocated.part].cpus_per_slot() == 1
        && !header.fills_sockets;
    let allocated_cpus = first_cores(&kind.usable, allocated.cores(), alternates_sockets);
    let allowed = allowed_cpus(batch, launch, allocated, &allocated_cpus);

    let mut widths = Vec::new();
    for position in block_of_each_rank(ranks_per_block) {
        widths.push(launch.blocks[position].cpus.known());
    }
    let is_oversubscribed = widths.len() as u64 > allocated.slots;
    let host = Host {
        topology: &kind.usable.restricted(&allowed),
        machine: &kind.usable,
        by_hwthread: allocated.cpus_per_core > 1,
        widths,
        total_ranks,
    };
    let masks = host.masks(launch, header.fills_sockets, is_oversubscribed);

    let mut ranks = Vec::new();
    for (local_rank, position) in block_of_each_rank(ranks_per_block).enumerate() {
        let cpus = match &masks {
            Some(masks) => masks[local_rank].clone(),
            None => allowed.clone(),
        };
        ranks.push(RankBinding {
            component: position,
            cpus,
            gpus: visible_gpus(batch, launch, allocated, local_rank as u64),
            floating: masks.is_none(),
            threads: threads_per_rank(&launch.blocks[position]),
        });
    }

    let cpus = if batch.script_reader.capabilities().confines {
        allocated_cpus
    } else {
        let used = match &masks {
            Some(masks) => masks.iter().flat_map(IdSet::iter).collect(),
            None if ranks.is_empty() => IdSet::default(),
            None => allowed.iter().collect(),
        };
        with_idle_cores(&used, &allocated_cpus, allocated)
    };
    let share = Share {
        rules: Rules {
            classes: launch.blocks.iter().map(class_of).collect(),
            limits: Default::default(),
            gpus_per_node: 0,
            processes_per_gpu: 1,
        },
        ranks: ranks_per_block.to_vec(),
        cores: allocated.cores() as u32,
        hwthreads: None,
        sockets: None,
        alone: header.exclusive.is_some(),
    };
    NodeRun {
        hosts: allocated.nodes.hosts.clone(),
        topology: Arc::clone(&kind.usable),
        machine: Arc::clone(&kind.topology),
        memory: kind.memory,
        share,
        binding: Binding { cpus, ranks },
    }
}

/// Iterates over the ranks of a host, and yields the position of each one's block.
fn block_of_each_rank(ranks_per_block: &[u32]) -> impl Iterator<Item = usize> {
    ranks_per_block
        .iter()
        .enumerate()
        .flat_map(|(position, &ranks)| std::iter::repeat_n(position, ranks as usize))
}

/// Returns the CPUs among which the launcher may bind ranks.
fn allowed_cpus(
    batch: &BatchScript,
    launch: &Launch,
    allocated: &AllocatedHosts,
    allocated_cpus: &IdSet,
) -> IdSet {
    let topology = &allocated.nodes.node_type.usable;
    let allowed = if batch.script_reader.capabilities().confines {
        allocated_cpus.clone()
    } else {
        topology.cpus()
    };
    let one_thread_per_core =
        batch.header.one_thread_per_core || launch.counts_hwthreads == Some(false);
    if launch.launch_kind == LaunchKind::Srun && one_thread_per_core {
        return topology
            .cores_of(&allowed)
            .filter_map(|(_, core)| core.cpus.first())
            .collect();
    }
    allowed
}

/// A rank sees all of the job's GPUs on its host, unless it is given a share of them.
fn visible_gpus(
    batch: &BatchScript,
    launch: &Launch,
    allocated: &AllocatedHosts,
    local_rank: u64,
) -> Vec<u32> {
    let gpus = match batch.gpu_share(launch, &batch.header.parts[allocated.part]) {
        Some(share) => {
            let first = local_rank / share.ranks * share.gpus;
            first..allocated.gpus.min(first + share.gpus)
        }
        None => 0..allocated.gpus,
    };
    gpus.map(|gpu| gpu as u32).collect()
}

/// Adds unused cores of `allocated` to the `used` CPUs, up to the number of cores that the job holds.
fn with_idle_cores(used: &IdSet, allocated_cpus: &IdSet, allocated: &AllocatedHosts) -> IdSet {
    let topology = &allocated.nodes.node_type.usable;
    let missing = (allocated.cores() as usize).saturating_sub(topology.cores_of(used).count());
    let idle_cpus = topology
        .cores_of(allocated_cpus)
        .filter(|(_, core)| !core.cpus.intersects(used))
        .take(missing)
        .flat_map(|(_, core)| core.cpus.iter());
    used.iter().chain(idle_cpus).collect()
}

fn threads_per_rank(block: &Block) -> u32 {
    block.threads().unwrap_or(1) as u32
}

fn class_of(block: &Block) -> Class {
    Class {
        unit: Unit::Core,
        width: 1,
        threads: threads_per_rank(block),
        share: 1,
        overflows: false,
        limits: Default::default(),
        gpus: 0,
        memory: 0,
    }
}
