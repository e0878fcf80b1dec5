//! What a launcher is asked to start, and the pieces of command lines that several launchers share.

use jobtile_core::job::Launcher;
use jobtile_core::place::{NodeRun, Plan};

use super::mpi::Mpi;
use super::srun_plugins::Plugin;
use crate::command::CommandLine;

/// A launcher, with what must be known of its installation to write its command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LauncherVersion {
    /// Which launcher it is.
    pub launcher: Launcher,
    /// The first number of its version, if that is known and matters.
    pub major: Option<u32>,
    /// The plugin through which it lets ranks find each other, where its default does not suit the program.
    pub plugin: Option<&'static str>,
}

impl LauncherVersion {
    /// A launcher of which nothing more is known.
    pub fn of(launcher: Launcher) -> Self {
        Self {
            launcher,
            major: None,
            plugin: None,
        }
    }

    /// Whether it is at least of this version. One whose version is unknown is taken to be current.
    pub(super) fn is_at_least(self, major: u32) -> bool {
        self.major.is_none_or(|known| known >= major)
    }
}

/// Reads the major number of the version that follows `marker`.
pub(super) fn major_after(text: &str, marker: &str) -> Option<u32> {
    let (_, version) = text.split_once(marker)?;
    version.trim_start().split('.').next()?.parse().ok()
}

/// Returns the runs of a plan whose nodes have at least one rank.
pub(super) fn busy_runs(plan: &Plan) -> impl Iterator<Item = &NodeRun> {
    plan.runs.iter().filter(|run| run.share.processes() > 0)
}

/// Counts the nodes of a plan that have at least one rank.
pub(super) fn busy_nodes(plan: &Plan) -> u64 {
    busy_runs(plan).map(|run| run.hosts.len()).sum()
}

/// One launch of the shim on every rank of a plan.
pub struct LaunchCommand<'a> {
    /// The launcher that is installed.
    pub version: LauncherVersion,
    /// The path of its program.
    pub program: &'a str,
    /// Where the ranks go.
    pub plan: &'a Plan,
    /// The path at which the launcher's host file will be stored.
    pub host_file: &'a str,
    /// All ranks are on the machine that launches them, and no scheduler has a part in that.
    pub is_local: bool,
    /// The name by which the machine that launches the ranks knows itself.
    pub this_host: &'a str,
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
    pub(super) fn nodes(&self) -> Vec<usize> {
        let mut nodes = Vec::new();
        for range in self.plan.numbering().rank_ranges() {
            nodes.extend(std::iter::repeat_n(
                range.location.node as usize,
                range.count as usize,
            ));
        }
        nodes
    }

    /// Returns a line with the name of each of `nodes`. A launcher that `resolves_names` gets `localhost` outside a batch
    /// job, since a workstation's own name may not resolve. Others know a host only by its own name.
    pub(super) fn lines_for(&self, nodes: &[usize], resolves_names: bool) -> String {
        let mut hosts: Vec<String> = self.plan.hosts().iter().collect();
        if resolves_names && self.is_local {
            hosts.fill("localhost".into());
        }
        let mut text = String::new();
        for node in nodes {
            text.push_str(&hosts[*node]);
            text.push('\n');
        }
        text
    }

    /// The ranks of each program block. A block for each component gives each its own `MPI_APPNUM`.
    pub(super) fn block_sizes(&self) -> Vec<u64> {
        if self.is_one_block {
            return vec![self.plan.processes()];
        }
        let numbering = self.plan.numbering();
        (0..self.plan.components.len())
            .map(|component| numbering.processes_of(component))
            .collect()
    }

    /// Ends an `mpiexec` line with the user's arguments and the blocks. `host_lists` is empty, or has the hosts of each
    /// block's ranks.
    pub(super) fn with_blocks(&self, start: CommandLine, host_lists: &[String]) -> CommandLine {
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
}

/// The command with which each rank of a table finds its row, binds itself and starts its program.
pub(super) const BIND_BY_TABLE: &str = "bash \"$work/bind\" \"$work\"";

/// The launch of a script whose ranks are listed in `$work/ranks`, and their hosts in `$work/hosts`.
pub struct TableLaunch<'a> {
    /// Where the ranks go.
    pub plan: &'a Plan,
    /// The family of the program's MPI, if it is known.
    pub mpi: Option<Mpi>,
    /// The plugin that `srun` must use.
    pub plugin: Plugin,
    /// Open MPI's options for the variables that the script sets.
    pub exported: &'a str,
    /// The launcher's further arguments, each with a space after it.
    pub extra: &'a str,
}

impl TableLaunch<'_> {
    /// Writes the end of an `mpiexec` line: the user's arguments, and a block of ranks for each component.
    pub(super) fn program_blocks(&self) -> String {
        let numbering = self.plan.numbering();
        let mut blocks = Vec::new();
        for component in 0..self.plan.components.len() {
            blocks.push(format!(
                "-n {} {BIND_BY_TABLE}",
                numbering.processes_of(component)
            ));
        }
        format!("{}\\\n    {}", self.extra, blocks.join(" : \\\n    "))
    }
}
