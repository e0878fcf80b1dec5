//! The folder through which the processes of one run speak.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use jobtile_core::place::Plan;

use super::exit::ExitRecord;
use super::plan::{HOST_FILE_PREFIX, PLAN_FILE, StoredPlan};
use crate::error::Result;
use crate::os::files::{self, Durability};

pub struct RunDirectory {
    pub path: PathBuf,
    /// A run that belongs to no stored job leaves nothing behind.
    pub is_temporary: bool,
}

impl RunDirectory {
    pub fn existing(path: &Path) -> Self {
        Self {
            path: path.into(),
            is_temporary: false,
        }
    }

    pub fn name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    pub fn hostfile(&self) -> PathBuf {
        self.path.join("hosts")
    }

    pub fn save_plan(&self, plan: &Plan) -> Result<()> {
        files::save(
            &self.path.join(PLAN_FILE),
            &StoredPlan::from(plan),
            Durability::Unsynced,
        )
    }

    pub fn plan(&self) -> Result<Plan> {
        files::require::<StoredPlan>(&self.path.join(PLAN_FILE)).map(Plan::from)
    }

    /// Whether any shim has left a record. The folder is listed, which makes NFS ask its server.
    pub fn has_begun(&self) -> bool {
        let Ok(entries) = fs::read_dir(&self.path) else {
            return true;
        };
        entries.flatten().any(|entry| {
            entry
                .file_name()
                .to_string_lossy()
                .starts_with(HOST_FILE_PREFIX)
        }) || self.failure().is_some()
    }

    /// The first failure is the job's, since the other ranks die of it and launchers garble the codes.
    pub fn save_failure(&self, ending: &ExitRecord) -> Result<bool> {
        files::save_first(
            &self.path.join("failure.json"),
            ending,
            Durability::Unsynced,
        )
    }

    pub fn failure(&self) -> Option<ExitRecord> {
        files::load(&self.path.join("failure.json")).ok().flatten()
    }

    /// The end of the first rank that was told to stop, which is no failure of its own.
    pub fn save_stopped(&self, ending: &ExitRecord) -> Result<bool> {
        files::save_first(
            &self.path.join("stopped.json"),
            ending,
            Durability::Unsynced,
        )
    }

    pub fn stopped(&self) -> Option<ExitRecord> {
        files::load(&self.path.join("stopped.json")).ok().flatten()
    }

    /// Tells the launch on the other side of bash that the next signal is the job's `warn`, and no order to end.
    pub fn announce_warning(&self) {
        let _ = fs::write(self.path.join("warning"), "");
    }

    pub fn take_warning(&self) -> bool {
        fs::remove_file(self.path.join("warning")).is_ok()
    }

    /// Notes that processes were killed because the one that had started them had ended.
    pub fn save_leftovers(&self, remark: &str) {
        let _ = files::write(
            &self.path.join("leftovers"),
            remark.as_bytes(),
            Durability::Unsynced,
        );
    }

    pub fn leftovers(&self) -> Option<String> {
        fs::read_to_string(self.path.join("leftovers")).ok()
    }

    /// The launch's result, for the supervisor on the other side of bash.
    pub fn save_ending(&self, ending: &ExitRecord) -> Result<()> {
        files::save(&self.path.join("ending.json"), ending, Durability::Unsynced)
    }

    pub fn ending(&self) -> Option<ExitRecord> {
        files::load(&self.path.join("ending.json")).ok().flatten()
    }

    /// Launchers turn most signals into a quick kill, so the signal is written here and the shims are only rung.
    pub fn post_signal(&self, signal: i32) -> std::io::Result<()> {
        let mut file = fs::File::options()
            .create(true)
            .append(true)
            .open(self.path.join("signals"))?;
        file.write_all(&[signal as u8])
            .and_then(|()| file.sync_data())
    }

    /// Before a launch is tried again, whose ranks must not act on the order that ended the first.
    pub fn clear_signals(&self) {
        let _ = fs::remove_file(self.path.join("signals"));
    }

    pub fn posted_signals(&self) -> Vec<i32> {
        fs::read(self.path.join("signals"))
            .unwrap_or_default()
            .into_iter()
            .map(i32::from)
            .collect()
    }
}

impl Drop for RunDirectory {
    fn drop(&mut self) {
        if self.is_temporary {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
