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

pub fn inherited_cpus() -> Result<IdSet> {
    kernel::affinity().context(|| "read this process's CPU mask".into())
}

/// The whole machine, whatever this process may use of it.
pub fn hardware(with_gpus: bool) -> Result<Hardware> {
    let online = Live
        .read("/sys/devices/system/cpu/online")
        .and_then(|text| text.parse().ok());
    let mut hardware = sysfs::read(&Live, &online.map_or_else(inherited_cpus, Ok)?, false)
        .map_err(Error::system)?;
    if with_gpus {
        let devices = gpus(&hardware.topology.cpus(), &gpu_variables());
        hardware.topology = hardware
            .topology
            .with_gpus(devices.into_iter().map(|device| device.gpu).collect());
    }
    Ok(hardware)
}

pub fn gpu_variables() -> Inherited {
    Inherited::read(|name| std::env::var(name).ok())
}

/// `cpus` are the machine's.
pub fn gpus(cpus: &IdSet, inherited: &Inherited) -> Vec<Device> {
    let mut devices = gpu::find(&Live, cpus, inherited.maker());
    // Under WSL 2 all cards hide behind this one device, and only NVIDIA's own tool can count them.
    if devices.is_empty()
        && Path::new("/dev/dxg").exists()
        && let Ok(reply) = System.ask(&["nvidia-smi", "--list-gpus"])
    {
        for (index, _) in (0..).zip(reply.stdout.lines().filter(|line| line.starts_with("GPU "))) {
            devices.push(
                Gpu {
                    index,
                    near: cpus.clone(),
                    vendor: GpuVendor::Nvidia,
                }
                .into(),
            );
        }
    }
    devices
}

pub fn is_same_host(a: &str, b: &str) -> bool {
    a == b || a.split('.').next() == Some(b) || b.split('.').next() == Some(a)
}

pub fn is_this_host(host: &str) -> bool {
    is_same_host(&hostname(), host)
        || std::env::var("SLURMD_NODENAME").is_ok_and(|own| is_same_host(&own, host))
}
