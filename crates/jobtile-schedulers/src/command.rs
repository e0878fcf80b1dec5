//! Commands as values. This crate builds them and reads their replies; its caller runs them.

use std::fmt;
use std::path::PathBuf;

use jobtile_core::diagnostic::{Cause, Diagnostic};
use jobtile_formats::syntax::shell::quote;
use serde::{Deserialize, Serialize};

/// An error quotes at most this many lines of each of a command's streams.
const MAX_QUOTED_LINES: usize = 40;

/// With these words in standard error, a query says that it did not reach the scheduler.
const OUTAGE_MESSAGES: [&str; 3] = ["timed out", "not responding", "unable to contact"];

/// A command to run, with its environment and its input. It is displayed as a line of shell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommandLine {
    /// The program and its arguments.
    pub words: Vec<String>,
    /// The names and values of the variables to set for the command.
    pub set: Vec<(String, String)>,
    /// The names of the variables that the command must not inherit.
    pub unset: Vec<String>,
    /// The command's standard input.
    pub input: String,
    /// The command's working directory, if it is not that of this process.
    pub directory: Option<PathBuf>,
}

impl CommandLine {
    /// Makes a command of a program and its arguments.
    pub fn new<S: Into<String>>(words: impl IntoIterator<Item = S>) -> Self {
        Self::default().args(words)
    }

    /// Appends arguments.
    pub fn args<S: Into<String>>(mut self, words: impl IntoIterator<Item = S>) -> Self {
        self.words.extend(words.into_iter().map(Into::into));
        self
    }

    /// Sets a variable for the command.
    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.set.push((name.into(), value.into()));
        self
    }

    /// Writes the command as a line of shell that also sets its variables.
    pub fn with_variables(&self) -> String {
        let mut text = String::new();
        for (name, value) in &self.set {
            text += &format!("{name}={} ", quote(value));
        }
        text + &self.to_string()
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words: Vec<_> = self.words.iter().map(|word| quote(word)).collect();
        f.write_str(&words.join(" "))
    }
}

/// Returns a line of shell that exports a variable, unless the user has set it. `value` is not
/// quoted.
pub(crate) fn export_default(name: &str, value: &str) -> String {
    format!("export {name}=${{{name}:-{value}}}")
}

/// The outcome of a command that ran to its end.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// The command, as messages show it.
    pub command: String,
    /// Whether the command exited with 0.
    pub succeeded: bool,
    /// What the command wrote to standard output.
    pub stdout: String,
    /// What the command wrote to standard error.
    pub stderr: String,
}

impl Reply {
    /// Makes an error that quotes the beginning of each stream that is not empty.
    fn error_with_output(&self, message: String) -> Diagnostic {
        let mut error = Diagnostic::error(message);
        for stream in [&self.stderr, &self.stdout] {
            let lines: Vec<&str> = stream.trim().lines().take(MAX_QUOTED_LINES).collect();
            if !lines.is_empty() {
                error = error.note(format!("it said: {}", lines.join("\n")));
            }
        }
        error
    }

    /// Returns the error that says that the command failed, and quotes its output.
    pub fn failure(&self) -> Diagnostic {
        self.error_with_output(format!("`{}` failed", self.command))
    }

    /// Returns the error that says that the output cannot be parsed, and quotes it.
    pub fn unreadable(&self, cause: &str) -> Diagnostic {
        let message = format!("the reply of `{}` cannot be read: {cause}", self.command);
        self.error_with_output(message)
            .caused_by(Cause::UnreadableReply)
    }

    /// Returns the reply if the command succeeded, and else its [`Self::failure`].
    pub fn success(self) -> Result<Self, Diagnostic> {
        if !self.succeeded {
            return Err(self.failure());
        }
        // A query that times out may still exit with 0, and its empty list would pass for an empty
        // queue.
        if self.stdout.trim().is_empty() && self.reports_outage() {
            return Err(self.failure());
        }
        Ok(self)
    }

    fn reports_outage(&self) -> bool {
        let stderr = self.stderr.to_lowercase();
        OUTAGE_MESSAGES
            .iter()
            .any(|message| stderr.contains(message))
    }
}

/// A command with its reply, as a bundle of evidence holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    /// The command as a line of shell, after the variables that it was given.
    pub command: String,
    /// The command's standard input.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub input: String,
    /// Whether the command exited with 0.
    pub succeeded: bool,
    /// What the command wrote to standard output.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stdout: String,
    /// What the command wrote to standard error, or why it gave no reply.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stderr: String,
}

impl Exchange {
    /// Notes what has come of a command.
    pub fn of(line: &CommandLine, result: &Result<Reply, NoReply>) -> Self {
        let reply = match result {
            Ok(reply) => reply.clone(),
            Err(failure) => Reply {
                stderr: Diagnostic::from(failure.clone()).message,
                ..Reply::default()
            },
        };
        Self {
            command: line.with_variables(),
            input: line.input.clone(),
            succeeded: reply.succeeded,
            stdout: reply.stdout,
            stderr: reply.stderr,
        }
    }
}

/// The reason why a command gave no [`Reply`].
#[derive(Clone, Debug)]
pub enum NoReply {
    /// The command never began, so it did nothing.
    NotStarted(Diagnostic),
    /// The command did not end in time, but it may have done its work.
    TimedOut(Diagnostic),
}

impl From<NoReply> for Diagnostic {
    fn from(failure: NoReply) -> Self {
        match failure {
            NoReply::NotStarted(diagnostic) | NoReply::TimedOut(diagnostic) => diagnostic,
        }
    }
}

/// The outside world, as a back end sees it. All of a back end's I/O goes through this trait, so
/// tests can supply recorded replies.
pub trait World {
    /// Runs a command and waits for it. A command that fails still gives a [`Reply`].
    fn run(&self, command: &CommandLine) -> Result<Reply, NoReply>;

    /// Returns the value of an environment variable.
    fn variable(&self, name: &str) -> Option<String>;

    /// Returns the names of all environment variables.
    fn variable_names(&self) -> Vec<String>;

    /// Returns the text of a file.
    fn read(&self, path: &str) -> Result<String, Diagnostic>;

    /// Runs a command that must succeed, and returns its reply.
    fn ask(&self, words: &[&str]) -> Result<Reply, Diagnostic> {
        let command = CommandLine::new(words.iter().copied());
        self.run(&command)?.success()
    }
}
