//! Records which job owns a log whose name the user has chosen. When the next job takes that name, it moves the old log
//! aside and corrects the old owner's record of where its output is.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::events::{Logs, Record};
use crate::error::Result;
use crate::os::digest::short_hash;
use crate::os::files::{self, Durability};

/// The job that last wrote a named log.
#[derive(Serialize, Deserialize)]
pub struct Owner {
    /// The job's id.
    pub id: String,
    /// The job's directory, within the shared one.
    #[serde(rename = "folder")]
    directory: PathBuf,
    /// The log's path, as the job has it in its own record.
    log: PathBuf,
}

/// The owners of the named logs of all jobs in one shared directory.
pub struct NamedLogs {
    shared: PathBuf,
}

impl NamedLogs {
    /// Refers to the records in a shared directory.
    pub fn new(shared: PathBuf) -> Self {
        Self { shared }
    }

    /// Refers to the records in the shared directory that holds this job or member.
    pub fn around(job_directory: &Path) -> Option<Self> {
        let jobs = job_directory
            .ancestors()
            .find(|directory| directory.ends_with("jobs"))?;
        Some(Self::new(jobs.parent()?.into()))
    }

    fn record_of(&self, log: &Path) -> PathBuf {
        let directory = log
            .parent()
            .and_then(|parent| parent.canonicalize().ok())
            .unwrap_or_default();
        let name = short_hash(
            directory
                .join(log.file_name().unwrap_or_default())
                .as_os_str()
                .as_bytes(),
        );
        self.shared.join("logs").join(name + ".json")
    }

    /// The job that owns the log, if one is recorded.
    pub fn owner_of(&self, log: &Path) -> Option<Owner> {
        files::load(&self.record_of(log)).ok()?
    }

    /// The id of the job that has taken the name, unless that is the one in `job_directory`.
    pub fn other_owner(&self, log: &Path, job_directory: &Path) -> Option<String> {
        self.owner_of(log)
            .filter(|owner| self.shared.join(&owner.directory) != job_directory)
            .map(|owner| owner.id)
    }

    /// Passes the log's name to a new owner. `aside` is where the earlier log now is, and `to` holds the id and the
    /// directory of the new owner, if that is a stored job.
    pub fn hand_over(
        &self,
        log: &Path,
        aside: Option<PathBuf>,
        to: Option<(String, &Path)>,
    ) -> Result<()> {
        let record = self.record_of(log);
        if let Some(owner) = self.owner_of(log) {
            let moved = aside.unwrap_or_else(|| files::suffixed(log, &owner.id, 1));
            self.note_move(&owner, &moved)?;
            let _ = std::fs::remove_file(&record);
        }
        let Some((id, job_directory)) = to else {
            return Ok(());
        };
        files::make_directory(&self.shared.join("logs"))?;
        let relative = job_directory
            .strip_prefix(&self.shared)
            .unwrap_or(job_directory);
        let owner = Owner {
            id,
            directory: relative.into(),
            log: log.into(),
        };
        files::save(&record, &owner, Durability::Unsynced)
    }

    /// Corrects the earlier owner's record of its logs, if it still has one.
    fn note_move(&self, owner: &Owner, moved: &Path) -> Result<()> {
        let job_directory = self.shared.join(&owner.directory);
        let Ok(Some(mut logs)) = Logs::load(&job_directory) else {
            return Ok(());
        };
        if logs.stdout == owner.log {
            logs.stdout = moved.into();
        }
        if logs.stderr == owner.log {
            logs.stderr = moved.into();
        }
        logs.save(&job_directory)
    }

    /// Removes the log's record when the job in `job_directory` is removed, unless another job owns the log by now.
    pub fn forget(&self, log: &Path, job_directory: &Path) {
        if self.other_owner(log, job_directory).is_none() {
            let _ = std::fs::remove_file(self.record_of(log));
        }
    }
}
