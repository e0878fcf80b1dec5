//! The CPUs to which each launcher binds the ranks of one host. Those of srun, Open MPI and Hydra were measured.

use std::collections::VecDeque;

use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Core, Topology};

use super::launch::{Amount, Launch, Level, Starter};

/// The job's part of a host, and the ranks that are started there.
pub struct Host<'a> {
    pub topology: &'a Topology,
    pub machine: &'a Topology,
    /// The scheduler's CPUs are hwthreads.
    pub by_hwthread: bool,
    /// For each rank, the CPUs that its options ask for.
    pub widths: Vec<Option<u64>>,
    /// On all hosts together.
    pub all_ranks: u64,
}

/// Nothing if the ranks are not bound.
type Masks = Option<Vec<IdSet>>;

fn places(topology: &Topology, level: Level) -> Vec<IdSet> {
    let together = |a: &Core, b: &Core| match level {
        Level::Hwthread | Level::Core => false,
        Level::L3 => a.l3 == b.l3,
        Level::Numa => a.numa == b.numa,
        Level::Socket => a.socket == b.socket,
        Level::Node => true,
    };
    let all = topology.cores().chunk_by(together).map(|cores| {
        cores
            .iter()
            .flat_map(|core| core.cpus.iter())
            .collect::<IdSet>()
    });
    match level {
        Level::Hwthread => all
            .flat_map(|core| {
                core.iter()
                    .map(|cpu| IdSet::from_iter([cpu]))
                    .collect::<Vec<_>>()
            })
            .collect(),
        _ => all.collect(),
    }
}

pub fn count_of(topology: &Topology, level: Level) -> u64 {
    places(topology, level).len() as u64
}

/// The first cores that Slurm gives, which alternate between the sockets if `is_cyclic`.
pub fn first_cores(topology: &Topology, cores: u64, is_cyclic: bool) -> IdSet {
    let sockets = topology.cores().chunk_by(|a, b| a.socket == b.socket);
    let mut all: Vec<(usize, &Core)> = sockets
        .flat_map(|socket| socket.iter().enumerate())
        .collect();
    all.sort_by_key(|(position, _)| if is_cyclic { *position } else { 0 });
    all.iter()
        .take(cores as usize)
        .flat_map(|(_, core)| core.cpus.iter())
        .collect()
}

impl Host<'_> {
    fn ranks(&self) -> u64 {
        self.widths.len() as u64
    }

    /// Each rank takes its `unit`s from a place of `across`, and after `block` ranks the next place has its turn. A
    /// place that is used up spills into the next, and when all are, the dealing starts again.
    fn dealt(&self, unit: Level, across: Level, block: u64) -> Vec<IdSet> {
        let units = places(self.topology, unit);
        let queue = |place: &IdSet| {
            units
                .iter()
                .filter(|own| own.intersects(place))
                .collect::<VecDeque<_>>()
        };
        let full: Vec<_> = places(self.topology, across).iter().map(queue).collect();
        let (mut free, mut turn) = (full.clone(), 0);
        let each = self.widths.iter().zip(1u64..).map(|(width, number)| {
            let mut cpus = Vec::new();
            for _ in 0..width.unwrap_or(1).min(units.len() as u64) {
                if free.iter().all(VecDeque::is_empty) {
                    free = full.clone();
                }
                turn = (turn..turn + free.len())
                    .map(|place| place % free.len())
                    .find(|place| !free[*place].is_empty())
                    .unwrap_or(0);
                cpus.extend(free[turn].pop_front().into_iter().flat_map(IdSet::iter));
            }
            turn = (turn + usize::from(number.is_multiple_of(block))) % free.len();
            cpus.into_iter().collect()
        });
        each.collect()
    }

    fn in_order(&self, unit: Level) -> Vec<IdSet> {
        self.dealt(unit, Level::Node, 1)
    }

    /// Each mask grown to the whole of the places that it touches.
    fn widened(&self, masks: Vec<IdSet>, level: Level) -> Masks {
        let all = places(self.topology, level);
        let grown = |mask: &IdSet| {
            all.iter()
                .filter(|place| place.intersects(mask))
                .flat_map(IdSet::iter)
                .collect()
        };
        (level != Level::Node).then(|| masks.iter().map(grown).collect())
    }

    fn srun(&self, launch: &Launch, fills_sockets: bool) -> Masks {
        let unit = if self.by_hwthread && launch.counts_hwthreads != Some(false) {
            Level::Hwthread
        } else {
            Level::Core
        };
        let across = if fills_sockets || launch.fills_sockets {
            Level::Node
        } else {
            Level::Socket
        };
        let has_whole_sockets = places(self.topology, Level::Socket)
            .iter()
            .all(|own| places(self.machine, Level::Socket).contains(own));
        let matches = |level: &Level| {
            count_of(self.topology, *level) == self.ranks()
                && (*level != Level::Socket || has_whole_sockets)
        };
        let (unit, level) = match (launch.bind, self.widths.iter().any(Option::is_some)) {
            (bind, true) => (unit, bind.unwrap_or(unit)),
            (Some(bind), false) => (
                if bind == Level::Hwthread {
                    bind
                } else {
                    Level::Core
                },
                bind,
            ),
            (None, false) => [Level::Hwthread, Level::Core, Level::Socket]
                .into_iter()
                .find(matches)
                .map(|level| (level, level))?,
        };
        self.widened(self.dealt(unit, across, 1), level)
    }

    fn open_mpi(&self, launch: &Launch, is_crowded: bool) -> Masks {
        let unit = if launch.counts_hwthreads == Some(true) || launch.bind == Some(Level::Hwthread)
        {
            Level::Hwthread
        } else {
            Level::Core
        };
        let is_old = launch.starter == Starter::OpenMpi4;
        let is_counted = launch
            .blocks
            .iter()
            .any(|block| block.ranks != Amount::Unstated)
            || launch.ranks_a_place.is_some();
        let is_few = self.all_ranks <= 2 || !is_counted;
        let is_by_node = launch.map == Some(Level::Node)
            || launch.map.is_none() && launch.blocks[0].ranks_a_node != Amount::Unstated;
        let domain = launch
            .map
            .filter(|level| matches!(level, Level::L3 | Level::Numa | Level::Socket));
        let has_width = self.widths.iter().any(Option::is_some);
        let across = match domain {
            Some(level) => level,
            None if is_old && launch.map.is_none() && !is_by_node && !is_few && !has_width => {
                Level::Socket
            }
            None => Level::Node,
        };
        let usual = match launch.map {
            _ if has_width => unit,
            _ if is_crowded || is_old && launch.oversubscribes => Level::Node,
            Some(level) if level != Level::Node && !launch.maps_slots => level,
            _ if is_few || !is_old && launch.map.is_none() && !is_by_node => unit,
            _ if is_old => Level::Socket,
            _ => Level::Numa,
        };
        let level = launch.bind.unwrap_or(usual);
        // With no place to map by, Open MPI 4 binds each rank to the emptiest one, and 5 to the first.
        let across = if is_old
            && (is_by_node || launch.maps_slots)
            && !matches!(level, Level::Core | Level::Hwthread)
        {
            level
        } else {
            across
        };
        let mut masks = self.dealt(
            unit,
            across,
            launch
                .ranks_a_place
                .filter(|_| domain.is_some())
                .unwrap_or(1),
        );
        // Open MPI 5 deals ranks to the places in turn too, but then numbers them place by place.
        if !is_old && launch.blocks.len() == 1 {
            let all = places(self.topology, across);
            masks.sort_by_key(|mask| all.iter().position(|place| place.intersects(mask)));
        }
        self.widened(
            masks,
            if has_width && level != Level::Node {
                unit
            } else {
                level
            },
        )
    }

    /// Intel MPI cuts the CPUs into equal domains.
    fn intel(&self) -> Vec<IdSet> {
        let each = (count_of(self.topology, Level::Hwthread) / self.ranks().max(1)).max(1);
        Host {
            widths: self
                .widths
                .iter()
                .map(|width| width.or(Some(each)))
                .collect(),
            ..*self
        }
        .in_order(Level::Hwthread)
    }

    /// `is_crowded` says that the host has more ranks than slots.
    pub fn masks(&self, launch: &Launch, fills_sockets: bool, is_crowded: bool) -> Masks {
        match (launch.starter, launch.bind) {
            _ if launch.opaque.is_some() => None,
            (_, Some(Level::Node)) => None,
            (Starter::Srun, _) => self.srun(launch, fills_sockets),
            (Starter::OpenMpi4 | Starter::OpenMpi5, _) => self.open_mpi(launch, is_crowded),
            (Starter::Intel, None) => Some(self.intel()),
            (_, level) => Some(self.in_order(level?)),
        }
    }
}
