//! How far ranks can drift, who keeps the others waiting, and how to split the cores.
//!
//! Each question has a value for its answer: [`Bound`], [`Simulation`], [`Report`] and [`Balance`]. A value is worked
//! out once. It gives its main figures, renders in several formats, and serializes as the command's JSON.
//!
//! ```
//! use jobtile::skew::{Bound, Format, PatternOptions};
//!
//! let mut options = PatternOptions::default();
//! options.ranks = Some(8);
//! let bound = Bound::of("ring", &options, None)?;
//! assert_eq!(bound.max_skew(), Some(7));
//! assert!(bound.render(Format::Json)?.contains(r#""max_skew":7"#));
//! # Ok::<(), jobtile::Error>(())
//! ```
//!
//! The functions [`bound`], [`simulate`], [`report`] and [`balance`] work a value out and render it in one call.

mod balance;
mod bound;
mod findings;
mod pattern;
pub(crate) mod recording;
mod report;
mod simulate;

use jobtile_core::diagnostic::{Diagnostic, ValueError};
use jobtile_runtime::error::{Error, Result};

pub use self::balance::{Balance, BalanceOptions, balance};
pub use self::bound::{Bound, bound};
pub use self::findings::{Diagnosis, Pace, RankTime, Split, SplitPart};
pub use self::pattern::PatternOptions;
pub use self::report::{Report, ReportOptions, report};
pub use self::simulate::{SimulateOptions, Simulation, simulate};

/// A form in which a result is written. Every result has text and JSON, and says which others it has.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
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

/// The error for a result that cannot be written in this format.
fn unsupported(format: Format) -> Error {
    let error = Diagnostic::error(format!("this result has no form as {format:?}"));
    Error::bad_input(error.hint("ask for text or JSON"))
}

/// The error for an option whose value has a `fault`.
fn bad_option(option: &str, fault: impl Into<String>, hint: &str) -> Error {
    about(option)(ValueError::new(fault.into(), hint))
}

/// Turns the fault in a value into an error that names its option.
fn about(option: &str) -> impl Fn(ValueError) -> Error {
    move |error| Error::bad_input(error.about(option))
}

/// Passes on an option's number, unless it is 0.
fn positive(option: &str, number: Option<u32>) -> Result<Option<u32>> {
    if number == Some(0) {
        return Err(bad_option(option, "is 0", "give 1 or more"));
    }
    Ok(number)
}
