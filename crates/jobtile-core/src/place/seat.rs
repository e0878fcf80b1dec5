//! Within one cell: which cores and hwthreads the ranks of a pool take, and how few will do.

use super::rules::{Rules, Unit, lesser};

/// Classes that may sit on the same cores. Different pools never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub unit: Unit,
    pub share: u32,
    /// The most ranks on one core.
    pub per_core: Option<u32>,
    /// A limit on a component's own ranks on a core gives it cores of its own.
    owner: Option<usize>,
    counts_hwthreads: bool,
}

impl Pool {
    /// The pools, and the pool of each class. `counts_hwthreads` says that the job has a total of them.
    pub fn all(rules: &Rules, counts_hwthreads: bool) -> (Vec<Self>, Vec<usize>) {
        let mut pools: Vec<Self> = Vec::new();
        let of_class = rules.classes.iter().enumerate().map(|(position, class)| {
            let by_hwthread = class.unit == Unit::Hwthread;
            let pool = Self {
                unit: class.unit,
                share: class.share,
                per_core: lesser(rules.limits.core, class.limits.core).filter(|_| by_hwthread),
                owner: class.limits.core.filter(|_| by_hwthread).map(|_| position),
                counts_hwthreads,
            };
            pools
                .iter()
                .position(|old| *old == pool)
                .unwrap_or_else(|| {
                    pools.push(pool);
                    pools.len() - 1
                })
        });
        let of_class = of_class.collect();
        (pools, of_class)
    }

    /// The least room in a cell of `size` cores for `parts`, each so many ranks that take so many units.
    pub fn room_for(
        &self,
        parts: impl Iterator<Item = (u32, u32)> + Clone,
        size: u32,
        threads: u32,
    ) -> Option<Room> {
        let seats: u64 = parts
            .clone()
            .map(|(ranks, units)| u64::from(ranks) * u64::from(units))
            .sum();
        let widest = parts.clone().map(|(_, units)| units).max().unwrap_or(0);
        let units = u32::try_from(seats.div_ceil(self.share.into()))
            .ok()?
            .max(widest);
        if self.unit == Unit::Core {
            return (units <= size).then(|| Room {
                cores: units,
                hwthreads: units * threads,
            });
        }
        let Some(per_core) = self.per_core.filter(|limit| *limit < threads * self.share) else {
            return (units <= size * threads).then(|| Room {
                cores: units.div_ceil(threads),
                hwthreads: units,
            });
        };
        let touches: u32 = parts
            .clone()
            .map(|(ranks, units)| ranks * units.div_ceil(threads))
            .sum();
        if self.takes_cores_in_turn() {
            let cores = touches.div_ceil(per_core).max(widest.div_ceil(threads));
            return (cores <= size).then(|| Room {
                cores,
                hwthreads: seats.min((cores * threads).into()) as u32,
            });
        }
        let amounts: Vec<u32> = parts
            .flat_map(|(ranks, units)| std::iter::repeat_n(units, ranks as usize))
            .collect();
        (units.div_ceil(threads).max(touches.div_ceil(per_core))..=size).find_map(|cores| {
            let seats_all = |room: &Room| self.seat(&amounts, *room, threads).is_some();
            Some(Room {
                cores,
                hwthreads: cores * threads,
            })
            .filter(seats_all)?;
            (units.max(cores)..=cores * threads)
                .map(|hwthreads| Room { cores, hwthreads })
                .find(seats_all)
        })
    }

    /// Whether [`Self::room_for`] must seat the ranks to know, which is far more work.
    pub fn is_seated_by_trial(&self) -> bool {
        self.per_core.is_some() && !self.takes_cores_in_turn()
    }

    /// With no tighter limit on a hwthread than on its core, all that matters is how many ranks visit each core.
    fn takes_cores_in_turn(&self) -> bool {
        !self.counts_hwthreads && self.per_core.is_some_and(|limit| limit <= self.share)
    }

    /// For each rank, its hwthreads as (core, thread) within `room`, spread as widely as the room allows.
    pub fn seat(&self, amounts: &[u32], room: Room, threads: u32) -> Option<Vec<Vec<(u32, u32)>>> {
        if self.unit == Unit::Core {
            Some(seat_on_cores(amounts, room.cores, threads))
        } else if self.takes_cores_in_turn() && self.per_core < Some(threads * self.share) {
            Some(seat_in_turn(amounts, room.cores, threads))
        } else {
            self.seat_on_hwthreads(amounts, room)
        }
    }

    fn seat_on_hwthreads(&self, amounts: &[u32], room: Room) -> Option<Vec<Vec<(u32, u32)>>> {
        let open =
            |core| room.hwthreads / room.cores + u32::from(core < room.hwthreads % room.cores);
        let mut load: Vec<Vec<u32>> = (0..room.cores)
            .map(|core| vec![0; open(core) as usize])
            .collect();
        let mut visitors = vec![0; load.len()];
        let mut seated = Vec::new();
        for &amount in amounts {
            let mut own: Vec<(u32, u32)> = Vec::new();
            for _ in 0..amount {
                let choices = (0..room.cores).filter_map(|core| {
                    let (loads, is_own) = (
                        &load[core as usize],
                        own.iter().any(|(other, _)| *other == core),
                    );
                    let free = (0..).zip(loads).filter(|(thread, load)| {
                        **load < self.share && !own.contains(&(core, *thread))
                    });
                    let (thread, &least) = free.min_by_key(|(_, load)| **load)?;
                    let emptiness =
                        std::cmp::Reverse(loads.iter().filter(|load| **load == least).count());
                    let admitted = is_own
                        || self
                            .per_core
                            .is_none_or(|limit| visitors[core as usize] < limit);
                    admitted.then_some((
                        least,
                        !is_own,
                        emptiness,
                        visitors[core as usize],
                        core,
                        thread,
                    ))
                });
                let (_, is_new, _, _, core, thread) = choices.min()?;
                load[core as usize][thread as usize] += 1;
                visitors[core as usize] += u32::from(is_new);
                own.push((core, thread));
            }
            seated.push(own);
        }
        Some(seated)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub cores: u32,
    pub hwthreads: u32,
}

/// Ranks take the cores in turn. Those on one core split its hwthreads if there is one for each.
fn seat_on_cores(amounts: &[u32], cores: u32, threads: u32) -> Vec<Vec<(u32, u32)>> {
    let (seats, mut next): (u32, u32) = (amounts.iter().sum(), 0);
    let hwthreads_of = |seat: u32| {
        let (core, layer) = (seat % cores, seat / cores);
        let load = seats / cores + u32::from(core < seats % cores);
        let own = if load <= threads {
            layer * threads / load..(layer + 1) * threads / load
        } else {
            0..threads
        };
        own.map(move |thread| (core, thread))
    };
    let seated = amounts.iter().map(|amount| {
        next += amount;
        (next - amount..next).flat_map(hwthreads_of).collect()
    });
    seated.collect()
}

/// Ranks take the cores in turn, and on each the hwthreads after those of the rank before.
fn seat_in_turn(amounts: &[u32], cores: u32, threads: u32) -> Vec<Vec<(u32, u32)>> {
    let (mut next_thread, mut visits) = (vec![0; cores as usize], 0);
    let seated = amounts.iter().map(|&amount| {
        let first = visits;
        visits += amount.div_ceil(threads);
        let seats = (0..amount).map(|seat| {
            let core = (first + seat / threads) % cores;
            next_thread[core as usize] += 1;
            (core, (next_thread[core as usize] - 1) % threads)
        });
        seats.collect()
    });
    seated.collect()
}
