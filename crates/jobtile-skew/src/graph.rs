//! The graph of which rank needs which, and its shortest paths: the least sums of lags along those needs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

/// The distance to a node that no path leads to.
pub const UNREACHED: u64 = u64::MAX;
/// The search for the diameter visits at most so many nodes and edges.
const MAX_VISITS: usize = 400_000_000;

/// Step n of `to` needs step n - `lag` of `from`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The node that is needed.
    pub from: u32,
    /// The node that needs it.
    pub to: u32,
    /// How many steps `to` may be ahead of `from`.
    pub lag: u32,
}

/// The needs between ranks. Nodes from `ranks` up are meeting points, which stand for an edge between every pair of
/// their ranks.
pub struct Graph {
    ranks: usize,
    /// Where each node's edges start.
    starts: Vec<usize>,
    edges: Vec<Edge>,
}

/// The greatest skew. The two figures differ only if the search was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Diameter {
    /// The greatest skew that the search found.
    pub at_least: u64,
    /// The skew that is proven not to be passed.
    pub at_most: u64,
    /// The rank whose stall gives a skew of `at_least`.
    pub from: u32,
}

impl Diameter {
    /// A diameter that is known exactly.
    pub fn exactly(skew: u64, from: u32) -> Self {
        Self {
            at_least: skew,
            at_most: skew,
            from,
        }
    }
}

/// The queue of Dijkstra's search, of distances and nodes. Where lags are equal, nodes are found in order and need no
/// heap.
#[derive(Default)]
struct Frontier {
    in_order: VecDeque<(u64, u32)>,
    heap: BinaryHeap<Reverse<(u64, u32)>>,
}

impl Frontier {
    fn push(&mut self, distance: u64, node: u32) {
        match self.in_order.back() {
            Some((last, _)) if *last > distance => self.heap.push(Reverse((distance, node))),
            _ => self.in_order.push_back((distance, node)),
        }
    }

    fn pop_nearest(&mut self) -> Option<(u64, u32)> {
        let is_heap_nearer = match (self.in_order.front(), self.heap.peek()) {
            (Some((front, _)), Some(Reverse((top, _)))) => top < front,
            (Some(_), None) => false,
            (None, _) => true,
        };
        if is_heap_nearer {
            self.heap.pop().map(|Reverse(entry)| entry)
        } else {
            self.in_order.pop_front()
        }
    }
}

impl Graph {
    /// Makes the graph of some edges between `ranks` ranks and any meeting points.
    pub fn new(ranks: usize, mut edges: Vec<Edge>) -> Self {
        let mut nodes = ranks;
        for edge in &edges {
            nodes = nodes.max(edge.from.max(edge.to) as usize + 1);
        }
        edges.sort_by_key(|edge| edge.from);
        let mut starts = vec![0; nodes + 1];
        for edge in &edges {
            starts[edge.from as usize + 1] += 1;
        }
        for node in 0..nodes {
            starts[node + 1] += starts[node];
        }
        Self {
            ranks,
            starts,
            edges,
        }
    }

    /// The edges that leave a node.
    pub fn leaving(&self, node: u32) -> &[Edge] {
        &self.edges[self.starts[node as usize]..self.starts[node as usize + 1]]
    }

    /// The same graph with every edge turned round.
    pub fn reversed(&self) -> Self {
        let edges = self.edges.iter().map(|edge| Edge {
            from: edge.to,
            to: edge.from,
            lag: edge.lag,
        });
        Self::new(self.ranks, edges.collect())
    }

    /// For each rank, the least of a source's own distance plus the lags from there, by Dijkstra's algorithm.
    pub fn distances(&self, sources: impl IntoIterator<Item = (u32, u64)>) -> Vec<u64> {
        let mut best = vec![UNREACHED; self.starts.len() - 1];
        let mut frontier = Frontier::default();
        for (node, distance) in sources {
            best[node as usize] = distance.min(best[node as usize]);
            frontier.heap.push(Reverse((distance, node)));
        }
        while let Some((distance, node)) = frontier.pop_nearest() {
            if distance != best[node as usize] {
                continue;
            }
            for edge in self.leaving(node) {
                let further = distance + u64::from(edge.lag);
                if further < best[edge.to as usize] {
                    best[edge.to as usize] = further;
                    frontier.push(further, edge.to);
                }
            }
        }
        best.truncate(self.ranks);
        best
    }

    /// For each node, the number of its strongly connected component. No edge leaves component 0.
    pub fn strong_components(&self) -> Vec<u32> {
        let nodes = self.starts.len() - 1;
        let mut graph = DiGraph::<(), ()>::with_capacity(nodes, self.edges.len());
        for _ in 0..nodes {
            graph.add_node(());
        }
        graph.extend_with_edges(self.edges.iter().map(|edge| (edge.from, edge.to)));
        let mut component_of = vec![0; nodes];
        for (number, members) in (0..).zip(kosaraju_scc(&graph)) {
            for node in members {
                component_of[node.index()] = number;
            }
        }
        component_of
    }

    /// The ranks that some other rank cannot hold back.
    pub fn runaways(&self) -> Vec<u32> {
        let component_of = self.strong_components();
        let last = (0..self.ranks as u32)
            .min_by_key(|rank| component_of[*rank as usize])
            .unwrap_or(0);
        let is_held_by_all = !self.reversed().distances([(last, 0)]).contains(&UNREACHED);
        (0..self.ranks as u32)
            .filter(|rank| {
                !is_held_by_all || component_of[*rank as usize] != component_of[last as usize]
            })
            .collect()
    }

    /// The longest of the shortest paths between ranks, or `None` if some rank does not reach some other.
    ///
    /// This is the method of bounding eccentricities. Each search from a pivot bounds how far every other rank reaches, so
    /// few are needed unless all ranks are alike.
    pub fn diameter(&self) -> Option<Diameter> {
        let reversed = self.reversed();
        let max_lag = self.edges.iter().map(|edge| edge.lag).max().unwrap_or(0);
        let mut upper = vec![(self.ranks as u64 - 1) * u64::from(max_lag); self.ranks];
        let mut lower = vec![0; self.ranks];
        let mut found = Diameter::exactly(0, 0);
        let mut pivot = 0;
        let rounds = (MAX_VISITS / 2 / (self.starts.len() + self.edges.len())).max(8);
        for round in 0..rounds {
            let reach = self.distances([(pivot as u32, 0)]).into_iter().max()?;
            let to_pivot = reversed.distances([(pivot as u32, 0)]);
            if reach == UNREACHED || to_pivot.contains(&UNREACHED) {
                return None;
            }
            for (rank, distance) in to_pivot.into_iter().enumerate() {
                upper[rank] = upper[rank].min(distance + reach);
                lower[rank] = lower[rank].max(distance);
            }
            // This keeps the pivot from being chosen as a centre again.
            lower[pivot] = UNREACHED;
            if reach > found.at_least {
                found = Diameter::exactly(reach, pivot as u32);
            }
            let farthest = (0..self.ranks).max_by_key(|rank| (upper[*rank], lower[*rank]))?;
            found.at_most = upper[farthest].max(found.at_least);
            if found.at_most == found.at_least {
                break;
            }
            let is_for_a_centre = round % 2 == 1 && round < 64;
            pivot = if is_for_a_centre {
                (0..self.ranks).min_by_key(|rank| lower[*rank])?
            } else {
                farthest
            };
        }
        Some(found)
    }
}
