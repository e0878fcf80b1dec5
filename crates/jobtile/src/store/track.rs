//! Works out jobs' states from their own records and from the scheduler. Only a job's own record proves a success.

use std::collections::HashMap;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler::{self, Observation, Phase};

use super::environment::Environment;
use super::events::{Credentials, Seen, Started, Verdict, now};
use super::stored::Stored;
use super::{State, Status, local};
use crate::run::ending::{Cause, Ending};
use crate::system::machine;
use crate::system::world::{System, seconds};

/// Each costs the scheduler a page of text.
const MOST_REASONS: usize = 200;

/// How long a job may be in neither the queue nor the accounts, with no record, before it is lost.
pub fn grace() -> u64 {
    seconds("JOBTILE_GRACE", 90).as_secs()
}

impl Verdict {
    pub(super) fn of(state: State, reason: impl Into<Option<String>>) -> Self {
        Self {
            state,
            reason: reason.into(),
            exit_code: None,
            signal: None,
        }
    }

    fn with_remarks(self, remarks: Vec<String>) -> Self {
        let all: Vec<String> = self.reason.into_iter().chain(remarks).collect();
        Self {
            reason: (!all.is_empty()).then(|| all.join("; ")),
            ..self
        }
    }
}

impl From<Ending> for Verdict {
    fn from(
        Ending {
            cause,
            code,
            signal,
            reason,
            ..
        }: Ending,
    ) -> Self {
        match cause {
            Cause::TimeLimit => Self::of(State::Timeout, reason),
            Cause::Dependency => Self::of(State::Cancelled, reason),
            Cause::Jobtile => Self::of(State::Failed, reason),
            // It may have saved its work and left, which is not to have finished it.
            Cause::Interrupted if code == 0 => Self::of(
                State::Cancelled,
                Some("it was told to end from outside, and did".into()),
            ),
            Cause::Program | Cause::Interrupted => {
                let state = if code == 0 {
                    State::Succeeded
                } else {
                    State::Failed
                };
                Self {
                    state,
                    reason,
                    exit_code: signal.is_none().then_some(code),
                    signal,
                }
            }
        }
    }
}

impl Stored {
    pub(super) fn status(
        &self,
        Verdict {
            state,
            reason,
            exit_code,
            signal,
        }: Verdict,
    ) -> Status {
        Status {
            id: self.id.clone(),
            native_id: self.native_id(),
            name: self.intent.name.clone(),
            state,
            reason,
            stale: false,
            exit_code,
            signal,
            members: Vec::new(),
        }
    }

    /// The final state, if no scheduler is needed to tell it. A job that was stopped from outside cannot know why.
    pub(super) fn ended(&self) -> Option<Status> {
        if self.intent.far.is_some() {
            return self.heard().filter(|status| status.state.has_ended());
        }
        let is_conclusive = |ending: &Ending| {
            ending.cause != Cause::Interrupted
                && !matches!(ending.signal, Some(libc::SIGTERM | libc::SIGKILL))
        };
        let own = self
            .get::<Ending>()
            .filter(is_conclusive)
            .filter(|ending| ending.code == 0 || !self.is_cancelled());
        // A sweep is concluded only when all its members have ended, and only cancelled ones leave no record.
        let with_the_sweep = || {
            self.task
                .as_ref()?
                .0
                .get::<Verdict>()
                .map(|_| Verdict::of(State::Cancelled, None))
        };
        let own = own.map(|ending| Verdict::from(ending.clone()).with_remarks(ending.remarks));
        own.or_else(|| self.get())
            .or_else(with_the_sweep)
            .map(|verdict| self.status(verdict))
    }

    pub(super) fn last_known(&self) -> Status {
        let (state, reason) = match self.get::<Seen>() {
            Some(seen) => (seen.state, seen.reason),
            None if self.get::<Started>().is_some() => (State::Running, None),
            None => (
                if self.native_id().is_some() {
                    State::Queued
                } else {
                    State::Submitting
                },
                None,
            ),
        };
        self.status(Verdict::of(state, reason))
    }

    /// A store that cannot be written still tells the state; it only has to ask again next time.
    pub(super) fn conclude(&self, verdict: Verdict) -> Status {
        if self.task.is_none() {
            self.retract::<Credentials>();
            self.retract::<Environment>();
        }
        if !self
            .task
            .as_ref()
            .is_some_and(|(array, _)| verdict.state == State::Cancelled && array.is_cancelled())
        {
            let _ = self.put(&verdict);
        }
        self.status(verdict)
    }

    fn note(&self, seen: Seen) -> Status {
        // Thousands of members may be waiting, and that they are is what would be assumed anyway.
        let is_assumed = self.task.is_some()
            && seen.missing_since.is_none()
            && matches!(seen.state, State::Queued | State::Held);
        if self
            .get::<Seen>()
            .map_or(!is_assumed, |earlier| earlier != seen)
        {
            let _ = self.put(&seen);
        }
        self.status(Verdict::of(seen.state, seen.reason))
    }

    /// `word` is the scheduler's, if it has any.
    fn judge(&self, word: Option<Observation>) -> Status {
        let active = |state, reason| {
            self.note(Seen {
                state,
                reason,
                missing_since: None,
            })
        };
        // The job may have ended while the scheduler was being asked.
        if let Some(status) = self.ended() {
            return status;
        }
        let (phase, reason) = (
            word.as_ref().map(|word| word.phase),
            word.as_ref().and_then(|word| word.reason.clone()),
        );
        // Any other failure of a job that has not been seen to start means that its files are late.
        let could_not_start = word
            .as_ref()
            .is_some_and(|word| matches!(word.exit_code, None | Some(1 | 2 | 125..=127)));
        let is_explained =
            phase == Some(Phase::Failed) && (could_not_start || self.get::<Started>().is_some());
        let verdict = match (phase, self.get::<Ending>()) {
            (Some(Phase::Held), _) if self.intent.has_dependencies && reason.is_none() => {
                return active(
                    State::Queued,
                    Some("waits for other jobs, or is held".into()),
                );
            }
            (Some(Phase::Queued), _) => return active(State::Queued, reason),
            (Some(Phase::Held), _) => return active(State::Held, reason),
            (Some(Phase::Stuck), _) => {
                return active(
                    State::Held,
                    Some(format!(
                        "it will not start without help: {}",
                        reason.unwrap_or_default()
                    )),
                );
            }
            (Some(Phase::Running), _) => return active(State::Running, None),
            (Some(Phase::Unknown), _) => return active(self.last_known().state, reason),
            _ if self.is_cancelled() => Verdict::of(State::Cancelled, None),
            (Some(Phase::Cancelled), _) => Verdict::of(State::Cancelled, reason),
            (Some(Phase::TimedOut), _) => Verdict::of(
                State::Timeout,
                reason.or(Some("the scheduler's time limit was reached".into())),
            ),
            _ if let Some(verdict) = self.verdict_by_scheduler(word.as_ref()) => {
                // Only the accounts have the exit code, and they lag.
                let lacks_code = verdict.exit_code.or(verdict.signal).is_none();
                if let Some(status) = lacks_code.then(|| self.within_grace(false)).flatten() {
                    return status;
                }
                verdict
            }
            // A site may start it again under the same id.
            (_, ending)
                if (self.intent.requeue || ending.is_none() && !is_explained)
                    && let Some(status) = self.within_grace(phase.is_none()) =>
            {
                return status;
            }
            (_, Some(ending)) => Verdict {
                reason: reason.or(ending.reason.clone()),
                ..ending.into()
            },
            (Some(Phase::Failed), None) if self.get::<Started>().is_none() => {
                let hint = format!(
                    "it never started; if the nodes do not see {}, set `shared_directory` in the cluster file",
                    self.intent.work.display()
                );
                Verdict::of(
                    State::Failed,
                    Some(reason.map_or(hint.clone(), |reason| format!("{reason}: {hint}"))),
                )
            }
            (Some(Phase::Failed), None) => {
                let (exit_code, signal) = word
                    .map(|word| (word.exit_code, word.signal))
                    .unwrap_or_default();
                Verdict {
                    state: State::Failed,
                    reason: reason.or(Some("it was ended from outside".into())),
                    exit_code,
                    signal,
                }
            }
            (Some(Phase::Succeeded) | None, None) => {
                let damage = self.damage::<Ending>().map(|error| error.summary());
                Verdict::of(
                    State::Lost,
                    damage.or(Some("it is gone, and left no record of its end".into())),
                )
            }
        };
        self.conclude(
            verdict.with_remarks(
                self.get::<Ending>()
                    .map(|ending| ending.remarks)
                    .unwrap_or_default(),
            ),
        )
    }

    /// The last known state, for as long as a record may be late or the job may come back.
    fn within_grace(&self, stale: bool) -> Option<Status> {
        let since = self
            .get::<Seen>()
            .and_then(|seen| seen.missing_since)
            .unwrap_or(now());
        (self.intent.scheduler != SchedulerName::Local && now() < since + grace()).then(|| {
            let reason = Some("it has left the queue; its record is awaited".into());
            Status {
                stale,
                ..self.note(Seen {
                    state: self.last_known().state,
                    reason,
                    missing_since: Some(since),
                })
            }
        })
    }

    fn unsent(&self) -> Status {
        if self.is_cancelled() {
            self.conclude(Verdict::of(State::Cancelled, None))
        } else if now() < self.intent.created + grace() {
            self.status(Verdict::of(
                State::Submitting,
                Some("the scheduler does not have it yet".into()),
            ))
        } else {
            self.conclude(Verdict::of(
                State::Lost,
                Some("it never reached the scheduler, and will not run; submit it again".into()),
            ))
        }
    }
}

/// One query for all the jobs, and a second only for those that have left the queue with no record.
pub fn ask(
    name: SchedulerName,
    jobs: &[&Stored],
    with_reasons: bool,
) -> std::result::Result<Vec<Status>, Diagnostic> {
    let Some(scheduler) = scheduler::named(name) else {
        return Ok(jobs.iter().map(|job| on_this_machine(job)).collect());
    };
    let ids: Vec<Option<String>> = jobs
        .iter()
        .map(|job| job.settle(scheduler))
        .collect::<std::result::Result<_, _>>()?;
    let by_id = |words: Vec<Observation>| words.into_iter().map(|word| (word.id.clone(), word));
    let known: Vec<String> = ids.iter().flatten().cloned().collect();
    let mut words: HashMap<String, Observation> = if known.is_empty() {
        HashMap::new()
    } else {
        by_id(scheduler.listed(&known, &System)?).collect()
    };
    let is_unexplained = |job: &Stored, id: &String| {
        words.get(id).is_none_or(|word| word.phase == Phase::Failed)
            && job.ended().is_none()
            && !job.is_cancelled()
    };
    let gone: Vec<String> = jobs
        .iter()
        .zip(&ids)
        .filter_map(|(job, id)| id.clone().filter(|id| is_unexplained(job, id)))
        .collect();
    if !gone.is_empty() {
        // Accounts lag, so they may still show as running a job that has left the queue.
        words.extend(
            by_id(scheduler.accounted(&gone, &System).unwrap_or_default())
                .filter(|(_, word)| word.phase.has_ended()),
        );
    }
    let waiting = words
        .values()
        .filter(|word| with_reasons && word.phase == Phase::Queued && word.reason.is_none());
    let waiting: Vec<String> = waiting
        .take(MOST_REASONS)
        .map(|word| word.id.clone())
        .collect();
    for (id, reason) in if waiting.is_empty() {
        Vec::new()
    } else {
        scheduler.reasons(&waiting, &System)
    } {
        words
            .entry(id)
            .and_modify(|word| word.reason = Some(reason));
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
    if job.task.is_some()
        && (job.get::<Ending>().is_some() || job.is_cancelled() && job.get::<Started>().is_none())
    {
        return job.judge(None);
    }
    let phase = if job.get::<Started>().is_some() {
        Phase::Running
    } else {
        Phase::Queued
    };
    match job.native_id() {
        None => job.unsent(),
        Some(id) => job.judge(local::is_alive(job.root()).then_some(Observation {
            id,
            phase,
            reason: None,
            exit_code: None,
            signal: None,
        })),
    }
}
