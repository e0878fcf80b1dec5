//! Finds the other end of each message, and the other members' calls of each collective.

use foldhash::HashMap;

use super::column::Column;
use super::rank::{Kind, Operation};
use super::timeline::{Earlier, Sequence};
use super::{Arrival, Meeting, Trace};

/// The link of an operation that has none.
const UNLINKED: u32 = u32::MAX;

/// One end of a message.
#[derive(Clone, Copy)]
struct End {
    tag: i32,
    id: u32,
}

/// The ends on one side of a channel, packed until the other side has been read.
#[derive(Default)]
struct Side {
    tags: Column,
    ids: Column,
}

impl Side {
    fn of(ends: &[End]) -> Self {
        Self {
            tags: Column::of(ends, |end| end.tag.into()),
            ids: Column::of(ends, |end| end.id.into()),
        }
    }

    fn ends(&self) -> Vec<End> {
        let end = |position| End {
            tag: self.tags.get(position) as i32,
            id: self.ids.get(position) as u32,
        };
        (0..self.ids.len()).map(end).collect()
    }
}

/// What pairing needs to know of a rank. Its keys are a communicator and a peer.
#[derive(Default)]
pub struct Ends {
    sends: HashMap<(u32, u32), Side>,
    /// The receives and the probes.
    receives: HashMap<(u32, u32), Side>,
    /// The number of collectives on each communicator.
    collectives: HashMap<u32, u64>,
    earlier: Earlier,
}

impl Ends {
    /// Sorts a rank's operations by whom they are with.
    pub fn of(operations: &[Operation], earlier: Earlier) -> Self {
        let mut ends = Self {
            earlier,
            ..Self::default()
        };
        let mut lists: HashMap<(bool, u32, u32), Vec<End>> = HashMap::default();
        for (id, operation) in (0..).zip(operations) {
            if let (Kind::Send | Kind::Receive | Kind::Probe, Some(peer)) =
                (operation.kind, operation.peer)
            {
                let list = lists
                    .entry((operation.kind == Kind::Send, operation.communicator, peer))
                    .or_default();
                list.push(End {
                    tag: operation.tag,
                    id,
                });
            }
        }
        for ((is_send, communicator, peer), list) in lists {
            let sides = if is_send {
                &mut ends.sends
            } else {
                &mut ends.receives
            };
            sides.insert((communicator, peer), Side::of(&list));
        }
        for alike in
            operations.chunk_by(|a, b| (a.kind, a.communicator) == (b.kind, b.communicator))
        {
            if alike[0].kind.is_collective() {
                *ends.collectives.entry(alike[0].communicator).or_default() += alike.len() as u64;
            }
        }
        ends
    }

    /// The number of ends of messages.
    pub fn messages(&self) -> usize {
        let lists = self.sends.values().chain(self.receives.values());
        lists.map(|side| side.ids.len()).sum()
    }

    /// The most collectives on one communicator.
    pub fn max_collectives(&self) -> u64 {
        self.collectives.values().copied().max().unwrap_or(0)
    }

    fn earlier(&self, sequence: Option<Sequence>) -> u64 {
        let count = sequence.and_then(|sequence| self.earlier.get(&sequence));
        count.copied().unwrap_or(0)
    }
}

/// The meetings of one communicator that the trace holds.
#[derive(Clone, Copy, Default)]
struct MeetingRange {
    /// The position among all the communicator's collectives of the first one that no member has dropped.
    first: u64,
    end: u64,
    /// The index of that first one among the trace's meetings.
    index: u64,
}

const NOBODY: Arrival = Arrival {
    time: i64::MIN,
    rank: 0,
    call: 0,
};

/// The messages from one rank to another on one communicator.
struct Channel {
    communicator: u32,
    source: u32,
    destination: u32,
}

impl Trace {
    /// Removes the ends whose partners were dropped. They are the first of the side that has dropped fewer.
    fn remove_orphans(
        &self,
        channel: &Channel,
        all: &[Ends],
        sends: &mut Vec<End>,
        receives: &mut Vec<End>,
    ) {
        let sender = &all[channel.source as usize];
        let receiver = &all[channel.destination as usize];
        if sender.earlier.is_empty() && receiver.earlier.is_empty() {
            return;
        }
        let mut surplus = HashMap::default();
        let mut is_orphan = |end: &End, side: i64| {
            let sent = Sequence::of(
                Kind::Send,
                channel.communicator,
                Some(channel.destination),
                end.tag,
            );
            let received = Sequence::of(
                Kind::Receive,
                channel.communicator,
                Some(channel.source),
                end.tag,
            );
            let left = surplus.entry(sent).or_insert_with(|| {
                (receiver.earlier(received) as i64).wrapping_sub(sender.earlier(sent) as i64)
            });
            let is_orphan = left.signum() == side;
            let rank = &self.ranks[channel.destination as usize];
            if is_orphan && (side == 1 || rank.operation(end.id).kind == Kind::Receive) {
                *left -= side;
            }
            is_orphan
        };
        sends.retain(|send| !is_orphan(send, 1));
        receives.retain(|receive| !is_orphan(receive, -1));
    }

    /// Links the ends of a channel, and returns how many are left over. The nth send with a tag meets the nth such
    /// receive that is posted.
    fn pair_channel(
        &self,
        channel: &Channel,
        mut sends: Vec<End>,
        mut receives: Vec<End>,
        links: &mut [Vec<u32>],
    ) -> u64 {
        sends.sort_by_key(|end| end.tag);
        receives.sort_by_key(|end| end.tag);
        let receiver = &self.ranks[channel.destination as usize];
        let mut unpaired = 0;
        let mut next = 0;
        for receive in receives {
            while sends.get(next).is_some_and(|send| send.tag < receive.tag) {
                next += 1;
                unpaired += 1;
            }
            let Some(send) = sends.get(next).filter(|send| send.tag == receive.tag) else {
                unpaired += u64::from(receiver.operation(receive.id).done_in.is_some());
                continue;
            };
            links[channel.destination as usize][receive.id as usize] = send.id;
            // A probe leaves the message to the receive that follows it.
            if receiver.operation(receive.id).kind == Kind::Receive {
                links[channel.source as usize][send.id as usize] = receive.id;
                next += 1;
            }
        }
        unpaired + (sends.len() - next) as u64
    }

    /// Links sends and receives, and returns how many are left over.
    fn pair_messages(&self, all: &mut [Ends], links: &mut [Vec<u32>]) -> u64 {
        let mut unpaired = 0;
        for destination in 0..all.len() as u32 {
            for ((communicator, source), receives) in
                std::mem::take(&mut all[destination as usize].receives)
            {
                let sends = all[source as usize]
                    .sends
                    .remove(&(communicator, destination));
                if [source, destination]
                    .iter()
                    .any(|rank| self.ranks[*rank as usize].is_uncounted)
                {
                    continue;
                }
                let (mut sends, mut receives) = (sends.unwrap_or_default().ends(), receives.ends());
                let channel = Channel {
                    communicator,
                    source,
                    destination,
                };
                self.remove_orphans(&channel, all, &mut sends, &mut receives);
                unpaired += self.pair_channel(&channel, sends, receives, links);
            }
        }
        unpaired + all.iter().map(|ends| ends.messages() as u64).sum::<u64>()
    }

    /// Makes the meetings, to which nobody has come yet.
    fn make_meetings(&mut self, all: &[Ends]) -> Vec<MeetingRange> {
        let mut ranges = vec![MeetingRange::default(); self.communicators.len()];
        for ends in all {
            for (sequence, count) in &ends.earlier {
                if let Sequence::Collectives { communicator } = sequence {
                    let range = &mut ranges[*communicator as usize];
                    range.first = range.first.max(*count);
                }
            }
            for (&communicator, count) in &ends.collectives {
                let earlier = ends.earlier(Some(Sequence::Collectives { communicator }));
                let range = &mut ranges[communicator as usize];
                range.end = range.end.max(earlier.saturating_add(*count));
            }
        }
        for (communicator, range) in (0..).zip(&mut ranges) {
            range.index = self.meetings.len() as u64;
            let empty = Meeting {
                communicator,
                arrived: 0,
                last: NOBODY,
                first_done: i64::MAX,
                arrivals: Vec::new(),
                in_step: 0,
                is_mismatched: false,
            };
            let count = range.end.saturating_sub(range.first) as usize;
            self.meetings.extend(std::iter::repeat_n(empty, count));
        }
        ranges
    }

    /// Links every operation, and returns how many ends of messages are left over. The members of a communicator all
    /// call its collectives in the same order.
    pub(super) fn link(&mut self, mut all: Vec<Ends>) -> u64 {
        let mut links = Vec::with_capacity(all.len());
        for (rank, ends) in self.ranks.iter().zip(&all) {
            let count = if ends.messages() > 0 {
                rank.operation_count()
            } else {
                0
            };
            links.push(vec![UNLINKED; count]);
        }
        let unpaired = self.pair_messages(&mut all, &mut links);
        let ranges = self.make_meetings(&all);
        let mut positions = vec![0; ranges.len()];
        for ((rank, ends), mut links) in self.ranks.iter_mut().zip(all).zip(links) {
            links.resize(rank.operation_count(), UNLINKED);
            for &communicator in ends.collectives.keys() {
                positions[communicator as usize] =
                    ends.earlier(Some(Sequence::Collectives { communicator }));
            }
            for (link, operation) in links.iter_mut().zip(rank.operations()) {
                if !operation.kind.is_collective() {
                    continue;
                }
                let range = ranges[operation.communicator as usize];
                let position = &mut positions[operation.communicator as usize];
                if (range.first..range.end).contains(position) {
                    *link = (range.index + (*position - range.first)) as u32;
                }
                *position = position.saturating_add(1);
            }
            rank.columns.links = Column::of(&links, |link| (*link as i32).into());
        }
        unpaired
    }

    /// Finds who came to each meeting and when. Returns whether any rank left a meeting of all before the last had come,
    /// which only wrong clocks explain.
    pub(super) fn time_meetings(&mut self) -> bool {
        // The kind, the function and the root that the first member gave.
        let mut forms = vec![None; self.meetings.len()];
        for meeting in &mut self.meetings {
            meeting.arrived = 0;
            meeting.last = NOBODY;
            meeting.first_done = i64::MAX;
        }
        for (number, rank) in (0..).zip(&self.ranks) {
            for operation in rank.operations() {
                let Some(link) = operation.link.filter(|_| operation.kind.is_collective()) else {
                    continue;
                };
                let meeting = &mut self.meetings[link as usize];
                let arrival = Arrival {
                    time: rank.posted(&operation),
                    rank: number,
                    call: operation.posted_in,
                };
                meeting.arrived += 1;
                meeting.last = meeting.last.max(arrival);
                meeting.first_done = meeting
                    .first_done
                    .min(rank.done(&operation).unwrap_or(i64::MAX));
                let root = operation.peer.filter(|_| operation.kind != Kind::AmongSome);
                let (_, tag, first_root) =
                    *forms[link as usize].get_or_insert((operation.kind, operation.tag, root));
                meeting.is_mismatched |= (tag, first_root) != (operation.tag, root);
            }
        }
        let mut has_wrong_clocks = false;
        let mut in_step = vec![0; self.communicators.len()];
        for (meeting, form) in self.meetings.iter_mut().zip(forms) {
            meeting.in_step = in_step[meeting.communicator as usize];
            if matches!(form, Some((Kind::AmongAll, ..))) && !meeting.is_mismatched {
                in_step[meeting.communicator as usize] = meeting.last.time;
                has_wrong_clocks |= meeting.first_done < meeting.last.time;
            }
        }
        has_wrong_clocks
    }

    /// Lists the arrivals at the meetings for which the last one does not say all.
    pub(super) fn list_arrivals(&mut self) {
        let mut is_listed = Vec::with_capacity(self.meetings.len());
        for meeting in &self.meetings {
            let is_short = (meeting.arrived as usize) < self.members(meeting).len();
            is_listed
                .push(is_short || meeting.is_mismatched || meeting.first_done < meeting.last.time);
        }
        if !is_listed.contains(&true) {
            return;
        }
        for (number, rank) in (0..).zip(&self.ranks) {
            for operation in rank.operations() {
                let Some(link) = operation
                    .link
                    .filter(|link| is_listed.get(*link as usize) == Some(&true))
                else {
                    continue;
                };
                if operation.kind.is_collective() {
                    let meeting = &mut self.meetings[link as usize];
                    meeting
                        .arrivals
                        .reserve_exact(meeting.arrived as usize - meeting.arrivals.len());
                    meeting.arrivals.push(Arrival {
                        time: rank.posted(&operation),
                        rank: number,
                        call: operation.posted_in,
                    });
                }
            }
        }
        for meeting in &mut self.meetings {
            meeting.arrivals.sort_unstable();
        }
    }
}
