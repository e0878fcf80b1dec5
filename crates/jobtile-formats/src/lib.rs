//! Text to values and values to text: job formats, descriptions of hardware, pictures and schemas.
//! Nothing here does I/O.

#![warn(missing_docs)]
#![deny(
    clippy::disallowed_macros,
    clippy::disallowed_methods,
    clippy::disallowed_types
)]

pub mod hardware;
pub mod job;
pub mod render;
pub mod schema;
pub mod secrets;
pub mod syntax;
