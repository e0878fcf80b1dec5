//! The constraints of the placement problem: a job's geometry worked out in numbers for one type
//! of node.
//!
//! A job may state its widths and limits as expressions, such as `cores_per_socket`. They are
//! evaluated here, so that the searches see only integers.

use serde::{Deserialize, Serialize};

use super::math::min_limit;
use crate::expr::{Expr, Name};
use crate::job::{Component, Geometry, Limits, MAX_PROCESSES_PER_NODE};
use crate::topology::Topology;

/// What a rank is bound to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    /// The rank is bound to cores.
    Core,
    /// The rank is bound to hwthreads.
    Hwthread,
    /// The rank may run on any of the job's CPUs on its node.
    Floating,
}

/// Upper limits on the ranks in one place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PlaceLimits {
    /// The maximum number of ranks on a node.
    pub node: Option<u32>,
    /// Whether `node` is the exact number too.
    pub exact: bool,
    /// The maximum number of ranks that touch a socket, and then a NUMA domain.
    pub domain: [Option<u32>; 2],
    /// The maximum number of ranks on a core.
    pub core: Option<u32>,
    /// The maximum number of ranks on a hwthread.
    pub hwthread: Option<u32>,
}

/// What each rank of one component needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Class {
    /// What a rank is bound to.
    pub unit: Unit,
    /// The units per rank. For a bound rank, 0 means that its expression has no use on this node.
    pub width: u32,
    /// The threads per rank.
    pub threads: u32,
    /// How many ranks may use one unit.
    pub share: u32,
    /// Whether ranks beyond the node's CPUs float.
    pub overflows: bool,
    /// The limits on the ranks of this class alone.
    pub limits: PlaceLimits,
    /// The GPUs per rank.
    pub gpus: u32,
    /// The bytes of memory per rank.
    pub memory: u64,
}

/// What a job needs on one node type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rules {
    /// There is a class for each component, in the same order.
    pub classes: Vec<Class>,
    /// The limits on the ranks of all classes together.
    pub limits: PlaceLimits,
    /// The GPUs that the job asks for on each node, or 0 if it does not say.
    pub gpus_per_node: u32,
    /// How many ranks may use one GPU.
    pub processes_per_gpu: u32,
}

/// An expression that comes to nothing on a node, or cannot be worked out there, lets no rank in.
fn evaluate(expr: &Expr, topology: &Topology) -> u32 {
    let value = expr
        .evaluate(&|name| topology.size(name).into())
        .unwrap_or(0);
    value.clamp(0, MAX_PROCESSES_PER_NODE.into()) as u32
}

fn evaluate_optional(expr: &Option<Expr>, topology: &Topology) -> Option<u32> {
    expr.as_ref().map(|expr| evaluate(expr, topology))
}

fn counts_hwthreads(name: Name) -> bool {
    matches!(
        name,
        Name::HwthreadsPerNode | Name::HwthreadsPerSocket | Name::HwthreadsPerCore
    )
}

impl PlaceLimits {
    fn of(limits: &Limits, topology: &Topology) -> Self {
        Self {
            node: evaluate_optional(&limits.node, topology),
            exact: limits.exact,
            domain: [
                evaluate_optional(&limits.socket, topology),
                evaluate_optional(&limits.numa, topology),
            ],
            core: evaluate_optional(&limits.core, topology),
            hwthread: evaluate_optional(&limits.hwthread, topology),
        }
    }

    /// Returns how many ranks each node must have.
    pub fn min_per_node(&self) -> u32 {
        if self.exact {
            self.node.unwrap_or(0)
        } else {
            0
        }
    }

    /// Returns whether anything but a count of cores decides how many ranks fit.
    pub fn looks_inside_nodes(&self) -> bool {
        self.domain != [None; 2] || self.core.is_some()
    }
}

impl Class {
    fn of(
        component: &Component,
        geometry: &Geometry,
        job_limits: &PlaceLimits,
        topology: &Topology,
        crowding: u32,
    ) -> Self {
        let limits = PlaceLimits::of(&component.limits, topology);
        let threads = evaluate(&component.threads, topology);
        let node_limit = component
            .limits
            .node
            .as_ref()
            .or(geometry.limits.node.as_ref());
        let per_core = min_limit(job_limits.core, limits.core);
        let per_hwthread = min_limit(job_limits.hwthread, limits.hwthread);
        let exceeds_cores = node_limit.is_some_and(|limit| {
            limit.mentions(&counts_hwthreads) && evaluate(limit, topology) > topology.core_count()
        });

        let unit = if component.floats() {
            Unit::Floating
        } else if component.hwthreads.is_some()
            || per_hwthread.is_some()
            || geometry.totals.hwthreads.is_some()
            || exceeds_cores
        {
            Unit::Hwthread
        } else {
            Unit::Core
        };
        let width = match unit {
            Unit::Floating => 0,
            Unit::Hwthread => evaluate_optional(&component.hwthreads, topology).unwrap_or(threads),
            Unit::Core => evaluate_optional(&component.cores, topology).unwrap_or(threads),
        };
        let share = match unit {
            Unit::Floating => 1,
            Unit::Hwthread => per_hwthread.or(per_core).unwrap_or(crowding),
            Unit::Core => per_core.unwrap_or(crowding),
        };
        let is_usable = threads > 0 && share > 0 && per_core != Some(0);
        Self {
            unit,
            width: if is_usable { width } else { 0 },
            threads: threads.max(1),
            share: share.max(1),
            overflows: unit != Unit::Floating
                && node_limit.is_some_and(|limit| limit.constant().is_none()),
            limits,
            gpus: component.gpus,
            memory: component.memory.map_or(0, |memory| memory.0),
        }
    }

    /// Returns whether the ranks are bound to CPUs of their own, rather than floating.
    pub fn is_bound(&self) -> bool {
        self.unit != Unit::Floating
    }

    /// Returns how many of the class's units a core of `threads` hwthreads has.
    pub fn units_in_core(&self, threads: u32) -> u32 {
        if self.unit == Unit::Hwthread {
            threads
        } else {
            1
        }
    }

    /// Returns how many hwthreads a rank covers on cores of `threads` hwthreads.
    pub(super) fn width_in_hwthreads(&self, threads: u32) -> u32 {
        self.width * (threads / self.units_in_core(threads))
    }
}

impl Rules {
    /// Works out the rules for a topology. Where no limit is set, `crowding` ranks may share a CPU.
    pub fn of(geometry: &Geometry, topology: &Topology, crowding: u32) -> Self {
        let limits = PlaceLimits::of(&geometry.limits, topology);
        let classes = geometry
            .components
            .iter()
            .map(|component| Class::of(component, geometry, &limits, topology, crowding));
        Self {
            classes: classes.collect(),
            limits,
            gpus_per_node: geometry.gpus_per_node,
            processes_per_gpu: geometry.processes_per_gpu,
        }
    }

    /// Returns how many ranks must share a CPU for `processes` of each class to fit in the totals.
    pub fn crowding(
        &self,
        geometry: &Geometry,
        topology: &Topology,
        processes: impl Iterator<Item = i64>,
    ) -> u32 {
        if !geometry.may_crowd {
            return 1;
        }
        let threads = topology.layout().max_threads();
        let cores = geometry.totals.cores.filter(|range| range.is_bounded());
        let hwthreads = geometry.totals.hwthreads.filter(|range| range.is_bounded());
        let by_cores = cores.map(|range| range.max * i64::from(threads));
        let by_hwthreads = hwthreads.map(|range| range.max);
        let Some(available) = min_limit(by_cores, by_hwthreads) else {
            return 1;
        };
        let mut needed = 0;
        for (class, count) in self.classes.iter().zip(processes) {
            needed += i64::from(class.width_in_hwthreads(threads)) * count;
        }
        ((needed + available - 1) / available).clamp(1, MAX_PROCESSES_PER_NODE.into()) as u32
    }

    /// Returns whether `gpus_per_node` is split among all ranks, because no component says how many
    /// GPUs it wants.
    pub fn splits_node_gpus(&self) -> bool {
        self.gpus_per_node > 0 && self.classes.iter().all(|class| class.gpus == 0)
    }

    /// Returns how many GPUs the job may use on a node.
    pub fn gpus_on(&self, topology: &Topology) -> u32 {
        if self.gpus_per_node > 0 {
            self.gpus_per_node.min(topology.gpu_count())
        } else {
            topology.gpu_count()
        }
    }
}
