//! Turns an assignment into the runs of a plan.
//!
//! An assignment leaves a range for what each node gives. The amounts are fixed by water-filling:
//! the nodes with the smallest shares are raised first, until the job's totals are met. The nodes
//! then get their host names, and their ranks are bound.

use std::cmp::Reverse;

use super::distribute::NodeLoad;
use super::remaining::Remaining;
use super::totals::Total;
use crate::hostlist::HostList;
use crate::job::Geometry;
use crate::place::bind::Share;
use crate::place::eligible::{EligibleNodes, Group};
use crate::place::math::{last_true, round_down, round_up};
use crate::place::plan::NodeRun;
use crate::place::rules::Unit;
use crate::topology::MAX_HWTHREADS;

/// Returns the runs for these loads, or `None` if the ranks of some node cannot be bound within
/// the step limit.
pub fn finalize(
    geometry: &Geometry,
    eligible: &EligibleNodes,
    mut loads: Vec<NodeLoad<'_>>,
) -> Option<Vec<NodeRun>> {
    let core_step = loads.first()?.capacity.step;
    meet_total(geometry, &mut loads, Total::Cores, core_step);
    meet_total(geometry, &mut loads, Total::Hwthreads, 1);

    // The groups come in the order of the eligible hosts, and within each the fullest nodes come
    // first.
    loads.sort_by_key(|load| {
        let position = eligible
            .groups
            .iter()
            .position(|group| std::ptr::eq(group, load.capacity.group));
        let gives = load.load.gives;
        let amounts = [gives.cores.min, gives.sockets.min, gives.hwthreads.min];
        (position, Reverse((load.ranks.clone(), amounts)))
    });

    let mut runs = Vec::new();
    for same_group in loads.chunk_by(|a, b| std::ptr::eq(a.capacity.group, b.capacity.group)) {
        let group = same_group[0].capacity.group;
        let mut hosts_used = 0;
        for same_share in same_group.chunk_by(|a, b| share_of(geometry, a) == share_of(geometry, b))
        {
            let nodes = same_share.iter().map(|load| load.nodes as u64).sum();
            let hosts = group.hosts.slice(hosts_used, nodes);
            let share = share_of(geometry, &same_share[0]);
            runs.push(bind_run(geometry, group, hosts, share)?);
            hosts_used += nodes;
        }
    }
    Some(runs)
}

fn bind_run(
    geometry: &Geometry,
    group: &Group,
    hosts: HostList,
    mut share: Share,
) -> Option<NodeRun> {
    let topology = &group.node_type.usable;
    let mut binding = share.bind(topology)?;
    // A job that asks for no cores beyond its ranks gets exactly those that they are bound to.
    if !geometry.exclusive
        && geometry.tile.is_none()
        && !geometry.totals.any()
        && !geometry.all_float()
    {
        share.cores = binding.bound_cores(topology).max(1);
        binding = share.bind(topology)?;
    }
    Some(NodeRun {
        hosts,
        topology: topology.clone(),
        machine: group.node_type.topology.clone(),
        memory: group.node_type.memory,
        share,
        binding,
    })
}

fn share_of(geometry: &Geometry, load: &NodeLoad<'_>) -> Share {
    let gives = load.load.gives;
    let hwthreads = geometry
        .totals
        .hwthreads
        .map(|_| gives.hwthreads.min as u32);
    let cores = cores_given(geometry, load, hwthreads) as u32;
    let mut rules = load.capacity.rules.clone();
    if geometry.allocation_only {
        // The job names no thread count, so its one process has a thread for everything that its
        // node gives.
        rules.classes[0].threads = hwthreads.unwrap_or(cores);
    }
    Share {
        rules,
        ranks: load.ranks.clone(),
        cores,
        hwthreads,
        sockets: geometry.totals.sockets.map(|_| gives.sockets.min as u32),
        alone: geometry.exclusive || cores == load.capacity.usable().core_count(),
    }
}

/// Picks how many cores a node gives, from the range that its load allows.
fn cores_given(geometry: &Geometry, load: &NodeLoad<'_>, hwthreads: Option<u32>) -> i64 {
    let range = load.load.gives.cores;
    if let Some(hwthreads) = hwthreads {
        let layout = load.capacity.layout();
        return (range.min..range.max)
            .find(|cores| layout.hwthreads_in_cores(*cores as u32) >= hwthreads)
            .unwrap_or(range.max);
    }
    if geometry.totals.cores.is_some() {
        return range.min;
    }
    if geometry.tile.is_none() && (geometry.exclusive || geometry.allocation_only) {
        return range.max;
    }
    if geometry.all_float() {
        let ranks: u32 = load.ranks.iter().sum();
        return round_up(ranks.into(), load.capacity.step).clamp(range.min, range.max);
    }
    range.min
}

/// Raises what the nodes give of a total, in multiples of `step`, until the job has its minimum.
fn meet_total(geometry: &Geometry, loads: &mut Vec<NodeLoad<'_>>, total: Total, step: i64) {
    let wanted = Remaining::of(geometry, 0).totals[total];
    // Ranks that are crowded by a total get all of it, before any goes spare.
    let has_no_cpu_limit = geometry
        .scopes()
        .all(|limits| limits.core.is_none() && limits.hwthread.is_none());
    if wanted.is_bounded() && has_no_cpu_limit {
        water_fill(loads, total, wanted.max, step, |load| {
            units_without_sharing(load, total)
        });
    }
    water_fill(loads, total, wanted.min, step, |load| {
        load.load.gives[total].max
    });
}

/// Returns how much of a total the ranks of a node need if none shares a CPU, or zero if they are
/// bound in another unit.
fn units_without_sharing(load: &NodeLoad<'_>, total: Total) -> i64 {
    let classes = &load.capacity.rules.classes;
    let counted_in = if classes[0].unit == Unit::Hwthread {
        Total::Hwthreads
    } else {
        Total::Cores
    };
    if total != counted_in {
        return 0;
    }
    classes
        .iter()
        .zip(&load.ranks)
        .map(|(class, count)| i64::from(class.width * count))
        .sum()
}

/// Raises what the nodes give of a total, the lowest first and none above its `ceiling`, until the
/// sum is `target`. A load is split if only some of its nodes are raised.
fn water_fill(
    loads: &mut Vec<NodeLoad<'_>>,
    total: Total,
    target: i64,
    step: i64,
    ceiling: impl Fn(&NodeLoad<'_>) -> i64,
) {
    let given_at = |load: &NodeLoad<'_>, level: i64| {
        let range = load.load.gives[total];
        let capped = (level * step).min(ceiling(load)).min(range.max);
        round_down(capped, step).max(range.min)
    };
    let sum_at = |level: i64| -> i64 {
        loads
            .iter()
            .map(|load| given_at(load, level) * load.nodes)
            .sum()
    };
    if sum_at(0) >= target {
        return;
    }
    let level = last_true(0, MAX_HWTHREADS.into(), |level| sum_at(level) <= target);
    let mut steps_short = (target - sum_at(level)) / step;
    for load in std::mem::take(loads) {
        let low = given_at(&load, level);
        let high = given_at(&load, level + 1);
        let raised = if high > low {
            steps_short.min(load.nodes)
        } else {
            0
        };
        steps_short -= raised;
        for (nodes, given) in [(raised, high), (load.nodes - raised, low)] {
            if nodes > 0 {
                let mut part = NodeLoad {
                    nodes,
                    ..load.clone()
                };
                part.load.gives[total].min = given;
                loads.push(part);
            }
        }
    }
}
