//! The Grid Engine requests that are sure to hold a job.
//!
//! A job asks for a number of slots, and its parallel environment spreads them without regard to ranks. Each strategy
//! here narrows the hosts, or takes them whole, until every spread that is left is one that the job can use.

use jobtile_core::cluster::{AllocationRule, Cluster, MemoryScope, Nodes, ParallelEnvironment};
use jobtile_core::hostlist::HostList;
use jobtile_core::request::{Memory, Need, Shape};
use jobtile_core::units::{Bytes, MIB};

use super::request::memory_resource;

/// Hosts are named one by one only up to this many.
const MOST_NAMED: u64 = 4096;

/// In the order of preference among requests that are otherwise equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strategy {
    /// One slot, with no parallel environment.
    Serial,
    /// Each rank needs one slot, so any spread will do.
    AnySpread,
    FixedRule(u32),
    OneHost,
    /// Exclusive hosts fill up whole, and each one's slots suit the job.
    WholeHosts,
    /// The named hosts have just the slots that are asked for.
    NamedHosts,
    /// Exclusive named hosts, every one of which is needed, take the slots in turn.
    RoundRobin,
}

#[derive(Clone, Debug)]
pub struct Candidate<'a> {
    pub strategy: Strategy,
    pub need: &'a Need,
    pub environment: Option<&'a ParallelEnvironment>,
    pub queue: Option<&'a str>,
    pub slots: u64,
    pub slots_a_core: u32,
    pub hosts: HostList,
    /// How many of those hosts it takes at most.
    pub hosts_taken: u64,
    pub most_slots_a_host: u64,
    pub exclusive: bool,
    pub memory_a_slot: Option<Bytes>,
    /// No other job can get a slot on its hosts.
    pub alone: bool,
}

/// Hosts that offer the same number of slots to this job.
#[derive(Clone)]
struct Supply<'a> {
    nodes: &'a Nodes,
    hosts: HostList,
    slots: u32,
}

pub struct Search<'a> {
    pub cluster: &'a Cluster,
    pub need: &'a Need,
    pub environment: Option<&'a ParallelEnvironment>,
    pub queue: Option<&'a str>,
    pub slots_a_core: u32,
    pub exclusive: bool,
}

impl<'a> Search<'a> {
    /// The slots that one rank, or one node's share, needs together on a host. Whole nodes have no such figure.
    fn unit(&self) -> Option<u32> {
        match self.need.shape {
            Shape::Ranks { cores, .. } | Shape::Shares { cores, .. } => {
                Some(cores * self.slots_a_core)
            }
            Shape::WholeNodes { .. } => None,
        }
    }

    /// How many ranks or nodes.
    fn units(&self) -> u64 {
        match self.need.shape {
            Shape::Ranks { processes, .. } => processes,
            Shape::Shares { nodes, .. } | Shape::WholeNodes { nodes, .. } => nodes,
        }
    }

    fn is_ranks(&self) -> bool {
        matches!(self.need.shape, Shape::Ranks { .. })
    }

    /// What each slot must ask for, if a host may give as few as `least`.
    fn memory_a_slot(&self, least: u32) -> Option<Bytes> {
        let (bytes, slots) = match self.need.memory? {
            Memory::PerCore(each) => (each.0, self.slots_a_core),
            Memory::PerNode(each) => (each.0, least),
        };
        Some(Bytes(bytes.div_ceil(u64::from(slots) * MIB) * MIB))
    }

    /// The hosts with the slots that they offer when idle, which a memory consumable may cut down.
    fn supply(&self, least: u32) -> Vec<Supply<'a>> {
        let site = &self.cluster.sge;
        let each = self
            .memory_a_slot(least)
            .or(site.default_memory)
            .filter(|_| site.memory_scope != MemoryScope::Job);
        let offered = |nodes: &Nodes| match (self.queue, self.environment) {
            (Some(queue), _) => nodes.serves(queue),
            (None, Some(environment)) => {
                environment.queues.is_empty()
                    || environment.queues.iter().any(|queue| nodes.serves(queue))
            }
            (None, None) => true,
        };
        let eligible = self.need.nodes(self.cluster).into_iter();
        let alike = eligible.filter(|(nodes, _)| {
            offered(nodes) && nodes.slots_a_core(self.queue, 1) == self.slots_a_core
        });
        let supply = alike.map(|(nodes, hosts)| {
            let all = nodes
                .slots_in(self.queue)
                .unwrap_or(nodes.kind.topology.core_count());
            let by_memory = nodes
                .consumables
                .get(memory_resource(self.cluster))
                .zip(each)
                .map(|(own, each)| own.0 / each.0);
            Supply {
                nodes,
                hosts,
                slots: by_memory.map_or(all, |most| most.min(all.into()) as u32),
            }
        });
        supply.filter(|supply| supply.slots > 0).collect()
    }

    /// How many ranks or shares a host holds with this many slots.
    fn holds(&self, nodes: &Nodes, slots: u32) -> u64 {
        let all = nodes.kind.usable.core_count() * self.slots_a_core;
        let Some(unit) = self.unit() else {
            return (slots >= all.min(nodes.slots_in(self.queue).unwrap_or(all))).into();
        };
        let by_slots = u64::from(slots.min(all) / unit);
        match (self.need.shape, self.need.memory, nodes.kind.memory) {
            (Shape::Ranks { cores, .. }, Some(Memory::PerCore(each)), Some(own)) => {
                by_slots.min(own.0 / each.0 / u64::from(cores))
            }
            (Shape::Ranks { .. }, ..) => by_slots,
            _ => by_slots.min(1),
        }
    }

    fn candidate(
        &self,
        strategy: Strategy,
        slots: u64,
        from: &[Supply<'a>],
        least: u32,
        hosts_taken: u64,
    ) -> Option<Candidate<'a>> {
        let mut hosts = HostList::default();
        from.iter().for_each(|supply| hosts.extend(&supply.hosts));
        let is_full = |supply: &Supply<'_>| {
            supply.slots
                >= supply
                    .nodes
                    .slots_in(self.queue)
                    .unwrap_or(supply.nodes.kind.topology.core_count())
        };
        let takes_all = match strategy {
            Strategy::NamedHosts => from.iter().all(is_full),
            Strategy::FixedRule(_) | Strategy::OneHost => from
                .iter()
                .all(|supply| is_full(supply) && supply.slots == least),
            _ => false,
        };
        let exclusive = matches!(strategy, Strategy::WholeHosts | Strategy::RoundRobin)
            || self.exclusive && !takes_all;
        let room: u64 = from
            .iter()
            .map(|supply| supply.hosts.len() * u64::from(supply.slots))
            .sum();
        let is_allowed = self.environment.is_none_or(|environment| {
            environment.slots.is_none_or(|most| slots <= most.into())
                && (environment.control_slaves || hosts_taken == 1)
        });
        let most_slots_a_host = match strategy {
            Strategy::FixedRule(each) => each.into(),
            _ => slots.min(
                from.iter()
                    .map(|supply| supply.slots.into())
                    .max()
                    .unwrap_or(0),
            ),
        };
        // An amount for each host is the same on all, so the smallest must have what the largest needs.
        let has_memory = |supply: &Supply<'_>| {
            let own = supply.nodes.consumables.get(memory_resource(self.cluster));
            own.zip(self.memory_a_slot(least))
                .is_none_or(|(own, each)| own.0 >= each.0 * most_slots_a_host)
        };
        (is_allowed
            && (self.cluster.sge.memory_scope != MemoryScope::Host || from.iter().all(has_memory))
            && room >= slots
            && hosts.len() >= hosts_taken
            && (!exclusive || self.cluster.sge.exclusive_resource.is_some()))
        .then(|| Candidate {
            strategy,
            need: self.need,
            environment: self.environment,
            queue: self.queue,
            slots,
            slots_a_core: self.slots_a_core,
            hosts,
            hosts_taken,
            most_slots_a_host,
            exclusive,
            memory_a_slot: self.memory_a_slot(least),
            alone: exclusive || takes_all,
        })
    }

    /// `slots` from each of as many hosts as it takes.
    fn equal_slots(&self, strategy: Strategy, slots: u32) -> Option<Candidate<'a>> {
        let mut from = self.supply(slots);
        from.retain(|supply| {
            supply.slots >= slots && (strategy != Strategy::WholeHosts || supply.slots == slots)
        });
        let each = from
            .iter()
            .map(|supply| self.holds(supply.nodes, slots))
            .max()
            .filter(|each| *each > 0)?;
        from.retain(|supply| self.holds(supply.nodes, slots) == each);
        let hosts = self.units().div_ceil(each);
        if strategy == Strategy::RoundRobin {
            from.sort_by_key(|supply| supply.slots);
            from = self.named(&from, |_, taken| hosts - taken)?;
            // The round passes over a host that is in use, so it is even only if the others could not stand in for one.
            let room: u64 = from
                .iter()
                .map(|supply| supply.hosts.len() * u64::from(supply.slots))
                .sum();
            if room - u64::from(from[0].slots) >= hosts * u64::from(slots) {
                return None;
            }
        }
        let is_single = matches!(strategy, Strategy::Serial | Strategy::OneHost);
        self.candidate(strategy, hosts * u64::from(slots), &from, slots, hosts)
            .filter(|_| hosts == 1 || !is_single)
    }

    /// Takes from each supply in turn as many hosts as `wanted` says, given how many are taken so far. Idle ones go first.
    fn named(
        &self,
        from: &[Supply<'a>],
        mut wanted: impl FnMut(&Supply<'a>, u64) -> u64,
    ) -> Option<Vec<Supply<'a>>> {
        let (mut named, mut taken) = (Vec::new(), 0);
        for supply in from {
            let mut hosts = supply.hosts.difference(&self.cluster.busy);
            hosts.extend(&supply.hosts.intersection(&self.cluster.busy));
            let hosts = hosts.slice(0, wanted(supply, taken));
            taken += hosts.len();
            named.extend((!hosts.is_empty()).then(|| Supply {
                hosts,
                ..supply.clone()
            }));
        }
        (taken <= MOST_NAMED).then_some(named)
    }

    /// Any of the hosts on which no slot is lost to the job.
    fn without_remainder(&self, strategy: Strategy, unit: u32) -> Option<Candidate<'a>> {
        let mut from = self.supply(unit);
        from.retain(|supply| {
            self.holds(supply.nodes, supply.slots) * u64::from(unit) == u64::from(supply.slots)
        });
        let smallest = from.iter().map(|supply| supply.slots).min()?;
        let hosts: u64 = from.iter().map(|supply| supply.hosts.len()).sum();
        let slots = self.units() * u64::from(unit);
        let taken = if strategy == Strategy::AnySpread {
            slots.min(2)
        } else {
            slots.div_ceil(smallest.into())
        };
        self.candidate(strategy, slots, &from, unit, taken.min(hosts))
    }

    /// The hosts with the fewest slots in all that hold the job.
    fn named_hosts(&self) -> Option<Candidate<'a>> {
        let least = self.unit().or_else(|| {
            self.supply(u32::MAX)
                .iter()
                .map(|supply| supply.slots)
                .min()
        })?;
        let mut from = self.supply(least);
        from.retain(|supply| self.holds(supply.nodes, supply.slots) > 0);
        let wanted = usize::try_from(self.units())
            .ok()
            .filter(|units| *units <= 1 << 18)?;
        // For each number of ranks, the least (slots, hosts) that hold as many, built up from bundles of 1, 2, 4... hosts.
        let mut best: Vec<Option<(u64, u64)>> = (0..=wanted)
            .map(|ranks| (ranks == 0).then_some((0, 0)))
            .collect();
        let mut bundles: Vec<(usize, u64, usize, Vec<bool>)> = Vec::new();
        for (position, supply) in from.iter().enumerate() {
            let (mut left, mut size) = (supply.hosts.len().min(MOST_NAMED), 1);
            while left > 0 {
                let hosts = left.min(size);
                let held = (hosts * self.holds(supply.nodes, supply.slots)) as usize;
                let mut is_taken = vec![false; wanted + 1];
                for ranks in (1..=wanted).rev() {
                    let with = best[ranks.saturating_sub(held)].map(|(slots, count)| {
                        (slots + hosts * u64::from(supply.slots), count + hosts)
                    });
                    is_taken[ranks] =
                        with.is_some_and(|with| best[ranks].is_none_or(|without| with < without));
                    best[ranks] = if is_taken[ranks] { with } else { best[ranks] };
                }
                bundles.push((position, hosts, held, is_taken));
                (left, size) = (left - hosts, size * 2);
            }
        }
        let ((slots, hosts), mut counts, mut ranks) = (best[wanted]?, vec![0; from.len()], wanted);
        for (position, hosts, held, is_taken) in bundles.iter().rev() {
            if is_taken[ranks] {
                counts[*position] += hosts;
                ranks = ranks.saturating_sub(*held);
            }
        }
        let mut counts = counts.into_iter();
        self.candidate(
            Strategy::NamedHosts,
            slots,
            &self.named(&from, |_, _| counts.next().unwrap_or(0))?,
            least,
            hosts,
        )
    }

    pub fn candidates(&self) -> Vec<Candidate<'a>> {
        let mut sizes: Vec<u32> = self
            .supply(self.unit().unwrap_or(u32::MAX))
            .iter()
            .map(|supply| supply.slots)
            .collect();
        sizes.sort_unstable();
        sizes.dedup();
        let whole = |strategy| {
            sizes
                .iter()
                .map(move |slots| self.equal_slots(strategy, *slots))
        };
        let all_slots = self
            .unit()
            .and_then(|unit| u32::try_from(self.units() * u64::from(unit)).ok());
        let any_spread = (self.is_ranks() && self.unit() == Some(1))
            .then(|| self.without_remainder(Strategy::AnySpread, 1))
            .flatten();
        let mut found = Vec::new();
        match self.environment.map(|environment| environment.rule) {
            None => found.push(self.equal_slots(Strategy::Serial, 1)),
            Some(AllocationRule::Fixed(slots)) => {
                found.push(self.equal_slots(Strategy::FixedRule(slots), slots))
            }
            Some(AllocationRule::OneHost) => match all_slots {
                Some(slots) => found.push(self.equal_slots(Strategy::OneHost, slots)),
                None => found.extend(whole(Strategy::OneHost)),
            },
            Some(AllocationRule::FillUp) => {
                found.extend(
                    [any_spread, self.named_hosts()]
                        .into_iter()
                        .chain(whole(Strategy::WholeHosts)),
                );
                found.push(
                    self.unit()
                        .filter(|_| self.is_ranks())
                        .and_then(|unit| self.without_remainder(Strategy::WholeHosts, unit)),
                );
            }
            Some(AllocationRule::RoundRobin) => {
                found.extend([any_spread, self.named_hosts()]);
                let most_a_host = if self.is_ranks() {
                    sizes.last().copied().unwrap_or(0)
                } else {
                    self.unit().unwrap_or(0)
                };
                let shares = self
                    .unit()
                    .into_iter()
                    .flat_map(|unit| (unit..=most_a_host).step_by(unit as usize));
                found.extend(shares.map(|slots| self.equal_slots(Strategy::RoundRobin, slots)));
            }
        }
        found.into_iter().flatten().collect()
    }
}
