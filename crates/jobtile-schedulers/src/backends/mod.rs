//! The back ends, one module for each scheduler. Each implements the traits of [`crate::traits`], by
//! turning values into commands and replies into values.

mod flux;
mod htcondor;
mod lsf;
mod pbs;
mod sge;
mod slurm;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::job::Launcher;

use crate::traits::Scheduler;

/// The back ends of all schedulers. Only [`SchedulerName::Local`] has none.
pub const ALL: [&dyn Scheduler; SchedulerName::ALL.len() - 1] = [
    &slurm::Slurm,
    &sge::GridEngine,
    &pbs::Pbs::Pro,
    &pbs::Pbs::Torque,
    &lsf::Lsf,
    &flux::Flux,
    &htcondor::HtCondor,
];

/// Returns a scheduler's back end, or `None` for [`SchedulerName::Local`].
pub fn named(name: SchedulerName) -> Option<&'static dyn Scheduler> {
    ALL.into_iter().find(|scheduler| scheduler.name() == name)
}

/// Returns the scheduler that a launcher is a part of, such as Slurm for `srun`.
pub fn owner_of(launcher: Launcher) -> Option<&'static dyn Scheduler> {
    ALL.into_iter()
        .find(|scheduler| scheduler.capabilities().own_launcher == Some(launcher))
}
