//! Says why a run lost time. Causes are told apart by each rank's work over time, and each is tried in a replay: only
//! one whose cure would shorten the run is named.

pub mod backlog;
mod blocked;
mod causes;
mod diagnosis;
mod evidence;
mod finding;
mod group;
pub mod hang;
mod phases;
mod spikes;
mod split;
mod steady;
mod table;
mod transfer;
mod what_if;
mod wording;

use jobtile_core::words::count;

use self::causes::Calls;
pub use self::diagnosis::{Diagnosis, Kind};
pub use self::evidence::Evidence;
use self::finding::MATERIAL;
use self::hang::Hang;
pub use self::split::{Share, Split};
use self::what_if::WhatIf;
use self::wording::Writer;
use crate::statistics::sum;
use crate::trace::work::Work;
use crate::words::{capitalised, percent, ranks};

/// A run without a cause is still not called balanced if its ranks spend this share of their time inside MPI.
const MUCH: f64 = 0.15;

/// All that was diagnosed in a run.
pub struct Verdict {
    /// The diagnoses, the greatest gain first. There is always one.
    pub diagnoses: Vec<Diagnosis>,
    /// Where the ranks are, if the run does not go on.
    pub hang: Option<Hang>,
    /// A better split of the cores, for a coupled job that has one.
    pub split: Option<Split>,
}

/// The diagnosis of a run in which no cause was found. `inside` is the share of the ranks' time that was not work.
fn without_a_cause(evidence: &Evidence<'_>, inside: f64) -> Diagnosis {
    let trace = evidence.trace;
    let lost = trace.ranks_where(|rank| !rank.is_known());
    let inside_text = format!("the ranks spend {} of their time on MPI", percent(inside));
    let (kind, text, advice) = if let Some(unseen) = &trace.unseen {
        let text = format!(
            "The program uses {unseen}, so its waiting cannot all be seen. What can be seen shows no cause of lost time."
        );
        (Kind::Unknown, text, "Use a profiler that sees those calls.")
    } else if !lost.is_empty()
        && (inside >= MUCH || trace.ranks.iter().any(|rank| !rank.is_intact()))
    {
        let text = format!(
            "No cause of lost time was found, but the recording lacks some or all of {}.",
            ranks(&lost)
        );
        (
            Kind::Unknown,
            text,
            "Record the run again, in a folder that every host sees and that has room.",
        )
    } else if inside >= MUCH {
        let text = format!(
            "No cause was found, though {inside_text}: none that was tried is worth {} of the run.",
            percent(MATERIAL)
        );
        (
            Kind::Unknown,
            text,
            "Look at the timeline of `--format html`, or at a part of the run with `--from` and `--to`.",
        )
    } else {
        let text = format!(
            "The run is balanced: {inside_text}, and no one cause is worth {} of it.",
            percent(MATERIAL)
        );
        (Kind::Balanced, text, "Nothing.")
    };
    Diagnosis::new(trace, kind, Vec::new(), 0.0, text, vec![advice.into()])
}

/// Adds what runaways have to do with the diagnoses. Where all the others feed one laggard, that is the diagnosis.
fn add_runaways(evidence: &Evidence<'_>, diagnoses: &mut [Diagnosis]) {
    let (Some(backlog), Some(first)) = (evidence.backlog, diagnoses.first_mut()) else {
        return;
    };
    let piled_up = format!(
        "{} pulled away from rank {}, which had up to {} waiting for it.",
        capitalised(&ranks(evidence.runaways)),
        backlog.rank,
        count(backlog.messages as u64, "message")
    );
    let is_laggard =
        matches!(first.kind, Kind::SlowRanks | Kind::SlowHost) && first.ranks == [backlog.rank];
    let mut advice = std::mem::take(&mut first.advice);
    advice.push("Hold the runaways back: a barrier every k steps keeps their lead to k, and synchronous sends (MPI_Ssend) to 2.".into());
    if (is_laggard || first.kind == Kind::Communication)
        && evidence.runaways.len() + 1 == evidence.trace.ranks.len()
    {
        let text = format!("{piled_up} {}", first.text);
        *first = Diagnosis::new(
            evidence.trace,
            Kind::Runaway,
            evidence.runaways.to_vec(),
            first.gain,
            text,
            advice,
        );
    } else {
        first.text += &format!(" {piled_up}");
        first.advice = advice;
    }
}

/// Diagnoses a run.
pub fn diagnose(evidence: &Evidence<'_>) -> Verdict {
    let Evidence {
        trace,
        waits,
        steps,
        ..
    } = *evidence;
    if let Some(hang) = hang::find(trace) {
        return Verdict {
            diagnoses: vec![hang.diagnosis.clone()],
            hang: Some(hang),
            split: None,
        };
    }
    let grid = steps.grid(trace);
    let work = Work::of(trace, &grid);
    let what_if = WhatIf::of(trace, waits, &grid);
    let mut findings = Calls {
        evidence,
        work: &work,
        what_if: &what_if,
    }
    .causes();
    let history = Work::of_history(trace);
    if let Some(history) = &history {
        findings = causes::joined(trace, history, findings, what_if.recorded_end());
    }

    let split = split::find(trace, &work, &grid, &what_if);
    let writer = Writer {
        evidence,
        grid: &grid,
        work: &work,
        history: history.as_ref(),
        split: split.as_ref(),
    };
    let mut diagnoses: Vec<Diagnosis> = findings
        .iter()
        .map(|finding| writer.diagnosis(finding))
        .collect();
    diagnoses.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    add_runaways(evidence, &mut diagnoses);
    if diagnoses.is_empty() {
        let (table, length) = match &history {
            Some(history) => (
                history,
                (history.edges[history.columns()] - history.edges[0]) as f64,
            ),
            None => (&work, what_if.recorded_end()),
        };
        let mean_work =
            table.rows.iter().map(|row| sum(row)).sum::<f64>() / table.rows.len().max(1) as f64;
        diagnoses.push(without_a_cause(
            evidence,
            (1.0 - mean_work / length.max(1.0)).clamp(0.0, 1.0),
        ));
    }
    Verdict {
        diagnoses,
        hang: None,
        split,
    }
}
