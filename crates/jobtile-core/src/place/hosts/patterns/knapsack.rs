//! The pricing problem: the most valuable mix of ranks for one node, which is a knapsack of several dimensions.
//!
//! It is solved by branch and bound. The linear relaxation gives the counts that are tried first, and its prices give
//! a Lagrangian bound.

use super::simplex::{Row, maximize};
use crate::place::budget::StepBudget;
use crate::place::hosts::bounds::{Bounds, Constraint};
use crate::place::hosts::remaining::Remaining;

/// So many branches cost as much as one step of the other searches.
const BRANCHES_PER_STEP: u64 = 30;
/// A mix must be better than the best by this much. The values are scaled so that a node's is about 1.
const EPSILON: f64 = 1e-9;

/// One of a node's resources.
struct Dimension<'a> {
    /// What a rank of each class takes.
    weights: &'a [i64],
    room: i64,
}

/// The mixes of ranks that a node's resources allow. Some of them may still not be bound within the job's limits.
pub struct Knapsack<'a> {
    /// The ranks of each class that the node must have.
    required: Vec<i64>,
    /// The most ranks of each class that it can have beyond those.
    max_extra: Vec<i64>,
    /// The resources that can run out, with the room that the required ranks leave.
    dimensions: Vec<Dimension<'a>>,
}

/// The best mix that was found.
pub struct Mix {
    /// The ranks of each class.
    pub ranks: Vec<u32>,
    pub value: f64,
    /// No mix is worth more than this.
    pub upper_bound: f64,
}

fn dot(weights: &[i64], counts: &[i64]) -> i64 {
    weights.iter().zip(counts).map(|(a, b)| a * b).sum()
}

impl<'a> Knapsack<'a> {
    /// The knapsack of a node of this group. It is `None` if the node cannot have the ranks that it must.
    pub fn of(bounds: &'a Bounds<'_>, group: usize, remaining: &Remaining) -> Option<Self> {
        let mut required = Vec::new();
        let mut max_extra = Vec::new();
        let classes = &bounds.groups[group].rules.classes;
        for (class, range) in classes.iter().zip(&remaining.ranks) {
            let min = i64::from(class.limits.min_per_node());
            required.push(min);
            max_extra.push(range.min.max(min) - min);
        }
        let mut dimensions = Vec::new();
        for (column, constraint) in bounds.constraints.iter().enumerate() {
            let Constraint::Room(weights) = constraint else {
                continue;
            };
            let room = bounds.entry(column, group) - dot(weights, &required);
            if room < 0 {
                return None;
            }
            for (max, &weight) in max_extra.iter_mut().zip(weights) {
                if weight > 0 {
                    *max = (room / weight).min(*max);
                }
            }
            dimensions.push(Dimension { weights, room });
        }
        dimensions.retain(|dimension| dot(dimension.weights, &max_extra) > dimension.room);
        Some(Self {
            required,
            max_extra,
            dimensions,
        })
    }

    /// Finds the most valuable mix, given the value of a rank of each class. After `max_branches` the search ends with
    /// the best so far.
    pub fn best(&self, values: &[f64], max_branches: u64, budget: &StepBudget) -> Mix {
        let classes = values.len();
        let relaxed = maximize(values, &self.rows(), budget);

        // What a rank is worth beyond the price of the resources that it takes.
        let mut surplus = values.to_vec();
        let mut bound = 0.0;
        for (dimension, price) in self.dimensions.iter().zip(&relaxed.prices) {
            bound += price;
            for (surplus, &weight) in surplus.iter_mut().zip(dimension.weights) {
                *surplus -= price * weight as f64 / dimension.room as f64;
            }
        }
        for (surplus, &max) in surplus.iter().zip(&self.max_extra) {
            bound += surplus.max(0.0) * max as f64;
        }

        // The small ranks come last, since they can fill what the large ones leave.
        let mut order: Vec<usize> = (0..classes).collect();
        order.sort_by(|a, b| values[*b].total_cmp(&values[*a]));
        let mut search = Search {
            knapsack: self,
            values,
            surplus,
            first_tries: relaxed.values,
            order,
            counts: vec![0; classes],
            rooms: self.dimensions.iter().map(|it| it.room).collect(),
            best_counts: vec![0; classes],
            best_value: -1.0,
            branches: 0,
            max_branches,
        };
        search.branch(0, 0.0, bound);
        budget.spend(search.branches.div_ceil(BRANCHES_PER_STEP));
        if search.branches < max_branches {
            bound = search.best_value;
        }
        let best_value = search.best_value;

        let mut mix = Mix {
            ranks: Vec::new(),
            value: best_value,
            upper_bound: bound,
        };
        for (class, extra) in search.topped_up().into_iter().enumerate() {
            let required = self.required[class];
            mix.ranks.push((required + extra) as u32);
            mix.value += values[class] * required as f64;
            mix.upper_bound += values[class] * required as f64;
        }
        mix
    }

    /// The rows of the linear relaxation: each dimension as a share of its room, and then each class's maximum.
    fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for Dimension { weights, room } in &self.dimensions {
            let shares = weights.iter().map(|weight| *weight as f64 / *room as f64);
            rows.push(Row {
                weights: shares.collect(),
                limit: 1.0,
            });
        }
        for (class, &max) in self.max_extra.iter().enumerate() {
            let mut weights = vec![0.0; self.max_extra.len()];
            weights[class] = 1.0;
            rows.push(Row {
                weights,
                limit: max as f64,
            });
        }
        rows
    }
}

struct Search<'a> {
    knapsack: &'a Knapsack<'a>,
    values: &'a [f64],
    surplus: Vec<f64>,
    /// The ranks of each class in the linear relaxation.
    first_tries: Vec<f64>,
    /// The classes, in the order in which they are decided.
    order: Vec<usize>,
    counts: Vec<i64>,
    /// What `counts` leave of each dimension.
    rooms: Vec<i64>,
    best_counts: Vec<i64>,
    best_value: f64,
    branches: u64,
    max_branches: u64,
}

impl Search<'_> {
    /// Returns how many more ranks of a class fit.
    fn room_for(&self, class: usize) -> i64 {
        let mut max = self.knapsack.max_extra[class] - self.counts[class];
        for (dimension, room) in self.knapsack.dimensions.iter().zip(&self.rooms) {
            if dimension.weights[class] > 0 {
                max = max.min(room / dimension.weights[class]);
            }
        }
        max
    }

    fn add(&mut self, class: usize, count: i64) {
        self.counts[class] += count;
        for (dimension, room) in self.knapsack.dimensions.iter().zip(&mut self.rooms) {
            *room -= dimension.weights[class] * count;
        }
    }

    /// Decides the classes from `level` on. Those before it are worth `value`, and no completion beats `bound`.
    fn branch(&mut self, level: usize, value: f64, bound: f64) {
        let Some(&class) = self.order.get(level) else {
            if value > self.best_value + EPSILON {
                self.best_value = value;
                self.best_counts.clone_from(&self.counts);
            }
            return;
        };
        let max = self.room_for(class);
        let next = self.order.get(level + 1);
        let counts = if self.values[class] <= 0.0 {
            0..=0
        } else if next.is_none_or(|next| self.values[*next] <= 0.0) {
            max..=max
        } else {
            0..=max
        };
        let start = (self.first_tries[class] as i64).clamp(*counts.start(), *counts.end());
        let surplus = self.surplus[class];
        let bound = bound - surplus.max(0.0) * self.knapsack.max_extra[class] as f64;
        for distance in 0..=counts.end() - counts.start() {
            for count in [start - distance, start + distance + 1] {
                if self.branches >= self.max_branches {
                    return;
                }
                let bound = bound + surplus * count as f64;
                if counts.contains(&count) && bound > self.best_value + EPSILON {
                    self.branches += 1;
                    self.add(class, count);
                    self.branch(level + 1, value + self.values[class] * count as f64, bound);
                    self.add(class, -count);
                }
            }
        }
    }

    /// Returns the best counts, with as many ranks of no value as still fit.
    fn topped_up(mut self) -> Vec<i64> {
        for class in 0..self.counts.len() {
            self.add(class, self.best_counts[class]);
        }
        for class in 0..self.counts.len() {
            self.add(class, self.room_for(class));
        }
        self.counts
    }
}
