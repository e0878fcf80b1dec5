//! The better split of a coupled job's cores between its components.

use std::cmp::Reverse;

use super::what_if::{Network, WhatIf};
use crate::statistics::sum;
use crate::trace::Trace;
use crate::trace::steps::Grid;
use crate::trace::work::Work;

/// Another split is offered if it shortens the run by this share.
const WORTHWHILE: f64 = 0.02;
/// The search takes longer with each component and core. More components are no coupled model, and more threads are damage.
const MAX_COMPONENTS: usize = 64;
const MAX_THREADS: u32 = 1024;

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

/// A component as it ran.
struct Component {
    threads: u64,
    /// The work of its busiest rank, times its ranks.
    work: f64,
}

/// The ranks of each component that make the slowest as quick as it can be. Each core in turn goes to the slowest.
fn best_ranks(components: &[Component], cores: u64) -> Vec<u64> {
    let mut ranks = vec![1; components.len()];
    let mut left = cores
        - components
            .iter()
            .map(|component| component.threads)
            .sum::<u64>();
    loop {
        let fitting = (0..ranks.len()).filter(|position| components[*position].threads <= left);
        let time = |position: &usize| {
            (
                (components[*position].work / ranks[*position] as f64) as u64,
                Reverse(*position),
            )
        };
        let Some(slowest) = fitting.max_by_key(time) else {
            return ranks;
        };
        ranks[slowest] += 1;
        left -= components[slowest].threads;
    }
}

/// Finds the best split of the run's cores, if it has several components and a replay shows that to be better.
pub fn find(trace: &Trace, work: &Work, grid: &Grid, what_if: &WhatIf<'_>) -> Option<Split> {
    let named = trace.components();
    if !(2..=MAX_COMPONENTS).contains(&named.len()) || work.rows.len() < trace.ranks.len() {
        return None;
    }
    let mut components = Vec::new();
    let mut cores = 0;
    for (_, ranks) in &named {
        let threads = trace.ranks[ranks[0] as usize]
            .threads
            .clamp(1, MAX_THREADS)
            .into();
        let busiest = ranks
            .iter()
            .map(|rank| sum(&work.rows[*rank as usize]))
            .fold(0.0, f64::max);
        components.push(Component {
            threads,
            work: busiest * ranks.len() as f64,
        });
        cores += threads * ranks.len() as u64;
    }

    let mut shares = Vec::new();
    let mut factors = vec![Vec::new(); trace.ranks.len()];
    for (((name, members), component), ranks) in named
        .iter()
        .zip(&components)
        .zip(best_ranks(&components, cores))
    {
        for rank in members {
            factors[*rank as usize] = vec![members.len() as f32 / ranks as f32; grid.columns()];
        }
        shares.push(Share {
            name: (*name).into(),
            ranks_now: members.len() as u64,
            ranks,
            cores: ranks * component.threads,
        });
    }
    let recorded = what_if.recorded_end();
    let share_saved = 1.0 - what_if.end(&factors, Network::Recorded) / recorded;
    let length = if trace.summarised.is_some() {
        trace.length() as f64
    } else {
        recorded
    };
    (share_saved >= WORTHWHILE).then_some(Split {
        shares,
        gain: share_saved * length,
    })
}
