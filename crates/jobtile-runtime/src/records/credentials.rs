//! The passwords of a job's transfers, which are kept apart from the job.

use std::collections::BTreeMap;
use std::path::Path;

use jobtile_core::job::Draft;
use serde::{Deserialize, Serialize};

use super::events::Record;
use super::manifest;
use crate::error::Result;
use crate::job::ResolvedJob;

/// The passwords of the job's transfers. Only its owner can read the file, and it is removed when the job has ended.
#[derive(Serialize, Deserialize)]
pub struct Credentials {
    /// `USER:PASSWORD` for each transfer that has them, by the transfer's name.
    pub of: BTreeMap<String, String>,
    /// The job's sweep, if its values hold any.
    #[serde(default)]
    pub sweep: Option<serde_json::Value>,
}

impl Record for Credentials {
    const FILE: &str = "credentials.json";
    const IS_SHARED: bool = true;
}

impl Credentials {
    /// The passwords of a job. Returns `None` if it has none.
    pub fn of_job(draft: &Draft) -> Option<Self> {
        if draft.credentials.is_empty() && draft.sweep_with_passwords.is_none() {
            return None;
        }
        let sweep = draft.sweep_with_passwords.as_ref();
        Some(Self {
            of: draft.credentials.clone(),
            sweep: sweep.map(|item| serde_json::json!(item.value)),
        })
    }

    /// Stores the passwords if the sweep holds some. They are for the jobtile process that bash starts after `setup`,
    /// whose commands may use the sweep's values.
    pub fn leave_in(directory: &Path, draft: &Draft) -> Result<()> {
        if let Some(credentials) = Self::of_job(draft)
            && credentials.sweep.is_some()
        {
            credentials.save(directory)?;
        }
        Ok(())
    }

    /// Reads the passwords from a directory, and removes their file.
    pub fn take_from(directory: &Path) -> Result<Option<Self>> {
        let left = Self::load(directory);
        let _ = std::fs::remove_file(directory.join(Self::FILE));
        left
    }

    /// Puts stored passwords back into a job.
    pub fn restore(stored: Option<Self>, job: ResolvedJob) -> Result<ResolvedJob> {
        let Some(stored) = stored else {
            return Ok(job);
        };
        let mut sweep = None;
        if let Some(written) = stored.sweep {
            let table =
                manifest::table("the job's sweep", &serde_json::json!({ "sweep": written }))?;
            sweep = table.get("sweep").cloned();
        }
        job.with(|draft| {
            draft.credentials = stored.of;
            draft.sweep_with_passwords = sweep;
        })
    }
}
