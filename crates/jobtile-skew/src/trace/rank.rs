//! Turns the records of one rank into calls and operations.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::communicators::{Communicators, Group, Made, MemberRun, View};
use super::file::{CURRENT, Event, Header, LONGEST_GAP, Mode, RECORD_BYTES, Record};
use super::{Call, Kind, Operation, Rank};

const ANY_TAG: i32 = -1;
/// The bit in a poll's `detail` that says that it tested requests.
const TESTS: u8 = 1;
/// The bit in a poll's `detail` that says that it probed for messages.
const PROBES: u8 = 2;

/// A nonblocking operation that is not yet complete.
struct Posted {
    id: u32,
    /// The rank's own number for the communicator.
    communicator: u32,
}

struct Reader<'a> {
    rank: Rank,
    size: u32,
    communicators: &'a mut Communicators,
    views: Vec<View>,
    made: Made,
    /// The groups of the communicator that is being described.
    groups: [Group; 2],
    /// Libraries give the same handle to several requests that were complete at once.
    pending: HashMap<u64, VecDeque<Posted>>,
    persistent: HashMap<u64, Record>,
    /// The polls since the last other call. They were waiting if what they asked for is the next thing to come.
    polls: Vec<Record>,
    /// Where the calls begin that were made of the last record that was not joined, and of the polls before it.
    first_call: usize,
}

impl Reader<'_> {
    /// Starts a call, or lengthens the last one if another thread was still inside it.
    fn enter(&mut self, record: &Record) {
        match self.rank.calls.last_mut() {
            Some(other) if record.start < other.end => {
                other.end = other.end.max(record.end);
                self.rank.has_overlaps = true;
            }
            _ => {
                let awaited = self.rank.awaited.len() as u32;
                self.rank.calls.push(Call {
                    start: record.start,
                    end: record.end.max(record.start),
                    posted: self.rank.operations.len() as u32,
                    awaits: awaited..awaited,
                    is_open: false,
                });
            }
        }
    }

    /// Notes that the last call waits for an operation.
    fn wait_for(&mut self, id: u32) {
        self.rank.awaited.push(id);
        if let Some(call) = self.rank.calls.last_mut() {
            call.awaits.end += 1;
        }
    }

    /// The world rank of a communicator's rank.
    fn peer(&self, communicator: u32, peer: i32) -> Option<u32> {
        let view = self.views.get(communicator as usize)?;
        let position = usize::try_from(peer).ok()?;
        *view.peers.get(position)?
    }

    /// Adds an operation to the last call. Returns `None` if the record is damaged.
    fn post(&mut self, record: &Record) -> Option<()> {
        let view = self.views.get(record.communicator as usize)?;
        let kind = match record.event {
            Event::Send => Kind::Send,
            Event::Receive => Kind::Receive,
            Event::Probed => Kind::Probe,
            _ => collective_kind(view, record.detail)?,
        };
        let id = self.rank.operations.len() as u32;
        let peer = self.peer(record.communicator, record.peer);
        let is_blocking = record.mode == Mode::Blocking;
        let call = self.rank.calls.last_mut()?;
        call.posted += 1;
        self.rank.operations.push(Operation {
            kind,
            is_synchronous: kind == Kind::Send && record.detail == 1,
            communicator: view.number,
            peer,
            tag: record.tag,
            bytes: record.bytes,
            posted: record.start.clamp(call.start, call.end),
            done: is_blocking.then_some(call.end),
            link: None,
        });
        if is_blocking {
            self.wait_for(id);
        } else {
            let queue = self.pending.entry(record.request).or_default();
            queue.push_back(Posted {
                id,
                communicator: record.communicator,
            });
        }
        Some(())
    }

    fn take_pending(&mut self, request: u64) -> Option<Posted> {
        let queue = self.pending.get_mut(&request)?;
        let oldest = queue.pop_front();
        if queue.is_empty() {
            self.pending.remove(&request);
        }
        oldest
    }

    fn complete(&mut self, record: &Record) {
        let Some(Posted { id, communicator }) = self.take_pending(record.request) else {
            return;
        };
        let source = self.peer(communicator, record.peer);
        let operation = &mut self.rank.operations[id as usize];
        operation.done = Some(record.end);
        // Only the completion tells what a receive's wildcards matched.
        if operation.kind == Kind::Receive {
            operation.peer = operation.peer.or(source);
            if operation.tag == ANY_TAG {
                operation.tag = record.tag;
            }
        }
        let is_cancelled = record.detail == 1;
        if is_cancelled {
            operation.peer = None;
        }
        self.wait_for(id);
    }

    /// Makes calls of the last unbroken run of polls of this kind, and drops the other polls. These calls wait for what
    /// the next call does.
    fn count_polls(&mut self, kind: u8) {
        let polls = std::mem::take(&mut self.polls);
        let last_other = polls.iter().rposition(|poll| poll.detail & kind == 0);
        let first = last_other.map_or(0, |position| position + 1);
        for poll in &polls[first..] {
            self.enter(poll);
        }
    }

    /// Makes the calls from `first` on wait for the same operations as the last one.
    fn share_awaited(&mut self, first: usize) {
        if let Some([polls @ .., last]) = self.rank.calls.get_mut(first..) {
            for poll in polls {
                poll.awaits = last.awaits.clone();
            }
        }
    }

    /// Takes in the next record. Returns `None` if it is damaged.
    fn add(&mut self, record: &Record) -> Option<()> {
        match record.event {
            Event::Members => {
                let group = self.groups.get_mut(usize::from(record.detail))?;
                group.push(MemberRun {
                    first: record.peer,
                    stride: record.tag,
                    count: record.bytes,
                });
            }
            Event::Communicator => {
                let groups = std::mem::take(&mut self.groups);
                let view = self.communicators.add(&groups, self.size, &mut self.made)?;
                self.views.push(view);
            }
            Event::Freed => {
                self.persistent.remove(&record.request);
                self.take_pending(record.request);
            }
            Event::Send | Event::Receive if record.mode == Mode::Persistent => {
                self.persistent.insert(record.request, *record);
            }
            _ => self.add_timed(record)?,
        }
        Some(())
    }

    /// Takes in a record that stands for time inside MPI. Returns `None` if it is damaged.
    fn add_timed(&mut self, record: &Record) -> Option<()> {
        if record.start < self.rank.begin
            || record.end < record.start
            || record.end - self.rank.end > LONGEST_GAP
        {
            return None;
        }
        self.rank.end = self.rank.end.max(record.end);
        if record.event == Event::Polled {
            self.polls.push(*record);
            return Some(());
        }
        if !record.is_joined {
            self.share_awaited(self.first_call);
            self.first_call = self.rank.calls.len();
            self.count_polls(polls_leading_to(record));
            self.enter(record);
        }
        self.rank.has_finished = record.event == Event::Finished;
        match record.event {
            Event::Completed => self.complete(record),
            Event::Started => {
                if let Some(template) = self.persistent.get(&record.request).copied() {
                    self.post(&template)?;
                }
            }
            _ => self.post(record)?,
        }
        Some(())
    }

    /// Ends a rank that was killed inside the `current` call, or between polls.
    fn leave_open(&mut self, current: Option<Record>) -> Option<()> {
        let first = self.rank.calls.len();
        let credible_starts = self.rank.end..self.rank.end + LONGEST_GAP;
        let current = current.filter(|current| credible_starts.contains(&current.start));
        self.count_polls(TESTS);
        if let Some(current) = current {
            self.enter(&Record {
                end: current.start,
                ..current
            });
        }
        let last = self.rank.calls.get_mut(first..)?.last_mut()?;
        last.is_open = true;
        self.rank.end = last.end;
        match current {
            Some(current) if current.event != Event::Completed => {
                self.post(&current)?;
                self.rank.operations.last_mut()?.done = None;
            }
            _ => {
                let mut pending: Vec<u32> = self
                    .pending
                    .values()
                    .flatten()
                    .map(|posted| posted.id)
                    .collect();
                pending.sort_unstable();
                for id in pending {
                    self.wait_for(id);
                }
            }
        }
        self.share_awaited(first);
        Some(())
    }
}

fn collective_kind(view: &View, detail: u8) -> Option<Kind> {
    if view.is_between_groups {
        return Some(Kind::AmongSome);
    }
    match detail {
        0 => Some(Kind::AmongAll),
        1 => Some(Kind::AmongSome),
        2 => Some(Kind::FromRoot),
        3 => Some(Kind::ToRoot),
        _ => None,
    }
}

/// The kind of poll that can have been waiting for this record, or 0 if none can.
fn polls_leading_to(record: &Record) -> u8 {
    match record.event {
        Event::Completed => TESTS,
        Event::Probed => PROBES,
        Event::Receive if record.detail == 1 => PROBES,
        _ => 0,
    }
}

/// Reads a rank's records. If the file is damaged, it also returns the byte at which the damage starts.
pub fn read(
    header: &Header,
    bytes: &[u8],
    communicators: &mut Communicators,
) -> (Rank, Option<usize>) {
    let rank = Rank {
        is_recorded: true,
        host: header.host.as_str().into(),
        component: header.component.as_str().into(),
        threads: header.threads,
        offset: header.offset,
        begin: header.begin,
        end: header.begin,
        ..Rank::default()
    };
    let mut made = Made::default();
    let everyone = MemberRun {
        first: 0,
        stride: 1,
        count: header.size.into(),
    };
    let world = communicators.add(&[vec![everyone], Vec::new()], header.size, &mut made);
    let mut reader = Reader {
        rank,
        size: header.size,
        communicators,
        views: Vec::from_iter(world),
        made,
        groups: [Vec::new(), Vec::new()],
        pending: HashMap::default(),
        persistent: HashMap::default(),
        polls: Vec::new(),
        first_call: 0,
    };
    let mut at = CURRENT + RECORD_BYTES;
    while !reader.rank.has_finished {
        let Some(record) = Record::at(bytes, at) else {
            break;
        };
        if reader.add(&record).is_none() {
            break;
        }
        at += RECORD_BYTES;
    }
    reader.share_awaited(reader.first_call);
    if reader.rank.has_finished {
        return (reader.rank, None);
    }
    // The recorder makes room ahead of itself, and a record's first byte is written last.
    let is_killed =
        bytes.get(at) == Some(&0) && bytes.iter().skip(at + RECORD_BYTES).all(|byte| *byte == 0);
    if is_killed {
        reader.leave_open(Record::at(bytes, CURRENT));
        (reader.rank, None)
    } else {
        reader.rank.is_cut = true;
        (reader.rank, Some(at))
    }
}
