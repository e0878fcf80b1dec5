//! The rules of a valid plan for one node, and its merits, checked on plain masks.

use crate::case::{Case, Limits, Node, Part};

#[derive(Clone, Copy, Debug)]
pub struct Rank {
    pub part: usize,
    /// One bit a CPU. A floating rank has none here.
    pub cpus: u32,
    pub gpus: u32,
}

pub fn bits(mask: u32) -> impl Iterator<Item = u32> + Clone {
    (0..16).filter(move |bit| mask >> bit & 1 == 1)
}

/// The sockets, NUMA domains, cores or hwthreads that a mask touches.
pub fn touched(node: &Node, cpus: u32, level: usize) -> u32 {
    bits(cpus).fold(0, |mask, cpu| mask | 1 << node.places(cpu)[level])
}

pub struct OnNode<'a> {
    pub case: &'a Case,
    pub node: &'a Node,
    pub crowding: u32,
}

impl OnNode<'_> {
    fn limit(&self, part: &Part, level: usize) -> Option<u32> {
        self.case.limits.place[level]
            .into_iter()
            .chain(part.limits.place[level])
            .min()
    }

    /// The level of the unit that a rank is bound in, and how many ranks may share one.
    pub fn unit(&self, part: &Part) -> (usize, u32) {
        let level = if self.case.by_hwthread(part) { 3 } else { 2 };
        (
            level,
            self.limit(part, level)
                .or(self.limit(part, 2))
                .unwrap_or(self.crowding),
        )
    }

    /// Components meet on a core only if they are bound in the same unit, under the same limits.
    fn may_meet(&self, a: usize, b: usize) -> bool {
        let (first, second) = (&self.case.parts[a], &self.case.parts[b]);
        let is_private =
            |part: &Part| self.case.by_hwthread(part) && part.limits.place[2].is_some();
        a == b || self.unit(first) == self.unit(second) && !is_private(first) && !is_private(second)
    }

    /// The rules that more ranks cannot mend.
    pub fn upper_limits_hold(&self, ranks: &[Rank]) -> bool {
        let (case, node) = (self.case, self.node);
        let on = |level: usize, place: u32| {
            ranks
                .iter()
                .filter(move |rank| touched(node, rank.cpus, level) >> place & 1 == 1)
        };
        let within = |limits: &Limits, part: Option<usize>| {
            let is_own = |rank: &&Rank| part.is_none_or(|part| part == rank.part);
            limits
                .node
                .is_none_or(|limit| ranks.iter().filter(is_own).count() as u32 <= limit)
                && (0..4).all(|level| {
                    limits.place[level].is_none_or(|limit| {
                        (0..16).all(|place| on(level, place).filter(is_own).count() as u32 <= limit)
                    })
                })
        };
        let shares_fairly = |rank: &Rank| {
            let (level, share) = self.unit(&case.parts[rank.part]);
            bits(touched(node, rank.cpus, level))
                .all(|unit| on(level, unit).count() as u32 <= share)
                && bits(touched(node, rank.cpus, 2))
                    .all(|core| on(2, core).all(|other| self.may_meet(rank.part, other.part)))
        };
        within(&case.limits, None)
            && case
                .parts
                .iter()
                .enumerate()
                .all(|(position, part)| within(&part.limits, Some(position)))
            && case
                .beyond_cores
                .is_none_or(|more| ranks.len() as u32 <= node.cores() + more)
            && ranks.iter().all(shares_fairly)
            && ranks
                .iter()
                .map(|rank| case.parts[rank.part].gibibytes)
                .sum::<u32>()
                <= node.gibibytes
            && self.used(ranks, 2) <= node.granted
    }

    pub fn is_complete(&self, ranks: &[Rank]) -> bool {
        let is_met = |limits: &Limits, count: usize| {
            !limits.exact || limits.node.is_none_or(|limit| limit as usize == count)
        };
        let may_float = |rank: &Rank| {
            let part = &self.case.parts[rank.part];
            let (level, share) = self.unit(part);
            let units = if level == 2 {
                self.node.cores()
            } else {
                self.node.hwthreads()
            };
            let bound = ranks.iter().filter(|other| other.cpus != 0).count() as u32;
            part.width == 0
                || self.case.beyond_cores.is_some()
                    && bound > 0
                    && (bound + 1) * part.width > units * share
        };
        let count = |part: usize| ranks.iter().filter(|rank| rank.part == part).count();
        is_met(&self.case.limits, ranks.len())
            && self
                .case
                .parts
                .iter()
                .enumerate()
                .all(|(position, part)| is_met(&part.limits, count(position)))
            && ranks.iter().filter(|rank| rank.cpus == 0).all(may_float)
    }

    pub fn gpus_are_right(&self, ranks: &[Rank]) -> bool {
        let users = |gpu: u32| {
            ranks
                .iter()
                .filter(|rank| rank.gpus >> gpu & 1 == 1)
                .count() as u32
        };
        ranks.iter().all(|rank| {
            rank.gpus.count_ones() == self.case.parts[rank.part].gpus
                && rank.gpus >> self.node.counts.gpus == 0
        }) && (0..self.node.counts.gpus).all(|gpu| users(gpu) <= self.case.processes_per_gpu)
    }

    pub fn used(&self, ranks: &[Rank], level: usize) -> u32 {
        touched(
            self.node,
            ranks.iter().fold(0, |all, rank| all | rank.cpus),
            level,
        )
        .count_ones()
    }

    /// Whether the node may give this many cores.
    pub fn may_give(&self, ranks: &[Rank], cores: u32) -> bool {
        let has_total = self.case.totals.iter().any(Option::is_some);
        let a_core_each = self.case.parts.iter().all(|part| part.width == 0) && !has_total;
        let least = if a_core_each {
            ranks.len() as u32
        } else {
            self.used(ranks, 2)
        }
        .max(1);
        (least..=self.node.granted).contains(&cores)
            && self.case.tile.is_none_or(|(size, multiples)| {
                cores == size || multiples && cores.is_multiple_of(size)
            })
            && (cores == least || has_total || self.case.tile.is_some() || self.case.exclusive)
    }

    /// Ranks across sockets and across NUMA domains, far GPUs, and the node's GPUs and cores.
    pub fn cost(&self, ranks: &[Rank]) -> [u32; 5] {
        let node = self.node;
        let across = |level| {
            ranks
                .iter()
                .filter(|rank| touched(node, rank.cpus, level).count_ones() > 1)
                .count() as u32
        };
        let remote = |rank: &Rank| {
            bits(rank.gpus)
                .filter(|gpu| touched(node, rank.cpus, 0) >> node.socket_of_gpu(*gpu) & 1 == 0)
                .count() as u32
        };
        [
            across(0),
            across(1),
            ranks.iter().filter(|rank| rank.cpus != 0).map(remote).sum(),
            node.counts.gpus,
            node.cores(),
        ]
    }
}
