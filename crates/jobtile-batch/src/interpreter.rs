//! Tells which program runs a script's body, and wraps a body in another language for bash.

use jobtile_core::diagnostic::Source;
use jobtile_schedulers::traits::ScriptReader;

use crate::BatchScript;
use crate::shell::Language;

/// Returns the `#!` line that gives the body's language.
pub(crate) fn interpreter_line<'a>(
    source: &'a Source,
    script_reader: &dyn ScriptReader,
) -> Option<&'a str> {
    // The `#!` line of HTCondor's submit file says nothing of the command's language.
    if script_reader.capabilities().takes_submit_file {
        return None;
    }
    source
        .text
        .lines()
        .next()
        .filter(|first| first.starts_with("#!"))
}

impl BatchScript {
    /// Returns the body's interpreter as it follows `#!`. A script for `sh` gets bash, which added
    /// lines may need.
    pub(crate) fn interpreter(&self) -> String {
        let line = interpreter_line(&self.source, self.script_reader).map(|line| line[2..].trim());
        // A directive's shell wins, unless the `#!` line names the same language.
        let named = match (self.header.shell.as_deref(), line) {
            (Some(shell), Some(line)) if Language::of(line) == Language::of(shell) => line,
            (Some(shell), _) => shell,
            (None, line) => line.unwrap_or_default(),
        };
        if named.is_empty() || named.ends_with("/sh") || named.ends_with("/dash") {
            return "/bin/bash".into();
        }
        named.into()
    }

    /// Returns bash code that runs a body which is in another language.
    pub(crate) fn fed_to_interpreter(&self, body: &str) -> String {
        fed_to(&self.interpreter(), body)
    }
}

/// Returns bash code that has `interpreter` run `body`. The body goes through a file, because csh closes a descriptor
/// that it is handed, and Python's workers open the program again.
pub(crate) fn fed_to(interpreter: &str, body: &str) -> String {
    let mut end = "END_OF_SCRIPT".to_owned();
    while body.contains(&end) {
        end = end.repeat(2);
    }
    format!(
        "job_body=$(mktemp) || exit\ntrap 'rm -f \"$job_body\"' EXIT\n\
         cat >\"$job_body\" <<'{end}'\n{body}\n{end}\n{interpreter} \"$job_body\" \"$@\""
    )
}
