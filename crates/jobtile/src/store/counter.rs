//! Gives out job numbers, each once, however many processes ask at a time and whatever has been
//! cleaned away.
//!
//! The last number is the name of the only file in a directory, and whoever renames that file has
//! the next. That needs no lock, which not every file system of a cluster has.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use jobtile_runtime::error::{Context, Result};
use jobtile_runtime::os::files::numbered;

const DIRECTORY: &str = "counter";
/// Where the first release kept the last number.
const OLD_FILE: &str = "last-id";
const MAX_TRIES: u32 = 10_000;

/// Takes a number above `floor`, and above all that have been given out. `last_stored` finds the
/// greatest number in the store, and is called only if there is no counter yet.
pub fn next(home: &Path, floor: u64, last_stored: &dyn Fn() -> u64) -> Result<u64> {
    let directory = home.join(DIRECTORY);
    let counting = || format!("count in {}", directory.display());
    for _ in 0..MAX_TRIES {
        let Some(last) = numbered(&directory, "").pop() else {
            create(home, last_stored()).context(counting)?;
            continue;
        };
        let number = last.max(floor).saturating_add(1);
        let from = directory.join(last.to_string());
        let to = directory.join(number.to_string());
        match fs::rename(from, to) {
            Ok(()) => return Ok(number),
            // Another process has taken the number first.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).context(counting),
        }
    }
    Err(io::Error::other("it is damaged; remove it")).context(counting)
}

/// Makes sure that no number up to `last_stored` is given out again. This must come before the
/// jobs' directories, which show those numbers, are removed.
pub fn ensure_exists(home: &Path, last_stored: u64) -> Result<()> {
    if numbered(&home.join(DIRECTORY), "").is_empty() {
        create(home, last_stored).context(|| format!("count in {}", home.display()))?;
    }
    Ok(())
}

/// Makes the counter. A rename does not replace a directory that holds anything, so only the first
/// process to do this counts.
fn create(home: &Path, last_stored: u64) -> io::Result<()> {
    let last = last_stored.max(read_old_file(home).unwrap_or(0).into());
    let new = tempfile::tempdir_in(home)?;
    fs::write(new.path().join(last.to_string()), "")?;
    if let Err(error) = fs::rename(new.path(), home.join(DIRECTORY)) {
        return match error.kind() {
            ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists => Ok(()),
            _ => Err(error),
        };
    }
    let _ = fs::remove_file(home.join(OLD_FILE));
    Ok(())
}

fn read_old_file(home: &Path) -> Option<u32> {
    let text = fs::read_to_string(home.join(OLD_FILE)).ok()?;
    text.trim().parse().ok()
}
