//! Deals the ranks out to a given set of nodes.
//!
//! Each step gives one load to many nodes at once, starting from the fair share, so that a job of any size is dealt
//! in a few steps. Loads further from the fair share and shorter runs follow, down to single nodes, which makes the
//! search complete.

use std::collections::HashMap;

use super::cost::Cost;
use super::effort::Effort;
use super::ledger::{Demand, Ledger, Need, Stock};
use super::menu::{Load, Menu};

/// A deal of more runs than this is not pursued.
const MOST_RUNS: usize = 160;

#[derive(Clone)]
pub struct Hand<'a> {
    pub menu: &'a Menu<'a>,
    pub nodes: i64,
    pub ranks: Vec<u32>,
    pub load: Load,
}

#[derive(Clone)]
pub struct Deal<'a> {
    pub hands: Vec<Hand<'a>>,
    pub cost: Cost,
}

impl Deal<'_> {
    pub fn most_ranks(&self) -> i64 {
        self.hands
            .iter()
            .map(|hand| hand.ranks.iter().sum::<u32>().into())
            .max()
            .unwrap_or(0)
    }
}

/// The deals that are still of interest.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// None may cost more than this.
    pub ceiling: Cost,
    /// The search ends with one that costs no more than this.
    pub enough: Cost,
}

impl Wanted {
    pub const ANY: Self = Self::within(Cost::WORST);

    pub const fn within(ceiling: Cost) -> Self {
        Self {
            ceiling,
            enough: ceiling,
        }
    }

    /// Only a cheaper deal is wanted from now on.
    pub fn beat(&mut self, cost: Cost) {
        self.ceiling = cost;
        self.ceiling.0[cost.0.len() - 1] -= 1;
    }
}

struct Table {
    /// The nodes still to be dealt to, for each menu.
    nodes: Vec<i64>,
    stock: Stock,
    demand: Demand,
    /// Of the nodes that have been dealt to.
    cost: Cost,
}

pub struct Dealer<'a, 'l> {
    ledger: &'l Ledger<'a>,
    effort: &'l Effort,
    wanted: Wanted,
    /// Whether the classes differ only in name, so that each can be kept together on its own nodes.
    alike: bool,
    hands: Vec<Hand<'a>>,
    seen: HashMap<(i64, Demand), Cost>,
    best: Option<Deal<'a>>,
}

impl<'a, 'l> Dealer<'a, 'l> {
    pub fn deal(
        ledger: &'l Ledger<'a>,
        nodes: &[i64],
        demand: &Demand,
        wanted: Wanted,
        effort: &'l Effort,
    ) -> Option<Deal<'a>> {
        let stock = nodes
            .iter()
            .enumerate()
            .fold(ledger.empty(), |stock, (menu, count)| {
                ledger.plus(&stock, menu, *count)
            });
        let alike = ledger.menus.iter().all(|menu| {
            menu.rules
                .classes
                .iter()
                .all(|class| *class == menu.rules.classes[0] && class.limits == Default::default())
        });
        let mut dealer = Self {
            ledger,
            effort,
            wanted,
            alike,
            hands: Vec::new(),
            seen: HashMap::new(),
            best: None,
        };
        dealer.go_on(&Table {
            nodes: nodes.to_vec(),
            stock,
            demand: demand.clone(),
            cost: Cost::ZERO,
        });
        dealer.best
    }

    fn is_done(&self) -> bool {
        self.best
            .as_ref()
            .is_some_and(|best| best.cost <= self.wanted.enough)
    }

    fn go_on(&mut self, table: &Table) {
        let left = table.nodes.iter().sum();
        if !self.ledger.may_hold(&table.stock, &table.demand, left)
            || table.cost + self.ledger.least_cost(&table.stock, &table.demand)
                > self.wanted.ceiling
        {
            return;
        }
        // The smallest nodes go first: what they cannot take of their fair share falls to the larger ones.
        let Some(menu) = table.nodes.iter().rposition(|count| *count > 0) else {
            self.wanted.beat(table.cost);
            self.best = Some(Deal {
                hands: self.hands.clone(),
                cost: table.cost,
            });
            return;
        };
        if self.hands.len() >= MOST_RUNS {
            return self.effort.cut();
        }
        let earlier = self
            .seen
            .entry((left, table.demand.clone()))
            .or_insert(Cost::WORST);
        if table.cost < *earlier {
            *earlier = table.cost;
            self.pick_ranks(table, menu, &self.fair_share(table, menu), &mut Vec::new());
        }
    }

    fn fair_share(&self, table: &Table, menu: usize) -> Vec<i64> {
        let (nodes, ranks): (i64, _) = (table.nodes.iter().sum(), &table.demand.ranks);
        let share = |count: i64| (count + nodes - 1) / nodes;
        let mut room = share(table.demand.least_ranks()).min(self.ledger.most_in_all[menu]);
        let next = |(class, range): (usize, &crate::job::Range)| {
            let by_size = (range.min * self.ledger.entry(class, menu) + table.stock[class] - 1)
                / table.stock[class].max(1);
            let taken = if self.alike || ranks.len() == 1 {
                range.min.min(room)
            } else {
                by_size
            };
            room -= taken;
            taken
        };
        ranks.iter().enumerate().map(next).collect()
    }

    /// Tries every count of ranks for the next class, the nearest to the fair share first.
    fn pick_ranks(&mut self, table: &Table, menu: usize, fair: &[i64], ranks: &mut Vec<u32>) {
        let class = ranks.len();
        if class == fair.len() {
            return self.play(table, menu, fair, ranks);
        }
        let (mut least, mut most) = (0, table.demand.ranks[class].max);
        for (column, need) in self.ledger.needs.iter().enumerate() {
            let Need::Room(weights) = need else { continue };
            let (weight, own) = (weights[class], self.ledger.entry(column, menu));
            if weight > 0 {
                let taken: i64 = weights
                    .iter()
                    .zip(&*ranks)
                    .map(|(weight, count)| weight * i64::from(*count))
                    .sum();
                most = most.min((own - taken).div_euclid(weight));
                // The other nodes must have room for all that this one leaves.
                let wanted =
                    |other: usize| weights[other].saturating_mul(table.demand.ranks[other].min);
                let beyond = (0..=class).map(wanted).fold(0, i64::saturating_add)
                    - taken
                    - (table.stock[column] - own);
                least = least.max((beyond + weight - 1).div_euclid(weight));
            }
        }
        least = least.max(
            self.ledger.menus[menu].rules.classes[class]
                .limits
                .least()
                .into(),
        );
        if class + 1 == fair.len() {
            least =
                least.max(self.ledger.least_in_all[menu] - i64::from(ranks.iter().sum::<u32>()));
        }
        if least > most {
            return;
        }
        let start = fair[class].clamp(least, most);
        let near = (0..=(start - least).max(most - start))
            .flat_map(|distance| [start - distance, start + distance + 1]);
        for count in near.filter(|count| (least..=most).contains(count)) {
            if self.is_done() || !self.effort.step() {
                return;
            }
            ranks.push(count as u32);
            self.pick_ranks(table, menu, fair, ranks);
            ranks.pop();
        }
    }

    fn play(&mut self, table: &Table, position: usize, fair: &[i64], ranks: &[u32]) {
        let menu = self.ledger.menus[position];
        let longest = self.longest_run(table, position, fair, ranks);
        for load in menu.loads(ranks).iter() {
            for nodes in
                std::iter::successors(Some(longest), |nodes| (*nodes > 1).then_some(nodes / 2))
            {
                if self.is_done() || !self.effort.step() {
                    return;
                }
                let mut next = Table {
                    nodes: table.nodes.clone(),
                    stock: self.ledger.plus(&table.stock, position, -nodes),
                    demand: table.demand.after(ranks, load, nodes),
                    cost: table.cost + (load.cost + menu.size()) * nodes,
                };
                next.nodes[position] -= nodes;
                self.hands.push(Hand {
                    menu,
                    nodes,
                    ranks: ranks.to_vec(),
                    load: *load,
                });
                self.go_on(&next);
                self.hands.pop();
            }
        }
    }

    /// How many nodes can take this load before the fair share changes.
    fn longest_run(&self, table: &Table, menu: usize, fair: &[i64], ranks: &[u32]) -> i64 {
        let nodes: i64 = table.nodes.iter().sum();
        // So many nodes take the share rounded up, and the others take it rounded down.
        let rounded_up =
            |wanted: i64, count: i64| (count - 1) * nodes < wanted && wanted < count * nodes;
        let until_even = |(wanted, count): (i64, i64)| {
            if rounded_up(wanted, count) {
                wanted % nodes
            } else {
                nodes
            }
        };
        let each = || {
            table
                .demand
                .ranks
                .iter()
                .zip(ranks)
                .map(|(range, count)| (range, i64::from(*count)))
        };
        let available = each()
            .filter_map(|(range, count)| range.max.checked_div(count))
            .min()
            .unwrap_or(nodes);
        let even = if self.alike || fair.len() == 1 {
            until_even((table.demand.least_ranks(), ranks.iter().sum::<u32>().into()))
        } else {
            each()
                .map(|(range, count)| until_even((range.min, count)))
                .min()
                .unwrap_or(nodes)
        };
        table.nodes[menu].min(available).min(even).max(1)
    }
}
