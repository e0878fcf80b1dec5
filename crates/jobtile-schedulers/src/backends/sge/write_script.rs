//! The Grid Engine parts of a script that runs without jobtile.

use super::GridEngine;
use crate::launchers::equal_ranks::{self, Ranks};
use crate::traits::{Placeholder, ScriptWriter};

impl ScriptWriter for GridEngine {
    fn preamble(&self) -> &'static [&'static str] {
        &["-cwd"]
    }

    fn environment_directive(&self, passes_all: bool) -> Option<&'static str> {
        Some(if passes_all { "-V" } else { "-v PATH" })
    }

    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        let mut directives = Vec::new();
        if let Some(path) = stdout {
            directives.push(format!("-o {path}"));
        }
        match stderr {
            Some(path) => directives.push(format!("-e {path}")),
            None => directives.push("-j y".into()),
        }
        directives
    }

    fn placeholder(&self, placeholder: Placeholder) -> &'static str {
        match placeholder {
            Placeholder::JobId => "${JOB_ID}",
            Placeholder::Nodes => "${NHOSTS}",
            Placeholder::HeadHost => "${HOSTNAME}",
        }
    }

    fn list_hosts(&self) -> Option<&'static str> {
        Some(
            "if [ -n \"${PE_HOSTFILE-}\" ]; then awk '!seen[$1]++ { print $1 }' \"$PE_HOSTFILE\"; else hostname; fi",
        )
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Result<Vec<String>, &'static str> {
        equal_ranks::launch(ranks, "$PE_HOSTFILE")
    }
}
