//! Where a job's result goes. That of a job that did not succeed never takes the place of another, or adds to it.

use std::collections::BTreeMap;
use std::path::Path;

use jobtile_core::job::IfExists;
use serde::{Deserialize, Serialize};

use super::listing::Stamp;
use super::{Attempt, Fault};
use crate::os::files::{self, Durability};

/// So many names beside a target are tried, in case other stores have had jobs with the same id.
const MAX_NAMES: u32 = 100;

#[derive(Clone, Serialize, Deserialize)]
pub struct Delivery {
    pub if_exists: IfExists,
    /// The job's id, if it did not succeed.
    #[serde(default)]
    pub failed_job: Option<String>,
}

impl Delivery {
    /// `put` is given a suffix for the target's name. Returns the one with which it succeeded.
    pub fn carry_out(&self, put: &mut dyn FnMut(&str, IfExists) -> Attempt) -> Attempt<String> {
        let Some(id) = &self.failed_job else {
            return put("", self.if_exists).map(|()| String::new());
        };
        // A file that is appended to collects the rows of many jobs, even if this one would be the first.
        let first = u32::from(self.if_exists == IfExists::Append);
        for number in first..MAX_NAMES {
            let suffix = match number {
                0 => String::new(),
                _ => files::suffixed(Path::new(""), &format!("failed-{id}"), number)
                    .display()
                    .to_string(),
            };
            match put(&suffix, IfExists::Fail) {
                Err(Fault::Exists) => {}
                other => return other.map(|()| suffix),
            }
        }
        Err(Fault::Exists)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Placed {
    job: String,
    /// Nothing for a target on a server.
    stamp: Option<Stamp>,
}

/// The targets that hold what a failed attempt has left, and which the same job may replace when it is sent again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Unfinished {
    targets: BTreeMap<String, Placed>,
}

impl Unfinished {
    const FILE: &str = "unfinished.json";

    /// Adds those that are noted in a job's folder.
    pub fn load_from(&mut self, folder: &Path) {
        if let Ok(Some(Self { targets })) = files::load(&folder.join(Self::FILE)) {
            self.targets.extend(targets);
        }
    }

    /// Without the note, the job is only refused when it is sent again.
    pub fn note_in(folder: &Path, target: &str, job: &str) {
        let mut all = Self::default();
        all.load_from(folder);
        all.targets.insert(
            target.into(),
            Placed {
                job: job.into(),
                stamp: Stamp::at(Path::new(target)),
            },
        );
        let _ = files::save(&folder.join(Self::FILE), &all, Durability::Unsynced);
    }

    pub fn holds(&self, target: &str) -> bool {
        self.targets
            .get(target)
            .is_some_and(|placed| placed.stamp == Stamp::at(Path::new(target)))
    }

    /// Moves a failed attempt's file out of the way of a whole one.
    pub fn make_way(&self, target: &Path) -> std::io::Result<()> {
        let name = target.to_string_lossy();
        match self.targets.get(&*name).filter(|_| self.holds(&name)) {
            Some(placed) => files::move_aside(target, &format!("failed-{}", placed.job)).map(drop),
            None => Ok(()),
        }
    }
}
