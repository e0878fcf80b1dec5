//! Finds the batch job that a run is started in, and decides whether the run may use all of it.

use std::fs::{self, File};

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
    let Some(task) = scheduler.task(&System) else {
        return false;
    };
    task.is_under_pty && task.number == 0 && File::open("/dev/tty").is_ok()
}

/// Whether this process is in a task of `srun --pty` other than the first.
///
/// `srun --pty` starts its command in every task, and cuts all but the first off from every stream. A shell ends there
/// at once. A run must too, since the run of the first task takes the whole allocation.
pub fn is_spare_task() -> bool {
    if claims::depth() > 0 {
        return false;
    }
    let is_later_task = backends::ALL
        .into_iter()
        .filter_map(|scheduler| scheduler.task(&System))
        .any(|task| task.is_under_pty && task.number > 0);
    is_later_task && (0..3).all(is_dev_null)
}

fn is_dev_null(descriptor: u8) -> bool {
    let target = fs::read_link(format!("/proc/self/fd/{descriptor}"));
    target.is_ok_and(|path| path.as_os_str() == "/dev/null")
}

/// Returns the batch job whose hosts a run may use. The `preferred` scheduler is asked first.
///
/// A rank, or one of several tasks of a step, gets `None`, because it may divide only its own CPUs.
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

/// Widens this process's mask to all the CPUs that the job has on this host, since an interactive shell is bound to the
/// CPUs of one task.
///
/// Returns false if the step's control group forbids that, so that only a new step can reach them.
pub fn reach_all_cpus(scheduler: &dyn Scheduler, allocation: &NativeAllocation) -> Result<bool> {
    let mut hosts = allocation.hosts.iter();
    let Some(this_host) = hosts.find(|slots| is_this_host(&slots.host)) else {
        return Ok(true);
    };
    if !is_interactive(scheduler) {
        return Ok(true);
    }
    let Some(shell) = scheduler.remote_shell(&this_host.host, &System) else {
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
    let Ok(cpus) = last_line.parse::<IdSet>() else {
        return Err(Error::system(reply.unreadable("it is no list of CPUs")));
    };
    if kernel::set_affinity(&cpus).is_err() {
        return Ok(false);
    }
    Ok(machine::inherited_cpus()? == cpus)
}
