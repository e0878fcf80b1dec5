//! Jobs that run in the background on this machine.

use std::fs::File;
use std::path::Path;

use crate::os::tree;

/// The file in a background job's directory that is locked for as long as the job runs.
pub const LOCK_FILE: &str = "alive";

/// Whether the background job that is stored in `directory` is still running.
pub fn is_alive(directory: &Path) -> bool {
    File::options()
        .write(true)
        .open(directory.join(LOCK_FILE))
        .is_ok_and(|file| file.try_lock().is_err())
}

/// Whether the process has inherited the host file of a run in `directory`, by which it is known even as an orphan.
pub fn has_hostfile_in(process: i32, directory: &Path) -> bool {
    tree::variable_of(process, "JOBTILE_HOSTFILE")
        .is_some_and(|path| Path::new(&path).starts_with(directory))
}
