//! Finds the MPI that a program uses, and the launcher of that MPI.

pub mod hidden;
pub mod linked;
