//! Residual capacity: what a partial packing leaves free for more ranks of a class.
//!
//! Room is counted in slots. Each unit, a core or a hwthread, has a slot for each rank that may
//! share it.

use super::{Packer, Packing, Part};
use crate::place::cost::{NUMA, SOCKET};
use crate::place::math::min_limit;
use crate::place::pool::Occupant;

impl Packer<'_> {
    /// Returns the ranks that a pool has in a cell.
    pub(super) fn occupants<'s>(
        &'s self,
        state: &'s Packing,
        pool: usize,
        cell: usize,
    ) -> impl Iterator<Item = Occupant> + Clone + 's {
        let batches = state
            .batches
            .iter()
            .filter(move |batch| self.pool_of[batch.class] == pool);
        batches.filter_map(move |batch| {
            let units = batch.units_in(cell)?;
            Some(Occupant {
                ranks: batch.count,
                units,
            })
        })
    }

    /// Returns the cores of a cell that are available and not taken by another pool.
    pub(super) fn cores_open_to(&self, state: &Packing, pool: usize, cell: usize) -> u32 {
        let by_pool = &state.taken[cell * self.pools.len()..][..self.pools.len()];
        let taken: u32 = by_pool.iter().map(|cpus| cpus.cores).sum();
        self.problem.open[cell] - (taken - by_pool[pool].cores)
    }

    /// Returns the units of a cell that are open to a class, whether or not its pool uses them.
    pub(super) fn units(&self, state: &Packing, class: usize, cell: usize) -> u32 {
        let cores = self.cores_open_to(state, self.pool_of[class], cell);
        let threads = self.problem.layout.cells[cell].threads;
        cores * self.class(class).units_in_core(threads)
    }

    fn free_slots(&self, state: &Packing, class: usize, cell: usize) -> u64 {
        let pool = self.pool_of[class];
        let units = u64::from(self.units(state, class, cell));
        let occupants = self.occupants(state, pool, cell);
        let used: u64 = occupants.clone().map(|occupant| occupant.slots()).sum();
        let free = units * u64::from(self.class(class).share) - used;
        let Some(per_core) = self.pools[pool].per_core else {
            return free;
        };
        let threads = self.problem.layout.cells[cell].threads;
        let cores = units / u64::from(threads);
        let visits: u64 = occupants
            .map(|occupant| u64::from(occupant.core_visits(threads)))
            .sum();
        let visits_left = (cores * u64::from(per_core)).saturating_sub(visits);
        let slots_per_visit = threads.min(self.class(class).width);
        free.min(visits_left * u64::from(slots_per_visit))
    }

    /// Returns the maximum number of units that one more rank can have in a cell.
    pub(super) fn max_units_per_rank(&self, state: &Packing, class: usize, cell: usize) -> u32 {
        if self.ranks_allowed_at(state, class, cell) == 0 {
            return 0;
        }
        let units = self.units(state, class, cell);
        self.free_slots(state, class, cell).min(units.into()) as u32
    }

    /// Returns how many more ranks of a class may touch a socket or a NUMA domain, if there is a
    /// limit.
    fn ranks_allowed_in(
        &self,
        state: &Packing,
        class: usize,
        level: usize,
        domain: usize,
    ) -> Option<u32> {
        let job_limit = self.problem.rules.limits.domain[level];
        let class_limit = self.class(class).limits.domain[level];
        if job_limit.is_none() && class_limit.is_none() {
            return None;
        }
        let cells = &self.problem.layout.cells;
        let mut job_ranks = 0;
        let mut class_ranks = 0;
        for batch in &state.batches {
            if batch
                .cells()
                .any(|cell| cells[cell].domain[level] == domain)
            {
                job_ranks += batch.count;
                if batch.class == class {
                    class_ranks += batch.count;
                }
            }
        }
        min_limit(
            job_limit.map(|limit| limit - job_ranks),
            class_limit.map(|limit| limit - class_ranks),
        )
    }

    /// Returns how many more ranks of a class may touch both the socket and the NUMA domain of a
    /// cell.
    fn ranks_allowed_at(&self, state: &Packing, class: usize, cell: usize) -> u32 {
        let mut allowed = u32::MAX;
        for level in [SOCKET, NUMA] {
            let domain = self.problem.layout.cells[cell].domain[level];
            if let Some(ranks) = self.ranks_allowed_in(state, class, level, domain) {
                allowed = allowed.min(ranks);
            }
        }
        allowed
    }

    /// Returns an upper bound on the further ranks of a class that can be split in this way.
    pub(super) fn room_for_split(&self, state: &Packing, class: usize, split: &[Part]) -> u32 {
        let by_part = split.iter().map(|part| {
            let by_slots = self.free_slots(state, class, part.cell) / u64::from(part.units);
            by_slots.min(self.ranks_allowed_at(state, class, part.cell).into())
        });
        by_part.min().unwrap_or(0) as u32
    }

    /// Returns an upper bound on the further ranks of a class that fit wholly in these cells.
    pub(super) fn room_for(&self, state: &Packing, class: usize, cells: &[usize]) -> u32 {
        let width = self.class(class).width;
        if width == 0 {
            return 0;
        }
        let widest: u32 = cells
            .iter()
            .map(|cell| self.max_units_per_rank(state, class, *cell))
            .sum();
        if widest < width {
            return 0;
        }
        let slots: u64 = cells
            .iter()
            .map(|cell| self.free_slots(state, class, *cell))
            .sum();
        let mut room = (slots / u64::from(width)).min(u32::MAX.into()) as u32;
        for level in [SOCKET, NUMA] {
            if self.problem.rules.limits.domain[level].is_some()
                || self.class(class).limits.domain[level].is_some()
            {
                room = room.min(self.room_under_limit(state, class, cells, level));
            }
        }
        room
    }

    /// Returns an upper bound on the further ranks in these cells under the limit per domain of a
    /// level. A rank that does not fit in one domain counts against the limits of two or more.
    fn room_under_limit(
        &self,
        state: &Packing,
        class: usize,
        cells: &[usize],
        level: usize,
    ) -> u32 {
        let width = self.class(class).width;
        let mut visits: u64 = 0;
        let mut within_one_domain: u64 = 0;
        let mut widest_part = 1;
        for (domain, members) in self.problem.layout.domains[level].iter().enumerate() {
            let mut units = 0;
            let mut slots = 0;
            for &cell in members {
                if cells.contains(&cell) {
                    units += self.max_units_per_rank(state, class, cell);
                    slots += self.free_slots(state, class, cell);
                }
            }
            let allowed = self
                .ranks_allowed_in(state, class, level, domain)
                .unwrap_or(0);
            let allowed = u64::from(allowed).min(slots);
            visits += allowed;
            if units >= width {
                within_one_domain += allowed.min(slots / u64::from(width));
            }
            widest_part = widest_part.max(units);
        }
        let domains_per_straddler = u64::from(width.div_ceil(widest_part).max(2));
        (within_one_domain + (visits - within_one_domain) / domains_per_straddler) as u32
    }
}
