//! The GPUs that Linux shows, numbered as their maker's runtime numbers them.
//!
//! A container sees the host's whole bus in `/sys`, but only its own devices in `/dev`, and a runtime counts only those.

use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Gpu, GpuVendor};

use super::Device;
use super::bus::{Chosen, PciDevice, for_computing};
use crate::sysfs::{Files, numbered, set};

const BUS: &str = "/sys/bus/pci/devices";
const NVIDIA_GPUS: &str = "/proc/driver/nvidia/gpus";
const KFD_NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

/// `all` are the machine's CPUs. `preferred` settles which maker counts on a machine that has several.
pub fn find(files: &dyn Files, all: &IdSet, preferred: Option<GpuVendor>) -> Vec<Device> {
    let bus = read_bus(files);
    let machine = Machine { files, all };
    match for_computing(&bus, preferred) {
        Some(chosen) if chosen.vendor == GpuVendor::Nvidia => machine.nvidia(&chosen),
        Some(chosen) if chosen.vendor == GpuVendor::Amd && !files.list(KFD_NODES).is_empty() => {
            machine.amd(&chosen)
        }
        Some(chosen) => machine.in_bus_order(&chosen),
        // A sandbox may hide the bus and still have the device files.
        None => {
            let count = numbered(files, "/dev", "nvidia").len() as u32;
            (0..count)
                .map(|index| {
                    Gpu {
                        index,
                        near: all.clone(),
                        vendor: GpuVendor::Nvidia,
                    }
                    .into()
                })
                .collect()
        }
    }
}

/// The value after `name` in a file of such lines.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .find_map(|line| line.strip_prefix(name))
        .map(str::trim)
}

/// Display devices and accelerators, and the other functions in their slots.
fn read_bus(files: &dyn Files) -> Vec<PciDevice> {
    let number = |address: &str, name: &str| {
        let text = files
            .read(&format!("{BUS}/{address}/{name}"))
            .unwrap_or_default();
        u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap_or(0)
    };
    let mut addresses = files.list(BUS);
    addresses.sort();
    let mut bus: Vec<PciDevice> = Vec::new();
    for address in addresses {
        let class = (number(&address, "class") >> 8) as u16;
        let shares_a_slot = bus
            .last()
            .is_some_and(|last| last.address.split('.').next() == address.split('.').next());
        if matches!(class >> 8, 0x03 | 0x12) || shares_a_slot {
            let uevent = files
                .read(&format!("{BUS}/{address}/uevent"))
                .unwrap_or_default();
            let (vendor, model) = (
                number(&address, "vendor") as u16,
                number(&address, "device") as u16,
            );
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
    all: &'a IdSet,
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
                .unwrap_or_else(|| self.all.clone()),
            vendor,
        }
    }

    fn nvidia(&self, chosen: &Chosen<'_>) -> Vec<Device> {
        let present = numbered(self.files, "/dev", "nvidia");
        // With no device file at all, a host makes them on first use. Without the program for that, it has none.
        let is_driver_loaded = !self.files.list(NVIDIA_GPUS).is_empty();
        let makes_files = || {
            self.files
                .list("/usr/bin")
                .iter()
                .any(|name| name == "nvidia-modprobe")
        };
        let has_all = present.is_empty() && (!is_driver_loaded || makes_files());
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

    /// ROCr numbers GPUs in the order of the kernel driver's nodes, which need not be that of the bus. A card that is
    /// partitioned has a node for each part.
    fn amd(&self, chosen: &Chosen<'_>) -> Vec<Device> {
        let present = numbered(self.files, "/dev/dri", "renderD");
        let (mut found, mut next_index) = (Vec::new(), 0);
        for node in numbered(self.files, KFD_NODES, "").iter() {
            let text = self
                .files
                .read(&format!("{KFD_NODES}/{node}/properties"))
                .unwrap_or_default();
            let number = |name: &str| {
                field(&text, name)
                    .and_then(|value| value.parse::<u64>().ok())
                    .unwrap_or(0)
            };
            let minor = number("drm_render_minor ") as u32;
            if number("simd_count ") == 0 || !present.contains(minor) {
                continue;
            }
            let location = number("location_id ");
            let slot = format!(
                "{:04x}:{:02x}:{:02x}.",
                number("domain "),
                location >> 8,
                location >> 3 & 0x1f
            );
            if let Some((device, true)) = chosen
                .devices
                .iter()
                .find(|(device, _)| device.address.starts_with(&slot))
            {
                let gpu = self.gpu(next_index, &device.address, GpuVendor::Amd);
                let uuid = Some(number("unique_id "))
                    .filter(|id| *id != 0)
                    .map(|id| format!("GPU-{id:016x}"));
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
        let (mut found, mut next_index) = (Vec::new(), 0);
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

    /// The driver `xe` lists an Intel card's tiles as such, and `i915` as `gt` folders.
    fn tiles(&self, address: &str) -> u32 {
        let folder = format!("{BUS}/{address}");
        let mut tiles = numbered(self.files, &folder, "tile");
        if let Some(card) = numbered(self.files, &format!("{folder}/drm"), "card")
            .first()
            .filter(|_| tiles.is_empty())
        {
            tiles = numbered(self.files, &format!("{folder}/drm/card{card}/gt"), "gt");
        }
        tiles.len().max(1) as u32
    }
}
