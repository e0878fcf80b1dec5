//! A job as a JobSpec that PSI/J's own loader takes.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::job::{Job, Key, Launcher, Template};
use jobtile_core::value::{Item, Table};

use crate::job::{canonical, differing_keys};

fn resources(job: &Job, processes: Option<u64>) -> Table {
    let (geometry, part) = (&job.geometry, &job.geometry.components[0]);
    let processes = part
        .processes
        .fixed()
        .or(processes.map(|count| count as i64));
    let nodes = geometry
        .totals
        .nodes
        .filter(|nodes| nodes.min == nodes.max)
        .map(|nodes| nodes.min);
    // PSI/J takes only equal numbers of processes on all nodes.
    let is_even = |each: &i64| {
        processes
            .is_some_and(|all| all % each == 0 && nodes.is_none_or(|nodes| nodes * each == all))
    };
    let each = geometry
        .limits
        .node
        .as_ref()
        .and_then(|limit| limit.constant())
        .filter(is_even);
    let cores = part
        .cores
        .as_ref()
        .unwrap_or(&part.threads)
        .constant()
        .filter(|cores| *cores > 1 || job.draft.table.has("threads_per_process"));
    let nodes = nodes.filter(|nodes| processes.is_none_or(|all| all % nodes == 0));
    Table::default()
        .with_some("node_count", nodes)
        .with_some("process_count", processes.filter(|_| nodes.is_none()))
        .with_some(
            "processes_per_node",
            each.or(processes.zip(nodes).map(|(all, nodes)| all / nodes)),
        )
        .with_some("cpu_cores_per_process", cores)
        .with_some(
            "gpu_cores_per_process",
            Some(part.gpus).filter(|gpus| *gpus > 0),
        )
        .with_some("exclusive_node_use", geometry.exclusive.then_some(true))
        .with_some(
            "memory",
            geometry.memory_per_node.map(|bytes| bytes.0 as i64),
        )
        .with("__version", 1u32)
}

fn attributes(job: &Job) -> Table {
    let (mut custom, mut reservation) = (Table::default(), None);
    for (prefix, scheduler) in [
        ("slurm", SchedulerName::Slurm),
        ("pbs", SchedulerName::Pbs),
        ("pbs_classic", SchedulerName::Torque),
        ("lsf", SchedulerName::Lsf),
        ("sge", SchedulerName::Sge),
    ] {
        for option in job
            .native(scheduler)
            .iter()
            .flat_map(|native| &native.options)
        {
            let Some(rest) = option.strip_prefix(if scheduler == SchedulerName::Slurm {
                "--"
            } else {
                "-"
            }) else {
                continue;
            };
            let (name, value) = rest
                .split_once(if scheduler == SchedulerName::Slurm {
                    '='
                } else {
                    ' '
                })
                .unwrap_or((rest, ""));
            match (prefix, name) {
                ("slurm", "reservation") => reservation = Some(value),
                ("lsf", "U") | ("sge", "ar") if reservation == Some(value) => {}
                _ => custom.set(&format!("{prefix}.{name}"), value.trim_matches('"')),
            }
        }
    }
    // PSI/J's loader reads its own "9000.0 s" as no time at all.
    Table::default()
        .with_some("duration", job.walltime.map(|time| time.clock()))
        .with_some("queue_name", job.geometry.queue.clone())
        .with_some("account", job.account.clone())
        .with_some("reservation_id", reservation)
        .with_some(
            "custom_attributes",
            Some(custom).filter(|all| !all.is_empty()),
        )
}

/// The JobSpec, and the keys that it does not hold as they are. `processes` counts where the job gives no number.
pub fn write(job: &Job, processes: Option<u64>) -> (String, Vec<String>) {
    let shown = |path: &Option<Template>| path.as_ref().map(Template::shown);
    let script = job
        .script
        .iter()
        .flat_map(|script| ["/bin/bash".into(), "-c".into(), script.clone()]);
    let mut words = job.commands[0]
        .iter()
        .flatten()
        .map(Template::shown)
        .chain(script);
    let resources = resources(job, processes);
    let is_parallel =
        job.script.is_none() && job.geometry.components[0].processes.fixed() != Some(1);
    let launcher = match job.launcher {
        _ if job.script.is_some() => None,
        Some(Launcher::Direct) => Some("multiple"),
        Some(Launcher::Srun) => Some("srun"),
        other => (is_parallel || other.is_some()).then_some("mpirun"),
    };
    let environment = job
        .environment
        .iter()
        .fold(Table::default(), |all, (name, value)| {
            all.with(name, value.shown())
        });
    let spec = Table::default()
        .with_some("executable", words.next())
        .with_some(
            "arguments",
            Some(words.collect::<Vec<_>>()).filter(|rest| !rest.is_empty()),
        )
        .with_some("directory", shown(&job.directory))
        .with_some(
            "name",
            job.draft
                .table
                .has(Key::Name.name())
                .then(|| job.name.clone()),
        )
        .with_some(
            "environment",
            Some(environment).filter(|all| !all.is_empty()),
        )
        .with_some("stdin_path", shown(&job.stdin))
        .with_some("stdout_path", shown(&job.stdout))
        .with_some("stderr_path", shown(&job.stderr))
        .with("resources", resources)
        .with("attributes", attributes(job))
        .with_some("launcher", launcher.map(Item::from));
    let table = canonical(&job.draft.table);
    let lost = differing_keys(
        &table,
        &canonical(&super::read(&spec, &mut Diagnostics::default()).table),
    );
    (
        format!("{:#}\n", serde_json::json!(spec)),
        lost.into_iter().filter(|key| table.has(key)).collect(),
    )
}
