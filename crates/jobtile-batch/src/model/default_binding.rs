//! Predicts the CPU mask to which each launcher binds the ranks of one host.
//!
//! The behaviour of srun, Open MPI and Hydra was measured. A *place* is the set of CPUs of one hwthread, core, L3
//! cache, NUMA domain, socket or node.

use std::collections::VecDeque;

use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Core, Topology};

use crate::launch::{Amount, Launch, LaunchKind, Level};

/// The job's part of a host, and the ranks that are started there.
pub struct Host<'a> {
    /// The CPUs that the launcher may use.
    pub topology: &'a Topology,
    /// The whole host.
    pub machine: &'a Topology,
    /// Whether the scheduler's CPUs are hwthreads.
    pub by_hwthread: bool,
    /// For each rank, the number of CPUs that the launch's options ask for, if they do.
    pub widths: Vec<Option<u64>>,
    /// The number of ranks on all hosts together.
    pub total_ranks: u64,
}

/// A mask for each rank, or `None` if the ranks are not bound.
type Masks = Option<Vec<IdSet>>;

fn share_place(a: &Core, b: &Core, level: Level) -> bool {
    match level {
        Level::Hwthread | Level::Core => false,
        Level::L3 => a.l3 == b.l3,
        Level::Numa => a.numa == b.numa,
        Level::Socket => a.socket == b.socket,
        Level::Node => true,
    }
}

fn places(topology: &Topology, level: Level) -> Vec<IdSet> {
    let mut places = Vec::new();
    for cores in topology.cores().chunk_by(|a, b| share_place(a, b, level)) {
        let cpus: IdSet = cores.iter().flat_map(|core| core.cpus.iter()).collect();
        if level == Level::Hwthread {
            places.extend(cpus.iter().map(|cpu| IdSet::from_iter([cpu])));
        } else {
            places.push(cpus);
        }
    }
    places
}

/// Returns how many places of a level the topology has.
pub fn count_of(topology: &Topology, level: Level) -> u64 {
    places(topology, level).len() as u64
}

/// Returns the CPUs of the first `count` cores that a scheduler gives out. Slurm may alternate between the sockets.
pub fn first_cores(topology: &Topology, count: u64, alternates_sockets: bool) -> IdSet {
    let mut cores: Vec<(usize, &Core)> = Vec::new();
    for socket in topology.cores().chunk_by(|a, b| a.socket == b.socket) {
        cores.extend(socket.iter().enumerate());
    }
    if alternates_sockets {
        cores.sort_by_key(|(position_in_socket, _)| *position_in_socket);
    }
    cores
        .iter()
        .take(count as usize)
        .flat_map(|(_, core)| core.cpus.iter())
        .collect()
}

/// Whether Open MPI maps by node, because it is told to or is told the ranks per node.
fn maps_by_node(launch: &Launch) -> bool {
    match launch.map {
        Some(level) => level == Level::Node,
        None => launch.blocks[0].ranks_per_node != Amount::Unstated,
    }
}

impl Host<'_> {
    /// Returns the masks that the launcher sets. `is_oversubscribed` says that the host has more ranks than slots.
    pub fn masks(&self, launch: &Launch, fills_sockets: bool, is_oversubscribed: bool) -> Masks {
        if launch.unfollowed_option.is_some() || launch.bind == Some(Level::Node) {
            return None;
        }
        match (launch.launch_kind, launch.bind) {
            (LaunchKind::Srun, _) => self.srun(launch, fills_sockets),
            (LaunchKind::OpenMpi4 | LaunchKind::OpenMpi5, _) => {
                self.open_mpi(launch, is_oversubscribed)
            }
            (LaunchKind::Intel, None) => Some(self.intel()),
            (_, Some(level)) => Some(self.in_order(level)),
            (_, None) => None,
        }
    }

    fn ranks(&self) -> u64 {
        self.widths.len() as u64
    }

    fn has_stated_width(&self) -> bool {
        self.widths.iter().any(Option::is_some)
    }

    /// Each rank takes its `unit`s from a place of `across`, and after `ranks_per_turn` ranks the next place has its
    /// turn. A place that is used up spills into the next, and when all are used up, all are free again.
    fn round_robin(&self, unit: Level, across: Level, ranks_per_turn: u64) -> Vec<IdSet> {
        let units = places(self.topology, unit);
        let mut units_per_place: Vec<VecDeque<&IdSet>> = Vec::new();
        for place in places(self.topology, across) {
            let inside = units.iter().filter(|unit| unit.intersects(&place));
            units_per_place.push(inside.collect());
        }

        let place_count = units_per_place.len();
        let mut free = units_per_place.clone();
        let mut turn = 0;
        let mut masks = Vec::with_capacity(self.widths.len());
        for width in &self.widths {
            let mut cpus = Vec::new();
            for _ in 0..width.unwrap_or(1).min(units.len() as u64) {
                if free.iter().all(VecDeque::is_empty) {
                    free.clone_from(&units_per_place);
                }
                turn = (turn..turn + place_count)
                    .map(|place| place % place_count)
                    .find(|&place| !free[place].is_empty())
                    .unwrap_or(0);
                if let Some(unit) = free[turn].pop_front() {
                    cpus.extend(unit.iter());
                }
            }
            masks.push(cpus.into_iter().collect());
            if (masks.len() as u64).is_multiple_of(ranks_per_turn) {
                turn = (turn + 1) % place_count;
            }
        }
        masks
    }

    fn in_order(&self, unit: Level) -> Vec<IdSet> {
        self.round_robin(unit, Level::Node, 1)
    }

    /// Grows each mask to the whole of the places that it touches. To bind to the node is not to bind at all.
    fn widened(&self, mut masks: Vec<IdSet>, level: Level) -> Masks {
        if level == Level::Node {
            return None;
        }
        let places = places(self.topology, level);
        for mask in &mut masks {
            let touched = places.iter().filter(|place| place.intersects(mask));
            *mask = touched.flat_map(IdSet::iter).collect();
        }
        Some(masks)
    }

    fn srun(&self, launch: &Launch, fills_sockets: bool) -> Masks {
        let unit = if self.has_stated_width() {
            if self.by_hwthread && launch.counts_hwthreads != Some(false) {
                Level::Hwthread
            } else {
                Level::Core
            }
        } else {
            match launch.bind {
                Some(Level::Hwthread) => Level::Hwthread,
                Some(_) => Level::Core,
                None => self.srun_auto_binding()?,
            }
        };
        let across = if fills_sockets || launch.fills_sockets {
            Level::Node
        } else {
            Level::Socket
        };
        let masks = self.round_robin(unit, across, 1);
        self.widened(masks, launch.bind.unwrap_or(unit))
    }

    /// With no option, srun binds only if there is a rank for each hwthread, each core or each whole socket.
    fn srun_auto_binding(&self) -> Option<Level> {
        for level in [Level::Hwthread, Level::Core] {
            if count_of(self.topology, level) == self.ranks() {
                return Some(level);
            }
        }
        let sockets = places(self.topology, Level::Socket);
        let whole_sockets = places(self.machine, Level::Socket);
        let are_whole = sockets.iter().all(|socket| whole_sockets.contains(socket));
        if are_whole && sockets.len() as u64 == self.ranks() {
            Some(Level::Socket)
        } else {
            None
        }
    }

    fn open_mpi(&self, launch: &Launch, is_oversubscribed: bool) -> Masks {
        let is_version_4 = launch.launch_kind == LaunchKind::OpenMpi4;
        let uses_hwthreads =
            launch.counts_hwthreads == Some(true) || launch.bind == Some(Level::Hwthread);
        let unit = if uses_hwthreads {
            Level::Hwthread
        } else {
            Level::Core
        };
        let level = match launch.bind {
            Some(level) => level,
            None => self.open_mpi_default_binding(launch, unit, is_oversubscribed),
        };
        let across = self.open_mpi_mapping(launch, level);
        let ranks_per_turn = match launch.map {
            Some(Level::L3 | Level::Numa | Level::Socket) => launch.ranks_per_place.unwrap_or(1),
            _ => 1,
        };
        let mut masks = self.round_robin(unit, across, ranks_per_turn);
        // Open MPI 5 deals ranks to the places in turn too, but then numbers them place by place.
        if !is_version_4 && launch.blocks.len() == 1 {
            let places = places(self.topology, across);
            masks.sort_by_key(|mask| places.iter().position(|place| place.intersects(mask)));
        }
        if self.has_stated_width() && level != Level::Node {
            self.widened(masks, unit)
        } else {
            self.widened(masks, level)
        }
    }

    /// Whether Open MPI uses its defaults for at most two ranks, as it also does when it is given no count.
    fn open_mpi_has_few_ranks(&self, launch: &Launch) -> bool {
        let blocks = &launch.blocks;
        let is_counted = launch.ranks_per_place.is_some()
            || blocks.iter().any(|block| block.ranks != Amount::Unstated);
        self.total_ranks <= 2 || !is_counted
    }

    /// Returns the level that Open MPI binds to when it has no `--bind-to`.
    fn open_mpi_default_binding(
        &self,
        launch: &Launch,
        unit: Level,
        is_oversubscribed: bool,
    ) -> Level {
        let is_version_4 = launch.launch_kind == LaunchKind::OpenMpi4;
        if self.has_stated_width() {
            return unit;
        }
        if is_oversubscribed || (is_version_4 && launch.oversubscribes) {
            return Level::Node;
        }
        if let Some(level) = launch.map
            && level != Level::Node
            && !launch.maps_slots
        {
            return level;
        }
        if self.open_mpi_has_few_ranks(launch) {
            unit
        } else if is_version_4 {
            Level::Socket
        } else if launch.map.is_none() && !maps_by_node(launch) {
            unit
        } else {
            Level::Numa
        }
    }

    /// Returns the level whose places take turns at getting a rank from Open MPI.
    fn open_mpi_mapping(&self, launch: &Launch, binding: Level) -> Level {
        let is_version_4 = launch.launch_kind == LaunchKind::OpenMpi4;
        let is_by_node = maps_by_node(launch);
        // With no place to map by, Open MPI 4 binds each rank to the emptiest one, and 5 to the first.
        if is_version_4
            && (is_by_node || launch.maps_slots)
            && !matches!(binding, Level::Core | Level::Hwthread)
        {
            return binding;
        }
        let defaults_to_sockets = is_version_4
            && !is_by_node
            && !self.open_mpi_has_few_ranks(launch)
            && !self.has_stated_width();
        match launch.map {
            Some(level @ (Level::L3 | Level::Numa | Level::Socket)) => level,
            None if defaults_to_sockets => Level::Socket,
            _ => Level::Node,
        }
    }

    /// Intel MPI cuts the CPUs into equal domains.
    fn intel(&self) -> Vec<IdSet> {
        let hwthreads = count_of(self.topology, Level::Hwthread);
        let domain_size = (hwthreads / self.ranks().max(1)).max(1);
        let widths = self.widths.iter().map(|width| width.or(Some(domain_size)));
        let host = Host {
            widths: widths.collect(),
            ..*self
        };
        host.in_order(Level::Hwthread)
    }
}
