//! Text to values and values to text: job formats, hardware descriptions, schedulers, launchers and pictures.
//! Nothing here does I/O.

pub mod batch;
pub mod command;
pub mod gpu;
pub mod hwloc;
pub mod job;
pub mod json;
pub mod launcher;
pub mod report;
pub mod rows;
pub mod scheduler;
pub mod schema;
pub mod script;
pub mod secrets;
pub mod sheet;
pub mod sysfs;
pub mod text;
pub mod toml;
pub mod view;
mod xml;
