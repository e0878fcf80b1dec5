//! Finds the other end of each message, and the other members' calls of each collective.

use foldhash::HashMap;

use super::communicators::Communicators;
use super::{Kind, Meeting, Trace};

impl Trace {
    /// Between two ranks, the nth send with a communicator and a tag meets the nth such receive that is posted. Returns
    /// how many are left over.
    pub(super) fn pair_messages(&mut self) -> u64 {
        let mut channels: HashMap<_, (usize, Vec<u32>)> = HashMap::default();
        for (source, rank) in (0u32..).zip(&self.ranks) {
            for (id, send) in (0..)
                .zip(&rank.operations)
                .filter(|(_, one)| one.kind == Kind::Send && one.peer.is_some())
            {
                channels
                    .entry((send.communicator, Some(source), send.peer, send.tag))
                    .or_default()
                    .1
                    .push(id);
            }
        }
        let mut unpaired = 0;
        for receiver in 0..self.ranks.len() {
            for id in 0..self.ranks[receiver].operations.len() {
                let own = self.ranks[receiver].operations[id];
                let Some(source) = own
                    .peer
                    .filter(|_| matches!(own.kind, Kind::Receive | Kind::Probe))
                else {
                    continue;
                };
                let channel =
                    channels.get_mut(&(own.communicator, own.peer, Some(receiver as u32), own.tag));
                let Some((send, taken)) =
                    channel.and_then(|(taken, sends)| Some((*sends.get(*taken)?, taken)))
                else {
                    unpaired += u64::from(own.done.is_some());
                    continue;
                };
                self.ranks[receiver].operations[id].link = Some(send);
                if own.kind == Kind::Receive {
                    *taken += 1;
                    self.ranks[source as usize].operations[send as usize].link = Some(id as u32);
                }
            }
        }
        unpaired
            + channels
                .values()
                .map(|(taken, sends)| (sends.len() - taken) as u64)
                .sum::<u64>()
    }

    /// The members of a communicator all call its collectives in the same order.
    pub(super) fn gather_meetings(&mut self, communicators: &Communicators) {
        let mut known = vec![(Vec::new(), None); communicators.members.len()];
        for (number, rank) in (0..).zip(&mut self.ranks) {
            let mut seen: HashMap<u32, usize> = HashMap::default();
            for own in rank
                .operations
                .iter_mut()
                .filter(|one| one.kind.is_collective())
            {
                let (position, (meetings, earlier)) = (
                    seen.entry(own.communicator).or_default(),
                    &mut known[own.communicator as usize],
                );
                if *position == meetings.len() {
                    meetings.push(self.meetings.len() as u32);
                    let members = communicators.members[own.communicator as usize].clone();
                    self.meetings.push(Meeting {
                        members,
                        arrivals: Vec::new(),
                        earlier: *earlier,
                    });
                    *earlier = if own.kind == Kind::AmongAll {
                        meetings.last().copied()
                    } else {
                        *earlier
                    };
                }
                own.link = Some(meetings[*position]);
                self.meetings[meetings[*position] as usize]
                    .arrivals
                    .push((own.posted, number));
                *position += 1;
            }
        }
    }
}
