//! A collective as messages: dissemination where all need all, and a binomial tree where there is a root.

use super::schedule::{Kind, Operation, Schedule};

#[derive(Clone, Copy)]
pub enum Flow {
    AmongAll,
    /// With the root's position.
    FromRoot(u32),
    ToRoot(u32),
}

pub struct Collective<'a> {
    pub flow: Flow,
    pub size: u32,
    /// The rank at a position.
    pub member: &'a dyn Fn(u32) -> u32,
    pub bytes: u64,
    pub tag: u32,
}

impl Collective<'_> {
    /// Adds the part of the member at `position`, and returns its last operations.
    pub fn add(&self, schedule: &mut Schedule, position: u32, mut before: Vec<u32>) -> Vec<u32> {
        let distances = (0..self.size.next_power_of_two().ilog2()).map(|round| 1 << round);
        let (first, rounds): (u32, Vec<Vec<(Kind, u32)>>) = match self.flow {
            Flow::AmongAll => (
                position,
                distances
                    .map(|far| vec![(Kind::Send, far), (Kind::Receive, self.size - far)])
                    .collect(),
            ),
            Flow::FromRoot(root) | Flow::ToRoot(root) => {
                let own = (position + self.size - root) % self.size;
                let span = if own == 0 {
                    self.size
                } else {
                    1 << own.trailing_zeros()
                };
                let children = distances
                    .rev()
                    .filter(|far| *far < span && own + far < self.size)
                    .map(|far| own + far)
                    .collect();
                let mut turns: [Vec<u32>; 2] =
                    [own.checked_sub(span).into_iter().collect(), children];
                turns.rotate_left(usize::from(matches!(self.flow, Flow::ToRoot(_))));
                let round = |(kind, peers): (Kind, Vec<u32>)| {
                    peers.into_iter().map(|peer| (kind, peer)).collect()
                };
                (
                    root,
                    [Kind::Receive, Kind::Send]
                        .into_iter()
                        .zip(turns)
                        .map(round)
                        .collect(),
                )
            }
        };
        for round in rounds.into_iter().filter(|round| !round.is_empty()) {
            let message = |(kind, far): (Kind, u32)| {
                Operation::new(
                    kind,
                    self.bytes.max(1),
                    (self.member)((first + far) % self.size),
                    self.tag,
                )
            };
            before = round
                .into_iter()
                .map(|one| schedule.add(message(one), &before))
                .collect();
        }
        before
    }
}
