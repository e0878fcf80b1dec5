//! The LSF parts of a script that runs without jobtile.

use super::Lsf;
use crate::launchers::equal_ranks::{self, Ranks};
use crate::traits::{Placeholder, ScriptWriter};

impl ScriptWriter for Lsf {
    fn environment_directive(&self, passes_all: bool) -> Option<&'static str> {
        if passes_all { None } else { Some("-env PATH") }
    }

    /// With no file named, LSF mails the output.
    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        let mut directives = vec![format!("-oo {}", stdout.unwrap_or("lsf-%J.out"))];
        if let Some(path) = stderr {
            directives.push(format!("-eo {path}"));
        }
        directives
    }

    fn placeholder(&self, placeholder: Placeholder) -> &'static str {
        match placeholder {
            Placeholder::JobId => "${LSB_JOBID}",
            Placeholder::Nodes => "$(sort -u \"$LSB_DJOB_HOSTFILE\" | wc -l)",
            Placeholder::HeadHost => "$(hostname)",
        }
    }

    fn list_hosts(&self) -> Option<&'static str> {
        Some("awk '!seen[$1]++' \"$LSB_DJOB_HOSTFILE\"")
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Result<Vec<String>, &'static str> {
        equal_ranks::launch_from_lines(ranks, "$LSB_DJOB_HOSTFILE")
    }
}
