//! The event loop of a simulation. Each event starts an operation or delivers a message, once the CPU and the network card
//! that it needs are free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::agenda::{Agenda, Entry};
use super::gathering::{Member, disseminate};
use super::matching::{Item, List};
use super::schedule::{Kind, Operation, Schedule};
use super::{Network, after, batch};
use crate::progress::Progress;

/// An operation that has ended has this in place of the number of operations that it waits for.
const DONE: u32 = u32::MAX;

/// An operation that never ended.
#[derive(Clone, Copy, Debug)]
pub struct Stuck {
    /// The rank whose operation it is.
    pub rank: u32,
    pub(super) operation: Operation,
    /// Whether the operation has started. If not, it still waits for others of its rank.
    pub has_started: bool,
}

/// The result of a simulation.
#[derive(Debug, Default)]
pub struct Outcome {
    /// When each rank finished, in nanoseconds.
    pub finish: Vec<u64>,
    /// The number of events that were simulated.
    pub events: u32,
    /// The operations that started and never ended. For a rank that has none, the first that never started.
    pub stuck: Vec<Stuck>,
    /// The number of operations that never started.
    pub never_started: u64,
    /// The number of messages that no receive took.
    pub unreceived: u64,
    /// The number of messages that were sent.
    pub messages: u64,
    /// The number of messages that left their host.
    pub between_hosts: u64,
    /// The most messages that were on their way to one rank or waiting there, and that rank.
    pub backlog: (u32, u32),
    pub(super) progress: Progress,
}

/// What is waiting to be matched at one rank.
#[derive(Default)]
struct Inbox {
    posted: List,
    unexpected: List,
    /// The number of messages that were sent to the rank and are not yet received.
    backlog: u32,
    /// The part of the backlog whose senders do not wait.
    buffered: u32,
}

/// Entries that wait for the same clocks. Only the first is in the agenda, so that a busy rank does not put back all.
struct Line {
    first_time: u64,
    first_serial: u32,
    behind: BinaryHeap<Reverse<Entry>>,
}

/// The positions in `Engine::clocks` of the clocks that an operation uses at one rank.
struct ClockPositions {
    cpu: usize,
    sending: usize,
    receiving: usize,
}

/// The positions of the two clocks that an entry waits for. If it needs no network card, both are its CPU's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Gates {
    cpu: usize,
    card: usize,
}

struct Engine<'a> {
    schedule: Schedule,
    network: &'a Network,
    agenda: Agenda,
    /// When each resource is next free. Each rank has its CPUs' clocks, then its cards' for sending, then those for
    /// receiving.
    clocks: Vec<u64>,
    inboxes: Vec<Inbox>,
    lines: HashMap<Gates, Line>,
    /// The members that have come to each large collective, by its tag.
    gatherings: HashMap<u32, Vec<Member>>,
    /// The operations that the current event has made ready at its own rank.
    ready: Vec<u32>,
    /// Those that it has made ready at another rank, by ending a send that waited.
    ready_at_sender: Vec<u32>,
    outcome: Outcome,
}

/// The rank at which an entry happens, which for a message is the receiver.
fn rank_of(entry: Entry, operation: &Operation) -> u32 {
    if entry.is_message {
        operation.peer
    } else {
        entry.rank
    }
}

/// The key by which LogGOPSim orders operations that become ready together.
fn priority(kind: Kind) -> u8 {
    match kind {
        Kind::Send | Kind::SyncSend => 0,
        Kind::Receive => 1,
        Kind::Calc | Kind::Step | Kind::Meet => 2,
    }
}

impl Engine<'_> {
    fn clock_positions(&self, rank: u32, operation: &Operation) -> ClockPositions {
        let first = rank as usize * self.schedule.clocks_per_rank();
        let sending = first + self.schedule.cpus() + usize::from(operation.nic);
        ClockPositions {
            cpu: first + usize::from(operation.cpu),
            sending,
            receiving: sending + self.schedule.nics(),
        }
    }

    fn gates(&self, entry: Entry, operation: &Operation) -> Gates {
        let clocks = self.clock_positions(rank_of(entry, operation), operation);
        let card = if entry.is_message {
            clocks.receiving
        } else if matches!(operation.kind, Kind::Send | Kind::SyncSend) {
            clocks.sending
        } else {
            clocks.cpu
        };
        Gates {
            cpu: clocks.cpu,
            card,
        }
    }

    /// The time at which both clocks are free.
    fn opening(&self, gates: Gates) -> u64 {
        self.clocks[gates.cpu].max(self.clocks[gates.card])
    }

    fn new_entry(&mut self, rank: u32, operation: u32, is_message: bool) -> Entry {
        self.outcome.events += 1;
        Entry {
            serial: self.outcome.events,
            rank,
            operation,
            is_message,
            times_put_back: 0,
        }
    }

    /// Moves the operations in `ready`, which are of this rank, to the agenda.
    fn release(&mut self, rank: u32) {
        if self.ready.len() > 1 {
            let operations = &self.schedule.operations;
            batch::sort(&mut self.ready, &|id| {
                priority(operations[id as usize].kind)
            });
        }
        for position in 0..self.ready.len() {
            let id = self.ready[position];
            let entry = self.new_entry(rank, id, false);
            let gates = self.gates(entry, &self.schedule.operations[id as usize]);
            self.agenda.push(self.opening(gates), entry);
        }
        self.ready.clear();
    }

    /// Moves the operations in `ready_at_sender` to the agenda.
    fn release_sender(&mut self, sender: u32) {
        std::mem::swap(&mut self.ready, &mut self.ready_at_sender);
        self.release(sender);
        std::mem::swap(&mut self.ready, &mut self.ready_at_sender);
    }

    fn start(&mut self, id: u32) {
        self.schedule.mark(id, true, &mut self.ready);
    }

    fn finish(&mut self, id: u32) {
        self.schedule.operations[id as usize].waiting = DONE;
        self.schedule.mark(id, false, &mut self.ready);
    }

    fn finish_at_sender(&mut self, id: u32) {
        self.schedule.operations[id as usize].waiting = DONE;
        self.schedule.mark(id, false, &mut self.ready_at_sender);
    }

    /// Postpones an entry until its clocks are free. One that has to wait a second time joins the line for them.
    fn put_back(&mut self, mut entry: Entry, gates: Gates) {
        let opening = self.opening(gates);
        entry.times_put_back = entry.times_put_back.saturating_add(1);
        if entry.times_put_back > 1 {
            let line = self.lines.entry(gates).or_insert_with(|| Line {
                first_time: opening,
                first_serial: entry.serial,
                behind: BinaryHeap::new(),
            });
            if line.first_time <= opening {
                if line.first_serial < entry.serial {
                    line.behind.push(Reverse(entry));
                    return;
                }
                line.first_time = opening;
                line.first_serial = entry.serial;
            }
        }
        self.agenda.push(opening, entry);
    }

    /// If the entry that was served was the first of its line, moves the next one to the agenda.
    fn advance_line(&mut self, served: Entry, gates: Gates, time: u64) {
        let opening = self.opening(gates).max(time);
        let Some(line) = self.lines.get_mut(&gates) else {
            return;
        };
        if line.first_serial != served.serial {
            return;
        }
        let Some(Reverse(next)) = line.behind.pop() else {
            self.lines.remove(&gates);
            return;
        };
        line.first_time = opening;
        line.first_serial = next.serial;
        self.agenda.push(opening, next);
    }

    fn send(&mut self, entry: Entry, send: &Operation, gates: Gates, time: u64) {
        let link = self.network.link_between(entry.rank, send.peer);
        self.start(entry.operation);
        self.clocks[gates.cpu] = after(
            time,
            link.overhead,
            send.amount,
            [link.overhead_per_byte; 2],
        );
        self.clocks[gates.card] = after(time, link.gap, send.amount, [link.gap_per_byte; 2]);
        let message = self.new_entry(entry.rank, entry.operation, true);
        let arrival = time
            .saturating_add(link.overhead)
            .saturating_add(link.latency);
        self.agenda.push(arrival, message);

        self.outcome.messages += 1;
        if !self.network.is_within_a_host(entry.rank, send.peer) {
            self.outcome.between_hosts += 1;
        }
        let inbox = &mut self.inboxes[send.peer as usize];
        inbox.backlog += 1;
        if inbox.backlog > self.outcome.backlog.0 {
            self.outcome.backlog = (inbox.backlog, send.peer);
        }
        let is_buffer_full = self
            .network
            .buffer
            .is_some_and(|room| inbox.buffered >= room);
        if is_buffer_full {
            self.schedule.operations[entry.operation as usize].kind = Kind::SyncSend;
        } else if send.kind == Kind::Send && send.amount <= self.network.eager_limit {
            inbox.buffered += 1;
            self.finish(entry.operation);
        }
    }

    /// A message arrives. Returns its sender, if a receive was waiting for it.
    fn deliver(&mut self, entry: Entry, send: &Operation, gates: Gates, time: u64) -> Option<u32> {
        let link = self.network.link_between(entry.rank, send.peer);
        let per_byte = [link.overhead_per_byte, link.gap_per_byte];
        self.clocks[gates.cpu] = after(time, link.overhead, send.amount, per_byte);
        self.clocks[gates.card] = after(time, link.gap, send.amount, [link.gap_per_byte; 2]);
        self.try_match(entry, send, gates.cpu, time)
    }

    fn calc(&mut self, entry: Entry, calc: &Operation, cpu: usize, time: u64) {
        let end = time.saturating_add(calc.amount);
        self.clocks[cpu] = end;
        if calc.kind == Kind::Step {
            let progress = &mut self.outcome.progress.0;
            progress.resize(self.inboxes.len(), Vec::new());
            progress[entry.rank as usize].push(end);
        }
        self.start(entry.operation);
        self.finish(entry.operation);
    }

    /// A member comes to a large collective. When the last has, each one's operation becomes an empty calc at its end.
    fn meet(&mut self, entry: Entry, meet: &Operation, time: u64) {
        let members = self.gatherings.entry(meet.tag).or_default();
        members.push(Member {
            rank: entry.rank,
            operation: entry.operation,
            time,
        });
        if members.len() < meet.peer as usize {
            return;
        }
        let mut members = self.gatherings.remove(&meet.tag).unwrap_or_default();
        let (messages, between_hosts) = disseminate(&mut members, meet.amount, self.network);
        self.outcome.messages += messages;
        self.outcome.between_hosts += between_hosts;
        for member in members {
            let operation = &mut self.schedule.operations[member.operation as usize];
            operation.kind = Kind::Calc;
            operation.amount = 0;
            let entry = self.new_entry(member.rank, member.operation, false);
            self.agenda.push(member.time, entry);
        }
    }

    /// A message looks for a posted receive, or a receive for an unexpected message, and is listed if there is none.
    /// Returns the sender, if they match.
    fn try_match(
        &mut self,
        entry: Entry,
        operation: &Operation,
        cpu: usize,
        time: u64,
    ) -> Option<u32> {
        let receiver = rank_of(entry, operation);
        let source = if entry.is_message {
            entry.rank
        } else {
            operation.peer
        };
        let item = Item {
            source,
            tag: operation.tag,
            operation: entry.operation,
        };
        let inbox = &mut self.inboxes[receiver as usize];
        let (searched, kept) = if entry.is_message {
            (&mut inbox.posted, &mut inbox.unexpected)
        } else {
            (&mut inbox.unexpected, &mut inbox.posted)
        };
        let search_cost = self
            .network
            .match_cost
            .saturating_mul(searched.len() as u64);
        self.clocks[cpu] = self.clocks[cpu].saturating_add(search_cost);
        let Some(other) = searched.take(source, operation.tag) else {
            kept.push(item);
            return None;
        };

        let message = if entry.is_message { item } else { other };
        let receive = if entry.is_message { other } else { item };
        let send = self.schedule.operations[message.operation as usize];
        inbox.backlog -= 1;
        if send.kind == Kind::Send && send.amount <= self.network.eager_limit {
            inbox.buffered -= 1;
        }
        let is_rendezvous =
            operation.amount > self.network.eager_limit || send.kind == Kind::SyncSend;
        if is_rendezvous {
            let sender = self.clock_positions(message.source, operation);
            self.clocks[sender.cpu] = self.clocks[sender.cpu].max(time);
            self.clocks[sender.sending] = self.clocks[sender.sending].max(time);
            if send.waiting != DONE {
                if message.source == receiver {
                    self.finish(message.operation);
                } else {
                    self.finish_at_sender(message.operation);
                }
            }
        }
        self.finish(receive.operation);
        Some(message.source)
    }

    /// Handles one event, and queues the operations that it makes ready.
    fn serve(&mut self, entry: Entry, time: u64) {
        let operation = self.schedule.operations[entry.operation as usize];
        let gates = self.gates(entry, &operation);
        if operation.kind != Kind::Receive && self.opening(gates) > time {
            self.put_back(entry, gates);
            return;
        }
        let mut matched_sender = None;
        if entry.is_message {
            matched_sender = self.deliver(entry, &operation, gates, time);
        } else {
            match operation.kind {
                Kind::Send | Kind::SyncSend => self.send(entry, &operation, gates, time),
                Kind::Receive => {
                    self.start(entry.operation);
                    matched_sender = self.try_match(entry, &operation, gates.cpu, time);
                }
                Kind::Meet => self.meet(entry, &operation, time),
                Kind::Calc | Kind::Step => self.calc(entry, &operation, gates.cpu, time),
            }
        }
        if entry.times_put_back > 1 {
            self.advance_line(entry, gates, time);
        }
        // Ranks are released in rising order.
        let rank = rank_of(entry, &operation);
        if let Some(sender) = matched_sender
            && sender < rank
        {
            self.release_sender(sender);
        }
        self.release(rank);
        if let Some(sender) = matched_sender
            && sender > rank
        {
            self.release_sender(sender);
        }
    }

    /// Queues the operations of a rank that wait for no other.
    fn release_first_operations(&mut self, rank: u32) {
        for id in self.schedule.of_rank(rank) {
            if self.schedule.operations[id as usize].waiting == 0 {
                self.ready.push(id);
            }
        }
        self.release(rank);
    }

    /// Adds to the outcome what a rank has left undone.
    fn note_unfinished(&mut self, rank: u32) {
        let mut has_any_started = false;
        let mut first_unstarted = None;
        for id in self.schedule.of_rank(rank) {
            let operation = self.schedule.operations[id as usize];
            match operation.waiting {
                DONE => {}
                0 => {
                    has_any_started = true;
                    self.outcome.stuck.push(Stuck {
                        rank,
                        operation,
                        has_started: true,
                    });
                }
                _ => {
                    first_unstarted.get_or_insert(operation);
                    self.outcome.never_started += 1;
                }
            }
        }
        if !has_any_started && let Some(operation) = first_unstarted {
            self.outcome.stuck.push(Stuck {
                rank,
                operation,
                has_started: false,
            });
        }
        self.outcome.unreceived += u64::from(self.inboxes[rank as usize].backlog);
    }
}

/// Simulates a schedule on a network until no event is left.
pub fn run(schedule: Schedule, network: &Network) -> Outcome {
    let ranks = schedule.ranks();
    let cpus = schedule.cpus();
    let clocks_per_rank = schedule.clocks_per_rank();
    let mut engine = Engine {
        schedule,
        network,
        agenda: Agenda::new(),
        clocks: vec![0; ranks as usize * clocks_per_rank],
        inboxes: (0..ranks).map(|_| Inbox::default()).collect(),
        lines: HashMap::default(),
        gatherings: HashMap::default(),
        ready: Vec::new(),
        ready_at_sender: Vec::new(),
        outcome: Outcome::default(),
    };
    for rank in 0..ranks {
        engine.release_first_operations(rank);
    }
    while let Some((time, entry)) = engine.agenda.pop() {
        engine.serve(entry, time);
    }
    for rank in 0..ranks {
        engine.note_unfinished(rank);
    }
    let finish = engine
        .clocks
        .chunks(clocks_per_rank)
        .map(|clocks| clocks[..cpus].iter().copied().fold(0, u64::max));
    Outcome {
        finish: finish.collect(),
        ..engine.outcome
    }
}
