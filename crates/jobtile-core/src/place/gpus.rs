//! Gives each rank of a node its GPUs, the nearest that are free.

use super::cost::{Cost, GPUS_NOT_NEAR, GPUS_OFF_SOCKET};
use super::layout::Layout;
use super::rules::Rules;

const MOST_EXCHANGED: usize = 256;

pub struct Wish {
    /// The cells that the rank touches; none if it floats.
    pub cells: Vec<usize>,
    pub gpus: u32,
}

/// How many GPUs the rank at `position` among the node's `ranks` gets.
pub fn wanted(rules: &Rules, class: usize, position: u32, ranks: u32) -> u32 {
    if !rules.deals_gpus() || ranks == 0 {
        return rules.classes[class].gpus;
    }
    (rules.gpus_per_node / ranks + u32::from(position < rules.gpus_per_node % ranks)).max(1)
}

/// Positions in the topology for each wish, and the cost. The wishes must fit in the job's GPUs.
pub fn assign(layout: &Layout, rules: &Rules, wishes: &[Wish]) -> (Vec<Vec<usize>>, Cost) {
    let all = layout.gpu_distances.len();
    let usable = if rules.gpus_per_node > 0 {
        all.min(rules.gpus_per_node as usize)
    } else {
        all
    };
    let demand: u32 = wishes.iter().map(|wish| wish.gpus).sum();
    // With only some of the node's GPUs to use, each that is opened must be filled before the next.
    let scarce = usable < all;
    let share = if scarce || rules.deals_gpus() {
        demand.div_ceil(usable as u32)
    } else {
        rules.processes_per_gpu
    };
    let distance = |wish: &Wish, gpu: usize| {
        wish.cells
            .iter()
            .map(|cell| layout.gpu_distances[gpu][*cell])
            .min()
    };

    // Ranks with the least choice choose first, and floating ranks, to which all GPUs are near, last.
    let mut order: Vec<usize> = (0..wishes.len())
        .filter(|rank| wishes[*rank].gpus > 0)
        .collect();
    order.sort_by_key(|rank| wishes[*rank].cells.len().wrapping_sub(1));
    let (mut held, mut load, mut opened) = (vec![Vec::new(); wishes.len()], vec![0u32; all], 0);
    for reach in 0..=2 {
        for &rank in &order {
            while held[rank].len() < wishes[rank].gpus as usize {
                let free = (0..all)
                    .filter(|gpu| load[*gpu] < share && (load[*gpu] > 0 || opened < usable));
                let near = free
                    .clone()
                    .filter(|gpu| distance(&wishes[rank], *gpu).unwrap_or(2) <= reach);
                let new = near.filter(|gpu| !held[rank].contains(gpu));
                let gpu = match new.min_by_key(|gpu| {
                    if scarce {
                        share - load[*gpu]
                    } else {
                        load[*gpu]
                    }
                }) {
                    Some(gpu) => gpu,
                    None if reach == 2
                        && let Some(gpu) = free.into_iter().next() =>
                    {
                        gpu
                    }
                    None => break,
                };
                opened += usize::from(load[gpu] == 0);
                load[gpu] += 1;
                let gpu = traded(&mut held, rank, gpu);
                held[rank].push(gpu);
            }
        }
    }
    if share > 1 && wishes.iter().any(|wish| wish.gpus > 1) {
        exchange(&mut held, |rank, gpu| {
            [0, 1, 1 << 16][usize::from(distance(&wishes[rank], gpu).unwrap_or(0))]
        });
    }
    let mut cost = Cost::ZERO;
    for (wish, gpus) in wishes.iter().zip(&mut held) {
        gpus.sort_unstable();
        for distance in gpus.iter().filter_map(|gpu| distance(wish, *gpu)) {
            cost.0[GPUS_OFF_SOCKET] += i64::from(distance > 1);
            cost.0[GPUS_NOT_NEAR] += i64::from(distance > 0);
        }
    }
    (held, cost)
}

/// If `rank` has `gpu` already, another rank takes it and gives up one that `rank` lacks.
fn traded(held: &mut [Vec<usize>], rank: usize, gpu: usize) -> usize {
    let own = held[rank].clone();
    let mut offers = held
        .iter_mut()
        .filter(|other| own.contains(&gpu) && !other.contains(&gpu))
        .flatten();
    offers
        .find(|offer| !own.contains(offer))
        .map_or(gpu, |offer| std::mem::replace(offer, gpu))
}

/// A rank cannot hold one GPU twice, which can push it to a far one. Pairs of ranks exchange GPUs while that helps.
fn exchange(held: &mut [Vec<usize>], cost: impl Fn(usize, usize) -> u32) {
    let seats: Vec<(usize, usize)> = held
        .iter()
        .enumerate()
        .flat_map(|(rank, own)| (0..own.len()).map(move |seat| (rank, seat)))
        .collect();
    let mut has_changed = seats.len() <= MOST_EXCHANGED;
    while std::mem::take(&mut has_changed) {
        for (&(a, i), &(b, j)) in seats
            .iter()
            .flat_map(|first| seats.iter().map(move |second| (first, second)))
        {
            let (x, y) = (held[a][i], held[b][j]);
            if !held[a].contains(&y)
                && !held[b].contains(&x)
                && cost(a, y) + cost(b, x) < cost(a, x) + cost(b, y)
            {
                (held[a][i], held[b][j], has_changed) = (y, x, true);
            }
        }
    }
}
