//! The geometry that a script means: its request's, with the launch line's where the request is silent or exceeded.

use jobtile_core::cluster::SchedulerName;

use super::Batch;
use super::header::{Part, value};
use super::launch::{Amount, Block, Launch, Level, Starter};

/// Equal ranks.
#[derive(Clone)]
pub struct Group<'a> {
    pub part: &'a Part,
    pub block: Option<&'a Block>,
    pub processes: u64,
    pub cores: u64,
    pub threads: u64,
    pub a_node: Option<u64>,
    /// The scheduler's CPUs that were taken for a core.
    pub cpus_a_core: u64,
}

impl Batch {
    /// `ranks` are those that the block starts in this part.
    fn group<'a>(
        &self,
        part: &'a Part,
        launch: Option<&'a Launch>,
        block: Option<&'a Block>,
        ranks: Option<u64>,
        is_shared: bool,
    ) -> Group<'a> {
        let (asked, threads) = (
            block.and_then(|block| block.cpus.known()),
            block.and_then(Block::threads).or(value(&part.threads)),
        );
        let is_launched =
            launch.is_some_and(|launch| launch.starter != Starter::Nothing && !launch.is_chore());
        let (started, ranks) = (ranks, ranks.filter(|_| is_launched));
        let share = ranks.map(|ranks| (part.cpus() / ranks).max(1));
        let is_by_hand = launch.is_some_and(|launch| launch.opaque.is_some()) && !is_shared;
        let is_alone = self.header.exclusive.is_some();
        let (processes, cpus) = match ranks {
            Some(ranks) if is_shared => (
                ranks,
                asked
                    .or(threads.filter(|_| self.header.counts_cores))
                    .unwrap_or(part.cpus_a_slot()),
            ),
            Some(ranks)
                if self.header.counts_cores
                    && let Some(cpus) = asked.filter(|cpus| ranks * cpus <= part.cpus()) =>
            {
                (ranks, cpus)
            }
            _ if self.header.counts_cores => {
                let width = asked
                    .or(threads)
                    .max(share.filter(|_| is_by_hand && asked.is_none()))
                    .unwrap_or(1);
                let width = width
                    .min(value(&part.slots_a_node).unwrap_or(u64::MAX))
                    .min(share.unwrap_or(part.slots()));
                (part.slots() / width, width)
            }
            Some(ranks) if !part.states_slots() && part.nodes.is_some() => (
                ranks,
                asked
                    .or(value(&part.cpus_a_piece))
                    .or(threads.filter(|_| is_alone))
                    .unwrap_or(1),
            ),
            Some(ranks) if ranks > part.slots() && ranks <= part.cpus() => {
                (ranks, share.unwrap_or(1))
            }
            Some(ranks)
                if ranks > part.slots()
                    && part.cpus_a_piece.is_none()
                    && self.dialect.name() == SchedulerName::Pbs =>
            {
                (ranks, asked.or(threads).unwrap_or(1))
            }
            // On nodes that may be whole, ranks are as wide as the script makes them.
            _ if (part.nodes.is_some() || is_alone)
                && part.cpus_a_piece.is_none()
                && started == Some(part.slots()) =>
            {
                (
                    part.slots(),
                    asked
                        .or(threads.filter(|_| is_alone || is_by_hand))
                        .unwrap_or(1),
                )
            }
            _ => (part.slots(), part.cpus_a_slot()),
        };
        let on_a_node = value(&part.slots_a_node)
            .filter(|_| !is_shared)
            .map(|slots| match part.exact_nodes() {
                Some(nodes) if slots * nodes == part.slots() => processes.div_ceil(nodes),
                _ => (slots * processes).div_ceil(part.slots()),
            });
        let by_launch = launch
            .zip(block)
            .filter(|_| ranks == Some(processes))
            .and_then(|(launch, block)| {
                block.ranks_a_node.known().or(launch
                    .ranks_a_place
                    .filter(|_| launch.map == Some(Level::Node)))
            });
        let cpus_a_core = self
            .cpus_a_core()
            .filter(|each| {
                cpus.is_multiple_of(*each) && threads.is_some_and(|threads| threads <= cpus / each)
            })
            .unwrap_or(1);
        // The threads of fewer ranks than the group has are spread over the slots of the others.
        let is_own = (part.threads.is_some()
            || block.is_some_and(|block| self.sets_threads(block)))
            && started.is_none_or(|started| started >= processes);
        let cores = cpus / cpus_a_core;
        Group {
            part,
            block,
            processes,
            cores,
            threads: threads
                .filter(|threads| *threads <= cores || is_own)
                .unwrap_or(cores),
            a_node: on_a_node.or(by_launch),
            cpus_a_core,
        }
    }

    /// Whether the script gives the block its threads, rather than its scheduler or nobody.
    pub(super) fn sets_threads(&self, block: &Block) -> bool {
        let by_scheduler = self
            .dialect
            .exported_threads(&self.header)
            .map(|threads| threads.span);
        block
            .threads
            .as_ref()
            .is_some_and(|threads| Some(&threads.span) != by_scheduler.as_ref())
    }

    /// How many of the script's CPUs make a core, if its own cluster is known and says.
    fn cpus_a_core(&self) -> Option<u64> {
        let is_known = !self.is_made_up
            && self
                .cluster
                .scheduler
                .is_none_or(|own| own == self.dialect.name());
        Some(
            self.grant
                .as_ref()
                .ok()
                .filter(|_| is_known)?
                .first()?
                .cpus_a_core,
        )
    }

    pub(super) fn layout(&self) -> Vec<Group<'_>> {
        let (parts, launch) = (&self.header.parts, self.main_launch());
        let blocks = launch.map_or(&[][..], |launch| &launch.blocks);
        let ranks = launch
            .filter(|launch| !self.fills_its_nodes(launch))
            .and_then(|launch| self.ranks_of(launch));
        let ranks_in = |position: usize| ranks.as_ref().map(|ranks| ranks[position]);
        let is_table = launch.is_some_and(|launch| launch.is_own_table);
        if ranks.is_some() && (blocks.len() > 1 && blocks.len() != parts.len() || is_table) {
            return blocks
                .iter()
                .enumerate()
                .map(|(position, block)| {
                    self.group(&parts[0], launch, Some(block), ranks_in(position), true)
                })
                .collect();
        }
        let each =
            parts
                .iter()
                .enumerate()
                .map(|(position, part)| match blocks.len() == parts.len() {
                    true => self.group(
                        part,
                        launch,
                        blocks.get(position),
                        ranks_in(position),
                        false,
                    ),
                    false => self.group(
                        part,
                        launch,
                        blocks.first().filter(|_| blocks.len() == 1),
                        None,
                        false,
                    ),
                });
        each.collect()
    }

    /// Whether it starts a rank on every core of whole nodes, however many those are.
    pub(super) fn fills_its_nodes(&self, launch: &Launch) -> bool {
        let is_uncounted = matches!(&launch.blocks[..], [only] if only.ranks == Amount::Unstated && only.ranks_a_node == Amount::Unstated)
            && launch.ranks_a_place.is_none();
        is_uncounted
            && launch.starter.launcher().is_some()
            && self.header.exclusive.is_some()
            && matches!(&self.header.parts[..], [only] if !only.states_slots())
    }

    /// Whether its ranks are as many as fit in a range of slots.
    pub(super) fn fills_its_range(&self, layout: &[Group<'_>]) -> bool {
        matches!(layout, [only] if only.part.most_slots.is_some() && only.processes > 1)
    }

    /// Whether the launch starts just the ranks of the layout.
    pub(super) fn is_whole_job(&self, launch: &Launch, layout: &[Group<'_>]) -> bool {
        let meant: Vec<u64> = layout.iter().map(|group| group.processes).collect();
        self.fills_its_nodes(launch)
            || self
                .ranks_of(launch)
                .is_some_and(|ranks| ranks == meant || ranks == [meant.iter().sum::<u64>()])
    }
}
