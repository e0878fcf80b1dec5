//! The job store: a directory for each job, and in it one small file for each event, put in place by rename.
//!
//! A job is kept either by this store, or by a store on a login node that is reached through ssh. [`JobStore`] is what
//! the two have in common, and [`Store`] hands each call to the right one.

mod clean;
mod counter;
pub(crate) mod directory;
mod index;
pub(crate) mod local;
pub(crate) mod poll;
pub(crate) mod records;
mod remote;
mod state;
pub(crate) mod stored;
mod wait;

use std::io::Write;
use std::path::PathBuf;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::records::home::Home;
use jobtile_schedulers::submission::Control;

use self::directory::StoreDirectory;
use self::local::LocalStore;
use self::poll::Poller;
use self::remote::RemoteStore;
use self::stored::StoredJob;
use crate::api::id::JobId;
use crate::api::job::Job;
use crate::api::plan::Plan;
use crate::api::poll::{Detail, Poll, PollFailure};
use crate::api::status::{Status, Statuses};

/// The side that keeps a job: this machine, or the login node of a cluster that is reached through ssh.
trait JobStore {
    fn submit(&self, job: &Job, tell: Tell<'_>) -> Result<JobId>;

    fn resubmit(&self, old: &StoredJob, set: &[String], tell: Tell<'_>) -> Result<JobId>;

    /// Finds the states of these jobs, in their order, with as few queries as it can.
    fn poll(&self, jobs: &[&StoredJob], detail: Detail, tell: Tell<'_>) -> Poll;

    fn control(&self, job: &StoredJob, control: Control, tell: Tell<'_>) -> Result<()>;

    /// Writes the job's output, and returns whether it has started.
    fn logs(
        &self,
        job: &StoredJob,
        follow: bool,
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> Result<bool>;

    /// The plan that the job ran with.
    fn plan(&self, job: &StoredJob) -> Result<Plan>;
}

/// The jobs that a user has submitted.
#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) directory: StoreDirectory,
}

impl Store {
    /// The store in `$JOBTILE_HOME`, or else in the XDG state directory.
    pub fn open() -> Result<Self> {
        Ok(Self {
            directory: StoreDirectory::new(Home::find()?),
        })
    }

    /// The side that keeps the jobs of `host`, which is `None` for this machine.
    fn side<'a>(&'a self, host: Option<&'a str>) -> Box<dyn JobStore + 'a> {
        match host {
            Some(host) => Box::new(RemoteStore { store: self, host }),
            None => Box::new(LocalStore::new(self)),
        }
    }

    /// Returns the job's id. Without a scheduler, the job runs in the background on this machine.
    pub fn submit(&self, job: &Job, tell: Tell<'_>) -> Result<String> {
        let id = self.side(job.cluster().ssh.as_deref()).submit(job, tell)?;
        Ok(id.to_string())
    }

    /// The script that [`Self::submit`] would send. Nothing is stored.
    pub fn dry_run(&self, job: &Job, tell: Tell<'_>) -> Result<String> {
        local::submit::dry_run(self, job, tell)
    }

    /// Submits a job that has ended once more, as a new job. Of a sweep, only the members that did not succeed are
    /// sent, and they keep their indices.
    pub fn resubmit(&self, id: &str, tell: Tell<'_>) -> Result<String> {
        self.resubmit_with(id, &[], tell)
    }

    /// As [`resubmit`](Self::resubmit), with changes to the job's keys as in [`JobOptions::set`](crate::JobOptions). With
    /// a change, a job that has succeeded may be sent again too.
    pub fn resubmit_with(&self, id: &str, set: &[String], tell: Tell<'_>) -> Result<String> {
        let old = self.directory.job(id)?;
        let new = self.side(old.remote_host()).resubmit(&old, set, tell)?;
        Ok(new.to_string())
    }

    /// The states of these jobs, or of all if none is named. A scheduler that does not answer leaves them stale; one
    /// whose answer cannot be read is an error.
    pub fn status(&self, ids: &[String], tell: Tell<'_>) -> Result<Statuses> {
        let poll = if ids.is_empty() {
            poll::all(self, tell)
        } else {
            Poller::new(self).poll(&self.directory.entries(ids)?, Detail::FULL, tell)
        };
        if let Some(failure) = poll.failures.iter().find(|failure| failure.is_fatal()) {
            return Err(Error::system(failure.error.clone()));
        }
        emit(tell, poll.failures.iter().map(PollFailure::as_warning));
        Ok(Statuses(poll.statuses))
    }

    /// As [`status`](Self::status), from the same few queries, but each job has a result of its own. An id that is
    /// unknown, or a reply that cannot be read, fails only the jobs that it concerns.
    pub fn status_of_each(&self, ids: &[String], tell: Tell<'_>) -> Vec<Result<Status>> {
        poll::each(self, ids, tell)
    }

    /// Returns when all the jobs have ended. It gives up if the scheduler is silent for long.
    pub fn wait(&self, ids: &[String], tell: Tell<'_>) -> Result<Statuses> {
        self.wait_while(ids, tell, &mut || Ok(()))
    }

    /// As [`wait`](Self::wait), and calls `meanwhile` many times between two queries.
    pub(crate) fn wait_while(
        &self,
        ids: &[String],
        tell: Tell<'_>,
        meanwhile: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Statuses> {
        wait::until_ended(self, ids, tell, meanwhile)
    }

    /// Writes the job's output so far, and with `follow` goes on until the job ends. Returns whether it has started.
    pub fn logs(
        &self,
        id: &str,
        follow: bool,
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> Result<bool> {
        let job = self.directory.job(id)?;
        self.side(job.remote_host())
            .logs(&job, follow, stdout, stderr)
    }

    /// The plan that a job really ran with. For a script, that of its last `jobtile run`.
    pub fn plan(&self, id: &str) -> Result<Plan> {
        let job = self.directory.job(id)?;
        self.side(job.remote_host()).plan(&job)
    }

    /// The job's directory that the nodes see.
    pub(crate) fn work_directory(&self, id: &str) -> Result<PathBuf> {
        Ok(self.directory.job(id)?.record.work)
    }

    /// Ends a job. A job that has ended is left as it is.
    pub fn cancel(&self, id: &str, tell: Tell<'_>) -> Result<()> {
        self.control(id, Control::Cancel, tell)
    }

    /// Keeps a queued job from starting.
    pub fn hold(&self, id: &str, tell: Tell<'_>) -> Result<()> {
        self.control(id, Control::Hold, tell)
    }

    /// Lets a held job start.
    pub fn release(&self, id: &str, tell: Tell<'_>) -> Result<()> {
        self.control(id, Control::Release, tell)
    }

    pub(crate) fn control(&self, id: &str, control: Control, tell: Tell<'_>) -> Result<()> {
        let job = self.directory.job(id)?;
        self.side(job.remote_host()).control(&job, control, tell)
    }

    /// Removes these jobs, or all, with the logs that they keep in the store. With `older_than`, a time such as `30d`,
    /// only those that ended longer ago. Returns the ids of those removed.
    pub fn clean(
        &self,
        ids: &[String],
        older_than: Option<&str>,
        tell: Tell<'_>,
    ) -> Result<Vec<String>> {
        clean::remove_ended(self, ids, older_than, tell)
    }
}

/// Tells the user that a job which they want to control has ended.
fn note_ended(status: &Status, tell: Tell<'_>) {
    let note = format!("{} has already ended: {}", status.id, status.state);
    emit(tell, [Diagnostic::advice(note)]);
}

/// Why a job can never start: it comes after `id`, which has failed.
fn failed_dependency(id: &str) -> String {
    format!("{id}, which it comes after, did not succeed")
}
