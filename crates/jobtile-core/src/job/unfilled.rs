//! Warns of text that looks as if it would be filled in, but reaches the job as it was typed.

use super::Sweep;
use super::{Draft, JobValues, Key, Piece, Template, mounts};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::template::{PLACEHOLDERS, in_braces};
use crate::value::Value;

/// The name in the first `$NAME` or `${NAME}`.
fn variable_in(text: &str) -> Option<&str> {
    for rest in text.split('$').skip(1) {
        let rest = rest.strip_prefix('{').unwrap_or(rest);
        let end = rest
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(rest.len());
        let name = &rest[..end];
        if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
            return Some(name);
        }
    }
    None
}

fn variable_of(template: &Template) -> Option<&str> {
    template.0.iter().find_map(|piece| match piece {
        Piece::Text(text) => variable_in(text),
        Piece::Placeholder(_) => None,
    })
}

/// The names that stand between `{{` and `}}`.
fn names_in_braces(text: &str) -> impl Iterator<Item = &str> {
    text.split("{{").skip(1).filter_map(|rest| {
        let (inside, _) = rest.split_once("}}")?;
        Some(inside.trim_start_matches('{').trim())
    })
}

fn has_placeholder(text: &str, name: &str) -> bool {
    names_in_braces(text).any(|found| found == name)
}

/// Whether `{{name}}` occurs anywhere in the job, its credentials included.
fn is_used(draft: &Draft, name: &str) -> bool {
    draft
        .table
        .iter()
        .any(|entry| mentions(&entry.item.value, name))
        || draft
            .credentials
            .values()
            .any(|text| has_placeholder(text, name))
}

/// Whether an argument is plainly a path that begins with a variable. Any other argument with a
/// `$` may be code for a shell.
fn is_path_with_variable(word: &Template) -> bool {
    let text = word.shown();
    text.starts_with('$') && text.contains('/') && !text.contains(char::is_whitespace)
}

/// Warns if `path` holds a shell variable, and names the placeholder to use instead.
fn warn_of_variable_in_path(path: &Template, span: Option<Span>, diagnostics: &mut Diagnostics) {
    let Some(name) = variable_of(path) else {
        return;
    };
    let hint = if name == "HOME" || name == "SCRATCH" {
        format!("write {{{{filesystem.{name}}}}} in its place")
    } else if name == "TMPDIR" {
        "write {{filesystem.TMP}} in its place".into()
    } else if name.contains("JOB") && name.ends_with("ID") {
        "write {{job_id}} in its place".into()
    } else {
        "write the path out".into()
    };
    let message = format!("no shell reads this path, so ${name} stays in it as typed");
    diagnostics.push(Diagnostic::warning(message).at(span).hint(hint));
}

fn mentions(value: &Value, name: &str) -> bool {
    match value {
        Value::Text(text) => has_placeholder(text, name),
        Value::List(items) => items.iter().any(|item| mentions(&item.value, name)),
        Value::Table(table) => table.iter().any(|entry| mentions(&entry.item.value, name)),
        _ => false,
    }
}

impl JobValues {
    pub(super) fn warn_of_unfilled_text(&self, draft: &Draft, diagnostics: &mut Diagnostics) {
        if diagnostics.has_errors() {
            return;
        }
        self.warn_of_placeholders_in_code(draft, diagnostics);
        self.warn_of_unused_keys(draft, diagnostics);
        self.warn_of_variables_in_paths(draft, diagnostics);
        self.warn_of_variables_in_environment(draft, diagnostics);
    }

    fn warn_of_placeholders_in_code(&self, draft: &Draft, diagnostics: &mut Diagnostics) {
        let mut known: Vec<&str> = PLACEHOLDERS.into();
        if let Some(sweep) = &self.sweep {
            known.extend(sweep.names());
        }
        let setup = self.setup.join("\n");
        let script = self.script.as_deref().unwrap_or_default();
        for (key, code) in [(Key::Setup, setup.as_str()), (Key::Script, script)] {
            let found = names_in_braces(code)
                .find(|name| known.contains(name) || name.starts_with(mounts::PLACEHOLDER));
            let Some(name) = found else {
                continue;
            };
            let placeholder = in_braces(name);
            let variable = name
                .to_ascii_uppercase()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let message = format!(
                "`{}` is code, so {placeholder} stays in it as typed",
                key.name()
            );
            let hint = format!(
                "write ${variable} there, and {variable} = \"{placeholder}\" under [environment]"
            );
            diagnostics.push(Diagnostic::warning(message).at(draft.span(key)).hint(hint));
        }
    }

    /// Warns of a sweep's keys that nothing uses. The columns of a table of rows are left out,
    /// since a job seldom needs them all.
    fn warn_of_unused_keys(&self, draft: &Draft, diagnostics: &mut Diagnostics) {
        let Some(sweep) = &self.sweep else {
            return;
        };
        let Some(Value::Table(written)) = draft.table.value("sweep") else {
            return;
        };
        for name in sweep.names() {
            if !written.has(name)
                || Sweep::size_key(name).is_some()
                || is_used(draft, name)
                || is_used(draft, "index")
            {
                continue;
            }
            let entry = written.iter().find(|entry| entry.key == name);
            let message = format!(
                "nothing uses {}, so its values make no difference",
                in_braces(name)
            );
            let warning = Diagnostic::warning(message)
                .at(entry.and_then(|entry| entry.key_span.clone()))
                .hint("put it in `command`, in a path or in [environment]");
            diagnostics.push(warning);
        }
    }

    fn warn_of_variables_in_paths(&self, draft: &Draft, diagnostics: &mut Diagnostics) {
        for (key, path) in [
            (Key::Directory, &self.directory),
            (Key::Stdin, &self.stdin),
            (Key::Stdout, &self.stdout),
            (Key::Stderr, &self.stderr),
            (Key::Record, &self.record),
        ] {
            if let Some(path) = path {
                warn_of_variable_in_path(path, draft.span(key), diagnostics);
            }
        }
        for transfer in self.transfers() {
            // A transfer gets one warning, even if both of its ends hold a variable.
            let end = match &transfer.remote {
                Some(remote) if variable_of(remote).is_some() => remote,
                _ => &transfer.file,
            };
            warn_of_variable_in_path(end, transfer.span.clone(), diagnostics);
        }
        let mut words = self.commands.iter().flatten().flatten();
        if let Some(word) = words.find(|word| is_path_with_variable(word)) {
            warn_of_variable_in_path(word, draft.span(Key::Command), diagnostics);
        }
    }

    fn warn_of_variables_in_environment(&self, draft: &Draft, diagnostics: &mut Diagnostics) {
        let Some(Value::Table(written)) = draft.table.value("environment") else {
            return;
        };
        for (variable, value) in &self.environment {
            if let Some(name) = variable_of(value)
                && let Some(item) = written.get(variable)
            {
                let message = format!("no shell reads this value, so ${name} stays in it as typed");
                let warning = Diagnostic::warning(message)
                    .at(item.span.clone())
                    .hint(format!("to have it expanded, export {variable} in `setup`"));
                diagnostics.push(warning);
            }
        }
    }
}
