//! The models of jobs and clusters, and the placement solver. Nothing in this crate does I/O.

pub mod cluster;
pub mod diagnostic;
pub mod expr;
pub mod fields;
pub mod hostlist;
pub mod idset;
pub mod job;
pub mod location;
pub mod place;
pub mod request;
pub mod topology;
pub mod units;
pub mod value;
pub mod words;
