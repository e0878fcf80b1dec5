//! Slurm's `srun`.

use super::launch::{BIND_BY_TABLE, LaunchCommand, LauncherVersion, TableLaunch};
use super::mpi::Mpi;
use super::srun_plugins::Plugin;
use super::{Behaviour, Driver};
use crate::capabilities::Capabilities;
use crate::command::{CommandLine, export_default};

/// Slurm's own launcher.
pub(crate) struct Srun;

impl Driver for Srun {
    fn behaviour(&self) -> Behaviour {
        Behaviour {
            mpi: None,
            rank_variable: "SLURM_PROCID",
            forwards_usr1: true,
            overwrites_environment: false,
            has_fragile_proxies: false,
            needs_equal_blocks: false,
        }
    }

    /// It is found through its scheduler, and never asked.
    fn identify(&self, _: &str) -> Option<LauncherVersion> {
        None
    }

    fn command(&self, launch: &LaunchCommand<'_>) -> Result<CommandLine, &'static str> {
        // From Slurm 23.11.4 on, srun refuses --nodes beside this distribution. The host file settles them.
        let mut line = CommandLine::new([launch.program])
            .args([format!("--ntasks={}", launch.plan.processes())])
            .args(["--distribution=arbitrary", "--cpu-bind=none"])
            .args(["--overcommit", "--overlap", "--kill-on-bad-exit=1"])
            .env("SLURM_HOSTFILE", launch.host_file);
        if let Some(name) = launch.version.plugin {
            line = line.args([format!("--mpi={name}")]);
        }
        Ok(line.args(launch.extra).args(launch.shim))
    }

    fn default_variable(&self, _: &Capabilities) -> Option<(&'static str, &'static str)> {
        Some(RING_FENCE)
    }

    fn table_lines(&self, launch: &TableLaunch<'_>) -> Result<String, &'static str> {
        let barrier = match before_srun(launch.mpi) {
            Some(line) if launch.plan.nodes() > 1 => line + "\n",
            _ => String::new(),
        };
        let plugin = match plugin_in_script(launch.plugin, true) {
            Some(option) => option + " ",
            None => String::new(),
        };
        let processes = launch.plan.processes();
        let extra = launch.extra;
        Ok(format!(
            "{barrier}unset SLURM_NTASKS_PER_NODE SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK\n\
             SLURM_HOSTFILE=\"$work/hosts\" srun --ntasks={processes} --distribution=arbitrary --overcommit \\\n    \
             --cpu-bind=none --kill-on-bad-exit=1 {plugin}{extra}{BIND_BY_TABLE}"
        ))
    }
}

/// In a job with fewer hosts than `TreeWidth`, Slurm's usual PMIx barrier waits only for the ranks of one host. Open MPI
/// then sends to ranks that are still in `MPI_Init`, which crash.
pub const RING_FENCE: (&str, &str) = ("SLURM_PMIX_FENCE", "ring");

/// Returns the line that a script needs before `srun` starts a program of this MPI on several hosts.
pub(crate) fn before_srun(mpi: Option<Mpi>) -> Option<String> {
    if mpi != Some(Mpi::OpenMpi) {
        return None;
    }
    let (name, value) = RING_FENCE;
    Some(export_default(name, value) + " # Slurm's usual barrier may not wait for other hosts.")
}

/// Returns the `--mpi` option of `srun` for a script. In a Bourne shell it leaves the user's own choice of plugin in force.
pub(crate) fn plugin_in_script(plugin: Plugin, is_bourne: bool) -> Option<String> {
    let name = plugin.name()?;
    Some(if is_bourne {
        format!("--mpi=\"${{SLURM_MPI_TYPE:-{name}}}\"")
    } else {
        format!("--mpi={name}")
    })
}
