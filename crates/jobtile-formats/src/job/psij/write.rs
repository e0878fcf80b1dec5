//! Writes a job as a JobSpec that PSI/J's own loader accepts.

use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::job::{Job, Key, Launcher, Template};
use jobtile_core::value::Table;

use super::executors::EXECUTORS;
use crate::job::{canonical, differing_keys};

fn resources(job: &Job, processes: Option<u64>) -> Table {
    let geometry = &job.geometry;
    let component = &geometry.components[0];
    let processes = component
        .processes
        .fixed()
        .or(processes.map(|count| count as i64));
    let nodes = match geometry.totals.nodes {
        Some(range) if range.min == range.max => Some(range.min),
        _ => None,
    };

    // PSI/J takes only equal numbers of processes on all nodes.
    let mut per_node = None;
    if let Some(processes) = processes
        && let Some(limit) = &geometry.limits.node
        && let Some(limit) = limit.constant()
        && processes % limit == 0
        && nodes.is_none_or(|nodes| nodes * limit == processes)
    {
        per_node = Some(limit);
    }
    let nodes = nodes.filter(|nodes| processes.is_none_or(|processes| processes % nodes == 0));

    let mut table = Table::default();
    if let Some(nodes) = nodes {
        table.set("node_count", nodes);
        per_node = per_node.or(processes.map(|processes| processes / nodes));
    } else if let Some(processes) = processes {
        table.set("process_count", processes);
    }
    if let Some(per_node) = per_node {
        table.set("processes_per_node", per_node);
    }
    let cores = component.cores.as_ref().unwrap_or(&component.threads);
    if let Some(cores) = cores.constant()
        && (cores > 1 || job.draft.table.has("threads_per_process"))
    {
        table.set("cpu_cores_per_process", cores);
    }
    if component.gpus > 0 {
        table.set("gpu_cores_per_process", component.gpus);
    }
    if geometry.exclusive {
        table.set("exclusive_node_use", true);
    }
    if let Some(memory) = geometry.memory_per_node {
        table.set("memory", memory.0 as i64);
    }
    table.with("__version", 1u32)
}

fn attributes(job: &Job) -> Table {
    let mut custom = Table::default();
    let mut reservation = None;
    for (position, executor) in EXECUTORS.iter().enumerate() {
        let Some(native) = job.native(executor.scheduler) else {
            continue;
        };
        for option in &native.options {
            let Some((name, value)) = executor.split_option(option) else {
                continue;
            };
            // The first executor's reservation becomes `reservation_id`, which then stands for an
            // equal reservation of any other.
            if executor.reservation_option == Some(name) {
                if position == 0 {
                    reservation = Some(value);
                }
                if reservation == Some(value) {
                    continue;
                }
            }
            let prefix = executor.prefixes[0];
            custom.set(&format!("{prefix}.{name}"), value.trim_matches('"'));
        }
    }
    // PSI/J's loader reads its own "9000.0 s" as no time at all.
    let mut attributes = Table::default()
        .with_some("duration", job.walltime.map(|time| time.clock()))
        .with_some("queue_name", job.geometry.queue.clone())
        .with_some("account", job.account.clone())
        .with_some("reservation_id", reservation);
    if !custom.is_empty() {
        attributes.set("custom_attributes", custom);
    }
    attributes
}

/// Returns the name of PSI/J's launcher, or `None` for its default, which starts one process.
fn launcher(job: &Job) -> Option<&'static str> {
    if job.script.is_some() {
        return None;
    }
    match job.launcher {
        Some(Launcher::Direct) => Some("multiple"),
        Some(Launcher::Srun) => Some("srun"),
        None if job.geometry.components[0].processes.fixed() == Some(1) => None,
        _ => Some("mpirun"),
    }
}

fn job_spec(job: &Job, processes: Option<u64>) -> Table {
    let mut words: Vec<String> = job.commands[0]
        .iter()
        .flatten()
        .map(Template::shown)
        .collect();
    if let Some(script) = &job.script {
        words.extend(["/bin/bash".into(), "-c".into(), script.clone()]);
    }
    let mut environment = Table::default();
    for (name, value) in &job.environment {
        environment.set(name, value.shown());
    }

    let mut spec = Table::default();
    if !words.is_empty() {
        spec.set("executable", words.remove(0));
    }
    if !words.is_empty() {
        spec.set("arguments", words);
    }
    if let Some(directory) = &job.directory {
        spec.set("directory", directory.shown());
    }
    if job.draft.table.has(Key::Name.name()) {
        spec.set("name", job.name.clone());
    }
    if !environment.is_empty() {
        spec.set("environment", environment);
    }
    spec.with_some("stdin_path", job.stdin.as_ref().map(Template::shown))
        .with_some("stdout_path", job.stdout.as_ref().map(Template::shown))
        .with_some("stderr_path", job.stderr.as_ref().map(Template::shown))
        .with("resources", resources(job, processes))
        .with("attributes", attributes(job))
        .with_some("launcher", launcher(job))
}

/// Returns the job's JobSpec, and the keys whose values it does not preserve. `processes` is used
/// if the job gives no fixed number.
pub fn write(job: &Job, processes: Option<u64>) -> (String, Vec<String>) {
    let spec = job_spec(job, processes);
    let table = canonical(&job.draft.table);
    let read_back = super::read(&spec, &mut Diagnostics::default());
    let mut lost = differing_keys(&table, &canonical(&read_back.table));
    lost.retain(|key| table.has(key));
    (format!("{:#}\n", serde_json::json!(spec)), lost)
}
