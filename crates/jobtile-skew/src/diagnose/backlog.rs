//! Ranks that pulled away from one that needs them, and what piled up there.

use crate::graph::Graph;
use crate::trace::steps::Steps;
use crate::trace::{Kind, Trace};

/// A smaller lead is that of a pipeline in good order.
const MIN_LEAD: u32 = 4;

/// The ranks that got well ahead of a rank that needs them and cannot hold them back.
pub fn runaways(trace: &Trace, steps: &Steps, graph: &Graph) -> Vec<u32> {
    let ranks = steps.ranks();
    let component_of = graph.strong_components();
    let mut runaways = Vec::new();
    for (node, &rank) in (0u32..).zip(&ranks) {
        for edge in graph.leaving(node) {
            let is_held_back = component_of[node as usize] == component_of[edge.to as usize];
            if is_held_back {
                continue;
            }
            // An edge to a meeting point stands for the edges that leave that point.
            let needs = if (edge.to as usize) < ranks.len() {
                std::slice::from_ref(edge)
            } else {
                graph.leaving(edge.to)
            };
            let is_far_ahead = needs.iter().any(|need| {
                steps.lead(trace, rank, ranks[need.to as usize]) >= MIN_LEAD + need.lag
            });
            if is_far_ahead {
                runaways.push(rank);
                break;
            }
        }
    }
    runaways
}

/// A change in a rank's backlog. The fields' order sorts changes by rank and then by time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    rank: u32,
    time: i64,
    messages: i64,
    bytes: i64,
}

/// For each meeting that gathers at a root, when the root was done with it.
fn root_completions(trace: &Trace) -> Vec<Option<i64>> {
    let mut completions = vec![None; trace.meetings.len()];
    for (number, rank) in (0..).zip(&trace.ranks) {
        for operation in rank.operations() {
            let is_root = operation.kind == Kind::ToRoot && operation.peer == Some(number);
            if is_root && let (Some(meeting), Some(done)) = (operation.link, rank.done(&operation))
            {
                completions[meeting as usize] = Some(done);
            }
        }
    }
    completions
}

/// The sending and the receipt of each message of these senders, sorted.
fn changes(trace: &Trace, senders: &[u32]) -> Vec<Change> {
    let completions = root_completions(trace);
    let mut changes = Vec::new();
    for &sender in senders {
        let own = &trace.ranks[sender as usize];
        for operation in own.operations() {
            let posted = own.posted(&operation);
            let Some(rank) = operation.peer else {
                continue;
            };
            let received = match operation.kind {
                Kind::Send => trace
                    .partner(&operation)
                    .and_then(|receive| trace.ranks[rank as usize].done(&receive)),
                Kind::ToRoot => operation
                    .link
                    .and_then(|meeting| completions[meeting as usize]),
                _ => continue,
            };
            let received = received.unwrap_or(trace.end).max(posted + 1);
            let bytes = operation.bytes.min(1 << 36) as i64;
            changes.push(Change {
                rank,
                time: posted,
                messages: 1,
                bytes,
            });
            changes.push(Change {
                rank,
                time: received,
                messages: -1,
                bytes: -bytes,
            });
        }
    }
    changes.sort_unstable();
    changes
}

/// What had been sent to a rank, and not yet received.
#[derive(Clone, Copy)]
pub struct Backlog {
    /// The rank that the messages were for.
    pub rank: u32,
    /// Their number.
    pub messages: i64,
    /// Their size.
    pub bytes: i64,
    /// When they were waiting, in nanoseconds.
    pub time: i64,
}

impl Backlog {
    /// The longest backlog of these senders' messages at any rank and time.
    pub fn longest(trace: &Trace, senders: &[u32]) -> Option<Self> {
        if senders.is_empty() {
            return None;
        }
        // Each rank's changes add up to zero, so one running sum serves all ranks.
        let mut messages = 0;
        let mut bytes = 0i64;
        let mut longest: Option<Self> = None;
        for change in changes(trace, senders) {
            messages += change.messages;
            bytes = bytes.wrapping_add(change.bytes);
            if longest.is_none_or(|longest| messages >= longest.messages) {
                longest = Some(Self {
                    rank: change.rank,
                    messages,
                    bytes,
                    time: change.time,
                });
            }
        }
        longest
    }
}
