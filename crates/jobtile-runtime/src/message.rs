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

/// A place, a cause and a cure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Message {
    /// How much it matters.
    pub severity: Severity,
    /// The cause, as one sentence.
    pub text: String,
    /// The file that it is about.
    pub file: Option<String>,
    /// In that file, from 1.
    pub line: Option<usize>,
    /// In characters, from 1.
    pub column: Option<usize>,
    /// The lint rule that found it.
    pub rule: Option<String>,
    /// Further facts.
    pub notes: Vec<String>,
    /// The cures.
    pub hints: Vec<String>,
    /// For progress whose end is known: the part that is done.
    pub percent: Option<u8>,
}

impl Message {
    #[doc(hidden)]
    pub fn of(one: &Diagnostic) -> Self {
        let (place, all) = (one.spans.first(), |texts: &[String]| {
            texts.iter().map(|text| masked(text)).collect()
        });
        Self {
            severity: match one.severity {
                diagnostic::Severity::Error => Severity::Error,
                diagnostic::Severity::Warning => Severity::Warning,
                diagnostic::Severity::Advice => Severity::Advice,
                diagnostic::Severity::Progress => Severity::Progress,
            },
            text: masked(&one.message),
            file: place.map(|span| span.source.name.clone()),
            line: place.map(|span| span.line()),
            column: place.map(|span| span.column()),
            rule: one.rule.map(String::from),
            notes: all(&one.notes),
            hints: all(&one.hints),
            percent: one.percent,
        }
    }
}

impl Messages {
    /// Each message as a value.
    pub fn iter(&self) -> impl Iterator<Item = Message> {
        self.0.iter().map(Message::of)
    }

    /// As they display, with or without terminal colours.
    pub fn render(&self, colour: bool) -> String {
        diagnostics::render(&self.0, colour)
    }
}

impl fmt::Display for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

pub fn emit(tell: Tell<'_>, diagnostics: impl IntoIterator<Item = Diagnostic>) {
    let messages = Messages(diagnostics.into_iter().collect());
    if !messages.0.is_empty() {
        tell(&messages);
    }
}
