//! The general syntaxes that jobtile reads and writes, with no knowledge of jobs.

pub mod csv;
pub mod encoding;
pub mod json;
pub mod shell;
pub mod toml;
pub mod xml;
