//! How far ranks can drift, who keeps the others waiting, and how to split the cores.
//!
//! Each function returns its result in the format that is asked for.
//!
//! ```
//! use jobtile::skew::{self, Format, PatternOptions};
//!
//! let mut options = PatternOptions::default();
//! options.ranks = Some(8);
//! let json = skew::bound("ring", &options, None, Format::Json)?;
//! assert!(json.contains(r#""max_skew":7"#));
//! # Ok::<(), jobtile::Error>(())
//! ```

mod balance;
mod pattern;
pub(crate) mod recording;
mod simulate;

use std::path::Path;

use jobtile_core::diagnostic::{Diagnostic, ValueError};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::Tell;
use jobtile_skew::report::Report;

pub use self::balance::{BalanceOptions, balance};
pub use self::pattern::{PatternOptions, bound};
pub use self::simulate::{SimulateOptions, simulate};

/// Each function has text and JSON, and says which others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// For a terminal.
    Text,
    /// The JSON that the manual describes.
    Json,
    /// A picture.
    Svg,
    /// A page that needs no other file.
    Html,
    /// The JSON trace format that Perfetto opens.
    Perfetto,
    /// A job file.
    Toml,
}

impl Format {
    fn refused<T>(self) -> Result<T> {
        Err(Error::bad_input(
            Diagnostic::error(format!("this result has no form as {self:?}"))
                .hint("ask for text or JSON"),
        ))
    }
}

fn about(option: &str) -> impl Fn(ValueError) -> Error {
    move |error| Error::bad_input(error.about(option))
}

/// What a recording shows; also as HTML and for Perfetto. What is missing from it is told.
pub fn report(folder: &Path, format: Format, tell: Tell<'_>) -> Result<String> {
    let trace = recording::load(folder, tell)?;
    let report = Report::of(&trace);
    match format {
        Format::Text => Ok(report.text()),
        Format::Json => Ok(report.json()),
        Format::Html => Ok(report.html()),
        Format::Perfetto => Ok(report.perfetto()),
        other => other.refused(),
    }
}
