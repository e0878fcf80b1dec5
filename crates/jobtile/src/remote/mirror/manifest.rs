//! What a copy of the laptop's folder was last sent. It lies beside the copy, where no job meets it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jobtile_runtime::error::Result;
use jobtile_runtime::os::files::{self, Durability};
use serde::{Deserialize, Serialize};

/// What a file's size and time say, which a copy keeps.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    bytes: u64,
    modified: (i64, i64),
}

impl Version {
    pub fn of(about: &Metadata) -> Self {
        Self {
            bytes: about.len(),
            modified: (about.mtime(), about.mtime_nsec()),
        }
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sent {
    pub digest: String,
    pub mode: u32,
}

#[derive(Default)]
pub struct Manifest {
    /// False for a copy that the first release has made.
    pub is_known: bool,
    pub sent: BTreeMap<PathBuf, Sent>,
    /// For a side copy: the results that it began with. Nothing once its own have gone to the main copy.
    pub inherited: Option<BTreeMap<PathBuf, Version>>,
}

/// JSON's keys are text, which a file's name need not be.
#[derive(Serialize, Deserialize)]
struct StoredJob {
    sent: Vec<(OsString, Sent)>,
    inherited: Option<Vec<(OsString, Version)>>,
}

fn path_for(copy: &Path) -> PathBuf {
    files::suffixed(copy, "json", 1)
}

fn keyed<T, K: From<F>, F, All: FromIterator<(K, T)>>(
    pairs: impl IntoIterator<Item = (F, T)>,
) -> All {
    pairs
        .into_iter()
        .map(|(path, value)| (path.into(), value))
        .collect()
}

impl Manifest {
    pub fn of(copy: &Path) -> Result<Self> {
        Ok(match files::load::<StoredJob>(&path_for(copy))? {
            Some(stored) => Self {
                is_known: true,
                sent: keyed(stored.sent),
                inherited: stored.inherited.map(keyed),
            },
            None => Self::default(),
        })
    }

    pub fn save(&self, copy: &Path) -> Result<()> {
        let stored = StoredJob {
            sent: keyed(self.sent.clone()),
            inherited: self.inherited.clone().map(keyed),
        };
        files::save(&path_for(copy), &stored, Durability::Synced)
    }
}
