//! A rank's posted receives, or its unexpected messages. The oldest that matches is taken.

use std::collections::{BTreeSet, VecDeque};

use super::schedule::ANY;

/// So many are looked at one by one. A list in which that fails gets an index.
const SCANNED: usize = 12;
const TAKEN: u32 = u32::MAX;
/// In the index, an item is also listed under this in place of its source, its tag and both.
const ALL: u64 = u64::MAX;

#[derive(Clone, Copy)]
pub struct Item {
    pub source: u32,
    pub tag: u32,
    pub operation: u32,
}

#[derive(Default)]
struct Index {
    /// A source, a tag, and the item's number.
    keys: BTreeSet<(u64, u64, u32)>,
    /// The number of the item at the front.
    front: u32,
}

#[derive(Default)]
pub struct List {
    items: VecDeque<Item>,
    index: Option<Box<Index>>,
}

impl Item {
    fn keys(self, number: u32) -> [(u64, u64, u32); 4] {
        let (source, tag) = (self.source.into(), self.tag.into());
        [
            (source, tag, number),
            (source, ALL, number),
            (ALL, tag, number),
            (ALL, ALL, number),
        ]
    }
}

impl List {
    pub fn len(&self) -> usize {
        self.index
            .as_ref()
            .map_or(self.items.len(), |index| index.keys.len() / 4)
    }

    pub fn push(&mut self, item: Item) {
        if let Some(index) = &mut self.index {
            index
                .keys
                .extend(item.keys(index.front + self.items.len() as u32));
        }
        self.items.push_back(item);
    }

    pub fn take(&mut self, source: u32, tag: u32) -> Option<Item> {
        if self.index.is_none() {
            let fits = |a: u32, b: u32| a == b || a == ANY || b == ANY;
            let found = self
                .items
                .iter()
                .take(SCANNED)
                .position(|item| fits(item.source, source) && fits(item.tag, tag));
            if found.is_some() || self.items.len() <= SCANNED {
                return self.items.remove(found?);
            }
        }
        let whole = || Index {
            keys: self
                .items
                .iter()
                .zip(0..)
                .flat_map(|(item, number)| item.keys(number))
                .collect(),
            front: 0,
        };
        let index = self.index.get_or_insert_with(|| whole().into());
        let [sources, tags] = [source, tag].map(|own| {
            if own == ANY {
                [ALL, ALL]
            } else {
                [own.into(), ANY.into()]
            }
        });
        let oldest = |source: u64, tag: u64| {
            index
                .keys
                .range((source, tag, 0)..=(source, tag, u32::MAX))
                .next()
                .map(|key| key.2)
        };
        let number = sources
            .iter()
            .flat_map(|source| tags.iter().filter_map(|tag| oldest(*source, *tag)))
            .min()?;
        let place = &mut self.items[(number - index.front) as usize];
        let item = std::mem::replace(
            place,
            Item {
                operation: TAKEN,
                ..*place
            },
        );
        item.keys(number)
            .iter()
            .for_each(|key| _ = index.keys.remove(key));
        while self
            .items
            .pop_front_if(|front| front.operation == TAKEN)
            .is_some()
        {
            index.front += 1;
        }
        self.index.take_if(|_| self.items.is_empty());
        Some(item)
    }
}
