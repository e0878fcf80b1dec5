//! A job's geometry worked out in numbers for one kind of node.

use serde::{Deserialize, Serialize};

use crate::expr::{Expr, Name};
use crate::job::{Component, Geometry, Limits, MAX_PROCESSES_PER_NODE};
use crate::topology::Topology;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Core,
    Hwthread,
    Floating,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PlaceLimits {
    pub node: Option<u32>,
    pub exact: bool,
    /// By level: socket, NUMA domain.
    pub domain: [Option<u32>; 2],
    pub core: Option<u32>,
    pub hwthread: Option<u32>,
}

/// The ranks of one component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Class {
    pub unit: Unit,
    /// Units a rank. 0 for a bound rank means that its expression has no use on this node.
    pub width: u32,
    pub threads: u32,
    /// How many ranks may use one unit.
    pub share: u32,
    /// Whether ranks beyond the node's CPUs float.
    pub overflows: bool,
    pub limits: PlaceLimits,
    pub gpus: u32,
    pub memory: u64,
}

impl Class {
    pub fn is_bound(&self) -> bool {
        self.unit != Unit::Floating
    }

    /// How many of its units a core of `threads` hwthreads has.
    pub fn units_in_core(&self, threads: u32) -> u32 {
        if self.unit == Unit::Hwthread {
            threads
        } else {
            1
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rules {
    pub classes: Vec<Class>,
    pub limits: PlaceLimits,
    pub gpus_per_node: u32,
    pub processes_per_gpu: u32,
}

/// An expression that comes to nothing on a node, or cannot be worked out there, lets no rank in.
fn evaluate(expr: &Expr, topology: &Topology) -> u32 {
    let value = expr
        .evaluate(&|name| topology.size(name).into())
        .unwrap_or(0);
    value.clamp(0, MAX_PROCESSES_PER_NODE.into()) as u32
}

pub fn lesser(a: Option<u32>, b: Option<u32>) -> Option<u32> {
    a.into_iter().chain(b).min()
}

impl PlaceLimits {
    fn of(limits: &Limits, topology: &Topology) -> Self {
        let value = |expr: &Option<Expr>| expr.as_ref().map(|expr| evaluate(expr, topology));
        Self {
            node: value(&limits.node),
            exact: limits.exact,
            domain: [value(&limits.socket), value(&limits.numa)],
            core: value(&limits.core),
            hwthread: value(&limits.hwthread),
        }
    }

    pub fn least(&self) -> u32 {
        if self.exact {
            self.node.unwrap_or(0)
        } else {
            0
        }
    }

    /// Whether anything but a count of cores decides how many ranks fit.
    pub fn looks_inside_nodes(&self) -> bool {
        self.domain != [None; 2] || self.core.is_some()
    }
}

impl Rules {
    /// `crowding` ranks may share a CPU where no limit speaks.
    pub fn of(geometry: &Geometry, topology: &Topology, crowding: u32) -> Self {
        let limits = PlaceLimits::of(&geometry.limits, topology);
        let class = |component| class(component, geometry, &limits, topology, crowding);
        Self {
            classes: geometry.components.iter().map(class).collect(),
            limits,
            gpus_per_node: geometry.gpus_per_node,
            processes_per_gpu: geometry.processes_per_gpu,
        }
    }

    /// How many ranks must share a CPU for `processes` of each class to fit in the totals.
    pub fn crowding(
        &self,
        geometry: &Geometry,
        topology: &Topology,
        processes: impl Iterator<Item = i64>,
    ) -> u32 {
        let threads = topology.layout().most_threads();
        let cores = geometry
            .totals
            .cores
            .filter(|range| range.is_bounded())
            .map(|range| range.max * i64::from(threads));
        let hwthreads = geometry
            .totals
            .hwthreads
            .filter(|range| range.is_bounded())
            .map(|range| range.max);
        let Some(room) = cores
            .into_iter()
            .chain(hwthreads)
            .min()
            .filter(|_| geometry.may_crowd)
        else {
            return 1;
        };
        let hwthreads_of =
            |class: &Class| i64::from(class.width * (threads / class.units_in_core(threads)));
        let needed: i64 = self
            .classes
            .iter()
            .zip(processes)
            .map(|(class, count)| hwthreads_of(class) * count)
            .sum();
        ((needed + room - 1) / room).clamp(1, MAX_PROCESSES_PER_NODE.into()) as u32
    }

    /// Whether `gpus_per_node` is dealt out among all ranks, because no component says how many it wants.
    pub fn deals_gpus(&self) -> bool {
        self.gpus_per_node > 0 && self.classes.iter().all(|class| class.gpus == 0)
    }

    /// The GPUs that the job may use on a node.
    pub fn gpus_on(&self, topology: &Topology) -> u32 {
        if self.gpus_per_node > 0 {
            self.gpus_per_node.min(topology.gpu_count())
        } else {
            topology.gpu_count()
        }
    }
}

fn class(
    component: &Component,
    geometry: &Geometry,
    top: &PlaceLimits,
    topology: &Topology,
    crowding: u32,
) -> Class {
    let limits = PlaceLimits::of(&component.limits, topology);
    let threads = evaluate(&component.threads, topology);
    let node_limit = component
        .limits
        .node
        .as_ref()
        .or(geometry.limits.node.as_ref());
    let names_hwthreads = |name| {
        matches!(
            name,
            Name::HwthreadsPerNode | Name::HwthreadsPerSocket | Name::HwthreadsPerCore
        )
    };
    let beyond_cores = node_limit.is_some_and(|limit| {
        limit.mentions(&names_hwthreads) && evaluate(limit, topology) > topology.core_count()
    });
    let (per_core, per_hwthread) = (
        lesser(top.core, limits.core),
        lesser(top.hwthread, limits.hwthread),
    );
    let by_hwthread = per_hwthread.is_some() || geometry.totals.hwthreads.is_some() || beyond_cores;
    let width = |expr: &Option<Expr>| {
        expr.as_ref()
            .map_or(threads, |expr| evaluate(expr, topology))
    };
    let (unit, width, share) = if component.floats() {
        (Unit::Floating, 0, 1)
    } else if by_hwthread || component.hwthreads.is_some() {
        (
            Unit::Hwthread,
            width(&component.hwthreads),
            per_hwthread.or(per_core).unwrap_or(crowding),
        )
    } else {
        (
            Unit::Core,
            width(&component.cores),
            per_core.unwrap_or(crowding),
        )
    };
    let usable = threads > 0 && share > 0 && per_core != Some(0);
    Class {
        unit,
        width: if usable { width } else { 0 },
        threads: threads.max(1),
        share: share.max(1),
        overflows: unit != Unit::Floating
            && node_limit.is_some_and(|limit| limit.constant().is_none()),
        limits,
        gpus: component.gpus,
        memory: component.memory.map_or(0, |memory| memory.0),
    }
}
