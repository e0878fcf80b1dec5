//! Writes the Slurm parts of a script that runs without jobtile.

use super::Slurm;
use crate::launchers::equal_ranks::Ranks;
use crate::launchers::srun::{before_srun, plugin_in_script};
use crate::launchers::srun_plugins::Plugin;
use crate::traits::{Placeholder, ScriptWriter};

const HOSTS: &str = "scontrol show hostnames";

/// Escapes a path for `--output`, where `%` begins a pattern.
pub fn file_pattern(path: &str) -> String {
    path.replace('%', "%%")
}

impl ScriptWriter for Slurm {
    fn preamble(&self) -> &'static [&'static str] {
        &["--ignore-pbs"]
    }

    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        let mut directives = Vec::new();
        if let Some(path) = stdout {
            directives.push(format!("--output={path}"));
        }
        if let Some(path) = stderr {
            directives.push(format!("--error={path}"));
        }
        directives
    }

    fn placeholder(&self, placeholder: Placeholder) -> &'static str {
        match placeholder {
            Placeholder::JobId => "${SLURM_JOB_ID}",
            Placeholder::Nodes => "${SLURM_JOB_NUM_NODES}",
            Placeholder::HeadHost => "${SLURMD_NODENAME}",
        }
    }

    fn list_hosts(&self) -> Option<&'static str> {
        Some(HOSTS)
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Result<Vec<String>, &'static str> {
        if ranks.is_cyclic && ranks.request.nodes().is_some() && ranks.ranks_per_host().is_none() {
            return Err("a cyclic order over unevenly filled nodes");
        }
        if matches!(ranks.plugin, Plugin::Missing(_)) {
            return Err("an MPI for which this Slurm has no plugin");
        }
        let may_span_hosts =
            ranks.processes > 1 && ranks.request.nodes().is_none_or(|(nodes, _)| nodes > 1);
        let mut lines = Vec::new();
        if may_span_hosts && let Some(line) = before_srun(ranks.mpi) {
            lines.push(line);
        }
        lines.push(
            "# srun does not inherit --cpus-per-task on every version of Slurm, so it is repeated."
                .into(),
        );
        let mut line = format!(
            "srun --ntasks={} --cpus-per-task={}",
            ranks.processes,
            ranks.cores * ranks.request.slots_per_core
        );
        match ranks.request.nodes() {
            Some((nodes, per_node)) if nodes * u64::from(per_node) == ranks.processes => {
                line += &format!(" --nodes={nodes} --ntasks-per-node={per_node}")
            }
            Some(_) => {
                let awk = format!(
                    "{{ for (i = 0; i < {}; i++) print $1 }}",
                    ranks.awk_ranks_per_host()
                );
                lines.insert(
                    0,
                    format!("{HOSTS} | awk '{awk}' >\"$work/ranks\"\nunset SLURM_NTASKS_PER_NODE"),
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
            // Where Slurm confines devices, GPU-aware MPI could otherwise not open the memory of its peers on a node.
            if ranks.processes > 1
                && ranks
                    .version
                    .is_none_or(|version| version.is_at_least(&[23, 11]))
            {
                line += " --gres-flags=allow-task-sharing";
            }
        }
        if let Some(option) = plugin_in_script(ranks.plugin, ranks.is_bourne) {
            line += &format!(" {option}");
        }
        lines.push(format!(
            "{line} --cpu-bind=cores --kill-on-bad-exit=1 {}",
            ranks.command
        ));
        Ok(lines)
    }
}
