//! Finds the rounds of one rank: the repetitions of what it sends most often between stretches of work. A round is done at
//! its collective, or else at the end of its longest stretch of work.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::rank::{Kind, Operation, Rank};

/// Work that is this many times shorter than the mean between two calls does not separate two rounds.
const TRIFLE: i64 = 20;

/// What an operation has in common with its repetitions in other rounds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Signature {
    kind: Kind,
    communicator: u32,
    /// A collective's tag tells its function. A message's may be the number of the step, so its peer stands here.
    detail: i64,
    /// The site of a message. A step may send to one peer from several.
    site: u32,
}

impl Signature {
    #[inline(always)]
    fn of(rank: &Rank, operation: &Operation) -> Option<Self> {
        let detail = match operation.kind {
            Kind::Other => return None,
            Kind::Send | Kind::Receive | Kind::Probe => operation.peer?.into(),
            _ => operation.tag.into(),
        };
        Some(Self {
            kind: operation.kind,
            communicator: operation.communicator,
            detail,
            site: if operation.kind.is_collective() {
                0
            } else {
                rank.call(operation.posted_in as usize).site
            },
        })
    }

    fn is_outgoing(self) -> bool {
        !matches!(self.kind, Kind::Receive | Kind::Probe)
    }
}

/// The calls in which a rank posts the operations with one signature.
struct Occurrences {
    signature: Signature,
    calls: Vec<u32>,
    /// How many of them follow more than a trifle of work since the one before.
    spaced: usize,
    work_at_last: i64,
}

/// The end of a round.
#[derive(Clone, Copy)]
pub struct Round {
    /// The position of the call at whose start the round is done.
    pub call: u32,
    /// The nanoseconds of work since the round before.
    pub work: f32,
}

/// The operation that marks a rank's rounds: the most frequent outgoing one, unless another is twice as frequent. Of
/// about equally frequent ones, a collective of all is the likeliest end of a step. `done` has the work up to each call.
fn marker(rank: &Rank, done: &[i64], trifle: i64) -> Option<Occurrences> {
    let mut numbers: HashMap<Signature, usize> = HashMap::default();
    let mut seen: Vec<Occurrences> = Vec::new();
    let mut number = 0;
    for operation in rank.operations() {
        let Some(signature) = Signature::of(rank, &operation) else {
            continue;
        };
        if seen
            .get(number)
            .is_none_or(|last| last.signature != signature)
        {
            number = *numbers.entry(signature).or_insert(seen.len());
        }
        if number == seen.len() {
            seen.push(Occurrences {
                signature,
                calls: Vec::new(),
                spaced: 0,
                work_at_last: 0,
            });
        }
        let occurrences = &mut seen[number];
        let work = done[operation.posted_in as usize];
        occurrences.calls.push(operation.posted_in);
        occurrences.spaced += usize::from(work - occurrences.work_at_last >= trifle);
        occurrences.work_at_last = work;
    }
    let max_spaced = seen.iter().map(|occurrences| occurrences.spaced).max()?;
    seen.into_iter().max_by_key(|occurrences| {
        let is_preferred =
            occurrences.signature.is_outgoing() && 2 * occurrences.spaced > max_spaced;
        let ends_steps = occurrences.signature.kind == Kind::AmongAll
            && 10 * occurrences.spaced >= 9 * max_spaced;
        (
            ends_steps,
            is_preferred,
            occurrences.spaced,
            Reverse(occurrences.calls[0]),
        )
    })
}

/// A rank's rounds, and whether a collective marks them.
pub fn rounds_of(rank: &Rank) -> (Vec<Round>, bool) {
    let gaps: Vec<i64> = rank.gaps().map(|gap| gap.end - gap.start).collect();
    let mut done = Vec::with_capacity(gaps.len());
    let mut total = 0;
    for gap in &gaps {
        total += gap;
        done.push(total);
    }
    let longest = gaps.iter().copied().max().unwrap_or(0);
    let Some(marker) = marker(rank, &done, (total - longest) / gaps.len() as i64 / TRIFLE) else {
        return (Vec::new(), false);
    };

    let mut ends = Vec::with_capacity(marker.calls.len() + 1);
    let mut next = 0;
    for until in marker
        .calls
        .iter()
        .map(|call| *call as usize)
        .chain([rank.call_count()])
    {
        if marker.signature.kind.is_collective() {
            ends.push(until);
        } else {
            ends.push(
                (next..until + 1)
                    .max_by_key(|position| gaps[*position])
                    .unwrap_or(until),
            );
        }
        next = until + 1;
    }
    // A rank that only takes messages may do so before the work of each step.
    let works_last = !marker.signature.is_outgoing() && gaps[ends[ends.len() - 1]] > gaps[ends[0]];
    if works_last {
        ends.remove(0);
    }
    if !works_last || !rank.reaches_the_end() {
        ends.pop();
    }

    let mut rounds = Vec::with_capacity(ends.len());
    let mut before = 0;
    for end in ends {
        rounds.push(Round {
            call: end as u32,
            work: (done[end] - before) as f32,
        });
        before = done[end];
    }
    (rounds, marker.signature.kind.is_collective())
}
