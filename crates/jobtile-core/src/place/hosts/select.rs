//! Branch and bound over how many nodes each group gives, for a given number of nodes in all.
//!
//! The groups are decided one after another, and the counts for a group are tried in the order of
//! their lower bounds. Each complete choice goes to `distribute`. A choice is skipped if an
//! equivalent one on nodes that are no larger has been searched (dominance).

use std::collections::HashMap;

use super::bounds::{Bounds, ColumnSums};
use super::capacity::NodeCapacity;
use super::distribute::{Assignment, CostGoal, distribute};
use super::lagrangian::LagrangianBound;
use super::patterns::{Verdict, pack_tightly};
use super::remaining::Remaining;
use crate::place::budget::StepBudget;
use crate::place::cost::Cost;

/// The steps for a first try at an assignment that meets its lower bound.
const STEPS_AT_THE_BOUND: u64 = 5_000;
/// The steps after which a job of several components is taken for a tight packing.
const STEPS_BEFORE_PATTERNS: u64 = 60_000;
/// The steps for such a packing.
const STEPS_FOR_PATTERNS: u64 = 200_000;
/// The steps for distributing the ranks over any one choice of nodes.
const STEPS_PER_CHOICE: u64 = 400_000;

/// Finds an assignment of the job to exactly `nodes` nodes that meets `goal` as well as it can.
pub fn select_nodes<'a>(
    bounds: &Bounds<'a>,
    job: &Remaining,
    nodes: i64,
    goal: CostGoal,
    budget: &StepBudget,
) -> Option<Assignment<'a>> {
    let mut search = Selector {
        bounds,
        job,
        budget,
        goal,
        nodes,
        counts: vec![0; bounds.groups.len()],
        lagrangians: LagrangianBound::for_each_tier(bounds, job, nodes),
        seen: HashMap::new(),
        inexact_bounds: 0,
        best: None,
    };
    let sums = bounds.zero_sums();
    let lower_bound = search.lower_bound(&sums, 0, nodes)?;
    if lower_bound > goal.ceiling {
        return None;
    }
    search.goal.good_enough = goal.good_enough.max(lower_bound);
    let cutoffs = budget.cutoffs();
    search.branch(&sums, 0, nodes);
    if search.is_done() {
        budget.reset_cutoffs(cutoffs);
    }
    search.best
}

/// A partial choice of nodes, without their size.
#[derive(PartialEq, Eq, Hash)]
struct Subproblem {
    next_group: usize,
    nodes_left: i64,
    sums: Vec<i64>,
}

struct Selector<'a, 'b> {
    bounds: &'b Bounds<'a>,
    job: &'b Remaining,
    budget: &'b StepBudget,
    goal: CostGoal,
    nodes: i64,
    /// The nodes that each group gives in the current choice.
    counts: Vec<i64>,
    lagrangians: Vec<LagrangianBound>,
    /// The size of the nodes with which each subproblem was searched. Choices that differ only in
    /// size lead to the same assignments, as long as the bounds were exact.
    seen: HashMap<Subproblem, Cost>,
    /// How many complete choices did not reach their lower bound.
    inexact_bounds: u64,
    best: Option<Assignment<'a>>,
}

impl<'a> Selector<'a, '_> {
    fn is_done(&self) -> bool {
        self.best
            .as_ref()
            .is_some_and(|best| best.cost <= self.goal.good_enough)
    }

    /// Returns a lower bound on the cost with `nodes_left` more nodes from the groups from
    /// `first_group` on, or `None` if those cannot hold the job.
    fn lower_bound(&self, sums: &ColumnSums, first_group: usize, nodes_left: i64) -> Option<Cost> {
        let bounds = self.bounds;
        let best_case = bounds.best_case(sums, first_group, nodes_left);
        if bounds.hosts_from(first_group) < nodes_left
            || !bounds.may_hold(&best_case, self.job, self.nodes)
        {
            return None;
        }
        let mut cost = bounds.min_cost(&best_case, self.job);
        for lagrangian in &self.lagrangians {
            cost = cost.max(lagrangian.min_cost(bounds, sums, first_group, nodes_left));
        }
        Some(cost)
    }

    /// Returns whether the group before this one is equivalent and has hosts to spare. That one is
    /// no larger, so this one is used only once it is used up (symmetry breaking).
    fn has_spare_twin(&self, group: usize) -> bool {
        let [previous, current] = self.bounds.groups[group.saturating_sub(1)..=group] else {
            return false;
        };
        self.counts[group - 1] < previous.group.count && are_equivalent(previous, current)
    }

    /// Tries every count of nodes for `group` that the bounds do not rule out.
    fn branch(&mut self, sums: &ColumnSums, group: usize, nodes_left: i64) {
        if nodes_left == 0 {
            self.evaluate_choice(sums);
            return;
        }
        let subproblem = Subproblem {
            next_group: group,
            nodes_left,
            sums: self.bounds.without_size(sums).to_vec(),
        };
        let size = self.bounds.size(sums);
        let has_spare_twin = self.has_spare_twin(group);
        if self
            .seen
            .get(&subproblem)
            .is_some_and(|earlier| *earlier <= size)
        {
            return;
        }
        let inexact_before = self.inexact_bounds;
        let min = (nodes_left - self.bounds.hosts_from(group + 1)).max(0);
        let max = if has_spare_twin {
            0
        } else {
            nodes_left.min(self.bounds.hosts_in(group))
        };
        let mut deferred = Vec::new();
        for count in (min..=max).rev() {
            if self.is_done() || !self.budget.step() {
                return;
            }
            let sums = self.bounds.plus(sums, group, count);
            let Some(bound) = self.lower_bound(&sums, group + 1, nodes_left - count) else {
                // Groups fall in size, so fewer nodes from this one cannot make up for a lack of
                // room.
                if self.lacks_room(&sums, group + 1, nodes_left - count) {
                    break;
                }
                continue;
            };
            if bound <= self.goal.good_enough {
                // No other count can promise more, so this one need not wait for the others.
                self.take(&sums, group, count, nodes_left);
            } else {
                deferred.push((bound, count));
            }
        }
        deferred.sort_by_key(|(bound, _)| *bound);
        for (bound, count) in deferred {
            if !self.is_done() && bound <= self.goal.ceiling {
                let sums = self.bounds.plus(sums, group, count);
                self.take(&sums, group, count, nodes_left);
            }
        }
        if self.inexact_bounds == inexact_before && !has_spare_twin {
            self.seen.insert(subproblem, size);
        }
    }

    /// Returns whether the job has one class, and the best case has too little room for it.
    fn lacks_room(&self, sums: &ColumnSums, first_group: usize, nodes_left: i64) -> bool {
        let [ranks] = self.job.ranks[..] else {
            return false;
        };
        self.bounds.best_case(sums, first_group, nodes_left)[0] < ranks.min
    }

    /// Takes `count` nodes of a group, which `sums` already includes, and goes on to the next
    /// group.
    fn take(&mut self, sums: &ColumnSums, group: usize, count: i64, nodes_left: i64) {
        self.counts[group] = count;
        self.branch(sums, group + 1, nodes_left - count);
        self.counts[group] = 0;
    }

    /// Distributes the ranks over a complete choice of nodes, and keeps the result if there is one.
    fn evaluate_choice(&mut self, sums: &ColumnSums) {
        let lower_bound = self.bounds.min_cost(sums, self.job);
        let good_enough = self.goal.good_enough.max(lower_bound);
        let cutoffs = self.budget.cutoffs();
        let mut found = None;
        if good_enough < self.goal.ceiling {
            found = self.distribute(STEPS_AT_THE_BOUND, CostGoal::within(good_enough));
            self.budget.reset_cutoffs(cutoffs);
        }
        let mut is_settled = false;
        if self.goal.ceiling == Cost::WORST && self.job.ranks.len() > 1 && found.is_none() {
            match self.any_assignment() {
                Verdict::Fits(assignment) => found = Some(assignment),
                Verdict::Impossible => is_settled = true,
                Verdict::Unknown => {}
            }
            self.budget.reset_cutoffs(cutoffs);
        }
        if found.is_none() && !is_settled {
            let goal = CostGoal {
                good_enough,
                ..self.goal
            };
            found = self.distribute(STEPS_PER_CHOICE, goal);
        }
        if found
            .as_ref()
            .is_some_and(|assignment| assignment.cost <= good_enough)
        {
            self.budget.reset_cutoffs(cutoffs);
        } else {
            self.inexact_bounds += 1;
        }
        if let Some(assignment) = found {
            self.goal.require_below(assignment.cost);
            self.best = Some(assignment);
        }
    }

    /// Looks for any assignment of several components: by a short search, and then as for a tight packing.
    fn any_assignment(&self) -> Verdict<'a> {
        let cutoffs = self.budget.cutoffs();
        match self.distribute(STEPS_BEFORE_PATTERNS, self.goal) {
            Some(assignment) => Verdict::Fits(assignment),
            None if self.budget.cutoffs() == cutoffs => Verdict::Impossible,
            None => self.budget.with_limit(STEPS_FOR_PATTERNS, || {
                pack_tightly(self.bounds, &self.counts, self.job, self.budget)
            }),
        }
    }

    fn distribute(&self, steps: u64, goal: CostGoal) -> Option<Assignment<'a>> {
        self.budget.with_limit(steps, || {
            distribute(self.bounds, &self.counts, self.job, goal, self.budget)
        })
    }
}

/// Returns whether two nodes hold the same ranks in the same ways.
fn are_equivalent(a: &NodeCapacity<'_>, b: &NodeCapacity<'_>) -> bool {
    // With one class, memory, GPUs and allocated tasks matter only through its maximum.
    if a.max_alone.len() != 1
        && (a.group.memory != b.group.memory
            || a.gpus() != b.gpus()
            || a.group.ranks != b.group.ranks)
    {
        return false;
    }
    a.max_alone
        .iter()
        .zip(&b.max_alone)
        .all(|(a, b)| a.ranks == b.ranks)
        && a.cores == b.cores
        && a.rules == b.rules
        && a.usable() == b.usable()
}
