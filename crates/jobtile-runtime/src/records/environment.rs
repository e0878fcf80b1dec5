//! The submitter's environment, where the scheduler would show it to other users. It goes to the job in a private file.

use std::ffi::OsString;

use jobtile_formats::hardware::gpu::VISIBILITY_VARIABLES;
use jobtile_schedulers::request::Request;
use jobtile_schedulers::submission::OFFSET_VARIABLE;
use jobtile_schedulers::traits::Scheduler;
use serde::{Deserialize, Serialize};

/// A value that the job's host or its scheduler has given one of these is truer than the submitter's.
const HOST_VARIABLES: [&str; 16] = [
    "HOME",
    "HOST",
    "HOSTNAME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TMPDIR",
    "TMP",
    "TEMP",
    "KRB5CCNAME",
    "X509_USER_PROXY",
    "XDG_RUNTIME_DIR",
    "PWD",
    "OLDPWD",
    "SHLVL",
    "_",
];

/// The submitter's environment variables, as they are stored for the job.
#[derive(Serialize, Deserialize)]
pub struct Environment {
    /// These replace what the job finds.
    variables: Vec<(OsString, OsString)>,
    /// These are set only if the job finds none.
    fallbacks: Vec<(OsString, OsString)>,
}

impl Environment {
    /// Takes this process's environment. The variables in `left_out` describe a job that the submitter is in.
    pub fn of_this_process(
        scheduler: &dyn Scheduler,
        request: &Request,
        left_out: &[String],
    ) -> Self {
        let mut variables = Vec::new();
        let mut fallbacks = Vec::new();
        for (exact_name, value) in std::env::vars_os() {
            let name = exact_name.to_string_lossy().into_owned();
            if left_out.contains(&name) || name == OFFSET_VARIABLE {
                continue;
            }
            let is_fallback = belongs_to_host(&name, scheduler)
                || request
                    .directives
                    .iter()
                    .any(|directive| sets_variable(&directive.to_string(), &name));
            if is_fallback {
                fallbacks.push((exact_name, value));
            } else {
                variables.push((exact_name, value));
            }
        }
        Self {
            variables,
            fallbacks,
        }
    }

    /// The variables that this process must still be given.
    pub fn missing(&self) -> Vec<(OsString, OsString)> {
        let wrong = self
            .variables
            .iter()
            .filter(|(name, value)| std::env::var_os(name).as_ref() != Some(value));
        let absent = self
            .fallbacks
            .iter()
            .filter(|(name, _)| std::env::var_os(name).is_none());
        wrong.chain(absent).cloned().collect()
    }

    /// The names of the variables that replace the job's, and so are the same on every host.
    pub fn names(&self) -> Vec<String> {
        self.variables
            .iter()
            .filter_map(|(name, _)| name.to_str())
            .map(String::from)
            .collect()
    }
}

/// Whether each host of a job has a value of its own for this variable.
pub fn belongs_to_host(name: &str, scheduler: &dyn Scheduler) -> bool {
    HOST_VARIABLES.contains(&name)
        || VISIBILITY_VARIABLES.contains(&name)
        || scheduler.owns_variable(name)
}

/// Whether a directive holds `NAME=`, as a word or as an item of a list with commas.
fn sets_variable(directive: &str, name: &str) -> bool {
    let mut words = directive.split([' ', ',']);
    words.any(|word| {
        word.strip_prefix(name)
            .is_some_and(|rest| rest.starts_with('='))
    })
}
