//! Descriptions of a machine's CPUs, memory and GPUs.

pub mod gpu;
pub mod hwloc;
pub mod sysfs;
