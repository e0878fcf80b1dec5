//! Finds the GPUs that a machine has for computing, and which of them a process may use.

mod bus;
mod drivers;
mod visibility;

use jobtile_core::topology::Gpu;

pub(crate) use self::bus::{PciDevice, for_computing};
pub use self::drivers::find;
pub use self::visibility::{Devices, Inherited, VISIBILITY_VARIABLES};

/// A device is a GPU together with what its driver says of it.
#[derive(Clone, Debug)]
pub struct Device {
    /// The GPU as the solver sees it.
    pub gpu: Gpu,
    /// The GPU's unique id, if its driver gives one.
    pub uuid: Option<String>,
    /// The number in the name of its device file.
    pub minor: Option<u32>,
    /// This counts the parts that Intel's runtime can show as devices of their own.
    pub tiles: u32,
}

impl From<Gpu> for Device {
    fn from(gpu: Gpu) -> Self {
        Self {
            gpu,
            uuid: None,
            minor: None,
            tiles: 1,
        }
    }
}
