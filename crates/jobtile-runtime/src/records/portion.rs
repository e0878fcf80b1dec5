//! Amounts of cores, GPUs and memory on a host: what an allocation has there, what a run needs, or what is left.

use std::collections::HashMap;

use jobtile_core::cluster::NodeGroup;
use jobtile_core::idset::IdSet;
use jobtile_core::job::Geometry;
use jobtile_core::place::{Allocation, HostAllocation, Plan, Share};
use jobtile_core::units::Bytes;
use jobtile_core::words::{count, list};
use serde::{Deserialize, Serialize};

/// A part of one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Portion {
    /// The host's name.
    pub host: String,
    /// How many cores.
    pub cores: u32,
    /// How many GPUs.
    pub gpus: u32,
    /// How much memory. It is `None` if the host's is not known, or if a run asks for none.
    pub memory_bytes: Option<u64>,
}

/// The memory that a job asks for on a host that has this share of it, if it asks for any.
pub fn memory_of(share: &Share, geometry: &Geometry) -> Option<u64> {
    let classes = share.rules.classes.iter().zip(&share.ranks);
    let of_ranks: u64 = classes
        .map(|(class, ranks)| class.memory * u64::from(*ranks))
        .sum();
    let per_core = geometry.memory_per_core.map_or(0, |memory| memory.0);
    let per_node = geometry.memory_per_node.map_or(0, |memory| memory.0);
    let memory = of_ranks
        .max(per_core * u64::from(share.cores))
        .max(per_node);
    (memory > 0).then_some(memory)
}

impl Portion {
    /// What an allocation has of each of some hosts, which are like `nodes`.
    pub fn of_allocation(allocated: &HostAllocation, nodes: &NodeGroup) -> Vec<Self> {
        let node_type = &nodes.node_type;
        let memory = [allocated.memory, node_type.memory]
            .into_iter()
            .flatten()
            .min();
        let gpus = node_type.usable.gpu_count();
        let portion = |host| Self {
            host,
            cores: allocated.cores.min(node_type.usable.core_count()),
            gpus: allocated.gpus.unwrap_or(gpus).min(gpus),
            memory_bytes: memory.map(|memory| memory.0),
        };
        allocated.hosts.iter().map(portion).collect()
    }

    /// What a job takes of each host of its plan.
    pub fn of_plan(plan: &Plan, geometry: &Geometry) -> Vec<Self> {
        let mut portions = Vec::new();
        for run in &plan.runs {
            let share = &run.share;
            let ranks = run.binding.ranks.iter();
            let gpus: IdSet = ranks.flat_map(|rank| rank.gpus.iter().copied()).collect();
            portions.extend(run.hosts.iter().map(|host| Self {
                host,
                cores: share.cores,
                gpus: share.rules.gpus_per_node.max(gpus.len() as u32),
                memory_bytes: memory_of(share, geometry),
            }));
        }
        portions
    }

    /// The part of `all` that is `asked` for. Where no GPUs or no memory are asked for, those of `all` count.
    pub fn narrowed(all: &[Self], asked: &[Self]) -> Vec<Self> {
        let by_host: HashMap<&str, &Self> = all
            .iter()
            .map(|portion| (&*portion.host, portion))
            .collect();
        let mut portions = Vec::new();
        for asked in asked {
            if let Some(all) = by_host.get(&*asked.host) {
                portions.push(Self {
                    gpus: if asked.gpus > 0 { asked.gpus } else { all.gpus },
                    memory_bytes: asked.memory_bytes.or(all.memory_bytes),
                    ..asked.clone()
                });
            }
        }
        portions
    }

    /// Whether there is at least as much of everything here.
    pub fn holds(&self, need: &Self) -> bool {
        let has_memory = self.memory_bytes.is_none() || self.memory_bytes >= need.memory_bytes;
        self.cores >= need.cores && self.gpus >= need.gpus && has_memory
    }

    /// Takes `other` away, as far as there is that much.
    pub fn subtract(&mut self, other: &Self) {
        self.cores = self.cores.saturating_sub(other.cores);
        self.gpus = self.gpus.saturating_sub(other.gpus);
        if let Some(bytes) = &mut self.memory_bytes {
            *bytes = bytes.saturating_sub(other.memory_bytes.unwrap_or(0));
        }
    }
}

/// The portions in the terms of the solver. A host of which no core is left is left out.
pub fn as_allocation(portions: &[Portion]) -> Allocation {
    let mut allocation = Allocation::default();
    for portion in portions.iter().filter(|portion| portion.cores > 0) {
        allocation.0.push(HostAllocation {
            gpus: Some(portion.gpus),
            memory: portion.memory_bytes.map(Bytes),
            ..HostAllocation::cores([&portion.host].into_iter().collect(), portion.cores)
        });
    }
    allocation
}

/// The sum of some portions, as in "8 cores, 2 GPUs and 16 GiB". It names only what `like` has any of.
pub fn describe(portions: &[Portion], like: &[Portion]) -> String {
    let sum = |portions: &[Portion], amount: fn(&Portion) -> u64| {
        portions.iter().map(amount).sum::<u64>()
    };
    let gpus = |portion: &Portion| u64::from(portion.gpus);
    let memory = |portion: &Portion| portion.memory_bytes.unwrap_or(0);
    let mut parts = vec![count(sum(portions, |portion| portion.cores.into()), "core")];
    if sum(like, gpus) > 0 {
        parts.push(count(sum(portions, gpus), "GPU"));
    }
    if sum(like, memory) > 0 {
        parts.push(Bytes(sum(portions, memory)).rounded());
    }
    list(parts)
}
