//! Reads what a trial's job has shown, from its records and its recording.

use std::collections::BTreeMap;
use std::path::Path;

use jobtile_runtime::records::events::State;
use jobtile_runtime::records::exit::ExitRecord;
use jobtile_skew::trace::beats::beats;

use super::journal::{Beat, Measurement};
use crate::api::status::Status;
use crate::report::RankReport;
use crate::skew;
use crate::store::Store;

/// A pace is taken from at least so many rounds of messages.
const MIN_ROUNDS: u32 = 3;

/// The share of the time on the ranks' CPUs in which their threads waited for one.
fn starvation(ranks: &[RankReport]) -> Option<f64> {
    let mut waited = 0.0;
    let mut available = 0.0;
    for rank in ranks {
        waited += rank.queued_seconds?;
        available += rank.seconds * rank.cpus.len() as f64;
    }
    (available > 0.0).then(|| waited / available)
}

/// Measures a job that has ended. `is_cut_short` says that reaching its time limit is no fault of the job's.
pub fn measure(
    store: &Store,
    status: &Status,
    recording: &Path,
    is_cut_short: bool,
) -> Measurement {
    let report = store.report(&status.id, &|_| {}).ok();
    let stored = store.directory.job(&status.id).ok();
    let exit = stored.and_then(|stored| stored.get::<ExitRecord>());
    let has_stalled = exit.is_some_and(|exit| exit.has_stalled);
    let mut measurement = Measurement {
        state: status.state,
        is_stopped: is_cut_short && status.state == State::Timeout && !has_stalled,
        reason: status.reason.clone().or(Some(status.state.to_string())),
        seconds: report.as_ref().and_then(|report| report.elapsed_seconds),
        hosts: status.nodes.clone(),
        starved: report.and_then(|report| starvation(&report.ranks)),
        is_recorded: false,
        beats: BTreeMap::new(),
        seconds_per_round: None,
        better_split: None,
    };
    let Ok(skew) = skew::Report::of(recording, &|_| {}) else {
        return measurement;
    };
    measurement.is_recorded = true;
    for (site, beat) in beats(skew.trace()) {
        let beat = Beat {
            steps: beat.steps,
            calls: beat.calls,
            seconds: beat.length as f64 / 1e9,
        };
        measurement.beats.insert(site, beat);
    }
    if skew.trace().ranks.iter().any(|rank| rank.has_peers) {
        let pace = skew.pace().filter(|pace| pace.steps >= MIN_ROUNDS);
        measurement.seconds_per_round = pace.map(|pace| pace.seconds_per_step);
    }
    if let Some(split) = skew.split() {
        let ranks = split.components.iter().map(|part| part.processes);
        measurement.better_split = Some(ranks.collect());
    }
    measurement
}
