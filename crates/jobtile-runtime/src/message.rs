//! Warnings, notes and the parts of an error, as callers see them.

use std::fmt;

use jobtile_core::diagnostic::{self, Diagnostic};
use jobtile_core::location::masked;
use jobtile_formats::render::diagnostics;
use serde::Serialize;

/// Receives warnings and notes as they arise. `&|_| {}` ignores them.
pub type Tell<'a> = &'a dyn Fn(&Messages);

/// One or more messages. They display as a compiler's do, with the lines of the user's file.
#[derive(Clone, Debug, Default)]
pub struct Messages(#[doc(hidden)] pub Vec<Diagnostic>);

/// How much a [`Message`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// It is refused, or surely goes wrong.
    Error,
    /// It can go wrong.
    Warning,
    /// It is worth knowing.
    Advice,
    /// How far a wait or a transfer has come. The next one takes its place, and one with no text ends them.
    Progress,
}

/// One error, warning, piece of advice or report of progress, with its place in the user's file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// How much it matters.
    pub severity: Severity,
    /// The cause, as one sentence.
    pub text: String,
    /// The file that it is about.
    pub file: Option<String>,
    /// The line in that file, counted from 1.
    pub line: Option<usize>,
    /// The column in that line, in characters and counted from 1.
    pub column: Option<usize>,
    /// The lint rule that found it.
    pub rule: Option<String>,
    /// Further facts.
    pub notes: Vec<String>,
    /// What the user can do about it.
    pub hints: Vec<String>,
    /// For progress whose end is known: the part that is done.
    pub percent: Option<u8>,
}

impl Message {
    #[doc(hidden)]
    pub fn of(source: &Diagnostic) -> Self {
        let place = source.spans.first();
        Self {
            severity: match source.severity {
                diagnostic::Severity::Error => Severity::Error,
                diagnostic::Severity::Warning => Severity::Warning,
                diagnostic::Severity::Advice => Severity::Advice,
                diagnostic::Severity::Progress => Severity::Progress,
            },
            text: masked(&source.message),
            file: place.map(|span| span.source.name.clone()),
            line: place.map(|span| span.line()),
            column: place.map(|span| span.column()),
            rule: source.rule.map(String::from),
            notes: source.notes.iter().map(|note| masked(note)).collect(),
            hints: source.hints.iter().map(|hint| masked(hint)).collect(),
            percent: source.percent,
        }
    }
}

impl Messages {
    /// Each message as a value.
    pub fn iter(&self) -> impl Iterator<Item = Message> {
        self.0.iter().map(Message::of)
    }

    /// The messages as they display, with or without terminal colours.
    pub fn render(&self, colour: bool) -> String {
        diagnostics::render(&self.0, colour)
    }
}

impl fmt::Display for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

/// Hands diagnostics to a receiver in one call, unless there are none.
pub fn emit(tell: Tell<'_>, diagnostics: impl IntoIterator<Item = Diagnostic>) {
    let messages = Messages(diagnostics.into_iter().collect());
    if !messages.0.is_empty() {
        tell(&messages);
    }
}
