//! What has been worked out about a trace before it is diagnosed.

use super::backlog::Backlog;
use crate::trace::Trace;
use crate::trace::blame::Blame;
use crate::trace::steps::Steps;
use crate::trace::waits::Waits;

/// The analyses that diagnoses rest on.
pub struct Evidence<'a> {
    /// The recording.
    pub trace: &'a Trace,
    /// Each rank's waits.
    pub waits: &'a [Waits],
    /// Whom and where the ranks waited for.
    pub blame: &'a Blame,
    /// The run's steps.
    pub steps: &'a Steps,
    /// The ranks that pulled away from one that needs them.
    pub runaways: &'a [u32],
    /// The most of their messages that waited for one rank.
    pub backlog: Option<Backlog>,
}
