//! Skew between ranks: how far they can drift, who keeps the others waiting, and how to split the cores. Nothing in this
//! crate opens a file.

#![warn(missing_docs)]
#![deny(
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    clippy::disallowed_types
)]

pub mod balance;
pub mod bound;
pub mod diagnose;
pub mod graph;
pub mod pattern;
mod progress;
pub mod report;
pub mod simulate;
mod statistics;
pub mod trace;
pub mod words;
