//! Text to values and values to text: job formats, descriptions of hardware, pictures and schemas.
//! Nothing here does I/O.

#![warn(missing_docs)]

pub mod hardware;
pub mod job;
pub mod render;
pub mod schema;
pub mod secrets;
pub mod syntax;
