//! Packs a given set of ranks into one node at the least cost, in counts of cores rather than the cores themselves.
//!
//! Homes are filled from the smallest up, the widest ranks first. That first descent is the best packing for equal
//! ranks, and a lower bound proves it so at once. Otherwise the search goes on by branch and bound.

use super::cost::{Cost, GPUS_NOT_NEAR, GPUS_OFF_SOCKET, LEVELS, NUMA, SOCKET};
use super::effort::Effort;
use super::gpus::{self, Wish};
use super::layout::Layout;
use super::rules::{Class, Rules, Unit};
use super::seat::{Pool, Room};

const STEPS: u64 = 20_000;

/// `count` ranks of a class, each with so many units in so many cells.
#[derive(Clone, Debug)]
pub struct Batch {
    pub class: usize,
    pub count: u32,
    pub split: Vec<(usize, u32)>,
}

#[derive(Clone, Debug, Default)]
pub struct Packing {
    pub batches: Vec<Batch>,
    /// What each pool takes of each cell, at `cell * pools + pool`.
    pub rooms: Vec<Room>,
    pub used: Room,
    pub cost: Cost,
}

/// Which of several equally cheap packings is found first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Together,
    /// Over the whole node, beginning at its first core.
    Apart,
    /// With each cell as near to its share as can be.
    Even,
}

#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub layout: &'a Layout,
    pub rules: &'a Rules,
    /// The ranks of each class that are bound, and those that float.
    pub bound: &'a [u32],
    pub floating: &'a [u32],
    /// The cores on offer in each cell.
    pub open: &'a [u32],
    pub budget: Room,
    pub manner: Manner,
    /// Whether any packing will do.
    pub any: bool,
}

impl Task<'_> {
    pub fn solve(self, effort: &Effort) -> Option<Packing> {
        let (pools, pool_of) = Pool::all(self.rules, self.budget.hwthreads < u32::MAX);
        let mut classes: Vec<usize> = (0..self.bound.len())
            .filter(|class| self.bound[*class] > 0)
            .collect();
        let threads = self.layout.most_threads();
        let hwthreads_of = |class: &Class| class.width * threads / class.units_in_core(threads);
        classes.sort_by_key(|class| std::cmp::Reverse(hwthreads_of(&self.rules.classes[*class])));
        let mut order = Vec::new();
        let homes: Vec<usize> = (0..self.layout.homes.len()).collect();
        for tier in homes.chunk_by(|a, b| self.layout.homes[*a].tier == self.layout.homes[*b].tier)
        {
            order.extend(
                classes
                    .iter()
                    .flat_map(|class| tier.iter().map(|home| (*home, *class))),
            );
        }
        let start = Packing {
            rooms: vec![Room::default(); self.open.len() * pools.len()],
            ..Packing::default()
        };
        let mut packer = Packer {
            task: self,
            effort,
            pools,
            pool_of,
            order,
            every_split: false,
            floor: Cost::ZERO,
            best: None,
        };
        packer.floor = packer
            .outlook(&start, self.bound, 0)
            .filter(|_| packer.within_budget())?;
        packer.floor += packer.least_gpu_cost();

        let cuts = effort.cuts();
        effort.afresh(STEPS, || {
            packer.descend(&start, self.bound, 0, None);
            if !packer.is_done() && packer.splits_matter() {
                packer.every_split = true;
                packer.descend(&start, self.bound, 0, None);
            }
        });
        if packer.is_done() {
            effort.forgive(cuts);
        }
        packer.best
    }

    /// One wish a rank, in rank order; `cells` has those of the bound ranks of each class.
    pub fn gpu_wishes(&self, cells: impl Fn(usize) -> Vec<Vec<usize>>) -> Vec<Wish> {
        let ranks = self.bound.iter().chain(self.floating).sum();
        let each = (0..self.bound.len()).flat_map(|class| {
            let floating = std::iter::repeat_n(Vec::new(), self.floating[class] as usize);
            cells(class)
                .into_iter()
                .chain(floating)
                .map(move |cells| (class, cells))
        });
        let wish = |(position, (class, cells))| Wish {
            cells,
            gpus: gpus::wanted(self.rules, class, position, ranks),
        };
        (0..).zip(each).map(wish).collect()
    }
}

struct Packer<'a> {
    task: Task<'a>,
    effort: &'a Effort,
    pools: Vec<Pool>,
    pool_of: Vec<usize>,
    /// Each (home, class) in the order in which it is decided how many ranks of the class live in the home.
    order: Vec<(usize, usize)>,
    every_split: bool,
    floor: Cost,
    best: Option<Packing>,
}

impl Packer<'_> {
    fn class(&self, class: usize) -> &Class {
        &self.task.rules.classes[class]
    }

    fn is_done(&self) -> bool {
        self.best
            .as_ref()
            .is_some_and(|best| self.task.any || best.cost <= self.floor)
    }

    fn uses_gpus(&self) -> bool {
        self.task.rules.deals_gpus() || self.task.rules.classes.iter().any(|class| class.gpus > 0)
    }

    /// Otherwise whatever a rank leaves of its home is as good as anything else that it could have left.
    fn splits_matter(&self) -> bool {
        let particular = |class: &Class| {
            class.unit == Unit::Hwthread || class.share > 1 || class.limits.looks_inside_nodes()
        };
        self.uses_gpus()
            || self.task.rules.limits.looks_inside_nodes()
            || self.task.rules.classes.iter().any(particular)
    }

    fn within_budget(&self) -> bool {
        let threads = self.task.layout.most_threads();
        let (mut cores, mut hwthreads) = (0, 0);
        for (position, pool) in self
            .pools
            .iter()
            .enumerate()
            .filter(|(_, pool)| pool.unit != Unit::Floating)
        {
            let members = (0..self.pool_of.len()).filter(|class| self.pool_of[*class] == position);
            let sum = |each: &dyn Fn(&Class) -> u32| -> u64 {
                members
                    .clone()
                    .map(|class| {
                        u64::from(self.task.bound[class]) * u64::from(each(self.class(class)))
                    })
                    .sum()
            };
            let units = sum(&|class| class.width).div_ceil(pool.share.into());
            let touches = pool.per_core.map_or(0, |limit| {
                sum(&|class| class.width.div_ceil(threads)).div_ceil(limit.into())
            });
            cores += touches.max(if pool.unit == Unit::Core {
                units
            } else {
                units.div_ceil(threads.into())
            });
            hwthreads += units;
        }
        let open: u32 = self.task.open.iter().sum();
        cores <= open.min(self.task.budget.cores).into()
            && hwthreads <= self.task.budget.hwthreads.into()
    }

    fn descend(
        &mut self,
        state: &Packing,
        left: &[u32],
        mut step: usize,
        mut after: Option<&[u32]>,
    ) {
        if left.iter().all(|count| *count == 0) {
            return self.finish(state);
        }
        while step < self.order.len() && !self.is_done() {
            let (home, class) = self.order[step];
            if left[class] > 0
                && self.room_for(state, class, &self.task.layout.homes[home].cells) > 0
            {
                if !self.effort.step() || !self.is_promising(state, left, step) {
                    return;
                }
                let wanted = self.quota(state, step).min(left[class]);
                if wanted == 0 {
                    self.descend(state, left, step + 1, None);
                    return self.try_splits(state, left, step, after, 1);
                }
                self.try_splits(state, left, step, after, wanted);
            }
            (step, after) = (step + 1, None);
        }
    }

    /// Tries the ways to divide a rank among the cells of a home, in falling order from `after`.
    fn try_splits(
        &mut self,
        state: &Packing,
        left: &[u32],
        step: usize,
        after: Option<&[u32]>,
        wanted: u32,
    ) {
        let (home, class) = self.order[step];
        let cells = &self.task.layout.homes[home].cells;
        if cells.len() == 1 && after.is_some() {
            return;
        }
        let most: Vec<u32> = cells
            .iter()
            .map(|cell| self.reach(state, class, *cell))
            .collect();
        let mut amounts = next_split(
            &most,
            self.class(class).width,
            after.filter(|_| self.every_split),
        );
        while let Some(current) = amounts {
            let split: Vec<_> = cells
                .iter()
                .copied()
                .zip(current.iter().copied())
                .filter(|part| part.1 > 0)
                .collect();
            let most_ranks = split
                .iter()
                .map(|(cell, units)| self.seats(state, class, *cell) / u64::from(*units))
                .min();
            let most_ranks = most_ranks
                .unwrap_or(0)
                .min(self.admitted(state, class, &split).min(left[class]).into())
                as u32;
            let first = wanted.min(most_ranks);
            let mut placed = false;
            for count in (first..=most_ranks)
                .chain((1..first).rev())
                .filter(|count| *count > 0)
            {
                if self.is_done() || !self.effort.step() {
                    return;
                }
                let Some(next) = self.placed(
                    state,
                    Batch {
                        class,
                        count,
                        split: split.clone(),
                    },
                ) else {
                    continue;
                };
                let mut left = left.to_vec();
                left[class] -= count;
                placed = true;
                // A batch that stops short of its split's room goes on to the next home, so that counts stay unique.
                let stays = self.every_split || count == most_ranks;
                self.descend(
                    &next,
                    &left,
                    step + usize::from(!stays),
                    stays.then_some(&current),
                );
            }
            if placed && !self.every_split || !self.effort.step() {
                return;
            }
            amounts = next_split(&most, self.class(class).width, Some(&current));
        }
    }

    fn finish(&mut self, state: &Packing) {
        let mut cost = state.cost;
        if self.uses_gpus() && !self.task.any {
            let wishes = self.task.gpu_wishes(|class| {
                let own = state.batches.iter().filter(|batch| batch.class == class);
                own.flat_map(|batch| {
                    vec![batch.split.iter().map(|part| part.0).collect(); batch.count as usize]
                })
                .collect()
            });
            cost += gpus::assign(self.task.layout, self.task.rules, &wishes).1;
        }
        if self.best.as_ref().is_none_or(|best| cost < best.cost) {
            self.best = Some(Packing {
                cost,
                ..state.clone()
            });
        }
    }

    fn placed(&self, state: &Packing, batch: Batch) -> Option<Packing> {
        let pool = self.pool_of[batch.class];
        let mut next = state.clone();
        next.cost += self
            .task
            .layout
            .straddling(batch.split.iter().map(|part| part.0))
            * batch.count.into();
        next.batches.push(batch.clone());
        for &(cell, _) in &batch.split {
            let size = self.task.open[cell] - self.cores_of_others(state, pool, cell);
            if self.pools[pool].is_seated_by_trial() {
                let seats: u64 = self
                    .parts(&next, pool, cell)
                    .map(|(ranks, units)| u64::from(ranks * units))
                    .sum();
                self.effort.spend(seats * u64::from(size) / 64);
            }
            let room = self.pools[pool].room_for(
                self.parts(&next, pool, cell),
                size,
                self.task.layout.cells[cell].threads,
            )?;
            let before = std::mem::replace(&mut next.rooms[cell * self.pools.len() + pool], room);
            next.used.cores = next.used.cores + room.cores - before.cores;
            next.used.hwthreads = next.used.hwthreads + room.hwthreads - before.hwthreads;
        }
        (next.used.cores <= self.task.budget.cores
            && next.used.hwthreads <= self.task.budget.hwthreads)
            .then_some(next)
    }

    /// The (ranks, units) that a pool has in a cell.
    fn parts<'s>(
        &'s self,
        state: &'s Packing,
        pool: usize,
        cell: usize,
    ) -> impl Iterator<Item = (u32, u32)> + Clone + 's {
        let own = state
            .batches
            .iter()
            .filter(move |batch| self.pool_of[batch.class] == pool);
        own.filter_map(move |batch| {
            batch
                .split
                .iter()
                .find(|part| part.0 == cell)
                .map(|part| (batch.count, part.1))
        })
    }

    fn cores_of_others(&self, state: &Packing, pool: usize, cell: usize) -> u32 {
        let rooms = &state.rooms[cell * self.pools.len()..][..self.pools.len()];
        rooms.iter().map(|room| room.cores).sum::<u32>() - rooms[pool].cores
    }

    fn units(&self, state: &Packing, class: usize, cell: usize) -> u32 {
        let cores = self.task.open[cell] - self.cores_of_others(state, self.pool_of[class], cell);
        cores
            * self
                .class(class)
                .units_in_core(self.task.layout.cells[cell].threads)
    }

    /// The free seats in a cell, where each unit has a seat for each rank that may share it.
    fn seats(&self, state: &Packing, class: usize, cell: usize) -> u64 {
        let (pool, units) = (
            self.pool_of[class],
            u64::from(self.units(state, class, cell)),
        );
        let parts = self
            .parts(state, pool, cell)
            .map(|(ranks, units)| (u64::from(ranks), u64::from(units)));
        let free = units * u64::from(self.class(class).share)
            - parts
                .clone()
                .map(|(ranks, units)| ranks * units)
                .sum::<u64>();
        let Some(limit) = self.pools[pool].per_core else {
            return free;
        };
        let threads = u64::from(self.task.layout.cells[cell].threads);
        let visits: u64 = parts
            .map(|(ranks, units)| ranks * units.div_ceil(threads))
            .sum();
        free.min(
            (units / threads * u64::from(limit)).saturating_sub(visits)
                * threads.min(self.class(class).width.into()),
        )
    }

    /// The most units that one more rank can have in a cell.
    fn reach(&self, state: &Packing, class: usize, cell: usize) -> u32 {
        let admitted = self.admitted(state, class, &[(cell, 1)]) > 0;
        if admitted {
            self.seats(state, class, cell)
                .min(self.units(state, class, cell).into()) as u32
        } else {
            0
        }
    }

    /// How many more ranks of a class may touch a socket or a NUMA domain.
    fn visits_left(
        &self,
        state: &Packing,
        class: usize,
        level: usize,
        domain: usize,
    ) -> Option<u32> {
        let touches = |batch: &&Batch| {
            batch
                .split
                .iter()
                .any(|part| self.task.layout.cells[part.0].domain[level] == domain)
        };
        let left = |limit: u32, own: bool| {
            let counted = state
                .batches
                .iter()
                .filter(|batch| !own || batch.class == class)
                .filter(touches);
            limit - counted.map(|batch| batch.count).sum::<u32>()
        };
        let of_all = self
            .task
            .rules
            .limits
            .domain
            .get(level)?
            .map(|limit| left(limit, false));
        super::rules::lesser(
            of_all,
            self.class(class).limits.domain[level].map(|limit| left(limit, true)),
        )
    }

    fn admitted(&self, state: &Packing, class: usize, split: &[(usize, u32)]) -> u32 {
        let places = split.iter().flat_map(|part| {
            [SOCKET, NUMA].map(|level| (level, self.task.layout.cells[part.0].domain[level]))
        });
        places
            .filter_map(|(level, domain)| self.visits_left(state, class, level, domain))
            .min()
            .unwrap_or(u32::MAX)
    }

    /// No more ranks than this fit wholly in these cells.
    fn room_for(&self, state: &Packing, class: usize, cells: &[usize]) -> u32 {
        let width = self.class(class).width;
        if width == 0
            || cells
                .iter()
                .map(|cell| self.reach(state, class, *cell))
                .sum::<u32>()
                < width
        {
            return 0;
        }
        let seats: u64 = cells
            .iter()
            .map(|cell| self.seats(state, class, *cell))
            .sum();
        let mut most = (seats / u64::from(width)).min(u32::MAX.into()) as u32;
        for level in [SOCKET, NUMA] {
            let domain_of = |cell: &usize| self.task.layout.cells[*cell].domain[level];
            if self
                .visits_left(state, class, level, domain_of(&cells[0]))
                .is_none()
            {
                continue;
            }
            let (mut visits, mut whole, mut widest) = (0, 0, 1);
            for (domain, members) in self.task.layout.domains[level].iter().enumerate() {
                let inside = || members.iter().filter(|cell| cells.contains(cell));
                let reach: u32 = inside().map(|cell| self.reach(state, class, *cell)).sum();
                let seats: u64 = inside().map(|cell| self.seats(state, class, *cell)).sum();
                let left = u64::from(self.visits_left(state, class, level, domain).unwrap_or(0))
                    .min(seats);
                visits += left;
                whole += if reach >= width {
                    left.min(seats / u64::from(width))
                } else {
                    0
                };
                widest = widest.max(reach);
            }
            most = most
                .min((whole + (visits - whole) / u64::from(width.div_ceil(widest).max(2))) as u32);
        }
        most
    }

    /// The least that the ranks still `left` will cost in straddling, if they can fit at all.
    fn outlook(&self, state: &Packing, left: &[u32], step: usize) -> Option<Cost> {
        let layout = self.task.layout;
        let all: Vec<usize> = (0..layout.cells.len()).collect();
        let mut cost = state.cost;
        for (class, &count) in left.iter().enumerate().filter(|(_, count)| **count > 0) {
            if self.room_for(state, class, &all) < count {
                return None;
            }
            for level in LEVELS
                .into_iter()
                .filter(|level| !self.task.any && layout.domains[*level].len() > 1)
            {
                let mut is_open = vec![false; layout.domains[level].len()];
                let ahead = self.order[step..]
                    .iter()
                    .filter(|next| next.1 == class)
                    .map(|next| &layout.homes[next.0]);
                for home in ahead.filter(|home| home.cost.0[level] == 0) {
                    is_open[layout.cells[home.cells[0]].domain[level]] = true;
                }
                let open = layout.domains[level]
                    .iter()
                    .zip(is_open)
                    .filter(|(_, is_open)| *is_open);
                let whole: i64 = open
                    .map(|(cells, _)| i64::from(self.room_for(state, class, cells)))
                    .sum();
                cost.0[level] += (i64::from(count) - whole).max(0);
            }
        }
        Some(cost)
    }

    fn is_promising(&self, state: &Packing, left: &[u32], step: usize) -> bool {
        let Some(best) = &self.best else {
            return step == 0 || self.outlook(state, left, step).is_some();
        };
        self.outlook(state, left, step)
            .is_some_and(|outlook| outlook.max(self.floor) < best.cost)
    }

    fn gpus_a_rank(&self, class: usize) -> u32 {
        gpus::wanted(
            self.task.rules,
            class,
            0,
            self.task.bound.iter().chain(self.task.floating).sum(),
        )
    }

    fn gpu_seats(&self, cells: &[usize], reach: u8) -> u32 {
        let near = |distances: &&Vec<u8>| cells.iter().any(|cell| distances[*cell] <= reach);
        self.task.layout.gpu_distances.iter().filter(near).count() as u32
            * self.task.rules.processes_per_gpu
    }

    /// The GPUs that are far in every packing whose straddling is the least: those for which no rank fits nearby.
    fn least_gpu_cost(&self) -> Cost {
        let mut cost = Cost::ZERO;
        if !self.uses_gpus() || self.task.any {
            return cost;
        }
        let (layout, bound) = (self.task.layout, self.task.bound);
        let start = Packing {
            rooms: vec![Room::default(); layout.cells.len() * self.pools.len()],
            ..Packing::default()
        };
        let wishes = self
            .task
            .gpu_wishes(|class| vec![vec![0]; bound[class] as usize]);
        let demand: i64 = wishes
            .iter()
            .filter(|wish| !wish.cells.is_empty())
            .map(|wish| i64::from(wish.gpus))
            .sum();
        for (field, reach) in [(GPUS_OFF_SOCKET, 1), (GPUS_NOT_NEAR, 0)] {
            let cells_near = |distances: &Vec<u8>| {
                (0..distances.len())
                    .filter(|cell| distances[*cell] <= reach)
                    .collect()
            };
            let mut areas: Vec<Vec<usize>> = layout.gpu_distances.iter().map(cells_near).collect();
            areas.sort();
            let served = areas
                .chunk_by(|a, b| a == b)
                .filter(|area| !area[0].is_empty())
                .map(|area| {
                    let is_domain = |level: &usize| layout.domains[*level].contains(&area[0]);
                    let visitors = LEVELS
                        .into_iter()
                        .find(is_domain)
                        .map_or(i64::from(u32::MAX), |level| self.floor.0[level]);
                    let ranks = |class| {
                        (i64::from(self.room_for(&start, class, &area[0])) + visitors)
                            .min(bound[class].into())
                    };
                    let wanted: i64 = (0..bound.len())
                        .map(|class| ranks(class) * i64::from(self.gpus_a_rank(class)))
                        .sum();
                    wanted.min(area.len() as i64 * i64::from(self.task.rules.processes_per_gpu))
                });
            cost.0[field] = (demand - served.sum::<i64>()).max(0);
        }
        cost
    }

    /// How many ranks to try first in a home: all, or its share of the tier if they spread or follow their GPUs.
    fn quota(&self, state: &Packing, step: usize) -> u32 {
        let (home, class) = self.order[step];
        let (homes, gpus) = (&self.task.layout.homes, self.gpus_a_rank(class));
        if self.task.any || self.task.manner == Manner::Together && gpus == 0 {
            return u32::MAX;
        }
        let weight = |home: usize| -> u64 {
            let units: u32 = homes[home]
                .cells
                .iter()
                .map(|cell| self.units(state, class, *cell))
                .sum();
            let fit = units * self.class(class).share / self.class(class).width;
            if gpus == 0 {
                fit.into()
            } else {
                (fit * gpus)
                    .min(self.gpu_seats(&homes[home].cells, 0))
                    .into()
            }
        };
        let tier = (0..homes.len()).filter(|other| homes[*other].tier == homes[home].tier);
        let (so_far, all): (u64, u64) = (
            tier.clone()
                .filter(|other| *other <= home)
                .map(weight)
                .sum(),
            tier.map(weight).sum(),
        );
        let placed: u32 = state
            .batches
            .iter()
            .filter(|batch| batch.class == class)
            .map(|batch| batch.count)
            .sum();
        let rounding = if self.task.manner == Manner::Even {
            all / 2
        } else {
            all.saturating_sub(1)
        };
        let due = (u64::from(self.task.bound[class]) * so_far + rounding)
            .checked_div(all)
            .map_or(u32::MAX, |due| due as u32);
        due.saturating_sub(placed)
    }
}

/// The greatest way, in dictionary order and below `after`, to write `width` as amounts of at most `most`.
fn next_split(most: &[u32], width: u32, after: Option<&[u32]>) -> Option<Vec<u32>> {
    let completed = |mut amounts: Vec<u32>| {
        let mut left = width.checked_sub(amounts.iter().sum())?;
        for limit in &most[amounts.len()..] {
            amounts.push(left.min(*limit));
            left -= left.min(*limit);
        }
        (left == 0).then_some(amounts)
    };
    let Some(after) = after else {
        return completed(Vec::new());
    };
    let allowed = after
        .iter()
        .zip(most)
        .take_while(|(amount, limit)| amount <= limit)
        .count();
    (0..most.len().min(allowed + 1))
        .rev()
        .filter(|position| after[*position] > 0)
        .find_map(|position| {
            completed(
                [
                    &after[..position],
                    &[(after[position] - 1).min(most[position])],
                ]
                .concat(),
            )
        })
}
