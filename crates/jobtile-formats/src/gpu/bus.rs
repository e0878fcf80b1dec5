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

#[derive(Clone, Debug, Default)]
pub(crate) struct PciDevice {
    /// As in `0000:3b:00.0`.
    pub address: String,
    pub class: u16,
    pub vendor: u16,
    pub model: u16,
    /// The kernel's driver, if one is known to be bound.
    pub driver: Option<String>,
}

impl PciDevice {
    /// Nothing for a console's chip, an NVSwitch, or a card that is passed to a virtual machine.
    fn maker(&self) -> Option<GpuVendor> {
        let (maker, drivers): (_, &[&str]) = match (self.class, self.vendor) {
            (0x0300..=0x03ff, NVIDIA) => (GpuVendor::Nvidia, &["nvidia"]),
            (_, AMD_GRAPHICS) if AMD_CONSOLE_CHIPS.contains(&self.model) => return None,
            (0x0300..=0x03ff | ACCELERATOR, AMD_GRAPHICS) => (GpuVendor::Amd, &["amdgpu"]),
            (0x0300..=0x03ff, INTEL) => (GpuVendor::Intel, &["i915", "xe"]),
            _ => return None,
        };
        self.driver
            .as_deref()
            .is_none_or(|driver| drivers.contains(&driver))
            .then_some(maker)
    }

    fn slot(&self) -> Option<&str> {
        self.address.split('.').next()
    }

    /// Intel's graphics always have one address. AMD's share their slot with other parts of the processor.
    fn is_integrated(&self, bus: &[PciDevice]) -> bool {
        match self.vendor {
            INTEL => self.slot() == Some("0000:00:02"),
            AMD_GRAPHICS if self.class != ACCELERATOR => bus
                .iter()
                .any(|other| other.vendor == AMD_PROCESSORS && other.slot() == self.slot()),
            _ => false,
        }
    }

    /// Where makers are mixed, the one with the lowest figure is most likely what the machine computes with.
    fn precedence(&self, bus: &[PciDevice]) -> u8 {
        match self.vendor {
            _ if self.is_integrated(bus) => 5,
            NVIDIA if self.class != VGA => 0,
            AMD_GRAPHICS if self.class == ACCELERATOR => 1,
            NVIDIA => 2,
            AMD_GRAPHICS => 3,
            _ => 4,
        }
    }
}

pub(crate) struct Chosen<'a> {
    pub vendor: GpuVendor,
    /// All the devices that the maker's runtime numbers, in the order of the bus, and whether ranks should get each.
    pub devices: Vec<(&'a PciDevice, bool)>,
}

/// A rank is shown its GPUs through one maker's variable, so only one maker's count: `preferred`, if the bus has it.
///
/// Integrated graphics keep their number, but are given out only where there is no card. `bus` is in address order.
pub(crate) fn for_computing(bus: &[PciDevice], preferred: Option<GpuVendor>) -> Option<Chosen<'_>> {
    let is_only_a_display = |device: &PciDevice| {
        device.vendor == INTEL && device.class != OTHER_DISPLAY && device.is_integrated(bus)
    };
    // Each is compared with the rest of the bus, so a made-up list of millions is cut off past what a node may have.
    let makers_own = || {
        bus.iter()
            .filter(|device| device.maker().is_some())
            .take(2 * MAX_GPUS as usize)
    };
    let candidates = makers_own().filter(|device| !is_only_a_display(device));
    let best =
        candidates.min_by_key(|device| (device.maker() != preferred, device.precedence(bus)))?;
    let mut devices = Vec::new();
    for device in makers_own().filter(|device| device.maker() == best.maker()) {
        devices.push((
            device,
            best.is_integrated(bus) || !device.is_integrated(bus),
        ));
    }
    Some(Chosen {
        vendor: best.maker()?,
        devices,
    })
}
