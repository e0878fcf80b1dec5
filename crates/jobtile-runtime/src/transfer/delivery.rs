//! Decides where a job's result goes. The result of a job that failed never replaces another, or adds to it.

use std::collections::BTreeMap;
use std::path::Path;

use jobtile_core::job::IfExists;
use serde::{Deserialize, Serialize};

use super::listing::Stamp;
use super::{Attempt, Fault};
use crate::os::files::{self, Durability};

/// So many names beside a target are tried, in case other stores have had jobs with the same id.
const MAX_NAMES: u32 = 100;

/// The rule by which a job's result is put at its target.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delivery {
    /// What the job asks for if the target exists.
    pub if_exists: IfExists,
    /// The job's id, if it did not succeed.
    #[serde(default)]
    pub failed_job: Option<String>,
}

impl Delivery {
    /// Calls `put` with a suffix for the target's name until one is free, and returns that suffix.
    pub fn carry_out(&self, put: &mut dyn FnMut(&str, IfExists) -> Attempt) -> Attempt<String> {
        let Some(id) = &self.failed_job else {
            put("", self.if_exists)?;
            return Ok(String::new());
        };
        // Number 0 is the target itself. A file that is appended to collects the rows of many jobs, so it is not
        // taken even if this job would be the first.
        let first = if self.if_exists == IfExists::Append {
            1
        } else {
            0
        };
        for number in first..MAX_NAMES {
            let suffix = if number == 0 {
                String::new()
            } else {
                let path = files::suffixed(Path::new(""), &format!("failed-{id}"), number);
                path.display().to_string()
            };
            match put(&suffix, IfExists::Fail) {
                Ok(()) => return Ok(suffix),
                Err(Fault::Exists) => {}
                Err(fault) => return Err(fault),
            }
        }
        Err(Fault::Exists)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Placed {
    job: String,
    /// The file as the job has left it. It is `None` for a target on a server.
    stamp: Option<Stamp>,
}

/// The targets that hold what a failed attempt has left, and which the same job may replace when it is sent again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Unfinished {
    targets: BTreeMap<String, Placed>,
}

impl Unfinished {
    const FILE: &str = "unfinished.json";

    /// Adds the targets that are noted in a job's directory.
    pub fn load_from(&mut self, directory: &Path) {
        if let Ok(Some(Self { targets })) = files::load(&directory.join(Self::FILE)) {
            self.targets.extend(targets);
        }
    }

    /// Notes in a job's directory that the failed `job` has left a file at `target`. If the note cannot be written,
    /// the job is only refused when it is sent again.
    pub fn note_in(directory: &Path, target: &str, job: &str) {
        let mut unfinished = Self::default();
        unfinished.load_from(directory);
        let placed = Placed {
            job: job.into(),
            stamp: Stamp::at(Path::new(target)),
        };
        unfinished.targets.insert(target.into(), placed);
        let _ = files::save(
            &directory.join(Self::FILE),
            &unfinished,
            Durability::Unsynced,
        );
    }

    /// Whether the target is still as a failed attempt has left it.
    pub fn holds(&self, target: &str) -> bool {
        self.targets
            .get(target)
            .is_some_and(|placed| placed.stamp == Stamp::at(Path::new(target)))
    }

    /// Moves a failed attempt's file out of the way of a whole one.
    pub fn make_way(&self, target: &Path) -> std::io::Result<()> {
        let name = target.to_string_lossy();
        if let Some(placed) = self.targets.get(&*name)
            && self.holds(&name)
        {
            files::move_aside(target, &format!("failed-{}", placed.job))?;
        }
        Ok(())
    }
}
