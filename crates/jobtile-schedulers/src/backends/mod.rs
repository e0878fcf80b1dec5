//! Schedulers, each a module that turns values into commands and replies into values.

mod flux;
pub mod htcondor;
mod lsf;
mod pbs;
mod sge;
mod slurm;

use jobtile_core::cluster::SchedulerName;

use crate::traits::Scheduler;

/// Every scheduler that has a back end.
pub const ALL: [&dyn Scheduler; 7] = [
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
