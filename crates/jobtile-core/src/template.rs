//! Text with `{{placeholders}}` that are filled in when the job runs.

use std::str::FromStr;

use crate::diagnostic::{ValueError, nearest};

/// The placeholders that every job has.
pub const PLACEHOLDERS: [&str; 6] = [
    "index",
    "job_id",
    "nodes",
    "head_host",
    "processes",
    "threads_per_process",
];

/// A stretch of literal text, or the name of a placeholder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Text that stands for itself.
    Text(String),
    /// The name between the braces of `{{name}}`.
    Placeholder(String),
}

/// Text that is split at its placeholders.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(pub Vec<Piece>);

impl Template {
    /// A template that is exactly `text`, whatever braces that holds.
    pub fn literal(text: &str) -> Self {
        Self(vec![Piece::Text(text.into())])
    }

    /// The spelling of `text` that fills in to exactly `text`.
    pub fn escape(text: &str) -> String {
        text.replace("{{", "{{{{")
    }

    /// The text with each placeholder replaced by `value_of` its name.
    pub fn fill(&self, value_of: impl Fn(&str) -> String) -> String {
        let mut filled = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => filled.push_str(text),
                Piece::Placeholder(name) => filled.push_str(&value_of(name)),
            }
        }
        filled
    }

    /// The names of the placeholders, in order.
    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Placeholder(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    pub(crate) fn is_constant(&self) -> bool {
        self.placeholders().next().is_none()
    }

    /// The text for a message, with the placeholders left in and nothing escaped.
    pub fn shown(&self) -> String {
        self.fill(in_braces)
    }

    /// The text as it stands in a job file, with literal braces escaped.
    pub fn written(&self) -> String {
        let mut written = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => written.push_str(&Self::escape(text)),
                Piece::Placeholder(name) => written.push_str(&in_braces(name)),
            }
        }
        written
    }

    /// Fails if a placeholder is neither built in nor one of `sweep_keys`.
    pub fn check(self, sweep_keys: &[String]) -> Result<Self, ValueError> {
        for name in self.placeholders() {
            if !PLACEHOLDERS.contains(&name) && !sweep_keys.iter().any(|key| key == name) {
                return Err(unknown_placeholder(name, sweep_keys));
            }
        }
        Ok(self)
    }
}

/// Writes `name` as the placeholder `{{name}}`.
pub(crate) fn in_braces(name: &str) -> String {
    format!("{{{{{name}}}}}")
}

fn unknown_placeholder(wrong: &str, sweep_keys: &[String]) -> ValueError {
    let mut known: Vec<&str> = PLACEHOLDERS.into();
    let others = sweep_keys.iter().map(String::as_str);
    known.extend(others.filter(|key| !PLACEHOLDERS.contains(key)));
    let hint = match nearest(wrong, known.iter().copied()) {
        Some(right) => format!("did you mean `{}`?", in_braces(right)),
        None => format!(
            "choose from {}, or write {{{{{{{{ for a literal {{{{",
            known.join(", ")
        ),
    };
    let message = format!("has the unknown placeholder `{}`", in_braces(wrong));
    ValueError::new(message, hint)
}

impl FromStr for Template {
    type Err = ValueError;

    fn from_str(mut rest: &str) -> Result<Self, ValueError> {
        let mut pieces = Vec::new();
        let mut text = String::new();
        while let Some((before, mut after)) = rest.split_once("{{") {
            text.push_str(before);
            if let Some(after_escape) = after.strip_prefix("{{") {
                text.push_str("{{");
                rest = after_escape;
                continue;
            }
            // In `{{{name}}`, the first brace is text.
            if let Some(after_brace) = after.strip_prefix('{') {
                text.push('{');
                after = after_brace;
            }
            let Some((name, after_name)) = after.split_once("}}") else {
                return Err(ValueError::new(
                    "has a `{{` that is never closed",
                    "write {{{{ for a literal {{",
                ));
            };
            pieces.push(Piece::Text(std::mem::take(&mut text)));
            pieces.push(Piece::Placeholder(name.trim().into()));
            rest = after_name;
        }
        pieces.push(Piece::Text(text + rest));
        Ok(Self(pieces))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_filled_and_escapes_are_not() {
        let template: Template = "{{{{x}} {{ nodes }}}".parse().unwrap();
        assert_eq!(template.fill(str::to_uppercase), "{{x}} NODES}");
    }

    #[test]
    fn escaped_text_comes_back_whole() {
        for text in ["{{", "{{{", "{{{{a}}", "}}{"] {
            assert_eq!(
                Template::escape(text).parse::<Template>().unwrap().shown(),
                text
            );
        }
    }
}
