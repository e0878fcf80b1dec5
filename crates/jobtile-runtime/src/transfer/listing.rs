//! Lists the files below a folder, and tells later whether they have changed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Paths relative to a root, which is the first and is empty. Folders come before what they hold.
pub type Listing = Vec<(PathBuf, Metadata)>;

/// As `join`, but with no slash at the end for an empty part.
pub fn below(root: &Path, part: &Path) -> PathBuf {
    root.components().chain(part.components()).collect()
}

/// What a link leads to, unless that is nothing, a device, or a folder that the link was reached through.
pub fn content_of_link(link: &Path) -> Option<Metadata> {
    let (about, target) = (link.metadata().ok()?, link.canonicalize().ok()?);
    let leads_back = |folder: &Path| {
        folder
            .canonicalize()
            .is_ok_and(|folder| folder.starts_with(&target))
    };
    (about.is_file() || about.is_dir() && !link.ancestors().skip(1).any(leads_back))
        .then_some(about)
}

fn list(root: &Path, first: Metadata, follows_links: bool) -> io::Result<Listing> {
    let (mut all, mut next) = (vec![(PathBuf::new(), first)], 0);
    while let Some((folder, about)) = all.get(next).cloned() {
        next += 1;
        if !about.is_dir() {
            continue;
        }
        for entry in fs::read_dir(root.join(&folder))? {
            let entry = entry?;
            let own = entry.metadata()?;
            let content = if follows_links && own.is_symlink() {
                content_of_link(&entry.path())
            } else {
                None
            };
            all.push((folder.join(entry.file_name()), content.unwrap_or(own)));
        }
    }
    Ok(all)
}

/// A path and all below it. A link stands for its content, if it has any.
pub fn walk(root: &Path) -> io::Result<Listing> {
    list(root, root.metadata()?, true)
}

/// The same, where every link stands for itself.
pub fn walk_without_following(root: &Path) -> io::Result<Listing> {
    list(root, root.symlink_metadata()?, false)
}

pub fn size(path: &Path) -> u64 {
    walk(path)
        .into_iter()
        .flatten()
        .filter(|(_, about)| about.is_file())
        .map(|(_, about)| about.len())
        .sum()
}

/// Differs after a file has been written. It compares the file with itself, so no two clocks need agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    bytes: u64,
    modified: SystemTime,
    inode: u64,
}

impl Stamp {
    pub fn of(about: &Metadata) -> Self {
        Self {
            bytes: about.len(),
            modified: about.modified().unwrap_or(UNIX_EPOCH).max(UNIX_EPOCH),
            inode: about.ino(),
        }
    }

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
    pub fn of(listing: &Listing) -> Self {
        Self(
            listing
                .iter()
                .map(|(part, about)| (part.clone(), Stamp::of(about)))
                .collect(),
        )
    }

    /// It is empty if there is nothing at the path.
    pub fn take(root: &Path) -> io::Result<Self> {
        match root.symlink_metadata() {
            Ok(own) => Ok(Self::of(&list(root, root.metadata().unwrap_or(own), true)?)),
            Err(_) => Ok(Self::default()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, part: &Path) -> bool {
        self.0.contains_key(part)
    }

    pub fn has_unchanged(&self, part: &Path, about: &Metadata) -> bool {
        self.0.get(part) == Some(&Stamp::of(about))
    }
}
