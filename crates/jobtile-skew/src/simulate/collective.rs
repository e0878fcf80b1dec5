//! A collective as messages: dissemination where all need all, and a binomial tree where there is a root.

use super::schedule::{Kind, Operation, Schedule};

/// The way in which a collective's data flows. A root is given by its position among the members.
#[derive(Clone, Copy)]
pub enum Flow {
    AmongAll,

    FromRoot(u32),
    ToRoot(u32),
}

/// One call of a collective by `size` members.
pub struct Collective<'a> {
    pub flow: Flow,
    pub size: u32,
    /// The rank at a position.
    pub member: &'a dyn Fn(u32) -> u32,
    pub bytes: u64,
    pub tag: u32,
}

impl Collective<'_> {
    /// Adds the part of the member at `position`, after the operations in `before`, and returns its last operations.
    pub fn add(&self, schedule: &mut Schedule, position: u32, mut before: Vec<u32>) -> Vec<u32> {
        match self.flow {
            Flow::AmongAll => {
                for distance in self.distances() {
                    let send = self.message(Kind::Send, position + distance);
                    let receive = self.message(Kind::Receive, position + (self.size - distance));
                    before = vec![schedule.add(send, &before), schedule.add(receive, &before)];
                }
                before
            }
            Flow::FromRoot(root) => {
                let (parent, children) = self.tree_neighbours(position, root);
                let received = self.add_round(schedule, Kind::Receive, parent.as_slice(), before);
                self.add_round(schedule, Kind::Send, &children, received)
            }
            Flow::ToRoot(root) => {
                let (parent, children) = self.tree_neighbours(position, root);
                let received = self.add_round(schedule, Kind::Receive, &children, before);
                self.add_round(schedule, Kind::Send, parent.as_slice(), received)
            }
        }
    }

    /// The powers of two below the number of members.
    fn distances(&self) -> impl DoubleEndedIterator<Item = u32> {
        (0..self.size.next_power_of_two().ilog2()).map(|round| 1 << round)
    }

    /// A message to or from the member at a position, which wraps round.
    fn message(&self, kind: Kind, position: u32) -> Operation {
        let peer = (self.member)(position % self.size);
        Operation::new(kind, self.bytes.max(1), peer, self.tag)
    }

    /// The positions of a member's parent and children in the binomial tree, with the largest subtree first.
    fn tree_neighbours(&self, position: u32, root: u32) -> (Option<u32>, Vec<u32>) {
        let relative = (position + self.size - root) % self.size;
        let mut parent = None;
        let mut subtree_size = self.size;
        if relative > 0 {
            subtree_size = 1 << relative.trailing_zeros();
            parent = Some(root + relative - subtree_size);
        }
        let mut children = Vec::new();
        for distance in self.distances().rev() {
            if distance < subtree_size && relative + distance < self.size {
                children.push(root + relative + distance);
            }
        }
        (parent, children)
    }

    /// Adds a message for each peer, all after `before`, and returns what the next round must wait for.
    fn add_round(
        &self,
        schedule: &mut Schedule,
        kind: Kind,
        peers: &[u32],
        before: Vec<u32>,
    ) -> Vec<u32> {
        if peers.is_empty() {
            return before;
        }
        let mut added = Vec::with_capacity(peers.len());
        for &peer in peers {
            added.push(schedule.add(self.message(kind, peer), &before));
        }
        added
    }
}
