//! Errors, warnings and progress as values, each with its place in a file, its cause and a hint.
//! Only front ends render them.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// The decoded text of a file, or of a command-line argument.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    /// What messages call the source, such as the file's path.
    pub name: String,
    /// The whole text.
    pub text: String,
}

impl Source {
    /// A source that spans can share. `name` is what messages call it.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            text: text.into(),
        })
    }

    /// The span of a range of bytes. The range is moved inside the text and onto character
    /// boundaries, so that a span can always be shown.
    pub fn span(self: &Arc<Self>, range: Range<usize>) -> Span {
        let start = self.text.floor_char_boundary(range.start);
        Span {
            source: Arc::clone(self),
            range: start..self.text.ceil_char_boundary(range.end).max(start),
        }
    }

    /// The span of one character. Both numbers count from 1, and columns count characters.
    pub fn span_at(self: &Arc<Self>, line: usize, column: usize) -> Span {
        let mut start = 0;
        for earlier in self.text.split_inclusive('\n').take(line.saturating_sub(1)) {
            start += earlier.len();
        }
        for earlier in self.text[start..].chars().take(column.saturating_sub(1)) {
            start += earlier.len_utf8();
        }
        self.span(start..start + 1)
    }
}

/// A range of bytes in a source.
#[derive(Clone, PartialEq, Eq)]
pub struct Span {
    /// The source that the range is in.
    pub source: Arc<Source>,
    /// The offsets in the source's text.
    pub range: Range<usize>,
}

impl Span {
    /// The line on which the span starts, counting from 1.
    pub fn line(&self) -> usize {
        self.source.text[..self.range.start].matches('\n').count() + 1
    }

    /// The column at which the span starts, in characters and counting from 1.
    pub fn column(&self) -> usize {
        let before = &self.source.text[..self.range.start];
        before.chars().rev().take_while(|c| *c != '\n').count() + 1
    }

    /// The text that the span covers.
    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    /// The span from the start of this one to the end of `last`.
    pub fn to(&self, last: &Self) -> Self {
        self.source.span(self.range.start..last.range.end)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.source.name, self.line())
    }
}

/// The kinds of diagnostic, the most serious first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something is wrong, and the work cannot go on.
    Error,
    /// Something is probably wrong, but the work goes on.
    Warning,
    /// Nothing is wrong, but there is a better way.
    Advice,
    /// A report of how far a wait or a transfer has come. One with an empty message says that it is
    /// over.
    Progress,
}

/// A message for the user, with the places that it is about and hints on what to do.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Diagnostic {
    /// How serious the matter is.
    pub severity: Severity,
    /// What the matter is.
    pub message: String,
    /// The places in the user's input that the message is about.
    #[serde(skip)]
    pub spans: Vec<Span>,
    /// Further facts that explain the message.
    pub notes: Vec<String>,
    /// What the user can do about it.
    pub hints: Vec<String>,
    /// The name of the lint rule that made the diagnostic, if one did.
    #[serde(skip)]
    pub rule: Option<&'static str>,
    /// How much is done, for progress whose end is known.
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
    /// A submission has failed, but the scheduler may have the job all the same. It must not be
    /// submitted again.
    MayBeQueued,
}

impl Diagnostic {
    /// Names what went wrong, for callers that act on it.
    pub fn caused_by(mut self, cause: Cause) -> Self {
        self.cause = Some(cause);
        self
    }

    /// A diagnostic with no place, note or hint.
    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self {
            severity,
            message: message.into(),
            spans: Vec::new(),
            notes: Vec::new(),
            hints: Vec::new(),
            rule: None,
            percent: None,
            cause: None,
        }
    }

    /// A diagnostic of something that keeps the command from succeeding.
    pub fn error(message: impl Into<String>) -> Self {
        Self::new(Severity::Error, message)
    }

    /// A diagnostic of something that is allowed, but probably not meant.
    pub fn warning(message: impl Into<String>) -> Self {
        Self::new(Severity::Warning, message)
    }

    /// A diagnostic that is milder than a warning.
    pub fn advice(message: impl Into<String>) -> Self {
        Self::new(Severity::Advice, message)
    }

    /// A report of progress. `part` is how much is done and how much there is in all, if known.
    pub fn progress(message: impl Into<String>, part: Option<(u64, u64)>) -> Self {
        let mut progress = Self::new(Severity::Progress, message);
        if let Some((done, total)) = part {
            let percent = u128::from(done.min(total)) * 100 / u128::from(total.max(1));
            progress.percent = Some(percent as u8);
        }
        progress
    }

    /// Adds places in a source that the diagnostic points at.
    pub fn at(mut self, spans: impl IntoIterator<Item = Span>) -> Self {
        self.spans.extend(spans);
        self
    }

    /// Adds a line of background.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    /// Adds a line on what the user can do.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Adds a hint that suggests the one of `known` that is nearest to `wrong`, or else lists them.
    pub fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        const MAX_LISTED: usize = 20;
        let known: Vec<&str> = known.into_iter().collect();
        if let Some(right) = nearest(wrong, known.iter().copied()) {
            self.hint(format!("did you mean `{right}`?"))
        } else if known.is_empty() {
            self
        } else if known.len() > MAX_LISTED {
            let listed = known[..MAX_LISTED].join(", ");
            self.hint(format!("choose from {listed}, ..."))
        } else {
            self.hint(format!("choose from {}", known.join(", ")))
        }
    }
}

/// Everything found in one pass over a file.
#[derive(Clone, Debug, Default)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// Adds a diagnostic at the end.
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.0.push(diagnostic);
    }

    /// Whether any of the diagnostics is an error.
    pub fn has_errors(&self) -> bool {
        self.0
            .iter()
            .any(|diagnostic| diagnostic.severity == Severity::Error)
    }
}

/// Why a value cannot be read, before it is known where the value stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValueError {
    /// What is wrong, as a predicate that can follow a key's name, such as `is empty`.
    pub message: String,
    /// What the user can do about it.
    pub hint: String,
}

impl ValueError {
    /// Makes an error from its message and the hint that goes with it.
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            hint: hint.into(),
        }
    }

    /// The diagnostic that reports this error for `subject`, which is usually a key.
    pub fn about(self, subject: &str) -> Diagnostic {
        Diagnostic::error(format!("`{subject}` {}", self.message)).hint(self.hint)
    }
}

impl fmt::Display for ValueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.message, self.hint)
    }
}

/// The known word that `wrong` is most likely a misspelling of, if any is close enough.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let start: String = wrong.chars().take(80).collect();
    let wrong = start.to_lowercase().replace(['-', ' '], "_");
    let (word, edits) = known
        .into_iter()
        .map(|word| {
            (
                word,
                strsim::damerau_levenshtein(&wrong, &word.to_lowercase()),
            )
        })
        .min_by_key(|(_, edits)| *edits)?;
    let max_edits = (wrong.len() / 3).max(1);
    (edits <= max_edits).then_some(word)
}
