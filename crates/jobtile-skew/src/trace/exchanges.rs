//! The graph of who needed whom in a trace, with the steps by which each exchange lets a rank get ahead.

use std::collections::BTreeMap;

use super::steps::Steps;
use super::{Kind, Operation, Trace};
use crate::graph::{Edge, Graph};

/// Follows the exchanges between two sides in their order. Until it needs one, a rank runs on what the one before gave.
#[derive(Clone, Copy, Default)]
struct Lag {
    /// The steps that the giving side had done when it posted the latest.
    given: u32,
    max: u32,
}

impl Lag {
    /// Adds an exchange that the other side needed when it had done `needed` steps.
    fn add(&mut self, given: u32, needed: u32) {
        self.max = self.max.max(needed.saturating_sub(self.given));
        self.given = self.given.max(given);
    }

    /// The most steps by which the `held` ranks can be ahead, unless they are not held back between start and end.
    fn limit(mut self, steps: &Steps, held: &[u32]) -> Option<u32> {
        for rank in held {
            self.add(0, steps.count_of(*rank) as u32);
        }
        (self.max + 1 < steps.count).then_some(self.max)
    }
}

/// A meeting, by the fewest steps that any giver had done and the most that any taker had.
#[derive(Clone, Copy)]
struct Exchange {
    kind: Kind,
    root: Option<u32>,
    given: u32,
    needed: u32,
}

struct Exchanges<'a> {
    trace: &'a Trace,
    steps: &'a Steps,
    /// The ranks that have steps. Their positions are the graph's nodes.
    ranks: Vec<u32>,
    meetings: Vec<Option<Exchange>>,
    edges: Vec<Edge>,
}

impl Exchanges<'_> {
    fn node(&self, rank: u32) -> Option<u32> {
        Some(self.ranks.binary_search(&rank).ok()? as u32)
    }

    fn add_meeting(&mut self, rank: u32, operation: &Operation, given: u32, needed: u32) {
        let Some(place) = operation
            .link
            .and_then(|link| self.meetings.get_mut(link as usize))
        else {
            return;
        };
        let exchange = place.get_or_insert(Exchange {
            kind: operation.kind,
            root: operation.peer,
            given: u32::MAX,
            needed: 0,
        });
        let is_root = operation.peer == Some(rank);
        if is_root || operation.kind != Kind::FromRoot {
            exchange.given = exchange.given.min(given);
        }
        if is_root || operation.kind != Kind::ToRoot {
            exchange.needed = exchange.needed.max(needed);
        }
    }

    /// Adds the edges of the messages that a rank needed, and notes its part in the meetings.
    fn add_rank(&mut self, number: u32) {
        let (trace, steps) = (self.trace, self.steps);
        let mut givers: BTreeMap<u32, Lag> = BTreeMap::new();
        let mut posted = 0;
        for operation in trace.ranks[number as usize].operations() {
            let is_needed = match operation.kind {
                Kind::Probe | Kind::Other | Kind::AmongSome => false,
                Kind::Send => operation.is_rendezvous(),
                _ => true,
            };
            if !is_needed {
                continue;
            }
            posted = steps.done_near(number, operation.posted_in, posted);
            let needed = match operation.done_in {
                Some(call) if call == operation.posted_in => posted,
                Some(call) => steps.done_near(number, call, posted),
                None => steps.count_of(number) as u32,
            };
            if operation.kind.is_collective() {
                self.add_meeting(number, &operation, posted, needed);
            } else if let Some(giver) = trace.partner_arrival(&operation) {
                let lag = givers.entry(giver.rank).or_default();
                lag.add(steps.done_near(giver.rank, giver.call, lag.given), needed);
            }
        }
        for (giver, lag) in givers {
            if let (Some(from), Some(to), Some(lag)) = (
                self.node(giver),
                self.node(number),
                lag.limit(steps, &[number]),
            ) {
                self.edges.push(Edge { from, to, lag });
            }
        }
    }

    /// Adds a meeting point for the collectives of each kind, communicator and root.
    fn add_meeting_points(&mut self) {
        let mut series = BTreeMap::new();
        for (meeting, exchange) in self.trace.meetings.iter().zip(&self.meetings) {
            if let Some(Exchange {
                kind,
                root,
                given,
                needed,
            }) = *exchange
            {
                let (_, lag) = series
                    .entry((meeting.communicator, kind as u8, root))
                    .or_insert((kind, Lag::default()));
                if given != u32::MAX {
                    lag.add(given, needed);
                }
            }
        }
        for (point, ((communicator, _, root), (kind, lag))) in
            (self.ranks.len() as u32..).zip(series)
        {
            let members = &*self.trace.communicators[communicator as usize];
            let held = if kind == Kind::ToRoot {
                root.as_slice()
            } else {
                members
            };
            let Some(lag) = lag.limit(self.steps, held) else {
                continue;
            };
            for &member in members {
                let Some(node) = self.node(member) else {
                    continue;
                };
                let is_root = root == Some(member);
                if is_root || kind != Kind::FromRoot {
                    self.edges.push(Edge {
                        from: node,
                        to: point,
                        lag: 0,
                    });
                }
                if is_root || kind != Kind::ToRoot {
                    self.edges.push(Edge {
                        from: point,
                        to: node,
                        lag,
                    });
                }
            }
        }
    }
}

impl Trace {
    /// The graph of who needed whom. Its nodes are the positions in [`Steps::ranks`], and one more for each repeated
    /// collective.
    pub fn exchanges(&self, steps: &Steps) -> Graph {
        let meetings = vec![None; self.meetings.len()];
        let mut exchanges = Exchanges {
            trace: self,
            steps,
            ranks: steps.ranks(),
            meetings,
            edges: Vec::new(),
        };
        for rank in steps.ranks() {
            exchanges.add_rank(rank);
        }
        exchanges.add_meeting_points();
        Graph::new(exchanges.ranks.len(), exchanges.edges)
    }
}
