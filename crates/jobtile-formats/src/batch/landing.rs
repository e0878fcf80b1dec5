//! Plays the launcher: where a launch line puts its ranks on a grant.

use std::sync::Arc;

use jobtile_core::idset::IdSet;
use jobtile_core::job::{Distribution, MAX_PROCESSES_PER_NODE};
use jobtile_core::place::{Binding, Class, Plan, RankBinding, Rules, Run, Share, Unit};

use super::Batch;
use super::grant::{Held, deal};
use super::header::value;
use super::launch::{Amount, Block, Launch, Level, Starter};
use super::masks::{Host, count_of, first_cores};

/// A launch on a grant.
pub struct Landing {
    pub plan: Plan,
    /// For each of the plan's runs.
    pub held: Vec<Held>,
    /// The ranks for which the launcher found no slot.
    pub surplus: u64,
}

impl Landing {
    /// The hosts on which Open MPI 4 is told to give its ranks more cores than there are.
    pub fn overloaded(&self, launch: &Launch) -> Option<&Run> {
        let is_told = launch.blocks[0].cpus.known().is_some() || launch.bind == Some(Level::Core);
        let is_strict = launch.starter == Starter::OpenMpi4
            && !launch.is_assumed
            && is_told
            && !launch.oversubscribes
            && !launch.span.text().contains("overload");
        self.plan
            .runs
            .iter()
            .find(|run| is_strict && run.shares_cpus())
    }
}

impl Batch {
    fn hosts_of<'a>(
        &self,
        launch: &Launch,
        position: usize,
        grant: &'a [Held],
    ) -> impl Iterator<Item = (usize, &'a Held)> + Clone + use<'a> {
        let block = &launch.blocks[position];
        let is_apart = matches!(launch.starter, Starter::Srun) && self.header.parts.len() > 1;
        let part = is_apart.then(|| block.part.unwrap_or(position));
        let hosts = grant
            .iter()
            .flat_map(|held| std::iter::repeat_n(held, held.nodes.hosts.len() as usize))
            .enumerate();
        let most = if launch.starter == Starter::Nothing {
            1
        } else {
            block
                .nodes
                .known()
                .map_or(usize::MAX, |nodes| nodes as usize)
        };
        hosts
            .filter(move |(_, held)| part.is_none_or(|part| held.part == part))
            .take(most)
    }

    /// The ranks that the launch line's own options put on each host.
    fn stated_a_node(launch: &Launch, block: &Block, held: &Held) -> Option<u64> {
        let places = || count_of(&held.nodes.kind.usable, launch.map.unwrap_or(Level::Node));
        block
            .ranks_a_node
            .known()
            .or(launch.blocks[0].ranks_a_node.known())
            .or(launch.ranks_a_place.map(|each| each * places()))
    }

    /// How many ranks each block of a launch starts, if that is known.
    pub(super) fn ranks_of(&self, launch: &Launch) -> Option<Vec<u64>> {
        self.ranks_on(launch, self.grant.as_deref().unwrap_or_default())
    }

    pub(super) fn ranks_on(&self, launch: &Launch, grant: &[Held]) -> Option<Vec<u64>> {
        let each = launch.blocks.iter().enumerate().map(|(position, block)| {
            let hosts = self.hosts_of(launch, position, grant).map(|(_, held)| held);
            let part = self.header.parts.get(block.part.unwrap_or(position));
            let by_node = block.ranks_a_node != Amount::Unstated || launch.ranks_a_place.is_some();
            let ranks = match (block.ranks, launch.starter) {
                (Amount::Known(ranks), _) => ranks,
                (Amount::EverySlot, _) | (Amount::Unstated, Starter::Slots) => self.header.slots(),
                (Amount::Unknown, _) | (_, Starter::Other) => return None,
                (_, Starter::Nothing) => 1,
                (_, Starter::Srun)
                    if part?.slots.is_some()
                        || part?.states_slots() && !by_node && block.nodes == Amount::Unstated =>
                {
                    part?.slots()
                }
                _ if by_node => hosts
                    .map(|held| Self::stated_a_node(launch, block, held))
                    .sum::<Option<u64>>()?,
                (_, Starter::Srun) => {
                    block
                        .nodes
                        .known()
                        .unwrap_or(value(&part?.nodes).map_or(1, |(least, _)| least))
                        * value(&part?.slots_a_node).unwrap_or(1)
                }
                (_, Starter::Flux) => block.nodes.known().unwrap_or(1),
                _ if launch.opaque.is_some() => return None,
                _ if grant.is_empty() => self.header.slots(),
                _ => hosts.map(|held| held.slots).sum(),
            };
            (ranks > 0).then_some(ranks)
        });
        each.collect()
    }

    /// For each host the ranks of each block, and the ranks that found no slot.
    fn deal_ranks(&self, launch: &Launch, ranks: &[u64], grant: &[Held]) -> (Vec<Vec<u32>>, u64) {
        let hosts = grant.iter().map(|held| held.nodes.hosts.len()).sum::<u64>() as usize;
        let (mut dealt, mut used, mut surplus) =
            (vec![vec![0u32; ranks.len()]; hosts], vec![0; hosts], 0);
        for (position, (block, &ranks)) in launch.blocks.iter().zip(ranks).enumerate() {
            let (hosts, is_own) = (
                self.hosts_of(launch, position, grant),
                matches!(launch.starter, Starter::Srun | Starter::Flux),
            );
            let cpus = if is_own {
                block.cpus.known().unwrap_or(1)
            } else {
                1
            };
            let room = hosts.clone().map(|(host, held)| {
                let inherited = value(&self.header.parts[held.part].slots_a_node)
                    .filter(|_| launch.starter == Starter::Srun && ranks <= self.header.slots());
                let (free, stated) = (
                    (if is_own { held.cpus } else { held.slots }).saturating_sub(used[host]) / cpus,
                    Self::stated_a_node(launch, block, held),
                );
                match stated
                    .map(|stated| stated.saturating_sub(dealt[host].iter().sum::<u32>().into()))
                {
                    Some(stated) if !is_own && !launch.starter.is_open_mpi() => stated,
                    stated => stated.or(inherited).unwrap_or(free).min(free),
                }
            });
            let room: Vec<u64> = room.collect();
            let is_even = launch.is_cyclic
                || launch.opaque.is_some()
                || launch.starter == Starter::Srun
                || launch.starter == Starter::Flux && block.nodes != Amount::Unstated;
            let mut rest = ranks;
            let in_order = room
                .iter()
                .map(|room| (rest.min(*room), rest = rest.saturating_sub(*room)).0);
            let counts = if is_even {
                deal(ranks, &room, true)
            } else {
                in_order.collect()
            };
            let beyond = ranks - counts.iter().sum::<u64>();
            let more = deal(beyond, &vec![beyond; room.len()], true);
            surplus += beyond;
            for ((host, _), (count, more)) in hosts.zip(counts.into_iter().zip(more)) {
                dealt[host][position] = (count + more).min(MAX_PROCESSES_PER_NODE.into()) as u32;
                used[host] += (count + more) * cpus;
            }
        }
        (dealt, surplus)
    }

    fn run(&self, launch: &Launch, held: &Held, ranks: &[u32], all_ranks: u64) -> Run {
        let (kind, part) = (&held.nodes.kind, &self.header.parts[held.part]);
        let is_cyclic = self.dialect.alternates_sockets()
            && part.cpus_a_slot() == 1
            && !self.header.fills_sockets;
        let granted = first_cores(&kind.usable, held.cores(), is_cyclic);
        let mut allowed = if self.dialect.confines() {
            granted.clone()
        } else {
            kind.usable.cpus()
        };
        if launch.starter == Starter::Srun
            && (self.header.one_thread_a_core || launch.counts_hwthreads == Some(false))
        {
            allowed = kind
                .usable
                .cores_of(&allowed)
                .filter_map(|(_, core)| core.cpus.first())
                .collect();
        }
        let blocks = || {
            launch
                .blocks
                .iter()
                .enumerate()
                .zip(ranks)
                .flat_map(|(block, ranks)| std::iter::repeat_n(block, *ranks as usize))
        };
        let topology = kind.usable.restricted(&allowed);
        let host = Host {
            topology: &topology,
            machine: &kind.usable,
            by_hwthread: held.cpus_a_core > 1,
            widths: blocks().map(|(_, block)| block.cpus.known()).collect(),
            all_ranks,
        };
        let masks = host.masks(
            launch,
            self.header.fills_sockets,
            host.widths.len() as u64 > held.slots,
        );
        let threads = |block: &Block| block.threads().unwrap_or(1) as u32;
        let has_own_gpus = self.dialect.confines()
            && matches!(value(&part.gpus), Some((_, super::header::Per::Piece)))
            && launch.starter != Starter::Nothing;
        let each = blocks().enumerate().map(|(local, (component, block))| {
            let own = part.on_a_node(&part.gpus, 1);
            let gpus = if has_own_gpus {
                local as u64 * own..held.gpus.min((local as u64 + 1) * own)
            } else {
                0..held.gpus
            };
            let cpus = masks
                .as_ref()
                .map_or(&allowed, |masks| &masks[local])
                .clone();
            RankBinding {
                component,
                cpus,
                gpus: gpus.map(|gpu| gpu as u32).collect(),
                floating: masks.is_none(),
                threads: threads(block),
            }
        });
        let bindings: Vec<RankBinding> = each.collect();
        let touched: IdSet = masks
            .iter()
            .flatten()
            .flat_map(IdSet::iter)
            .chain(
                allowed
                    .iter()
                    .filter(|_| masks.is_none() && !bindings.is_empty()),
            )
            .collect();
        let spare = (held.cores() as usize).saturating_sub(kind.usable.cores_of(&touched).count());
        let idle = kind
            .usable
            .cores_of(&granted)
            .map(|(_, core)| &core.cpus)
            .filter(|cpus| !cpus.intersects(&touched))
            .take(spare);
        let cpus = if self.dialect.confines() {
            granted.clone()
        } else {
            touched.iter().chain(idle.flat_map(IdSet::iter)).collect()
        };
        let class = |block: &Block| Class {
            unit: Unit::Core,
            width: 1,
            threads: threads(block),
            share: 1,
            overflows: false,
            limits: Default::default(),
            gpus: 0,
            memory: 0,
        };
        let rules = Rules {
            classes: launch.blocks.iter().map(class).collect(),
            limits: Default::default(),
            gpus_per_node: 0,
            processes_per_gpu: 1,
        };
        let share = Share {
            rules,
            ranks: ranks.to_vec(),
            cores: held.cores() as u32,
            hwthreads: None,
            sockets: None,
            alone: self.header.exclusive.is_some(),
        };
        let (topology, machine) = (Arc::clone(&kind.usable), Arc::clone(&kind.topology));
        Run {
            hosts: held.nodes.hosts.clone(),
            topology,
            machine,
            memory: kind.memory,
            share,
            binding: Binding {
                cpus,
                ranks: bindings,
            },
        }
    }

    pub(super) fn land(&self, launch: &Launch, ranks: &[u64], grant: &[Held]) -> Landing {
        let ((dealt, surplus), mut first) = (self.deal_ranks(launch, ranks, grant), 0);
        let (mut runs, mut all) = (Vec::new(), Vec::new());
        for held in grant {
            let (hosts, mut skipped) = (held.nodes.hosts.len() as usize, 0);
            for same in dealt[first..first + hosts].chunk_by(PartialEq::eq) {
                let mut held = held.clone();
                held.nodes.hosts = held.nodes.hosts.slice(skipped, same.len() as u64);
                runs.push(self.run(launch, &held, &same[0], ranks.iter().sum()));
                all.push(held);
                skipped += same.len() as u64;
            }
            first += hosts;
        }
        let is_cyclic =
            launch.is_cyclic || launch.starter == Starter::Srun && self.header.cyclic.is_some();
        let distribution = if is_cyclic {
            Distribution::Cyclic
        } else {
            Distribution::Block
        };
        let components = super::launch::names(launch.blocks.iter().map(Some));
        Landing {
            plan: Plan {
                optimal: true,
                distribution,
                components,
                runs,
            },
            held: all,
            surplus,
        }
    }
}
