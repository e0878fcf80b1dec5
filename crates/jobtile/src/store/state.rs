//! The state machine of a job, as pure functions of its records and of what its scheduler says.
//!
//! Only a job's own exit record proves a success. The exception is a user's script that was sent as it stands, for which
//! the scheduler's word counts first. Nothing here reads a file or the clock: the caller gathers the [`Evidence`] and stores the [`Decision`].

use std::path::PathBuf;

use jobtile_runtime::records::events::{FinalState, State};
use jobtile_runtime::records::exit::{Cause, ExitRecord};
use jobtile_schedulers::submission::{Observation, Phase};

use super::records::LastObservation;

/// What is known of a job apart from its scheduler's word.
#[derive(Clone, Debug)]
pub struct Evidence {
    /// It is a user's script that was sent as it stands.
    pub is_user_script: bool,
    /// The scheduler may start it again under the same id.
    pub may_requeue: bool,
    /// `jobtile cancel` has been called for it.
    pub is_cancelled: bool,
    /// It was to wait for other jobs.
    pub has_dependencies: bool,
    /// It has written that it started.
    pub has_started: bool,
    /// Its own record of its end.
    pub exit: Option<ExitRecord>,
    /// Why that record cannot be read, if it is there.
    pub exit_damage: Option<String>,
    /// The state that it was last known to have.
    pub last_state: State,
    /// When it was first found to have left the queue, in seconds since 1970.
    pub missing_since: Option<u64>,
    /// The present, in seconds since 1970.
    pub now: u64,
    /// For how many seconds a record may be late. It is `None` where no network file system lies between.
    pub grace: Option<u64>,
    /// The job's directory that the nodes must see.
    pub work: PathBuf,
}

/// What follows for a job.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// It has not ended, or its end is not known yet. `stale` says that the scheduler has no word of it.
    Active {
        observation: LastObservation,
        stale: bool,
    },
    /// It has ended for good.
    Ended(FinalState),
}

fn active(state: State, reason: Option<String>) -> Decision {
    Decision::Active {
        observation: LastObservation {
            state,
            reason,
            missing_since: None,
        },
        stale: false,
    }
}

/// The final state, if the job's own record is enough to tell it. A job that was stopped from outside cannot know why.
pub fn from_exit(exit: ExitRecord, is_cancelled: bool) -> Option<FinalState> {
    let was_stopped = exit.cause == Cause::Interrupted
        || matches!(exit.signal, Some(libc::SIGTERM | libc::SIGKILL));
    if was_stopped || (exit.code != 0 && is_cancelled) {
        return None;
    }
    let remarks = exit.remarks.clone();
    Some(FinalState::from(exit).with_remarks(remarks))
}

/// The state of a job that the scheduler lists as waiting or running. No record is needed for it, which matters for a
/// sweep of thousands. For any other job, see [`from_evidence`].
pub fn from_queue(observation: &Observation, has_dependencies: bool) -> Option<Decision> {
    let reason = observation.reason.clone();
    match observation.phase {
        Phase::Queued => Some(active(State::Queued, reason)),
        Phase::Held if has_dependencies && reason.is_none() => Some(active(
            State::Queued,
            Some("waits for other jobs, or is held".into()),
        )),
        Phase::Held => Some(active(State::Held, reason)),
        Phase::Stuck => {
            let reason = format!(
                "it will not start without help: {}",
                reason.unwrap_or_default()
            );
            Some(active(State::Held, Some(reason)))
        }
        Phase::Running => Some(active(State::Running, None)),
        Phase::Unknown
        | Phase::Unsatisfiable
        | Phase::Cancelled
        | Phase::TimedOut
        | Phase::Succeeded
        | Phase::Failed => None,
    }
}

/// The state of a job for which neither [`from_exit`] nor [`from_queue`] has an answer. `observation` is `None` if the
/// scheduler does not know the job.
pub fn from_evidence(observation: Option<&Observation>, evidence: &Evidence) -> Decision {
    if let Some(observation) = observation
        && observation.phase == Phase::Unknown
    {
        return active(evidence.last_state, observation.reason.clone());
    }

    let end = if let Some(end) = stopped(observation, evidence) {
        end
    } else if let Some(end) = end_of_user_script(observation, evidence) {
        // Only the accounts have the exit code, and they lag.
        let lacks_code = end.exit_code.is_none() && end.signal.is_none();
        if lacks_code && let Some(decision) = within_grace(evidence, false) {
            return decision;
        }
        end
    } else {
        let may_be_late = evidence.exit.is_none() && !is_explained_failure(observation, evidence);
        if (evidence.may_requeue || may_be_late)
            && let Some(decision) = within_grace(evidence, observation.is_none())
        {
            return decision;
        }
        end_from_records(observation, evidence)
    };

    match &evidence.exit {
        Some(exit) => Decision::Ended(end.with_remarks(exit.remarks.clone())),
        None => Decision::Ended(end),
    }
}

/// The end of a job that was cancelled, that reached the scheduler's time limit, or that the scheduler gave up.
fn stopped(observation: Option<&Observation>, evidence: &Evidence) -> Option<FinalState> {
    if evidence.is_cancelled {
        return Some(FinalState::of(State::Cancelled, None));
    }
    let reason = observation?.reason.clone();
    match observation?.phase {
        Phase::Cancelled => Some(FinalState::of(State::Cancelled, reason)),
        Phase::Unsatisfiable => Some(FinalState::of(State::Failed, reason)),
        Phase::TimedOut => {
            let reason = reason.unwrap_or_else(|| "the scheduler's time limit was reached".into());
            Some(FinalState::of(State::Timeout, reason))
        }
        _ => None,
    }
}

/// The end of a user's script, if the scheduler still knows it.
fn end_of_user_script(
    observation: Option<&Observation>,
    evidence: &Evidence,
) -> Option<FinalState> {
    if !evidence.is_user_script {
        return None;
    }
    let observation = observation?;
    match observation.phase {
        Phase::Succeeded => Some(FinalState {
            exit_code: Some(0),
            ..FinalState::of(State::Succeeded, None)
        }),
        Phase::Failed => Some(failure(observation, observation.reason.clone())),
        _ => None,
    }
}

fn failure(observation: &Observation, reason: Option<String>) -> FinalState {
    FinalState {
        state: State::Failed,
        reason,
        exit_code: observation.exit_code,
        signal: observation.signal,
    }
}

/// Whether the scheduler reports a failure that accounts for a missing exit record: the job was killed after its start,
/// or it could not start. Any other failure of a job that has not been seen to start means that its files are late.
fn is_explained_failure(observation: Option<&Observation>, evidence: &Evidence) -> bool {
    let Some(observation) = observation else {
        return false;
    };
    let could_not_start = matches!(observation.exit_code, None | Some(1 | 2 | 125..=127));
    observation.phase == Phase::Failed && (could_not_start || evidence.has_started)
}

/// Keeps the last known state for as long as a record may be late, or the job may come back.
fn within_grace(evidence: &Evidence, stale: bool) -> Option<Decision> {
    let since = evidence.missing_since.unwrap_or(evidence.now);
    if evidence.now >= since + evidence.grace? {
        return None;
    }
    let observation = LastObservation {
        state: evidence.last_state,
        reason: Some("it has left the queue; its record is awaited".into()),
        missing_since: Some(since),
    };
    Some(Decision::Active { observation, stale })
}

/// The end of a job of which no more will be heard.
fn end_from_records(observation: Option<&Observation>, evidence: &Evidence) -> FinalState {
    let reason = observation.and_then(|observation| observation.reason.clone());
    if let Some(exit) = &evidence.exit {
        let end = FinalState::from(exit.clone());
        return FinalState {
            reason: reason.or(exit.reason.clone()).or(end.reason.clone()),
            ..end
        };
    }
    let Some(observation) = observation.filter(|observation| observation.phase == Phase::Failed)
    else {
        let damage = evidence.exit_damage.as_deref();
        let reason = damage.unwrap_or(if evidence.has_dependencies && !evidence.has_started {
            "it is gone without having started, perhaps deleted along with a job that it came after"
        } else {
            "it is gone, and left no record of its end"
        });
        return FinalState::of(State::Lost, reason.to_owned());
    };
    if evidence.has_started {
        return failure(
            observation,
            reason.or(Some("it was ended from outside".into())),
        );
    }
    let hint = format!(
        "it never started; if the nodes do not see {}, set `shared_directory` in the cluster file",
        evidence.work.display()
    );
    match reason {
        Some(reason) => FinalState::of(State::Failed, format!("{reason}: {hint}")),
        None => FinalState::of(State::Failed, hint),
    }
}

/// The end of a job that the scheduler has never had. It is `None` while the submission may still be under way.
pub fn never_sent(is_cancelled: bool, is_overdue: bool) -> Option<FinalState> {
    if is_cancelled {
        Some(FinalState::of(State::Cancelled, None))
    } else if is_overdue {
        let reason = "it never reached the scheduler, and will not run; submit it again";
        Some(FinalState::of(State::Lost, reason.to_owned()))
    } else {
        None
    }
}

/// The order in which a sweep's members are counted. The first active state that a member has is the sweep's.
const TALLY_ORDER: [State; 9] = [
    State::Succeeded,
    State::Failed,
    State::Timeout,
    State::Cancelled,
    State::Lost,
    State::Running,
    State::Queued,
    State::Held,
    State::Submitting,
];

/// Counts the members of a sweep by their states.
#[derive(Default)]
pub struct Tally {
    counts: [u64; TALLY_ORDER.len()],
    /// The first member that has not succeeded, with its index.
    first_other: Option<(u32, FinalState)>,
}

impl Tally {
    /// Adds `count` members that are alike, the first of which has this index.
    pub fn add(&mut self, index: u32, state: &FinalState, count: u64) {
        if let Some(position) = TALLY_ORDER.iter().position(|known| *known == state.state) {
            self.counts[position] += count;
        }
        let is_first = self
            .first_other
            .as_ref()
            .is_none_or(|(first, _)| index < *first);
        if state.state != State::Succeeded && is_first {
            self.first_other = Some((index, state.clone()));
        }
    }

    fn counted(&self) -> impl Iterator<Item = (State, u64)> {
        TALLY_ORDER
            .into_iter()
            .zip(self.counts)
            .filter(|(_, count)| *count > 0)
    }

    /// How many members have ended, and how many there are.
    pub fn progress(&self) -> (u64, u64) {
        let ended = self.counted().filter(|(state, _)| state.has_ended());
        (
            ended.map(|(_, count)| count).sum(),
            self.counts.iter().sum(),
        )
    }

    /// The state of the whole sweep. It has ended when all its members have, and then has the end of the first that
    /// did not succeed.
    pub fn summary(&self) -> FinalState {
        let parts: Vec<String> = self
            .counted()
            .map(|(state, count)| format!("{count} {state}"))
            .collect();
        let reason = Some(parts.join(", "));
        if let Some((state, _)) = self.counted().find(|(state, _)| !state.has_ended()) {
            return FinalState::of(state, reason);
        }
        match &self.first_other {
            Some((_, first)) => FinalState {
                reason,
                ..first.clone()
            },
            None => FinalState {
                exit_code: Some(0),
                ..FinalState::of(State::Succeeded, reason)
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1000;
    const GRACE: u64 = 90;

    /// How a row of the table differs from a job that has started and has just left the queue.
    #[derive(Clone, Copy, Debug)]
    enum Given {
        UserScript,
        Requeue,
        Cancelled,
        NotStarted,
        NoScheduler,
        GraceIsOver,
        Exited(i32),
        Interrupted(i32),
        SchedulerCode(i32),
    }

    #[derive(Debug, PartialEq)]
    enum Expected {
        Is(State),
        Awaited,
        Ends(State, Option<i32>),
    }

    fn outcome(phase: Option<Phase>, facts: &[Given]) -> Expected {
        let mut evidence = Evidence {
            is_user_script: false,
            may_requeue: false,
            is_cancelled: false,
            has_dependencies: false,
            has_started: true,
            exit: None,
            exit_damage: None,
            last_state: State::Running,
            missing_since: None,
            now: NOW,
            grace: Some(GRACE),
            work: PathBuf::new(),
        };
        let mut exit_code = None;
        for fact in facts {
            match *fact {
                Given::UserScript => evidence.is_user_script = true,
                Given::Requeue => evidence.may_requeue = true,
                Given::Cancelled => evidence.is_cancelled = true,
                Given::NotStarted => evidence.has_started = false,
                Given::NoScheduler => evidence.grace = None,
                Given::GraceIsOver => evidence.missing_since = Some(NOW - GRACE),
                Given::Exited(code) => {
                    evidence.exit = Some(ExitRecord {
                        code,
                        ..ExitRecord::SUCCESS
                    })
                }
                Given::Interrupted(code) => {
                    evidence.exit = Some(ExitRecord {
                        code,
                        cause: Cause::Interrupted,
                        ..ExitRecord::SUCCESS
                    });
                }
                Given::SchedulerCode(code) => exit_code = Some(code),
            }
        }
        let observation = phase.map(|phase| Observation {
            id: "1".into(),
            phase,
            reason: None,
            exit_code,
            signal: None,
        });

        let own_end = evidence
            .exit
            .clone()
            .and_then(|exit| from_exit(exit, evidence.is_cancelled));
        let decision = own_end
            .map(Decision::Ended)
            .or_else(|| from_queue(observation.as_ref()?, false))
            .unwrap_or_else(|| from_evidence(observation.as_ref(), &evidence));
        match decision {
            Decision::Active { observation, .. } if observation.missing_since.is_some() => {
                Expected::Awaited
            }
            Decision::Active { observation, .. } => Expected::Is(observation.state),
            Decision::Ended(end) => Expected::Ends(end.state, end.exit_code),
        }
    }

    #[test]
    fn each_word_of_the_scheduler_and_each_record_gives_its_state() {
        use Expected::{Awaited, Ends, Is};
        use Given::*;

        #[rustfmt::skip]
        let table: &[(Option<Phase>, &[Given], Expected)] = &[
            // The queue decides while the job is in it, even after a cancellation.
            (Some(Phase::Queued),    &[],                              Is(State::Queued)),
            (Some(Phase::Held),      &[],                              Is(State::Held)),
            (Some(Phase::Stuck),     &[],                              Is(State::Held)),
            (Some(Phase::Running),   &[Cancelled],                     Is(State::Running)),
            (Some(Phase::Unknown),   &[Cancelled, GraceIsOver],        Is(State::Running)),
            (Some(Phase::Queued),    &[Interrupted(143), Requeue],     Is(State::Queued)),
            // The job's own record beats the scheduler's word.
            (Some(Phase::Running),   &[Exited(0)],                     Ends(State::Succeeded, Some(0))),
            (Some(Phase::Succeeded), &[Exited(3)],                     Ends(State::Failed, Some(3))),
            (None,                   &[Exited(0), Cancelled],          Ends(State::Succeeded, Some(0))),
            // A job that was stopped does not know why.
            (None,                   &[Exited(1), Cancelled],          Ends(State::Cancelled, None)),
            (Some(Phase::Cancelled), &[Interrupted(143)],              Ends(State::Cancelled, None)),
            (Some(Phase::TimedOut),  &[Interrupted(0)],                Ends(State::Timeout, None)),
            (Some(Phase::TimedOut),  &[Cancelled],                     Ends(State::Cancelled, None)),
            (None,                   &[Interrupted(0)],                Ends(State::Cancelled, None)),
            (None,                   &[Interrupted(143)],              Ends(State::Failed, Some(143))),
            (None,                   &[Interrupted(143), Requeue],     Awaited),
            // Without a record nothing is a success.
            (Some(Phase::Succeeded), &[],                              Awaited),
            (Some(Phase::Succeeded), &[GraceIsOver],                   Ends(State::Lost, None)),
            (None,                   &[],                              Awaited),
            (None,                   &[GraceIsOver],                   Ends(State::Lost, None)),
            (None,                   &[NoScheduler],                   Ends(State::Lost, None)),
            (Some(Phase::Failed),    &[SchedulerCode(9)],              Ends(State::Failed, Some(9))),
            (Some(Phase::Failed),    &[NotStarted, SchedulerCode(127)], Ends(State::Failed, None)),
            (Some(Phase::Failed),    &[NotStarted, SchedulerCode(9)],  Awaited),
            (Some(Phase::Failed),    &[Requeue],                       Awaited),
            // A user's script has only the scheduler's word.
            (Some(Phase::Succeeded), &[UserScript],                    Ends(State::Succeeded, Some(0))),
            (Some(Phase::Failed),    &[UserScript, SchedulerCode(4)],  Ends(State::Failed, Some(4))),
            (Some(Phase::Failed),    &[UserScript],                    Awaited),
            (Some(Phase::Failed),    &[UserScript, GraceIsOver],       Ends(State::Failed, None)),
            (None,                   &[UserScript, GraceIsOver],       Ends(State::Lost, None)),
            (None,                   &[UserScript, Exited(4)],         Ends(State::Failed, Some(4))),
            (Some(Phase::Unsatisfiable), &[NotStarted],                Ends(State::Failed, None)),
        ];
        for (phase, facts, expected) in table {
            assert_eq!(
                outcome(*phase, facts),
                *expected,
                "{phase:?} with {facts:?}"
            );
        }
    }

    #[test]
    fn a_hold_with_no_reason_is_a_wait_if_the_job_has_dependencies() {
        let held = Observation {
            id: "1".into(),
            phase: Phase::Held,
            reason: None,
            exit_code: None,
            signal: None,
        };
        let reason = Some("waits for other jobs, or is held".into());
        assert_eq!(from_queue(&held, true), Some(active(State::Queued, reason)));
    }

    #[test]
    fn a_job_that_was_never_sent_is_lost_only_when_it_is_overdue() {
        assert_eq!(never_sent(false, false), None);
        assert_eq!(never_sent(false, true).unwrap().state, State::Lost);
        assert_eq!(never_sent(true, true).unwrap().state, State::Cancelled);
    }
}
