//! The options for reading a job, and the changes that they make to its draft.

use std::ffi::OsString;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{Draft, Template};
use jobtile_formats::syntax::toml;

/// How a job is read. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JobOptions {
    /// Changes to the job's keys. Each is `KEY=VALUE`, with the value as in TOML, or `KEY=` to remove the key.
    pub set: Vec<String>,
    /// The refused requirements that the job may run without.
    pub waive: Vec<String>,
    /// What "CPU" means in formats that use the word: `socket`, `core` or `hwthread`.
    pub cpu_means: Option<String>,
    /// Whether it is an error when a JSDL document departs from its standard.
    pub strict: bool,
    /// Which of a file's separate jobs is read, counted from 1.
    pub pick: Option<u32>,
    /// The lint rules that are silenced in a batch script.
    pub ignore: Vec<String>,
    /// A command that replaces the job's program. The words are taken byte for byte, with no placeholders.
    pub command: Vec<OsString>,
}

impl JobOptions {
    /// Whether the options change any key of the job.
    pub(super) fn changes_keys(&self) -> bool {
        !self.set.is_empty() || !self.command.is_empty()
    }

    /// Makes the changes in the draft. Each setting that is wrong adds an error to `diagnostics`.
    pub(super) fn apply(&self, draft: &mut Draft, diagnostics: &mut Diagnostics) {
        if !self.command.is_empty() {
            replace_program(draft, &self.command);
        }
        for setting in &self.set {
            if let Err(error) = apply_setting(draft, setting) {
                diagnostics.push(error);
            }
        }
    }
}

fn replace_program(draft: &mut Draft, command: &[OsString]) {
    let words: Vec<String> = command
        .iter()
        .map(|word| Template::escape(&word.to_string_lossy()))
        .collect();
    for key in ["script", "application", "arguments"] {
        draft.table.remove(key);
    }
    draft.table.set("command", words);
}

fn apply_setting(draft: &mut Draft, setting: &str) -> Result<(), Diagnostic> {
    let source = Source::new("--set", setting);
    let Some((path, value)) = setting.split_once('=') else {
        return Err(Diagnostic::error("a setting has no `=`")
            .at([source.span(0..setting.len())])
            .hint("write KEY=VALUE, or KEY= to remove the key"));
    };
    // An empty string removes a key too, but a variable of the environment can be set to it.
    let is_removal =
        value.trim().is_empty() || (value == "\"\"" && !path.starts_with("environment."));
    let item = if is_removal {
        None
    } else {
        let value_span = source.span(path.len() + 1..setting.len());
        Some(toml::read_value(&value_span, path.trim()))
    };
    draft.set(path.trim(), &source.span(0..path.len()), item)
}
