//! Cancels, holds and releases jobs.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler::{self, Control};

use super::events::{Cancelled, Started, now};
use super::identity::Here;
use super::stored::Stored;
use super::survey::{Detail, survey_here};
use super::{State, Store, local};
use crate::error::{Error, Result};
use crate::far::Call;
use crate::message::{Tell, say};
use crate::system::{machine, transcript, world::System};

#[derive(Clone, Copy)]
enum Manner {
    AtOnce,
    /// The job ends its ranks itself, if its scheduler lets it.
    WithTimeToSave {
        is_array: bool,
    },
}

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
            return self
                .link(&far.host)?
                .call(&Call::Control(id.into(), control), tell)
                .result();
        }
        let here = Here::default();
        let known = job
            .ended()
            .or_else(|| survey_here(&[&job], Detail::BRIEF, &here).0.pop());
        if let Some(status) = known.as_ref().filter(|status| status.state.has_ended()) {
            if control == Control::Cancel
                && job.intent.scheduler == SchedulerName::Local
                && job.intent.far.is_none()
            {
                local::end_orphans(&job.intent.work);
            }
            say(
                tell,
                [Diagnostic::advice(format!(
                    "{id} has already ended: {}",
                    status.state
                ))],
            );
            return Ok(());
        }
        here.require(&job)?;
        let _kept = transcript::keep_in(job.task.as_ref().map_or(job.folder(), |_| job.root()));
        if control != Control::Cancel {
            return job
                .parts()
                .iter()
                .try_for_each(|(part, _)| order(part, control, Manner::AtOnce));
        }
        // A second `cancel` does not wait for the job to save its work.
        let is_running = known.is_some_and(|status| status.state == State::Running);
        let manner = if is_running && job.intent.own_script.is_none() && !job.is_cancelled() {
            Manner::WithTimeToSave {
                is_array: job.intent.members.is_some(),
            }
        } else {
            Manner::AtOnce
        };
        // Grid Engine keeps no trace of a job that is deleted while it waits, so the wish is stored first.
        job.put(&Cancelled { at: now() })?;
        job.parts()
            .iter()
            .try_for_each(|(part, _)| order(part, control, manner))
            .inspect_err(|_| job.retract::<Cancelled>())
    }
}

fn order(job: &Stored, control: Control, manner: Manner) -> Result<()> {
    let refuse = |cause: String| Err(Error::refused(Diagnostic::error(cause)));
    if let Some(scheduler) = scheduler::named(job.intent.scheduler) {
        return match job.settle(scheduler).map_err(Error::system)? {
            Some(native_id)
                if let Manner::WithTimeToSave { is_array } = manner
                    && let Some(asked) = scheduler.ask_to_end(&native_id, is_array, &System) =>
            {
                asked.map_err(Error::system)
            }
            Some(native_id) => scheduler
                .control(control, &native_id, &System)
                .map_err(Error::system),
            None if control == Control::Cancel => Ok(()),
            None => refuse(format!("the scheduler does not have {} yet", job.id)),
        };
    }
    if control != Control::Cancel {
        return refuse(format!(
            "{} runs without a scheduler, so there is no queue to hold it in",
            job.id
        ));
    }
    if job.intent.submit_host != machine::hostname() {
        return refuse(format!(
            "{} runs on {}, and can be cancelled only there",
            job.id, job.intent.submit_host
        ));
    }
    let id = if job.task.is_some() {
        job.get::<Started>().map(|started| started.native_id)
    } else {
        job.native_id()
    };
    local::cancel(
        id.and_then(|id| id.parse().ok()),
        job.root(),
        &job.intent.work,
    );
    Ok(())
}
