//! Finds the GPUs that Linux shows, and numbers them as their vendor's runtime does.
//!
//! A container sees the host's whole bus in `/sys`, but only its own devices in `/dev`, and a
//! runtime counts only those.

use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Gpu, GpuVendor};

use super::Device;
use super::bus::{Chosen, PciDevice, for_computing};
use crate::hardware::files::{Files, numbered, set};

const BUS: &str = "/sys/bus/pci/devices";
const NVIDIA_GPUS: &str = "/proc/driver/nvidia/gpus";
const KFD_NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

/// Finds a machine's GPUs. `cpus` are all of its CPUs, and `preferred` settles which vendor counts
/// if it has several.
pub fn find(files: &dyn Files, cpus: &IdSet, preferred: Option<GpuVendor>) -> Vec<Device> {
    let bus = read_bus(files);
    let machine = Machine { files, cpus };
    let Some(chosen) = for_computing(&bus, preferred) else {
        return machine.without_bus();
    };
    match chosen.vendor {
        GpuVendor::Nvidia => machine.nvidia(&chosen),
        GpuVendor::Amd if !files.list(KFD_NODES).is_empty() => machine.amd(&chosen),
        _ => machine.in_bus_order(&chosen),
    }
}

/// Returns the rest of the first line that begins with `name`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(name))
        .map(str::trim)
}

/// Returns a number from the properties of a node of AMD's kernel driver, or 0 if it is missing.
fn kfd_property(properties: &str, name: &str) -> u64 {
    field(properties, name)
        .and_then(|value| value.parse().ok())
        .unwrap_or(0)
}

/// Reads the hexadecimal number in a file of a PCI device, or 0 if there is none.
fn pci_number(files: &dyn Files, address: &str, name: &str) -> u32 {
    let text = files
        .read(&format!("{BUS}/{address}/{name}"))
        .unwrap_or_default();
    u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap_or(0)
}

/// Lists the display devices and accelerators, and the other functions in their slots.
fn read_bus(files: &dyn Files) -> Vec<PciDevice> {
    let mut addresses = files.list(BUS);
    addresses.sort();
    let mut bus: Vec<PciDevice> = Vec::new();
    for address in addresses {
        let class = (pci_number(files, &address, "class") >> 8) as u16;
        let shares_a_slot = bus
            .last()
            .is_some_and(|last| last.address.split('.').next() == address.split('.').next());
        if matches!(class >> 8, 0x03 | 0x12) || shares_a_slot {
            let uevent = files
                .read(&format!("{BUS}/{address}/uevent"))
                .unwrap_or_default();
            let vendor = pci_number(files, &address, "vendor") as u16;
            let model = pci_number(files, &address, "device") as u16;
            bus.push(PciDevice {
                address,
                class,
                vendor,
                model,
                driver: field(&uevent, "DRIVER=").map(String::from),
            });
        }
    }
    bus
}

struct Machine<'a> {
    files: &'a dyn Files,
    cpus: &'a IdSet,
}

impl Machine<'_> {
    fn gpu(&self, index: u32, address: &str, vendor: GpuVendor) -> Gpu {
        let near = set(
            self.files,
            &format!("{BUS}/{address}/local_cpulist"),
            &format!("{BUS}/{address}/local_cpus"),
        );
        Gpu {
            index,
            near: near
                .filter(|near| !near.is_empty())
                .unwrap_or_else(|| self.cpus.clone()),
            vendor,
        }
    }

    /// A sandbox may hide the bus and still have NVIDIA's device files.
    fn without_bus(&self) -> Vec<Device> {
        let count = numbered(self.files, "/dev", "nvidia").len() as u32;
        let mut found = Vec::new();
        for index in 0..count {
            found.push(Device::from(Gpu {
                index,
                near: self.cpus.clone(),
                vendor: GpuVendor::Nvidia,
            }));
        }
        found
    }

    fn has_nvidia_modprobe(&self) -> bool {
        let programs = self.files.list("/usr/bin");
        programs.iter().any(|name| name == "nvidia-modprobe")
    }

    fn nvidia(&self, chosen: &Chosen<'_>) -> Vec<Device> {
        let present = numbered(self.files, "/dev", "nvidia");
        let is_driver_loaded = !self.files.list(NVIDIA_GPUS).is_empty();
        // A host with no device file at all makes them on first use, but only if it has the program
        // for that.
        let has_all = present.is_empty() && (!is_driver_loaded || self.has_nvidia_modprobe());
        let mut found: Vec<Device> = Vec::new();
        for (position, (device, _)) in (0..).zip(&chosen.devices) {
            let text = self
                .files
                .read(&format!("{NVIDIA_GPUS}/{}/information", device.address));
            if is_driver_loaded && text.is_none() {
                continue;
            }
            let text = text.unwrap_or_default();
            let minor = field(&text, "Device Minor:").and_then(|number| number.parse().ok());
            if has_all || present.contains(minor.unwrap_or(position)) {
                let gpu = self.gpu(found.len() as u32, &device.address, GpuVendor::Nvidia);
                found.push(Device {
                    gpu,
                    uuid: field(&text, "GPU UUID:").map(String::from),
                    minor,
                    tiles: 1,
                });
            }
        }
        found
    }

    /// ROCr numbers GPUs in the order of the kernel driver's nodes, which need not be that of the
    /// bus. A card that is partitioned has a node for each part.
    fn amd(&self, chosen: &Chosen<'_>) -> Vec<Device> {
        let present = numbered(self.files, "/dev/dri", "renderD");
        let mut found = Vec::new();
        let mut next_index = 0;
        for node in numbered(self.files, KFD_NODES, "").iter() {
            let text = self
                .files
                .read(&format!("{KFD_NODES}/{node}/properties"))
                .unwrap_or_default();
            let minor = kfd_property(&text, "drm_render_minor ") as u32;
            if kfd_property(&text, "simd_count ") == 0 || !present.contains(minor) {
                continue;
            }
            let location = kfd_property(&text, "location_id ");
            let slot = format!(
                "{:04x}:{:02x}:{:02x}.",
                kfd_property(&text, "domain "),
                location >> 8,
                (location >> 3) & 0x1f
            );
            if let Some((device, true)) = chosen
                .devices
                .iter()
                .find(|(device, _)| device.address.starts_with(&slot))
            {
                let gpu = self.gpu(next_index, &device.address, GpuVendor::Amd);
                let uuid = match kfd_property(&text, "unique_id ") {
                    0 => None,
                    id => Some(format!("GPU-{id:016x}")),
                };
                found.push(Device {
                    gpu,
                    uuid,
                    minor: Some(minor),
                    tiles: 1,
                });
            }
            next_index += 1;
        }
        found
    }

    fn in_bus_order(&self, chosen: &Chosen<'_>) -> Vec<Device> {
        let present = numbered(self.files, "/dev/dri", "renderD");
        let mut found = Vec::new();
        let mut next_index = 0;
        for (device, is_given_out) in &chosen.devices {
            let minor = numbered(
                self.files,
                &format!("{BUS}/{}/drm", device.address),
                "renderD",
            )
            .first();
            if minor.is_some_and(|minor| !present.contains(minor)) {
                continue;
            }
            if *is_given_out {
                let gpu = self.gpu(next_index, &device.address, chosen.vendor);
                found.push(Device {
                    gpu,
                    uuid: None,
                    minor,
                    tiles: self.tiles(&device.address),
                });
            }
            next_index += 1;
        }
        found
    }

    /// Counts the tiles of an Intel card. The driver `xe` lists them as `tile` directories, and
    /// `i915` as `gt` directories.
    fn tiles(&self, address: &str) -> u32 {
        let directory = format!("{BUS}/{address}");
        let mut tiles = numbered(self.files, &directory, "tile");
        let cards = numbered(self.files, &format!("{directory}/drm"), "card");
        if tiles.is_empty()
            && let Some(card) = cards.first()
        {
            tiles = numbered(self.files, &format!("{directory}/drm/card{card}/gt"), "gt");
        }
        tiles.len().max(1) as u32
    }
}
