//! A job as it was written, whatever the format, and the edits that can be made to it.

use std::collections::BTreeMap;

use super::{Key, KeyPath};
use crate::cluster::CpuMeans;
use crate::diagnostic::{Diagnostic, Span};
use crate::value::{Item, Table, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Enforced,
    Approximated,
    Refused,
    /// An extension of another tool.
    Unknown,
}

/// Something that a job asks for, and how far it will be carried out.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Requirement {
    pub key: String,
    pub status: Status,
    pub note: String,
    /// For an element of a document: the key that it has become.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sets: Option<String>,
    /// Another row says the same.
    #[serde(skip)]
    pub is_detail: bool,
    #[serde(skip)]
    pub span: Option<Span>,
}

impl Requirement {
    pub fn new(
        key: impl Into<String>,
        status: Status,
        note: impl Into<String>,
        span: Option<Span>,
    ) -> Self {
        Self {
            key: key.into(),
            status,
            note: note.into(),
            sets: None,
            is_detail: false,
            span,
        }
    }
}

/// An element of a document, and the key that it has become, such as `walltime` or `stage_in.2`.
#[derive(Clone, Debug)]
pub struct Origin {
    pub element: String,
    pub key: String,
    /// It only holds other elements, or is a part of one that speaks for it.
    pub is_detail: bool,
    /// jobtile's own extension gives the key in its place.
    pub is_replaced: bool,
    /// What its reader had to interpret.
    pub reading: Option<String>,
    pub span: Option<Span>,
}

impl Origin {
    pub fn new(element: &str, key: &str, span: Option<Span>) -> Self {
        Self {
            element: element.into(),
            key: key.into(),
            is_detail: false,
            is_replaced: false,
            reading: None,
            span,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub table: Table,
    pub origins: Vec<Origin>,
    /// `USER:PASSWORD` for transfers, by their names.
    pub credentials: BTreeMap<String, String>,
    /// The sweep as it was written, if passwords had to be taken out of the one in `table`.
    pub sweep_with_passwords: Option<Item>,
    /// What the document asks for that has no key of ours, and what its reader had to interpret.
    pub remarks: Vec<Requirement>,
    /// Demands that no cluster can meet, such as exactly 3.14 CPUs.
    pub impossible: Vec<Requirement>,
    /// What "CPU" was taken to mean, if the document counts CPUs.
    pub cpu_means: Option<CpuMeans>,
}

impl From<Table> for Draft {
    fn from(table: Table) -> Self {
        Self {
            table,
            ..Self::default()
        }
    }
}

pub(super) fn component_name(position: usize, component: &Table) -> String {
    match component.get("name").map(|name| &name.value) {
        Some(Value::Text(name)) => name.clone(),
        Some(other) => other.to_string(),
        None => format!("part{}", position + 1),
    }
}

fn components(table: &Table) -> impl Iterator<Item = (String, &Table)> {
    let items = match table.get("component").map(|item| &item.value) {
        Some(Value::List(items)) => items.as_slice(),
        _ => &[],
    };
    items
        .iter()
        .enumerate()
        .filter_map(|(position, item)| match &item.value {
            Value::Table(component) => Some((component_name(position, component), component)),
            _ => None,
        })
}

fn component_mut<'a>(table: &'a mut Table, name: &str) -> Option<&'a mut Table> {
    let Value::List(items) = &mut table.get_mut("component")?.value else {
        return None;
    };
    items
        .iter_mut()
        .enumerate()
        .find_map(|(position, item)| match &mut item.value {
            Value::Table(component) if component_name(position, component) == name => {
                Some(component)
            }
            _ => None,
        })
}

impl Draft {
    pub fn get(&self, path: &KeyPath) -> Option<&Item> {
        match &path.component {
            None => self.table.get(path.key.name()),
            Some(wanted) => components(&self.table)
                .find(|(name, _)| name == wanted)?
                .1
                .get(path.key.name()),
        }
    }

    pub fn span(&self, path: impl Into<KeyPath>) -> Option<Span> {
        self.get(&path.into())?.span.clone()
    }

    /// Every key that is given, in the order written, the components' last.
    pub fn keys(&self) -> Vec<KeyPath> {
        let of = |component: Option<String>, table: &Table| -> Vec<KeyPath> {
            let keys = table.iter().filter_map(|entry| Key::named(&entry.key));
            keys.map(|key| KeyPath {
                component: component.clone(),
                key,
            })
            .collect()
        };
        let mut keys = of(None, &self.table);
        keys.extend(
            components(&self.table).flat_map(|(name, component)| of(Some(name), component)),
        );
        keys
    }

    /// Sets a key, or removes it.
    pub fn put(&mut self, path: &KeyPath, item: Option<Item>) {
        let table = match &path.component {
            Some(name) => component_mut(&mut self.table, name),
            None => Some(&mut self.table),
        };
        match (table, item) {
            (Some(table), Some(item)) => table.set(path.key.name(), item),
            (Some(table), None) => table.remove(path.key.name()),
            (None, _) => {}
        }
    }

    /// Carries out one `--set`. `path` is dotted, and `at` is where it was written.
    pub fn set(&mut self, path: &str, at: &Span, item: Option<Item>) -> Result<(), Diagnostic> {
        let fail = |message: String| Diagnostic::error(message).at([at.clone()]);
        let mut steps: Vec<&str> = path.split('.').collect();
        let mut table = &mut self.table;
        if let ["component", name, _, ..] = steps[..] {
            let known: Vec<String> = components(table).map(|(name, _)| name).collect();
            table = component_mut(table, name).ok_or_else(|| {
                fail(format!("the job has no component `{name}`"))
                    .suggest(name, known.iter().map(String::as_str))
            })?;
            steps.drain(..2);
        }
        if item.is_none() && Key::named(steps[0]).is_none() && !table.has(steps[0]) {
            return Err(fail(format!("unknown key `{}`", steps[0]))
                .suggest(steps[0], Key::NAMES.iter().copied()));
        }
        let last = steps.pop().unwrap_or_default();
        for step in steps {
            if !table.has(step) {
                if item.is_none() {
                    return Ok(());
                }
                table.set(step, Item::at(Table::default(), at.clone()));
            }
            table = match table.get_mut(step).map(|item| &mut item.value) {
                Some(Value::Table(inner)) => inner,
                _ => {
                    return Err(fail(format!("`{step}` is not a table"))
                        .hint(format!("set `{step}` as a whole")));
                }
            };
        }
        match item {
            Some(item) => table.set(last, item),
            None => table.remove(last),
        }
        Ok(())
    }

    /// Adds the site's defaults. Tables are merged, and the site's `setup` runs before the job's.
    pub fn add_defaults(&mut self, defaults: &Table) {
        merge(&mut self.table, defaults);
    }

    /// Only the keys that bear on placement, which is all that an explanation needs to copy.
    pub fn geometry_only(&self) -> Self {
        let kept = |key: &str| {
            Key::named(key).is_some_and(|key| key.is_geometry() || key == Key::Component)
        };
        self.table
            .iter()
            .filter(|entry| kept(&entry.key))
            .cloned()
            .collect::<Table>()
            .into()
    }
}

fn merge(own: &mut Table, defaults: &Table) {
    let lines = |item: &Item| {
        if let Value::List(items) = &item.value {
            items.clone()
        } else {
            vec![item.clone()]
        }
    };
    for entry in defaults.iter() {
        match (own.get_mut(&entry.key), &entry.item.value) {
            (None, _) => own.push(entry.clone()),
            (Some(item), _) if entry.key == "setup" || entry.key == "options" => {
                item.value = Value::List([lines(&entry.item), lines(item)].concat());
            }
            (
                Some(Item {
                    value: Value::Table(inner),
                    ..
                }),
                Value::Table(defaults),
            ) if !Key::named(&entry.key).is_some_and(Key::is_geometry) => {
                merge(inner, defaults);
            }
            _ => {}
        }
    }
}
