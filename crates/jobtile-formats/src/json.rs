//! JSON to values with their places.

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::value::{Entry, Item, Table, Value};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

const MAX_DEPTH: usize = 32;

/// An object's members as written, repeated keys too.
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

/// A member that is `null` counts as absent.
pub fn read(source: &Arc<Source>) -> Result<Table, Diagnostic> {
    let whole: &RawValue = serde_json::from_str(&source.text)
        .map_err(|error| malformed(&error).at([source.span_at(error.line(), error.column())]))?;
    match item(source, whole, 0)? {
        Item {
            value: Value::Table(table),
            ..
        } => Ok(table),
        other => Err(Diagnostic::error(format!(
            "this JSON is {}, not an object",
            other.value.kind()
        ))
        .at([source.span(0..1)])
        .hint("write it as { \"key\": value }")),
    }
}

fn malformed(error: &serde_json::Error) -> Diagnostic {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    Diagnostic::error(format!("this is not valid JSON: {cause}"))
        .hint("JSON has double quotes, no comments and no comma after the last entry")
}

fn item(source: &Arc<Source>, raw: &RawValue, depth: usize) -> Result<Item, Diagnostic> {
    let text = raw.get();
    let start = text.as_ptr().addr() - source.text.as_ptr().addr();
    let span = source.span(start..start + text.len());
    let fail = |error: serde_json::Error| malformed(&error).at([span.clone()]);
    let value = match text.as_bytes()[0] {
        _ if depth > MAX_DEPTH => {
            return Err(
                Diagnostic::error(format!("values are nested more than {MAX_DEPTH} deep"))
                    .at([span]),
            );
        }
        b'{' => {
            let (mut table, mut keys) = (Table::default(), std::collections::HashSet::new());
            for (raw_key, value) in serde_json::from_str::<Members<'_>>(text).map_err(fail)?.0 {
                let (key, key_span): (String, _) = (
                    serde_json::from_str(raw_key.get()).map_err(fail)?,
                    item(source, raw_key, 0)?.span,
                );
                if !keys.insert(key.clone()) {
                    return Err(Diagnostic::error(format!("`{key}` is given twice"))
                        .at(key_span)
                        .hint("give each key once"));
                }
                if value.get() != "null" {
                    table.push(Entry {
                        key,
                        key_span,
                        item: item(source, value, depth + 1)?,
                    });
                }
            }
            Value::Table(table)
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(fail)?;
            Value::List(
                items
                    .into_iter()
                    .map(|raw| item(source, raw, depth + 1))
                    .collect::<Result<_, _>>()?,
            )
        }
        b'"' => Value::Text(serde_json::from_str(text).map_err(fail)?),
        b't' | b'f' => Value::Bool(text == "true"),
        b'n' => {
            return Err(Diagnostic::error("`null` cannot stand here")
                .at([span])
                .hint("remove it"));
        }
        _ => text.parse().map_or_else(
            |_| Value::Float(text.parse().unwrap_or(f64::NAN)),
            Value::Integer,
        ),
    };
    Ok(Item::at(value, span))
}
