//! The keys that decide where ranks land: the application's (components, limits) and the
//! allocation's (totals, tile).

use super::{HostConstraint, KeyPath};
use crate::expr::{Expr, Name};
use crate::hostlist::HostList;
use crate::units::Bytes;

/// The maximum number of ranks that a job may have.
pub const MAX_PROCESSES: u32 = 100_000_000;
/// The maximum number of ranks that a job may put on one node.
pub const MAX_PROCESSES_PER_NODE: u32 = 65_536;
/// The maximum number of components that a job may have.
pub const MAX_COMPONENTS: usize = 32;
/// The maximum number of combinations of ranges that a job's totals and tile may list.
pub const MAX_ALTERNATIVES: usize = 256;
/// The greatest value of a total, such as `total_cores`.
pub const MAX_TOTAL: u32 = 2_000_000_000;

/// The `max` of a range with no upper end. It is small enough that sums do not overflow.
pub const UNBOUNDED: i64 = 1 << 40;

/// An inclusive range of counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    /// The lowest count in the range.
    pub min: i64,
    /// The highest count in the range.
    pub max: i64,
}

impl Range {
    /// The range of every count from zero up.
    pub const ANY: Self = Self {
        min: 0,
        max: UNBOUNDED,
    };

    /// The range that holds only `count`.
    pub fn exactly(count: i64) -> Self {
        Self {
            min: count,
            max: count,
        }
    }

    /// Whether the range has an upper end.
    pub fn is_bounded(self) -> bool {
        self.max < UNBOUNDED
    }

    /// Whether `count` lies in the range.
    pub fn contains(self, count: i64) -> bool {
        (self.min..=self.max).contains(&count)
    }
}

/// How many ranks a component has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// The component has `base + per_node * nodes` ranks.
    Linear {
        /// The ranks that the component has whatever the number of nodes.
        base: i64,
        /// The ranks that are added for each node of the job.
        per_node: i64,
    },
    /// The component has as many ranks as fit, within the range.
    Fill(Range),
}

impl Count {
    /// The count that `processes = "fill"` stands for.
    pub const FILL: Self = Self::Fill(Range {
        min: 1,
        max: MAX_PROCESSES as i64,
    });

    /// A count that does not depend on the number of nodes.
    pub fn exactly(base: i64) -> Self {
        Self::Linear { base, per_node: 0 }
    }

    /// The number of ranks, if it is the same on every allocation.
    pub fn fixed(self) -> Option<i64> {
        if let Self::Linear { base, per_node: 0 } = self {
            Some(base)
        } else {
            None
        }
    }

    /// The numbers of ranks that are allowed on an allocation of `nodes` nodes.
    pub fn on(self, nodes: i64) -> Range {
        match self {
            Self::Linear { base, per_node } => Range::exactly(base + per_node * nodes),
            Self::Fill(range) => range,
        }
    }
}

/// Upper limits on the ranks per node, socket, NUMA domain, core and hwthread.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// The limit of `processes_per_node`.
    pub node: Option<Expr>,
    /// Whether each node has exactly `node` ranks, and not only at most that many.
    pub exact: bool,
    /// The limit of `processes_per_socket`.
    pub socket: Option<Expr>,
    /// The limit of `processes_per_numa`.
    pub numa: Option<Expr>,
    /// The limit of `processes_per_core`.
    pub core: Option<Expr>,
    /// The limit of `processes_per_hwthread`.
    pub hwthread: Option<Expr>,
}

impl Limits {
    /// The limits that are set.
    pub fn all(&self) -> impl Iterator<Item = &Expr> {
        [
            &self.node,
            &self.socket,
            &self.numa,
            &self.core,
            &self.hwthread,
        ]
        .into_iter()
        .flatten()
    }
}

/// A group of ranks that run the same program with the same resources each.
#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    /// The name by which messages and `--set` know the component.
    pub name: String,
    /// How many ranks the component has.
    pub processes: Count,
    /// The threads per rank, which by default decide its cores too.
    pub threads: Expr,
    /// The cores per rank. With `Number(0)` the ranks float: they are bound to no core.
    pub cores: Option<Expr>,
    /// The hardware threads per rank, if ranks are bound to those in place of cores.
    pub hwthreads: Option<Expr>,
    /// Limits on this component's own ranks.
    pub limits: Limits,
    /// The GPUs per rank.
    pub gpus: u32,
    /// The memory per rank.
    pub memory: Option<Bytes>,
}

impl Component {
    /// Whether the component's ranks are bound to no core.
    pub fn floats(&self) -> bool {
        self.cores == Some(Expr::Number(0))
    }

    /// The cores of all the component's ranks, if that number is the same on every cluster.
    fn fixed_cores(&self) -> Option<u64> {
        if self.hwthreads.is_some() {
            return None;
        }
        let width = self.cores.as_ref().unwrap_or(&self.threads).constant()?;
        Some((self.processes.fixed()? * width) as u64)
    }

    /// The threads per rank, and the cores and hwthreads per rank where they are set.
    pub fn widths(&self) -> impl Iterator<Item = &Expr> {
        [
            Some(&self.threads),
            self.cores.as_ref(),
            self.hwthreads.as_ref(),
        ]
        .into_iter()
        .flatten()
    }
}

/// The size of the whole allocation, as far as the job states it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The range of `total_nodes`.
    pub nodes: Option<Range>,
    /// The range of `total_sockets`.
    pub sockets: Option<Range>,
    /// The range of `total_cores`.
    pub cores: Option<Range>,
    /// The range of `total_hwthreads`.
    pub hwthreads: Option<Range>,
}

impl Totals {
    /// The totals that are set.
    pub fn all(&self) -> impl Iterator<Item = Range> {
        [self.nodes, self.sockets, self.cores, self.hwthreads]
            .into_iter()
            .flatten()
    }

    /// Whether any total is set.
    pub fn any(&self) -> bool {
        self.all().next().is_some()
    }
}

/// The numbers of cores that a node may give: the multiples of `step` in `range`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// The minimum and maximum number of cores.
    pub range: Range,
    /// The number that the cores must be a multiple of.
    pub step: u32,
}

/// Whether a job may run on nodes of different types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MixedNodes {
    /// Types are mixed only if no single type holds the job.
    #[default]
    Avoid,
    /// Types are mixed whenever that gives a better plan.
    Allow,
    /// Types are never mixed.
    Forbid,
}

/// Whether ranks are numbered node by node, or round robin over the nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    /// A node gets all its ranks before the next node gets any.
    #[default]
    Block,
    /// The nodes get one rank each in turn.
    Cyclic,
}

/// Everything in a job that bears on which nodes it gets and where its ranks land.
#[derive(Clone, Debug, PartialEq)]
pub struct Geometry {
    /// The job's components. A job without `[[component]]` has one.
    pub components: Vec<Component>,
    /// Limits on all ranks together.
    pub limits: Limits,
    /// The size of the whole allocation.
    pub totals: Totals,
    /// The cores that every node gives, if the job says so.
    pub tile: Option<Tile>,
    /// The other ways to meet totals or a tile that list several ranges.
    pub alternatives: Vec<(Totals, Option<Tile>)>,
    /// Whether the job gives totals or a tile and says nothing of processes.
    pub allocation_only: bool,
    /// Whether ranks share cores when the totals are below what they need. A job with `fill` never
    /// asks for that.
    pub may_crowd: bool,
    /// The GPUs that the job has on each node, or 0 if it does not say.
    pub gpus_per_node: u32,
    /// How many ranks may share a GPU.
    pub processes_per_gpu: u32,
    /// The model of GPU that the job asks for.
    pub gpu_type: Option<String>,
    /// The memory that the job needs for each core.
    pub memory_per_core: Option<Bytes>,
    /// The memory that the job needs on each node.
    pub memory_per_node: Option<Bytes>,
    /// Whether the job may run on nodes of different types.
    pub mixed_nodes: MixedNodes,
    /// The order of the ranks over the nodes.
    pub distribution: Distribution,
    /// The queue that the job names, or several with commas between them.
    pub queue: Option<String>,
    /// The features that every host must have.
    pub features: Vec<String>,
    /// The only hosts that the job may use, if it names any.
    pub hosts: Option<HostList>,
    /// The other conditions that every host must meet.
    pub constraints: Vec<HostConstraint>,
    /// Whether the job wants no other job on its nodes.
    pub exclusive: bool,
    /// Two keys that give a rank's width in different units, and so cannot both hold.
    pub contradiction: Option<[KeyPath; 2]>,
}

fn min_or_one(range: Option<Range>) -> u64 {
    range.map_or(1, |range| range.min as u64)
}

/// Raises `memory` to at least one of `parts` equal shares of `total`.
fn raise_to_share(memory: &mut Option<Bytes>, total: Bytes, parts: u64) {
    let share = Bytes(total.0.div_ceil(parts));
    *memory = (*memory).max(Some(share));
}

impl Geometry {
    /// The limits on all ranks together, followed by those of each component.
    pub fn scopes(&self) -> impl Iterator<Item = &Limits> {
        std::iter::once(&self.limits)
            .chain(self.components.iter().map(|component| &component.limits))
    }

    /// The job once for each choice among the ranges of its totals and its tile.
    pub fn variants(&self) -> impl Iterator<Item = Self> {
        let first = (self.totals, self.tile);
        let choices = std::iter::once(first).chain(self.alternatives.iter().copied());
        choices.map(|(totals, tile)| Self {
            totals,
            tile,
            alternatives: Vec::new(),
            ..self.clone()
        })
    }

    /// The smallest value that any variant allows for one of the totals.
    fn min_total(&self, total: impl Fn(&Totals) -> Option<Range>) -> u64 {
        let mut min = min_or_one(total(&self.totals));
        for (totals, _) in &self.alternatives {
            min = min.min(min_or_one(total(totals)));
        }
        min
    }

    /// A lower bound on the nodes of any plan, on any cluster.
    pub fn min_nodes(&self) -> u64 {
        self.min_total(|totals| totals.nodes)
    }

    /// A lower bound on the cores of any plan, on any cluster.
    pub fn min_cores(&self) -> u64 {
        let may_share_cores = self
            .scopes()
            .any(|limits| limits.core.is_some() || limits.hwthread.is_some())
            || self.names_node_sizes()
            || self.totals.cores.is_some()
            || self.totals.hwthreads.is_some();
        let for_ranks = if may_share_cores {
            0
        } else {
            self.components
                .iter()
                .filter_map(Component::fixed_cores)
                .sum()
        };
        let for_totals = self.min_total(|totals| totals.cores);
        let for_tiles = self.min_nodes() * self.min_tile();
        for_ranks.max(for_totals).max(for_tiles)
    }

    /// A lower bound on the cores that each node gives, from the job's `tile_size`.
    pub fn min_tile(&self) -> u64 {
        let sizes = self.variants().map(|variant| match variant.tile {
            Some(tile) => tile.range.min.max(tile.step.into()) as u64,
            None => 1,
        });
        sizes.min().unwrap_or(1)
    }

    /// Divides `total_memory` equally among a fixed number of ranks, or else among the job's cores
    /// or nodes.
    pub(super) fn divide_total_memory(&mut self, total: Bytes) {
        let fixed_ranks: Option<i64> = self
            .components
            .iter()
            .map(|component| component.processes.fixed())
            .sum();
        if !self.allocation_only
            && let Some(ranks) = fixed_ranks
        {
            for component in &mut self.components {
                raise_to_share(&mut component.memory, total, ranks.max(1) as u64);
            }
        } else if self
            .totals
            .cores
            .is_some_and(|cores| cores.min == cores.max)
        {
            let cores = self.min_total(|totals| totals.cores);
            raise_to_share(&mut self.memory_per_core, total, cores);
        } else {
            let nodes = self.min_nodes();
            raise_to_share(&mut self.memory_per_node, total, nodes);
        }
    }

    /// Whether a limit or a rank's width depends on a node's size, such as `cores_per_node`.
    pub fn names_node_sizes(&self) -> bool {
        let limits = self.scopes().flat_map(Limits::all);
        let widths = self.components.iter().flat_map(Component::widths);
        limits
            .chain(widths)
            .any(|expr| expr.mentions(&|name| name != Name::Nodes))
    }

    /// Whether the job asks for any GPU.
    pub fn wants_gpus(&self) -> bool {
        self.gpus_per_node > 0 || self.components.iter().any(|component| component.gpus > 0)
    }

    /// Whether none of the job's ranks is bound to cores.
    pub fn all_float(&self) -> bool {
        self.components.iter().all(Component::floats)
    }

    /// The position of the component that takes as many processes as fit.
    pub fn filler(&self) -> Option<usize> {
        self.components
            .iter()
            .position(|component| matches!(component.processes, Count::Fill(_)))
    }
}
