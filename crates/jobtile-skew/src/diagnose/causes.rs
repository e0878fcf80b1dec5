//! Finds the causes in a table of work, and keeps those whose cure would be worth something.
//!
//! Causes are taken out of the table one by one, from those that last a part of the run to those that last all of it.
//! What no rank's work explains is then put down to noise, to the order of the work, or to the network.

use super::evidence::Evidence;
use super::finding::{CROWDED, Finding, MATERIAL, Shape};
use super::spikes::Spikes;
use super::table::{Cure, Table};
use super::what_if::{Factors, Network, WhatIf};
use super::{phases, steady, transfer};
use crate::statistics::{median, sum};
use crate::trace::work::Work;
use crate::trace::{Rank, Trace};

/// The first steps of a run are like the rest if their pace and their savings differ by less than this share.
const ALIKE: f64 = 0.03;

/// The waits of so many ranks stand for those of all.
const SAMPLED_RANKS: usize = 64;

/// Gives the nanoseconds by which some cures together would shorten the run.
type Model<'a> = &'a dyn Fn(&[&Cure]) -> f64;

/// The search for the causes that lie in the ranks' work.
struct Search<'a> {
    table: Table<'a>,
    model: Model<'a>,
    length: f64,
    findings: Vec<Finding>,
    /// The cures of the causes that last only a part of the run.
    passing: Vec<Cure>,
}

impl<'a> Search<'a> {
    /// The gain of some cures, if it is worth naming.
    fn gain(&self, cures: &[&Cure]) -> Option<f64> {
        let saved: f64 = cures
            .iter()
            .flat_map(|cure| cure.rows())
            .map(|(_, savings)| sum(savings))
            .sum();
        let least = MATERIAL * self.length;
        if saved < least {
            return None;
        }
        Some((self.model)(cures)).filter(|gain| *gain >= least)
    }

    /// Whether a cure would leave a rank with less work than most. It then only does its work in larger pieces.
    fn takes_usual_work(&self, cure: &Cure) -> bool {
        let usual = f64::from(median(
            self.table.totals().into_iter().map(|total| total as f32),
        ));
        cure.rows()
            .any(|(row, savings)| sum(self.table.row(row)) - sum(savings) < 0.97 * usual)
    }

    fn add_passing(&mut self, found: impl IntoIterator<Item = (Finding, Cure)>) {
        for (finding, cure) in found {
            match self.gain(&[&cure]) {
                Some(gain) => self.findings.push(Finding { gain, ..finding }),
                None if self.takes_usual_work(&cure) => continue,
                None => {}
            }
            self.table.apply(&cure);
            self.passing.push(cure);
        }
    }

    /// The gain of a lasting cause. One that a passing cause hides still counts, if nothing else explains the waiting.
    fn lasting_gain(&self, cure: &Cure) -> Option<f64> {
        let alone = self.gain(&[cure]);
        if alone.is_some() || self.passing.is_empty() || !self.findings.is_empty() {
            return alone;
        }
        self.gain(&Vec::from_iter(self.passing.iter().chain([cure])))
    }

    /// Adds ranks that have most of the work, and returns the gain. Their ups and downs go too when that is shared.
    fn add_overloaded(&mut self, finding: Finding) -> Option<f64> {
        let is_theirs =
            |other: &Finding| other.ranks.iter().all(|rank| finding.ranks.contains(rank));
        let gain = self.gain(&[&steady::sharing(&Table::of(self.table.work))])?;
        let is_apart = |other: &Finding| {
            matches!(other.shape, Shape::OneOff { .. }) && other.gain > gain / 2.0
        };
        self.findings
            .retain(|other| !is_theirs(other) || is_apart(other));
        self.findings.push(Finding { gain, ..finding });
        Some(gain)
    }

    /// Adds ranks that are slow, and returns the gain.
    fn add_slow(&mut self) -> Option<f64> {
        let (mut finding, cure) = steady::slow(&self.table)?;
        let Some(cure) = cure else {
            return self.add_overloaded(finding);
        };
        let gain = self.lasting_gain(&cure)?;
        let saved: f64 = cure.rows().map(|(_, savings)| sum(savings)).sum();
        if saved / self.table.row_count() as f64 > 0.1 * gain {
            finding.shared_gain =
                Some((self.model)(&[&steady::sharing(&self.table)]).clamp(0.0, gain));
        }
        // What a periodic delay leaves of itself in the steps around it is no further cause.
        let is_uneven = matches!(
            finding.shape,
            Shape::Slow {
                late_columns: Some(_),
                ..
            }
        );
        let is_same = |other: &&mut Finding| {
            matches!(other.shape, Shape::Periodic { .. }) && other.ranks == finding.ranks
        };
        match self.findings.iter_mut().find(is_same) {
            Some(periodic) if is_uneven && gain < periodic.gain => periodic.gain += gain,
            _ => self.findings.push(Finding { gain, ..finding }),
        }
        self.table.apply(&cure);
        Some(gain)
    }

    fn add_lasting(&mut self) {
        let slow_gain = self.add_slow().unwrap_or(0.0);
        if let Some((finding, cure)) = steady::idle(&self.table)
            && let Some(gain) = self
                .lasting_gain(&cure)
                .filter(|gain| *gain > 1.1 * slow_gain)
        {
            self.findings.push(Finding { gain, ..finding });
        }
    }

    /// Finds the causes that last a part of the run.
    fn begin(work: &'a Work, model: Model<'a>, length: f64) -> Self {
        let mut search = Self {
            table: Table::of(work),
            model,
            length,
            findings: Vec::new(),
            passing: Vec::new(),
        };
        if work.columns() >= 4 {
            search.add_passing(phases::find(&search.table));
            let mut spikes = Spikes::of(&search.table);
            search.add_passing(spikes.periodic(&search.table));
            search.add_passing(spikes.one_offs(&search.table, length));
        }
        search
    }
}

/// The causes in a run's history. Only totals are known there, so each span is taken to wait for its busiest rank.
pub fn in_history(work: &Work, length: f64) -> Vec<Finding> {
    if work.rows.len() < 2 || work.columns() == 0 {
        return Vec::new();
    }
    let end = |cures: &[&Cure]| {
        let mut table = Table::of(work);
        for cure in cures {
            table.apply(cure);
        }
        let mut busiest = vec![0.0; work.columns()];
        for row in 0..table.row_count() {
            for (max, work) in busiest.iter_mut().zip(table.row(row)) {
                *max = work.max(*max);
            }
        }
        (
            sum(&busiest),
            table.totals().into_iter().fold(0.0, f64::max),
        )
    };
    let (unchanged, _) = end(&[]);
    let model = |cures: &[&Cure]| {
        // No run is shorter than the work of its busiest rank.
        let (cured, max_work) = end(cures);
        (unchanged - cured).min(length - max_work)
    };
    let mut search = Search::begin(work, &model, length);
    search.add_lasting();
    search.findings
}

/// The calls of a trace, with the work between them.
pub struct Calls<'a> {
    pub evidence: &'a Evidence<'a>,
    pub work: &'a Work,
    pub what_if: &'a WhatIf<'a>,
}

impl Calls<'_> {
    fn factors(&self, cures: &[&Cure]) -> Factors {
        let mut factors = vec![Vec::new(); self.evidence.trace.ranks.len()];
        for (row, savings) in cures.iter().flat_map(|cure| cure.rows()) {
            let own = &mut factors[self.work.ranks[row] as usize];
            own.resize(savings.len(), 1.0f32);
            for ((factor, saved), work) in own.iter_mut().zip(savings).zip(&self.work.rows[row]) {
                *factor = (*factor - saved / work.max(1.0)).max(0.0);
            }
        }
        factors
    }

    fn end(&self, cures: &[&Cure], network: Network) -> f64 {
        self.what_if.end(&self.factors(cures), network)
    }

    /// When the busiest rank would be done with these cures if it never waited, with its calls' own time and without.
    fn floors(&self, cures: &[&Cure]) -> (f64, f64) {
        let mut floors = (0.0, 0.0);
        for (row, &number) in self.work.ranks.iter().enumerate() {
            let rank = &self.evidence.trace.ranks[number as usize];
            let goal = self.what_if.goal(number as usize);
            let saved: f64 = cures.iter().map(|cure| cure.saved_in(row)).sum();
            let busy =
                (rank.start_of(goal) - self.evidence.waits[number as usize].before(goal)) as f64;
            floors.0 = f64::max(floors.0, busy - saved);
            floors.1 = f64::max(
                floors.1,
                rank.begin as f64 + sum(&self.work.rows[row]) - saved,
            );
        }
        floors
    }

    /// Whether most waiting is for a rank that could start on its work only once the wait had begun. Otherwise the two
    /// worked side by side, and one took longer.
    fn is_relay(&self) -> bool {
        let Evidence { trace, waits, .. } = *self.evidence;
        let (mut relayed, mut all) = (0.0, 0.0);
        for (rank, own) in trace
            .ranks
            .iter()
            .zip(waits)
            .step_by(trace.ranks.len().div_ceil(SAMPLED_RANKS))
        {
            for (position, wait) in own.iter() {
                let late = wait.late as usize;
                let since = trace.ranks[late].ended_by(rank.start_of(position) - wait.length / 20);
                let waited = waits[late].before(wait.late_call.unwrap_or(0) as usize)
                    - waits[late].before(since);
                if waited > wait.length / 10 {
                    relayed += wait.length as f64;
                }
                all += wait.length as f64;
            }
        }
        relayed > 0.6 * all
    }

    /// The causes of the time that even the busiest rank spends inside MPI, once the passing causes are cured.
    fn remaining(&self, search: &Search<'_>) -> Vec<Finding> {
        let table = &search.table;
        let least = MATERIAL * search.length;
        let mut cures: Vec<&Cure> = search.passing.iter().collect();
        let (busy, working) = self.floors(&cures);
        let recorded = self.what_if.recorded_end();
        let end = if cures.is_empty() {
            recorded
        } else {
            self.end(&cures, Network::Recorded)
        };
        let mut found = Vec::new();
        if end - working < least {
            return found;
        }
        let mut add = |shape: Shape, gain: f64| {
            if gain >= least {
                found.push(Finding {
                    gain,
                    ..Finding::about(self.work, &[], shape)
                });
            }
        };
        let mut erratic = 0.0;
        if let Some(shape) = transfer::shape(self.evidence) {
            let gain = recorded - self.end(&[], Network::Ideal);
            if matches!(shape, Shape::Erratic { .. })
                || self.evidence.trace.queued(&self.work.ranks) >= CROWDED
            {
                erratic = gain;
            }
            add(shape, gain);
        }
        if end - busy < least || table.row_count() < 2 {
            return found;
        }

        // Without noise, each rank would have its own share of every step.
        let totals = table.totals();
        let all_work = totals.iter().sum::<f64>().max(1.0);
        let mut steps = vec![0.0; table.columns()];
        for row in 0..table.row_count() {
            for (step, work) in steps.iter_mut().zip(table.row(row)) {
                *step += f64::from(*work);
            }
        }
        let evening = table.cut(0..table.row_count(), |row, column, _| {
            (steps[column] * totals[row] / all_work) as f32
        });
        cures.push(&evening);
        let turns = end - self.end(&cures, Network::Recorded).max(busy);
        let chain = (self.end(&cures, Network::Ideal) - working)
            .clamp(0.0, end - busy - turns.max(0.0).min(end - busy));
        let serialised = Shape::Serialised {
            at_a_time: all_work / end,
        };
        let mean_work = all_work / table.row_count() as f64;
        let works_alone = sum(&table.usual) < 0.15 * mean_work && working < 2.0 * mean_work;
        // A cure spreads over a step's stretches of work, which can leave them a little out of line with the others'.
        let chain = if chain > 0.5 * (recorded - end) {
            chain
        } else {
            0.0
        };
        if works_alone {
            add(serialised, chain + turns);
        } else if chain > 2.0 * turns && chain >= least.max(erratic) && self.is_relay() {
            add(serialised, chain);
        } else if turns + chain > erratic {
            // What holds ranks up inside MPI does so outside it too, and is then the one cause of both.
            add(
                Shape::Turns,
                turns + if chain > turns { chain } else { 0.0 },
            );
        }
        found
    }

    /// What some cures would gain. In a long trace, the first steps stand for all if the cures save alike throughout.
    fn gain(&self, cures: &[&Cure]) -> f64 {
        if let Some((sample, columns)) = self.what_if.sample() {
            let savings = || {
                cures
                    .iter()
                    .flat_map(|cure| cure.rows())
                    .map(|(_, savings)| savings)
            };
            let sampled: f64 = savings().map(|savings| sum(&savings[..columns])).sum();
            let scale = savings().map(sum).sum::<f64>() / sampled;
            let is_alike = |ratio: f64| (ratio / scale - 1.0).abs() < ALIKE;
            let sampled_end = sample.recorded_end();
            if is_alike(self.work.columns() as f64 / columns as f64)
                && is_alike(self.what_if.recorded_end() / sampled_end)
            {
                return scale * (sampled_end - sample.end(&self.factors(cures), Network::Recorded));
            }
        }
        self.what_if.recorded_end() - self.end(cures, Network::Recorded)
    }

    /// The causes in these calls.
    pub fn causes(&self) -> Vec<Finding> {
        if self.work.rows.is_empty() || !self.evidence.trace.has_calls() {
            return Vec::new();
        }
        let trace = self.evidence.trace;
        let length = if trace.summarised.is_some() {
            self.what_if.recorded_end()
        } else {
            trace.end as f64
        };
        let model = |cures: &[&Cure]| self.gain(cures);
        let mut search = Search::begin(self.work, &model, length);
        // The time that calls take says nothing if some of it is waiting for ranks that are not in the recording.
        let is_all_known = self.evidence.trace.ranks.iter().all(Rank::is_known);
        let remaining = if is_all_known {
            self.remaining(&search)
        } else {
            Vec::new()
        };
        search.add_lasting();
        search.findings.extend(remaining);
        search.findings
    }
}

/// Joins the causes in the calls that were kept to those in the whole history. The calls show what happens within a span,
/// and their `kept` nanoseconds stand for the steady part of the run.
pub fn joined(trace: &Trace, history: &Work, in_calls: Vec<Finding>, kept: f64) -> Vec<Finding> {
    let length = trace.length() as f64;
    let mut findings = in_history(history, length);
    let is_one_off = |finding: &&Finding| matches!(finding.shape, Shape::OneOff { .. });
    let steady = length
        - findings
            .iter()
            .filter(is_one_off)
            .map(|finding| finding.gain)
            .sum::<f64>();
    let max_work = history.rows.iter().map(|row| sum(row)).fold(0.0, f64::max);
    let passing: f64 = findings
        .iter()
        .filter(|finding| matches!(finding.shape, Shape::Phases(_)))
        .map(|finding| finding.gain)
        .sum();
    for finding in in_calls {
        match finding.shape {
            Shape::Periodic { .. } => {
                let is_same =
                    |other: &&mut Finding| other.ranks == finding.ranks && !is_one_off(&&**other);
                if let Some(same) = findings.iter_mut().find(is_same) {
                    *same = Finding {
                        gain: same.gain,
                        ..finding
                    };
                } else {
                    findings.push(Finding {
                        gain: (finding.gain / kept * steady).min(length - max_work),
                        ..finding
                    });
                }
            }
            Shape::Turns
            | Shape::Serialised { .. }
            | Shape::Communication { .. }
            | Shape::Erratic { .. } => {
                let gain = (finding.gain / kept * steady)
                    .min(length - max_work)
                    .min(steady - passing);
                findings.push(Finding { gain, ..finding });
            }
            _ => {}
        }
    }
    findings.retain(|finding| finding.gain >= MATERIAL * length);
    findings
}
