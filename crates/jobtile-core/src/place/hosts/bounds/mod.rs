//! Surrogate relaxation: the bounds that prune the branch-and-bound searches over hosts.
//!
//! The limits of single nodes are added up into limits on the whole set of nodes. The bounds form
//! a table with a row for each group of hosts and a column for each quantity, such as the ranks
//! that one node holds. A set of nodes is summarized by the sum of each column over its nodes.
//!
//! Every column is written so that more is better, which means that costs and lower limits are
//! negated. The best that any `n` nodes can do is then the sum of the `n` greatest entries of each
//! column.
//!
//! `constraints` builds the columns that decide whether the job can fit, and `costs` those that
//! bound its cost. `usage` and `hull` bound how much of a total the ranks use.

mod constraints;
mod costs;
mod hull;
mod usage;

use std::cmp::Ordering;

pub use self::constraints::Constraint;
use self::costs::Tier;
use self::hull::LowerHull;
use self::usage::PARTS;
use super::capacity::NodeCapacity;
use super::remaining::Remaining;
use super::totals::{PerTotal, Total};
use crate::job::{Range, UNBOUNDED};
use crate::place::math::{gcd, round_up};

/// The sum of each column over some nodes.
pub type ColumnSums = Vec<i64>;

/// The table of bounds for one job on some groups of hosts.
pub struct Bounds<'a> {
    /// The rows: a node of each group, from the one that holds the largest number of ranks down.
    /// Wherever the searches number a group, the number is an index into this list.
    pub groups: Vec<&'a NodeCapacity<'a>>,
    /// The meaning of the first columns. Column `c` is the room for class `c` alone.
    pub constraints: Vec<Constraint>,
    /// For each column, the entry of each group.
    columns: Vec<Vec<i64>>,
    /// For each column, the groups from the greatest entry down.
    ranking: Vec<Vec<usize>>,
    /// The minimum that a rank of each class uses of each total, in [`PARTS`].
    usage: PerTotal<Vec<i64>>,
    /// The minimum that a node gives of each total, as a function of its ranks.
    hulls: PerTotal<LowerHull>,
    max_cores_per_socket: i64,
    max_threads_per_core: i64,
    /// Every node's count of ranks is a multiple of this.
    rank_multiple: i64,
    /// For each class, the costs that one more rank can have, in rising order.
    tiers: Vec<Vec<Tier>>,
    /// The first of the columns that hold the cost of a node's first rank, field by field. The
    /// node's size follows them. Both are negated.
    first_cost_column: Option<usize>,
    /// For each group, the maximum number of ranks on one node, over all classes.
    pub max_ranks: Vec<i64>,
    /// For each group, the fewest ranks on one node, over all classes.
    pub min_ranks: Vec<i64>,
}

impl<'a> Bounds<'a> {
    /// Builds the columns that decide whether the job can fit with at most `max_per_node` ranks on
    /// a node. `job` must have the greatest numbers of ranks that will be asked about.
    pub fn new(
        groups: &[&'a NodeCapacity<'a>],
        job: &Remaining,
        may_be_empty: bool,
        max_per_node: i64,
    ) -> Self {
        let mut groups = groups.to_vec();
        groups.retain(|node| i64::from(node.min_ranks()) <= max_per_node);
        let max_per_node = max_per_node.min(job.max_ranks());
        groups.sort_by_key(|node| (-max_per_node.min(node.max_ranks().into()), node.size()));

        let min_per_node = if may_be_empty { 0 } else { 1 };
        let max_ranks: Vec<i64> = groups
            .iter()
            .map(|node| max_per_node.min(node.max_ranks().into()))
            .collect();
        let min_ranks: Vec<i64> = groups
            .iter()
            .map(|node| node.min_ranks().max(min_per_node).into())
            .collect();
        let rank_multiple = if min_ranks == max_ranks {
            max_ranks.iter().copied().fold(0, gcd).max(1)
        } else {
            1
        };
        let mut bounds = Self {
            groups,
            constraints: Vec::new(),
            columns: Vec::new(),
            ranking: Vec::new(),
            usage: PerTotal::default(),
            hulls: PerTotal::default(),
            max_cores_per_socket: 1,
            max_threads_per_core: 1,
            rank_multiple,
            tiers: Vec::new(),
            first_cost_column: None,
            max_ranks,
            min_ranks,
        };
        bounds.add_constraints(job, max_per_node);
        bounds
    }

    /// Appends a column and returns its index.
    fn add_column(&mut self, column: Vec<i64>) -> usize {
        let mut ranking: Vec<usize> = (0..column.len()).collect();
        ranking.sort_by_key(|group| -column[*group]);
        self.ranking.push(ranking);
        self.columns.push(column);
        self.columns.len() - 1
    }

    /// Returns what one node of a group adds to a column.
    pub fn entry(&self, column: usize, group: usize) -> i64 {
        self.columns[column][group]
    }

    /// Returns how many hosts a group has.
    pub fn hosts_in(&self, group: usize) -> i64 {
        self.groups[group].group.count
    }

    /// Returns how many hosts the groups from `first_group` on have together.
    pub fn hosts_from(&self, first_group: usize) -> i64 {
        self.groups[first_group..]
            .iter()
            .map(|node| node.group.count)
            .sum()
    }

    /// Returns the sums over no nodes.
    pub fn zero_sums(&self) -> ColumnSums {
        vec![0; self.columns.len()]
    }

    /// Returns `sums` with `nodes` more nodes of a group. A negative number takes nodes away.
    pub fn plus(&self, sums: &ColumnSums, group: usize, nodes: i64) -> ColumnSums {
        sums.iter()
            .zip(&self.columns)
            .map(|(sum, column)| sum + column[group] * nodes)
            .collect()
    }

    /// Returns `sums` plus the maximum that `nodes` more nodes can add to each column, if they come
    /// from the groups from `first_group` on.
    pub fn best_case(&self, sums: &ColumnSums, first_group: usize, nodes: i64) -> ColumnSums {
        let mut best = sums.clone();
        for (column, sum) in best.iter_mut().enumerate() {
            let mut left = nodes;
            for &group in &self.ranking[column] {
                if group >= first_group {
                    let taken = left.min(self.hosts_in(group));
                    left -= taken;
                    *sum += taken * self.columns[column][group];
                }
            }
        }
        best
    }

    /// Returns false only if `nodes` nodes with these sums cannot hold what remains of the job.
    pub fn may_hold(&self, sums: &ColumnSums, remaining: &Remaining, nodes: i64) -> bool {
        for (constraint, &sum) in self.constraints.iter().zip(sums) {
            if sum < constraint.required_sum(remaining) {
                return false;
            }
        }
        remaining.ranks.iter().all(|range| range.min <= range.max)
            && round_up(remaining.min_ranks(), self.rank_multiple) <= remaining.max_ranks()
            && Total::ALL
                .into_iter()
                .all(|total| self.may_stay_within(total, remaining, nodes))
            && self.totals_agree(&remaining.totals)
    }

    /// As [`may_hold`](Self::may_hold), but the job's totals are left out.
    pub fn may_hold_ranks(&self, sums: &ColumnSums, remaining: &Remaining) -> bool {
        for (constraint, &sum) in self.constraints.iter().zip(sums) {
            let is_about_ranks = matches!(
                constraint,
                Constraint::Room(_) | Constraint::EnoughRanks | Constraint::EnoughRanksOf(_)
            );
            if is_about_ranks && sum < constraint.required_sum(remaining) {
                return false;
            }
        }
        remaining.ranks.iter().all(|range| range.min <= range.max)
    }

    /// Returns false only if the ranks need more of a total than the job may have.
    fn may_stay_within(&self, total: Total, remaining: &Remaining, nodes: i64) -> bool {
        let range = remaining.totals[total];
        if range.min > range.max {
            return false;
        }
        if !range.is_bounded() {
            return true;
        }
        remaining.weighted_ranks(&self.usage[total]) <= range.max * PARTS
            && self.hulls[total].min_sum(remaining.min_ranks(), nodes) <= range.max
    }

    /// Checks the totals against each other. Each socket has a core and each core a hwthread, and
    /// none has more than the largest does.
    fn totals_agree(&self, totals: &PerTotal<Range>) -> bool {
        let PerTotal {
            cores,
            sockets,
            hwthreads,
        } = totals;
        let cores_in_sockets = sockets.max * self.max_cores_per_socket;
        sockets.min <= cores.max.min(hwthreads.max)
            && cores.min <= hwthreads.max.min(cores_in_sockets)
            && hwthreads.min <= cores.max.min(cores_in_sockets) * self.max_threads_per_core
    }

    /// Narrows `range` to the numbers of nodes for which every constraint, taken alone, can be met.
    /// `job_on` gives the job as it is on a number of nodes.
    pub fn feasible_node_counts(
        &self,
        mut range: Range,
        job_on: impl Fn(i64) -> Remaining,
    ) -> Range {
        range.max = range.max.min(self.hosts_from(0));
        let on_no_node = job_on(0);
        let on_one_node = job_on(1);
        for (column, constraint) in self.constraints.iter().enumerate() {
            let base = i128::from(constraint.required_sum(&on_no_node));
            let per_node = i128::from(constraint.required_sum(&on_one_node)) - base;
            let feasible = self.node_counts_reaching(column, base, per_node);
            range.min = range.min.max(feasible.min);
            range.max = range.max.min(feasible.max);
        }
        range
    }

    /// Returns the numbers of nodes `n` whose best sum in a column reaches `base + per_node * n`.
    fn node_counts_reaching(&self, column: usize, base: i128, per_node: i128) -> Range {
        // The surplus is concave in the number of nodes, and linear while they come from one group.
        let mut surplus = -base;
        let mut nodes_before = 0;
        let mut feasible = Range {
            min: UNBOUNDED,
            max: -1,
        };
        for &group in &self.ranking[column] {
            let slope = i128::from(self.columns[column][group]) - per_node;
            let count = i128::from(self.hosts_in(group));
            let (first, last) = match (surplus >= 0, slope.cmp(&0)) {
                (true, Ordering::Less) => (0, count.min(surplus / -slope)),
                (true, _) => (0, count),
                (false, Ordering::Greater) => ((slope - 1 - surplus) / slope, count),
                // The surplus stays negative, so the range is empty.
                (false, _) => (1, 0),
            };
            if first <= last {
                feasible.min = feasible.min.min((nodes_before + first) as i64);
                feasible.max = (nodes_before + last) as i64;
            }
            surplus += slope * count;
            nodes_before += count;
        }
        feasible
    }
}
