//! Chooses how many nodes each group gives, for a given number of nodes in all.

use std::collections::HashMap;

use super::cost::Cost;
use super::deal::{Deal, Dealer, Wanted};
use super::effort::Effort;
use super::ledger::{Demand, Ledger, Stock};
use super::price::Price;

/// The steps for a first try at a deal that meets its lower bound, and for any one deal.
const STEPS_AT_THE_BOUND: u64 = 5_000;
const STEPS_A_DEAL: u64 = 400_000;

pub struct Chooser<'a, 'l> {
    ledger: &'l Ledger<'a>,
    demand: &'l Demand,
    effort: &'l Effort,
    wanted: Wanted,
    nodes: i64,
    counts: Vec<i64>,
    prices: Vec<Price>,
    /// Choices that differ only in the nodes' size lead to the same deals, as long as the bounds were exact.
    seen: HashMap<(usize, i64, Vec<i64>), Cost>,
    inexact_bounds: u64,
    best: Option<Deal<'a>>,
}

impl<'a, 'l> Chooser<'a, 'l> {
    pub fn choose(
        ledger: &'l Ledger<'a>,
        demand: &'l Demand,
        nodes: i64,
        wanted: Wanted,
        effort: &'l Effort,
    ) -> Option<Deal<'a>> {
        let (counts, seen) = (vec![0; ledger.menus.len()], HashMap::new());
        let prices = Price::all(ledger, demand, nodes);
        let mut chooser = Self {
            prices,
            ledger,
            demand,
            effort,
            wanted,
            nodes,
            counts,
            seen,
            inexact_bounds: 0,
            best: None,
        };
        let bound = chooser
            .bound(&ledger.empty(), 0, nodes)
            .filter(|bound| *bound <= wanted.ceiling)?;
        chooser.wanted.enough = wanted.enough.max(bound);
        let cuts = effort.cuts();
        chooser.go_on(&ledger.empty(), 0, nodes);
        if chooser.is_done() {
            effort.forgive(cuts);
        }
        chooser.best
    }

    fn is_done(&self) -> bool {
        self.best
            .as_ref()
            .is_some_and(|best| best.cost <= self.wanted.enough)
    }

    /// The least cost with `left` more nodes from the menus at `from` and beyond, if those can hold the job.
    fn bound(&self, stock: &Stock, from: usize, left: i64) -> Option<Cost> {
        let (ledger, rest) = (self.ledger, &self.ledger.menus[from..]);
        let hoped = ledger.hoped(stock, from, left);
        if rest.iter().map(|menu| menu.group.count).sum::<i64>() < left
            || !ledger.may_hold(&hoped, self.demand, self.nodes)
        {
            return None;
        }
        let bound = ledger.least_cost(&hoped, self.demand);
        Some(
            self.prices
                .iter()
                .map(|price| price.bound(ledger, stock, from, left))
                .fold(bound, Cost::max),
        )
    }

    /// Whether a menu is just like the one before, which is no larger. It is used only once that one is used up.
    fn has_spare_twin(&self, menu: usize) -> bool {
        let [earlier, own] = self.ledger.menus[menu.saturating_sub(1)..=menu] else {
            return false;
        };
        self.counts[menu - 1] < earlier.group.count
            && (own.most.len() == 1
                || (own.group.memory, own.gpus(), own.group.ranks)
                    == (earlier.group.memory, earlier.gpus(), earlier.group.ranks))
            && own
                .most
                .iter()
                .map(|most| most.0)
                .eq(earlier.most.iter().map(|most| most.0))
            && (own.cores, &own.rules, own.usable())
                == (earlier.cores, &earlier.rules, earlier.usable())
    }

    fn go_on(&mut self, stock: &Stock, menu: usize, left: i64) {
        if left == 0 {
            return self.deal(stock);
        }
        let (key, size) = (
            (menu, left, self.ledger.sizeless(stock).to_vec()),
            self.ledger.size(stock),
        );
        let restricted = self.has_spare_twin(menu);
        if self.seen.get(&key).is_some_and(|earlier| *earlier <= size) {
            return;
        }
        let inexact_before = self.inexact_bounds;
        let beyond: i64 = self.ledger.menus[menu + 1..]
            .iter()
            .map(|menu| menu.group.count)
            .sum();
        let most = if restricted {
            0
        } else {
            left.min(self.ledger.menus[menu].group.count)
        };
        let mut choices = Vec::new();
        for count in ((left - beyond).max(0)..=most).rev() {
            if self.is_done() || !self.effort.step() {
                return;
            }
            let stock = self.ledger.plus(stock, menu, count);
            match self.bound(&stock, menu + 1, left - count) {
                // No choice can promise more than one that would be enough, so that one need not wait for the others.
                Some(bound) if bound <= self.wanted.enough => self.take(&stock, menu, count, left),
                Some(bound) => choices.push((bound, count)),
                // Menus fall in size, so fewer nodes from this one cannot make up for a lack of room.
                None if self.lacks_room(&stock, menu + 1, left - count) => break,
                None => {}
            }
        }
        choices.sort_by_key(|(bound, _)| *bound);
        for (bound, count) in choices {
            if !self.is_done() && bound <= self.wanted.ceiling {
                self.take(&self.ledger.plus(stock, menu, count), menu, count, left);
            }
        }
        if self.inexact_bounds == inexact_before && !restricted {
            self.seen.insert(key, size);
        }
    }

    fn lacks_room(&self, stock: &Stock, from: usize, left: i64) -> bool {
        self.demand.ranks.len() == 1
            && self.ledger.hoped(stock, from, left)[0] < self.demand.ranks[0].min
    }

    fn take(&mut self, stock: &Stock, menu: usize, count: i64, left: i64) {
        self.counts[menu] = count;
        self.go_on(stock, menu + 1, left - count);
        self.counts[menu] = 0;
    }

    fn deal(&mut self, stock: &Stock) {
        let (bound, effort) = (self.ledger.least_cost(stock, self.demand), self.effort);
        let deal = |steps, wanted| {
            effort.at_most(steps, || {
                Dealer::deal(self.ledger, &self.counts, self.demand, wanted, effort)
            })
        };
        let (cuts, enough) = (effort.cuts(), self.wanted.enough.max(bound));
        let mut found = None;
        if enough < self.wanted.ceiling {
            found = deal(STEPS_AT_THE_BOUND, Wanted::within(enough));
            effort.forgive(cuts);
        }
        let found = found.or_else(|| {
            deal(
                STEPS_A_DEAL,
                Wanted {
                    enough,
                    ..self.wanted
                },
            )
        });
        if found.as_ref().is_some_and(|deal| deal.cost <= enough) {
            effort.forgive(cuts);
        } else {
            self.inexact_bounds += 1;
        }
        if let Some(deal) = found {
            self.wanted.beat(deal.cost);
            self.best = Some(deal);
        }
    }
}
