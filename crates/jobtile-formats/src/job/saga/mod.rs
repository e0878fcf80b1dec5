//! Reads and writes SAGA job descriptions, which are lines of `Attribute = value`, or JSON in
//! SAGA's or in Python's spelling.

mod read;
mod values;
pub mod write;

use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source, Span};
use jobtile_core::job::Key;
use jobtile_core::value::{Entry, Table};
pub use read::read;

/// These attributes have the same value as the job key that is paired with them.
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
/// These attributes hold a path. Each is paired with its job key.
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

/// Lists the name of every attribute that jobtile knows.
pub fn attributes() -> impl Iterator<Item = &'static str> {
    KEYS.iter()
        .chain(&PATHS)
        .map(|(attribute, _)| *attribute)
        .chain(OTHERS)
}

/// Returns the standard name of an attribute, which may be written in any case and with
/// underscores.
pub fn attribute(written: &str) -> Option<&'static str> {
    attributes().find(|known| known.eq_ignore_ascii_case(&written.replace('_', "")))
}

/// A few names, such as `queue`, are both job keys and SAGA attributes, and say nothing about the
/// format.
fn is_saga_only(key: &str) -> bool {
    attribute(key).is_some() && Key::named(key).is_none()
}

fn is_jobtile_only(key: &str) -> bool {
    Key::named(key).is_some() && attribute(key).is_none()
}

/// Tells whether a table that was read from JSON or TOML is a SAGA description.
pub fn is_table(table: &Table) -> bool {
    table.iter().any(|entry| is_saga_only(&entry.key))
        && !table.iter().any(|entry| is_jobtile_only(&entry.key))
}

/// Tells whether the first line that is not a comment sets a SAGA attribute.
pub fn is_lines(text: &str) -> bool {
    let first = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#') && !line.starts_with("//"));
    let Some((key, _)) = first.and_then(|line| line.split_once('=')) else {
        return false;
    };
    key.starts_with(char::is_uppercase) && attribute(key.trim()).is_some()
}

/// A comment begins at the start of a line or after a space, outside quotes, so that a URL stays
/// whole.
fn without_comment(line: &str) -> &str {
    let mut quote = None;
    let mut after_space = true;
    let mut is_escaped = false;
    for (at, c) in line.char_indices() {
        if quote.is_none() && after_space && (c == '#' || line[at..].starts_with("//")) {
            return &line[..at];
        }
        if quote == Some(c) && !is_escaped {
            quote = None;
        } else if quote.is_none() && matches!(c, '"' | '\'') {
            quote = Some(c);
        }
        is_escaped = c == '\\' && quote == Some('"') && !is_escaped;
        after_space = c.is_whitespace();
    }
    line
}

/// Returns the span of `part`, which must be a slice of the source's text.
fn span_of(source: &Arc<Source>, part: &str) -> Span {
    let start = part.as_ptr().addr() - source.text.as_ptr().addr();
    source.span(start..start + part.len())
}

/// Parses lines of `Attribute = value` into a table.
pub fn lines(source: &Arc<Source>, diagnostics: &mut Diagnostics) -> Table {
    let mut table = Table::default();
    for line in source.text.lines() {
        let line = without_comment(line).trim();
        if line.is_empty() {
            continue;
        }
        let Some((key, value)) = line.split_once('=') else {
            diagnostics.push(
                Diagnostic::error("this line has no `=`")
                    .at([span_of(source, line)])
                    .hint("write Attribute = value"),
            );
            continue;
        };
        let key = key.trim();
        table.push(Entry {
            key: key.into(),
            key_span: Some(span_of(source, key)),
            item: crate::syntax::toml::read_value(&span_of(source, value.trim()), ""),
        });
    }
    table
}
