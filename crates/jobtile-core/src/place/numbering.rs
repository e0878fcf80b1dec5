//! Which rank sits where, worked out from runs of equal nodes rather than listed.

use serde::{Deserialize, Serialize};

use crate::job::Distribution;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Numbering {
    pub distribution: Distribution,
    /// For each run: its number of nodes, and the ranks of each component on one of them.
    pub runs: Vec<(u64, Vec<u32>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub run: usize,
    /// Counted over the whole plan.
    pub node: u64,
    pub local_rank: u32,
}

/// Consecutive ranks on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub first_rank: u64,
    pub count: u32,
    pub seat: Seat,
}

impl Numbering {
    fn components(&self) -> std::ops::Range<usize> {
        0..self.runs.first().map_or(0, |run| run.1.len())
    }

    pub fn nodes(&self) -> u64 {
        self.runs.iter().map(|run| run.0).sum()
    }

    pub fn processes_of(&self, component: usize) -> u64 {
        self.before_round(component, u32::MAX)
    }

    pub fn processes(&self) -> u64 {
        self.components()
            .map(|component| self.processes_of(component))
            .sum()
    }

    /// Each run with its first node.
    fn placed_runs(&self) -> impl Iterator<Item = (usize, u64, u64, &[u32])> + Clone {
        self.runs
            .iter()
            .enumerate()
            .scan(0, |next, (run, (nodes, ranks))| {
                *next += nodes;
                Some((run, *next - nodes, *nodes, ranks.as_slice()))
            })
    }

    /// How many ranks of a component there are among the first `round` of each node.
    fn before_round(&self, component: usize, round: u32) -> u64 {
        self.runs
            .iter()
            .map(|(nodes, ranks)| nodes * u64::from(ranks[component].min(round)))
            .sum()
    }

    /// How many ranks of a component a node takes in each round, and the number of rounds.
    fn rounds(&self, component: usize) -> (u32, u32) {
        let most = self
            .runs
            .iter()
            .map(|run| run.1[component])
            .max()
            .unwrap_or(0);
        if self.distribution == Distribution::Cyclic {
            (1, most)
        } else {
            (most, 1)
        }
    }

    pub fn seat_of(&self, mut rank: u64) -> Option<Seat> {
        let component = self.components().find(|component| {
            let within = rank < self.processes_of(*component);
            rank -= if within {
                0
            } else {
                self.processes_of(*component)
            };
            within
        })?;
        let (each, rounds) = self.rounds(component);
        let round = super::solve::greatest(0, i64::from(rounds) - 1, |round| {
            self.before_round(component, round as u32) <= rank
        }) as u32;
        rank -= self.before_round(component, round);
        self.placed_runs()
            .find_map(|(run, first_node, nodes, ranks)| {
                let here = u64::from(ranks[component].saturating_sub(round).min(each));
                if rank >= here * nodes {
                    rank -= here * nodes;
                    return None;
                }
                let local_rank =
                    ranks[..component].iter().sum::<u32>() + round + (rank % here) as u32;
                Some(Seat {
                    run,
                    node: first_node + rank / here,
                    local_rank,
                })
            })
    }

    pub fn rank_of(&self, seat: Seat) -> u64 {
        let (ranks, mut position, mut component) = (&self.runs[seat.run].1, seat.local_rank, 0);
        while position >= ranks[component] {
            position -= ranks[component];
            component += 1;
        }
        let each = self.rounds(component).0;
        let round = position / each;
        let on_earlier_nodes = self.placed_runs().map(|(_, first_node, nodes, ranks)| {
            nodes.min(seat.node.saturating_sub(first_node))
                * u64::from(ranks[component].saturating_sub(round).min(each))
        });
        (0..component)
            .map(|earlier| self.processes_of(earlier))
            .sum::<u64>()
            + self.before_round(component, round)
            + on_earlier_nodes.sum::<u64>()
            + u64::from(position % each)
    }

    /// All ranks in order.
    pub fn stretches(&self) -> impl Iterator<Item = Stretch> {
        let rounds = self.components().flat_map(|component| {
            let (each, rounds) = self.rounds(component);
            (0..rounds).map(move |round| (component, round, each))
        });
        let seats = rounds.flat_map(|(component, round, each)| {
            self.placed_runs()
                .filter(move |run| run.3[component] > round)
                .flat_map(move |(run, first_node, nodes, ranks)| {
                    let (local_rank, count) = (
                        ranks[..component].iter().sum::<u32>() + round,
                        each.min(ranks[component] - round),
                    );
                    (first_node..first_node + nodes).map(move |node| {
                        (
                            Seat {
                                run,
                                node,
                                local_rank,
                            },
                            count,
                        )
                    })
                })
        });
        seats.scan(0, |next, (seat, count)| {
            *next += u64::from(count);
            Some(Stretch {
                first_rank: *next - u64::from(count),
                count,
                seat,
            })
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
            let each = |stretch: Stretch| {
                (0..stretch.count).map(move |n| Seat {
                    local_rank: stretch.seat.local_rank + n,
                    ..stretch.seat
                })
            };
            let seats: Vec<Seat> = numbering.stretches().flat_map(each).collect();
            assert_eq!(
                seats.iter().map(|seat| seat.node).collect::<Vec<_>>(),
                nodes
            );
            for (rank, seat) in (0..).zip(seats) {
                assert_eq!(
                    (numbering.seat_of(rank), numbering.rank_of(seat)),
                    (Some(seat), rank)
                );
            }
            assert_eq!(numbering.seat_of(9), None);
        }
    }
}
