//! Bounds on what a set of nodes can hold and on what that must cost, as sums of numbers that each node contributes.
//!
//! Every column is written so that more is better. The best that any `n` nodes can do is then the sum of the `n`
//! greatest entries of each column.

use super::cost::{Cost, NODE_CORES, NODE_GPUS};
use super::layout::Layout;
use super::menu::{CORES, HWTHREADS, Load, Menu, SOCKETS, round_up};
use super::rules::Unit;
use crate::job::{Geometry, Range, UNBOUNDED};
use crate::units::MIB;

/// Fractions of a core are counted in these parts, which every usual share and thread count divides.
const PARTS: i64 = 720_720;
/// Costs are bounded by zero for a node that holds more ranks than this.
const MOST_COSTED: u32 = 1024;

/// Nodes' GPUs and cores share one column, so that the smallest nodes are the same ones for both.
const A_GPU: i64 = 1 << 34;

/// What is still to be placed and given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    pub ranks: Vec<Range>,
    pub totals: [Range; 3],
}

impl Demand {
    pub fn of(geometry: &Geometry, nodes: i64) -> Self {
        let (totals, step) = (
            &geometry.totals,
            geometry.tile.map_or(1, |tile| tile.step.into()),
        );
        let whole_tiles = |range: Range| Range {
            min: round_up(range.min, step),
            max: if range.is_bounded() {
                range.max / step * step
            } else {
                range.max
            },
        };
        Self {
            ranks: geometry
                .components
                .iter()
                .map(|component| component.processes.on(nodes))
                .collect(),
            totals: [
                totals.cores.map(whole_tiles),
                totals.sockets,
                totals.hwthreads,
            ]
            .map(|t| t.unwrap_or(Range::ANY)),
        }
    }

    pub fn after(&self, ranks: &[u32], load: &Load, nodes: i64) -> Self {
        let less = |range: Range, given: Range| Range {
            min: (range.min - given.max * nodes).max(0),
            max: if range.is_bounded() {
                range.max - given.min * nodes
            } else {
                range.max
            },
        };
        Self {
            ranks: self
                .ranks
                .iter()
                .zip(ranks)
                .map(|(range, count)| less(*range, Range::exactly((*count).into())))
                .collect(),
            totals: std::array::from_fn(|total| less(self.totals[total], load.gives[total])),
        }
    }

    pub fn least_ranks(&self) -> i64 {
        self.ranks.iter().map(|range| range.min).sum()
    }
}

/// What the sum of a column must reach.
pub enum Need {
    /// Room for the ranks, each class with its weight.
    Room(Vec<i64>),
    /// Ranks enough for the nodes' least: of one class, or of all.
    Ranks(Option<usize>),
    AtLeast(usize),
    AtMost(usize),
    /// Room for the ranks of the only class beyond those that a total's most pays for, at `ranks` for so many `units`.
    BeyondRate {
        total: usize,
        ranks: i64,
        units: i64,
    },
}

impl Need {
    fn of(&self, demand: &Demand) -> i64 {
        match self {
            Self::Room(weights) => weighed(weights, demand),
            Self::Ranks(Some(class)) => -demand.ranks[*class].max,
            Self::Ranks(None) => -demand.ranks.iter().map(|range| range.max).sum::<i64>(),
            Self::AtLeast(total) => demand.totals[*total].min,
            Self::AtMost(total) => -demand.totals[*total].max,
            Self::BeyondRate {
                total,
                ranks,
                units,
            } => demand.ranks[0].min * units - demand.totals[*total].max * ranks,
        }
    }
}

fn weighed(weights: &[i64], demand: &Demand) -> i64 {
    weights
        .iter()
        .zip(&demand.ranks)
        .fold(0, |sum, (weight, range)| {
            sum.saturating_add(weight.saturating_mul(range.min))
        })
}

/// The sum of each column over some nodes.
pub type Stock = Vec<i64>;

pub struct Ledger<'a> {
    pub menus: Vec<&'a Menu<'a>>,
    /// The first columns. They start with the room for each class alone.
    pub needs: Vec<Need>,
    /// For each column, the entry of each menu.
    columns: Vec<Vec<i64>>,
    /// For each column, the menus from the greatest entry down.
    ranking: Vec<Vec<usize>>,
    /// For each total, the least that a rank of each class takes of it, in `PARTS`.
    usage: [Vec<i64>; 3],
    /// For each total, the lower hull of (ranks on a node, what the node then gives at least).
    hulls: [Vec<(i64, i64)>; 3],
    /// The most cores in a socket, and hwthreads in a core.
    largest: (i64, i64),
    /// Every node's count of ranks is a multiple of this.
    multiple: i64,
    /// For each class, rising costs of one more rank, each with the column of how many ranks cost no more.
    tiers: Vec<Vec<(Cost, usize)>>,
    /// The column where the cost of a node's first rank begins, and then its size. Both are negated.
    first_cost: Option<usize>,
    pub most_in_all: Vec<i64>,
    pub least_in_all: Vec<i64>,
}

impl<'a> Ledger<'a> {
    /// `demand` has the greatest numbers of ranks that will be asked about; no node may hold more than `most`.
    pub fn new(menus: &[&'a Menu<'a>], demand: &Demand, may_be_empty: bool, most: i64) -> Self {
        let classes = demand.ranks.len();
        let mut menus: Vec<&Menu<'_>> = menus
            .iter()
            .copied()
            .filter(|menu| i64::from(menu.least_in_all()) <= most)
            .collect();
        let most = most.min(demand.ranks.iter().map(|range| range.max).sum());
        let in_all = |menu: &Menu<'_>| most.min(menu.most_in_all().into());
        menus.sort_by_key(|menu| (-in_all(menu), menu.size()));
        let mut ledger = Self {
            most_in_all: menus.iter().map(|menu| in_all(menu)).collect(),
            least_in_all: menus
                .iter()
                .map(|menu| menu.least_in_all().max((!may_be_empty).into()).into())
                .collect(),
            menus,
            needs: Vec::new(),
            columns: Vec::new(),
            ranking: Vec::new(),
            usage: Default::default(),
            hulls: Default::default(),
            largest: (1, 1),
            multiple: 1,
            tiers: Vec::new(),
            first_cost: None,
        };
        for class in 0..classes {
            let weights = (0..classes).map(|other| (other == class).into()).collect();
            ledger.need(Need::Room(weights), |menu| {
                most.min(menu.most[class].0.into())
                    .min(demand.ranks[class].max)
            });
        }
        ledger.add_need(
            Need::Ranks(None),
            ledger.least_in_all.iter().map(|least| -least).collect(),
        );
        if ledger.least_in_all == ledger.most_in_all {
            ledger.multiple = ledger.most_in_all.iter().copied().fold(0, gcd).max(1);
        }
        ledger.add_totals(demand);
        if classes > 1 {
            ledger.add_shared_rooms(classes);
        }
        ledger
    }

    fn add_column(&mut self, column: Vec<i64>) -> usize {
        let mut ranking: Vec<usize> = (0..column.len()).collect();
        ranking.sort_by_key(|menu| -column[*menu]);
        self.ranking.push(ranking);
        self.columns.push(column);
        self.columns.len() - 1
    }

    fn add_need(&mut self, need: Need, column: Vec<i64>) {
        self.needs.push(need);
        self.add_column(column);
    }

    fn need(&mut self, need: Need, entry: impl Fn(&Menu<'_>) -> i64) {
        self.add_need(need, self.menus.iter().map(|menu| entry(menu)).collect());
    }

    /// The least of `weight` over the menus that can hold the class at all.
    fn weights(&self, classes: usize, weight: impl Fn(&Menu<'_>, usize) -> i64) -> Vec<i64> {
        let holders = |class: usize| self.menus.iter().filter(move |menu| menu.most[class].0 > 0);
        (0..classes)
            .map(|class| {
                holders(class)
                    .map(|menu| weight(menu, class))
                    .min()
                    .unwrap_or(0)
            })
            .collect()
    }

    fn add_totals(&mut self, demand: &Demand) {
        let classes = demand.ranks.len();
        for total in [CORES, SOCKETS, HWTHREADS]
            .into_iter()
            .filter(|total| demand.totals[*total] != Range::ANY)
        {
            let most = |size: fn(&Layout) -> u32| {
                self.menus
                    .iter()
                    .map(|menu| size(menu.usable().layout()))
                    .max()
                    .unwrap_or(1)
                    .into()
            };
            self.largest = (
                most(|layout| layout.cores_in_sockets(1)),
                most(Layout::most_threads),
            );
            let sockets = |menu: &Menu<'_>| menu.cores.max.min(menu.usable().sockets().into());
            self.need(Need::AtLeast(total), |menu| {
                [menu.cores.max, sockets(menu), menu.hwthreads()][total]
            });
            self.need(Need::AtMost(total), |menu| -least_given(menu, total, 0));
            self.usage[total] = self.weights(classes, |menu, class| usage(menu, class, total));
            if classes == 1 && demand.totals[total].is_bounded() {
                let points = self.menus.iter().enumerate().flat_map(|(position, menu)| {
                    (self.least_in_all[position]..=self.most_in_all[position])
                        .map(|k| (k, least_given(menu, total, k)))
                });
                self.hulls[total] = lower_hull(points.collect());
                self.add_rate(total, demand.totals[total].max);
            }
        }
    }

    /// The hull takes no account of how few of the thriftiest nodes there are. This spends the total on those first, and
    /// takes the rate of the nodes at which it runs out.
    fn add_rate(&mut self, total: usize, mut most: i64) {
        let full = |menu: usize| {
            (
                self.most_in_all[menu],
                least_given(self.menus[menu], total, self.most_in_all[menu]),
                menu,
            )
        };
        let mut rates: Vec<(i64, i64, usize)> = (0..self.menus.len()).map(full).collect();
        rates.sort_by(|a, b| (b.0 * a.1).cmp(&(a.0 * b.1)));
        let last = rates.into_iter().find(|(_, units, menu)| {
            most -= units * self.menus[*menu].group.count;
            most <= 0
        });
        let Some((ranks, units, _)) = last.filter(|_| self.menus.len() > 1) else {
            return;
        };
        let gain = |menu: usize| {
            let counts = self.least_in_all[menu]..=self.most_in_all[menu];
            counts
                .map(|count| count * units - least_given(self.menus[menu], total, count) * ranks)
                .max()
                .unwrap_or(0)
        };
        self.add_need(
            Need::BeyondRate {
                total,
                ranks,
                units,
            },
            (0..self.menus.len()).map(gain).collect(),
        );
    }

    fn add_shared_rooms(&mut self, classes: usize) {
        self.add_need(Need::Room(vec![1; classes]), self.most_in_all.clone());
        for class in 0..classes {
            if self
                .menus
                .iter()
                .any(|menu| menu.rules.classes[class].limits.exact)
            {
                self.need(Need::Ranks(Some(class)), |menu| {
                    -i64::from(menu.rules.classes[class].limits.least())
                });
            }
        }
        let cores = self.weights(classes, |menu, class| usage(menu, class, CORES));
        let mut divisors: Vec<i64> = cores
            .iter()
            .copied()
            .filter(|weight| *weight > PARTS)
            .chain([1])
            .collect();
        divisors.sort_unstable();
        divisors.dedup();
        // Dividing by a rank's width and rounding down shows the cores that such ranks leave useless to each other.
        for divisor in divisors {
            let weights = cores.iter().map(|weight| weight / divisor).collect();
            self.need(Need::Room(weights), |menu| menu.cores.max * PARTS / divisor);
        }
        let memory = self.weights(classes, |menu, class| {
            (menu.rules.classes[class].memory / MIB) as i64
        });
        self.need(Need::Room(memory), |menu| {
            menu.group
                .memory
                .map_or(UNBOUNDED, |own| own.0.div_ceil(MIB) as i64)
        });
        let gpus = self.weights(classes, |menu, class| menu.gpus_a_rank(class).into());
        self.need(Need::Room(gpus), |menu| {
            i64::from(menu.gpus()) * i64::from(menu.rules.processes_per_gpu)
        });
        for level in [0, 1] {
            if self
                .menus
                .iter()
                .all(|menu| menu.rules.limits.domain[level].is_some())
            {
                let bound = self.weights(classes, |menu, class| {
                    (usage(menu, class, CORES) > 0 && !menu.gives_a_core_each()).into()
                });
                let domains = |menu: &Menu<'_>| menu.usable().layout().domains[level].len() as i64;
                self.need(Need::Room(bound), |menu| {
                    domains(menu) * i64::from(menu.rules.limits.domain[level].unwrap_or(0))
                });
            }
        }
    }

    /// Adds the columns for [`Self::least_cost`], which take a packing or more for each menu.
    pub fn with_costs(mut self) -> Self {
        let classes = self.menus.first().map_or(0, |menu| menu.most.len());
        let mut firsts = vec![Cost::ZERO; self.menus.len()];
        for class in 0..classes {
            let steps: Vec<Vec<(Cost, i64)>> = (0..self.menus.len())
                .map(|menu| self.marginal_costs(menu, class))
                .collect();
            for (menu, steps) in steps
                .iter()
                .enumerate()
                .filter(|(menu, _)| classes == 1 && self.least_in_all[*menu] > 0)
            {
                firsts[menu] = steps.first().map_or(Cost::ZERO, |step| step.0);
            }
            let mut costs: Vec<Cost> = steps.iter().flatten().map(|step| step.0).collect();
            costs.sort_unstable();
            costs.dedup();
            let within = |cost: Cost| {
                steps
                    .iter()
                    .map(move |own| own.iter().filter(|s| s.0 <= cost).map(|s| s.1).sum())
            };
            let tiers = costs
                .into_iter()
                .map(|cost| (cost, self.add_column(within(cost).collect())))
                .collect();
            self.tiers.push(tiers);
        }
        self.first_cost = Some(self.columns.len());
        let costs: Vec<Cost> = firsts
            .into_iter()
            .zip(&self.menus)
            .map(|(first, menu)| first + menu.size())
            .collect();
        for field in 0..NODE_GPUS {
            self.add_column(costs.iter().map(|cost| -cost.0[field]).collect());
        }
        self.add_column(
            costs
                .iter()
                .map(|cost| -(cost.0[NODE_GPUS] * A_GPU + cost.0[NODE_CORES]))
                .collect(),
        );
        self
    }

    /// What each further rank of a class adds on one node, as (cost, how many ranks).
    fn marginal_costs(&self, position: usize, class: usize) -> Vec<(Cost, i64)> {
        let (menu, most) = (self.menus[position], self.columns[class][position] as u32);
        let cost = |count| {
            menu.pack_alone(class, count, false)
                .map(|packing| packing.cost)
        };
        // Beside other classes, floating and dealt GPUs can make ranks cheaper than they are alone.
        let entangled =
            menu.most.len() > 1 && (menu.rules.classes[class].overflows || menu.rules.deals_gpus());
        if most == 0 || most > MOST_COSTED || entangled || cost(most) == Some(Cost::ZERO) {
            return vec![(Cost::ZERO, most.into())];
        }
        let mut before = Cost::ZERO;
        let mut step = |count| {
            let now = cost(count).unwrap_or(before);
            (now - std::mem::replace(&mut before, now), 1)
        };
        (1..=most).map(&mut step).collect()
    }

    pub fn entry(&self, column: usize, menu: usize) -> i64 {
        self.columns[column][menu]
    }

    pub fn empty(&self) -> Stock {
        vec![0; self.columns.len()]
    }

    pub fn plus(&self, stock: &Stock, menu: usize, nodes: i64) -> Stock {
        stock
            .iter()
            .zip(&self.columns)
            .map(|(sum, column)| sum + column[menu] * nodes)
            .collect()
    }

    /// `stock` and the best that `nodes` more nodes from the menus at `from` and beyond can add to each column.
    pub fn hoped(&self, stock: &Stock, from: usize, nodes: i64) -> Stock {
        let column = |(column, sum): (usize, &i64)| {
            let mut left = nodes;
            let taken = self.ranking[column]
                .iter()
                .filter(|menu| **menu >= from)
                .map(|menu| {
                    let taken = left.min(self.menus[*menu].group.count);
                    left -= taken;
                    taken * self.columns[column][*menu]
                });
            sum + taken.sum::<i64>()
        };
        stock.iter().enumerate().map(column).collect()
    }

    /// False only if `nodes` nodes with this stock cannot meet the demand.
    pub fn may_hold(&self, stock: &Stock, demand: &Demand, nodes: i64) -> bool {
        let ranks = Range {
            min: demand.least_ranks(),
            max: demand.ranks.iter().map(|range| range.max).sum(),
        };
        let within = |total: usize| {
            let most = demand.totals[total].max;
            demand.totals[total].min <= most
                && (most >= UNBOUNDED
                    || weighed(&self.usage[total], demand) <= most * PARTS
                        && least_sum(&self.hulls[total], ranks.min, nodes) <= most)
        };
        self.needs
            .iter()
            .zip(stock)
            .all(|(need, sum)| need.of(demand) <= *sum)
            && demand.ranks.iter().all(|range| range.min <= range.max)
            && round_up(ranks.min, self.multiple) <= ranks.max
            && [CORES, SOCKETS, HWTHREADS].into_iter().all(within)
            && self.totals_agree(&demand.totals)
    }

    /// Each socket has a core and each core a hwthread, and none has more than the largest does.
    fn totals_agree(&self, [cores, sockets, hwthreads]: &[Range; 3]) -> bool {
        let (in_socket, in_core) = self.largest;
        sockets.min <= cores.max.min(hwthreads.max)
            && cores.min <= hwthreads.max.min(sockets.max * in_socket)
            && hwthreads.min <= cores.max.min(sockets.max * in_socket) * in_core
    }

    /// No way to meet the demand on nodes with this stock costs less. Their size is included.
    pub fn least_cost(&self, stock: &Stock, demand: &Demand) -> Cost {
        let Some(first_cost) = self.first_cost else {
            return Cost::ZERO;
        };
        let cheapest = self.size(stock) + self.tiered_cost(stock, demand);
        let mut firsts = self.size(stock);
        (0..NODE_GPUS).for_each(|field| firsts.0[field] = -stock[first_cost + field]);
        let is_convex = self.tiers.iter().flatten().all(|tier| tier.0 >= Cost::ZERO);
        cheapest.max(if is_convex { firsts } else { self.size(stock) })
    }

    /// What the ranks cost if each takes the cheapest place that the stock has left.
    pub fn tiered_cost(&self, stock: &Stock, demand: &Demand) -> Cost {
        let mut cheapest = Cost::ZERO;
        for (tiers, range) in self.tiers.iter().zip(&demand.ranks) {
            let mut placed = 0;
            for &(cost, column) in tiers {
                // A step that lowers the cost is worth taking even by ranks that need not be placed.
                let now = stock[column]
                    .min(if cost < Cost::ZERO {
                        range.max
                    } else {
                        range.min
                    })
                    .max(placed);
                cheapest += cost * (now - placed);
                placed = now;
            }
        }
        cheapest
    }

    pub fn size(&self, stock: &Stock) -> Cost {
        let mut size = Cost::ZERO;
        let both = self.first_cost.map_or(0, |first| -stock[first + NODE_GPUS]);
        (size.0[NODE_GPUS], size.0[NODE_CORES]) = (both / A_GPU, both % A_GPU);
        size
    }

    /// The columns that count how many ranks of each class cost no more than each tier, as (class, column).
    pub fn tier_columns(&self) -> impl Iterator<Item = (usize, usize)> {
        self.tiers
            .iter()
            .enumerate()
            .flat_map(|(class, tiers)| tiers.iter().map(move |tier| (class, tier.1)))
    }

    /// The stock without the nodes' size.
    pub fn sizeless<'s>(&self, stock: &'s Stock) -> &'s [i64] {
        &stock[..self
            .first_cost
            .map_or(stock.len(), |first| first + NODE_GPUS)]
    }

    /// The numbers of nodes within `range` for which every column, taken alone, can meet `demand_on` that many.
    pub fn window(&self, mut range: Range, demand_on: impl Fn(i64) -> Demand) -> Range {
        range.max = range
            .max
            .min(self.menus.iter().map(|menu| menu.group.count).sum());
        let (on_none, on_one) = (demand_on(0), demand_on(1));
        for (column, need) in self.needs.iter().enumerate() {
            // The surplus is concave in the number of nodes, and linear while they come from one menu.
            let (mut surplus, mut start) = (-i128::from(need.of(&on_none)), 0);
            let growth = i128::from(need.of(&on_one)) + surplus;
            let mut met = Range {
                min: UNBOUNDED,
                max: -1,
            };
            for &menu in &self.ranking[column] {
                let (slope, count) = (
                    i128::from(self.columns[column][menu]) - growth,
                    i128::from(self.menus[menu].group.count),
                );
                let (first, last) = match (surplus >= 0, slope.signum()) {
                    (true, -1) => (0, count.min(surplus / -slope)),
                    (true, _) => (0, count),
                    (false, 1) => ((slope - 1 - surplus) / slope, count),
                    (false, _) => (1, 0),
                };
                if first <= last {
                    met = Range {
                        min: met.min.min((start + first) as i64),
                        max: (start + last) as i64,
                    };
                }
                surplus += slope * count;
                start += count;
            }
            range = Range {
                min: range.min.max(met.min),
                max: range.max.min(met.max),
            };
        }
        range
    }
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The least that a rank takes of a total, in `PARTS`.
fn usage(menu: &Menu<'_>, class: usize, total: usize) -> i64 {
    if menu.rules.classes[class].overflows {
        0
    } else {
        usage_if_bound(menu, class, total)
    }
}

fn usage_if_bound(menu: &Menu<'_>, class: usize, total: usize) -> i64 {
    let (class, layout) = (&menu.rules.classes[class], menu.usable().layout());
    let units = PARTS * i64::from(class.width) / i64::from(class.share);
    let threads = layout.most_threads();
    let visits = super::rules::lesser(class.limits.core, menu.rules.limits.core)
        .filter(|_| units > 0)
        .map_or(0, |limit| {
            PARTS * i64::from(class.width.div_ceil(threads)) / i64::from(limit.max(1))
        });
    let cores = match class.unit {
        Unit::Floating => PARTS * i64::from(menu.gives_a_core_each()),
        Unit::Core => units,
        Unit::Hwthread => (units / i64::from(threads)).max(visits),
    };
    match total {
        CORES => cores,
        SOCKETS => cores / i64::from(layout.cores_in_sockets(1)),
        _ => units.max(cores),
    }
}

/// The least that a node gives of a total when it holds `ranks` of the first class.
fn least_given(menu: &Menu<'_>, total: usize, ranks: i64) -> i64 {
    let ranks = if menu.rules.classes[0].overflows {
        ranks.min(menu.bound_in_a_full_node(0).into())
    } else {
        ranks
    };
    let taken = |total| round_up(usage_if_bound(menu, 0, total) * ranks, PARTS) / PARTS;
    let cores = round_up(taken(CORES).max(menu.cores.min), menu.step);
    match total {
        CORES => cores,
        HWTHREADS => cores.max(taken(HWTHREADS)),
        _ => {
            let (layout, class) = (menu.usable().layout(), &menu.rules.classes[0]);
            let limit = super::rules::lesser(class.limits.domain[0], menu.rules.limits.domain[0]);
            let limit = limit
                .filter(|_| class.is_bound())
                .map_or(UNBOUNDED, i64::from);
            let holds = |sockets: &i64| {
                i64::from(layout.cores_in_sockets(*sockets as u32)) >= cores
                    && sockets * limit >= ranks
            };
            let all = i64::from(menu.usable().sockets());
            (1..all).find(holds).unwrap_or(all)
        }
    }
}

fn lower_hull(mut points: Vec<(i64, i64)>) -> Vec<(i64, i64)> {
    points.sort_unstable();
    points.dedup_by_key(|point| point.0);
    let mut hull: Vec<(i64, i64)> = Vec::new();
    for (x, y) in points {
        while matches!(hull[..], [.., (ax, ay), (bx, by)] if (by - ay) * (x - ax) >= (y - ay) * (bx - ax))
        {
            hull.pop();
        }
        hull.push((x, y));
    }
    hull
}

/// The least that `nodes` nodes give in all when they hold at least `ranks` between them.
fn least_sum(hull: &[(i64, i64)], ranks: i64, nodes: i64) -> i64 {
    let segment = hull
        .windows(2)
        .find(|pair| pair[0].0 * nodes < ranks && ranks <= pair[1].0 * nodes);
    match segment {
        Some(&[(ax, ay), (bx, by)]) if by > ay => {
            ay * nodes + round_up((ranks - ax * nodes) * (by - ay), bx - ax) / (bx - ax)
        }
        _ => hull.iter().map(|point| point.1).min().unwrap_or(0) * nodes,
    }
}
