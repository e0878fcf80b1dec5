//! Symmetry reduction of a node's topology, for packing.
//!
//! Cores that no rank can tell apart form a cell, so the search only counts how many of each cell
//! are taken. A home is a set of cells that one rank may be spread over, such as a NUMA domain, a
//! socket or the whole node.

use std::cmp::Reverse;

use super::{Core, Gpu, Topology};

/// The levels of the hardware at which cores are grouped into domains, the widest first.
pub const LEVELS: [usize; 3] = [SOCKET, NUMA, L3];
/// The level of sockets.
pub const SOCKET: usize = 0;
/// The level of NUMA domains.
pub const NUMA: usize = 1;
/// The level of L3 caches.
pub const L3: usize = 2;

/// The distance from a GPU to a cell that it is attached to.
pub const ATTACHED: u8 = 0;
/// The distance from a GPU to the other cells of a socket that it is attached to.
pub const SAME_SOCKET: u8 = 1;
/// The distance from a GPU to any other cell.
pub const OTHER_SOCKET: u8 = 2;

/// Cores that share their socket, NUMA domain and L3 cache, and have equally many hwthreads.
#[derive(Clone, Debug)]
pub struct Cell {
    /// The positions of the cores in the topology.
    pub cores: Vec<usize>,
    /// The hwthreads of each core.
    pub threads: u32,
    /// The cell's domain at each of the [`LEVELS`].
    pub domain: [usize; 3],
}

impl Cell {
    /// Returns how many cores the cell has.
    pub fn size(&self) -> u32 {
        self.cores.len() as u32
    }
}

/// Cells that a rank may be spread over. Homes of one tier do not overlap, and no home lies within
/// an earlier one.
#[derive(Clone, Debug)]
pub struct Home {
    /// The positions of the cells in the layout.
    pub cells: Vec<usize>,
    /// Homes are numbered into tiers by what they straddle, the narrowest first. Single cells
    /// come before all others.
    pub tier: usize,
    /// For each of the [`LEVELS`], whether the cells lie in more than one domain.
    pub straddles: [bool; 3],
}

/// A node, reduced to what packing needs.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The cells, in the order of their first cores.
    pub cells: Vec<Cell>,
    /// For each of the [`LEVELS`], the cells of each domain.
    pub domains: [Vec<Vec<usize>>; 3],
    /// The homes, by rising tier.
    pub homes: Vec<Home>,
    /// For each GPU, its distance to each cell.
    pub gpu_distances: Vec<Vec<u8>>,
}

/// Groups the positions of `labels` by label, in order of first appearance.
fn partition<T: PartialEq>(labels: impl Iterator<Item = T>) -> Vec<Vec<usize>> {
    let mut parts: Vec<(T, Vec<usize>)> = Vec::new();
    for (position, label) in labels.enumerate() {
        match parts
            .iter_mut()
            .rev()
            .find(|(part_label, _)| *part_label == label)
        {
            Some((_, part)) => part.push(position),
            None => parts.push((label, vec![position])),
        }
    }
    parts.into_iter().map(|(_, part)| part).collect()
}

/// Returns the topology's number for the core's domain at each of the [`LEVELS`].
fn domain_ids(core: &Core) -> [Option<u32>; 3] {
    [Some(core.socket), core.numa, Some(core.l3)]
}

impl Layout {
    /// Works out the layout of a topology.
    pub fn of(topology: &Topology) -> Self {
        let cores = topology.cores();
        let mut cells = Vec::new();
        for members in partition(cores.iter().map(|core| (domain_ids(core), core.cpus.len()))) {
            cells.push(Cell {
                threads: cores[members[0]].cpus.len() as u32,
                cores: members,
                domain: [0; 3],
            });
        }
        let domains = LEVELS.map(|level| {
            partition(
                cells
                    .iter()
                    .map(|cell| domain_ids(&cores[cell.cores[0]])[level]),
            )
        });
        for level in LEVELS {
            for (domain, members) in domains[level].iter().enumerate() {
                for &cell in members {
                    cells[cell].domain[level] = domain;
                }
            }
        }
        let mut layout = Self {
            cells,
            domains,
            homes: Vec::new(),
            gpu_distances: Vec::new(),
        };
        layout.gpu_distances = topology
            .gpus()
            .iter()
            .map(|gpu| layout.distances_from(gpu, cores))
            .collect();
        layout.homes = layout.find_homes();
        layout
    }

    fn distances_from(&self, gpu: &Gpu, cores: &[Core]) -> Vec<u8> {
        let mut is_attached = Vec::with_capacity(self.cells.len());
        for cell in &self.cells {
            is_attached.push(
                cell.cores
                    .iter()
                    .any(|core| cores[*core].cpus.intersects(&gpu.near)),
            );
        }
        let mut distances = Vec::with_capacity(self.cells.len());
        for (index, cell) in self.cells.iter().enumerate() {
            let socket = &self.sockets()[cell.domain[SOCKET]];
            let distance = if is_attached[index] {
                ATTACHED
            } else if socket.iter().any(|other| is_attached[*other]) {
                SAME_SOCKET
            } else {
                OTHER_SOCKET
            };
            distances.push(distance);
        }
        distances
    }

    /// Returns the cells of each socket.
    pub fn sockets(&self) -> &[Vec<usize>] {
        &self.domains[SOCKET]
    }

    /// Returns, for each of the [`LEVELS`], whether these cells lie in more than one domain.
    pub fn straddles(&self, cells: impl Iterator<Item = usize> + Clone) -> [bool; 3] {
        let mut straddles = [false; 3];
        for level in LEVELS {
            let mut domains = cells.clone().map(|cell| self.cells[cell].domain[level]);
            let first = domains.next();
            straddles[level] = domains.any(|domain| Some(domain) != first);
        }
        straddles
    }

    fn find_homes(&self) -> Vec<Home> {
        // Each cell is a home. So are, for each subset of the levels, the cells that share their
        // domains at those levels.
        let mut sets: Vec<Vec<usize>> = (0..self.cells.len()).map(|cell| vec![cell]).collect();
        for subset in 0..1usize << LEVELS.len() {
            let labels = self.cells.iter().map(|cell| {
                LEVELS.map(|level| {
                    if subset >> level & 1 == 1 {
                        cell.domain[level]
                    } else {
                        0
                    }
                })
            });
            sets.extend(
                partition(labels)
                    .into_iter()
                    .filter(|cells| cells.len() > 1),
            );
        }

        let mut ranked = Vec::new();
        for cells in sets {
            let tier_key = (self.straddles(cells.iter().copied()), cells.len() > 1);
            ranked.push((tier_key, cells));
        }
        ranked.sort();
        ranked.dedup();

        let mut homes = Vec::new();
        for (tier, members) in ranked.chunk_by(|(a, _), (b, _)| a == b).enumerate() {
            for ((straddles, _), cells) in members {
                homes.push(Home {
                    cells: cells.clone(),
                    tier,
                    straddles: *straddles,
                });
            }
        }
        homes
    }

    /// Returns how many cores these cells have.
    pub fn cores_in(&self, cells: &[usize]) -> u32 {
        cells.iter().map(|cell| self.cells[*cell].size()).sum()
    }

    /// Returns the maximum number of cores that lie in `count` sockets.
    pub fn cores_in_sockets(&self, count: u32) -> u32 {
        let mut sizes: Vec<u32> = self
            .sockets()
            .iter()
            .map(|cells| self.cores_in(cells))
            .collect();
        sizes.sort_unstable();
        sizes.iter().rev().take(count as usize).sum()
    }

    /// Returns the maximum number of hwthreads that `count` cores have.
    pub fn hwthreads_in_cores(&self, mut count: u32) -> u32 {
        let mut cells: Vec<&Cell> = self.cells.iter().collect();
        cells.sort_by_key(|cell| Reverse(cell.threads));
        let mut hwthreads = 0;
        for cell in cells {
            let taken = count.min(cell.size());
            count -= taken;
            hwthreads += taken * cell.threads;
        }
        hwthreads
    }

    /// Returns the maximum number of hwthreads that any core has.
    pub fn max_threads(&self) -> u32 {
        self.cells
            .iter()
            .map(|cell| cell.threads)
            .max()
            .unwrap_or(1)
    }
}
