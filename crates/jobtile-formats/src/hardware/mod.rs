//! Descriptions of a machine's CPUs, memory and GPUs.

mod files;
pub mod gpu;
pub mod hwloc;
pub mod sysfs;
