//! Cancels, holds and releases jobs.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler::{self, Control};

use super::events::{Cancelled, Started, now};
use super::stored::Stored;
use super::{Store, local};
use crate::error::{Error, Result};
use crate::far::Call;
use crate::message::{Tell, say};
use crate::run::ending::Ending;
use crate::system::{machine, signals, transcript, world::System};

impl Store {
    /// A job that has ended is left as it is.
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
        let job = self.job(id)?;
        if let Some(far) = job.intent.far.as_ref().filter(|_| job.ended().is_none()) {
            return self.link(&far.host)?.call(&Call::Control(id.into(), control), tell).result();
        }
        let ended = job
            .ended()
            .or_else(|| self.status(&[id.into()], &|_| {}).ok()?.first().cloned())
            .filter(|status| status.state.has_ended());
        if let Some(status) = ended {
            say(tell, [Diagnostic::advice(format!("{id} has already ended: {}", status.state))]);
            return Ok(());
        }
        let _kept = transcript::keep_in(job.task.as_ref().map_or(job.folder(), |_| job.root()));
        if control != Control::Cancel {
            return job.parts().iter().try_for_each(|(part, _)| order(part, control));
        }
        // Grid Engine keeps no trace of a job that is deleted while it waits, so the wish is stored first.
        job.put(&Cancelled { at: now() })?;
        job.parts().iter().try_for_each(|(part, _)| order(part, control)).inspect_err(|_| job.retract::<Cancelled>())
    }
}

fn order(job: &Stored, control: Control) -> Result<()> {
    let refuse = |cause: String| Err(Error::refused(Diagnostic::error(cause)));
    if let Some(scheduler) = scheduler::named(job.intent.scheduler) {
        return match job.settle(scheduler).map_err(Error::system)? {
            Some(native_id) => scheduler.control(control, &native_id, &System).map_err(Error::system),
            None if control == Control::Cancel => Ok(()),
            None => refuse(format!("the scheduler does not have {} yet", job.id)),
        };
    }
    if control != Control::Cancel {
        return refuse(format!("{} runs without a scheduler, so there is no queue to hold it in", job.id));
    }
    if job.intent.submit_host != machine::hostname() {
        return refuse(format!("{} runs on {}, and can be cancelled only there", job.id, job.intent.submit_host));
    }
    // While the lock is held and there is no end, the id is still the job's, and cannot have passed to another process.
    let id = if job.task.is_some() { job.get::<Started>().map(|started| started.native_id) } else { job.native_id() };
    let id = id
        .and_then(|id| id.parse().ok())
        .filter(|id| *id > 1 && local::is_alive(job.root()) && job.get::<Ending>().is_none());
    id.into_iter().for_each(|id| signals::send(id, signals::SIGTERM));
    Ok(())
}
