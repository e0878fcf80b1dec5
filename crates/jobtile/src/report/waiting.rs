//! Tells why a job waits, when it may start, and what would start it sooner.

use jobtile_core::job::Key;
use jobtile_core::units::utc;
use jobtile_runtime::os::world::System;
use jobtile_runtime::records::events::{State, now};
use jobtile_schedulers::account::{Account, Moment};
use jobtile_schedulers::submission::Trial;

use super::advice::{change, removal};
use super::figures::{resubmit_command, settings, time, verb};
use super::model::{Change, Finding, Report};
use crate::api::job::Job;
use crate::api::job::request::prepare;

/// A start that is sooner by fewer seconds is within the error of the scheduler's estimate.
const MIN_GAIN: i64 = 120;
/// So many other queues are tried, since each costs the scheduler a query.
const MAX_QUEUES: usize = 4;

/// A scheduler's time in seconds since 1970.
pub fn since_1970(moment: Moment) -> Option<i64> {
    match moment {
        Moment::Epoch(seconds) => Some(seconds),
        Moment::Local(time) => Some(
            jiff::tz::TimeZone::system()
                .to_timestamp(time)
                .ok()?
                .as_second(),
        ),
    }
}

/// Writes the summary of a job that waits, with what its scheduler says.
pub fn explain(report: &mut Report, account: Option<&Account>) {
    let id = report
        .id
        .clone()
        .or(report.native_id.clone())
        .unwrap_or_default();
    report.summary = match report.queued_seconds {
        Some(seconds) if report.state == State::Held => format!(
            "{id} is held, {} after it was submitted",
            time(seconds as f64)
        ),
        Some(seconds) => format!("{id} has waited for {}", time(seconds as f64)),
        None => format!("{id} {}", verb(report.state)),
    };
    match (
        account.and_then(|account| account.explanation),
        &report.reason,
    ) {
        (Some(explanation), Some(reason)) => {
            report.summary += &format!(": {explanation} ({reason}).")
        }
        (None, Some(reason)) => report.summary += &format!(": {}.", reason.trim_end_matches('.')),
        (_, None) => report.summary += ", and the scheduler gives no reason.",
    }

    let expected = account.and_then(|account| since_1970(account.expected_start?));
    report.expected_start = expected.map(utc);
    report.notes.push(match expected {
        Some(moment) if moment > now() as i64 => {
            let wait = time((moment - now() as i64) as f64);
            format!(
                "The scheduler expects it to start in {wait}, at {}, if no job ends early.",
                utc(moment)
            )
        }
        Some(_) => "The scheduler expects it to start now.".into(),
        None => "The scheduler gives no expected start.".into(),
    });
}

/// When the job would start if it were submitted now with this change, as its scheduler says without queueing it.
fn trial_start(job: &Job, change: &Change) -> Option<i64> {
    let changed = job.changed(&settings(change)).ok()?;
    let prepared = prepare(&changed, changed.scheduler(None).ok()?, false, &|_| {}).ok()?;
    let (scheduler, request) = prepared.batch?;
    match scheduler.try_request(&request, &System)? {
        Trial::Starts { moment, .. } => Some(moment),
        Trial::Refused(_) => None,
    }
}

/// The changes that leave the job's ranks, threads and memory as they are, each with what it gives up.
fn concessions(job: &Job) -> Vec<(Change, String)> {
    let model = job.model();
    let mut concessions = vec![
        (
            removal(job, &[Key::Exclusive]),
            "If it shared its nodes".to_owned(),
        ),
        (removal(job, &[Key::Hosts]), "On any hosts".into()),
        (
            removal(
                job,
                &[Key::ProcessesPerNode, Key::TotalNodes, Key::TileSize],
            ),
            "With its ranks spread as they fit".into(),
        ),
    ];
    if !model.draft.table.has(Key::MixedNodes.name()) {
        concessions.push((
            change([(Key::MixedNodes.name(), "allow")]),
            "On nodes of different kinds".into(),
        ));
    }
    let own_queue = model
        .geometry
        .queue
        .as_deref()
        .or(job.cluster().default_queue.as_deref());
    let other_queues = job
        .cluster()
        .queues()
        .into_iter()
        .filter(|queue| Some(*queue) != own_queue);
    for queue in other_queues.take(MAX_QUEUES) {
        concessions.push((
            change([(Key::Queue.name(), queue)]),
            format!("In the queue {queue}"),
        ));
    }
    if let Some(walltime) = model.walltime {
        let half = jobtile_core::units::Seconds(walltime.0 / 120 * 60);
        concessions.push((
            change([(Key::Walltime.name(), half.to_string())]),
            format!("If {half} were enough"),
        ));
    }
    concessions.retain(|(change, _)| !change.is_empty());
    concessions
}

/// Adds the change with which the job would start soonest, if the scheduler can be asked and there is one.
pub fn add_sooner_start(report: &mut Report, job: Option<&Job>) {
    let Some(job) = job.filter(|job| job.origin.is_none() && report.state == State::Queued) else {
        return;
    };
    let model = job.model();
    let waits_by_choice = !model.after.is_empty()
        || !model.after_any.is_empty()
        || model.not_before.is_some_and(|moment| moment > now() as i64);
    if waits_by_choice {
        return;
    }
    // A new job goes to the back of the queue, so it must beat this job's own expected start, where there is one.
    let expected: Option<jiff::Timestamp> = report
        .expected_start
        .as_ref()
        .and_then(|text| text.parse().ok());
    let Some(mut to_beat) = expected
        .map(|moment| moment.as_second())
        .or_else(|| trial_start(job, &Change::new()))
    else {
        return;
    };
    let unchanged = to_beat;
    let mut best = None;
    for (change, condition) in concessions(job) {
        if let Some(start) = trial_start(job, &change)
            && start + MIN_GAIN < to_beat
        {
            to_beat = start;
            best = Some((change, condition));
        }
    }
    let Some((set, condition)) = best else {
        return;
    };
    let id = report.id.clone().unwrap_or_default();
    report.resubmit = Some(format!(
        "jobtile cancel {id} && {}",
        resubmit_command(&id, &set)
    ));
    report.findings.push(Finding {
        kind: "sooner-start".into(),
        ranks: String::new(),
        text: format!(
            "{condition}, the scheduler would start it {} sooner.",
            time((unchanged - to_beat) as f64)
        ),
        set,
    });
}
