//! The options that a job passes to Slurm as they are written.

use jobtile_core::cluster::SchedulerName;

use crate::request::RequestContext;

/// Returns the options that the job passes to Slurm as they are written.
pub(super) fn native_options(context: RequestContext<'_>) -> impl Iterator<Item = &String> {
    context
        .job
        .native(SchedulerName::Slurm)
        .into_iter()
        .flat_map(|native| &native.options)
}

/// Whether an option leaves a job one hwthread of each core. Returns `None` if the option is
/// about something else.
pub(super) fn uses_one_thread(directive: &str) -> Option<bool> {
    match directive.trim().split_once(['=', ' '])? {
        ("--hint", "nomultithread") => Some(true),
        ("--hint", "multithread") => Some(false),
        ("--threads-per-core", count) => Some(count.parse::<u32>().ok()? == 1),
        _ => None,
    }
}
