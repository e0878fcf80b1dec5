//! Lagrangian relaxation: a lower bound on the size of the chosen nodes that takes their room into
//! account.
//!
//! The smallest nodes may not hold the job. The relaxation drops that constraint and puts a price
//! on it, the multiplier: each node is credited for the ranks that it holds, and the job is charged
//! for the ranks that must be held. Any multiplier gives a bound. The best one, found by bisection,
//! makes it nearly exact, so that only choices near the best are searched, however many nodes
//! there are.

use super::bounds::{Bounds, ColumnSums};
use super::remaining::Remaining;
use crate::place::cost::{Cost, NODE_CORES, NODE_GPUS};
use crate::place::math::gcd;

/// The allowance for floating-point error: far more than rounding can add, and far less than a
/// core.
const TOLERANCE: f64 = 1e-3;
const BISECTION_STEPS: u32 = 80;

/// The relaxation of the constraint that one column reaches a target.
pub struct LagrangianBound {
    column: usize,
    /// What the column must reach, if the ranks are to be placed at the lowest cost.
    target: i64,
    multiplier: f64,
    /// A GPU counts as this many cores, which is more than all the nodes have.
    gpu_weight: i64,
    /// The groups from the lowest reduced cost up.
    ranking: Vec<ReducedCost>,
    /// The lowest cost of placing the ranks, without the nodes' size.
    placement_cost: Cost,
}

/// The size of one node of a group, less its credit.
#[derive(Clone, Copy)]
struct ReducedCost {
    group: usize,
    cost: f64,
}

/// An optimum of the relaxed problem.
struct Relaxed {
    reduced_cost: f64,
    column_sum: i64,
}

impl LagrangianBound {
    /// Returns a bound for each tier of cost. With a single group there is no choice to bound.
    pub fn for_each_tier(bounds: &Bounds<'_>, job: &Remaining, nodes: i64) -> Vec<Self> {
        if bounds.groups.len() <= 1 {
            return Vec::new();
        }
        let best_case = bounds.best_case(&bounds.zero_sums(), 0, nodes);
        let placement_cost = bounds.greedy_cost(&best_case, job);
        let mut gpu_weight = 1;
        for node in &bounds.groups {
            gpu_weight += node.size().0[NODE_CORES] * node.group.count;
        }
        let mut relaxations = Vec::new();
        for (class, column) in bounds.tier_columns() {
            let mut relaxation = Self {
                column,
                target: best_case[column].min(job.ranks[class].min),
                multiplier: 0.0,
                gpu_weight,
                ranking: Vec::new(),
                placement_cost,
            };
            relaxation.optimize_multiplier(bounds, nodes);
            relaxations.push(relaxation);
        }
        relaxations
    }

    /// A higher multiplier favours nodes with more room, so the best is where the cheapest nodes
    /// just reach the target.
    fn optimize_multiplier(&mut self, bounds: &Bounds<'_>, nodes: i64) {
        let mut low = 0.0;
        let mut high = (self.gpu_weight * 257) as f64;
        for _ in 0..BISECTION_STEPS {
            self.set_multiplier(bounds, f64::midpoint(low, high));
            if self.take_cheapest(bounds, 0, nodes).column_sum < self.target {
                low = self.multiplier;
            } else {
                high = self.multiplier;
            }
        }
    }

    fn set_multiplier(&mut self, bounds: &Bounds<'_>, multiplier: f64) {
        self.multiplier = multiplier;
        self.ranking.clear();
        for (group, node) in bounds.groups.iter().enumerate() {
            let size = node.size();
            let weight = (size.0[NODE_GPUS] * self.gpu_weight + size.0[NODE_CORES]) as f64;
            let credit = multiplier * bounds.entry(self.column, group) as f64;
            self.ranking.push(ReducedCost {
                group,
                cost: weight - credit,
            });
        }
        self.ranking.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    }

    /// Solves the relaxed problem: takes the `nodes` cheapest nodes from `first_group` on.
    fn take_cheapest(&self, bounds: &Bounds<'_>, first_group: usize, mut nodes: i64) -> Relaxed {
        let mut relaxed = Relaxed {
            reduced_cost: 0.0,
            column_sum: 0,
        };
        for &ReducedCost { group, cost } in &self.ranking {
            if group >= first_group {
                let count = nodes.min(bounds.hosts_in(group));
                nodes -= count;
                relaxed.reduced_cost += cost * count as f64;
                relaxed.column_sum += count * bounds.entry(self.column, group);
            }
        }
        relaxed
    }

    /// Returns a lower bound on the cost of the nodes in `sums` and `nodes_left` more from the
    /// groups from `first_group` on.
    ///
    /// It holds for a choice that misses the target too. Such a choice places its ranks at a higher
    /// cost, which outweighs any size.
    pub fn min_cost(
        &self,
        bounds: &Bounds<'_>,
        sums: &ColumnSums,
        first_group: usize,
        nodes_left: i64,
    ) -> Cost {
        let reduced_cost = self
            .take_cheapest(bounds, first_group, nodes_left)
            .reduced_cost;
        let charge = self.multiplier * (self.target - sums[self.column]) as f64;
        let min_weight = (reduced_cost + charge - TOLERANCE - charge.abs() * 1e-12)
            .ceil()
            .max(0.0) as i64;
        let min_gpus = min_weight / self.gpu_weight;
        let min_cores = min_weight % self.gpu_weight;

        let mut cost = self.placement_cost + bounds.size(sums);
        let gpus = next_reachable(bounds, first_group, nodes_left, NODE_GPUS, min_gpus);
        cost.0[NODE_GPUS] += gpus;
        // With more GPUs than the minimum, the weight is reached whatever the cores are.
        if gpus == min_gpus {
            cost.0[NODE_CORES] +=
                next_reachable(bounds, first_group, nodes_left, NODE_CORES, min_cores);
        }
        cost
    }
}

/// Rounds `min` up to a sum that `nodes` nodes from `first_group` on might have in a field of their
/// size. Such a sum is `nodes` times the size of any one of them, plus multiples of how they
/// differ.
fn next_reachable(
    bounds: &Bounds<'_>,
    first_group: usize,
    nodes: i64,
    field: usize,
    min: i64,
) -> i64 {
    let mut sizes = bounds.groups[first_group..]
        .iter()
        .map(|node| node.size().0[field]);
    let first_size = sizes.next().unwrap_or(0);
    let step = sizes.map(|size| (size - first_size).abs()).fold(0, gcd);
    if step == 0 {
        first_size * nodes
    } else {
        min + (first_size * nodes - min).rem_euclid(step)
    }
}
