//! This machine: its name, its hardware, and the GPUs that this process may use.

use std::fs;

use jobtile_core::cluster::Hardware;
use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Gpu, GpuVendor, Topology};
use jobtile_formats::sysfs::{self, Files};
use serde::{Deserialize, Serialize};

use super::kernel;
use crate::error::{Context, Error, Result};

/// Each of these hides GPUs, and they apply on top of each other, so only one may be left set.
pub const VISIBILITY_VARIABLES: [&str; 5] =
    ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK", "GPU_DEVICE_ORDINAL"];

struct Live;

impl Files for Live {
    fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(path).ok()
    }

    fn list(&self, path: &str) -> Vec<String> {
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .collect()
    }
}

pub fn hostname() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let is_legal = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if is_legal { name } else { "localhost".into() }
}

pub fn inherited_cpus() -> Result<IdSet> {
    kernel::affinity().doing(|| "read this process's CPU mask".into())
}

/// The whole machine, whatever this process may use of it.
pub fn hardware(with_gpus: bool) -> Result<Hardware> {
    let online = Live.read("/sys/devices/system/cpu/online").and_then(|text| text.parse().ok());
    sysfs::read(&Live, &online.map_or_else(inherited_cpus, Ok)?, with_gpus).map_err(Error::system)
}

/// The GPUs on offer, and what each is called in a visibility variable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Devices {
    pub names: Vec<(u32, String)>,
    pub vendor: GpuVendor,
    /// The names are positions on the PCI bus, which is not the order that drivers use unless told to.
    pub by_bus_order: bool,
}

impl Devices {
    /// Narrows a node's GPUs to those that the inherited variables leave visible, or else to the `granted`, if any.
    pub fn visible(topology: &Topology, granted: &[u32]) -> (Vec<Gpu>, Self) {
        let list = |name: &str| {
            Some(
                std::env::var(name)
                    .ok()?
                    .split(',')
                    .map(str::trim)
                    .filter(|word| !word.is_empty())
                    .map(String::from)
                    .collect::<Vec<_>>(),
            )
        };
        let vendor = topology.gpus().first().map(|gpu| gpu.vendor).unwrap_or_default();
        let granted = (!granted.is_empty()).then(|| granted.iter().map(u32::to_string).collect());
        let Some(mut names) = VISIBILITY_VARIABLES[..4].iter().find_map(|name| list(name)).or(granted) else {
            let names = topology.gpus().iter().map(|gpu| (gpu.index, gpu.index.to_string())).collect();
            return (topology.gpus().to_vec(), Self { names, vendor, by_bus_order: true });
        };
        names.truncate(names.iter().position(|name| name == "-1" || name == "NoDevFiles").unwrap_or(names.len()));
        // A job that is confined to some devices sees them numbered from 0; Slurm also gives the node's own numbers.
        let own_numbers = ["SLURM_STEP_GPUS", "SLURM_JOB_GPUS"]
            .into_iter()
            .find_map(list)
            .filter(|numbers| numbers.len() == names.len());
        let numbers: Option<Vec<u32>> =
            own_numbers.as_ref().unwrap_or(&names).iter().map(|number| number.parse().ok()).collect();
        let gpu = |position: usize| {
            let index = numbers.as_ref().map_or(position as u32, |numbers| numbers[position]);
            let known = topology.gpus().iter().find(|gpu| gpu.index == index && numbers.is_some());
            known.cloned().unwrap_or_else(|| Gpu { index, near: topology.cpus(), vendor })
        };
        let gpus: Vec<Gpu> = (0..names.len()).map(gpu).collect();
        let names = gpus.iter().map(|gpu| gpu.index).zip(names).collect();
        (gpus, Self { names, vendor, by_bus_order: false })
    }

    /// The variables that show a rank exactly these GPUs, in this order.
    pub fn variables(&self, indices: &[u32]) -> Vec<(&'static str, String)> {
        let names = indices.iter().filter_map(|index| self.names.iter().find(|(own, _)| own == index));
        let list = names.map(|(_, name)| name.as_str()).collect::<Vec<_>>().join(",");
        let (variable, order): (_, &[_]) = match self.vendor {
            GpuVendor::Nvidia | GpuVendor::Unknown => ("CUDA_VISIBLE_DEVICES", &[("CUDA_DEVICE_ORDER", "PCI_BUS_ID")]),
            GpuVendor::Amd => ("ROCR_VISIBLE_DEVICES", &[]),
            GpuVendor::Intel => (
                "ZE_AFFINITY_MASK",
                &[("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE"), ("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1")],
            ),
        };
        order
            .iter()
            .filter(|_| self.by_bus_order)
            .map(|(name, value)| (*name, (*value).into()))
            .chain([(variable, list)])
            .collect()
    }
}
