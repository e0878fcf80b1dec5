//! The hardware of one node.

use std::collections::HashMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::expr::Name;
use crate::idset::IdSet;
use crate::place::Layout;

pub const MAX_HWTHREADS: u32 = 16_384;
pub const MAX_GPUS: u32 = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Core {
    /// The kernel's ids of its hardware threads.
    pub cpus: IdSet,
    /// Sockets and L3 caches are numbered from 0 without gaps.
    pub socket: u32,
    pub l3: u32,
    /// The kernel's id of the NUMA domain, if the core is in one.
    pub numa: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuVendor {
    #[default]
    Unknown,
    Nvidia,
    Amd,
    Intel,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    /// Its number to its maker's runtime, which for all but AMD's is told to follow the PCI bus.
    pub index: u32,
    /// The CPUs that it is attached to.
    pub near: IdSet,
    pub vendor: GpuVendor,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topology {
    cores: Vec<Core>,
    gpus: Vec<Gpu>,
    /// Domains without CPUs count too.
    numa_domains: u32,
    #[serde(skip)]
    layout: OnceLock<Layout>,
}

impl PartialEq for Topology {
    fn eq(&self, other: &Self) -> bool {
        (self.numa_domains, &self.cores, &self.gpus)
            == (other.numa_domains, &other.cores, &other.gpus)
    }
}

/// A node as a cluster file or a scheduler describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counts {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
    pub numa_domains: u32,
    pub gpus: u32,
}

impl Counts {
    pub fn new(sockets: u32, cores_per_socket: u32, threads_per_core: u32) -> Self {
        Self {
            sockets,
            cores_per_socket,
            threads_per_core,
            numa_domains: sockets,
            gpus: 0,
        }
    }

    pub fn hwthreads(&self) -> u64 {
        u64::from(self.sockets)
            .saturating_mul(u64::from(self.cores_per_socket) * u64::from(self.threads_per_core))
    }

    /// Numbers the CPUs as Linux does: the first thread of every core, then the second of every core.
    pub fn topology(&self) -> Topology {
        let total = self.sockets * self.cores_per_socket;
        let core = |index| {
            let socket = index / self.cores_per_socket;
            let cpus = (0..self.threads_per_core)
                .map(|thread| index + thread * total)
                .collect();
            Core {
                cpus,
                socket,
                l3: socket,
                numa: Some(index * self.numa_domains / total),
            }
        };
        let cores = (0..total).map(core).collect();
        Topology {
            cores,
            gpus: Vec::new(),
            numa_domains: self.numa_domains,
            layout: OnceLock::new(),
        }
        .with_even_gpus(self.gpus)
    }
}

impl Topology {
    /// The CPUs of so many cores, taken from the end of each socket in turn, as Slurm takes those that it reserves.
    pub fn last_cores(&self, count: u32) -> IdSet {
        let mut by_turn = Vec::new();
        for socket in self.cores.chunk_by(|a, b| a.socket == b.socket).rev() {
            by_turn.extend(socket.iter().rev().enumerate());
        }
        by_turn.sort_by_key(|(turn, _)| *turn);
        by_turn
            .iter()
            .take(count as usize)
            .flat_map(|(_, core)| core.cpus.iter())
            .collect()
    }

    /// `socket` and `l3` may be any labels. Cores are put in the order of the hardware, as hwloc orders them.
    pub fn new(mut cores: Vec<Core>, gpus: Vec<Gpu>, numa_domains: u32) -> Self {
        cores.retain(|core| !core.cpus.is_empty());
        cores.sort_by_key(|core| core.cpus.first());
        let renumber = |cores: &mut [Core], label: fn(&mut Core) -> &mut u32| {
            let mut numbers = HashMap::new();
            for label in cores.iter_mut().map(label) {
                let next = numbers.len() as u32;
                *label = *numbers.entry(*label).or_insert(next);
            }
        };
        renumber(&mut cores, |core| &mut core.socket);
        renumber(&mut cores, |core| &mut core.l3);
        let mut first_of_numa = HashMap::new();
        for core in &cores {
            first_of_numa.entry(core.numa).or_insert(core.cpus.first());
        }
        cores.sort_by_key(|core| (core.socket, first_of_numa[&core.numa], core.l3));
        renumber(&mut cores, |core| &mut core.l3);
        Self {
            cores,
            gpus,
            numa_domains: numa_domains.max(1),
            layout: OnceLock::new(),
        }
    }

    pub fn cores(&self) -> &[Core] {
        &self.cores
    }

    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    pub fn core_count(&self) -> u32 {
        self.cores.len() as u32
    }

    pub fn gpu_count(&self) -> u32 {
        self.gpus.len() as u32
    }

    pub fn sockets(&self) -> u32 {
        self.cores.last().map_or(0, |core| core.socket + 1)
    }

    pub fn numa_domains(&self) -> u32 {
        self.numa_domains
    }

    pub fn hwthreads(&self) -> u32 {
        self.layout()
            .cells
            .iter()
            .map(|cell| cell.size() * cell.threads)
            .sum()
    }

    pub fn cpus(&self) -> IdSet {
        self.cores
            .iter()
            .flat_map(|core| core.cpus.iter())
            .collect()
    }

    /// The cores that hold any of `cpus`, with their positions.
    pub fn cores_of<'a>(&'a self, cpus: &'a IdSet) -> impl Iterator<Item = (u32, &'a Core)> {
        (0..)
            .zip(&self.cores)
            .filter(|(_, core)| core.cpus.intersects(cpus))
    }

    /// Where sockets or cores differ, the smallest counts, so that a rank of that size fits on any of them.
    pub fn size(&self, name: Name) -> u32 {
        let layout = self.layout();
        let smallest_socket = |weight: fn(u32) -> u32| {
            let size =
                |cell: &usize| layout.cells[*cell].size() * weight(layout.cells[*cell].threads);
            layout
                .sockets()
                .iter()
                .map(|cells| cells.iter().map(size).sum())
                .min()
                .unwrap_or(0)
        };
        match name {
            Name::Nodes => 1,
            Name::SocketsPerNode => self.sockets(),
            Name::CoresPerNode => self.core_count(),
            Name::HwthreadsPerNode => self.hwthreads(),
            Name::GpusPerNode => self.gpu_count(),
            Name::CoresPerSocket => smallest_socket(|_| 1),
            Name::HwthreadsPerSocket => smallest_socket(|threads| threads),
            Name::HwthreadsPerCore => layout
                .cells
                .iter()
                .map(|cell| cell.threads)
                .min()
                .unwrap_or(0),
        }
    }

    pub fn threads_per_core(&self) -> u32 {
        self.layout().most_threads()
    }

    /// The same node with only these CPUs.
    pub fn restricted(&self, allowed: &IdSet) -> Self {
        let cores = self.cores.iter().map(|core| Core {
            cpus: core.cpus.intersection(allowed),
            ..*core
        });
        Self::new(cores.collect(), self.gpus.clone(), self.numa_domains)
    }

    /// The machine as a scheduler counts it that knows nothing of cores. The hwthreads of one stay neighbours.
    pub fn with_hwthreads_as_cores(self) -> Self {
        let mut cores = Vec::new();
        for core in &self.cores {
            cores.extend(core.cpus.iter().map(|cpu| Core {
                cpus: IdSet::from_iter([cpu]),
                ..core.clone()
            }));
        }
        Self {
            cores,
            layout: OnceLock::new(),
            ..self
        }
    }

    pub fn with_gpus(self, gpus: Vec<Gpu>) -> Self {
        Self {
            gpus,
            layout: OnceLock::new(),
            ..self
        }
    }

    /// GPUs spread evenly over the sockets, in order.
    pub fn with_even_gpus(self, count: u32) -> Self {
        let gpu = |index| {
            let on_socket = self
                .cores
                .iter()
                .filter(|core| core.socket == index * self.sockets() / count);
            Gpu {
                index,
                near: on_socket.flat_map(|core| core.cpus.iter()).collect(),
                vendor: GpuVendor::Unknown,
            }
        };
        let gpus = (0..count).map(gpu).collect();
        self.with_gpus(gpus)
    }

    /// The counts that give exactly this node, if any do.
    pub fn counts(&self) -> Option<Counts> {
        let counts = Counts {
            numa_domains: self.numa_domains,
            gpus: self.gpu_count(),
            ..Counts::new(
                self.sockets(),
                self.size(Name::CoresPerSocket),
                self.size(Name::HwthreadsPerCore),
            )
        };
        (counts.topology() == *self).then_some(counts)
    }

    pub(crate) fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::of(self))
    }
}
