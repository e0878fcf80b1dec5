//! One option of a directive, as it was read.

use jobtile_core::diagnostic::Span;

/// An option, or one resource in an option's list.
#[derive(Clone, Debug)]
pub struct ParsedOption {
    /// The option's canonical name, without dashes.
    pub name: String,
    /// The option as the user spelt it, for messages.
    pub label: String,
    /// The option's values, without quotes.
    pub values: Vec<String>,
    /// The option and its values in the script.
    pub span: Span,
    /// The text that would give this option in a directive of its own.
    pub written: String,
}

impl ParsedOption {
    /// Returns the first value, or empty text if there is none.
    pub fn text(&self) -> &str {
        self.values.first().map_or("", String::as_str)
    }

    /// Treats one `NAME=VALUE` within this option's value as an option of its own.
    pub fn item(&self, text: &str) -> Self {
        let (name, values) = match text.split_once('=') {
            Some((name, value)) => (name, vec![value.to_owned()]),
            None => (text, Vec::new()),
        };
        let span = match self.span.text().find(text) {
            Some(offset) => {
                let start = self.span.range.start + offset;
                self.span.source.span(start..start + text.len())
            }
            None => self.span.clone(),
        };
        let written = if text.contains(' ') {
            format!("{} \"{text}\"", self.label)
        } else {
            format!("{} {text}", self.label)
        };
        Self {
            name: name.into(),
            label: name.into(),
            values,
            span,
            written,
        }
    }

    /// Returns the same option with another value.
    pub(crate) fn with_value(&self, text: &str) -> Self {
        Self {
            values: vec![text.into()],
            ..self.clone()
        }
    }
}
