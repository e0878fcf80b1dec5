//! Keeps two jobs from recording into one folder.
//!
//! The job that records holds a lock on a file that names its host. Some file systems lock only within a host, and some
//! not at all, so a claim that no lock speaks for is respected for as long as it shows signs of life.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::os::machine;

const FILE: &str = ".recording";
/// A claim without a sign of life for this long is that of a job which was killed.
const MAX_SILENCE: Duration = Duration::from_secs(600);

/// The right to record into a folder.
pub struct Claim {
    path: PathBuf,
    _lock: File,
}

/// Whether the job that made a claim may still run. `last_sign` gives the latest sign of life of its ranks.
fn is_held(path: &Path, last_sign: impl Fn() -> Option<SystemTime>) -> io::Result<bool> {
    let file = File::open(path)?;
    match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => return Ok(true),
        Ok(()) if io::read_to_string(&file).is_ok_and(|host| host == machine::hostname()) => {
            return Ok(false);
        }
        _ => {}
    }
    let latest = last_sign().max(file.metadata()?.modified().ok());
    Ok(latest.is_some_and(|time| time.elapsed().unwrap_or_default() < MAX_SILENCE))
}

impl Claim {
    /// Claims a folder, or returns `None` if another job has it.
    pub fn of(
        directory: &Path,
        last_sign: impl Fn() -> Option<SystemTime>,
    ) -> io::Result<Option<Self>> {
        let path = directory.join(FILE);
        match is_held(&path, last_sign) {
            Ok(false) => _ = std::fs::remove_file(&path),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Ok(true) | Err(_) => return Ok(None),
        }
        let mut file = match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            made => made?,
        };
        // The host's name says that the lock can be trusted there.
        if file.lock().is_ok() {
            file.write_all(machine::hostname().as_bytes())?;
        }
        Ok(Some(Self { path, _lock: file }))
    }

    /// Lets the next job have the folder.
    pub fn release(&self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_lasts_while_its_job_lives() {
        let folder = tempfile::tempdir().unwrap();
        let claim = |last_sign: Option<SystemTime>| Claim::of(folder.path(), || last_sign).unwrap();
        let first = claim(None).unwrap();
        assert!(claim(None).is_none());
        first.release();
        assert!(claim(None).is_some());

        let path = folder.path().join(FILE);
        std::fs::remove_file(&path).unwrap();
        std::fs::write(&path, machine::hostname()).unwrap();
        claim(None)
            .expect("its job was killed on this host")
            .release();

        std::fs::write(&path, "another host").unwrap();
        assert!(claim(None).is_none());
        let long_ago = SystemTime::now() - 2 * MAX_SILENCE;
        File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_modified(long_ago)
            .unwrap();
        assert!(claim(Some(SystemTime::now())).is_none());
        assert!(claim(Some(long_ago)).is_some());
    }
}
