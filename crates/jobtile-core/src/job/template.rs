//! Text with `{{placeholders}}` that are filled in when the job runs.

use std::str::FromStr;

use crate::diagnostic::{Mistake, nearest};

pub const PLACEHOLDERS: [&str; 4] = ["index", "job_id", "nodes", "head_host"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Placeholder(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(pub Vec<Piece>);

impl Template {
    pub fn literal(text: &str) -> Self {
        Self(vec![Piece::Text(text.into())])
    }

    /// The spelling of `text` that fills in to exactly `text`.
    pub fn escape(text: &str) -> String {
        text.replace("{{", "{{{{")
    }

    pub fn fill(&self, value_of: impl Fn(&str) -> String) -> String {
        let filled = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Placeholder(name) => value_of(name),
        });
        filled.collect()
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| {
            if let Piece::Placeholder(name) = piece {
                Some(name.as_str())
            } else {
                None
            }
        })
    }

    /// As the user would read it, with the placeholders left in.
    pub fn shown(&self) -> String {
        self.fill(|name| format!("{{{{{name}}}}}"))
    }

    /// As it stands in a job file.
    pub fn written(&self) -> String {
        let each = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => Self::escape(text),
            Piece::Placeholder(name) => format!("{{{{{name}}}}}"),
        });
        each.collect()
    }

    pub fn check(self, sweep_keys: &[String]) -> Result<Self, Mistake> {
        let known = || {
            PLACEHOLDERS
                .into_iter()
                .chain(sweep_keys.iter().map(String::as_str))
        };
        let Some(wrong) = self
            .placeholders()
            .find(|name| !known().any(|known| known == *name))
        else {
            return Ok(self);
        };
        let cure = match nearest(wrong, known()) {
            Some(right) => format!("did you mean `{{{{{right}}}}}`?"),
            None => {
                format!(
                    "choose from {}, or write {{{{{{{{ for a literal {{{{",
                    known().collect::<Vec<_>>().join(", ")
                )
            }
        };
        Err(Mistake::new(
            format!("has the unknown placeholder `{{{{{wrong}}}}}`"),
            cure,
        ))
    }
}

impl FromStr for Template {
    type Err = Mistake;

    fn from_str(mut rest: &str) -> Result<Self, Mistake> {
        let (mut pieces, mut text) = (Vec::new(), String::new());
        while let Some((before, after)) = rest.split_once("{{") {
            text.push_str(before);
            if let Some(after) = after.strip_prefix("{{") {
                text.push_str("{{");
                rest = after;
                continue;
            }
            // In `{{{name}}`, the first brace is text.
            let after = after
                .strip_prefix('{')
                .inspect(|_| text.push('{'))
                .unwrap_or(after);
            let unclosed = || {
                Mistake::new(
                    "has a `{{` that is never closed",
                    "write {{{{ for a literal {{",
                )
            };
            let (name, after) = after.split_once("}}").ok_or_else(unclosed)?;
            pieces.extend([
                Piece::Text(std::mem::take(&mut text)),
                Piece::Placeholder(name.trim().into()),
            ]);
            rest = after;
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
