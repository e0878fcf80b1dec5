//! The residual problem: the part of a job that a partial assignment has not yet covered.

use super::capacity::Load;
use super::totals::PerTotal;
use crate::job::{Geometry, Range};
use crate::place::math::{round_down, round_up};

/// The ranks that are still to be placed, and the totals that nodes must still give.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Remaining {
    /// The ranks of each class.
    pub ranks: Vec<Range>,
    /// How much of each total the nodes must still give.
    pub totals: PerTotal<Range>,
}

impl Remaining {
    /// Returns the whole job, as it is on `nodes` nodes.
    pub fn of(geometry: &Geometry, nodes: i64) -> Self {
        let totals = &geometry.totals;
        let step = geometry.tile.map_or(1, |tile| tile.step.into());
        let mut cores = Range::ANY;
        if let Some(range) = totals.cores {
            // Nodes give cores in whole tiles.
            cores.min = round_up(range.min, step);
            cores.max = if range.is_bounded() {
                round_down(range.max, step)
            } else {
                range.max
            };
        }
        Self {
            ranks: geometry
                .components
                .iter()
                .map(|component| component.processes.on(nodes))
                .collect(),
            totals: PerTotal {
                cores,
                sockets: totals.sockets.unwrap_or(Range::ANY),
                hwthreads: totals.hwthreads.unwrap_or(Range::ANY),
            },
        }
    }

    /// Returns what remains once `nodes` nodes each hold `ranks` with this load.
    pub fn after(&self, ranks: &[u32], load: &Load, nodes: i64) -> Self {
        let mut ranks_left = Vec::with_capacity(ranks.len());
        for (&range, &count) in self.ranks.iter().zip(ranks) {
            ranks_left.push(subtract(range, Range::exactly(count.into()), nodes));
        }
        Self {
            ranks: ranks_left,
            totals: PerTotal {
                cores: subtract(self.totals.cores, load.gives.cores, nodes),
                sockets: subtract(self.totals.sockets, load.gives.sockets, nodes),
                hwthreads: subtract(self.totals.hwthreads, load.gives.hwthreads, nodes),
            },
        }
    }

    /// Returns how many ranks must still be placed, over all classes.
    pub fn min_ranks(&self) -> i64 {
        self.ranks.iter().map(|range| range.min).sum()
    }

    /// Returns how many ranks may still be placed, over all classes.
    pub fn max_ranks(&self) -> i64 {
        self.ranks.iter().map(|range| range.max).sum()
    }

    /// Returns the ranks that must still be placed, each counted with the weight of its class.
    pub fn weighted_ranks(&self, weights: &[i64]) -> i64 {
        let mut sum: i64 = 0;
        for (weight, range) in weights.iter().zip(&self.ranks) {
            sum = sum.saturating_add(weight.saturating_mul(range.min));
        }
        sum
    }
}

/// Returns what is left of `range` once `nodes` nodes each give an amount within `per_node`.
fn subtract(range: Range, per_node: Range, nodes: i64) -> Range {
    Range {
        min: (range.min - per_node.max * nodes).max(0),
        max: if range.is_bounded() {
            range.max - per_node.min * nodes
        } else {
            range.max
        },
    }
}
