//! One rank on its host: the shim that binds it, limits it and stays as its parent.

pub mod binding;
pub mod grace;
pub mod host_constraints;
pub mod limits;
pub mod offer;
pub mod shim;
pub mod singleton;
