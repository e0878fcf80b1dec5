//! The options of a pattern, and a pattern from its file.

use std::path::Path;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::fields::FORMAT;
use jobtile_core::words::list;
use jobtile_runtime::error::{Error, Result};
use jobtile_skew::bound::Restraint;
use jobtile_skew::pattern::{NAMES, Pattern, Stall};
use serde_json::json;

use super::{about, positive};

/// The options of a pattern, for a [`Bound`](super::Bound) and a [`Simulation`](super::Simulation).
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PatternOptions {
    /// The number of ranks, for a pattern whose name does not give its size.
    pub ranks: Option<u32>,
    /// The ranks that are stuck in a step. Each is `RANK@STEP`, and for a simulation `RANK@STEP:TIME`.
    pub stalls: Vec<String>,
    /// The sends of one step in so many wait for their receives.
    pub sync_every: Option<u32>,
    /// A barrier follows one step in so many.
    pub barrier_every: Option<u32>,
}

impl PatternOptions {
    pub(super) fn restraint(&self) -> Result<Restraint> {
        Ok(Restraint {
            sync_every: positive("--sync-every", self.sync_every)?,
            barrier_every: positive("--barrier-every", self.barrier_every)?,
        })
    }

    pub(super) fn stalls_in(&self, pattern: &Pattern) -> Result<Vec<Stall>> {
        self.stalls
            .iter()
            .map(|text| pattern.stall(text).map_err(about("--stall")))
            .collect()
    }
}

/// The error for a file that cannot be read. If there is no such file, a pattern's name may have been meant.
pub(super) fn unreadable(name: &str, mut cause: Diagnostic) -> Error {
    if !Path::new(name).exists() {
        cause.hints.clear();
        cause = cause
            .suggest(name, NAMES)
            .note(format!("the patterns are {}", list(NAMES)));
    }
    Error::bad_input(cause)
}

/// Reads a pattern from lines of `FROM TO [LAG]`, and refuses one that deadlocks.
pub(super) fn read(source: &Arc<Source>, ranks: Option<u32>) -> Result<Pattern> {
    let (pattern, spans) = Pattern::read(source, ranks).map_err(Error::bad_input)?;
    if let Some((stuck, error)) = pattern.deadlock(&spans) {
        let details = json!({"format": FORMAT, "deadlock": pattern.as_json(&stuck)});
        return Err(Error::refused(error).with_json(details));
    }
    Ok(pattern)
}
