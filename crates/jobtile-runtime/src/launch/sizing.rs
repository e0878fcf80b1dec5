//! Gives a run that states no size the size of the allocation around it.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_core::words::count;
use jobtile_schedulers::submission::NativeAllocation;

use super::hosts::slots_per_core;
use super::surroundings::allocation;
use crate::error::Result;
use crate::job::ResolvedJob;
use crate::message::{Tell, emit};
use crate::os::world::System;
use crate::records::manifest::RunContext;

/// Returns the job with one rank for each task of the allocation around it, as the scheduler's own launcher would
/// start. It is `None` if the job states a size, or if there are no tasks to follow.
pub fn sized_like_allocation(
    job: &ResolvedJob,
    context: &mut RunContext,
    tell: Tell<'_>,
) -> Result<Option<ResolvedJob>> {
    let mut draft = job.model.draft.clone();
    if context.is_local || draft.keys().iter().any(|path| path.key.is_size()) {
        return Ok(None);
    }
    let Some((scheduler, allocation)) = allocation(job.cluster.scheduler)? else {
        return Ok(None);
    };
    let Some(size) = scheduler.task_size(&allocation, &System) else {
        note_unused_slots(&allocation, tell);
        return Ok(None);
    };

    let first_host = allocation.hosts.first();
    let slots_per_core = match first_host.and_then(|slots| job.cluster.nodes_of(&slots.host)) {
        Some(nodes) => slots_per_core(nodes, scheduler, &allocation),
        None => 1,
    };
    draft.table.set(Key::Processes.name(), size.tasks);
    let rank_width = if size.slots.is_multiple_of(slots_per_core) {
        let cores = size.slots / slots_per_core;
        draft.table.set(Key::ThreadsPerProcess.name(), cores);
        count(cores, "core")
    } else {
        draft.table.set(Key::HwthreadsPerProcess.name(), size.slots);
        count(size.slots, "hwthread")
    };
    if size.gpus > 0 {
        draft.table.set(Key::GpusPerProcess.name(), size.gpus);
    }
    context.terms.follows_tasks = true;

    if size.tasks > 1 || size.slots > 1 {
        let ranks = count(size.tasks, "rank");
        let note = format!("starting {ranks} of {rank_width}, as the allocation was asked for");
        emit(tell, [Diagnostic::advice(note)]);
    }
    job.with(|sized| *sized = draft).map(Some)
}

/// Tells the user that only one of the allocation's slots will be used.
fn note_unused_slots(allocation: &NativeAllocation, tell: Tell<'_>) {
    let hosts = allocation.hosts.iter();
    let slots: u64 = hosts.map(|host| u64::from(host.slots)).sum();
    if slots > 1 {
        let note = Diagnostic::advice(format!(
            "the job has {slots} slots, and one rank is started on one core"
        ))
        .hint("slots do not say how they are to be divided, so give -n and -t");
        emit(tell, [note]);
    }
}
