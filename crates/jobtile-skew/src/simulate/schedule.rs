//! The operations of each rank, and which waits for which. All lie in flat lists, as there are millions.

use std::ops::Range;

/// The wildcard for a source or a tag.
pub const ANY: u32 = u32::MAX;
/// The most operations that a schedule may have.
pub const MAX_OPERATIONS: usize = 200_000_000;
/// This bit is set on a follower that waits only for the start of an operation.
const ON_START: u32 = 1 << 31;

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Send,
    /// A send that waits for its receive, whatever its size.
    SyncSend,
    Receive,
    /// Work that keeps a CPU busy.
    Calc,
    /// A calc whose end is the end of a step.
    Step,
    /// A member's whole part in a collective among all. Its peer is the number of members.
    Meet,
}

/// One send, receive or calc of a rank.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub kind: Kind,
    /// A message's bytes, or a calc's nanoseconds.
    pub amount: u64,
    pub peer: u32,
    pub tag: u32,
    pub cpu: u8,
    pub nic: u8,
    /// The operation's line in a GOAL file, or 0 if it comes from none.
    pub line: u32,
    /// How many others it still waits for.
    pub(super) waiting: u32,
    /// Where its part of the schedule's `followers` ends. While its rank is open, this is the number of its followers.
    followers_end: u32,
}

impl Operation {
    /// An operation on the first CPU and network card that waits for nothing.
    pub fn new(kind: Kind, amount: u64, peer: u32, tag: u32) -> Self {
        Self {
            kind,
            amount,
            peer,
            tag,
            cpu: 0,
            nic: 0,
            line: 0,
            waiting: 0,
            followers_end: 0,
        }
    }
}

/// What all ranks do. It is built rank by rank: operations go to the open rank until that is closed.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub(super) operations: Vec<Operation>,
    /// For each operation in turn, the operations that wait for it.
    followers: Vec<u32>,
    rank_ends: Vec<u32>,
    /// The open rank's dependencies, as the earlier and the later.
    links: Vec<(u32, u32)>,
    last_cpu: u8,
    last_nic: u8,
}

impl Schedule {
    /// The number of ranks that have been closed.
    pub fn ranks(&self) -> u32 {
        self.rank_ends.len() as u32
    }

    /// The number of CPUs of each rank.
    pub(super) fn cpus(&self) -> usize {
        usize::from(self.last_cpu) + 1
    }

    /// The number of network cards of each rank.
    pub(super) fn nics(&self) -> usize {
        usize::from(self.last_nic) + 1
    }

    /// A rank has a clock for each CPU, and one for each direction of each network card.
    pub(super) fn clocks_per_rank(&self) -> usize {
        self.cpus() + 2 * self.nics()
    }

    /// The ids of a rank's operations.
    pub(super) fn of_rank(&self, rank: u32) -> Range<u32> {
        let rank = rank as usize;
        let start = if rank == 0 {
            0
        } else {
            self.rank_ends[rank - 1]
        };
        start..self.rank_ends[rank]
    }

    /// Whether the schedule is at its limit, where four dependencies count as one operation.
    pub(super) fn is_full(&self) -> bool {
        let dependencies = self.followers.len() + self.links.len();
        self.operations.len().max(dependencies / 4) >= MAX_OPERATIONS
    }

    /// Adds to the open rank an operation that waits for the end of those in `after`, and returns its id.
    pub(super) fn add(&mut self, operation: Operation, after: &[u32]) -> u32 {
        let id = self.operations.len() as u32;
        self.last_cpu = self.last_cpu.max(operation.cpu);
        self.last_nic = self.last_nic.max(operation.nic);
        self.operations.push(operation);
        for &earlier in after {
            self.require(id, earlier, false);
        }
        id
    }

    /// Makes one operation of the open rank wait for the end of another, or only for its start.
    pub(super) fn require(&mut self, later: u32, earlier: u32, only_its_start: bool) {
        self.operations[later as usize].waiting += 1;
        self.operations[earlier as usize].followers_end += 1;
        let follower = if only_its_start {
            later | ON_START
        } else {
            later
        };
        self.links.push((earlier, follower));
    }

    /// Ends the open rank, and files its dependencies by a counting sort. Each operation's followers keep the order in
    /// which they were named.
    pub(super) fn close_rank(&mut self) {
        let first = self.rank_ends.last().map_or(0, |end| *end as usize);
        let mut start = self.followers.len() as u32;
        for operation in &mut self.operations[first..] {
            let count = operation.followers_end;
            operation.followers_end = start;
            start += count;
        }
        self.followers.resize(start as usize, 0);
        for (earlier, later) in self.links.drain(..) {
            let next = &mut self.operations[earlier as usize].followers_end;
            self.followers[*next as usize] = later;
            *next += 1;
        }
        self.rank_ends.push(self.operations.len() as u32);
    }

    /// Tells the followers that an operation has started or ended, and lists those that wait for nothing more.
    pub(super) fn mark(&mut self, id: u32, is_start: bool, ready: &mut Vec<u32>) {
        let id = id as usize;
        let start = if id == 0 {
            0
        } else {
            self.operations[id - 1].followers_end
        };
        let end = self.operations[id].followers_end;
        for follower in &self.followers[start as usize..end as usize] {
            let waits_for_start = follower & ON_START != 0;
            if waits_for_start != is_start {
                continue;
            }
            let follower = follower & !ON_START;
            let waiting = &mut self.operations[follower as usize].waiting;
            *waiting -= 1;
            if *waiting == 0 {
                ready.push(follower);
            }
        }
    }
}
