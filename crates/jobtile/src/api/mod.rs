//! The types that callers hold: jobs, clusters, plans, checks and states.

pub mod batch_script;
pub mod check;
pub mod cluster;
pub mod convert;
pub mod findings;
pub mod id;
pub mod job;
pub mod jobs;
pub mod paths;
pub mod plan;
pub mod poll;
pub mod request;
pub mod script;
pub mod script_directory;
pub mod status;
