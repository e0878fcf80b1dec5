//! MPI launchers: which one a program needs, and the command line that puts rank R on host H, unbound.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::job::Launcher;
use jobtile_core::place::Plan;

use crate::command::{CommandLine, export_default};
use crate::scheduler::Plugin;

pub const UNEQUAL_BLOCKS: &str =
    "PALS starts consecutive ranks in equal numbers on each node, and the plan has others";

/// By default Flux binds each task, and kills the job 30 s after the first has ended.
pub const FLUX_UNBOUND: &str =
    "-o cpu-affinity=off -o gpu-affinity=off -o exit-on-error -o exit-timeout=none";

/// Linux takes no argument above 128 KiB.
const LONGEST_HOST_LIST: usize = 120_000;

/// The library of MPI 5's standard interface. Either family may have one, so its name alone does not tell which.
pub const STANDARD_ABI_LIBRARY: &str = "libmpi_abi.so";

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
    /// From the name of a shared library. The two families' major versions have never met.
    pub fn of_library(name: &str) -> Option<Self> {
        let (stem, version) = name.split_once(".so")?;
        match (
            stem,
            version
                .split('.')
                .nth(1)
                .and_then(|major| major.parse::<u32>().ok()),
        ) {
            (
                "libmpi_mpifh"
                | "libmpi_usempif08"
                | "libmpi_usempi_ignore_tkr"
                | "libmpi_ibm"
                | "libopen-pal",
                _,
            ) => Some(Self::OpenMpi),
            ("libmpifort" | "libmpicxx", _) => Some(Self::Mpich),
            _ if ["gnu", "cray", "intel", "nvidia", "amd", "aocc"]
                .iter()
                .any(|compiler| {
                    stem.strip_prefix("libmpi_")
                        .is_some_and(|rest| rest.starts_with(compiler))
                }) =>
            {
                Some(Self::Cray)
            }
            ("libmpi", Some(20..)) => Some(Self::OpenMpi),
            ("libmpi", Some(12)) => Some(Self::Mpich),
            _ => stem.starts_with("libmpich").then_some(Self::Mpich),
        }
    }

    pub fn of_launcher(launcher: Launcher) -> Option<Self> {
        match launcher {
            Launcher::Openmpi => Some(Self::OpenMpi),
            Launcher::Hydra | Launcher::Intel => Some(Self::Mpich),
            Launcher::Pals => Some(Self::Cray),
            Launcher::Mpi | Launcher::Direct | Launcher::Srun | Launcher::Flux => None,
        }
    }

    pub fn title(self) -> &'static str {
        ["Open MPI", "MPICH", "Cray MPICH"][self as usize]
    }

    /// The names under which its launcher is installed.
    pub fn programs(self) -> &'static [&'static str] {
        match self {
            Self::OpenMpi => &["mpirun.openmpi", "mpirun", "mpiexec"],
            Self::Mpich => &["mpiexec.hydra", "mpiexec", "mpirun"],
            Self::Cray => &["mpiexec"],
        }
    }

    /// Whether the launcher of this MPI can start a program of the other. PALS speaks to any MPICH.
    pub fn starts(self, program: Self) -> bool {
        self == program || (self, program) == (Self::Cray, Self::Mpich)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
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

impl Dialect {
    /// From what a launcher prints for `--version`.
    pub fn of_version(text: &str) -> Option<Self> {
        let major = |marker: &str| {
            text.split_once(marker)?
                .1
                .trim_start()
                .split('.')
                .next()?
                .parse::<u32>()
                .ok()
        };
        if text.contains("Intel(R) MPI") {
            Some(Self::Intel)
        } else if text.starts_with("mpiexec version") {
            Some(Self::Pals)
        } else if text.contains("HYDRA") {
            Some(Self::Hydra {
                has_rankmap: major("Version:").is_none_or(|major| major >= 5),
            })
        } else if text.contains("Spectrum MPI") {
            Some(Self::OpenMpi { major: 4 })
        } else {
            major("(Open MPI)")
                .or_else(|| major("(OpenRTE)"))
                .map(|major| Self::OpenMpi { major })
        }
    }

    /// Whether it is known to pass SIGUSR1 on to every rank, and to live on.
    pub fn forwards_usr1(self) -> bool {
        !matches!(self, Self::Intel | Self::Pals | Self::Flux)
    }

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

/// What a script must say before `srun` starts a program of this MPI on several hosts.
pub fn before_srun(mpi: Option<Mpi>) -> Option<String> {
    let (name, value) = RING_FENCE;
    (mpi == Some(Mpi::OpenMpi)).then(|| {
        export_default(name, value) + " # Slurm's usual barrier may not wait for other hosts."
    })
}

/// The option of `srun` in a script. In a Bourne shell it leaves the user's own choice of plugin in force.
pub fn plugin_in_script(plugin: Plugin, is_bourne: bool) -> Option<String> {
    let name = plugin.name()?;
    Some(if is_bourne {
        format!("--mpi=\"${{SLURM_MPI_TYPE:-{name}}}\"")
    } else {
        format!("--mpi={name}")
    })
}

pub const INTEL_BOOTSTRAP: &str = "I_MPI_HYDRA_BOOTSTRAP";

/// Intel's launcher takes ssh to other hosts unless it is told the scheduler.
pub fn intel_bootstrap(scheduler: SchedulerName) -> Option<&'static str> {
    matches!(
        scheduler,
        SchedulerName::Slurm | SchedulerName::Sge | SchedulerName::Pbs | SchedulerName::Lsf
    )
    .then(|| scheduler.key())
}

/// The ranks on each node, if the plan is in equal blocks of consecutive ranks. PALS is known to take no other order.
pub fn equal_blocks(plan: &Plan) -> Option<u32> {
    let busy: Vec<_> = plan
        .runs
        .iter()
        .filter(|run| run.share.processes() > 0)
        .collect();
    let (each, nodes) = (
        busy.first()?.share.processes(),
        plan.sum(|run| (run.share.processes() > 0).into()),
    );
    let is_in_blocks = plan
        .numbering()
        .stretches()
        .scan(0, |rank, stretch| {
            let first = std::mem::replace(rank, *rank + u64::from(stretch.count));
            Some(
                stretch.seat.node == first / u64::from(each)
                    && stretch.seat.node == (*rank - 1) / u64::from(each),
            )
        })
        .all(|is_right| is_right);
    (nodes == 1 || is_in_blocks).then_some(each)
}

/// Flux must be asked for resources again, and sets aside as many slots on each node as the fullest needs.
pub fn flux_resources(plan: &Plan) -> [String; 2] {
    let busy: Vec<_> = plan
        .runs
        .iter()
        .filter(|run| run.share.processes() > 0)
        .collect();
    let (ranks, nodes) = (
        plan.processes(),
        busy.iter().map(|run| run.hosts.len()).sum::<u64>(),
    );
    let room = |width: u32| {
        busy.iter()
            .map(|run| run.hosts.len() * u64::from(run.share.cores / width))
            .sum::<u64>()
    };
    let least = busy.iter().map(|run| run.share.cores).min().unwrap_or(1);
    if ranks.div_ceil(nodes) <= least.into() {
        [format!("--nodes={nodes}"), format!("--ntasks={ranks}")]
    } else if ranks.is_multiple_of(nodes) {
        [
            format!("--nodes={nodes}"),
            format!("--tasks-per-node={}", ranks / nodes),
        ]
    } else {
        let width = (1..=least)
            .rfind(|width| room(*width) >= ranks)
            .unwrap_or(1);
        [
            format!("--ntasks={ranks}"),
            format!("--cores-per-task={width}"),
        ]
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
    /// Stands in for ssh, where the launcher cannot reach the job's other hosts by itself.
    pub remote_shell: Option<&'a str>,
    /// All components are started as one program, and so share one `MPI_APPNUM`.
    pub is_one_block: bool,
    pub extra: &'a [String],
    pub shim: &'a [String],
}

impl Launch<'_> {
    /// The host of each rank, by its position in the plan.
    fn nodes(&self) -> Vec<usize> {
        let numbering = self.plan.numbering();
        numbering
            .stretches()
            .flat_map(|stretch| {
                std::iter::repeat_n(stretch.seat.node as usize, stretch.count as usize)
            })
            .collect()
    }

    /// Hydra takes each run of equal lines for a node of its own, so a host that recurs is split in two.
    fn hosts_recur(&self) -> bool {
        self.nodes().chunk_by(PartialEq::eq).count() as u64
            > self.plan.sum(|run| (run.share.processes() > 0).into())
    }

    /// A plain round robin needs each host only once, as Hydra wraps round.
    fn is_round_robin(&self) -> bool {
        self.nodes()
            .iter()
            .enumerate()
            .all(|(rank, node)| *node == rank % self.plan.nodes() as usize)
    }

    /// Whether ranks of one host will not know that they share it.
    pub fn splits_hosts(&self) -> bool {
        self.dialect == Dialect::Hydra { has_rankmap: false }
            && self.hosts_recur()
            && !self.is_round_robin()
    }

    pub fn host_lines(&self) -> String {
        // Hydra must resolve the name, which a laptop's own may not allow; Open MPI knows a host only by its own.
        let is_nameless =
            self.is_local && matches!(self.dialect, Dialect::Hydra { .. } | Dialect::Intel);
        let hosts: Vec<String> = self
            .plan
            .hosts()
            .iter()
            .map(|host| {
                if is_nameless {
                    "localhost".into()
                } else {
                    host
                }
            })
            .collect();
        let mut nodes = self.nodes();
        if matches!(self.dialect, Dialect::Hydra { .. }) && self.is_round_robin() {
            nodes.truncate(hosts.len());
        }
        if self.dialect == Dialect::Pals {
            nodes.dedup();
        }
        nodes
            .iter()
            .flat_map(|node| [&hosts[*node], "\n"])
            .collect()
    }

    fn with_remote_shell(&self, line: CommandLine) -> CommandLine {
        match (self.dialect, self.remote_shell) {
            (Dialect::OpenMpi { major: 5.. }, Some(shell)) => line.args([
                "--prtemca",
                "plm_ssh_agent",
                shell,
                "--prtemca",
                "plm_ssh_no_tree_spawn",
                "1",
            ]),
            (Dialect::OpenMpi { .. }, Some(shell)) => line.args([
                "--mca",
                "plm_rsh_agent",
                shell,
                "--mca",
                "plm_rsh_no_tree_spawn",
                "1",
            ]),
            (Dialect::Hydra { .. }, Some(shell)) => {
                line.args(["-launcher", "rsh", "-launcher-exec", shell])
            }
            (Dialect::Intel, Some(shell)) => {
                line.args(["-bootstrap", "rsh", "-bootstrap-exec", shell])
            }
            _ => line,
        }
    }

    /// Nothing if the launcher cannot put the ranks in this order.
    pub fn command(&self) -> Option<CommandLine> {
        let start = self.with_remote_shell(CommandLine::new([self.program]));
        let line = match self.dialect {
            Dialect::OpenMpi { major } => return Some(self.open_mpi(start, major)),
            Dialect::Hydra { has_rankmap: true }
                if self.hosts_recur() && !self.is_round_robin() =>
            {
                let map: Vec<String> = self.nodes().iter().map(usize::to_string).collect();
                let hosts = self.plan.hosts().iter().collect::<Vec<_>>().join(",");
                start.args([
                    "-hosts",
                    &hosts,
                    "-rankmap",
                    &map.join(","),
                    "-bind-to",
                    "none",
                ])
            }
            Dialect::Hydra { .. } => start.args(["-f", self.host_file, "-bind-to", "none"]),
            Dialect::Intel => start
                .args(["-machinefile", self.host_file])
                .env("I_MPI_PIN", "off")
                .env("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT", "0"),
            Dialect::Pals => start
                .args([
                    "--hostfile",
                    self.host_file,
                    "--ppn",
                    &equal_blocks(self.plan)?.to_string(),
                ])
                .args(["--cpu-bind", "none", "--no-transfer"]),
            Dialect::Flux => {
                let busy = self
                    .plan
                    .runs
                    .iter()
                    .filter(|run| run.share.processes() > 0)
                    .map(|run| run.hosts.to_string());
                let hosts = format!("--requires=host:{}", busy.collect::<Vec<_>>().join(","));
                let line = start
                    .args(["run", &hosts])
                    .args(flux_resources(self.plan))
                    .args([format!("--taskmap=hostfile:{}", self.host_file)]);
                return Some(
                    line.args(FLUX_UNBOUND.split(' '))
                        .args(self.extra)
                        .args(self.shim),
                );
            }
            Dialect::Srun { plugin } => {
                // From Slurm 23.11.4 on, srun refuses --nodes beside this distribution. The host file settles them.
                let line = start
                    .args([format!("--ntasks={}", self.plan.processes())])
                    .args(["--distribution=arbitrary", "--cpu-bind=none"])
                    .args(["--overcommit", "--overlap", "--kill-on-bad-exit=1"])
                    .args(plugin.map(|name| format!("--mpi={name}")))
                    .env("SLURM_HOSTFILE", self.host_file);
                return Some(line.args(self.extra).args(self.shim));
            }
        };
        Some(self.with_blocks(line, &[]))
    }

    /// The ranks of each program block. A block for each component gives each its own `MPI_APPNUM`.
    fn block_sizes(&self) -> Vec<u64> {
        if self.is_one_block {
            return vec![self.plan.processes()];
        }
        let numbering = self.plan.numbering();
        (0..self.plan.components.len())
            .map(|component| numbering.processes_of(component))
            .collect()
    }

    /// `host_lists` is empty, or has the hosts of each block's ranks.
    fn with_blocks(&self, start: CommandLine, host_lists: &[String]) -> CommandLine {
        let mut line = start.args(self.extra);
        for (block, size) in self.block_sizes().into_iter().enumerate() {
            if block > 0 {
                line = line.args([":"]);
            }
            if let Some(hosts) = host_lists.get(block) {
                line = line.args(["--host", hosts]);
            }
            line = line.args(["-n", &size.to_string()]).args(self.shim);
        }
        line
    }

    /// Every version takes `--hostfile` for one block. For several, Open MPI 5 aborts on that option, and before
    /// 5.0.10 finds no node with `--default-hostfile`, so there each block lists the hosts of its own ranks.
    fn open_mpi(&self, start: CommandLine, major: u32) -> CommandLine {
        let (option, names) = if major >= 5 {
            ("--prtemca", "prte")
        } else {
            ("--mca", "orte")
        };
        let line = start
            .args([
                "--map-by",
                "seq",
                "--bind-to",
                "none",
                "--oversubscribe",
                "--allow-run-as-root",
            ])
            .args([option, &format!("{names}_keep_fqdn_hostnames"), "1"]);
        let sizes = self.block_sizes();
        if sizes.len() == 1 {
            return self.with_blocks(line.args(["--hostfile", self.host_file]), &[]);
        }
        let host_lines = self.host_lines();
        if major < 5 || host_lines.len() > LONGEST_HOST_LIST {
            return self.with_blocks(line.args(["--default-hostfile", self.host_file]), &[]);
        }
        let mut hosts = host_lines.lines();
        let mut host_lists = Vec::new();
        for size in sizes {
            host_lists.push(
                hosts
                    .by_ref()
                    .take(size as usize)
                    .collect::<Vec<_>>()
                    .join(","),
            );
        }
        self.with_blocks(line, &host_lists)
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
                Some(Dialect::OpenMpi { major: 5 }),
            ),
            (
                "mpiexec (OpenRTE) 4.1.4\n",
                Some(Dialect::OpenMpi { major: 4 }),
            ),
            (
                "HYDRA build details:\n    Version:    4.0.2\n",
                Some(Dialect::Hydra { has_rankmap: false }),
            ),
            (
                "Intel(R) MPI Library for Linux* OS, Version 2021.17",
                Some(Dialect::Intel),
            ),
            (
                "mpiexec version 1.2.12 revision d3dd612f9372",
                Some(Dialect::Pals),
            ),
            (
                "mpirun (IBM Spectrum MPI) 10.4.0.03rtm0",
                Some(Dialect::OpenMpi { major: 4 }),
            ),
            ("usage: mpirun", None),
        ] {
            assert_eq!(Dialect::of_version(text), dialect, "{text}");
        }
    }
}
