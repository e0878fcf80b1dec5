//! Holds the time that a job has taken against its `walltime`.

use jobtile_core::idset::IdSet;
use jobtile_core::job::Key;
use jobtile_core::place::Site;
use jobtile_core::units::Seconds;
use jobtile_core::words::count;
use jobtile_runtime::records::events::State;

use super::{Attempt, Weighed, change, first_that_plans, weighed};
use crate::api::job::Job;
use crate::report::figures::{percent, time};
use crate::report::model::Change;

const MINUTE: u64 = 60;
const HOUR: u64 = 3600;
/// A job that has taken more of its time than this is close to timing out.
const NEAR: f64 = 0.9;
/// A request that is shorter by less than this will not start sooner.
const MIN_SAVING: u64 = 30 * MINUTE;
/// Ranks that have all been quiet for this long, and for half of their time, were not about to finish.
const MIN_QUIET_SECONDS: f64 = 300.0;

/// A time that a person would write, and that is no less.
fn rounded_up(seconds: u64) -> Seconds {
    let unit = match seconds {
        ..600 => MINUTE,
        600..HOUR => 5 * MINUTE,
        HOUR..28_800 => 15 * MINUTE,
        _ => HOUR,
    };
    Seconds(seconds.next_multiple_of(unit))
}

/// The first of these times that the job's queue allows, or else the queue's limit if that is more than the job had.
fn longer(job: &Job, had: u64, wanted: &[u64]) -> Option<Change> {
    let cluster = job.cluster();
    let queues = match Site::idle(cluster).queue(&job.model().geometry) {
        Some(named) => named.split(',').collect(),
        None => cluster.queues(),
    };
    let limit = cluster.walltime_limit(queues).map(|(limit, _)| limit);
    let times = wanted
        .iter()
        .map(|seconds| rounded_up(*seconds))
        .chain(limit);
    let changes = times
        .filter(|time| time.0 > had)
        .map(|time| change([(Key::Walltime.name(), time.to_string())]));
    first_that_plans(job, changes, |_| true)
}

fn was_hung(attempt: &Attempt) -> bool {
    let Some(measured) = &attempt.measured else {
        return false;
    };
    let quiet = measured
        .ranks()
        .map(|rank| rank.usage.quiet_seconds)
        .reduce(f64::min);
    let is_long = |quiet: f64| quiet >= MIN_QUIET_SECONDS && quiet >= measured.main.seconds() / 2.0;
    attempt.is_deadlocked || (measured.is_complete() && quiet.is_some_and(is_long))
}

/// The finding on a job that has reached its time limit.
pub(super) fn lacking(job: &Job, attempts: &[Attempt]) -> Option<Weighed> {
    let is_late = |attempt: &&Attempt| {
        attempt.state == State::Timeout && !attempt.has_stalled && !attempt.is_cut_short
    };
    let late: Vec<&Attempt> = attempts.iter().filter(is_late).collect();
    let first = late.first()?;
    let longest = late
        .iter()
        .filter_map(|attempt| attempt.seconds)
        .reduce(f64::max);
    let had = job
        .model()
        .walltime
        .map(|walltime| walltime.0)
        .or(longest.map(|seconds| seconds as u64))?;
    let subject = if attempts.len() > 1 || first.id.contains('.') {
        count(late.len() as u64, "member")
    } else {
        "The job".into()
    };
    let mut text = format!("{subject} ran out of time after {}", Seconds(had));

    if late.iter().all(|attempt| was_hung(attempt)) {
        text += ", but had stopped making progress before, so more time would not help. With `stall`, such a job is ended early, and shows where it hangs.";
        let stall = Seconds((had / 4).clamp(1, 10 * MINUTE));
        let set = first_that_plans(
            job,
            [change([(Key::Stall.name(), stall.to_string())])],
            |_| true,
        );
        return Some(weighed(9.0, "hang", &IdSet::default(), text, set));
    }
    let set = longer(job, had, &[2 * had]);
    text += match set {
        Some(_) => ". How much more it needs is not known.",
        None => {
            ", and its queue allows no more. It needs another `queue`, more cores, or checkpoints."
        }
    };
    Some(weighed(9.0, "out-of-time", &IdSet::default(), text, set))
}

/// The finding on a finished job whose time was far below its limit, or near it.
pub(super) fn against_the_request(job: &Job, attempts: &[Attempt]) -> Option<Weighed> {
    let asked = job.model().walltime?;
    let times: Option<Vec<f64>> = attempts.iter().map(|attempt| attempt.seconds).collect();
    let longest = times?.into_iter().reduce(f64::max)?;
    let warning = job.model().warn.as_ref().map_or(0, |warn| warn.before.0);
    // A busy file system or a slow node can add half, and minutes to even the shortest job.
    let safe = ((1.5 * longest) as u64).max(longest as u64 + 5 * MINUTE) + warning;
    let share = longest / asked.0 as f64;
    let subject = if attempts.len() > 1 {
        "The longest member"
    } else {
        "It"
    };
    let text = format!(
        "{subject} took {} of the {asked} asked for: {}.",
        time(longest),
        percent(share)
    );

    if share >= NEAR {
        let text = format!("{text} With so little to spare, the next run may time out.");
        return Some(weighed(
            0.5,
            "tight-time",
            &IdSet::default(),
            text,
            longer(job, asked.0, &[safe]),
        ));
    }
    let safe = rounded_up(safe);
    let has_queue = job.scheduler(None).ok()?.is_some();
    if !has_queue || safe.0 > asked.0 / 2 || asked.0 - safe.0 < MIN_SAVING {
        return None;
    }
    let set = first_that_plans(
        job,
        [change([(Key::Walltime.name(), safe.to_string())])],
        |_| true,
    )?;
    let text = format!("{text} A shorter request fits into more gaps, and so starts sooner.");
    // Time that is not used is not charged for.
    Some(weighed(
        (1.0 - share) / 10.0,
        "unused-time",
        &IdSet::default(),
        text,
        Some(set),
    ))
}
