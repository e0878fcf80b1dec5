//! The models of jobs and clusters, and the placement solver. Nothing in this crate does I/O.

#![warn(missing_docs)]
#![deny(
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    clippy::disallowed_types
)]

pub mod cluster;
pub mod diagnostic;
pub mod expr;
pub mod fields;
pub mod hostlist;
pub mod idset;
pub mod job;
mod key;
mod launcher;
pub mod location;
mod named_enum;
pub mod place;
pub mod request;
mod template;
pub mod topology;
pub mod units;
pub mod value;
pub mod words;
