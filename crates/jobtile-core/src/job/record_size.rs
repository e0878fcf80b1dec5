//! How much each rank may write to a recording.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::diagnostic::ValueError;
use crate::units::Bytes;

/// The most bytes of one rank's file in a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordSize(pub u64);

impl RecordSize {
    /// A file needs room for its totals and for some calls.
    const MIN: Bytes = Bytes(1 << 20);
}

impl Default for RecordSize {
    fn default() -> Self {
        Self(16 << 20)
    }
}

/// Reads a size, or `all` for no limit.
impl FromStr for RecordSize {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        if text.trim() == "all" {
            return Ok(Self(u64::MAX));
        }
        let hint = format!(
            "write a size of {} or more, or \"all\" to keep every call",
            Self::MIN
        );
        match text.parse::<Bytes>() {
            Ok(Bytes(bytes)) if bytes >= Self::MIN.0 => Ok(Self(bytes)),
            Ok(_) => Err(ValueError::new("is too small for a recording", hint)),
            Err(_) => Err(ValueError::new(
                format!("is {text:?}, which is not a size"),
                hint,
            )),
        }
    }
}
