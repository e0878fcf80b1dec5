//! MPI launchers: which one a program needs, and the lines with which each puts rank R on host H.
//!
//! Each launcher is one file that implements [`Driver`], and one arm of [`driver`].

pub mod equal_ranks;
mod flux;
mod hydra;
mod intel;
mod launch;
mod mpi;
mod openmpi;
mod pals;
pub mod srun;
pub mod srun_plugins;

use jobtile_core::job::Launcher;
use jobtile_core::place::Plan;

use self::equal_ranks::Ranks;
use crate::capabilities::Capabilities;
use crate::command::CommandLine;

pub use self::launch::{LaunchCommand, LauncherVersion, TableLaunch};
pub use self::mpi::{Mpi, STANDARD_ABI_LIBRARY};

/// The driver of a launcher. A job that names none in particular is written for Open MPI.
pub fn driver(launcher: Launcher) -> &'static dyn Driver {
    match launcher {
        Launcher::Mpi | Launcher::Direct | Launcher::Openmpi => &openmpi::OpenMpi,
        Launcher::Hydra => &hydra::Hydra,
        Launcher::Intel => &intel::Intel,
        Launcher::Pals => &pals::Pals,
        Launcher::Srun => &srun::Srun,
        Launcher::Flux => &flux::FluxRun,
    }
}

/// The family of MPIs that a launcher belongs to, if it belongs to one.
pub fn family(launcher: Launcher) -> Option<Mpi> {
    if matches!(launcher, Launcher::Mpi | Launcher::Direct) {
        return None;
    }
    driver(launcher).behaviour().mpi
}

/// Tells a launcher from what it prints for `--version`.
pub fn identify(text: &str) -> Option<LauncherVersion> {
    // A launcher that is derived from another comes later in the list, and may name that one too.
    Launcher::ALL
        .into_iter()
        .rev()
        .find_map(|(_, launcher)| driver(launcher).identify(text))
}

/// The facts in which launchers differ.
pub struct Behaviour {
    /// The family of MPIs that it belongs to. A scheduler's own launcher has none.
    pub mpi: Option<Mpi>,
    /// The variable in which it tells a process its rank. A rank may inherit stale ones of other launchers, so it is
    /// told which one to read.
    pub rank_variable: &'static str,
    /// It is known to pass SIGUSR1 on to every rank, and to live on.
    pub forwards_usr1: bool,
    /// It hands its whole environment to other hosts, over what the scheduler has set there.
    pub overwrites_environment: bool,
    /// It has a proxy on each host that dies of a signal which is meant as a notice.
    pub has_fragile_proxies: bool,
    /// It can start only consecutive ranks in equal numbers on each node.
    pub needs_equal_blocks: bool,
}

/// How one launcher is recognised and called. An error names what a script without jobtile cannot do with it.
pub trait Driver: Sync {
    /// The facts in which it differs from others.
    fn behaviour(&self) -> Behaviour;

    /// Its version, if `text` is what it prints for `--version`.
    fn identify(&self, text: &str) -> Option<LauncherVersion>;

    /// The text of the host file for [`Self::command`].
    fn host_lines(&self, launch: &LaunchCommand<'_>) -> String {
        launch.lines_for(&launch.nodes(), false)
    }

    /// The command that starts a shim for each rank of a plan, unbound. The error says why it cannot.
    fn command(&self, launch: &LaunchCommand<'_>) -> Result<CommandLine, &'static str>;

    /// Why it cannot start a plan at all, if that is so.
    fn obstacle(&self, _: &Plan) -> Option<&'static str> {
        None
    }

    /// Whether ranks of one host will not know that they share it.
    fn splits_hosts(&self, _: &LaunchCommand<'_>) -> bool {
        false
    }

    /// Whether this version sometimes fails before any rank has started, and then works when it is run again.
    fn starts_unreliably(&self, _: LauncherVersion) -> bool {
        false
    }

    /// A variable that it needs in a job of this scheduler, unless the user has set it.
    fn default_variable(&self, _: &Capabilities) -> Option<(&'static str, &'static str)> {
        None
    }

    /// The lines of a script that start the ranks of a table, each of which binds itself.
    fn table_lines(&self, launch: &TableLaunch<'_>) -> Result<String, &'static str>;

    /// The lines of a script that start and bind equal ranks, on hosts that the job has to itself. `slots` is a file of
    /// lines that begin with a host and its slots.
    fn bound_lines(&self, _: &Ranks<'_>, _slots: &str) -> Result<Vec<String>, &'static str> {
        Err("this `launcher`")
    }

    /// The line of a script that starts equal ranks unbound, on the hosts in `$work/ranks`.
    fn unbound_line(&self, _: &Ranks<'_>) -> Result<String, &'static str> {
        Err("this `launcher`")
    }

    /// The line of a script that starts equal ranks unbound, on the host that it runs on.
    fn single_host_line(&self, _: &Ranks<'_>) -> Option<String> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn launchers_tell_their_version() {
        for (text, expected) in [
            (
                "mpirun (Open MPI) 5.0.11\n",
                Some((Launcher::Openmpi, Some(5))),
            ),
            (
                "mpiexec (OpenRTE) 4.1.4\n",
                Some((Launcher::Openmpi, Some(4))),
            ),
            (
                "mpirun (IBM Spectrum MPI) 10.4.0.03rtm0",
                Some((Launcher::Openmpi, Some(4))),
            ),
            (
                "HYDRA build details:\n    Version:    4.0.2\n",
                Some((Launcher::Hydra, Some(4))),
            ),
            (
                "Intel(R) MPI Library for Linux* OS, Version 2021.17\nHYDRA",
                Some((Launcher::Intel, None)),
            ),
            (
                "mpiexec version 1.2.12 revision d3dd612f9372",
                Some((Launcher::Pals, None)),
            ),
            ("usage: mpirun", None),
        ] {
            let found = identify(text).map(|version| (version.launcher, version.major));
            assert_eq!(found, expected, "{text}");
        }
    }
}
