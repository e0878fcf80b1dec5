//! Greedy assignment with local search: gives each rank of a node its GPUs, the nearest that are
//! free.
//!
//! Ranks first take GPUs that are attached to their cores, then those on their socket, then any.
//! Where GPUs are shared, pairs of ranks then swap GPUs for as long as that brings them nearer.

use super::cost::{Cost, GPUS_NOT_NEAR, GPUS_OFF_SOCKET};
use super::rules::Rules;
use crate::topology::layout::{ATTACHED, Layout, OTHER_SOCKET, SAME_SOCKET};

/// The local search is skipped when the ranks hold more GPUs than this between them.
const MAX_EXCHANGED: usize = 256;

/// Where a rank is, and how many GPUs it needs.
pub struct GpuRequest {
    /// The cells that the rank touches, which are none if it floats.
    pub cells: Vec<usize>,
    /// How many GPUs the rank needs.
    pub gpus: u32,
}

impl GpuRequest {
    /// Returns the distance from the rank to a GPU, or `None` if the rank floats.
    fn distance_to(&self, layout: &Layout, gpu: usize) -> Option<u8> {
        self.cells
            .iter()
            .map(|cell| layout.gpu_distances[gpu][*cell])
            .min()
    }

    /// Weighs the distance so that one GPU on another socket is worse than any number on the same.
    fn penalty(&self, layout: &Layout, gpu: usize) -> u32 {
        match self.distance_to(layout, gpu) {
            None | Some(ATTACHED) => 0,
            Some(SAME_SOCKET) => 1,
            Some(_) => 1 << 16,
        }
    }
}

/// The GPUs of a node's ranks.
pub struct GpuAssignment {
    /// For each request, the positions of its GPUs in the topology.
    pub by_rank: Vec<Vec<usize>>,
    /// The cost of the GPUs that are far from their ranks.
    pub cost: Cost,
}

/// Returns how many GPUs the rank at `position` among the node's `ranks` ranks gets.
pub fn count_for_rank(rules: &Rules, class: usize, position: u32, ranks: u32) -> u32 {
    if !rules.splits_node_gpus() || ranks == 0 {
        return rules.classes[class].gpus;
    }
    let gets_extra = position < rules.gpus_per_node % ranks;
    (rules.gpus_per_node / ranks + u32::from(gets_extra)).max(1)
}

/// How many ranks have each GPU so far.
struct GpuLoads {
    ranks: Vec<u32>,
    /// How many ranks may have one GPU.
    share: u32,
    /// How many GPUs have a rank.
    in_use: usize,
    /// How many GPUs the job may use.
    max_in_use: usize,
}

impl GpuLoads {
    fn new(layout: &Layout, rules: &Rules, requests: &[GpuRequest]) -> Self {
        let gpus = layout.gpu_distances.len();
        let max_in_use = if rules.gpus_per_node > 0 {
            gpus.min(rules.gpus_per_node as usize)
        } else {
            gpus
        };
        let share = if max_in_use < gpus || rules.splits_node_gpus() {
            let requested: u32 = requests.iter().map(|request| request.gpus).sum();
            requested.div_ceil(max_in_use as u32)
        } else {
            rules.processes_per_gpu
        };
        Self {
            ranks: vec![0; gpus],
            share,
            in_use: 0,
            max_in_use,
        }
    }

    fn free(&self) -> impl Iterator<Item = usize> {
        (0..self.ranks.len()).filter(|gpu| {
            let ranks = self.ranks[*gpu];
            ranks < self.share && (ranks > 0 || self.in_use < self.max_in_use)
        })
    }

    /// Picks the next GPU for a rank that has `held` so far. As a last resort, it is one of those.
    fn pick(
        &self,
        layout: &Layout,
        request: &GpuRequest,
        held: &[usize],
        max_distance: u8,
    ) -> Option<usize> {
        let candidates = self.free().filter(|gpu| {
            let distance = request.distance_to(layout, *gpu).unwrap_or(OTHER_SOCKET);
            distance <= max_distance && !held.contains(gpu)
        });
        let best = if self.max_in_use < self.ranks.len() {
            // With only some of the node's GPUs to use, each must be filled before the next.
            candidates.min_by_key(|gpu| self.share - self.ranks[*gpu])
        } else {
            candidates.min_by_key(|gpu| self.ranks[*gpu])
        };
        if best.is_none() && max_distance == OTHER_SOCKET {
            return self.free().next();
        }
        best
    }

    fn add_rank(&mut self, gpu: usize) {
        if self.ranks[gpu] == 0 {
            self.in_use += 1;
        }
        self.ranks[gpu] += 1;
    }
}

/// Assigns GPUs to the requests, which must fit in the job's GPUs.
pub fn assign(layout: &Layout, rules: &Rules, requests: &[GpuRequest]) -> GpuAssignment {
    // Ranks with the least choice choose first, and floating ranks, to which all GPUs are near,
    // last.
    let mut order: Vec<usize> = (0..requests.len())
        .filter(|rank| requests[*rank].gpus > 0)
        .collect();
    order.sort_by_key(|rank| {
        let cells = &requests[*rank].cells;
        (cells.is_empty(), cells.len())
    });

    let mut loads = GpuLoads::new(layout, rules, requests);
    let mut held = vec![Vec::new(); requests.len()];
    for max_distance in [ATTACHED, SAME_SOCKET, OTHER_SOCKET] {
        for &rank in &order {
            let request = &requests[rank];
            while held[rank].len() < request.gpus as usize {
                let Some(mut gpu) = loads.pick(layout, request, &held[rank], max_distance) else {
                    break;
                };
                loads.add_rank(gpu);
                if held[rank].contains(&gpu) {
                    gpu = trade_duplicate(&mut held, rank, gpu);
                }
                held[rank].push(gpu);
            }
        }
    }
    if loads.share > 1 && requests.iter().any(|request| request.gpus > 1) {
        improve_by_swaps(&mut held, |rank, gpu| requests[rank].penalty(layout, gpu));
    }

    let mut cost = Cost::ZERO;
    for (request, gpus) in requests.iter().zip(&mut held) {
        gpus.sort_unstable();
        for distance in gpus
            .iter()
            .filter_map(|gpu| request.distance_to(layout, *gpu))
        {
            cost.0[GPUS_OFF_SOCKET] += i64::from(distance > SAME_SOCKET);
            cost.0[GPUS_NOT_NEAR] += i64::from(distance > ATTACHED);
        }
    }
    GpuAssignment {
        by_rank: held,
        cost,
    }
}

/// Gives `gpu`, which `rank` has already, to another rank in exchange for one that `rank` lacks.
/// Returns that one, or `gpu` if no rank can trade.
fn trade_duplicate(held: &mut [Vec<usize>], rank: usize, gpu: usize) -> usize {
    let already_held = held[rank].clone();
    for other_rank in held {
        if other_rank.contains(&gpu) {
            continue;
        }
        if let Some(offered) = other_rank
            .iter_mut()
            .find(|offered| !already_held.contains(offered))
        {
            return std::mem::replace(offered, gpu);
        }
    }
    gpu
}

/// A rank cannot hold one GPU twice, which can push it to a far one. Pairs of ranks swap GPUs for
/// as long as that lowers the sum of `penalty(rank, gpu)`.
fn improve_by_swaps(held: &mut [Vec<usize>], penalty: impl Fn(usize, usize) -> u32) {
    let mut slots = Vec::new();
    for (rank, gpus) in held.iter().enumerate() {
        slots.extend((0..gpus.len()).map(|index| (rank, index)));
    }
    if slots.len() > MAX_EXCHANGED {
        return;
    }
    let mut has_changed = true;
    while has_changed {
        has_changed = false;
        for &(rank_a, index_a) in &slots {
            for &(rank_b, index_b) in &slots {
                let gpu_a = held[rank_a][index_a];
                let gpu_b = held[rank_b][index_b];
                if held[rank_a].contains(&gpu_b) || held[rank_b].contains(&gpu_a) {
                    continue;
                }
                let now = penalty(rank_a, gpu_a) + penalty(rank_b, gpu_b);
                let swapped = penalty(rank_a, gpu_b) + penalty(rank_b, gpu_a);
                if swapped < now {
                    held[rank_a][index_a] = gpu_b;
                    held[rank_b][index_b] = gpu_a;
                    has_changed = true;
                }
            }
        }
    }
}
