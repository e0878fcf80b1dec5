//! Cancels, holds and releases jobs.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::world::System;
use jobtile_runtime::os::{machine, transcript};
use jobtile_runtime::records::events::{Cancelled, Started, State, now};
use jobtile_runtime::records::journal;
use jobtile_schedulers::backends;
use jobtile_schedulers::submission::Control;
use jobtile_schedulers::traits::Scheduler;

use super::identity::LocalCluster;
use super::{process, query, stopping};
use crate::api::poll::Detail;
use crate::store::note_ended;
use crate::store::stored::StoredJob;

/// How a scheduler is told to end a job.
#[derive(Clone, Copy)]
enum Manner {
    AtOnce,
    /// The job ends its ranks itself, if its scheduler lets it.
    WithTimeToSave {
        is_array: bool,
    },
}

/// Does to the job what is asked, unless it has ended.
pub fn control(
    job: &StoredJob,
    control: Control,
    cluster: &LocalCluster,
    tell: Tell<'_>,
) -> Result<()> {
    let status = job
        .ended()
        .or_else(|| query::poll(&[job], Detail::BRIEF, cluster).statuses.pop());
    if let Some(status) = &status
        && status.state.has_ended()
    {
        if control == Control::Cancel && job.record.scheduler == SchedulerName::Local {
            process::end_orphans(&job.record.work);
        }
        note_ended(status, tell);
        return Ok(());
    }
    if let Some(index) = job.packed_index() {
        if control == Control::Cancel {
            return journal::cancel_member(job.root(), index);
        }
        let error = Diagnostic::error(format!(
            "{} is packed with others, so no scheduler knows it",
            job.id
        ));
        return Err(Error::refused(
            error.hint(format!("name the whole sweep, {}", job.id.whole())),
        ));
    }
    if job.record.is_step {
        // The sweep looks for the record. The allocation is not its own, and goes on.
        return match control {
            Control::Cancel => job.put(&Cancelled { at: now() }),
            Control::Hold | Control::Release => Err(refusal(format!(
                "{} runs inside another job, so there is no queue to hold it in",
                job.id
            ))),
        };
    }
    cluster.require(job)?;
    let _transcript = transcript::keep_in(if job.task.is_some() {
        job.root()
    } else {
        &job.directory
    });
    if control != Control::Cancel {
        return control_parts(job, control, Manner::AtOnce);
    }

    // A second `cancel` does not wait for the job to save its work.
    let is_running = status.is_some_and(|status| status.state == State::Running)
        || (job.is_packed() && job.has_started());
    let manner = if is_running && job.record.user_script.is_none() && !job.is_cancelled() {
        Manner::WithTimeToSave {
            is_array: job.record.members.is_some() && !job.is_packed(),
        }
    } else {
        Manner::AtOnce
    };
    // Grid Engine keeps no trace of a job that is deleted while it waits, so the wish is stored first.
    job.put(&Cancelled { at: now() })?;
    let result = control_parts(job, control, manner);
    if result.is_err() {
        job.retract::<Cancelled>();
    }
    result
}

fn control_parts(job: &StoredJob, control: Control, manner: Manner) -> Result<()> {
    if let Some(scheduler) = backends::named(job.record.scheduler) {
        let capabilities = scheduler.capabilities();
        if matches!(manner, Manner::WithTimeToSave { .. }) && capabilities.job_watches_for_cancel {
            return stopping::let_it_stop(scheduler, job).map_err(Error::system);
        }
        if control != Control::Cancel && job.task.is_some() && !capabilities.controls_single_tasks {
            let title = scheduler.name().title();
            let error = Diagnostic::error(format!("{title} holds and releases only whole arrays"))
                .hint(format!("name the whole sweep, {}", job.id.whole()));
            return Err(Error::refused(error));
        }
    }
    for part in job.parts() {
        match backends::named(job.record.scheduler) {
            Some(scheduler) => through_scheduler(scheduler, &part.job, control, manner)?,
            None => on_this_machine(&part.job, control)?,
        }
    }
    Ok(())
}

fn refusal(message: String) -> Error {
    Error::refused(Diagnostic::error(message))
}

fn through_scheduler(
    scheduler: &dyn Scheduler,
    job: &StoredJob,
    control: Control,
    manner: Manner,
) -> Result<()> {
    let Some(native_id) = job.settle(scheduler).map_err(Error::system)? else {
        if control == Control::Cancel {
            return Ok(());
        }
        return Err(refusal(format!(
            "the scheduler does not have {} yet",
            job.id
        )));
    };
    // A job that is just starting or just ending is listed as running, but has no process to signal. It is then
    // cancelled outright, and that fails too if the scheduler is out of reach.
    if let Manner::WithTimeToSave { is_array } = manner
        && let Some(Ok(())) = scheduler.ask_to_end(&native_id, is_array, &System)
    {
        return Ok(());
    }
    scheduler
        .control(control, &native_id, &System)
        .map_err(Error::system)
}

fn on_this_machine(job: &StoredJob, control: Control) -> Result<()> {
    let id = job.id;
    if control != Control::Cancel {
        return Err(refusal(format!(
            "{id} runs without a scheduler, so there is no queue to hold it in"
        )));
    }
    let host = &job.record.submit_host;
    if *host != machine::hostname() {
        return Err(refusal(format!(
            "{id} runs on {host}, and can be cancelled only there"
        )));
    }
    let supervisor = match job.task {
        Some(_) => job.get::<Started>().map(|started| started.native_id),
        None => job.native_id(),
    };
    process::cancel(
        supervisor.and_then(|pid| pid.parse().ok()),
        job.root(),
        &job.record.work,
    );
    Ok(())
}
