//! The Flux parts of a script that runs without jobtile.

use super::Flux;
use crate::script::{Ranks, Standalone};

impl Standalone for Flux {
    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        let paths = [("--output", stdout), ("--error", stderr)].into_iter();
        paths
            .filter_map(|(option, path)| Some(format!("{option}={}", path?)))
            .collect()
    }

    fn placeholder(&self, name: &str) -> &'static str {
        match name {
            "job_id" => "$(flux getattr jobid)",
            "nodes" => "$(flux getattr size)",
            _ => "$(hostname)",
        }
    }

    fn list_hosts(&self) -> Option<&'static str> {
        Some("flux hostlist --expand --delimiter=$'\\n' local")
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Result<Vec<String>, &'static str> {
        let mut line = format!(
            "flux run --ntasks={} --cores-per-task={}",
            ranks.processes, ranks.cores
        );
        line.extend(
            ranks
                .request
                .nodes()
                .map(|(nodes, _)| format!(" --nodes={}", nodes.min(ranks.processes))),
        );
        line.extend(
            (ranks.gpus > 0)
                .then(|| format!(" --gpus-per-task={} -o gpu-affinity=per-task", ranks.gpus)),
        );
        line.extend(ranks.is_cyclic.then_some(" --taskmap=cyclic"));
        Ok(vec![
            "# By default a task may use all the job's cores, and the job is killed 30 s after the first task ends."
                .into(),
            format!("{line} -o cpu-affinity=per-task \\\n    -o exit-timeout=none -o exit-on-error {}", ranks.command),
        ])
    }
}
