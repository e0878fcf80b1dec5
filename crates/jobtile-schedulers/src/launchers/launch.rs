//! The command line and host file with which each launcher starts the ranks of a plan, unbound.

use jobtile_core::place::Plan;

use super::{FLUX_UNBOUND, LauncherVersion, busy_nodes, busy_runs, equal_blocks, flux_resources};
use crate::command::CommandLine;

/// Linux takes no argument above 128 KiB.
const LONGEST_HOST_LIST: usize = 120_000;

/// One launch of the shim on every rank of a plan.
pub struct LaunchCommand<'a> {
    pub dialect: LauncherVersion,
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
    /// The user's further arguments for the launcher.
    pub extra: &'a [String],
    /// The command that each rank runs.
    pub shim: &'a [String],
}

impl LaunchCommand<'_> {
    /// Returns the host of each rank, as the host's position in the plan.
    fn nodes(&self) -> Vec<usize> {
        let mut nodes = Vec::new();
        for rank_range in self.plan.numbering().rank_ranges() {
            let node = rank_range.location.node as usize;
            nodes.extend(std::iter::repeat_n(node, rank_range.count as usize));
        }
        nodes
    }

    /// Hydra takes each run of equal lines for a node of its own, so a host that recurs is split in two.
    fn hosts_recur(&self) -> bool {
        let runs_of_lines = self.nodes().chunk_by(PartialEq::eq).count() as u64;
        runs_of_lines > busy_nodes(self.plan)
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
        self.dialect == LauncherVersion::Hydra { has_rankmap: false }
            && self.hosts_recur()
            && !self.is_round_robin()
    }

    /// Returns the text of the launcher's host file.
    pub fn host_lines(&self) -> String {
        // Hydra must resolve the name, which a laptop's own may not allow; Open MPI knows a host only by its own.
        let uses_localhost = self.is_local
            && matches!(
                self.dialect,
                LauncherVersion::Hydra { .. } | LauncherVersion::Intel
            );
        let mut hosts: Vec<String> = self.plan.hosts().iter().collect();
        if uses_localhost {
            hosts.fill("localhost".into());
        }
        let mut nodes = self.nodes();
        if matches!(self.dialect, LauncherVersion::Hydra { .. }) && self.is_round_robin() {
            nodes.truncate(hosts.len());
        }
        if self.dialect == LauncherVersion::Pals {
            nodes.dedup();
        }
        let mut text = String::new();
        for node in nodes {
            text.push_str(&hosts[node]);
            text.push('\n');
        }
        text
    }

    fn with_remote_shell(&self, line: CommandLine) -> CommandLine {
        let Some(shell) = self.remote_shell else {
            return line;
        };
        match self.dialect {
            LauncherVersion::OpenMpi { major: 5.. } => line
                .args(["--prtemca", "plm_ssh_agent", shell])
                .args(["--prtemca", "plm_ssh_no_tree_spawn", "1"]),
            LauncherVersion::OpenMpi { .. } => line.args(["--mca", "plm_rsh_agent", shell]).args([
                "--mca",
                "plm_rsh_no_tree_spawn",
                "1",
            ]),
            LauncherVersion::Hydra { .. } => {
                line.args(["-launcher", "rsh", "-launcher-exec", shell])
            }
            LauncherVersion::Intel => line.args(["-bootstrap", "rsh", "-bootstrap-exec", shell]),
            LauncherVersion::Pals | LauncherVersion::Srun { .. } | LauncherVersion::Flux => line,
        }
    }

    /// Returns the launcher's command line, or `None` if the launcher cannot put the ranks in this order.
    pub fn command(&self) -> Option<CommandLine> {
        let start = self.with_remote_shell(CommandLine::new([self.program]));
        match self.dialect {
            LauncherVersion::OpenMpi { major } => Some(self.open_mpi(start, major)),
            LauncherVersion::Hydra { has_rankmap } => Some(self.hydra(start, has_rankmap)),
            LauncherVersion::Intel => Some(self.intel(start)),
            LauncherVersion::Pals => self.pals(start),
            LauncherVersion::Flux => Some(self.flux(start)),
            LauncherVersion::Srun { plugin } => Some(self.srun(start, plugin)),
        }
    }

    fn hydra(&self, start: CommandLine, has_rankmap: bool) -> CommandLine {
        let line = if has_rankmap && self.hosts_recur() && !self.is_round_robin() {
            let rank_map: Vec<String> = self.nodes().iter().map(usize::to_string).collect();
            let hosts: Vec<String> = self.plan.hosts().iter().collect();
            start.args(["-hosts", &hosts.join(","), "-rankmap", &rank_map.join(",")])
        } else {
            start.args(["-f", self.host_file])
        };
        self.with_blocks(line.args(["-bind-to", "none"]), &[])
    }

    fn intel(&self, start: CommandLine) -> CommandLine {
        let line = start
            .args(["-machinefile", self.host_file])
            .env("I_MPI_PIN", "off")
            .env("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT", "0");
        self.with_blocks(line, &[])
    }

    fn pals(&self, start: CommandLine) -> Option<CommandLine> {
        let ranks_per_node = equal_blocks(self.plan)?;
        let line = start
            .args(["--hostfile", self.host_file])
            .args(["--ppn", &ranks_per_node.to_string()])
            .args(["--cpu-bind", "none", "--no-transfer"]);
        Some(self.with_blocks(line, &[]))
    }

    fn flux(&self, start: CommandLine) -> CommandLine {
        let hosts: Vec<String> = busy_runs(self.plan)
            .map(|run| run.hosts.to_string())
            .collect();
        start
            .args(["run", &format!("--requires=host:{}", hosts.join(","))])
            .args(flux_resources(self.plan))
            .args([format!("--taskmap=hostfile:{}", self.host_file)])
            .args(FLUX_UNBOUND.split(' '))
            .args(self.extra)
            .args(self.shim)
    }

    fn srun(&self, start: CommandLine, plugin: Option<&str>) -> CommandLine {
        // From Slurm 23.11.4 on, srun refuses --nodes beside this distribution. The host file settles them.
        let mut line = start
            .args([format!("--ntasks={}", self.plan.processes())])
            .args(["--distribution=arbitrary", "--cpu-bind=none"])
            .args(["--overcommit", "--overlap", "--kill-on-bad-exit=1"])
            .env("SLURM_HOSTFILE", self.host_file);
        if let Some(name) = plugin {
            line = line.args([format!("--mpi={name}")]);
        }
        line.args(self.extra).args(self.shim)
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
        let (option, runtime) = if major >= 5 {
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
            .args([option, &format!("{runtime}_keep_fqdn_hostnames"), "1"]);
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
            let block_hosts: Vec<&str> = hosts.by_ref().take(size as usize).collect();
            host_lists.push(block_hosts.join(","));
        }
        self.with_blocks(line, &host_lists)
    }
}
