//! A machine's GPUs: which it has for computing, and which of them a process may use.

mod bus;
mod drivers;
mod visibility;

pub(crate) use bus::{PciDevice, for_computing};
pub use drivers::find;
use jobtile_core::topology::Gpu;
pub use visibility::{Devices, Inherited, VISIBILITY_VARIABLES};

/// A GPU, with what its driver says of it.
#[derive(Clone, Debug)]
pub struct Device {
    pub gpu: Gpu,
    pub uuid: Option<String>,
    /// The number in the name of its device file.
    pub minor: Option<u32>,
    /// The parts that Intel's runtime can show as devices of their own.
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
