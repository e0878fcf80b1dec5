//! Turns a deal into a plan: settles how many cores each node gives, and which hosts the nodes are.

use super::bind::Share;
use super::deal::Hand;
use super::ledger::Demand;
use super::menu::{CORES, HWTHREADS, SOCKETS, round_up};
use super::offer::Offer;
use super::plan::Run;
use crate::job::Geometry;

/// Nothing if the ranks of some node cannot be bound within the step limit.
pub fn runs(geometry: &Geometry, offer: &Offer, mut hands: Vec<Hand<'_>>) -> Option<Vec<Run>> {
    let wanted = Demand::of(geometry, 0).totals;
    let step = hands.first()?.menu.step;
    for (total, step) in [(CORES, step), (HWTHREADS, 1)] {
        // Ranks that are crowded by a total get all of it, before any goes spare.
        let unshared = |hand: &Hand<'_>| {
            hand.menu
                .rules
                .classes
                .iter()
                .zip(&hand.ranks)
                .map(|(c, n)| i64::from(c.width * n))
                .sum()
        };
        let is_counted_in = |hand: &Hand<'_>| {
            (hand.menu.rules.classes[0].unit == super::Unit::Hwthread) == (total == HWTHREADS)
        };
        if wanted[total].is_bounded()
            && geometry
                .scopes()
                .all(|limits| limits.core.is_none() && limits.hwthread.is_none())
        {
            raise(&mut hands, total, wanted[total].max, step, |hand| {
                if is_counted_in(hand) {
                    unshared(hand)
                } else {
                    0
                }
            });
        }
        raise(&mut hands, total, wanted[total].min, step, |hand| {
            hand.load.gives[total].max
        });
    }
    let position = |hand: &Hand<'_>| {
        offer
            .groups
            .iter()
            .position(|group| std::ptr::eq(group, hand.menu.group))
    };
    hands.sort_by_key(|hand| {
        (
            position(hand),
            std::cmp::Reverse((hand.ranks.clone(), hand.load.gives.map(|gives| gives.min))),
        )
    });

    let mut runs: Vec<Run> = Vec::new();
    for same_group in hands.chunk_by(|a, b| std::ptr::eq(a.menu.group, b.menu.group)) {
        let (group, mut used) = (same_group[0].menu.group, 0);
        for equal in same_group.chunk_by(|a, b| share(geometry, a) == share(geometry, b)) {
            let nodes = equal.iter().map(|hand| hand.nodes as u64).sum();
            let mut share = share(geometry, &equal[0]);
            let mut binding = share.bind(&group.kind.usable)?;
            if !geometry.exclusive
                && geometry.tile.is_none()
                && !geometry.totals.any()
                && !geometry.all_float()
            {
                share.cores = binding.bound_cores(&group.kind.usable).max(1);
                binding = share.bind(&group.kind.usable)?;
            }
            let (topology, machine) = (group.kind.usable.clone(), group.kind.topology.clone());
            runs.push(Run {
                hosts: group.hosts.slice(used, nodes),
                topology,
                machine,
                memory: group.kind.memory,
                share,
                binding,
            });
            used += nodes;
        }
    }
    Some(runs)
}

fn share(geometry: &Geometry, hand: &Hand<'_>) -> Share {
    let (gives, totals, layout) = (
        hand.load.gives,
        &geometry.totals,
        hand.menu.usable().layout(),
    );
    let hwthreads = totals.hwthreads.map(|_| gives[HWTHREADS].min as u32);
    let is_free = totals.cores.is_none() && totals.hwthreads.is_none() && geometry.tile.is_none();
    let ranks = round_up(hand.ranks.iter().sum::<u32>().into(), hand.menu.step);
    let cores = match hwthreads {
        Some(hwthreads) => (gives[CORES].min..gives[CORES].max)
            .find(|cores| layout.hwthreads_in_cores(*cores as u32) >= hwthreads)
            .unwrap_or(gives[CORES].max),
        None if is_free && (geometry.exclusive || geometry.allotment_only) => gives[CORES].max,
        None if totals.cores.is_none() && geometry.all_float() => {
            ranks.clamp(gives[CORES].min, gives[CORES].max)
        }
        None => gives[CORES].min,
    } as u32;
    let mut rules = hand.menu.rules.clone();
    if geometry.allotment_only {
        // The job names no thread count, so its one process has a thread for everything that its node gives.
        rules.classes[0].threads = hwthreads.unwrap_or(cores);
    }
    Share {
        rules,
        ranks: hand.ranks.clone(),
        cores,
        hwthreads,
        sockets: totals.sockets.map(|_| gives[SOCKETS].min as u32),
        alone: geometry.exclusive || cores == hand.menu.usable().core_count(),
    }
}

/// Raises what the nodes give of a total, the least first and none above its `ceiling`, until the sum is `target`.
fn raise(
    hands: &mut Vec<Hand<'_>>,
    total: usize,
    target: i64,
    step: i64,
    ceiling: impl Fn(&Hand<'_>) -> i64,
) {
    let at_level = |hand: &Hand<'_>, level: i64| {
        let gives = hand.load.gives[total];
        (level.min(ceiling(hand)).min(gives.max) / step * step).max(gives.min)
    };
    let sum = |level: i64| {
        hands
            .iter()
            .map(|hand| at_level(hand, level * step) * hand.nodes)
            .sum::<i64>()
    };
    if sum(0) >= target {
        return;
    }
    let level = super::solve::greatest(0, crate::topology::MAX_HWTHREADS.into(), |level| {
        sum(level) <= target
    });
    let mut short = (target - sum(level)) / step;
    for hand in std::mem::take(hands) {
        let (low, high) = (
            at_level(&hand, level * step),
            at_level(&hand, (level + 1) * step),
        );
        let raised = if high > low { short.min(hand.nodes) } else { 0 };
        short -= raised;
        for (nodes, given) in [(raised, high), (hand.nodes - raised, low)]
            .into_iter()
            .filter(|part| part.0 > 0)
        {
            let mut part = Hand {
                nodes,
                ..hand.clone()
            };
            part.load.gives[total].min = given;
            hands.push(part);
        }
    }
}
