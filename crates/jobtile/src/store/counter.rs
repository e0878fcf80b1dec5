//! Gives out jobs' numbers, each once, however many processes ask at a time and whatever has been cleaned away.
//!
//! The last number is the name of the only file in a folder, and whoever renames that file has the next. That needs no
//! lock, which not every file system of a cluster has.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use jobtile_runtime::error::{Context, Result};
use jobtile_runtime::os::files::numbered;

const FOLDER: &str = "counter";
/// Where the first release kept the last number.
const OLD_FILE: &str = "last-id";
const MAX_TRIES: u32 = 10_000;

/// A folder that holds anything is not replaced by a rename, so only the first to do this counts.
fn begin(home: &Path, last: u64) -> std::io::Result<()> {
    let noted = fs::read_to_string(home.join(OLD_FILE))
        .ok()
        .and_then(|text| text.trim().parse::<u32>().ok());
    let new = tempfile::tempdir_in(home)?;
    fs::write(
        new.path()
            .join(last.max(noted.unwrap_or(0).into()).to_string()),
        "",
    )?;
    match fs::rename(new.path(), home.join(FOLDER)) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists
            ) =>
        {
            Ok(())
        }
        other => other.map(|()| _ = fs::remove_file(home.join(OLD_FILE))),
    }
}

/// A number above `floor`, and above all that have been given. `last_stored` is asked only by a new counter.
pub fn next(home: &Path, floor: u64, last_stored: &dyn Fn() -> u64) -> Result<u64> {
    let folder = home.join(FOLDER);
    let counting = || format!("count in {}", folder.display());
    for _ in 0..MAX_TRIES {
        let Some(last) = numbered(&folder, "").pop() else {
            begin(home, last_stored()).context(counting)?;
            continue;
        };
        let number = last.max(floor).saturating_add(1);
        match fs::rename(
            folder.join(last.to_string()),
            folder.join(number.to_string()),
        ) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            renamed => return renamed.map(|()| number).context(counting),
        }
    }
    Err(std::io::Error::other("it is damaged; remove it")).context(counting)
}

/// Makes sure that no number up to this one is given, before the folders that show them are removed.
pub fn keep(home: &Path, last_stored: u64) -> Result<()> {
    if numbered(&home.join(FOLDER), "").is_empty() {
        return begin(home, last_stored).context(|| format!("count in {}", home.display()));
    }
    Ok(())
}
