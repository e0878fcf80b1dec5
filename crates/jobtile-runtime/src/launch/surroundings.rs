//! The batch job that a run finds itself in: whether the run may use all of it, and the size that it suggests.

use jobtile_core::cluster::SchedulerName;
use jobtile_core::idset::IdSet;
use jobtile_schedulers::backends;
use jobtile_schedulers::command::World;
use jobtile_schedulers::submission::NativeAllocation;
use jobtile_schedulers::traits::Scheduler;

use crate::error::{Error, Result};
use crate::hidden_command::HiddenCommand;
use crate::os::machine::{self, is_this_host};
use crate::os::program::own_program;
use crate::os::world::System;
use crate::os::{claims, files, kernel};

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
    let mut tasks = backends::ALL
        .into_iter()
        .filter_map(|scheduler| scheduler.task(&System));
    claims::depth() == 0
        && tasks.any(|task| task.is_under_pty && task.number > 0)
        && (0..3).all(is_null)
}

/// The batch job whose hosts a run may use. A rank, or one of several tasks of a step, divides only its own CPUs.
pub fn allocation(
    preferred: Option<SchedulerName>,
) -> Result<Option<(&'static dyn Scheduler, NativeAllocation)>> {
    let mut schedulers = backends::ALL;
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
pub fn reach_all_cpus(scheduler: &dyn Scheduler, allocation: &NativeAllocation) -> Result<bool> {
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
        .args([files::as_text(&own_program()?)?, HiddenCommand::Mask.name()]);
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
