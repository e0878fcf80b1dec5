//! The better split of a coupled job's cores between its components.

use super::what_if::{Network, WhatIf};
use crate::balance::{CurveModel, Layout, Question, Timings};
use crate::trace::Trace;
use crate::trace::steps::{Grid, Steps};
use crate::trace::waits::Waits;

/// Another split is offered if it shortens the run by this share.
const WORTHWHILE: f64 = 0.02;

/// What one component gets in a split.
#[derive(Clone, Debug)]
pub struct Share {
    /// The component's name.
    pub name: String,
    /// The ranks that it had.
    pub ranks_now: u64,
    /// The ranks that it should have.
    pub ranks: u64,
    /// The cores of those.
    pub cores: u64,
}

/// A split of the cores that the run had.
#[derive(Clone, Debug)]
pub struct Split {
    /// What each component gets.
    pub shares: Vec<Share>,
    /// The nanoseconds that it would save, if each component's work scales with its cores.
    pub gain: f64,
}

/// Finds the best split of the run's cores, if it has several components and a replay shows that to be better.
pub fn find(
    trace: &Trace,
    steps: &Steps,
    waits: &[Waits],
    grid: &Grid,
    what_if: &WhatIf<'_>,
) -> Option<Split> {
    let components = trace.components();
    if components.len() < 2 || trace.ranks.iter().any(|rank| !rank.is_intact()) {
        return None;
    }
    let threads = |ranks: &[u32]| u64::from(trace.ranks[ranks[0] as usize].threads.max(1));
    let mut timings = Timings::default();
    timings
        .add_analysed("the recording", trace, steps, waits)
        .ok()?;
    timings.forget_steps();
    let question = Question {
        layout: Layout::read(None, &timings.names).ok()?,
        cores: Some(
            components
                .iter()
                .map(|(_, ranks)| ranks.len() as u64 * threads(ranks))
                .sum(),
        ),
        multiples: vec![1; timings.names.len()],
        model: CurveModel::Cime,
        timings,
    };
    let balance = question.answer().ok()?.ok()?;

    let mut shares = Vec::new();
    let mut factors = vec![Vec::new(); trace.ranks.len()];
    for ((name, ranks), (_, cores)) in components.iter().zip(balance.split()) {
        let share = Share {
            name: (*name).into(),
            ranks_now: ranks.len() as u64,
            ranks: cores? / threads(ranks),
            cores: cores?,
        };
        for rank in ranks {
            factors[*rank as usize] =
                vec![share.ranks_now as f32 / share.ranks.max(1) as f32; grid.columns()];
        }
        shares.push(share);
    }
    let recorded = what_if.recorded_end();
    let share_saved = 1.0 - what_if.end(&factors, Network::Recorded) / recorded;
    (shares.len() == components.len() && share_saved >= WORTHWHILE).then(|| {
        let length = if trace.summarised.is_some() {
            trace.length() as f64
        } else {
            recorded
        };
        Split {
            shares,
            gain: share_saved * length,
        }
    })
}
