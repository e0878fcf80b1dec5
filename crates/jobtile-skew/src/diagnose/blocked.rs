//! Whom each rank waits for at the end of a recording that stops early, as a graph.

use foldhash::HashMap;

use crate::graph::{Edge, Graph};
use crate::trace::{Kind, Operation, Rank, Stop, Trace};

const ANY_TAG: i32 = -1;

/// A send that no receive has taken.
#[derive(Clone, Copy)]
pub struct Unreceived {
    pub sender: u32,
    pub send: Operation,
}

/// What a rank's last call lacks.
#[derive(Clone, Default)]
pub struct Needs {
    /// The operations that cannot complete as things are.
    pub operations: Vec<Operation>,
    /// The nodes of which any may let it go on.
    nodes: Vec<u32>,
}

/// The ranks that are blocked, and on whom. A node beyond the ranks stands for the members that a collective or a
/// receive from any source waits for.
pub struct Blocked<'a> {
    trace: &'a Trace,
    pub needs: Vec<Needs>,
    /// For each rank, the messages that were sent to it and that no receive is known to take.
    pub unreceived: Vec<Vec<Unreceived>>,
    /// The ranks that each node beyond the ranks stands for.
    crowds: Vec<Vec<u32>>,
    crowd_nodes: HashMap<Crowd, u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Crowd {
    Meeting(u32),
    Communicator(u32),
}

/// The nanoseconds for which a rank had been inside its last call or outside MPI, when it was last seen.
pub fn age(rank: &Rank) -> i64 {
    rank.stop.map_or(0, |stop| (rank.end - stop.since).max(0))
}

/// Whether a receive could take a message.
pub fn takes(receive: &Operation, message: &Unreceived) -> bool {
    let has_sender = receive.is_wildcard || receive.peer == Some(message.sender);
    has_sender
        && receive.communicator == message.send.communicator
        && [ANY_TAG, message.send.tag].contains(&receive.tag)
}

/// The operations that a rank's last call waits for.
pub fn awaited_at_the_end(rank: &Rank) -> Vec<Operation> {
    match (rank.stop, rank.call_count().checked_sub(1)) {
        (
            Some(Stop {
                is_inside: true, ..
            }),
            Some(last),
        ) => rank
            .awaited(&rank.call(last))
            .map(|id| rank.operation(id))
            .collect(),
        _ => Vec::new(),
    }
}

impl<'a> Blocked<'a> {
    /// Finds what the ranks lack for which `is_blocked` holds.
    pub fn of(trace: &'a Trace, is_blocked: impl Fn(&Rank) -> bool) -> Self {
        let count = trace.ranks.len();
        let mut blocked = Self {
            trace,
            needs: vec![Needs::default(); count],
            unreceived: vec![Vec::new(); count],
            crowds: Vec::new(),
            crowd_nodes: HashMap::default(),
        };
        let blocked_ranks = trace.ranks_where(is_blocked);
        if blocked_ranks.is_empty() {
            return blocked;
        }
        let mut open_receives = vec![Vec::new(); count];
        for (sender, rank) in (0..)
            .zip(&trace.ranks)
            .filter(|(_, rank)| rank.has_peers || rank.stop.is_some())
        {
            let first = blocked.first_comparable(rank);
            for operation in (first..rank.operation_count() as u32).map(|id| rank.operation(id)) {
                match (operation.kind, operation.peer, operation.link) {
                    (Kind::Send, Some(peer), None) => {
                        blocked.unreceived[peer as usize].push(Unreceived {
                            sender,
                            send: operation,
                        })
                    }
                    (Kind::Receive, _, None) if operation.done_in.is_none() => {
                        open_receives[sender as usize].push(operation)
                    }
                    _ => {}
                }
            }
        }
        for number in blocked_ranks {
            blocked.add_needs(number, &open_receives);
        }
        blocked
    }

    /// Where a trace lacks the start of the run, the receives of a rank's first sends may have been dropped. This gives
    /// the index of the first operation of which that is unlikely.
    fn first_comparable(&self, rank: &Rank) -> u32 {
        let count = rank.operation_count() as u32;
        if self.trace.start > 0 && count > 100 {
            count / 2
        } else {
            0
        }
    }

    fn crowd(&mut self, crowd: Crowd) -> Option<u32> {
        let trace = self.trace;
        let node = *self.crowd_nodes.entry(crowd).or_insert_with(|| {
            self.crowds.push(match crowd {
                Crowd::Communicator(number) => trace.communicators[number as usize].to_vec(),
                Crowd::Meeting(number) => {
                    let meeting = &trace.meetings[number as usize];
                    if meeting.is_mismatched {
                        trace.members(meeting).to_vec()
                    } else {
                        trace.missing_members(meeting)
                    }
                }
            });
            (trace.ranks.len() + self.crowds.len() - 1) as u32
        });
        (!self.ranks_of(node).is_empty()).then_some(node)
    }

    /// The node that an operation of a rank waits for, unless it has what it needs.
    fn lack(
        &mut self,
        number: u32,
        operation: &Operation,
        open_receives: &[Vec<Operation>],
    ) -> Option<u32> {
        if operation.kind.is_collective() {
            let node = self.crowd(Crowd::Meeting(operation.link?))?;
            let root = operation.peer.filter(|root| {
                operation.kind == Kind::FromRoot
                    && *root != number
                    && self.ranks_of(node).contains(root)
            });
            return Some(root.unwrap_or(node));
        }
        if operation.link.is_some() {
            return None;
        }
        match operation.kind {
            Kind::Send => {
                let message = Unreceived {
                    sender: number,
                    send: *operation,
                };
                operation.peer.filter(|peer| {
                    !open_receives[*peer as usize]
                        .iter()
                        .any(|receive| takes(receive, &message))
                })
            }
            Kind::Other => operation.peer.filter(|peer| {
                self.trace.ranks[*peer as usize]
                    .stop
                    .is_some_and(|stop| !stop.is_inside)
            }),
            _ if self.unreceived[number as usize]
                .iter()
                .any(|message| takes(operation, message)) =>
            {
                None
            }
            _ if operation.is_wildcard => self.crowd(Crowd::Communicator(operation.communicator)),
            _ => operation.peer,
        }
    }

    fn add_needs(&mut self, number: u32, open_receives: &[Vec<Operation>]) {
        let mut lacks = Vec::new();
        for operation in awaited_at_the_end(&self.trace.ranks[number as usize]) {
            lacks.extend(
                self.lack(number, &operation, open_receives)
                    .map(|node| (operation, node)),
            );
        }
        // A small send is usually done at once, so it counts only if nothing else explains the wait.
        let is_sure =
            |operation: &Operation| operation.kind != Kind::Send || operation.is_rendezvous();
        if lacks.iter().any(|(operation, _)| is_sure(operation)) {
            lacks.retain(|(operation, _)| is_sure(operation));
        }
        let (operations, nodes) = lacks.into_iter().unzip();
        self.needs[number as usize] = Needs { operations, nodes };
    }

    fn ranks_of(&self, crowd: u32) -> &[u32] {
        &self.crowds[crowd as usize - self.trace.ranks.len()]
    }

    /// The ranks that some ranks wait for directly, rising.
    pub fn awaited_by(&self, ranks: &[u32]) -> Vec<u32> {
        let mut nodes: Vec<u32> = ranks
            .iter()
            .flat_map(|rank| &self.needs[*rank as usize].nodes)
            .copied()
            .collect();
        nodes.sort_unstable();
        nodes.dedup();
        let crowds =
            nodes.split_off(nodes.partition_point(|node| (*node as usize) < self.needs.len()));
        for crowd in crowds {
            nodes.extend(
                self.ranks_of(crowd)
                    .iter()
                    .filter(|member| ranks.binary_search(member).is_err()),
            );
        }
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// The groups of ranks that wait only for each other, and the ranks that are waited for but wait for nobody. These are
    /// the strongly connected components that no edge leaves.
    pub fn knots_and_roots(&self) -> (Vec<Vec<u32>>, Vec<u32>) {
        let mut edges = Vec::new();
        for (from, nodes) in (0..).zip(
            self.needs
                .iter()
                .map(|needs| &needs.nodes)
                .chain(&self.crowds),
        ) {
            edges.extend(nodes.iter().map(|to| Edge {
                from,
                to: *to,
                lag: 0,
            }));
        }
        let component_of = Graph::new(self.needs.len(), edges.clone()).strong_components();
        let mut has_exit = vec![false; component_of.len()];
        let mut is_awaited = vec![false; component_of.len()];
        for edge in &edges {
            let from = component_of[edge.from as usize];
            has_exit[from as usize] |= from != component_of[edge.to as usize];
            is_awaited[edge.to as usize] = true;
        }
        let mut knots = vec![Vec::new(); component_of.len()];
        let mut roots = Vec::new();
        for (rank, needs) in self.needs.iter().enumerate() {
            let component = component_of[rank] as usize;
            if needs.nodes.is_empty() && is_awaited[rank] {
                roots.push(rank as u32);
            } else if !needs.nodes.is_empty() && !has_exit[component] {
                knots[component].push(rank as u32);
            }
        }
        knots.retain(|knot| !knot.is_empty());
        knots.sort_unstable();
        (knots, roots)
    }

    /// A cycle within a knot: each rank waits for the next, and the last for the first.
    pub fn cycle(&self, knot: &[u32]) -> Vec<u32> {
        let mut path = Vec::new();
        let mut positions = HashMap::default();
        let mut rank = knot[0];
        while !positions.contains_key(&rank) {
            positions.insert(rank, path.len());
            path.push(rank);
            rank = self
                .awaited_by(&[rank])
                .into_iter()
                .find(|other| *other != rank)
                .unwrap_or(rank);
        }
        path.split_off(positions[&rank])
    }
}
