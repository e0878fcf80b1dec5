//! The Slurm parts of a script that runs without jobtile.

use jobtile_core::job::Launcher;

use super::Slurm;
use crate::script::{Ranks, Standalone};

/// A path as `--output` reads it, where `%` begins a pattern.
pub fn file_pattern(path: &str) -> String {
    path.replace('%', "%%")
}

impl Standalone for Slurm {
    fn preamble(&self) -> &'static [&'static str] {
        &["--ignore-pbs"]
    }

    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        let paths = [("--output", stdout), ("--error", stderr)].into_iter();
        paths.filter_map(|(option, path)| Some(format!("{option}={}", path?))).collect()
    }

    fn placeholder(&self, name: &str) -> &'static str {
        match name {
            "job_id" => "${SLURM_JOB_ID}",
            "nodes" => "${SLURM_JOB_NUM_NODES}",
            _ => "${SLURMD_NODENAME}",
        }
    }

    fn list_hosts(&self) -> &'static str {
        "scontrol show hostnames"
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Vec<String> {
        let mut lines =
            vec!["# srun does not inherit --cpus-per-task on every version of Slurm, so it is repeated.".to_owned()];
        let mut line =
            format!("srun --ntasks={} --cpus-per-task={}", ranks.processes, ranks.cores * ranks.request.slots_a_core);
        match ranks.request.nodes() {
            Some((nodes, each)) if nodes * u64::from(each) == ranks.processes => {
                line += &format!(" --nodes={nodes} --ntasks-per-node={each}")
            }
            Some(_) => {
                let awk = format!("{{ for (i = 0; i < {}; i++) print $1 }}", ranks.on_each_host());
                lines.insert(
                    0,
                    format!("{} | awk '{awk}' >\"$work/ranks\"\nunset SLURM_NTASKS_PER_NODE", self.list_hosts()),
                );
                line = format!("SLURM_HOSTFILE=\"$work/ranks\" {line} --distribution=arbitrary");
            }
            None => {}
        }
        if ranks.is_cyclic {
            line += " --distribution=cyclic";
        }
        if ranks.gpus > 0 {
            line += &format!(" --gpus-per-task={}", ranks.gpus);
        }
        if let Some(mpi) = ranks.mpi.filter(|_| ranks.launcher != Launcher::Direct) {
            line += &format!(" --mpi={}", mpi.srun_plugin());
        }
        lines.push(format!("{line} --cpu-bind=cores --kill-on-bad-exit=1 {}", ranks.command));
        lines
    }

    fn obstacle(&self, ranks: &Ranks<'_>) -> Option<&'static str> {
        let is_uneven = ranks.request.nodes().is_some_and(|(nodes, each)| nodes * u64::from(each) != ranks.processes);
        (ranks.is_cyclic && is_uneven).then_some("a cyclic order over unevenly filled nodes")
    }
}
