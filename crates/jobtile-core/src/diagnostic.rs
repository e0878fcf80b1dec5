//! Messages as values: a place, a cause and a cure. Only front ends render them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// The decoded text of a file, or of a command-line argument.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            text: text.into(),
        })
    }

    /// The range is moved inside the text and onto character boundaries, so that a span can always be shown.
    pub fn span(self: &Arc<Self>, range: Range<usize>) -> Span {
        let start = self.text.floor_char_boundary(range.start);
        Span {
            source: Arc::clone(self),
            range: start..self.text.ceil_char_boundary(range.end).max(start),
        }
    }

    /// Both numbers count from 1, and columns count characters.
    pub fn span_at(self: &Arc<Self>, line: usize, column: usize) -> Span {
        let start: usize = self
            .text
            .split_inclusive('\n')
            .take(line.saturating_sub(1))
            .map(str::len)
            .sum();
        let within: usize = self.text[start..]
            .chars()
            .take(column.saturating_sub(1))
            .map(char::len_utf8)
            .sum();
        self.span(start + within..start + within + 1)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Span {
    pub source: Arc<Source>,
    pub range: Range<usize>,
}

impl Span {
    pub fn line(&self) -> usize {
        self.source.text[..self.range.start].matches('\n').count() + 1
    }

    /// In characters, from 1.
    pub fn column(&self) -> usize {
        self.source.text[..self.range.start]
            .chars()
            .rev()
            .take_while(|c| *c != '\n')
            .count()
            + 1
    }

    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    /// From its start to the end of `last`.
    pub fn to(&self, last: &Self) -> Self {
        self.source.span(self.range.start..last.range.end)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line())
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Advice,
    /// How far a wait or a transfer has come. One with no text says that it is over.
    Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    #[serde(skip)]
    pub spans: Vec<Span>,
    pub notes: Vec<String>,
    pub hints: Vec<String>,
    /// The lint rule that found it.
    #[serde(skip)]
    pub rule: Option<&'static str>,
    /// For progress whose end is known.
    #[serde(default)]
    pub percent: Option<u8>,
    /// What went wrong, where a caller acts on it. No caller reads the message for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

/// A kind of failure that a caller can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Cause {
    /// A scheduler has answered, but the answer makes no sense. Asking again will not help.
    UnreadableReply,
    /// The connection to a login node broke in the middle of a call. Trying again may help.
    ConnectionLost,
    /// A submission has failed, but the scheduler may have the job all the same. It must not be submitted again.
    MayBeQueued,
}

impl Diagnostic {
    /// Names what went wrong, for callers that act on it.
    pub fn caused_by(mut self, cause: Cause) -> Self {
        self.cause = Some(cause);
        self
    }

    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        let (spans, notes, hints, rule, percent) = Default::default();
        Self {
            severity,
            message: message.into(),
            spans,
            notes,
            hints,
            rule,
            percent,
            cause: None,
        }
    }

    pub fn error(message: impl Into<String>) -> Self {
        Self::new(Severity::Error, message)
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, message)
    }

    pub fn advice(message: impl Into<String>) -> Self {
        Self::new(Severity::Advice, message)
    }

    /// `part` is how much is done, and of how much.
    pub fn progress(message: impl Into<String>, part: Option<(u64, u64)>) -> Self {
        let percent = part
            .map(|(done, all)| (u128::from(done.min(all)) * 100 / u128::from(all.max(1))) as u8);
        Self {
            percent,
            ..Self::new(Severity::Progress, message)
        }
    }

    pub fn at(mut self, spans: impl IntoIterator<Item = Span>) -> Self {
        self.spans.extend(spans);
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Suggests the nearest of `known`, or else lists them.
    pub fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<&str> = known.into_iter().collect();
        match nearest(wrong, known.iter().copied()) {
            Some(right) => self.hint(format!("did you mean `{right}`?")),
            None if known.is_empty() => self,
            None if known.len() > 20 => {
                self.hint(format!("choose from {}, ...", known[..20].join(", ")))
            }
            None => self.hint(format!("choose from {}", known.join(", "))),
        }
    }
}

/// Everything found in one pass over a file.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    pub fn has_errors(&self) -> bool {
        self.0
            .iter()
            .any(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

/// Why a value cannot be read, before it is known where the value stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub cause: String,
    pub cure: String,
}

impl Mistake {
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            cure: cure.into(),
        }
    }

    pub fn about(self, subject: &str) -> Diagnostic {
        Diagnostic::error(format!("`{subject}` {}", self.cause)).hint(self.cure)
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.cure)
    }
}

/// The known word that `wrong` is most likely a slip for.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong: String = wrong
        .chars()
        .take(80)
        .collect::<String>()
        .to_lowercase()
        .replace(['-', ' '], "_");
    let scored = known.into_iter().map(|word| {
        (
            strsim::damerau_levenshtein(&wrong, &word.to_lowercase()),
            word,
        )
    });
    scored
        .min_by_key(|(edits, _)| *edits)
        .filter(|(edits, _)| *edits <= (wrong.len() / 3).max(1))
        .map(|(_, word)| word)
}
