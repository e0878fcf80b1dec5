//! Sends a job that has ended once more, from its stored manifest.

use std::collections::HashSet;
use std::path::PathBuf;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::files;
use jobtile_runtime::records::client_files::ClientFiles;
use jobtile_runtime::records::events::State;
use jobtile_runtime::records::manifest::{self, JobManifest, RunContext};

use super::identity::LocalCluster;
use super::submit;
use crate::api::id::JobId;
use crate::api::job::Job;
use crate::api::status::Status;
use crate::store::Store;
use crate::store::stored::StoredJob;

/// Submits `old` as a new job, with the changes in `set`. For a job that came through ssh, the client's files have been sent anew, and `directory`
/// takes the place of the one that the job was submitted from.
pub fn resubmit(
    store: &Store,
    old: &StoredJob,
    set: &[String],
    client_files: Option<ClientFiles>,
    directory: Option<PathBuf>,
    tell: Tell<'_>,
) -> Result<JobId> {
    LocalCluster::default().require_same_name(old)?;
    let statuses = store.status(&[old.id.to_string()], tell)?;
    let status = &statuses[0];
    if !status.state.has_ended() {
        return Err(refusal(old, "has not ended, and would run twice"));
    }

    let members = old.members();
    let parts: Vec<&StoredJob> = members.iter().chain([old]).collect();
    // One that has ended after its warning signal may only have saved its work.
    let mut warned = HashSet::new();
    for part in &parts {
        if part.exit().is_some_and(|exit| exit.was_warned) {
            warned.insert(part.id);
        }
    }
    let is_done = status.state == State::Succeeded && warned.is_empty();
    if is_done && set.is_empty() {
        return Err(refusal(
            old,
            "has succeeded, so there is nothing to send again",
        ));
    }

    let member_statuses = if old.task.is_some() {
        &statuses[..]
    } else {
        &status.members
    };
    let chosen = if member_statuses.is_empty() {
        None
    } else if is_done {
        let ids = member_statuses
            .iter()
            .filter_map(|member| JobId::parse(&member.id));
        Some(ids.filter_map(|id| id.member).collect())
    } else {
        Some(unfinished_members(member_statuses, &warned))
    };
    if old.record.user_script.is_some() && chosen.is_some() {
        return Err(refusal(
            old,
            "is a script's own array, of which only the whole can be sent; submit the script again",
        ));
    }

    let manifest: JobManifest = files::require(&old.root().join(manifest::FILE))?;
    let stored = Job::from_manifest(&manifest)?;
    let mut job = stored.changed(set)?;
    if !has_the_same_members(&stored, &job) {
        let error = Diagnostic::error(format!(
            "the members of {} keep their numbers, so the sweep's values cannot change",
            old.id.whole()
        ));
        return Err(Error::refused(
            error.hint("submit the job file again with the new values"),
        ));
    }
    // Once it has started, the jobs that it came after have done their part, and may have been cleaned away.
    if parts.iter().any(|part| part.has_started()) {
        job = job.with(|draft| {
            draft.table.remove(Key::After.name());
            draft.table.remove(Key::AfterAny.name());
        })?;
    }
    let mut unfinished = manifest.context.unfinished;
    for part in old.members_with_files().iter().chain([old]) {
        unfinished.load_from(&part.record.work);
    }
    let context = RunContext {
        directory: directory.unwrap_or(manifest.context.directory),
        client_files,
        is_sent_again: true,
        unfinished,
        ..RunContext::default()
    };
    submit::submit(store, &job, context, chosen, tell)
}

fn has_the_same_members(old: &Job, new: &Job) -> bool {
    let values = |job: &Job| {
        let mut sweep = job.model().sweep.clone()?;
        sweep.max_running = None;
        sweep.is_packed = false;
        Some(sweep)
    };
    values(old) == values(new)
}

fn refusal(job: &StoredJob, why: &str) -> Error {
    Error::refused(Diagnostic::error(format!("{} {why}", job.id)))
}

/// The indices of the members that did not succeed, or that had been warned.
fn unfinished_members(members: &[Status], warned: &HashSet<JobId>) -> Vec<u32> {
    let mut indices = Vec::new();
    for member in members {
        if let Some(id) = JobId::parse(&member.id)
            && (member.state != State::Succeeded || warned.contains(&id))
        {
            indices.extend(id.member);
        }
    }
    indices
}
