//! What a user wrote, before it is given a meaning: a tree of values in our own keys, each with its place.
//!
//! Every file format is read into this tree, and `--set` edits it, so one function checks them all.

use std::fmt;

use serde::ser::{Serialize, Serializer};

use crate::diagnostic::Span;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    List(Vec<Item>),
    Table(Table),
}

#[derive(Clone, Debug)]
pub struct Item {
    pub value: Value,
    pub span: Option<Span>,
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_span: Option<Span>,
    pub item: Item,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.item == other.item
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table(pub Vec<Entry>);

impl Table {
    pub fn get(&self, key: &str) -> Option<&Item> {
        self.0.iter().find(|entry| entry.key == key).map(|entry| &entry.item)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Item> {
        self.0.iter_mut().find(|entry| entry.key == key).map(|entry| &mut entry.item)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn set(&mut self, key: &str, item: impl Into<Item>) {
        let item = item.into();
        let entry = Entry { key: key.into(), key_span: item.span.clone(), item };
        match self.0.iter_mut().find(|old| old.key == key) {
            Some(old) => *old = entry,
            None => self.0.push(entry),
        }
    }

    pub fn with(mut self, key: &str, item: impl Into<Item>) -> Self {
        self.set(key, item);
        self
    }

    pub fn with_some(self, key: &str, item: Option<impl Into<Item>>) -> Self {
        match item {
            Some(item) => self.with(key, item),
            None => self,
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|entry| entry.key != key);
    }
}

impl Item {
    pub fn at(value: impl Into<Item>, span: Span) -> Self {
        Self { span: Some(span), ..value.into() }
    }
}

impl Value {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Bool(_) => "true or false",
            Self::Integer(_) => "a number",
            Self::Float(_) => "a number with a fraction",
            Self::Text(_) => "text",
            Self::List(_) => "a list",
            Self::Table(_) => "a table",
        }
    }
}

macro_rules! items_from {
    ($($type:ty: $value:ident => $make:expr),* $(,)?) => {$(
        impl From<$type> for Item {
            fn from($value: $type) -> Self {
                Self { value: $make, span: None }
            }
        }
    )*};
}

items_from! {
    Value: value => value,
    bool: value => Value::Bool(value),
    i64: value => Value::Integer(value),
    u32: value => Value::Integer(value.into()),
    &str: value => Value::Text(value.into()),
    String: value => Value::Text(value),
    Table: value => Value::Table(value),
}

impl<T: Into<Item>> From<Vec<T>> for Item {
    fn from(items: Vec<T>) -> Self {
        Value::List(items.into_iter().map(Into::into).collect()).into()
    }
}

fn write_quoted(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    f.write_str("\"")?;
    for c in text.chars() {
        match c {
            '"' | '\\' => write!(f, "\\{c}")?,
            '\n' => f.write_str("\\n")?,
            _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => write!(f, "\\u{:04X}", c as u32)?,
            _ => write!(f, "{c}")?,
        }
    }
    f.write_str("\"")
}

/// As a TOML value on one line.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => write_quoted(f, text),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(|item| item.value.to_string()).collect::<Vec<_>>().join(", "))
            }
            Self::Table(table) => {
                write!(f, "{{ {} }}", table.0.iter().map(Entry::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.key.is_empty() && self.key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
            f.write_str(&self.key)?;
        } else {
            write_quoted(f, &self.key)?;
        }
        write!(f, " = {}", self.item.value)
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Bool(value) => value.serialize(serializer),
            Self::Integer(value) => value.serialize(serializer),
            Self::Float(value) => value.serialize(serializer),
            Self::Text(value) => value.serialize(serializer),
            Self::List(items) => serializer.collect_seq(items.iter().map(|item| &item.value)),
            Self::Table(table) => table.serialize(serializer),
        }
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|entry| (&entry.key, &entry.item.value)))
    }
}
