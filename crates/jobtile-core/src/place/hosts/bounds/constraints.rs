//! Surrogate constraints: the columns whose sums must reach some value if the job is to fit.
//!
//! Each is a condition on one resource, such as cores or memory, added up over all nodes. They are
//! necessary conditions only, so a set of nodes that meets them all may still not hold the job.

use super::Bounds;
use super::hull::{LowerHull, Point};
use super::usage::{PARTS, min_given, min_usage};
use crate::job::{Range, UNBOUNDED};
use crate::place::cost::{NUMA, SOCKET};
use crate::place::hosts::capacity::NodeCapacity;
use crate::place::hosts::remaining::Remaining;
use crate::place::hosts::totals::Total;
use crate::units::MIB;

/// What the sum of a column must reach.
pub enum Constraint {
    /// The nodes have room for the ranks, each counted with the weight of its class.
    Room(Vec<i64>),
    /// There are enough ranks for every node to get its minimum.
    EnoughRanks,
    /// There are enough ranks of one class for every node to get its minimum.
    EnoughRanksOf(usize),
    /// The nodes can give the minimum of a total.
    AtLeast(Total),
    /// The nodes need not give more than the maximum of a total.
    AtMost(Total),
    /// The nodes have room for the ranks of the only class beyond those that the maximum of a
    /// total pays for, at a rate of `ranks` ranks for `units` units.
    BeyondRate {
        /// The total whose maximum pays for ranks.
        total: Total,
        /// How many ranks `units` units pay for.
        ranks: i64,
        /// How many units of the total pay for `ranks` ranks.
        units: i64,
    },
}

impl Constraint {
    /// Returns the sum that the column must reach for what remains of the job.
    pub(super) fn required_sum(&self, remaining: &Remaining) -> i64 {
        match *self {
            Self::Room(ref weights) => remaining.weighted_ranks(weights),
            Self::EnoughRanks => -remaining.max_ranks(),
            Self::EnoughRanksOf(class) => -remaining.ranks[class].max,
            Self::AtLeast(total) => remaining.totals[total].min,
            Self::AtMost(total) => -remaining.totals[total].max,
            Self::BeyondRate {
                total,
                ranks,
                units,
            } => remaining.ranks[0].min * units - remaining.totals[total].max * ranks,
        }
    }
}

/// The ranks that a full node of a group holds, and the units of a total that it then gives.
struct Rate {
    ranks: i64,
    units: i64,
    hosts: i64,
}

impl Bounds<'_> {
    /// Adds every constraint of the job, with its column.
    pub(super) fn add_constraints(&mut self, job: &Remaining, max_per_node: i64) {
        let classes = job.ranks.len();
        for (class, range) in job.ranks.iter().enumerate() {
            let mut weights = vec![0; classes];
            weights[class] = 1;
            let max = max_per_node.min(range.max);
            self.add_per_node(Constraint::Room(weights), |node| {
                max.min(node.max_alone[class].ranks.into())
            });
        }
        let negated = self.min_ranks.iter().map(|min| -min).collect();
        self.add(Constraint::EnoughRanks, negated);
        for total in Total::ALL {
            if job.totals[total] != Range::ANY {
                self.add_total(total, job.totals[total], classes);
            }
        }
        if classes > 1 {
            self.add_shared_ranks(classes);
            self.add_shared_cores(classes);
            self.add_shared_memory_and_gpus(classes);
            self.add_shared_domain_limit(classes, SOCKET);
            self.add_shared_domain_limit(classes, NUMA);
        }
    }

    fn add(&mut self, constraint: Constraint, column: Vec<i64>) {
        self.constraints.push(constraint);
        self.add_column(column);
    }

    fn add_per_node(&mut self, constraint: Constraint, entry: impl Fn(&NodeCapacity<'_>) -> i64) {
        let column = self.groups.iter().map(|node| entry(node)).collect();
        self.add(constraint, column);
    }

    /// Returns, for each class, the minimum of `weight` over the groups that can hold it at all.
    fn min_weights(
        &self,
        classes: usize,
        weight: impl Fn(&NodeCapacity<'_>, usize) -> i64,
    ) -> Vec<i64> {
        let mut weights = Vec::with_capacity(classes);
        for class in 0..classes {
            let holders = self
                .groups
                .iter()
                .filter(|node| node.max_alone[class].ranks > 0);
            weights.push(holders.map(|node| weight(node, class)).min().unwrap_or(0));
        }
        weights
    }

    fn add_total(&mut self, total: Total, range: Range, classes: usize) {
        let socket_sizes = self
            .groups
            .iter()
            .map(|node| node.layout().cores_in_sockets(1));
        self.max_cores_per_socket = socket_sizes.max().unwrap_or(1).into();
        let core_sizes = self.groups.iter().map(|node| node.layout().max_threads());
        self.max_threads_per_core = core_sizes.max().unwrap_or(1).into();

        self.add_per_node(Constraint::AtLeast(total), |node| match total {
            Total::Cores => node.cores.max,
            Total::Sockets => node.cores.max.min(node.usable().sockets().into()),
            Total::Hwthreads => node.hwthreads(),
        });
        self.add_per_node(Constraint::AtMost(total), |node| -min_given(node, total, 0));
        self.usage[total] = self.min_weights(classes, |node, class| min_usage(node, class, total));
        if classes == 1 && range.is_bounded() {
            self.hulls[total] = self.hull_of(total);
            self.add_rate(total, range.max);
        }
    }

    fn hull_of(&self, total: Total) -> LowerHull {
        let mut points = Vec::new();
        for (group, node) in self.groups.iter().enumerate() {
            for ranks in self.min_ranks[group]..=self.max_ranks[group] {
                let given = min_given(node, total, ranks);
                points.push(Point { ranks, given });
            }
        }
        LowerHull::of(points)
    }

    /// Adds a constraint for what the hull ignores: there may be few of the most efficient nodes.
    fn add_rate(&mut self, total: Total, max_total: i64) {
        if self.groups.len() <= 1 {
            return;
        }
        let Some(Rate { ranks, units, .. }) = self.critical_rate(total, max_total) else {
            return;
        };
        let mut column = Vec::with_capacity(self.groups.len());
        for (group, node) in self.groups.iter().enumerate() {
            let counts = self.min_ranks[group]..=self.max_ranks[group];
            let gains = counts.map(|count| count * units - min_given(node, total, count) * ranks);
            column.push(gains.max().unwrap_or(0));
        }
        self.add(
            Constraint::BeyondRate {
                total,
                ranks,
                units,
            },
            column,
        );
    }

    /// Spends a total on the most efficient nodes first, as in the fractional knapsack problem, and
    /// returns the rate of the nodes at which it runs out.
    fn critical_rate(&self, total: Total, max_total: i64) -> Option<Rate> {
        let mut rates = Vec::with_capacity(self.groups.len());
        for (node, &ranks) in self.groups.iter().zip(&self.max_ranks) {
            rates.push(Rate {
                ranks,
                units: min_given(node, total, ranks),
                hosts: node.group.count,
            });
        }
        rates.sort_by(|a, b| (b.ranks * a.units).cmp(&(a.ranks * b.units)));
        let mut left = max_total;
        for rate in rates {
            left -= rate.units * rate.hosts;
            if left <= 0 {
                return Some(rate);
            }
        }
        None
    }

    fn add_shared_ranks(&mut self, classes: usize) {
        self.add(Constraint::Room(vec![1; classes]), self.max_ranks.clone());
        for class in 0..classes {
            if self
                .groups
                .iter()
                .any(|node| node.rules.classes[class].limits.exact)
            {
                self.add_per_node(Constraint::EnoughRanksOf(class), |node| {
                    -i64::from(node.rules.classes[class].limits.min_per_node())
                });
            }
        }
    }

    fn add_shared_cores(&mut self, classes: usize) {
        let cores = self.min_weights(classes, |node, class| min_usage(node, class, Total::Cores));
        let mut divisors = vec![1];
        divisors.extend(cores.iter().copied().filter(|weight| *weight > PARTS));
        divisors.sort_unstable();
        divisors.dedup();
        // These are Chvátal-Gomory cuts. Dividing by a rank's width and rounding down shows the
        // cores that such ranks leave useless to each other.
        for divisor in divisors {
            let weights = cores.iter().map(|weight| weight / divisor).collect();
            self.add_per_node(Constraint::Room(weights), |node| {
                node.cores.max * PARTS / divisor
            });
        }
    }

    fn add_shared_memory_and_gpus(&mut self, classes: usize) {
        let mebibytes = self.min_weights(classes, |node, class| {
            (node.rules.classes[class].memory / MIB) as i64
        });
        self.add_per_node(Constraint::Room(mebibytes), |node| {
            match node.group.memory {
                Some(memory) => memory.0.div_ceil(MIB) as i64,
                None => UNBOUNDED,
            }
        });
        let gpus = self.min_weights(classes, |node, class| node.gpus_per_rank(class).into());
        self.add_per_node(Constraint::Room(gpus), |node| {
            i64::from(node.gpus()) * i64::from(node.rules.processes_per_gpu)
        });
    }

    /// Adds the job's limit per socket or NUMA domain, which counts only the bound ranks.
    fn add_shared_domain_limit(&mut self, classes: usize, level: usize) {
        if self
            .groups
            .iter()
            .any(|node| node.rules.limits.domain[level].is_none())
        {
            return;
        }
        let weights = self.min_weights(classes, |node, class| {
            let is_bound = min_usage(node, class, Total::Cores) > 0 && !node.gives_core_per_rank();
            i64::from(is_bound)
        });
        self.add_per_node(Constraint::Room(weights), |node| {
            let domains = node.layout().domains[level].len() as i64;
            domains * i64::from(node.rules.limits.domain[level].unwrap_or(0))
        });
    }
}
