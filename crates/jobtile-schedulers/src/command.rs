//! Commands as values. This crate builds them and reads their replies; its caller runs them.

use std::fmt;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::syntax::shell::quote;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandLine {
    /// The program and its arguments.
    pub words: Vec<String>,
    pub set: Vec<(String, String)>,
    pub unset: Vec<String>,
    /// Its standard input.
    pub input: String,
    /// Where it runs, if not here.
    pub directory: Option<std::path::PathBuf>,
}

impl CommandLine {
    pub fn new<S: Into<String>>(words: impl IntoIterator<Item = S>) -> Self {
        Self::default().args(words)
    }

    pub fn args<S: Into<String>>(mut self, words: impl IntoIterator<Item = S>) -> Self {
        self.words.extend(words.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.set.push((name.into(), value.into()));
        self
    }
}

/// A line of a script that leaves the user's own value in force. `value` is not quoted.
pub fn export_default(name: &str, value: &str) -> String {
    format!("export {name}=${{{name}:-{value}}}")
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &self
                .words
                .iter()
                .map(|word| quote(word))
                .collect::<Vec<_>>()
                .join(" "),
        )
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub command: String,
    pub succeeded: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Reply {
    fn quoted(&self, message: String) -> Diagnostic {
        let shortened = |text: &str| text.trim().lines().take(40).collect::<Vec<_>>().join("\n");
        let streams = [shortened(&self.stderr), shortened(&self.stdout)]
            .into_iter()
            .filter(|text| !text.is_empty());
        streams.fold(Diagnostic::error(message), |error, text| {
            error.note(format!("it said: {text}"))
        })
    }

    pub fn failure(&self) -> Diagnostic {
        self.quoted(format!("`{}` failed", self.command))
    }

    pub fn unreadable(&self, cause: &str) -> Diagnostic {
        self.quoted(format!(
            "the reply of `{}` cannot be read: {cause}",
            self.command
        ))
        .caused_by(jobtile_core::diagnostic::Cause::UnreadableReply)
    }

    /// A query that times out may still exit with 0, and its empty list would pass for an empty queue.
    pub fn success(self) -> Result<Self, Diagnostic> {
        let complains = || {
            ["timed out", "not responding", "unable to contact"]
                .iter()
                .any(|words| self.stderr.to_lowercase().contains(words))
        };
        if self.succeeded && !(self.stdout.trim().is_empty() && complains()) {
            Ok(self)
        } else {
            Err(self.failure())
        }
    }
}

#[derive(Clone, Debug)]
pub enum NoReply {
    /// The command never began, so it did nothing.
    NotStarted(Diagnostic),
    /// It may have done its work.
    TimedOut(Diagnostic),
}

impl From<NoReply> for Diagnostic {
    fn from(failure: NoReply) -> Self {
        match failure {
            NoReply::NotStarted(diagnostic) | NoReply::TimedOut(diagnostic) => diagnostic,
        }
    }
}

/// The outside world, as a scheduler module sees it.
pub trait World {
    fn run(&self, command: &CommandLine) -> Result<Reply, NoReply>;
    fn variable(&self, name: &str) -> Option<String>;
    fn variable_names(&self) -> Vec<String>;
    fn read(&self, path: &str) -> Result<String, Diagnostic>;

    /// The reply of a command that must succeed.
    fn ask(&self, words: &[&str]) -> Result<Reply, Diagnostic> {
        self.run(&CommandLine::new(words.iter().copied()))?
            .success()
    }
}
