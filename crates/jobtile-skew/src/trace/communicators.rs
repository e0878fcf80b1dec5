//! Handles are each rank's own, so a communicator is known by its members, and by how many with those came before it.

use std::sync::Arc;

use foldhash::HashMap;

/// The first rank, the stride and the count of each run of members. A member outside the world is negative.
pub type Group = Vec<(i32, i32, u64)>;

/// Members beyond the world's size, in all groups together. Spawned processes are; more than this is damage.
const MOST_STRANGERS: u64 = 1 << 22;

#[derive(Default)]
pub struct Communicators {
    groups: HashMap<Group, u32>,
    ranks: Vec<Arc<[Option<u32>]>>,
    strangers: u64,
    numbers: HashMap<([u32; 2], u32), u32>,
    /// For each communicator, those of its members that are in the world, rising.
    pub members: Vec<Arc<[u32]>>,
}

/// A communicator as one rank sees it.
#[derive(Clone)]
pub struct View {
    pub number: u32,
    /// Whom its ranks name.
    pub peers: Arc<[Option<u32>]>,
    pub is_between_groups: bool,
}

/// How many communicators a rank has made of each pair of groups.
pub type Made = HashMap<[u32; 2], u32>;

impl Communicators {
    fn group(&mut self, runs: &Group, size: u32) -> Option<u32> {
        if let Some(known) = self.groups.get(runs) {
            return Some(*known);
        }
        let members = runs
            .iter()
            .try_fold(0u64, |sum, run| sum.checked_add(run.2))?;
        let strangers = self
            .strangers
            .checked_add(members.saturating_sub(size.into()));
        self.strangers = strangers.filter(|all| *all <= MOST_STRANGERS)?;
        let each = runs.iter().flat_map(|(first, stride, count)| {
            (0..*count as i64).map(move |n| i64::from(*first) + n * i64::from(*stride))
        });
        self.ranks.push(
            each.map(|rank| u32::try_from(rank).ok().filter(|rank| *rank < size))
                .collect(),
        );
        Some(
            *self
                .groups
                .entry(runs.clone())
                .or_insert(self.ranks.len() as u32 - 1),
        )
    }

    /// `groups` are its own and its remote one, which may be empty. Nothing if they are damaged.
    pub fn add(&mut self, groups: &[Group; 2], size: u32, made: &mut Made) -> Option<View> {
        let (own, remote) = (self.group(&groups[0], size)?, self.group(&groups[1], size)?);
        let (pair, is_between_groups) = ([own.min(remote), own.max(remote)], !groups[1].is_empty());
        let earlier = made.entry(pair).or_default();
        *earlier += 1;
        let number = *self.numbers.entry((pair, *earlier)).or_insert_with(|| {
            let mut members: Vec<u32> = pair
                .iter()
                .flat_map(|group| self.ranks[*group as usize].iter().flatten().copied())
                .collect();
            members.sort_unstable();
            members.dedup();
            self.members.push(members.into());
            self.members.len() as u32 - 1
        });
        Some(View {
            number,
            peers: self.ranks[if is_between_groups { remote } else { own } as usize].clone(),
            is_between_groups,
        })
    }
}
