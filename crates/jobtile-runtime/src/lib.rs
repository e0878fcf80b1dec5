//! What runs on a compute node: the supervisor, the launchers' commands, the shim of each rank, and staging.
//!
//! It holds all of jobtile's system calls, and owns the files that a job's nodes write or read.

#![warn(missing_docs)]

pub mod cluster;
pub mod error;
pub mod hidden_command;
pub mod job;
pub mod launch;
pub mod message;
pub mod meter;
pub mod mpi;
pub mod os;
pub mod rank;
pub mod recorder;
pub mod records;
pub mod transfer;
