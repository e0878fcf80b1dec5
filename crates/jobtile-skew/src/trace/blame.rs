//! Blame for waiting: each wait is passed upstream until it lands on a rank that was working.
//!
//! Since two ranks were last in step, the late one has either worked longer than the other, or waited longer. The first
//! part is its own; the second goes to the waits that it had in that time, and from there on in the same way.

use std::collections::VecDeque;
use std::ops::Range;

use super::Trace;
use super::rank::Rank;
use super::waits::{Cause, Wait, Waits};

/// A late rank that had waited for this share of its lateness passes all of it on. Otherwise the jitter of every rank
/// along a long chain would keep a little.
const NEARLY_ALL: f64 = 0.9;
/// How many of a late rank's calls are searched for its own last wait for the waiting rank.
const MAX_LOOK_BACK: usize = 64;

/// Which ranks kept the others waiting.
#[derive(Default)]
pub struct Blame {
    /// The nanoseconds of others' waiting that each rank caused.
    pub caused: Vec<f64>,
    /// For each rank, the sites at which others waited for it directly, with the nanoseconds.
    pub sites: Vec<Vec<(u32, f64)>>,
    by_cause: [f64; 3],
}

impl Blame {
    /// The nanoseconds that all ranks waited for one cause.
    pub fn waited_for(&self, cause: Cause) -> f64 {
        self.by_cause[cause as usize]
    }

    #[inline(always)]
    fn add_direct(&mut self, wait: &Wait, site: u32) {
        let length = wait.length as f64;
        self.by_cause[wait.cause as usize] += length;
        let sites = &mut self.sites[wait.late as usize];
        match sites.iter_mut().find(|(known, _)| *known == site) {
            Some((_, total)) => *total += length,
            None => sites.push((site, length)),
        }
    }
}

/// The blame that has been passed to one rank's waits, as a rate per nanosecond of their length. Blame is passed to whole
/// ranges of calls, which are handled from the last to the first.
#[derive(Default)]
struct PassedBlame {
    /// Each position below which the rate changes, with the change, rising.
    changes: VecDeque<(usize, f64)>,
    /// The calls from this position on have been handled, and can take no more blame.
    handled_from: usize,
    /// The rate of the call at `handled_from`.
    rate: f64,
}

impl PassedBlame {
    fn add(&mut self, positions: &Range<usize>, rate: f64) {
        for (position, change) in [(positions.end, rate), (positions.start, -rate)] {
            let at = self.changes.partition_point(|(other, _)| *other < position);
            match self.changes.get_mut(at) {
                Some((other, sum)) if *other == position => *sum += change,
                _ => self.changes.insert(at, (position, change)),
            }
        }
    }

    /// Handles the calls down to `position`, and returns its rate. `charge` gets each of their waits with its cost.
    fn handle(
        &mut self,
        position: usize,
        waits: &Waits,
        mut charge: impl FnMut(&Wait, f64),
    ) -> f64 {
        while self.handled_from > position {
            if let Some((_, change)) = self
                .changes
                .pop_back_if(|(below, _)| *below == self.handled_from)
            {
                self.rate += change;
            }
            if self.changes.is_empty() {
                // Every range has ended, so what is left of the rate is rounding.
                self.rate = 0.0;
                self.handled_from = position;
                break;
            }
            self.handled_from -= 1;
            if let Some(wait) = waits.at(self.handled_from).filter(|_| self.rate > 0.0) {
                charge(&wait, wait.length as f64 * self.rate);
            }
        }
        self.rate.max(0.0)
    }
}

/// A wait for which the late rank is not alone to blame.
struct Relay {
    came: i64,
    rank: u32,
    position: u32,
    /// The late rank's first call since the two were last in step.
    since: u32,
    /// The share that goes to the late rank's own waits.
    upstream: f32,
    /// The share that goes to nobody.
    unexplained: f32,
}

/// When a rank last waited for another, and the time before that, which the other polls of the same loop need.
#[derive(Clone, Copy, Default)]
struct Encounters {
    waiter: u32,
    previous: i64,
    latest: i64,
    /// The position of the first call that waited for the latest.
    first_poll: usize,
}

/// Follows each rank's chain of open waits to a rank that was not waiting. A chain that runs into a cycle gives `None`.
fn root_causes(trace: &Trace, waits: &[Waits]) -> Vec<Option<u32>> {
    // A rank that was not waiting points to itself.
    let mut waited_for = Vec::with_capacity(waits.len());
    for ((number, rank), rank_waits) in (0..).zip(&trace.ranks).zip(waits) {
        let last = rank_waits.at(rank.call_count().saturating_sub(1));
        waited_for.push(
            last.filter(|wait| wait.late_call.is_none())
                .map_or(number, |wait| wait.late),
        );
    }
    // Pointer jumping: each round doubles the length of chain that has been followed.
    let mut reached = waited_for.clone();
    for _ in 0..=waits.len().ilog2() {
        reached = reached.iter().map(|rank| reached[*rank as usize]).collect();
    }
    reached
        .into_iter()
        .map(|rank| (waited_for[rank as usize] == rank).then_some(rank))
        .collect()
}

struct Judge<'a> {
    trace: &'a Trace,
    waits: &'a [Waits],
    blind: Vec<Waits>,
    /// By the late rank, for the rank whose waits are being looked at.
    encounters: Vec<Encounters>,
}

impl Judge<'_> {
    /// When the members of a call's collective last met in one in which all waited for all.
    #[inline(always)]
    fn in_step(&self, rank: &Rank, position: usize) -> i64 {
        let mut in_step = 0;
        for id in rank.awaited(&rank.call(position)) {
            if let Some(meeting) = self.trace.meeting(&rank.operation(id)) {
                in_step = meeting.in_step.max(in_step);
            }
        }
        in_step
    }

    /// The first of a rank's calls before `end` whose wait ended after a time.
    #[inline(always)]
    fn first_wait_after(&self, number: u32, time: i64, end: usize) -> usize {
        let starts = &self.trace.ranks[number as usize].columns.starts;
        let first = starts.count_up_to_before(time, end);
        let Some(before) = first.checked_sub(1) else {
            return first;
        };
        let waits = &self.waits[number as usize];
        let wait_end = starts.get(before) + waits.before(first) - waits.before(before);
        if wait_end > time { before } else { first }
    }

    /// How a wait is shared between the late rank and what lies behind it, unless all is the late rank's.
    #[inline(always)]
    fn relay(
        &mut self,
        number: u32,
        position: usize,
        wait: &Wait,
        late_call: usize,
    ) -> Option<Relay> {
        let rank = &self.trace.ranks[number as usize];
        let late = &self.trace.ranks[wait.late as usize];
        let late_waits = &self.waits[wait.late as usize];
        let came = late.start_of(late_call);
        let encounters = &mut self.encounters[wait.late as usize];
        if encounters.waiter != number {
            *encounters = Encounters {
                waiter: number,
                ..Encounters::default()
            };
        }
        if encounters.latest != came {
            encounters.previous = encounters.latest;
            encounters.latest = came;
            encounters.first_poll = position;
        }
        let Encounters {
            previous,
            first_poll,
            ..
        } = *encounters;
        let mut since = previous.min(came);
        if wait.cause == Cause::Collective {
            since = since.max(self.in_step(rank, position));
        }
        let mut late_first = self.first_wait_after(wait.late, since, late_call);
        for earlier in (late_first..late_call).rev().take(MAX_LOOK_BACK) {
            if let Some(reverse) = late_waits
                .at(earlier)
                .filter(|reverse| reverse.late == number)
            {
                since = late.start_of(earlier) + reverse.length;
                late_first = earlier + 1;
                break;
            }
        }
        if late_waits.before(late_call) == late_waits.before(late_first) && self.blind.is_empty() {
            return None;
        }
        let first = self.first_wait_after(number, since, first_poll);
        // All the polls of a loop are one wait.
        let lateness = (came - rank.start_of(first_poll)).max(1) as f64;
        let share_in = |all: &[Waits]| {
            let (Some(own), Some(theirs)) = (all.get(number as usize), all.get(wait.late as usize))
            else {
                return 0.0;
            };
            let excess = (theirs.before(late_call) - theirs.before(late_first))
                - (own.before(first_poll) - own.before(first));
            let share = (excess as f64 / lateness).max(0.0);
            if share >= NEARLY_ALL {
                1.0
            } else {
                share as f32
            }
        };
        let upstream = share_in(self.waits);
        let unexplained = share_in(&self.blind).min(1.0 - upstream);
        let relay = Relay {
            came,
            rank: number,
            position: position as u32,
            since: late_first as u32,
            upstream,
            unexplained,
        };
        (upstream + unexplained > 0.0).then_some(relay)
    }
}

/// The rank that is charged with a wait of another, given each rank's root cause at the end of the run.
fn culprit(roots: &[Option<u32>], waiter: usize, wait: &Wait) -> Option<usize> {
    let rank = if wait.late_call.is_some() {
        wait.late
    } else {
        roots[waiter]?
    };
    Some(rank as usize)
}

/// Passes blame upstream. Each relay's late rank is relieved of the part that is not its own.
fn pass_on(
    trace: &Trace,
    waits: &[Waits],
    roots: &[Option<u32>],
    mut relays: Vec<Relay>,
    caused: &mut [f64],
) {
    let mut passed = Vec::with_capacity(waits.len());
    for rank in &trace.ranks {
        passed.push(PassedBlame {
            handled_from: rank.call_count(),
            ..PassedBlame::default()
        });
    }
    let handle = |passed: &mut PassedBlame, number: usize, position: usize, caused: &mut [f64]| {
        passed.handle(position, &waits[number], |wait, cost| {
            if let Some(culprit) = culprit(roots, number, wait) {
                caused[culprit] += cost;
            }
        })
    };
    // Blame flows back in time, so the latest wait is handled first.
    relays.sort_unstable_by_key(|relay| (relay.came, relay.position));
    for relay in relays.into_iter().rev() {
        let (number, position) = (relay.rank as usize, relay.position as usize);
        let Some(Wait {
            length,
            late,
            late_call: Some(late_call),
            ..
        }) = waits[number].at(position)
        else {
            continue;
        };
        let late = late as usize;
        let cost = length as f64 * (1.0 + handle(&mut passed[number], number, position, caused));
        caused[late] -= cost * f64::from(relay.unexplained);
        let calls = relay.since as usize..(late_call as usize).min(passed[late].handled_from);
        let waited = waits[late].before(calls.end) - waits[late].before(calls.start);
        if waited > 0 {
            let upstream = cost * f64::from(relay.upstream);
            caused[late] -= upstream;
            passed[late].add(&calls, upstream / waited as f64);
        }
    }
    for (number, passed) in passed.iter_mut().enumerate() {
        handle(passed, number, 0, caused);
    }
}

/// Finds who caused each rank's `waits`. Lateness that lost messages may explain is blamed on nobody.
pub fn blame(trace: &Trace, waits: &[Waits]) -> Blame {
    let ranks = waits.len();
    let mut blame = Blame {
        caused: vec![0.0; ranks],
        sites: vec![Vec::new(); ranks],
        ..Blame::default()
    };
    let mut judge = Judge {
        trace,
        waits,
        blind: trace.blind_waits(),
        encounters: vec![Encounters::default(); ranks],
    };
    let roots = root_causes(trace, waits);

    let may_relay: Vec<bool> = waits
        .iter()
        .map(|waits| waits.total() > 0 || !judge.blind.is_empty())
        .collect();
    let mut relays = Vec::new();
    for (number, rank) in trace.ranks.iter().enumerate() {
        for position in 0..rank.call_count() {
            let Some(wait) = waits[number].at(position) else {
                continue;
            };
            blame.add_direct(&wait, rank.call(position).site);
            if let Some(culprit) = culprit(&roots, number, &wait) {
                blame.caused[culprit] += wait.length as f64;
            }
            if let Some(late_call) = wait.late_call.filter(|_| may_relay[wait.late as usize]) {
                relays.extend(judge.relay(number as u32, position, &wait, late_call as usize));
            }
        }
    }
    pass_on(trace, waits, &roots, relays, &mut blame.caused);
    for caused in &mut blame.caused {
        *caused = caused.max(0.0);
    }
    blame
}
