//! The entries to come, by time and then by serial.
//!
//! In a regular program thousands share a time and arrive in order, so they are chained and take one place in the heap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

const NONE: u32 = u32::MAX;
const CHAINS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub serial: u32,
    /// The rank of the operation, which for a message is the sender.
    pub rank: u32,
    pub operation: u32,
    pub is_message: bool,
    pub times_put_back: u8,
}

pub struct Agenda {
    /// The time, the serial and the place of each chain's first entry.
    firsts: BinaryHeap<Reverse<(u64, u32, u32)>>,
    /// Each with the place of the next in its chain.
    places: Vec<(Entry, u32)>,
    free: Vec<u32>,
    /// The time and the last place of some chains that can still grow.
    lasts: [(u64, u32); CHAINS],
}

fn slot(time: u64) -> usize {
    (time.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CHAINS.ilog2())) as usize
}

impl Agenda {
    pub fn new() -> Self {
        Self {
            firsts: BinaryHeap::new(),
            places: Vec::new(),
            free: Vec::new(),
            lasts: [(0, NONE); CHAINS],
        }
    }

    pub fn push(&mut self, time: u64, entry: Entry) {
        let place = self.free.pop().unwrap_or_else(|| {
            self.places.push((entry, NONE));
            self.places.len() as u32 - 1
        });
        self.places[place as usize] = (entry, NONE);
        let (last_time, last) = std::mem::replace(&mut self.lasts[slot(time)], (time, place));
        match self.places.get_mut(last as usize) {
            Some((before, next)) if last_time == time && before.serial < entry.serial => {
                *next = place
            }
            _ => self.firsts.push(Reverse((time, entry.serial, place))),
        }
    }

    pub fn pop(&mut self) -> Option<(u64, Entry)> {
        let mut first = self.firsts.peek_mut()?;
        let Reverse((time, _, place)) = *first;
        let (entry, next) = self.places[place as usize];
        if let Some((following, _)) = self.places.get(next as usize) {
            *first = Reverse((time, following.serial, next));
        } else {
            PeekMut::pop(first);
            let last = &mut self.lasts[slot(time)].1;
            *last = if *last == place { NONE } else { *last };
        }
        self.free.push(place);
        Some((time, entry))
    }
}
