//! A node reduced to what packing needs: groups of interchangeable cores, and the places that a rank can call home.

use super::cost::{Cost, LEVELS, SOCKET};
use crate::topology::Topology;

/// Cores that share their socket, NUMA domain and L3 cache, and have equally many hwthreads.
#[derive(Clone, Debug)]
pub struct Cell {
    /// Positions in the topology.
    pub cores: Vec<usize>,
    pub threads: u32,
    /// Its domain at each level.
    pub domain: [usize; 3],
}

impl Cell {
    pub fn size(&self) -> u32 {
        self.cores.len() as u32
    }
}

/// Cells that a rank may be spread over. Homes of one tier do not overlap, and no home lies within an earlier one.
#[derive(Clone, Debug)]
pub struct Home {
    pub cells: Vec<usize>,
    pub tier: usize,
    pub cost: Cost,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub cells: Vec<Cell>,
    /// For each level, the cells of each domain.
    pub domains: [Vec<Vec<usize>>; 3],
    pub homes: Vec<Home>,
    /// For each GPU and cell: 0 if attached, 1 if on the same socket, else 2.
    pub gpu_distances: Vec<Vec<u8>>,
}

/// Groups the positions of `labels` by label, in order of first appearance.
fn partition<T: PartialEq>(labels: impl Iterator<Item = T>) -> Vec<Vec<usize>> {
    let mut parts: Vec<(T, Vec<usize>)> = Vec::new();
    for (position, label) in labels.enumerate() {
        match parts.iter_mut().rev().find(|(own, _)| *own == label) {
            Some((_, part)) => part.push(position),
            None => parts.push((label, vec![position])),
        }
    }
    parts.into_iter().map(|(_, part)| part).collect()
}

impl Layout {
    pub fn of(topology: &Topology) -> Self {
        let cores = topology.cores();
        let labels = |core: usize| {
            [
                Some(cores[core].socket),
                cores[core].numa,
                Some(cores[core].l3),
            ]
        };
        let mut cells: Vec<Cell> =
            partition((0..cores.len()).map(|core| (labels(core), cores[core].cpus.len())))
                .into_iter()
                .map(|members| Cell {
                    threads: cores[members[0]].cpus.len() as u32,
                    cores: members,
                    domain: [0; 3],
                })
                .collect();
        let domains =
            LEVELS.map(|level| partition(cells.iter().map(|cell| labels(cell.cores[0])[level])));
        for level in LEVELS {
            for (domain, members) in domains[level].iter().enumerate() {
                members
                    .iter()
                    .for_each(|cell| cells[*cell].domain[level] = domain);
            }
        }
        let distances = topology.gpus().iter().map(|gpu| {
            let attached = |cell: &Cell| {
                cell.cores
                    .iter()
                    .any(|core| cores[*core].cpus.intersects(&gpu.near))
            };
            let attached: Vec<bool> = cells.iter().map(attached).collect();
            let beside = |cell: &Cell| {
                domains[SOCKET][cell.domain[SOCKET]]
                    .iter()
                    .any(|other| attached[*other])
            };
            cells
                .iter()
                .zip(&attached)
                .map(|(cell, near)| u8::from(!near) + u8::from(!beside(cell)))
                .collect()
        });
        let gpu_distances = distances.collect();
        let mut layout = Self {
            cells,
            domains,
            homes: Vec::new(),
            gpu_distances,
        };
        layout.homes = layout.find_homes();
        layout
    }

    pub fn sockets(&self) -> &[Vec<usize>] {
        &self.domains[SOCKET]
    }

    /// The cost of one rank that touches these cells.
    pub fn straddling(&self, cells: impl Iterator<Item = usize> + Clone) -> Cost {
        let mut cost = Cost::ZERO;
        for level in LEVELS {
            let mut domains = cells.clone().map(|cell| self.cells[cell].domain[level]);
            let first = domains.next();
            cost.0[level] = domains.any(|domain| Some(domain) != first).into();
        }
        cost
    }

    fn find_homes(&self) -> Vec<Home> {
        let mut sets: Vec<Vec<usize>> = (0..self.cells.len()).map(|cell| vec![cell]).collect();
        for kept_levels in 0..1 << LEVELS.len() {
            let kept =
                |cell: &Cell| LEVELS.map(|level| cell.domain[level] * (kept_levels >> level & 1));
            sets.extend(
                partition(self.cells.iter().map(kept))
                    .into_iter()
                    .filter(|cells| cells.len() > 1),
            );
        }
        let mut ranked: Vec<_> = sets
            .into_iter()
            .map(|cells| {
                (
                    (self.straddling(cells.iter().copied()), cells.len() > 1),
                    cells,
                )
            })
            .collect();
        ranked.sort();
        ranked.dedup();
        let tiers = ranked.chunk_by(|a, b| a.0 == b.0).enumerate();
        let homes = tiers.flat_map(|(tier, homes)| homes.iter().map(move |home| (tier, home)));
        homes
            .map(|(tier, ((cost, _), cells))| Home {
                cells: cells.clone(),
                tier,
                cost: *cost,
            })
            .collect()
    }

    /// The most cores that lie in `count` sockets.
    pub fn cores_in_sockets(&self, count: u32) -> u32 {
        let size = |cells: &Vec<usize>| cells.iter().map(|cell| self.cells[*cell].size()).sum();
        let mut sizes: Vec<u32> = self.sockets().iter().map(size).collect();
        sizes.sort_unstable();
        sizes.iter().rev().take(count as usize).sum()
    }

    /// The most hwthreads that `count` cores have.
    pub fn hwthreads_in_cores(&self, mut count: u32) -> u32 {
        let mut cells: Vec<&Cell> = self.cells.iter().collect();
        cells.sort_by_key(|cell| std::cmp::Reverse(cell.threads));
        let hwthreads = cells.into_iter().map(|cell| {
            let taken = count.min(cell.size());
            count -= taken;
            taken * cell.threads
        });
        hwthreads.sum()
    }

    pub fn most_threads(&self) -> u32 {
        self.cells
            .iter()
            .map(|cell| cell.threads)
            .max()
            .unwrap_or(1)
    }
}
