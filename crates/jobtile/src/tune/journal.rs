//! The runs of a tuning, kept on disk so that one which was interrupted goes on where it was.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::os::files::{self, Durability};
use jobtile_runtime::records::events::State;
use serde::{Deserialize, Serialize};

use super::folder::Stamps;
use crate::report::Change;

const RUNS_FILE: &str = "runs.json";
const STAMPS_FILE: &str = "files.json";
const LOCK_FILE: &str = "lock";
const TRIAL_PREFIX: &str = "run-";

/// One job that was submitted for a layout.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    /// The keys of the layout.
    pub set: Change,
    pub id: String,
    /// The number of its directory.
    pub number: u64,
    /// It is absent until the job has ended.
    pub measurement: Option<Measurement>,
}

/// What a run has shown.
#[derive(Clone, Serialize, Deserialize)]
pub struct Measurement {
    pub state: State,
    /// Whether it was ended because the time that was asked for had passed.
    pub is_stopped: bool,
    pub reason: Option<String>,
    pub seconds: Option<f64>,
    /// The hosts that it ran on.
    pub hosts: Option<String>,
    /// The share of its cores' time in which its threads were ready to run, but had no CPU.
    pub starved: Option<f64>,
    /// Whether any of its MPI calls were recorded.
    pub is_recorded: bool,
    /// The steady steps of each place in the program that calls collectives.
    pub beats: BTreeMap<String, Beat>,
    /// The time of a steady step by the messages between single ranks, if it has such.
    pub seconds_per_round: Option<f64>,
    /// The ranks of each component that would balance it, if those are others than it had.
    pub better_split: Option<Vec<u64>>,
}

/// The steps of one place in the program after the start-up, with their calls and their time together.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Beat {
    pub steps: u32,
    pub calls: u64,
    pub seconds: f64,
}

impl Beat {
    pub fn seconds_per_call(self) -> f64 {
        self.seconds / self.calls as f64
    }
}

impl Measurement {
    /// Whether the program did what was asked of it.
    pub fn is_sound(&self) -> bool {
        self.state == State::Succeeded || self.is_stopped
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Runs {
    runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
struct Files {
    files: Stamps,
}

/// The directory of a tuning, which only one process has open at a time.
pub struct Journal {
    directory: PathBuf,
    pub runs: Vec<Run>,
    _lock: File,
}

impl Journal {
    /// Opens the journal in a directory, or begins one.
    pub fn open(directory: PathBuf) -> Result<Self> {
        files::make_private_directory(&directory)?;
        let path = directory.join(LOCK_FILE);
        let lock = File::create(&path).context(|| format!("write {}", path.display()))?;
        // Some parallel file systems have no locks, which must not keep a job from being tuned.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            let error = Diagnostic::error("another `jobtile tune` is at work on this job")
                .hint("wait for it, or interrupt it and go on from here");
            return Err(Error::refused(error));
        }
        // Runs that cannot be read are made again.
        let saved: Option<Runs> = files::load(&directory.join(RUNS_FILE)).unwrap_or_default();
        Ok(Self {
            directory,
            runs: saved.unwrap_or_default().runs,
            _lock: lock,
        })
    }

    /// A file that is not as it was when the first run was made. New files do not count.
    pub fn changed_file(&self, now: &Stamps) -> Option<String> {
        let then: Files = files::load(&self.directory.join(STAMPS_FILE)).ok()??;
        let mut files = then.files.into_iter();
        let (path, _) = files.find(|(path, stamp)| now.get(path) != Some(stamp))?;
        Some(path)
    }

    /// Forgets all runs, and notes the files that the next ones begin with.
    pub fn restart(&mut self, files: Stamps) -> Result<()> {
        self.runs.clear();
        self.save()?;
        let path = self.directory.join(STAMPS_FILE);
        files::save(&path, &Files { files }, Durability::Unsynced)
    }

    pub fn save(&self) -> Result<()> {
        let runs = self.runs.clone();
        let path = self.directory.join(RUNS_FILE);
        files::save(&path, &Runs { runs }, Durability::Synced)
    }

    /// Makes the directory of a new run, and returns its number.
    pub fn new_trial(&self) -> Result<u64> {
        let first = self.runs.iter().map(|run| run.number).max().unwrap_or(0) + 1;
        Ok(files::next_directory(&self.directory, TRIAL_PREFIX, first)?.0)
    }

    /// The directory that holds a run's copy of the folder, and its recording.
    pub fn trial_directory(&self, number: u64) -> PathBuf {
        self.directory.join(format!("{TRIAL_PREFIX}{number}"))
    }

    /// Removes the directories that no unfinished run has.
    pub fn remove_spent_trials(&self) {
        for number in files::numbered(&self.directory, TRIAL_PREFIX) {
            let mut unfinished = self.runs.iter().filter(|run| run.measurement.is_none());
            if !unfinished.any(|run| run.number == number) {
                // What cannot be removed now is tried again after the next run.
                let _ = fs::remove_dir_all(self.trial_directory(number));
            }
        }
    }

    /// The runs of a layout.
    pub fn runs_of<'a>(&'a self, set: &'a Change) -> impl Iterator<Item = &'a Run> {
        self.runs.iter().filter(move |run| run.set == *set)
    }

    /// What those of them that have ended have shown.
    pub fn measurements_of<'a>(&'a self, set: &'a Change) -> Vec<&'a Measurement> {
        let runs = self.runs_of(set);
        runs.filter_map(|run| run.measurement.as_ref()).collect()
    }
}

/// Where a trial's MPI calls are recorded. No copy can have this name, since those stand below `files`.
pub fn recording_in(trial: &Path) -> PathBuf {
    trial.join("recording")
}

/// Where a trial's copy of the file system's root would be.
pub fn files_in(trial: &Path) -> PathBuf {
    trial.join("files")
}
