//! Tight packings of several components, as a cutting stock problem: column generation after Gilmore and Gomory, and
//! diving.
//!
//! `distribute` gives each node about its fair share, and where almost nothing may be wasted it finds out too late that
//! the rest does not fit. Here a linear program says how many nodes should have each *pattern*, which is a mix of ranks
//! for one node. The most used pattern is fixed, and the program is solved again for what remains. Its prices also
//! prove of most jobs that do not fit that they cannot.

mod knapsack;
mod simplex;

use std::collections::HashSet;

use self::knapsack::Knapsack;
use self::simplex::{Optimum, Row, maximize};
use super::bounds::Bounds;
use super::distribute::{Assignment, CostGoal, NodeLoad, distribute};
use super::remaining::Remaining;
use crate::place::budget::StepBudget;
use crate::place::cost::Cost;

/// The allowance for floating-point error, as a share of the job.
const TOLERANCE: f64 = 1e-6;
/// The rounds of column generation for one linear program.
const MAX_ROUNDS: usize = 200;
/// After so many rounds, any solution that holds the job will do.
const ROUNDS_FOR_SLACK: usize = 20;

/// The branches in the search for a new pattern.
const QUICK_BRANCHES: u64 = 3_000;
/// The same once that has found none, although the patterns so far do not hold the job.
const THOROUGH_BRANCHES: u64 = 100_000;

/// So few nodes are left to branch and bound, with so many steps, where no pattern leads on.
const LAST_NODES: i64 = 6;
const STEPS_FOR_LAST_NODES: u64 = 5_000;

/// What the search has found out.
pub enum Verdict<'a> {
    /// The job fits in this way, which need not be the cheapest.
    Fits(Assignment<'a>),
    /// It does not fit on these nodes.
    Impossible,
    /// Neither could be shown.
    Unknown,
}

/// Looks for any assignment of the job to `nodes[group]` nodes of each group.
pub fn pack_tightly<'a>(
    bounds: &Bounds<'a>,
    nodes: &[i64],
    job: &Remaining,
    budget: &StepBudget,
) -> Verdict<'a> {
    let mut diver = Diver {
        bounds,
        job,
        budget,
        path: Vec::new(),
        seen: HashSet::new(),
        unbindable: HashSet::new(),
    };
    let root = State {
        nodes: nodes.to_vec(),
        remaining: job.clone(),
    };
    let mut patterns = Vec::new();
    if let Relaxation::Impossible = diver.relax(&root, &mut patterns) {
        return Verdict::Impossible;
    }
    match diver.dive(&root, patterns) {
        Some(assignment) => Verdict::Fits(assignment),
        None => Verdict::Unknown,
    }
}

/// The ranks of each class on one node of a group.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pattern {
    group: usize,
    ranks: Vec<u32>,
}

/// The nodes of each group that have no pattern yet, and the ranks that they must hold.
#[derive(Clone, PartialEq, Eq, Hash)]
struct State {
    nodes: Vec<i64>,
    remaining: Remaining,
}

impl State {
    fn nodes_left(&self) -> i64 {
        self.nodes.iter().sum()
    }

    /// Returns the part of an average node's ranks of a class that one rank is.
    fn share_of_a_rank(&self, class: usize) -> f64 {
        match self.remaining.ranks[class].min {
            0 => 0.0,
            ranks => self.nodes_left() as f64 / ranks as f64,
        }
    }

    /// Returns the state once `copies` nodes have the pattern.
    fn after(&self, pattern: &Pattern, copies: i64) -> Self {
        let mut next = self.clone();
        next.nodes[pattern.group] -= copies;
        for (range, &ranks) in next.remaining.ranks.iter_mut().zip(&pattern.ranks) {
            range.min = (range.min - copies * i64::from(ranks)).max(0);
            range.max -= copies * i64::from(ranks);
        }
        next
    }
}

/// The outcome of the linear program.
enum Relaxation {
    /// How many nodes should have each pattern.
    Holds(Vec<f64>),
    Impossible,
    Unknown,
}

struct Diver<'a, 'b> {
    bounds: &'b Bounds<'a>,
    job: &'b Remaining,
    budget: &'b StepBudget,
    /// The patterns that lead to the current state, each with its number of nodes.
    path: Vec<(Pattern, i64)>,
    seen: HashSet<State>,
    /// Patterns that fit a node's resources, but cannot be bound within the job's limits.
    unbindable: HashSet<Pattern>,
}

impl<'a> Diver<'a, '_> {
    /// Completes the path. `patterns` are those that the state before this one has used.
    fn dive(&mut self, state: &State, patterns: Vec<Pattern>) -> Option<Assignment<'a>> {
        if state.nodes_left() == 0 {
            return self.assignment();
        }
        if !self.budget.step() || !self.seen.insert(state.clone()) {
            return None;
        }
        let mut patterns = self.cut_down(patterns, state);
        let Relaxation::Holds(uses) = self.relax(state, &mut patterns) else {
            return None;
        };
        let mut used: Vec<(Pattern, f64)> = patterns.into_iter().zip(uses).collect();
        used.retain(|(_, nodes)| *nodes > TOLERANCE);
        used.sort_by(|a, b| b.1.total_cmp(&a.1));
        let patterns: Vec<Pattern> = used.iter().map(|(pattern, _)| pattern.clone()).collect();

        for (pattern, nodes) in used {
            let mut copies = ((nodes + TOLERANCE) as i64).clamp(1, state.nodes[pattern.group]);
            while copies > 0 && !self.has_unbindable_pattern() {
                let next = state.after(&pattern, copies);
                if self.may_hold(&next) && !self.unbindable.contains(&pattern) {
                    self.path.push((pattern.clone(), copies));
                    if let Some(assignment) = self.dive(&next, patterns.clone()) {
                        return Some(assignment);
                    }
                    self.path.pop();
                }
                copies /= 2;
            }
        }
        self.distribute_the_rest(state)
    }

    /// Completes the path by branch and bound, since the last nodes may need patterns that no linear program uses.
    fn distribute_the_rest(&mut self, state: &State) -> Option<Assignment<'a>> {
        if state.nodes_left() > LAST_NODES {
            return None;
        }
        let (mut assignment, remaining) = self.loads_of_path()?;
        let rest = self.budget.with_limit(STEPS_FOR_LAST_NODES, || {
            distribute(
                self.bounds,
                &state.nodes,
                &remaining,
                CostGoal::ANY,
                self.budget,
            )
        })?;
        assignment.cost += rest.cost;
        assignment.loads.extend(rest.loads);
        Some(assignment)
    }

    fn has_unbindable_pattern(&self) -> bool {
        let mut patterns = self.path.iter();
        patterns.any(|(pattern, _)| self.unbindable.contains(pattern))
    }

    /// Checks the ranks against the bounds. The totals wait until the patterns have their loads.
    fn may_hold(&self, state: &State) -> bool {
        let mut sums = self.bounds.zero_sums();
        for (group, &count) in state.nodes.iter().enumerate() {
            sums = self.bounds.plus(&sums, group, count);
        }
        self.bounds.may_hold_ranks(&sums, &state.remaining)
    }

    /// Returns the patterns that a state still has nodes for, without the ranks that it no longer has.
    fn cut_down(&self, mut patterns: Vec<Pattern>, state: &State) -> Vec<Pattern> {
        for pattern in &mut patterns {
            for (ranks, range) in pattern.ranks.iter_mut().zip(&state.remaining.ranks) {
                *ranks = i64::from(*ranks).min(range.max) as u32;
            }
        }
        patterns.retain(|pattern| state.nodes[pattern.group] > 0);
        patterns.retain(|pattern| !self.unbindable.contains(pattern));
        patterns
    }

    /// Solves the linear program, and adds the patterns that it needs.
    fn relax(&self, state: &State, patterns: &mut Vec<Pattern>) -> Relaxation {
        let classes = state.remaining.ranks.len();
        let all_nodes = state.nodes_left() as f64;
        let mut knapsacks = Vec::new();
        for group in (0..state.nodes.len()).filter(|group| state.nodes[*group] > 0) {
            match Knapsack::of(self.bounds, group, &state.remaining) {
                Some(knapsack) => knapsacks.push((group, knapsack)),
                None => return Relaxation::Unknown,
            }
        }

        let mut max_branches = QUICK_BRANCHES;
        for round in 0..MAX_ROUNDS {
            if !self.budget.step() {
                break;
            }
            let Optimum { values, prices } = self.solve_master(state, patterns);
            let times_held = values[0];
            let (class_prices, group_prices) = prices.split_at(classes);
            let mut rank_values = Vec::new();
            let mut job_value = 0.0;
            for (class, price) in class_prices.iter().enumerate() {
                let value = price * state.share_of_a_rank(class);
                rank_values.push(value);
                job_value += value * state.remaining.ranks[class].min as f64;
            }

            let mut max_value_held = 0.0;
            let mut better = Vec::new();
            for (group, knapsack) in &knapsacks {
                let mix = knapsack.best(&rank_values, max_branches, self.budget);
                max_value_held += mix.upper_bound * state.nodes[*group] as f64;
                let pattern = Pattern {
                    group: *group,
                    ranks: mix.ranks,
                };
                let is_new = !patterns.contains(&pattern) && !self.unbindable.contains(&pattern);
                if is_new && mix.value > group_prices[*group] + TOLERANCE {
                    better.push(pattern);
                }
            }
            // This holds for any values of the ranks, so it does not depend on how well the prices were found.
            if max_value_held < job_value * (1.0 - TOLERANCE) {
                return Relaxation::Impossible;
            }
            if times_held >= 1.0 - TOLERANCE && (better.is_empty() || round >= ROUNDS_FOR_SLACK) {
                let shares = values[1..].iter();
                let uses = shares.map(|share| share * all_nodes / times_held);
                return Relaxation::Holds(uses.collect());
            }
            if better.is_empty() && max_branches == THOROUGH_BRANCHES {
                break;
            }
            if better.is_empty() {
                max_branches = THOROUGH_BRANCHES;
            }
            patterns.extend(better);
        }
        Relaxation::Unknown
    }

    /// Maximizes how many times the nodes hold the job. That is the first variable, and each of the others is the share
    /// of all nodes that has a pattern. The rows are the classes, and then the groups.
    fn solve_master(&self, state: &State, patterns: &[Pattern]) -> Optimum {
        let mut rows = Vec::new();
        for (class, range) in state.remaining.ranks.iter().enumerate() {
            let mut weights = vec![f64::from(range.min > 0)];
            for pattern in patterns {
                weights.push(-f64::from(pattern.ranks[class]) * state.share_of_a_rank(class));
            }
            rows.push(Row {
                weights,
                limit: 0.0,
            });
        }
        for (group, &nodes) in state.nodes.iter().enumerate() {
            let mut weights = vec![0.0];
            for pattern in patterns {
                weights.push(f64::from(pattern.group == group));
            }
            rows.push(Row {
                weights,
                limit: nodes as f64 / state.nodes_left() as f64,
            });
        }
        let mut objective = vec![0.0; patterns.len() + 1];
        objective[0] = 1.0;
        maximize(&objective, &rows, self.budget)
    }

    /// The assignment of a complete path, if that meets the job's totals.
    fn assignment(&mut self) -> Option<Assignment<'a>> {
        let (assignment, remaining) = self.loads_of_path()?;
        let meets_totals = self
            .bounds
            .may_hold(&self.bounds.zero_sums(), &remaining, 0);
        meets_totals.then_some(assignment)
    }

    /// Gives each pattern of the path its cheapest load, and says what remains. Packing a node is expensive, so it is
    /// put off until now.
    fn loads_of_path(&mut self) -> Option<(Assignment<'a>, Remaining)> {
        let mut assignment = Assignment {
            loads: Vec::new(),
            cost: Cost::ZERO,
            is_tight: true,
        };
        let mut remaining = self.job.clone();
        for (pattern, nodes) in &self.path {
            let capacity = self.bounds.groups[pattern.group];
            let Some(&load) = capacity.loads(&pattern.ranks).first() else {
                self.unbindable.insert(pattern.clone());
                return None;
            };
            remaining = remaining.after(&pattern.ranks, &load, *nodes);
            assignment.cost += (load.cost + capacity.size()) * *nodes;
            assignment.loads.push(NodeLoad {
                capacity,
                nodes: *nodes,
                ranks: pattern.ranks.clone(),
                load,
            });
        }
        Some((assignment, remaining))
    }
}
