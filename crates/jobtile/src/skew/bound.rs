//! How far the ranks of a pattern can drift.

use std::fmt;

use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::files;
use jobtile_skew::bound::Analysis;
use jobtile_skew::pattern::Pattern;
use serde::{Serialize, Serializer};

use super::pattern::{self, PatternOptions};
use super::{Format, positive, unsupported};

/// How many steps the ranks of a pattern can get ahead of each other.
pub struct Bound(Analysis);

impl Bound {
    /// Bounds a `pattern`, which is a name such as `grid:2x4`, or a file of `FROM TO [LAG]` lines. With `max_skew`, the
    /// result also has the cheapest ways to keep to that.
    pub fn of(pattern: &str, options: &PatternOptions, max_skew: Option<u32>) -> Result<Self> {
        let pattern = find_pattern(pattern, options.ranks)?;
        let restraint = options.restraint()?;
        let stalls = options.stalls_in(&pattern)?;
        let wanted = positive("--max-skew", max_skew)?;
        Ok(Self(Analysis::new(pattern, restraint, stalls, wanted)))
    }

    /// The number of ranks in the pattern.
    pub fn ranks(&self) -> u32 {
        self.0.ranks()
    }

    /// The most steps by which a rank can get ahead of another, or `None` if there is no limit.
    pub fn max_skew(&self) -> Option<u64> {
        self.0.max_skew()
    }

    /// Whether [`max_skew`](Self::max_skew) is exact. For a very large file, the true figure may be lower.
    pub fn is_exact(&self) -> bool {
        self.0.is_exact()
    }

    /// The ranks that can run away. There are none if the skew has a limit.
    pub fn runaways(&self) -> &[u32] {
        self.0.runaways()
    }

    /// Writes the bound as text, JSON or SVG. Any other format is an error.
    pub fn render(&self, format: Format) -> Result<String> {
        match format {
            Format::Text => Ok(self.0.text()),
            Format::Json => Ok(format!("{}\n", self.0.json())),
            Format::Svg => Ok(self.0.svg()),
            other => Err(unsupported(other)),
        }
    }
}

impl Serialize for Bound {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.0.json().serialize(serializer)
    }
}

impl fmt::Debug for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bound")
            .field("ranks", &self.ranks())
            .field("max_skew", &self.max_skew())
            .finish_non_exhaustive()
    }
}

/// The pattern of this name, or else that in the file of this name.
fn find_pattern(name: &str, ranks: Option<u32>) -> Result<Pattern> {
    if let Some(named) = Pattern::named(name, ranks) {
        return named.map_err(Error::bad_input);
    }
    let source =
        files::read_source(name.as_ref()).map_err(|cause| pattern::unreadable(name, cause))?;
    pattern::read(&source, ranks)
}

/// How far the ranks of a pattern can drift; also as SVG. It renders [`Bound::of`].
pub fn bound(
    pattern: &str,
    options: &PatternOptions,
    max_skew: Option<u32>,
    format: Format,
) -> Result<String> {
    Bound::of(pattern, options, max_skew)?.render(format)
}
