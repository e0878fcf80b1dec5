//! Schedulers, each a module that turns values into commands and replies into values.

mod flux;
mod htcondor;
mod lsf;
mod pbs;
mod sge;
mod slurm;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::job::Launcher;

use crate::traits::Scheduler;

/// Every scheduler that has a back end, which is all but this machine.
pub const ALL: [&dyn Scheduler; SchedulerName::ALL.len() - 1] = [
    &slurm::Slurm,
    &sge::GridEngine,
    &pbs::Pbs::Pro,
    &pbs::Pbs::Torque,
    &lsf::Lsf,
    &flux::Flux,
    &htcondor::HtCondor,
];

/// Nothing for this machine.
pub fn named(name: SchedulerName) -> Option<&'static dyn Scheduler> {
    ALL.into_iter().find(|scheduler| scheduler.name() == name)
}

/// The scheduler that a launcher is a part of.
pub fn owner_of(launcher: Launcher) -> Option<&'static dyn Scheduler> {
    ALL.into_iter()
        .find(|scheduler| scheduler.capabilities().own_launcher == Some(launcher))
}
