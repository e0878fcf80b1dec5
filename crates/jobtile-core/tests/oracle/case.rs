//! Small random jobs and clusters, described in terms that owe nothing to the solver.

use jobtile_core::cluster::{Cluster, NodeGroup, NodeType};
use jobtile_core::hostlist::HostList;
use jobtile_core::place::{Allocation, HostAllocation};
use jobtile_core::topology::Counts;
use jobtile_core::units::Bytes;
use jobtile_core::value::Table;

use crate::dice::Dice;

/// A level of a node's hardware. One socket, NUMA domain, core or hwthread is called a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Socket,
    Numa,
    Core,
    Hwthread,
}

impl Level {
    pub const ALL: [Self; 4] = [Self::Socket, Self::Numa, Self::Core, Self::Hwthread];
}

/// One host of a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub counts: Counts,
    pub gibibytes: u32,
    /// How many of its cores are in the job's allocation.
    pub allocated: u32,
}

impl Node {
    /// Returns a node that is allocated whole.
    fn random(dice: &mut Dice, with_gpus: bool) -> Self {
        let mut counts = dice.pick(&[
            Counts::new(1, 2, 1),
            Counts::new(1, 4, 1),
            Counts::new(2, 2, 1),
            Counts::new(2, 3, 1),
            Counts::new(2, 4, 1),
            Counts::new(3, 2, 1),
            Counts::new(3, 3, 1),
            Counts::new(1, 2, 2),
            Counts::new(2, 2, 2),
            Counts::new(1, 3, 2),
        ]);
        if counts.cores_per_socket == 4 {
            counts.numa_domains *= dice.roll(1, 2);
        }
        if with_gpus {
            counts.gpus = dice.roll(0, 4);
        }
        Self {
            counts,
            gibibytes: dice.roll(1, 2) * 4,
            allocated: counts.sockets * counts.cores_per_socket,
        }
    }

    pub fn cores(&self) -> u32 {
        self.counts.sockets * self.counts.cores_per_socket
    }

    /// Returns how many places the node has at a level.
    pub fn places(&self, level: Level) -> u32 {
        match level {
            Level::Socket => self.counts.sockets,
            Level::Numa => self.counts.numa_domains,
            Level::Core => self.cores(),
            Level::Hwthread => self.cores() * self.counts.threads_per_core,
        }
    }

    /// Returns the number of the place that holds a CPU.
    pub fn place_of(&self, cpu: u32, level: Level) -> u32 {
        let core = cpu % self.cores();
        match level {
            Level::Socket => core / self.counts.cores_per_socket,
            Level::Numa => core * self.counts.numa_domains / self.cores(),
            Level::Core => core,
            Level::Hwthread => cpu,
        }
    }

    pub fn socket_of_gpu(&self, gpu: u32) -> u32 {
        gpu * self.counts.sockets / self.counts.gpus
    }
}

/// Returns whether the nodes are of more than one type.
pub fn are_mixed(nodes: &[&Node]) -> bool {
    nodes
        .iter()
        .any(|node| node.counts != nodes[0].counts || node.gibibytes != nodes[0].gibibytes)
}

/// The limits on the ranks per node and per place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub node: Option<u32>,
    /// Whether a node must have exactly `node` ranks.
    pub exact: bool,
    socket: Option<u32>,
    numa: Option<u32>,
    core: Option<u32>,
    hwthread: Option<u32>,
}

impl Limits {
    /// The higher `rarity` is, the fewer limits are set.
    fn random(dice: &mut Dice, rarity: u32) -> Self {
        Self {
            node: dice.maybe(2 * rarity, 1, 4),
            exact: dice.one_in(4),
            socket: dice.maybe(3 * rarity, 1, 3),
            numa: dice.maybe(6 * rarity, 1, 2),
            core: dice.maybe(5 * rarity, 1, 2),
            hwthread: dice.maybe(7 * rarity, 1, 2),
        }
    }

    /// Returns the limit on the ranks in one place of a level.
    pub fn per(&self, level: Level) -> Option<u32> {
        match level {
            Level::Socket => self.socket,
            Level::Numa => self.numa,
            Level::Core => self.core,
            Level::Hwthread => self.hwthread,
        }
    }

    fn added_to(&self, mut table: Table) -> Table {
        if let Some(count) = self.node {
            if self.exact {
                table.set(
                    "processes_per_node",
                    Table::default().with("exactly", count),
                );
            } else {
                table.set("processes_per_node", count);
            }
        }
        table
            .with_some("processes_per_socket", self.socket)
            .with_some("processes_per_numa", self.numa)
            .with_some("processes_per_core", self.core)
            .with_some("processes_per_hwthread", self.hwthread)
    }
}

/// A component of the job.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub processes: u32,
    /// The ranks that are added to `processes` for each node of the job.
    pub more_per_node: u32,
    /// The cores or hwthreads of a rank. With 0 the ranks float.
    pub width: u32,
    /// Whether the width is written as `hwthreads_per_process`.
    pub names_hwthreads: bool,
    pub gpus: u32,
    pub gibibytes: u32,
    pub limits: Limits,
}

impl Part {
    fn random(dice: &mut Dice, components: u32, with_gpus: bool) -> Self {
        let max_processes = if components == 1 { 8 } else { 5 - components };
        Self {
            processes: dice.roll(1, max_processes),
            more_per_node: dice.one_in(12).into(),
            width: dice.pick(&[0, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5]),
            names_hwthreads: dice.one_in(8),
            gpus: if with_gpus { dice.roll(0, 2) } else { 0 },
            gibibytes: dice.maybe(6, 1, 3).unwrap_or(0),
            limits: if components > 1 {
                Limits::random(dice, 4)
            } else {
                Limits::default()
            },
        }
    }

    fn table(&self) -> Table {
        let width_key = if self.width == 0 {
            "cores_per_process"
        } else if self.names_hwthreads {
            "hwthreads_per_process"
        } else {
            "threads_per_process"
        };
        let processes = format!("{} + {} * nodes", self.processes, self.more_per_node);
        let mut table = Table::default()
            .with("processes", processes)
            .with(width_key, self.width);
        if self.gpus > 0 {
            table.set("gpus_per_process", self.gpus);
        }
        if self.gibibytes > 0 {
            table.set("memory_per_process", format!("{}GiB", self.gibibytes));
        }
        self.limits.added_to(table)
    }
}

/// The range of one of the job's totals, including both ends.
#[derive(Clone, Copy, Debug)]
pub struct Total {
    pub min: u32,
    pub max: u32,
}

impl Total {
    fn random(dice: &mut Dice, odds: u32, highest_min: u32) -> Option<Self> {
        let min = dice.maybe(odds, 1, highest_min)?;
        let max = min + dice.maybe(3, 1, 3).unwrap_or(0);
        Some(Self { min, max })
    }

    fn table(self) -> Table {
        Table::default().with("min", self.min).with("max", self.max)
    }
}

/// Returns whether an amount meets a total, which the job may lack.
pub fn meets(total: Option<Total>, amount: u32) -> bool {
    total.is_none_or(|total| (total.min..=total.max).contains(&amount))
}

/// The cores that every node must give.
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    size: u32,
    allows_multiples: bool,
}

impl Tile {
    fn random(dice: &mut Dice) -> Option<Self> {
        Some(Self {
            size: dice.maybe(7, 2, 4)?,
            allows_multiples: dice.one_in(2),
        })
    }

    pub fn allows(self, cores: u32) -> bool {
        cores == self.size || (self.allows_multiples && cores.is_multiple_of(self.size))
    }
}

/// A job, and the nodes that are allocated to it.
#[derive(Clone, Debug)]
pub struct Case {
    pub nodes: Vec<Node>,
    pub parts: Vec<Part>,
    pub limits: Limits,
    /// If this is set, `processes_per_node` is the node's cores and this many more.
    pub beyond_cores: Option<u32>,
    pub total_nodes: Option<Total>,
    pub total_sockets: Option<Total>,
    pub total_cores: Option<Total>,
    pub total_hwthreads: Option<Total>,
    pub tile: Option<Tile>,
    pub processes_per_gpu: u32,
    pub mixed_nodes: &'static str,
    pub exclusive: bool,
    pub cyclic: bool,
}

impl Case {
    pub fn random(dice: &mut Dice, components: u32) -> Self {
        let with_gpus = dice.one_in(5);
        let mut nodes = Vec::new();
        for _ in 0..dice.roll(1, 3) {
            let whole = Node::random(dice, with_gpus);
            for _ in 0..dice.roll(1, 2) {
                let allocated = dice.maybe(8, 1, whole.allocated).unwrap_or(whole.allocated);
                nodes.push(Node { allocated, ..whole });
            }
        }
        let mut parts = Vec::new();
        for _ in 0..components {
            parts.push(Part::random(dice, components, with_gpus));
        }
        let mut limits = Limits::random(dice, 2);
        let mut beyond_cores = dice.maybe(12, 0, 2);
        if components != 1 {
            beyond_cores = None;
        }
        if beyond_cores.is_some() {
            limits.node = None;
        }
        Self {
            nodes,
            parts,
            limits,
            beyond_cores,
            total_nodes: Total::random(dice, 6, 4),
            total_sockets: Total::random(dice, 10, 5),
            total_cores: Total::random(dice, 7, 12),
            total_hwthreads: Total::random(dice, 14, 12),
            tile: Tile::random(dice),
            processes_per_gpu: if with_gpus { dice.roll(1, 2) } else { 1 },
            mixed_nodes: dice.pick(&["avoid", "avoid", "allow", "forbid"]),
            exclusive: dice.one_in(8),
            cyclic: dice.one_in(4),
        }
    }

    /// Writes the job in the keys of a job file.
    pub fn table(&self) -> Table {
        let table = if let [only] = &self.parts[..] {
            only.table()
        } else {
            let components: Vec<Table> = self.parts.iter().map(Part::table).collect();
            Table::default().with("component", components)
        };
        let mut table = self
            .limits
            .added_to(table)
            .with_some("total_nodes", self.total_nodes.map(Total::table))
            .with_some("total_sockets", self.total_sockets.map(Total::table))
            .with_some("total_cores", self.total_cores.map(Total::table))
            .with_some("total_hwthreads", self.total_hwthreads.map(Total::table));
        if let Some(more) = self.beyond_cores {
            table.set("processes_per_node", format!("cores_per_node + {more}"));
        }
        if let Some(tile) = self.tile {
            if tile.allows_multiples {
                table.set("tile_size", Table::default().with("multiple_of", tile.size));
            } else {
                table.set("tile_size", tile.size);
            }
        }
        if self.processes_per_gpu > 1 {
            table.set("processes_per_gpu", self.processes_per_gpu);
        }
        table.set("mixed_nodes", self.mixed_nodes);
        if self.exclusive {
            table.set("exclusive", true);
        }
        if self.cyclic {
            table.set("distribution", "cyclic");
        }
        table
    }

    /// Builds the cluster and the allocation. The node at position 2 is the host `h2`.
    pub fn site(&self) -> (Cluster, Allocation) {
        let mut cluster = Cluster::default();
        let mut allocation = Allocation::default();
        for (position, node) in self.nodes.iter().enumerate() {
            let hosts = HostList::from_iter([format!("h{position}")]);
            let memory = Bytes(u64::from(node.gibibytes) << 30);
            let node_type = NodeType::new(node.counts.topology(), Some(memory));
            cluster.add(NodeGroup::new(hosts.clone(), node_type));
            allocation
                .0
                .push(HostAllocation::cores(hosts, node.allocated));
        }
        (cluster, allocation)
    }

    pub fn has_total(&self) -> bool {
        self.total_nodes.is_some()
            || self.total_sockets.is_some()
            || self.total_cores.is_some()
            || self.total_hwthreads.is_some()
    }

    /// Returns the ranks of each part, if the job has this many nodes.
    pub fn processes(&self, nodes: u32) -> Vec<u32> {
        self.parts
            .iter()
            .map(|part| part.processes + part.more_per_node * nodes)
            .collect()
    }

    /// Returns whether the part's ranks are bound to cores or to hwthreads.
    pub fn binding_level(&self, part: &Part) -> Level {
        let by_hwthread = part.names_hwthreads
            || self.total_hwthreads.is_some()
            || self.limits.hwthread.is_some()
            || part.limits.hwthread.is_some();
        if by_hwthread {
            Level::Hwthread
        } else {
            Level::Core
        }
    }

    /// Returns how many ranks must share a CPU to stay within the totals of cores and hwthreads.
    pub fn crowding(&self, node: &Node, nodes: u32) -> u32 {
        let threads_per_core = node.counts.threads_per_core;
        let mut hwthreads = 0;
        for (part, count) in self.parts.iter().zip(self.processes(nodes)) {
            hwthreads += match self.binding_level(part) {
                Level::Hwthread => count * part.width,
                _ => count * part.width * threads_per_core,
            };
        }
        let mut crowding = 1;
        if let Some(total) = self.total_cores {
            crowding = crowding.max(hwthreads.div_ceil(total.max * threads_per_core));
        }
        if let Some(total) = self.total_hwthreads {
            crowding = crowding.max(hwthreads.div_ceil(total.max));
        }
        crowding
    }
}
