//! The answer to the question of how well a key of a job is carried out.

use jobtile_core::job::Support;

/// How well a key is carried out, and by what means or why not.
#[derive(Clone, Debug)]
pub struct Answer {
    /// Whether the key is enforced, approximated or refused.
    pub status: Support,
    /// The explanation that the user sees beside the status.
    pub note: String,
}

impl Answer {
    /// Answers that the key holds exactly. `note` names the means.
    pub(crate) fn enforced(note: impl Into<String>) -> Self {
        Self {
            status: Support::Enforced,
            note: note.into(),
        }
    }

    /// Answers that the key holds only in part. `note` says what differs.
    pub(crate) fn approximated(note: impl Into<String>) -> Self {
        Self {
            status: Support::Approximated,
            note: note.into(),
        }
    }

    /// Answers that the key cannot be carried out. `note` says why.
    pub(crate) fn refused(note: impl Into<String>) -> Self {
        Self {
            status: Support::Refused,
            note: note.into(),
        }
    }
}
