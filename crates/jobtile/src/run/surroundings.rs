//! The batch job that a run finds itself in: whether the run may use all of it, and the size that it suggests.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::idset::IdSet;
use jobtile_core::job::Key;
use jobtile_core::words::count;
use jobtile_formats::command::World;
use jobtile_formats::scheduler::{self, Allocation, Scheduler};

use super::order::Setting;
use super::venue::{is_this_host, slots_a_core};
use crate::error::{Error, Result};
use crate::internal::own_program;
use crate::job::{Job, JobOptions};
use crate::message::{Tell, say};
use crate::system::{claims, files, kernel, machine, world::System};

/// The shell of `srun --pty` is its step's first task, and the only one with a terminal.
fn is_interactive(scheduler: &dyn Scheduler) -> bool {
    scheduler
        .task(&System)
        .is_some_and(|task| task.is_under_pty && task.number == 0)
        && std::fs::File::open("/dev/tty").is_ok()
}

/// `srun --pty` starts its command in every task, and cuts all but the first off from every stream. A shell ends there
/// at once. A run must too, since that of the first task takes the whole allocation.
pub fn is_spare_task() -> bool {
    let is_null = |stream: u8| {
        std::fs::read_link(format!("/proc/self/fd/{stream}"))
            .is_ok_and(|path| path.as_os_str() == "/dev/null")
    };
    let mut tasks = scheduler::ALL
        .into_iter()
        .filter_map(|scheduler| scheduler.task(&System));
    claims::depth() == 0
        && tasks.any(|task| task.is_under_pty && task.number > 0)
        && (0..3).all(is_null)
}

/// The batch job whose hosts a run may use. A rank, or one of several tasks of a step, divides only its own CPUs.
pub fn allocation(
    preferred: Option<SchedulerName>,
) -> Result<Option<(&'static dyn Scheduler, Allocation)>> {
    let mut schedulers = scheduler::ALL;
    schedulers.sort_by_key(|scheduler| Some(scheduler.name()) != preferred);
    for scheduler in schedulers {
        let Some(allocation) = scheduler.allocation(&System) else {
            continue;
        };
        let has_siblings = scheduler.task(&System).is_some_and(|task| task.count > 1)
            && !is_interactive(scheduler);
        if has_siblings || claims::depth() > 0 {
            return Ok(None);
        }
        return Ok(Some((scheduler, allocation.map_err(Error::system)?)));
    }
    Ok(None)
}

/// An interactive shell is bound to the CPUs of one task. This widens our mask to all that the job has on this host.
///
/// Returns false if the step's control group forbids that, so that only a new step can reach them.
pub fn reach_all_cpus(scheduler: &dyn Scheduler, allocation: &Allocation) -> Result<bool> {
    let Some(own) = allocation
        .hosts
        .iter()
        .find(|grant| is_this_host(&grant.host))
    else {
        return Ok(true);
    };
    if !is_interactive(scheduler) {
        return Ok(true);
    }
    let Some(shell) = scheduler.remote_shell(&own.host, &System) else {
        return Ok(true);
    };
    let line = scheduler
        .prepare_launch(shell, &System)
        .args([files::as_text(&own_program()?)?, "__mask"]);
    let reply = System
        .run(&line)
        .map_err(|failure| Error::system(failure.into()))?
        .success()
        .map_err(Error::system)?;
    let last_line = reply.stdout.lines().last().unwrap_or_default();
    let cpus: IdSet = last_line
        .parse()
        .map_err(|_| Error::system(reply.unreadable("it is no list of CPUs")))?;
    Ok(kernel::set_affinity(&cpus).is_ok() && machine::inherited_cpus()? == cpus)
}

/// A job that says nothing of its size gets the tasks of the allocation around it, as with the scheduler's own launcher.
pub fn sized_like_allocation(
    job: &Job,
    setting: &mut Setting,
    tell: Tell<'_>,
) -> Result<Option<Job>> {
    let mut draft = job.model.draft.clone();
    if setting.is_local
        || job.origin.is_some()
        || draft.keys().iter().any(|path| path.key.is_size())
    {
        return Ok(None);
    }
    let Some((scheduler, allocation)) = allocation(job.cluster.scheduler)? else {
        return Ok(None);
    };
    let Some(size) = scheduler.task_size(&allocation, &System) else {
        let slots: u64 = allocation
            .hosts
            .iter()
            .map(|host| u64::from(host.slots))
            .sum();
        if slots > 1 {
            let note = Diagnostic::advice(format!(
                "the job has {slots} slots, and one rank is started on one core"
            ));
            say(
                tell,
                [note.hint("slots do not say how they are to be divided, so give -n and -t")],
            );
        }
        return Ok(None);
    };
    let first = allocation
        .hosts
        .first()
        .and_then(|grant| job.cluster.nodes_of(&grant.host));
    let each = first.map_or(1, |nodes| slots_a_core(nodes, scheduler, &allocation));
    draft.table.set(Key::Processes.name(), size.tasks);
    let width = if size.slots.is_multiple_of(each) {
        draft
            .table
            .set(Key::ThreadsPerProcess.name(), size.slots / each);
        count(size.slots / each, "core")
    } else {
        draft.table.set(Key::HwthreadsPerProcess.name(), size.slots);
        count(size.slots, "hwthread")
    };
    if size.gpus > 0 {
        draft.table.set(Key::GpusPerProcess.name(), size.gpus);
    }
    setting.terms.follows_tasks = true;
    if size.tasks > 1 || size.slots > 1 {
        let ranks = count(size.tasks, "rank");
        say(
            tell,
            [Diagnostic::advice(format!(
                "starting {ranks} of {width}, as the allocation was asked for"
            ))],
        );
    }
    let sized = Job::from_draft(
        draft,
        Diagnostics::default(),
        job.cluster.clone(),
        &JobOptions::default(),
        &|_| {},
    )?;
    Ok(Some(Job {
        model: sized.model,
        ..job.clone()
    }))
}
