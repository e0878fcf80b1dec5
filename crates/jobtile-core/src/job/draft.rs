//! A job as it was written, whatever the format, and the edits that can be made to it.

use std::collections::BTreeMap;

use super::{Key, KeyPath};
use crate::cluster::CpuMeans;
use crate::diagnostic::{Diagnostic, Span};
use crate::value::{Item, Table, Value};

/// How far a requirement will be carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Support {
    /// The requirement is carried out as it was written.
    Enforced,
    /// Something close to the requirement is carried out.
    Approximated,
    /// The requirement cannot be carried out.
    Refused,
    /// The requirement is an extension of another tool.
    Unknown,
}

/// Something that a job asks for, and how far it will be carried out.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Requirement {
    /// The name under which it is listed: a key of the job, or an element of a document.
    pub key: String,
    /// How far it will be carried out.
    pub status: Support,
    /// How it is carried out, or why it is not, in words for the user.
    pub note: String,
    /// The key that the requirement has become, if it is an element of a document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sets: Option<String>,
    /// Whether another requirement says the same.
    #[serde(skip)]
    pub is_detail: bool,
    /// Where the job asks for it.
    #[serde(skip)]
    pub span: Option<Span>,
}

impl Requirement {
    /// A requirement that sets no key and is no detail.
    pub fn new(
        key: impl Into<String>,
        status: Support,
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
    /// The element's name in the document.
    pub element: String,
    /// The key that it has become. This is empty if it has become none.
    pub key: String,
    /// Whether the element only holds other elements, or is part of one that speaks for it.
    pub is_detail: bool,
    /// Whether jobtile's own extension gives the key in place of this element.
    pub is_replaced: bool,
    /// How the document's reader interpreted the element, if it had to.
    pub reading: Option<String>,
    /// Where the element is written.
    pub span: Option<Span>,
}

impl Origin {
    /// Records that `element` has become `key`, with no interpretation.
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

/// A job in jobtile's own keys, before they are checked.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// The keys and their values.
    pub table: Table,
    /// Which element of a document in another format each key comes from.
    pub origins: Vec<Origin>,
    /// `USER:PASSWORD` for each transfer that has them, by the transfer's name.
    pub credentials: BTreeMap<String, String>,
    /// The sweep as it was written, if passwords had to be taken out of the one in `table`.
    pub sweep_with_passwords: Option<Item>,
    /// What the document asks for that has no key of ours, and what its reader had to interpret.
    pub remarks: Vec<Requirement>,
    /// Requirements that no cluster can meet, such as exactly 3.14 CPUs.
    pub impossible: Vec<Requirement>,
    /// What "CPU" was taken to mean, if the document counts CPUs.
    pub cpu_means: Option<CpuMeans>,
    /// The member whose counts and sizes the job has, if its sweep sets any and that is not the first.
    pub sized_as: Option<u32>,
}

impl From<Table> for Draft {
    fn from(table: Table) -> Self {
        Self {
            table,
            ..Self::default()
        }
    }
}

/// A component's `name`, which defaults to `part1`, `part2` and so on.
pub(super) fn component_name(position: usize, component: &Table) -> String {
    match component.value("name") {
        Some(Value::Text(name)) => name.clone(),
        Some(other) => other.to_string(),
        None => format!("part{}", position + 1),
    }
}

/// The tables of `[[component]]`, each with its name.
fn components(table: &Table) -> Vec<(String, &Table)> {
    let Some(Value::List(items)) = table.value("component") else {
        return Vec::new();
    };
    let mut components = Vec::new();
    for (position, item) in items.iter().enumerate() {
        if let Value::Table(component) = &item.value {
            components.push((component_name(position, component), component));
        }
    }
    components
}

fn component_mut<'a>(table: &'a mut Table, name: &str) -> Option<&'a mut Table> {
    let Value::List(items) = table.value_mut("component")? else {
        return None;
    };
    for (position, item) in items.iter_mut().enumerate() {
        if let Value::Table(component) = &mut item.value
            && component_name(position, component) == name
        {
            return Some(component);
        }
    }
    None
}

/// Adds the path of each known key in `table`, which belongs to `component` or else to the job.
fn add_key_paths(paths: &mut Vec<KeyPath>, table: &Table, component: Option<&str>) {
    for entry in table.iter() {
        if let Some(key) = Key::named(&entry.key) {
            paths.push(KeyPath {
                component: component.map(String::from),
                key,
            });
        }
    }
}

impl Draft {
    /// The value of a key of the job or of one of its components.
    pub fn get(&self, path: &KeyPath) -> Option<&Item> {
        let Some(wanted) = &path.component else {
            return self.table.get(path.key.name());
        };
        let (_, component) = components(&self.table)
            .into_iter()
            .find(|(name, _)| name == wanted)?;
        component.get(path.key.name())
    }

    /// Where a key's value was written.
    pub fn span(&self, path: impl Into<KeyPath>) -> Option<Span> {
        self.get(&path.into())?.span.clone()
    }

    /// Every key that is given, in the order written: first the job's, then the components'.
    pub fn keys(&self) -> Vec<KeyPath> {
        let mut paths = Vec::new();
        add_key_paths(&mut paths, &self.table, None);
        for (name, component) in components(&self.table) {
            add_key_paths(&mut paths, component, Some(&name));
        }
        paths
    }

    /// Sets a key, or removes it if `item` is `None`. An unknown component is ignored.
    pub fn put(&mut self, path: &KeyPath, item: Option<Item>) {
        let table = match &path.component {
            Some(name) => component_mut(&mut self.table, name),
            None => Some(&mut self.table),
        };
        let Some(table) = table else {
            return;
        };
        match item {
            Some(item) => table.set(path.key.name(), item),
            None => table.remove(path.key.name()),
        }
    }

    /// Carries out one `--set`. `path` is dotted, and `at` is where it was written.
    pub fn set(&mut self, path: &str, at: &Span, item: Option<Item>) -> Result<(), Diagnostic> {
        let mut steps: Vec<&str> = path.split('.').collect();
        let mut table = &mut self.table;
        if let ["component", name, _, ..] = steps[..] {
            let known: Vec<String> = components(table)
                .into_iter()
                .map(|(name, _)| name)
                .collect();
            let Some(component) = component_mut(table, name) else {
                let error = Diagnostic::error(format!("the job has no component `{name}`"))
                    .at([at.clone()])
                    .suggest(name, known.iter().map(String::as_str));
                return Err(error);
            };
            table = component;
            steps.drain(..2);
        }
        // Removing a misspelt key would leave nothing behind for the job's reader to report.
        if item.is_none() && Key::named(steps[0]).is_none() && !table.has(steps[0]) {
            let error = Diagnostic::error(format!("unknown key `{}`", steps[0]))
                .at([at.clone()])
                .suggest(steps[0], Key::NAMES.iter().copied());
            return Err(error);
        }
        let last = steps.pop().unwrap_or_default();
        for step in steps {
            if !table.has(step) {
                if item.is_none() {
                    return Ok(());
                }
                table.set(step, Item::at(Table::default(), at.clone()));
            }
            let Some(Value::Table(inner)) = table.value_mut(step) else {
                let error = Diagnostic::error(format!("`{step}` is not a table"))
                    .at([at.clone()])
                    .hint(format!("set `{step}` as a whole"));
                return Err(error);
            };
            table = inner;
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

    /// A draft with only the keys that bear on placement, which is all that an explanation needs.
    pub fn geometry_only(&self) -> Self {
        let mut table = Table::default();
        for entry in self.table.iter() {
            if let Some(key) = Key::named(&entry.key)
                && (key.is_geometry() || key == Key::Component)
            {
                table.push(entry.clone());
            }
        }
        table.into()
    }
}

fn merge(table: &mut Table, defaults: &Table) {
    for default in defaults.iter() {
        let Some(item) = table.get_mut(&default.key) else {
            table.push(default.clone());
            continue;
        };
        if default.key == "setup" || default.key == "options" {
            let mut lines = as_list(&default.item);
            lines.extend(as_list(item));
            item.value = Value::List(lines);
            continue;
        }
        // A geometry key's table, such as `{ min = 2, max = 4 }`, is a single value.
        let is_geometry = Key::named(&default.key).is_some_and(Key::is_geometry);
        if !is_geometry
            && let Value::Table(inner) = &mut item.value
            && let Value::Table(inner_defaults) = &default.item.value
        {
            merge(inner, inner_defaults);
        }
    }
}

fn as_list(item: &Item) -> Vec<Item> {
    match &item.value {
        Value::List(items) => items.clone(),
        _ => vec![item.clone()],
    }
}
