//! The ids that a store gives to its jobs.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What every id begins with.
pub const PREFIX: &str = "j";

/// The id of a stored job, such as `j7`, or of a member of a sweep, such as `j7.2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    /// The job's number in its store.
    pub number: u64,
    /// The index of the member, if the id names one.
    pub member: Option<u32>,
}

impl JobId {
    pub(crate) fn new(number: u64) -> Self {
        Self {
            number,
            member: None,
        }
    }

    /// Reads an id as it displays. Any other text gives `None`.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix(PREFIX)?;
        let id = match digits.split_once('.') {
            Some((number, index)) => {
                Self::new(number.parse().ok()?).with_member(index.parse().ok()?)
            }
            None => Self::new(digits.parse().ok()?),
        };
        // `j07` and `j+7` parse as numbers too, but are not ids.
        (id.to_string() == text).then_some(id)
    }

    /// The id of the whole job that this one is, or is a member of.
    pub fn whole(self) -> Self {
        Self::new(self.number)
    }

    pub(crate) fn with_member(self, index: u32) -> Self {
        Self {
            member: Some(index),
            ..self
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.number)?;
        match self.member {
            Some(index) => write!(f, ".{index}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::JobId;

    #[test]
    fn only_the_displayed_form_is_an_id() {
        assert_eq!(JobId::parse("j7"), Some(JobId::new(7)));
        assert_eq!(JobId::parse("j7.0"), Some(JobId::new(7).with_member(0)));
        for text in [
            "", "j", "7", "j07", "j+7", "j7.", "j7.02", "j7.2.1", "j7/..", "J7",
        ] {
            assert_eq!(JobId::parse(text), None, "{text}");
        }
    }
}
