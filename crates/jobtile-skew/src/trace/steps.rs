//! A program does not say where its steps end, so they are found in its messages: a step is one round of what a rank
//! sends most often, and is done at the end of the longest stretch of work in that round.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::blame::Sums;
use super::waits::Wait;
use super::{Kind, Operation, Rank, Trace};
use crate::graph::{Edge, Graph};
use crate::progress::Progress;

/// A message above this waits for its receive in every library's default settings.
const EAGER_LIMIT: u64 = 65_536;
/// A rank with fewer rounds than this does not count as repeating itself.
const FEWEST_STEPS: usize = 3;

/// The operations of one kind with one peer or root on one communicator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Channel {
    kind: Kind,
    communicator: u32,
    peer: Option<u32>,
}

impl Channel {
    fn of(operation: &Operation) -> Self {
        Self {
            kind: operation.kind,
            communicator: operation.communicator,
            peer: operation.peer,
        }
    }
}

/// What an operation has in common with its repetitions in other steps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Signature {
    channel: Channel,
    tag: i32,
}

impl Signature {
    fn of(operation: &Operation) -> Self {
        // A collective's tag tells its function, while a message's may be the number of the step.
        let tag = if operation.kind.is_collective() {
            operation.tag
        } else {
            0
        };
        Self {
            channel: Channel::of(operation),
            tag,
        }
    }

    fn is_outgoing(self) -> bool {
        !matches!(self.channel.kind, Kind::Receive | Kind::Probe)
    }
}

/// How often a rank posts an operation, and the index at which it first does.
struct Occurrences {
    count: usize,
    first: usize,
}

/// The operation that marks a rank's rounds: the most frequent outgoing one, unless another is twice as frequent.
fn round_marker(rank: &Rank) -> Option<Signature> {
    let mut seen: HashMap<Signature, Occurrences> = HashMap::default();
    for (id, operation) in rank.operations.iter().enumerate() {
        if operation.peer.is_some() || operation.kind.is_collective() {
            let entry = seen.entry(Signature::of(operation));
            entry
                .or_insert(Occurrences {
                    count: 0,
                    first: id,
                })
                .count += 1;
        }
    }
    let max_count = seen.values().map(|occurrences| occurrences.count).max()?;
    let (marker, _) = seen.into_iter().max_by_key(|(signature, occurrences)| {
        let is_preferred = signature.is_outgoing() && 2 * occurrences.count > max_count;
        (is_preferred, occurrences.count, Reverse(occurrences.first))
    })?;
    Some(marker)
}

fn length(gap: &Range<i64>) -> i64 {
    gap.end - gap.start
}

/// The time at which each of a rank's rounds was done.
fn steps_of(rank: &Rank) -> Vec<u64> {
    let Some(marker) = round_marker(rank) else {
        return Vec::new();
    };
    let markers = rank
        .operations
        .iter()
        .filter(|operation| Signature::of(operation) == marker);
    let round_ends = markers.map(|operation| operation.posted).chain([rank.end]);
    let mut gaps = rank.gaps().peekable();
    let mut longest_gaps = Vec::new();
    for until in round_ends {
        let gaps_in_round = std::iter::from_fn(|| gaps.next_if(|gap| gap.end <= until));
        longest_gaps.push(gaps_in_round.max_by_key(length).unwrap_or(until..until));
    }
    // A rank that only takes messages may do so before the work of each step.
    let last = longest_gaps.len() - 1;
    let works_last =
        !marker.is_outgoing() && length(&longest_gaps[last]) > length(&longest_gaps[0]);
    if works_last {
        longest_gaps.remove(0);
    }
    if !works_last || !rank.has_finished {
        longest_gaps.pop();
    }
    longest_gaps.into_iter().map(|gap| gap.end as u64).collect()
}

/// Picks the ends of `steps` steps from those of a rank's rounds. A rank with half as many rounds or fewer gets none.
fn resample(rounds: &[u64], steps: usize) -> Vec<u64> {
    if steps == 0 || 2 * rounds.len() <= steps {
        return Vec::new();
    }
    (1..=steps)
        .map(|step| rounds[(step * rounds.len()).div_ceil(steps) - 1])
        .collect()
}

/// One dependence of a rank on another, by the steps that each had done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Exchange {
    /// The steps that the giving side had done when it posted. In a meeting, the fewest of any giver.
    given: u32,
    /// The steps that the other side had done when it needed that. In a meeting, the most of any taker.
    needed: u32,
}

/// All the dependences in a trace.
#[derive(Default)]
struct Exchanges {
    /// Those of messages, by the rank that gives and the rank that needs.
    messages: HashMap<(u32, u32), Vec<Exchange>>,
    /// Those of collectives, by channel and meeting.
    collectives: HashMap<Channel, HashMap<u32, Exchange>>,
}

/// The steps that were found in a trace, and when each rank had done each.
pub struct Steps {
    /// The number of steps, which is 0 if the program does not repeat itself.
    pub count: u32,
    pub(crate) progress: Progress,
}

impl Steps {
    /// Finds the steps. Ranks with far more rounds than most have several in a step, and those with far fewer are left
    /// out.
    pub fn of(trace: &Trace) -> Self {
        let mut ends: Vec<Vec<u64>> = trace.ranks.iter().map(steps_of).collect();
        let mut counts: Vec<usize> = ends
            .iter()
            .map(Vec::len)
            .filter(|count| *count >= FEWEST_STEPS)
            .collect();
        counts.sort_unstable();
        let middle = counts.len().saturating_sub(1) / 2;
        let usual = counts.get(middle).copied().unwrap_or(0);
        if trace.is_complete() || usual == 0 {
            for times in &mut ends {
                *times = resample(times, usual);
            }
        }
        Self {
            count: ends.iter().map(Vec::len).max().unwrap_or(0) as u32,
            progress: Progress(ends),
        }
    }

    fn done(&self, rank: u32, time: i64) -> u32 {
        self.progress.done_by(rank, time as u64)
    }

    /// The ranks whose steps were found.
    pub fn ranks(&self) -> Vec<u32> {
        (0..)
            .zip(&self.progress.0)
            .filter(|(_, times)| !times.is_empty())
            .map(|(rank, _)| rank)
            .collect()
    }

    /// The most steps by which the `held` ranks can be ahead, given their sorted exchanges. `None` means that the
    /// exchanges do not hold them back between the start and the end.
    fn lag(&self, exchanges: &[Exchange], held: &[u32]) -> Option<u32> {
        // Until it needs an exchange, a rank runs on what the one before gave it.
        let mut max_lag = None;
        let mut given = 0;
        for exchange in exchanges {
            max_lag = max_lag.max(Some(exchange.needed.saturating_sub(given)));
            given = exchange.given;
        }
        for rank in held {
            let steps = self.progress.0[*rank as usize].len() as u32;
            max_lag = max_lag.max(Some(steps.saturating_sub(given)));
        }
        max_lag.filter(|lag| lag + 1 < self.count)
    }

    /// Adds the dependence that an operation of `rank` stands for, if any.
    fn add_exchange(
        &self,
        exchanges: &mut Exchanges,
        trace: &Trace,
        rank: u32,
        operation: &Operation,
    ) {
        let needed = match operation.done {
            Some(done) => self
                .done(rank, done - 1)
                .max(self.done(rank, operation.posted)),
            None => self.done(rank, trace.end),
        };
        match operation.kind {
            Kind::Probe | Kind::AmongSome => {}
            Kind::Send if !operation.is_synchronous && operation.bytes <= EAGER_LIMIT => {}
            Kind::Send | Kind::Receive => {
                let (Some(partner), Some(peer)) = (trace.partner(operation), operation.peer) else {
                    return;
                };
                let given = self.done(peer, partner.posted);
                let between = exchanges.messages.entry((peer, rank)).or_default();
                between.push(Exchange { given, needed });
            }
            Kind::AmongAll | Kind::FromRoot | Kind::ToRoot => {
                let Some(meeting) = operation.link else {
                    return;
                };
                let meetings = exchanges
                    .collectives
                    .entry(Channel::of(operation))
                    .or_default();
                let exchange = meetings.entry(meeting).or_insert(Exchange {
                    given: u32::MAX,
                    needed: 0,
                });
                let is_root = operation.peer == Some(rank);
                if is_root || operation.kind != Kind::FromRoot {
                    exchange.given = exchange.given.min(self.done(rank, operation.posted));
                }
                if is_root || operation.kind != Kind::ToRoot {
                    exchange.needed = exchange.needed.max(needed);
                }
            }
        }
    }

    /// The graph of who needed whom. Its nodes are the positions in `ranks`, and one more for each repeated collective.
    pub fn graph(&self, trace: &Trace) -> Graph {
        let ranks = self.ranks();
        let mut exchanges = Exchanges::default();
        for &rank in &ranks {
            for operation in &trace.ranks[rank as usize].operations {
                self.add_exchange(&mut exchanges, trace, rank, operation);
            }
        }

        let mut edges = Vec::new();
        for ((giver, taker), mut between) in exchanges.messages {
            let (Ok(from), Ok(to)) = (ranks.binary_search(&giver), ranks.binary_search(&taker))
            else {
                continue;
            };
            between.sort_unstable();
            if let Some(lag) = self.lag(&between, &[taker]) {
                edges.push(Edge {
                    from: from as u32,
                    to: to as u32,
                    lag,
                });
            }
        }
        for (point, (channel, meetings)) in (ranks.len() as u32..).zip(exchanges.collectives) {
            let Channel {
                kind, peer: root, ..
            } = channel;
            let members: &[u32] = match meetings.keys().next() {
                Some(meeting) => &trace.meetings[*meeting as usize].members,
                None => &[],
            };
            let mut rounds: Vec<Exchange> = meetings.into_values().collect();
            rounds.sort_unstable();
            let held = if kind == Kind::ToRoot {
                root.as_slice()
            } else {
                members
            };
            let Some(lag) = self.lag(&rounds, held) else {
                continue;
            };
            for &member in members {
                let Ok(node) = ranks.binary_search(&member) else {
                    continue;
                };
                let node = node as u32;
                let is_root = root == Some(member);
                if is_root || kind != Kind::FromRoot {
                    edges.push(Edge {
                        from: node,
                        to: point,
                        lag: 0,
                    });
                }
                if is_root || kind != Kind::ToRoot {
                    edges.push(Edge {
                        from: point,
                        to: node,
                        lag,
                    });
                }
            }
        }
        Graph::new(ranks.len(), edges)
    }

    /// For each of a rank's steps, the time that it did not spend waiting for others.
    pub fn busy(&self, trace: &Trace, rank: u32, waits: &[Wait]) -> Vec<f64> {
        let sums = Sums::of(waits);
        let ends = &self.progress.0[rank as usize];
        let mut busy = Vec::with_capacity(ends.len());
        let mut start = trace.ranks[rank as usize].begin;
        for &end in ends {
            let end = end as i64;
            busy.push((end - start - sums.between(start, end)).max(0) as f64);
            start = end;
        }
        busy
    }
}

/// The median, or the lower of the two middle values.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len().checked_sub(1)? / 2).copied()
}

/// For each step, the median of some ranks' figures.
pub fn usual(by_rank: &[Vec<f64>], steps: usize) -> Vec<Option<f64>> {
    let mut medians = Vec::with_capacity(steps);
    for step in 0..steps {
        let figures = by_rank
            .iter()
            .filter_map(|figures| figures.get(step).copied());
        medians.push(median(figures.collect()));
    }
    medians
}
