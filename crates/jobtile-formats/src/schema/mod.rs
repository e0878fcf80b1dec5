//! JSON Schemas of the job file and the cluster file, for editors. The readers know more, and have the last word.

mod cluster;
mod job;

pub use cluster::cluster;
pub use job::job;
use serde_json::{Map, Value, json};

fn text() -> Value {
    json!({"type": ["string", "integer"]})
}

fn like(example: &str) -> Value {
    json!({"type": "string", "examples": [example]})
}

fn flag() -> Value {
    json!({"type": "boolean"})
}

/// A number, or an expression in quotes.
fn count() -> Value {
    json!({"type": ["integer", "string"], "minimum": 0})
}

fn one_of<'a>(names: impl IntoIterator<Item = &'a str>) -> Value {
    json!({"enum": names.into_iter().collect::<Vec<_>>()})
}

fn either(choices: impl IntoIterator<Item = Value>) -> Value {
    json!({"anyOf": choices.into_iter().collect::<Vec<_>>()})
}

fn list(item: Value) -> Value {
    json!({"type": "array", "items": item})
}

fn one_or_more(item: Value) -> Value {
    either([item.clone(), list(item)])
}

/// A table whose keys the user chooses.
fn named(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": value})
}

fn table<'a>(keys: impl IntoIterator<Item = (&'a str, Value, &'a str)>) -> Value {
    let each = keys.into_iter().map(|(key, mut shape, meaning)| {
        if !meaning.is_empty() {
            shape["description"] = meaning.into();
        }
        (key.to_owned(), shape)
    });
    json!({"type": "object", "properties": each.collect::<Map<_, _>>(), "additionalProperties": false})
}

fn environment() -> Value {
    named(json!({"type": ["string", "integer", "boolean"]}))
}

fn file_systems() -> Value {
    named(table([
        ("path", like("$SCRATCH"), "Where it is mounted."),
        ("type", one_of(["normal", "temporary", "spool", "swap"]), ""),
        ("space", like("1TiB"), "Its free space."),
    ]))
}

fn document(title: &str, mut schema: Value) -> Value {
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema
}
