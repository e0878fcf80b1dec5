//! Lists the files below a directory, and tells later whether they have changed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Paths relative to a root, which is the first and is empty. Directories come before what they hold.
pub type Listing = Vec<(PathBuf, Metadata)>;

/// Joins two paths as `join` does, but leaves no slash at the end for an empty part.
pub fn below(root: &Path, part: &Path) -> PathBuf {
    root.components().chain(part.components()).collect()
}

/// What a link leads to, unless that is nothing, a device, or a directory that the link was reached through.
pub fn content_of_link(link: &Path) -> Option<Metadata> {
    let metadata = link.metadata().ok()?;
    let target = link.canonicalize().ok()?;
    if metadata.is_file() {
        return Some(metadata);
    }
    if !metadata.is_dir() {
        return None;
    }
    for ancestor in link.ancestors().skip(1) {
        if ancestor
            .canonicalize()
            .is_ok_and(|real| real.starts_with(&target))
        {
            return None;
        }
    }
    Some(metadata)
}

/// Lists a tree breadth first. A link that dangles or leads in a circle is listed as a link, and is no error.
fn list(root: &Path, root_metadata: Metadata, follows_links: bool) -> io::Result<Listing> {
    // The listing is its own queue: the entries from `next` on have not been looked into.
    let mut listing = vec![(PathBuf::new(), root_metadata)];
    let mut next = 0;
    while let Some((part, metadata)) = listing.get(next) {
        next += 1;
        if !metadata.is_dir() {
            continue;
        }
        let directory = part.clone();
        for entry in fs::read_dir(root.join(&directory))? {
            let entry = entry?;
            let mut metadata = entry.metadata()?;
            if follows_links
                && metadata.is_symlink()
                && let Some(content) = content_of_link(&entry.path())
            {
                metadata = content;
            }
            listing.push((directory.join(entry.file_name()), metadata));
        }
    }
    Ok(listing)
}

/// Lists a path and all below it. A link stands for its content, if it has any.
pub fn walk(root: &Path) -> io::Result<Listing> {
    list(root, root.metadata()?, true)
}

/// Lists a path and all below it. Every link stands for itself.
pub fn walk_without_following(root: &Path) -> io::Result<Listing> {
    list(root, root.symlink_metadata()?, false)
}

/// The bytes in all files at or below a path. It is 0 if the path cannot be listed.
pub fn size(path: &Path) -> u64 {
    match walk(path) {
        Ok(listing) => file_bytes(&listing),
        Err(_) => 0,
    }
}

/// The bytes in all files of a listing.
pub(super) fn file_bytes(listing: &Listing) -> u64 {
    let files = listing.iter().filter(|(_, metadata)| metadata.is_file());
    files.map(|(_, metadata)| metadata.len()).sum()
}

/// A file's stamp differs after the file has been written. It compares the file with itself, so no two clocks need
/// agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    bytes: u64,
    modified: SystemTime,
    inode: u64,
}

impl Stamp {
    /// The stamp of the file with this metadata.
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            bytes: metadata.len(),
            modified: metadata.modified().unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH),
            inode: metadata.ino(),
        }
    }

    /// The stamp of the file that a path leads to, if there is one.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }
}

/// All that was at a path at one moment.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "StoredSnapshot", into = "StoredSnapshot")]
pub struct Snapshot(BTreeMap<PathBuf, Stamp>);

/// JSON's keys are text, which a file's name need not be.
#[derive(Serialize, Deserialize)]
struct StoredSnapshot {
    files: Vec<(OsString, Stamp)>,
}

impl From<StoredSnapshot> for Snapshot {
    fn from(stored: StoredSnapshot) -> Self {
        Self(
            stored
                .files
                .into_iter()
                .map(|(path, stamp)| (path.into(), stamp))
                .collect(),
        )
    }
}

impl From<Snapshot> for StoredSnapshot {
    fn from(snapshot: Snapshot) -> Self {
        Self {
            files: snapshot
                .0
                .into_iter()
                .map(|(path, stamp)| (path.into(), stamp))
                .collect(),
        }
    }
}

impl Snapshot {
    /// The snapshot of the entries in a listing.
    pub fn of(listing: &Listing) -> Self {
        Self(
            listing
                .iter()
                .map(|(part, metadata)| (part.clone(), Stamp::of(metadata)))
                .collect(),
        )
    }

    /// Takes a snapshot of a path. It is empty if there is nothing at the path.
    pub fn take(root: &Path) -> io::Result<Self> {
        let Ok(link_metadata) = root.symlink_metadata() else {
            return Ok(Self::default());
        };
        let metadata = root.metadata().unwrap_or(link_metadata);
        Ok(Self::of(&list(root, metadata, true)?))
    }

    /// Whether there was nothing at the path.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether there was an entry at this relative path.
    pub fn has(&self, part: &Path) -> bool {
        self.0.contains_key(part)
    }

    /// Whether the entry at this relative path was there, and has not been written since.
    pub fn has_unchanged(&self, part: &Path, metadata: &Metadata) -> bool {
        self.0.get(part) == Some(&Stamp::of(metadata))
    }
}
