//! Puts a layout into a job file. Only the bytes of the values change, so comments and the order of keys stay.

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{Draft, Key, KeyPath};
use jobtile_core::value::{Item, Value};
use jobtile_formats::syntax::toml;
use jobtile_runtime::error::{Context, Error, Result};
use rustix::fs::{Access, access};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::report::Change;

/// A job file in TOML that can be given a layout.
#[derive(Clone, Debug)]
pub struct JobFile(PathBuf);

impl JobFile {
    /// Fails unless the file can be edited, which is best known before any run is paid for.
    pub fn open(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).ok();
        let draft = text.as_deref().and_then(parse);
        let has_keys = draft.is_some_and(|draft| !draft.keys().is_empty());
        let fault = if !has_keys || !path.is_file() {
            "is no job file in TOML"
        } else if access(path, Access::WRITE_OK).is_err() {
            "is read-only"
        } else {
            let real = path.canonicalize();
            return Ok(Self(real.context(|| format!("read {}", path.display()))?));
        };
        let error = Diagnostic::error(format!("{} {fault}, so --write cannot change it", path.display()))
            .hint("leave out --write and make the change that is shown; `jobtile convert --to toml` writes a job file");
        Err(Error::bad_input(error))
    }

    /// Makes the change in the file as it is now.
    pub fn write(&self, change: &Change) -> Result<()> {
        let path = &self.0;
        let action = || format!("write {}", path.display());
        let mut text = std::fs::read_to_string(path).context(action)?;
        for (key, value) in change {
            let Some(edited) = edited(&text, key, value) else {
                let message = format!(
                    "`{key}` cannot be changed in {}, which is left as it was",
                    path.display()
                );
                let error = Diagnostic::error(message).hint("make the change by hand");
                return Err(Error::refused(error));
            };
            text = edited;
        }
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path)).context(action)?;
        file.write_all(text.as_bytes()).context(action)?;
        let permissions = path.metadata().context(action)?.permissions();
        file.as_file()
            .set_permissions(permissions)
            .context(action)?;
        file.as_file().sync_all().context(action)?;
        file.persist(path).context(action)?;
        Ok(())
    }
}

fn parse(text: &str) -> Option<Draft> {
    let mut faults = Diagnostics::default();
    let table = toml::read(&Source::new("", text), &mut faults);
    (!faults.has_errors()).then(|| table.into())
}

/// Splits a dotted key of a change into its component, if it has one, and the rest.
fn component_and_key(path: &str) -> (Option<String>, &str) {
    match path
        .strip_prefix("component.")
        .and_then(|rest| rest.split_once('.'))
    {
        Some((component, key)) => (Some(component.into()), key),
        None => (None, path),
    }
}

/// Where the value of a dotted key is written.
fn place_of(draft: &Draft, path: &str) -> Option<Range<usize>> {
    let (component, key) = component_and_key(path);
    let (key, inner) = key
        .split_once('.')
        .map_or((key, None), |(a, b)| (a, Some(b)));
    let key = Key::named(key)?;
    let mut item = draft.get(&KeyPath { component, key })?;
    if let (Some(inner), Value::Table(table)) = (inner, &item.value) {
        item = table.get(inner)?;
    }
    Some(item.span.as_ref()?.range.clone())
}

/// The position of the line on which a new key goes: after the number of ranks, or else after its table's first key.
fn place_for_new_key(text: &str, draft: &Draft, component: &Option<String>) -> Option<usize> {
    let mut neighbours = draft.keys();
    neighbours.retain(|path| {
        let is_table = matches!(
            draft.get(path).map(|item| &item.value),
            Some(Value::Table(_))
        );
        path.component == *component && path.key != Key::Component && !is_table
    });
    neighbours.sort_by_key(|path| {
        (
            path.key != Key::ThreadsPerProcess,
            path.key != Key::Processes,
        )
    });
    let end = draft.span(neighbours.first()?.clone())?.range.end;
    Some(
        text[end..]
            .find('\n')
            .map_or(text.len(), |offset| end + offset + 1),
    )
}

/// Returns the text with one key changed, if reading that back gives just this change.
fn edited(text: &str, path: &str, value: &serde_json::Value) -> Option<String> {
    let mut draft = parse(text)?;
    let item: Option<Item> = match value {
        serde_json::Value::String(text) if text.is_empty() => None,
        serde_json::Value::String(text) => Some(text.as_str().into()),
        serde_json::Value::Array(words) => {
            let words: Option<Vec<&str>> = words.iter().map(|word| word.as_str()).collect();
            Some(words?.into())
        }
        number => Some(number.as_i64()?.into()),
    };
    let mut result = text.to_owned();
    match (place_of(&draft, path), &item) {
        (Some(place), Some(item)) => result.replace_range(place, &item.value.to_string()),
        // The line stays as a comment, since the comments around it may speak of it.
        (Some(place), None) => {
            let line_start = text[..place.start].rfind('\n').map_or(0, |end| end + 1);
            result.insert_str(line_start, "# ");
        }
        (None, Some(item)) => {
            let (component, key) = component_and_key(path);
            let position = place_for_new_key(text, &draft, &component)?;
            let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
            let before = if text[..position].ends_with('\n') {
                ""
            } else {
                newline
            };
            result.insert_str(
                position,
                &format!("{before}{key} = {}{newline}", item.value),
            );
        }
        (None, None) => return Some(result),
    }
    draft
        .set(path, &Source::new("", "").span(0..0), item)
        .ok()?;
    let as_json = |mut draft: Draft| {
        draft
            .table
            .retain(|entry| !matches!(&entry.item.value, Value::Table(table) if table.is_empty()));
        json!(draft.table)
    };
    (as_json(parse(&result)?) == as_json(draft)).then_some(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_key_changes() {
        let cases = [
            (
                "command = 'a -nt 4' # mine\n",
                "command",
                json!(["a", "-nt", "2"]),
                Some("command = [\"a\", \"-nt\", \"2\"] # mine\n"),
            ),
            (
                "# all\nprocesses = 8  # mine\n",
                "processes",
                json!(2),
                Some("# all\nprocesses = 2  # mine\n"),
            ),
            (
                "processes = 8",
                "threads_per_process",
                json!(4),
                Some("processes = 8\nthreads_per_process = 4\n"),
            ),
            (
                "command = 'a'\r\n[environment]\r\nA = 1\r\n",
                "processes",
                json!(2),
                Some("command = 'a'\r\nprocesses = 2\r\n[environment]\r\nA = 1\r\n"),
            ),
            (
                "[environment]\nA = 1\nB = 2\n",
                "environment.A",
                json!(""),
                Some("[environment]\n# A = 1\nB = 2\n"),
            ),
            (
                "environment = { A = 1, B = 2 }\n",
                "environment.A",
                json!(""),
                None,
            ),
            (
                "[[component]]\nname = 'a'\n[[component]]\nname = 'b'\nprocesses = 1\n",
                "component.a.processes",
                json!(3),
                Some(
                    "[[component]]\nname = 'a'\nprocesses = 3\n[[component]]\nname = 'b'\nprocesses = 1\n",
                ),
            ),
        ];
        for (text, path, value, expected) in cases {
            assert_eq!(edited(text, path, &value).as_deref(), expected, "{text}");
        }
    }
}
