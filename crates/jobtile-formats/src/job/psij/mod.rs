//! Reads and writes PSI/J's JobSpec, in the form that its JSON serialiser gives it.

mod executors;
mod read;
pub mod write;

use jobtile_core::job::Key;
use jobtile_core::value::Table;
pub use read::read;

const FIELDS: [&str; 15] = [
    "executable",
    "arguments",
    "directory",
    "name",
    "inherit_environment",
    "environment",
    "stdin_path",
    "stdout_path",
    "stderr_path",
    "resources",
    "attributes",
    "pre_launch",
    "post_launch",
    "launcher",
    "__version",
];
const PATHS: [(&str, Key); 4] = [
    ("directory", Key::Directory),
    ("stdin_path", Key::Stdin),
    ("stdout_path", Key::Stdout),
    ("stderr_path", Key::Stderr),
];

/// Tells whether a table that was read from JSON is a JobSpec.
pub fn is_table(table: &Table) -> bool {
    !table.has("command") && table.iter().any(|entry| marks_job_spec(table, &entry.key))
}

fn marks_job_spec(table: &Table, key: &str) -> bool {
    // `executable` alone is SAGA's too, and means the same there.
    let is_psij_only = FIELDS.contains(&key) && Key::named(key).is_none() && key != "executable";
    is_psij_only || (table.has("executable") && matches!(key, "launcher" | "directory"))
}
