//! The `mpiexec` of PALS, the launcher of HPE Cray systems.

use jobtile_core::job::Launcher;
use jobtile_core::place::Plan;

use super::equal_ranks::Ranks;
use super::launch::{LaunchCommand, LauncherVersion, TableLaunch, busy_nodes, busy_runs};
use super::mpi::Mpi;
use super::{Behaviour, Driver};
use crate::command::CommandLine;

const UNEQUAL_BLOCKS: &str =
    "PALS starts consecutive ranks in equal numbers on each node, and the plan has others";
/// The options of PALS count hwthreads across the cores, so they cannot give a rank whole ones.
const WHOLE_CORES: &str = "whole cores under PALS";

pub struct Pals;

impl Driver for Pals {
    fn behaviour(&self) -> Behaviour {
        Behaviour {
            mpi: Some(Mpi::Cray),
            rank_variable: "PALS_RANKID",
            forwards_usr1: false,
            overwrites_environment: true,
            has_fragile_proxies: false,
            needs_equal_blocks: true,
        }
    }

    fn identify(&self, text: &str) -> Option<LauncherVersion> {
        text.starts_with("mpiexec version")
            .then_some(LauncherVersion::of(Launcher::Pals))
    }

    fn host_lines(&self, launch: &LaunchCommand<'_>) -> String {
        let mut nodes = launch.nodes();
        nodes.dedup();
        launch.lines_for(&nodes, false)
    }

    fn command(&self, launch: &LaunchCommand<'_>) -> Result<CommandLine, &'static str> {
        let ranks_per_node = equal_blocks(launch.plan).ok_or(UNEQUAL_BLOCKS)?;
        let line = CommandLine::new([launch.program, "--hostfile", launch.host_file])
            .args(["--ppn", &ranks_per_node.to_string()])
            .args(["--cpu-bind", "none", "--no-transfer"]);
        Ok(launch.with_blocks(line, &[]))
    }

    fn obstacle(&self, plan: &Plan) -> Option<&'static str> {
        equal_blocks(plan).is_none().then_some(UNEQUAL_BLOCKS)
    }

    fn table_lines(&self, launch: &TableLaunch<'_>) -> Result<String, &'static str> {
        let per_node = equal_blocks(launch.plan).ok_or("unequal blocks of ranks under PALS")?;
        Ok(format!(
            "uniq \"$work/hosts\" >\"$work/nodes\"\n\
             mpiexec --hostfile \"$work/nodes\" --ppn {per_node} --cpu-bind none --no-transfer {}",
            launch.program_blocks()
        ))
    }

    fn bound_lines(&self, _: &Ranks<'_>, _: &str) -> Result<Vec<String>, &'static str> {
        Err(WHOLE_CORES)
    }

    fn unbound_line(&self, _: &Ranks<'_>) -> Result<String, &'static str> {
        Err(WHOLE_CORES)
    }
}

/// Returns the ranks per node, if the plan is in equal blocks of consecutive ranks.
///
/// PALS is known to take no other order.
fn equal_blocks(plan: &Plan) -> Option<u32> {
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
