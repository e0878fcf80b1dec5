//! The PBS and Torque parts of a script that runs without jobtile.

use super::Pbs;
use crate::launchers::equal_ranks::{self, Ranks};
use crate::traits::{Placeholder, ScriptWriter};

impl ScriptWriter for Pbs {
    fn environment_directive(&self, passes_all: bool) -> Option<&'static str> {
        Some(if passes_all { "-V" } else { "-v PATH" })
    }

    fn first_lines(&self) -> &'static [&'static str] {
        &["cd \"$PBS_O_WORKDIR\""]
    }

    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        let mut directives = Vec::new();
        if let Some(path) = stdout {
            directives.push(format!("-o {path}"));
        }
        match stderr {
            Some(path) => directives.push(format!("-e {path}")),
            None => directives.push("-j oe".into()),
        }
        directives
    }

    fn placeholder(&self, placeholder: Placeholder) -> &'static str {
        match placeholder {
            Placeholder::JobId => "${PBS_JOBID}",
            Placeholder::Nodes => "$(sort -u \"$PBS_NODEFILE\" | wc -l)",
            Placeholder::HeadHost => "$(hostname)",
        }
    }

    fn list_hosts(&self) -> Option<&'static str> {
        Some("awk '!seen[$1]++' \"$PBS_NODEFILE\"")
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Result<Vec<String>, &'static str> {
        equal_ranks::launch_from_lines(ranks, "$PBS_NODEFILE")
    }
}
