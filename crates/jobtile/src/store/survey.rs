//! The states of many jobs at once, now or when they have ended.

use std::time::{Duration, Instant};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;

use super::stored::Stored;
use super::track::ask;
use super::{State, Status, Statuses, Store, sweep};
use crate::error::{Error, Result, Tell, say};
use crate::system::world::seconds;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// One query to each scheduler that has any of the jobs, and the failures of those that did not answer.
fn ask_all(jobs: &[&Stored]) -> (Vec<Status>, Vec<Diagnostic>) {
    let (mut statuses, mut failures): (Vec<Option<Status>>, _) =
        (jobs.iter().map(|job| job.ended()).collect(), Vec::new());
    for (_, name) in SchedulerName::ALL {
        let open = jobs
            .iter()
            .enumerate()
            .filter(|(position, job)| statuses[*position].is_none() && job.intent.scheduler == name);
        let (positions, own): (Vec<usize>, Vec<&Stored>) = open.unzip();
        let answers = if own.is_empty() { Ok(Vec::new()) } else { ask(name, &own) };
        let answers = answers.unwrap_or_else(|failure| {
            failures.push(failure);
            own.iter().map(|job| job.ended().unwrap_or_else(|| Status { stale: true, ..job.last_known() })).collect()
        });
        positions.into_iter().zip(answers).for_each(|(position, status)| statuses[position] = Some(status));
    }
    (statuses.into_iter().flatten().collect(), failures)
}

fn damaged(id: &str, error: &Error) -> Status {
    let (id, name, reason) = (id.into(), String::new(), Some(error.summary()));
    Status {
        id,
        native_id: None,
        name,
        state: State::Lost,
        reason,
        stale: false,
        exit_code: None,
        signal: None,
        members: Vec::new(),
    }
}

/// The states in the order given. Without `with_members`, a sweep that has ended costs no more than any other job.
fn survey(jobs: &[Result<Stored>], ids: &[String], with_members: bool) -> (Vec<Status>, Vec<Diagnostic>) {
    let is_open = |job: &&Stored| job.intent.members.is_some() && (with_members || job.ended().is_none());
    let members: Vec<Vec<Stored>> =
        jobs.iter().map(|job| job.as_ref().ok().filter(is_open).map(Stored::members).unwrap_or_default()).collect();
    let asked =
        jobs.iter().zip(&members).flat_map(|(job, members)| job.iter().filter(|_| members.is_empty()).chain(members));
    let (answers, failures) = ask_all(&asked.collect::<Vec<_>>());
    let mut answers = answers.into_iter();
    let statuses = jobs.iter().zip(ids).zip(&members).filter_map(|((job, id), members)| match job {
        Err(error) => Some(damaged(id, error)),
        Ok(_) if members.is_empty() => answers.next(),
        Ok(job) => {
            let members: Vec<Status> = answers.by_ref().take(members.len()).collect();
            let (summary, stale) = (sweep::summary(&members), members.iter().any(|member| member.stale));
            let status = job
                .ended()
                .unwrap_or_else(|| if summary.state.has_ended() { job.conclude(summary) } else { job.status(summary) });
            Some(Status { stale, members: if with_members { members } else { Vec::new() }, ..status })
        }
    });
    (statuses.collect(), failures)
}

fn as_warning(failure: Diagnostic) -> Diagnostic {
    Diagnostic { severity: jobtile_core::diagnostic::Severity::Warning, ..failure }
}

impl Store {
    fn open_all(&self, ids: &[String]) -> Result<Vec<Result<Stored>>> {
        ids.iter().map(|id| self.look_up(id)).collect()
    }

    /// The states of these jobs, or of all if none is named.
    pub fn status(&self, ids: &[String], tell: Tell<'_>) -> Result<Statuses> {
        let (ids, are_named) = if ids.is_empty() { (&self.all_ids()[..], false) } else { (ids, true) };
        let (statuses, failures) = survey(&self.open_all(ids)?, ids, are_named);
        say(tell, failures.into_iter().map(as_warning));
        Ok(Statuses(statuses))
    }

    /// Returns when all the jobs have ended. It gives up if the scheduler is silent for long.
    pub fn wait(&self, ids: &[String], tell: Tell<'_>) -> Result<Statuses> {
        self.wait_while(ids, tell, &mut || Ok(()))
    }

    pub(super) fn wait_while(
        &self,
        ids: &[String],
        tell: Tell<'_>,
        meanwhile: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Statuses> {
        let (jobs, start) = (self.open_all(ids)?, Instant::now());
        let (mut told, mut silent_since): (Vec<Option<Status>>, Option<Instant>) = (vec![None; ids.len()], None);
        loop {
            let (statuses, failures) = survey(&jobs, ids, true);
            for (status, told) in
                statuses.iter().zip(&mut told).filter(|(status, _)| !status.stale && !status.state.has_ended())
            {
                let is_news = told.as_ref().is_none_or(|old| {
                    old.state != status.state
                        || (status.state == State::Held || !status.members.is_empty()) && old.reason != status.reason
                });
                let reason = status.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
                let severity = if status.state == State::Held { Diagnostic::warning } else { Diagnostic::advice };
                say(tell, is_news.then(|| severity(format!("{} is {}{reason}", status.id, status.state))));
                *told = Some(status.clone());
            }
            if statuses.iter().all(|status| status.state.has_ended()) {
                return Ok(Statuses(statuses));
            }
            match (failures.into_iter().next(), silent_since) {
                (None, _) => silent_since = None,
                (Some(failure), None) => {
                    say(tell, [as_warning(failure).note("still waiting: the jobs go on, and write their own records")]);
                    silent_since = Some(Instant::now());
                }
                (Some(failure), Some(since)) if since.elapsed() > seconds("JOBTILE_OUTAGE", 300) => {
                    return Err(Error::system(
                        failure.note("the jobs are not lost; wait for them again when the scheduler is back"),
                    ));
                }
                _ => {}
            }
            // The jobs' own records cost the scheduler nothing, so they are looked at more often.
            let open: Vec<&Stored> = jobs
                .iter()
                .zip(&statuses)
                .filter(|(_, status)| !status.state.has_ended())
                .flat_map(|(job, _)| job)
                .collect();
            let is_local = open.iter().all(|job| job.intent.scheduler == SchedulerName::Local);
            let pause =
                if is_local { FIRST_PAUSE / 10 } else { (start.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE) };
            let next_query = Instant::now() + pause;
            while Instant::now() < next_query && !open.iter().all(|job| job.ended().is_some()) {
                meanwhile()?;
                std::thread::sleep(pause / 20);
            }
        }
    }
}
