//! A machine's hardware from Linux's `/sys` and `/proc`.

use jobtile_core::cluster::Hardware;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Core, Topology};
use jobtile_core::units::Bytes;

const CPUS: &str = "/sys/devices/system/cpu";
const NODES: &str = "/sys/devices/system/node";

/// The files of a machine, which may be a recorded one.
pub trait Files {
    fn read(&self, path: &str) -> Option<String>;
    /// The names in a folder.
    fn list(&self, path: &str) -> Vec<String>;
}

/// A set from a file that lists it, or else from one that has it as a mask, as old kernels do.
pub(crate) fn set(files: &dyn Files, list: &str, mask: &str) -> Option<IdSet> {
    files
        .read(list)
        .and_then(|text| text.parse().ok())
        .or_else(|| IdSet::from_mask(&files.read(mask)?))
}

pub(crate) fn numbered(files: &dyn Files, folder: &str, prefix: &str) -> IdSet {
    files
        .list(folder)
        .iter()
        .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
        .collect()
}

/// The first CPU of the set that holds `cpu`. Sets are remembered, so that each is read once and not for every CPU.
fn label(known: &mut Vec<IdSet>, cpu: u32, read: impl FnOnce() -> Option<IdSet>) -> Option<u32> {
    if !known.iter().any(|set| set.contains(cpu)) {
        known.push(read().filter(|set| set.contains(cpu))?);
    }
    known.iter().find(|set| set.contains(cpu))?.first()
}

fn l3_of(files: &dyn Files, cpu: u32) -> Option<IdSet> {
    let caches = [3, 2, 4].map(|index| format!("{CPUS}/cpu{cpu}/cache/index{index}"));
    let cache = caches.iter().find(|cache| {
        files
            .read(&format!("{cache}/level"))
            .is_some_and(|level| level.trim() == "3")
    })?;
    set(
        files,
        &format!("{cache}/shared_cpu_list"),
        &format!("{cache}/shared_cpu_map"),
    )
}

/// The part of the machine that the CPUs in `allowed` make up. The search for GPUs is the slow part, and is optional.
pub fn read(files: &dyn Files, allowed: &IdSet, with_gpus: bool) -> Result<Hardware, Diagnostic> {
    let online = files
        .read(&format!("{CPUS}/online"))
        .and_then(|text| text.parse::<IdSet>().ok());
    let usable = online.map_or_else(|| allowed.clone(), |online| online.intersection(allowed));
    let domain = |id: u32| {
        (
            id,
            set(
                files,
                &format!("{NODES}/node{id}/cpulist"),
                &format!("{NODES}/node{id}/cpumap"),
            ),
        )
    };
    let domains: Vec<(u32, Option<IdSet>)> =
        numbered(files, NODES, "node").iter().map(domain).collect();

    let (mut cores, mut sockets, mut caches) = (Vec::<Core>::new(), Vec::new(), Vec::new());
    let mut done = std::collections::HashSet::new();
    for cpu in usable.iter() {
        if done.contains(&cpu) {
            continue;
        }
        let siblings = |name: &str| {
            set(
                files,
                &format!("{CPUS}/cpu{cpu}/topology/{name}_list"),
                &format!("{CPUS}/cpu{cpu}/topology/{name}"),
            )
        };
        let threads = siblings("thread_siblings")
            .or_else(|| siblings("core_cpus"))
            .unwrap_or_default();
        let cpus: IdSet = threads
            .intersection(&usable)
            .iter()
            .filter(|cpu| !done.contains(cpu))
            .chain([cpu])
            .collect();
        // Package ids are mere labels and may all be -1, so the package's CPUs stand for it.
        let socket = label(&mut sockets, cpu, || {
            siblings("core_siblings").or_else(|| siblings("package_cpus"))
        })
        .unwrap_or(0);
        let l3 = label(&mut caches, cpu, || l3_of(files, cpu)).unwrap_or(socket);
        let numa = domains
            .iter()
            .find(|(_, cpus)| cpus.as_ref().is_some_and(|cpus| cpus.contains(cpu)))
            .map(|(id, _)| *id);
        done.extend(cpus.iter());
        cores.push(Core {
            cpus,
            socket,
            l3,
            numa,
        });
    }
    if cores.is_empty() {
        let error = Diagnostic::error(format!(
            "none of the CPUs {allowed} that this process may use is online in {CPUS}"
        ));
        return Err(error.hint("describe the machine in a cluster file"));
    }
    let devices = if with_gpus {
        crate::gpu::find(files, &usable, None)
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
