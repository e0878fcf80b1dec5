//! Hydra, the `mpiexec` of MPICH and MVAPICH.

use jobtile_core::job::Launcher;

use super::equal_ranks::Ranks;
use super::launch::{LaunchCommand, LauncherVersion, TableLaunch, busy_nodes, major_after};
use super::mpi::Mpi;
use super::{Behaviour, Driver};
use crate::command::CommandLine;

pub struct Hydra;

/// A plain round robin needs each host only once, as Hydra wraps round.
fn is_round_robin(launch: &LaunchCommand<'_>) -> bool {
    let count = launch.plan.nodes() as usize;
    launch
        .nodes()
        .iter()
        .enumerate()
        .all(|(rank, node)| *node == rank % count)
}

/// Hydra takes each run of equal lines in a host file for a node of its own, so a host that recurs is split in two.
fn needs_rank_map(launch: &LaunchCommand<'_>) -> bool {
    let runs_of_lines = launch.nodes().chunk_by(PartialEq::eq).count() as u64;
    runs_of_lines > busy_nodes(launch.plan) && !is_round_robin(launch)
}

fn has_rank_map(version: LauncherVersion) -> bool {
    version.is_at_least(5)
}

impl Driver for Hydra {
    fn behaviour(&self) -> Behaviour {
        Behaviour {
            mpi: Some(Mpi::Mpich),
            rank_variable: "PMI_RANK",
            forwards_usr1: true,
            overwrites_environment: true,
            has_fragile_proxies: true,
            needs_equal_blocks: false,
        }
    }

    fn identify(&self, text: &str) -> Option<LauncherVersion> {
        if !text.contains("HYDRA") {
            return None;
        }
        Some(LauncherVersion {
            major: major_after(text, "Version:"),
            ..LauncherVersion::of(Launcher::Hydra)
        })
    }

    fn host_lines(&self, launch: &LaunchCommand<'_>) -> String {
        let mut nodes = launch.nodes();
        if is_round_robin(launch) {
            nodes.truncate(launch.plan.nodes() as usize);
        }
        launch.lines_for(&nodes, true)
    }

    fn command(&self, launch: &LaunchCommand<'_>) -> Result<CommandLine, &'static str> {
        let mut line = CommandLine::new([launch.program]);
        if let Some(shell) = launch.remote_shell {
            line = line.args(["-launcher", "rsh", "-launcher-exec", shell]);
        }
        if launch.is_local {
            // Amid the variables of a Slurm job it would ask srun for a node named `localhost`, and hang.
            line = line.env("HYDRA_LAUNCHER", "fork");
        }
        if has_rank_map(launch.version) && needs_rank_map(launch) {
            let rank_map: Vec<String> = launch.nodes().iter().map(usize::to_string).collect();
            let hosts: Vec<String> = launch.plan.hosts().iter().collect();
            line = line.args(["-hosts", &hosts.join(","), "-rankmap", &rank_map.join(",")]);
        } else {
            line = line.args(["-f", launch.host_file]);
        }
        Ok(launch.with_blocks(line.args(["-bind-to", "none"]), &[]))
    }

    fn splits_hosts(&self, launch: &LaunchCommand<'_>) -> bool {
        !has_rank_map(launch.version) && needs_rank_map(launch)
    }

    fn table_lines(&self, launch: &TableLaunch<'_>) -> Result<String, &'static str> {
        Ok(format!(
            "mpiexec.hydra -f \"$work/hosts\" -bind-to none {}",
            launch.program_blocks()
        ))
    }

    fn bound_lines(&self, ranks: &Ranks<'_>, slots: &str) -> Result<Vec<String>, &'static str> {
        let Ranks {
            processes,
            cores,
            command,
            ..
        } = *ranks;
        Ok(vec![
            ranks.write_hosts(slots),
            format!(
                "mpiexec.hydra -f \"$work/ranks\" -bind-to core:{cores} -n {processes} {command}"
            ),
        ])
    }

    fn unbound_line(&self, ranks: &Ranks<'_>) -> Result<String, &'static str> {
        Ok(format!(
            "mpiexec.hydra -f \"$work/ranks\" -bind-to none -n {} {}",
            ranks.processes, ranks.command
        ))
    }

    fn single_host_line(&self, ranks: &Ranks<'_>) -> Option<String> {
        Some(format!(
            "mpiexec.hydra -bind-to none -n {} {}",
            ranks.processes, ranks.command
        ))
    }
}
