//! LogGOPSim's rules as they are stated, with no care for speed.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Send,
    Recv,
    Calc,
}

#[derive(Clone, Copy, Debug)]
pub struct Op {
    pub rank: usize,
    pub kind: Kind,
    pub size: u64,
    pub peer: i64,
    pub tag: i64,
    pub cpu: usize,
    pub nic: usize,
}

#[derive(Default)]
pub struct Reference {
    pub ops: Vec<Op>,
    /// The later, the earlier, and whether only its start counts.
    pub needs: Vec<(usize, usize, bool)>,
    met: Vec<bool>,
    ready: Vec<usize>,
    queue: BTreeMap<(u64, u32), (usize, bool)>,
    serial: u32,
    /// By rank; then CPU, sending or receiving; then number.
    clocks: [[[u64; 2]; 3]; 8],
    /// Receives and messages that have found no match.
    waiting: Vec<(usize, bool)>,
}

/// The partitions of libstdc++'s `std::sort`.
fn partition(batch: &mut [(Kind, usize)]) {
    if batch.len() <= 16 {
        return;
    }
    let (a, b, c) = (1, batch.len() / 2, batch.len() - 1);
    let (x, y, z) = (batch[a].0, batch[b].0, batch[c].0);
    let pivot = match (x < y, y < z, x < z) {
        (true, true, _) | (false, false, false) => b,
        (true, false, true) | (false, true, false) => c,
        _ => a,
    };
    batch.swap(0, pivot);
    let (mut left, mut right) = (0, batch.len());
    loop {
        left = (left + 1..).find(|at| batch[*at].0 >= batch[0].0).unwrap();
        right = (0..right)
            .rev()
            .find(|at| batch[*at].0 <= batch[0].0)
            .unwrap();
        if left >= right {
            break;
        }
        batch.swap(left, right);
    }
    partition(&mut batch[..left]);
    partition(&mut batch[left..]);
}

impl Reference {
    fn mark(&mut self, id: usize, is_start: bool) {
        for (position, (later, _, _)) in self
            .needs
            .iter()
            .enumerate()
            .filter(|(_, need)| (need.1, need.2) == (id, is_start))
        {
            let was_met = std::mem::replace(&mut self.met[position], true);
            if !was_met
                && self
                    .needs
                    .iter()
                    .zip(&self.met)
                    .all(|(need, met)| need.0 != *later || *met)
            {
                self.ready.push(*later);
            }
        }
    }

    fn add(&mut self, time: u64, id: usize, is_message: bool) {
        self.serial += 1;
        self.queue.insert((time, self.serial), (id, is_message));
    }

    fn opening(&self, op: Op, is_message: bool) -> u64 {
        let own = self.clocks[if is_message {
            op.peer as usize
        } else {
            op.rank
        }];
        own[0][op.cpu].max(if op.kind == Kind::Send {
            own[1 + usize::from(is_message)][op.nic]
        } else {
            0
        })
    }

    fn release(&mut self) {
        let ready = std::mem::take(&mut self.ready);
        for rank in 0..8 {
            let mut batch: Vec<_> = ready
                .iter()
                .filter(|id| self.ops[**id].rank == rank)
                .map(|id| (self.ops[*id].kind, *id))
                .collect();
            partition(&mut batch);
            batch.sort_by_key(|(kind, _)| *kind);
            batch
                .into_iter()
                .for_each(|(_, id)| self.add(self.opening(self.ops[id], false), id, false));
        }
    }

    fn meet(&mut self, id: usize, is_message: bool, time: u64, eager_limit: u64) {
        let pair = |other: usize| if is_message { (id, other) } else { (other, id) };
        let fits = |(other, kind): &(usize, bool)| {
            let (send, recv) = (self.ops[pair(*other).0], self.ops[pair(*other).1]);
            let tags = send.tag == recv.tag || send.tag == -1 || recv.tag == -1;
            *kind != is_message
                && send.peer == recv.rank as i64
                && [-1, send.rank as i64].contains(&recv.peer)
                && tags
        };
        let Some(found) = self.waiting.iter().position(fits) else {
            return self.waiting.push((id, is_message));
        };
        let ((send, recv), own) = (pair(self.waiting.remove(found).0), self.ops[id]);
        if own.size > eager_limit {
            self.mark(send, false);
            let clocks = &mut self.clocks[self.ops[send].rank];
            (clocks[0][own.cpu], clocks[1][own.nic]) =
                (clocks[0][own.cpu].max(time), clocks[1][own.nic].max(time));
        }
        self.mark(recv, false);
    }

    /// Each rank's finish, and the events.
    pub fn run(mut self, [latency, o, g, big_g, big_o, eager_limit]: [u64; 6]) -> (Vec<u64>, u32) {
        self.met = vec![false; self.needs.len()];
        self.ready = (0..self.ops.len())
            .filter(|id| self.needs.iter().all(|need| need.0 != *id))
            .collect();
        self.release();
        while let Some(((t, serial), (id, is_message))) = self.queue.pop_first() {
            let (op, opening) = (self.ops[id], self.opening(self.ops[id], is_message));
            let [by_g, by_o] =
                [big_g, big_o].map(|each| op.size.wrapping_sub(1).wrapping_mul(each));
            if op.kind != Kind::Recv && opening > t {
                self.queue.insert((opening, serial), (id, is_message));
            } else if is_message {
                self.clocks[op.peer as usize][0][op.cpu] = (t + o).wrapping_add(by_g.max(by_o));
                self.clocks[op.peer as usize][2][op.nic] = (t + g).wrapping_add(by_g);
                self.meet(id, true, t, eager_limit);
            } else {
                self.mark(id, true);
                match op.kind {
                    Kind::Recv => self.meet(id, false, t, eager_limit),
                    Kind::Calc => self.clocks[op.rank][0][op.cpu] = t + op.size,
                    Kind::Send => {
                        self.clocks[op.rank][0][op.cpu] = (t + o).wrapping_add(by_o);
                        self.clocks[op.rank][1][op.nic] = (t + g).wrapping_add(by_g);
                        self.add(t + o + latency, id, true);
                    }
                }
                if op.kind == Kind::Calc || op.kind == Kind::Send && op.size <= eager_limit {
                    self.mark(id, false);
                }
            }
            self.release();
        }
        (
            self.clocks
                .iter()
                .map(|own| own[0][0].max(own[0][1]))
                .collect(),
            self.serial,
        )
    }
}
