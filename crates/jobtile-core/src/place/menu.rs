//! What one node of a group can take of a job.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::cost::{Cost, NODE_CORES, NODE_GPUS};
use super::effort::Effort;
use super::node::{bound_and_floating, socket_choices};
use super::offer::Group;
use super::pack::{Manner, Packing, Task};
use super::rules::{Rules, Unit, lesser};
use super::seat::Room;
use crate::job::{Geometry, MAX_PROCESSES_PER_NODE, Range};
use crate::topology::Topology;

/// The totals other than nodes, as they index [`Load::gives`].
pub const CORES: usize = 0;
pub const SOCKETS: usize = 1;
pub const HWTHREADS: usize = 2;

/// One way for a node to hold some ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// How much the node can then give of each total.
    pub gives: [Range; 3],
    pub cost: Cost,
}

/// What keeps a node from holding more ranks of a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limiter {
    Cpus,
    NodeLimit,
    Memory,
    Gpus,
    PlaceLimit,
    Grant,
    Ceiling,
}

/// The loads for some ranks, and whether the search for them was whole.
type Known = (Rc<[Load]>, bool);

pub struct Menu<'a> {
    pub group: &'a Group,
    pub rules: Rules,
    geometry: &'a Geometry,
    effort: &'a Effort,
    /// A node gives a multiple of `step` cores within this range, which is empty if the node is of no use.
    pub cores: Range,
    pub step: i64,
    /// The most ranks of each class, were it alone on the node.
    pub most: Vec<(u32, Limiter)>,
    known: RefCell<HashMap<Vec<u32>, Known>>,
}

pub fn round_up(number: i64, step: i64) -> i64 {
    (number + step - 1) / step * step
}

fn capped(count: u64) -> u32 {
    count.min(MAX_PROCESSES_PER_NODE.into()) as u32
}

/// How many ranks get `each` different units out of `units`, when `share` ranks may have the same one.
fn fit(units: i64, each: u32, share: u32) -> u32 {
    match u64::from(each) {
        each @ 1.. if each <= units as u64 => capped(units as u64 * u64::from(share) / each),
        _ => 0,
    }
}

impl<'a> Menu<'a> {
    pub fn new(
        geometry: &'a Geometry,
        group: &'a Group,
        crowding: u32,
        effort: &'a Effort,
    ) -> Self {
        let (topology, totals) = (&group.kind.usable, &geometry.totals);
        let step = geometry.tile.map_or(1, |tile| tile.step.into());
        let in_sockets = |range: Range| {
            topology
                .layout()
                .cores_in_sockets(range.max.min(64) as u32)
                .into()
        };
        let by_memory = group
            .memory
            .zip(geometry.memory_per_core)
            .map(|(own, each)| (own.0 / each.0).min(1 << 32) as i64);
        let ceilings = [
            geometry.tile.map(|tile| tile.range),
            totals.cores,
            totals.hwthreads,
        ]
        .into_iter()
        .flatten();
        let ceilings = ceilings
            .map(|range| range.max)
            .chain(totals.sockets.map(in_sockets))
            .chain(by_memory);
        let lacks = group.gpus < geometry.gpus_per_node
            || group
                .memory
                .is_some_and(|own| Some(own) < geometry.memory_per_node);
        let cores = Range {
            min: round_up(geometry.tile.map_or(1, |tile| tile.range.min), step),
            max: if lacks {
                0
            } else {
                ceilings.fold(group.cores.into(), i64::min) / step * step
            },
        };
        let rules = Rules::of(geometry, topology, crowding);
        let mut menu = Self {
            group,
            rules,
            geometry,
            effort,
            cores,
            step,
            most: Vec::new(),
            known: RefCell::default(),
        };
        menu.most = (0..geometry.components.len())
            .map(|class| menu.capacity(class))
            .collect();
        menu
    }

    pub fn usable(&self) -> &'a Topology {
        &self.group.kind.usable
    }

    pub fn gpus(&self) -> u32 {
        self.rules.gpus_on(self.usable()).min(self.group.gpus)
    }

    pub fn hwthreads(&self) -> i64 {
        let own = self
            .usable()
            .layout()
            .hwthreads_in_cores(self.cores.max as u32)
            .into();
        self.geometry
            .totals
            .hwthreads
            .map_or(own, |range| range.max.min(own))
    }

    pub fn size(&self) -> Cost {
        let mut cost = Cost::ZERO;
        cost.0[NODE_GPUS] = self.group.kind.topology.gpu_count().into();
        cost.0[NODE_CORES] = self.group.kind.topology.core_count().into();
        cost
    }

    /// Floating ranks get a core each, unless a total or their own limit says how many cores there are to share.
    pub fn gives_a_core_each(&self) -> bool {
        let filling =
            !self.geometry.may_crowd && self.geometry.scopes().all(|limits| limits.node.is_none());
        self.geometry.all_float() && (!self.geometry.totals.any() || filling)
    }

    pub fn gpus_a_rank(&self, class: usize) -> u32 {
        if self.rules.deals_gpus() {
            1
        } else {
            self.rules.classes[class].gpus
        }
    }

    pub fn most_in_all(&self) -> u32 {
        let each = self
            .most
            .iter()
            .map(|(most, _)| most)
            .sum::<u32>()
            .min(MAX_PROCESSES_PER_NODE);
        lesser(self.rules.limits.node, self.group.ranks).map_or(each, |limit| limit.min(each))
    }

    pub fn least_in_all(&self) -> u32 {
        self.rules
            .classes
            .iter()
            .map(|class| class.limits.least())
            .sum::<u32>()
            .max(self.rules.limits.least())
    }

    pub fn is_usable(&self, may_be_empty: bool) -> bool {
        self.cores.min <= self.cores.max
            && self.most_in_all() >= self.least_in_all().max((!may_be_empty).into())
            && self
                .rules
                .classes
                .iter()
                .zip(&self.most)
                .all(|(class, most)| most.0 >= class.limits.least())
    }

    pub fn bound_in_a_full_node(&self, class: usize) -> u32 {
        let class = &self.rules.classes[class];
        let units = if class.unit == Unit::Core {
            self.usable().core_count()
        } else {
            self.usable().hwthreads()
        };
        fit(units.into(), class.width, class.share)
    }

    fn capacity(&self, position: usize) -> (u32, Limiter) {
        let class = &self.rules.classes[position];
        if self.cores.min > self.cores.max {
            return (0, Limiter::Cpus);
        }
        let gpus = self.gpus_a_rank(position);
        let others = [
            (
                lesser(self.rules.limits.node, class.limits.node),
                Limiter::NodeLimit,
            ),
            (
                self.group
                    .memory
                    .and_then(|memory| memory.0.checked_div(class.memory))
                    .map(capped),
                Limiter::Memory,
            ),
            (
                (gpus > 0).then(|| fit(self.gpus().into(), gpus, self.rules.processes_per_gpu)),
                Limiter::Gpus,
            ),
            (self.group.ranks, Limiter::Grant),
            (
                (self.gives_a_core_each()).then_some(self.cores.max as u32),
                Limiter::Cpus,
            ),
        ];
        let others = others
            .into_iter()
            .filter_map(|(most, limiter)| Some((most?, limiter)));
        let others = others
            .min()
            .unwrap_or((MAX_PROCESSES_PER_NODE, Limiter::Ceiling));
        let on_offer = match class.unit {
            Unit::Floating => return others,
            Unit::Core => self.cores.max,
            Unit::Hwthread => self.hwthreads(),
        };
        let mut by_cpus = (fit(on_offer, class.width, class.share), Limiter::Cpus);
        if self.rules.limits.looks_inside_nodes() || class.limits.looks_inside_nodes() {
            let most = by_cpus.0.min(others.0);
            let packed = super::solve::greatest(0, most.into(), |count| {
                self.pack_alone(position, count as u32, true).is_some()
            });
            by_cpus = if packed < most.into() {
                (packed as u32, Limiter::PlaceLimit)
            } else {
                by_cpus
            };
        }
        let fills_the_node = by_cpus.0 > 0 && by_cpus.0 == self.bound_in_a_full_node(position);
        if class.overflows && fills_the_node {
            others
        } else {
            by_cpus.min(others)
        }
    }

    fn budget(&self) -> Room {
        let hwthreads = if self.geometry.totals.hwthreads.is_some() {
            self.hwthreads() as u32
        } else {
            u32::MAX
        };
        Room {
            cores: self.cores.max as u32,
            hwthreads,
        }
    }

    fn pack(&self, ranks: &[u32], open: &[u32], budget: Room, any: bool) -> Option<Packing> {
        let (bound, floating) = bound_and_floating(&self.rules, self.usable(), ranks);
        let (layout, rules) = (self.usable().layout(), &self.rules);
        Task {
            layout,
            rules,
            bound: &bound,
            floating: &floating,
            open,
            budget,
            manner: Manner::Together,
            any,
        }
        .solve(self.effort)
    }

    /// The best packing of one class by itself, on as many sockets as the job allows.
    pub fn pack_alone(&self, class: usize, count: u32, any: bool) -> Option<Packing> {
        let mut ranks = vec![0; self.rules.classes.len()];
        ranks[class] = count;
        let sockets = self
            .geometry
            .totals
            .sockets
            .map(|range| range.max.min(self.usable().sockets().into()) as u32);
        let choices = socket_choices(self.usable().layout(), sockets);
        choices
            .iter()
            .filter_map(|open| self.pack(&ranks, open, self.budget(), any))
            .min_by_key(|packing| packing.cost)
    }

    /// Every way worth trying to hold these ranks, the best first.
    pub fn loads(&self, ranks: &[u32]) -> Rc<[Load]> {
        if let Some((loads, whole)) = self.known.borrow().get(ranks) {
            if !whole {
                self.effort.cut();
            }
            return Rc::clone(loads);
        }
        let cuts = self.effort.cuts();
        let mut loads = if self.admits(ranks) {
            self.find_loads(ranks)
        } else {
            Vec::new()
        };
        loads.sort_by_key(|load| load.cost);
        let loads: Rc<[Load]> = loads.into();
        self.known.borrow_mut().insert(
            ranks.to_vec(),
            (Rc::clone(&loads), self.effort.cuts() == cuts),
        );
        loads
    }

    fn admits(&self, ranks: &[u32]) -> bool {
        let classes = || self.rules.classes.iter().zip(ranks).enumerate();
        let memory: u128 = classes()
            .map(|(_, (class, count))| u128::from(class.memory) * u128::from(*count))
            .sum();
        let gpus: u64 = classes()
            .map(|(class, (_, count))| u64::from(self.gpus_a_rank(class) * count))
            .sum();
        (self.least_in_all()..=self.most_in_all()).contains(&ranks.iter().sum())
            && classes().all(|(position, (class, count))| {
                (class.limits.least()..=self.most[position].0).contains(count)
            })
            && self.group.memory.is_none_or(|own| memory <= own.0.into())
            && gpus <= u64::from(self.gpus()) * u64::from(self.rules.processes_per_gpu)
    }

    fn find_loads(&self, ranks: &[u32]) -> Vec<Load> {
        let (layout, totals) = (self.usable().layout(), &self.geometry.totals);
        let socket_counts: Vec<Option<u32>> = match totals.sockets {
            Some(range) => (1..=range.max.min(self.usable().sockets().into()) as u32)
                .map(Some)
                .collect(),
            None => vec![None],
        };
        let mut loads = Vec::new();
        for sockets in socket_counts {
            for open in socket_choices(layout, sockets) {
                let most =
                    self.cores.max.min(open.iter().sum::<u32>().into()) / self.step * self.step;
                let mut budget = Room {
                    cores: most as u32,
                    ..self.budget()
                };
                while let Some(packing) = self.pack(ranks, &open, budget, false) {
                    let floor = if self.gives_a_core_each() {
                        ranks.iter().sum()
                    } else {
                        packing.used.cores
                    };
                    let least = round_up(
                        self.cores.min.max(floor.max(sockets.unwrap_or(0)).into()),
                        self.step,
                    );
                    self.list_loads(
                        Range {
                            min: least,
                            max: most,
                        },
                        sockets,
                        &packing,
                        &mut loads,
                    );
                    // Ranks that share CPUs may fit in fewer at a higher cost, which matters under a total.
                    budget = match (totals.hwthreads, totals.cores) {
                        (Some(total), _)
                            if total.is_bounded() && self.can_shrink_hwthreads(ranks, &packing) =>
                        {
                            Room {
                                hwthreads: packing.used.hwthreads - 1,
                                ..budget
                            }
                        }
                        (_, Some(total))
                            if total.is_bounded()
                                && least - self.step < packing.used.cores.into() =>
                        {
                            Room {
                                cores: (least - self.step) as u32,
                                ..budget
                            }
                        }
                        _ => break,
                    };
                }
            }
        }
        loads
    }

    fn can_shrink_hwthreads(&self, ranks: &[u32], packing: &Packing) -> bool {
        let seats = |(class, count): (&super::Class, &u32)| {
            u64::from(class.width) * u64::from(*count) / u64::from(class.share)
        };
        u64::from(packing.used.hwthreads)
            > self
                .rules
                .classes
                .iter()
                .zip(ranks)
                .map(seats)
                .sum::<u64>()
                .max(1)
            && self
                .rules
                .classes
                .iter()
                .zip(ranks)
                .all(|(class, count)| *count == 0 || packing.used.hwthreads > class.width)
    }

    fn list_loads(
        &self,
        cores: Range,
        sockets: Option<u32>,
        packing: &Packing,
        loads: &mut Vec<Load>,
    ) {
        let mut list = |cores: Range| {
            let most = self
                .usable()
                .layout()
                .hwthreads_in_cores(cores.max as u32)
                .into();
            let hwthreads = Range {
                min: cores.min.max(packing.used.hwthreads.into()),
                max: most,
            };
            let load = Load {
                gives: [
                    cores,
                    Range::exactly(sockets.unwrap_or(0).into()),
                    hwthreads,
                ],
                cost: packing.cost,
            };
            if cores.min <= cores.max && !loads.contains(&load) {
                loads.push(load);
            }
        };
        // The hwthreads that a node can give follow from its cores, so with both asked for, each count is a load.
        if self.geometry.totals.hwthreads.is_some()
            && (self.geometry.totals.cores.is_some() || self.step > 1)
        {
            (cores.min..=cores.max)
                .step_by(self.step as usize)
                .for_each(|count| list(Range::exactly(count)));
        } else {
            list(cores);
        }
    }
}
