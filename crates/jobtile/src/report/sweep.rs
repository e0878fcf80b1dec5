//! The report of a sweep: the spread over its members, and those that are far from the others.

use jobtile_core::words::count;
use jobtile_runtime::records::events::State;

use super::advice::Attempt;
use super::figures::{percent, size, time};
use super::measured::Measured;
use super::model::{MemberReport, Outlier, Report, SweepReport};
use crate::api::status::Status;

/// Fewer members have no usual figure to be far from.
const MIN_MEMBERS: usize = 4;
/// An outlier is this many times the median or this small a part of it, and as many times the usual distance from it.
const MIN_RATIO: f64 = 2.0;
const MIN_DEVIATIONS: f64 = 5.0;

/// Adds the sweep's figures and its summary. `attempts` are those of the `members` that have started.
pub fn add(report: &mut Report, attempts: &[Attempt], members: &[Status]) {
    let mut statuses = members.iter();
    let mut ended = Vec::new();
    for attempt in attempts.iter().filter(|attempt| attempt.state.has_ended()) {
        let status = statuses.find(|status| status.id == attempt.id);
        let measured = attempt.measured.as_ref();
        let ranks = measured.into_iter().flat_map(Measured::ranks);
        ended.push(MemberReport {
            id: attempt.id.clone(),
            state: attempt.state,
            values: status
                .map(|status| status.values.clone())
                .unwrap_or_default(),
            elapsed_seconds: attempt.seconds,
            cores: measured.map(|measured| measured.main.plan.cores()),
            busy: attempt.busy(),
            peak_memory_bytes: ranks.map(|rank| rank.usage.peak_memory_bytes).max(),
        });
    }

    let peak = |member: &MemberReport| member.peak_memory_bytes.map(|bytes| bytes as f64);
    let mut outliers =
        far_from_the_others(&ended, |member| member.elapsed_seconds, 1.0, "took", time);
    let describe_size = |bytes: f64| size(bytes as u64);
    outliers.extend(far_from_the_others(
        &ended,
        peak,
        64e6,
        "peaked at",
        describe_size,
    ));
    outliers.sort_by(|a, b| b.0.total_cmp(&a.0));
    // Members of different sizes are meant to differ.
    let scaling = super::scaling::rows(&ended);
    if !scaling.is_empty() {
        outliers.clear();
    }
    report.sweep = Some(SweepReport {
        scaling,
        elapsed_seconds: spread(ended.iter().filter_map(|member| member.elapsed_seconds)),
        busy: spread(ended.iter().filter_map(|member| member.busy)),
        peak_memory_bytes: spread(ended.iter().filter_map(peak)),
        outliers: outliers.into_iter().map(|(_, outlier)| outlier).collect(),
        members: ended,
    });

    let core_seconds: f64 = attempts.iter().filter_map(Attempt::capacity_seconds).sum();
    let share = |of: fn(&Attempt) -> Option<f64>| {
        let measured = attempts
            .iter()
            .filter_map(|attempt| Some((attempt.capacity_seconds()?, of(attempt))));
        let seconds: Option<f64> = measured
            .map(|(capacity, share)| Some(capacity * share?))
            .sum();
        seconds
            .filter(|_| core_seconds > 0.0)
            .map(|seconds| seconds / core_seconds)
    };
    report.busy = share(Attempt::busy);
    report.useful = share(Attempt::useful);

    let id = report.id.clone().unwrap_or_default();
    let has = if report.state.has_ended() {
        "took"
    } else {
        "have so far taken"
    };
    report.summary = format!("The {} of {id}", count(members.len() as u64, "member"));
    report.summary += &match (report.useful, report.busy) {
        (Some(useful), _) => format!(
            " {has} {} of core time; {} of that was useful.",
            time(core_seconds),
            percent(useful)
        ),
        (None, Some(busy)) => format!(
            " {has} {} of core time; at most {} of that was useful.",
            time(core_seconds),
            percent(busy)
        ),
        (None, None) => " have left no figures of their usage.".into(),
    };
}

/// The least, the median and the greatest.
fn spread(values: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    Some([*values.first()?, values[values.len() / 2], *values.last()?])
}

/// The members that have succeeded with a figure far from the median, each with its ratio to that. A difference below
/// `min_difference` is noise.
fn far_from_the_others(
    members: &[MemberReport],
    figure: impl Fn(&MemberReport) -> Option<f64>,
    min_difference: f64,
    verb: &str,
    describe: impl Fn(f64) -> String,
) -> Vec<(f64, Outlier)> {
    let succeeded = members
        .iter()
        .filter(|member| member.state == State::Succeeded);
    let values: Vec<(&MemberReport, f64)> = succeeded
        .filter_map(|member| Some((member, figure(member)?)))
        .collect();
    let Some([_, median, _]) = spread(values.iter().map(|(_, value)| *value)) else {
        return Vec::new();
    };
    let distances = spread(values.iter().map(|(_, value)| (value - median).abs()));
    let min_distance =
        min_difference.max(distances.map_or(0.0, |[_, usual, _]| MIN_DEVIATIONS * usual));

    let mut outliers = Vec::new();
    for &(member, value) in &values {
        let ratio = (value / median).max(median / value);
        if values.len() < MIN_MEMBERS || ratio < MIN_RATIO || (value - median).abs() < min_distance
        {
            continue;
        }
        let mut text = member.id.clone();
        if !member.values.is_empty() {
            text += &format!(" ({})", Status::describe_values(&member.values));
        }
        text += &format!(
            " {verb} {}, where the median is {}.",
            describe(value),
            describe(median)
        );
        let id = member.id.clone();
        outliers.push((ratio, Outlier { id, text }));
    }
    outliers
}
