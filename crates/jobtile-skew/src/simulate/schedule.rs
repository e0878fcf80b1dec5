//! The operations of each rank, and which waits for which. All lie in flat lists, as there are millions.

use std::ops::Range;

pub const ANY: u32 = u32::MAX;
pub const MAX_OPERATIONS: usize = 200_000_000;
/// Set on a follower that waits only for the start.
const ON_START: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Send,
    /// A send that waits for its receive, whatever its size.
    SyncSend,
    Receive,
    Calc,
    /// A calc whose end is the end of a step.
    Step,
}

#[derive(Clone, Copy, Debug)]
pub struct Operation {
    pub kind: Kind,
    /// Bytes, or a calc's nanoseconds.
    pub amount: u64,
    pub peer: u32,
    pub tag: u32,
    pub cpu: u8,
    pub nic: u8,
    /// 0 unless it comes from a file.
    pub line: u32,
    /// How many others it still waits for.
    pub(super) waiting: u32,
    followers_end: u32,
}

impl Operation {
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

#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub(super) operations: Vec<Operation>,
    followers: Vec<u32>,
    rank_ends: Vec<u32>,
    /// The open rank's dependencies, as the earlier and the later.
    links: Vec<(u32, u32)>,
    pub(super) last_cpu: u8,
    pub(super) last_nic: u8,
}

impl Schedule {
    pub fn ranks(&self) -> u32 {
        self.rank_ends.len() as u32
    }

    pub(super) fn of_rank(&self, rank: u32) -> Range<u32> {
        rank.checked_sub(1)
            .map_or(0, |before| self.rank_ends[before as usize])
            ..self.rank_ends[rank as usize]
    }

    pub(super) fn is_full(&self) -> bool {
        self.operations
            .len()
            .max((self.followers.len() + self.links.len()) / 4)
            >= MAX_OPERATIONS
    }

    /// Adds to the open rank.
    pub(super) fn add(&mut self, operation: Operation, after: &[u32]) -> u32 {
        let id = self.operations.len() as u32;
        (self.last_cpu, self.last_nic) = (
            self.last_cpu.max(operation.cpu),
            self.last_nic.max(operation.nic),
        );
        self.operations.push(operation);
        after
            .iter()
            .for_each(|earlier| self.require(id, *earlier, false));
        id
    }

    pub(super) fn require(&mut self, later: u32, earlier: u32, only_its_start: bool) {
        self.operations[later as usize].waiting += 1;
        self.operations[earlier as usize].followers_end += 1;
        self.links.push((
            earlier,
            if only_its_start {
                later | ON_START
            } else {
                later
            },
        ));
    }

    /// Each operation's followers keep the order in which they were named.
    pub(super) fn close_rank(&mut self) {
        let mut start = self.followers.len() as u32;
        for operation in
            &mut self.operations[self.rank_ends.last().map_or(0, |end| *end as usize)..]
        {
            start += std::mem::replace(&mut operation.followers_end, start);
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
        let first = id
            .checked_sub(1)
            .map_or(0, |before| self.operations[before as usize].followers_end);
        for follower in
            &self.followers[first as usize..self.operations[id as usize].followers_end as usize]
        {
            if (follower & ON_START != 0) == is_start {
                let waiting = &mut self.operations[(follower & !ON_START) as usize].waiting;
                *waiting -= 1;
                if *waiting == 0 {
                    ready.push(follower & !ON_START);
                }
            }
        }
    }
}
