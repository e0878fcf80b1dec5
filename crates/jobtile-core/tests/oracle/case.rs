//! Small random jobs and clusters, described in terms that owe nothing to the solver.

use jobtile_core::cluster::{Cluster, NodeGroup, NodeType};
use jobtile_core::place::{Allocation, HostAllocation};
use jobtile_core::topology::Counts;
use jobtile_core::units::Bytes;
use jobtile_core::value::{Item, Table};

pub struct Dice(pub u64);

impl Dice {
    /// SplitMix64, so that a seed means the same case for ever.
    pub fn roll(&mut self, least: u32, most: u32) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        least + ((mixed ^ mixed >> 31) % u64::from(most - least + 1)) as u32
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.roll(1, odds) == 1
    }

    fn maybe(&mut self, odds: u32, least: u32, most: u32) -> Option<u32> {
        self.one_in(odds).then(|| self.roll(least, most))
    }

    fn total(&mut self, odds: u32, most: u32) -> Option<(u32, u32)> {
        let least = self.maybe(odds, 1, most)?;
        Some((least, least + self.maybe(3, 1, 3).unwrap_or(0)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub counts: Counts,
    pub gibibytes: u32,
    pub granted: u32,
}

impl Node {
    pub fn cores(&self) -> u32 {
        self.counts.sockets * self.counts.cores_per_socket
    }

    pub fn hwthreads(&self) -> u32 {
        self.cores() * self.counts.threads_per_core
    }

    pub fn kind(&self) -> (Counts, u32) {
        (self.counts, self.gibibytes)
    }

    /// The socket, NUMA domain, core and hwthread of a CPU.
    pub fn places(&self, cpu: u32) -> [u32; 4] {
        let core = cpu % self.cores();
        [
            core / self.counts.cores_per_socket,
            core * self.counts.numa_domains / self.cores(),
            core,
            cpu,
        ]
    }

    pub fn socket_of_gpu(&self, gpu: u32) -> u32 {
        gpu * self.counts.sockets / self.counts.gpus
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub node: Option<u32>,
    pub exact: bool,
    /// A socket, NUMA domain, core and hwthread.
    pub place: [Option<u32>; 4],
}

#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub processes: u32,
    pub more_per_node: u32,
    /// 0 floats.
    pub width: u32,
    pub names_hwthreads: bool,
    pub gpus: u32,
    pub gibibytes: u32,
    pub limits: Limits,
}

#[derive(Clone, Debug)]
pub struct Case {
    pub nodes: Vec<Node>,
    pub parts: Vec<Part>,
    pub limits: Limits,
    /// `processes_per_node` is the node's cores and this many more.
    pub beyond_cores: Option<u32>,
    /// Nodes, sockets, cores, hwthreads.
    pub totals: [Option<(u32, u32)>; 4],
    /// The size, and whether its multiples will do.
    pub tile: Option<(u32, bool)>,
    pub processes_per_gpu: u32,
    pub mixed_nodes: &'static str,
    pub exclusive: bool,
    pub cyclic: bool,
}

fn node(dice: &mut Dice, with_gpus: bool) -> Node {
    let shapes = [
        (1, 2, 1),
        (1, 4, 1),
        (2, 2, 1),
        (2, 3, 1),
        (2, 4, 1),
        (3, 2, 1),
        (3, 3, 1),
        (1, 2, 2),
        (2, 2, 2),
        (1, 3, 2),
    ];
    let (sockets, cores, threads) = shapes[dice.roll(0, 9) as usize];
    let mut counts = Counts::new(sockets, cores, threads);
    counts.numa_domains *= if cores == 4 { dice.roll(1, 2) } else { 1 };
    counts.gpus = if with_gpus { dice.roll(0, 4) } else { 0 };
    Node {
        counts,
        gibibytes: dice.roll(1, 2) * 4,
        granted: sockets * cores,
    }
}

fn limits(dice: &mut Dice, rarity: u32) -> Limits {
    Limits {
        node: dice.maybe(2 * rarity, 1, 4),
        exact: dice.one_in(4),
        place: [
            dice.maybe(3 * rarity, 1, 3),
            dice.maybe(6 * rarity, 1, 2),
            dice.maybe(5 * rarity, 1, 2),
            dice.maybe(7 * rarity, 1, 2),
        ],
    }
}

impl Case {
    pub fn random(dice: &mut Dice, components: u32) -> Self {
        let with_gpus = dice.one_in(5);
        let mut nodes = Vec::new();
        for _ in 0..dice.roll(1, 3) {
            let kind = node(dice, with_gpus);
            for _ in 0..dice.roll(1, 2) {
                nodes.push(Node {
                    granted: dice.maybe(8, 1, kind.granted).unwrap_or(kind.granted),
                    ..kind
                });
            }
        }
        let part = |dice: &mut Dice| Part {
            processes: dice.roll(1, if components == 1 { 8 } else { 5 - components }),
            more_per_node: dice.one_in(12).into(),
            width: [0, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5][dice.roll(0, 11) as usize],
            names_hwthreads: dice.one_in(8),
            gpus: if with_gpus { dice.roll(0, 2) } else { 0 },
            gibibytes: dice.maybe(6, 1, 3).unwrap_or(0),
            limits: if components > 1 {
                limits(dice, 4)
            } else {
                Limits::default()
            },
        };
        let parts = (0..components).map(|_| part(dice)).collect();
        let mut limits = limits(dice, 2);
        let beyond_cores = dice.maybe(12, 0, 2).filter(|_| components == 1);
        limits.node = limits.node.filter(|_| beyond_cores.is_none());
        Self {
            nodes,
            parts,
            limits,
            beyond_cores,
            totals: [
                dice.total(6, 4),
                dice.total(10, 5),
                dice.total(7, 12),
                dice.total(14, 12),
            ],
            tile: dice.maybe(7, 2, 4).map(|size| (size, dice.one_in(2))),
            processes_per_gpu: if with_gpus { dice.roll(1, 2) } else { 1 },
            mixed_nodes: ["avoid", "avoid", "allow", "forbid"][dice.roll(0, 3) as usize],
            exclusive: dice.one_in(8),
            cyclic: dice.one_in(4),
        }
    }

    pub fn table(&self) -> Table {
        let with_limits = |table: Table, limits: &Limits| {
            let node = |count: u32| {
                if limits.exact {
                    Table::default().with("exactly", count).into()
                } else {
                    Item::from(count)
                }
            };
            let places = ["socket", "numa", "core", "hwthread"]
                .into_iter()
                .zip(limits.place);
            let table = table.with_some("processes_per_node", limits.node.map(node));
            places.fold(table, |table, (place, limit)| {
                table.with_some(&format!("processes_per_{place}"), limit)
            })
        };
        let part = |part: &Part| {
            let width = match (part.width, part.names_hwthreads) {
                (0, _) => "cores_per_process",
                (_, true) => "hwthreads_per_process",
                _ => "threads_per_process",
            };
            let table = Table::default()
                .with(
                    "processes",
                    format!("{} + {} * nodes", part.processes, part.more_per_node),
                )
                .with(width, part.width)
                .with_some("gpus_per_process", (part.gpus > 0).then_some(part.gpus))
                .with_some(
                    "memory_per_process",
                    (part.gibibytes > 0).then(|| format!("{}GiB", part.gibibytes)),
                );
            with_limits(table, &part.limits)
        };
        let table = match &self.parts[..] {
            [only] => part(only),
            all => Table::default().with("component", all.iter().map(part).collect::<Vec<_>>()),
        };
        let range = |(min, max): (u32, u32)| Table::default().with("min", min).with("max", max);
        let totals = ["nodes", "sockets", "cores", "hwthreads"]
            .into_iter()
            .zip(self.totals);
        let tile = |(size, multiples)| {
            if multiples {
                Table::default().with("multiple_of", size).into()
            } else {
                Item::from(size)
            }
        };
        totals
            .fold(with_limits(table, &self.limits), |table, (unit, total)| {
                table.with_some(&format!("total_{unit}"), total.map(range))
            })
            .with_some(
                "processes_per_node",
                self.beyond_cores
                    .map(|more| format!("cores_per_node + {more}")),
            )
            .with_some("tile_size", self.tile.map(tile))
            .with_some(
                "processes_per_gpu",
                (self.processes_per_gpu > 1).then_some(self.processes_per_gpu),
            )
            .with("mixed_nodes", self.mixed_nodes)
            .with_some("exclusive", self.exclusive.then_some(true))
            .with_some("distribution", self.cyclic.then_some("cyclic"))
    }

    /// Node `i` is the host `hi`.
    pub fn site(&self) -> (Cluster, Allocation) {
        let (mut cluster, mut allocation) = (Cluster::default(), Allocation::default());
        for (position, node) in self.nodes.iter().enumerate() {
            let hosts: jobtile_core::hostlist::HostList =
                [format!("h{position}")].into_iter().collect();
            let kind = NodeType::new(
                node.counts.topology(),
                Some(Bytes(u64::from(node.gibibytes) << 30)),
            );
            cluster.add(NodeGroup::new(hosts.clone(), kind));
            allocation
                .0
                .push(HostAllocation::cores(hosts, node.granted));
        }
        (cluster, allocation)
    }

    pub fn processes(&self, nodes: u32) -> Vec<u32> {
        self.parts
            .iter()
            .map(|part| part.processes + part.more_per_node * nodes)
            .collect()
    }

    pub fn by_hwthread(&self, part: &Part) -> bool {
        part.names_hwthreads
            || self.totals[3].is_some()
            || self.limits.place[3].is_some()
            || part.limits.place[3].is_some()
    }

    pub fn hwthreads_needed(&self, part: &Part, node: &Node) -> u32 {
        part.width
            * if self.by_hwthread(part) {
                1
            } else {
                node.counts.threads_per_core
            }
    }

    pub fn crowding(&self, node: &Node, nodes: u32) -> u32 {
        let rooms = [
            self.totals[2].map(|cores| cores.1 * node.counts.threads_per_core),
            self.totals[3].map(|total| total.1),
        ];
        let each = self
            .parts
            .iter()
            .zip(self.processes(nodes))
            .map(|(part, count)| count * self.hwthreads_needed(part, node));
        rooms
            .into_iter()
            .flatten()
            .min()
            .map_or(1, |room| each.sum::<u32>().div_ceil(room).max(1))
    }
}
