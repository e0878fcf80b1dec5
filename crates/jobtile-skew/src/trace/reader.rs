//! Turns the records of one rank into calls and operations.

use std::ops::Range;

use foldhash::HashMap;

use super::communicators::{Communicators, Group, Made, MemberRun, View};
use super::file::{self, Ending, Event, Header, LONGEST_GAP, Mode, RECORD_BYTES, Record};
use super::pending::{Pending, Posted};
use super::rank::{Call, Columns, Kind, Operation, Rank, Stop};
use super::timeline::{Sequence, Timeline};
use super::totals::Site;

/// The source or the tag of a receive that takes any.
const ANY: i32 = -1;
/// The bit in a poll's `detail` that says that it tested requests.
const TESTS: u8 = 1;
/// The bit in a poll's `detail` that says that it probed for messages.
const PROBES: u8 = 2;
/// The `detail` of a completion whose request was cancelled.
const CANCELLED: u8 = 1;
/// The `detail` of a completion that has the whole envelope of its receive.
const RECEIVED: u8 = 2;
/// The tag that sets `MPI_Finalize` apart from the other collectives.
const FINALIZE_TAG: i32 = -2;
/// A rank that lived on for this many nanoseconds after its last poll has left its loop of polls.
const POLL_PAUSE: i64 = 500_000_000;

/// What the files of one run have in common.
#[derive(Default)]
pub struct Shared {
    pub communicators: Communicators,
    pub sites: Vec<Site>,
    site_numbers: HashMap<Site, u32>,
    /// The sites of records that have none, by their functions' keys.
    function_sites: Vec<Option<u32>>,
}

impl Shared {
    fn site_number(&mut self, site: Site) -> u32 {
        *self.site_numbers.entry(site).or_insert_with_key(|site| {
            self.sites.push(site.clone());
            self.sites.len() as u32 - 1
        })
    }

    #[inline]
    fn function_site(&mut self, record: &Record) -> u32 {
        let key = record.function_key();
        if let Some(Some(number)) = self.function_sites.get(key) {
            return *number;
        }
        self.add_function_site(record, key)
    }

    #[cold]
    fn add_function_site(&mut self, record: &Record, key: usize) -> u32 {
        let number = self.site_number(Site::of_function(&record.function()));
        self.function_sites
            .resize(self.function_sites.len().max(key + 1), None);
        self.function_sites[key] = Some(number);
        number
    }
}

struct Reader<'a> {
    rank: Rank,
    timeline: &'a mut Timeline,
    size: u32,
    shared: &'a mut Shared,
    /// The trace's number for each of the file's sites.
    sites: Vec<u32>,
    has_dropped: bool,
    /// Whether descriptions of communicators were dropped, so that the later ones cannot be told apart.
    has_lost_communicators: bool,
    views: Vec<View>,
    made: Made,
    /// The groups of the communicator that is being described.
    groups: [Group; 2],
    pending: Pending,
    persistent: HashMap<u64, Record>,
    /// The polls since the last other call. They were waiting if what they asked for is the next thing to come.
    polls: Vec<Record>,
    /// Where the calls begin that were made of the last record that was not joined, and of the polls before it.
    first_call: usize,
}

impl Reader<'_> {
    /// Starts a call, or lengthens the last one if another thread was still inside it.
    #[inline(always)]
    fn enter(&mut self, record: &Record) {
        if let Some(other) = self
            .timeline
            .calls
            .last_mut()
            .filter(|other| record.start < other.end)
        {
            other.end = other.end.max(record.end);
            self.rank.has_overlaps = true;
            return;
        }
        let site = match record
            .site
            .and_then(|site| self.sites.get(usize::from(site)))
        {
            Some(number) => *number,
            None => self.shared.function_site(record),
        };
        let awaited = self.timeline.awaited.len() as u32;
        self.timeline.calls.push(Call {
            start: record.start,
            end: record.end.max(record.start),
            posted: self.timeline.operations.len() as u32,
            awaits: awaited..awaited,
            site,
        });
    }

    /// Notes that the last call waits for an operation.
    fn wait_for(&mut self, id: u32) {
        self.timeline.awaited.push(id);
        if let Some(call) = self.timeline.calls.last_mut() {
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
    #[inline(always)]
    fn post(&mut self, record: &Record) -> Option<()> {
        let view = self.views.get(record.communicator as usize);
        let kind = match (record.event, view) {
            // From format 2 on, the description of a communicator can have been dropped.
            (_, None) => record.site.map(|_| Kind::Other)?,
            (Event::Other, _) => Kind::Other,
            (Event::Send, _) => Kind::Send,
            (Event::Receive, _) => Kind::Receive,
            (Event::Probed, _) => Kind::Probe,
            (_, Some(view)) => collective_kind(view, record.detail)?,
        };
        let id = self.timeline.operations.len() as u32;
        let peer = self.peer(record.communicator, record.peer);
        let is_blocking = record.mode == Mode::Blocking;
        self.timeline.calls.last_mut()?.posted += 1;
        let position = self.timeline.calls.len() as u32 - 1;
        self.timeline.operations.push(Operation {
            kind,
            is_synchronous: kind == Kind::Send && record.detail == 1,
            is_wildcard: record.peer == ANY && matches!(kind, Kind::Receive | Kind::Probe),
            communicator: view.map_or(0, |view| view.number),
            peer,
            tag: if record.event == Event::Finished {
                FINALIZE_TAG
            } else {
                record.tag
            },
            bytes: record.bytes,
            posted_in: position,
            done_in: is_blocking.then_some(position),
            link: None,
        });
        if is_blocking {
            self.wait_for(id);
        } else {
            let posted = Posted {
                id,
                communicator: record.communicator,
            };
            self.pending.add(record.request, posted);
        }
        Some(())
    }

    /// Counts operations that the recorder has dropped, by the rank's own numbers.
    fn count_dropped(&mut self, kind: Kind, communicator: u32, peer: i32, tag: i32, count: u64) {
        if let Some(view) = self.views.get(communicator as usize) {
            let sequence = Sequence::of(kind, view.number, self.peer(communicator, peer), tag);
            self.timeline.count_earlier(sequence, count);
        }
    }

    /// Takes in the completion of a request that was not seen to be posted.
    fn complete_unknown(&mut self, record: &Record) {
        if record.detail == RECEIVED {
            self.count_dropped(
                Kind::Receive,
                record.communicator,
                record.peer,
                record.tag,
                1,
            );
        } else if !self.has_dropped
            && !record.is_joined
            && !self.persistent.contains_key(&record.request)
        {
            let calls = &self.timeline.calls[self.first_call.min(self.timeline.calls.len())..];
            let waited: i64 = calls.iter().map(|call| call.end - call.start).sum();
            self.rank.unseen_wait = self.rank.unseen_wait.saturating_add(waited);
        }
    }

    fn complete(&mut self, record: &Record) {
        let Some(Posted { id, communicator }) = self.pending.take(record.request) else {
            return self.complete_unknown(record);
        };
        let source = self.peer(communicator, record.peer);
        let operation = &mut self.timeline.operations[id as usize];
        operation.done_in = Some(self.timeline.calls.len() as u32 - 1);
        // Only the completion tells what a receive's wildcards matched.
        if operation.kind == Kind::Receive {
            operation.peer = operation.peer.or(source);
            if operation.tag == ANY {
                operation.tag = record.tag;
            }
        }
        if record.detail == CANCELLED {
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
        if let Some([polls @ .., last]) = self.timeline.calls.get_mut(first..) {
            for poll in polls {
                poll.awaits = last.awaits.clone();
            }
        }
    }

    fn add_communicator(&mut self, record: &Record) -> Option<()> {
        let groups = std::mem::take(&mut self.groups);
        if record.site.is_some() && record.communicator as usize != self.views.len() {
            self.has_lost_communicators = true;
        }
        if !self.has_lost_communicators {
            let view = self
                .shared
                .communicators
                .add(&groups, self.size, &mut self.made)?;
            self.views.push(view);
        }
        Some(())
    }

    /// Takes in the next record. Returns `None` if it is damaged.
    #[inline(always)]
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
            Event::Communicator => self.add_communicator(record)?,
            Event::Freed => {
                self.persistent.remove(&record.request);
                self.pending.take(record.request);
            }
            Event::Send | Event::Receive if record.mode == Mode::Persistent => {
                self.persistent.insert(record.request, *record);
            }
            _ => self.add_timed(record)?,
        }
        Some(())
    }

    /// Takes in a record that stands for time inside MPI. Returns `None` if it is damaged.
    #[inline(always)]
    fn add_timed(&mut self, record: &Record) -> Option<()> {
        if record.start < self.rank.begin
            || record.end < record.start
            || record.end - self.rank.begin > LONGEST_GAP
        {
            return None;
        }
        self.rank.end = self.rank.end.max(record.end);
        if record.event == Event::Polled {
            self.polls.push(*record);
            return Some(());
        }
        // The first records of a call can have been dropped.
        if !record.is_joined || self.timeline.calls.is_empty() {
            self.share_awaited(self.first_call);
            self.first_call = self.timeline.calls.len();
            if !self.polls.is_empty() {
                self.count_polls(polls_leading_to(record));
            }
            self.enter(record);
        } else if record.site.is_none()
            && let Some(call) = self.timeline.calls.last_mut()
        {
            // Only its later records show that a call of format 1 does several things.
            call.site = self.shared.function_site(record);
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

    /// Takes in the records of a file. If it is damaged, this returns the byte at which the damage starts.
    fn add_all(&mut self, header: &Header, bytes: &[u8]) -> Option<usize> {
        let has_sites = header.status.is_some();
        let mut at = bytes.len();
        for (first, range) in header.record_ranges(bytes) {
            at = first;
            for record_bytes in range.chunks_exact(RECORD_BYTES) {
                let record = Record::read(record_bytes, has_sites);
                if record.and_then(|record| self.add(&record)).is_none() {
                    // The recorder makes room ahead of itself, and a record's first byte is written last.
                    let mut rest = range[at - first + RECORD_BYTES..].iter();
                    let is_unwritten =
                        record_bytes[0] == 0 && (has_sites || rest.all(|byte| *byte == 0));
                    return (!is_unwritten).then_some(at);
                }
                if self.rank.has_finished {
                    return None;
                }
                at += RECORD_BYTES;
            }
        }
        let ends_with_a_chunk = has_sites && at >= file::HEADER_BYTES && at.is_multiple_of(65_536);
        (!ends_with_a_chunk).then_some(at)
    }

    /// Takes in what a file of format 2 keeps of the records that were dropped.
    fn add_dropped(&mut self, bytes: &[u8]) {
        for record in file::kept_records(bytes) {
            if matches!(record.event, Event::Members | Event::Communicator) {
                self.add(&record);
            }
        }
        for dropped in file::dropped(bytes) {
            let kind = match dropped.event {
                Event::Send => Kind::Send,
                Event::Receive => Kind::Receive,
                _ => Kind::AmongAll,
            };
            self.count_dropped(
                kind,
                dropped.communicator,
                dropped.peer,
                dropped.tag_class,
                dropped.count,
            );
        }
        self.rank.is_uncounted = !file::has_counted_all(bytes);
    }

    /// Makes the last call wait for one request, or for all that are pending if it is not known for which.
    fn wait_for_pending(&mut self, request: Option<u64>) {
        for id in self.pending.ids(request) {
            self.wait_for(id);
        }
    }

    /// Adds the call or the polls that the rank was in when its recording stopped, if any. Returns when they began.
    fn leave_open(&mut self, header: &Header) -> Option<i64> {
        let first = self.timeline.calls.len();
        let credible_starts = self.rank.end..self.rank.begin + LONGEST_GAP;
        let current = header
            .current
            .filter(|current| credible_starts.contains(&current.start));
        let alive = header.status.and_then(|status| status.alive);
        let has_left_polls =
            current.is_none() && alive.is_some_and(|alive| alive - self.rank.end > POLL_PAUSE);
        self.count_polls(if has_left_polls { 0 } else { TESTS });
        if let Some(current) = current {
            self.enter(&Record {
                end: current.start,
                ..current
            });
        }
        let last = self.timeline.calls.get(first..)?.last()?;
        let since = last.start;
        self.rank.is_open = true;
        self.rank.end = last.end;
        match current {
            Some(current) if current.event != Event::Completed => {
                for record in header.current_send.iter().chain([&current]) {
                    if self.post(record).is_some() {
                        self.timeline.operations.last_mut()?.done_in = None;
                    }
                }
            }
            _ => self.wait_for_pending(current.map(|current| current.request)),
        }
        self.share_awaited(first);
        Some(since)
    }

    /// Ends a rank that was killed, or still runs.
    fn stop(&mut self, header: &Header) {
        let left = self
            .timeline
            .calls
            .last()
            .map_or(self.rank.begin, |call| call.end);
        let entered = self.leave_open(header);
        let alive = header.status.and_then(|status| status.alive);
        self.rank.end = self.rank.end.max(alive.unwrap_or(0));
        if let Some(call) = self.timeline.calls.last_mut().filter(|_| self.rank.is_open) {
            call.end = self.rank.end;
        }
        self.rank.stop = Some(Stop {
            is_inside: entered.is_some(),
            since: entered.unwrap_or(left),
            is_end_known: alive.is_some(),
            ending: header.status.and_then(|status| status.ending),
        });
    }

    /// Drops what follows a time. A call that lasts beyond it is left open.
    fn cut_end(&mut self, to: i64) {
        let Timeline {
            calls,
            operations,
            awaited,
            ..
        } = &mut *self.timeline;
        calls.truncate(calls.partition_point(|call| call.start < to));
        operations.truncate(calls.last().map_or(0, |call| call.posted as usize));
        self.rank.end = to;
        self.rank.is_open = calls.last().is_some_and(|call| call.end > to);
        let returned = calls.len() - usize::from(self.rank.is_open);
        for operation in operations.iter_mut() {
            operation.done_in = operation.done_in.filter(|done| (*done as usize) < returned);
        }
        // Polls wait for what the call after them posts, which may be gone now.
        for call in calls.iter_mut().rev() {
            call.end = call.end.min(to);
            let ids = &awaited[call.awaits.start as usize..call.awaits.end as usize];
            if ids.iter().all(|id| (*id as usize) < operations.len()) {
                break;
            }
            call.awaits.end = call.awaits.start;
        }
    }

    /// Cuts the rank to a window of time, and packs it.
    fn finish(mut self, window: Range<i64>) -> Rank {
        if window.end < self.rank.end {
            self.cut_end(window.end);
            self.rank.is_trimmed = true;
            self.rank.stop = None;
        }
        let mut dropped = 0;
        if window.start > self.rank.begin {
            let returned = self.timeline.calls.len() - usize::from(self.rank.is_open);
            dropped =
                self.timeline.calls[..returned].partition_point(|call| call.end <= window.start);
            self.timeline.drop_first(dropped, window.start);
            self.rank.begin = window.start;
        }
        self.rank.end = self.rank.end.max(self.rank.begin);
        let timeline = &*self.timeline;
        self.rank.totals = timeline.totals(dropped.min(1), self.shared.sites.len());
        for operation in &timeline.operations {
            self.rank.has_peers |= operation.peer.is_some() && !operation.kind.is_collective();
            if operation.kind == Kind::Other && operation.peer.is_none() {
                let site = timeline.calls[operation.posted_in as usize].site;
                if self.shared.sites[site as usize].is_file_access() {
                    self.rank.file_accesses.push(operation.posted_in);
                }
            }
        }
        self.rank.columns = Columns::of(&timeline.calls, &timeline.operations, &timeline.awaited);
        self.rank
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

/// Reads a rank's records within a window of its own clock. `timeline` is left with its operations. If the file is
/// damaged, this also returns the byte at which the damage starts.
pub fn read(
    header: &Header,
    bytes: &[u8],
    window: Range<i64>,
    shared: &mut Shared,
    timeline: &mut Timeline,
) -> (Rank, Option<usize>) {
    let mut rank = Rank {
        is_recorded: true,
        host: header.host.as_str().into(),
        component: header.component.as_str().into(),
        threads: header.threads,
        offset: header.offset,
        begin: header.begin,
        end: header.begin,
        ..Rank::default()
    };
    let mut sites = Vec::new();
    if let Some(status) = &header.status {
        sites.extend(
            file::sites(bytes)
                .into_iter()
                .map(|site| shared.site_number(site)),
        );
        rank.socket = status.socket;
        rank.queued = status.queued;
        rank.history = Some(file::history(bytes, header.begin, status, &sites));
    }
    let mut made = Made::default();
    let everyone = MemberRun {
        first: 0,
        stride: 1,
        count: header.size.into(),
    };
    let world = shared
        .communicators
        .add(&[vec![everyone], Vec::new()], header.size, &mut made);
    timeline.clear();
    let mut reader = Reader {
        rank,
        timeline,
        size: header.size,
        shared,
        sites,
        has_dropped: header
            .status
            .is_some_and(|status| status.kept_from.is_some()),
        has_lost_communicators: false,
        views: Vec::from_iter(world),
        made,
        groups: [Vec::new(), Vec::new()],
        pending: Pending::default(),
        persistent: HashMap::default(),
        polls: Vec::new(),
        first_call: 0,
    };
    if reader.has_dropped {
        reader.add_dropped(bytes);
    }
    let mut damage = reader.add_all(header, bytes);
    reader.share_awaited(reader.first_call);
    let ending = header.status.and_then(|status| status.ending);
    if !reader.rank.has_finished && matches!(ending, Some((Ending::GaveUp, _))) {
        damage = damage.or(Some(bytes.len()));
    }
    reader.rank.is_cut = damage.is_some();
    reader.rank.is_uncounted |= reader.has_lost_communicators;
    if !reader.rank.has_finished && !reader.rank.is_cut {
        reader.stop(header);
    }
    (reader.finish(window), damage)
}
