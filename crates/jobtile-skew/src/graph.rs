//! Who needs whom, and the least sums of lags along those needs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

pub const UNREACHED: u64 = u64::MAX;
/// The search for the diameter visits at most so many nodes and edges.
const MOST_VISITS: usize = 400_000_000;

/// Step n of `to` needs step n - `lag` of `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: u32,
    pub to: u32,
    pub lag: u32,
}

/// Nodes from `ranks` up are meeting points, which stand for an edge between every pair of their ranks.
pub struct Graph {
    ranks: usize,
    /// Where each node's edges start.
    starts: Vec<usize>,
    edges: Vec<Edge>,
}

/// The greatest skew. The two figures differ only if the search was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Diameter {
    pub at_least: u64,
    pub at_most: u64,
    /// The rank whose stall gives the first.
    pub from: u32,
}

impl Diameter {
    pub fn exactly(skew: u64, from: u32) -> Self {
        Self {
            at_least: skew,
            at_most: skew,
            from,
        }
    }
}

impl Graph {
    pub fn new(ranks: usize, mut edges: Vec<Edge>) -> Self {
        let nodes = edges
            .iter()
            .map(|edge| edge.from.max(edge.to) as usize + 1)
            .fold(ranks, usize::max);
        edges.sort_by_key(|edge| edge.from);
        let mut starts = vec![0; nodes + 1];
        edges
            .iter()
            .for_each(|edge| starts[edge.from as usize + 1] += 1);
        (0..nodes).for_each(|node| starts[node + 1] += starts[node]);
        Self {
            ranks,
            starts,
            edges,
        }
    }

    pub fn leaving(&self, node: u32) -> &[Edge] {
        &self.edges[self.starts[node as usize]..self.starts[node as usize + 1]]
    }

    pub fn reversed(&self) -> Self {
        Self::new(
            self.ranks,
            self.edges
                .iter()
                .map(|edge| Edge {
                    from: edge.to,
                    to: edge.from,
                    ..*edge
                })
                .collect(),
        )
    }

    /// For each rank, the least of a source's own figure plus the lags from there.
    pub fn distances(&self, sources: impl IntoIterator<Item = (u32, u64)>) -> Vec<u64> {
        let mut best = vec![UNREACHED; self.starts.len() - 1];
        // Where lags are equal, nodes are found in order and need no heap.
        let (mut in_order, mut others) = (VecDeque::<(u64, u32)>::new(), BinaryHeap::new());
        for (node, distance) in sources {
            best[node as usize] = distance.min(best[node as usize]);
            others.push(Reverse((distance, node)));
        }
        loop {
            let is_first = |front: &mut (u64, u32)| {
                others
                    .peek()
                    .is_none_or(|Reverse(other)| front.0 <= other.0)
            };
            let Some((distance, node)) = in_order
                .pop_front_if(is_first)
                .or_else(|| Some(others.pop()?.0))
            else {
                break;
            };
            for edge in if distance == best[node as usize] {
                self.leaving(node)
            } else {
                &[]
            } {
                let further = distance + u64::from(edge.lag);
                if further < best[edge.to as usize] {
                    best[edge.to as usize] = further;
                    match in_order.back() {
                        Some((last, _)) if *last > further => {
                            others.push(Reverse((further, edge.to)))
                        }
                        _ => in_order.push_back((further, edge.to)),
                    }
                }
            }
        }
        best.truncate(self.ranks);
        best
    }

    /// For each node, the number of the largest group in which all reach each other. No edge leaves group 0.
    pub fn groups(&self) -> Vec<u32> {
        let mut graph = DiGraph::<(), ()>::with_capacity(self.starts.len(), self.edges.len());
        (1..self.starts.len()).for_each(|_| _ = graph.add_node(()));
        graph.extend_with_edges(self.edges.iter().map(|edge| (edge.from, edge.to)));
        let mut groups = vec![0; graph.node_count()];
        for (number, members) in (0..).zip(kosaraju_scc(&graph)) {
            members
                .iter()
                .for_each(|node| groups[node.index()] = number);
        }
        groups
    }

    /// The ranks that some other rank cannot hold back.
    pub fn runaways(&self) -> Vec<u32> {
        let groups = self.groups();
        let last = (0..self.ranks as u32)
            .min_by_key(|rank| groups[*rank as usize])
            .unwrap_or(0);
        let is_held_by_all = !self.reversed().distances([(last, 0)]).contains(&UNREACHED);
        (0..self.ranks as u32)
            .filter(|rank| !is_held_by_all || groups[*rank as usize] != groups[last as usize])
            .collect()
    }

    /// Nothing if some rank does not reach some other.
    ///
    /// Each search from a pivot bounds how far every other rank reaches, so few are needed unless all ranks are alike.
    pub fn diameter(&self) -> Option<Diameter> {
        let (reversed, longest) = (
            self.reversed(),
            self.edges.iter().map(|edge| edge.lag).max().unwrap_or(0),
        );
        let (mut most, mut least) = (
            vec![(self.ranks as u64 - 1) * u64::from(longest); self.ranks],
            vec![0; self.ranks],
        );
        let (mut found, mut pivot) = (Diameter::exactly(0, 0), 0);
        for round in 0..(MOST_VISITS / 2 / (self.starts.len() + self.edges.len())).max(8) {
            let [from_pivot, to_pivot] =
                [self, &reversed].map(|graph| graph.distances([(pivot as u32, 0)]));
            let reach = from_pivot
                .into_iter()
                .max()
                .filter(|far| *far != UNREACHED && !to_pivot.contains(&UNREACHED))?;
            for (rank, distance) in to_pivot.into_iter().enumerate() {
                (most[rank], least[rank]) =
                    (most[rank].min(distance + reach), least[rank].max(distance));
            }
            least[pivot] = UNREACHED;
            found = if reach > found.at_least {
                Diameter::exactly(reach, pivot as u32)
            } else {
                found
            };
            let farthest = (0..self.ranks).max_by_key(|rank| (most[*rank], least[*rank]))?;
            found.at_most = most[farthest].max(found.at_least);
            if found.at_most == found.at_least {
                break;
            }
            let is_for_a_centre = round % 2 == 1 && round < 64;
            pivot = if is_for_a_centre {
                (0..self.ranks).min_by_key(|rank| least[*rank])?
            } else {
                farthest
            };
        }
        Some(found)
    }
}
