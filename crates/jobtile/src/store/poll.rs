//! The states of many jobs at once, wherever they are kept.

use std::collections::BTreeMap;

use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::records::events::{Record, State, grace};

use super::directory::Entry;
use super::local::LocalStore;
use super::records::SubmitRecord;
use super::stored::StoredJob;
use super::{JobStore, Store, index};
use crate::api::id::JobId;
use crate::api::poll::{Detail, Poll, PollFailure};
use crate::api::status::Status;

/// Asks for the states of jobs, and remembers between its queries which cluster is here.
pub struct Poller<'a> {
    store: &'a Store,
    local: LocalStore<'a>,
}

impl<'a> Poller<'a> {
    /// A poller that has asked nothing yet.
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            local: LocalStore::new(store),
        }
    }

    /// One status for each entry, in their order, with one call to each host that keeps any of them.
    pub fn poll(&self, entries: &[Entry], detail: Detail, tell: Tell<'_>) -> Poll {
        let mut statuses = BTreeMap::new();
        let mut by_host: BTreeMap<Option<&str>, Vec<(usize, &StoredJob)>> = BTreeMap::new();
        for (position, entry) in entries.iter().enumerate() {
            match entry {
                Entry::Damaged { id, error } => {
                    statuses.insert(position, self.damaged(*id, error));
                }
                Entry::Job(job) => match cached_end(job, detail) {
                    Some(status) => {
                        statuses.insert(position, status);
                    }
                    None => by_host
                        .entry(job.remote_host())
                        .or_default()
                        .push((position, job)),
                },
            }
        }

        let mut failures = Vec::new();
        for (host, group) in by_host {
            let (positions, jobs): (Vec<usize>, Vec<&StoredJob>) = group.into_iter().unzip();
            let poll = match host {
                Some(_) => self.store.side(host).poll(&jobs, detail, tell),
                None => self.local.poll(&jobs, detail, tell),
            };
            statuses.extend(positions.into_iter().zip(poll.statuses));
            failures.extend(poll.failures);
        }
        Poll {
            statuses: statuses.into_values().collect(),
            failures,
        }
    }

    /// A directory with no record is that of a submission that is under way, or that was cut short.
    fn damaged(&self, id: JobId, error: &Error) -> Status {
        let directory = self.store.directory.path_of(id);
        let modified = directory
            .metadata()
            .and_then(|metadata| metadata.modified());
        let is_fresh =
            modified.is_ok_and(|time| time.elapsed().unwrap_or_default().as_secs() < grace());
        let (state, reason) = if is_fresh && !directory.join(SubmitRecord::FILE).exists() {
            (State::Submitting, None)
        } else {
            (State::Lost, Some(error.summary()))
        };
        Status {
            reason,
            ..Status::new(id.to_string(), String::new(), state)
        }
    }
}

/// The end of a remote job, if it is known here and no members are wanted with it.
fn cached_end(job: &StoredJob, detail: Detail) -> Option<Status> {
    let remote = job.record.remote.as_ref()?;
    if remote.members.is_some() && detail.members {
        return None;
    }
    job.ended()
}

/// The states of all the store's jobs. Those that the index has as ended are not opened.
pub fn all(store: &Store, tell: Tell<'_>) -> Poll {
    let directory = &store.directory;
    let ids = directory.all_ids();
    let mut known = index::load(&directory.jobs());
    let mut entries = Vec::new();
    for id in &ids {
        if !known.contains_key(&id.to_string()) && directory.has(*id) {
            entries.push(directory.open(*id));
        }
    }

    let poll = Poller::new(store).poll(
        &entries,
        Detail {
            members: false,
            reasons: true,
        },
        tell,
    );
    for (entry, status) in entries.iter().zip(poll.statuses) {
        known.insert(entry.id().to_string(), status);
    }
    let statuses: Vec<Status> = ids
        .iter()
        .filter_map(|id| known.remove(&id.to_string()))
        .collect();
    index::update(&directory.jobs(), &statuses, statuses.len() - entries.len());
    Poll {
        statuses,
        failures: poll.failures,
    }
}

/// The state of each job, or the error that concerns it alone.
pub fn each(store: &Store, ids: &[String], tell: Tell<'_>) -> Vec<Result<Status>> {
    let mut results = BTreeMap::new();
    let mut positions = Vec::new();
    let mut entries = Vec::new();
    for (position, id) in ids.iter().enumerate() {
        match store.directory.entry(id) {
            Ok(entry) => {
                positions.push(position);
                entries.push(entry);
            }
            Err(error) => {
                results.insert(position, Err(error));
            }
        }
    }

    let poll = Poller::new(store).poll(&entries, Detail::FULL, tell);
    let (fatal, passing): (Vec<_>, Vec<_>) =
        poll.failures.into_iter().partition(PollFailure::is_fatal);
    emit(tell, passing.iter().map(PollFailure::as_warning));
    for ((position, entry), status) in positions.into_iter().zip(&entries).zip(poll.statuses) {
        let result = match fatal
            .iter()
            .find(|failure| failure.jobs.contains(&entry.id().whole()))
        {
            Some(failure) if status.stale => Err(Error::system(failure.error.clone())),
            _ => Ok(status),
        };
        results.insert(position, result);
    }
    results.into_values().collect()
}
