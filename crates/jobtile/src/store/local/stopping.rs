//! Cancels a running job under a scheduler that would leave its ranks no time to save their work.
//!
//! The job sees the record of its cancellation, says that it is stopping, and ends its ranks itself. The scheduler is
//! told only of what does not run, or does not answer.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::os::world::System;
use jobtile_runtime::records::events::{Stopping, has_now};
use jobtile_runtime::records::exit::ExitRecord;
use jobtile_schedulers::submission::{Control, Phase};
use jobtile_schedulers::traits::Scheduler;

use crate::store::stored::StoredJob;

/// How long a running job has to say that it is stopping. It looks every two seconds.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);

/// Ends a job, a member or a whole sweep whose cancellation has been recorded.
pub fn let_it_stop(scheduler: &dyn Scheduler, job: &StoredJob) -> Result<(), Diagnostic> {
    if job.is_packed() {
        return let_it_stop(scheduler, &job.allocation());
    }
    let mut members = job.members();
    members.sort_by_key(|member| member.task.as_ref().map(|task| task.offset));
    let mut running = Vec::new();
    if members.is_empty() {
        if !job.has_started() {
            return cancel(scheduler, job);
        }
        running.push(job);
    }
    // The last array goes first, so that none is set free by the end of the one before it.
    for array in members.chunk_by(is_in_same_array).rev() {
        running.extend(cancel_waiting_members(scheduler, array)?);
    }

    let start = Instant::now();
    loop {
        running.retain(|job| !has_answered(job));
        if running.is_empty() {
            return Ok(());
        }
        if start.elapsed() >= ANSWER_TIMEOUT {
            let ids: Vec<String> = running.iter().filter_map(|job| job.native_id()).collect();
            return scheduler.cancel_each(&ids, &System);
        }
        std::thread::sleep(POLL);
    }
}

fn is_in_same_array(first: &StoredJob, second: &StoredJob) -> bool {
    let offset = |member: &StoredJob| member.task.as_ref().map(|task| task.offset);
    offset(first) == offset(second)
}

fn has_answered(job: &StoredJob) -> bool {
    let work = &job.record.work;
    has_now::<Stopping>(work) || has_now::<ExitRecord>(work)
}

fn cancel(scheduler: &dyn Scheduler, job: &StoredJob) -> Result<(), Diagnostic> {
    match job.settle(scheduler)? {
        Some(id) => scheduler.control(Control::Cancel, &id, &System),
        None => Ok(()),
    }
}

/// Cancels the members of one array that do not run, and returns those that do.
fn cancel_waiting_members<'a>(
    scheduler: &dyn Scheduler,
    members: &'a [StoredJob],
) -> Result<Vec<&'a StoredJob>, Diagnostic> {
    let mut ids = Vec::new();
    for member in members {
        ids.extend(member.settle(scheduler)?);
    }
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut running_ids = HashSet::new();
    let mut waiting_ids = Vec::new();
    for observation in scheduler.listed(&ids, &System)? {
        if observation.phase == Phase::Running {
            running_ids.insert(observation.id);
        } else if !observation.phase.has_ended() {
            waiting_ids.push(observation.id);
        }
    }
    if !running_ids.is_empty() {
        scheduler.cancel_each(&waiting_ids, &System)?;
    } else if let Some(task) = &members[0].task {
        cancel(scheduler, &task.array)?;
    }
    let mut running = Vec::new();
    for (member, id) in members.iter().zip(&ids) {
        if running_ids.contains(id) {
            running.push(member);
        }
    }
    Ok(running)
}
