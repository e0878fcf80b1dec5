//! SAGA job descriptions: lines of `Attribute = value`, or JSON in SAGA's or in Python's spelling.

use std::sync::Arc;

use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Mistake, Source};
use jobtile_core::fields::{self, Fields};
use jobtile_core::job::{Draft, Key, Requirement, Status, Template};
use jobtile_core::value::{Entry, Item, Table, Value};

/// The attributes whose value is that of one of our keys.
const KEYS: [(&str, &str); 18] = [
    ("NumberOfProcesses", "processes"),
    ("ThreadsPerProcess", "threads_per_process"),
    ("TotalNodeCount", "total_nodes"),
    ("ResourceCount", "total_nodes"),
    ("TotalSocketCount", "total_sockets"),
    ("TotalCoreCount", "total_cores"),
    ("TotalHWThreadCount", "total_hwthreads"),
    ("ProcessesPerNode", "processes_per_node"),
    ("ProcessesPerSocket", "processes_per_socket"),
    ("ProcessesPerCore", "processes_per_core"),
    ("ProcessesPerHWThread", "processes_per_hwthread"),
    ("TileSize", "tile_size"),
    ("Queue", "queue"),
    ("CandidateHosts", "hosts"),
    ("Name", "name"),
    ("JobProject", "account"),
    ("Project", "account"),
    ("PreExec", "setup"),
];
const PATHS: [(&str, &str); 4] =
    [("Input", "stdin"), ("Output", "stdout"), ("Error", "stderr"), ("WorkingDirectory", "directory")];
const OTHERS: [&str; 20] = [
    "Executable",
    "Arguments",
    "Environment",
    "SPMDVariation",
    "ProcessesPerHost",
    "TotalCPUCount",
    "CPUCount",
    "WallTimeLimit",
    "Interactive",
    "FileTransfer",
    "Cleanup",
    "JobStartTime",
    "TotalCPUTime",
    "TotalPhysicalMemory",
    "CPUArchitecture",
    "OperatingSystemType",
    "JobContact",
    "PostExec",
    "TotalGPUCount",
    "SystemArchitecture",
];

fn attributes() -> impl Iterator<Item = &'static str> {
    KEYS.iter().chain(&PATHS).map(|(attribute, _)| *attribute).chain(OTHERS)
}

fn attribute(written: &str) -> Option<&'static str> {
    attributes().find(|known| known.eq_ignore_ascii_case(&written.replace('_', "")))
}

/// A few names, such as `queue`, are both ours and SAGA's, and tell nothing.
fn is_only_sagas(key: &str) -> bool {
    attribute(key).is_some() && Key::named(key).is_none()
}

pub fn is_json(table: &Table) -> bool {
    let is_only_ours = |key: &str| Key::named(key).is_some() && attribute(key).is_none();
    table.0.iter().any(|entry| is_only_sagas(&entry.key)) && !table.0.iter().any(|entry| is_only_ours(&entry.key))
}

pub fn is_lines(text: &str) -> bool {
    let first =
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#') && !line.starts_with("//"));
    first
        .and_then(|line| line.split_once('='))
        .is_some_and(|(key, _)| key.starts_with(char::is_uppercase) && is_only_sagas(key.trim()))
}

/// A comment begins at the start of a line or after a space, outside quotes, so that a URL stays whole.
fn without_comment(line: &str) -> &str {
    let (mut quote, mut after_space) = (None, true);
    for (at, c) in line.char_indices() {
        if quote.is_none() && after_space && (c == '#' || line[at..].starts_with("//")) {
            return &line[..at];
        }
        quote = if quote == Some(c) { None } else { quote.or(matches!(c, '"' | '\'').then_some(c)) };
        after_space = c.is_whitespace();
    }
    line
}

pub fn lines(source: &Arc<Source>, diagnostics: &mut Diagnostics) -> Table {
    let span = |part: &str| {
        let start = part.as_ptr().addr() - source.text.as_ptr().addr();
        source.span(start..start + part.len())
    };
    let mut table = Table::default();
    for line in source.text.lines().map(|line| without_comment(line).trim()).filter(|line| !line.is_empty()) {
        let Some((key, value)) = line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) else {
            diagnostics
                .push(Diagnostic::error("this line has no `=`").at([span(line)]).hint("write Attribute = value"));
            continue;
        };
        table.0.push(Entry {
            key: key.into(),
            key_span: Some(span(key)),
            item: crate::toml::read_value(&span(value), false),
        });
    }
    table
}

/// A list, or words that are split as a shell would split them.
fn words(value: &Value) -> Result<Vec<String>, Mistake> {
    Ok(fields::arguments(value)?.iter().map(|word| Template::escape(word)).collect())
}

fn environment(value: &Value) -> Result<Table, Mistake> {
    let pairs: Vec<String> = match value {
        Value::Table(table) => {
            let pair =
                |entry: &Entry| Ok(format!("{}={}", entry.key, Template::escape(&fields::text(&entry.item.value)?)));
            table.0.iter().map(pair).collect::<Result<_, _>>()?
        }
        other => words(other)?,
    };
    pairs.iter().try_fold(Table::default(), |table, pair| {
        let (name, value) =
            pair.split_once('=').ok_or_else(|| Mistake::new(format!("has `{pair}`"), "write NAME=value"))?;
        Ok(table.with(name, value))
    })
}

pub fn read(written: &Table, cpu_means: CpuMeans, diagnostics: &mut Diagnostics) -> Draft {
    let mut table = Table::default();
    for entry in &written.0 {
        match attribute(&entry.key) {
            Some(name) if table.has(name) => {
                diagnostics.push(
                    Diagnostic::error(format!("`{name}` is given twice"))
                        .at(entry.key_span.clone())
                        .hint("give it once"),
                );
            }
            Some(name) => table.0.push(Entry { key: name.into(), ..entry.clone() }),
            None => {
                let error = Diagnostic::error(format!("unknown SAGA attribute `{}`", entry.key));
                diagnostics.push(error.at(entry.key_span.clone()).suggest(&entry.key, attributes()));
            }
        }
    }
    let (fields, mut draft) = (&mut Fields::new(&table, diagnostics), Draft::default());
    for Entry { key: name, item, .. } in &table.0 {
        let remark =
            |status, note: &str| Requirement { key: name.clone(), status, note: note.into(), span: item.span.clone() };
        let key_of =
            |pairs: &[(&str, &'static str)]| pairs.iter().find(|(attribute, _)| attribute == name).map(|(_, key)| *key);
        let said = fields::text(&item.value).unwrap_or_else(|_| item.value.to_string()).to_ascii_lowercase();
        let total = format!("total_{}s", cpu_means.key());
        draft.cpu_means = draft.cpu_means.or(name.ends_with("CPUCount").then_some(cpu_means));
        let (key, value): (&str, Option<Item>) = match name.as_str() {
            _ if let Some(key) = key_of(&KEYS) => (key, Some(item.clone())),
            _ if let Some(key) = key_of(&PATHS) => {
                (key, fields.get(name, fields::text).map(|path| Template::escape(&path).into()))
            }
            "Executable" => {
                let program = fields.get(name, fields::filled_text).map(|program| Template::escape(&program));
                (
                    "command",
                    program.map(|program| {
                        [vec![program], fields.get("Arguments", words).unwrap_or_default()].concat().into()
                    }),
                )
            }
            "Arguments" if table.has("Executable") => continue,
            "Environment" => ("environment", fields.get(name, environment).map(Item::from)),
            "ProcessesPerHost" => ("processes_per_node", Some(Table::default().with("exactly", item.clone()).into())),
            "CPUCount" if table.has("ResourceCount") && cpu_means == CpuMeans::Core => {
                ("tile_size", Some(item.clone()))
            }
            "CPUCount" if !table.has("ResourceCount") => (&total, Some(item.clone())),
            "TotalCPUCount" => (&total, Some(item.clone())),
            "SPMDVariation" if ["", "none", "openmp"].contains(&said.as_str()) => ("launcher", Some("direct".into())),
            "SPMDVariation" if let Some(launcher) = super::spmd_launcher(&said) => ("launcher", Some(launcher.into())),
            "WallTimeLimit" if matches!(item.value, Value::Integer(_)) => {
                draft.remarks.push(remark(Status::Enforced, "read as minutes"));
                ("walltime", Some(format!("{said}m").into()))
            }
            "WallTimeLimit" => ("walltime", Some(item.clone())),
            "Interactive" | "Cleanup" if ["false", "default"].contains(&said.as_str()) => continue,
            _ => {
                draft.remarks.push(remark(Status::Refused, super::NOT_CARRIED_OUT));
                continue;
            }
        };
        let Some(value) = value.map(|value| Item { span: item.span.clone(), ..value }) else { continue };
        if draft.table.get(key).is_some_and(|earlier| *earlier != value) {
            draft
                .impossible
                .push(remark(Status::Refused, &format!("an earlier attribute has set `{key}` to another value")));
        } else {
            draft.table.set(key, value);
        }
    }
    draft
}
