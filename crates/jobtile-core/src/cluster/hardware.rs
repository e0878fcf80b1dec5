//! Reads a node's hardware from a cluster file: from counts, from an hwloc file, or core by core.

use crate::diagnostic::Diagnostic;
use crate::fields::{Fields, choice, filled_text, list_of, number, parsed};
use crate::idset::{IdSet, MAX_ID};
use crate::topology::{Core, Counts, Gpu, GpuVendor, MAX_GPUS, MAX_HWTHREADS, Topology};
use crate::units::Bytes;
use crate::value::Value;

/// The keys that describe a node by counts, in place of `topology`.
pub(super) const COUNT_KEYS: [&str; 4] = [
    "sockets",
    "cores_per_socket",
    "threads_per_core",
    "numa_domains",
];

const GPU_VENDORS: [(&str, GpuVendor); 4] = [
    ("unknown", GpuVendor::Unknown),
    ("nvidia", GpuVendor::Nvidia),
    ("amd", GpuVendor::Amd),
    ("intel", GpuVendor::Intel),
];

/// What a description of one machine holds.
#[derive(Clone, Debug)]
pub struct Hardware {
    /// The machine's cores and GPUs.
    pub topology: Topology,
    /// The machine's physical memory, if the description gives it.
    pub memory: Option<Bytes>,
}

/// A function that reads the hwloc file at a path.
pub(super) type Load<'a> = &'a mut dyn FnMut(&str) -> Result<Hardware, Diagnostic>;

/// Reads the hardware that a `[[nodes]]` table describes.
pub(super) fn read_hardware(fields: &mut Fields<'_>, load: Load<'_>) -> Option<Hardware> {
    if fields.table.has("topology") {
        from_topology(fields, load)
    } else {
        from_counts(fields)
    }
}

fn from_counts(fields: &mut Fields<'_>) -> Option<Hardware> {
    let sockets = fields.require("sockets", number(1, 64));
    let cores_per_socket = fields.require("cores_per_socket", number(1, MAX_HWTHREADS));
    let threads_per_core = fields.get("threads_per_core", number(1, 64)).unwrap_or(1);
    let numa_domains = fields.get("numa_domains", number(1, 1024));
    let mut counts = Counts::new(sockets?, cores_per_socket?, threads_per_core);
    counts.numa_domains = numa_domains.unwrap_or(counts.sockets);

    let hwthreads = counts.hwthreads();
    if hwthreads > MAX_HWTHREADS.into() {
        let message =
            format!("a node of {hwthreads} hwthreads is above the limit of {MAX_HWTHREADS}");
        let error = Diagnostic::error(message).hint("give the counts of one node");
        fields.report(&["sockets", "cores_per_socket", "threads_per_core"], error);
        return None;
    }
    let domains = counts.numa_domains;
    let cores = counts.sockets * counts.cores_per_socket;
    let fits_sockets =
        domains.is_multiple_of(counts.sockets) || counts.sockets.is_multiple_of(domains);
    if !fits_sockets || !cores.is_multiple_of(domains) {
        let message =
            format!("the sockets and cores do not divide evenly into {domains} NUMA domains");
        let error = Diagnostic::error(message).hint("describe an irregular node with `topology`");
        fields.report(&["numa_domains"], error);
        return None;
    }
    Some(Hardware {
        topology: counts.topology(),
        memory: None,
    })
}

/// Reads `topology`, which is a table or the path of an hwloc file.
fn from_topology(fields: &mut Fields<'_>, load: Load<'_>) -> Option<Hardware> {
    for key in COUNT_KEYS {
        if fields.table.has(key) {
            let message = format!("`{key}` stands beside `topology`, which gives the same fact");
            let error = Diagnostic::error(message).hint(format!("remove `{key}`"));
            fields.report(&[key, "topology"], error);
        }
    }
    if let Some(Value::Table(_)) = fields.table.value("topology") {
        let topology = fields.within("topology", read_topology).flatten()?;
        return Some(Hardware {
            topology,
            memory: None,
        });
    }
    let path = fields.get("topology", filled_text)?;
    match load(&path) {
        Ok(hardware) => Some(hardware),
        Err(error) => {
            fields.report(&["topology"], error);
            None
        }
    }
}

/// Reads what [`super::topology_table`] writes.
pub fn read_topology(fields: &mut Fields<'_>) -> Option<Topology> {
    fields.allow_only(&["numa_domains", "groups", "gpus"], "a topology");
    let groups = fields.each("groups", read_core_group);
    let cores: Vec<Core> = groups.into_iter().flatten().collect();
    let mut gpus = fields.each("gpus", read_gpu);
    for (index, gpu) in (0..).zip(&mut gpus) {
        gpu.index = index;
    }

    let used_domains: IdSet = cores.iter().filter_map(|core| core.numa).collect();
    let used_domains = used_domains.len() as u32;
    let numa_domains = fields
        .get("numa_domains", number(used_domains.max(1), MAX_ID))
        .unwrap_or(used_domains);

    if !has_valid_cpus(&cores) || gpus.len() > MAX_GPUS as usize {
        let message = format!(
            "a topology lists 1 to {MAX_HWTHREADS} CPUs, each once, and at most {MAX_GPUS} GPUs"
        );
        let error = Diagnostic::error(message).hint("`jobtile cluster --format toml` writes one");
        fields.report(&["groups"], error);
        return None;
    }
    Some(Topology::new(cores, gpus, numa_domains))
}

/// Reads cores that share a socket, a NUMA domain and an L3 cache.
fn read_core_group(fields: &mut Fields<'_>) -> Option<Vec<Core>> {
    fields.allow_only(&["socket", "numa", "l3", "cores"], "a group of cores");
    let socket = fields.require("socket", number(0, 63));
    let numa = fields.get("numa", number(0, MAX_ID));
    let l3 = fields.require("l3", number(0, MAX_ID));
    let cpus_of_cores = fields.require("cores", list_of(parsed::<IdSet>))?;
    let socket = socket?;
    let l3 = l3?;
    let mut cores = Vec::new();
    for cpus in cpus_of_cores {
        cores.push(Core {
            cpus,
            socket,
            l3,
            numa,
        });
    }
    Some(cores)
}

/// Reads a GPU. Its index is left for the caller to set.
fn read_gpu(fields: &mut Fields<'_>) -> Option<Gpu> {
    fields.allow_only(&["near", "vendor"], "a GPU");
    let vendor = fields
        .get("vendor", choice(&GPU_VENDORS))
        .unwrap_or_default();
    let near = fields.require("near", parsed)?;
    Some(Gpu {
        index: 0,
        near,
        vendor,
    })
}

/// Whether the cores have from 1 to [`MAX_HWTHREADS`] CPUs, none of them twice.
fn has_valid_cpus(cores: &[Core]) -> bool {
    let listed: usize = cores.iter().map(|core| core.cpus.len()).sum();
    if listed == 0 || listed > MAX_HWTHREADS as usize {
        return false;
    }
    let distinct: IdSet = cores.iter().flat_map(|core| core.cpus.iter()).collect();
    distinct.len() == listed
}
