//! The keys that decide where ranks land: the application's (components, limits) and the allotment's (totals, tile).

use super::{Demand, KeyPath};
use crate::expr::{Expr, Name};
use crate::hostlist::HostList;
use crate::units::Bytes;

pub const MAX_PROCESSES: u32 = 100_000_000;
pub const MAX_PROCESSES_PER_NODE: u32 = 65_536;
pub const MAX_COMPONENTS: usize = 32;
pub const MAX_ALTERNATIVES: usize = 256;
pub const MAX_TOTAL: u32 = 2_000_000_000;

/// Stands for "no upper end" in sums that must not overflow.
pub const UNBOUNDED: i64 = 1 << 40;

/// An inclusive range of counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    pub min: i64,
    pub max: i64,
}

impl Range {
    pub const ANY: Self = Self {
        min: 0,
        max: UNBOUNDED,
    };

    pub fn exactly(count: i64) -> Self {
        Self {
            min: count,
            max: count,
        }
    }

    pub fn is_bounded(self) -> bool {
        self.max < UNBOUNDED
    }

    pub fn contains(self, count: i64) -> bool {
        (self.min..=self.max).contains(&count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    /// `base + per_node * nodes`.
    Linear { base: i64, per_node: i64 },
    /// As many as fit, within the range.
    Fill(Range),
}

impl Count {
    pub const FILL: Self = Self::Fill(Range {
        min: 1,
        max: MAX_PROCESSES as i64,
    });

    pub fn exactly(base: i64) -> Self {
        Self::Linear { base, per_node: 0 }
    }

    pub fn fixed(self) -> Option<i64> {
        if let Self::Linear { base, per_node: 0 } = self {
            Some(base)
        } else {
            None
        }
    }

    pub fn on(self, nodes: i64) -> Range {
        match self {
            Self::Linear { base, per_node } => Range::exactly(base + per_node * nodes),
            Self::Fill(range) => range,
        }
    }
}

/// Upper limits on the ranks in one place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub node: Option<Expr>,
    /// Whether `node` is the exact number too.
    pub exact: bool,
    pub socket: Option<Expr>,
    pub numa: Option<Expr>,
    pub core: Option<Expr>,
    pub hwthread: Option<Expr>,
}

impl Limits {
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

#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    pub name: String,
    pub processes: Count,
    pub threads: Expr,
    /// `Number(0)` floats.
    pub cores: Option<Expr>,
    pub hwthreads: Option<Expr>,
    /// Limits on this component's own ranks.
    pub limits: Limits,
    pub gpus: u32,
    pub memory: Option<Bytes>,
}

impl Component {
    pub fn floats(&self) -> bool {
        self.cores == Some(Expr::Number(0))
    }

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub nodes: Option<Range>,
    pub sockets: Option<Range>,
    pub cores: Option<Range>,
    pub hwthreads: Option<Range>,
}

impl Totals {
    pub fn all(&self) -> impl Iterator<Item = Range> {
        [self.nodes, self.sockets, self.cores, self.hwthreads]
            .into_iter()
            .flatten()
    }

    pub fn any(&self) -> bool {
        self.all().next().is_some()
    }
}

/// The numbers of cores that a node may give: the multiples of `step` in `range`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    pub range: Range,
    pub step: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MixedNodes {
    #[default]
    Avoid,
    Allow,
    Forbid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    #[default]
    Block,
    Cyclic,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Geometry {
    pub components: Vec<Component>,
    /// Limits on all ranks together.
    pub limits: Limits,
    pub totals: Totals,
    pub tile: Option<Tile>,
    /// The other ways to meet totals or a tile that list several ranges.
    pub alternatives: Vec<(Totals, Option<Tile>)>,
    /// The job gives totals or a tile and says nothing of processes.
    pub allotment_only: bool,
    /// Whether totals below what the ranks need make them share. `fill` never asks for that.
    pub may_crowd: bool,
    pub gpus_per_node: u32,
    pub processes_per_gpu: u32,
    pub gpu_type: Option<String>,
    pub memory_per_core: Option<Bytes>,
    pub memory_per_node: Option<Bytes>,
    pub mixed_nodes: MixedNodes,
    pub distribution: Distribution,
    pub queue: Option<String>,
    pub features: Vec<String>,
    pub hosts: Option<HostList>,
    pub demands: Vec<Demand>,
    pub exclusive: bool,
    /// Two keys that say the same thing in different ways.
    pub contradiction: Option<[KeyPath; 2]>,
}

impl Geometry {
    pub fn scopes(&self) -> impl Iterator<Item = &Limits> {
        std::iter::once(&self.limits)
            .chain(self.components.iter().map(|component| &component.limits))
    }

    /// The job once for each choice among the ranges of its totals and its tile.
    pub fn variants(&self) -> impl Iterator<Item = Self> {
        let choices =
            std::iter::once((self.totals, self.tile)).chain(self.alternatives.iter().copied());
        choices.map(|(totals, tile)| Self {
            totals,
            tile,
            alternatives: Vec::new(),
            ..self.clone()
        })
    }

    fn least(&self, total: impl Fn(&Totals) -> Option<Range>) -> u64 {
        let all =
            std::iter::once(&self.totals).chain(self.alternatives.iter().map(|(totals, _)| totals));
        all.map(|totals| total(totals).map_or(1, |range| range.min as u64))
            .min()
            .unwrap_or(1)
    }

    /// No plan has fewer, on any cluster.
    pub fn least_nodes(&self) -> u64 {
        self.least(|totals| totals.nodes)
    }

    /// No plan has fewer, on any cluster.
    pub fn least_cores(&self) -> u64 {
        let of = |part: &Component| {
            let width = part
                .cores
                .as_ref()
                .unwrap_or(&part.threads)
                .constant()
                .filter(|_| part.hwthreads.is_none());
            Some(part.processes.fixed()? * width?).map(|cores| cores as u64)
        };
        let may_share = self
            .scopes()
            .any(|limits| limits.core.is_some() || limits.hwthread.is_some())
            || self.names_node_sizes()
            || self.totals.cores.is_some()
            || self.totals.hwthreads.is_some();
        let ranks = if may_share {
            0
        } else {
            self.components.iter().filter_map(of).sum()
        };
        ranks
            .max(self.least(|totals| totals.cores))
            .max(self.least_nodes() * self.least_tile())
    }

    pub fn least_tile(&self) -> u64 {
        self.variants()
            .map(|one| {
                one.tile
                    .map_or(1, |tile| tile.range.min.max(tile.step.into()) as u64)
            })
            .min()
            .unwrap_or(1)
    }

    /// Shares out memory for the whole job: equally among a fixed number of ranks, else among its cores or nodes.
    pub(super) fn share_out(&mut self, Bytes(total): Bytes) {
        let ranks: Option<i64> = self
            .components
            .iter()
            .map(|part| part.processes.fixed())
            .sum();
        let raise = |own: &mut Option<Bytes>, parts: u64| {
            *own = (*own).max(Some(Bytes(total.div_ceil(parts))))
        };
        let (cores, nodes) = (self.least(|totals| totals.cores), self.least_nodes());
        match ranks.filter(|_| !self.allotment_only) {
            Some(ranks) => self
                .components
                .iter_mut()
                .for_each(|part| raise(&mut part.memory, ranks.max(1) as u64)),
            None if self
                .totals
                .cores
                .is_some_and(|range| range.min == range.max) =>
            {
                raise(&mut self.memory_per_core, cores)
            }
            None => raise(&mut self.memory_per_node, nodes),
        }
    }

    pub fn names_node_sizes(&self) -> bool {
        let mut all = self
            .scopes()
            .flat_map(Limits::all)
            .chain(self.components.iter().flat_map(Component::widths));
        all.any(|expr| expr.mentions(&|name| name != Name::Nodes))
    }

    pub fn wants_gpus(&self) -> bool {
        self.gpus_per_node > 0 || self.components.iter().any(|component| component.gpus > 0)
    }

    pub fn all_float(&self) -> bool {
        self.components.iter().all(Component::floats)
    }

    /// The component that takes as many processes as fit.
    pub fn filler(&self) -> Option<usize> {
        self.components
            .iter()
            .position(|component| matches!(component.processes, Count::Fill(_)))
    }
}
