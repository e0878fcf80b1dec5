//! Turns a script into the draft of a job.

pub mod body;
pub mod request;
