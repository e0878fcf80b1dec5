//! Simulates the scheduler: finds one allocation that a request permits on the idle cluster, or says why there is none.
//!
//! The parts of the request are allocated one after another. For each, `eligible` drops the nodes that it may not
//! get, `capacity` works out how much of it fits on each of the others, and this module chooses among them.

mod capacity;
mod eligible;
mod fill;

use std::cmp::Reverse;

use jobtile_core::cluster::{Cluster, NodeGroup};
use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::hostlist::HostList;
use jobtile_core::place::Allocation;
use jobtile_core::units::Bytes;
use jobtile_core::words::count;
use jobtile_schedulers::directives::header::{CountRange, Header, Part, Spread, value};
use jobtile_schedulers::traits::ScriptReader;

use self::capacity::HostCapacity;
use self::fill::fill_after_one_each;
pub use self::fill::fill_evenly;

const MAX_NOTES: usize = 6;

/// Equal hosts of an allocation, and what the job holds on each of them.
#[derive(Clone, Debug)]
pub struct AllocatedHosts {
    /// The hosts and their hardware.
    pub nodes: NodeGroup,
    /// The position of the request's part that they are allocated to.
    pub part: usize,
    /// The slots per host, as a launcher is told them.
    pub slots: u64,
    /// The CPUs per host, as the scheduler counts them.
    pub cpus: u64,
    /// How many of the scheduler's CPUs make one core.
    pub cpus_per_core: u64,
    /// The GPUs per host.
    pub gpus: u64,
}

impl AllocatedHosts {
    /// Returns the cores per host.
    pub fn cores(&self) -> u64 {
        self.cpus.div_ceil(self.cpus_per_core)
    }
}

/// A request and the cluster on which to find an allocation for it.
#[derive(Clone, Copy)]
pub struct Allocator<'a> {
    /// What the script asks for.
    pub header: &'a Header,
    /// The scheduler that the script is written for.
    pub script_reader: &'a dyn ScriptReader,
    /// The cluster, which is taken to be idle.
    pub cluster: &'a Cluster,
    /// The hosts and cores to use, if the user has named them.
    pub allocation: Option<&'a Allocation>,
    /// The number of hosts that the launch line counts on, where the request leaves it open.
    pub expected_nodes: Option<u64>,
}

impl Allocator<'_> {
    /// Returns an allocation, on `expected_nodes` hosts if there is such a one.
    ///
    /// A refusal is only a warning if the parts might be granted on hosts that they share.
    pub fn allocation(&self) -> Result<Vec<AllocatedHosts>, Diagnostic> {
        let allocation = self.allocate_parts();
        if allocation.is_err() && self.expected_nodes.is_some() {
            let on_any_number = Self {
                expected_nodes: None,
                ..*self
            };
            return on_any_number.allocate_parts();
        }
        allocation
    }

    /// Returns the memory of each of these hosts: the consumable that the script names, or else the physical memory.
    pub fn memory_of(&self, nodes: &NodeGroup) -> Option<Bytes> {
        if let Some(name) = &self.header.memory_resource
            && let Some(amount) = nodes.consumables.get(name)
        {
            return Some(*amount);
        }
        nodes.node_type.memory
    }

    fn queue(&self) -> Option<&str> {
        match &self.header.queue {
            Some(queue) => Some(&queue.value),
            None => self.cluster.default_queue.as_deref(),
        }
    }

    /// Gives each part hosts that no other part has.
    fn allocate_parts(&self) -> Result<Vec<AllocatedHosts>, Diagnostic> {
        let mut allocation = Vec::new();
        let mut taken = HostList::default();
        for (position, part) in self.header.parts.iter().enumerate() {
            let of_part = match self.allocate_part(position, &taken) {
                Ok(of_part) => of_part,
                Err(mut refusal) => {
                    let might_share_hosts = part.nodes.is_none()
                        && self.allocate_part(position, &HostList::default()).is_ok();
                    refusal.severity = if might_share_hosts {
                        Severity::Warning
                    } else {
                        Severity::Error
                    };
                    return Err(refusal);
                }
            };
            for allocated in of_part {
                taken.extend(&allocated.nodes.hosts);
                allocation.push(allocated);
            }
        }
        Ok(allocation)
    }

    fn allocate_part(
        &self,
        position: usize,
        taken: &HostList,
    ) -> Result<Vec<AllocatedHosts>, Diagnostic> {
        let part = &self.header.parts[position];
        let mut capacities = self.capacities(
            position,
            taken,
            self.script_reader.capabilities().counts_hwthreads,
        )?;
        if let Some(allocation) = self.choose(part, &mut capacities) {
            return Ok(allocation);
        }
        // A site may count hwthreads where its scheduler usually counts cores.
        let mut offers_by_hwthread = self.capacities(position, taken, true)?;
        self.choose(part, &mut offers_by_hwthread)
            .ok_or_else(|| self.too_large(part, &capacities))
    }

    /// Chooses hosts for the part. If there are none, `capacities` is left with the required and then the largest first.
    fn choose(&self, part: &Part, capacities: &mut [HostCapacity]) -> Option<Vec<AllocatedHosts>> {
        let is_free_to_choose =
            part.spread != Spread::Even && !capacities.iter().any(|capacity| capacity.is_required);
        let preferred = if is_free_to_choose {
            self.best_of_one_kind(part, capacities)
        } else if self.allocation.is_some() {
            self.take_in_order(part, capacities)
        } else {
            None
        };
        if preferred.is_some() {
            return preferred;
        }
        capacities.sort_by_key(|capacity| {
            // The required hosts keep their order.
            let size = if capacity.is_required {
                0
            } else {
                capacity.max_pieces
            };
            (!capacity.is_required, Reverse(size))
        });
        self.take_in_order(part, capacities)
    }

    /// Of the offers that hold the part alone, takes the one that needs the fewest hosts and then wastes no GPUs.
    fn best_of_one_kind(
        &self,
        part: &Part,
        capacities: &[HostCapacity],
    ) -> Option<Vec<AllocatedHosts>> {
        let candidates = capacities
            .iter()
            .filter_map(|capacity| self.take_in_order(part, std::slice::from_ref(capacity)));
        candidates.min_by_key(|allocation| {
            let hosts: u64 = allocation
                .iter()
                .map(|allocated| allocated.nodes.hosts.len())
                .sum();
            let wastes_gpus =
                part.gpus.is_none() && allocation[0].nodes.node_type.usable.gpu_count() > 0;
            (hosts, wastes_gpus)
        })
    }

    /// Takes hosts in order until they hold the part.
    fn take_in_order(
        &self,
        part: &Part,
        capacities: &[HostCapacity],
    ) -> Option<Vec<AllocatedHosts>> {
        let chosen = self.hosts_per_group(part, capacities)?;
        let mut max_pieces = Vec::new();
        for &(capacity, hosts) in &chosen {
            max_pieces.extend(std::iter::repeat_n(capacity.max_pieces, hosts));
        }
        let pieces_per_host = if part.spread == Spread::Even || self.expected_nodes.is_some() {
            fill_evenly(part.pieces(), &max_pieces)
        } else {
            fill_after_one_each(part.pieces(), &max_pieces)
        };

        let mut allocation = Vec::new();
        let mut first_host = 0;
        for (capacity, host_count) in chosen {
            let of_group = &pieces_per_host[first_host..first_host + host_count];
            let mut skipped = 0;
            for equal_hosts in of_group.chunk_by(PartialEq::eq) {
                let length = equal_hosts.len() as u64;
                let hosts = capacity.allocated.nodes.hosts.slice(skipped, length);
                allocation.push(self.holding(part, &capacity.allocated, hosts, equal_hosts[0]));
                skipped += length;
            }
            first_host += host_count;
        }
        Some(allocation)
    }

    /// Returns how many hosts to take from each offer, or `None` if the offers do not hold the part.
    fn hosts_per_group<'o>(
        &self,
        part: &Part,
        capacities: &'o [HostCapacity],
    ) -> Option<Vec<(&'o HostCapacity, usize)>> {
        let CountRange {
            min: min_nodes,
            max: max_nodes,
        } = match part.exact_nodes().or(self.expected_nodes) {
            Some(nodes) => CountRange::exactly(nodes),
            None => value(&part.nodes).unwrap_or(CountRange {
                min: 1,
                max: u64::MAX,
            }),
        };
        let pieces = part.pieces();
        let mut chosen = Vec::new();
        let mut nodes = 0;
        let mut room = 0;
        for capacity in capacities {
            if capacity.max_pieces == 0 {
                continue;
            }
            let wants_every_host = part.spread == Spread::Even
                || (capacity.is_required && self.header.parts.len() == 1);
            let wanted = if wants_every_host {
                pieces
            } else {
                let to_hold_pieces = pieces.saturating_sub(room).div_ceil(capacity.max_pieces);
                to_hold_pieces.max(min_nodes.saturating_sub(nodes))
            };
            let allowed = max_nodes.min(pieces) - nodes;
            let hosts = wanted
                .min(capacity.allocated.nodes.hosts.len())
                .min(allowed);
            chosen.push((capacity, hosts as usize));
            nodes += hosts;
            room += hosts * capacity.max_pieces;
        }
        if room < pieces || nodes < min_nodes.min(pieces) {
            return None;
        }
        Some(chosen)
    }

    /// Returns what the job holds on `hosts` with so many `pieces` on each, out of what is `offered` there.
    fn holding(
        &self,
        part: &Part,
        offered: &AllocatedHosts,
        hosts: HostList,
        pieces: u64,
    ) -> AllocatedHosts {
        let is_exclusive = self.header.exclusive.is_some();
        let mut cpus = if is_exclusive {
            offered.cpus
        } else {
            pieces * part.cpus_per_piece()
        };
        // Slurm gives whole cores.
        if self.script_reader.capabilities().confines {
            cpus = cpus.next_multiple_of(offered.cpus_per_core);
        }
        let slots = if part.states_slots() || !is_exclusive {
            pieces * part.slots_per_piece()
        } else {
            cpus / part.cpus_per_slot()
        };
        AllocatedHosts {
            nodes: NodeGroup {
                hosts,
                ..offered.nodes.clone()
            },
            slots,
            cpus,
            gpus: part.amount_per_node(&part.gpus, pieces),
            ..*offered
        }
    }

    /// Makes the error for a part that the offers do not hold.
    fn too_large(&self, part: &Part, capacities: &[HostCapacity]) -> Diagnostic {
        let opening = if self.allocation.is_some() {
            "--allocation does not hold"
        } else {
            "the cluster can never grant"
        };
        let mut message = format!("{opening} {}", count(part.slots(), "slot"));
        if part.cpus_per_slot() > 1 {
            message += &format!(" of {} CPUs", part.cpus_per_slot());
        }
        if let Some(nodes) = part.exact_nodes() {
            message += &format!(" on {}", count(nodes, "node"));
        }
        let mut error = Diagnostic::error(message)
            .at(part.spans())
            .at(part.memory.as_ref().map(|memory| memory.span.clone()))
            .at(part.gpus.as_ref().map(|gpus| gpus.span.clone()));
        for capacity in capacities.iter().take(MAX_NOTES) {
            error = error.note(format!(
                "{}: room for {} on each, with {}",
                capacity.allocated.nodes.hosts,
                capacity.max_pieces * part.slots_per_piece(),
                self.limiting_resource(part, capacity)
            ));
        }
        error.hint("ask for less on each node, or for fewer nodes")
    }
}
