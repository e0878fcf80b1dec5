//! The directory through which the processes of one run communicate.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jobtile_core::place::Plan;

use super::exit::ExitRecord;
use super::plan::{HOST_FILE_PREFIX, PLAN_FILE, StoredPlan};
use crate::error::Result;
use crate::os::files::{self, Durability};

const FAILURE_FILE: &str = "failure.json";
const STOPPED_FILE: &str = "stopped.json";
const RESULT_FILE: &str = "ending.json";
const WARNING_FILE: &str = "warning";
const STACKS_WANTED_FILE: &str = "stacks-wanted";
const RECORDING_FILE: &str = "recorded-in";
const HANG_FILE: &str = "hang.json";
const LEFTOVERS_FILE: &str = "leftovers";
/// This file holds one byte for each posted signal.
const SIGNALS_FILE: &str = "signals";

/// The directory of one run, which all of its hosts see.
pub struct RunDirectory {
    /// Where the directory is.
    pub path: PathBuf,
    /// Whether it is removed when this is dropped. A run that belongs to no stored job leaves nothing behind.
    pub is_temporary: bool,
}

impl RunDirectory {
    /// Refers to a directory that another process has made, and will remove if need be.
    pub fn existing(path: &Path) -> Self {
        Self {
            path: path.into(),
            is_temporary: false,
        }
    }

    /// The last part of the directory's path.
    pub fn name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into()
    }

    /// The file that lists the run's hosts.
    pub fn hostfile(&self) -> PathBuf {
        self.path.join("hosts")
    }

    /// Stores the run's plan.
    pub fn save_plan(&self, plan: &Plan) -> Result<()> {
        files::save(
            &self.path.join(PLAN_FILE),
            &StoredPlan::from(plan),
            Durability::Unsynced,
        )
    }

    /// Reads the plan that was stored.
    pub fn plan(&self) -> Result<Plan> {
        files::require::<StoredPlan>(&self.path.join(PLAN_FILE)).map(Plan::from)
    }

    /// Whether any shim has left a record. The directory is listed, which makes NFS ask its server.
    pub fn has_begun(&self) -> bool {
        let Ok(entries) = fs::read_dir(&self.path) else {
            return true;
        };
        for entry in entries.flatten() {
            let name = entry.file_name();
            if name.to_string_lossy().starts_with(HOST_FILE_PREFIX) {
                return true;
            }
        }
        self.failure().is_some()
    }

    /// Records a failure, and returns whether it was the first. The first failure is the job's, since the other
    /// ranks die of it and launchers garble the codes.
    pub fn save_failure(&self, exit: &ExitRecord) -> Result<bool> {
        files::save_first(&self.path.join(FAILURE_FILE), exit, Durability::Unsynced)
    }

    /// The first failure that was recorded.
    pub fn failure(&self) -> Option<ExitRecord> {
        files::load(&self.path.join(FAILURE_FILE)).ok().flatten()
    }

    /// Records the end of a rank that was told to stop, which is no failure of its own. Returns whether it was the
    /// first.
    pub fn save_stopped(&self, exit: &ExitRecord) -> Result<bool> {
        files::save_first(&self.path.join(STOPPED_FILE), exit, Durability::Unsynced)
    }

    /// The end of the first rank that was told to stop.
    pub fn stopped(&self) -> Option<ExitRecord> {
        files::load(&self.path.join(STOPPED_FILE)).ok().flatten()
    }

    /// Tells the launch on the other side of bash that the next signal is the job's `warn`, and no order to end.
    pub fn announce_warning(&self) {
        let _ = fs::write(self.path.join(WARNING_FILE), "");
    }

    /// Whether a warning was announced. The announcement is removed, so it counts for one signal only.
    pub fn take_warning(&self) -> bool {
        fs::remove_file(self.path.join(WARNING_FILE)).is_ok()
    }

    /// Notes where the ranks' MPI calls are recorded.
    pub fn note_recording(&self, directory: &Path) {
        // A recording within this directory moves along with it.
        let target = directory.strip_prefix(&self.path).unwrap_or(directory);
        let bytes = target.as_os_str().as_bytes();
        let _ = files::write(&self.path.join(RECORDING_FILE), bytes, Durability::Unsynced);
    }

    /// The directory that [`Self::note_recording`] has noted.
    pub fn recording(&self) -> Option<PathBuf> {
        let bytes = fs::read(self.path.join(RECORDING_FILE)).ok()?;
        Some(self.path.join(OsStr::from_bytes(&bytes)))
    }

    /// Asks the shims for their ranks' stacks, since the job hangs.
    pub fn ask_for_stacks(&self) {
        let _ = fs::write(self.path.join(STACKS_WANTED_FILE), "");
    }

    /// Whether the stacks have been asked for. Opening the directory makes NFS ask its server.
    pub fn are_stacks_wanted(&self) -> bool {
        let _ = fs::File::open(&self.path);
        self.path.join(STACKS_WANTED_FILE).exists()
    }

    /// Tells the run of a `script` that one of its steps was ended because it hung.
    pub fn save_hang_of_step(&self, exit: &ExitRecord) {
        let _ = files::save(&self.path.join(HANG_FILE), exit, Durability::Unsynced);
    }

    /// The end that [`Self::save_hang_of_step`] has stored.
    pub fn hang_of_step(&self) -> Option<ExitRecord> {
        files::load(&self.path.join(HANG_FILE)).ok().flatten()
    }

    /// Notes that processes were killed because the one that had started them had ended.
    pub fn save_leftovers(&self, remark: &str) {
        let _ = files::write(
            &self.path.join(LEFTOVERS_FILE),
            remark.as_bytes(),
            Durability::Unsynced,
        );
    }

    /// The remark that [`Self::save_leftovers`] has stored.
    pub fn leftovers(&self) -> Option<String> {
        fs::read_to_string(self.path.join(LEFTOVERS_FILE)).ok()
    }

    /// Stores the launch's result, for the supervisor on the other side of bash.
    pub fn save_ending(&self, exit: &ExitRecord) -> Result<()> {
        files::save(&self.path.join(RESULT_FILE), exit, Durability::Unsynced)
    }

    /// The result that [`Self::save_ending`] has stored.
    pub fn exit_record(&self) -> Option<ExitRecord> {
        files::load(&self.path.join(RESULT_FILE)).ok().flatten()
    }

    /// Posts a signal for the ranks. Launchers turn most signals into a quick kill, so the signal is written here
    /// and the shims are only woken.
    pub fn post_signal(&self, signal: i32) -> std::io::Result<()> {
        let mut file = fs::File::options()
            .create(true)
            .append(true)
            .open(self.path.join(SIGNALS_FILE))?;
        file.write_all(&[signal as u8])?;
        file.sync_data()
    }

    /// Forgets the posted signals before a launch is tried again. Its ranks must not act on the signal that ended
    /// the first.
    pub fn clear_signals(&self) {
        let _ = fs::remove_file(self.path.join(SIGNALS_FILE));
    }

    /// All signals that have been posted, in their order.
    pub fn posted_signals(&self) -> Vec<i32> {
        fs::read(self.path.join(SIGNALS_FILE))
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
