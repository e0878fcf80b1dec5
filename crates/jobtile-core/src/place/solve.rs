//! The top of the search: which kinds of node, and how many nodes.

use std::sync::Arc;

use super::choose::Chooser;
use super::cost::Cost;
use super::deal::{Deal, Wanted};
use super::effort::Effort;
use super::ledger::{Demand, Ledger};
use super::menu::Menu;
use super::offer::{Group, Offer};
use super::plan::Plan;
use super::rules::Rules;
use super::settle;
use crate::job::{Count, Geometry, MAX_PROCESSES, MixedNodes, Range, Totals, UNBOUNDED};

/// The steps for finding a plan on one number of nodes, for improving it, and for everything.
const STEPS_TO_FIND: u64 = 400_000;
const STEPS_TO_IMPROVE: u64 = 1_500_000;
const STEPS: u64 = 6_000_000;
/// An explanation solves many variants of a job, and passes over those that are hard.
const STEPS_A_TRIAL: u64 = 20_000;

#[derive(Clone, Debug)]
pub enum Outcome {
    Placed(Plan),
    /// No valid plan exists.
    Impossible,
    /// The search reached its step limit without a plan.
    Undecided,
}

/// The greatest number up to `high` that `holds`, given that `low` does and that none does after one that fails.
pub(super) fn greatest(mut low: i64, mut high: i64, mut holds: impl FnMut(i64) -> bool) -> i64 {
    let mut guess = high;
    while low < high {
        if holds(guess) {
            low = guess;
        } else {
            high = guess - 1;
        }
        guess = (low + high + 1) / 2;
    }
    low
}

/// The best plan for the job on the hosts on offer.
pub fn place(geometry: &Geometry, offer: &Offer) -> Outcome {
    best_variant(geometry, offer).1
}

/// The choice among the ranges of the job's totals that has the best plan, and that plan. Of equals, the first listed.
pub fn best_variant(geometry: &Geometry, offer: &Offer) -> (Geometry, Outcome) {
    let merit = |(_, outcome): &(Geometry, Outcome)| match outcome {
        Outcome::Placed(plan) => {
            let is_mixed = plan
                .runs
                .iter()
                .any(|run| !Arc::ptr_eq(&run.topology, &plan.runs[0].topology));
            let filled = geometry
                .filler()
                .map(|_| std::cmp::Reverse(plan.processes()));
            (
                0,
                filled,
                is_mixed && geometry.mixed_nodes != MixedNodes::Allow,
                plan.nodes(),
            )
        }
        Outcome::Undecided => (1, None, false, 0),
        Outcome::Impossible => (2, None, false, 0),
    };
    let each = geometry.variants().map(|variant| {
        let outcome = place_variant(&variant, offer);
        (variant, outcome)
    });
    each.min_by_key(merit)
        .unwrap_or((geometry.clone(), Outcome::Impossible))
}

fn place_variant(geometry: &Geometry, offer: &Offer) -> Outcome {
    let effort = Effort::new(STEPS);
    let filled = filled(geometry, offer, &effort);
    let plan = filled.and_then(|geometry| {
        let search = Search {
            geometry: &geometry,
            offer,
            effort: &effort,
        };
        let one_kind = || {
            if geometry.mixed_nodes == MixedNodes::Allow {
                None
            } else {
                search.best(&search.kinds())
            }
        };
        let is_mixed = geometry.mixed_nodes == MixedNodes::Allow || search.kinds().len() > 1;
        let mixed = || {
            (is_mixed && geometry.mixed_nodes != MixedNodes::Forbid)
                .then(|| search.best(&[search.all()]))?
        };
        one_kind().or_else(mixed)
    });
    match plan {
        Some(plan) => Outcome::Placed(Plan {
            optimal: effort.cuts() == 0,
            ..plan
        }),
        None if effort.cuts() == 0 => Outcome::Impossible,
        None => Outcome::Undecided,
    }
}

/// Whether any plan exists, unless the search is cut short. Much cheaper than finding the best.
pub(super) fn exists(geometry: &Geometry, offer: &Offer) -> Option<bool> {
    let effort = Effort::new(STEPS_A_TRIAL);
    let found = geometry.variants().any(|geometry| {
        Search {
            geometry: &geometry,
            offer,
            effort: &effort,
        }
        .exists()
    });
    (found || effort.cuts() == 0).then_some(found)
}

/// The most processes within `range` that a component can have, the rest of the job being as it is.
pub fn capacity(geometry: &Geometry, offer: &Offer, component: usize, range: Range) -> Option<i64> {
    let mut geometry = Geometry {
        may_crowd: false,
        ..geometry.clone()
    };
    geometry.components[component].processes = Count::Fill(range);
    most_processes(&geometry, offer, &Effort::new(STEPS_A_TRIAL))
}

fn most_processes(geometry: &Geometry, offer: &Offer, effort: &Effort) -> Option<i64> {
    let filler = geometry.filler()?;
    let range = geometry.components[filler].processes.on(0);
    let mut rooms: Vec<(i64, i64)> = offer
        .groups
        .iter()
        .map(|group| {
            (
                Menu::new(geometry, group, 1, effort).most[filler].0.into(),
                group.count,
            )
        })
        .collect();
    rooms.sort_unstable();
    let mut nodes = geometry.totals.nodes.map_or(UNBOUNDED, |range| range.max);
    let room = rooms.into_iter().rev().map(|(most, count)| {
        let taken = count.min(nodes);
        nodes -= taken;
        most * taken
    });
    let mut trial = geometry.clone();
    let most = greatest(range.min - 1, range.max.min(room.sum()), |min| {
        trial.components[filler].processes = Count::Fill(Range { min, ..range });
        effort.at_most(STEPS_TO_FIND / 4, || {
            Search {
                geometry: &trial,
                offer,
                effort,
            }
            .exists()
        })
    });
    (most >= range.min).then_some(most)
}

/// The job with a number in place of `fill`. One kind of node is preferred if it can give the totals at their greatest.
fn filled(geometry: &Geometry, offer: &Offer, effort: &Effort) -> Option<Geometry> {
    let Some(filler) = geometry.filler() else {
        return Some(geometry.clone());
    };
    let greatest = |total: Option<Range>| {
        total.map(|range| {
            if range.is_bounded() {
                Range::exactly(range.max)
            } else {
                range
            }
        })
    };
    let Totals {
        nodes,
        sockets,
        cores,
        hwthreads,
    } = geometry.totals;
    let totals = Totals {
        nodes: greatest(nodes),
        sockets: greatest(sockets),
        cores: greatest(cores),
        hwthreads: greatest(hwthreads),
    };
    let one_kind = Geometry {
        totals,
        mixed_nodes: MixedNodes::Forbid,
        ..geometry.clone()
    };
    let avoids = geometry.mixed_nodes == MixedNodes::Avoid && offer.groups.len() > 1;
    let most = avoids
        .then(|| most_processes(&one_kind, offer, effort))
        .flatten();
    let mut geometry = geometry.clone();
    geometry.components[filler].processes =
        Count::exactly(most.or_else(|| most_processes(&geometry, offer, effort))?);
    Some(geometry)
}

struct Search<'a> {
    geometry: &'a Geometry,
    offer: &'a Offer,
    effort: &'a Effort,
}

/// What stays the same over a range of node counts, so that one set of menus serves them all.
#[derive(PartialEq)]
struct Phase {
    crowding: Vec<u32>,
    /// There are more nodes than processes.
    may_be_empty: bool,
}

/// A deal, and what is needed to look for a better one on as many nodes.
struct Found<'a> {
    deal: Deal<'a>,
    menus: &'a [&'a Menu<'a>],
    nodes: i64,
    may_be_empty: bool,
}

impl<'a> Search<'a> {
    fn all(&self) -> Vec<&'a Group> {
        self.offer.groups.iter().collect()
    }

    fn kinds(&self) -> Vec<Vec<&'a Group>> {
        let mut kinds: Vec<Vec<&Group>> = Vec::new();
        for group in &self.offer.groups {
            match kinds
                .iter_mut()
                .find(|kind| Arc::ptr_eq(&kind[0].kind, &group.kind))
            {
                Some(kind) => kind.push(group),
                None => kinds.push(vec![group]),
            }
        }
        kinds
    }

    fn exists(&self) -> bool {
        let pools = if self.geometry.mixed_nodes == MixedNodes::Forbid {
            self.kinds()
        } else {
            vec![self.all()]
        };
        pools
            .iter()
            .any(|pool| self.on_fewest_nodes(pool, UNBOUNDED, |_| ()).is_some())
    }

    /// The best plan that takes its nodes from any one of the pools.
    fn best(&self, pools: &[Vec<&Group>]) -> Option<Plan> {
        let mut best: Option<((i64, Cost, i64), Plan)> = None;
        // The largest nodes are likely to win, and the others are then ruled out by their number alone.
        let mut pools: Vec<&Vec<&Group>> = pools.iter().collect();
        pools.sort_by_key(|pool| {
            std::cmp::Reverse(pool.first().map(|group| group.kind.usable.core_count()))
        });
        for pool in pools {
            let rival = best.as_ref().map(|(merit, _)| *merit);
            let plan =
                self.on_fewest_nodes(pool, rival.map_or(UNBOUNDED, |merit| merit.0), |found| {
                    let nodes = found.nodes;
                    let deal = self.improved(found);
                    let merit = (nodes, deal.cost, deal.most_ranks());
                    if rival.is_some_and(|rival| rival <= merit) {
                        return None;
                    }
                    let runs = settle::runs(self.geometry, self.offer, deal.hands);
                    runs.is_none().then(|| self.effort.cut());
                    Some((merit, Plan::new(self.geometry, runs?)))
                });
            best = plan.flatten().or(best);
        }
        best.map(|(_, plan)| plan)
    }

    fn phase(&self, pool: &[&Group], nodes: i64) -> Phase {
        let (geometry, demand) = (self.geometry, Demand::of(self.geometry, nodes));
        let crowding = |group: &&Group| {
            let processes = demand.ranks.iter().map(|range| range.min);
            Rules::of(geometry, &group.kind.usable, 1).crowding(
                geometry,
                &group.kind.usable,
                processes,
            )
        };
        let may_crowd = geometry.totals.cores.is_some() || geometry.totals.hwthreads.is_some();
        Phase {
            crowding: if may_crowd {
                pool.iter().map(crowding).collect()
            } else {
                vec![1; pool.len()]
            },
            may_be_empty: nodes > demand.ranks.iter().map(|range| range.max).sum(),
        }
    }

    /// The numbers of nodes that the totals allow and on which every component has a process.
    fn node_counts(&self, pool: &[&Group], most: i64) -> Range {
        let asked = self.geometry.totals.nodes.unwrap_or(Range::ANY);
        let mut range = Range {
            min: asked.min.max(1),
            max: asked
                .max
                .min(most)
                .min(pool.iter().map(|group| group.count).sum()),
        };
        for component in &self.geometry.components {
            match component.processes {
                Count::Linear {
                    base,
                    per_node: slope @ 1..,
                } => {
                    range.min = range.min.max((slope - base).div_euclid(slope));
                    range.max = range.max.min((i64::from(MAX_PROCESSES) - base) / slope);
                }
                Count::Linear {
                    base,
                    per_node: slope @ ..=-1,
                } => range.max = range.max.min((base - 1) / -slope),
                _ => {}
            }
        }
        range
    }

    fn on_fewest_nodes<T>(
        &self,
        pool: &[&Group],
        most: i64,
        then: impl FnOnce(Found<'_>) -> T,
    ) -> Option<T> {
        let mut range = self.node_counts(pool, most);
        while range.min <= range.max && self.geometry.contradiction.is_none() {
            let phase = self.phase(pool, range.min);
            let span = Range {
                max: greatest(range.min, range.max, |nodes| {
                    self.phase(pool, nodes) == phase
                }),
                ..range
            };
            range.min = span.max + 1;
            if phase.may_be_empty && !self.geometry.totals.any() {
                continue;
            }
            let menus = pool
                .iter()
                .zip(&phase.crowding)
                .map(|(group, crowding)| Menu::new(self.geometry, group, *crowding, self.effort));
            let menus: Vec<Menu<'_>> = menus.collect();
            let menus: Vec<&Menu<'_>> = menus
                .iter()
                .filter(|menu| menu.is_usable(phase.may_be_empty))
                .collect();
            if let Some((nodes, deal)) = self.first_deal(&menus, span, phase.may_be_empty) {
                return Some(then(Found {
                    deal,
                    menus: &menus,
                    nodes,
                    may_be_empty: phase.may_be_empty,
                }));
            }
        }
        None
    }

    fn first_deal<'m>(
        &self,
        menus: &[&'m Menu<'m>],
        span: Range,
        may_be_empty: bool,
    ) -> Option<(i64, Deal<'m>)> {
        let mut widest = Demand::of(self.geometry, span.min);
        for (range, component) in widest.ranks.iter_mut().zip(&self.geometry.components) {
            range.max = range.max.max(component.processes.on(span.max).max);
        }
        let ledger = Ledger::new(menus, &widest, may_be_empty, UNBOUNDED);
        let window = ledger.window(span, |nodes| Demand::of(self.geometry, nodes));
        let attempt = |nodes| {
            let demand = Demand::of(self.geometry, nodes);
            self.effort.at_most(STEPS_TO_FIND, || {
                Chooser::choose(&ledger, &demand, nodes, Wanted::ANY, self.effort)
            })
        };
        // Once a search is cut short, the fewest nodes cannot be proved any more, so the counts go up in strides.
        let (mut nodes, mut stride) = (window.min, 1);
        while nodes <= window.max && self.effort.step() {
            let cuts = self.effort.cuts();
            if let Some(deal) = attempt(nodes) {
                return Some((nodes, deal));
            }
            let next = nodes + stride;
            stride = if self.effort.cuts() > cuts {
                (stride * 2).max(nodes / 32)
            } else {
                stride
            };
            nodes = if nodes < window.max {
                next.min(window.max)
            } else {
                next
            };
        }
        None
    }

    /// The cheapest deal on as many nodes, and among those the one whose fullest node is the least full.
    fn improved<'m>(&self, found: Found<'m>) -> Deal<'m> {
        let Found {
            mut deal,
            menus,
            nodes,
            may_be_empty,
        } = found;
        let demand = Demand::of(self.geometry, nodes);
        let search = |most: i64, wanted: Wanted, steps: u64| {
            let ledger = Ledger::new(menus, &demand, may_be_empty, most).with_costs();
            self.effort.at_most(steps, || {
                Chooser::choose(&ledger, &demand, nodes, wanted, self.effort)
            })
        };
        let mut cheaper = Wanted {
            ceiling: deal.cost,
            enough: Cost::ZERO,
        };
        cheaper.beat(deal.cost);
        deal = search(UNBOUNDED, cheaper, STEPS_TO_IMPROVE).unwrap_or(deal);

        let (mut least, mut first) = ((demand.least_ranks() + nodes - 1) / nodes, true);
        while least < deal.most_ranks() {
            let most = if std::mem::take(&mut first) {
                least
            } else {
                (least + deal.most_ranks() - 1) / 2
            };
            match search(most, Wanted::within(deal.cost), STEPS_TO_FIND) {
                Some(flatter) => deal = flatter,
                None => least = most + 1,
            }
        }
        deal
    }
}
