//! Open MPI's `mpirun`, and that of IBM's Spectrum MPI, which is made from it.

use jobtile_core::job::Launcher;

use super::equal_ranks::Ranks;
use super::launch::{BIND_BY_TABLE, LaunchCommand, LauncherVersion, TableLaunch, major_after};
use super::mpi::Mpi;
use super::{Behaviour, Driver};
use crate::command::CommandLine;

/// Linux takes no argument above 128 KiB.
const LONGEST_HOST_LIST: usize = 120_000;

pub struct OpenMpi;

impl Driver for OpenMpi {
    fn behaviour(&self) -> Behaviour {
        Behaviour {
            mpi: Some(Mpi::OpenMpi),
            rank_variable: "OMPI_COMM_WORLD_RANK",
            forwards_usr1: true,
            overwrites_environment: false,
            has_fragile_proxies: false,
            needs_equal_blocks: false,
        }
    }

    fn identify(&self, text: &str) -> Option<LauncherVersion> {
        let major = if text.contains("Spectrum MPI") {
            4
        } else {
            major_after(text, "(Open MPI)").or_else(|| major_after(text, "(OpenRTE)"))?
        };
        Some(LauncherVersion {
            major: Some(major),
            ..LauncherVersion::of(Launcher::Openmpi)
        })
    }

    /// Open MPI 4 does not know its own host by the long name that PBS may give it. Open MPI 5 knows it by no other.
    fn host_lines(&self, launch: &LaunchCommand<'_>) -> String {
        let long_name_start = format!("{}.", launch.this_host);
        let mut text = String::new();
        for host in launch.lines_for(&launch.nodes(), false).lines() {
            let is_shortened = host.starts_with(&long_name_start) && !launch.version.is_at_least(5);
            text += if is_shortened { launch.this_host } else { host };
            text.push('\n');
        }
        text
    }

    /// Every version takes `--hostfile` for one block. For several, Open MPI 5 aborts on that option, and before
    /// 5.0.10 finds no node with `--default-hostfile`, so there each block lists the hosts of its own ranks.
    fn command(&self, launch: &LaunchCommand<'_>) -> Result<CommandLine, &'static str> {
        let has_prrte = launch.version.is_at_least(5);
        let (option, runtime, agent) = if has_prrte {
            ("--prtemca", "prte", "plm_ssh")
        } else {
            ("--mca", "orte", "plm_rsh")
        };
        let mut line = CommandLine::new([launch.program]);
        if let Some(shell) = launch.remote_shell {
            line = line.args([option, &format!("{agent}_agent"), shell]).args([
                option,
                &format!("{agent}_no_tree_spawn"),
                "1",
            ]);
            // A daemon that leaves its session is neither counted nor ended by the scheduler.
            line = line.args(["--leave-session-attached"]);
        }
        line = line
            .args(["--map-by", "seq", "--bind-to", "none"])
            .args(["--oversubscribe", "--allow-run-as-root"])
            .args([option, &format!("{runtime}_keep_fqdn_hostnames"), "1"]);
        // Open MPI 5 keeps an unfinished line back, and puts it before the next from any rank and stream. That would
        // move output into the errors. Only the first `--output` counts, so the job's own must be left to stand.
        if has_prrte && !launch.extra.iter().any(|word| word.contains("-output")) {
            line = line.args(["--output", ":raw"]);
        }

        let sizes = launch.block_sizes();
        if sizes.len() == 1 {
            return Ok(launch.with_blocks(line.args(["--hostfile", launch.host_file]), &[]));
        }
        let host_lines = self.host_lines(launch);
        if !has_prrte || host_lines.len() > LONGEST_HOST_LIST {
            return Ok(launch.with_blocks(line.args(["--default-hostfile", launch.host_file]), &[]));
        }
        let mut hosts = host_lines.lines();
        let mut host_lists = Vec::new();
        for size in sizes {
            let block_hosts: Vec<&str> = hosts.by_ref().take(size as usize).collect();
            host_lists.push(block_hosts.join(","));
        }
        Ok(launch.with_blocks(line, &host_lists))
    }

    /// On hosts of different shapes, 5.0.3 and 5.0.7 sometimes wait for ever for a daemon that has reported, and 5.0.11
    /// sometimes loses one. Some builds, such as Debian 13's, crash on any command line with several programs.
    fn starts_unreliably(&self, version: LauncherVersion) -> bool {
        version.is_at_least(5)
    }

    /// Open MPI 5 takes a host file only for one program, so with several each lists the hosts of its own ranks.
    fn table_lines(&self, launch: &TableLaunch<'_>) -> Result<String, &'static str> {
        const MPIRUN: &str = "mpirun --map-by seq --bind-to none --oversubscribe";
        let TableLaunch {
            plan,
            extra,
            exported,
            ..
        } = *launch;
        let as_one = format!(
            "{MPIRUN} {extra}--hostfile \"$work/hosts\" -n {} {exported}{BIND_BY_TABLE}",
            plan.processes()
        );
        if plan.components.len() == 1 {
            return Ok(as_one);
        }
        let numbering = plan.numbering();
        let mut blocks = Vec::new();
        for component in 0..plan.components.len() {
            let ranks = numbering.processes_of(component);
            blocks.push(format!(
                "--host \"$(hosts_of {component})\" -n {ranks} {exported}{BIND_BY_TABLE}"
            ));
        }
        Ok(format!(
            "hosts_of() {{ awk -v program=\"$1\" '$2 == program {{ print $1 }}' \"$work/ranks\" | paste -sd,; }}\n\
             {MPIRUN} {extra}\\\n    {} || {{\n    \
             status=$?\n    \
             [ ! -e \"$work/begun\" ] || exit \"$status\"\n    \
             echo 'This mpirun did not start several programs, so they start as one, all with MPI_APPNUM 0.' >&2\n    \
             {as_one}\n}}",
            blocks.join(" : \\\n    ")
        ))
    }

    fn bound_lines(&self, ranks: &Ranks<'_>, slots: &str) -> Result<Vec<String>, &'static str> {
        let Ranks {
            processes,
            cores,
            command,
            exported,
            ..
        } = *ranks;
        let statement = if cores == 1 {
            "printf \"rank %d=%s slot=%d\\n\", rank++, $1, i".to_owned()
        } else {
            format!(
                "printf \"rank %d=%s slot=%d-%d\\n\", rank++, $1, i * {cores}, i * {cores} + {}",
                cores - 1
            )
        };
        Ok(vec![
            ranks.write_rank_file(slots, &statement),
            format!("mpirun --rankfile \"$work/ranks\" {exported}-np {processes} {command}"),
        ])
    }

    fn unbound_line(&self, ranks: &Ranks<'_>) -> Result<String, &'static str> {
        let Ranks {
            processes,
            command,
            exported,
            ..
        } = *ranks;
        Ok(format!(
            "mpirun --map-by seq --bind-to none --hostfile \"$work/ranks\" {exported}-np {processes} {command}"
        ))
    }

    fn single_host_line(&self, ranks: &Ranks<'_>) -> Option<String> {
        let Ranks {
            processes,
            command,
            exported,
            ..
        } = *ranks;
        Some(format!(
            "mpirun --bind-to none --oversubscribe {exported}-np {processes} {command}"
        ))
    }
}
