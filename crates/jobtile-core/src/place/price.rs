//! A bound on the size of the chosen nodes that takes their room into account.
//!
//! The smallest nodes may not hold the job. Crediting each node with a price for the ranks that it holds, and charging
//! that price for the ranks that must be held, gives a bound at any price. The best price makes it nearly exact, so that
//! only choices near the best one are searched, however many nodes there are.

use super::cost::{Cost, NODE_CORES, NODE_GPUS};
use super::ledger::{Demand, Ledger, Stock, gcd};

/// Far more than rounding can add, and far less than a core.
const TOLERANCE: f64 = 1e-3;

pub struct Price {
    column: usize,
    /// What the column must reach, if the ranks are to be placed at the least cost.
    target: i64,
    price: f64,
    /// A GPU counts as more cores than all the nodes have.
    a_gpu: i64,
    /// Each menu with its size less its credit, the least first.
    net: Vec<(f64, usize)>,
    /// That least cost, without the nodes' size.
    placing: Cost,
}

impl Price {
    /// One for each tier of cost. With a single menu there is no choice to bound.
    pub fn all(ledger: &Ledger<'_>, demand: &Demand, nodes: i64) -> Vec<Self> {
        let hoped = ledger.hoped(&ledger.empty(), 0, nodes);
        let placing = ledger.tiered_cost(&hoped, demand);
        let a_gpu = 1 + ledger
            .menus
            .iter()
            .map(|menu| menu.size().0[NODE_CORES] * menu.group.count)
            .sum::<i64>();
        let tiers = ledger.tier_columns().filter(|_| ledger.menus.len() > 1);
        let each = tiers.map(|(class, column)| {
            let target = hoped[column].min(demand.ranks[class].min);
            let mut price = Self {
                column,
                target,
                price: 0.0,
                a_gpu,
                net: Vec::new(),
                placing,
            };
            // A higher price favours nodes with more room, so the best is where the cheapest just reach the target.
            let (mut low, mut high) = (0.0, (a_gpu * 257) as f64);
            for _ in 0..80 {
                price.set(ledger, f64::midpoint(low, high));
                let room: i64 = price
                    .cheapest(ledger, 0, nodes)
                    .map(|(_, menu, count)| count * ledger.entry(column, menu))
                    .sum();
                *(if room < target { &mut low } else { &mut high }) = price.price;
            }
            price
        });
        each.collect()
    }

    fn weight(&self, size: Cost) -> f64 {
        (size.0[NODE_GPUS] * self.a_gpu + size.0[NODE_CORES]) as f64
    }

    fn set(&mut self, ledger: &Ledger<'_>, price: f64) {
        let net = |menu: usize| {
            (
                self.weight(ledger.menus[menu].size())
                    - price * ledger.entry(self.column, menu) as f64,
                menu,
            )
        };
        self.net = (0..ledger.menus.len()).map(net).collect();
        self.net.sort_by(|a, b| a.0.total_cmp(&b.0));
        self.price = price;
    }

    fn cheapest(
        &self,
        ledger: &Ledger<'_>,
        from: usize,
        mut left: i64,
    ) -> impl Iterator<Item = (f64, usize, i64)> {
        self.net
            .iter()
            .filter(move |(_, menu)| *menu >= from)
            .map(move |&(net, menu)| {
                let count = left.min(ledger.menus[menu].group.count);
                left -= count;
                (net, menu, count)
            })
    }

    /// A choice that misses the target places its ranks at a higher cost, which outweighs any size.
    pub fn bound(&self, ledger: &Ledger<'_>, stock: &Stock, from: usize, left: i64) -> Cost {
        let rest: f64 = self
            .cheapest(ledger, from, left)
            .map(|(net, _, count)| net * count as f64)
            .sum();
        let charge = self.price * (self.target - stock[self.column]) as f64;
        let more = (rest + charge - TOLERANCE - charge.abs() * 1e-12)
            .ceil()
            .max(0.0) as i64;
        // So many nodes can add up only to that many of any one of them, and multiples of how they differ.
        let reachable = |field: usize, least: i64| {
            let mut sizes = ledger.menus[from..].iter().map(|menu| menu.size().0[field]);
            let one = sizes.next().unwrap_or(0);
            let step = sizes.map(|size| (size - one).abs()).fold(0, gcd);
            if step == 0 {
                one * left
            } else {
                least + (one * left - least).rem_euclid(step)
            }
        };
        let (gpus, cores) = (more / self.a_gpu, more % self.a_gpu);
        let mut bound = self.placing + ledger.size(stock);
        bound.0[NODE_GPUS] += reachable(NODE_GPUS, gpus);
        bound.0[NODE_CORES] += if reachable(NODE_GPUS, gpus) == gpus {
            reachable(NODE_CORES, cores)
        } else {
            0
        };
        bound
    }
}
