//! Finds GPUs that the job was given and did not use.

use jobtile_core::job::Key;
use jobtile_core::place::Plan;
use jobtile_core::words::count;

use super::{Weighed, first_that_plans, removal, weighed};
use crate::api::job::Job;
use crate::report::measured::{Run, numbers};

/// A GPU that runs kernels for less of its time is idle.
const ACTIVE_SHARE: f64 = 0.01;
/// Fewer samples, or samples from less of the run, could have missed the work.
const MIN_SAMPLES: u64 = 3;
const MIN_COVERAGE: f64 = 0.7;

/// The finding on idle GPUs. There is none unless all were measured.
pub(super) fn idle(job: &Job, runs: &[&Run]) -> Option<Weighed> {
    let mut concerned = Vec::new();
    // The figures are those of the run that has used the most.
    let mut used = 0;
    let mut max_used_per_node = 0;
    let mut max_used_per_rank = 0;
    for run in runs {
        let mut used_in_run = 0;
        for host in &run.hosts {
            let mut active = Vec::new();
            for index in host.planned_gpus.iter() {
                let gpu = host.gpus.iter().find(|gpu| gpu.index == index)?;
                if gpu.samples < MIN_SAMPLES || gpu.seconds < MIN_COVERAGE * run.seconds() {
                    return None;
                }
                if gpu.busy >= ACTIVE_SHARE {
                    active.push(index);
                }
            }
            used_in_run += active.len() as u64;
            max_used_per_node = max_used_per_node.max(active.len());
            for rank in &host.ranks {
                let own = &rank.binding.gpus;
                let own_active = own.iter().filter(|index| active.contains(index)).count();
                max_used_per_rank = max_used_per_rank.max(own_active);
                if own_active < own.len() {
                    concerned.push(rank);
                }
            }
        }
        used = used.max(used_in_run);
    }
    let given: u64 = runs[0]
        .hosts
        .iter()
        .map(|host| host.planned_gpus.len() as u64)
        .sum();
    if used >= given {
        return None;
    }

    let mut set = removal(job, &[Key::GpusPerProcess, Key::GpusPerNode]);
    if used == 0 {
        set.extend(removal(
            job,
            &[Key::ProcessesPerGpu, Key::GpuType, Key::GpuVisibility],
        ));
    } else {
        for (path, value) in &mut set {
            let is_per_node = path == Key::GpusPerNode.name();
            *value = if is_per_node {
                max_used_per_node
            } else {
                max_used_per_rank
            }
            .into();
        }
    }
    let gpus_of = |plan: &Plan| {
        plan.sum(|nodes| {
            nodes
                .binding
                .ranks
                .iter()
                .map(|rank| rank.gpus.len() as u64)
                .sum()
        })
    };
    let plan = &runs[0].plan;
    let set = first_that_plans(job, [set], |new| gpus_of(new) < gpus_of(plan));
    let mut text = format!(
        "{} of the job's {} ran next to no kernel.",
        given - used,
        count(given, "GPU")
    );
    if set.is_none() {
        text += " The ranks that have them do not use them.";
    }
    // A GPU costs more than all the cores beside it, so this comes before any finding on those.
    let weight = 1.0 + (given - used) as f64 / given as f64;
    Some(weighed(weight, "idle-gpus", &numbers(concerned), text, set))
}
