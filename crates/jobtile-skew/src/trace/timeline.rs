//! One rank's calls and operations while they are being read, before they are cut to a window of time and packed.

use foldhash::HashMap;

use super::file::TAG_CLASSES;
use super::rank::{Call, Kind, Operation};
use super::totals::{Total, Totals};

/// The operations that are paired by their order: a rank's sends to a peer, its receives from one, or its collectives.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sequence {
    Sends {
        communicator: u32,
        peer: u32,
        tag_class: i32,
    },
    Receives {
        communicator: u32,
        peer: u32,
        tag_class: i32,
    },
    Collectives {
        communicator: u32,
    },
}

impl Sequence {
    /// The sequence of an operation with these fields, if it is in any.
    pub fn of(kind: Kind, communicator: u32, peer: Option<u32>, tag: i32) -> Option<Self> {
        let tag_class = tag.rem_euclid(TAG_CLASSES);
        match kind {
            Kind::Send => Some(Self::Sends {
                communicator,
                peer: peer?,
                tag_class,
            }),
            Kind::Receive => Some(Self::Receives {
                communicator,
                peer: peer?,
                tag_class,
            }),
            Kind::Probe | Kind::Other => None,
            _ => Some(Self::Collectives { communicator }),
        }
    }
}

/// How many operations of each sequence came before the first that a trace holds.
pub type Earlier = HashMap<Sequence, u64>;

/// A rank's calls in plain lists, which are used again for the next rank.
#[derive(Default)]
pub struct Timeline {
    pub calls: Vec<Call>,
    pub operations: Vec<Operation>,
    pub awaited: Vec<u32>,
    pub earlier: Earlier,
}

impl Timeline {
    pub fn clear(&mut self) {
        self.calls.clear();
        self.operations.clear();
        self.awaited.clear();
        self.earlier.clear();
    }

    /// Counts operations that came before those in the lists.
    pub fn count_earlier(&mut self, sequence: Option<Sequence>, count: u64) {
        if let Some(sequence) = sequence {
            let known = self.earlier.entry(sequence).or_default();
            *known = known.saturating_add(count);
        }
    }

    /// Drops the first `dropped` calls. An operation that outlasts them counts as posted by an empty call at `from`.
    pub fn drop_first(&mut self, dropped: usize, from: i64) {
        let Some(last_dropped) = dropped.checked_sub(1) else {
            if let Some(first) = self.calls.first_mut() {
                first.start = first.start.max(from);
                first.end = first.end.max(from);
            }
            return;
        };
        let is_over = |operation: &&Operation| {
            operation
                .done_in
                .is_some_and(|done| (done as usize) < dropped)
        };
        let over = self.operations.iter().take_while(is_over).count();
        for id in 0..over {
            let Operation {
                kind,
                communicator,
                peer,
                tag,
                ..
            } = self.operations[id];
            self.count_earlier(Sequence::of(kind, communicator, peer, tag), 1);
        }
        self.operations.drain(..over);
        for operation in &mut self.operations {
            operation.posted_in = operation.posted_in.saturating_sub(last_dropped as u32);
            if let Some(done) = &mut operation.done_in {
                *done = done.saturating_sub(last_dropped as u32);
            }
        }
        for id in &mut self.awaited {
            *id = id.saturating_sub(over as u32);
        }
        self.calls.drain(..last_dropped);
        let first = &mut self.calls[0];
        first.end = from;
        first.start = from;
        first.awaits.start = first.awaits.end;
        for call in &mut self.calls {
            call.start = call.start.max(from);
            call.end = call.end.max(from);
            call.posted = call.posted.saturating_sub(over as u32);
        }
    }

    /// The totals of the calls from a position on. Those that post or complete nothing themselves are polls.
    pub fn totals(&self, first: usize, sites: usize) -> Totals {
        let mut by_site = vec![Total::default(); sites];
        let mut sizes: Vec<Total> = Vec::new();
        let mut posted = first
            .checked_sub(1)
            .map_or(0, |before| self.calls[before].posted as usize);
        for (position, call) in self.calls.iter().enumerate().skip(first) {
            let operations = &self.operations[posted..call.posted as usize];
            posted = call.posted as usize;
            let bytes = operations
                .iter()
                .fold(0u64, |sum, operation| sum.saturating_add(operation.bytes));
            let is_poll = operations.is_empty()
                && self
                    .calls
                    .get(position + 1)
                    .is_some_and(|next| next.awaits == call.awaits);
            let total = Total {
                calls: u64::from(!is_poll),
                bytes: bytes as f64,
                inside: (call.end - call.start) as f64,
                longest: call.end - call.start,
            };
            by_site[call.site as usize].add(&total);
            if let Some(class) = bytes.checked_ilog2().map(|class| class as usize) {
                if class >= sizes.len() {
                    sizes.resize(class + 1, Total::default());
                }
                sizes[class].add(&total);
            }
        }
        let used = (0..)
            .zip(by_site)
            .filter(|(_, total)| total.calls > 0 || total.inside > 0.0);
        Totals {
            sites: used.collect(),
            sizes,
        }
    }
}
