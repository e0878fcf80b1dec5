//! The `mpiexec` of Intel MPI, which is derived from Hydra.

use jobtile_core::job::Launcher;

use super::equal_ranks::Ranks;
use super::launch::{LaunchCommand, LauncherVersion, TableLaunch};
use super::mpi::Mpi;
use super::{Behaviour, Driver};
use crate::capabilities::Capabilities;
use crate::command::CommandLine;

/// Without these it binds each rank itself, and follows the scheduler's placement in place of the host file.
const UNBOUND: &str = "I_MPI_PIN=off I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=0";

pub struct Intel;

impl Driver for Intel {
    fn behaviour(&self) -> Behaviour {
        Behaviour {
            mpi: Some(Mpi::Mpich),
            rank_variable: "PMI_RANK",
            forwards_usr1: false,
            overwrites_environment: true,
            has_fragile_proxies: true,
            needs_equal_blocks: false,
        }
    }

    fn identify(&self, text: &str) -> Option<LauncherVersion> {
        text.contains("Intel(R) MPI")
            .then_some(LauncherVersion::of(Launcher::Intel))
    }

    fn host_lines(&self, launch: &LaunchCommand<'_>) -> String {
        launch.lines_for(&launch.nodes(), true)
    }

    fn command(&self, launch: &LaunchCommand<'_>) -> Result<CommandLine, &'static str> {
        let mut line = CommandLine::new([launch.program]);
        if let Some(shell) = launch.remote_shell {
            line = line.args(["-bootstrap", "rsh", "-bootstrap-exec", shell]);
        }
        line = line
            .args(["-machinefile", launch.host_file])
            .env("I_MPI_PIN", "off")
            .env("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT", "0");
        Ok(launch.with_blocks(line, &[]))
    }

    /// It reaches other hosts through ssh unless it is told the scheduler.
    fn default_variable(&self, scheduler: &Capabilities) -> Option<(&'static str, &'static str)> {
        Some(("I_MPI_HYDRA_BOOTSTRAP", scheduler.intel_bootstrap?))
    }

    fn table_lines(&self, launch: &TableLaunch<'_>) -> Result<String, &'static str> {
        Ok(format!(
            "{UNBOUND} mpiexec -machinefile \"$work/hosts\" {}",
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
        let hosts = ranks.write_hosts(slots);
        Ok(vec![
            format!(
                "{hosts}\nexport I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=0 I_MPI_PIN_CELL=core I_MPI_PIN_ORDER=compact"
            ),
            format!(
                "I_MPI_PIN_DOMAIN=$(({cores} * $(lscpu --parse=core | grep -cx 0))) \\\n    \
                 mpiexec -machinefile \"$work/ranks\" -n {processes} {command}"
            ),
        ])
    }

    fn unbound_line(&self, ranks: &Ranks<'_>) -> Result<String, &'static str> {
        Ok(format!(
            "{UNBOUND} mpiexec -machinefile \"$work/ranks\" -n {} {}",
            ranks.processes, ranks.command
        ))
    }

    fn single_host_line(&self, ranks: &Ranks<'_>) -> Option<String> {
        Some(format!(
            "I_MPI_PIN=off mpiexec -n {} {}",
            ranks.processes, ranks.command
        ))
    }
}
