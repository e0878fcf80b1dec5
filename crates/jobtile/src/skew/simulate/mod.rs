//! A simulation of whatever is named: a schedule, a pattern or a recording.

mod options;
mod simulator;

use std::fmt;

use jobtile_runtime::error::Result;
use jobtile_runtime::message::Tell;
use jobtile_skew::simulate::show as model;
use serde::{Serialize, Serializer};

pub use self::options::SimulateOptions;
use super::{Format, unsupported};

/// When each rank finishes under the LogGOPS model. Of several trials, the figures are those of the first.
pub struct Simulation(model::Simulation);

impl Simulation {
    /// Simulates `what`, which is a file in GOAL, a pattern as for [`Bound::of`](super::Bound::of), or the directory of
    /// a recording. A deadlock is a refusal, with the operations that are stuck.
    pub fn of(what: &str, options: &SimulateOptions, tell: Tell<'_>) -> Result<Self> {
        simulator::simulate(what, options, tell).map(Self)
    }

    /// When the last rank finished, in nanoseconds.
    pub fn end(&self) -> u64 {
        self.0.outcome().end()
    }

    /// When each rank finished, in nanoseconds.
    pub fn finish_times(&self) -> &[u64] {
        &self.0.outcome().finish
    }

    /// When each trial of a pattern ended, in nanoseconds. It is empty for a GOAL file or a recording.
    pub fn trial_ends(&self) -> &[u64] {
        &self.0.trials
    }

    /// The number of messages that were sent.
    pub fn messages(&self) -> u64 {
        self.0.outcome().messages
    }

    /// The most steps that ever lay between the first and the last rank, or `None` if there are no steps.
    pub fn max_skew(&self) -> Option<u32> {
        self.0.max_skew()
    }

    /// Writes the outcome as text or JSON. Any other format is an error.
    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Text => Ok(self.0.text()),
            Format::Json => Ok(format!("{}\n", self.0.json())),
            other => Err(unsupported(other)),
        }
    }
}

impl Serialize for Simulation {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.0.json().serialize(serializer)
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation")
            .field("end", &self.end())
            .field("max_skew", &self.max_skew())
            .finish_non_exhaustive()
    }
}

/// When each rank finishes under the LogGOPS model. It renders [`Simulation::of`].
pub fn simulate(
    what: &str,
    options: &SimulateOptions,
    format: Format,
    tell: Tell<'_>,
) -> Result<String> {
    Simulation::of(what, options, tell)?.render(format)
}
