//! The states of many jobs at once, now or when they have ended.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::command::Reply;
use serde::{Deserialize, Serialize};

use super::events::{Event, Intent};
use super::identity::{self, Here};
use super::index;
use super::stored::Stored;
use super::track::{ask, grace};
use super::{State, Status, Statuses, Store, sweep};
use crate::error::{Error, Result};
use crate::message::{Tell, say};
use crate::system::world::seconds;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What is worth a further cost.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Detail {
    members: bool,
    reasons: bool,
}

impl Detail {
    pub(super) const BRIEF: Self = Self {
        members: false,
        reasons: false,
    };
}

/// Gives its last known state to each job that is not sure to be on this cluster, so that nothing is concluded of it.
fn set_aside_foreign<'a>(
    jobs: impl Iterator<Item = (&'a &'a Stored, &'a mut Option<Status>)>,
    here: &Here,
    failures: &mut Vec<Diagnostic>,
) {
    let mut is_silent = false;
    for (job, status) in jobs {
        let last = || Status {
            stale: true,
            ..job.last_known()
        };
        if is_silent {
            *status = Some(last());
            continue;
        }
        match here.has(job) {
            Ok(true) => {}
            Ok(false) => {
                *status = Some(Status {
                    reason: Some(format!("it {}", identity::whereabouts(job))),
                    ..last()
                });
                let notice = identity::elsewhere(job);
                if failures.last() != Some(&notice) {
                    failures.push(notice);
                }
            }
            Err(failure) => {
                failures.push(failure);
                (*status, is_silent) = (Some(last()), true);
            }
        }
    }
}

/// One query to each scheduler that has any of the jobs, and the failures of those that did not answer.
fn ask_all(jobs: &[&Stored], detail: Detail, here: &Here) -> (Vec<Status>, Vec<Diagnostic>) {
    let (mut statuses, mut failures): (Vec<Option<Status>>, _) =
        (jobs.iter().map(|job| job.ended()).collect(), Vec::new());
    for (_, name) in SchedulerName::ALL {
        let open = jobs
            .iter()
            .zip(&mut statuses)
            .filter(|(job, status)| status.is_none() && job.intent.scheduler == name);
        set_aside_foreign(open, here, &mut failures);
        let open = jobs.iter().enumerate().filter(|(position, job)| {
            statuses[*position].is_none() && job.intent.scheduler == name
        });
        let (positions, own): (Vec<usize>, Vec<&Stored>) = open.unzip();
        let answers = if own.is_empty() {
            Ok(Vec::new())
        } else {
            ask(name, &own, detail.reasons)
        };
        let answers = answers.unwrap_or_else(|failure| {
            failures.push(failure);
            own.iter()
                .map(|job| {
                    job.ended().unwrap_or_else(|| Status {
                        stale: true,
                        ..job.last_known()
                    })
                })
                .collect()
        });
        positions
            .into_iter()
            .zip(answers)
            .for_each(|(position, status)| statuses[position] = Some(status));
    }
    (statuses.into_iter().flatten().collect(), failures)
}

/// The states in the order given. Without its members, a sweep that has ended costs no more than any other job.
pub(super) fn survey_here(
    jobs: &[&Stored],
    detail: Detail,
    here: &Here,
) -> (Vec<Status>, Vec<Diagnostic>) {
    let is_open =
        |job: &Stored| job.intent.members.is_some() && (detail.members || job.ended().is_none());
    let members: Vec<Vec<Stored>> = jobs
        .iter()
        .map(|job| {
            if is_open(job) {
                job.members()
            } else {
                Vec::new()
            }
        })
        .collect();
    let asked = jobs.iter().zip(&members).flat_map(|(job, members)| {
        members
            .is_empty()
            .then_some(*job)
            .into_iter()
            .chain(members)
    });
    let (answers, failures) = ask_all(&asked.collect::<Vec<_>>(), detail, here);
    let mut answers = answers.into_iter();
    let statuses = jobs.iter().zip(&members).filter_map(|(job, members)| {
        if members.is_empty() {
            return answers.next();
        }
        let members: Vec<Status> = answers.by_ref().take(members.len()).collect();
        let (summary, stale) = (
            sweep::summary(&members),
            members.iter().any(|member| member.stale),
        );
        let status = job.ended().unwrap_or_else(|| {
            if summary.state.has_ended() {
                job.conclude(summary)
            } else {
                job.status(summary)
            }
        });
        Some(Status {
            stale,
            members: if detail.members { members } else { Vec::new() },
            ..status
        })
    });
    (statuses.collect(), failures)
}

fn as_warning(failure: Diagnostic) -> Diagnostic {
    Diagnostic {
        severity: jobtile_core::diagnostic::Severity::Warning,
        ..failure
    }
}

impl Store {
    fn open_all(&self, ids: &[String]) -> Result<Vec<Result<Stored>>> {
        ids.iter().map(|id| self.look_up(id)).collect()
    }

    /// A folder with no record is that of a submission that is under way, or that was cut short.
    fn damaged(&self, id: &str, error: &Error) -> Status {
        let folder = self.jobs().join(id);
        let age = folder
            .metadata()
            .and_then(|about| about.modified())
            .map(|time| time.elapsed().unwrap_or_default());
        let is_under_way =
            !folder.join(Intent::FILE).exists() && age.is_ok_and(|age| age.as_secs() < grace());
        let (state, reason) = if is_under_way {
            (State::Submitting, None)
        } else {
            (State::Lost, Some(error.summary()))
        };
        let (native_id, name, exit_code, signal, members) = Default::default();
        Status {
            id: id.into(),
            native_id,
            name,
            state,
            reason,
            stale: false,
            exit_code,
            signal,
            members,
        }
    }

    fn survey(
        &self,
        jobs: &[Result<Stored>],
        ids: &[String],
        detail: Detail,
        here: &Here,
        tell: Tell<'_>,
    ) -> (Vec<Status>, Vec<Diagnostic>) {
        let (mut statuses, mut failures, mut by_host) =
            (BTreeMap::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (position, job) in jobs.iter().enumerate() {
            let far = job.as_ref().ok().and_then(|job| job.intent.far.as_ref());
            match job {
                Err(error) => _ = statuses.insert(position, self.damaged(&ids[position], error)),
                Ok(job)
                    if far.is_some_and(|far| far.members.is_none() || !detail.members)
                        && let Some(status) = job.ended() =>
                {
                    _ = statuses.insert(position, status)
                }
                Ok(job) => by_host
                    .entry(far.map(|far| &far.host))
                    .or_default()
                    .push((position, job)),
            }
        }
        for (host, own) in by_host {
            let (positions, own): (Vec<usize>, Vec<&Stored>) = own.into_iter().unzip();
            let (answers, failed) = host.map_or_else(
                || survey_here(&own, detail, here),
                |host| self.ask_afar(host, &own, detail, tell),
            );
            statuses.extend(positions.into_iter().zip(answers));
            failures.extend(failed);
        }
        (statuses.into_values().collect(), failures)
    }

    /// Nothing for an id that the store does not have.
    pub(crate) fn survey_those_here(
        &self,
        ids: &[String],
        detail: Detail,
    ) -> (Vec<Option<Status>>, Vec<Diagnostic>) {
        let (known, jobs): (Vec<String>, Vec<_>) = ids
            .iter()
            .filter_map(|id| Some((id.clone(), self.look_up(id).ok()?)))
            .unzip();
        let (statuses, failures) = self.survey(&jobs, &known, detail, &Here::default(), &|_| {});
        let mut statuses = statuses.into_iter().peekable();
        (
            ids.iter()
                .map(|id| statuses.next_if(|status| status.id == *id))
                .collect(),
            failures,
        )
    }

    /// The states of these jobs, or of all if none is named. A scheduler that does not answer leaves them stale; one whose
    /// answer cannot be read is an error.
    pub fn status(&self, ids: &[String], tell: Tell<'_>) -> Result<Statuses> {
        let (statuses, failures) = if ids.is_empty() {
            self.survey_all(tell)
        } else {
            self.survey(
                &self.open_all(ids)?,
                ids,
                Detail {
                    members: true,
                    reasons: true,
                },
                &Here::default(),
                tell,
            )
        };
        if let Some(failure) = failures
            .iter()
            .find(|failure| Reply::was_unreadable(failure))
        {
            return Err(Error::system(failure.clone()));
        }
        say(tell, failures.into_iter().map(as_warning));
        Ok(Statuses(statuses))
    }

    pub(super) fn survey_all(&self, tell: Tell<'_>) -> (Vec<Status>, Vec<Diagnostic>) {
        let (all, mut ended) = (self.all_ids(), index::load(&self.jobs()));
        let open = all
            .iter()
            .filter(|id| !ended.contains_key(*id))
            .filter_map(|id| Some((id.clone(), self.look_up(id).ok()?)));
        let (open, jobs): (Vec<String>, Vec<_>) = open.unzip();
        let (found, failures) = self.survey(
            &jobs,
            &open,
            Detail {
                members: false,
                reasons: true,
            },
            &Here::default(),
            tell,
        );
        ended.extend(open.into_iter().zip(found));
        let statuses: Vec<Status> = all.iter().filter_map(|id| ended.remove(id)).collect();
        index::update(&self.jobs(), &statuses, statuses.len() - jobs.len());
        (statuses, failures)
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
        let (jobs, here, start) = (self.open_all(ids)?, Here::default(), Instant::now());
        let (mut told, mut silent_since): (Vec<Option<Status>>, Option<Instant>) =
            (vec![None; ids.len()], None);
        loop {
            let (statuses, failures) = self.survey(
                &jobs,
                ids,
                Detail {
                    members: true,
                    reasons: false,
                },
                &here,
                tell,
            );
            for (status, told) in statuses
                .iter()
                .zip(&mut told)
                .filter(|(status, _)| !status.stale && !status.state.has_ended())
            {
                let is_news = told.as_ref().is_none_or(|old| {
                    old.state != status.state
                        || (status.state == State::Held || !status.members.is_empty())
                            && old.reason != status.reason
                });
                let reason = status
                    .reason
                    .as_ref()
                    .map_or(String::new(), |reason| format!(": {reason}"));
                let (news, ended) = (
                    format!("{} is {}{reason}", status.id, status.state),
                    status
                        .members
                        .iter()
                        .filter(|one| one.state.has_ended())
                        .count(),
                );
                let part = (!status.members.is_empty())
                    .then_some((ended as u64, status.members.len() as u64));
                say(
                    tell,
                    is_news.then(|| {
                        if status.state == State::Held {
                            Diagnostic::warning(news)
                        } else {
                            Diagnostic::progress(news, part)
                        }
                    }),
                );
                *told = Some(status.clone());
            }
            if statuses.iter().all(|status| status.state.has_ended()) {
                return Ok(Statuses(statuses));
            }
            match (failures.into_iter().next(), silent_since) {
                (None, _) => silent_since = None,
                (Some(failure), None) => {
                    say(
                        tell,
                        [as_warning(failure)
                            .note("still waiting: the jobs go on, and write their own records")],
                    );
                    silent_since = Some(Instant::now());
                }
                (Some(failure), Some(since))
                    if since.elapsed() > seconds("JOBTILE_OUTAGE", 300) =>
                {
                    return Err(Error::system(failure.note(
                        "the jobs are not lost; wait for them again where their scheduler answers",
                    )));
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
            let is_local = open.iter().all(|job| {
                job.intent.scheduler == SchedulerName::Local && job.intent.far.is_none()
            });
            let pause = if is_local {
                FIRST_PAUSE / 10
            } else {
                (start.elapsed() / 8).clamp(FIRST_PAUSE, LONGEST_PAUSE)
            };
            let next_query = Instant::now() + pause;
            while Instant::now() < next_query
                && (open.is_empty() || !open.iter().all(|job| job.ended().is_some()))
            {
                meanwhile()?;
                std::thread::sleep(pause / 20);
            }
        }
    }
}
