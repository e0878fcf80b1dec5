//! Gives one job's elements their meaning. Each becomes a key or is listed as a remark, so none is dropped in silence.

use std::collections::HashSet;

use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Draft, Origin, Requirement, Status};
use jobtile_core::value::{Entry, Item, Table, Value};

use super::schema::{Liberties, is_range_value};
use super::sweep::Filling;
use super::tree::{Element, Space};

const CONTAINERS: [&str; 10] = [
    "JobDefinition",
    "JobDescription",
    "JobIdentification",
    "Application",
    "Resources",
    "Resource",
    "ProcessTopology",
    "POSIXApplication",
    "HPCProfileApplication",
    "SPMDApplication",
];

pub struct Reader<'a> {
    pub cpu_means: CpuMeans,
    pub liberties: Liberties<'a>,
    pub draft: Draft,
    /// The elements inside the containers, in the document's order.
    pub elements: Vec<&'a Element>,
    pub filling: Filling,
    pub file_systems: HashSet<String>,
    /// The sockets or hwthreads that each host is to give.
    pub each_host: Option<(Element, i64)>,
}

impl<'a> Reader<'a> {
    pub fn read(mut self, definition: &'a Element) -> Draft {
        self.gather(definition);
        for element in self.all("FileSystem") {
            self.file_system(element);
        }
        for element in self.elements.clone() {
            match element.name.as_str() {
                "FileSystem" | "Sweep" => {}
                "DataStaging" => self.data_staging(element),
                "CandidateHosts" | "ExclusiveExecution" | "OperatingSystem" | "CPUArchitecture" => {
                    self.host_property(element)
                }
                name if is_range_value(name) => self.range(element),
                _ => self.application(element),
            }
        }
        self.finish_application();
        self.finish_counts();
        self.finish_sweep();
        self.add_own_keys(definition);
        self.draft
    }

    fn gather(&mut self, container: &'a Element) {
        self.trace(container, "", true);
        for child in container
            .children
            .iter()
            .filter(|child| child.space != Space::Jobtile)
        {
            match child.name.as_str() {
                _ if !child.is_standard() => self.foreign(child),
                name if CONTAINERS.contains(&name) => self.gather(child),
                _ => self.elements.push(child),
            }
        }
    }

    pub fn all(&self, name: &str) -> Vec<&'a Element> {
        self.elements
            .iter()
            .copied()
            .filter(|element| element.name == name)
            .collect()
    }

    pub fn requirement(element: &Element, status: Status, note: impl Into<String>) -> Requirement {
        Requirement::new(&element.name, status, note, Some(element.span.clone()))
    }

    pub fn remark(&mut self, element: &Element, status: Status, note: impl Into<String>) {
        self.draft
            .remarks
            .push(Self::requirement(element, status, note));
    }

    pub fn impossible(&mut self, element: &Element, note: impl Into<String>) {
        self.draft
            .impossible
            .push(Self::requirement(element, Status::Refused, note));
    }

    pub fn asks_nothing(&mut self, element: &Element) {
        self.remark(element, Status::Enforced, "it asks for nothing");
    }

    pub fn warn(&mut self, element: &Element, cause: String, cure: &str) {
        self.liberties.diagnostics.push(
            Diagnostic::warning(cause)
                .at([element.span.clone()])
                .hint(cure),
        );
    }

    pub fn foreign(&mut self, element: &Element) {
        let place = if element.uri.is_empty() {
            "no namespace"
        } else {
            &element.uri
        };
        self.remark(element, Status::Unknown, format!("an extension in {place}"));
    }

    pub fn trace(&mut self, element: &Element, key: &str, is_detail: bool) {
        self.draft.origins.push(Origin {
            is_detail,
            ..Origin::new(&element.name, key, Some(element.span.clone()))
        });
    }

    /// Notes that an element has become `key`, and with it all inside it.
    pub fn became(&mut self, element: &Element, key: &str) {
        self.trace(element, key, false);
        self.details(element, key);
    }

    pub fn details(&mut self, element: &Element, key: &str) {
        for child in element.children.iter().filter(|_| element.name != "Value") {
            if child.is_standard() {
                self.trace(child, key, true);
                self.details(child, key);
            } else if child.name == "Credential" && element.name == "DataStaging" {
                self.trace(child, key, true);
            } else {
                self.foreign(child);
            }
        }
    }

    pub fn item(element: &Element, value: impl Into<Item>) -> Item {
        Item::at(value, element.span.clone())
    }

    /// `key` may be `table.key`. Returns whether it is set, and not left at an earlier element's value.
    pub fn put(&mut self, element: &Element, key: &str, value: impl Into<Item>) -> bool {
        let item = Self::item(element, value);
        let (table, own) = match key.split_once('.') {
            Some((outer, own)) => (inner_table(&mut self.draft.table, outer, element), own),
            None => (&mut self.draft.table, key),
        };
        match table.get(own) {
            Some(earlier) => *earlier == item,
            None => {
                table.push(Entry {
                    key: own.into(),
                    key_span: item.span.clone(),
                    item,
                });
                true
            }
        }
    }

    pub fn set(&mut self, element: &Element, key: &str, value: impl Into<Item>) {
        if self.put(element, key, value) {
            self.became(element, key);
        } else {
            self.remark(
                element,
                Status::Refused,
                format!("an earlier element has set `{key}` to another value"),
            );
        }
    }

    /// Adds to a list, and returns its length.
    pub fn push(&mut self, element: &Element, key: &str, value: impl Into<Item>) -> usize {
        if !self.draft.table.has(key) {
            self.draft
                .table
                .set(key, Self::item(element, Vec::<Item>::new()));
        }
        let Some(Value::List(items)) = self.draft.table.get_mut(key).map(|item| &mut item.value)
        else {
            return 0;
        };
        items.push(Self::item(element, value));
        items.len()
    }

    /// What jobtile's own elements say wins over the standard ones, which stand beside them for other readers.
    fn add_own_keys(&mut self, parent: &Element) {
        for own in &parent.children {
            match own.attribute("name").filter(|_| own.name == "Key") {
                _ if own.is_standard() && CONTAINERS.contains(&own.name.as_str()) => {
                    self.add_own_keys(own)
                }
                _ if own.space != Space::Jobtile => {}
                Some(key) => {
                    self.draft.table.remove(key);
                    let is_replaced =
                        |origin: &&mut Origin| origin.key.split('.').next() == Some(key);
                    self.draft
                        .origins
                        .iter_mut()
                        .filter(is_replaced)
                        .for_each(|origin| origin.is_replaced = true);
                    match crate::toml::read_exact_value(own.value(), &own.span) {
                        _ if own.is_set("absent") => {}
                        Some(item) => self.draft.table.set(key, item),
                        None => self.liberties.error(
                            own,
                            format!("the value of `{key}` is not TOML"),
                            "put text in quotes",
                        ),
                    }
                }
                None => self.liberties.error(
                    own,
                    format!("jobtile has no such <{}>", own.name),
                    "write <Key name=\"KEY\">VALUE</Key>",
                ),
            }
        }
    }
}

fn inner_table<'a>(outer: &'a mut Table, key: &str, element: &Element) -> &'a mut Table {
    let is_table = |item: &Item| matches!(item.value, Value::Table(_));
    if !outer.get(key).is_some_and(is_table) {
        outer.set(key, Reader::item(element, Table::default()));
    }
    match outer.get_mut(key).map(|item| &mut item.value) {
        Some(Value::Table(inner)) => inner,
        _ => unreachable!("it has just been set"),
    }
}
