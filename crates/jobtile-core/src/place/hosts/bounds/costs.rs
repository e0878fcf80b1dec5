//! A greedy lower bound on cost, from marginal costs.
//!
//! Each further rank on a node adds some cost. A column for each such cost counts how many ranks a
//! node takes at no more than it, and the bound gives every rank the cheapest place that is left.

use super::{Bounds, ColumnSums};
use crate::place::cost::{Cost, NODE_CORES, NODE_GPUS};
use crate::place::hosts::remaining::Remaining;

/// Costs are bounded by zero for a node that holds more ranks than this.
const MAX_COSTED: u32 = 1024;

/// A node's size is the single entry `gpus * GPU_WEIGHT + cores`. With a column for each, the
/// bound could take the fewest GPUs from some nodes and the fewest cores from others.
const GPU_WEIGHT: i64 = 1 << 34;

/// A cost that one more rank of a class can have.
#[derive(Clone, Copy)]
pub struct Tier {
    cost: Cost,
    /// The column that counts how many ranks cost no more than this.
    column: usize,
}

/// Some further ranks on a node, each of which adds the same cost.
struct MarginalCost {
    cost: Cost,
    ranks: i64,
}

fn ranks_within(marginal_costs: &[MarginalCost], max: Cost) -> i64 {
    let affordable = marginal_costs
        .iter()
        .filter(|marginal| marginal.cost <= max);
    affordable.map(|marginal| marginal.ranks).sum()
}

impl Bounds<'_> {
    /// Adds the columns for [`Self::min_cost`], which take a packing or more for each group.
    pub fn with_costs(mut self) -> Self {
        let classes = self.groups.first().map_or(0, |node| node.max_alone.len());
        // This is what a node costs for certain: its size, and its first rank if it must have one.
        let mut fixed_costs: Vec<Cost> = self.groups.iter().map(|node| node.size()).collect();
        for class in 0..classes {
            let by_group: Vec<Vec<MarginalCost>> = (0..self.groups.len())
                .map(|group| self.marginal_costs(group, class))
                .collect();
            for (group, marginal_costs) in by_group.iter().enumerate() {
                if classes == 1
                    && self.min_ranks[group] > 0
                    && let Some(first) = marginal_costs.first()
                {
                    fixed_costs[group] += first.cost;
                }
            }
            self.add_tiers(&by_group);
        }
        self.first_cost_column = Some(self.columns.len());
        for field in 0..NODE_GPUS {
            self.add_column(fixed_costs.iter().map(|cost| -cost.0[field]).collect());
        }
        let sizes = fixed_costs
            .iter()
            .map(|cost| cost.0[NODE_GPUS] * GPU_WEIGHT + cost.0[NODE_CORES]);
        self.add_column(sizes.map(|size| -size).collect());
        self
    }

    /// Adds the tiers of the next class, given its marginal costs on a node of each group.
    fn add_tiers(&mut self, by_group: &[Vec<MarginalCost>]) {
        let mut costs: Vec<Cost> = by_group
            .iter()
            .flatten()
            .map(|marginal| marginal.cost)
            .collect();
        costs.sort_unstable();
        costs.dedup();
        let mut tiers = Vec::with_capacity(costs.len());
        for cost in costs {
            let entries = by_group
                .iter()
                .map(|marginal_costs| ranks_within(marginal_costs, cost));
            let column = self.add_column(entries.collect());
            tiers.push(Tier { cost, column });
        }
        self.tiers.push(tiers);
    }

    /// Returns what each further rank of a class adds to the cost of one node.
    fn marginal_costs(&self, group: usize, class: usize) -> Vec<MarginalCost> {
        let node = self.groups[group];
        let max = self.columns[class][group] as u32;
        let cost_of = |count| {
            node.pack_alone(class, count, false)
                .map(|packing| packing.cost)
        };
        // Beside other classes, overflow and a split of the node's GPUs can make ranks cheaper than
        // they are alone.
        let depends_on_others = node.max_alone.len() > 1
            && (node.rules.classes[class].overflows || node.rules.splits_node_gpus());
        if max == 0 || max > MAX_COSTED || depends_on_others || cost_of(max) == Some(Cost::ZERO) {
            return vec![MarginalCost {
                cost: Cost::ZERO,
                ranks: max.into(),
            }];
        }
        let mut marginal_costs = Vec::with_capacity(max as usize);
        let mut previous = Cost::ZERO;
        for count in 1..=max {
            let cost = cost_of(count).unwrap_or(previous);
            marginal_costs.push(MarginalCost {
                cost: cost - previous,
                ranks: 1,
            });
            previous = cost;
        }
        marginal_costs
    }

    /// Returns a lower bound on the cost of placing what remains on nodes with these sums. It
    /// includes the size of the nodes.
    pub fn min_cost(&self, sums: &ColumnSums, remaining: &Remaining) -> Cost {
        let Some(first_column) = self.first_cost_column else {
            return Cost::ZERO;
        };
        let size = self.size(sums);
        let greedy = size + self.greedy_cost(sums, remaining);
        // The cost of the first ranks is a bound only if no later rank can lower it.
        let mut fixed = size;
        if self
            .tiers
            .iter()
            .flatten()
            .all(|tier| tier.cost >= Cost::ZERO)
        {
            for field in 0..NODE_GPUS {
                fixed.0[field] = -sums[first_column + field];
            }
        }
        greedy.max(fixed)
    }

    /// Returns what the ranks cost if each takes the cheapest place that the nodes have left.
    pub fn greedy_cost(&self, sums: &ColumnSums, remaining: &Remaining) -> Cost {
        let mut cost = Cost::ZERO;
        for (tiers, range) in self.tiers.iter().zip(&remaining.ranks) {
            let mut placed = 0;
            for tier in tiers {
                // A place that lowers the cost is worth taking even by ranks that are optional.
                let ranks = if tier.cost < Cost::ZERO {
                    range.max
                } else {
                    range.min
                };
                let within_tier = sums[tier.column].min(ranks).max(placed);
                cost += tier.cost * (within_tier - placed);
                placed = within_tier;
            }
        }
        cost
    }

    /// Returns the size of the nodes with these sums, or zero if the table has no costs.
    pub fn size(&self, sums: &ColumnSums) -> Cost {
        let mut size = Cost::ZERO;
        if let Some(first_column) = self.first_cost_column {
            let combined = -sums[first_column + NODE_GPUS];
            size.0[NODE_GPUS] = combined / GPU_WEIGHT;
            size.0[NODE_CORES] = combined % GPU_WEIGHT;
        }
        size
    }

    /// Returns the class and the column of every tier.
    pub fn tier_columns(&self) -> impl Iterator<Item = (usize, usize)> {
        let classes = self.tiers.iter().enumerate();
        classes.flat_map(|(class, tiers)| tiers.iter().map(move |tier| (class, tier.column)))
    }

    /// Returns the sums without the column of the nodes' size.
    pub fn without_size<'s>(&self, sums: &'s ColumnSums) -> &'s [i64] {
        match self.first_cost_column {
            Some(first_column) => &sums[..first_column + NODE_GPUS],
            None => sums,
        }
    }
}
