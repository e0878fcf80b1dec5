//! The size of a run that states none, which follows from the allocation around it.

use crate::job::ResolvedJob;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_core::words::count;

use super::hosts::slots_per_core;
use super::surroundings::allocation;
use crate::error::Result;
use crate::message::{Tell, emit};
use crate::os::world::System;
use crate::records::manifest::RunContext;

/// A job that says nothing of its size gets the tasks of the allocation around it, as with the scheduler's own launcher.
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
        let slots: u64 = allocation
            .hosts
            .iter()
            .map(|host| u64::from(host.slots))
            .sum();
        if slots > 1 {
            let note = Diagnostic::advice(format!(
                "the job has {slots} slots, and one rank is started on one core"
            ));
            emit(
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
    let each = first.map_or(1, |nodes| slots_per_core(nodes, scheduler, &allocation));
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
    context.terms.follows_tasks = true;
    if size.tasks > 1 || size.slots > 1 {
        let ranks = count(size.tasks, "rank");
        emit(
            tell,
            [Diagnostic::advice(format!(
                "starting {ranks} of {width}, as the allocation was asked for"
            ))],
        );
    }
    job.with(|sized| *sized = draft).map(Some)
}
