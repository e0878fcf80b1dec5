//! A discrete-event simulator of the LogGOPS model. It follows the rules of LogGOPSim down to its ties, and runs schedules
//! from GOAL text, a pattern or a recording.

mod agenda;
mod batch;
mod collective;
mod engine;
mod gathering;
pub mod goal;
mod matching;
pub mod model;
pub mod replay;
mod schedule;
pub mod show;
mod what_if;

pub use engine::{Outcome, Stuck, run};
pub use schedule::Schedule;

/// What a message costs, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// LogGOPS's L: the time that a message is on the wire.
    pub latency: u64,
    /// LogGOPS's o: the CPU time for sending or receiving a message.
    pub overhead: u64,
    /// LogGOPS's g: the least time between two messages through one network card.
    pub gap: u64,
    /// LogGOPS's G: the network card's time for each byte.
    pub gap_per_byte: u64,
    /// LogGOPS's O: the CPU time for each byte.
    pub overhead_per_byte: u64,
}

/// The machine on which a schedule is simulated.
#[derive(Clone, Debug)]
pub struct Network {
    /// The link between hosts, or between any two ranks if their hosts are not known.
    pub link: Link,
    /// The largest send that does not wait for its receive.
    pub eager_limit: u64,
    /// The host of each rank, or nothing if they are not known.
    pub hosts: Vec<u32>,
    /// The link between two ranks of one host.
    pub intra_host: Link,
    /// How many messages a rank can hold that it has not received. Further sends to it wait.
    pub buffer: Option<u32>,
    /// What it costs to match, for each entry of the list that is searched.
    pub match_cost: u64,
}

/// The time after a fixed cost and the greater of two costs per byte.
///
/// LogGOPSim charges for each byte but the first in unsigned numbers, so that a size of 0 takes the cost of one off.
fn after(time: u64, fixed: u64, size: u64, per_byte: [u64; 2]) -> u64 {
    let start = time.saturating_add(fixed);
    match size.checked_sub(1) {
        Some(bytes) => start.saturating_add(bytes.saturating_mul(per_byte[0].max(per_byte[1]))),
        None => start.wrapping_add(per_byte[0].wrapping_neg().max(per_byte[1].wrapping_neg())),
    }
}

impl Network {
    fn is_within_a_host(&self, a: u32, b: u32) -> bool {
        self.hosts
            .get(a as usize)
            .is_some_and(|host| *host == self.hosts[b as usize])
    }

    fn link_between(&self, a: u32, b: u32) -> Link {
        if self.is_within_a_host(a, b) {
            self.intra_host
        } else {
            self.link
        }
    }
}

impl Default for Network {
    fn default() -> Self {
        let link = Link {
            latency: 2500,
            overhead: 1500,
            gap: 1000,
            gap_per_byte: 6,
            overhead_per_byte: 0,
        };
        Self {
            link,
            eager_limit: 65_535,
            hosts: Vec::new(),
            intra_host: link,
            buffer: None,
            match_cost: 0,
        }
    }
}
