//! Round-robin and greedy assignment within one cell: which cores and hwthreads the ranks of a pool
//! take, and how few will do.
//!
//! Cores are numbered from zero within the pool's part of the cell. A rank "visits" a core if it
//! has any hwthread of it, which is what a limit of ranks per core counts.

use std::cmp::Reverse;

use super::math::min_limit;
use super::rules::{Rules, Unit};

/// A number of cores, and a number of hwthreads on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuCount {
    /// The number of cores.
    pub cores: u32,
    /// The number of hwthreads on those cores.
    pub hwthreads: u32,
}

/// A hwthread, as a core and a position within that core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hwthread {
    /// The position of the core.
    pub core: u32,
    /// The position of the hwthread within the core.
    pub thread: u32,
}

/// Some ranks that each have the same number of units in a cell.
#[derive(Clone, Copy)]
pub struct Occupant {
    /// How many ranks there are.
    pub ranks: u32,
    /// The units that each of them has in the cell.
    pub units: u32,
}

impl Occupant {
    /// Returns the units of all the ranks, as if none were shared.
    pub fn slots(self) -> u64 {
        u64::from(self.ranks) * u64::from(self.units)
    }

    /// Returns the fewest visits that the ranks pay to cores of `threads` hwthreads.
    pub fn core_visits(self, threads: u32) -> u32 {
        self.ranks * self.units.div_ceil(threads)
    }
}

/// Classes that may use the same cores. Different pools never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// Whether the pool's ranks are bound to cores or to hwthreads.
    pub unit: Unit,
    /// How many ranks may use one unit.
    pub share: u32,
    /// The maximum number of ranks on one core.
    pub per_core: Option<u32>,
    /// A class with its own limit of ranks per core gets cores, and so a pool, to itself.
    owner: Option<usize>,
    counts_hwthreads: bool,
}

/// A hwthread that a rank could take next. The fields are in order of importance, and the smallest
/// candidate is taken.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    /// The ranks that have the hwthread already.
    load: u32,
    is_new_core: bool,
    /// How many hwthreads of the core have that load.
    equally_loaded: Reverse<usize>,
    ranks_on_core: u32,
    hwthread: Hwthread,
}

/// The ranks that a core has so far.
struct CoreLoad {
    ranks: u32,
    by_thread: Vec<u32>,
}

impl Pool {
    /// Returns the pools, and the pool of each class. `counts_hwthreads` says that the job has a
    /// total of them.
    pub fn all(rules: &Rules, counts_hwthreads: bool) -> (Vec<Self>, Vec<usize>) {
        let mut pools: Vec<Self> = Vec::new();
        let mut pool_of = Vec::with_capacity(rules.classes.len());
        for (index, class) in rules.classes.iter().enumerate() {
            let mut pool = Self {
                unit: class.unit,
                share: class.share,
                per_core: None,
                owner: None,
                counts_hwthreads,
            };
            if class.unit == Unit::Hwthread {
                pool.per_core = min_limit(rules.limits.core, class.limits.core);
                if class.limits.core.is_some() {
                    pool.owner = Some(index);
                }
            }
            match pools.iter().position(|existing| *existing == pool) {
                Some(existing) => pool_of.push(existing),
                None => {
                    pool_of.push(pools.len());
                    pools.push(pool);
                }
            }
        }
        (pools, pool_of)
    }

    /// Returns the fewest CPUs that hold the occupants, or `None` if `max_cores` cores of `threads`
    /// hwthreads do not.
    pub fn min_cpus(
        &self,
        occupants: impl Iterator<Item = Occupant> + Clone,
        max_cores: u32,
        threads: u32,
    ) -> Option<CpuCount> {
        let slots: u64 = occupants.clone().map(Occupant::slots).sum();
        let widest = occupants
            .clone()
            .map(|occupant| occupant.units)
            .max()
            .unwrap_or(0);
        let units = u32::try_from(slots.div_ceil(self.share.into()))
            .ok()?
            .max(widest);
        if self.unit == Unit::Core {
            if units > max_cores {
                return None;
            }
            return Some(CpuCount {
                cores: units,
                hwthreads: units * threads,
            });
        }
        let Some(per_core) = self.per_core.filter(|limit| *limit < threads * self.share) else {
            if units > max_cores * threads {
                return None;
            }
            return Some(CpuCount {
                cores: units.div_ceil(threads),
                hwthreads: units,
            });
        };
        let visits: u32 = occupants
            .clone()
            .map(|occupant| occupant.core_visits(threads))
            .sum();
        let cores_for_visits = visits.div_ceil(per_core);
        if self.takes_cores_in_turn() {
            let cores = cores_for_visits.max(widest.div_ceil(threads));
            if cores > max_cores {
                return None;
            }
            let hwthreads = slots.min((cores * threads).into()) as u32;
            return Some(CpuCount { cores, hwthreads });
        }

        let mut amounts = Vec::new();
        for occupant in occupants {
            amounts.extend(std::iter::repeat_n(occupant.units, occupant.ranks as usize));
        }
        let fits = |cores, hwthreads| {
            self.assign(&amounts, CpuCount { cores, hwthreads }, threads)
                .is_some()
        };
        for cores in cores_for_visits.max(units.div_ceil(threads))..=max_cores {
            if !fits(cores, cores * threads) {
                continue;
            }
            for hwthreads in units.max(cores)..=cores * threads {
                if fits(cores, hwthreads) {
                    return Some(CpuCount { cores, hwthreads });
                }
            }
        }
        None
    }

    /// Returns whether [`Self::min_cpus`] must assign the ranks to know, which is far more work.
    pub fn needs_trial_assignment(&self) -> bool {
        self.per_core.is_some() && !self.takes_cores_in_turn()
    }

    /// With no tighter limit on a hwthread than on its core, all that matters is how many ranks
    /// visit each core.
    fn takes_cores_in_turn(&self) -> bool {
        !self.counts_hwthreads && self.per_core.is_some_and(|limit| limit <= self.share)
    }

    /// Returns the hwthreads of ranks that take `amounts` units, spread as widely as `cpus` allows.
    pub fn assign(
        &self,
        amounts: &[u32],
        cpus: CpuCount,
        threads: u32,
    ) -> Option<Vec<Vec<Hwthread>>> {
        if self.unit == Unit::Core {
            Some(assign_cores(amounts, cpus.cores, threads))
        } else if self.takes_cores_in_turn() && self.per_core < Some(threads * self.share) {
            Some(assign_hwthreads_in_turn(amounts, cpus.cores, threads))
        } else {
            self.assign_hwthreads_greedily(amounts, cpus)
        }
    }

    fn assign_hwthreads_greedily(
        &self,
        amounts: &[u32],
        cpus: CpuCount,
    ) -> Option<Vec<Vec<Hwthread>>> {
        let mut cores = Vec::with_capacity(cpus.cores as usize);
        for core in 0..cpus.cores {
            let threads = even_share(cpus.hwthreads, cpus.cores, core);
            cores.push(CoreLoad {
                ranks: 0,
                by_thread: vec![0; threads as usize],
            });
        }
        let mut ranks = Vec::new();
        for &amount in amounts {
            let mut held = Vec::new();
            for _ in 0..amount {
                let candidates = (0..)
                    .zip(&cores)
                    .filter_map(|(core, load)| self.candidate_on(core, load, &held));
                let Candidate {
                    is_new_core,
                    hwthread,
                    ..
                } = candidates.min()?;
                let core = &mut cores[hwthread.core as usize];
                core.by_thread[hwthread.thread as usize] += 1;
                if is_new_core {
                    core.ranks += 1;
                }
                held.push(hwthread);
            }
            ranks.push(held);
        }
        Some(ranks)
    }

    /// Returns the least loaded hwthread of a core that a rank can add to those that it has `held`.
    fn candidate_on(&self, core: u32, load: &CoreLoad, held: &[Hwthread]) -> Option<Candidate> {
        let is_new_core = held.iter().all(|hwthread| hwthread.core != core);
        if is_new_core && self.per_core.is_some_and(|limit| load.ranks >= limit) {
            return None;
        }
        let free = (0..).zip(&load.by_thread).filter(|&(thread, &ranks)| {
            ranks < self.share && !held.contains(&Hwthread { core, thread })
        });
        let (thread, &min_load) = free.min_by_key(|(_, ranks)| **ranks)?;
        let equally_loaded = load
            .by_thread
            .iter()
            .filter(|ranks| **ranks == min_load)
            .count();
        Some(Candidate {
            load: min_load,
            is_new_core,
            equally_loaded: Reverse(equally_loaded),
            ranks_on_core: load.ranks,
            hwthread: Hwthread { core, thread },
        })
    }
}

/// Returns what the part at `index` gets when `total` is divided as evenly as possible.
fn even_share(total: u32, parts: u32, index: u32) -> u32 {
    total / parts + u32::from(index < total % parts)
}

/// Ranks take the cores in turn. Those on one core split its hwthreads if there is one for each.
fn assign_cores(amounts: &[u32], cores: u32, threads: u32) -> Vec<Vec<Hwthread>> {
    let slots: u32 = amounts.iter().sum();
    let mut first_slot = 0;
    let mut ranks = Vec::with_capacity(amounts.len());
    for &amount in amounts {
        let mut held = Vec::new();
        for slot in first_slot..first_slot + amount {
            let core = slot % cores;
            let turn = slot / cores;
            let sharers = even_share(slots, cores, core);
            let range = if sharers <= threads {
                turn * threads / sharers..(turn + 1) * threads / sharers
            } else {
                0..threads
            };
            held.extend(range.map(|thread| Hwthread { core, thread }));
        }
        first_slot += amount;
        ranks.push(held);
    }
    ranks
}

/// Ranks take the cores in turn, and on each core the hwthreads after those of the rank before.
fn assign_hwthreads_in_turn(amounts: &[u32], cores: u32, threads: u32) -> Vec<Vec<Hwthread>> {
    let mut next_thread = vec![0; cores as usize];
    let mut visits = 0;
    let mut ranks = Vec::with_capacity(amounts.len());
    for &amount in amounts {
        let mut held = Vec::with_capacity(amount as usize);
        for unit in 0..amount {
            let core = (visits + unit / threads) % cores;
            let thread = next_thread[core as usize] % threads;
            next_thread[core as usize] += 1;
            held.push(Hwthread { core, thread });
        }
        visits += amount.div_ceil(threads);
        ranks.push(held);
    }
    ranks
}
