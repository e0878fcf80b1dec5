//! JSDL 1.0 with its POSIX, HPC Profile and SPMD applications.
//!
//! Every element either becomes a key or is listed as a remark, so that none is dropped in silence.

use std::sync::Arc;

use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{Draft, Range, Requirement, Status, Template};
use jobtile_core::value::{Item, Table, Value};
use roxmltree::Node;

use super::range_value::whole_numbers;
use crate::xml::{self, elements};

const CORE: &str = "http://schemas.ggf.org/jsdl/2005/11/jsdl";
const STANDARD_NAMESPACES: [&str; 2] = ["http://schemas.ggf.org/jsdl/", "http://schemas.ogf.org/jsdl/"];

pub fn read(source: &Arc<Source>, cpu_means: CpuMeans, diagnostics: &mut Diagnostics) -> Result<Draft, Diagnostic> {
    let document = xml::parse(source)?;
    let root = document.root_element();
    let definitions: Vec<Node<'_, '_>> =
        root.descendants().filter(|node| node.has_tag_name((CORE, "JobDefinition"))).collect();
    let definition = match definitions[..] {
        [only] => only,
        [] => {
            let namespace =
                root.tag_name().namespace().map_or("no namespace".into(), |uri| format!("the namespace {uri}"));
            let error = Diagnostic::error(format!(
                "this XML is not a job: its root is <{}>, in {namespace}",
                root.tag_name().name()
            ));
            return Err(error.at([xml::span(source, root)]).hint(format!("a JSDL job is a <JobDefinition> in {CORE}")));
        }
        [_, second, ..] => {
            let error = Diagnostic::error(format!("the file holds {} jobs", definitions.len()));
            return Err(error.at([xml::span(source, second)]).hint("put each <JobDefinition> in a file of its own"));
        }
    };
    let mut reader = Reader { source, cpu_means, diagnostics, draft: Draft::default(), found: Found::default() };
    reader.children(definition);
    Ok(reader.finish())
}

/// What several elements add up to.
#[derive(Default)]
struct Found {
    executable: Option<Item>,
    arguments: Vec<Item>,
    environment: Table,
    application: Option<Item>,
    version: Option<String>,
    threads_fill_the_host: Option<Item>,
}

struct Reader<'a> {
    source: &'a Arc<Source>,
    cpu_means: CpuMeans,
    diagnostics: &'a mut Diagnostics,
    draft: Draft,
    found: Found,
}

fn is_true(node: Node<'_, '_>, attribute: &str) -> bool {
    node.attributes()
        .any(|own| own.name().eq_ignore_ascii_case(attribute) && matches!(own.value().trim(), "true" | "1"))
}

impl Reader<'_> {
    fn item(&self, node: Node<'_, '_>, value: impl Into<Item>) -> Item {
        Item::at(value, xml::span(self.source, node))
    }

    fn requirement(&self, node: Node<'_, '_>, status: Status, note: impl Into<String>) -> Requirement {
        Requirement {
            key: node.tag_name().name().into(),
            status,
            note: note.into(),
            span: Some(xml::span(self.source, node)),
        }
    }

    fn remark(&mut self, node: Node<'_, '_>, status: Status, note: impl Into<String>) {
        let remark = self.requirement(node, status, note);
        self.draft.remarks.push(remark);
    }

    fn error(&mut self, node: Node<'_, '_>, cause: String, cure: &str) {
        self.diagnostics.push(Diagnostic::error(cause).at([xml::span(self.source, node)]).hint(cure));
    }

    fn set(&mut self, node: Node<'_, '_>, key: &str, value: impl Into<Item>) {
        let item = self.item(node, value);
        if self.draft.table.get(key).is_some_and(|earlier| *earlier != item) {
            self.remark(node, Status::Refused, format!("an earlier element has set `{key}` to another value"));
        } else {
            self.draft.table.set(key, item);
        }
    }

    fn children(&mut self, parent: Node<'_, '_>) {
        for node in elements(parent) {
            match node.tag_name().namespace() {
                Some(uri) if STANDARD_NAMESPACES.iter().any(|start| uri.starts_with(start)) => self.element(node),
                uri => self.remark(node, Status::Unknown, format!("an extension in {}", uri.unwrap_or("no namespace"))),
            }
        }
    }

    fn element(&mut self, node: Node<'_, '_>) {
        let raw = xml::text(node);
        let (name, text) = (node.tag_name().name(), raw.trim());
        if node.has_attribute("filesystemName") {
            let refusal =
                self.requirement(node, Status::Refused, "paths relative to a named file system are not carried out");
            self.draft.remarks.push(Requirement { key: "filesystemName".into(), ..refusal });
        }
        let path_key = ["Input", "Output", "Error", "WorkingDirectory"].into_iter().zip([
            "stdin",
            "stdout",
            "stderr",
            "directory",
        ]);
        let path_key = path_key.into_iter().find(|(element, _)| *element == name).map(|(_, key)| key);
        match name {
            "JobDescription"
            | "JobIdentification"
            | "Application"
            | "Resources"
            | "POSIXApplication"
            | "HPCProfileApplication"
            | "SPMDApplication" => self.children(node),
            "Description" | "JobAnnotation" => {
                self.remark(node, Status::Enforced, "a description, which asks for nothing")
            }
            "Argument" => self.found.arguments.push(self.item(node, Template::escape(&raw))),
            "Environment" => match node.attribute("name") {
                Some(variable) => self.found.environment.set(variable, self.item(node, Template::escape(text))),
                None => self.error(node, "<Environment> has no name".into(), "add name=\"VARIABLE\""),
            },
            "NumberOfProcesses" if is_true(node, "actualtotalcpucount") => self.set(node, "processes", "fill"),
            "ThreadsPerProcess" if is_true(node, "actualindividualcpucount") => {
                self.found.threads_fill_the_host = Some(self.item(node, "cores_per_node"));
            }
            "CandidateHosts" => {
                let hosts: Vec<String> = elements(node)
                    .map(|host| xml::text(host).trim().into())
                    .filter(|host: &String| !host.is_empty())
                    .collect();
                if !hosts.is_empty() {
                    self.set(node, "hosts", hosts);
                }
            }
            "TotalResourceCount" | "TotalCPUCount" | "IndividualCPUCount" | "IndividualPhysicalMemory" => {
                self.resource(node)
            }
            _ if text.is_empty() && elements(node).next().is_none() => {}
            _ if let Some(key) = path_key => self.set(node, key, Template::escape(text)),
            "JobName" => self.set(node, "name", text),
            "JobProject" => self.set(node, "account", text),
            "ApplicationName" => self.found.application = Some(self.item(node, text)),
            "ApplicationVersion" => self.found.version = Some(text.into()),
            "Executable" => self.found.executable = Some(self.item(node, Template::escape(text))),
            "ExclusiveExecution" => match text {
                "true" | "1" | "false" | "0" => self.set(node, "exclusive", matches!(text, "true" | "1")),
                _ => self.error(node, format!("<{name}> holds {text:?}"), "write true or false"),
            },
            "WallTimeLimit" | "NumberOfProcesses" | "ProcessesPerHost" | "ThreadsPerProcess" => {
                match (name, text.parse::<i64>()) {
                    ("WallTimeLimit", Ok(seconds)) => self.set(node, "walltime", format!("{seconds}s")),
                    ("NumberOfProcesses", Ok(count)) => self.set(node, "processes", count),
                    ("ProcessesPerHost", Ok(count)) => {
                        self.set(node, "processes_per_node", Table::default().with("exactly", count))
                    }
                    (_, Ok(count)) => self.set(node, "threads_per_process", count),
                    (_, Err(_)) => self.error(node, format!("<{name}> holds {text:?}"), "write a whole number"),
                }
            }
            "SPMDVariation" => match super::spmd_launcher(text) {
                Some(launcher) => self.set(node, "launcher", launcher),
                None => self.remark(node, Status::Refused, format!("no launcher for {text} is known")),
            },
            _ => self.remark(node, Status::Refused, super::NOT_CARRIED_OUT),
        }
    }

    fn resource(&mut self, node: Node<'_, '_>) {
        let name = node.tag_name().name();
        let ranges = match whole_numbers(node) {
            Ok(Some(ranges)) => ranges,
            Ok(None) => return,
            Err((at, cause)) => return self.error(at, cause, "write it as in <Exact>4</Exact>"),
        };
        let Some(&Range { min, max }) = ranges.first() else {
            let impossible = self.requirement(
                node,
                Status::Refused,
                "it allows no whole number above 0, and only those can be granted",
            );
            return self.draft.impossible.push(impossible);
        };
        if ranges.len() > 1 {
            self.remark(
                node,
                Status::Approximated,
                format!("only the lowest of its {} separate ranges is used", ranges.len()),
            );
        }
        let has = |part: &str| elements(node).any(|own| own.tag_name().name() == part);
        if has("LowerBoundedRange") && has("UpperBoundedRange") {
            let warning =
                Diagnostic::warning(format!("<{name}> allows what either of its bounds allows, not what both do"));
            self.diagnostics
                .push(warning.at([xml::span(self.source, node)]).hint("for the numbers between them, write a <Range>"));
        }
        let is_bounded = ranges[0].is_bounded();
        let range = Table::default().with("min", min).with_some("max", is_bounded.then_some(max));
        let count = if min == max { Item::from(min) } else { range.into() };
        if name.contains("CPU") {
            self.draft.cpu_means = Some(self.cpu_means);
        }
        match name {
            "TotalResourceCount" => self.set(node, "total_nodes", count),
            "TotalCPUCount" => self.set(node, &format!("total_{}s", self.cpu_means.key()), count),
            "IndividualCPUCount" if self.cpu_means == CpuMeans::Core => self.set(node, "tile_size", count),
            "IndividualCPUCount" => self.remark(node, Status::Refused, "a count for each host can be of cores only"),
            // Some writers give the memory that they need as an upper bound, so the least that matches would be none.
            _ => self.set(node, "memory_per_node", format!("{}B", if min == 1 && is_bounded { max } else { min })),
        }
    }

    fn finish(self) -> Draft {
        let Self { mut draft, found, .. } = self;
        let table = &mut draft.table;
        let refusal = |key: &str, item: &Item, note: &str| Requirement {
            key: key.into(),
            status: Status::Refused,
            note: note.into(),
            span: item.span.clone(),
        };
        if let Some(executable) = found.executable {
            let span = executable.span.clone();
            table.set("command", Item { span, ..[vec![executable], found.arguments].concat().into() });
        } else {
            if let Some(argument) = found.arguments.first() {
                draft.remarks.push(refusal("Argument", argument, "arguments are passed only to an <Executable>"));
            }
            if let Some(mut application) = found.application {
                if let (Value::Text(name), Some(version)) = (&mut application.value, found.version) {
                    *name += &format!("@{version}");
                }
                table.set("application", application);
            }
        }
        if !found.environment.0.is_empty() {
            table.set("environment", found.environment);
        }
        if let Some(threads) = found.threads_fill_the_host {
            let tile = table.get("tile_size").filter(|tile| matches!(tile.value, Value::Integer(_))).cloned();
            table.set("threads_per_process", tile.unwrap_or(threads));
        }
        draft
    }
}
