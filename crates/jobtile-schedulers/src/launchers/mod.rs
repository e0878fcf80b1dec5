//! MPI launchers: which one a program needs, and the command line that puts rank R on host H, unbound.

pub mod equal_ranks;
mod launch;
pub mod srun_plugins;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::job::Launcher;
use jobtile_core::place::{NodeRun, Plan};

pub use self::launch::LaunchCommand;
use self::srun_plugins::Plugin;
use crate::command::export_default;

/// The reason why PALS cannot start a plan for which [`equal_blocks`] finds nothing.
pub const UNEQUAL_BLOCKS: &str =
    "PALS starts consecutive ranks in equal numbers on each node, and the plan has others";

/// By default Flux binds each task, and kills the job 30 s after the first has ended.
pub const FLUX_UNBOUND: &str =
    "-o cpu-affinity=off -o gpu-affinity=off -o exit-on-error -o exit-timeout=none";

/// The library of MPI 5's standard interface. Either family may have one, so its name alone does not tell which.
pub const STANDARD_ABI_LIBRARY: &str = "libmpi_abi.so";

/// A family of MPI libraries whose programs the same launchers can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    /// Open MPI, and IBM's Spectrum MPI, which is made from it.
    OpenMpi,
    /// MPICH and those that share its interface, such as MVAPICH and Intel MPI.
    Mpich,
    /// Cray MPICH, which has no launcher but the site's.
    Cray,
}

impl Mpi {
    /// Tells the family from the name of a shared library. The families have never used the same major version.
    pub fn of_library(name: &str) -> Option<Self> {
        let (stem, version) = name.split_once(".so")?;
        let major = version
            .split('.')
            .nth(1)
            .and_then(|major| major.parse::<u32>().ok());
        match stem {
            "libmpi_mpifh"
            | "libmpi_usempif08"
            | "libmpi_usempi_ignore_tkr"
            | "libmpi_ibm"
            | "libopen-pal" => Some(Self::OpenMpi),
            "libmpifort" | "libmpicxx" => Some(Self::Mpich),
            "libmpi" => match major {
                Some(20..) => Some(Self::OpenMpi),
                Some(12) => Some(Self::Mpich),
                _ => None,
            },
            stem if is_cray_library(stem) => Some(Self::Cray),
            stem if stem.starts_with("libmpich") => Some(Self::Mpich),
            _ => None,
        }
    }

    /// Returns the family that a launcher belongs to, if it belongs to one.
    pub fn of_launcher(launcher: Launcher) -> Option<Self> {
        match launcher {
            Launcher::Openmpi => Some(Self::OpenMpi),
            Launcher::Hydra | Launcher::Intel => Some(Self::Mpich),
            Launcher::Pals => Some(Self::Cray),
            Launcher::Mpi | Launcher::Direct | Launcher::Srun | Launcher::Flux => None,
        }
    }

    /// Returns the family's name as messages spell it.
    pub fn title(self) -> &'static str {
        match self {
            Self::OpenMpi => "Open MPI",
            Self::Mpich => "MPICH",
            Self::Cray => "Cray MPICH",
        }
    }

    /// The names under which the family's launcher is installed.
    pub fn programs(self) -> &'static [&'static str] {
        match self {
            Self::OpenMpi => &["mpirun.openmpi", "mpirun", "mpiexec"],
            Self::Mpich => &["mpiexec.hydra", "mpiexec", "mpirun"],
            Self::Cray => &["mpiexec"],
        }
    }

    /// Whether the launcher of this MPI can start a program of the other. PALS speaks to any MPICH.
    pub fn starts(self, program: Self) -> bool {
        self == program || (self == Self::Cray && program == Self::Mpich)
    }
}

/// Cray names its MPI library after the compiler, as in `libmpi_gnu_123`.
fn is_cray_library(stem: &str) -> bool {
    const COMPILERS: [&str; 6] = ["gnu", "cray", "intel", "nvidia", "amd", "aocc"];
    let Some(suffix) = stem.strip_prefix("libmpi_") else {
        return false;
    };
    COMPILERS
        .iter()
        .any(|compiler| suffix.starts_with(compiler))
}

/// A launcher, with what must be known of its version to write its command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LauncherVersion {
    OpenMpi {
        major: u32,
    },
    Hydra {
        has_rankmap: bool,
    },
    Intel,
    Pals,
    /// `plugin` is the value for `--mpi`, where Slurm's default does not suit the program.
    Srun {
        plugin: Option<&'static str>,
    },
    Flux,
}

impl LauncherVersion {
    /// Tells the dialect from what a launcher prints for `--version`.
    pub fn of_version(text: &str) -> Option<Self> {
        if text.contains("Intel(R) MPI") {
            Some(Self::Intel)
        } else if text.starts_with("mpiexec version") {
            Some(Self::Pals)
        } else if text.contains("HYDRA") {
            let has_rankmap = major_after(text, "Version:").is_none_or(|major| major >= 5);
            Some(Self::Hydra { has_rankmap })
        } else if text.contains("Spectrum MPI") {
            Some(Self::OpenMpi { major: 4 })
        } else {
            let major =
                major_after(text, "(Open MPI)").or_else(|| major_after(text, "(OpenRTE)"))?;
            Some(Self::OpenMpi { major })
        }
    }

    /// Whether the launcher is known to pass SIGUSR1 on to every rank, and to live on.
    pub fn forwards_usr1(self) -> bool {
        !matches!(self, Self::Intel | Self::Pals | Self::Flux)
    }

    /// Returns the value of the `launcher` key that stands for this dialect.
    pub fn launcher(self) -> Launcher {
        match self {
            Self::OpenMpi { .. } => Launcher::Openmpi,
            Self::Hydra { .. } => Launcher::Hydra,
            Self::Intel => Launcher::Intel,
            Self::Pals => Launcher::Pals,
            Self::Srun { .. } => Launcher::Srun,
            Self::Flux => Launcher::Flux,
        }
    }
}

/// Reads the major number of the version that follows `marker`.
fn major_after(text: &str, marker: &str) -> Option<u32> {
    let (_, version) = text.split_once(marker)?;
    version.trim_start().split('.').next()?.parse().ok()
}

/// Returns the variable in which a launcher tells a process its rank.
///
/// A rank may inherit stale variables of other launchers, so it is told which one to read.
pub fn rank_variable(launcher: Launcher) -> &'static str {
    match launcher {
        Launcher::Mpi | Launcher::Direct | Launcher::Openmpi => "OMPI_COMM_WORLD_RANK",
        Launcher::Hydra | Launcher::Intel => "PMI_RANK",
        Launcher::Pals => "PALS_RANKID",
        Launcher::Srun => "SLURM_PROCID",
        Launcher::Flux => "FLUX_TASK_RANK",
    }
}

/// In a job with fewer hosts than `TreeWidth`, Slurm's usual PMIx barrier waits only for the ranks of one host. Open MPI
/// then sends to ranks that are still in `MPI_Init`, which crash.
pub const RING_FENCE: (&str, &str) = ("SLURM_PMIX_FENCE", "ring");

/// Returns the line that a script needs before `srun` starts a program of this MPI on several hosts.
pub fn before_srun(mpi: Option<Mpi>) -> Option<String> {
    if mpi != Some(Mpi::OpenMpi) {
        return None;
    }
    let (name, value) = RING_FENCE;
    Some(export_default(name, value) + " # Slurm's usual barrier may not wait for other hosts.")
}

/// Returns the `--mpi` option of `srun` for a script. In a Bourne shell it leaves the user's own choice of plugin in force.
pub fn plugin_in_script(plugin: Plugin, is_bourne: bool) -> Option<String> {
    let name = plugin.name()?;
    Some(if is_bourne {
        format!("--mpi=\"${{SLURM_MPI_TYPE:-{name}}}\"")
    } else {
        format!("--mpi={name}")
    })
}

/// The variable that tells Intel's launcher how to reach other hosts.
pub const INTEL_BOOTSTRAP: &str = "I_MPI_HYDRA_BOOTSTRAP";

/// Returns the value for [`INTEL_BOOTSTRAP`]. Intel's launcher uses ssh unless it is told the scheduler.
pub fn intel_bootstrap(scheduler: SchedulerName) -> Option<&'static str> {
    match scheduler {
        SchedulerName::Slurm | SchedulerName::Sge | SchedulerName::Pbs | SchedulerName::Lsf => {
            Some(scheduler.key())
        }
        _ => None,
    }
}

/// Returns the runs of a plan whose nodes have at least one rank.
fn busy_runs(plan: &Plan) -> impl Iterator<Item = &NodeRun> {
    plan.runs.iter().filter(|run| run.share.processes() > 0)
}

/// Counts the nodes of a plan that have at least one rank.
fn busy_nodes(plan: &Plan) -> u64 {
    plan.sum(|run| (run.share.processes() > 0).into())
}

/// Returns the ranks per node, if the plan is in equal blocks of consecutive ranks.
///
/// PALS is known to take no other order.
pub fn equal_blocks(plan: &Plan) -> Option<u32> {
    let ranks_per_node = busy_runs(plan).next()?.share.processes();
    if busy_nodes(plan) == 1 {
        return Some(ranks_per_node);
    }
    let block_size = u64::from(ranks_per_node);
    let mut first_rank = 0;
    for rank_range in plan.numbering().rank_ranges() {
        let next_rank = first_rank + u64::from(rank_range.count);
        let node = rank_range.location.node;
        if node != first_rank / block_size || node != (next_rank - 1) / block_size {
            return None;
        }
        first_rank = next_rank;
    }
    Some(ranks_per_node)
}

/// Returns the options with which `flux run` asks for the plan's resources.
///
/// Flux must be asked for resources again, and sets aside as many slots on each node as the fullest needs.
pub fn flux_resources(plan: &Plan) -> [String; 2] {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_tell_their_family() {
        for (name, mpi) in [
            ("libmpi.so.40", Some(Mpi::OpenMpi)),
            ("libmpi_mpifh.so.40", Some(Mpi::OpenMpi)),
            ("libmpi.so.12", Some(Mpi::Mpich)),
            ("libmpich.so.12", Some(Mpi::Mpich)),
            ("libmpi_gnu_123.so.12", Some(Mpi::Cray)),
            ("libmpfr.so.6", None),
        ] {
            assert_eq!(Mpi::of_library(name), mpi, "{name}");
        }
    }

    #[test]
    fn launchers_tell_their_dialect() {
        for (text, dialect) in [
            (
                "mpirun (Open MPI) 5.0.11\n",
                Some(LauncherVersion::OpenMpi { major: 5 }),
            ),
            (
                "mpiexec (OpenRTE) 4.1.4\n",
                Some(LauncherVersion::OpenMpi { major: 4 }),
            ),
            (
                "HYDRA build details:\n    Version:    4.0.2\n",
                Some(LauncherVersion::Hydra { has_rankmap: false }),
            ),
            (
                "Intel(R) MPI Library for Linux* OS, Version 2021.17",
                Some(LauncherVersion::Intel),
            ),
            (
                "mpiexec version 1.2.12 revision d3dd612f9372",
                Some(LauncherVersion::Pals),
            ),
            (
                "mpirun (IBM Spectrum MPI) 10.4.0.03rtm0",
                Some(LauncherVersion::OpenMpi { major: 4 }),
            ),
            ("usage: mpirun", None),
        ] {
            assert_eq!(LauncherVersion::of_version(text), dialect, "{text}");
        }
    }
}
