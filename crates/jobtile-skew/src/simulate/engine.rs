//! The events of a simulation.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::agenda::{Agenda, Entry};
use super::matching::{Item, List};
use super::schedule::{Kind, Operation, Schedule};
use super::{Link, Network, batch};
use crate::progress::Progress;

/// In place of the number that an operation waits for.
const DONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
pub struct Stuck {
    pub rank: u32,
    pub(super) operation: Operation,
    /// Else it still waits for others of its rank.
    pub has_started: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// For each rank, in nanoseconds.
    pub finish: Vec<u64>,
    pub events: u32,
    /// What never ended. Of a rank that has started nothing else, the first that never started.
    pub stuck: Vec<Stuck>,
    pub never_started: u64,
    pub unreceived: u64,
    pub messages: u64,
    pub between_hosts: u64,
    /// The most messages that were on their way to one rank or waiting there, and that rank.
    pub backlog: (u32, u32),
    pub(super) progress: Progress,
}

#[derive(Default)]
struct Inbox {
    posted: List,
    unexpected: List,
    backlog: u32,
    /// The part of the backlog whose senders do not wait.
    buffered: u32,
}

/// Entries that wait for the same clocks. Only the first is in the agenda, so that a busy rank does not put back all.
struct Line {
    first: (u64, u32),
    behind: BinaryHeap<Reverse<Entry>>,
}

struct Engine<'a> {
    schedule: Schedule,
    network: &'a Network,
    agenda: Agenda,
    /// For each rank, its CPUs' clocks, then its cards' for sending, then those for receiving.
    clocks: Vec<u64>,
    inboxes: Vec<Inbox>,
    /// By the places of the clocks.
    lines: HashMap<[usize; 2], Line>,
    /// What has become ready at the event's own rank, and at a sender that it has freed.
    ready: [Vec<u32>; 2],
    outcome: Outcome,
}

/// LogGOPSim charges for each byte but the first in unsigned numbers, so that a size of 0 takes the cost of one off.
fn after(time: u64, fixed: u64, size: u64, per_byte: [u64; 2]) -> u64 {
    let start = time.saturating_add(fixed);
    match size.checked_sub(1) {
        Some(bytes) => start.saturating_add(bytes.saturating_mul(per_byte[0].max(per_byte[1]))),
        None => start.wrapping_add(per_byte[0].wrapping_neg().max(per_byte[1].wrapping_neg())),
    }
}

impl Engine<'_> {
    /// The places of an operation's clocks at a rank: of its CPU, for sending, and for receiving.
    fn places(&self, rank: u32, operation: &Operation) -> [usize; 3] {
        let (cpus, nics) = (
            usize::from(self.schedule.last_cpu) + 1,
            usize::from(self.schedule.last_nic) + 1,
        );
        let (first, nic) = (
            rank as usize * (cpus + 2 * nics),
            usize::from(operation.nic),
        );
        [
            first + usize::from(operation.cpu),
            first + cpus + nic,
            first + cpus + nics + nic,
        ]
    }

    /// The two clocks that an entry waits for, which may be one and the same.
    fn gates(&self, entry: Entry, operation: &Operation) -> [usize; 2] {
        let [cpu, sending, receiving] = self.places(
            if entry.is_message {
                operation.peer
            } else {
                entry.rank
            },
            operation,
        );
        match operation.kind {
            _ if entry.is_message => [cpu, receiving],
            Kind::Send | Kind::SyncSend => [cpu, sending],
            _ => [cpu, cpu],
        }
    }

    fn opening(&self, gates: [usize; 2]) -> u64 {
        self.clocks[gates[0]].max(self.clocks[gates[1]])
    }

    fn is_within_a_host(&self, a: u32, b: u32) -> bool {
        self.network
            .hosts
            .get(a as usize)
            .is_some_and(|host| *host == self.network.hosts[b as usize])
    }

    fn link(&self, a: u32, b: u32) -> Link {
        if self.is_within_a_host(a, b) {
            self.network.within_a_host
        } else {
            self.network.link
        }
    }

    fn entry(&mut self, rank: u32, operation: u32, is_message: bool) -> Entry {
        self.outcome.events += 1;
        Entry {
            serial: self.outcome.events,
            rank,
            operation,
            is_message,
            times_put_back: 0,
        }
    }

    fn release(&mut self, rank: u32, which: usize) {
        if self.ready[which].len() > 1 {
            let order = |id: u32| match self.schedule.operations[id as usize].kind {
                Kind::Send | Kind::SyncSend => 0,
                Kind::Receive => 1,
                Kind::Calc | Kind::Step => 2,
            };
            batch::sort(&mut self.ready[which], &order);
        }
        for position in 0..self.ready[which].len() {
            let entry = self.entry(rank, self.ready[which][position], false);
            let time = self
                .opening(self.gates(entry, &self.schedule.operations[entry.operation as usize]));
            self.agenda.push(time, entry);
        }
        self.ready[which].clear();
    }

    fn finish(&mut self, id: u32, which: usize) {
        self.schedule.operations[id as usize].waiting = DONE;
        self.schedule.mark(id, false, &mut self.ready[which]);
    }

    /// An entry that has to wait again joins the line for its clocks.
    fn put_back(&mut self, mut entry: Entry, gates: [usize; 2]) {
        let place = (self.opening(gates), entry.serial);
        entry.times_put_back = entry.times_put_back.saturating_add(1);
        if entry.times_put_back > 1 {
            let line = self.lines.entry(gates).or_insert_with(|| Line {
                first: place,
                behind: BinaryHeap::new(),
            });
            if line.first.0 <= place.0 && line.first.1 < entry.serial {
                return line.behind.push(Reverse(entry));
            }
            line.first = if line.first.0 <= place.0 {
                place
            } else {
                line.first
            };
        }
        self.agenda.push(place.0, entry);
    }

    fn call_the_next(&mut self, served: Entry, gates: [usize; 2], time: u64) {
        let opening = self.opening(gates).max(time);
        let Some(line) = self
            .lines
            .get_mut(&gates)
            .filter(|line| line.first.1 == served.serial)
        else {
            return;
        };
        let Some(Reverse(next)) = line.behind.pop() else {
            return drop(self.lines.remove(&gates));
        };
        line.first = (opening, next.serial);
        self.agenda.push(opening, next);
    }

    fn send(&mut self, entry: Entry, send: &Operation, [cpu, card]: [usize; 2], time: u64) {
        let link = self.link(entry.rank, send.peer);
        self.schedule
            .mark(entry.operation, true, &mut self.ready[0]);
        self.clocks[cpu] = after(
            time,
            link.overhead,
            send.amount,
            [link.overhead_per_byte; 2],
        );
        self.clocks[card] = after(time, link.gap, send.amount, [link.gap_per_byte; 2]);
        let message = self.entry(entry.rank, entry.operation, true);
        self.agenda.push(
            time.saturating_add(link.overhead)
                .saturating_add(link.latency),
            message,
        );
        self.outcome.messages += 1;
        self.outcome.between_hosts += u64::from(!self.is_within_a_host(entry.rank, send.peer));
        let inbox = &mut self.inboxes[send.peer as usize];
        inbox.backlog += 1;
        self.outcome.backlog = if inbox.backlog > self.outcome.backlog.0 {
            (inbox.backlog, send.peer)
        } else {
            self.outcome.backlog
        };
        if self
            .network
            .buffer
            .is_some_and(|room| inbox.buffered >= room)
        {
            self.schedule.operations[entry.operation as usize].kind = Kind::SyncSend;
        } else if send.kind == Kind::Send && send.amount <= self.network.eager_limit {
            inbox.buffered += 1;
            self.finish(entry.operation, 0);
        }
    }

    /// A message or a receive looks for the other. `own` is the entry's operation. Returns the sender, if they meet.
    fn meet(
        &mut self,
        entry: Entry,
        own: &Operation,
        [cpu, _]: [usize; 2],
        time: u64,
    ) -> Option<u32> {
        let (receiver, source) = if entry.is_message {
            (own.peer, entry.rank)
        } else {
            (entry.rank, own.peer)
        };
        let (inbox, item) = (
            &mut self.inboxes[receiver as usize],
            Item {
                source,
                tag: own.tag,
                operation: entry.operation,
            },
        );
        let (searched, kept) = if entry.is_message {
            (&mut inbox.posted, &mut inbox.unexpected)
        } else {
            (&mut inbox.unexpected, &mut inbox.posted)
        };
        self.clocks[cpu] = self.clocks[cpu].saturating_add(
            self.network
                .match_cost
                .saturating_mul(searched.len() as u64),
        );
        let Some(other) = searched.take(source, own.tag) else {
            kept.push(item);
            return None;
        };
        let (message, receive) = if entry.is_message {
            (item, other)
        } else {
            (other, item)
        };
        let send = self.schedule.operations[message.operation as usize];
        inbox.backlog -= 1;
        inbox.buffered -=
            u32::from(send.kind == Kind::Send && send.amount <= self.network.eager_limit);
        if own.amount > self.network.eager_limit || send.kind == Kind::SyncSend {
            for place in &self.places(message.source, own)[..2] {
                self.clocks[*place] = self.clocks[*place].max(time);
            }
            if send.waiting != DONE {
                self.finish(message.operation, usize::from(message.source != receiver));
            }
        }
        self.finish(receive.operation, 0);
        Some(message.source)
    }

    fn serve(&mut self, entry: Entry, time: u64) {
        let own = self.schedule.operations[entry.operation as usize];
        let (gates, rank) = (
            self.gates(entry, &own),
            if entry.is_message {
                own.peer
            } else {
                entry.rank
            },
        );
        if own.kind != Kind::Receive && self.opening(gates) > time {
            return self.put_back(entry, gates);
        }
        let mut sender = None;
        match own.kind {
            _ if entry.is_message => {
                let link = self.link(entry.rank, rank);
                self.clocks[gates[0]] = after(
                    time,
                    link.overhead,
                    own.amount,
                    [link.overhead_per_byte, link.gap_per_byte],
                );
                self.clocks[gates[1]] = after(time, link.gap, own.amount, [link.gap_per_byte; 2]);
                sender = self.meet(entry, &own, gates, time);
            }
            Kind::Send | Kind::SyncSend => self.send(entry, &own, gates, time),
            Kind::Receive => {
                self.schedule
                    .mark(entry.operation, true, &mut self.ready[0]);
                sender = self.meet(entry, &own, gates, time);
            }
            Kind::Calc | Kind::Step => {
                self.clocks[gates[0]] = time.saturating_add(own.amount);
                if own.kind == Kind::Step {
                    self.outcome
                        .progress
                        .0
                        .resize(self.inboxes.len(), Vec::new());
                    self.outcome.progress.0[rank as usize].push(self.clocks[gates[0]]);
                }
                self.schedule
                    .mark(entry.operation, true, &mut self.ready[0]);
                self.finish(entry.operation, 0);
            }
        }
        if entry.times_put_back > 1 {
            self.call_the_next(entry, gates, time);
        }
        // Ranks are released in rising order.
        sender
            .filter(|sender| *sender < rank)
            .into_iter()
            .for_each(|sender| self.release(sender, 1));
        self.release(rank, 0);
        sender
            .filter(|sender| *sender > rank)
            .into_iter()
            .for_each(|sender| self.release(sender, 1));
    }

    fn take_stock(&mut self, rank: u32) {
        let range = self.schedule.of_rank(rank);
        let open = self.schedule.operations[range.start as usize..range.end as usize]
            .iter()
            .filter(|one| one.waiting != DONE);
        let (started, others): (Vec<&Operation>, Vec<_>) = open.partition(|one| one.waiting == 0);
        let stuck = started
            .iter()
            .chain(others.first().filter(|_| started.is_empty()));
        self.outcome.stuck.extend(stuck.map(|one| Stuck {
            rank,
            operation: **one,
            has_started: one.waiting == 0,
        }));
        self.outcome.never_started += others.len() as u64;
        self.outcome.unreceived += u64::from(self.inboxes[rank as usize].backlog);
    }
}

pub fn run(schedule: Schedule, network: &Network) -> Outcome {
    let (ranks, cpus) = (schedule.ranks(), usize::from(schedule.last_cpu) + 1);
    let width = cpus + 2 * (usize::from(schedule.last_nic) + 1);
    let (clocks, inboxes) = (
        vec![0; ranks as usize * width],
        (0..ranks).map(|_| Inbox::default()).collect(),
    );
    let (lines, ready, outcome) = Default::default();
    let mut engine = Engine {
        schedule,
        network,
        agenda: Agenda::new(),
        clocks,
        inboxes,
        lines,
        ready,
        outcome,
    };
    for rank in 0..ranks {
        let all = engine.schedule.of_rank(rank);
        engine.ready[0]
            .extend(all.filter(|id| engine.schedule.operations[*id as usize].waiting == 0));
        engine.release(rank, 0);
    }
    while let Some((time, entry)) = engine.agenda.pop() {
        engine.serve(entry, time);
    }
    (0..ranks).for_each(|rank| engine.take_stock(rank));
    let finish = engine
        .clocks
        .chunks(width)
        .map(|own| own[..cpus].iter().copied().fold(0, u64::max));
    Outcome {
        finish: finish.collect(),
        ..engine.outcome
    }
}
