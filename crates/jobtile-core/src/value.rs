//! What a user wrote, before it is given a meaning: a tree of values under jobtile's own keys, each
//! with its place in the source.
//!
//! Every file format is read into this tree, and `--set` edits it, so one function checks them all.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use serde::ser::{Serialize, Serializer};

use crate::diagnostic::Span;

/// A value as TOML or JSON has them.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// True or false.
    Bool(bool),
    /// A whole number.
    Integer(i64),
    /// A number that is written with a fraction or an exponent.
    Float(f64),
    /// A string.
    Text(String),
    /// An array, whose items may be of different types.
    List(Vec<Item>),
    /// A table, or in JSON an object.
    Table(Table),
}

/// A value and where it was written. The place does not count when items are compared.
#[derive(Clone, Debug)]
pub struct Item {
    /// The value itself.
    pub value: Value,
    /// Where the value was written, unless jobtile made it.
    pub span: Option<Span>,
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

/// A key of a table, with its item.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The key, without quotes.
    pub key: String,
    /// Where the key was written.
    pub key_span: Option<Span>,
    /// The key's value.
    pub item: Item,
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key && self.item == other.item
    }
}

/// Entries in the order in which they were written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    entries: Vec<Entry>,
    /// An index from each key to its first entry, kept only for a table that is too long to search.
    #[expect(clippy::box_collection, reason = "every value is as large as a table")]
    positions: Option<Box<BTreeMap<String, usize>>>,
}

impl Table {
    const MAX_SEARCHED: usize = 32;

    fn position(&self, key: &str) -> Option<usize> {
        match &self.positions {
            Some(positions) => positions.get(key).copied(),
            None => self.iter().position(|entry| entry.key == key),
        }
    }

    /// The item under `key`.
    pub fn get(&self, key: &str) -> Option<&Item> {
        let position = self.position(key)?;
        Some(&self.entries[position].item)
    }

    /// The item under `key`, for editing.
    pub fn get_mut(&mut self, key: &str) -> Option<&mut Item> {
        let position = self.position(key)?;
        Some(&mut self.entries[position].item)
    }

    /// The value under `key`, without its span.
    pub(crate) fn value(&self, key: &str) -> Option<&Value> {
        self.get(key).map(|item| &item.value)
    }

    /// The value under `key`, for editing.
    pub(crate) fn value_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.get_mut(key).map(|item| &mut item.value)
    }

    /// Each key's span and item, for editing. The keys themselves cannot change, since they are
    /// indexed.
    pub fn parts_mut(&mut self) -> impl Iterator<Item = (&mut Option<Span>, &mut Item)> {
        self.entries
            .iter_mut()
            .map(|entry| (&mut entry.key_span, &mut entry.item))
    }

    /// Whether the table has `key`.
    pub fn has(&self, key: &str) -> bool {
        self.position(key).is_some()
    }

    /// Replaces the entry of `key` where it stands, or else adds one at the end.
    pub fn set(&mut self, key: &str, item: impl Into<Item>) {
        let item = item.into();
        let entry = Entry {
            key: key.into(),
            key_span: item.span.clone(),
            item,
        };
        match self.position(key) {
            Some(position) => self.entries[position] = entry,
            None => self.push(entry),
        }
    }

    /// Adds an entry at the end, even if its key is present. Look-ups find the first with a key.
    pub fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
        if self.len() <= Self::MAX_SEARCHED {
            return;
        }
        let already_indexed = if self.positions.is_some() {
            self.len() - 1
        } else {
            0
        };
        let positions = self.positions.get_or_insert_default();
        for (position, entry) in self.entries.iter().enumerate().skip(already_indexed) {
            positions.entry(entry.key.clone()).or_insert(position);
        }
    }

    /// This table with the entries of `rest` added at the end.
    pub fn followed_by(mut self, rest: Self) -> Self {
        self.extend(rest);
        self
    }

    /// Removes the entries for which `keep` is false.
    pub fn retain(&mut self, keep: impl FnMut(&Entry) -> bool) {
        *self = std::mem::take(self).into_iter().filter(keep).collect();
    }

    /// This table with `key` set.
    pub fn with(mut self, key: &str, item: impl Into<Item>) -> Self {
        self.set(key, item);
        self
    }

    /// This table with `key` set if there is an item, and else unchanged.
    pub fn with_some(self, key: &str, item: Option<impl Into<Item>>) -> Self {
        match item {
            Some(item) => self.with(key, item),
            None => self,
        }
    }

    /// Removes every entry of `key`.
    pub fn remove(&mut self, key: &str) {
        if self.has(key) {
            self.retain(|entry| entry.key != key);
        }
    }
}

impl Deref for Table {
    type Target = [Entry];

    fn deref(&self) -> &[Entry] {
        &self.entries
    }
}

impl Extend<Entry> for Table {
    fn extend<I: IntoIterator<Item = Entry>>(&mut self, entries: I) {
        let entries = entries.into_iter();
        self.entries.reserve(entries.size_hint().0);
        for entry in entries {
            self.push(entry);
        }
    }
}

impl FromIterator<Entry> for Table {
    fn from_iter<I: IntoIterator<Item = Entry>>(entries: I) -> Self {
        let mut table = Self::default();
        table.extend(entries);
        table
    }
}

impl IntoIterator for Table {
    type Item = Entry;
    type IntoIter = std::vec::IntoIter<Entry>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}

impl Item {
    /// An item that was written at `span`.
    pub fn at(value: impl Into<Item>, span: Span) -> Self {
        Self {
            span: Some(span),
            ..value.into()
        }
    }
}

impl Value {
    /// What a message calls this kind of value.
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

/// Writes a basic string of TOML. `toml_writer` would leave the controls from U+0080 on as they are, which a terminal
/// acts on when a message quotes the value.
fn write_quoted(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    f.write_str("\"")?;
    for c in text.chars() {
        match c {
            '"' | '\\' => write!(f, "\\{c}")?,
            '\n' => f.write_str("\\n")?,
            _ if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') => {
                write!(f, "\\u{:04X}", c as u32)?
            }
            _ => write!(f, "{c}")?,
        }
    }
    f.write_str("\"")
}

/// Writes the value as TOML, on one line.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => write_quoted(f, text),
            Self::List(items) => {
                let items: Vec<String> = items.iter().map(|item| item.value.to_string()).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Self::Table(table) => {
                let entries: Vec<String> = table.iter().map(Entry::to_string).collect();
                write!(f, "{{ {} }}", entries.join(", "))
            }
        }
    }
}

/// Whether TOML allows `key` without quotes.
fn is_bare_key(key: &str) -> bool {
    !key.is_empty()
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-')
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if is_bare_key(&self.key) {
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
        serializer.collect_map(self.iter().map(|entry| (&entry.key, &entry.item.value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_table_is_edited_as_a_short_one_is() {
        for length in [3, 32, 33, 100] {
            let mut table = (0..length).fold(Table::default(), |table, n: u32| {
                table.with(&n.to_string(), n)
            });
            table.remove("0");
            table.set("2", "two");
            table.set("new", true);
            assert_eq!(
                (table.len(), table.has("0"), table[1].key.as_str()),
                (length as usize, false, "2")
            );
            assert_eq!(table.get("2"), Some(&"two".into()));
            assert!(
                table
                    .iter()
                    .all(|entry| table.get(&entry.key) == Some(&entry.item))
            );
        }
    }
}
