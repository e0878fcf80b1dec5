//! Writes the Flux parts of a script that runs without jobtile.

use super::Flux;
use crate::launchers::equal_ranks::Ranks;
use crate::traits::{Placeholder, ScriptWriter};

impl ScriptWriter for Flux {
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
            Placeholder::JobId => "$(flux getattr jobid)",
            Placeholder::Nodes => "$(flux getattr size)",
            Placeholder::HeadHost => "$(hostname)",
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
        if let Some((nodes, _)) = ranks.request.nodes() {
            line += &format!(" --nodes={}", nodes.min(ranks.processes));
        }
        if ranks.gpus > 0 {
            line += &format!(" --gpus-per-task={} -o gpu-affinity=per-task", ranks.gpus);
        }
        if ranks.is_cyclic {
            line += " --taskmap=cyclic";
        }
        line += " -o cpu-affinity=per-task \\\n    -o exit-timeout=none -o exit-on-error ";
        line += ranks.command;
        let comment = "# By default a task may use all the job's cores, and the job is killed 30 s after the first task ends.";
        Ok(vec![comment.into(), line])
    }
}
