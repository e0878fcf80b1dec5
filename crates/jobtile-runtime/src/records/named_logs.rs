//! Which job a log with a name of the user's choice belongs to, so that the next job of that name can tell it where its
//! output has gone.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::events::{Logs, Record};
use crate::error::Result;
use crate::os::digest::short_hash;
use crate::os::files::{self, Durability};

#[derive(Serialize, Deserialize)]
pub struct Owner {
    pub id: String,
    /// The job's folder, within the shared one.
    folder: PathBuf,
    /// As the job has it in its own record.
    log: PathBuf,
}

pub struct NamedLogs {
    shared: PathBuf,
}

impl NamedLogs {
    pub fn new(shared: PathBuf) -> Self {
        Self { shared }
    }

    /// Those of the shared folder that holds this job or member.
    pub fn around(job_directory: &Path) -> Option<Self> {
        let jobs = job_directory
            .ancestors()
            .find(|folder| folder.ends_with("jobs"))?;
        Some(Self::new(jobs.parent()?.into()))
    }

    fn record_of(&self, log: &Path) -> PathBuf {
        let folder = log
            .parent()
            .and_then(|parent| parent.canonicalize().ok())
            .unwrap_or_default();
        let name = short_hash(
            folder
                .join(log.file_name().unwrap_or_default())
                .as_os_str()
                .as_bytes(),
        );
        self.shared.join("logs").join(name + ".json")
    }

    pub fn owner_of(&self, log: &Path) -> Option<Owner> {
        files::load(&self.record_of(log)).ok()?
    }

    /// The id of the job that has taken the name, unless that is the one in `job_directory`.
    pub fn other_owner(&self, log: &Path, job_directory: &Path) -> Option<String> {
        self.owner_of(log)
            .filter(|owner| self.shared.join(&owner.folder) != job_directory)
            .map(|owner| owner.id)
    }

    /// `aside` is where the earlier log now is, and `to` the id and the folder of the new owner, if that is a stored job.
    pub fn hand_over(
        &self,
        log: &Path,
        aside: Option<PathBuf>,
        to: Option<(String, &Path)>,
    ) -> Result<()> {
        let record = self.record_of(log);
        if let Some(owner) = self.owner_of(log) {
            let folder = self.shared.join(&owner.folder);
            if let Ok(Some(mut logs)) = Logs::load(&folder) {
                let moved = aside.unwrap_or_else(|| files::suffixed(log, &owner.id, 1));
                for path in [&mut logs.stdout, &mut logs.stderr]
                    .into_iter()
                    .filter(|path| **path == owner.log)
                {
                    path.clone_from(&moved);
                }
                logs.save(&folder)?;
            }
            let _ = std::fs::remove_file(&record);
        }
        let Some((id, folder)) = to else {
            return Ok(());
        };
        files::make_directory(&self.shared.join("logs"))?;
        let folder = folder.strip_prefix(&self.shared).unwrap_or(folder).into();
        files::save(
            &record,
            &Owner {
                id,
                folder,
                log: log.into(),
            },
            Durability::Unsynced,
        )
    }

    /// For a job that is being removed.
    pub fn forget(&self, log: &Path, job_directory: &Path) {
        if self.other_owner(log, job_directory).is_none() {
            let _ = std::fs::remove_file(self.record_of(log));
        }
    }
}
