//! How far ranks can drift: done(j) is at most done(i) plus the least sum of lags from i to j.
//!
//! The named patterns have closed forms, so their size costs nothing.

mod show;
mod wave;

use crate::graph::{Diameter, Edge, Graph, UNREACHED};
use crate::pattern::{Pattern, Shape, Stall};

/// What holds ranks together beyond their own needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Restraint {
    /// One send in so many waits for its receive.
    pub sync_every: Option<u32>,
    pub barrier_every: Option<u32>,
}

impl Restraint {
    /// The lag of the need that a waiting send adds against an edge. A receive without lag is posted a step earlier.
    fn lag_back(self, lag: u32) -> Option<u64> {
        self.sync_every
            .map(|every| u64::from(every) + u64::from(lag == 0))
    }
}

pub struct Cure {
    pub restraint: Restraint,
    pub max_skew: u64,
    /// What it adds in each step, on average.
    pub messages: f64,
}

pub struct Bound<'a> {
    pub pattern: &'a Pattern,
    pub restraint: Restraint,
}

impl Bound<'_> {
    fn graph(&self) -> Graph {
        let mut edges = Vec::new();
        self.pattern.for_each_edge(|edge| {
            let back = self.restraint.lag_back(edge.lag).map(|lag| Edge {
                from: edge.to,
                to: edge.from,
                lag: lag.min(u32::MAX.into()) as u32,
            });
            edges.extend([edge].into_iter().chain(back));
        });
        Graph::new(self.pattern.ranks as usize, edges)
    }

    fn distance(&self, from: u32, to: u32) -> u64 {
        let (ranks, back) = (self.pattern.ranks, |lag| {
            self.restraint.lag_back(lag).unwrap_or(UNREACHED)
        });
        match &self.pattern.shape {
            _ if from == to => 0,
            Shape::Ring => {
                let ahead = u64::from((to + ranks - from) % ranks);
                ahead.min(back(1).saturating_mul(u64::from(ranks) - ahead))
            }
            Shape::Mesh { sides, wraps } => {
                let (mut from, mut to, mut sum) = (from, to, 0);
                for side in sides.iter().rev() {
                    let apart = (from % side).abs_diff(to % side);
                    (from, to, sum) = (
                        from / side,
                        to / side,
                        sum + if *wraps {
                            apart.min(side - apart)
                        } else {
                            apart
                        },
                    );
                }
                sum.into()
            }
            Shape::Star { lag, answers } => {
                let outward = if *answers { 1 } else { back(*lag) };
                u64::from(if from == 0 { 0 } else { *lag }).saturating_add(if to == 0 {
                    0
                } else {
                    outward
                })
            }
            Shape::Allreduce | Shape::Listed(_) => 1,
        }
    }

    /// Nothing if there is no limit.
    pub fn max_skew(&self) -> Option<Diameter> {
        let last = self.pattern.ranks - 1;
        let reach = |from| (0..=last).map(|to| (self.distance(from, to), from)).max();
        let free = match &self.pattern.shape {
            Shape::Listed(_) => self.graph().diameter(),
            shape => {
                let leaf = matches!(shape, Shape::Star { .. })
                    .then(|| reach(last))
                    .flatten();
                reach(0)
                    .max(leaf)
                    .filter(|(skew, _)| *skew != UNREACHED)
                    .map(|(skew, from)| Diameter::exactly(skew, from))
            }
        };
        let Some(period) = self.restraint.barrier_every.map(u64::from) else {
            return free;
        };
        let capped = |free: Diameter| Diameter {
            at_least: free.at_least.min(period),
            at_most: free.at_most.min(period),
            ..free
        };
        Some(free.map_or(Diameter::exactly(period, 0), capped))
    }

    /// For a pattern with no limit.
    fn runaways(&self) -> Vec<u32> {
        if let Shape::Listed(_) = self.pattern.shape {
            self.graph().runaways()
        } else {
            (1..self.pattern.ranks).collect()
        }
    }

    /// `UNREACHED` where there is no limit.
    pub fn steps_done(&self, stalls: &[Stall]) -> Vec<u64> {
        let sources = stalls
            .iter()
            .map(|stall| (stall.rank, u64::from(stall.step) - 1));
        let free = if let Shape::Listed(_) = self.pattern.shape {
            self.graph().distances(sources)
        } else {
            let least = |to| {
                sources
                    .clone()
                    .map(|(from, done)| done.saturating_add(self.distance(from, to)))
                    .min()
            };
            (0..self.pattern.ranks)
                .map(|to| least(to).unwrap_or(UNREACHED))
                .collect()
        };
        let first = stalls.iter().map(|stall| u64::from(stall.step)).min();
        let barrier = first
            .zip(self.restraint.barrier_every)
            .map(|(step, period)| step.next_multiple_of(period.into()));
        free.into_iter()
            .map(|done| done.min(barrier.unwrap_or(UNREACHED)))
            .collect()
    }

    /// The ways to keep the skew to `wanted`, which is at least 1. The one that adds the fewest messages is first.
    pub fn cures(&self, wanted: u32) -> Vec<Cure> {
        let (mut edges, pattern) = (0.0, self.pattern);
        pattern.for_each_edge(|_| edges += 1.0);
        let cure = |restraint: Restraint, messages: f64| {
            let max_skew = Bound { pattern, restraint }.max_skew()?.at_most;
            (max_skew <= wanted.into()).then_some(Cure {
                restraint,
                max_skew,
                messages,
            })
        };
        let waiting = |every: u32| {
            cure(
                Restraint {
                    sync_every: Some(every),
                    ..self.restraint
                },
                edges / f64::from(every),
            )
        };
        let (mut works, mut fails) = (0, u64::from(wanted) + 1);
        while works + 1 < fails {
            // The first try settles most graphs, on which waiting sends do not help.
            let every = if works == 0 { 1 } else { works.midpoint(fails) };
            if waiting(every as u32).is_some() {
                works = every
            } else {
                fails = every
            }
        }
        let barrier = cure(
            Restraint {
                barrier_every: Some(wanted),
                ..self.restraint
            },
            2.0 * f64::from(pattern.ranks - 1) / f64::from(wanted),
        );
        let mut cures: Vec<Cure> = (works > 0)
            .then(|| waiting(works as u32))
            .flatten()
            .into_iter()
            .chain(barrier)
            .collect();
        cures.sort_by(|a, b| a.messages.total_cmp(&b.messages));
        cures
    }
}
