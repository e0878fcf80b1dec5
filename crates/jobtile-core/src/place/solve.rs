//! Lexicographic optimization, the top of the search: which node types, and how many nodes.
//!
//! The objectives are met one after another. Node counts are tried in rising order until one holds
//! the job. On that many nodes, branch and bound finds the lowest cost. At that cost, a binary
//! search makes the fullest node as empty as it can be. A job that asks for as many processes as
//! fit first gets their number, by a binary search of its own.

use std::cmp::Reverse;
use std::sync::Arc;

use super::budget::StepBudget;
use super::cost::Cost;
use super::eligible::{EligibleNodes, Group};
use super::hosts::{Assignment, Bounds, CostGoal, NodeCapacity, Remaining, finalize, select_nodes};
use super::math::last_true;
use super::plan::Plan;
use super::rules::Rules;
use crate::job::{Count, Geometry, MAX_PROCESSES, MixedNodes, Range, Totals, UNBOUNDED};

/// The steps for finding a plan on one number of nodes.
const STEPS_TO_FIND: u64 = 400_000;
/// The steps for lowering the cost of a plan.
const STEPS_TO_IMPROVE: u64 = 1_500_000;
/// The steps for each attempt to better a plan whose search has been cut short before.
const STEPS_IF_HARD: u64 = 60_000;
/// The steps for everything that goes into placing one variant of a job.
const STEPS: u64 = 6_000_000;
/// An explanation solves many variants of a job, and passes over those that are hard.
const STEPS_PER_TRIAL: u64 = 20_000;

/// The result of a search for a plan.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// The search found this plan.
    Placed(Plan),
    /// No valid plan exists.
    Impossible,
    /// The search reached its step limit without a plan.
    Undecided,
}

/// Finds the best plan for the job on the eligible hosts.
pub fn place(geometry: &Geometry, eligible: &EligibleNodes) -> Outcome {
    let (_, outcome) = best_variant(geometry, eligible);
    outcome
}

/// Returns the choice among the ranges of the job's totals that has the best plan, and that plan.
/// Of equally good choices, the first listed wins.
pub fn best_variant(geometry: &Geometry, eligible: &EligibleNodes) -> (Geometry, Outcome) {
    let outcomes = geometry.variants().map(|variant| {
        let outcome = place_variant(&variant, eligible);
        (variant, outcome)
    });
    outcomes
        .min_by_key(|(_, outcome)| VariantScore::of(geometry, outcome))
        .unwrap_or((geometry.clone(), Outcome::Impossible))
}

/// How good the outcome of a variant is. The best compares lowest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum VariantScore {
    Placed {
        /// The processes count only if the job asks for as many as fit.
        processes: Reverse<u64>,
        has_unwanted_mix: bool,
        nodes: u64,
    },
    Undecided,
    Impossible,
}

impl VariantScore {
    fn of(geometry: &Geometry, outcome: &Outcome) -> Self {
        let plan = match outcome {
            Outcome::Placed(plan) => plan,
            Outcome::Undecided => return Self::Undecided,
            Outcome::Impossible => return Self::Impossible,
        };
        let is_mixed = plan
            .runs
            .iter()
            .any(|run| !Arc::ptr_eq(&run.topology, &plan.runs[0].topology));
        let processes = if geometry.filler().is_some() {
            plan.processes()
        } else {
            0
        };
        Self::Placed {
            processes: Reverse(processes),
            has_unwanted_mix: is_mixed && geometry.mixed_nodes != MixedNodes::Allow,
            nodes: plan.nodes(),
        }
    }
}

fn place_variant(geometry: &Geometry, eligible: &EligibleNodes) -> Outcome {
    let budget = StepBudget::new(STEPS);
    let plan = resolve_fill(geometry, eligible, &budget)
        .and_then(|geometry| Search::new(&geometry, eligible, &budget).best_plan());
    let is_exhaustive = budget.cutoffs() == 0;
    match plan {
        Some(plan) => Outcome::Placed(Plan {
            optimal: is_exhaustive,
            ..plan
        }),
        None if is_exhaustive => Outcome::Impossible,
        None => Outcome::Undecided,
    }
}

/// Returns whether any plan exists, or `None` if the search is cut short. This is much cheaper than
/// finding the best plan.
pub(super) fn plan_exists(geometry: &Geometry, eligible: &EligibleNodes) -> Option<bool> {
    let budget = StepBudget::new(STEPS_PER_TRIAL);
    for variant in geometry.variants() {
        if Search::new(&variant, eligible, &budget).plan_exists() {
            return Some(true);
        }
    }
    if budget.cutoffs() == 0 {
        Some(false)
    } else {
        None
    }
}

/// Returns the maximum number of processes within `range` that a component can have, the rest of
/// the job being as it is.
pub fn capacity(
    geometry: &Geometry,
    eligible: &EligibleNodes,
    component: usize,
    range: Range,
) -> Option<i64> {
    let mut geometry = Geometry {
        may_crowd: false,
        ..geometry.clone()
    };
    geometry.components[component].processes = Count::Fill(range);
    max_processes(&geometry, eligible, &StepBudget::new(STEPS_PER_TRIAL))
}

/// Returns the maximum number of processes that the component with `fill` can have.
fn max_processes(
    geometry: &Geometry,
    eligible: &EligibleNodes,
    budget: &StepBudget,
) -> Option<i64> {
    let filler = geometry.filler()?;
    let range = geometry.components[filler].processes.on(0);
    let room = room_for_class(geometry, eligible, filler, budget);
    let mut trial = geometry.clone();
    let max = last_true(range.min - 1, range.max.min(room), |min| {
        trial.components[filler].processes = Count::Fill(Range { min, ..range });
        budget.with_limit(STEPS_TO_FIND / 4, || {
            Search::new(&trial, eligible, budget).plan_exists()
        })
    });
    (max >= range.min).then_some(max)
}

/// Returns the ranks of one class alone that fit on the largest nodes, as many as the job may have.
fn room_for_class(
    geometry: &Geometry,
    eligible: &EligibleNodes,
    class: usize,
    budget: &StepBudget,
) -> i64 {
    let mut groups = Vec::new();
    for group in &eligible.groups {
        let node = NodeCapacity::new(geometry, group, 1, budget);
        groups.push((i64::from(node.max_alone[class].ranks), group.count));
    }
    groups.sort_unstable();
    let mut nodes_left = geometry.totals.nodes.map_or(UNBOUNDED, |range| range.max);
    let mut room = 0;
    for (ranks_per_node, hosts) in groups.into_iter().rev() {
        let taken = hosts.min(nodes_left);
        nodes_left -= taken;
        room += ranks_per_node * taken;
    }
    room
}

/// Returns the job with a number in place of `fill`. One node type is preferred if it can give
/// the totals at their greatest.
fn resolve_fill(
    geometry: &Geometry,
    eligible: &EligibleNodes,
    budget: &StepBudget,
) -> Option<Geometry> {
    let mut resolved = geometry.clone();
    let Some(filler) = geometry.filler() else {
        return Some(resolved);
    };
    let mut processes = None;
    if geometry.mixed_nodes == MixedNodes::Avoid && eligible.groups.len() > 1 {
        let on_one_type = Geometry {
            totals: Totals {
                nodes: geometry.totals.nodes.map(upper_end),
                sockets: geometry.totals.sockets.map(upper_end),
                cores: geometry.totals.cores.map(upper_end),
                hwthreads: geometry.totals.hwthreads.map(upper_end),
            },
            mixed_nodes: MixedNodes::Forbid,
            ..geometry.clone()
        };
        processes = max_processes(&on_one_type, eligible, budget);
    }
    let processes = processes.or_else(|| max_processes(geometry, eligible, budget))?;
    resolved.components[filler].processes = Count::exactly(processes);
    Some(resolved)
}

/// Narrows a range to its upper end, if it has one.
fn upper_end(range: Range) -> Range {
    if range.is_bounded() {
        Range::exactly(range.max)
    } else {
        range
    }
}

struct Search<'a> {
    geometry: &'a Geometry,
    eligible: &'a EligibleNodes,
    budget: &'a StepBudget,
}

/// What stays the same over a range of node counts, so that one set of capacities serves them all.
#[derive(PartialEq)]
struct Phase {
    /// For each group, how many ranks may share a CPU.
    crowding: Vec<u32>,
    /// Whether there are more nodes than processes.
    may_be_empty: bool,
}

/// An assignment, and what is needed to look for a better one on as many nodes.
struct Found<'a> {
    assignment: Assignment<'a>,
    capacities: &'a [&'a NodeCapacity<'a>],
    nodes: i64,
    may_be_empty: bool,
}

/// How good a plan is, with the most important field first. The best compares lowest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PlanScore {
    nodes: i64,
    cost: Cost,
    max_ranks_per_node: i64,
}

impl<'a> Search<'a> {
    fn new(geometry: &'a Geometry, eligible: &'a EligibleNodes, budget: &'a StepBudget) -> Self {
        Self {
            geometry,
            eligible,
            budget,
        }
    }

    fn all_groups(&self) -> Vec<&'a Group> {
        self.eligible.groups.iter().collect()
    }

    fn groups_by_type(&self) -> Vec<Vec<&'a Group>> {
        let mut node_types: Vec<Vec<&Group>> = Vec::new();
        for group in &self.eligible.groups {
            match node_types
                .iter_mut()
                .find(|node_type| Arc::ptr_eq(&node_type[0].node_type, &group.node_type))
            {
                Some(node_type) => node_type.push(group),
                None => node_types.push(vec![group]),
            }
        }
        node_types
    }

    fn plan_exists(&self) -> bool {
        let candidates = if self.geometry.mixed_nodes == MixedNodes::Forbid {
            self.groups_by_type()
        } else {
            vec![self.all_groups()]
        };
        candidates
            .iter()
            .any(|groups| self.on_fewest_nodes(groups, UNBOUNDED, |_| ()).is_some())
    }

    fn best_plan(&self) -> Option<Plan> {
        if self.geometry.mixed_nodes != MixedNodes::Allow {
            let node_types = self.groups_by_type();
            let may_mix = self.geometry.mixed_nodes != MixedNodes::Forbid && node_types.len() > 1;
            let plan = self.best_plan_among(node_types);
            if plan.is_some() || !may_mix {
                return plan;
            }
        }
        self.best_plan_among(vec![self.all_groups()])
    }

    /// Returns the best plan that takes all its nodes from one of the candidate sets of groups.
    fn best_plan_among(&self, mut candidates: Vec<Vec<&Group>>) -> Option<Plan> {
        // The largest nodes are likely to win, and the others are then ruled out by their number
        // alone.
        candidates.sort_by_key(|groups| {
            Reverse(
                groups
                    .first()
                    .map(|group| group.node_type.usable.core_count()),
            )
        });
        let mut best_score: Option<PlanScore> = None;
        let mut best_plan = None;
        for groups in &candidates {
            let max_nodes = best_score.map_or(UNBOUNDED, |score| score.nodes);
            let better = self.on_fewest_nodes(groups, max_nodes, |found| {
                self.plan_if_better(found, best_score)
            });
            if let Some((score, plan)) = better.flatten() {
                best_score = Some(score);
                best_plan = Some(plan);
            }
        }
        best_plan
    }

    /// Improves what was found, and makes a plan of it if it then beats the `rival`.
    fn plan_if_better(
        &self,
        found: Found<'_>,
        rival: Option<PlanScore>,
    ) -> Option<(PlanScore, Plan)> {
        let nodes = found.nodes;
        let assignment = self.improve(found);
        let score = PlanScore {
            nodes,
            cost: assignment.cost,
            max_ranks_per_node: assignment.max_ranks_per_node(),
        };
        if rival.is_some_and(|rival| rival <= score) {
            return None;
        }
        let Some(runs) = finalize(self.geometry, self.eligible, assignment.loads) else {
            self.budget.record_cutoff();
            return None;
        };
        Some((score, Plan::new(self.geometry, runs)))
    }

    fn phase(&self, groups: &[&Group], nodes: i64) -> Phase {
        let geometry = self.geometry;
        let job = Remaining::of(geometry, nodes);
        let mut crowding = vec![1; groups.len()];
        if geometry.totals.cores.is_some() || geometry.totals.hwthreads.is_some() {
            for (index, group) in groups.iter().enumerate() {
                let topology = &group.node_type.usable;
                let processes = job.ranks.iter().map(|range| range.min);
                crowding[index] =
                    Rules::of(geometry, topology, 1).crowding(geometry, topology, processes);
            }
        }
        Phase {
            crowding,
            may_be_empty: nodes > job.max_ranks(),
        }
    }

    /// Returns the numbers of nodes that the totals allow and on which every component has a
    /// process.
    fn node_counts(&self, groups: &[&Group], max_nodes: i64) -> Range {
        let asked = self.geometry.totals.nodes.unwrap_or(Range::ANY);
        let hosts = groups.iter().map(|group| group.count).sum();
        let mut range = Range {
            min: asked.min.max(1),
            max: asked.max.min(max_nodes).min(hosts),
        };
        for component in &self.geometry.components {
            let Count::Linear { base, per_node } = component.processes else {
                continue;
            };
            if per_node > 0 {
                range.min = range.min.max((per_node - base).div_euclid(per_node));
                range.max = range.max.min((i64::from(MAX_PROCESSES) - base) / per_node);
            } else if per_node < 0 {
                range.max = range.max.min((base - 1) / -per_node);
            }
        }
        range
    }

    /// Finds an assignment on the fewest nodes, and passes it to `then`. It cannot be returned,
    /// because it borrows the capacities that are made here.
    fn on_fewest_nodes<T>(
        &self,
        groups: &[&Group],
        max_nodes: i64,
        then: impl FnOnce(Found<'_>) -> T,
    ) -> Option<T> {
        if self.geometry.contradiction.is_some() {
            return None;
        }
        let mut untried = self.node_counts(groups, max_nodes);
        while untried.min <= untried.max {
            let phase = self.phase(groups, untried.min);
            let phase_end = last_true(untried.min, untried.max, |nodes| {
                self.phase(groups, nodes) == phase
            });
            let counts = Range {
                min: untried.min,
                max: phase_end,
            };
            untried.min = phase_end + 1;
            if phase.may_be_empty && !self.geometry.totals.any() {
                continue;
            }
            let mut capacities = Vec::with_capacity(groups.len());
            for (group, &crowding) in groups.iter().zip(&phase.crowding) {
                capacities.push(NodeCapacity::new(
                    self.geometry,
                    group,
                    crowding,
                    self.budget,
                ));
            }
            let usable: Vec<&NodeCapacity<'_>> = capacities
                .iter()
                .filter(|node| node.is_usable(phase.may_be_empty))
                .collect();
            if let Some(found) = self.first_assignment(&usable, counts, phase.may_be_empty) {
                return Some(then(found));
            }
        }
        None
    }

    /// Finds any assignment, on the lowest of the node `counts` that has one.
    fn first_assignment<'c>(
        &self,
        capacities: &'c [&'c NodeCapacity<'c>],
        counts: Range,
        may_be_empty: bool,
    ) -> Option<Found<'c>> {
        let mut largest_job = Remaining::of(self.geometry, counts.min);
        for (range, component) in largest_job.ranks.iter_mut().zip(&self.geometry.components) {
            range.max = range.max.max(component.processes.on(counts.max).max);
        }
        let bounds = Bounds::new(capacities, &largest_job, may_be_empty, UNBOUNDED);
        let counts =
            bounds.feasible_node_counts(counts, |nodes| Remaining::of(self.geometry, nodes));

        let mut nodes = counts.min;
        let mut stride = 1;
        while nodes <= counts.max && self.budget.step() {
            let cutoffs = self.budget.cutoffs();
            let job = Remaining::of(self.geometry, nodes);
            let assignment = self.budget.with_limit(STEPS_TO_FIND, || {
                select_nodes(&bounds, &job, nodes, CostGoal::ANY, self.budget)
            });
            if let Some(assignment) = assignment {
                return Some(Found {
                    assignment,
                    capacities,
                    nodes,
                    may_be_empty,
                });
            }
            if nodes == counts.max {
                break;
            }
            let next = (nodes + stride).min(counts.max);
            // Once a search is cut short, the fewest nodes cannot be proved any more, so the counts
            // go up in growing strides.
            if self.budget.cutoffs() > cutoffs {
                stride = (stride * 2).max(nodes / 32);
            }
            nodes = next;
        }
        None
    }

    /// Returns the cheapest assignment on as many nodes, and among those the one whose fullest node
    /// has the fewest ranks.
    fn improve<'c>(&self, found: Found<'c>) -> Assignment<'c> {
        let Found {
            assignment: mut best,
            capacities,
            nodes,
            may_be_empty,
        } = found;
        let job = Remaining::of(self.geometry, nodes);
        let search = |max_per_node: i64, goal: CostGoal, steps: u64| {
            let bounds = Bounds::new(capacities, &job, may_be_empty, max_per_node).with_costs();
            self.budget.with_limit(steps, || {
                select_nodes(&bounds, &job, nodes, goal, self.budget)
            })
        };

        let mut goal = CostGoal::within(Cost::ZERO);
        goal.require_below(best.cost);
        let is_tight = best.is_tight;
        let cutoffs = self.budget.cutoffs();
        let steps = if is_tight {
            STEPS_IF_HARD
        } else {
            STEPS_TO_IMPROVE
        };
        if let Some(cheaper) = search(UNBOUNDED, goal, steps) {
            best = cheaper;
        }
        // The searches below are for as cheap an assignment under a further limit, which is harder still.
        let is_hard = is_tight || (job.ranks.len() > 1 && self.budget.cutoffs() > cutoffs);
        let steps = if is_hard {
            STEPS_IF_HARD
        } else {
            STEPS_TO_FIND
        };

        // The binary search tries a perfectly even distribution first.
        let mut low = (job.min_ranks() + nodes - 1) / nodes;
        let mut guess = low;
        while low < best.max_ranks_per_node() {
            match search(guess, CostGoal::within(best.cost), steps) {
                Some(flatter) => best = flatter,
                None => low = guess + 1,
            }
            guess = (low + best.max_ranks_per_node() - 1) / 2;
        }
        best
    }
}
