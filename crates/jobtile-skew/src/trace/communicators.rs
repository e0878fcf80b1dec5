//! Identifies communicators across ranks. Handles are local to a rank, so a communicator is known by its members, and by
//! how many communicators with the same members came before it.

use std::sync::Arc;

use foldhash::HashMap;

/// Members of a group whose world ranks are evenly spaced. A member outside the world is negative.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct MemberRun {
    pub first: i32,
    pub stride: i32,
    pub count: u64,
}

/// The members of an MPI group, in order.
pub type Group = Vec<MemberRun>;

/// The limit on members beyond the world's size, in all groups together. Spawned processes are such members; more than this is damage.
const MAX_STRANGERS: u64 = 1 << 22;

/// The communicators of all ranks of a run.
#[derive(Default)]
pub struct Communicators {
    groups: HashMap<Group, u32>,
    /// For each group, the world rank of each member.
    ranks: Vec<Arc<[Option<u32>]>>,
    strangers: u64,
    /// A communicator's number, by its pair of groups and its position among the communicators of that pair.
    numbers: HashMap<([u32; 2], u32), u32>,
    /// For each communicator, those of its members that are in the world, rising.
    pub members: Vec<Arc<[u32]>>,
}

/// A communicator as one rank sees it.
#[derive(Clone)]
pub struct View {
    pub number: u32,
    /// The world rank of each rank that a call on this communicator can name.
    pub peers: Arc<[Option<u32>]>,
    /// Whether this is an intercommunicator.
    pub is_between_groups: bool,
}

/// How many communicators a rank has made of each pair of groups.
pub type Made = HashMap<[u32; 2], u32>;

impl Communicators {
    /// The number of a group, which is registered if it is new. `None` means that it is damaged.
    fn group(&mut self, runs: &Group, size: u32) -> Option<u32> {
        if let Some(known) = self.groups.get(runs) {
            return Some(*known);
        }
        let mut members = 0u64;
        for run in runs {
            members = members.checked_add(run.count)?;
        }
        let strangers = self
            .strangers
            .checked_add(members.saturating_sub(size.into()))?;
        if strangers > MAX_STRANGERS {
            return None;
        }
        self.strangers = strangers;

        let mut ranks = Vec::with_capacity(members as usize);
        for run in runs {
            for position in 0..run.count as i64 {
                let rank = i64::from(run.first) + position * i64::from(run.stride);
                ranks.push(u32::try_from(rank).ok().filter(|rank| *rank < size));
            }
        }
        let number = self.ranks.len() as u32;
        self.ranks.push(ranks.into());
        self.groups.insert(runs.clone(), number);
        Some(number)
    }

    /// Registers a communicator by its local group and its remote one, which may be empty. Returns `None` if they are
    /// damaged.
    pub fn add(&mut self, groups: &[Group; 2], size: u32, made: &mut Made) -> Option<View> {
        let local = self.group(&groups[0], size)?;
        let remote = self.group(&groups[1], size)?;
        let pair = [local.min(remote), local.max(remote)];
        let position = made.entry(pair).or_default();
        *position += 1;
        let number = *self.numbers.entry((pair, *position)).or_insert_with(|| {
            let mut members: Vec<u32> = Vec::new();
            for group in pair {
                members.extend(self.ranks[group as usize].iter().flatten());
            }
            members.sort_unstable();
            members.dedup();
            self.members.push(members.into());
            self.members.len() as u32 - 1
        });
        let is_between_groups = !groups[1].is_empty();
        let peer_group = if is_between_groups { remote } else { local };
        Some(View {
            number,
            peers: self.ranks[peer_group as usize].clone(),
            is_between_groups,
        })
    }
}
