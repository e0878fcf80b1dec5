//! A copy is made in a hidden directory beside its target. The directory is removed when the copy is finished or, if
//! the process was killed, by the next copy to that target.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jobtile_core::job::IfExists;

use super::listing::{below, walk_without_following};
use super::{Attempt, Delivery, Fault, Watch, local};
use crate::os::digest::short_hash;
use crate::os::machine;

const PREFIX: &str = ".jobtile-";
/// This file names the host of the process that is copying, which holds a lock on it.
const OWNER_FILE: &str = "owner";
/// This file names the journal of the stored job that is copying.
const JOURNAL_FILE: &str = "journal";
/// Not every file system shows a lock to other hosts, so there a copy counts as alive for this long after its last write.
const MAX_COPY_PAUSE: Duration = Duration::from_secs(3600);

/// A turn to append that another host has taken counts as alive for this long.
const MAX_TURN: Duration = Duration::from_secs(600);

/// A copy that is not yet in its place. Its hidden directory is removed when this is dropped.
pub struct Pending {
    /// Where the copy is to go.
    pub target: PathBuf,
    /// Where the copy is to be made, in the hidden directory.
    pub path: PathBuf,
    directory: PathBuf,
    lock: Option<File>,
}

/// Whether the process that made a hidden directory has gone. On its own host its lock tells, and on others its age.
fn is_abandoned(directory: &Path, max_pause: Duration) -> bool {
    let owner = directory.join(OWNER_FILE);
    if fs::read_to_string(&owner).is_ok_and(|host| host == machine::hostname()) {
        let Ok(file) = File::options().write(true).open(&owner) else {
            return false;
        };
        return file.try_lock().is_ok();
    }
    let Ok(listing) = walk_without_following(directory) else {
        return false;
    };
    listing
        .iter()
        .all(|(_, metadata)| is_older_than(metadata, max_pause))
}

fn is_older_than(metadata: &fs::Metadata, age: Duration) -> bool {
    metadata
        .modified()
        .is_ok_and(|time| time.elapsed().unwrap_or_default() > age)
}

/// Removes the copies that a job which has ended was making when it was killed. `journal` lists where it began any.
pub fn remove_leftovers(journal: &Path) {
    let listed = fs::read(journal).unwrap_or_default();
    for line in listed.split(|byte| *byte == 0) {
        let directory = Path::new(std::ffi::OsStr::from_bytes(line));
        let is_ours = directory
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()));
        // The name may have passed to another job's copy since.
        let is_same = fs::read(directory.join(JOURNAL_FILE))
            .is_ok_and(|named| named == journal.as_os_str().as_bytes());
        if is_ours && is_same {
            let _ = fs::remove_dir_all(directory);
        }
    }
}

/// Whether the path leads to something that is neither a file nor a directory, such as a device or a pipe.
pub fn is_device(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

impl Pending {
    /// Makes a hidden directory for a copy to `target`, and removes abandoned ones that it finds there.
    pub fn beside(target: &Path, watch: &Watch<'_>) -> Attempt<Self> {
        let target = target
            .canonicalize()
            .unwrap_or(below(target, Path::new("")));
        let parent = if is_device(&target) {
            std::env::temp_dir()
        } else {
            target.parent().unwrap_or(&target).into()
        };
        fs::create_dir_all(&parent)?;
        let user = rustix::process::getuid().as_raw().to_le_bytes();
        let name = short_hash(&[&user, target.file_name().unwrap_or_default().as_bytes()].concat());
        let mut number = 1;
        let directory = loop {
            let directory = parent.join(format!("{PREFIX}{name}-{number}"));
            match fs::DirBuilder::new().mode(0o700).create(&directory) {
                Ok(()) => break directory,
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                Err(_) => {}
            }
            // Its name is not taken again, since another process may be removing it too.
            if is_abandoned(&directory, MAX_COPY_PAUSE) {
                let _ = fs::remove_dir_all(&directory);
            }
            number += 1;
        };
        let mut pending = Self {
            target,
            path: directory.join("copy"),
            directory,
            lock: None,
        };
        pending.mark_as_ours(watch.journal.as_deref())?;
        Ok(pending)
    }

    /// Waits until no other job is appending to the file of this name, and keeps them waiting while it lives. It is a
    /// directory in `parent`, since making one is atomic on every file system.
    pub fn turn(parent: &Path, name: &[u8], watch: &Watch<'_>) -> Attempt<Self> {
        fs::create_dir_all(parent)?;
        let directory = parent.join(format!("{PREFIX}{}-turn", short_hash(name)));
        loop {
            match fs::create_dir(&directory) {
                Ok(()) => break,
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                Err(_) => {}
            }
            let was_cleared =
                is_abandoned(&directory, MAX_TURN) && fs::remove_dir_all(&directory).is_ok();
            if !was_cleared {
                watch.wait_a_moment()?;
            }
        }
        let mut turn = Self {
            target: PathBuf::new(),
            path: PathBuf::new(),
            directory,
            lock: None,
        };
        turn.mark_as_ours(None)?;
        Ok(turn)
    }

    fn mark_as_ours(&mut self, journal: Option<&Path>) -> io::Result<()> {
        let mut owner = File::create_new(self.directory.join(OWNER_FILE))?;
        if owner.try_lock().is_ok() {
            owner.write_all(machine::hostname().as_bytes())?;
        }
        self.lock = Some(owner);
        if let Some(journal) = journal {
            fs::write(
                self.directory.join(JOURNAL_FILE),
                journal.as_os_str().as_bytes(),
            )?;
            let entry = [self.directory.as_os_str().as_bytes(), b"\0"].concat();
            File::options()
                .append(true)
                .create(true)
                .open(journal)?
                .write_all(&entry)?;
        }
        Ok(())
    }

    /// Moves the finished copy to its target.
    pub fn put_in_place(&self, if_exists: IfExists) -> Attempt {
        local::put_in_place(&self.path, &self.target, if_exists)
    }

    /// Puts a job's result in place, or beside that. Returns the suffix that it has got, if any.
    pub fn deliver(&self, delivery: &Delivery, watch: &Watch<'_>) -> Attempt<String> {
        if is_device(&self.target) {
            self.put_in_place(delivery.if_exists)?;
            return Ok(String::new());
        }
        let name = self.target.file_name().unwrap_or_default().as_bytes();
        // Other jobs wait with their appends until this function returns.
        let mut _turn = None;
        if delivery.if_exists == IfExists::Append
            && let Some(parent) = self.directory.parent()
        {
            _turn = Some(Self::turn(parent, name, watch)?);
        }
        delivery.carry_out(&mut |suffix, if_exists| {
            let mut target = self.target.clone().into_os_string();
            target.push(suffix);
            local::put_in_place(&self.path, Path::new(&target), if_exists)
        })
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // NFS keeps a directory for as long as a file in it is open. An empty name keeps others from removing it too.
        if let Some(owner) = self.lock.take() {
            let _ = owner.set_len(0);
        }
        let _ = fs::remove_dir_all(&self.directory);
    }
}

/// Copies a file or a directory, which is whole or absent at its target.
pub fn copy(from: &Path, to: &Path, if_exists: IfExists, watch: &Watch<'_>) -> Attempt {
    if !from.exists() {
        return Err(Fault::Missing);
    }
    let pending = Pending::beside(to, watch)?;
    local::duplicate(from, &pending.path, watch)?;
    pending.put_in_place(if_exists)
}
