//! Handles the environment variables that hide GPUs: which GPUs the inherited ones leave to a run,
//! and which values each rank is given.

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

/// Each of these variables limits the GPUs that some runtime shows.
pub const VISIBILITY_VARIABLES: [&str; 5] = [CUDA, ROCR, HIP, LEVEL_ZERO, OPENCL];

/// The variables of a process that affect which GPUs it sees.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inherited(BTreeMap<String, String>);

impl Inherited {
    /// Collects the variables. `variable` looks one up by its name.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Self {
        let names = VISIBILITY_VARIABLES
            .into_iter()
            .chain(SLURM_NUMBERS)
            .chain([HIERARCHY, CUDA_ORDER]);
        let mut values = BTreeMap::new();
        for name in names {
            if let Some(value) = variable(name) {
                values.insert(name.to_owned(), value);
            }
        }
        Self(values)
    }

    /// Returns the devices that a variable lists. Like the runtimes, it stops at the first entry
    /// that is no device.
    fn list(&self, name: &str) -> Option<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        for word in self.0.get(name)?.split(',') {
            let word = word.trim();
            if word.is_empty() {
                continue;
            }
            if word.starts_with('-') || word == "NoDevFiles" {
                break;
            }
            if !names.iter().any(|earlier| earlier == word) {
                names.push(word.into());
            }
        }
        Some(names)
    }

    /// Tells whether a variable lists some devices, and not the same ones as CUDA's.
    fn differs_from_cuda(&self, name: &str) -> bool {
        let Some(list) = self.list(name) else {
            return false;
        };
        !list.is_empty() && Some(list) != self.list(CUDA)
    }

    /// Returns the vendor that the variables point to. Slurm may set all of them to one list, which
    /// says nothing.
    pub fn maker(&self) -> Option<GpuVendor> {
        if self.differs_from_cuda(ROCR) || self.differs_from_cuda(HIP) {
            Some(GpuVendor::Amd)
        } else if self.differs_from_cuda(LEVEL_ZERO) {
            Some(GpuVendor::Intel)
        } else {
            None
        }
    }

    /// Returns the names of the visible GPUs, or `None` if no variable narrows this vendor's GPUs.
    fn visible(&self, vendor: GpuVendor) -> Option<Vec<String>> {
        match vendor {
            GpuVendor::Nvidia | GpuVendor::Unknown => self.list(CUDA),
            GpuVendor::Intel => self.list(LEVEL_ZERO).or_else(|| self.list(CUDA)),
            GpuVendor::Amd => self.visible_to_amd(),
        }
    }

    fn visible_to_amd(&self) -> Option<Vec<String>> {
        let inner = [HIP, CUDA, OPENCL]
            .into_iter()
            .find_map(|name| self.list(name));
        match (self.list(ROCR), inner) {
            // The other variables select among what ROCr's leaves, unless a scheduler has written
            // its allocation into both.
            (Some(outer), Some(inner)) if outer != inner => Some(select(&outer, &inner)),
            (outer, inner) => outer.or(inner),
        }
    }

    /// Lists the variables that this vendor's runtime ignores, and that differ from `visible`.
    fn of_other_vendors(&self, vendor: GpuVendor, visible: Option<&Vec<String>>) -> Vec<String> {
        let mut names = Vec::new();
        for name in VISIBILITY_VARIABLES {
            let is_read = match vendor {
                GpuVendor::Nvidia | GpuVendor::Unknown => name == CUDA,
                GpuVendor::Amd => name != LEVEL_ZERO,
                GpuVendor::Intel => name == LEVEL_ZERO,
            };
            if !is_read
                && let Some(list) = self.list(name)
                && Some(&list) != visible
            {
                names.push(name.into());
            }
        }
        names
    }

    /// Intel's runtime makes a device of each tile unless it is told otherwise, which jobtile does
    /// only for a list that it makes itself.
    fn counts_tiles(&self) -> bool {
        match self.0.get(HIERARCHY) {
            Some(hierarchy) => hierarchy != "COMPOSITE",
            None => self.0.contains_key(LEVEL_ZERO),
        }
    }
}

/// The GPUs that a run may give out, with what each is called in a visibility variable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Devices {
    /// The index of each GPU, with its name in a visibility variable.
    pub names: Vec<(u32, String)>,
    /// The vendor, which decides the variables that are set.
    pub vendor: GpuVendor,
    /// If this is set, the names are positions on the PCI bus, which is not the order that drivers
    /// use unless they are told to.
    pub by_bus_order: bool,
    /// If this is set, the names count Intel's tiles, and not its cards.
    counts_tiles: bool,
    /// These variables hide another vendor's GPUs, and must go on doing so.
    kept: Vec<String>,
}

/// Picks entries of `outer` by position or by name, up to the first one that it does not have.
fn select(outer: &[String], inner: &[String]) -> Vec<String> {
    let mut selected = Vec::new();
    for name in inner {
        let found = match name.parse::<usize>() {
            Ok(position) => outer.get(position),
            Err(_) => outer.iter().find(|known| *known == name),
        };
        let Some(found) = found else {
            break;
        };
        selected.push(found.clone());
    }
    selected
}

/// Makes a device of each tile of each card.
fn split_into_tiles(cards: &[Device]) -> Vec<Device> {
    let mut tiles = Vec::new();
    let mut earlier_extra_tiles = 0;
    for card in cards {
        for tile in 0..card.tiles {
            tiles.push(Device::from(Gpu {
                index: card.gpu.index + earlier_extra_tiles + tile,
                ..card.gpu.clone()
            }));
        }
        earlier_extra_tiles += card.tiles - 1;
    }
    tiles
}

/// Finds the device whose UUID begins with `prefix`.
fn find_by_uuid<'a>(devices: &'a [Device], prefix: &str) -> Option<&'a Device> {
    devices.iter().find(|device| {
        device
            .uuid
            .as_ref()
            .is_some_and(|uuid| uuid.starts_with(prefix))
    })
}

/// Returns the machine's index of each visible GPU, if all of them can be told.
fn indices(names: &[String], devices: &[Device], inherited: &Inherited) -> Option<Vec<u32>> {
    // A job that is confined to some devices sees them numbered from 0. Slurm also gives the
    // node's own numbers.
    let slurm_numbers = SLURM_NUMBERS
        .into_iter()
        .find_map(|name| inherited.list(name))
        .filter(|numbers| numbers.len() == names.len());
    let mut indices = Vec::new();
    for (position, name) in names.iter().enumerate() {
        if let Some(device) = find_by_uuid(devices, name) {
            indices.push(device.gpu.index);
        } else if let Some(numbers) = &slurm_numbers {
            // Slurm's numbers follow the device files at some sites and the driver at others, so
            // they are of no use if those two orders differ.
            if !devices.is_sorted_by_key(|device| device.minor) {
                return None;
            }
            indices.push(numbers[position].parse().ok()?);
        } else {
            indices.push(name.parse().ok()?);
        }
    }
    let distinct: BTreeSet<_> = indices.iter().collect();
    if distinct.len() == indices.len() {
        Some(indices)
    } else {
        None
    }
}

/// Tells whether a name is a number that none of the devices has.
fn is_past_the_end(name: &str, devices: &[Device]) -> bool {
    name.parse()
        .is_ok_and(|index: usize| index >= devices.len())
}

impl Devices {
    /// Narrows a machine's GPUs to those that the inherited variables leave visible, or else to
    /// those in `allocated`, if there are any.
    ///
    /// `cpus` are all the machine's CPUs. `is_batch_job` says that a scheduler has set the
    /// variables.
    pub fn visible(
        devices: &[Device],
        cpus: &IdSet,
        inherited: &Inherited,
        allocated: &[u32],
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
            split_into_tiles(devices)
        } else {
            devices.to_vec()
        };

        let listed = inherited.visible(vendor);
        let kept = inherited.of_other_vendors(vendor, listed.as_ref());
        // Schedulers number NVIDIA's cards by the bus, and CUDA puts the fastest first.
        let is_schedulers_list =
            is_batch_job && vendor == GpuVendor::Nvidia && !inherited.0.contains_key(CUDA_ORDER);
        let by_bus_order = listed.is_none() || is_schedulers_list;

        let mut names = match listed {
            Some(names) => names,
            None if allocated.is_empty() => devices
                .iter()
                .map(|device| device.gpu.index.to_string())
                .collect(),
            None => allocated.iter().map(u32::to_string).collect(),
        };
        if found == GpuVendor::Nvidia
            && let Some(end) = names
                .iter()
                .position(|name| is_past_the_end(name, &devices))
        {
            names.truncate(end);
        }
        // A GPU that cannot be identified counts as near every CPU.
        let unidentified = |index| Gpu {
            index,
            near: cpus.clone(),
            vendor,
        };
        let mut gpus = Vec::new();
        if let Some(indices) = indices(&names, &devices, inherited) {
            for index in indices {
                match devices.iter().find(|device| device.gpu.index == index) {
                    Some(device) => gpus.push(device.gpu.clone()),
                    None => gpus.push(unidentified(index)),
                }
            }
        } else {
            gpus.extend((0..names.len() as u32).map(unidentified));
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

    /// Lists the variables to unset for a rank, because they would narrow its list a second time.
    pub fn to_unset(&self) -> impl Iterator<Item = &'static str> {
        VISIBILITY_VARIABLES
            .into_iter()
            .filter(|name| !self.kept.iter().any(|kept| kept == name))
    }

    /// Returns the variables that show a rank exactly these GPUs, in this order.
    pub fn variables(&self, indices: &[u32]) -> Vec<(&'static str, String)> {
        let mut names = Vec::new();
        for index in indices {
            if let Some((_, name)) = self.names.iter().find(|(known, _)| known == index) {
                names.push(name.as_str());
            }
        }
        let list = names.join(",");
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
