//! All that was recorded of one rank, packed so that ten million calls fit in about 100 MiB.

use std::ops::Range;
use std::sync::Arc;

use super::column::Column;
use super::file::Ending;
use super::totals::{History, Totals};

/// A message above this waits for its receive in every library's default settings.
const EAGER_LIMIT: u64 = 65_536;

/// What an operation is: an end of a message, or a collective with its pattern of dependence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A send to one rank.
    Send,
    /// A receive from one rank.
    Receive,
    /// A probe waits for the message that the next receive with its envelope takes.
    Probe,
    /// A call that no other rank matches, such as a one-sided call or a rank's own access to a file.
    Other,
    /// A collective in which every member needs every other.
    AmongAll,
    /// A collective of which it is not known which members need which.
    AmongSome,
    /// A collective in which the members need the root, such as a broadcast.
    FromRoot,
    /// A collective in which the root needs the members, such as a gather.
    ToRoot,
}

impl Kind {
    const ALL: [Self; 8] = [
        Self::Send,
        Self::Receive,
        Self::Probe,
        Self::Other,
        Self::AmongAll,
        Self::AmongSome,
        Self::FromRoot,
        Self::ToRoot,
    ];

    /// Whether this is a collective.
    pub fn is_collective(self) -> bool {
        !matches!(self, Self::Send | Self::Receive | Self::Probe | Self::Other)
    }
}

/// A send, receive, probe or collective of one rank.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// What the operation does.
    pub kind: Kind,
    /// Whether it is a send that waits for its receive.
    pub is_synchronous: bool,
    /// Whether it is a receive from any source. Its peer is known once it is done.
    pub is_wildcard: bool,
    /// The number of its communicator.
    pub communicator: u32,
    /// The other end or the root, as a rank of the world.
    pub peer: Option<u32>,
    /// A message's MPI tag, or what tells a collective's function from the others.
    pub tag: i32,
    /// The size of the message.
    pub bytes: u64,
    /// The position of the call that posted it.
    pub posted_in: u32,
    /// The position of the call that saw it complete, if any did.
    pub done_in: Option<u32>,
    /// The index of the other end's operation, or of a collective's meeting.
    pub link: Option<u32>,
}

impl Operation {
    /// Whether this is a send that cannot end before its receive is posted.
    pub fn is_rendezvous(&self) -> bool {
        self.kind == Kind::Send && (self.is_synchronous || self.bytes > EAGER_LIMIT)
    }
}

/// A stretch of time inside MPI. A polling loop counts as one.
#[derive(Clone, Debug)]
pub struct Call {
    /// When the call began, in nanoseconds.
    pub start: i64,
    /// When the call returned, in nanoseconds.
    pub end: i64,
    /// The number of operations posted up to here.
    pub posted: u32,
    /// The call's part of the rank's list of awaited operations.
    pub awaits: Range<u32>,
    /// The number of its site in the trace.
    pub site: u32,
}

/// Where a rank was when its recording stopped before `MPI_Finalize`.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    /// Whether it was inside its last call, which then lasts until the rank's end.
    pub is_inside: bool,
    /// When it entered that call, or left it.
    pub since: i64,
    /// Whether the rank's end is its last sign of life. Otherwise it is only known not to have lived longer.
    pub is_end_known: bool,
    /// How it ended and when, if the recorder saw that.
    pub ending: Option<(Ending, i64)>,
}

/// A rank's calls and operations.
#[derive(Clone, Debug, Default)]
pub(super) struct Columns {
    pub starts: Column,
    pub ends: Column,
    posted: Column,
    awaits_from: Column,
    awaits_count: Column,
    sites: Column,
    awaited: Column,
    forms: Column,
    communicators: Column,
    peers: Column,
    tags: Column,
    bytes: Column,
    posted_in: Column,
    done_after: Column,
    pub links: Column,
}

const SYNCHRONOUS: i64 = 8;
const WILDCARD: i64 = 16;

/// An optional number as a column holds it.
pub(super) fn or_negative(number: Option<u32>) -> i64 {
    number.map_or(-1, i64::from)
}

impl Columns {
    pub fn of(calls: &[Call], operations: &[Operation], awaited: &[u32]) -> Self {
        Self {
            starts: Column::of(calls, |call| call.start),
            ends: Column::of(calls, |call| call.end),
            posted: Column::of(calls, |call| call.posted.into()),
            awaits_from: Column::of(calls, |call| call.awaits.start.into()),
            awaits_count: Column::of(calls, |call| (call.awaits.end - call.awaits.start).into()),
            sites: Column::of(calls, |call| call.site.into()),
            awaited: Column::of(awaited, |id| (*id).into()),
            forms: Column::of(operations, |operation| {
                operation.kind as i64
                    + SYNCHRONOUS * i64::from(operation.is_synchronous)
                    + WILDCARD * i64::from(operation.is_wildcard)
            }),
            communicators: Column::of(operations, |operation| operation.communicator.into()),
            peers: Column::of(operations, |operation| or_negative(operation.peer)),
            tags: Column::of(operations, |operation| operation.tag.into()),
            bytes: Column::of(operations, |operation| operation.bytes as i64),
            posted_in: Column::of(operations, |operation| operation.posted_in.into()),
            done_after: Column::of(operations, |operation| {
                or_negative(
                    operation
                        .done_in
                        .map(|done| done.saturating_sub(operation.posted_in)),
                )
            }),
            links: Column::of(operations, |_| -1),
        }
    }

    /// The bytes of memory that the columns take.
    pub fn memory(&self) -> usize {
        let all = [
            &self.starts,
            &self.ends,
            &self.posted,
            &self.awaits_from,
            &self.awaits_count,
            &self.sites,
            &self.awaited,
            &self.forms,
            &self.communicators,
            &self.peers,
            &self.tags,
            &self.bytes,
            &self.posted_in,
            &self.done_after,
            &self.links,
        ];
        all.iter().map(|column| column.memory()).sum()
    }
}

/// All that was recorded of one rank.
#[derive(Clone, Debug, Default)]
pub struct Rank {
    /// Whether the recording has a file for this rank.
    pub is_recorded: bool,
    /// Whether the rank reached `MPI_Finalize`.
    pub has_finished: bool,
    /// The host on which it ran.
    pub host: Arc<str>,
    /// The socket to which it was bound, if to one.
    pub socket: Option<u32>,
    /// The share of its whole run for which it was ready to run and had no CPU, or 0 if that is unknown.
    pub queued: f64,
    /// The name of its component.
    pub component: Arc<str>,
    /// The number of its threads.
    pub threads: u32,
    /// When its recording began, in nanoseconds.
    pub begin: i64,
    /// When its recording ended, in nanoseconds.
    pub end: i64,
    /// Where it was, if it was killed or still runs.
    pub stop: Option<Stop>,
    /// The totals of its calls.
    pub totals: Totals,
    /// The totals of its whole run, which also cover the calls that were dropped.
    pub history: Option<History>,
    /// Whether it exchanges messages with single ranks, or accesses their windows.
    pub has_peers: bool,
    /// The positions of the calls in which it accessed a file by itself, rising.
    pub(super) file_accesses: Vec<u32>,
    /// Whether its later calls lie beyond the time that was asked about.
    pub(super) is_trimmed: bool,
    /// Whether it is inside its last call at its end.
    pub(super) is_open: bool,
    pub(super) columns: Columns,
    /// Whether the file is damaged or cut short, so that what the rank did later is unknown.
    pub(super) is_cut: bool,
    /// Whether it is unknown how many of its messages were dropped, so that the others cannot be paired.
    pub(super) is_uncounted: bool,
    /// Whether several threads were inside MPI at once.
    pub(super) has_overlaps: bool,
    /// The nanoseconds that it waited for requests which it was not seen to post.
    pub(super) unseen_wait: i64,
    /// What turns its host's steady clock into the time of day.
    pub(super) offset: i64,
}

impl Rank {
    /// The number of its calls.
    pub fn call_count(&self) -> usize {
        self.columns.starts.len()
    }

    /// The number of its operations.
    pub fn operation_count(&self) -> usize {
        self.columns.forms.len()
    }

    /// Whether the recording ends inside the call at this position.
    #[inline]
    pub fn is_open_at(&self, position: usize) -> bool {
        self.is_open && position + 1 == self.call_count()
    }

    /// When the call at a position began. The position after the last call gives the rank's end.
    #[inline(always)]
    pub fn start_of(&self, position: usize) -> i64 {
        if position < self.call_count() {
            self.columns.starts.get(position)
        } else {
            self.end
        }
    }

    /// When the call at a position returned.
    #[inline(always)]
    pub fn end_of(&self, position: usize) -> i64 {
        if self.is_open_at(position) {
            self.end
        } else {
            self.columns.ends.get(position)
        }
    }

    /// The call at a position.
    #[inline(always)]
    pub fn call(&self, position: usize) -> Call {
        let columns = &self.columns;
        let awaits_from = columns.awaits_from.get(position) as u32;
        Call {
            start: columns.starts.get(position),
            end: self.end_of(position),
            posted: columns.posted.get(position) as u32,
            awaits: awaits_from
                ..awaits_from.wrapping_add(columns.awaits_count.get(position) as u32),
            site: columns.sites.get(position) as u32,
        }
    }

    /// Its MPI calls, in order.
    pub fn calls(&self) -> impl Iterator<Item = Call> {
        (0..self.call_count()).map(
            #[inline(always)]
            |position| self.call(position),
        )
    }

    /// The operation with an index.
    #[inline(always)]
    pub fn operation(&self, id: u32) -> Operation {
        let columns = &self.columns;
        let id = id as usize;
        let form = columns.forms.get(id);
        let posted_in = columns.posted_in.get(id) as u32;
        let done_after = u32::try_from(columns.done_after.get(id)).ok();
        Operation {
            kind: Kind::ALL[form as usize % Kind::ALL.len()],
            is_synchronous: form & SYNCHRONOUS != 0,
            is_wildcard: form & WILDCARD != 0,
            communicator: columns.communicators.get(id) as u32,
            peer: u32::try_from(columns.peers.get(id)).ok(),
            tag: columns.tags.get(id) as i32,
            bytes: columns.bytes.get(id) as u64,
            posted_in,
            done_in: done_after.map(|after| posted_in.wrapping_add(after)),
            link: u32::try_from(columns.links.get(id)).ok(),
        }
    }

    /// Its operations, in the order in which they were posted.
    pub fn operations(&self) -> impl Iterator<Item = Operation> {
        (0..self.operation_count() as u32).map(
            #[inline(always)]
            |id| self.operation(id),
        )
    }

    /// When an operation was posted.
    #[inline(always)]
    pub fn posted(&self, operation: &Operation) -> i64 {
        self.columns.starts.get(operation.posted_in as usize)
    }

    /// When an operation was seen to be complete, if ever.
    #[inline(always)]
    pub fn done(&self, operation: &Operation) -> Option<i64> {
        Some(self.columns.ends.get(operation.done_in? as usize))
    }

    /// The indices of the operations that a call waited for.
    #[inline(always)]
    pub fn awaited(&self, call: &Call) -> impl Iterator<Item = u32> + use<'_> {
        let positions = call.awaits.clone();
        positions.map(|position| self.columns.awaited.get(position as usize) as u32)
    }

    /// The stretch outside MPI before the call at a position, or after the last call.
    #[inline(always)]
    pub fn gap(&self, position: usize) -> Range<i64> {
        let from = match position.checked_sub(1) {
            Some(before) => self.end_of(before),
            None => self.begin,
        };
        from..self.start_of(position).max(from)
    }

    /// The stretch outside MPI before each call, and the one after the last.
    pub fn gaps(&self) -> impl Iterator<Item = Range<i64>> {
        (0..self.call_count() + 1).map(
            #[inline(always)]
            |position| self.gap(position),
        )
    }

    /// Whether the call at a position accesses a file without the other ranks.
    #[inline(always)]
    pub fn is_file_access(&self, position: usize) -> bool {
        !self.file_accesses.is_empty()
            && self.file_accesses.binary_search(&(position as u32)).is_ok()
    }

    /// The nanoseconds of work before the call at a position. A rank's own input and output is work, also through MPI.
    #[inline(always)]
    pub fn work_before(&self, position: usize) -> i64 {
        let gap = self.gap(position);
        if position > 0 && self.is_file_access(position - 1) {
            return gap.end - self.start_of(position - 1);
        }
        gap.end - gap.start
    }

    /// Whether its last call is `MPI_Finalize`.
    pub fn reaches_the_end(&self) -> bool {
        self.has_finished && !self.is_trimmed
    }

    /// Whether its calls are known for all of the trace's time.
    pub fn is_intact(&self) -> bool {
        self.is_recorded && !self.is_cut
    }

    /// The number of calls that had returned by a time.
    pub fn ended_by(&self, time: i64) -> usize {
        self.columns.ends.count_up_to(time)
    }

    /// Whether the rank was recorded to the last, so that what is not in its file did not happen.
    pub fn is_known(&self) -> bool {
        self.is_recorded && !self.is_cut && !self.is_uncounted
    }

    pub(super) fn shift_times(&mut self, change: i64) {
        self.columns.starts.shift(change);
        self.columns.ends.shift(change);
        self.begin += change;
        self.end += change;
        if let Some(stop) = &mut self.stop {
            stop.since += change;
            if let Some((_, time)) = &mut stop.ending {
                *time += change;
            }
        }
        for span in self
            .history
            .iter_mut()
            .flat_map(|history| &mut history.spans)
        {
            span.end += change;
        }
    }
}
