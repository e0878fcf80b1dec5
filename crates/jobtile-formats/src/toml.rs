//! TOML to values with their places, and back.

use std::fmt::Write;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source, Span};
use jobtile_core::job::{Key, keep_spelling};
use jobtile_core::value::{Entry, Item, Table, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Reports the first mistake of each line, and returns what could be read of the other lines.
pub fn read(source: &Arc<Source>, diagnostics: &mut Diagnostics) -> Table {
    let (parsed, errors) = DeTable::parse_recoverable(&source.text);
    let mut broken: Vec<std::ops::Range<usize>> = Vec::new();
    for error in errors.iter().take(200) {
        let span = source.span(error.span().unwrap_or(0..0));
        let line = line_around(&span);
        if !broken.contains(&line) {
            diagnostics.push(
                Diagnostic::error(format!("this is not valid TOML: {}", error.message()))
                    .hint(cure(&source.text[line.clone()], error.message()))
                    .at([span]),
            );
            broken.push(line);
        }
    }
    let is_sound = |start: usize| {
        !broken
            .iter()
            .any(|line| (line.start..=line.end).contains(&start))
    };
    Reader {
        source,
        is_sound: &is_sound,
        diagnostics,
    }
    .table(parsed.get_ref())
}

fn line_around(span: &Span) -> std::ops::Range<usize> {
    let (text, at) = (&span.source.text, span.range.start);
    text[..at].rfind('\n').map_or(0, |end| end + 1)
        ..text[at..].find('\n').map_or(text.len(), |end| at + end)
}

fn cure(line: &str, message: &str) -> String {
    match line
        .split_once('=')
        .map(|(key, value)| (key.trim(), value.trim()))
    {
        _ if message.contains("duplicate") => "give each key once".into(),
        _ if line.contains(['“', '”', '‘', '’']) => {
            "replace the typographic quotes with plain ones".into()
        }
        _ if line.starts_with("```") => "remove the Markdown fence".into(),
        _ if line.trim_start().starts_with("//") => {
            "a comment begins with # in TOML, and JSON has none".into()
        }
        _ if line.contains('\u{a0}') => "replace the no-break space with a plain one".into(),
        Some((key, value)) if ["true", "false"].contains(&value.to_lowercase().as_str()) => {
            format!("write {key} = {}", value.to_lowercase())
        }
        _ if message.contains("recursion") => "nest no deeper than 80".into(),
        Some((key, value))
            if !value.is_empty() && value.len() < 80 && !value.contains(['"', '\'', '[', '{']) =>
        {
            format!(
                "text needs quotes: {key} = \"{}\"",
                value.split('#').next().unwrap_or_default().trim()
            )
        }
        _ => {
            "write each setting as key = value, with text in quotes and every bracket closed".into()
        }
    }
}

/// A value as `--set` takes it: as in TOML, or else as text without its quotes.
/// No key takes a fraction, and `true` is a program's name to all but a flag.
pub fn read_value(at: &Span, path: &str) -> Item {
    let text = &at.source.text[at.range.clone()];
    let is_flag = Key::named(path).is_some_and(Key::is_flag);
    let (source, mut diagnostics) = (Source::new("", text.trim()), Diagnostics::default());
    let mut reader = Reader {
        source: &source,
        is_sound: &|_| true,
        diagnostics: &mut diagnostics,
    };
    let mut parsed = DeValue::parse(&source.text)
        .ok()
        .map(|value| reader.item(&value));
    if path.split('.').next() == Some(Key::Sweep.name()) {
        parsed.iter_mut().for_each(keep_spelling);
    }
    let parsed = parsed.map(|item| item.value);
    let parsed = parsed.filter(|value| {
        !matches!(value, Value::Float(_)) && (is_flag || !matches!(value, Value::Bool(_)))
    });
    let mut item = Item::from(
        parsed
            .filter(|_| !diagnostics.has_errors())
            .unwrap_or_else(|| Value::Text(text.into())),
    );
    place(&mut item, at);
    item
}

/// A value that must be TOML. It and all inside it stand at `at`.
pub fn read_exact_value(text: &str, at: &Span) -> Option<Item> {
    let (source, mut diagnostics) = (Source::new("", text), Diagnostics::default());
    let mut reader = Reader {
        source: &source,
        is_sound: &|_| true,
        diagnostics: &mut diagnostics,
    };
    let mut item = reader.item(&DeValue::parse(text).ok()?);
    place(&mut item, at);
    (!diagnostics.has_errors()).then_some(item)
}

fn place(item: &mut Item, at: &Span) {
    item.span = Some(at.clone());
    match &mut item.value {
        Value::List(items) => items.iter_mut().for_each(|item| place(item, at)),
        Value::Table(table) => table.parts_mut().for_each(|(key_span, item)| {
            *key_span = Some(at.clone());
            place(item, at);
        }),
        _ => {}
    }
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    is_sound: &'a dyn Fn(usize) -> bool,
    diagnostics: &'a mut Diagnostics,
}

impl Reader<'_> {
    fn table(&mut self, table: &DeTable<'_>) -> Table {
        let is_sound = self.is_sound;
        let entries = table
            .iter()
            .filter(|(key, _)| is_sound(key.span().start))
            .map(|(key, value)| Entry {
                key: key.get_ref().to_string(),
                key_span: Some(self.source.span(key.span())),
                item: self.item(value),
            });
        entries.collect()
    }

    fn item(&mut self, value: &Spanned<DeValue<'_>>) -> Item {
        let span = self.source.span(value.span());
        let value = match value.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Integer(number) => Value::Integer(
                i64::from_str_radix(number.as_str(), number.radix()).unwrap_or_else(|_| {
                    self.diagnostics.push(
                        Diagnostic::error("this number is too large")
                            .at([span.clone()])
                            .hint("check its digits"),
                    );
                    1
                }),
            ),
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

pub fn write(table: &Table) -> String {
    let mut text = String::new();
    write_section(&mut text, "", table);
    text
}

/// Whether text is several lines that can stand as they are between triple quotes.
fn is_block(text: &str) -> bool {
    text.ends_with('\n')
        && !text.contains("'''")
        && !text.contains(|c: char| c.is_control() && c != '\n' && c != '\t')
}

fn write_section(text: &mut String, path: &str, table: &Table) {
    let sections = |entry: &'_ Entry| -> Vec<(Table, bool)> {
        let is_plain_key = entry
            .key
            .chars()
            .all(|c| c.is_ascii_lowercase() || c == '_')
            && !entry.key.is_empty();
        let inner = |item: &Item| {
            if let Value::Table(table) = &item.value {
                Some((table.clone(), true))
            } else {
                None
            }
        };
        match &entry.item.value {
            Value::Table(table) if is_plain_key && entry.to_string().len() > 60 => {
                vec![(table.clone(), false)]
            }
            Value::List(items) if is_plain_key => items
                .iter()
                .map(inner)
                .collect::<Option<_>>()
                .unwrap_or_default(),
            _ => Vec::new(),
        }
    };
    for entry in table.iter().filter(|entry| sections(entry).is_empty()) {
        let _ = match &entry.item.value {
            Value::Text(lines) if path.is_empty() && is_block(lines) => {
                writeln!(text, "{} = '''\n{lines}'''", entry.key)
            }
            _ => writeln!(text, "{entry}"),
        };
    }
    for entry in table.iter() {
        let path = if path.is_empty() {
            entry.key.clone()
        } else {
            format!("{path}.{}", entry.key)
        };
        for (inner, is_repeated) in sections(entry) {
            let holds_only_sections =
                !inner.is_empty() && inner.iter().all(|entry| !sections(entry).is_empty());
            let _ = if is_repeated {
                writeln!(text, "\n[[{path}]]")
            } else if holds_only_sections {
                Ok(())
            } else {
                writeln!(text, "\n[{path}]")
            };
            write_section(text, &path, &inner);
        }
    }
}
