//! Who kept the others waiting in a recording.

use std::fmt;
use std::path::Path;

use jobtile_runtime::error::Result;
use jobtile_runtime::message::Tell;
use jobtile_skew::report as model;
use serde::{Serialize, Serializer};

use super::{Format, recording, unsupported};

/// What a recording shows: who caused the waiting, how far the ranks drifted, and what to change.
///
/// It holds the whole recording in memory, and does not read its directory again.
pub struct Report(model::Report<'static>);

impl Report {
    /// Analyses the recording in a directory. What is missing from it is told.
    pub fn of(directory: &Path, tell: Tell<'_>) -> Result<Self> {
        let trace = recording::load(directory, tell)?;
        Ok(Self(model::Report::owning(trace)))
    }

    /// The answer in words, with which the text begins.
    pub fn summary(&self) -> String {
        self.0.headline()
    }

    /// Whether every rank was recorded to its end.
    pub fn is_complete(&self) -> bool {
        self.0.trace().is_complete()
    }

    /// The ranks that caused any waiting, the worst first.
    pub fn culprits(&self) -> &[u32] {
        self.0.culprits()
    }

    /// The length of the run in seconds.
    pub fn seconds(&self) -> f64 {
        self.0.run_seconds()
    }

    /// The seconds that all ranks together spent waiting.
    pub fn wait_seconds(&self) -> f64 {
        self.0.wait_seconds()
    }

    /// The most steps that ever lay between the first and the last rank, or `None` if no steps were found.
    pub fn max_skew(&self) -> Option<u32> {
        self.0.max_skew()
    }

    /// The ranks' mean time outside MPI over the greatest, from 0 to 1.
    pub fn load_balance(&self) -> f64 {
        self.0.load_balance()
    }

    /// Writes the report as text, JSON, HTML or a trace for Perfetto. Any other format is an error.
    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Text => Ok(self.0.text()),
            Format::Json => Ok(format!("{}\n", self.0.json())),
            Format::Html => Ok(self.0.html()),
            Format::Perfetto => Ok(self.0.perfetto()),
            other => Err(unsupported(other)),
        }
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.0.json().serialize(serializer)
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("seconds", &self.seconds())
            .field("wait_seconds", &self.wait_seconds())
            .finish_non_exhaustive()
    }
}

/// What a recording shows; also as HTML and for Perfetto. It renders [`Report::of`].
pub fn report(folder: &Path, format: Format, tell: Tell<'_>) -> Result<String> {
    Report::of(folder, tell)?.render(format)
}
