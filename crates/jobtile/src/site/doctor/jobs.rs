//! Submits and follows the jobs with which a site is tried, and leaves none of them behind.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::units::Seconds;
use jobtile_core::value::Table;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::signals::{Signals, asks_to_end};
use jobtile_runtime::os::transcript;
use jobtile_runtime::records::events::State;
use jobtile_runtime::records::manifest::RunContext;
use serde::Serialize;

use crate::api::cluster::Cluster;
use crate::api::job::{Job, JobOptions};
use crate::api::status::Status;
use crate::store::{Store, local};

/// The shortest time between two queries.
const MIN_PAUSE: Duration = Duration::from_secs(1);
/// How long cancelled jobs are waited for, so that they can be removed from the store.
const TIME_TO_END: Duration = Duration::from_secs(60);

/// What a job has printed.
pub struct Output {
    pub stdout: String,
    pub stderr: String,
    pub has_started: bool,
}

/// What one job has left in the store.
#[derive(Debug, Default, Serialize)]
pub struct JobEvidence {
    status: Option<Status>,
    /// The script that the scheduler was given.
    script: String,
    /// The commands that were run for the job, on its first host too.
    log: String,
    stdout: String,
    stderr: String,
}

impl JobEvidence {
    /// Gathers what can be read. Whatever cannot is left empty.
    fn of(jobs: &Jobs<'_>, id: &str) -> Self {
        let mut evidence = Self::default();
        if let Ok(mut statuses) = jobs.store.status(&[id.into()], &|_| {}) {
            evidence.status = statuses.0.pop();
        }
        if let Ok(output) = jobs.output(id) {
            evidence.stdout = output.stdout;
            evidence.stderr = output.stderr;
        }
        if let Ok(work) = jobs.store.work_directory(id) {
            evidence.script = fs::read_to_string(work.join("batch.sh")).unwrap_or_default();
            evidence.log = fs::read_to_string(work.join(transcript::FILE)).unwrap_or_default();
        }
        evidence
    }
}

/// The jobs that have been submitted so far.
pub struct Jobs<'a> {
    pub store: Store,
    /// How long the jobs may all stay as they are before they are given up.
    timeout: Duration,
    tell: Tell<'a>,
    signals: Signals,
    is_interrupted: Cell<bool>,
    ids: RefCell<Vec<String>>,
    /// The jobs that a failed check names, which stay in the store.
    kept: RefCell<Vec<String>>,
    states: RefCell<HashMap<String, State>>,
    last_change: Cell<Instant>,
}

fn interruption() -> Error {
    Error::system(Diagnostic::error("the check was interrupted").note("its jobs are cancelled"))
}

/// Makes a job of a table of keys.
pub fn read(table: Table, cluster: &Cluster) -> Result<Job> {
    let options = JobOptions::default();
    Job::from_draft(
        table.into(),
        Diagnostics::default(),
        cluster.0.clone(),
        &options,
        &|_| {},
    )
}

impl<'a> Jobs<'a> {
    /// From now on, a request to end this process only makes the next submission or wait fail.
    pub fn new(timeout: Duration, tell: Tell<'a>) -> Result<Self> {
        Ok(Self {
            store: Store::open()?,
            timeout,
            tell,
            signals: Signals::hold(),
            is_interrupted: Cell::new(false),
            ids: RefCell::default(),
            kept: RefCell::default(),
            states: RefCell::default(),
            last_change: Cell::new(Instant::now()),
        })
    }

    /// The time after which jobs are given up, as a user would write it.
    pub fn timeout(&self) -> Seconds {
        Seconds(self.timeout.as_secs())
    }

    /// Returns the job of the first of `sizes` that the site can be asked for, or else that of the last.
    pub fn largest(&self, table: &Table, sizes: &[Table], cluster: &Cluster) -> Result<Job> {
        let mut result = read(table.clone(), cluster);
        for size in sizes {
            result = read(table.clone().followed_by(size.clone()), cluster);
            if let Ok(job) = &result
                && self.store.dry_run(job, &|_| {}).is_ok()
            {
                break;
            }
        }
        result
    }

    /// Submits a job, and returns its id.
    pub fn submit(&self, job: &Job) -> Result<String> {
        self.pause(Duration::ZERO)?;
        Ok(self.note(self.store.submit(job, &|_| {})?))
    }

    /// Submits a batch script from a directory, in which it leaves its logs.
    pub fn submit_from(&self, job: &Job, directory: &Path) -> Result<String> {
        self.pause(Duration::ZERO)?;
        let context = RunContext {
            directory: directory.into(),
            ..RunContext::default()
        };
        let id = local::submit::submit(&self.store, job, context, None, &|_| {})?;
        Ok(self.note(id.to_string()))
    }

    /// Counts a job among those that are followed and cleaned up.
    pub fn note(&self, id: String) -> String {
        self.ids.borrow_mut().push(id.clone());
        self.last_change.set(Instant::now());
        id
    }

    /// Leaves a job in the store, for the user to look at.
    pub fn keep(&self, id: &str) {
        let whole = id.split('.').next().unwrap_or(id);
        self.kept.borrow_mut().push(whole.into());
    }

    /// Sleeps, and fails if this process has been asked to end.
    fn pause(&self, time: Duration) -> Result<()> {
        let deadline = Instant::now() + time;
        while !self.is_interrupted.get() {
            let remaining = deadline.saturating_duration_since(Instant::now());
            match self.signals.next(remaining) {
                Some(received) if asks_to_end(received.signal) => self.is_interrupted.set(true),
                _ if remaining.is_zero() => return Ok(()),
                _ => {}
            }
        }
        Err(interruption())
    }

    /// Asks for the states of all the jobs, and shows how many have ended.
    fn poll(&self) -> Result<Vec<Status>> {
        let statuses = self.store.status(&self.ids.borrow(), &|_| {})?.0;
        let mut has_changed = false;
        for status in &statuses {
            let earlier = self
                .states
                .borrow_mut()
                .insert(status.id.clone(), status.state);
            has_changed |= earlier != Some(status.state);
        }
        if has_changed {
            self.last_change.set(Instant::now());
            let ended = statuses
                .iter()
                .filter(|status| status.state.has_ended())
                .count();
            let running = statuses
                .iter()
                .filter(|status| status.state == State::Running)
                .count();
            let total = statuses.len();
            let progress =
                format!("jobs so far: {total}, with {running} running and {ended} ended");
            emit(self.tell, [Diagnostic::progress(progress, None)]);
        }
        Ok(statuses)
    }

    /// Returns a job's status once `is_reached` says so of it, it has ended, or no job has moved for too long.
    pub fn wait_until(&self, id: &str, is_reached: impl Fn(&Status) -> bool) -> Result<Status> {
        loop {
            let mut statuses = self.poll()?.into_iter();
            let Some(status) = statuses.find(|status| status.id == id) else {
                return Err(Error::system(Diagnostic::error(format!(
                    "{id} has no status"
                ))));
            };
            let unchanged = self.last_change.get().elapsed();
            if status.state.has_ended() || is_reached(&status) || unchanged > self.timeout {
                return Ok(status);
            }
            self.pause(MIN_PAUSE.max(unchanged / 10))?;
        }
    }

    /// Returns what a job has printed so far.
    pub fn output(&self, id: &str) -> Result<Output> {
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let has_started = self.store.logs(id, false, &mut stdout, &mut stderr)?;
        Ok(Output {
            stdout: String::from_utf8_lossy(&stdout).into_owned(),
            stderr: String::from_utf8_lossy(&stderr).into_owned(),
            has_started,
        })
    }

    /// Cancels the jobs that are still active, and waits a while for their end.
    pub fn end_all(&self) {
        let ids = self.ids.borrow().clone();
        // A later job may wait for an earlier one, and would start if that went first.
        for id in ids.iter().rev() {
            if let Err(error) = self.store.cancel(id, &|_| {}) {
                let warning = Diagnostic::warning(format!(
                    "{id} could not be cancelled: {}",
                    error.summary()
                ));
                emit(self.tell, [warning]);
            }
        }
        let start = Instant::now();
        while !ids.is_empty() && start.elapsed() < TIME_TO_END {
            match self.poll() {
                Ok(statuses) if statuses.iter().any(|status| !status.state.has_ended()) => {}
                _ => break,
            }
            // Another Ctrl-C ends the wait.
            if self
                .signals
                .next(MIN_PAUSE)
                .is_some_and(|received| asks_to_end(received.signal))
            {
                break;
            }
        }
        emit(self.tell, [Diagnostic::progress("", None)]);
    }

    /// Returns what each job has left in the store.
    pub fn evidence(&self) -> Vec<JobEvidence> {
        let ids = self.ids.borrow();
        ids.iter().map(|id| JobEvidence::of(self, id)).collect()
    }

    /// Removes the jobs from the store, but for those that are kept. It is an error if the user has interrupted the check.
    pub fn finish(self) -> Result<()> {
        let mut ids = self.ids.take();
        if !self.is_interrupted.get() {
            ids.retain(|id| !self.kept.borrow().contains(id));
        }
        for id in ids {
            // A job that has not ended stays, and `status` shows it.
            let _ = self.store.clean(&[id], None, &|_| {});
        }
        if self.is_interrupted.get() {
            return Err(interruption());
        }
        Ok(())
    }
}
