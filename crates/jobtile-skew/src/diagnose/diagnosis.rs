//! A cause of lost time in words, with the ranks that it is about and what curing it would save.

use jobtile_core::idset::IdSet;
use jobtile_core::words::one_line;
use serde_json::{Value, json};

use super::group::hosts_of;
use crate::trace::Trace;
use crate::words::seconds;

/// The kinds of diagnosis. The manual says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Kind {
    Balanced,
    SlowRanks,
    SlowHost,
    IdleRanks,
    OneOff,
    Periodic,
    Phases,
    TakingTurns,
    Serialised,
    Communication,
    Runaway,
    Deadlock,
    Stuck,
    Died,
    Unknown,
}

/// One cause of lost time, or the finding that there is none.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// Its kind.
    pub kind: Kind,
    /// The ranks that it is about, rising.
    pub ranks: Vec<u32>,
    /// Their hosts, as a host list.
    pub hosts: String,
    /// The nanoseconds by which the run would be shorter without it. For a hang, the time that it has lasted.
    pub gain: f64,
    /// What it is, in a few sentences on one line.
    pub text: String,
    /// What to change, as one line for each suggestion. Backticks enclose what is to be typed.
    pub advice: Vec<String>,
}

impl Diagnosis {
    pub(super) fn new(
        trace: &Trace,
        kind: Kind,
        ranks: Vec<u32>,
        gain: f64,
        text: String,
        advice: Vec<String>,
    ) -> Self {
        Self {
            kind,
            hosts: hosts_of(trace, &ranks).to_string(),
            ranks,
            gain,
            text: one_line(&text),
            advice: advice.iter().map(|line| one_line(line)).collect(),
        }
    }

    /// The ranks as a list such as `3,32-63`.
    pub fn rank_list(&self) -> String {
        IdSet::from_iter(self.ranks.iter().copied()).to_string()
    }

    /// The diagnosis as JSON.
    pub fn json(&self) -> Value {
        json!({
            "kind": <&str>::from(self.kind),
            "ranks": self.rank_list(),
            "hosts": self.hosts,
            "gain_seconds": seconds(self.gain),
            "text": self.text,
            "advice": self.advice,
        })
    }
}
