//! Edits a script's text in place, so that all that is not touched stays as its author wrote it.

mod launches;
mod variables;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use jobtile_core::diagnostic::{Diagnostic, Span};
use jobtile_core::words::one_line;

pub use self::launches::sets_variable;
pub use self::variables::{own_variable, set_hosts};
use crate::{BatchScript, first_line};

/// A note that holds for more lines than this shows only the first of them.
const MAX_PLACES: usize = 20;

/// Commands whose effect does not depend on the working directory.
const DIRECTORY_INDEPENDENT: [&str; 9] = [
    "module", "ml", "set", "echo", "date", "hostname", "ulimit", "umask", "setenv",
];

/// The range that an edit replaces. Edits sort by their start; at one start, an insertion comes
/// first, and then the longest replacement.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EditRange {
    start: usize,
    replaces_text: bool,
    end: Reverse<usize>,
}

impl EditRange {
    fn new(range: Range<usize>) -> Self {
        Self {
            start: range.start,
            replaces_text: !range.is_empty(),
            end: Reverse(range.end),
        }
    }
}

/// A set of edits to a script's body, and the warnings about them.
pub struct Rewrite<'a> {
    batch: &'a BatchScript,
    edits: BTreeMap<EditRange, String>,
    /// The warnings about what a person should check.
    pub notes: Vec<Diagnostic>,
    /// The messages that [`Self::note`] has added to `notes`.
    noted: HashSet<String>,
}

impl<'a> Rewrite<'a> {
    /// Starts with no edits.
    pub fn new(batch: &'a BatchScript) -> Self {
        Self {
            batch,
            edits: BTreeMap::new(),
            notes: Vec::new(),
            noted: HashSet::new(),
        }
    }

    /// Replaces a range of the body. A further edit of the same range appends its text.
    pub fn replace(&mut self, range: Range<usize>, text: String) {
        self.edits
            .entry(EditRange::new(range))
            .or_default()
            .push_str(&text);
    }

    /// Adds a warning. If the message has been given before, that warning gets a further place.
    pub fn note(&mut self, span: &Span, message: String, hint: &str) {
        if self.noted.insert(message.clone()) {
            let warning = Diagnostic::warning(message)
                .at([first_line(span)])
                .hint(hint);
            self.notes.push(warning);
            return;
        }
        let earlier = self.notes.iter_mut().rfind(|note| note.message == message);
        if let Some(earlier) = earlier
            && earlier.spans.len() < MAX_PLACES
        {
            earlier.spans.push(first_line(span));
        }
    }

    /// Takes the directives out, and leaves their comments.
    pub fn remove_directives(&mut self) {
        let batch = self.batch;
        for directive in &batch.directives {
            // HTCondor's directives are not in the same text as its command.
            if directive.span.source != batch.body.source {
                continue;
            }
            let range = directive.span.range.clone();
            let Some(comment) = &directive.comment else {
                let after_newline = (range.end + 1).min(batch.source.text.len());
                self.replace(range.start..after_newline, String::new());
                continue;
            };
            let words: Vec<_> = directive
                .words
                .iter()
                .map(|word| one_line(word.span.text()))
                .collect();
            let options = words.join(" ");
            let comment = comment.trim_matches(['#', ' ', '\t']);
            self.replace(range, format!("# Was {options}: {comment}"));
        }
    }

    /// Returns the text of a range, with the edits so far. An edit within another is skipped.
    pub fn text(&self, range: Range<usize>) -> String {
        let source = &self.batch.body.source.text;
        let first_possible = EditRange {
            start: range.start,
            replaces_text: false,
            end: Reverse(usize::MAX),
        };
        let mut text = String::new();
        let mut copied_to = range.start;
        for (edit, replacement) in self.edits.range(first_possible..) {
            if edit.start >= range.end {
                break;
            }
            let Reverse(end) = edit.end;
            if edit.start >= copied_to && end <= range.end {
                text += &source[copied_to..edit.start];
                text += replacement;
                copied_to = end;
            }
        }
        text + &source[copied_to..range.end]
    }

    /// Returns the edited body without its `#!` line, in two parts: the comments before the line
    /// that holds the offset `first_code`, and the rest.
    pub fn split_body(&self, first_code: Option<usize>) -> (String, String) {
        let text = &self.batch.body.source.text;
        let start = if text.starts_with("#!") {
            text.find('\n').map_or(text.len(), |newline| newline + 1)
        } else {
            0
        };
        let code_line = match first_code {
            Some(offset) => text[..offset].rfind('\n').map_or(0, |newline| newline + 1),
            None => text.len(),
        };
        let middle = code_line.max(start);
        let mut opening = String::new();
        // The comments of HTCondor's submit file are outside the body.
        if self.batch.body.source != self.batch.source {
            for line in self.batch.source.text.lines() {
                if line.trim_start().starts_with('#') {
                    opening += line;
                    opening.push('\n');
                }
            }
        }
        opening += &self.text(start..middle);
        (opening, self.text(middle..text.len()))
    }
}

impl BatchScript {
    /// Whether the script goes to a directory of its own choice before it does anything that
    /// depends on where it is.
    pub(super) fn changes_directory_first(&self) -> bool {
        for command in &self.body.commands {
            if command.captured > 0 || DIRECTORY_INDEPENDENT.contains(&command.name()) {
                continue;
            }
            if command.name() != "cd" {
                return false;
            }
            let Some(target) = command.words.get(1) else {
                return false;
            };
            // A path that begins with a variable is taken to be absolute.
            let start = target.value.start();
            return start.is_empty() || start.starts_with('/');
        }
        false
    }
}
