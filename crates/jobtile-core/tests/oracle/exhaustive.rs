//! The best merits of any valid plan, found by trying every mask for every rank on every set of nodes.

use std::collections::HashMap;

use crate::case::{Case, Node};
use crate::rules::{OnNode, Rank};

/// Mixed kinds, nodes, the summed costs, and the most ranks on a node: the order in which plans are preferred.
pub type Merits = (bool, u32, [u32; 5], u32);

/// The ranks of each part, and the sockets, cores and hwthreads given. Totals that the job lacks count as 0.
type Holding = (Vec<u32>, [u32; 3]);
type Holdings = HashMap<Holding, [u32; 5]>;

fn keep_least<K: std::hash::Hash + Eq>(map: &mut HashMap<K, [u32; 5]>, key: K, cost: [u32; 5]) {
    map.entry(key)
        .and_modify(|old| *old = cost.min(*old))
        .or_insert(cost);
}

fn min_with_gpus(on: &OnNode<'_>, ranks: &mut [Rank], next: usize) -> Option<[u32; 5]> {
    let Some(rank) = ranks.get(next) else {
        return on.gpus_are_right(ranks).then(|| on.cost(ranks));
    };
    let wanted = on.case.parts[rank.part].gpus;
    let has_room = |ranks: &[Rank], gpu: u32| {
        (ranks
            .iter()
            .filter(|rank| rank.gpus >> gpu & 1 == 1)
            .count() as u32)
            < on.case.processes_per_gpu
    };
    let choices: Vec<u32> = (0..1u32 << on.node.counts.gpus)
        .filter(|gpus| {
            gpus.count_ones() == wanted
                && crate::rules::bits(*gpus).all(|gpu| has_room(&ranks[..next], gpu))
        })
        .collect();
    let costs = choices.into_iter().filter_map(|gpus| {
        ranks[next].gpus = gpus;
        min_with_gpus(on, ranks, next + 1)
    });
    costs.min()
}

fn record(on: &OnNode<'_>, ranks: &mut [Rank], found: &mut Holdings) {
    let Some(cost) = on
        .is_complete(ranks)
        .then(|| min_with_gpus(on, ranks, 0))
        .flatten()
    else {
        return;
    };
    let (case, node) = (on.case, on.node);
    let counts: Vec<u32> = (0..case.parts.len())
        .map(|part| ranks.iter().filter(|rank| rank.part == part).count() as u32)
        .collect();
    for cores in (1..=node.granted).filter(|cores| on.may_give(ranks, *cores)) {
        for sockets in on
            .used(ranks, 0)
            .max(cores.div_ceil(node.counts.cores_per_socket))
            ..=cores.min(node.counts.sockets)
        {
            for hwthreads in on.used(ranks, 3).max(cores)..=cores * node.counts.threads_per_core {
                let given = [sockets, cores, hwthreads];
                let given = std::array::from_fn(|total| {
                    if case.totals[total + 1].is_some() {
                        given[total]
                    } else {
                        0
                    }
                });
                keep_least(found, (counts.clone(), given), cost);
            }
        }
    }
}

fn extend(
    on: &OnNode<'_>,
    choices: &[Rank],
    most: &[u32],
    ranks: &mut Vec<Rank>,
    found: &mut Holdings,
) {
    record(on, ranks, found);
    for (position, choice) in choices.iter().enumerate() {
        if (ranks.iter().filter(|rank| rank.part == choice.part).count() as u32) < most[choice.part]
        {
            ranks.push(*choice);
            if on.upper_limits_hold(ranks) {
                extend(on, &choices[position..], most, ranks, found);
            }
            ranks.pop();
        }
    }
}

fn holdings(case: &Case, node: &Node, crowding: u32, most: &[u32]) -> Holdings {
    let on = OnNode {
        case,
        node,
        crowding,
    };
    let mut choices = Vec::new();
    for (position, part) in case.parts.iter().enumerate() {
        // A rank on whole cores stands for itself by their first hwthreads.
        let units = if case.by_hwthread(part) {
            node.hwthreads()
        } else {
            node.cores()
        };
        let masks = (0..1u32 << units).filter(|mask| {
            mask.count_ones() == part.width || *mask == 0 && case.beyond_cores.is_some()
        });
        choices.extend(masks.map(|cpus| Rank {
            part: position,
            cpus,
            gpus: 0,
        }));
    }
    let mut found = Holdings::new();
    extend(&on, &choices, most, &mut Vec::new(), &mut found);
    found
}

/// A rough count of the masks that [`best`] would try on the largest node.
pub fn effort(case: &Case) -> f64 {
    let on_node = |node: &Node| {
        let nodes = case.nodes.len() as u32;
        let each = case
            .parts
            .iter()
            .zip(case.processes(nodes))
            .map(|(part, count)| {
                let (level, share) = OnNode {
                    case,
                    node,
                    crowding: case.crowding(node, nodes),
                }
                .unit(part);
                let units = if level == 3 {
                    node.hwthreads()
                } else {
                    node.cores()
                };
                let masks = (0..1u32 << units)
                    .filter(|mask| mask.count_ones() == part.width)
                    .count() as f64;
                let ranks = count.min(units * share / part.width.max(1));
                (1..=ranks)
                    .map(|rank| (masks + f64::from(rank * u32::from(share > 1))) / f64::from(rank))
                    .product::<f64>()
                    .max(1.0)
            });
        each.product::<f64>()
    };
    case.nodes.iter().map(on_node).fold(0.0, f64::max)
}

pub fn best(case: &Case) -> Option<Merits> {
    let most = case.processes(case.nodes.len() as u32);
    let mut known: HashMap<(Node, u32), Holdings> = HashMap::new();
    let mut best: Option<Merits> = None;
    for subset in 1..1u32 << case.nodes.len() {
        let nodes: Vec<&Node> = crate::rules::bits(subset)
            .map(|position| &case.nodes[position as usize])
            .collect();
        let (count, is_mixed) = (
            subset.count_ones(),
            nodes.iter().any(|node| node.kind() != nodes[0].kind()),
        );
        let is_within = |total: usize, given: u32| {
            case.totals[total].is_none_or(|(min, max)| (min..=max).contains(&given))
        };
        if !is_within(0, count) || is_mixed && case.mixed_nodes == "forbid" {
            continue;
        }
        let wanted = case.processes(count);
        let may_be_empty = count > wanted.iter().sum();
        let mut sums = HashMap::from([(((vec![0; wanted.len()], [0; 3]), 0), [0; 5])]);
        for node in nodes {
            let crowding = case.crowding(node, count);
            let own = known
                .entry((*node, crowding))
                .or_insert_with(|| holdings(case, node, crowding, &most));
            let mut next = HashMap::new();
            for (((ranks, given), fullest), cost) in &sums {
                for ((more, also), extra) in own
                    .iter()
                    .filter(|(holding, _)| may_be_empty || holding.0.iter().any(|n| *n > 0))
                {
                    let ranks: Vec<u32> = ranks.iter().zip(more).map(|(a, b)| a + b).collect();
                    let given: [u32; 3] = std::array::from_fn(|total| given[total] + also[total]);
                    let is_over = (0..3).any(|total| {
                        case.totals[total + 1].is_some_and(|(_, max)| given[total] > max)
                    });
                    if !is_over
                        && ranks
                            .iter()
                            .zip(&wanted)
                            .all(|(held, wanted)| held <= wanted)
                    {
                        let key = ((ranks, given), more.iter().sum::<u32>().max(*fullest));
                        keep_least(
                            &mut next,
                            key,
                            std::array::from_fn(|field| cost[field] + extra[field]),
                        );
                    }
                }
            }
            sums = next;
        }
        let whole = sums.iter().filter(|(((ranks, given), _), _)| {
            *ranks == wanted && (0..3).all(|total| is_within(total + 1, given[total]))
        });
        let merits = whole.map(|((_, fullest), cost)| {
            (
                is_mixed && case.mixed_nodes == "avoid",
                count,
                *cost,
                *fullest,
            )
        });
        best = merits.chain(best).min();
    }
    best
}
