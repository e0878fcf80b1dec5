//! Finds the best merits of any valid plan, by trying every mask for every rank on every set of
//! nodes.

use std::collections::HashMap;

use crate::case::{Case, Level, Node, Total, are_mixed, meets};
use crate::rules::{Cost, Merits, OnNode, Rank, bits, count_of_part, users_of_gpu};

/// What one or more nodes hold and give. An amount of which the job has no total is kept as 0.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Holding {
    /// The ranks of each part.
    ranks: Vec<u32>,
    sockets: u32,
    cores: u32,
    hwthreads: u32,
    /// The ranks on the fullest node.
    fullest: u32,
}

impl Holding {
    fn plus(&self, other: &Self) -> Self {
        Self {
            ranks: self
                .ranks
                .iter()
                .zip(&other.ranks)
                .map(|(a, b)| a + b)
                .collect(),
            sockets: self.sockets + other.sockets,
            cores: self.cores + other.cores,
            hwthreads: self.hwthreads + other.hwthreads,
            fullest: self.fullest.max(other.fullest),
        }
    }

    /// Returns whether this is more than the job takes. `wanted` has the ranks of each part.
    fn exceeds(&self, case: &Case, wanted: &[u32]) -> bool {
        self.ranks
            .iter()
            .zip(wanted)
            .any(|(held, wanted)| held > wanted)
            || case
                .total_sockets
                .is_some_and(|total| self.sockets > total.max)
            || case.total_cores.is_some_and(|total| self.cores > total.max)
            || case
                .total_hwthreads
                .is_some_and(|total| self.hwthreads > total.max)
    }

    fn is_whole_job(&self, case: &Case, wanted: &[u32]) -> bool {
        self.ranks == wanted
            && meets(case.total_sockets, self.sockets)
            && meets(case.total_cores, self.cores)
            && meets(case.total_hwthreads, self.hwthreads)
    }
}

/// The minimum cost of each holding that is possible.
type Holdings = HashMap<Holding, Cost>;

fn keep_min(holdings: &mut Holdings, holding: Holding, cost: Cost) {
    let min = holdings.entry(holding).or_insert(cost);
    *min = cost.min(*min);
}

/// Returns the minimum cost over every way to give GPUs to the ranks from position `next` on.
fn min_with_gpus(on: &OnNode<'_>, ranks: &mut [Rank], next: usize) -> Option<Cost> {
    let Some(rank) = ranks.get(next) else {
        return on.gpus_are_right(ranks).then(|| on.cost(ranks));
    };
    let wanted = on.case.parts[rank.part].gpus;
    let mut costs = Vec::new();
    for gpus in 0..1u32 << on.node.counts.gpus {
        if gpus.count_ones() != wanted {
            continue;
        }
        if bits(gpus).all(|gpu| users_of_gpu(&ranks[..next], gpu) < on.case.processes_per_gpu) {
            ranks[next].gpus = gpus;
            costs.extend(min_with_gpus(on, ranks, next + 1));
        }
    }
    costs.into_iter().min()
}

fn counted(total: Option<Total>, amount: u32) -> u32 {
    if total.is_some() { amount } else { 0 }
}

/// Records every amount that the node may give with exactly these ranks.
fn record(on: &OnNode<'_>, ranks: &mut [Rank], found: &mut Holdings) {
    if !on.is_complete(ranks) {
        return;
    }
    let Some(cost) = min_with_gpus(on, ranks, 0) else {
        return;
    };
    let case = on.case;
    let counts = on.node.counts;
    let by_part: Vec<u32> = (0..case.parts.len())
        .map(|part| count_of_part(ranks, part))
        .collect();
    for cores in 1..=on.node.allocated {
        if !on.may_give(ranks, cores) {
            continue;
        }
        let min_sockets = on
            .used(ranks, Level::Socket)
            .max(cores.div_ceil(counts.cores_per_socket));
        let min_hwthreads = on.used(ranks, Level::Hwthread).max(cores);
        for sockets in min_sockets..=cores.min(counts.sockets) {
            for hwthreads in min_hwthreads..=cores * counts.threads_per_core {
                let holding = Holding {
                    ranks: by_part.clone(),
                    sockets: counted(case.total_sockets, sockets),
                    cores: counted(case.total_cores, cores),
                    hwthreads: counted(case.total_hwthreads, hwthreads),
                    fullest: ranks.len() as u32,
                };
                keep_min(found, holding, cost);
            }
        }
    }
}

/// Records `ranks`, and every valid way to add to them from `choices`.
fn extend(
    on: &OnNode<'_>,
    choices: &[Rank],
    max_ranks: &[u32],
    ranks: &mut Vec<Rank>,
    found: &mut Holdings,
) {
    record(on, ranks, found);
    for (position, choice) in choices.iter().enumerate() {
        if count_of_part(ranks, choice.part) >= max_ranks[choice.part] {
            continue;
        }
        ranks.push(*choice);
        if on.upper_limits_hold(ranks) {
            extend(on, &choices[position..], max_ranks, ranks, found);
        }
        ranks.pop();
    }
}

/// Returns everything that one node can hold.
fn holdings(on: &OnNode<'_>) -> Holdings {
    let case = on.case;
    let mut choices = Vec::new();
    for (position, part) in case.parts.iter().enumerate() {
        // The mask of a rank on whole cores has the first hwthread of each.
        let units = on.node.places(case.binding_level(part));
        for cpus in 0..1u32 << units {
            if cpus.count_ones() == part.width || (cpus == 0 && case.beyond_cores.is_some()) {
                choices.push(Rank {
                    part: position,
                    cpus,
                    gpus: 0,
                });
            }
        }
    }
    let max_ranks = case.processes(case.nodes.len() as u32);
    let mut found = Holdings::new();
    extend(on, &choices, &max_ranks, &mut Vec::new(), &mut found);
    found
}

fn effort_on_node(case: &Case, node: &Node) -> f64 {
    let node_count = case.nodes.len() as u32;
    let on = OnNode::new(case, node, node_count);
    let mut effort = 1.0;
    for (part, count) in case.parts.iter().zip(case.processes(node_count)) {
        let unit = on.unit(part);
        let units = node.places(unit.level);
        let masks = (0..1u32 << units)
            .filter(|mask| mask.count_ones() == part.width)
            .count() as f64;
        let ranks = count.min(units * unit.share / part.width.max(1));
        let mut combinations = 1.0_f64;
        for rank in 1..=ranks {
            let repeats = if unit.share > 1 { rank } else { 0 };
            combinations *= (masks + f64::from(repeats)) / f64::from(rank);
        }
        effort *= combinations.max(1.0);
    }
    effort
}

/// Returns a rough count of the masks that [`best`] would try on the largest node.
pub fn effort(case: &Case) -> f64 {
    case.nodes
        .iter()
        .map(|node| effort_on_node(case, node))
        .fold(0.0, f64::max)
}

/// What each node can hold under each crowding that has been asked about.
type Cache = HashMap<(Node, u32), Holdings>;

/// Returns the best merits of a plan that uses exactly these nodes.
fn best_on(case: &Case, nodes: &[&Node], cache: &mut Cache) -> Option<Merits> {
    let node_count = nodes.len() as u32;
    let is_mixed = are_mixed(nodes);
    if !meets(case.total_nodes, node_count) || (is_mixed && case.mixed_nodes == "forbid") {
        return None;
    }
    let wanted = case.processes(node_count);
    let may_be_empty = node_count > wanted.iter().sum();
    let nothing = Holding {
        ranks: vec![0; wanted.len()],
        ..Holding::default()
    };
    let mut sums = Holdings::from([(nothing, Cost::default())]);
    for node in nodes {
        let on = OnNode::new(case, node, node_count);
        let of_node = cache
            .entry((**node, on.crowding))
            .or_insert_with(|| holdings(&on));
        let mut next = Holdings::new();
        for (so_far, cost) in &sums {
            for (holding, extra_cost) in of_node.iter() {
                if holding.fullest == 0 && !may_be_empty {
                    continue;
                }
                let sum = so_far.plus(holding);
                if !sum.exceeds(case, &wanted) {
                    keep_min(&mut next, sum, *cost + *extra_cost);
                }
            }
        }
        sums = next;
    }
    let mut candidates = Vec::new();
    for (sum, cost) in sums {
        if sum.is_whole_job(case, &wanted) {
            candidates.push(Merits {
                mixes_unwillingly: is_mixed && case.mixed_nodes == "avoid",
                nodes: node_count,
                cost,
                fullest: sum.fullest,
            });
        }
    }
    candidates.into_iter().min()
}

/// Returns the merits of the best plan, or `None` if there is no valid plan.
pub fn best(case: &Case) -> Option<Merits> {
    let mut cache = Cache::new();
    let mut candidates = Vec::new();
    for subset in 1..1u32 << case.nodes.len() {
        let nodes: Vec<&Node> = bits(subset)
            .map(|position| &case.nodes[position as usize])
            .collect();
        candidates.extend(best_on(case, &nodes, &mut cache));
    }
    candidates.into_iter().min()
}
