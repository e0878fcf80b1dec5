//! Schedulers and MPI launchers, as values to commands and replies to values. Nothing here does I/O.
//!
//! [`traits`] says what a back end provides, and [`backends`] holds them. They run their commands through a
//! [`command::World`] that the caller supplies.

#![warn(missing_docs)]
#![deny(
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    clippy::disallowed_types
)]

pub mod account;
pub mod answer;
pub mod backends;
pub mod capabilities;
pub mod choice;
pub mod command;
pub mod directives;
pub mod launchers;
pub mod request;
pub mod script;
pub mod submission;
pub mod support;
pub mod traits;
