//! MPI launchers: which one a program needs, and the command line that puts rank R on host H, unbound.

use jobtile_core::job::Launcher;
use jobtile_core::place::Plan;

use crate::command::CommandLine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    OpenMpi,
    /// MPICH and those that share its interface, such as MVAPICH and Intel MPI.
    Mpich,
}

impl Mpi {
    /// From the name of a shared library. The two families' major versions have never met.
    pub fn of_library(name: &str) -> Option<Self> {
        let (stem, version) = name.split_once(".so")?;
        match (stem, version.split('.').nth(1).and_then(|major| major.parse::<u32>().ok())) {
            ("libmpi_mpifh" | "libmpi_usempif08" | "libmpi_usempi_ignore_tkr" | "libopen-pal", _) => {
                Some(Self::OpenMpi)
            }
            ("libmpifort" | "libmpicxx", _) => Some(Self::Mpich),
            ("libmpi", Some(20..)) => Some(Self::OpenMpi),
            ("libmpi", Some(12)) => Some(Self::Mpich),
            _ => stem.starts_with("libmpich").then_some(Self::Mpich),
        }
    }

    pub fn of_launcher(launcher: Launcher) -> Option<Self> {
        match launcher {
            Launcher::Openmpi => Some(Self::OpenMpi),
            Launcher::Hydra => Some(Self::Mpich),
            Launcher::Mpi | Launcher::Direct | Launcher::Srun => None,
        }
    }

    pub fn title(self) -> &'static str {
        if self == Self::OpenMpi { "Open MPI" } else { "MPICH" }
    }

    /// The names under which its launcher is installed.
    pub fn programs(self) -> [&'static str; 3] {
        match self {
            Self::OpenMpi => ["mpirun.openmpi", "mpirun", "mpiexec"],
            Self::Mpich => ["mpiexec.hydra", "mpiexec", "mpirun"],
        }
    }

    /// What `srun --mpi` must be for its programs to find each other.
    pub fn srun_plugin(self) -> &'static str {
        if self == Self::OpenMpi { "pmix" } else { "pmi2" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    OpenMpi { major: u32 },
    Hydra { has_rankmap: bool },
    Intel,
    Srun { mpi: Option<Mpi> },
}

impl Dialect {
    /// From what a launcher prints for `--version`.
    pub fn of_version(text: &str) -> Option<Self> {
        let major = |marker: &str| text.split_once(marker)?.1.trim_start().split('.').next()?.parse::<u32>().ok();
        if text.contains("Intel(R) MPI") {
            Some(Self::Intel)
        } else if text.contains("HYDRA") {
            Some(Self::Hydra { has_rankmap: major("Version:").is_some_and(|major| major >= 5) })
        } else {
            major("(Open MPI)").or_else(|| major("(OpenRTE)")).map(|major| Self::OpenMpi { major })
        }
    }

    pub fn mpi(self) -> Option<Mpi> {
        match self {
            Self::OpenMpi { .. } => Some(Mpi::OpenMpi),
            Self::Hydra { .. } | Self::Intel => Some(Mpi::Mpich),
            Self::Srun { mpi } => mpi,
        }
    }

    /// A rank may inherit stale variables of other launchers, so the shim is told which one to read.
    pub fn rank_variable(self) -> &'static str {
        match self {
            Self::OpenMpi { .. } => "OMPI_COMM_WORLD_RANK",
            Self::Hydra { .. } | Self::Intel => "PMI_RANK",
            Self::Srun { .. } => "SLURM_PROCID",
        }
    }
}

/// One launch of the shim on every rank of a plan.
pub struct Launch<'a> {
    pub dialect: Dialect,
    pub program: &'a str,
    pub plan: &'a Plan,
    /// The path at which [`Self::host_lines`] will be stored.
    pub host_file: &'a str,
    /// All ranks are on the machine that launches them, outside any batch job.
    pub is_local: bool,
    pub extra: &'a [String],
    pub shim: &'a [String],
}

impl Launch<'_> {
    /// The host of each rank, by its position in the plan.
    fn nodes(&self) -> Vec<usize> {
        let numbering = self.plan.numbering();
        numbering
            .stretches()
            .flat_map(|stretch| std::iter::repeat_n(stretch.seat.node as usize, stretch.count as usize))
            .collect()
    }

    /// Hydra takes each run of equal lines for a node of its own, so a host that recurs is split in two.
    fn hosts_recur(&self) -> bool {
        self.nodes().chunk_by(PartialEq::eq).count() as u64 > self.plan.sum(|run| (run.share.processes() > 0).into())
    }

    /// A plain round robin needs each host only once, as Hydra wraps round.
    fn is_round_robin(&self) -> bool {
        self.nodes().iter().enumerate().all(|(rank, node)| *node == rank % self.plan.nodes() as usize)
    }

    /// Whether ranks of one host will not know that they share it.
    pub fn splits_hosts(&self) -> bool {
        self.dialect == Dialect::Hydra { has_rankmap: false } && self.hosts_recur() && !self.is_round_robin()
    }

    pub fn host_lines(&self) -> String {
        // Hydra must resolve the name, which a laptop's own may not allow; Open MPI knows a host only by its own.
        let is_nameless = self.is_local && self.dialect.mpi() == Some(Mpi::Mpich);
        let hosts: Vec<String> =
            self.plan.hosts().iter().map(|host| if is_nameless { "localhost".into() } else { host }).collect();
        let mut nodes = self.nodes();
        if matches!(self.dialect, Dialect::Hydra { .. }) && self.is_round_robin() {
            nodes.truncate(hosts.len());
        }
        nodes.iter().flat_map(|node| [&hosts[*node], "\n"]).collect()
    }

    pub fn command(&self) -> CommandLine {
        let start = CommandLine::new([self.program]);
        let line = match self.dialect {
            Dialect::OpenMpi { major } => {
                let (option, names) = if major >= 5 { ("--prtemca", "prte") } else { ("--mca", "orte") };
                start
                    .args([
                        "--map-by",
                        "seq",
                        "--default-hostfile",
                        self.host_file,
                        "--bind-to",
                        "none",
                        "--oversubscribe",
                    ])
                    .args([option, &format!("{names}_keep_fqdn_hostnames"), "1", "--allow-run-as-root"])
            }
            Dialect::Hydra { has_rankmap: true } if self.hosts_recur() && !self.is_round_robin() => {
                let map: Vec<String> = self.nodes().iter().map(usize::to_string).collect();
                let hosts = self.plan.hosts().iter().collect::<Vec<_>>().join(",");
                start.args(["-hosts", &hosts, "-rankmap", &map.join(","), "-bind-to", "none"])
            }
            Dialect::Hydra { .. } => start.args(["-f", self.host_file, "-bind-to", "none"]),
            Dialect::Intel => start
                .args(["-machinefile", self.host_file])
                .env("I_MPI_PIN", "off")
                .env("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT", "0"),
            Dialect::Srun { mpi } => {
                let nodes = self.plan.sum(|run| (run.share.processes() > 0).into());
                return start
                    .args([format!("--ntasks={}", self.plan.processes()), format!("--nodes={nodes}")])
                    .args([
                        "--distribution=arbitrary",
                        "--cpu-bind=none",
                        "--overcommit",
                        "--overlap",
                        "--kill-on-bad-exit=1",
                    ])
                    .args(mpi.map(|mpi| format!("--mpi={}", mpi.srun_plugin())))
                    .env("SLURM_HOSTFILE", self.host_file)
                    .args(self.extra)
                    .args(self.shim);
            }
        };
        // A block for each component gives each its own MPI_APPNUM.
        let numbering = self.plan.numbering();
        (0..self.plan.components.len()).fold(line.args(self.extra), |line, component| {
            let count = numbering.processes_of(component).to_string();
            line.args((component > 0).then_some(":")).args(["-n", &count]).args(self.shim)
        })
    }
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
            ("libmpfr.so.6", None),
        ] {
            assert_eq!(Mpi::of_library(name), mpi, "{name}");
        }
    }

    #[test]
    fn launchers_tell_their_dialect() {
        for (text, dialect) in [
            ("mpirun (Open MPI) 5.0.11\n", Some(Dialect::OpenMpi { major: 5 })),
            ("mpiexec (OpenRTE) 4.1.4\n", Some(Dialect::OpenMpi { major: 4 })),
            ("HYDRA build details:\n    Version:    4.0.2\n", Some(Dialect::Hydra { has_rankmap: false })),
            ("Intel(R) MPI Library for Linux* OS, Version 2021.17", Some(Dialect::Intel)),
            ("usage: mpirun", None),
        ] {
            assert_eq!(Dialect::of_version(text), dialect, "{text}");
        }
    }
}
