//! Depth-first branch and bound that distributes the ranks over a given set of nodes.
//!
//! Each step gives one load to a run of many nodes at once, starting from the fair share, so that a
//! job of any size takes a few steps. Loads further from the fair share and shorter runs follow,
//! down to single nodes, which makes the search complete. A state that was already reached at no
//! higher cost is not searched again.

use std::collections::HashMap;

use super::bounds::{Bounds, ColumnSums, Constraint};
use super::capacity::{Load, NodeCapacity};
use super::remaining::Remaining;
use crate::job::Range;
use crate::place::budget::StepBudget;
use crate::place::cost::Cost;
use crate::place::rules::PlaceLimits;

/// An assignment of more runs than this is not pursued.
const MAX_RUNS: usize = 160;

/// Some nodes of one group that each hold the same ranks in the same way.
#[derive(Clone)]
pub struct NodeLoad<'a> {
    /// What a node of the group can hold.
    pub capacity: &'a NodeCapacity<'a>,
    /// How many nodes there are.
    pub nodes: i64,
    /// The ranks of each class on one node.
    pub ranks: Vec<u32>,
    /// How each node holds its ranks.
    pub load: Load,
}

/// A way to put all the ranks of a job on nodes.
#[derive(Clone)]
pub struct Assignment<'a> {
    /// The nodes that are used, with their ranks.
    pub loads: Vec<NodeLoad<'a>>,
    /// The cost of all the nodes together.
    pub cost: Cost,
    /// Whether the branch and bound could not find it, and so is unlikely to find a better one.
    pub is_tight: bool,
}

impl Assignment<'_> {
    /// Returns the number of ranks on the fullest node.
    pub fn max_ranks_per_node(&self) -> i64 {
        let counts = self.loads.iter().map(|load| load.ranks.iter().sum::<u32>());
        counts.max().unwrap_or(0).into()
    }
}

/// The costs of the assignments that a search is looking for.
#[derive(Clone, Copy)]
pub struct CostGoal {
    /// No assignment may cost more than this.
    pub ceiling: Cost,
    /// The search ends with an assignment that costs no more than this.
    pub good_enough: Cost,
}

impl CostGoal {
    /// The goal that the first assignment meets.
    pub const ANY: Self = Self::within(Cost::WORST);

    /// Returns the goal that the first assignment at or below `ceiling` meets.
    pub const fn within(ceiling: Cost) -> Self {
        Self {
            ceiling,
            good_enough: ceiling,
        }
    }

    /// Lowers the ceiling to just under `cost`.
    pub fn require_below(&mut self, cost: Cost) {
        self.ceiling = cost;
        self.ceiling.0[cost.0.len() - 1] -= 1;
    }
}

/// Finds an assignment that meets `goal` as well as it can, on `nodes[group]` nodes of each group.
pub fn distribute<'a>(
    bounds: &Bounds<'a>,
    nodes: &[i64],
    job: &Remaining,
    goal: CostGoal,
    budget: &StepBudget,
) -> Option<Assignment<'a>> {
    let mut sums = bounds.zero_sums();
    for (group, &count) in nodes.iter().enumerate() {
        sums = bounds.plus(&sums, group, count);
    }
    let mut search = Distributor {
        bounds,
        budget,
        goal,
        has_interchangeable_ranks: job.ranks.len() == 1
            || bounds.groups.iter().all(|node| has_equal_classes(node)),
        path: Vec::new(),
        seen: HashMap::new(),
        best: None,
    };
    search.branch(&State {
        nodes: nodes.to_vec(),
        sums,
        remaining: job.clone(),
        cost: Cost::ZERO,
    });
    search.best
}

/// Returns whether the classes differ only in name on this node.
fn has_equal_classes(node: &NodeCapacity<'_>) -> bool {
    let classes = &node.rules.classes;
    classes
        .iter()
        .all(|class| *class == classes[0] && class.limits == PlaceLimits::default())
}

/// A partial assignment, seen as what it leaves to do.
struct State {
    /// For each group, the nodes that have no load yet.
    nodes: Vec<i64>,
    /// The sums over the nodes that have no load yet.
    sums: ColumnSums,
    remaining: Remaining,
    /// The cost of the nodes that have a load.
    cost: Cost,
}

impl State {
    fn nodes_left(&self) -> i64 {
        self.nodes.iter().sum()
    }
}

struct Distributor<'a, 'b> {
    bounds: &'b Bounds<'a>,
    budget: &'b StepBudget,
    goal: CostGoal,
    /// Whether the classes differ only in name, so that each can be kept together on its own nodes.
    has_interchangeable_ranks: bool,
    /// The loads that lead to the current state.
    path: Vec<NodeLoad<'a>>,
    /// The lowest cost at which each state was reached, by its nodes left and what remains.
    seen: HashMap<(i64, Remaining), Cost>,
    best: Option<Assignment<'a>>,
}

impl Distributor<'_, '_> {
    fn is_done(&self) -> bool {
        self.best
            .as_ref()
            .is_some_and(|best| best.cost <= self.goal.good_enough)
    }

    /// Searches every way to complete `state` that the bounds do not rule out.
    fn branch(&mut self, state: &State) {
        let nodes_left = state.nodes_left();
        if !self
            .bounds
            .may_hold(&state.sums, &state.remaining, nodes_left)
        {
            return;
        }
        if state.cost + self.bounds.min_cost(&state.sums, &state.remaining) > self.goal.ceiling {
            return;
        }
        // The smallest nodes go first: what they cannot take of their fair share falls to the
        // larger ones.
        let Some(group) = state.nodes.iter().rposition(|count| *count > 0) else {
            self.goal.require_below(state.cost);
            self.best = Some(Assignment {
                loads: self.path.clone(),
                cost: state.cost,
                is_tight: false,
            });
            return;
        };
        if self.path.len() >= MAX_RUNS {
            self.budget.record_cutoff();
            return;
        }
        let key = (nodes_left, state.remaining.clone());
        let lowest_cost = self.seen.entry(key).or_insert(Cost::WORST);
        if state.cost < *lowest_cost {
            *lowest_cost = state.cost;
            let fair_share = self.fair_share(state, group);
            self.branch_on_ranks(state, group, &fair_share, &mut Vec::new());
        }
    }

    /// Returns the ranks of each class that a node of the group holds in an even distribution.
    fn fair_share(&self, state: &State, group: usize) -> Vec<i64> {
        let ranges = &state.remaining.ranks;
        let mut shares = Vec::with_capacity(ranges.len());
        if self.has_interchangeable_ranks {
            let nodes = state.nodes_left();
            let per_node = (state.remaining.min_ranks() + nodes - 1) / nodes;
            let mut room = per_node.min(self.bounds.max_ranks[group]);
            for range in ranges {
                let taken = range.min.min(room);
                room -= taken;
                shares.push(taken);
            }
        } else {
            for (class, range) in ranges.iter().enumerate() {
                let node_room = self.bounds.entry(class, group);
                let total_room = state.sums[class];
                shares.push((range.min * node_room + total_room - 1) / total_room.max(1));
            }
        }
        shares
    }

    /// Tries every count for the first class that `ranks` lacks, the nearest to its fair share
    /// first.
    fn branch_on_ranks(
        &mut self,
        state: &State,
        group: usize,
        fair_share: &[i64],
        ranks: &mut Vec<u32>,
    ) {
        let class = ranks.len();
        if class == fair_share.len() {
            self.branch_on_loads(state, group, ranks);
            return;
        }
        let counts = self.possible_counts(state, group, ranks);
        if counts.min > counts.max {
            return;
        }
        let start = fair_share[class].clamp(counts.min, counts.max);
        for distance in 0..=(start - counts.min).max(counts.max - start) {
            for count in [start - distance, start + distance + 1] {
                if !counts.contains(count) {
                    continue;
                }
                if self.is_done() || !self.budget.step() {
                    return;
                }
                ranks.push(count as u32);
                self.branch_on_ranks(state, group, fair_share, ranks);
                ranks.pop();
            }
        }
    }

    /// Returns how many ranks of the next class a node can have beside `ranks` of the earlier ones.
    fn possible_counts(&self, state: &State, group: usize, ranks: &[u32]) -> Range {
        let class = ranks.len();
        let limits = &self.bounds.groups[group].rules.classes[class].limits;
        let mut min = i64::from(limits.min_per_node());
        let mut max = state.remaining.ranks[class].max;
        for (column, constraint) in self.bounds.constraints.iter().enumerate() {
            let Constraint::Room(weights) = constraint else {
                continue;
            };
            let weight = weights[class];
            if weight <= 0 {
                continue;
            }
            let node_room = self.bounds.entry(column, group);
            let taken: i64 = weights
                .iter()
                .zip(ranks)
                .map(|(weight, count)| weight * i64::from(*count))
                .sum();
            max = max.min((node_room - taken).div_euclid(weight));

            // The other nodes must have room for all that this one leaves.
            let needed = state.remaining.weighted_ranks(&weights[..=class]);
            let room_elsewhere = state.sums[column] - node_room;
            let excess = needed - taken - room_elsewhere;
            min = min.max((excess + weight - 1).div_euclid(weight));
        }
        if class + 1 == state.remaining.ranks.len() {
            let earlier_ranks: u32 = ranks.iter().sum();
            min = min.max(self.bounds.min_ranks[group] - i64::from(earlier_ranks));
        }
        Range { min, max }
    }

    /// Tries every load for these ranks, on the longest run of nodes and then on halves of it.
    fn branch_on_loads(&mut self, state: &State, group: usize, ranks: &[u32]) {
        let capacity = self.bounds.groups[group];
        let longest = self.longest_run(state, group, ranks);
        for load in capacity.loads(ranks).iter() {
            let mut nodes = longest;
            while nodes > 0 {
                if self.is_done() || !self.budget.step() {
                    return;
                }
                let mut next = State {
                    nodes: state.nodes.clone(),
                    sums: self.bounds.plus(&state.sums, group, -nodes),
                    remaining: state.remaining.after(ranks, load, nodes),
                    cost: state.cost + (load.cost + capacity.size()) * nodes,
                };
                next.nodes[group] -= nodes;
                self.path.push(NodeLoad {
                    capacity,
                    nodes,
                    ranks: ranks.to_vec(),
                    load: *load,
                });
                self.branch(&next);
                self.path.pop();
                nodes /= 2;
            }
        }
    }

    /// Returns how many nodes can take these ranks before the fair share changes, and at least one.
    fn longest_run(&self, state: &State, group: usize, ranks: &[u32]) -> i64 {
        let nodes = state.nodes_left();
        let mut longest = state.nodes[group];
        for (range, &count) in state.remaining.ranks.iter().zip(ranks) {
            if let Some(nodes_with_ranks) = range.max.checked_div(count.into()) {
                longest = longest.min(nodes_with_ranks);
            }
            if !self.has_interchangeable_ranks {
                longest = longest.min(run_until_even(range.min, count, nodes));
            }
        }
        if self.has_interchangeable_ranks {
            let per_node = ranks.iter().sum();
            longest = longest.min(run_until_even(state.remaining.min_ranks(), per_node, nodes));
        }
        longest.max(1)
    }
}

/// If `per_node` is `ranks / nodes` rounded up, returns how many nodes take that many while the
/// others take one fewer. Otherwise returns all `nodes`.
fn run_until_even(ranks: i64, per_node: u32, nodes: i64) -> i64 {
    let per_node = i64::from(per_node);
    let is_rounded_up = (per_node - 1) * nodes < ranks && ranks < per_node * nodes;
    if is_rounded_up { ranks % nodes } else { nodes }
}
