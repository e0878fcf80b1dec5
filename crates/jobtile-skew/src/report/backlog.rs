//! Ranks that pulled away from one that needs them, and what piled up there.

use crate::graph::Graph;
use crate::trace::steps::Steps;
use crate::trace::{Kind, Trace};

/// A smaller lead is that of a pipeline in good order.
const LEAST_LEAD: u32 = 4;

/// Those that got well ahead of a rank that needs them and cannot hold them back.
pub fn runaways(steps: &Steps, graph: &Graph) -> Vec<u32> {
    let (ranks, groups) = (steps.ranks(), graph.groups());
    let is_free_of = |node: u32, other: u32| groups[node as usize] != groups[other as usize];
    let runs_away = |(node, rank): &(u32, &u32)| {
        let mut next = graph
            .leaving(*node)
            .iter()
            .filter(|edge| is_free_of(*node, edge.to));
        next.any(|edge| {
            let beyond = if (edge.to as usize) < ranks.len() {
                std::slice::from_ref(edge)
            } else {
                graph.leaving(edge.to)
            };
            beyond.iter().any(|edge| {
                steps.progress.lead(**rank, ranks[edge.to as usize]) >= LEAST_LEAD + edge.lag
            })
        })
    };
    (0..)
        .zip(&ranks)
        .filter(runs_away)
        .map(|(_, rank)| *rank)
        .collect()
}

/// What had been sent to a rank, and not yet received.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub rank: u32,
    pub messages: i64,
    pub bytes: i64,
    pub time: i64,
}

impl Backlog {
    /// Of the messages of these senders.
    pub fn longest(trace: &Trace, senders: &[u32]) -> Option<Self> {
        let mut taken = vec![None; trace.meetings.len()];
        for (number, rank) in (0..).zip(&trace.ranks) {
            let own = rank
                .operations
                .iter()
                .filter(|one| one.kind == Kind::ToRoot && one.peer == Some(number));
            own.filter_map(|one| one.link.zip(one.done))
                .for_each(|(meeting, done)| taken[meeting as usize] = Some(done));
        }
        let mut changes = Vec::new();
        for one in senders
            .iter()
            .flat_map(|rank| &trace.ranks[*rank as usize].operations)
        {
            let (receiver, received) = match (one.kind, one.peer) {
                (Kind::Send, Some(receiver)) => (
                    receiver,
                    trace.partner(one).and_then(|receive| receive.done),
                ),
                (Kind::ToRoot, Some(root)) => {
                    (root, one.link.and_then(|meeting| taken[meeting as usize]))
                }
                _ => continue,
            };
            let bytes = one.bytes.min(1 << 36) as i64;
            changes.extend([
                (receiver, one.posted, 1, bytes),
                (
                    receiver,
                    received.unwrap_or(trace.end).max(one.posted + 1),
                    -1,
                    -bytes,
                ),
            ]);
        }
        changes.sort_unstable();
        let levels = changes
            .into_iter()
            .scan((0, 0i64), |level, (rank, time, messages, bytes)| {
                *level = (level.0 + messages, level.1.wrapping_add(bytes));
                Some(Self {
                    rank,
                    messages: level.0,
                    bytes: level.1,
                    time,
                })
            });
        levels.max_by_key(|level| level.messages)
    }
}
