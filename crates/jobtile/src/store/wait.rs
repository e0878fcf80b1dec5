//! Waits for jobs to end, with queries that grow rarer as time passes.

use std::time::{Duration, Instant};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::kernel::own_cpu_time;
use jobtile_runtime::os::world::seconds;
use jobtile_runtime::records::events::State;

use super::Store;
use super::directory::Entry;
use super::poll::Poller;
use super::stored::StoredJob;
use crate::api::poll::{Detail, PollFailure};
use crate::api::status::{Status, Statuses};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A pause is at least so many times the CPU time of the look before it, so that waiting on a large sweep leaves the
/// cores to its members. Queries and the looks between them each take at most 2% of one.
const PAUSE_PER_COST: u32 = 50;

/// Returns the final states. `meanwhile` is called many times between two queries.
pub fn until_ended(
    store: &Store,
    ids: &[String],
    tell: Tell<'_>,
    meanwhile: &mut dyn FnMut() -> Result<()>,
) -> Result<Statuses> {
    let entries = store.directory.entries(ids)?;
    let poller = Poller::new(store);
    let start = Instant::now();
    let mut last_told: Vec<Option<Status>> = vec![None; ids.len()];
    let mut outage = Outage::default();
    let with_members = Detail {
        members: true,
        reasons: false,
    };
    // This store counts a sweep's members without listing them, but only their list comes through ssh.
    let is_remote = |entry: &Entry| matches!(entry, Entry::Job(job) if job.record.remote.is_some());
    let detail = if entries.iter().any(is_remote) {
        with_members
    } else {
        Detail::BRIEF
    };
    let is_sweep = |entry: &Entry| matches!(entry, Entry::Job(job) if job.record.members.is_some());
    loop {
        let before = own_cpu_time();
        let poll = poller.poll(&entries, detail, tell);
        let cost = own_cpu_time().saturating_sub(before);
        for (status, told) in poll.statuses.iter().zip(&mut last_told) {
            if status.stale || status.state.has_ended() {
                continue;
            }
            if is_news(status, told.as_ref()) {
                emit(tell, [progress(status)]);
            }
            *told = Some(status.clone());
        }
        if poll.statuses.iter().all(|status| status.state.has_ended()) {
            if !detail.members && entries.iter().any(is_sweep) {
                return Ok(Statuses(poller.poll(&entries, with_members, tell).statuses));
            }
            return Ok(Statuses(poll.statuses));
        }
        outage.follow(poll.failures.first(), tell)?;

        let mut active = Vec::new();
        for (entry, status) in entries.iter().zip(&poll.statuses) {
            if let Entry::Job(job) = entry
                && !status.state.has_ended()
            {
                active.push(job.as_ref());
            }
        }
        pause(&active, start.elapsed(), cost, meanwhile)?;
    }
}

/// A new reason counts only for a hold, and for a sweep, whose reason is the tally of its members.
fn is_news(status: &Status, told: Option<&Status>) -> bool {
    let Some(told) = told else { return true };
    let reason_counts = status.state == State::Held || members_ended(status).is_some();
    told.state != status.state || (reason_counts && told.reason != status.reason)
}

fn progress(status: &Status) -> Diagnostic {
    let mut news = format!("{} is {}", status.id, status.state);
    if let Some(reason) = &status.reason {
        news += &format!(": {reason}");
    }
    if status.state == State::Held {
        return Diagnostic::warning(news);
    }
    Diagnostic::progress(news, members_ended(status))
}

/// How many of a sweep's members have ended, and how many it has.
fn members_ended(status: &Status) -> Option<(u64, u64)> {
    if status.members.is_empty() {
        return status.progress;
    }
    let ended = status
        .members
        .iter()
        .filter(|member| member.state.has_ended());
    Some((ended.count() as u64, status.members.len() as u64))
}

/// For how long the queries have been failing.
#[derive(Default)]
struct Outage {
    since: Option<Instant>,
}

impl Outage {
    /// Warns of the first failure in a row, and gives up when they have gone on for too long.
    fn follow(&mut self, failure: Option<&PollFailure>, tell: Tell<'_>) -> Result<()> {
        let Some(failure) = failure else {
            self.since = None;
            return Ok(());
        };
        let Some(since) = self.since else {
            let note = "still waiting: the jobs go on, and write their own records";
            emit(tell, [failure.as_warning().note(note)]);
            self.since = Some(Instant::now());
            return Ok(());
        };
        if since.elapsed() > seconds("JOBTILE_OUTAGE", 300) {
            let note = "the jobs are not lost; wait for them again where their scheduler answers";
            return Err(Error::system(failure.error.clone().note(note)));
        }
        Ok(())
    }
}

/// Sleeps until the next query is due. The jobs' own records cost the scheduler nothing, so they are looked at more often.
fn pause(
    active: &[&StoredJob],
    waited: Duration,
    cost_of_query: Duration,
    meanwhile: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    let are_local = active
        .iter()
        .all(|job| job.record.scheduler == SchedulerName::Local && job.record.remote.is_none());
    let pause = if are_local {
        FIRST_PAUSE / 10
    } else {
        (waited / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE)
    };
    let next_query = Instant::now() + pause.max(cost_of_query * PAUSE_PER_COST);
    while Instant::now() < next_query {
        let before = own_cpu_time();
        if !active.is_empty() && active.iter().all(|job| job.is_over()) {
            break;
        }
        meanwhile()?;
        let cost = own_cpu_time().saturating_sub(before);
        std::thread::sleep((pause / 20).max(cost * PAUSE_PER_COST).min(LONGEST_PAUSE));
    }
    Ok(())
}
