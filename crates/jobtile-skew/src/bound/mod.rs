//! How far ranks can drift: done(j) is at most done(i) plus the least sum of lags from i to j.
//!
//! The named patterns have closed forms, so their size costs nothing.

mod analysis;
mod wave;

pub use self::analysis::Analysis;
use crate::graph::{Diameter, Edge, Graph, UNREACHED};
use crate::pattern::{Pattern, Shape, Stall};

/// What holds ranks together beyond their own needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Restraint {
    /// One send in so many is synchronous, and so waits for its receive.
    pub sync_every: Option<u32>,
    /// All ranks meet at a barrier after so many steps.
    pub barrier_every: Option<u32>,
}

impl Restraint {
    /// The lag of the need that a waiting send adds against an edge. A receive without lag is posted a step earlier.
    fn lag_back(self, lag: u32) -> Option<u64> {
        self.sync_every
            .map(|every| u64::from(every) + u64::from(lag == 0))
    }
}

/// A restraint that keeps the skew within a wanted limit.
pub struct Remedy {
    /// The synchronous sends or barriers to use.
    pub restraint: Restraint,
    /// The greatest skew that is left with them.
    pub max_skew: u64,
    /// The messages that the restraint adds in each step, on average.
    pub messages: f64,
}

/// The limit on the skew of a pattern under a restraint.
pub struct Bound<'a> {
    /// Which rank needs which.
    pub pattern: &'a Pattern,
    /// What else holds the ranks together.
    pub restraint: Restraint,
}

/// The number of hops between two ranks of a mesh.
fn mesh_distance(sides: &[u32], wraps: bool, mut from: u32, mut to: u32) -> u32 {
    let mut hops = 0;
    for side in sides.iter().rev() {
        let apart = (from % side).abs_diff(to % side);
        hops += if wraps {
            apart.min(side - apart)
        } else {
            apart
        };
        from /= side;
        to /= side;
    }
    hops
}

impl Bound<'_> {
    fn graph(&self) -> Graph {
        let mut edges = Vec::new();
        self.pattern.for_each_edge(|edge| {
            edges.push(edge);
            if let Some(lag) = self.restraint.lag_back(edge.lag) {
                edges.push(Edge {
                    from: edge.to,
                    to: edge.from,
                    lag: lag.min(u32::MAX.into()) as u32,
                });
            }
        });
        Graph::new(self.pattern.ranks as usize, edges)
    }

    /// The distance against the direction of an edge with this lag.
    fn distance_back(&self, lag: u32) -> u64 {
        self.restraint.lag_back(lag).unwrap_or(UNREACHED)
    }

    /// The least sum of lags between two ranks of a named pattern, in closed form.
    fn distance(&self, from: u32, to: u32) -> u64 {
        if from == to {
            return 0;
        }
        let ranks = self.pattern.ranks;
        match &self.pattern.shape {
            Shape::Ring => {
                let ahead = u64::from((to + ranks - from) % ranks);
                let behind = u64::from(ranks) - ahead;
                ahead.min(self.distance_back(1).saturating_mul(behind))
            }
            Shape::Mesh { sides, wraps } => mesh_distance(sides, *wraps, from, to).into(),
            Shape::Star { lag, answers } => {
                let inward = if from == 0 { 0 } else { u64::from(*lag) };
                let outward = if to == 0 {
                    0
                } else if *answers {
                    1
                } else {
                    self.distance_back(*lag)
                };
                inward.saturating_add(outward)
            }
            Shape::Allreduce | Shape::Listed(_) => 1,
        }
    }

    /// The greatest distance from a rank of a named pattern.
    fn reach(&self, from: u32) -> Option<u64> {
        (0..self.pattern.ranks)
            .map(|to| self.distance(from, to))
            .max()
    }

    fn max_skew_without_barriers(&self) -> Option<Diameter> {
        if let Shape::Listed(_) = self.pattern.shape {
            return self.graph().diameter();
        }
        // No rank reaches further than rank 0, but for the leaves of a star.
        let mut skew = Diameter::exactly(self.reach(0)?, 0);
        if let Shape::Star { .. } = self.pattern.shape {
            let leaf = self.pattern.ranks - 1;
            let reach = self.reach(leaf)?;
            if reach >= skew.at_most {
                skew = Diameter::exactly(reach, leaf);
            }
        }
        (skew.at_most != UNREACHED).then_some(skew)
    }

    /// The most steps by which a rank can get ahead of another, or `None` if there is no limit.
    pub fn max_skew(&self) -> Option<Diameter> {
        let without_barriers = self.max_skew_without_barriers();
        let Some(period) = self.restraint.barrier_every.map(u64::from) else {
            return without_barriers;
        };
        Some(match without_barriers {
            Some(skew) => Diameter {
                at_least: skew.at_least.min(period),
                at_most: skew.at_most.min(period),
                from: skew.from,
            },
            None => Diameter::exactly(period, 0),
        })
    }

    /// The ranks that can run away, in a pattern whose skew has no limit.
    fn runaways(&self) -> Vec<u32> {
        if let Shape::Listed(_) = self.pattern.shape {
            self.graph().runaways()
        } else {
            (1..self.pattern.ranks).collect()
        }
    }

    /// The steps that each rank can do while the stalls last, or `UNREACHED` where there is no limit.
    pub fn steps_done(&self, stalls: &[Stall]) -> Vec<u64> {
        let sources = stalls
            .iter()
            .map(|stall| (stall.rank, u64::from(stall.step) - 1));
        let mut steps_done;
        if let Shape::Listed(_) = self.pattern.shape {
            steps_done = self.graph().distances(sources);
        } else {
            steps_done = vec![UNREACHED; self.pattern.ranks as usize];
            for (from, source_done) in sources {
                for (to, done) in (0..).zip(&mut steps_done) {
                    *done = source_done
                        .saturating_add(self.distance(from, to))
                        .min(*done);
                }
            }
        }
        let first_stall = stalls.iter().map(|stall| u64::from(stall.step)).min();
        if let (Some(step), Some(period)) = (first_stall, self.restraint.barrier_every) {
            let barrier = step.next_multiple_of(period.into());
            for done in &mut steps_done {
                *done = barrier.min(*done);
            }
        }
        steps_done
    }

    /// The remedy that a restraint is, if it keeps the skew to `wanted`.
    fn remedy(&self, restraint: Restraint, messages: f64, wanted: u32) -> Option<Remedy> {
        let bound = Bound {
            pattern: self.pattern,
            restraint,
        };
        let max_skew = bound.max_skew()?.at_most;
        (max_skew <= wanted.into()).then_some(Remedy {
            restraint,
            max_skew,
            messages,
        })
    }

    /// The rarest synchronous sends that keep the skew to `wanted`, by binary search on their period.
    fn synchronous_remedy(&self, wanted: u32) -> Option<Remedy> {
        let mut edges = 0.0;
        self.pattern.for_each_edge(|_| edges += 1.0);
        let mut best = None;
        let mut works = 0;
        let mut fails = u64::from(wanted) + 1;
        while works + 1 < fails {
            // The first try settles most graphs, on which waiting sends do not help.
            let every = if works == 0 { 1 } else { works.midpoint(fails) };
            let restraint = Restraint {
                sync_every: Some(every as u32),
                ..self.restraint
            };
            match self.remedy(restraint, edges / every as f64, wanted) {
                Some(remedy) => {
                    works = every;
                    best = Some(remedy);
                }
                None => fails = every,
            }
        }
        best
    }

    fn barrier_remedy(&self, wanted: u32) -> Option<Remedy> {
        let restraint = Restraint {
            barrier_every: Some(wanted),
            ..self.restraint
        };
        let messages = 2.0 * f64::from(self.pattern.ranks - 1) / f64::from(wanted);
        self.remedy(restraint, messages, wanted)
    }

    /// The ways to keep the skew to `wanted`, which is at least 1. The one that adds the fewest messages is first.
    pub fn remedies(&self, wanted: u32) -> Vec<Remedy> {
        let mut remedies = Vec::new();
        remedies.extend(self.synchronous_remedy(wanted));
        remedies.extend(self.barrier_remedy(wanted));
        remedies.sort_by(|a, b| a.messages.total_cmp(&b.messages));
        remedies
    }
}
