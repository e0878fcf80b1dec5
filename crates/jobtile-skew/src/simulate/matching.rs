//! MPI's matching: the list of a rank's posted receives, or of its unexpected messages. The oldest item that matches is
//! taken.

use std::collections::{BTreeSet, VecDeque};

use super::schedule::ANY;

/// So many items are looked at one by one. A list in which that fails gets an index.
const SCANNED: usize = 12;
/// The operation of an item that was taken from the middle of an indexed list.
const TAKEN: u32 = u32::MAX;
/// In the index, an item is also listed under this in place of its source, its tag and both.
const ALL: u64 = u64::MAX;

/// A posted receive or an unexpected message. Its source and its tag may be `ANY`.
#[derive(Clone, Copy)]
pub struct Item {
    pub source: u32,
    pub tag: u32,
    pub operation: u32,
}

/// One of the four keys under which the index lists an item.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    source: u64,
    tag: u64,
    /// The item's number, which rises in the order of arrival.
    number: u32,
}

struct Index {
    keys: BTreeSet<Key>,
    /// The number of the item at the front.
    front: u32,
}

/// Items in the order of their arrival.
#[derive(Default)]
pub struct List {
    items: VecDeque<Item>,
    index: Option<Box<Index>>,
}

impl Item {
    fn keys(self, number: u32) -> [Key; 4] {
        let source = self.source.into();
        let tag = self.tag.into();
        [
            Key {
                source,
                tag,
                number,
            },
            Key {
                source,
                tag: ALL,
                number,
            },
            Key {
                source: ALL,
                tag,
                number,
            },
            Key {
                source: ALL,
                tag: ALL,
                number,
            },
        ]
    }
}

fn fits(a: u32, b: u32) -> bool {
    a == b || a == ANY || b == ANY
}

/// The values under which the index lists the items that fit a source or a tag.
fn fitting_values(wanted: u32) -> [u64; 2] {
    if wanted == ANY {
        [ALL, ALL]
    } else {
        [wanted.into(), ANY.into()]
    }
}

impl Index {
    fn of(items: &VecDeque<Item>) -> Self {
        let keys = items
            .iter()
            .zip(0..)
            .flat_map(|(item, number)| item.keys(number));
        Self {
            keys: keys.collect(),
            front: 0,
        }
    }

    /// The number of the oldest item that fits.
    fn oldest(&self, source: u32, tag: u32) -> Option<u32> {
        let mut oldest = None;
        for source in fitting_values(source) {
            for tag in fitting_values(tag) {
                let first = Key {
                    source,
                    tag,
                    number: 0,
                };
                let last = Key {
                    number: u32::MAX,
                    ..first
                };
                if let Some(key) = self.keys.range(first..=last).next()
                    && oldest.is_none_or(|number| key.number < number)
                {
                    oldest = Some(key.number);
                }
            }
        }
        oldest
    }
}

impl List {
    /// The number of items that have not been taken.
    pub fn len(&self) -> usize {
        match &self.index {
            Some(index) => index.keys.len() / 4,
            None => self.items.len(),
        }
    }

    /// Adds an item as the newest.
    pub fn push(&mut self, item: Item) {
        if let Some(index) = &mut self.index {
            index
                .keys
                .extend(item.keys(index.front + self.items.len() as u32));
        }
        self.items.push_back(item);
    }

    /// Takes the oldest item that fits a source and a tag, either of which may be `ANY`.
    pub fn take(&mut self, source: u32, tag: u32) -> Option<Item> {
        if self.index.is_none() {
            let mut scanned = self.items.iter().take(SCANNED);
            if let Some(position) =
                scanned.position(|item| fits(item.source, source) && fits(item.tag, tag))
            {
                return self.items.remove(position);
            }
            if self.items.len() <= SCANNED {
                return None;
            }
        }
        let index = self
            .index
            .get_or_insert_with(|| Box::new(Index::of(&self.items)));
        let number = index.oldest(source, tag)?;
        let position = (number - index.front) as usize;
        let item = self.items[position];
        self.items[position].operation = TAKEN;
        for key in item.keys(number) {
            index.keys.remove(&key);
        }
        while self
            .items
            .front()
            .is_some_and(|front| front.operation == TAKEN)
        {
            self.items.pop_front();
            index.front += 1;
        }
        if self.items.is_empty() {
            self.index = None;
        }
        Some(item)
    }
}
