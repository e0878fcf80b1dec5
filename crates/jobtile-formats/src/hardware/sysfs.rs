//! Reads a machine's hardware from Linux's `/sys` and `/proc`.

use std::collections::HashSet;

use jobtile_core::cluster::Hardware;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Core, Topology};
use jobtile_core::units::Bytes;

pub use super::files::Files;
use super::files::{numbered, set};
use super::gpu;

const CPUS: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";

/// Returns the first CPU of the set that holds `cpu`, which serves as that set's label. Sets are
/// remembered in `known`, so that each is read once and not for every CPU.
fn label(known: &mut Vec<IdSet>, cpu: u32, read: impl FnOnce() -> Option<IdSet>) -> Option<u32> {
    if !known.iter().any(|set| set.contains(cpu)) {
        known.push(read().filter(|set| set.contains(cpu))?);
    }
    known.iter().find(|set| set.contains(cpu))?.first()
}

/// Returns the CPUs that share an L3 cache with `cpu`.
fn l3_of(files: &dyn Files, cpu: u32) -> Option<IdSet> {
    for index in [3, 2, 4] {
        let cache = format!("{CPUS}/cpu{cpu}/cache/index{index}");
        if let Some(level) = files.read(&format!("{cache}/level"))
            && level.trim() == "3"
        {
            return set(
                files,
                &format!("{cache}/shared_cpu_list"),
                &format!("{cache}/shared_cpu_map"),
            );
        }
    }
    None
}

/// Reads a set in a CPU's `topology` directory, which the kernel may give either of two names.
fn siblings(files: &dyn Files, cpu: u32, names: [&str; 2]) -> Option<IdSet> {
    names.into_iter().find_map(|name| {
        let mask = format!("{CPUS}/cpu{cpu}/topology/{name}");
        set(files, &format!("{mask}_list"), &mask)
    })
}

/// Returns the id and the CPUs of each NUMA domain.
fn numa_domains(files: &dyn Files) -> Vec<(u32, IdSet)> {
    let mut domains = Vec::new();
    for id in numbered(files, NODES, "node").iter() {
        let list = format!("{NODES}/node{id}/cpulist");
        let mask = format!("{NODES}/node{id}/cpumap");
        domains.push((id, set(files, &list, &mask).unwrap_or_default()));
    }
    domains
}

fn cores(files: &dyn Files, usable: &IdSet, domains: &[(u32, IdSet)]) -> Vec<Core> {
    let mut cores = Vec::new();
    let mut sockets = Vec::new();
    let mut caches = Vec::new();
    let mut done = HashSet::new();
    for cpu in usable.iter() {
        if done.contains(&cpu) {
            continue;
        }
        let threads = siblings(files, cpu, ["thread_siblings", "core_cpus"]).unwrap_or_default();
        let cpus: IdSet = threads
            .intersection(usable)
            .iter()
            .filter(|cpu| !done.contains(cpu))
            .chain([cpu])
            .collect();
        // Package ids are mere labels and may all be -1, so the package's CPUs stand for it.
        let socket = label(&mut sockets, cpu, || {
            siblings(files, cpu, ["core_siblings", "package_cpus"])
        })
        .unwrap_or(0);
        let l3 = label(&mut caches, cpu, || l3_of(files, cpu)).unwrap_or(socket);
        let numa = domains
            .iter()
            .find(|(_, cpus)| cpus.contains(cpu))
            .map(|(id, _)| *id);
        done.extend(cpus.iter());
        cores.push(Core {
            cpus,
            socket,
            l3,
            numa,
        });
    }
    cores
}

/// Reads the part of the machine that the CPUs in `allowed` make up. The search for GPUs is the
/// slow part, and so is optional.
pub fn read(files: &dyn Files, allowed: &IdSet, with_gpus: bool) -> Result<Hardware, Diagnostic> {
    let online = files
        .read(&format!("{CPUS}/online"))
        .and_then(|text| text.parse::<IdSet>().ok());
    let usable = match online {
        Some(online) => online.intersection(allowed),
        None => allowed.clone(),
    };
    let domains = numa_domains(files);
    let cores = cores(files, &usable, &domains);
    if cores.is_empty() {
        let error = Diagnostic::error(format!(
            "none of the CPUs {allowed} that this process may use is online in {CPUS}"
        ));
        return Err(error.hint("describe the machine in a cluster file"));
    }
    let devices = if with_gpus {
        gpu::find(files, &usable, None)
    } else {
        Vec::new()
    };
    let gpus = devices.into_iter().map(|device| device.gpu).collect();
    Ok(Hardware {
        topology: Topology::new(cores, gpus, domains.len() as u32),
        memory: memory(files),
    })
}

fn memory(files: &dyn Files) -> Option<Bytes> {
    let text = files.read("/proc/meminfo")?;
    let kibibytes = text
        .lines()
        .find_map(|line| line.strip_prefix("MemTotal:"))?
        .split_whitespace()
        .next()?;
    Some(Bytes(kibibytes.parse::<u64>().ok()?.checked_mul(1024)?))
}
