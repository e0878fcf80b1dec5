//! Bin packing by branch and bound: packs a given set of ranks into one node at the lowest cost.
//!
//! The search works in counts of cores per cell, not in the cores themselves. Its first descent is
//! first-fit decreasing: homes are filled from the smallest up, the widest ranks first. That is the
//! best packing for equal ranks, and a lower bound proves it so at once. Otherwise the search
//! backtracks.
//!
//! This module branches. `room` works out what is free in a partial packing, and `lower_bound`
//! prunes.

mod lower_bound;
mod room;

use std::cmp::Reverse;

use super::budget::StepBudget;
use super::cost::Cost;
use super::gpus::{self, GpuRequest};
use super::pool::{CpuCount, Pool};
use super::rules::{Class, Rules, Unit};
use crate::topology::layout::{ATTACHED, Layout};

/// The steps for one packing.
const STEPS: u64 = 20_000;

/// The units that one rank has in one cell.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// The cell's position in the layout.
    pub cell: usize,
    /// The rank's cores or hwthreads in that cell.
    pub units: u32,
}

/// `count` ranks of a class, each of which is split over cells in the same way.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The class's position in the rules.
    pub class: usize,
    /// How many ranks there are.
    pub count: u32,
    /// What each of the ranks has in each cell that it touches.
    pub split: Vec<Part>,
}

impl Batch {
    /// Returns the cells that each of the ranks touches.
    fn cells(&self) -> impl Iterator<Item = usize> + Clone {
        self.split.iter().map(|part| part.cell)
    }

    /// Returns the units that each of the ranks has in a cell, if it touches the cell.
    pub fn units_in(&self, cell: usize) -> Option<u32> {
        let part = self.split.iter().find(|part| part.cell == cell)?;
        Some(part.units)
    }
}

/// The cells of the bound ranks of a node. During the search, some ranks are still missing.
#[derive(Clone, Debug, Default)]
pub struct Packing {
    /// The ranks that are placed.
    pub batches: Vec<Batch>,
    /// What each pool takes of each cell, at `cell * pools + pool`.
    pub taken: Vec<CpuCount>,
    /// The sum of `taken`.
    pub used: CpuCount,
    /// The cost of the ranks that are placed.
    pub cost: Cost,
}

impl Packing {
    fn empty(cells: usize, pools: usize) -> Self {
        Self {
            taken: vec![CpuCount::default(); cells * pools],
            ..Self::default()
        }
    }

    fn batches_of(&self, class: usize) -> impl Iterator<Item = &Batch> {
        self.batches
            .iter()
            .filter(move |batch| batch.class == class)
    }

    /// Returns the cells of each rank of a class.
    fn cells_by_rank(&self, class: usize) -> Vec<Vec<usize>> {
        let mut ranks = Vec::new();
        for batch in self.batches_of(class) {
            ranks.extend(std::iter::repeat_n(
                batch.cells().collect(),
                batch.count as usize,
            ));
        }
        ranks
    }
}

/// Which of several equally cheap packings is found first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// The ranks fill one home after another.
    Compact,
    /// The ranks spread over the whole node, beginning at its first core.
    Spread,
    /// Each cell is as near to its share of the ranks as it can be.
    Even,
}

/// Some ranks, and the part of a node that they may use.
#[derive(Clone, Copy)]
pub struct PackProblem<'a> {
    /// The node that the ranks are packed into.
    pub layout: &'a Layout,
    /// The job's rules on that node.
    pub rules: &'a Rules,
    /// The ranks of each class that are bound.
    pub bound: &'a [u32],
    /// The ranks of each class that float.
    pub floating: &'a [u32],
    /// The cores available in each cell.
    pub open: &'a [u32],
    /// The maximum number of CPUs that the packing may use. `u32::MAX` hwthreads means that they
    /// are not counted.
    pub max_cpus: CpuCount,
    /// How the ranks are spread over the node.
    pub strategy: Strategy,
    /// Whether any packing will do, whatever its cost.
    pub accepts_any: bool,
}

impl PackProblem<'_> {
    /// Returns the cheapest packing that the search finds within its steps.
    pub fn solve(self, budget: &StepBudget) -> Option<Packing> {
        let (pools, pool_of) = Pool::all(self.rules, self.max_cpus.hwthreads < u32::MAX);
        let empty = Packing::empty(self.open.len(), pools.len());
        let mut packer = Packer {
            problem: self,
            budget,
            pools,
            pool_of,
            decisions: self.decisions(),
            tries_every_split: false,
            lower_bound: Cost::ZERO,
            best: None,
        };
        packer.lower_bound = packer.min_straddling(&empty, self.bound, 0)?;
        if !packer.has_enough_cpus() {
            return None;
        }
        packer.lower_bound += packer.min_gpu_cost();

        let cutoffs = budget.cutoffs();
        budget.with_fresh_steps(STEPS, || {
            packer.descend(&empty, self.bound, 0, None);
            if !packer.is_done() && packer.splits_matter() {
                packer.tries_every_split = true;
                packer.descend(&empty, self.bound, 0, None);
            }
        });
        if packer.is_done() {
            budget.reset_cutoffs(cutoffs);
        }
        packer.best
    }

    /// Orders the decisions: tier by tier, and within a tier the widest class first.
    fn decisions(&self) -> Vec<Decision> {
        let threads = self.layout.max_threads();
        let mut classes: Vec<usize> = (0..self.bound.len())
            .filter(|class| self.bound[*class] > 0)
            .collect();
        classes
            .sort_by_key(|class| Reverse(self.rules.classes[*class].width_in_hwthreads(threads)));

        let mut decisions = Vec::new();
        let mut first_home = 0;
        for tier in self.layout.homes.chunk_by(|a, b| a.tier == b.tier) {
            for &class in &classes {
                for home in first_home..first_home + tier.len() {
                    decisions.push(Decision { home, class });
                }
            }
            first_home += tier.len();
        }
        decisions
    }

    fn total_ranks(&self) -> u32 {
        self.bound.iter().chain(self.floating).sum()
    }

    /// Returns a request for each rank, in rank order. `cells_by_rank` gives the cells of each
    /// bound rank of a class.
    pub fn gpu_requests(
        &self,
        cells_by_rank: impl Fn(usize) -> Vec<Vec<usize>>,
    ) -> Vec<GpuRequest> {
        let ranks = self.total_ranks();
        let mut requests = Vec::new();
        for class in 0..self.bound.len() {
            let floating = std::iter::repeat_n(Vec::new(), self.floating[class] as usize);
            for cells in cells_by_rank(class).into_iter().chain(floating) {
                let gpus = gpus::count_for_rank(self.rules, class, requests.len() as u32, ranks);
                requests.push(GpuRequest { cells, gpus });
            }
        }
        requests
    }
}

/// One level of the search tree, which decides how many ranks of a class go in a home.
#[derive(Clone, Copy)]
struct Decision {
    home: usize,
    class: usize,
}

/// The state of the search. In its methods, `left` has the ranks of each class that are not yet
/// packed, and `step` is an index into `decisions`.
struct Packer<'a> {
    problem: PackProblem<'a>,
    budget: &'a StepBudget,
    pools: Vec<Pool>,
    /// The pool of each class.
    pool_of: Vec<usize>,
    decisions: Vec<Decision>,
    /// Whether every way to split a rank over a home's cells is tried, or only the first that fits.
    tries_every_split: bool,
    /// No packing costs less than this.
    lower_bound: Cost,
    best: Option<Packing>,
}

impl Packer<'_> {
    fn class(&self, class: usize) -> &Class {
        &self.problem.rules.classes[class]
    }

    fn is_done(&self) -> bool {
        self.best
            .as_ref()
            .is_some_and(|best| self.problem.accepts_any || best.cost <= self.lower_bound)
    }

    fn uses_gpus(&self) -> bool {
        let rules = self.problem.rules;
        rules.splits_node_gpus() || rules.classes.iter().any(|class| class.gpus > 0)
    }

    /// Returns how many GPUs a rank of the class gets at most.
    fn gpus_per_rank(&self, class: usize) -> u32 {
        gpus::count_for_rank(self.problem.rules, class, 0, self.problem.total_ranks())
    }

    /// Returns whether it matters how a rank is split over the cells of its home. If not, whatever
    /// the rank leaves free is as good as anything else that it could have left.
    fn splits_matter(&self) -> bool {
        let rules = self.problem.rules;
        self.uses_gpus()
            || rules.limits.looks_inside_nodes()
            || rules.classes.iter().any(|class| {
                class.unit == Unit::Hwthread || class.share > 1 || class.limits.looks_inside_nodes()
            })
    }

    /// Searches the decisions from `step` on. In the first, only splits below `after` are tried.
    fn descend(
        &mut self,
        state: &Packing,
        left: &[u32],
        mut step: usize,
        mut after: Option<&[u32]>,
    ) {
        if left.iter().all(|count| *count == 0) {
            self.keep_if_best(state);
            return;
        }
        while step < self.decisions.len() && !self.is_done() {
            let Decision { home, class } = self.decisions[step];
            let cells = &self.problem.layout.homes[home].cells;
            if left[class] > 0 && self.room_for(state, class, cells) > 0 {
                if !self.budget.step() || !self.is_promising(state, left, step) {
                    return;
                }
                let preferred = self.quota(state, step).min(left[class]);
                if preferred == 0 {
                    self.descend(state, left, step + 1, None);
                    self.try_splits(state, left, step, after, 1);
                    return;
                }
                self.try_splits(state, left, step, after, preferred);
            }
            step += 1;
            after = None;
        }
    }

    /// Tries the ways to split a rank over the cells of a home, in falling order from `after`. For
    /// each, it tries every count of such ranks, beginning with `preferred`.
    fn try_splits(
        &mut self,
        state: &Packing,
        left: &[u32],
        step: usize,
        after: Option<&[u32]>,
        preferred: u32,
    ) {
        let Decision { home, class } = self.decisions[step];
        let cells = &self.problem.layout.homes[home].cells;
        if cells.len() == 1 && after.is_some() {
            return;
        }
        let width = self.class(class).width;
        let limits: Vec<u32> = cells
            .iter()
            .map(|cell| self.max_units_per_rank(state, class, *cell))
            .collect();
        let after = if self.tries_every_split { after } else { None };
        let mut next_amounts = next_split(&limits, width, after);
        while let Some(amounts) = next_amounts {
            let split = parts_of(cells, &amounts);
            let max = self.room_for_split(state, class, &split).min(left[class]);
            let first = preferred.min(max);
            let mut has_placed = false;
            for count in (first.max(1)..=max).chain((1..first).rev()) {
                if self.is_done() || !self.budget.step() {
                    return;
                }
                let batch = Batch {
                    class,
                    count,
                    split: split.clone(),
                };
                let Some(next) = self.with_batch(state, batch) else {
                    continue;
                };
                has_placed = true;
                let mut left = left.to_vec();
                left[class] -= count;
                if self.tries_every_split || count == max {
                    self.descend(&next, &left, step, Some(&amounts));
                } else {
                    // A batch that stops short of its split's room goes on to the next home, so
                    // that no count is reached twice.
                    self.descend(&next, &left, step + 1, None);
                }
            }
            if (has_placed && !self.tries_every_split) || !self.budget.step() {
                return;
            }
            next_amounts = next_split(&limits, width, Some(&amounts));
        }
    }

    /// Adds the cost of its GPUs to a complete packing, and keeps it if it is the cheapest so far.
    fn keep_if_best(&mut self, state: &Packing) {
        let mut cost = state.cost;
        if self.uses_gpus() && !self.problem.accepts_any {
            let requests = self
                .problem
                .gpu_requests(|class| state.cells_by_rank(class));
            cost += gpus::assign(self.problem.layout, self.problem.rules, &requests).cost;
        }
        if self.best.as_ref().is_none_or(|best| cost < best.cost) {
            self.best = Some(Packing {
                cost,
                ..state.clone()
            });
        }
    }

    /// Returns the packing with one more batch, if that fits.
    fn with_batch(&self, state: &Packing, batch: Batch) -> Option<Packing> {
        let PackProblem {
            layout, max_cpus, ..
        } = self.problem;
        let pool = self.pool_of[batch.class];
        let mut next = state.clone();
        next.cost += Cost::of_straddling(layout.straddles(batch.cells())) * batch.count.into();
        next.batches.push(batch.clone());
        for cell in batch.cells() {
            let cores = self.cores_open_to(state, pool, cell);
            let occupants = self.occupants(&next, pool, cell);
            if self.pools[pool].needs_trial_assignment() {
                let slots: u64 = occupants.clone().map(|occupant| occupant.slots()).sum();
                self.budget.spend(slots * u64::from(cores) / 64);
            }
            let now = self.pools[pool].min_cpus(occupants, cores, layout.cells[cell].threads)?;
            let before = std::mem::replace(&mut next.taken[cell * self.pools.len() + pool], now);
            next.used.cores = next.used.cores + now.cores - before.cores;
            next.used.hwthreads = next.used.hwthreads + now.hwthreads - before.hwthreads;
        }
        if next.used.cores > max_cpus.cores || next.used.hwthreads > max_cpus.hwthreads {
            return None;
        }
        Some(next)
    }

    /// Returns how many ranks to try first in a home: all of them, or the home's share of its tier
    /// if the ranks spread or follow their GPUs.
    fn quota(&self, state: &Packing, step: usize) -> u32 {
        let Decision { home, class } = self.decisions[step];
        let gpus = self.gpus_per_rank(class);
        if self.problem.accepts_any || (self.problem.strategy == Strategy::Compact && gpus == 0) {
            return u32::MAX;
        }
        let homes = &self.problem.layout.homes;
        let mut weight_so_far: u64 = 0;
        let mut tier_weight: u64 = 0;
        for (index, other) in homes.iter().enumerate() {
            if other.tier == homes[home].tier {
                let weight = u64::from(self.home_weight(state, class, gpus, &other.cells));
                tier_weight += weight;
                if index <= home {
                    weight_so_far += weight;
                }
            }
        }
        let rounding = match self.problem.strategy {
            Strategy::Even => tier_weight / 2,
            Strategy::Compact | Strategy::Spread => tier_weight.saturating_sub(1),
        };
        let ranks = u64::from(self.problem.bound[class]);
        let due = match (ranks * weight_so_far + rounding).checked_div(tier_weight) {
            Some(due) => due as u32,
            None => u32::MAX,
        };
        let placed: u32 = state.batches_of(class).map(|batch| batch.count).sum();
        due.saturating_sub(placed)
    }

    /// Returns the ranks that a home could hold or, if each has `gpus` GPUs, the attached GPUs that
    /// they could use.
    fn home_weight(&self, state: &Packing, class: usize, gpus: u32, cells: &[usize]) -> u32 {
        let units: u32 = cells
            .iter()
            .map(|cell| self.units(state, class, *cell))
            .sum();
        let ranks = units * self.class(class).share / self.class(class).width;
        if gpus == 0 {
            return ranks;
        }
        let all_gpus = self.problem.layout.gpu_distances.iter();
        let attached =
            all_gpus.filter(|distances| cells.iter().any(|cell| distances[*cell] == ATTACHED));
        (ranks * gpus).min(attached.count() as u32 * self.problem.rules.processes_per_gpu)
    }
}

/// Pairs cells with their amounts, and leaves out those with none.
fn parts_of(cells: &[usize], amounts: &[u32]) -> Vec<Part> {
    let mut parts = Vec::new();
    for (&cell, &units) in cells.iter().zip(amounts) {
        if units > 0 {
            parts.push(Part { cell, units });
        }
    }
    parts
}

/// Returns the greatest way, in lexicographic order and below `after`, to write `width` as a sum of
/// amounts that stay within `limits`.
fn next_split(limits: &[u32], width: u32, after: Option<&[u32]>) -> Option<Vec<u32>> {
    let Some(after) = after else {
        return complete_split(Vec::new(), limits, width);
    };
    let within_limits = after
        .iter()
        .zip(limits)
        .take_while(|(amount, limit)| amount <= limit)
        .count();
    for position in (0..limits.len().min(within_limits + 1)).rev() {
        if after[position] == 0 {
            continue;
        }
        let lowered = (after[position] - 1).min(limits[position]);
        let prefix = [&after[..position], &[lowered]].concat();
        if let Some(split) = complete_split(prefix, limits, width) {
            return Some(split);
        }
    }
    None
}

/// Extends the first `amounts` of a split greedily, so that they add up to `width`.
fn complete_split(mut amounts: Vec<u32>, limits: &[u32], width: u32) -> Option<Vec<u32>> {
    let mut left = width.checked_sub(amounts.iter().sum())?;
    for &limit in &limits[amounts.len()..] {
        let amount = left.min(limit);
        amounts.push(amount);
        left -= amount;
    }
    (left == 0).then_some(amounts)
}
