//! Access to the files in `/sys` and `/proc` that describe a machine.

use jobtile_core::idset::IdSet;

/// The files of a machine, which may be a recording of one.
pub trait Files {
    /// Returns the text of a file, if it can be read.
    fn read(&self, path: &str) -> Option<String>;
    /// Returns the names in a directory.
    fn list(&self, path: &str) -> Vec<String>;
}

/// Reads a set from the file `list`, or else from the file `mask`, which is all that old kernels
/// have.
pub(super) fn set(files: &dyn Files, list: &str, mask: &str) -> Option<IdSet> {
    if let Some(text) = files.read(list)
        && let Ok(set) = text.parse()
    {
        return Some(set);
    }
    IdSet::from_mask(&files.read(mask)?)
}

/// Returns the numbers that follow `prefix` in the names in a directory.
pub(super) fn numbered(files: &dyn Files, directory: &str, prefix: &str) -> IdSet {
    files
        .list(directory)
        .iter()
        .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
        .collect()
}
