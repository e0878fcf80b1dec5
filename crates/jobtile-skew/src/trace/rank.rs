//! One rank's records as calls and operations.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::communicators::{Communicators, Group, Made, View};
use super::file::{CURRENT, Event, Header, LONGEST_GAP, Mode, RECORD_BYTES, Record};
use super::{Call, Kind, Operation, Rank};

const ANY: i32 = -1;
const TESTS: u8 = 1;
const PROBES: u8 = 2;

/// With the rank's own number for its communicator.
type Posted = (u32, u32);

struct Reader<'a> {
    rank: Rank,
    size: u32,
    all: &'a mut Communicators,
    views: Vec<View>,
    made: Made,
    /// The groups of the communicator that is being described.
    groups: [Group; 2],
    /// Libraries give the same handle to several requests that were complete at once.
    pending: HashMap<u64, VecDeque<Posted>>,
    persistent: HashMap<u64, Record>,
    /// They were waiting if what they asked for is the next thing to come.
    polls: Vec<Record>,
}

impl Reader<'_> {
    fn enter(&mut self, record: &Record) {
        // Another thread's call was under way.
        if let Some(other) = self
            .rank
            .calls
            .last_mut()
            .filter(|other| record.start < other.end)
        {
            (other.end, self.rank.has_overlaps) = (other.end.max(record.end), true);
            return;
        }
        let (start, posted, awaited) = (
            record.start,
            self.rank.operations.len() as u32,
            self.rank.awaited.len() as u32,
        );
        self.rank.calls.push(Call {
            start,
            end: record.end.max(start),
            posted,
            awaits: awaited..awaited,
            is_open: false,
        });
    }

    /// The last call waits for an operation.
    fn wait_for(&mut self, id: u32) {
        self.rank.awaited.push(id);
        self.rank
            .calls
            .last_mut()
            .into_iter()
            .for_each(|call| call.awaits.end += 1);
    }

    fn peer(&self, communicator: u32, peer: i32) -> Option<u32> {
        *self
            .views
            .get(communicator as usize)?
            .peers
            .get(usize::try_from(peer).ok()?)?
    }

    fn post(&mut self, record: &Record) -> Option<()> {
        let view = self.views.get(record.communicator as usize)?;
        let kind = match record.event {
            Event::Send => Kind::Send,
            Event::Receive => Kind::Receive,
            Event::Probed => Kind::Probe,
            _ if view.is_between_groups => Kind::AmongSome,
            _ => *[
                Kind::AmongAll,
                Kind::AmongSome,
                Kind::FromRoot,
                Kind::ToRoot,
            ]
            .get(usize::from(record.detail))?,
        };
        let (id, peer, call) = (
            self.rank.operations.len() as u32,
            self.peer(record.communicator, record.peer),
            self.rank.calls.last_mut()?,
        );
        call.posted += 1;
        self.rank.operations.push(Operation {
            kind,
            is_synchronous: kind == Kind::Send && record.detail == 1,
            communicator: view.number,
            peer,
            tag: record.tag,
            bytes: record.bytes,
            posted: record.start.clamp(call.start, call.end),
            done: (record.mode == Mode::Blocking).then_some(call.end),
            link: None,
        });
        match record.mode {
            Mode::Blocking => self.wait_for(id),
            _ => self
                .pending
                .entry(record.request)
                .or_default()
                .push_back((id, record.communicator)),
        }
        Some(())
    }

    fn take_pending(&mut self, request: u64) -> Option<Posted> {
        let same = self.pending.get_mut(&request)?;
        let oldest = same.pop_front();
        same.is_empty().then(|| self.pending.remove(&request));
        oldest
    }

    fn complete(&mut self, record: &Record) {
        let Some((id, communicator)) = self.take_pending(record.request) else {
            return;
        };
        let (source, is_cancelled) = (self.peer(communicator, record.peer), record.detail == 1);
        let operation = &mut self.rank.operations[id as usize];
        operation.done = Some(record.end);
        if operation.kind == Kind::Receive {
            (operation.peer, operation.tag) = (
                operation.peer.or(source),
                if operation.tag == ANY {
                    record.tag
                } else {
                    operation.tag
                },
            );
        }
        operation.peer = operation.peer.filter(|_| !is_cancelled);
        self.wait_for(id);
    }

    /// Makes calls of the polls that led to something of this kind. They wait for what the next call does.
    fn count_polls(&mut self, kind: u8) {
        let polls = std::mem::take(&mut self.polls);
        polls[polls
            .iter()
            .rposition(|poll| poll.detail & kind == 0)
            .map_or(0, |other| other + 1)..]
            .iter()
            .for_each(|poll| self.enter(poll));
    }

    /// The calls that have been added since the last operation was awaited all wait for the same.
    fn share_awaited(&mut self, first: usize) {
        if let Some([polls @ .., last]) = self.rank.calls.get_mut(first..) {
            polls
                .iter_mut()
                .for_each(|poll| poll.awaits = last.awaits.clone());
        }
    }

    /// `first` is where the calls of the last record that was not joined begin. Nothing if the record is damaged.
    fn add(&mut self, record: &Record, first: &mut usize) -> Option<()> {
        let (is_posting, last) = (
            matches!(record.event, Event::Send | Event::Receive),
            self.rank.end,
        );
        match record.event {
            Event::Members => self.groups.get_mut(usize::from(record.detail))?.push((
                record.peer,
                record.tag,
                record.bytes,
            )),
            Event::Communicator => self.views.push(self.all.add(
                &std::mem::take(&mut self.groups),
                self.size,
                &mut self.made,
            )?),
            Event::Freed => {
                _ = (
                    self.persistent.remove(&record.request),
                    self.take_pending(record.request),
                )
            }
            _ if is_posting && record.mode == Mode::Persistent => {
                _ = self.persistent.insert(record.request, *record)
            }
            _ if record.start < self.rank.begin
                || record.end < record.start
                || record.end - last > LONGEST_GAP =>
            {
                return None;
            }
            Event::Polled => {
                self.rank.end = last.max(record.end);
                self.polls.push(*record);
            }
            event => {
                if !record.is_joined {
                    self.share_awaited(*first);
                    *first = self.rank.calls.len();
                    self.count_polls(if event == Event::Completed {
                        TESTS
                    } else if event == Event::Probed
                        || event == Event::Receive && record.detail == 1
                    {
                        PROBES
                    } else {
                        0
                    });
                    self.enter(record);
                }
                (self.rank.end, self.rank.has_finished) =
                    (last.max(record.end), event == Event::Finished);
                match (event, self.persistent.get(&record.request).copied()) {
                    (Event::Completed, _) => self.complete(record),
                    (Event::Started, Some(template)) => self.post(&template)?,
                    (Event::Started, None) => {}
                    _ => self.post(record)?,
                }
            }
        }
        Some(())
    }

    /// The rank was killed inside this call, or between polls.
    fn leave_open(&mut self, current: Option<Record>) -> Option<()> {
        let (first, end) = (self.rank.calls.len(), self.rank.end);
        let current = current.filter(|current| (end..end + LONGEST_GAP).contains(&current.start));
        self.count_polls(TESTS);
        current.iter().for_each(|current| {
            self.enter(&Record {
                end: current.start,
                ..*current
            })
        });
        let last = self.rank.calls.get_mut(first..)?.last_mut()?;
        (last.is_open, self.rank.end) = (true, last.end);
        match current.filter(|current| current.event != Event::Completed) {
            Some(current) => {
                self.post(&current)
                    .and_then(|()| self.rank.operations.last_mut())?
                    .done = None
            }
            None => {
                let mut pending: Vec<u32> =
                    self.pending.values().flatten().map(|(id, _)| *id).collect();
                pending.sort_unstable();
                pending.into_iter().for_each(|id| self.wait_for(id));
            }
        }
        self.share_awaited(first);
        Some(())
    }
}

/// With the byte at which the file is damaged, if it is.
pub fn read(header: &Header, bytes: &[u8], all: &mut Communicators) -> (Rank, Option<usize>) {
    let Header {
        size,
        threads,
        offset,
        begin,
        ..
    } = *header;
    let (host, component) = (
        header.host.as_str().into(),
        header.component.as_str().into(),
    );
    let rank = Rank {
        is_recorded: true,
        host,
        component,
        threads,
        offset,
        begin,
        end: begin,
        ..Rank::default()
    };
    let (mut made, groups, pending, persistent, polls) = Default::default();
    let views = all
        .add(&[vec![(0, 1, size.into())], Vec::new()], size, &mut made)
        .into_iter()
        .collect();
    let mut reader = Reader {
        rank,
        size,
        all,
        views,
        made,
        groups,
        pending,
        persistent,
        polls,
    };
    let (mut at, mut first) = (CURRENT + RECORD_BYTES, 0);
    while !reader.rank.has_finished
        && Record::at(bytes, at)
            .and_then(|record| reader.add(&record, &mut first))
            .is_some()
    {
        at += RECORD_BYTES;
    }
    reader.share_awaited(first);
    // The recorder makes room ahead of itself, and a record's first byte is written last.
    let is_killed =
        bytes.get(at) == Some(&0) && bytes.iter().skip(at + RECORD_BYTES).all(|byte| *byte == 0);
    reader.rank.is_cut = !reader.rank.has_finished && !is_killed;
    if !reader.rank.has_finished && is_killed {
        reader.leave_open(Record::at(bytes, CURRENT));
    }
    let damage = reader.rank.is_cut.then_some(at);
    (reader.rank, damage)
}
