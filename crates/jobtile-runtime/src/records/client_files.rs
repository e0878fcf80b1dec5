//! The files of a job that was submitted through ssh: the inputs that came with it, and the results that wait for its client.

use std::path::{Component, Path, PathBuf};

use jobtile_core::job::IfExists;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::os::files::{self, Durability};
use crate::transfer::{Attempt, Delivery, Fault, Watch, local, pending};

pub const OUTBOX: &str = "outbox";

pub const LABEL: &str = "parcel.json";

pub const CONTENT: &str = "content";

const INBOX: &str = "inbox";

/// What gives a path on the laptop its meaning.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientFiles {
    pub folder: PathBuf,
    pub home: PathBuf,
    /// The cluster's copy of the sources, each under its whole path.
    pub inbox: PathBuf,
}

impl ClientFiles {
    pub fn path(&self, written: &str) -> PathBuf {
        let whole = written
            .strip_prefix("~/")
            .map_or(self.folder.join(written), |rest| self.home.join(rest));
        whole.components().fold(PathBuf::new(), |mut path, part| {
            if part == Component::ParentDir {
                _ = path.pop()
            } else {
                path.push(part)
            }
            path
        })
    }

    /// The sources become a part of the job's folder, and go when that does.
    pub fn moved_into(self, work: &Path) -> Result<Self> {
        let inbox = work.join(INBOX);
        std::fs::rename(&self.inbox, &inbox)
            .context(|| format!("make {}", inbox.display()))
            .map(|()| Self { inbox, ..self })
    }

    pub fn copy_of(&self, written: &str) -> PathBuf {
        self.inbox
            .components()
            .chain(self.path(written).components().skip(1))
            .collect()
    }
}

/// The label of a result that waits for the laptop. It is written last, so a parcel that has one is whole.
#[derive(Clone, Serialize, Deserialize)]
pub struct StagedOutput {
    pub target: PathBuf,
    #[serde(flatten)]
    pub delivery: Delivery,
}

impl StagedOutput {
    pub fn pack(
        &self,
        source: &Path,
        job_directory: &Path,
        name: &str,
        watch: &Watch<'_>,
    ) -> Attempt {
        let folder = job_directory.join(OUTBOX).join(name);
        local::remove(&folder)?;
        pending::copy(source, &folder.join(CONTENT), IfExists::Overwrite, watch)?;
        files::save(&folder.join(LABEL), self, Durability::Synced)
            .map_err(|error| Fault::Permanent(error.summary()))
    }
}
