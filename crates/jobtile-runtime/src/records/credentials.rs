//! The passwords of a job's transfers, which are kept apart from the job.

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
    pub of: std::collections::BTreeMap<String, String>,
    /// The job's sweep, if its values hold any.
    #[serde(default)]
    pub sweep: Option<serde_json::Value>,
}

impl Record for Credentials {
    const FILE: &str = "credentials.json";
    const IS_SHARED: bool = true;
}

impl Credentials {
    pub fn of_job(draft: &Draft) -> Option<Self> {
        let sweep = draft
            .sweep_with_passwords
            .as_ref()
            .map(|item| serde_json::json!(item.value));
        (sweep.is_some() || !draft.credentials.is_empty()).then(|| Self {
            of: draft.credentials.clone(),
            sweep,
        })
    }

    /// Leaves them for the process on the other side of bash, whose commands may use the sweep's values.
    pub fn leave_in(folder: &Path, draft: &Draft) -> Result<()> {
        Self::of_job(draft)
            .filter(|own| own.sweep.is_some())
            .map_or(Ok(()), |own| own.save(folder))
    }

    pub fn take_from(folder: &Path) -> Result<Option<Self>> {
        let left = Self::load(folder);
        let _ = std::fs::remove_file(folder.join(Self::FILE));
        left
    }

    /// The job with its passwords.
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
