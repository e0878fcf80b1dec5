//! The error type that callers see, and the helpers that turn the system's errors into it.

use std::fmt;

use jobtile_core::diagnostic::{Cause, Diagnostic, Diagnostics, Span};

use crate::message::Messages;

/// The result of anything that can fail with an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Which side is at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job is understood, but cannot be satisfied here.
    Refused,
    /// A file or an argument is wrong.
    BadInput,
    /// The scheduler or the system failed.
    System,
}

/// Why something could not be done. It displays as its messages do.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    messages: Messages,
    json: Option<String>,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            kind,
            messages: Messages(diagnostics),
            json: None,
        }
    }

    #[doc(hidden)]
    pub fn refused(diagnostic: Diagnostic) -> Self {
        Self::new(ErrorKind::Refused, vec![diagnostic])
    }

    #[doc(hidden)]
    pub fn bad_input(diagnostic: Diagnostic) -> Self {
        Self::new(ErrorKind::BadInput, vec![diagnostic])
    }

    #[doc(hidden)]
    pub fn system(diagnostic: Diagnostic) -> Self {
        Self::new(ErrorKind::System, vec![diagnostic])
    }

    #[doc(hidden)]
    pub fn with_json(self, json: serde_json::Value) -> Self {
        Self {
            json: Some(json.to_string()),
            ..self
        }
    }

    /// The text of the first of the most severe messages, without its notes and hints.
    #[doc(hidden)]
    pub fn summary(&self) -> String {
        let first = self
            .messages
            .0
            .iter()
            .min_by_key(|diagnostic| diagnostic.severity);
        first
            .map(|diagnostic| diagnostic.message.clone())
            .unwrap_or_default()
    }

    /// Points every message at this place too.
    #[doc(hidden)]
    pub fn at(mut self, span: Option<Span>) -> Self {
        for message in &mut self.messages.0 {
            message.spans.extend(span.clone());
        }
        self
    }

    /// Says with which member of a sweep it has arisen.
    #[doc(hidden)]
    pub fn in_member(mut self, index: u32) -> Self {
        if let Some(first) = self.messages.0.first_mut() {
            first.notes.push(format!("in member {index} of the sweep"));
        }
        self
    }

    /// Whether one of its messages has this cause. Programs should ask this, and never read a message's text.
    pub fn has_cause(&self, cause: Cause) -> bool {
        self.messages
            .0
            .iter()
            .any(|message| message.cause == Some(cause))
    }

    /// Which side is at fault.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Each fault that was found, with any warnings.
    pub fn messages(&self) -> &Messages {
        &self.messages
    }

    /// For a job that cannot be placed: the keys in conflict and the changes that work.
    pub fn json(&self) -> Option<&str> {
        self.json.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.messages.render(false).trim_end())
    }
}

impl std::error::Error for Error {}

impl From<Diagnostics> for Error {
    fn from(diagnostics: Diagnostics) -> Self {
        Self::new(ErrorKind::BadInput, diagnostics.0)
    }
}

/// Turns an I/O error into an [`Error`] that says what could not be done.
pub trait Context<T> {
    /// The message is "cannot ACTION: CAUSE".
    fn context(self, action: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, action: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|error| {
            let message = format!("cannot {}: {}", action(), cause(&error.into()));
            Error::system(Diagnostic::error(message))
        })
    }
}

/// The system's words for an error, without its number.
pub fn cause(error: &std::io::Error) -> String {
    let text = error.to_string();
    match text.split_once(" (os error") {
        Some((words, _)) => words.to_owned(),
        None => text,
    }
}
