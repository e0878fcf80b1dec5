//! Memoized subproblems: what one node of a group can hold of a job.
//!
//! The maximum number of ranks of each class follows from division, or from a binary search over
//! packings where a limit per socket, NUMA domain or core applies. The ways to hold a given mix of
//! ranks come from `pack`, and are cached because the searches ask for the same mix many times.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::totals::PerTotal;
use crate::job::{Geometry, MAX_PROCESSES_PER_NODE, Range};
use crate::place::budget::StepBudget;
use crate::place::cost::{Cost, NODE_CORES, NODE_GPUS};
use crate::place::eligible::Group;
use crate::place::math::{last_true, min_limit, round_down, round_up};
use crate::place::node::{bound_and_floating, socket_choices};
use crate::place::pack::{PackProblem, Packing, Strategy};
use crate::place::pool::CpuCount;
use crate::place::rules::{Rules, Unit};
use crate::topology::Topology;
use crate::topology::layout::Layout;

/// One way for a node to hold some ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// How much the node can then give of each total.
    pub gives: PerTotal<Range>,
    /// The cost of one node that holds the ranks in this way.
    pub cost: Cost,
}

/// What keeps a node from holding more ranks of a class. In a tie, the first listed is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limiter {
    /// The node's cores or hwthreads.
    Cpus,
    /// The job's limit per node.
    NodeLimit,
    /// The node's memory.
    Memory,
    /// The node's GPUs.
    Gpus,
    /// The job's limit per socket, NUMA domain or core.
    PlaceLimit,
    /// The number of tasks that the scheduler allocated.
    Allocation,
    /// [`MAX_PROCESSES_PER_NODE`].
    Ceiling,
}

/// The maximum number of ranks of one class that a node holds, and the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RankLimit {
    /// How many ranks the node holds.
    pub ranks: u32,
    /// What keeps it from holding more.
    pub limiter: Limiter,
}

impl RankLimit {
    fn new(ranks: u32, limiter: Limiter) -> Self {
        Self { ranks, limiter }
    }
}

struct CachedLoads {
    loads: Rc<[Load]>,
    /// Whether the search for the loads ran to its end.
    is_complete: bool,
}

/// What one node of a group can hold of a job.
pub struct NodeCapacity<'a> {
    /// The group that the node belongs to.
    pub group: &'a Group,
    /// The job's rules on the group's node type.
    pub rules: Rules,
    geometry: &'a Geometry,
    budget: &'a StepBudget,
    /// A node gives a multiple of `step` cores within this range, which is empty if the node is of
    /// no use.
    pub cores: Range,
    /// The number that the node's cores must be a multiple of.
    pub step: i64,
    /// The maximum number of ranks of each class, if the class were alone on the node.
    pub max_alone: Vec<RankLimit>,
    /// The loads for each mix of ranks that has been asked about.
    cache: RefCell<HashMap<Vec<u32>, CachedLoads>>,
}

fn capped(count: u64) -> u32 {
    count.min(MAX_PROCESSES_PER_NODE.into()) as u32
}

/// Returns how many ranks get `width` different units out of `units`, when `share` ranks may have
/// the same unit.
fn ranks_that_fit(units: i64, width: u32, share: u32) -> u32 {
    let width = u64::from(width);
    if width == 0 || width > units as u64 {
        return 0;
    }
    capped(units as u64 * u64::from(share) / width)
}

/// Returns the maximum number of cores that a node of the group can give to the job.
fn max_cores(geometry: &Geometry, group: &Group) -> i64 {
    let lacks_memory = group
        .memory
        .is_some_and(|memory| Some(memory) < geometry.memory_per_node);
    if lacks_memory || group.gpus < geometry.gpus_per_node {
        return 0;
    }
    let mut cores = i64::from(group.cores);
    if let Some(tile) = geometry.tile {
        cores = cores.min(tile.range.max);
    }
    if let Some(total) = geometry.totals.cores {
        cores = cores.min(total.max);
    }
    if let Some(total) = geometry.totals.hwthreads {
        cores = cores.min(total.max);
    }
    if let Some(total) = geometry.totals.sockets {
        let layout = group.node_type.usable.layout();
        cores = cores.min(layout.cores_in_sockets(total.max.min(64) as u32).into());
    }
    if let Some(memory) = group.memory
        && let Some(per_core) = geometry.memory_per_core
    {
        cores = cores.min((memory.0 / per_core.0).min(1 << 32) as i64);
    }
    cores
}

impl<'a> NodeCapacity<'a> {
    /// Works out the capacity of a node on which `crowding` ranks may share a CPU.
    pub fn new(
        geometry: &'a Geometry,
        group: &'a Group,
        crowding: u32,
        budget: &'a StepBudget,
    ) -> Self {
        let step = geometry.tile.map_or(1, |tile| tile.step.into());
        let cores = Range {
            min: round_up(geometry.tile.map_or(1, |tile| tile.range.min), step),
            max: round_down(max_cores(geometry, group), step),
        };
        let mut node = Self {
            group,
            rules: Rules::of(geometry, &group.node_type.usable, crowding),
            geometry,
            budget,
            cores,
            step,
            max_alone: Vec::new(),
            cache: RefCell::default(),
        };
        node.max_alone = (0..geometry.components.len())
            .map(|class| node.rank_limit(class))
            .collect();
        node
    }

    /// Returns the part of the node that jobs may use.
    pub fn usable(&self) -> &'a Topology {
        &self.group.node_type.usable
    }

    /// Returns the layout of the part of the node that jobs may use.
    pub fn layout(&self) -> &'a Layout {
        self.usable().layout()
    }

    /// Returns how many GPUs the job may use on the node.
    pub fn gpus(&self) -> u32 {
        self.rules.gpus_on(self.usable()).min(self.group.gpus)
    }

    /// Returns the maximum number of hwthreads that the node can give.
    pub fn hwthreads(&self) -> i64 {
        let in_cores = self
            .layout()
            .hwthreads_in_cores(self.cores.max as u32)
            .into();
        match self.geometry.totals.hwthreads {
            Some(total) => total.max.min(in_cores),
            None => in_cores,
        }
    }

    /// Returns the cost of taking the node at all, which is its GPUs and cores.
    pub fn size(&self) -> Cost {
        let mut cost = Cost::ZERO;
        cost.0[NODE_GPUS] = self.group.node_type.topology.gpu_count().into();
        cost.0[NODE_CORES] = self.group.node_type.topology.core_count().into();
        cost
    }

    /// Returns whether floating ranks get a core each. They do unless a total or their own limit
    /// says how many cores there are to share.
    pub fn gives_core_per_rank(&self) -> bool {
        let is_filling =
            !self.geometry.may_crowd && self.geometry.scopes().all(|limits| limits.node.is_none());
        self.geometry.all_float() && (!self.geometry.totals.any() || is_filling)
    }

    /// Returns the fewest GPUs that a rank of the class takes.
    pub fn gpus_per_rank(&self, class: usize) -> u32 {
        if self.rules.splits_node_gpus() {
            1
        } else {
            self.rules.classes[class].gpus
        }
    }

    /// Returns an upper bound on the node's ranks, over all classes.
    pub fn max_ranks(&self) -> u32 {
        let sum: u32 = self.max_alone.iter().map(|limit| limit.ranks).sum();
        let limit = min_limit(self.rules.limits.node, self.group.ranks).unwrap_or(u32::MAX);
        sum.min(MAX_PROCESSES_PER_NODE).min(limit)
    }

    /// Returns how many ranks the node must hold, over all classes.
    pub fn min_ranks(&self) -> u32 {
        let sum: u32 = self
            .rules
            .classes
            .iter()
            .map(|class| class.limits.min_per_node())
            .sum();
        sum.max(self.rules.limits.min_per_node())
    }

    /// Returns whether the node can give the cores and hold the ranks that each node must.
    pub fn is_usable(&self, may_be_empty: bool) -> bool {
        if self.cores.min > self.cores.max || self.max_ranks() < self.min_ranks() {
            return false;
        }
        if !may_be_empty && self.max_ranks() == 0 {
            return false;
        }
        let mut classes = self.rules.classes.iter().zip(&self.max_alone);
        classes.all(|(class, max)| max.ranks >= class.limits.min_per_node())
    }

    /// Returns how many ranks of a class can be bound if they have the whole node.
    pub fn bound_in_full_node(&self, class: usize) -> u32 {
        let class = &self.rules.classes[class];
        let units = if class.unit == Unit::Core {
            self.usable().core_count()
        } else {
            self.usable().hwthreads()
        };
        ranks_that_fit(units.into(), class.width, class.share)
    }

    /// Returns the maximum number of ranks of a class that the node holds if the class is alone on
    /// it.
    fn rank_limit(&self, index: usize) -> RankLimit {
        let class = &self.rules.classes[index];
        if self.cores.min > self.cores.max {
            return RankLimit::new(0, Limiter::Cpus);
        }
        let unbound = self.rank_limit_without_binding(index);
        let units = match class.unit {
            Unit::Floating => return unbound,
            Unit::Core => self.cores.max,
            Unit::Hwthread => self.hwthreads(),
        };
        let mut by_cpus = RankLimit::new(
            ranks_that_fit(units, class.width, class.share),
            Limiter::Cpus,
        );
        if self.rules.limits.looks_inside_nodes() || class.limits.looks_inside_nodes() {
            let max = i64::from(by_cpus.ranks.min(unbound.ranks));
            let packed = last_true(0, max, |count| {
                self.pack_alone(index, count as u32, true).is_some()
            });
            if packed < max {
                by_cpus = RankLimit::new(packed as u32, Limiter::PlaceLimit);
            }
        }
        let fills_node = by_cpus.ranks > 0 && by_cpus.ranks == self.bound_in_full_node(index);
        if class.overflows && fills_node {
            unbound
        } else {
            by_cpus.min(unbound)
        }
    }

    /// Returns the tightest of the limits that hold whether or not the ranks are bound to CPUs.
    fn rank_limit_without_binding(&self, index: usize) -> RankLimit {
        let class = &self.rules.classes[index];
        let mut tightest = None;
        let mut tighten = |ranks: u32, limiter: Limiter| {
            tightest = min_limit(tightest, Some(RankLimit::new(ranks, limiter)));
        };
        if let Some(limit) = min_limit(self.rules.limits.node, class.limits.node) {
            tighten(limit, Limiter::NodeLimit);
        }
        if let Some(memory) = self.group.memory
            && let Some(ranks) = memory.0.checked_div(class.memory)
        {
            tighten(capped(ranks), Limiter::Memory);
        }
        let gpus = self.gpus_per_rank(index);
        if gpus > 0 {
            let ranks = ranks_that_fit(self.gpus().into(), gpus, self.rules.processes_per_gpu);
            tighten(ranks, Limiter::Gpus);
        }
        if let Some(ranks) = self.group.ranks {
            tighten(ranks, Limiter::Allocation);
        }
        if self.gives_core_per_rank() {
            tighten(self.cores.max as u32, Limiter::Cpus);
        }
        tightest.unwrap_or(RankLimit::new(MAX_PROCESSES_PER_NODE, Limiter::Ceiling))
    }

    /// Returns the maximum number of CPUs that a packing may use.
    fn max_cpus(&self) -> CpuCount {
        let hwthreads = if self.geometry.totals.hwthreads.is_some() {
            self.hwthreads() as u32
        } else {
            u32::MAX
        };
        CpuCount {
            cores: self.cores.max as u32,
            hwthreads,
        }
    }

    /// Returns the maximum number of sockets that the node may give, if the job has a total of
    /// them.
    fn max_sockets(&self) -> Option<u32> {
        let total = self.geometry.totals.sockets?;
        Some(total.max.min(self.usable().sockets().into()) as u32)
    }

    fn pack(
        &self,
        ranks: &[u32],
        open: &[u32],
        max_cpus: CpuCount,
        accepts_any: bool,
    ) -> Option<Packing> {
        let (bound, floating) = bound_and_floating(&self.rules, self.usable(), ranks);
        let problem = PackProblem {
            layout: self.layout(),
            rules: &self.rules,
            bound: &bound,
            floating: &floating,
            open,
            max_cpus,
            strategy: Strategy::Compact,
            accepts_any,
        };
        problem.solve(self.budget)
    }

    /// Packs one class by itself, on as many sockets as the job allows. The packing is the
    /// cheapest, unless `accepts_any` is set.
    pub fn pack_alone(&self, class: usize, count: u32, accepts_any: bool) -> Option<Packing> {
        let mut ranks = vec![0; self.rules.classes.len()];
        ranks[class] = count;
        socket_choices(self.layout(), self.max_sockets())
            .iter()
            .filter_map(|open| self.pack(&ranks, open, self.max_cpus(), accepts_any))
            .min_by_key(|packing| packing.cost)
    }

    /// Returns every way worth trying to hold these ranks, the cheapest first.
    pub fn loads(&self, ranks: &[u32]) -> Rc<[Load]> {
        if let Some(cached) = self.cache.borrow().get(ranks) {
            if !cached.is_complete {
                self.budget.record_cutoff();
            }
            return Rc::clone(&cached.loads);
        }
        let cutoffs = self.budget.cutoffs();
        let mut loads = if self.admits(ranks) {
            self.find_loads(ranks)
        } else {
            Vec::new()
        };
        loads.sort_by_key(|load| load.cost);
        let loads: Rc<[Load]> = loads.into();
        let cached = CachedLoads {
            loads: Rc::clone(&loads),
            is_complete: self.budget.cutoffs() == cutoffs,
        };
        self.cache.borrow_mut().insert(ranks.to_vec(), cached);
        loads
    }

    /// Returns whether these ranks pass the checks that need no packing: counts, memory and GPUs.
    fn admits(&self, ranks: &[u32]) -> bool {
        let mut memory: u128 = 0;
        let mut gpus: u64 = 0;
        for (index, (class, &count)) in self.rules.classes.iter().zip(ranks).enumerate() {
            if count < class.limits.min_per_node() || count > self.max_alone[index].ranks {
                return false;
            }
            memory += u128::from(class.memory) * u128::from(count);
            gpus += u64::from(self.gpus_per_rank(index) * count);
        }
        (self.min_ranks()..=self.max_ranks()).contains(&ranks.iter().sum())
            && self
                .group
                .memory
                .is_none_or(|available| memory <= available.0.into())
            && gpus <= u64::from(self.gpus()) * u64::from(self.rules.processes_per_gpu)
    }

    fn find_loads(&self, ranks: &[u32]) -> Vec<Load> {
        let socket_counts: Vec<Option<u32>> = match self.max_sockets() {
            Some(max) => (1..=max).map(Some).collect(),
            None => vec![None],
        };
        let mut loads = Vec::new();
        for sockets in socket_counts {
            for open in socket_choices(self.layout(), sockets) {
                self.find_loads_on(ranks, sockets, &open, &mut loads);
            }
        }
        loads
    }

    /// Adds the loads that use only the `open` cores of each cell.
    fn find_loads_on(
        &self,
        ranks: &[u32],
        sockets: Option<u32>,
        open: &[u32],
        loads: &mut Vec<Load>,
    ) {
        let totals = &self.geometry.totals;
        let open_cores: u32 = open.iter().sum();
        let max = round_down(self.cores.max.min(open_cores.into()), self.step);
        let mut max_cpus = CpuCount {
            cores: max as u32,
            ..self.max_cpus()
        };
        while let Some(packing) = self.pack(ranks, open, max_cpus, false) {
            let used = if self.gives_core_per_rank() {
                ranks.iter().sum()
            } else {
                packing.used.cores
            };
            let needed = used.max(sockets.unwrap_or(0));
            let min = round_up(self.cores.min.max(needed.into()), self.step);
            self.add_loads(Range { min, max }, sockets, &packing, loads);

            // Ranks that share CPUs may fit in fewer at a higher cost, which matters under a total.
            if totals.hwthreads.is_some_and(Range::is_bounded)
                && self.can_shrink_hwthreads(ranks, &packing)
            {
                max_cpus.hwthreads = packing.used.hwthreads - 1;
            } else if totals.cores.is_some_and(Range::is_bounded)
                && min - self.step < packing.used.cores.into()
            {
                max_cpus.cores = (min - self.step) as u32;
            } else {
                break;
            }
        }
    }

    /// Returns whether the ranks might fit in fewer hwthreads than the packing uses.
    fn can_shrink_hwthreads(&self, ranks: &[u32], packing: &Packing) -> bool {
        let used = packing.used.hwthreads;
        let mut needed: u64 = 0;
        for (class, &count) in self.rules.classes.iter().zip(ranks) {
            if count > 0 && used <= class.width {
                return false;
            }
            needed += u64::from(class.width) * u64::from(count) / u64::from(class.share);
        }
        u64::from(used) > needed.max(1)
    }

    /// Adds the loads in which the node has this packing and gives a number of cores within
    /// `cores`.
    fn add_loads(
        &self,
        cores: Range,
        sockets: Option<u32>,
        packing: &Packing,
        loads: &mut Vec<Load>,
    ) {
        // The hwthreads that a node can give follow from its cores, so when the job asks for both,
        // each count of cores is a load of its own.
        let totals = &self.geometry.totals;
        if totals.hwthreads.is_some() && (totals.cores.is_some() || self.step > 1) {
            for count in (cores.min..=cores.max).step_by(self.step as usize) {
                self.add_load(Range::exactly(count), sockets, packing, loads);
            }
        } else {
            self.add_load(cores, sockets, packing, loads);
        }
    }

    fn add_load(
        &self,
        cores: Range,
        sockets: Option<u32>,
        packing: &Packing,
        loads: &mut Vec<Load>,
    ) {
        let hwthreads = Range {
            min: cores.min.max(packing.used.hwthreads.into()),
            max: self.layout().hwthreads_in_cores(cores.max as u32).into(),
        };
        let sockets = Range::exactly(sockets.unwrap_or(0).into());
        let load = Load {
            gives: PerTotal {
                cores,
                sockets,
                hwthreads,
            },
            cost: packing.cost,
        };
        if cores.min <= cores.max && !loads.contains(&load) {
            loads.push(load);
        }
    }
}
