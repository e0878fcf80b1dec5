//! The hardware of one node.

pub(crate) mod layout;

use std::collections::HashMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use self::layout::Layout;
use crate::expr::Name;
use crate::idset::IdSet;

/// The maximum number of hardware threads that a node may have.
pub const MAX_HWTHREADS: u32 = 16_384;
/// The maximum number of GPUs that a node may have.
pub const MAX_GPUS: u32 = 256;

/// A physical core, and its place in the node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Core {
    /// The kernel's ids of its hardware threads.
    pub cpus: IdSet,
    /// The core's socket. The sockets are numbered from 0 without gaps.
    pub socket: u32,
    /// The core's L3 cache. The caches are numbered from 0 without gaps.
    pub l3: u32,
    /// The kernel's id of the NUMA domain, if the core is in one.
    pub numa: Option<u32>,
}

/// The maker of a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuVendor {
    /// The description of the node does not name the maker.
    #[default]
    Unknown,
    /// NVIDIA, whose runtime is CUDA.
    Nvidia,
    /// AMD, whose runtime is ROCm.
    Amd,
    /// Intel, whose runtime is Level Zero.
    Intel,
}

/// A GPU of a node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    /// The GPU's number in its maker's runtime. Every runtime but AMD's is told to number GPUs in
    /// the order of the PCI bus.
    pub index: u32,
    /// The CPUs that it is attached to.
    pub near: IdSet,
    /// The GPU's maker.
    pub vendor: GpuVendor,
}

/// The cores, NUMA domains and GPUs of one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topology {
    cores: Vec<Core>,
    gpus: Vec<Gpu>,
    /// The number of NUMA domains, including those without CPUs.
    numa_domains: u32,
    #[serde(skip)]
    layout: OnceLock<Layout>,
}

impl PartialEq for Topology {
    fn eq(&self, other: &Self) -> bool {
        self.numa_domains == other.numa_domains
            && self.cores == other.cores
            && self.gpus == other.gpus
    }
}

/// A node as a cluster file or a scheduler describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counts {
    /// The sockets of the node.
    pub sockets: u32,
    /// The cores of each socket.
    pub cores_per_socket: u32,
    /// The hardware threads of each core.
    pub threads_per_core: u32,
    /// The NUMA domains of the whole node.
    pub numa_domains: u32,
    /// The GPUs of the whole node.
    pub gpus: u32,
}

impl Counts {
    /// The counts of a node with one NUMA domain per socket and no GPU.
    pub fn new(sockets: u32, cores_per_socket: u32, threads_per_core: u32) -> Self {
        Self {
            sockets,
            cores_per_socket,
            threads_per_core,
            numa_domains: sockets,
            gpus: 0,
        }
    }

    /// How many hardware threads the node has.
    pub fn hwthreads(&self) -> u64 {
        u64::from(self.sockets)
            .saturating_mul(u64::from(self.cores_per_socket) * u64::from(self.threads_per_core))
    }

    /// The node with these counts. Its CPUs are numbered as Linux does: the first thread of every
    /// core, then the second of every core.
    pub fn topology(&self) -> Topology {
        let total = self.sockets * self.cores_per_socket;
        let mut cores = Vec::with_capacity(total as usize);
        for index in 0..total {
            let socket = index / self.cores_per_socket;
            let cpus = (0..self.threads_per_core)
                .map(|thread| index + thread * total)
                .collect();
            cores.push(Core {
                cpus,
                socket,
                l3: socket,
                numa: Some(index * self.numa_domains / total),
            });
        }
        let topology = Topology {
            cores,
            gpus: Vec::new(),
            numa_domains: self.numa_domains,
            layout: OnceLock::new(),
        };
        topology.with_even_gpus(self.gpus)
    }
}

/// Replaces labels by numbers from 0, in the order in which they first occur.
fn renumber<'a>(labels: impl Iterator<Item = &'a mut u32>) {
    let mut numbers = HashMap::new();
    for label in labels {
        let next = numbers.len() as u32;
        *label = *numbers.entry(*label).or_insert(next);
    }
}

impl Topology {
    /// The CPUs of `count` cores, taken from the end of each socket in turn, as Slurm takes those
    /// that it reserves.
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

    /// A node with these cores, whose `socket` and `l3` may be any labels. The cores are put in the
    /// order of the hardware, as hwloc orders them, and the labels are numbered from 0.
    pub fn new(mut cores: Vec<Core>, gpus: Vec<Gpu>, numa_domains: u32) -> Self {
        cores.retain(|core| !core.cpus.is_empty());
        cores.sort_by_key(|core| core.cpus.first());
        renumber(cores.iter_mut().map(|core| &mut core.socket));
        renumber(cores.iter_mut().map(|core| &mut core.l3));
        let mut first_cpu_of_numa = HashMap::new();
        for core in &cores {
            first_cpu_of_numa
                .entry(core.numa)
                .or_insert(core.cpus.first());
        }
        cores.sort_by_key(|core| (core.socket, first_cpu_of_numa[&core.numa], core.l3));
        renumber(cores.iter_mut().map(|core| &mut core.l3));
        Self {
            cores,
            gpus,
            numa_domains: numa_domains.max(1),
            layout: OnceLock::new(),
        }
    }

    /// The cores, in the order of the hardware.
    pub fn cores(&self) -> &[Core] {
        &self.cores
    }

    /// The node's GPUs.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// How many cores the node has.
    pub fn core_count(&self) -> u32 {
        self.cores.len() as u32
    }

    /// How many GPUs the node has.
    pub fn gpu_count(&self) -> u32 {
        self.gpus.len() as u32
    }

    /// How many sockets the node has.
    pub fn sockets(&self) -> u32 {
        self.cores.last().map_or(0, |core| core.socket + 1)
    }

    /// How many NUMA domains the node has, including those without CPUs.
    pub fn numa_domains(&self) -> u32 {
        self.numa_domains
    }

    /// How many hardware threads the node has.
    pub fn hwthreads(&self) -> u32 {
        self.layout()
            .cells
            .iter()
            .map(|cell| cell.size() * cell.threads)
            .sum()
    }

    /// The kernel's ids of all the node's hardware threads.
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

    /// The value of one of an expression's names on this node. Where sockets or cores differ, the
    /// smallest counts, so that a rank of that size fits on any of them.
    pub fn size(&self, name: Name) -> u32 {
        match name {
            Name::Nodes => 1,
            Name::SocketsPerNode => self.sockets(),
            Name::CoresPerNode => self.core_count(),
            Name::HwthreadsPerNode => self.hwthreads(),
            Name::GpusPerNode => self.gpu_count(),
            Name::CoresPerSocket => self.smallest_socket(|cores, _| cores),
            Name::HwthreadsPerSocket => self.smallest_socket(|cores, threads| cores * threads),
            Name::HwthreadsPerCore => {
                let cells = &self.layout().cells;
                cells.iter().map(|cell| cell.threads).min().unwrap_or(0)
            }
        }
    }

    /// The size of the smallest socket. `size` measures a number of cores that have a number of
    /// hwthreads each.
    fn smallest_socket(&self, size: fn(u32, u32) -> u32) -> u32 {
        let layout = self.layout();
        let sockets = layout.sockets();
        let sizes = sockets.iter().map(|cells| {
            let mut total = 0;
            for &index in cells.iter() {
                let cell = &layout.cells[index];
                total += size(cell.size(), cell.threads);
            }
            total
        });
        sizes.min().unwrap_or(0)
    }

    /// The maximum number of hardware threads that any core has.
    pub fn threads_per_core(&self) -> u32 {
        self.layout().max_threads()
    }

    /// The same node with only these CPUs.
    pub fn restricted(&self, allowed: &IdSet) -> Self {
        let cores = self.cores.iter().map(|core| Core {
            cpus: core.cpus.intersection(allowed),
            ..*core
        });
        Self::new(cores.collect(), self.gpus.clone(), self.numa_domains)
    }

    /// The node as a scheduler sees it that knows nothing of cores: each hwthread is a core. The
    /// hwthreads of one real core stay neighbours.
    pub fn with_hwthreads_as_cores(self) -> Self {
        let mut cores = Vec::new();
        for core in &self.cores {
            for cpu in core.cpus.iter() {
                cores.push(Core {
                    cpus: IdSet::from_iter([cpu]),
                    ..*core
                });
            }
        }
        Self {
            cores,
            layout: OnceLock::new(),
            ..self
        }
    }

    /// The same node with these GPUs in place of its own.
    pub fn with_gpus(self, gpus: Vec<Gpu>) -> Self {
        Self {
            gpus,
            layout: OnceLock::new(),
            ..self
        }
    }

    /// The same node with `count` GPUs in place of its own, spread evenly over the sockets in
    /// order.
    pub fn with_even_gpus(self, count: u32) -> Self {
        let mut gpus = Vec::new();
        for index in 0..count {
            let socket = index * self.sockets() / count;
            let cores = self.cores.iter().filter(|core| core.socket == socket);
            gpus.push(Gpu {
                index,
                near: cores.flat_map(|core| core.cpus.iter()).collect(),
                vendor: GpuVendor::Unknown,
            });
        }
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

    /// The node reduced to cells of interchangeable cores. It is worked out on first use.
    pub(crate) fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Layout::of(self))
    }
}
