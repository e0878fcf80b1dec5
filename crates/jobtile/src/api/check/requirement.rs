//! A requirement of a job with its answer, as a check keeps it and as callers see it.

use jobtile_core::job as model;

/// How far a requirement will be carried out. It displays as `jobtile check` prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum Support {
    /// It is carried out as it is asked for.
    Enforced,
    /// Something close to it is carried out.
    Approximated,
    /// It cannot be carried out, and the job does not run unless it is waived.
    Refused,
    /// It is an extension of another tool.
    Unknown,
}

/// Something that a job asks for, and what the cluster would do with it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirement {
    /// The key of the job file, or the element of the document.
    pub key: String,
    /// How far it will be carried out.
    pub support: Support,
    /// How it is carried out, or why it is not, as `jobtile check` prints that.
    pub note: String,
    /// The key that it has become, if it is an element of a document.
    pub sets: Option<String>,
    /// Whether it is refused, but the job may run without it.
    pub is_waived: bool,
    /// Whether another requirement says the same. The check's table leaves it out, and it does not fail the check.
    pub is_detail: bool,
}

/// A requirement with its place in the file, and whether it is waived.
#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub requirement: model::Requirement,
    is_waived: bool,
}

impl Answer {
    pub fn new(mut requirement: model::Requirement, is_waived: bool) -> Self {
        if is_waived {
            requirement.note += " (waived)";
        }
        Self {
            requirement,
            is_waived,
        }
    }

    /// Whether this refusal keeps the job from running.
    pub fn is_blocking(&self) -> bool {
        self.support() == Support::Refused && !self.requirement.is_detail && !self.is_waived
    }

    /// Whether both answer the same requirement, at the same place in the file.
    pub fn has_same_subject(&self, other: &Self) -> bool {
        self.requirement.key == other.requirement.key
            && self.requirement.sets == other.requirement.sets
            && self.requirement.span == other.requirement.span
    }

    pub fn support(&self) -> Support {
        match self.requirement.status {
            model::Support::Enforced => Support::Enforced,
            model::Support::Approximated => Support::Approximated,
            model::Support::Refused => Support::Refused,
            model::Support::Unknown => Support::Unknown,
        }
    }

    pub fn to_public(&self) -> Requirement {
        Requirement {
            key: self.requirement.key.clone(),
            support: self.support(),
            note: self.requirement.note.clone(),
            sets: self.requirement.sets.clone(),
            is_waived: self.is_waived,
            is_detail: self.requirement.is_detail,
        }
    }
}
