//! Says why a run that is live or was killed does not go on: a deadlock, or a rank that is stuck or gone.

use std::collections::BTreeMap;

use jobtile_core::words::{count, list};

use super::blocked::{Blocked, age, awaited_at_the_end};
use super::diagnosis::{Diagnosis, Kind};
use super::group::Group;
use crate::trace::{self, Ending, Meeting, Rank, Trace};
use crate::words::{self, capitalised, time};

/// A rank is blocked once it has been in one call for this many nanoseconds. The files of a live run are not read at
/// one moment, so younger calls may only seem to lack something.
const MIN_AGE: i64 = 1_000_000_000;
/// Without signs of life, ages run on until the launcher has ended, which takes it a while.
const MIN_AGE_UNTIL_THE_END: i64 = 3_000_000_000;
/// A rank is gone if others gave signs of life this much later.
const OUTLIVED: i64 = 700_000_000;
/// A shared file system may show what another host writes this much later.
const MAX_STALENESS: i64 = 90_000_000_000;
/// A sentence follows a cycle for this many ranks.
const MAX_LINKS: usize = 3;

/// Ranks that are at the same place.
pub struct Place {
    /// The ranks, rising.
    pub ranks: Vec<u32>,
    /// The site of the call that they are in, or of the last that they made.
    pub site: Option<u32>,
    /// What they are doing.
    pub state: State,
    /// The ranks that they wait for.
    pub peers: Vec<u32>,
    /// The tag of the messages that they wait for, if they have one and the same.
    pub tag: Option<i32>,
    /// The shortest and the longest time for which they have been there, in nanoseconds.
    pub ages: (i64, i64),
}

/// What a rank is doing at the end of a recording.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// Its process has ended early.
    Gone,
    /// It is outside MPI.
    Outside,
    /// It is inside a call.
    Inside,
    /// It has returned from `MPI_Finalize`.
    Finished,
}

/// A run that does not go on.
pub struct Hang {
    /// Why not.
    pub diagnosis: Diagnosis,
    /// Where all the ranks are, beginning with those that the diagnosis names.
    pub places: Vec<Place>,
    /// A cycle of a deadlock, in which each rank waits for the next.
    pub cycle: Vec<u32>,
}

struct Inquest<'a> {
    trace: &'a Trace,
    blocked: Blocked<'a>,
}

fn min_age(trace: &Trace, rank: &Rank) -> i64 {
    match rank.stop {
        Some(stop) if stop.is_end_known => MIN_AGE,
        // Nothing tells how long ago such a recording stopped.
        _ if trace.is_live => 0,
        _ => MIN_AGE_UNTIL_THE_END,
    }
}

fn last_site(rank: &Rank) -> Option<u32> {
    Some(rank.call(rank.call_count().checked_sub(1)?).site)
}

fn is_inside(rank: &Rank) -> bool {
    rank.stop.is_some_and(|stop| stop.is_inside)
}

fn signal_name(number: u8) -> String {
    let name = match number {
        4 => "SIGILL",
        6 => "SIGABRT",
        7 => "SIGBUS",
        8 => "SIGFPE",
        11 => "SIGSEGV",
        _ => return format!("signal {number}"),
    };
    name.into()
}

impl Inquest<'_> {
    fn rank(&self, number: u32) -> &Rank {
        &self.trace.ranks[number as usize]
    }

    fn describe_site(&self, site: u32) -> String {
        self.trace.sites[site as usize].describe()
    }

    /// Where a rank is: `in MPI_Recv at a.c:3`, or `after` it.
    fn whereabouts(&self, number: u32) -> String {
        match last_site(self.rank(number)) {
            Some(site) if is_inside(self.rank(number)) => {
                format!("in {}", self.describe_site(site))
            }
            Some(site) => format!("after {}", self.describe_site(site)),
            None => "before its first call".into(),
        }
    }

    fn tag(&self, number: u32) -> Option<i32> {
        let operations = &self.blocked.needs[number as usize].operations;
        let tag = operations.first()?.tag;
        let is_message = |kind: trace::Kind| !kind.is_collective() && kind != trace::Kind::Other;
        operations
            .iter()
            .all(|operation| is_message(operation.kind) && operation.tag == tag && tag >= 0)
            .then_some(tag)
    }

    /// What one rank waits for, within a sentence.
    fn link(&self, number: u32) -> String {
        let operations = &self.blocked.needs[number as usize].operations;
        let peers = words::ranks(&self.blocked.awaited_by(&[number]));
        let what = match operations.first() {
            Some(receive) if receive.is_wildcard => "a message from any rank".into(),
            Some(send) if send.kind == trace::Kind::Send => format!("{peers} to receive"),
            Some(receive) if matches!(receive.kind, trace::Kind::Receive | trace::Kind::Probe) => {
                format!("a message from {peers}")
            }
            _ => peers,
        };
        let tag = self
            .tag(number)
            .map(|tag| format!(" (tag {tag})"))
            .unwrap_or_default();
        format!(
            "rank {number} waits {} for {what}{tag}",
            self.whereabouts(number)
        )
    }

    /// Which members called what, in a meeting on which they disagree.
    fn mismatch(&self, meeting: &Meeting) -> String {
        let mut callers: BTreeMap<(u32, Option<u32>), Vec<u32>> = BTreeMap::new();
        for arrival in &meeting.arrivals {
            let rank = self.rank(arrival.rank);
            let call = rank.call(arrival.call as usize);
            let root = rank.operation(call.posted.saturating_sub(1)).peer;
            callers
                .entry((call.site, root))
                .or_default()
                .push(arrival.rank);
        }
        let mut callers: Vec<_> = callers.into_iter().collect();
        callers.sort_by_key(|(_, ranks)| ranks.len());
        let mut clauses = Vec::new();
        for ((site, root), mut ranks) in callers.into_iter().take(MAX_LINKS) {
            ranks.sort_unstable();
            let root = root
                .map(|root| format!(" with the root {root}"))
                .unwrap_or_default();
            clauses.push(format!(
                "{} called {}{root}",
                words::ranks(&ranks),
                self.describe_site(site)
            ));
        }
        format!(
            "The collectives do not match: {}.",
            clauses.join(", while ")
        )
    }

    /// A message that one of these ranks could have, if it did not ask for another tag or communicator.
    fn stray_message(&self, ranks: &[u32]) -> Option<String> {
        for &number in ranks {
            let operations = self.blocked.needs[number as usize].operations.iter();
            for receive in operations.filter(|operation| {
                matches!(operation.kind, trace::Kind::Receive | trace::Kind::Probe)
            }) {
                let mut messages = self.blocked.unreceived[number as usize].iter();
                let Some(message) = messages
                    .find(|message| receive.is_wildcard || receive.peer == Some(message.sender))
                else {
                    continue;
                };
                let difference = if message.send.communicator == receive.communicator {
                    format!("with tag {}", message.send.tag)
                } else {
                    "on another communicator".into()
                };
                let site = self
                    .rank(message.sender)
                    .call(message.send.posted_in as usize)
                    .site;
                return Some(format!(
                    "Rank {} has sent rank {number} a message {difference}, in {}, which nothing receives.",
                    message.sender,
                    self.describe_site(site)
                ));
            }
        }
        None
    }

    fn shortest_age(&self, ranks: &[u32]) -> f64 {
        let waiting = ranks
            .iter()
            .map(|rank| self.rank(*rank))
            .filter(|rank| rank.stop.is_some());
        waiting.map(age).min().unwrap_or(0) as f64
    }

    /// The diagnosis of ranks whose calls can never complete. `chain` has some that wait, in order.
    fn deadlock(&self, ranks: Vec<u32>, chain: &[u32], ending: &str) -> Diagnosis {
        let lasted = self.shortest_age(&ranks);
        let mut text = format!("Deadlock of {}", words::ranks(&ranks));
        if lasted > 0.0 {
            text += &format!(", for {}", time(lasted));
        }
        let is_involved = |meeting: &&Meeting| {
            self.trace
                .members(meeting)
                .iter()
                .any(|member| ranks.binary_search(member).is_ok())
        };
        let mismatched = self
            .trace
            .meetings
            .iter()
            .filter(|meeting| meeting.is_mismatched)
            .find(is_involved);
        let operations = || {
            chain
                .iter()
                .flat_map(|rank| &self.blocked.needs[*rank as usize].operations)
        };
        let is_only_mismatch = operations().all(|operation| {
            self.trace
                .meeting(operation)
                .is_some_and(|meeting| meeting.is_mismatched)
        });
        if !is_only_mismatch {
            let mut links: Vec<String> = chain
                .iter()
                .take(MAX_LINKS)
                .map(|rank| self.link(*rank))
                .collect();
            links.dedup();
            text += &format!(
                ": {}{}{ending}",
                links.join("; "),
                if chain.len() > MAX_LINKS {
                    "; and so on"
                } else {
                    ""
                }
            );
        }
        text.push('.');
        let stray = self.stray_message(&ranks);
        let advice = if mismatched.is_some() {
            "Have all the members of a communicator call the same collectives, in the same order and with the same root."
        } else if stray.is_some() {
            "Make the tag and the communicator of that send and that receive agree."
        } else if operations().all(|operation| operation.kind == trace::Kind::Send)
            && ending.is_empty()
        {
            "Post the receives before the sends, or use MPI_Sendrecv. A send may wait for its receive, and a large one does."
        } else {
            "Change the order of these calls, or add the one that is missing."
        };
        for note in mismatched
            .map(|meeting| self.mismatch(meeting))
            .into_iter()
            .chain(stray)
        {
            text += &format!(" {note}");
        }
        Diagnosis::new(
            self.trace,
            Kind::Deadlock,
            ranks,
            lasted,
            text,
            vec![advice.into()],
        )
    }

    /// The diagnosis of ranks that wait for some that have finished.
    fn abandoned(&self, roots: &[u32]) -> Option<Diagnosis> {
        let has_finished = |rank: &u32| self.rank(*rank).has_finished;
        if !roots.iter().any(has_finished) {
            return None;
        }
        let mut waiting = Vec::new();
        let mut ranks = Vec::new();
        for number in self.trace.ranks_where(is_inside) {
            let awaited = self.blocked.awaited_by(&[number]);
            if !awaited.is_empty() && awaited.iter().all(has_finished) {
                waiting.push(number);
                ranks.extend(awaited);
                ranks.push(number);
                ranks.sort_unstable();
                ranks.dedup();
            }
        }
        let first = waiting.get(..1)?;
        Some(self.deadlock(ranks, first, ", but MPI_Finalize has returned there"))
    }

    /// The ranks that ended while others lived on, with nothing to say why. What a live run's other hosts write may be
    /// stale, so there a rank is compared with its own host.
    fn vanished(&self) -> Vec<u32> {
        let is_watched = |rank: &Rank| rank.stop.is_some_and(|stop| stop.is_end_known);
        let mut vanished = Vec::new();
        for (_, ranks) in self.trace.hosts() {
            let host_end = ranks
                .iter()
                .map(|rank| self.rank(*rank).end)
                .max()
                .unwrap_or(0);
            let staleness = if self.trace.is_live {
                MAX_STALENESS
            } else {
                OUTLIVED
            };
            let limit = (host_end - OUTLIVED).max(self.trace.end - OUTLIVED - staleness);
            vanished.extend(
                ranks
                    .into_iter()
                    .filter(|rank| is_watched(self.rank(*rank)) && self.rank(*rank).end < limit),
            );
        }
        vanished.sort_unstable();
        // Where most went at once, the job was killed and the rest were only slow to go.
        if 2 * vanished.len() > self.trace.ranks.len() {
            Vec::new()
        } else {
            vanished
        }
    }

    /// The ranks that went first, and how.
    fn dead(&self) -> Option<(Vec<u32>, Option<Ending>)> {
        let ending_of = |rank: &Rank| rank.stop?.ending;
        let is_fatal = |rank: &Rank| {
            matches!(
                ending_of(rank),
                Some((Ending::Aborted | Ending::Signalled(_), _))
            )
        };
        let has_exited =
            |rank: &Rank| matches!(ending_of(rank), Some((Ending::Exited, _))) && !is_inside(rank);
        let mut dead = self.trace.ranks_where(is_fatal);
        let exited = self.trace.ranks_where(has_exited);
        // A program that catches the signal that ends its job exits on any rank, so an exit counts only before the rest.
        let is_first = |rank: &u32| {
            self.trace.ranks.iter().all(|other| {
                has_exited(other)
                    || other.has_finished
                    || other.end >= self.rank(*rank).end - OUTLIVED / 2
            })
        };
        if 2 * exited.len() <= self.trace.ranks.len() {
            dead.extend(exited.into_iter().filter(is_first));
        }
        dead.extend(
            self.vanished()
                .into_iter()
                .filter(|rank| ending_of(self.rank(*rank)).is_none()),
        );
        let first = self.rank(*dead.iter().min_by_key(|rank| self.rank(**rank).end)?);
        let how = ending_of(first).map(|(ending, _)| ending);
        dead.retain(|rank| {
            ending_of(self.rank(*rank)).map(|(ending, _)| ending) == how
                && self.rank(*rank).end < first.end + OUTLIVED / 2
        });
        dead.sort_unstable();
        Some((dead, how))
    }

    /// Says how many ranks wait, and where most of them do.
    fn others_waiting(&self, culprits: &[u32]) -> String {
        let mut by_site: BTreeMap<u32, u64> = BTreeMap::new();
        for number in self
            .trace
            .ranks_where(is_inside)
            .into_iter()
            .filter(|rank| culprits.binary_search(rank).is_err())
        {
            *by_site
                .entry(last_site(self.rank(number)).unwrap_or(0))
                .or_default() += 1;
        }
        let waiting: u64 = by_site.values().sum();
        let Some((site, _)) = by_site.iter().max_by_key(|(_, ranks)| **ranks) else {
            return String::new();
        };
        let verb = if !self.trace.is_live {
            "waited"
        } else if waiting == 1 {
            "waits"
        } else {
            "wait"
        };
        let mostly = if by_site.len() > 1 { ", mostly" } else { "" };
        format!(
            " {} {verb}{mostly} in {}.",
            count(waiting, "other rank"),
            self.describe_site(*site)
        )
    }

    fn died(&self) -> Option<Diagnosis> {
        let (ranks, how) = self.dead()?;
        let group = Group::of(self.trace, &ranks);
        let (what, advice) = match how {
            Some(Ending::Signalled(signal)) => (
                format!("died of {}", signal_name(signal)),
                "Look at the job's error output, or run it under a debugger.",
            ),
            Some(Ending::Aborted) => (
                "called MPI_Abort".into(),
                "Look at the job's output for the program's reason.",
            ),
            Some(_) => (
                "exited without MPI_Finalize".into(),
                "Look at the job's output for the program's reason.",
            ),
            None => (
                "vanished".into(),
                "Look for what killed it, such as a lack of memory or a failure of its host.",
            ),
        };
        let end = self.rank(ranks[0]).end;
        let text = format!(
            "{} {what} {} into the run, {}.{}",
            capitalised(&group.name()),
            time((self.trace.start + end) as f64),
            self.whereabouts(ranks[0]),
            self.others_waiting(&ranks)
        );
        Some(Diagnosis::new(
            self.trace,
            Kind::Died,
            ranks,
            (self.trace.end - end) as f64,
            text,
            vec![advice.into()],
        ))
    }

    /// The longest that any rank has worked or waited before and then gone on, but for the start of the run.
    fn longest_pause(&self) -> i64 {
        let mut longest = 0;
        for rank in &self.trace.ranks {
            let positions = 1 + rank.call_count() / 8..rank.call_count();
            for position in positions {
                longest = longest.max(rank.work_before(position));
            }
            if let Some(history) = rank
                .history
                .as_ref()
                .filter(|_| self.trace.summarised.is_some())
            {
                let repeated = history.totals.sites.iter().filter(|(_, total)| {
                    total.calls > 2 && total.inside > 2.0 * total.longest as f64
                });
                longest = repeated
                    .map(|(_, total)| total.longest)
                    .fold(longest, i64::max);
            }
        }
        longest
    }

    /// The diagnosis of the ranks that others wait for, or that are in a call that lacks nothing, for far longer than
    /// ever before.
    fn stuck(&self, roots: &[u32]) -> Option<Diagnosis> {
        let lacks_nothing =
            |number: &u32| self.blocked.needs[*number as usize].operations.is_empty();
        let is_old = |rank: &Rank| {
            rank.stop.is_some()
                && rank.is_known()
                && age(rank) >= min_age(self.trace, rank).max(MIN_AGE)
        };
        let mut ranks: Vec<u32> = roots
            .iter()
            .copied()
            .filter(|rank| is_old(self.rank(*rank)))
            .collect();
        if roots.is_empty()
            && self
                .trace
                .ranks
                .iter()
                .all(|rank| rank.has_finished || (is_inside(rank) && is_old(rank)))
        {
            ranks = self
                .trace
                .ranks_where(is_inside)
                .into_iter()
                .filter(lacks_nothing)
                .collect();
        }
        if ranks.is_empty() {
            return None;
        }
        let limit = 2 * self.longest_pause();
        ranks.retain(|rank| age(self.rank(*rank)) > limit);
        if ranks.iter().any(|rank| !is_inside(self.rank(*rank))) {
            ranks.retain(|rank| !is_inside(self.rank(*rank)));
        }
        let first = *ranks.first()?;
        let group = Group::of(self.trace, &ranks);
        let lasted = self.shortest_age(&ranks);
        let place = self.whereabouts(first);
        let (what, advice) = if !is_inside(self.rank(first)) {
            let what = format!("outside MPI for {}, {place}", time(lasted));
            (
                what,
                "Look at what the program does after that call, with a debugger if it still runs.",
            )
        } else if awaited_at_the_end(self.rank(first))
            .iter()
            .any(|operation| operation.kind == trace::Kind::Other)
        {
            (
                format!("{place} for {}", time(lasted)),
                "Look at what that call depends on, such as a lock or the file system.",
            )
        } else {
            let what = format!(
                "{place} for {}, though no call that it needs is missing",
                time(lasted)
            );
            (
                what,
                "Check that the ranks give that call matching counts and types, and check the network.",
            )
        };
        let state = if self.trace.is_live {
            group.verb("is stuck", "are stuck")
        } else {
            group.verb("was stuck", "were stuck")
        };
        let text = format!(
            "{} {state} {what}.{}",
            capitalised(&group.name()),
            self.others_waiting(&ranks)
        );
        Some(Diagnosis::new(
            self.trace,
            Kind::Stuck,
            ranks,
            lasted,
            text,
            vec![advice.into()],
        ))
    }

    fn places(&self, diagnosis: &Diagnosis) -> Vec<Place> {
        let mut by_place: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for number in self.trace.ranks_where(Rank::is_intact) {
            let rank = self.rank(number);
            let is_named = diagnosis.ranks.binary_search(&number).is_ok();
            let state = match rank.stop {
                Some(_) if is_named && diagnosis.kind == Kind::Died => State::Gone,
                Some(stop) if stop.is_inside => State::Inside,
                Some(_) => State::Outside,
                None => State::Finished,
            };
            // The few ranks of a small deadlock each get their own line.
            let own_line = (is_named
                && diagnosis.ranks.len() <= 8
                && !self.blocked.needs[number as usize]
                    .operations
                    .iter()
                    .any(|operation| operation.kind.is_collective()))
            .then_some(number);
            by_place
                .entry((!is_named, own_line, state, last_site(rank)))
                .or_default()
                .push(number);
        }
        let mut places = Vec::new();
        for ((_, _, state, site), ranks) in by_place {
            let ages = ranks.iter().map(|rank| age(self.rank(*rank)));
            places.push(Place {
                site,
                state,
                peers: self.blocked.awaited_by(&ranks),
                tag: self
                    .tag(ranks[0])
                    .filter(|tag| ranks.iter().all(|rank| self.tag(*rank) == Some(*tag))),
                ages: (ages.clone().min().unwrap_or(0), ages.max().unwrap_or(0)),
                ranks,
            });
        }
        places
    }
}

/// Finds why a run does not go on. A run that was healthy when it was killed, or is so now, gives `None`.
pub fn find(trace: &Trace) -> Option<Hang> {
    if trace.ranks.iter().all(|rank| rank.stop.is_none()) {
        return None;
    }
    let is_blocked =
        |rank: &Rank| is_inside(rank) && rank.is_known() && age(rank) >= min_age(trace, rank);
    let inquest = Inquest {
        trace,
        blocked: Blocked::of(trace, is_blocked),
    };
    let (knots, roots) = inquest.blocked.knots_and_roots();
    let mut cycle = Vec::new();
    let diagnosis = if let Some(knot) = knots.first() {
        cycle = inquest.blocked.cycle(knot);
        let mut ranks = knots.concat();
        ranks.sort_unstable();
        let mut diagnosis = inquest.deadlock(ranks, &cycle, "");
        if knots.len() > 1 {
            let others = list(
                knots[1..]
                    .iter()
                    .take(MAX_LINKS)
                    .map(|knot| words::ranks(knot)),
            );
            diagnosis.text += &format!(
                " There are {} such groups; among the others are {others}.",
                knots.len()
            );
        }
        diagnosis
    } else {
        inquest
            .died()
            .or_else(|| inquest.abandoned(&roots))
            .or_else(|| inquest.stuck(&roots))?
    };
    Some(Hang {
        places: inquest.places(&diagnosis),
        diagnosis,
        cycle,
    })
}
