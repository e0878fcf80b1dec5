//! Translates the elements of one JSDL job into the keys of a job. Each element becomes a key or
//! gets a remark, so that none is dropped silently.

use std::collections::HashSet;

use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Draft, Origin, Support};
use jobtile_core::value::{Entry, Item, Table, Value};

use super::schema::{Liberties, is_range_value};
use super::sweep_fill::{Filling, Replacement};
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

/// A reader builds the draft of one job. The sibling modules add its methods for applications,
/// resources and staging.
pub struct Reader<'a> {
    /// What the document's counts of CPUs stand for.
    pub cpu_means: CpuMeans,
    /// Where departures from the standard are reported.
    pub liberties: Liberties<'a>,
    /// The draft so far.
    pub draft: Draft,
    /// The elements inside the containers, in the document's order.
    pub elements: Vec<&'a Element>,
    /// What the sweeps add to this job.
    pub filling: Filling,
    /// The names of the file systems that the draft already has.
    pub file_systems: HashSet<String>,
    /// The number of sockets or hwthreads that each host is to give, with the element that
    /// asks for it.
    pub cpus_per_host: Option<(Element, i64)>,
}

impl<'a> Reader<'a> {
    /// Reads a `JobDefinition` whose sweeps have been filled in.
    pub fn read(mut self, definition: &'a Element) -> Draft {
        self.gather(definition);
        for element in self.elements_named("FileSystem") {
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
        self.add_jobtile_keys(definition);
        self.draft
    }

    fn gather(&mut self, container: &'a Element) {
        self.trace(container, "", true);
        for child in &container.children {
            if child.space == Space::Jobtile {
                continue;
            }
            if !child.is_standard() {
                self.foreign(child);
            } else if CONTAINERS.contains(&child.name.as_str()) {
                self.gather(child);
            } else {
                self.elements.push(child);
            }
        }
    }

    /// Lists the job's elements that have this name.
    pub fn elements_named(&self, name: &str) -> Vec<&'a Element> {
        self.elements
            .iter()
            .copied()
            .filter(|element| element.name == name)
            .collect()
    }

    /// Records how an element that sets no key is treated.
    pub fn remark(&mut self, element: &Element, support: Support, note: impl Into<String>) {
        self.draft.remarks.push(element.requirement(support, note));
    }

    /// Records that no cluster can give what an element asks for.
    pub fn impossible(&mut self, element: &Element, note: impl Into<String>) {
        self.draft
            .impossible
            .push(element.requirement(Support::Refused, note));
    }

    /// Records that an element has no effect.
    pub fn asks_nothing(&mut self, element: &Element) {
        self.remark(element, Support::Enforced, "it asks for nothing");
    }

    /// Reports a warning about an element, which stays a warning under `--strict`.
    pub fn warn(&mut self, element: &Element, message: String, hint: &str) {
        self.liberties.diagnostics.push(
            Diagnostic::warning(message)
                .at([element.span.clone()])
                .hint(hint),
        );
    }

    /// Records that an element is an extension which jobtile does not know.
    pub fn foreign(&mut self, element: &Element) {
        let place = if element.uri.is_empty() {
            "no namespace"
        } else {
            &element.uri
        };
        self.remark(
            element,
            Support::Unknown,
            format!("an extension in {place}"),
        );
    }

    /// Records an element as an origin of `key`.
    pub fn trace(&mut self, element: &Element, key: &str, is_detail: bool) {
        self.draft.origins.push(Origin {
            is_detail,
            ..Origin::new(&element.name, key, Some(element.span.clone()))
        });
    }

    /// Records that an element, and everything inside it, has become `key`.
    pub fn became(&mut self, element: &Element, key: &str) {
        self.trace(element, key, false);
        self.details(element, key);
    }

    /// Records everything inside an element as a detail of `key`.
    pub fn details(&mut self, element: &Element, key: &str) {
        if element.name == "Value" {
            return;
        }
        for child in &element.children {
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

    /// Sets `key`, which may be `table.key`, unless it is already set. Returns false if an earlier
    /// element has given it another value.
    pub fn put(&mut self, element: &Element, key: &str, value: impl Into<Item>) -> bool {
        let item = element.item(value);
        let mut table = &mut self.draft.table;
        let mut key = key;
        if let Some((outer, inner)) = key.split_once('.') {
            table = inner_table(table, outer, element);
            key = inner;
        }
        match table.get(key) {
            Some(earlier) => *earlier == item,
            None => {
                table.push(Entry {
                    key: key.into(),
                    key_span: item.span.clone(),
                    item,
                });
                true
            }
        }
    }

    /// Sets `key` and records its origin, or refuses the element if the key has another value.
    pub fn set(&mut self, element: &Element, key: &str, value: impl Into<Item>) {
        if self.put(element, key, value) {
            self.became(element, key);
        } else {
            self.remark(
                element,
                Support::Refused,
                format!("an earlier element has set `{key}` to another value"),
            );
        }
    }

    /// Appends to the list under `key`, and returns the list's new length.
    pub fn push(&mut self, element: &Element, key: &str, value: impl Into<Item>) -> usize {
        if !self.draft.table.has(key) {
            self.draft.table.set(key, element.item(Vec::<Item>::new()));
        }
        let Some(Value::List(items)) = self.draft.table.get_mut(key).map(|item| &mut item.value)
        else {
            return 0;
        };
        items.push(element.item(value));
        items.len()
    }

    /// Adds the `[sweep]` and the replacements in template files to the draft.
    fn finish_sweep(&mut self) {
        let table = self.filling.table.take();
        let replacements = std::mem::take(&mut self.filling.replacements);
        self.draft.impossible.append(&mut self.filling.impossible);
        for sweep in self.elements_named("Sweep") {
            if table.is_some() {
                self.became(sweep, "sweep");
            } else {
                self.remark(
                    sweep,
                    Support::Enforced,
                    "its members differ in more than texts, so each is a job of its own",
                );
                self.details(sweep, "");
            }
        }
        if let Some(table) = table {
            self.draft.table.set("sweep", table);
        }
        for Replacement { file, token, new } in &replacements {
            self.replace_in(file, token, new.clone());
        }
        if let Some(first) = replacements.first()
            && !self.draft.table.has("directory")
        {
            self.put(&first.file, "directory", "sweep-{{job_id}}");
            self.remark(
                &first.file,
                Support::Enforced,
                "each job needs its own copy, so it runs in a folder sweep-JOB_ID",
            );
        }
    }

    /// Reads the elements in jobtile's namespace. They override the standard elements, which stand
    /// beside them for other readers.
    fn add_jobtile_keys(&mut self, parent: &Element) {
        for child in &parent.children {
            if child.is_standard() && CONTAINERS.contains(&child.name.as_str()) {
                self.add_jobtile_keys(child);
            } else if child.space == Space::Jobtile {
                self.add_jobtile_key(child);
            }
        }
    }

    fn add_jobtile_key(&mut self, element: &Element) {
        let ("Key", Some(key)) = (element.name.as_str(), element.attribute("name")) else {
            self.liberties.error(
                element,
                format!("jobtile has no such <{}>", element.name),
                "write <Key name=\"KEY\">VALUE</Key>",
            );
            return;
        };
        self.draft.table.remove(key);
        for origin in &mut self.draft.origins {
            if origin.key.split('.').next() == Some(key) {
                origin.is_replaced = true;
            }
        }
        if element.is_set("absent") {
            return;
        }
        match crate::syntax::toml::read_exact_value(element.value(), &element.span) {
            Some(item) => self.draft.table.set(key, item),
            None => self.liberties.error(
                element,
                format!("the value of `{key}` is not TOML"),
                "put text in quotes",
            ),
        }
    }
}

/// Returns the table under `key`, which is created if there is none.
fn inner_table<'a>(outer: &'a mut Table, key: &str, element: &Element) -> &'a mut Table {
    if !matches!(
        outer.get(key).map(|item| &item.value),
        Some(Value::Table(_))
    ) {
        outer.set(key, element.item(Table::default()));
    }
    match outer.get_mut(key).map(|item| &mut item.value) {
        Some(Value::Table(inner)) => inner,
        _ => unreachable!("it has just been set"),
    }
}
