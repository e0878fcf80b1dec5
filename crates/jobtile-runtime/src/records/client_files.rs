//! The files of a job that was submitted through ssh: the inputs that came with it, and the results that wait for its client.

use std::path::{Component, Path, PathBuf};

use jobtile_core::job::IfExists;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::os::files::{self, Durability};
use crate::transfer::{Attempt, Delivery, Fault, Watch, local, pending};

/// The directory in a job's directory that holds its staged outputs, each in a directory of its own.
pub const OUTBOX: &str = "outbox";

/// The file in a staged output's directory that holds its [`StagedOutput`].
pub const LABEL: &str = "parcel.json";

/// The name of the result itself in a staged output's directory.
pub const CONTENT: &str = "content";

const INBOX: &str = "inbox";

/// What the remote side knows of the client's files: how its paths are resolved, and where their copies are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClientFiles {
    /// The client's directory that relative paths start at.
    #[serde(rename = "folder")]
    pub directory: PathBuf,
    /// The client's home directory.
    pub home: PathBuf,
    /// The cluster's copy of the sources, each under its whole path.
    pub inbox: PathBuf,
}

impl ClientFiles {
    /// Resolves a path as the client would. `..` is resolved in the text, since the client's files are not here.
    pub fn path(&self, written: &str) -> PathBuf {
        let whole = match written.strip_prefix("~/") {
            Some(rest) => self.home.join(rest),
            None => self.directory.join(written),
        };
        let mut path = PathBuf::new();
        for component in whole.components() {
            if component == Component::ParentDir {
                path.pop();
            } else {
                path.push(component);
            }
        }
        path
    }

    /// Moves the copies of the sources into the job's directory, so that they are removed with it.
    pub fn moved_into(self, work: &Path) -> Result<Self> {
        let inbox = work.join(INBOX);
        std::fs::rename(&self.inbox, &inbox).context(|| format!("make {}", inbox.display()))?;
        Ok(Self { inbox, ..self })
    }

    /// Where the remote side's copy of a client's path is.
    pub fn copy_of(&self, written: &str) -> PathBuf {
        self.inbox
            .components()
            .chain(self.path(written).components().skip(1))
            .collect()
    }
}

/// The label of a result that waits for the client. It is written last, so a staged output that has one is whole.
#[derive(Clone, Serialize, Deserialize)]
pub struct StagedOutput {
    /// The path on the client that the result is for.
    pub target: PathBuf,
    /// The rule by which the client puts the result there.
    #[serde(flatten)]
    pub delivery: Delivery,
}

impl StagedOutput {
    /// Copies `source` into the job's outbox under `name`, and writes this label beside it.
    pub fn pack(
        &self,
        source: &Path,
        job_directory: &Path,
        name: &str,
        watch: &Watch<'_>,
    ) -> Attempt {
        let directory = job_directory.join(OUTBOX).join(name);
        local::remove(&directory)?;
        pending::copy(source, &directory.join(CONTENT), IfExists::Overwrite, watch)?;
        files::save(&directory.join(LABEL), self, Durability::Synced)
            .map_err(|error| Fault::Permanent(error.summary()))
    }
}
