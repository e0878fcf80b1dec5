//! Lower bounds for the branch and bound inside a node.
//!
//! Each relaxes the problem by letting every class have the free room to itself, and counts the
//! ranks that must still straddle a domain, or the GPUs that must still be far from their rank.

use super::{Packer, Packing};
use crate::place::cost::{Cost, GPUS_NOT_NEAR, GPUS_OFF_SOCKET, LEVELS};
use crate::place::rules::Unit;
use crate::topology::layout::{ATTACHED, SAME_SOCKET};

impl Packer<'_> {
    /// Returns false only if the bound ranks need more CPUs than the packing may use.
    pub(super) fn has_enough_cpus(&self) -> bool {
        let threads = self.problem.layout.max_threads();
        let mut cores = 0;
        let mut hwthreads = 0;
        for (index, pool) in self.pools.iter().enumerate() {
            if pool.unit == Unit::Floating {
                continue;
            }
            let mut slots: u64 = 0;
            let mut core_visits: u64 = 0;
            for (class, &ranks) in self.problem.bound.iter().enumerate() {
                if self.pool_of[class] == index {
                    let width = self.class(class).width;
                    slots += u64::from(ranks) * u64::from(width);
                    core_visits += u64::from(ranks) * u64::from(width.div_ceil(threads));
                }
            }
            let units = slots.div_ceil(pool.share.into());
            let by_units = if pool.unit == Unit::Core {
                units
            } else {
                units.div_ceil(threads.into())
            };
            let by_visits = pool
                .per_core
                .map_or(0, |limit| core_visits.div_ceil(limit.into()));
            cores += by_units.max(by_visits);
            hwthreads += units;
        }
        let open: u32 = self.problem.open.iter().sum();
        let max_cpus = self.problem.max_cpus;
        cores <= open.min(max_cpus.cores).into() && hwthreads <= max_cpus.hwthreads.into()
    }

    /// Returns whether the partial packing might still be completed to the best so far.
    pub(super) fn is_promising(&self, state: &Packing, left: &[u32], step: usize) -> bool {
        match &self.best {
            Some(best) => self
                .min_straddling(state, left, step)
                .is_some_and(|cost| cost.max(self.lower_bound) < best.cost),
            None => step == 0 || self.min_straddling(state, left, step).is_some(),
        }
    }

    /// Returns a lower bound on the straddling once the ranks in `left` are packed too, or `None`
    /// if they cannot fit.
    pub(super) fn min_straddling(
        &self,
        state: &Packing,
        left: &[u32],
        step: usize,
    ) -> Option<Cost> {
        let layout = self.problem.layout;
        let all_cells: Vec<usize> = (0..layout.cells.len()).collect();
        let mut cost = state.cost;
        for (class, &count) in left.iter().enumerate() {
            if count == 0 {
                continue;
            }
            if self.room_for(state, class, &all_cells) < count {
                return None;
            }
            for level in LEVELS {
                if !self.problem.accepts_any && layout.domains[level].len() > 1 {
                    let room = self.room_within_domains(state, class, level, step);
                    cost.0[level] += (i64::from(count) - room).max(0);
                }
            }
        }
        Some(cost)
    }

    /// Returns an upper bound on the ranks of a class that the decisions from `step` on can pack
    /// without straddling the domains of a level.
    fn room_within_domains(&self, state: &Packing, class: usize, level: usize, step: usize) -> i64 {
        let layout = self.problem.layout;
        let mut is_open = vec![false; layout.domains[level].len()];
        for decision in &self.decisions[step..] {
            let home = &layout.homes[decision.home];
            if decision.class == class && !home.straddles[level] {
                is_open[layout.cells[home.cells[0]].domain[level]] = true;
            }
        }
        let mut room = 0;
        for (cells, is_open) in layout.domains[level].iter().zip(is_open) {
            if is_open {
                room += i64::from(self.room_for(state, class, cells));
            }
        }
        room
    }

    /// Counts the GPUs that are far in every packing with the least straddling, because too few
    /// ranks fit near them. `lower_bound` must already hold that straddling.
    pub(super) fn min_gpu_cost(&self) -> Cost {
        let mut cost = Cost::ZERO;
        if !self.uses_gpus() || self.problem.accepts_any {
            return cost;
        }
        // Only the number of GPUs matters here, so any cell will do to mark a rank as bound.
        let requests = self
            .problem
            .gpu_requests(|class| vec![vec![0]; self.problem.bound[class] as usize]);
        let of_bound_ranks = requests.iter().filter(|request| !request.cells.is_empty());
        let requested: i64 = of_bound_ranks.map(|request| i64::from(request.gpus)).sum();
        let empty = Packing::empty(self.problem.layout.cells.len(), self.pools.len());
        cost.0[GPUS_OFF_SOCKET] = (requested - self.max_gpus_within(&empty, SAME_SOCKET)).max(0);
        cost.0[GPUS_NOT_NEAR] = (requested - self.max_gpus_within(&empty, ATTACHED)).max(0);
        cost
    }

    /// Returns an upper bound on the requested GPUs that can be within a distance of their rank.
    fn max_gpus_within(&self, empty: &Packing, max_distance: u8) -> i64 {
        // The area of a GPU is the cells within the distance. GPUs with the same area compete for
        // the same ranks.
        let mut areas: Vec<Vec<usize>> = Vec::new();
        for distances in &self.problem.layout.gpu_distances {
            let cells = (0..distances.len()).filter(|cell| distances[*cell] <= max_distance);
            areas.push(cells.collect());
        }
        areas.sort();
        let mut served = 0;
        for gpus in areas.chunk_by(|a, b| a == b) {
            let area = &gpus[0];
            if !area.is_empty() {
                let supply = gpus.len() as i64 * i64::from(self.problem.rules.processes_per_gpu);
                served += supply.min(self.max_gpus_requested_in(empty, area));
            }
        }
        served
    }

    /// Returns an upper bound on the GPUs that the ranks which touch an area ask for.
    fn max_gpus_requested_in(&self, empty: &Packing, area: &[usize]) -> i64 {
        let domains = &self.problem.layout.domains;
        let level = LEVELS
            .into_iter()
            .find(|level| domains[*level].iter().any(|cells| cells == area));
        // Any number of ranks may reach into an area that is no domain, since that costs nothing.
        let straddlers = level.map_or(i64::from(u32::MAX), |level| self.lower_bound.0[level]);
        let mut requested = 0;
        for (class, &bound) in self.problem.bound.iter().enumerate() {
            let inside = i64::from(self.room_for(empty, class, area));
            let ranks = (inside + straddlers).min(bound.into());
            requested += ranks * i64::from(self.gpus_per_rank(class));
        }
        requested
    }
}
