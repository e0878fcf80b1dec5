//! Records what a remote copy was last sent. The record lies beside the copy, where no job meets
//! it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jobtile_runtime::error::Result;
use jobtile_runtime::os::files::{self, Durability};
use serde::{Deserialize, Serialize};

/// A file's size and time, which a copy of it keeps and a write changes.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    bytes: u64,
    /// The seconds since 1970, and the nanoseconds.
    modified: (i64, i64),
}

impl Version {
    /// The version of the file with this metadata.
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            bytes: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }

    /// The version of what is at `path`, if anything is. A link is not followed.
    pub fn at(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        Some(Self::of(&metadata))
    }
}

/// A file, a directory or a link as the client last sent it.
#[derive(Clone, Serialize, Deserialize)]
pub struct SentFile {
    /// The digest of its content, which is empty for a directory.
    pub digest: String,
    /// Its permission bits.
    pub mode: u32,
}

/// What is known of one copy. Its paths are relative to the copy.
#[derive(Default)]
pub struct Manifest {
    /// Whether the copy has a stored manifest. One that the first release has made has none.
    pub is_known: bool,
    /// The files that the client last sent.
    pub sent: BTreeMap<PathBuf, SentFile>,
    /// The files that a side copy began with. It is `None` for the main copy, and for a side copy
    /// whose results have gone to the main one.
    pub inherited: Option<BTreeMap<PathBuf, Version>>,
}

/// The manifest on disk. It has lists of pairs, since JSON's keys are text and a file's name need
/// not be.
#[derive(Serialize, Deserialize)]
struct StoredManifest {
    sent: Vec<(OsString, SentFile)>,
    inherited: Option<Vec<(OsString, Version)>>,
}

impl Manifest {
    /// Loads the manifest of `copy`. It is empty if none is stored.
    pub fn of(copy: &Path) -> Result<Self> {
        let Some(stored) = files::load::<StoredManifest>(&Self::path(copy))? else {
            return Ok(Self::default());
        };
        Ok(Self {
            is_known: true,
            sent: to_map(stored.sent),
            inherited: stored.inherited.map(to_map),
        })
    }

    /// Stores this as the manifest of `copy`.
    pub fn save(&self, copy: &Path) -> Result<()> {
        let stored = StoredManifest {
            sent: to_pairs(&self.sent),
            inherited: self.inherited.as_ref().map(to_pairs),
        };
        files::save(&Self::path(copy), &stored, Durability::Synced)
    }

    /// Where the manifest of `copy` is stored.
    pub fn path(copy: &Path) -> PathBuf {
        files::suffixed(copy, "json", 1)
    }
}

fn to_map<T>(pairs: Vec<(OsString, T)>) -> BTreeMap<PathBuf, T> {
    pairs
        .into_iter()
        .map(|(path, value)| (path.into(), value))
        .collect()
}

fn to_pairs<T: Clone>(map: &BTreeMap<PathBuf, T>) -> Vec<(OsString, T)> {
    map.iter()
        .map(|(path, value)| (path.into(), value.clone()))
        .collect()
}
