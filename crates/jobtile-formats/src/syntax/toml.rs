//! Reads TOML into values that know their spans, and writes such values as TOML.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source, Span};
use jobtile_core::job::{Key, keep_spelling};
use jobtile_core::value::{Entry, Item, Table, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Reports the first error of each line, and returns what could be read of the other lines.
pub fn read(source: &Arc<Source>, diagnostics: &mut Diagnostics) -> Table {
    let (parsed, errors) = DeTable::parse_recoverable(&source.text);
    let mut broken_lines = Vec::new();
    for error in errors.iter().take(200) {
        let span = source.span(error.span().unwrap_or(0..0));
        let line = line_around(&span);
        if !broken_lines.contains(&line) {
            diagnostics.push(
                Diagnostic::error(format!("this is not valid TOML: {}", error.message()))
                    .hint(hint(&source.text[line.clone()], error.message()))
                    .at([span]),
            );
            broken_lines.push(line);
        }
    }
    let mut reader = Reader {
        source,
        broken_lines: &broken_lines,
        diagnostics,
    };
    reader.table(parsed.get_ref())
}

fn line_around(span: &Span) -> Range<usize> {
    let text = &span.source.text;
    let at = span.range.start;
    let start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let end = text[at..]
        .find('\n')
        .map_or(text.len(), |length| at + length);
    start..end
}

/// Suggests how to mend a line, given the parser's message about it.
fn hint(line: &str, message: &str) -> String {
    if message.contains("duplicate") {
        return "give each key once".into();
    }
    if line.contains(['“', '”', '‘', '’']) {
        return "replace the typographic quotes with plain ones".into();
    }
    if line.starts_with("```") {
        return "remove the Markdown fence".into();
    }
    if line.trim_start().starts_with("//") {
        return "a comment begins with # in TOML, and JSON has none".into();
    }
    if line.contains('\u{a0}') {
        return "replace the no-break space with a plain one".into();
    }
    let (key, value) = line.split_once('=').unwrap_or_default();
    let key = key.trim();
    let value = value.trim();
    let lowercase = value.to_lowercase();
    if lowercase == "true" || lowercase == "false" {
        return format!("write {key} = {lowercase}");
    }
    if message.contains("recursion") {
        return "nest no deeper than 80".into();
    }
    if !value.is_empty() && value.len() < 80 && !value.contains(['"', '\'', '[', '{']) {
        let without_comment = value.split('#').next().unwrap_or_default().trim();
        return format!("text needs quotes: {key} = \"{without_comment}\"");
    }
    "write each setting as key = value, with text in quotes and every bracket closed".into()
}

/// Parses a text that is one TOML value. The spans point into a copy of the text.
fn parse_value(text: &str) -> Option<Item> {
    let source = Source::new("", text);
    let mut diagnostics = Diagnostics::default();
    let mut reader = Reader {
        source: &source,
        broken_lines: &[],
        diagnostics: &mut diagnostics,
    };
    let item = reader.item(&DeValue::parse(text).ok()?);
    if diagnostics.has_errors() {
        None
    } else {
        Some(item)
    }
}

/// Parses the value of the key `path` as TOML, unless it is better taken as text.
fn parse_setting(text: &str, path: &str) -> Option<Value> {
    let mut item = parse_value(text.trim())?;
    if path.split('.').next() == Some(Key::Sweep.name()) {
        keep_spelling(&mut item);
    }
    match item.value {
        // No key takes a fraction, and `true` is a program's name to every key but a flag.
        Value::Float(_) => None,
        Value::Bool(_) if !Key::named(path).is_some_and(Key::is_flag) => None,
        value => Some(value),
    }
}

/// Reads the value of the key `path` as `--set` takes it: as in TOML, or else as text that needs no
/// quotes.
pub fn read_value(at: &Span, path: &str) -> Item {
    let text = &at.source.text[at.range.clone()];
    let value = parse_setting(text, path).unwrap_or_else(|| Value::Text(text.into()));
    let mut item = Item::from(value);
    set_spans(&mut item, at);
    item
}

/// Reads a value that must be TOML. It and everything inside it get the span `at`.
pub fn read_exact_value(text: &str, at: &Span) -> Option<Item> {
    let mut item = parse_value(text)?;
    set_spans(&mut item, at);
    Some(item)
}

fn set_spans(item: &mut Item, at: &Span) {
    item.span = Some(at.clone());
    match &mut item.value {
        Value::List(items) => {
            for item in items {
                set_spans(item, at);
            }
        }
        Value::Table(table) => {
            for (key_span, item) in table.parts_mut() {
                *key_span = Some(at.clone());
                set_spans(item, at);
            }
        }
        _ => {}
    }
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    /// Keys on these lines are left out, because the lines have been reported as invalid.
    broken_lines: &'a [Range<usize>],
    diagnostics: &'a mut Diagnostics,
}

impl Reader<'_> {
    fn is_on_broken_line(&self, offset: usize) -> bool {
        self.broken_lines
            .iter()
            .any(|line| (line.start..=line.end).contains(&offset))
    }

    fn table(&mut self, parsed: &DeTable<'_>) -> Table {
        let mut table = Table::default();
        for (key, value) in parsed.iter() {
            if self.is_on_broken_line(key.span().start) {
                continue;
            }
            table.push(Entry {
                key: key.get_ref().to_string(),
                key_span: Some(self.source.span(key.span())),
                item: self.item(value),
            });
        }
        table
    }

    fn item(&mut self, value: &Spanned<DeValue<'_>>) -> Item {
        let span = self.source.span(value.span());
        let value = match value.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) => {
                match i64::from_str_radix(number.as_str(), number.radix()) {
                    Ok(number) => Value::Integer(number),
                    Err(_) => {
                        self.diagnostics.push(
                            Diagnostic::error("this number is too large")
                                .at([span.clone()])
                                .hint("check its digits"),
                        );
                        Value::Integer(1)
                    }
                }
            }
            DeValue::Float(number) => Value::Float(number.as_str().parse().unwrap_or(f64::NAN)),
            DeValue::Boolean(flag) => Value::Bool(*flag),
            // An unquoted 12:00:00 is a time of day to TOML, and a time limit to its writer.
            DeValue::Datetime(_) => Value::Text(span.text().into()),
            DeValue::Array(items) => {
                Value::List(items.iter().map(|item| self.item(item)).collect())
            }
            DeValue::Table(table) => Value::Table(self.table(table)),
        };
        Item::at(value, span)
    }
}

/// Writes a table as a TOML document.
pub fn write(table: &Table) -> String {
    let mut text = String::new();
    write_section(&mut text, "", table);
    text
}

/// Tells whether a text consists of whole lines that can stand as they are between triple quotes.
fn is_block(text: &str) -> bool {
    text.ends_with('\n')
        && !text.contains("'''")
        && !text.contains(|c: char| c.is_control() && c != '\n' && c != '\t')
}

/// Returns the tables that an entry is written as, each under a header of its own. A long table
/// gives one, and a list of tables one for each. An entry that is written inline gives none.
fn sections(entry: &Entry) -> Vec<&Table> {
    let is_plain_key = !entry.key.is_empty()
        && entry
            .key
            .chars()
            .all(|c| c.is_ascii_lowercase() || c == '_');
    if !is_plain_key {
        return Vec::new();
    }
    match &entry.item.value {
        Value::Table(table) if entry.to_string().len() > 60 => vec![table],
        Value::List(items) => {
            let mut tables = Vec::new();
            for item in items {
                let Value::Table(table) = &item.value else {
                    return Vec::new();
                };
                tables.push(table);
            }
            tables
        }
        _ => Vec::new(),
    }
}

fn write_section(text: &mut String, path: &str, table: &Table) {
    for entry in table.iter() {
        if !sections(entry).is_empty() {
            continue;
        }
        if let Value::Text(lines) = &entry.item.value
            && path.is_empty()
            && is_block(lines)
        {
            let _ = writeln!(text, "{} = '''\n{lines}'''", entry.key);
        } else {
            let _ = writeln!(text, "{entry}");
        }
    }
    for entry in table.iter() {
        let path = if path.is_empty() {
            entry.key.clone()
        } else {
            format!("{path}.{}", entry.key)
        };
        for inner in sections(entry) {
            let holds_only_sections =
                !inner.is_empty() && inner.iter().all(|entry| !sections(entry).is_empty());
            if matches!(entry.item.value, Value::List(_)) {
                let _ = writeln!(text, "\n[[{path}]]");
            } else if !holds_only_sections {
                let _ = writeln!(text, "\n[{path}]");
            }
            write_section(text, &path, inner);
        }
    }
}
