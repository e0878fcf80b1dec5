//! Jobs that run in the background on this machine.

use std::fs::File;
use std::path::Path;

/// The file in a background job's directory that is locked for as long as the job runs.
pub const LOCK_FILE: &str = "alive";

/// Whether the background job that is stored in `directory` is still running.
pub fn is_alive(directory: &Path) -> bool {
    File::options()
        .write(true)
        .open(directory.join(LOCK_FILE))
        .is_ok_and(|file| file.try_lock().is_err())
}
