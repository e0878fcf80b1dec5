//! The LogGOPS model, with the rules of LogGOPSim down to its ties, on schedules from GOAL text, a pattern or a recording.

mod agenda;
mod batch;
mod collective;
mod engine;
pub mod goal;
mod matching;
pub mod model;
pub mod replay;
mod schedule;
pub mod show;

pub use engine::{Outcome, Stuck, run};
pub use schedule::Schedule;

/// What a message costs, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub latency: u64,
    pub overhead: u64,
    pub gap: u64,
    pub gap_per_byte: u64,
    pub overhead_per_byte: u64,
}

#[derive(Clone, Debug)]
pub struct Network {
    pub link: Link,
    /// The largest send that does not wait for its receive.
    pub eager_limit: u64,
    /// The host of each rank, if they are known, and the link between two ranks of one.
    pub hosts: Vec<u32>,
    pub within_a_host: Link,
    /// How many messages a rank can hold that it has not received. Further sends to it wait.
    pub buffer: Option<u32>,
    /// What it costs to match, for each entry of the list that is searched.
    pub match_cost: u64,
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
            within_a_host: link,
            buffer: None,
            match_cost: 0,
        }
    }
}
