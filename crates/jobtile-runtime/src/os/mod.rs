//! The operating system: files, commands, processes and this machine's hardware.

pub mod claims;
pub mod digest;
pub mod facts;
pub mod files;
pub mod kernel;
pub mod machine;
pub mod processes;
pub mod program;
pub mod runner;
pub mod signals;
pub mod transcript;
pub mod tree;
pub mod world;
