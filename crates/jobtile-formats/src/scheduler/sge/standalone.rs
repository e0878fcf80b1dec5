//! The Grid Engine parts of a script that runs without jobtile.

use super::GridEngine;
use crate::scheduler::by_host;
use crate::script::{Ranks, Standalone};

impl Standalone for GridEngine {
    fn preamble(&self) -> &'static [&'static str] {
        &["-cwd", "-V"]
    }

    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        let stderr = stderr.map_or("-j y".into(), |path| format!("-e {path}"));
        stdout.map(|path| format!("-o {path}")).into_iter().chain([stderr]).collect()
    }

    fn placeholder(&self, name: &str) -> &'static str {
        match name {
            "job_id" => "${JOB_ID}",
            "nodes" => "${NHOSTS}",
            _ => "${HOSTNAME}",
        }
    }

    fn list_hosts(&self) -> &'static str {
        "if [ -n \"${PE_HOSTFILE-}\" ]; then cut -d ' ' -f 1 \"$PE_HOSTFILE\"; else hostname; fi"
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Vec<String> {
        if ranks.processes == 1 { vec![ranks.command.into()] } else { by_host::launch(ranks, "$PE_HOSTFILE") }
    }

    fn obstacle(&self, ranks: &Ranks<'_>) -> Option<&'static str> {
        by_host::obstacle(ranks)
    }
}
