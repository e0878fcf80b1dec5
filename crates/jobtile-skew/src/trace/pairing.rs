//! Finds the other end of each message, and the other members' calls of each collective.

use foldhash::HashMap;

use super::communicators::Communicators;
use super::{Kind, Meeting, Trace};

/// What MPI matches a message by.
#[derive(PartialEq, Eq, Hash)]
struct Envelope {
    communicator: u32,
    source: u32,
    destination: u32,
    tag: i32,
}

/// The sends with one envelope, in the order in which they were posted.
#[derive(Default)]
struct Sends {
    ids: Vec<u32>,
    /// How many of them have been paired with a receive.
    taken: usize,
}

/// The meetings that are known so far on one communicator.
#[derive(Clone, Default)]
struct KnownMeetings {
    ids: Vec<u32>,
    /// The latest one in which all members waited for all.
    last_among_all: Option<u32>,
}

impl Trace {
    fn sends_by_envelope(&self) -> HashMap<Envelope, Sends> {
        let mut sends: HashMap<Envelope, Sends> = HashMap::default();
        for (source, rank) in (0..).zip(&self.ranks) {
            for (id, operation) in (0..).zip(&rank.operations) {
                let (Kind::Send, Some(destination)) = (operation.kind, operation.peer) else {
                    continue;
                };
                let envelope = Envelope {
                    communicator: operation.communicator,
                    source,
                    destination,
                    tag: operation.tag,
                };
                sends.entry(envelope).or_default().ids.push(id);
            }
        }
        sends
    }

    /// Links sends and receives, and returns how many are left over. Between two ranks, the nth send with a communicator
    /// and a tag meets the nth such receive that is posted.
    pub(super) fn pair_messages(&mut self) -> u64 {
        let mut channels = self.sends_by_envelope();
        let mut unpaired = 0;
        for receiver in 0..self.ranks.len() {
            for id in 0..self.ranks[receiver].operations.len() {
                let receive = self.ranks[receiver].operations[id];
                let (Kind::Receive | Kind::Probe, Some(source)) = (receive.kind, receive.peer)
                else {
                    continue;
                };
                let envelope = Envelope {
                    communicator: receive.communicator,
                    source,
                    destination: receiver as u32,
                    tag: receive.tag,
                };
                match channels.get_mut(&envelope) {
                    Some(sends) if sends.taken < sends.ids.len() => {
                        let send = sends.ids[sends.taken];
                        self.ranks[receiver].operations[id].link = Some(send);
                        // A probe leaves the message to the receive that follows it.
                        if receive.kind == Kind::Receive {
                            sends.taken += 1;
                            self.ranks[source as usize].operations[send as usize].link =
                                Some(id as u32);
                        }
                    }
                    _ => unpaired += u64::from(receive.done.is_some()),
                }
            }
        }
        for sends in channels.values() {
            unpaired += (sends.ids.len() - sends.taken) as u64;
        }
        unpaired
    }

    /// Groups the calls of collectives into meetings. The members of a communicator all call its collectives in the same
    /// order.
    pub(super) fn gather_meetings(&mut self, communicators: &Communicators) {
        let mut by_communicator = vec![KnownMeetings::default(); communicators.members.len()];
        for (number, rank) in (0..).zip(&mut self.ranks) {
            let mut positions: HashMap<u32, usize> = HashMap::default();
            for operation in &mut rank.operations {
                if !operation.kind.is_collective() {
                    continue;
                }
                let position = positions.entry(operation.communicator).or_default();
                let known = &mut by_communicator[operation.communicator as usize];
                if *position == known.ids.len() {
                    let id = self.meetings.len() as u32;
                    known.ids.push(id);
                    self.meetings.push(Meeting {
                        members: communicators.members[operation.communicator as usize].clone(),
                        arrivals: Vec::new(),
                        earlier: known.last_among_all,
                    });
                    if operation.kind == Kind::AmongAll {
                        known.last_among_all = Some(id);
                    }
                }
                let id = known.ids[*position];
                operation.link = Some(id);
                self.meetings[id as usize]
                    .arrivals
                    .push((operation.posted, number));
                *position += 1;
            }
        }
    }
}
