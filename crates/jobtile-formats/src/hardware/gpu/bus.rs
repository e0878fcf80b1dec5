//! Picks the GPUs for computing from the devices on a PCI bus.

use jobtile_core::topology::{GpuVendor, MAX_GPUS};

const NVIDIA: u16 = 0x10de;
const AMD_GRAPHICS: u16 = 0x1002;
const AMD_PROCESSORS: u16 = 0x1022;
const INTEL: u16 = 0x8086;
const VGA: u16 = 0x0300;
const OTHER_DISPLAY: u16 = 0x0380;
const ACCELERATOR: u16 = 0x1200;
/// The ES1000 and the Rage XL, which drive the consoles of older servers.
const AMD_CONSOLE_CHIPS: [u16; 2] = [0x515e, 0x4752];

/// One function of a device on the PCI bus.
#[derive(Clone, Debug, Default)]
pub(crate) struct PciDevice {
    /// An address is written as in `0000:3b:00.0`.
    pub address: String,
    /// The PCI class and subclass, such as `0x0302`.
    pub class: u16,
    /// The PCI vendor id.
    pub vendor: u16,
    /// The PCI device id.
    pub model: u16,
    /// The kernel's driver, if one is known to be bound.
    pub driver: Option<String>,
}

impl PciDevice {
    /// Returns the vendor if this is a GPU. A console's chip, an NVSwitch and a card that is passed
    /// to a virtual machine are not.
    fn gpu_vendor(&self) -> Option<GpuVendor> {
        let (gpu_vendor, drivers): (_, &[&str]) = match (self.class, self.vendor) {
            (0x0300..=0x03ff, NVIDIA) => (GpuVendor::Nvidia, &["nvidia"]),
            (_, AMD_GRAPHICS) if AMD_CONSOLE_CHIPS.contains(&self.model) => return None,
            (0x0300..=0x03ff | ACCELERATOR, AMD_GRAPHICS) => (GpuVendor::Amd, &["amdgpu"]),
            (0x0300..=0x03ff, INTEL) => (GpuVendor::Intel, &["i915", "xe"]),
            _ => return None,
        };
        match self.driver.as_deref() {
            Some(driver) if !drivers.contains(&driver) => None,
            _ => Some(gpu_vendor),
        }
    }

    fn slot(&self) -> Option<&str> {
        self.address.split('.').next()
    }

    /// Intel's integrated graphics always have the same address. AMD's share their slot with other
    /// parts of the processor.
    fn is_integrated(&self, bus: &[PciDevice]) -> bool {
        match self.vendor {
            INTEL => self.slot() == Some("0000:00:02"),
            AMD_GRAPHICS if self.class != ACCELERATOR => bus
                .iter()
                .any(|other| other.vendor == AMD_PROCESSORS && other.slot() == self.slot()),
            _ => false,
        }
    }

    fn is_only_a_display(&self, bus: &[PciDevice]) -> bool {
        self.vendor == INTEL && self.class != OTHER_DISPLAY && self.is_integrated(bus)
    }

    /// If vendors are mixed, the GPU with the lowest number here is most likely the one that the
    /// machine computes with.
    fn precedence(&self, bus: &[PciDevice]) -> u8 {
        if self.is_integrated(bus) {
            return 5;
        }
        match self.vendor {
            NVIDIA if self.class != VGA => 0,
            AMD_GRAPHICS if self.class == ACCELERATOR => 1,
            NVIDIA => 2,
            AMD_GRAPHICS => 3,
            _ => 4,
        }
    }
}

/// The GPUs of the one vendor that jobs use on a machine.
pub(crate) struct Chosen<'a> {
    /// The vendor whose GPUs are used.
    pub vendor: GpuVendor,
    /// All the devices that the vendor's runtime numbers, in bus order. The flag tells
    /// whether ranks may be given the device.
    pub devices: Vec<(&'a PciDevice, bool)>,
}

/// Each GPU is compared with the rest of the bus, so a made-up list of millions is cut off well
/// past what a node may have.
fn gpus(bus: &[PciDevice]) -> impl Iterator<Item = &PciDevice> {
    bus.iter()
        .filter(|device| device.gpu_vendor().is_some())
        .take(2 * MAX_GPUS as usize)
}

/// Picks the GPUs of one vendor, because a rank is shown its GPUs through one vendor's variable.
/// That vendor is `preferred` if the bus has it. `bus` must be in address order.
///
/// Integrated graphics keep their number, but are given out only if there is no card.
pub(crate) fn for_computing(bus: &[PciDevice], preferred: Option<GpuVendor>) -> Option<Chosen<'_>> {
    let best = gpus(bus)
        .filter(|device| !device.is_only_a_display(bus))
        .min_by_key(|device| (device.gpu_vendor() != preferred, device.precedence(bus)))?;
    let mut devices = Vec::new();
    for device in gpus(bus) {
        if device.gpu_vendor() == best.gpu_vendor() {
            let is_given_out = best.is_integrated(bus) || !device.is_integrated(bus);
            devices.push((device, is_given_out));
        }
    }
    Some(Chosen {
        vendor: best.gpu_vendor()?,
        devices,
    })
}
