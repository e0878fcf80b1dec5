//! This machine: its name, its hardware, and the GPUs that this process may use.

use std::fs;
use std::path::Path;

use jobtile_core::cluster::Hardware;
use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Gpu, GpuVendor};
use jobtile_formats::hardware::gpu::{self, Device, Inherited};
use jobtile_formats::hardware::sysfs::{self, Files};
use jobtile_schedulers::command::World;

use super::kernel;
use super::world::System;
use crate::error::{Context, Error, Result};

struct RealFiles;

impl Files for RealFiles {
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

/// This machine's name, or `localhost` if the name is empty or holds characters that a host's name cannot.
pub fn hostname() -> String {
    let name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let is_legal = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if is_legal { name } else { "localhost".into() }
}

/// The CPUs that this process may run on.
pub fn inherited_cpus() -> Result<IdSet> {
    kernel::affinity().context(|| "read this process's CPU mask".into())
}

/// The hardware of the whole machine, whatever this process may use of it.
pub fn hardware(with_gpus: bool) -> Result<Hardware> {
    let online = RealFiles
        .read("/sys/devices/system/cpu/online")
        .and_then(|text| text.parse().ok());
    let cpus = match online {
        Some(cpus) => cpus,
        None => inherited_cpus()?,
    };
    let mut hardware = sysfs::read(&RealFiles, &cpus, false).map_err(Error::system)?;
    if with_gpus {
        let devices = gpus(&hardware.topology.cpus(), &gpu_variables());
        hardware.topology = hardware
            .topology
            .with_gpus(devices.into_iter().map(|device| device.gpu).collect());
    }
    Ok(hardware)
}

/// The variables of this process that say which GPUs it may use.
pub fn gpu_variables() -> Inherited {
    Inherited::read(|name| std::env::var(name).ok())
}

/// Finds this machine's GPUs. `cpus` are all of the machine's CPUs.
pub fn gpus(cpus: &IdSet, inherited: &Inherited) -> Vec<Device> {
    let mut devices = gpu::find(&RealFiles, cpus, inherited.maker());
    // Under WSL 2 all cards hide behind this one device, and only NVIDIA's own tool can count them.
    if devices.is_empty()
        && Path::new("/dev/dxg").exists()
        && let Ok(reply) = System.ask(&["nvidia-smi", "--list-gpus"])
    {
        let cards = reply.stdout.lines().filter(|line| line.starts_with("GPU "));
        for index in 0..cards.count() as u32 {
            let gpu = Gpu {
                index,
                near: cpus.clone(),
                vendor: GpuVendor::Nvidia,
            };
            devices.push(gpu.into());
        }
    }
    devices
}

/// Whether two names stand for one host. One of them may have a domain that the other lacks.
pub fn is_same_host(a: &str, b: &str) -> bool {
    a == b || a.split('.').next() == Some(b) || b.split('.').next() == Some(a)
}

/// Whether a name stands for this machine, as the kernel or as Slurm calls it.
pub fn is_this_host(host: &str) -> bool {
    is_same_host(&hostname(), host)
        || std::env::var("SLURMD_NODENAME").is_ok_and(|node_name| is_same_host(&node_name, host))
}
