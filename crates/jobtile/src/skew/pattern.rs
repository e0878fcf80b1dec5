//! A pattern from its name or its file, and its bound.

use std::path::Path;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source, ValueError};
use jobtile_core::fields::FORMAT;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::files;
use jobtile_skew::bound::{Bound, Restraint};
use jobtile_skew::pattern::{NAMES, Pattern, Stall};

use super::{Format, about};

/// The options of a pattern, for [`bound`] and [`simulate`](super::simulate()).
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct PatternOptions {
    /// For a pattern whose name does not give its size.
    pub ranks: Option<u32>,
    /// Each is `RANK@STEP`, and for a simulation `RANK@STEP:TIME`.
    pub stalls: Vec<String>,
    /// One send in so many waits for its receive.
    pub sync_every: Option<u32>,
    /// A barrier follows one step in so many.
    pub barrier_every: Option<u32>,
}

pub(super) fn positive(option: &str, number: Option<u32>) -> Result<Option<u32>> {
    if number == Some(0) {
        Err(about(option)(ValueError::new("is 0", "give 1 or more")))
    } else {
        Ok(number)
    }
}

pub(super) fn no_such(name: &str, cause: Diagnostic) -> Error {
    let patterns = format!("the patterns are {}", jobtile_core::words::list(NAMES));
    Error::bad_input(if Path::new(name).exists() {
        cause
    } else {
        Diagnostic {
            hints: Vec::new(),
            ..cause
        }
        .suggest(name, NAMES)
        .note(patterns)
    })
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

    pub(super) fn graph(&self, source: &Arc<Source>) -> Result<Pattern> {
        let (pattern, spans) = Pattern::read(source, self.ranks).map_err(Error::bad_input)?;
        let Some((stuck, error)) = pattern.deadlock(&spans) else {
            return Ok(pattern);
        };
        Err(Error::refused(error)
            .with_json(serde_json::json!({"format": FORMAT, "deadlock": pattern.as_json(&stuck)})))
    }
}

/// How far the ranks of a pattern can drift; also as SVG. `pattern` is a name such as `grid:2x4`, or a file of
/// `FROM TO [LAG]` lines. With `max_skew`, it finds the cheapest ways to keep to that.
pub fn bound(
    pattern: &str,
    options: &PatternOptions,
    max_skew: Option<u32>,
    format: Format,
) -> Result<String> {
    let pattern = match Pattern::named(pattern, options.ranks) {
        Some(named) => named.map_err(Error::bad_input)?,
        None => options.graph(
            &files::read_source(pattern.as_ref()).map_err(|cause| no_such(pattern, cause))?,
        )?,
    };
    let (bound, stalls) = (
        Bound {
            pattern: &pattern,
            restraint: options.restraint()?,
        },
        options.stalls_in(&pattern)?,
    );
    match (format, positive("--max-skew", max_skew)?) {
        (Format::Text, wanted) => Ok(bound.text(&stalls, wanted)),
        (Format::Json, wanted) => Ok(bound.json(&stalls, wanted)),
        (Format::Svg, _) => Ok(bound.svg(&stalls)),
        (other, _) => other.refused(),
    }
}
