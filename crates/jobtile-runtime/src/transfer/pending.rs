//! A copy in the making, in a hidden folder beside its target. That goes with it, or else with the next copy there.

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
/// Names the host of the process that is copying, which holds a lock on it.
const OWNER_FILE: &str = "owner";
/// Not every file system shows a lock to other hosts, so there a copy counts as alive for this long after its last write.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

const LONGEST_TURN: Duration = Duration::from_secs(600);

pub struct Pending {
    pub target: PathBuf,
    pub path: PathBuf,
    folder: PathBuf,
    lock: Option<File>,
}

fn is_abandoned(folder: &Path, longest_pause: Duration) -> bool {
    let owner = folder.join(OWNER_FILE);
    if fs::read_to_string(&owner).is_ok_and(|host| host == machine::hostname()) {
        return File::options()
            .write(true)
            .open(&owner)
            .is_ok_and(|file| file.try_lock().is_ok());
    }
    let is_old = |about: &fs::Metadata| {
        about
            .modified()
            .is_ok_and(|time| time.elapsed().unwrap_or_default() > longest_pause)
    };
    walk_without_following(folder).is_ok_and(|all| all.iter().all(|(_, about)| is_old(about)))
}

/// Removes the copies that a job which has ended was making when it was killed. `journal` lists where it began any.
pub fn remove_leftovers(journal: &Path) {
    let listed = fs::read(journal).unwrap_or_default();
    for line in listed.split(|byte| *byte == 0) {
        let folder = Path::new(std::ffi::OsStr::from_bytes(line));
        let is_ours = folder
            .file_name()
            .is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()));
        // The name may have passed to another job's copy since.
        let is_same =
            fs::read(folder.join("journal")).is_ok_and(|own| own == journal.as_os_str().as_bytes());
        if is_ours && is_same {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

pub fn is_device(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|about| !about.is_file() && !about.is_dir())
}

impl Pending {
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
        let folder = loop {
            let folder = parent.join(format!("{PREFIX}{name}-{number}"));
            match fs::DirBuilder::new().mode(0o700).create(&folder) {
                Ok(()) => break folder,
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                // Its name is not taken again, since another process may be removing it too.
                Err(_) if is_abandoned(&folder, LONGEST_PAUSE) => _ = fs::remove_dir_all(&folder),
                Err(_) => {}
            }
            number += 1;
        };
        let mut pending = Self {
            target,
            path: folder.join("copy"),
            folder,
            lock: None,
        };
        pending.mark_as_ours(watch.journal.as_deref())?;
        Ok(pending)
    }

    /// Waits until no other job is appending to the file of this name, and keeps them waiting while it lives. It is a
    /// folder in `parent`, since making one is atomic on every file system.
    pub fn turn(parent: &Path, name: &[u8], watch: &Watch<'_>) -> Attempt<Self> {
        fs::create_dir_all(parent)?;
        let folder = parent.join(format!("{PREFIX}{}-turn", short_hash(name)));
        loop {
            match fs::create_dir(&folder) {
                Ok(()) => break,
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
                Err(_)
                    if is_abandoned(&folder, LONGEST_TURN)
                        && fs::remove_dir_all(&folder).is_ok() => {}
                Err(_) => watch.wait_a_moment()?,
            }
        }
        let mut turn = Self {
            target: PathBuf::new(),
            path: PathBuf::new(),
            folder,
            lock: None,
        };
        turn.mark_as_ours(None)?;
        Ok(turn)
    }

    fn mark_as_ours(&mut self, journal: Option<&Path>) -> io::Result<()> {
        let mut owner = File::create_new(self.folder.join(OWNER_FILE))?;
        if owner.try_lock().is_ok() {
            owner.write_all(machine::hostname().as_bytes())?;
        }
        self.lock = Some(owner);
        if let Some(journal) = journal {
            fs::write(self.folder.join("journal"), journal.as_os_str().as_bytes())?;
            let entry = [self.folder.as_os_str().as_bytes(), b"\0"].concat();
            File::options()
                .append(true)
                .create(true)
                .open(journal)?
                .write_all(&entry)?;
        }
        Ok(())
    }

    pub fn put_in_place(&self, if_exists: IfExists) -> Attempt {
        local::put_in_place(&self.path, &self.target, if_exists)
    }

    /// Puts a job's result in place, or beside that. Returns the suffix that it has got, if any.
    pub fn deliver(&self, delivery: &Delivery, watch: &Watch<'_>) -> Attempt<String> {
        if is_device(&self.target) {
            return self
                .put_in_place(delivery.if_exists)
                .map(|()| String::new());
        }
        let name = self.target.file_name().unwrap_or_default().as_bytes();
        let parent = self
            .folder
            .parent()
            .filter(|_| delivery.if_exists == IfExists::Append);
        let _turn = parent
            .map(|parent| Self::turn(parent, name, watch))
            .transpose()?;
        delivery.carry_out(&mut |suffix, if_exists| {
            let mut target = self.target.clone().into_os_string();
            target.push(suffix);
            local::put_in_place(&self.path, Path::new(&target), if_exists)
        })
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        // NFS keeps a folder for as long as a file in it is open. An empty name keeps others from removing it too.
        if let Some(owner) = self.lock.take() {
            let _ = owner.set_len(0);
        }
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Copies a file or a folder, which is whole or absent at its target.
pub fn copy(from: &Path, to: &Path, if_exists: IfExists, watch: &Watch<'_>) -> Attempt {
    if !from.exists() {
        return Err(Fault::Missing);
    }
    let pending = Pending::beside(to, watch)?;
    local::duplicate(from, &pending.path, watch).and_then(|()| pending.put_in_place(if_exists))
}
