//! The types that callers hold: jobs, clusters, plans, checks and states.

pub mod batch_script;
pub mod check;
pub mod cluster;
pub mod findings;
pub mod id;
pub mod job;
pub mod plan;
pub mod poll;
pub mod status;
