//! The variables that hide GPUs: what those that a run inherits leave to it, and what each rank is given.

use std::collections::{BTreeMap, BTreeSet};

use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Gpu, GpuVendor};
use serde::{Deserialize, Serialize};

use super::Device;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const LEVEL_ZERO: &str = "ZE_AFFINITY_MASK";
const OPENCL: &str = "GPU_DEVICE_ORDINAL";
const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";
const CUDA_ORDER: &str = "CUDA_DEVICE_ORDER";
const SLURM_NUMBERS: [&str; 2] = ["SLURM_STEP_GPUS", "SLURM_JOB_GPUS"];

pub const VISIBILITY_VARIABLES: [&str; 5] = [CUDA, ROCR, HIP, LEVEL_ZERO, OPENCL];

/// The variables of a process that bear on its GPUs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inherited(BTreeMap<String, String>);

impl Inherited {
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let names = VISIBILITY_VARIABLES
            .into_iter()
            .chain(SLURM_NUMBERS)
            .chain([HIERARCHY, CUDA_ORDER]);
        Self(
            names
                .filter_map(|name| Some((name.to_owned(), variable(name)?)))
                .collect(),
        )
    }

    /// Runtimes read a list up to its first entry that is no device.
    fn list(&self, name: &str) -> Option<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        for word in self
            .0
            .get(name)?
            .split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty())
        {
            if word.starts_with('-') || word == "NoDevFiles" {
                break;
            }
            if !names.iter().any(|earlier| earlier == word) {
                names.push(word.into());
            }
        }
        Some(names)
    }

    /// The maker that the variables point to. Slurm may set all of them to one list, which says nothing.
    pub fn maker(&self) -> Option<GpuVendor> {
        let cuda = self.list(CUDA);
        let is_own = |name: &str| {
            self.list(name)
                .is_some_and(|own| !own.is_empty() && Some(own) != cuda)
        };
        if is_own(ROCR) || is_own(HIP) {
            Some(GpuVendor::Amd)
        } else if is_own(LEVEL_ZERO) {
            Some(GpuVendor::Intel)
        } else {
            None
        }
    }

    /// Nothing if no variable narrows this maker's GPUs.
    fn visible(&self, vendor: GpuVendor) -> Option<Vec<String>> {
        match vendor {
            GpuVendor::Nvidia | GpuVendor::Unknown => self.list(CUDA),
            GpuVendor::Intel => self.list(LEVEL_ZERO).or_else(|| self.list(CUDA)),
            GpuVendor::Amd => match (
                self.list(ROCR),
                [HIP, CUDA, OPENCL]
                    .into_iter()
                    .find_map(|name| self.list(name)),
            ) {
                // The others select among what ROCr's leaves, unless a scheduler has written its grant into both.
                (Some(outer), Some(inner)) if outer != inner => {
                    let selected = |name: &String| match name.parse::<usize>() {
                        Ok(position) => outer.get(position).cloned(),
                        Err(_) => outer.contains(name).then(|| name.clone()),
                    };
                    Some(inner.iter().map_while(selected).collect())
                }
                (outer, inner) => outer.or(inner),
            },
        }
    }

    /// Intel's runtime makes a device of each tile unless told otherwise, which jobtile does only for its own list.
    fn counts_tiles(&self) -> bool {
        match self.0.get(HIERARCHY) {
            Some(hierarchy) => hierarchy != "COMPOSITE",
            None => self.0.contains_key(LEVEL_ZERO),
        }
    }
}

/// The GPUs on offer, and what each is called in a visibility variable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Devices {
    pub names: Vec<(u32, String)>,
    pub vendor: GpuVendor,
    /// The names are positions on the PCI bus, which is not the order that drivers use unless told to.
    pub by_bus_order: bool,
    /// The names count Intel's tiles, and not its cards.
    counts_tiles: bool,
    /// Variables that hide another maker's GPUs, and must go on doing so.
    kept: Vec<String>,
}

fn each_tile(cards: &[Device]) -> Vec<Device> {
    let (mut tiles, mut earlier_extra) = (Vec::new(), 0);
    for card in cards {
        for tile in 0..card.tiles {
            tiles.push(
                Gpu {
                    index: card.gpu.index + earlier_extra + tile,
                    ..card.gpu.clone()
                }
                .into(),
            );
        }
        earlier_extra += card.tiles - 1;
    }
    tiles
}

/// The machine's index of each visible GPU, if all of them can be told.
fn indices(names: &[String], devices: &[Device], inherited: &Inherited) -> Option<Vec<u32>> {
    // A job that is confined to some devices sees them numbered from 0; Slurm also gives the node's own numbers.
    let of_slurm = SLURM_NUMBERS
        .into_iter()
        .find_map(|name| inherited.list(name))
        .filter(|own| own.len() == names.len());
    let by_uuid = |name: &str| {
        devices
            .iter()
            .find(|one| one.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name)))
    };
    let mut indices = Vec::new();
    for (position, name) in names.iter().enumerate() {
        let index = match (by_uuid(name), &of_slurm) {
            (Some(device), _) => device.gpu.index,
            // Those follow the device files at some sites and the driver at others, which matters if the two differ.
            (None, Some(_)) if !devices.is_sorted_by_key(|device| device.minor) => return None,
            (None, Some(numbers)) => numbers[position].parse().ok()?,
            (None, None) => name.parse().ok()?,
        };
        indices.push(index);
    }
    (indices.iter().collect::<BTreeSet<_>>().len() == indices.len()).then_some(indices)
}

impl Devices {
    /// Narrows a machine's GPUs to those that the inherited variables leave visible, or else to the `granted`, if any.
    ///
    /// `cpus` are the machine's. `is_batch_job` says that a scheduler has set the variables.
    pub fn visible(
        devices: &[Device],
        cpus: &IdSet,
        inherited: &Inherited,
        granted: &[u32],
        is_batch_job: bool,
    ) -> (Vec<Gpu>, Self) {
        let found = devices
            .first()
            .map(|device| device.gpu.vendor)
            .unwrap_or_default();
        let vendor = if found == GpuVendor::Unknown {
            inherited.maker().unwrap_or_default()
        } else {
            found
        };
        let counts_tiles = vendor == GpuVendor::Intel && inherited.counts_tiles();
        let devices = if counts_tiles {
            each_tile(devices)
        } else {
            devices.to_vec()
        };

        let listed = inherited.visible(vendor);
        let is_of_another_maker = |name: &&str| {
            let is_read = match vendor {
                GpuVendor::Nvidia | GpuVendor::Unknown => *name == CUDA,
                GpuVendor::Amd => *name != LEVEL_ZERO,
                GpuVendor::Intel => *name == LEVEL_ZERO,
            };
            !is_read && inherited.list(name).is_some_and(|own| Some(own) != listed)
        };
        let kept = VISIBILITY_VARIABLES
            .into_iter()
            .filter(is_of_another_maker)
            .map(String::from)
            .collect();
        // Schedulers number NVIDIA's cards by the bus, and CUDA puts the fastest first.
        let is_schedulers_list =
            is_batch_job && vendor == GpuVendor::Nvidia && !inherited.0.contains_key(CUDA_ORDER);
        let by_bus_order = listed.is_none() || is_schedulers_list;

        let mut names = match listed {
            Some(names) => names,
            None if granted.is_empty() => devices
                .iter()
                .map(|device| device.gpu.index.to_string())
                .collect(),
            None => granted.iter().map(u32::to_string).collect(),
        };
        if found == GpuVendor::Nvidia {
            let is_absent = |name: &String| {
                name.parse()
                    .is_ok_and(|index: usize| index >= devices.len())
            };
            names.truncate(names.iter().position(is_absent).unwrap_or(names.len()));
        }
        let indices = indices(&names, &devices, inherited);
        let mut gpus = Vec::new();
        for position in 0..names.len() {
            let index = indices
                .as_ref()
                .map_or(position as u32, |indices| indices[position]);
            let known = devices
                .iter()
                .find(|device| device.gpu.index == index && indices.is_some());
            gpus.push(known.map_or_else(
                || Gpu {
                    index,
                    near: cpus.clone(),
                    vendor,
                },
                |device| device.gpu.clone(),
            ));
        }
        let names = gpus.iter().map(|gpu| gpu.index).zip(names).collect();
        (
            gpus,
            Self {
                names,
                vendor,
                by_bus_order,
                counts_tiles,
                kept,
            },
        )
    }

    /// The variables that would narrow a rank's own list a second time.
    pub fn to_unset(&self) -> impl Iterator<Item = &'static str> {
        VISIBILITY_VARIABLES
            .into_iter()
            .filter(|name| !self.kept.iter().any(|kept| kept == name))
    }

    /// The variables that show a rank exactly these GPUs, in this order.
    pub fn variables(&self, indices: &[u32]) -> Vec<(&'static str, String)> {
        let names = indices
            .iter()
            .filter_map(|index| self.names.iter().find(|(own, _)| own == index));
        let list = names
            .map(|(_, name)| name.as_str())
            .collect::<Vec<_>>()
            .join(",");
        let mut variables = Vec::new();
        match self.vendor {
            GpuVendor::Nvidia | GpuVendor::Unknown => {
                if self.by_bus_order {
                    variables.push((CUDA_ORDER, "PCI_BUS_ID".into()));
                }
                variables.push((CUDA, list));
            }
            GpuVendor::Amd => variables.push((ROCR, list)),
            GpuVendor::Intel => {
                if self.by_bus_order {
                    variables.push(("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1".into()));
                }
                if self.by_bus_order && !self.counts_tiles {
                    variables.push((HIERARCHY, "COMPOSITE".into()));
                }
                variables.push((LEVEL_ZERO, list));
            }
        }
        variables
    }
}
