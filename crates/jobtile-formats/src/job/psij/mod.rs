//! PSI/J's JobSpec, as its JSON serialiser writes it.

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

/// `executable` alone is SAGA's too, and means the same there.
pub fn is_table(table: &Table) -> bool {
    let is_only_its_own =
        |key: &str| FIELDS.contains(&key) && Key::named(key).is_none() && key != "executable";
    let is_beside_executable =
        |key: &str| table.has("executable") && ["launcher", "directory"].contains(&key);
    table
        .iter()
        .any(|entry| is_only_its_own(&entry.key) || is_beside_executable(&entry.key))
        && !table.has("command")
}
