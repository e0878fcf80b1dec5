//! Reads JSON into values that know their spans.

use std::collections::HashSet;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source, Span};
use jobtile_core::value::{Entry, Item, Table, Value};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_DEPTH: usize = 32;

/// An object's members as they are written, including repeated keys.
struct Members<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// Reads a JSON object as a table. A member that is `null` counts as absent.
pub fn read(source: &Arc<Source>) -> Result<Table, Diagnostic> {
    let whole: &RawValue = serde_json::from_str(&source.text)
        .map_err(|error| malformed(&error).at([source.span_at(error.line(), error.column())]))?;
    match item(source, whole, 0)?.value {
        Value::Table(table) => Ok(table),
        other => Err(
            Diagnostic::error(format!("this JSON is {}, not an object", other.kind()))
                .at([source.span(0..1)])
                .hint("write it as { \"key\": value }"),
        ),
    }
}

fn malformed(error: &serde_json::Error) -> Diagnostic {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    Diagnostic::error(format!("this is not valid JSON: {cause}"))
        .hint("JSON has double quotes, no comments and no comma after the last entry")
}

/// Returns the span of `raw`, which must be a slice of the source's text.
fn span_of(source: &Arc<Source>, raw: &RawValue) -> Span {
    let start = raw.get().as_ptr().addr() - source.text.as_ptr().addr();
    source.span(start..start + raw.get().len())
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str, span: &Span) -> Result<T, Diagnostic> {
    serde_json::from_str(text).map_err(|error| malformed(&error).at([span.clone()]))
}

fn object(
    source: &Arc<Source>,
    text: &str,
    span: &Span,
    depth: usize,
) -> Result<Table, Diagnostic> {
    let Members(members) = parse(text, span)?;
    let mut table = Table::default();
    let mut keys = HashSet::new();
    for (raw_key, value) in members {
        let key: String = parse(raw_key.get(), span)?;
        let key_span = span_of(source, raw_key);
        if !keys.insert(key.clone()) {
            return Err(Diagnostic::error(format!("`{key}` is given twice"))
                .at([key_span])
                .hint("give each key once"));
        }
        if value.get() != "null" {
            table.push(Entry {
                key,
                key_span: Some(key_span),
                item: item(source, value, depth + 1)?,
            });
        }
    }
    Ok(table)
}

fn item(source: &Arc<Source>, raw: &RawValue, depth: usize) -> Result<Item, Diagnostic> {
    let text = raw.get();
    let span = span_of(source, raw);
    if depth > MAX_DEPTH {
        let cause = format!("values are nested more than {MAX_DEPTH} deep");
        return Err(Diagnostic::error(cause).at([span]));
    }
    let value = match text.as_bytes()[0] {
        b'{' => Value::Table(object(source, text, &span, depth)?),
        b'[' => {
            let mut items = Vec::new();
            for raw in parse::<Vec<&RawValue>>(text, &span)? {
                items.push(item(source, raw, depth + 1)?);
            }
            Value::List(items)
        }
        b'"' => Value::Text(parse(text, &span)?),
        b't' | b'f' => Value::Bool(text == "true"),
        b'n' => {
            return Err(Diagnostic::error("`null` cannot stand here")
                .at([span])
                .hint("remove it"));
        }
        _ => match text.parse() {
            Ok(integer) => Value::Integer(integer),
            Err(_) => Value::Float(text.parse().unwrap_or(f64::NAN)),
        },
    };
    Ok(Item::at(value, span))
}
