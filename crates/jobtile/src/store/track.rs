//! Works out jobs' states from their own records and from the scheduler. Only a job's own record proves a success.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler::{self, Observation, Phase, Scheduler};

use super::events::{Accepted, Cancelled, Seen, Started, Stored, Verdict, now};
use super::{State, Status, Statuses, Store, local};
use crate::error::{Error, Result, Tell, say};
use crate::run::ending::{Cause, Ending};
use crate::system::machine;
use crate::system::world::{System, seconds};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How long a job may be in neither the queue nor the accounts, with no record, before it is lost.
fn grace() -> u64 {
    seconds("JOBTILE_GRACE", 90).as_secs()
}

impl Verdict {
    fn of(state: State, reason: impl Into<Option<String>>) -> Self {
        Self { state, reason: reason.into(), exit_code: None, signal: None }
    }
}

impl From<Ending> for Verdict {
    fn from(Ending { cause, code, signal, reason }: Ending) -> Self {
        match cause {
            Cause::TimeLimit => Self::of(State::Timeout, reason),
            Cause::Dependency => Self::of(State::Cancelled, reason),
            Cause::Jobtile => Self::of(State::Failed, reason),
            Cause::Program | Cause::Interrupted => {
                let state = if code == 0 { State::Succeeded } else { State::Failed };
                Self { state, reason, exit_code: signal.is_none().then_some(code), signal }
            }
        }
    }
}

impl Stored {
    fn status(&self, Verdict { state, reason, exit_code, signal }: Verdict) -> Status {
        Status {
            id: self.id.clone(),
            native_id: self.native_id(),
            name: self.intent.name.clone(),
            state,
            reason,
            stale: false,
            exit_code,
            signal,
        }
    }

    /// The final state, if no scheduler is needed to tell it. A job that was stopped from outside cannot know why.
    pub(super) fn ended(&self) -> Option<Status> {
        let is_conclusive = |ending: &Ending| {
            ending.cause != Cause::Interrupted && !matches!(ending.signal, Some(libc::SIGTERM | libc::SIGKILL))
        };
        let own = self
            .get::<Ending>()
            .filter(is_conclusive)
            .filter(|ending| ending.code == 0 || self.get::<Cancelled>().is_none());
        own.map(Verdict::from).or_else(|| self.get()).map(|verdict| self.status(verdict))
    }

    fn last_known(&self) -> Status {
        let (state, reason) = match self.get::<Seen>() {
            Some(seen) => (seen.state, seen.reason),
            None if self.get::<Started>().is_some() => (State::Running, None),
            None => (if self.native_id().is_some() { State::Queued } else { State::Submitting }, None),
        };
        self.status(Verdict::of(state, reason))
    }

    /// A store that cannot be written still tells the state; it only has to ask again next time.
    fn conclude(&self, verdict: Verdict) -> Status {
        let _ = self.put(&verdict);
        self.status(verdict)
    }

    fn note(&self, seen: Seen) -> Status {
        if self.get().as_ref() != Some(&seen) {
            let _ = self.put(&seen);
        }
        self.status(Verdict::of(seen.state, seen.reason))
    }

    /// `word` is the scheduler's, if it has any.
    fn judge(&self, word: Option<Observation>) -> Status {
        let active = |state, reason| self.note(Seen { state, reason, missing_since: None });
        // The job may have ended while the scheduler was being asked.
        if let Some(status) = self.ended() {
            return status;
        }
        let (phase, reason) =
            (word.as_ref().map(|word| word.phase), word.as_ref().and_then(|word| word.reason.clone()));
        let verdict = match (phase, self.get::<Ending>()) {
            (Some(Phase::Held), _) if self.intent.has_dependencies && reason.is_none() => {
                return active(State::Queued, Some("waits for other jobs, or is held".into()));
            }
            (Some(Phase::Queued), _) => return active(State::Queued, reason),
            (Some(Phase::Held), _) => return active(State::Held, reason),
            (Some(Phase::Stuck), _) => {
                return active(
                    State::Held,
                    Some(format!("it will not start without help: {}", reason.unwrap_or_default())),
                );
            }
            (Some(Phase::Running), _) => return active(State::Running, None),
            (Some(Phase::Unknown), _) => return active(self.last_known().state, reason),
            _ if self.get::<Cancelled>().is_some() => Verdict::of(State::Cancelled, None),
            (Some(Phase::Cancelled), _) => Verdict::of(State::Cancelled, reason),
            (Some(Phase::TimedOut), _) => {
                Verdict::of(State::Timeout, reason.or(Some("the scheduler's time limit was reached".into())))
            }
            (_, Some(ending)) => Verdict { reason: reason.or(ending.reason.clone()), ..ending.into() },
            (Some(Phase::Failed), None) if self.get::<Started>().is_none() => {
                let hint = format!("it never started; do the nodes see {}?", self.intent.work.display());
                Verdict::of(State::Failed, Some(reason.map_or(hint.clone(), |reason| format!("{reason}: {hint}"))))
            }
            (Some(Phase::Failed), None) => {
                let (exit_code, signal) = word.map(|word| (word.exit_code, word.signal)).unwrap_or_default();
                Verdict {
                    state: State::Failed,
                    reason: reason.or(Some("it was ended from outside".into())),
                    exit_code,
                    signal,
                }
            }
            (Some(Phase::Succeeded) | None, None) => {
                let since = self.get::<Seen>().and_then(|seen| seen.missing_since).unwrap_or(now());
                if self.intent.scheduler != SchedulerName::Local && now() < since + grace() {
                    let reason = Some("it has left the queue; its record is awaited".into());
                    return self.note(Seen { state: self.last_known().state, reason, missing_since: Some(since) });
                }
                Verdict::of(State::Lost, Some("it is gone, and left no record of its end".into()))
            }
        };
        self.conclude(verdict)
    }

    /// Finds out by its token whether a job whose submission was cut short has reached the scheduler.
    pub(super) fn settle(&self, scheduler: &dyn Scheduler) -> std::result::Result<Option<String>, Diagnostic> {
        if let Some(native_id) = self.native_id() {
            return Ok(Some(native_id));
        }
        let found = scheduler.find(&self.intent.name, &self.intent.token, &System)?.or_else(|| self.native_id());
        Ok(found.inspect(|native_id| _ = self.put(&Accepted { native_id: native_id.clone() })))
    }

    fn unsent(&self) -> Status {
        if self.get::<Cancelled>().is_some() {
            self.conclude(Verdict::of(State::Cancelled, None))
        } else if now() < self.intent.created + grace() {
            self.status(Verdict::of(State::Submitting, Some("the scheduler does not have it yet".into())))
        } else {
            self.conclude(Verdict::of(
                State::Lost,
                Some("it never reached the scheduler, and will not run; submit it again".into()),
            ))
        }
    }
}

/// One query for all the jobs, and a second only for those that have left the queue with no record.
fn ask(name: SchedulerName, jobs: &[&Stored]) -> std::result::Result<Vec<Status>, Diagnostic> {
    if name == SchedulerName::Local {
        return Ok(jobs.iter().map(|job| on_this_machine(job)).collect());
    }
    let scheduler = scheduler::named(name)?;
    let ids: Vec<Option<String>> =
        jobs.iter().map(|job| job.settle(scheduler)).collect::<std::result::Result<_, _>>()?;
    let by_id = |words: Vec<Observation>| words.into_iter().map(|word| (word.id.clone(), word));
    let known: Vec<String> = ids.iter().flatten().cloned().collect();
    let mut words: HashMap<String, Observation> =
        if known.is_empty() { HashMap::new() } else { by_id(scheduler.listed(&known, &System)?).collect() };
    let is_unexplained = |job: &Stored, id: &String| {
        words.get(id).is_none_or(|word| word.phase == Phase::Failed)
            && job.ended().is_none()
            && job.get::<Cancelled>().is_none()
    };
    let gone: Vec<String> =
        jobs.iter().zip(&ids).filter_map(|(job, id)| id.clone().filter(|id| is_unexplained(job, id))).collect();
    if !gone.is_empty() {
        // Accounts lag, so they may still show as running a job that has left the queue.
        let is_final = |word: &Observation| {
            matches!(word.phase, Phase::Succeeded | Phase::Failed | Phase::TimedOut | Phase::Cancelled)
        };
        words.extend(by_id(scheduler.accounted(&gone, &System).unwrap_or_default()).filter(|(_, word)| is_final(word)));
    }
    Ok(jobs
        .iter()
        .zip(ids)
        .map(|(job, id)| id.map_or_else(|| job.unsent(), |id| job.judge(words.get(&id).cloned())))
        .collect())
}

fn on_this_machine(job: &Stored) -> Status {
    if job.intent.submit_host != machine::hostname() {
        return Status {
            stale: true,
            reason: Some(format!("it runs on {}", job.intent.submit_host)),
            ..job.last_known()
        };
    }
    let phase = if job.get::<Started>().is_some() { Phase::Running } else { Phase::Queued };
    match job.native_id() {
        None => job.unsent(),
        Some(id) => job.judge(local::is_alive(&job.intent.work).then_some(Observation {
            id,
            phase,
            reason: None,
            exit_code: None,
            signal: None,
        })),
    }
}

/// The states in the order given, and the failures of the schedulers that did not answer.
fn survey(jobs: &[Result<Stored>], ids: &[String]) -> (Vec<Status>, Vec<Diagnostic>) {
    let damaged = |id: &String, error: &Error| {
        let reason = Some(error.summary());
        Status {
            id: id.clone(),
            native_id: None,
            name: String::new(),
            state: State::Lost,
            reason,
            stale: false,
            exit_code: None,
            signal: None,
        }
    };
    let mut statuses: Vec<Option<Status>> = jobs
        .iter()
        .zip(ids)
        .map(|(job, id)| job.as_ref().map_or_else(|error| Some(damaged(id, error)), Stored::ended))
        .collect();
    let mut failures = Vec::new();
    for (_, name) in SchedulerName::ALL {
        let open = jobs.iter().enumerate().filter_map(|(position, job)| Some((position, job.as_ref().ok()?)));
        let (positions, own): (Vec<usize>, Vec<&Stored>) =
            open.filter(|(position, job)| statuses[*position].is_none() && job.intent.scheduler == name).unzip();
        let answers = if own.is_empty() { Ok(Vec::new()) } else { ask(name, &own) };
        let answers = answers.unwrap_or_else(|failure| {
            failures.push(failure);
            own.iter().map(|job| job.ended().unwrap_or_else(|| Status { stale: true, ..job.last_known() })).collect()
        });
        positions.into_iter().zip(answers).for_each(|(position, status)| statuses[position] = Some(status));
    }
    (statuses.into_iter().flatten().collect(), failures)
}

fn as_warning(failure: Diagnostic) -> Diagnostic {
    Diagnostic { severity: jobtile_core::diagnostic::Severity::Warning, ..failure }
}

impl Store {
    /// An id that does not exist is an error; a job whose record is damaged is only lost.
    fn open_all(&self, ids: &[String]) -> Result<Vec<Result<Stored>>> {
        ids.iter().map(|id| Ok(Stored::open(id, self.folder_of(id)?))).collect()
    }

    /// The states of these jobs, or of all if none is named.
    pub fn status(&self, ids: &[String], tell: Tell<'_>) -> Result<Statuses> {
        let ids = if ids.is_empty() { &self.all_ids() } else { ids };
        let (statuses, failures) = survey(&self.open_all(ids)?, ids);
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
            let (statuses, failures) = survey(&jobs, ids);
            for (status, told) in
                statuses.iter().zip(&mut told).filter(|(status, _)| !status.stale && !status.state.has_ended())
            {
                let is_news = told.as_ref().is_none_or(|old| {
                    old.state != status.state || status.state == State::Held && old.reason != status.reason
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
