//! A model of schedulers and launchers: what a script is allocated, and where its ranks are then placed.

pub mod allocation;
pub mod default_binding;
pub mod placement;
pub mod srun_cpus;
pub mod synthetic_cluster;
pub mod whole_nodes;
