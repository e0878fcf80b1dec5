//! Flux's `flux run`.

use jobtile_core::place::Plan;

use super::launch::{BIND_BY_TABLE, LaunchCommand, LauncherVersion, TableLaunch, busy_runs};
use super::{Behaviour, Driver};
use crate::command::CommandLine;

/// By default Flux binds each task, and kills the job 30 s after the first has ended.
const UNBOUND: &str =
    "-o cpu-affinity=off -o gpu-affinity=off -o exit-on-error -o exit-timeout=none";

pub struct FluxRun;

impl Driver for FluxRun {
    fn behaviour(&self) -> Behaviour {
        Behaviour {
            mpi: None,
            rank_variable: "FLUX_TASK_RANK",
            forwards_usr1: false,
            overwrites_environment: true,
            has_fragile_proxies: false,
            needs_equal_blocks: false,
        }
    }

    /// It is found through its scheduler, and never asked.
    fn identify(&self, _: &str) -> Option<LauncherVersion> {
        None
    }

    fn command(&self, launch: &LaunchCommand<'_>) -> Result<CommandLine, &'static str> {
        let hosts: Vec<String> = busy_runs(launch.plan)
            .map(|run| run.hosts.to_string())
            .collect();
        Ok(CommandLine::new([launch.program, "run"])
            .args([format!("--requires=host:{}", hosts.join(","))])
            .args(resources(launch.plan))
            .args([format!("--taskmap=hostfile:{}", launch.host_file)])
            .args(UNBOUND.split(' '))
            .args(launch.extra)
            .args(launch.shim))
    }

    fn table_lines(&self, launch: &TableLaunch<'_>) -> Result<String, &'static str> {
        Ok(format!(
            "flux run {} --taskmap=hostfile:\"$work/hosts\" \\\n    {UNBOUND} {}{BIND_BY_TABLE}",
            resources(launch.plan).join(" "),
            launch.extra
        ))
    }
}

/// Returns the options with which `flux run` asks for the plan's resources.
///
/// Flux must be asked for resources again, and sets aside as many slots on each node as the fullest needs.
fn resources(plan: &Plan) -> [String; 2] {
    let ranks = plan.processes();
    let nodes: u64 = busy_runs(plan).map(|run| run.hosts.len()).sum();
    let min_cores = busy_runs(plan)
        .map(|run| run.share.cores)
        .min()
        .unwrap_or(1);
    if ranks.div_ceil(nodes) <= min_cores.into() {
        [format!("--nodes={nodes}"), format!("--ntasks={ranks}")]
    } else if ranks.is_multiple_of(nodes) {
        [
            format!("--nodes={nodes}"),
            format!("--tasks-per-node={}", ranks / nodes),
        ]
    } else {
        let width = (1..=min_cores)
            .rfind(|width| tasks_that_fit(plan, *width) >= ranks)
            .unwrap_or(1);
        [
            format!("--ntasks={ranks}"),
            format!("--cores-per-task={width}"),
        ]
    }
}

/// Counts the tasks of `width` cores that the plan's nodes hold.
fn tasks_that_fit(plan: &Plan, width: u32) -> u64 {
    busy_runs(plan)
        .map(|run| run.hosts.len() * u64::from(run.share.cores / width))
        .sum()
}
