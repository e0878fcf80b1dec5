//! The Grid Engine requests that are sure to hold a job.
//!
//! A job asks for a number of slots, and its parallel environment spreads them without regard to ranks. Each strategy
//! here narrows the hosts, or takes them whole, until every spread that is left is one that the job can use.

use jobtile_core::cluster::{AllocationRule, Cluster, MemoryScope, NodeGroup, ParallelEnvironment};
use jobtile_core::hostlist::HostList;
use jobtile_core::request::{Memory, RequestOption, Shape};
use jobtile_core::units::{Bytes, MIB};

use super::knapsack::{self, HostGroup};
use super::resources::memory_resource;

/// Hosts are named one by one only up to this many.
const MAX_NAMED_HOSTS: u64 = 4096;

/// The best hosts to name are searched for only up to this many ranks or nodes.
const MAX_SEARCHED_UNITS: usize = 1 << 18;

/// A way to make a request sure, in the order of preference among requests that are otherwise equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strategy {
    /// One slot, with no parallel environment.
    Serial,
    /// Each rank needs one slot, so any spread will do.
    AnySpread,
    /// The parallel environment gives this many slots on every host.
    FixedRule(u32),
    /// The parallel environment keeps all slots on one host.
    OneHost,
    /// Exclusive hosts fill up whole, and each one's slots suit the job.
    WholeHosts,
    /// The named hosts have just the slots that are asked for.
    NamedHosts,
    /// Exclusive named hosts, every one of which is needed, take the slots in turn.
    RoundRobin,
}

/// A request that is sure to hold the job, before it is written as options.
#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub strategy: Strategy,
    pub need: &'a RequestOption,
    pub environment: Option<&'a ParallelEnvironment>,
    pub queue: Option<&'a str>,
    pub slots: u64,
    pub slots_per_core: u32,
    /// The hosts that the scheduler may choose from.
    pub hosts: HostList,
    /// How many of those hosts the job takes at most.
    pub hosts_taken: u64,
    pub max_slots_per_host: u64,
    pub exclusive: bool,
    pub memory_per_slot: Option<Bytes>,
    /// No other job can get a slot on its hosts.
    pub alone: bool,
}

/// Hosts that offer the same number of slots to this job.
struct Supply<'a> {
    nodes: &'a NodeGroup,
    hosts: HostList,
    slots: u32,
}

fn total_slots(supplies: &[Supply<'_>]) -> u64 {
    supplies
        .iter()
        .map(|supply| supply.hosts.len() * u64::from(supply.slots))
        .sum()
}

fn total_hosts(supplies: &[Supply<'_>]) -> u64 {
    supplies.iter().map(|supply| supply.hosts.len()).sum()
}

/// The search for candidates with one need, parallel environment and queue.
///
/// A *unit* is what must stay together on a host: a rank, or one node's share of the job.
pub struct Search<'a> {
    pub cluster: &'a Cluster,
    pub need: &'a RequestOption,
    pub environment: Option<&'a ParallelEnvironment>,
    pub queue: Option<&'a str>,
    /// Only hosts that count this many slots for a core are considered.
    pub slots_per_core: u32,
    pub exclusive: bool,
}

impl<'a> Search<'a> {
    /// Returns every sure request that the parallel environment's allocation rule allows.
    pub fn candidates(&self) -> Vec<Candidate<'a>> {
        let mut found = Vec::new();
        let Some(environment) = self.environment else {
            found.extend(self.equal_slots(Strategy::Serial, 1));
            return found;
        };
        match environment.rule {
            AllocationRule::Fixed(slots) => {
                found.extend(self.equal_slots(Strategy::FixedRule(slots), slots));
            }
            AllocationRule::OneHost => match self.job_slots() {
                Some(slots) => found.extend(self.equal_slots(Strategy::OneHost, slots)),
                None => found.extend(self.for_each_host_size(Strategy::OneHost)),
            },
            AllocationRule::FillUp => {
                found.extend(self.any_spread());
                found.extend(self.named_hosts());
                found.extend(self.for_each_host_size(Strategy::WholeHosts));
                if self.is_ranks()
                    && let Some(slots_per_unit) = self.slots_per_unit()
                {
                    found.extend(self.without_remainder(Strategy::WholeHosts, slots_per_unit));
                }
            }
            AllocationRule::RoundRobin => {
                found.extend(self.any_spread());
                found.extend(self.named_hosts());
                found.extend(self.round_robins());
            }
        }
        found
    }

    /// Returns the slots that one unit needs. Whole nodes have no such figure.
    fn slots_per_unit(&self) -> Option<u32> {
        match self.need.shape {
            Shape::Ranks { cores, .. } | Shape::Shares { cores, .. } => {
                Some(cores * self.slots_per_core)
            }
            Shape::WholeNodes { .. } => None,
        }
    }

    /// Returns the number of ranks or nodes.
    fn units(&self) -> u64 {
        match self.need.shape {
            Shape::Ranks { processes, .. } => processes,
            Shape::Shares { nodes, .. } | Shape::WholeNodes { nodes, .. } => nodes,
        }
    }

    /// Returns the slots of all units together, if that is known and one host could count so many.
    fn job_slots(&self) -> Option<u32> {
        let slots = self.units() * u64::from(self.slots_per_unit()?);
        u32::try_from(slots).ok()
    }

    fn is_ranks(&self) -> bool {
        matches!(self.need.shape, Shape::Ranks { .. })
    }

    /// Returns the memory that each slot must ask for, if a host may give as few as `min_slots`.
    fn memory_per_slot(&self, min_slots: u32) -> Option<Bytes> {
        let (memory, slots) = match self.need.memory? {
            Memory::PerCore(memory) => (memory, self.slots_per_core),
            Memory::PerNode(memory) => (memory, min_slots),
        };
        Some(Bytes(memory.0.div_ceil(u64::from(slots) * MIB) * MIB))
    }

    /// Returns all the slots that each of these hosts has in the queue.
    fn queue_slots(&self, nodes: &NodeGroup) -> u32 {
        nodes
            .slots_in(self.queue)
            .unwrap_or(nodes.node_type.topology.core_count())
    }

    /// Returns what each of these hosts holds of the site's memory consumable.
    fn consumable_memory(&self, nodes: &NodeGroup) -> Option<Bytes> {
        nodes
            .consumables
            .get(memory_resource(self.cluster))
            .copied()
    }

    /// Whether the queue, or else the parallel environment, reaches these hosts.
    fn reaches(&self, nodes: &NodeGroup) -> bool {
        if let Some(queue) = self.queue {
            return nodes.serves(queue);
        }
        let Some(environment) = self.environment else {
            return true;
        };
        environment.queues.is_empty() || environment.queues.iter().any(|queue| nodes.serves(queue))
    }

    /// Returns the hosts with the slots that they offer when idle, which a memory consumable may cut down.
    fn supplies(&self, min_slots: u32) -> Vec<Supply<'a>> {
        let site = &self.cluster.sge;
        let memory_per_slot = self.memory_per_slot(min_slots).or(site.default_memory);
        let mut supplies = Vec::new();
        for (nodes, hosts) in self.need.nodes(self.cluster) {
            if !self.reaches(nodes) || nodes.slots_per_core(self.queue, 1) != self.slots_per_core {
                continue;
            }
            let mut slots = self.queue_slots(nodes);
            if site.memory_scope != MemoryScope::Job
                && let Some(per_slot) = memory_per_slot
                && let Some(per_host) = self.consumable_memory(nodes)
            {
                slots = (per_host.0 / per_slot.0).min(slots.into()) as u32;
            }
            if slots > 0 {
                supplies.push(Supply {
                    nodes,
                    hosts,
                    slots,
                });
            }
        }
        supplies
    }

    /// Returns the different numbers of slots that hosts offer, in ascending order.
    fn host_sizes(&self) -> Vec<u32> {
        let supplies = self.supplies(self.slots_per_unit().unwrap_or(u32::MAX));
        let mut sizes: Vec<u32> = supplies.iter().map(|supply| supply.slots).collect();
        sizes.sort_unstable();
        sizes.dedup();
        sizes
    }

    /// Counts the units that a host holds with this many slots.
    fn units_per_host(&self, nodes: &NodeGroup, slots: u32) -> u64 {
        let usable_slots = nodes.node_type.usable.core_count() * self.slots_per_core;
        let Some(slots_per_unit) = self.slots_per_unit() else {
            let queue_slots = nodes.slots_in(self.queue).unwrap_or(usable_slots);
            let is_whole = slots >= usable_slots.min(queue_slots);
            return u64::from(is_whole);
        };
        let by_slots = u64::from(slots.min(usable_slots) / slots_per_unit);
        let Shape::Ranks { cores, .. } = self.need.shape else {
            return by_slots.min(1);
        };
        if let Some(Memory::PerCore(per_core)) = self.need.memory
            && let Some(per_host) = nodes.node_type.memory
        {
            return by_slots.min(per_host.0 / per_core.0 / u64::from(cores));
        }
        by_slots
    }

    /// Whether a request takes every slot of its hosts, so that it need not ask to have them exclusively.
    fn takes_all_slots(&self, strategy: Strategy, supplies: &[Supply<'a>], min_slots: u32) -> bool {
        let offers_all = supplies
            .iter()
            .all(|supply| supply.slots >= self.queue_slots(supply.nodes));
        match strategy {
            Strategy::NamedHosts => offers_all,
            Strategy::FixedRule(_) | Strategy::OneHost => {
                offers_all && supplies.iter().all(|supply| supply.slots == min_slots)
            }
            _ => false,
        }
    }

    /// Whether the parallel environment lets a job have so many slots and hosts.
    fn environment_allows(&self, slots: u64, hosts_taken: u64) -> bool {
        let Some(environment) = self.environment else {
            return true;
        };
        let has_slots = environment
            .slots
            .is_none_or(|max_slots| slots <= max_slots.into());
        has_slots && (environment.control_slaves || hosts_taken == 1)
    }

    /// Whether every host has the memory, at a site that counts memory for each host.
    ///
    /// An amount for each host is the same on all, so the smallest must have what the largest needs.
    fn hosts_have_memory(&self, supplies: &[Supply<'a>], min_slots: u32, max_slots: u64) -> bool {
        if self.cluster.sge.memory_scope != MemoryScope::Host {
            return true;
        }
        for supply in supplies {
            if let Some(per_slot) = self.memory_per_slot(min_slots)
                && let Some(per_host) = self.consumable_memory(supply.nodes)
                && per_host.0 < per_slot.0 * max_slots
            {
                return false;
            }
        }
        true
    }

    /// Builds the request for `slots` from these supplies, if the site could allocate it.
    ///
    /// `min_slots` is the fewest slots that the job may get on a host.
    fn candidate(
        &self,
        strategy: Strategy,
        slots: u64,
        supplies: &[Supply<'a>],
        min_slots: u32,
        hosts_taken: u64,
    ) -> Option<Candidate<'a>> {
        let mut hosts = HostList::default();
        for supply in supplies {
            hosts.extend(&supply.hosts);
        }
        let takes_all = self.takes_all_slots(strategy, supplies, min_slots);
        let exclusive = matches!(strategy, Strategy::WholeHosts | Strategy::RoundRobin)
            || self.exclusive && !takes_all;
        let max_slots_per_host = if let Strategy::FixedRule(per_host) = strategy {
            per_host.into()
        } else {
            let largest_host = supplies.iter().map(|supply| supply.slots).max();
            slots.min(largest_host.unwrap_or(0).into())
        };
        let can_be_granted = self.environment_allows(slots, hosts_taken)
            && self.hosts_have_memory(supplies, min_slots, max_slots_per_host)
            && total_slots(supplies) >= slots
            && hosts.len() >= hosts_taken
            && (!exclusive || self.cluster.sge.exclusive_resource.is_some());
        if !can_be_granted {
            return None;
        }
        Some(Candidate {
            strategy,
            need: self.need,
            environment: self.environment,
            queue: self.queue,
            slots,
            slots_per_core: self.slots_per_core,
            hosts,
            hosts_taken,
            max_slots_per_host,
            exclusive,
            memory_per_slot: self.memory_per_slot(min_slots),
            alone: exclusive || takes_all,
        })
    }

    /// Asks for `slots` on each of as many hosts as the job needs.
    fn equal_slots(&self, strategy: Strategy, slots: u32) -> Option<Candidate<'a>> {
        let mut supplies = self.supplies(slots);
        if strategy == Strategy::WholeHosts {
            supplies.retain(|supply| supply.slots == slots);
        } else {
            supplies.retain(|supply| supply.slots >= slots);
        }
        let units_per_host = supplies
            .iter()
            .map(|supply| self.units_per_host(supply.nodes, slots))
            .max()?;
        if units_per_host == 0 {
            return None;
        }
        supplies.retain(|supply| self.units_per_host(supply.nodes, slots) == units_per_host);
        let hosts = self.units().div_ceil(units_per_host);
        if hosts != 1 && matches!(strategy, Strategy::Serial | Strategy::OneHost) {
            return None;
        }
        let job_slots = hosts * u64::from(slots);
        if strategy == Strategy::RoundRobin {
            supplies = self.smallest_hosts(supplies, hosts)?;
            // The round passes over a host that is in use, so it is even only if the others could not stand in for one.
            if total_slots(&supplies) - u64::from(supplies[0].slots) >= job_slots {
                return None;
            }
        }
        self.candidate(strategy, job_slots, &supplies, slots, hosts)
    }

    /// Asks for hosts of one size with all their slots, for each size that there is.
    fn for_each_host_size(&self, strategy: Strategy) -> Vec<Candidate<'a>> {
        let sizes = self.host_sizes().into_iter();
        sizes
            .filter_map(|slots| self.equal_slots(strategy, slots))
            .collect()
    }

    /// Deals the units evenly over named hosts, for each number of units that a host could take.
    fn round_robins(&self) -> Vec<Candidate<'a>> {
        let Some(slots_per_unit) = self.slots_per_unit() else {
            return Vec::new();
        };
        let max_slots = if self.is_ranks() {
            self.host_sizes().last().copied().unwrap_or(0)
        } else {
            slots_per_unit
        };
        (slots_per_unit..=max_slots)
            .step_by(slots_per_unit as usize)
            .filter_map(|slots| self.equal_slots(Strategy::RoundRobin, slots))
            .collect()
    }

    /// Names the `count` hosts that have the fewest slots.
    fn smallest_hosts(&self, mut supplies: Vec<Supply<'a>>, count: u64) -> Option<Vec<Supply<'a>>> {
        supplies.sort_by_key(|supply| supply.slots);
        let mut counts = Vec::new();
        let mut missing = count;
        for supply in &supplies {
            let taken = missing.min(supply.hosts.len());
            counts.push(taken);
            missing -= taken;
        }
        self.take_hosts(&supplies, &counts)
    }

    /// Takes so many hosts from each supply, idle ones first. Returns `None` if they are too many to name.
    fn take_hosts(&self, supplies: &[Supply<'a>], counts: &[u64]) -> Option<Vec<Supply<'a>>> {
        let mut taken = Vec::new();
        for (supply, count) in supplies.iter().zip(counts) {
            let mut idle_first = supply.hosts.difference(&self.cluster.busy);
            idle_first.extend(&supply.hosts.intersection(&self.cluster.busy));
            let hosts = idle_first.slice(0, *count);
            if !hosts.is_empty() {
                taken.push(Supply { hosts, ..*supply });
            }
        }
        (total_hosts(&taken) <= MAX_NAMED_HOSTS).then_some(taken)
    }

    /// Leaves the spread to the scheduler, if each rank needs only one slot.
    fn any_spread(&self) -> Option<Candidate<'a>> {
        if !self.is_ranks() || self.slots_per_unit() != Some(1) {
            return None;
        }
        self.without_remainder(Strategy::AnySpread, 1)
    }

    /// Asks for any of the hosts on which the job can use every slot.
    fn without_remainder(&self, strategy: Strategy, slots_per_unit: u32) -> Option<Candidate<'a>> {
        let mut supplies = self.supplies(slots_per_unit);
        supplies.retain(|supply| {
            let units = self.units_per_host(supply.nodes, supply.slots);
            units * u64::from(slots_per_unit) == u64::from(supply.slots)
        });
        let smallest_host = supplies.iter().map(|supply| supply.slots).min()?;
        let slots = self.units() * u64::from(slots_per_unit);
        let hosts_needed = if strategy == Strategy::AnySpread {
            slots.min(2)
        } else {
            slots.div_ceil(smallest_host.into())
        };
        let hosts_taken = hosts_needed.min(total_hosts(&supplies));
        self.candidate(strategy, slots, &supplies, slots_per_unit, hosts_taken)
    }

    /// Names the hosts that hold the job with the fewest slots in all.
    fn named_hosts(&self) -> Option<Candidate<'a>> {
        let min_slots = match self.slots_per_unit() {
            Some(slots) => slots,
            None => *self.host_sizes().first()?,
        };
        let mut supplies = self.supplies(min_slots);
        supplies.retain(|supply| self.units_per_host(supply.nodes, supply.slots) > 0);
        let units = usize::try_from(self.units()).ok()?;
        if units > MAX_SEARCHED_UNITS {
            return None;
        }
        let mut groups = Vec::new();
        for supply in &supplies {
            groups.push(HostGroup {
                hosts: supply.hosts.len().min(MAX_NAMED_HOSTS),
                slots_per_host: supply.slots.into(),
                units_per_host: self.units_per_host(supply.nodes, supply.slots),
            });
        }
        let (cost, counts) = knapsack::cheapest_hosts(&groups, units)?;
        let named = self.take_hosts(&supplies, &counts)?;
        self.candidate(
            Strategy::NamedHosts,
            cost.slots,
            &named,
            min_slots,
            cost.hosts,
        )
    }
}
