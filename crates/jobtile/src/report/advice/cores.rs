//! Finds cores and nodes that the job was given and did not use.

use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::Key;
use jobtile_core::place::Plan;
use jobtile_core::words::count;

use super::{Weighed, all_ranks, change, first_that_plans, memory, path_for, removal, weighed};
use crate::api::job::Job;
use crate::report::figures::{capitalised, percent, ranks};
use crate::report::measured::{Rank, Run, numbers};
use crate::report::model::Change;

/// A smaller share of the cores is not worth a change.
const MIN_IDLE_SHARE: f64 = 0.2;
/// A thread or a rank that wants a CPU for less of its time is idle.
const ACTIVE_SHARE: f64 = 0.05;
/// The keys that can make an allocation larger than its ranks need.
const ALLOCATION_KEYS: [Key; 6] = [
    Key::Exclusive,
    Key::TileSize,
    Key::TotalCores,
    Key::TotalHwthreads,
    Key::TotalSockets,
    Key::TotalNodes,
];

/// The findings on idle threads, idle ranks, and cores that had no rank.
pub(super) fn idle(job: &Job, runs: &[&Run]) -> Vec<Weighed> {
    if all_ranks(runs).any(|rank| rank.usage.is_script) {
        return idle_in_script(job, runs).into_iter().collect();
    }
    let mut found = Vec::new();
    found.extend(idle_threads(job, runs));
    found.extend(idle_ranks(job, runs));
    found.extend(without_ranks(job, &runs[0].plan));
    found
}

/// The cores that a rank needs so as to be no slower. A program that is parallel for only a part of its time keeps them all.
fn needed_cores(rank: &Rank) -> u32 {
    let usage = &rank.usage;
    let mut active = usage
        .threads
        .iter()
        .filter(|thread| thread.demand_seconds() >= ACTIVE_SHARE * usage.seconds);
    // Processes that have run one after another are several threads, but never at one time.
    let at_once = (active.by_ref().count() as u32).min(usage.max_busy_threads);
    let on_average = (rank.demand() - 0.2).ceil() as u32;
    at_once.max(on_average).max(1)
}

/// The same change, and then also without the keys that would keep the allocation as large as it is.
fn with_a_smaller_allocation(job: &Job, change: Change) -> [Change; 2] {
    let mut smaller = change.clone();
    smaller.extend(removal(job, &ALLOCATION_KEYS));
    [change, smaller]
}

fn idle_threads(job: &Job, runs: &[&Run]) -> Option<Weighed> {
    let plan = &runs[0].plan;
    let numbering = plan.numbering();
    let mut set = Change::new();
    let mut sentences = Vec::new();
    let mut concerned = Vec::new();
    let mut idle_cores = 0;
    for component in 0..plan.components.len() {
        let own: Vec<&Rank> = all_ranks(runs)
            .filter(|rank| rank.binding.component == component)
            .collect();
        let needed = own.iter().map(|rank| needed_cores(rank)).max().unwrap_or(0);
        let width = own.iter().map(|rank| rank.width).min().unwrap_or(0);
        if needed >= width {
            continue;
        }
        let processes = numbering.processes_of(component);
        idle_cores += u64::from(width - needed) * processes;
        let own_numbers = numbers(own.iter().copied());
        let each = if own_numbers.len() == 1 {
            "its"
        } else {
            "their"
        };
        sentences.push(format!(
            "{} used only {needed} of {each} {width} cores{}.",
            capitalised(&ranks(&own_numbers)),
            if own_numbers.len() == 1 { "" } else { " each" },
        ));
        concerned.extend(own_numbers.iter());

        let stated = &job.model().geometry.components[component];
        let mut put =
            |key, value: u64| set.insert(path_for(job, component, key).to_string(), value.into());
        if own.iter().any(|rank| rank.binding.threads > needed) {
            put(Key::ThreadsPerProcess, needed.into());
        }
        if stated.hwthreads.is_some() {
            put(Key::HwthreadsPerProcess, needed.into());
        } else if stated.cores.is_some() && !stated.floats() {
            put(Key::CoresPerProcess, needed.into());
        }
        // Narrower ranks would otherwise fill the allocation with more of them.
        if stated.processes.fixed().is_none() {
            put(Key::Processes, processes);
        }
    }
    let share = idle_cores as f64 / runs[0].capacity() as f64;
    if share < MIN_IDLE_SHARE {
        return None;
    }
    let mut keeping_memory = set.clone();
    keeping_memory.extend(memory::kept_with_fewer_cores(job, runs));
    let changes = [keeping_memory, set]
        .into_iter()
        .flat_map(|set| with_a_smaller_allocation(job, set));
    let set = first_that_plans(job, changes, |new| {
        new.processes() == plan.processes() && new.cores() < plan.cores()
    })?;
    sentences.push(format!(
        "That left {} of the allocation idle.",
        percent(share)
    ));
    Some(weighed(
        share,
        "idle-cores",
        &concerned.into_iter().collect(),
        sentences.join(" "),
        Some(set),
    ))
}

/// Ranks that did next to nothing while the others worked, as when a program has less to share out than it has ranks.
fn idle_ranks(job: &Job, runs: &[&Run]) -> Option<Weighed> {
    let plan = &runs[0].plan;
    if plan.components.len() > 1 || job.model().geometry.wants_gpus() {
        return None;
    }
    let mut active = Vec::new();
    for run in runs {
        let busiest = run
            .ranks()
            .map(|rank| rank.demand() * rank.usage.seconds)
            .fold(0.0, f64::max);
        if busiest < 0.5 * run.seconds() {
            return None;
        }
        active.extend(
            run.ranks()
                .filter(|rank| rank.demand() * rank.usage.seconds >= ACTIVE_SHARE * busiest),
        );
    }
    let active = numbers(active);
    let idle = numbers(runs[0].ranks()).difference(&active);
    let share = idle.len() as f64 / plan.processes() as f64;
    // One rank that only hands out the work is a design, and no waste.
    if share < MIN_IDLE_SHARE || (idle.len() == 1 && idle.contains(0)) {
        return None;
    }

    let hosts = runs[0].hosts.iter().filter(|host| !host.ranks.is_empty());
    let idle_hosts: HostList = hosts
        .filter(|host| !numbers(&host.ranks).intersects(&active))
        .map(|host| &host.name)
        .collect();
    let mut text = format!(
        "{} did next to nothing while the others worked",
        capitalised(&ranks(&idle))
    );
    let mut kind = "idle-cores";
    if !idle_hosts.is_empty() {
        kind = "idle-nodes";
        text += &format!(", which left {idle_hosts} idle");
    }
    text += ". If the program has no work for them, it needs fewer ranks.";
    let processes = active.len() + usize::from(idle.contains(0));
    let fewer = change([(Key::Processes.name(), processes)]);
    let set = first_that_plans(job, with_a_smaller_allocation(job, fewer), |new| {
        new.cores() < plan.cores()
    })?;
    Some(weighed(share, kind, &idle, text, Some(set)))
}

fn without_ranks(job: &Job, plan: &Plan) -> Option<Weighed> {
    let idle = plan.sum(|nodes| nodes.idle_cores().into());
    let share = idle as f64 / plan.cores() as f64;
    if share < MIN_IDLE_SHARE {
        return None;
    }
    let empty_nodes = plan.sum(|nodes| u64::from(nodes.share.processes() == 0));
    let mut text = format!(
        "No rank was on {idle} of the job's {}",
        count(plan.cores(), "core")
    );
    let mut kind = "idle-cores";
    if empty_nodes > 0 {
        kind = "idle-nodes";
        text += &format!(", and none at all on {}", count(empty_nodes, "node"));
    }
    let mut changes: Vec<Change> = ALLOCATION_KEYS
        .iter()
        .map(|key| removal(job, &[*key]))
        .collect();
    changes.push(removal(job, &ALLOCATION_KEYS));
    let is_better = |new: &Plan| new.processes() == plan.processes() && new.cores() < plan.cores();
    let set = first_that_plans(job, changes, is_better)?;
    Some(weighed(
        share,
        kind,
        &IdSet::default(),
        text + ".",
        Some(set),
    ))
}

/// A script on one host that starts no ranks needs the cores that all its processes together have used.
fn idle_in_script(job: &Job, runs: &[&Run]) -> Option<Weighed> {
    let plan = &runs[0].plan;
    let needed = all_ranks(runs)
        .map(|script| needed_cores(script).max(script.usage.max_busy_threads))
        .max()?;
    let share = 1.0 - f64::from(needed) / plan.cores() as f64;
    if share < MIN_IDLE_SHARE {
        return None;
    }
    let mut set = removal(
        job,
        &[
            Key::Processes,
            Key::ProcessesPerNode,
            Key::CoresPerProcess,
            Key::HwthreadsPerProcess,
        ],
    );
    set.insert(Key::ThreadsPerProcess.name().into(), needed.into());
    let mut keeping_memory = set.clone();
    keeping_memory.extend(memory::kept_with_fewer_cores(job, runs));
    let changes = with_a_smaller_allocation(job, keeping_memory);
    let set = first_that_plans(job, changes, |new| new.cores() < plan.cores())?;
    let text = format!(
        "The script used only {needed} of the job's {}.",
        count(plan.cores(), "core")
    );
    Some(weighed(
        share,
        "idle-cores",
        &IdSet::default(),
        text,
        Some(set),
    ))
}
