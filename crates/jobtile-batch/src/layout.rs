//! Infers the geometry that a script means: how many ranks, with how many cores and threads each.
//!
//! The request decides. The launch line counts where the request is silent, or where the launch exceeds it.

use jobtile_schedulers::capabilities::RequestForm;
use jobtile_schedulers::directives::header::{Part, value};

use crate::BatchScript;
use crate::launch::{Block, Launch, LaunchKind};

/// A group of equal ranks.
#[derive(Clone)]
pub struct Group<'a> {
    /// The part of the request that they run in.
    pub part: &'a Part,
    /// The block of the main launch that starts them, if there is one.
    pub block: Option<&'a Block>,
    /// The number of ranks.
    pub processes: u64,
    /// The cores per rank.
    pub cores: u64,
    /// The threads per rank.
    pub threads: u64,
    /// The ranks per node, if the request or the launch says.
    pub ranks_per_node: Option<u64>,
    /// How many of the scheduler's CPUs were taken for one core.
    pub cpus_per_core: u64,
}

/// What the script says of one group.
struct Evidence<'b, 'a> {
    batch: &'b BatchScript,
    part: &'a Part,
    launch: Option<&'a Launch>,
    block: Option<&'a Block>,
    /// The number of ranks that the block starts in this part, if that is known.
    started: Option<u64>,
    /// Whether the launch's blocks all run in this one part.
    shares_part: bool,
}

/// A number of ranks, and the scheduler's CPUs for each of them.
struct Shape {
    ranks: u64,
    cpus_per_rank: u64,
}

impl Shape {
    fn new(ranks: u64, cpus_per_rank: u64) -> Self {
        Self {
            ranks,
            cpus_per_rank,
        }
    }
}

impl<'a> Evidence<'_, 'a> {
    fn group(&self) -> Group<'a> {
        let shape = self.shape();
        let cpus_per_core = self.cpus_per_core(shape.cpus_per_rank);
        let cores = shape.cpus_per_rank / cpus_per_core;
        let threads = match self.threads() {
            Some(threads) if threads <= cores || self.means_its_threads(shape.ranks) => threads,
            None if self.launch.is_some_and(Launch::has_one_thread_workers) => 1,
            _ => cores,
        };
        Group {
            part: self.part,
            block: self.block,
            processes: shape.ranks,
            cores,
            threads,
            ranks_per_node: self
                .requested_ranks_per_node(shape.ranks)
                .or(self.launched_ranks_per_node(shape.ranks)),
            cpus_per_core,
        }
    }

    /// Returns the number of ranks, if a launcher starts them for real work.
    fn launched_ranks(&self) -> Option<u64> {
        let launch = self.launch?;
        if launch.launch_kind == LaunchKind::Nothing || launch.is_chore() {
            return None;
        }
        self.started
    }

    /// Returns the CPUs per rank that the launch line asks for.
    fn stated_cpus(&self) -> Option<u64> {
        self.block?.cpus.known()
    }

    fn threads(&self) -> Option<u64> {
        let of_block = self.block.and_then(Block::threads);
        of_block.or(value(&self.part.threads))
    }

    /// Returns the CPUs per rank that the launch line asks for, or else the threads.
    fn stated_width(&self) -> Option<u64> {
        self.stated_cpus().or(self.threads())
    }

    fn is_placed_by_hand(&self) -> bool {
        !self.shares_part
            && self
                .launch
                .is_some_and(|launch| launch.unfollowed_option.is_some())
    }

    /// Returns each rank's share of the part's CPUs.
    fn even_share(&self, ranks: u64) -> u64 {
        (self.part.cpus() / ranks).max(1)
    }

    fn shape(&self) -> Shape {
        let header = &self.batch.header;
        let part = self.part;
        if self.shares_part
            && let Some(ranks) = self.launched_ranks()
        {
            let width = if header.counts_cores {
                self.stated_width()
            } else {
                self.stated_cpus()
            };
            return Shape::new(ranks, width.unwrap_or(part.cpus_per_slot()));
        }
        if header.counts_cores {
            return self.shape_from_cores();
        }
        if let Some(shape) = self.shape_beyond_request() {
            return shape;
        }

        // On nodes that may be whole, ranks are as wide as the script makes them.
        let is_exclusive = header.exclusive.is_some();
        let may_get_whole_nodes = part.nodes.is_some() || is_exclusive;
        if may_get_whole_nodes
            && part.cpus_per_piece.is_none()
            && self.started == Some(part.slots())
        {
            let width = if is_exclusive || self.is_placed_by_hand() {
                self.stated_width()
            } else {
                self.stated_cpus()
            };
            return Shape::new(part.slots(), width.unwrap_or(1));
        }
        Shape::new(part.slots(), part.cpus_per_slot())
    }

    /// Divides a request whose slots are cores, and which knows nothing of ranks, into ranks.
    fn shape_from_cores(&self) -> Shape {
        let part = self.part;
        let mut width = self.stated_width().unwrap_or(1);
        let mut max_width = part.slots();
        if let Some(ranks) = self.launched_ranks() {
            max_width = self.even_share(ranks);
            match self.stated_cpus() {
                Some(cpus) if ranks * cpus <= part.cpus() => return Shape::new(ranks, cpus),
                None if self.is_placed_by_hand() => width = max_width,
                _ => {}
            }
        }
        if let Some(slots_per_node) = value(&part.slots_per_node) {
            max_width = max_width.min(slots_per_node);
        }
        let width = width.min(max_width);
        Shape::new(part.slots() / width, width)
    }

    /// Takes the ranks from the launch, if the request gives only nodes or has fewer slots than the launch has ranks.
    fn shape_beyond_request(&self) -> Option<Shape> {
        let part = self.part;
        let ranks = self.launched_ranks()?;
        if !part.states_slots() && part.nodes.is_some() {
            let mut width = self.stated_cpus().or(value(&part.cpus_per_piece));
            if self.batch.header.exclusive.is_some() {
                width = width.or(self.threads());
            }
            return Some(Shape::new(ranks, width.unwrap_or(1)));
        }
        if ranks <= part.slots() {
            None
        } else if ranks <= part.cpus() {
            Some(Shape::new(ranks, self.even_share(ranks)))
        } else if part.cpus_per_piece.is_none()
            && self.batch.script_reader.capabilities().request_form == RequestForm::Chunks
        {
            Some(Shape::new(ranks, self.stated_width().unwrap_or(1)))
        } else {
            None
        }
    }

    /// Converts the request's slots per node into ranks per node.
    fn requested_ranks_per_node(&self, ranks: u64) -> Option<u64> {
        if self.shares_part {
            return None;
        }
        let slots = self.part.slots();
        let slots_per_node = value(&self.part.slots_per_node)?;
        match self.part.exact_nodes() {
            Some(nodes) if slots_per_node * nodes == slots => Some(ranks.div_ceil(nodes)),
            _ => Some((slots_per_node * ranks).div_ceil(slots)),
        }
    }

    /// Returns the launch line's ranks per node, if it starts just so many `ranks`.
    fn launched_ranks_per_node(&self, ranks: u64) -> Option<u64> {
        if self.launched_ranks() != Some(ranks) {
            return None;
        }
        self.launch?.stated_ranks_per_node(self.block?)
    }

    /// Several CPUs are taken for one core only if a rank then has whole cores, and a core for each thread.
    fn cpus_per_core(&self, cpus_per_rank: u64) -> u64 {
        if let Some(cpus_per_core) = site_cpus_per_core(self.batch)
            && let Some(threads) = self.threads()
            && cpus_per_rank.is_multiple_of(cpus_per_core)
            && threads <= cpus_per_rank / cpus_per_core
        {
            cpus_per_core
        } else {
            1
        }
    }

    /// Whether the script's thread count is meant for each of so many `ranks`, even if it exceeds their cores.
    fn means_its_threads(&self, ranks: u64) -> bool {
        let is_set_by_script = self.part.threads.is_some()
            || self
                .block
                .is_some_and(|block| self.batch.sets_threads(block));
        // The threads of fewer ranks than the group has are spread over the slots of the others.
        is_set_by_script && self.started.is_none_or(|started| started >= ranks)
    }
}

/// Returns how many of the script's CPUs make a core, if the cluster that it was written for is known.
fn site_cpus_per_core(batch: &BatchScript) -> Option<u64> {
    let is_same_scheduler = batch
        .cluster
        .scheduler
        .is_none_or(|scheduler| scheduler == batch.script_reader.name());
    if batch.is_made_up || !is_same_scheduler {
        return None;
    }
    let allocation = batch.allocation.as_ref().ok()?;
    Some(allocation.first()?.cpus_per_core)
}

impl BatchScript {
    /// Returns a group for each part of the request, or for each block of the main launch if they share a part.
    pub(super) fn layout(&self) -> Vec<Group<'_>> {
        let parts = &self.header.parts;
        let launch = self.main_launch();
        let blocks: &[Block] = match launch {
            Some(launch) => &launch.blocks,
            None => &[],
        };
        let ranks_per_block = match launch {
            Some(launch) if !self.fills_its_nodes(launch) => self.ranks_of(launch),
            _ => None,
        };
        let has_block_per_part = blocks.len() == parts.len();
        let blocks_share_part = (blocks.len() > 1 && !has_block_per_part)
            || launch.is_some_and(|launch| launch.is_own_table);

        let mut groups = Vec::new();
        if blocks_share_part && let Some(ranks_per_block) = &ranks_per_block {
            for (block, &ranks) in blocks.iter().zip(ranks_per_block) {
                let evidence = Evidence {
                    batch: self,
                    part: &parts[0],
                    launch,
                    block: Some(block),
                    started: Some(ranks),
                    shares_part: true,
                };
                groups.push(evidence.group());
            }
            return groups;
        }
        for (position, part) in parts.iter().enumerate() {
            let mut evidence = Evidence {
                batch: self,
                part,
                launch,
                block: None,
                started: None,
                shares_part: false,
            };
            if has_block_per_part {
                evidence.block = Some(&blocks[position]);
                evidence.started = ranks_per_block.as_ref().map(|ranks| ranks[position]);
            } else if let [only] = blocks {
                evidence.block = Some(only);
            }
            groups.push(evidence.group());
        }
        groups
    }

    /// Whether the block's threads are set by the script, rather than by its scheduler or not at all.
    pub(super) fn sets_threads(&self, block: &Block) -> bool {
        let Some(threads) = &block.threads else {
            return false;
        };
        let by_scheduler = self.script_reader.exported_threads(&self.header);
        by_scheduler.is_none_or(|exported| exported.span != threads.span)
    }

    /// Whether the launch starts a rank on every core of whole nodes, however many cores those have.
    pub(super) fn fills_its_nodes(&self, launch: &Launch) -> bool {
        let [part] = &self.header.parts[..] else {
            return false;
        };
        launch.counts_no_ranks()
            && launch.launch_kind.launcher().is_some()
            && self.header.exclusive.is_some()
            && !part.states_slots()
    }

    /// Whether the request is for a range of slots, and the job has as many ranks as fit in what it gets.
    pub(super) fn fills_its_range(&self, layout: &[Group<'_>]) -> bool {
        matches!(layout, [only] if only.part.max_slots.is_some() && only.processes > 1)
    }

    /// Whether the launch starts just the ranks of the layout.
    pub(super) fn is_whole_job(&self, launch: &Launch, layout: &[Group<'_>]) -> bool {
        if self.fills_its_nodes(launch) {
            return true;
        }
        let Some(ranks_per_block) = self.ranks_of(launch) else {
            return false;
        };
        let ranks_per_group: Vec<u64> = layout.iter().map(|group| group.processes).collect();
        let total: u64 = ranks_per_group.iter().sum();
        ranks_per_block == ranks_per_group || ranks_per_block == [total]
    }
}
