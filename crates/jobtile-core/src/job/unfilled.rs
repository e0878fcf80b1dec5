//! Warns of text that looks as if it would be filled in, and that reaches the job as it was typed.

use super::template::PLACEHOLDERS;
use super::{Draft, Job, Key, Piece, Template};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::value::Value;

/// The name in the first `$NAME` or `${NAME}`.
fn variable_in(text: &str) -> Option<&str> {
    text.split('$').skip(1).find_map(|rest| {
        let rest = rest.strip_prefix('{').unwrap_or(rest);
        let name = rest
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .next()?;
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            .then_some(name)
    })
}

fn variable_of(template: &Template) -> Option<&str> {
    template.0.iter().find_map(|piece| {
        if let Piece::Text(text) = piece {
            variable_in(text)
        } else {
            None
        }
    })
}

/// What stands between `{{` and `}}`.
fn names_in_braces(text: &str) -> impl Iterator<Item = &str> {
    text.split("{{")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once("}}")?.0.trim_start_matches('{').trim()))
}

fn mentions(value: &Value, name: &str) -> bool {
    match value {
        Value::Text(text) => names_in_braces(text).any(|own| own == name),
        Value::List(items) => items.iter().any(|item| mentions(&item.value, name)),
        Value::Table(table) => table.iter().any(|entry| mentions(&entry.item.value, name)),
        _ => false,
    }
}

impl Job {
    pub(super) fn warn_of_unfilled_text(&self, draft: &Draft, diagnostics: &mut Diagnostics) {
        if diagnostics.has_errors() {
            return;
        }
        self.warn_of_placeholders_in_code(draft, diagnostics);
        self.warn_of_unused_keys(draft, diagnostics);
        self.warn_of_variables(draft, diagnostics);
    }

    fn warn_of_placeholders_in_code(&self, draft: &Draft, diagnostics: &mut Diagnostics) {
        let mut known: Vec<&str> = PLACEHOLDERS.into();
        known.extend(self.sweep.iter().flat_map(|sweep| sweep.names()));
        for (key, code) in [
            (Key::Setup, self.setup.join("\n")),
            (Key::Script, self.script.clone().unwrap_or_default()),
        ] {
            let is_placeholder =
                |name: &&str| known.contains(name) || name.starts_with(super::mounts::PLACEHOLDER);
            let Some(name) = names_in_braces(&code).find(is_placeholder) else {
                continue;
            };
            let variable = name
                .to_ascii_uppercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let warning = Diagnostic::warning(format!(
                "`{}` is code, so {{{{{name}}}}} stays in it as typed",
                key.name()
            ));
            let cure = format!(
                "write ${variable} there, and {variable} = \"{{{{{name}}}}}\" under [environment]"
            );
            diagnostics.push(warning.at(draft.span(key)).hint(cure));
        }
    }

    /// A table's columns are left out, since a job seldom needs them all.
    fn warn_of_unused_keys(&self, draft: &Draft, diagnostics: &mut Diagnostics) {
        let (Some(sweep), Some(Value::Table(written))) = (
            &self.sweep,
            draft.table.get("sweep").map(|item| &item.value),
        ) else {
            return;
        };
        let is_used = |name: &str| {
            draft
                .table
                .iter()
                .any(|entry| mentions(&entry.item.value, name))
                || draft
                    .credentials
                    .values()
                    .any(|text| names_in_braces(text).any(|own| own == name))
        };
        for name in sweep
            .names()
            .filter(|name| written.has(name) && !is_used(name) && !is_used("index"))
        {
            let warning = Diagnostic::warning(format!(
                "nothing uses {{{{{name}}}}}, so its values make no difference"
            ));
            let span = written
                .iter()
                .find(|entry| entry.key == name)
                .and_then(|entry| entry.key_span.clone());
            diagnostics.push(
                warning
                    .at(span)
                    .hint("put it in `command`, in a path or in [environment]"),
            );
        }
    }

    fn warn_of_variables(&self, draft: &Draft, diagnostics: &mut Diagnostics) {
        let mut paths: Vec<(&Template, Option<Span>)> = Vec::new();
        for (key, path) in [
            (Key::Directory, &self.directory),
            (Key::Stdin, &self.stdin),
            (Key::Stdout, &self.stdout),
            (Key::Stderr, &self.stderr),
            (Key::Record, &self.record),
        ] {
            paths.extend(path.as_ref().map(|path| (path, draft.span(key))));
        }
        for one in self.transfers() {
            let end = one
                .far
                .iter()
                .chain([&one.file])
                .find(|end| variable_of(end).is_some());
            paths.extend(end.map(|end| (end, one.span.clone())));
        }
        // An argument may be code for a shell, unless it is plainly a path.
        let is_path = |word: &&Template| {
            let text = word.shown();
            text.starts_with('$') && text.contains('/') && !text.contains(char::is_whitespace)
        };
        paths.extend(
            self.commands
                .iter()
                .flatten()
                .flatten()
                .find(is_path)
                .map(|word| (word, draft.span(Key::Command))),
        );
        for (path, span) in paths {
            let Some(name) = variable_of(path) else {
                continue;
            };
            let cure = match name {
                "HOME" | "SCRATCH" => format!("write {{{{filesystem.{name}}}}} in its place"),
                "TMPDIR" => "write {{filesystem.TMP}} in its place".into(),
                _ if name.contains("JOB") && name.ends_with("ID") => {
                    "write {{job_id}} in its place".into()
                }
                _ => "write the path out".into(),
            };
            let warning = Diagnostic::warning(format!(
                "no shell reads this path, so ${name} stays in it as typed"
            ));
            diagnostics.push(warning.at(span).hint(cure));
        }
        let Some(Value::Table(written)) = draft.table.get("environment").map(|item| &item.value)
        else {
            return;
        };
        for (variable, value) in &self.environment {
            let (Some(name), Some(item)) = (variable_of(value), written.get(variable)) else {
                continue;
            };
            let warning = Diagnostic::warning(format!(
                "no shell reads this value, so ${name} stays in it as typed"
            ));
            diagnostics.push(
                warning
                    .at(item.span.clone())
                    .hint(format!("to have it expanded, export {variable} in `setup`")),
            );
        }
    }
}
