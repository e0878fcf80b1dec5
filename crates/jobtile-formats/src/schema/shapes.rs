//! The building blocks of the schemas. Each function returns the JSON Schema of one shape of value.

use serde_json::{Map, Value, json};

/// Text, for which a whole number may stand.
pub fn text() -> Value {
    json!({"type": ["string", "integer"]})
}

/// Text in a notation of its own, of which this is an example.
pub fn like(example: &str) -> Value {
    json!({"type": "string", "examples": [example]})
}

/// True or false.
pub fn flag() -> Value {
    json!({"type": "boolean"})
}

/// A number, or an expression in quotes.
pub fn count() -> Value {
    json!({"type": ["integer", "string"], "minimum": 0})
}

/// One of these words.
pub fn one_of<'a>(names: impl IntoIterator<Item = &'a str>) -> Value {
    json!({"enum": names.into_iter().collect::<Vec<_>>()})
}

/// A value that fits any of these schemas.
pub fn either(choices: impl IntoIterator<Item = Value>) -> Value {
    json!({"anyOf": choices.into_iter().collect::<Vec<_>>()})
}

/// A list of such items.
pub fn list(item: Value) -> Value {
    json!({"type": "array", "items": item})
}

/// One item, or a list of them.
pub fn one_or_more(item: Value) -> Value {
    either([item.clone(), list(item)])
}

/// One text, or a list of them.
pub fn words() -> Value {
    one_or_more(text())
}

/// A table whose keys the user chooses.
pub fn named(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": value})
}

/// A key of a table, with the schema of its value.
pub struct Property {
    key: &'static str,
    schema: Value,
}

impl Property {
    /// Adds the text that an editor shows for the key.
    pub fn help(mut self, description: &str) -> Self {
        self.schema["description"] = description.into();
        self
    }
}

/// A key whose value has this schema.
pub fn key(key: &'static str, schema: Value) -> Property {
    Property { key, schema }
}

/// A table that may hold these keys and no others.
pub fn table(keys: impl IntoIterator<Item = Property>) -> Value {
    let mut properties = Map::new();
    for Property { key, schema } in keys {
        properties.insert(key.to_owned(), schema);
    }
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

/// Environment variables by name.
pub fn environment() -> Value {
    named(json!({"type": ["string", "integer", "boolean"]}))
}

/// File systems by name.
pub fn file_systems() -> Value {
    named(table([
        key("path", like("$SCRATCH")).help("Where it is mounted."),
        key("type", one_of(["normal", "temporary", "spool", "swap"])),
        key("space", like("1TiB")).help("Its free space."),
    ]))
}

/// The schema of a whole file, from that of its outermost table.
pub fn document(title: &str, mut schema: Value) -> Value {
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = title.into();
    schema
}
