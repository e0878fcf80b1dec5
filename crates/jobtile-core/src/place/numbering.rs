//! Block and cyclic distribution: which rank is where, computed from runs of equal nodes rather
//! than listed.
//!
//! The components are numbered one after another, each in rounds over the nodes. In a block
//! distribution there is one round, in which each node takes all its ranks. In a cyclic one, each
//! node takes one rank per round until it is full.

use serde::{Deserialize, Serialize};

use super::math::last_true;
use crate::job::Distribution;

/// The mapping between rank numbers and their places in a plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Numbering {
    /// The order in which ranks are numbered over the nodes.
    pub distribution: Distribution,
    /// For each run: its number of nodes, and the ranks of each component on one of them.
    pub runs: Vec<(u64, Vec<u32>)>,
}

/// The place of one rank in a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankLocation {
    /// The index of the run that has the node.
    pub run: usize,
    /// The index of the node, counted over the whole plan.
    pub node: u64,
    /// The index of the rank among those of its node.
    pub local_rank: u32,
}

/// Consecutive ranks on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RankRange {
    /// The number of the first rank.
    pub first_rank: u64,
    /// How many ranks there are.
    pub count: u32,
    /// The place of the first rank.
    pub location: RankLocation,
}

/// One pass over the nodes, in which each takes some ranks of a component.
#[derive(Clone, Copy)]
struct Round {
    component: usize,
    index: u32,
    /// The maximum number of ranks that a node takes in the round.
    max_per_node: u32,
}

/// The nodes of one run, and the ranks that each of them takes in one round.
struct RunInRound {
    /// The place of the first of these ranks on the run's first node.
    first_location: RankLocation,
    nodes: u64,
    ranks_per_node: u32,
}

impl RunInRound {
    fn ranks(&self) -> u64 {
        self.nodes * u64::from(self.ranks_per_node)
    }

    /// Returns a range for each node, given the number of the first rank.
    fn ranges(self, first_rank: u64) -> impl Iterator<Item = RankRange> {
        (0..self.nodes).map(move |offset| RankRange {
            first_rank: first_rank + offset * u64::from(self.ranks_per_node),
            count: self.ranks_per_node,
            location: RankLocation {
                node: self.first_location.node + offset,
                ..self.first_location
            },
        })
    }
}

impl Numbering {
    fn components(&self) -> std::ops::Range<usize> {
        0..self.runs.first().map_or(0, |(_, ranks)| ranks.len())
    }

    /// Returns how many nodes there are.
    pub fn nodes(&self) -> u64 {
        self.runs.iter().map(|(nodes, _)| nodes).sum()
    }

    /// Returns how many ranks a component has.
    pub fn processes_of(&self, component: usize) -> u64 {
        self.ranks_before_round(component, u32::MAX)
    }

    /// Returns how many ranks there are.
    pub fn processes(&self) -> u64 {
        self.components()
            .map(|component| self.processes_of(component))
            .sum()
    }

    /// Returns how many ranks of a component there are among the first `round` of each node.
    fn ranks_before_round(&self, component: usize, round: u32) -> u64 {
        self.runs
            .iter()
            .map(|(nodes, ranks)| nodes * u64::from(ranks[component].min(round)))
            .sum()
    }

    /// Returns the maximum number of ranks of a component that a node takes in a round, and the
    /// number of rounds.
    fn round_size_and_count(&self, component: usize) -> (u32, u32) {
        let max = self
            .runs
            .iter()
            .map(|(_, ranks)| ranks[component])
            .max()
            .unwrap_or(0);
        if self.distribution == Distribution::Cyclic {
            (1, max)
        } else {
            (max, 1)
        }
    }

    fn rounds_of(&self, component: usize) -> impl Iterator<Item = Round> {
        let (max_per_node, rounds) = self.round_size_and_count(component);
        (0..rounds).map(move |index| Round {
            component,
            index,
            max_per_node,
        })
    }

    /// Returns the runs that take any ranks in a round.
    fn runs_in(&self, round: Round) -> impl Iterator<Item = RunInRound> {
        let mut next_node = 0;
        self.runs
            .iter()
            .enumerate()
            .filter_map(move |(run, (nodes, ranks))| {
                let node = next_node;
                next_node += nodes;
                let ranks_left = ranks[round.component].saturating_sub(round.index);
                if ranks_left == 0 {
                    return None;
                }
                let local_rank = ranks[..round.component].iter().sum::<u32>() + round.index;
                Some(RunInRound {
                    first_location: RankLocation {
                        run,
                        node,
                        local_rank,
                    },
                    nodes: *nodes,
                    ranks_per_node: ranks_left.min(round.max_per_node),
                })
            })
    }

    /// Returns the component of a rank, and the rank's position within the component.
    fn component_of(&self, mut rank: u64) -> Option<(usize, u64)> {
        for component in self.components() {
            let processes = self.processes_of(component);
            if rank < processes {
                return Some((component, rank));
            }
            rank -= processes;
        }
        None
    }

    /// Returns the place of a rank, or `None` if there is no such rank.
    pub fn location_of(&self, rank: u64) -> Option<RankLocation> {
        let (component, mut position) = self.component_of(rank)?;
        let (max_per_node, rounds) = self.round_size_and_count(component);
        let index = last_true(0, i64::from(rounds) - 1, |round| {
            self.ranks_before_round(component, round as u32) <= position
        }) as u32;
        position -= self.ranks_before_round(component, index);
        for run in self.runs_in(Round {
            component,
            index,
            max_per_node,
        }) {
            if position < run.ranks() {
                let per_node = u64::from(run.ranks_per_node);
                let mut location = run.first_location;
                location.node += position / per_node;
                location.local_rank += (position % per_node) as u32;
                return Some(location);
            }
            position -= run.ranks();
        }
        None
    }

    /// Returns the number of the rank in a place, which must be one of the plan's.
    pub fn rank_of(&self, location: RankLocation) -> u64 {
        let (_, ranks) = &self.runs[location.run];
        let mut rank = 0;
        let mut component = 0;
        let mut position = location.local_rank;
        while position >= ranks[component] {
            rank += self.processes_of(component);
            position -= ranks[component];
            component += 1;
        }
        let (max_per_node, _) = self.round_size_and_count(component);
        let index = position / max_per_node;
        rank += self.ranks_before_round(component, index);
        for run in self.runs_in(Round {
            component,
            index,
            max_per_node,
        }) {
            let earlier_nodes = run
                .nodes
                .min(location.node.saturating_sub(run.first_location.node));
            rank += earlier_nodes * u64::from(run.ranks_per_node);
        }
        rank + u64::from(position % max_per_node)
    }

    /// Returns all ranks in order. The ranges are made as they are read, since there may be
    /// millions.
    pub fn rank_ranges(&self) -> impl Iterator<Item = RankRange> {
        let rounds = self
            .components()
            .flat_map(|component| self.rounds_of(component));
        let runs = rounds.flat_map(|round| self.runs_in(round));
        let mut next_rank = 0;
        runs.flat_map(move |run| {
            let first_rank = next_rank;
            next_rank += run.ranks();
            run.ranges(first_rank)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listing_and_arithmetic_agree_in_both_orders() {
        let runs = vec![(2, vec![2, 1]), (1, vec![0, 0]), (1, vec![3, 0])];
        for (distribution, nodes) in [
            (Distribution::Block, [0, 0, 1, 1, 3, 3, 3, 0, 1]),
            (Distribution::Cyclic, [0, 1, 3, 0, 1, 3, 3, 0, 1]),
        ] {
            let numbering = Numbering {
                distribution,
                runs: runs.clone(),
            };
            let locations_of = |range: RankRange| {
                (0..range.count).map(move |n| RankLocation {
                    local_rank: range.location.local_rank + n,
                    ..range.location
                })
            };
            let locations: Vec<RankLocation> =
                numbering.rank_ranges().flat_map(locations_of).collect();
            assert_eq!(
                locations
                    .iter()
                    .map(|location| location.node)
                    .collect::<Vec<_>>(),
                nodes
            );
            for (rank, location) in (0..).zip(locations) {
                assert_eq!(
                    (numbering.location_of(rank), numbering.rank_of(location)),
                    (Some(location), rank)
                );
            }
            assert_eq!(numbering.location_of(9), None);
        }
    }
}
