//! Removes jobs that have ended.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::UNIX_EPOCH;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::launch::staging::JOURNAL_FILE;
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::records::events::{FinalState, Prelude, Record, now};
use jobtile_runtime::records::exit::{Cause, ExitRecord};
use jobtile_runtime::records::named_logs::NamedLogs;
use jobtile_runtime::transfer::pending;

use super::local::logs::recorded_logs;
use super::records::CachedRemoteStatus;
use super::stored::StoredJob;
use super::{Store, counter};
use crate::api::id::JobId;
use crate::api::status::Status;
use crate::remote::Rpc;

/// Removes the jobs with these ids, or all, that ended longer ago than `older_than`. Returns their ids.
pub fn remove_ended(
    store: &Store,
    ids: &[String],
    older_than: Option<&str>,
    tell: Tell<'_>,
) -> Result<Vec<String>> {
    let directory = &store.directory;
    let min_age = match older_than.map(str::parse::<Seconds>) {
        Some(Ok(age)) => Some(age),
        Some(Err(error)) => return Err(Error::bad_input(error.about("--older-than"))),
        None => None,
    };
    for id in ids {
        directory.whole_id(id)?;
    }
    let statuses = store.status(&[], tell)?;
    let awaited = awaited_jobs(store, &statuses);

    let mut due = Vec::new();
    let mut due_by_host: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for status in statuses.iter() {
        let id = &status.id;
        let is_named = ids.contains(id);
        if !is_named && !ids.is_empty() {
            continue;
        }
        if !status.state.has_ended() || status.stale || awaited.contains(id) {
            if is_named {
                let note = format!(
                    "{id} is kept, since it has not ended, its results are not fetched or another job waits for it"
                );
                emit(tell, [Diagnostic::advice(note)]);
            }
            continue;
        }
        let Ok(job) = directory.job(id) else {
            // A record that cannot be read has no age, and may be one that is being written just now.
            if is_named {
                due.push(id.clone());
            }
            continue;
        };
        if min_age.is_some_and(|age| ended_at(&job) + age.0 > now()) {
            continue;
        }
        match job.remote_host() {
            Some(host) if !job.is_a_copy() => {
                due_by_host.entry(host.into()).or_default().push(id.clone())
            }
            _ => due.push(id.clone()),
        }
    }
    for (host, ids) in due_by_host {
        let removed: Vec<String> = directory
            .connect(&host)?
            .call(&Rpc::Clean(ids), tell)
            .result()?;
        due.extend(removed);
    }

    if !due.is_empty() {
        counter::ensure_exists(&directory.home.0, directory.last_number())?;
    }
    for id in &due {
        if let Ok(job) = directory.job(id) {
            remove_belongings(&job)?;
        }
        remove_directory(&directory.path_of(directory.whole_id(id)?))?;
    }
    Ok(due)
}

/// The ids of the jobs whose records a job that still waits will read.
fn awaited_jobs(store: &Store, statuses: &[Status]) -> HashSet<String> {
    let mut awaited = HashSet::new();
    for status in statuses.iter().filter(|status| !status.state.has_ended()) {
        let Ok(job) = store.directory.job(&status.id) else {
            continue;
        };
        let Some(prelude) = job.get::<Prelude>() else {
            continue;
        };
        for dependency in prelude.dependencies {
            if let Some(id) = JobId::parse(&dependency.id) {
                awaited.insert(id.whole().to_string());
            }
        }
    }
    awaited
}

fn modified_at(path: &Path) -> Option<u64> {
    let moment = path.metadata().ok()?.modified().ok()?;
    Some(moment.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

/// When the record that holds the end of this job or member was written.
fn end_recorded_at(job: &StoredJob) -> Option<u64> {
    let work = &job.record.work;
    if job
        .get::<ExitRecord>()
        .is_some_and(|exit| exit.cause != Cause::Interrupted)
    {
        return modified_at(&work.join(ExitRecord::FILE));
    }
    modified_at(&work.join(FinalState::FILE))
        .or_else(|| modified_at(&job.directory.join(CachedRemoteStatus::FILE)))
}

/// When the job's end was recorded, in seconds since 1970. That is never before the end itself.
fn ended_at(job: &StoredJob) -> u64 {
    let last_member = job
        .members_with_files()
        .iter()
        .filter_map(end_recorded_at)
        .max();
    last_member
        .or_else(|| end_recorded_at(job))
        .unwrap_or_else(now)
}

/// Removes what the job has outside its directory in the store, unless that is another store's too.
fn remove_belongings(job: &StoredJob) -> Result<()> {
    let work = &job.record.work;
    let is_shared = work.ends_with(format!("{}-{}", job.id, job.record.token));
    let is_ours = *work == job.directory || (is_shared && !job.is_a_copy());
    if !is_ours {
        return Ok(());
    }
    for part in job.members_with_files().iter().chain([job]) {
        pending::remove_leftovers(&part.record.work.join(JOURNAL_FILE));
        let (Some(logs), Some(owners)) = (recorded_logs(part), NamedLogs::around(work)) else {
            continue;
        };
        for log in [logs.stdout, logs.stderr] {
            if !log.starts_with(work) {
                owners.forget(&log, &part.record.work);
            }
        }
    }
    if is_shared && work.is_dir() {
        remove_directory(work)?;
    }
    Ok(())
}

fn remove_directory(directory: &Path) -> Result<()> {
    std::fs::remove_dir_all(directory).context(|| format!("remove {}", directory.display()))
}
