//! A program does not say where its steps end, so they are found in its messages: a step is one round of what a rank
//! sends most often, and is done at the end of the longest stretch of work in that round.

use foldhash::HashMap;

use super::{Kind, Operation, Rank, Trace};
use crate::graph::{Edge, Graph};
use crate::progress::Progress;

/// A message above this waits for its receive in every library's default settings.
const EAGER_LIMIT: u64 = 65_536;
const FEWEST_STEPS: usize = 3;

type Channel = (Kind, u32, Option<u32>);

fn channel(one: &Operation) -> Channel {
    (one.kind, one.communicator, one.peer)
}

fn steps_of(rank: &Rank) -> Vec<u64> {
    // A collective's tag tells its function, while a message's may be the number of the step.
    let channel = |one: &Operation| {
        (
            one.kind,
            (
                channel(one),
                if one.kind.is_collective() { one.tag } else { 0 },
            ),
        )
    };
    let mut counts: HashMap<_, (usize, std::cmp::Reverse<usize>)> = HashMap::default();
    for (id, one) in rank
        .operations
        .iter()
        .enumerate()
        .filter(|(_, one)| one.peer.is_some() || one.kind.is_collective())
    {
        counts
            .entry(channel(one))
            .or_insert((0, std::cmp::Reverse(id)))
            .0 += 1;
    }
    let most = counts.values().map(|(count, _)| *count).max().unwrap_or(0);
    let gives = |kind: Kind| !matches!(kind, Kind::Receive | Kind::Probe);
    let best = counts.iter().max_by_key(|((kind, _), (count, first))| {
        (gives(*kind) && 2 * count > most, *count, *first)
    });
    let Some((beat, _)) = best else {
        return Vec::new();
    };
    let beats = rank
        .operations
        .iter()
        .filter(|one| channel(one) == *beat)
        .map(|one| one.posted);
    let mut gaps = rank.gaps().peekable();
    let longest = beats.chain([rank.end]).map(|until| {
        std::iter::from_fn(|| gaps.next_if(|gap| gap.end <= until))
            .max_by_key(|gap| gap.end - gap.start)
            .unwrap_or(until..until)
    });
    let mut longest: Vec<_> = longest.collect();
    // A rank that only takes messages may do so before the work of each step.
    let length = |position: usize| longest[position].end - longest[position].start;
    let works_last = !gives(beat.0) && length(longest.len() - 1) > length(0);
    longest.remove(if works_last { 0 } else { longest.len() - 1 });
    longest.truncate(longest.len() - usize::from(works_last && !rank.has_finished));
    longest.into_iter().map(|gap| gap.end as u64).collect()
}

pub struct Steps {
    /// 0 if the program does not repeat itself.
    pub count: u32,
    pub(crate) progress: Progress,
}

impl Steps {
    /// Ranks with far more rounds than most have several in a step, and those with far fewer are left out.
    pub fn of(trace: &Trace) -> Self {
        let mut all: Vec<Vec<u64>> = trace.ranks.iter().map(steps_of).collect();
        let mut counts: Vec<usize> = all
            .iter()
            .map(Vec::len)
            .filter(|count| *count >= FEWEST_STEPS)
            .collect();
        counts.sort_unstable();
        let usual = counts
            .get(counts.len().saturating_sub(1) / 2)
            .copied()
            .unwrap_or(0);
        for times in all.iter_mut().filter(|_| trace.is_whole() || usual == 0) {
            let own = times.len();
            *times = if 2 * own <= usual || usual == 0 {
                Vec::new()
            } else {
                (1..=usual)
                    .map(|step| times[(step * own).div_ceil(usual) - 1])
                    .collect()
            };
        }
        Self {
            count: all.iter().map(Vec::len).max().unwrap_or(0) as u32,
            progress: Progress(all),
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

    /// The most by which one side can be ahead, from the steps that the other had done at each exchange and this one when
    /// it needed that. `held` is that side. Nothing if the exchanges do not hold it back between the start and the end.
    fn lag(&self, exchanges: &[(u32, u32)], held: &[u32]) -> Option<u32> {
        let (given, needed) = (
            exchanges.iter().map(|one| one.0),
            exchanges.iter().map(|one| one.1),
        );
        let last = held
            .iter()
            .map(|rank| self.progress.0[*rank as usize].len() as u32)
            .max();
        let each = [0]
            .into_iter()
            .chain(given)
            .zip(needed.chain(last))
            .map(|(given, needed)| needed.saturating_sub(given));
        each.max().filter(|lag| lag + 1 < self.count)
    }

    /// Who needed whom. Its nodes are the positions in `ranks`.
    pub fn graph(&self, trace: &Trace) -> Graph {
        let ranks = self.ranks();
        let node = |rank: u32| {
            ranks
                .binary_search(&rank)
                .ok()
                .map(|position| position as u32)
        };
        let mut exchanges: HashMap<(u32, u32), Vec<(u32, u32)>> = HashMap::default();
        // For each meeting, the fewest steps that a member had done on coming, and the most on leaving.
        let mut rounds: HashMap<Channel, HashMap<u32, (u32, u32)>> = HashMap::default();
        for (number, own) in ranks.iter().flat_map(|rank| {
            trace.ranks[*rank as usize]
                .operations
                .iter()
                .map(move |one| (*rank, one))
        }) {
            let needed = own.done.map_or(self.done(number, trace.end), |done| {
                self.done(number, done - 1)
                    .max(self.done(number, own.posted))
            });
            let waits = own.kind == Kind::Receive
                || own.kind == Kind::Send && (own.is_synchronous || own.bytes > EAGER_LIMIT);
            if let Some((other, peer)) = trace.partner(own).zip(own.peer).filter(|_| waits) {
                exchanges
                    .entry((peer, number))
                    .or_default()
                    .push((self.done(peer, other.posted), needed));
            } else if let Some(meeting) = own
                .link
                .filter(|_| own.kind.is_collective() && own.kind != Kind::AmongSome)
            {
                let (round, is_root) = (
                    rounds
                        .entry(channel(own))
                        .or_default()
                        .entry(meeting)
                        .or_insert((u32::MAX, 0)),
                    own.peer == Some(number),
                );
                round.0 = if is_root || own.kind != Kind::FromRoot {
                    round.0.min(self.done(number, own.posted))
                } else {
                    round.0
                };
                round.1 = if is_root || own.kind != Kind::ToRoot {
                    round.1.max(needed)
                } else {
                    round.1
                };
            }
        }
        let between = exchanges.into_iter().filter_map(|((from, to), mut all)| {
            all.sort_unstable();
            Some(Edge {
                from: node(from)?,
                to: node(to)?,
                lag: self.lag(&all, &[to])?,
            })
        });
        let mut edges: Vec<Edge> = between.collect();
        for (point, ((kind, _, root), meetings)) in (ranks.len() as u32..).zip(rounds) {
            let members = meetings.keys().next().map_or(&[][..], |meeting| {
                &trace.meetings[*meeting as usize].members
            });
            let mut all: Vec<(u32, u32)> = meetings.into_values().collect();
            all.sort_unstable();
            let Some(lag) = self.lag(
                &all,
                if kind == Kind::ToRoot {
                    root.as_slice()
                } else {
                    members
                },
            ) else {
                continue;
            };
            for (rank, own) in members
                .iter()
                .filter_map(|rank| Some((*rank, node(*rank)?)))
            {
                edges.extend(
                    (root == Some(rank) || kind != Kind::FromRoot).then_some(Edge {
                        from: own,
                        to: point,
                        lag: 0,
                    }),
                );
                edges.extend(
                    (root == Some(rank) || kind != Kind::ToRoot).then_some(Edge {
                        from: point,
                        to: own,
                        lag,
                    }),
                );
            }
        }
        Graph::new(ranks.len(), edges)
    }

    /// For each of a rank's steps, the time that it did not spend waiting for others.
    pub fn busy(&self, trace: &Trace, rank: u32, waits: &[super::waits::Wait]) -> Vec<f64> {
        let (sums, ends) = (
            super::blame::Sums::of(waits),
            self.progress.0[rank as usize]
                .iter()
                .map(|time| *time as i64),
        );
        let starts = [trace.ranks[rank as usize].begin]
            .into_iter()
            .chain(ends.clone());
        starts
            .zip(ends)
            .map(|(from, to)| (to - from - sums.between(from, to)).max(0) as f64)
            .collect()
    }
}

pub fn median(mut all: Vec<f64>) -> Option<f64> {
    all.sort_by(f64::total_cmp);
    all.get(all.len().checked_sub(1)? / 2).copied()
}

/// For each step, the median of some ranks' figures.
pub fn usual(each: &[Vec<f64>], steps: usize) -> Vec<Option<f64>> {
    (0..steps)
        .map(|step| {
            median(
                each.iter()
                    .filter_map(|own| own.get(step).copied())
                    .collect(),
            )
        })
        .collect()
}
