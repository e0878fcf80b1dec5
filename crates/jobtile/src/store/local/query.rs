//! Asks the schedulers here about jobs, and feeds their answers to the state machine.

use std::collections::HashMap;
use std::rc::Rc;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::launch::background::is_alive;
use jobtile_runtime::os::world::System;
use jobtile_runtime::os::{files, machine};
use jobtile_runtime::records::events::{FinalState, State, Waiting, grace, now};
use jobtile_runtime::records::exit::ExitRecord;
use jobtile_runtime::records::manifest::{self, JobManifest};
use jobtile_schedulers::backends;
use jobtile_schedulers::submission::{Observation, Phase};
use jobtile_schedulers::traits::Scheduler;

use super::identity::{self, LocalCluster};
use super::packed;
use crate::api::id::JobId;
use crate::api::poll::{Detail, Poll, PollFailure};
use crate::api::status::Status;
use crate::store::state::{self, Decision, Tally};
use crate::store::stored::StoredJob;

/// The scheduler is asked for no more reasons than this, since each costs it a page of text.
const MAX_REASONS: usize = 200;

type Answer<T> = std::result::Result<T, Diagnostic>;

/// What must be asked about to know the state of a job.
enum Subject {
    Itself,
    /// The members of a sweep that was sent as arrays.
    Members(Vec<StoredJob>),
    /// The allocation of a packed sweep, for that or for one of its members.
    Allocation(Rc<StoredJob>),
}

impl Subject {
    fn of(job: &StoredJob, detail: Detail) -> Self {
        let is_sweep = job.record.members.is_some() || job.is_packed();
        if !is_sweep || (!detail.members && job.ended().is_some()) {
            Self::Itself
        } else if job.is_packed() {
            Self::Allocation(job.allocation())
        } else {
            Self::Members(job.members())
        }
    }
}

/// The states in the order given. Without its members, a sweep that has ended costs no more than any other job.
pub fn poll(jobs: &[&StoredJob], detail: Detail, cluster: &LocalCluster) -> Poll {
    let subjects: Vec<Subject> = jobs.iter().map(|job| Subject::of(job, detail)).collect();
    let mut single_jobs = Vec::new();
    for (job, subject) in jobs.iter().zip(&subjects) {
        match subject {
            Subject::Itself => single_jobs.push(*job),
            Subject::Members(members) => single_jobs.extend(members),
            Subject::Allocation(allocation) => single_jobs.push(allocation),
        }
    }

    let poll = poll_single_jobs(&single_jobs, detail, cluster);
    let mut answers = poll.statuses.into_iter();
    let mut statuses = Vec::new();
    for (job, subject) in jobs.iter().zip(&subjects) {
        match subject {
            Subject::Itself => statuses.extend(answers.next()),
            Subject::Members(members) => {
                let members = answers.by_ref().take(members.len()).collect();
                statuses.push(sweep_status(job, members, detail));
            }
            Subject::Allocation(_) => {
                statuses.extend(
                    answers
                        .next()
                        .map(|answer| packed::status(job, &answer, detail)),
                );
            }
        }
        if detail.members
            && detail.reasons
            && let Some(status) = statuses.last_mut()
        {
            add_values(job, status);
        }
    }
    Poll {
        statuses,
        failures: poll.failures,
    }
}

/// Gives a member, or each member of a sweep, its values of the sweep's keys.
fn add_values(job: &StoredJob, status: &mut Status) {
    if job.task.is_none() && status.members.is_empty() {
        return;
    }
    let Ok(manifest) = files::require::<JobManifest>(&job.root().join(manifest::FILE)) else {
        return;
    };
    let Some(sweep) = manifest.job().ok().and_then(|job| job.model.sweep.clone()) else {
        return;
    };
    let members = match job.task {
        Some(_) => std::slice::from_mut(status),
        None => &mut status.members,
    };
    for member in members {
        let Some(index @ 1..) = JobId::parse(&member.id).and_then(|id| id.member) else {
            continue;
        };
        for name in sweep.names() {
            if let Some(value) = sweep.value(index, name) {
                member.values.insert(name.into(), value.into());
            }
        }
    }
}

fn sweep_status(sweep: &StoredJob, members: Vec<Status>, detail: Detail) -> Status {
    let mut tally = Tally::default();
    for (position, member) in (0..).zip(&members) {
        let state = FinalState {
            exit_code: member.exit_code,
            signal: member.signal,
            ..FinalState::of(member.state, None)
        };
        tally.add(position, &state, 1);
    }
    let summary = tally.summary();
    let mut status = match sweep.ended() {
        Some(status) => status,
        None if summary.state.has_ended() => sweep.apply(Decision::Ended(summary)),
        None => sweep.status(summary),
    };
    status.stale = members.iter().any(|member| member.stale);
    status.progress = Some(tally.progress());
    if detail.members {
        status.members = members;
    }
    status
}

/// Makes one query to each scheduler that has any of the jobs, none of which is a whole sweep.
fn poll_single_jobs(jobs: &[&StoredJob], detail: Detail, cluster: &LocalCluster) -> Poll {
    let mut statuses: Vec<Option<Status>> = jobs.iter().map(|job| job.ended()).collect();
    let mut failures = Vec::new();
    for (_, name) in SchedulerName::ALL {
        let mut positions = Vec::new();
        let mut asked = Vec::new();
        let mut outage: Option<PollFailure> = None;
        for (position, job) in jobs.iter().enumerate() {
            if statuses[position].is_some() || job.record.scheduler != name {
                continue;
            }
            if let Some(outage) = &mut outage {
                outage.jobs.insert(job.id.whole());
                statuses[position] = Some(job.stale());
                continue;
            }
            // Nothing is concluded of a job that is not sure to be on this cluster.
            match cluster.has(job) {
                Ok(true) => {
                    positions.push(position);
                    asked.push(*job);
                }
                Ok(false) => statuses[position] = Some(elsewhere(job, &mut failures)),
                Err(error) => {
                    outage = Some(PollFailure::new(error, [job.id]));
                    statuses[position] = Some(job.stale());
                }
            }
        }
        failures.extend(outage);
        if asked.is_empty() {
            continue;
        }

        let answers = match ask(name, &asked, detail.reasons) {
            Ok(answers) => answers,
            Err(error) => {
                failures.push(PollFailure::new(error, asked.iter().map(|job| job.id)));
                asked
                    .iter()
                    .map(|job| job.ended().unwrap_or_else(|| job.stale()))
                    .collect()
            }
        };
        for (position, status) in positions.into_iter().zip(answers) {
            statuses[position] = Some(status);
        }
    }
    Poll {
        statuses: statuses.into_iter().flatten().collect(),
        failures,
    }
}

/// The status of a job that is on another cluster. The members of a sweep share one failure.
fn elsewhere(job: &StoredJob, failures: &mut Vec<PollFailure>) -> Status {
    let failure = PollFailure::new(identity::elsewhere(job), [job.id]);
    if failures.last() != Some(&failure) {
        failures.push(failure);
    }
    Status {
        reason: Some(format!("it {}", identity::whereabouts(job))),
        ..job.stale()
    }
}

/// Makes one query for all the jobs, and a second only for those that have left the queue with no record.
fn ask(name: SchedulerName, jobs: &[&StoredJob], with_reasons: bool) -> Answer<Vec<Status>> {
    let Some(scheduler) = backends::named(name) else {
        return Ok(jobs.iter().map(|job| on_this_machine(job)).collect());
    };
    let mut native_ids = Vec::new();
    for job in jobs {
        native_ids.push(job.settle(scheduler)?);
    }

    let mut observations = HashMap::new();
    let known: Vec<String> = native_ids.iter().flatten().cloned().collect();
    if !known.is_empty() {
        for observation in scheduler.listed(&known, &System)? {
            observations.insert(observation.id.clone(), observation);
        }
    }

    free_stranded_jobs(scheduler, jobs, &native_ids, &mut observations);

    let mut unexplained = Vec::new();
    for (job, native_id) in jobs.iter().zip(&native_ids) {
        let Some(native_id) = native_id else { continue };
        let is_gone = observations
            .get(native_id)
            .is_none_or(|observation| observation.phase == Phase::Failed);
        if is_gone && job.ended().is_none() && !job.is_cancelled() {
            unexplained.push(native_id.clone());
        }
    }
    if !unexplained.is_empty() {
        for observation in scheduler
            .accounted(&unexplained, &System)
            .unwrap_or_default()
        {
            // Accounts lag, so they may still show as running a job that has left the queue.
            if observation.phase.has_ended() {
                observations.insert(observation.id.clone(), observation);
            }
        }
    }
    if with_reasons {
        add_reasons(scheduler, &mut observations);
    }

    let mut statuses = Vec::new();
    for (job, native_id) in jobs.iter().zip(native_ids) {
        statuses.push(match native_id {
            Some(native_id) => judge(job, observations.get(&native_id)),
            None => unsent(job),
        });
    }
    Ok(statuses)
}

/// Lets those of our jobs go on that wait for one which was deleted behind jobtile's back.
fn free_stranded_jobs(
    scheduler: &dyn Scheduler,
    jobs: &[&StoredJob],
    native_ids: &[Option<String>],
    observations: &mut HashMap<String, Observation>,
) {
    // The members of an array are freed together.
    let mut is_free_by_directory = HashMap::new();
    for (job, native_id) in jobs.iter().zip(native_ids) {
        if let Some(observation) = native_id.as_ref().and_then(|id| observations.get_mut(id))
            && observation.phase == Phase::Stuck
            && job.record.user_script.is_none()
        {
            let sent_as = job.task.as_ref().map_or(*job, |task| &task.array);
            let is_free = is_free_by_directory
                .entry(&sent_as.directory)
                .or_insert_with(|| scheduler.free_from_deleted_jobs(&observation.id, &System));
            if *is_free {
                observation.phase = Phase::Queued;
                observation.reason = None;
            }
        }
    }
}

/// Asks why the queued jobs wait, where the list of jobs has not said so.
fn add_reasons(scheduler: &dyn Scheduler, observations: &mut HashMap<String, Observation>) {
    let waiting: Vec<String> = observations
        .values()
        .filter(|observation| observation.phase == Phase::Queued && observation.reason.is_none())
        .take(MAX_REASONS)
        .map(|observation| observation.id.clone())
        .collect();
    if waiting.is_empty() {
        return;
    }
    for (id, reason) in scheduler.reasons(&waiting, &System) {
        if let Some(observation) = observations.get_mut(&id) {
            observation.reason = Some(reason);
        }
    }
}

/// Runs the state machine for a job, and stores what it decides.
fn judge(job: &StoredJob, observation: Option<&Observation>) -> Status {
    // The job may have ended while the scheduler was being asked.
    if let Some(status) = job.ended() {
        return status;
    }
    // That an allocation goes on says nothing of a step which has been stopped.
    let is_stopped_step = job.record.is_step && job.get::<ExitRecord>().is_some();
    let observation =
        observation.filter(|observation| !is_stopped_step || observation.phase.has_ended());
    if let Some(observation) = observation
        && let Some(decision) = state::from_queue(observation, job.record.has_dependencies)
    {
        return job.apply(decision);
    }
    job.apply(state::from_evidence(observation, &job.evidence()))
}

/// The status of a job that the scheduler has given no id.
fn unsent(job: &StoredJob) -> Status {
    let is_overdue = now() >= job.record.created + grace();
    match state::never_sent(job.is_cancelled(), is_overdue) {
        Some(end) => job.apply(Decision::Ended(end)),
        None => job.status(FinalState::of(
            State::Submitting,
            "the scheduler does not have it yet".to_owned(),
        )),
    }
}

/// The status of a job that runs in the background, whose lock takes the place of a scheduler's list.
fn on_this_machine(job: &StoredJob) -> Status {
    let host = &job.record.submit_host;
    if *host != machine::hostname() {
        return Status {
            reason: Some(format!("it runs on {host}")),
            ..job.stale()
        };
    }
    // The lock is the whole sweep's, and says nothing of a member that is over.
    if job.task.is_some()
        && (job.get::<ExitRecord>().is_some() || (job.is_cancelled() && !job.has_started()))
    {
        return judge(job, None);
    }
    let (phase, reason) = if job.has_started() {
        (Phase::Running, None)
    } else {
        (
            Phase::Queued,
            job.get::<Waiting>().map(|waiting| waiting.reason),
        )
    };
    let Some(id) = job.native_id() else {
        return unsent(job);
    };
    if !is_alive(job.root()) {
        return judge(job, None);
    }
    judge(
        job,
        Some(&Observation {
            id,
            phase,
            reason,
            exit_code: None,
            signal: None,
        }),
    )
}
