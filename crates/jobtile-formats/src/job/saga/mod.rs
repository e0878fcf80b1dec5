//! SAGA job descriptions: lines of `Attribute = value`, or JSON in SAGA's or in Python's spelling.

mod read;
pub mod write;

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::Key;
use jobtile_core::value::{Entry, Table};
pub use read::read;

/// The attributes whose value is that of one of our keys.
pub const KEYS: [(&str, &str); 20] = [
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
    ("CPUArchitecture", "architecture"),
    ("OperatingSystemType", "operating_system"),
];
pub const PATHS: [(&str, &str); 4] = [
    ("Input", "stdin"),
    ("Output", "stdout"),
    ("Error", "stderr"),
    ("WorkingDirectory", "directory"),
];
const OTHERS: [&str; 18] = [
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
    "JobContact",
    "PostExec",
    "TotalGPUCount",
    "SystemArchitecture",
];

pub fn attributes() -> impl Iterator<Item = &'static str> {
    KEYS.iter()
        .chain(&PATHS)
        .map(|(attribute, _)| *attribute)
        .chain(OTHERS)
}

pub fn attribute(written: &str) -> Option<&'static str> {
    attributes().find(|known| known.eq_ignore_ascii_case(&written.replace('_', "")))
}

/// A few names, such as `queue`, are both ours and SAGA's, and tell nothing.
fn is_only_sagas(key: &str) -> bool {
    attribute(key).is_some() && Key::named(key).is_none()
}

pub fn is_table(table: &Table) -> bool {
    let is_only_ours = |key: &str| Key::named(key).is_some() && attribute(key).is_none();
    table.iter().any(|entry| is_only_sagas(&entry.key))
        && !table.iter().any(|entry| is_only_ours(&entry.key))
}

pub fn is_lines(text: &str) -> bool {
    let first = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#') && !line.starts_with("//"));
    first
        .and_then(|line| line.split_once('='))
        .is_some_and(|(key, _)| {
            key.starts_with(char::is_uppercase) && attribute(key.trim()).is_some()
        })
}

/// A comment begins at the start of a line or after a space, outside quotes, so that a URL stays whole.
fn without_comment(line: &str) -> &str {
    let (mut quote, mut after_space, mut is_escaped) = (None, true, false);
    for (at, c) in line.char_indices() {
        if quote.is_none() && after_space && (c == '#' || line[at..].starts_with("//")) {
            return &line[..at];
        }
        quote = if quote == Some(c) && !is_escaped {
            None
        } else {
            quote.or(matches!(c, '"' | '\'').then_some(c))
        };
        is_escaped = c == '\\' && quote == Some('"') && !is_escaped;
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
    for line in source
        .text
        .lines()
        .map(|line| without_comment(line).trim())
        .filter(|line| !line.is_empty())
    {
        let Some((key, value)) = line
            .split_once('=')
            .map(|(key, value)| (key.trim(), value.trim()))
        else {
            diagnostics.push(
                Diagnostic::error("this line has no `=`")
                    .at([span(line)])
                    .hint("write Attribute = value"),
            );
            continue;
        };
        table.push(Entry {
            key: key.into(),
            key_span: Some(span(key)),
            item: crate::toml::read_value(&span(value), ""),
        });
    }
    table
}
