//! The rules of a valid plan for one node, and the merits of a plan, checked on plain bit masks.

use std::ops::Add;

use crate::case::{Case, Level, Limits, Node, Part};

/// A rank on a node.
#[derive(Clone, Copy, Debug)]
pub struct Rank {
    /// The position of its part in the case.
    pub part: usize,
    /// One bit per CPU. A floating rank has none here.
    pub cpus: u32,
    /// One bit per GPU.
    pub gpus: u32,
}

/// The cost of some nodes with their ranks, with the most important field first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    ranks_across_sockets: u32,
    ranks_across_numa: u32,
    gpus_off_socket: u32,
    node_gpus: u32,
    node_cores: u32,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            ranks_across_sockets: self.ranks_across_sockets + other.ranks_across_sockets,
            ranks_across_numa: self.ranks_across_numa + other.ranks_across_numa,
            gpus_off_socket: self.gpus_off_socket + other.gpus_off_socket,
            node_gpus: self.node_gpus + other.node_gpus,
            node_cores: self.node_cores + other.node_cores,
        }
    }
}

/// How good a plan is, with the most important field first. The best compares lowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Merits {
    /// Whether node types are mixed though the job would rather avoid that.
    pub mixes_unwillingly: bool,
    pub nodes: u32,
    pub cost: Cost,
    /// The ranks on the fullest node.
    pub fullest: u32,
}

fn has_bit(mask: u32, bit: u32) -> bool {
    mask >> bit & 1 == 1
}

/// Returns the positions of the bits that are set in a mask.
pub fn bits(mask: u32) -> impl Iterator<Item = u32> {
    (0..16).filter(move |bit| has_bit(mask, *bit))
}

/// Returns the mask in which these bits are set.
pub fn mask_of(bits: impl Iterator<Item = u32>) -> u32 {
    bits.fold(0, |mask, bit| mask | 1 << bit)
}

/// Returns the mask of the places of a level that hold any of `cpus`.
pub fn touched(node: &Node, cpus: u32, level: Level) -> u32 {
    mask_of(bits(cpus).map(|cpu| node.place_of(cpu, level)))
}

/// Counts the ranks of one part.
pub fn count_of_part(ranks: &[Rank], part: usize) -> u32 {
    ranks.iter().filter(|rank| rank.part == part).count() as u32
}

/// Counts the ranks that have a GPU.
pub fn users_of_gpu(ranks: &[Rank], gpu: u32) -> u32 {
    ranks.iter().filter(|rank| has_bit(rank.gpus, gpu)).count() as u32
}

/// What the ranks of a part are bound to.
#[derive(PartialEq)]
pub struct Unit {
    /// The level of cores, or that of hwthreads.
    pub level: Level,
    /// How many ranks may share one unit.
    pub share: u32,
}

/// The rules of a case on one of its nodes.
pub struct OnNode<'a> {
    pub case: &'a Case,
    pub node: &'a Node,
    /// How many ranks may share a unit if no limit says so.
    pub crowding: u32,
}

impl<'a> OnNode<'a> {
    /// Returns the rules on a node for a plan that has `node_count` nodes.
    pub fn new(case: &'a Case, node: &'a Node, node_count: u32) -> Self {
        Self {
            case,
            node,
            crowding: case.crowding(node, node_count),
        }
    }

    fn limit(&self, part: &Part, level: Level) -> Option<u32> {
        match (self.case.limits.per(level), part.limits.per(level)) {
            (Some(of_job), Some(of_part)) => Some(of_job.min(of_part)),
            (of_job, of_part) => of_job.or(of_part),
        }
    }

    pub fn unit(&self, part: &Part) -> Unit {
        let level = self.case.binding_level(part);
        let limit = self.limit(part, level).or(self.limit(part, Level::Core));
        Unit {
            level,
            share: limit.unwrap_or(self.crowding),
        }
    }

    /// Returns whether a part keeps the cores that it touches to itself.
    fn has_private_cores(&self, part: &Part) -> bool {
        self.case.binding_level(part) == Level::Hwthread && part.limits.per(Level::Core).is_some()
    }

    /// Parts meet on a core only if they are bound in the same unit, under the same limits.
    fn may_meet(&self, a: usize, b: usize) -> bool {
        if a == b {
            return true;
        }
        let first = &self.case.parts[a];
        let second = &self.case.parts[b];
        self.unit(first) == self.unit(second)
            && !self.has_private_cores(first)
            && !self.has_private_cores(second)
    }

    fn touches(&self, rank: &Rank, level: Level, place: u32) -> bool {
        has_bit(touched(self.node, rank.cpus, level), place)
    }

    fn count_in_place<'r>(
        &self,
        ranks: impl Iterator<Item = &'r Rank>,
        level: Level,
        place: u32,
    ) -> u32 {
        ranks
            .filter(|rank| self.touches(rank, level, place))
            .count() as u32
    }

    fn are_within<'r>(
        &self,
        ranks: impl Iterator<Item = &'r Rank> + Clone,
        limits: &Limits,
    ) -> bool {
        if let Some(limit) = limits.node
            && ranks.clone().count() as u32 > limit
        {
            return false;
        }
        for level in Level::ALL {
            let Some(limit) = limits.per(level) else {
                continue;
            };
            for place in 0..self.node.places(level) {
                if self.count_in_place(ranks.clone(), level, place) > limit {
                    return false;
                }
            }
        }
        true
    }

    /// Returns whether a rank's units are not overfull, and its cores hold only ranks that it may
    /// meet.
    fn shares_fairly(&self, rank: &Rank, ranks: &[Rank]) -> bool {
        let unit = self.unit(&self.case.parts[rank.part]);
        for place in bits(touched(self.node, rank.cpus, unit.level)) {
            if self.count_in_place(ranks.iter(), unit.level, place) > unit.share {
                return false;
            }
        }
        for core in bits(touched(self.node, rank.cpus, Level::Core)) {
            for other in ranks {
                if self.touches(other, Level::Core, core) && !self.may_meet(rank.part, other.part) {
                    return false;
                }
            }
        }
        true
    }

    /// Checks the rules that more ranks cannot mend once they are broken.
    pub fn upper_limits_hold(&self, ranks: &[Rank]) -> bool {
        let case = self.case;
        if !self.are_within(ranks.iter(), &case.limits) {
            return false;
        }
        for (position, part) in case.parts.iter().enumerate() {
            let of_part = ranks.iter().filter(|rank| rank.part == position);
            if !self.are_within(of_part, &part.limits) {
                return false;
            }
        }
        if let Some(more) = case.beyond_cores
            && ranks.len() as u32 > self.node.cores() + more
        {
            return false;
        }
        let gibibytes: u32 = ranks
            .iter()
            .map(|rank| case.parts[rank.part].gibibytes)
            .sum();
        ranks.iter().all(|rank| self.shares_fairly(rank, ranks))
            && gibibytes <= self.node.gibibytes
            && self.used(ranks, Level::Core) <= self.node.allocated
    }

    /// A rank floats if it has no width, or if the job overfills the node and no further rank can
    /// be bound.
    fn may_float(&self, part: &Part, bound_ranks: u32) -> bool {
        if part.width == 0 {
            return true;
        }
        let unit = self.unit(part);
        let is_full = (bound_ranks + 1) * part.width > self.node.places(unit.level) * unit.share;
        self.case.beyond_cores.is_some() && bound_ranks > 0 && is_full
    }

    /// Checks the rules that a node can break by having too few ranks.
    pub fn is_complete(&self, ranks: &[Rank]) -> bool {
        if misses_exact_count(&self.case.limits, ranks.len() as u32) {
            return false;
        }
        for (position, part) in self.case.parts.iter().enumerate() {
            if misses_exact_count(&part.limits, count_of_part(ranks, position)) {
                return false;
            }
        }
        let bound_ranks = ranks.iter().filter(|rank| rank.cpus != 0).count() as u32;
        ranks
            .iter()
            .all(|rank| rank.cpus != 0 || self.may_float(&self.case.parts[rank.part], bound_ranks))
    }

    /// Returns whether each rank has its number of GPUs, and no GPU has too many ranks.
    pub fn gpus_are_right(&self, ranks: &[Rank]) -> bool {
        let gpu_count = self.node.counts.gpus;
        for rank in ranks {
            let wanted = self.case.parts[rank.part].gpus;
            if rank.gpus.count_ones() != wanted || rank.gpus >> gpu_count != 0 {
                return false;
            }
        }
        (0..gpu_count).all(|gpu| users_of_gpu(ranks, gpu) <= self.case.processes_per_gpu)
    }

    /// Counts the places of a level that any rank touches.
    pub fn used(&self, ranks: &[Rank], level: Level) -> u32 {
        let cpus = ranks.iter().fold(0, |cpus, rank| cpus | rank.cpus);
        touched(self.node, cpus, level).count_ones()
    }

    /// Returns whether the node may give this many cores to these ranks.
    pub fn may_give(&self, ranks: &[Rank], cores: u32) -> bool {
        let case = self.case;
        let all_float = case.parts.iter().all(|part| part.width == 0);
        let needed = if all_float && !case.has_total() {
            ranks.len() as u32
        } else {
            self.used(ranks, Level::Core)
        };
        let min = needed.max(1);
        let may_have_spare = case.has_total() || case.tile.is_some() || case.exclusive;
        (min..=self.node.allocated).contains(&cores)
            && case.tile.is_none_or(|tile| tile.allows(cores))
            && (cores == min || may_have_spare)
    }

    pub fn cost(&self, ranks: &[Rank]) -> Cost {
        let node = self.node;
        let mut cost = Cost {
            node_gpus: node.counts.gpus,
            node_cores: node.cores(),
            ..Cost::default()
        };
        for rank in ranks {
            if rank.cpus == 0 {
                continue;
            }
            let sockets = touched(node, rank.cpus, Level::Socket);
            if sockets.count_ones() > 1 {
                cost.ranks_across_sockets += 1;
            }
            if touched(node, rank.cpus, Level::Numa).count_ones() > 1 {
                cost.ranks_across_numa += 1;
            }
            for gpu in bits(rank.gpus) {
                if !has_bit(sockets, node.socket_of_gpu(gpu)) {
                    cost.gpus_off_socket += 1;
                }
            }
        }
        cost
    }
}

fn misses_exact_count(limits: &Limits, ranks: u32) -> bool {
    limits.exact && limits.node.is_some_and(|exactly| exactly != ranks)
}
