//! The second stage: the CPUs and GPUs of each rank on one host, as a pure function of its share and its topology.

use serde::{Deserialize, Serialize};

use super::effort::Effort;
use super::gpus;
use super::layout::Layout;
use super::node::{bound_and_floating, socket_choices};
use super::pack::{Batch, Manner, Packing, Task};
use super::rules::Rules;
use super::seat::{Pool, Room};
use crate::idset::IdSet;
use crate::topology::Topology;

/// All that a host needs to know of a job to bind its own ranks.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Share {
    pub rules: Rules,
    /// How many ranks of each component.
    pub ranks: Vec<u32>,
    pub cores: u32,
    /// Given only if the job has a total of them.
    pub hwthreads: Option<u32>,
    pub sockets: Option<u32>,
    /// The node is the job's alone, so the ranks spread over it.
    pub alone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankBinding {
    pub component: usize,
    pub cpus: IdSet,
    /// The node's own indices.
    pub gpus: Vec<u32>,
    pub floating: bool,
    pub threads: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// All the job's CPUs on the node, the spare ones too.
    pub cpus: IdSet,
    /// In the order of their local ranks.
    pub ranks: Vec<RankBinding>,
}

impl Binding {
    pub fn bound_cores(&self, topology: &Topology) -> u32 {
        let bound: IdSet = self
            .ranks
            .iter()
            .filter(|rank| !rank.floating)
            .flat_map(|rank| rank.cpus.iter())
            .collect();
        topology.cores_of(&bound).count() as u32
    }
}

/// A bound rank before it has a number: its hwthreads as (core, thread), and its cells.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Seated {
    hwthreads: Vec<(usize, u32)>,
    cells: Vec<usize>,
}

/// The cores of one cell that one pool sits on, and the units that each of its ranks takes there.
struct Bench {
    cell: usize,
    first_core: u32,
    pool: Pool,
    least: Room,
    room: Room,
    members: Vec<usize>,
    amounts: Vec<u32>,
}

impl Share {
    pub fn processes(&self) -> u32 {
        self.ranks.iter().sum()
    }

    /// Nothing if the topology cannot hold this share.
    pub fn bind(&self, topology: &Topology) -> Option<Binding> {
        let (layout, effort) = (topology.layout(), Effort::new(0));
        let (bound, floating) = bound_and_floating(&self.rules, topology, &self.ranks);
        let budget = Room {
            cores: self.cores,
            hwthreads: self.hwthreads.unwrap_or(u32::MAX),
        };
        let spread = self.alone || self.sockets.is_some();
        let task = Task {
            layout,
            rules: &self.rules,
            bound: &bound,
            floating: &floating,
            open: &[],
            budget,
            manner: Manner::Apart,
            any: false,
        };
        if !self.has_its_gpus(topology, &task) {
            return None;
        }
        let choices = socket_choices(layout, self.sockets);
        let packings = choices
            .iter()
            .filter(|open| open.iter().sum::<u32>() >= self.cores)
            .flat_map(|open| {
                let spread = spread
                    .then(|| Task { open, ..task }.solve(&effort))
                    .flatten();
                spread
                    .into_iter()
                    .chain(
                        Task {
                            open,
                            manner: Manner::Together,
                            ..task
                        }
                        .solve(&effort),
                    )
                    .map(move |packing| (packing, open))
            });
        let (mut packing, open) = packings.min_by_key(|(packing, _)| packing.cost)?;
        let region = self.region(layout, &packing, open);
        if self.cores > packing.used.cores && self.is_stacked(&packing) {
            let even = Task {
                open: &region,
                manner: Manner::Even,
                ..task
            }
            .solve(&effort);
            packing = even
                .filter(|even| even.cost <= packing.cost)
                .unwrap_or(packing);
        }

        let seated = self.seat(layout, &packing, &region)?;
        let wishes = task.gpu_wishes(|class| {
            seated[class]
                .iter()
                .map(|rank| rank.cells.clone())
                .collect()
        });
        let mut gpus = gpus::assign(layout, &self.rules, &wishes).0.into_iter();
        let cpu = |(core, thread): &(usize, u32)| {
            topology.cores()[*core].cpus.iter().nth(*thread as usize)
        };
        let cpus_of = |rank: &Seated| rank.hwthreads.iter().filter_map(cpu).collect::<IdSet>();
        let cpus = self.all_cpus(
            topology,
            &region,
            seated
                .iter()
                .flatten()
                .flat_map(|rank| &rank.hwthreads)
                .filter_map(cpu)
                .collect(),
        );
        let mut ranks = Vec::new();
        for (component, class) in self.rules.classes.iter().enumerate() {
            let masks = seated[component].iter().map(|rank| (cpus_of(rank), false));
            for (cpus, floating) in masks.chain(std::iter::repeat_n(
                (cpus.clone(), true),
                floating[component] as usize,
            )) {
                let gpus = gpus
                    .next()?
                    .into_iter()
                    .map(|gpu| topology.gpus()[gpu].index)
                    .collect();
                ranks.push(RankBinding {
                    component,
                    cpus,
                    gpus,
                    floating,
                    threads: class.threads,
                });
            }
        }
        Some(Binding { cpus, ranks })
    }

    fn has_its_gpus(&self, topology: &Topology, task: &Task<'_>) -> bool {
        let (wishes, own) = (
            task.gpu_wishes(|class| vec![Vec::new(); task.bound[class] as usize]),
            self.rules.gpus_on(topology),
        );
        own >= self.rules.gpus_per_node
            && wishes.iter().all(|wish| wish.gpus <= own)
            && wishes.iter().map(|wish| u64::from(wish.gpus)).sum::<u64>()
                <= u64::from(own * self.rules.processes_per_gpu)
    }

    fn is_stacked(&self, packing: &Packing) -> bool {
        let on_cores = |batch: &Batch| self.rules.classes[batch.class].unit == super::Unit::Core;
        !packing
            .batches
            .iter()
            .all(|batch| on_cores(batch) && self.rules.classes[batch.class].share == 1)
    }

    /// How many cores of each cell are the job's: those in use, one in each of its sockets, then the nearest.
    fn region(&self, layout: &Layout, packing: &Packing, open: &[u32]) -> Vec<u32> {
        let pools = packing.rooms.len() / open.len();
        let mut region: Vec<u32> = packing
            .rooms
            .chunks(pools)
            .map(|rooms| rooms.iter().map(|room| room.cores).sum())
            .collect();
        let mut spare = self.cores - packing.used.cores;
        for cells in layout
            .sockets()
            .iter()
            .filter(|cells| self.sockets.is_some() && open[cells[0]] > 0)
        {
            if spare > 0 && cells.iter().all(|cell| region[*cell] == 0) {
                region[cells[0]] = 1;
                spare -= 1;
            }
        }
        let mut cells: Vec<usize> = (0..open.len()).collect();
        let is_near = |cell: usize| {
            layout.sockets()[layout.cells[cell].domain[0]]
                .iter()
                .any(|other| region[*other] > 0)
        };
        cells.sort_by_key(|cell| {
            (
                std::cmp::Reverse(layout.cells[*cell].threads),
                region[*cell] == 0,
                !is_near(*cell),
            )
        });
        for cell in cells {
            let taken = spare.min(open[cell] - region[cell]);
            region[cell] += taken;
            spare -= taken;
        }
        region
    }

    /// The bound ranks of each class, in the order of their cores. Ranks that share take the region's spare cores.
    fn seat(&self, layout: &Layout, packing: &Packing, region: &[u32]) -> Option<Vec<Vec<Seated>>> {
        let (pools, pool_of) = Pool::all(&self.rules, self.hwthreads.is_some());
        let ranks: Vec<_> = packing
            .batches
            .iter()
            .flat_map(|batch| std::iter::repeat_n(batch, batch.count as usize))
            .collect();
        let mut seated = vec![Seated::default(); ranks.len()];
        let mut benches = Vec::new();
        for (cell, rooms) in packing.rooms.chunks(pools.len()).enumerate() {
            let (mut first_core, mut spare) = (
                0,
                region[cell] - rooms.iter().map(|room| room.cores).sum::<u32>(),
            );
            for (pool, &least) in rooms.iter().enumerate().filter(|(_, room)| room.cores > 0) {
                let own = ranks
                    .iter()
                    .enumerate()
                    .filter(|(_, batch)| pool_of[batch.class] == pool);
                let part = |batch: &Batch| {
                    batch
                        .split
                        .iter()
                        .find(|part| part.0 == cell)
                        .map(|part| part.1)
                };
                let (members, amounts): (Vec<usize>, Vec<u32>) = own
                    .filter_map(|(rank, batch)| Some((rank, part(batch)?)))
                    .unzip();
                // Under a total of hwthreads every core counts with one, so the ranks' own must reach as many as they can.
                let threads = if self.hwthreads.is_some() {
                    1
                } else {
                    layout.cells[cell].threads
                };
                let in_core = self.rules.classes[ranks[members[0]].class].units_in_core(threads);
                let apart: u32 = amounts.iter().map(|amount| amount.div_ceil(in_core)).sum();
                let cores = least.cores + spare.min(apart.saturating_sub(least.cores));
                let room = Room {
                    cores,
                    hwthreads: least.hwthreads.max(cores),
                };
                benches.push(Bench {
                    cell,
                    first_core,
                    pool: pools[pool],
                    least,
                    room,
                    members,
                    amounts,
                });
                spare -= cores - least.cores;
                first_core += cores;
            }
        }
        let beyond_cores: u32 = benches
            .iter()
            .map(|bench| bench.room.hwthreads - bench.room.cores)
            .sum();
        let mut spare = self.hwthreads.map_or(u32::MAX, |given| {
            given.saturating_sub(self.cores + beyond_cores)
        });
        for Bench {
            cell: position,
            first_core,
            pool,
            least,
            mut room,
            members,
            amounts,
        } in benches
        {
            let cell = &layout.cells[position];
            let more = spare.min(room.cores * cell.threads - room.hwthreads);
            (room.hwthreads, spare) = (room.hwthreads + more, spare - more);
            let seats = pool
                .seat(&amounts, room, cell.threads)
                .or_else(|| pool.seat(&amounts, least, cell.threads))?;
            for (rank, seats) in members.into_iter().zip(seats) {
                seated[rank].cells.push(position);
                seated[rank].hwthreads.extend(
                    seats
                        .iter()
                        .map(|(core, thread)| (cell.cores[(first_core + core) as usize], *thread)),
                );
            }
        }
        let mut by_class = vec![Vec::new(); self.ranks.len()];
        for (batch, mut rank) in ranks.into_iter().zip(seated) {
            rank.hwthreads.sort_unstable();
            by_class[batch.class].push(rank);
        }
        by_class.iter_mut().for_each(|ranks| ranks.sort());
        Some(by_class)
    }

    /// The CPUs of the region. Under a total of hwthreads: the bound ones, one of each core, then others up to it.
    fn all_cpus(&self, topology: &Topology, region: &[u32], bound: IdSet) -> IdSet {
        let cells = topology.layout().cells.iter().zip(region);
        let cores = cells
            .flat_map(|(cell, count)| &cell.cores[..*count as usize])
            .map(|core| &topology.cores()[*core].cpus);
        let all = cores.clone().flat_map(IdSet::iter);
        let Some(given) = self.hwthreads else {
            return all.collect();
        };
        let firsts = cores
            .filter(|cpus| !cpus.intersects(&bound))
            .filter_map(IdSet::first);
        let sure: IdSet = bound.iter().chain(firsts).collect();
        let more = all
            .filter(|cpu| !sure.contains(*cpu))
            .take((given as usize).saturating_sub(sure.len()));
        sure.iter().chain(more).collect()
    }
}
