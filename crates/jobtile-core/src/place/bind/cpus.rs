//! Greedy choice of the actual CPUs for a packing, which only counts the cores in each cell.
//!
//! The job's region is its number of cores in each cell, and they are always the first of the cell.
//! The pools take consecutive cores of the region, and each pool assigns its own to its ranks.

use std::cmp::Reverse;

use super::Share;
use crate::idset::IdSet;
use crate::place::cost::SOCKET;
use crate::place::pack::{Batch, Packing};
use crate::place::pool::{CpuCount, Hwthread, Pool};
use crate::topology::Topology;
use crate::topology::layout::Layout;

/// A bound rank before it has a number.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BoundRank {
    /// Here a hwthread's core is a position in the topology.
    hwthreads: Vec<Hwthread>,
    /// The cells that the rank touches.
    pub cells: Vec<usize>,
}

impl BoundRank {
    /// Returns the numbers that the operating system has for the rank's hwthreads.
    pub fn cpus(&self, topology: &Topology) -> impl Iterator<Item = u32> {
        self.hwthreads.iter().filter_map(|hwthread| {
            let core = &topology.cores()[hwthread.core as usize];
            core.cpus.iter().nth(hwthread.thread as usize)
        })
    }
}

/// The consecutive cores of one cell that one pool has.
struct Block {
    cell: usize,
    /// The position of the first core within the cell.
    first_core: u32,
    pool: Pool,
    /// What the pool's ranks need here.
    min_cpus: CpuCount,
    /// What they get, with spare CPUs.
    cpus: CpuCount,
    /// The pool's ranks that touch the cell.
    ranks: Vec<usize>,
    /// The units that each of those ranks takes here.
    amounts: Vec<u32>,
}

/// Returns how many cores of each cell are the job's: those in use, one in each of its sockets, and
/// then the nearest.
pub fn job_region(share: &Share, layout: &Layout, packing: &Packing, open: &[u32]) -> Vec<u32> {
    let pools = packing.taken.len() / open.len();
    let mut region: Vec<u32> = packing.taken.chunks(pools).map(sum_of_cores).collect();
    let mut spare = share.cores - packing.used.cores;
    if share.sockets.is_some() {
        for cells in layout.sockets() {
            let is_unused = cells.iter().all(|cell| region[*cell] == 0);
            if spare > 0 && open[cells[0]] > 0 && is_unused {
                region[cells[0]] = 1;
                spare -= 1;
            }
        }
    }
    let mut cells: Vec<usize> = (0..open.len()).collect();
    cells.sort_by_key(|&index| {
        let cell = &layout.cells[index];
        let socket = &layout.sockets()[cell.domain[SOCKET]];
        let is_socket_unused = socket.iter().all(|other| region[*other] == 0);
        (Reverse(cell.threads), region[index] == 0, is_socket_unused)
    });
    for cell in cells {
        let taken = spare.min(open[cell] - region[cell]);
        region[cell] += taken;
        spare -= taken;
    }
    region
}

fn sum_of_cores(counts: &[CpuCount]) -> u32 {
    counts.iter().map(|count| count.cores).sum()
}

/// Returns the bound ranks of each class, in the order of their cores.
pub fn assign_hwthreads(
    share: &Share,
    layout: &Layout,
    packing: &Packing,
    region: &[u32],
) -> Option<Vec<Vec<BoundRank>>> {
    let mut batch_of_rank = Vec::new();
    for batch in &packing.batches {
        batch_of_rank.extend(std::iter::repeat_n(batch, batch.count as usize));
    }
    let mut blocks = divide_region(share, layout, packing, region, &batch_of_rank);
    add_spare_hwthreads(share, layout, &mut blocks);

    let mut ranks = vec![BoundRank::default(); batch_of_rank.len()];
    for block in blocks {
        let cell = &layout.cells[block.cell];
        let assigned = block
            .pool
            .assign(&block.amounts, block.cpus, cell.threads)
            .or_else(|| {
                block
                    .pool
                    .assign(&block.amounts, block.min_cpus, cell.threads)
            })?;
        for (rank, hwthreads) in block.ranks.into_iter().zip(assigned) {
            ranks[rank].cells.push(block.cell);
            for Hwthread { core, thread } in hwthreads {
                let core = cell.cores[(block.first_core + core) as usize] as u32;
                ranks[rank].hwthreads.push(Hwthread { core, thread });
            }
        }
    }

    let mut by_class = vec![Vec::new(); share.ranks.len()];
    for (batch, mut rank) in batch_of_rank.into_iter().zip(ranks) {
        rank.hwthreads.sort_unstable();
        by_class[batch.class].push(rank);
    }
    for ranks in &mut by_class {
        ranks.sort();
    }
    Some(by_class)
}

/// Divides the region among the pools. Ranks that share cores take the region's spare ones.
fn divide_region(
    share: &Share,
    layout: &Layout,
    packing: &Packing,
    region: &[u32],
    batch_of_rank: &[&Batch],
) -> Vec<Block> {
    let (pools, pool_of) = Pool::all(&share.rules, share.hwthreads.is_some());
    let mut blocks = Vec::new();
    for (cell, by_pool) in packing.taken.chunks(pools.len()).enumerate() {
        // Under a total of hwthreads every core counts with at least one, so the ranks' own
        // hwthreads must reach as many cores as they can.
        let threads = if share.hwthreads.is_some() {
            1
        } else {
            layout.cells[cell].threads
        };
        let mut first_core = 0;
        let mut spare = region[cell] - sum_of_cores(by_pool);
        for (pool, &min_cpus) in by_pool.iter().enumerate() {
            if min_cpus.cores == 0 {
                continue;
            }
            let mut ranks = Vec::new();
            let mut amounts = Vec::new();
            let mut cores_if_unshared = 0;
            for (rank, batch) in batch_of_rank.iter().enumerate() {
                if pool_of[batch.class] == pool
                    && let Some(units) = batch.units_in(cell)
                {
                    ranks.push(rank);
                    amounts.push(units);
                    let class = &share.rules.classes[batch.class];
                    cores_if_unshared += units.div_ceil(class.units_in_core(threads));
                }
            }
            let extra = spare.min(cores_if_unshared.saturating_sub(min_cpus.cores));
            let cores = min_cpus.cores + extra;
            blocks.push(Block {
                cell,
                first_core,
                pool: pools[pool],
                min_cpus,
                cpus: CpuCount {
                    cores,
                    hwthreads: min_cpus.hwthreads.max(cores),
                },
                ranks,
                amounts,
            });
            spare -= extra;
            first_core += cores;
        }
    }
    blocks
}

/// Gives the blocks the other hwthreads of their cores, as far as the share has any to spare.
fn add_spare_hwthreads(share: &Share, layout: &Layout, blocks: &mut [Block]) {
    let beyond_first: u32 = blocks
        .iter()
        .map(|block| block.cpus.hwthreads - block.cpus.cores)
        .sum();
    let mut spare = match share.hwthreads {
        Some(given) => given.saturating_sub(share.cores + beyond_first),
        None => u32::MAX,
    };
    for block in blocks {
        let in_cores = block.cpus.cores * layout.cells[block.cell].threads;
        let extra = spare.min(in_cores - block.cpus.hwthreads);
        block.cpus.hwthreads += extra;
        spare -= extra;
    }
}

/// Returns the job's CPUs, which are all those of the region. Under a total of hwthreads they are
/// the `bound` ones, one of each other core, and then more until the share has its number.
pub fn job_cpus(share: &Share, topology: &Topology, region: &[u32], bound: &IdSet) -> IdSet {
    let mut cores: Vec<&IdSet> = Vec::new();
    for (cell, &count) in topology.layout().cells.iter().zip(region) {
        for &core in &cell.cores[..count as usize] {
            cores.push(&topology.cores()[core].cpus);
        }
    }
    let region_cpus = cores.iter().flat_map(|cpus| cpus.iter());
    let Some(given) = share.hwthreads else {
        return region_cpus.collect();
    };
    let unused_cores = cores.iter().filter(|cpus| !cpus.intersects(bound));
    let required: IdSet = bound
        .iter()
        .chain(unused_cores.filter_map(|cpus| cpus.first()))
        .collect();
    let missing = (given as usize).saturating_sub(required.len());
    let extra = region_cpus
        .filter(|cpu| !required.contains(*cpu))
        .take(missing);
    required.iter().chain(extra).collect()
}
