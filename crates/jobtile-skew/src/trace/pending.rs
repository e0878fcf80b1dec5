//! The nonblocking operations of one rank that are not yet complete, by their request handles.

use std::collections::VecDeque;

use foldhash::HashMap;

/// So many are searched one by one, which is quicker than hashing.
const FEW: usize = 32;

/// A nonblocking operation.
#[derive(Clone, Copy)]
pub struct Posted {
    pub id: u32,
    /// The rank's own number for the communicator.
    pub communicator: u32,
}

/// Libraries give one handle to several operations that were complete at once, so the oldest is taken first.
#[derive(Default)]
pub struct Pending {
    /// These are older than any in `many`.
    few: VecDeque<(u64, Posted)>,
    many: HashMap<u64, VecDeque<Posted>>,
}

impl Pending {
    #[inline]
    pub fn add(&mut self, request: u64, posted: Posted) {
        if self.few.len() < FEW && self.many.is_empty() {
            self.few.push_back((request, posted));
        } else {
            self.many.entry(request).or_default().push_back(posted);
        }
    }

    #[inline]
    pub fn take(&mut self, request: u64) -> Option<Posted> {
        let found = match self.few.iter().position(|(handle, _)| *handle == request) {
            Some(0) => self.few.pop_front(),
            Some(position) => self.few.remove(position),
            None => return self.take_of_many(request),
        };
        Some(found?.1)
    }

    fn take_of_many(&mut self, request: u64) -> Option<Posted> {
        let operations = self.many.get_mut(&request)?;
        let oldest = operations.pop_front();
        if operations.is_empty() {
            self.many.remove(&request);
        }
        oldest
    }

    /// The indices of a request's operations, or of all if it has none, rising.
    pub fn ids(&self, request: Option<u64>) -> Vec<u32> {
        let mut all = Vec::from(self.few.clone());
        for (handle, operations) in &self.many {
            all.extend(operations.iter().map(|posted| (*handle, *posted)));
        }
        if all.iter().any(|(handle, _)| Some(*handle) == request) {
            all.retain(|(handle, _)| Some(*handle) == request);
        }
        let mut ids: Vec<u32> = all.iter().map(|(_, posted)| posted.id).collect();
        ids.sort_unstable();
        ids
    }
}
