//! The simulator's event queue, which orders entries by time and then by serial number.
//!
//! In a regular program thousands share a time and arrive in order, so they are chained and take one place in the heap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

/// The index of no node.
const NONE: u32 = u32::MAX;
/// The number of chains that can be growing at once.
const CHAINS: usize = 64;

/// An event: the start of an operation, or the arrival of a send's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// The position in the order in which entries were made. It breaks ties in time.
    pub serial: u32,
    /// The rank of the operation, which for a message is the sender.
    pub rank: u32,
    pub operation: u32,
    pub is_message: bool,
    /// How often the entry was postponed because its CPU or network card was busy.
    pub times_put_back: u8,
}

/// An entry in a chain of entries with one time and rising serials.
#[derive(Clone, Copy)]
struct Node {
    entry: Entry,
    next: u32,
}

/// The first node of a chain. The fields' order is that of the queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    time: u64,
    serial: u32,
    node: u32,
}

/// The last node of a chain.
#[derive(Clone, Copy)]
struct Tail {
    time: u64,
    node: u32,
}

/// A priority queue of entries.
pub struct Agenda {
    heads: BinaryHeap<Reverse<Head>>,
    nodes: Vec<Node>,
    /// The indices of the nodes that can be used again.
    free: Vec<u32>,
    /// The ends of some chains that can still grow, by a hash of their time.
    tails: [Tail; CHAINS],
}

/// The position in `tails` for a time, by Fibonacci hashing.
fn slot(time: u64) -> usize {
    (time.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CHAINS.ilog2())) as usize
}

impl Agenda {
    /// An empty agenda.
    pub fn new() -> Self {
        Self {
            heads: BinaryHeap::new(),
            nodes: Vec::new(),
            free: Vec::new(),
            tails: [Tail {
                time: 0,
                node: NONE,
            }; CHAINS],
        }
    }

    fn allocate(&mut self, entry: Entry) -> u32 {
        let node = Node { entry, next: NONE };
        if let Some(index) = self.free.pop() {
            self.nodes[index as usize] = node;
            return index;
        }
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    /// Queues an entry for a time.
    pub fn push(&mut self, time: u64, entry: Entry) {
        let node = self.allocate(entry);
        let tail = std::mem::replace(&mut self.tails[slot(time)], Tail { time, node });
        match self.nodes.get_mut(tail.node as usize) {
            Some(last) if tail.time == time && last.entry.serial < entry.serial => last.next = node,
            _ => self.heads.push(Reverse(Head {
                time,
                serial: entry.serial,
                node,
            })),
        }
    }

    /// Takes the earliest entry, with its time.
    pub fn pop(&mut self) -> Option<(u64, Entry)> {
        let mut head = self.heads.peek_mut()?;
        let Reverse(Head { time, node, .. }) = *head;
        let Node { entry, next } = self.nodes[node as usize];
        if let Some(following) = self.nodes.get(next as usize) {
            *head = Reverse(Head {
                time,
                serial: following.entry.serial,
                node: next,
            });
        } else {
            PeekMut::pop(head);
            let tail = &mut self.tails[slot(time)];
            if tail.node == node {
                tail.node = NONE;
            }
        }
        self.free.push(node);
        Some((time, entry))
    }
}
