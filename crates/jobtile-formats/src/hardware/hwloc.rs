//! Reads a node's hardware from the XML that hwloc writes, in versions 1 to 3.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jobtile_core::cluster::Hardware;
use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::idset::{IdSet, MAX_ID};
use jobtile_core::topology::{Core, Gpu, MAX_GPUS, MAX_HWTHREADS, Topology};
use jobtile_core::units::Bytes;
use roxmltree::Node;

use super::gpu::{PciDevice, for_computing};
use crate::syntax::xml;

fn is_object(node: Node<'_, '_>, kind: &str) -> bool {
    node.has_tag_name("object") && node.attribute("type") == Some(kind)
}

fn is_socket(node: Node<'_, '_>) -> bool {
    is_object(node, "Package") || is_object(node, "Socket")
}

fn is_l3_cache(node: Node<'_, '_>) -> bool {
    is_object(node, "L3Cache") || (is_object(node, "Cache") && node.attribute("depth") == Some("3"))
}

fn is_core(node: Node<'_, '_>) -> bool {
    is_object(node, "Core")
}

/// Returns a number that identifies the nearest wanted object around `node`.
fn ancestor_id(node: Node<'_, '_>, is_wanted: fn(Node<'_, '_>) -> bool) -> Option<u32> {
    let ancestor = node.ancestors().find(|ancestor| is_wanted(*ancestor))?;
    Some(ancestor.id().get())
}

/// A set that the file does not give allows everything.
fn allows(set: &Option<IdSet>, id: u32) -> bool {
    set.as_ref().is_none_or(|set| set.contains(id))
}

/// Reads the usable cores, the GPUs and the memory of the machine that the file describes.
pub fn read(source: &Arc<Source>) -> Result<Hardware, Diagnostic> {
    let document = xml::parse(source)?;
    let reader = Reader::new(source, document.root_element())?;
    let machine = reader.machine;
    let allowed_cpus = reader.set(machine, "allowed_cpuset")?;
    let online_cpus = reader.set(machine, "online_cpuset")?;
    let domains = reader.numa_domains()?;
    let cores = reader.cores(&domains, &allowed_cpus, &online_cpus)?;
    let gpus = reader.gpus()?;
    let mut bytes = 0u64;
    for domain in &domains {
        bytes = bytes.saturating_add(domain.memory);
    }
    let bytes = bytes.max(local_memory(machine));
    Ok(Hardware {
        topology: Topology::new(cores, gpus, domains.len() as u32),
        memory: if bytes > 0 { Some(Bytes(bytes)) } else { None },
    })
}

struct NumaDomain {
    id: u32,
    cpus: IdSet,
    memory: u64,
}

struct Reader<'a, 'input> {
    source: &'a Arc<Source>,
    machine: Node<'a, 'input>,
}

fn error(source: &Arc<Source>, node: Node<'_, '_>, message: impl Into<String>) -> Diagnostic {
    Diagnostic::error(message)
        .at([xml::span(source, node)])
        .hint("write the file with `lstopo node.xml` on the node")
}

impl<'a, 'input> Reader<'a, 'input> {
    fn new(source: &'a Arc<Source>, root: Node<'a, 'input>) -> Result<Self, Diagnostic> {
        if root.has_tag_name("topology")
            && let Some(machine) = xml::elements(root).find(|node| node.has_tag_name("object"))
        {
            return Ok(Self { source, machine });
        }
        let name = root.tag_name().name();
        let message = format!("this is no hwloc topology: its root is <{name}>");
        Err(error(source, root, message))
    }

    /// Reads the mask in the attribute `name`.
    fn set(&self, node: Node<'_, '_>, name: &str) -> Result<Option<IdSet>, Diagnostic> {
        let Some(mask) = node.attribute(name) else {
            return Ok(None);
        };
        // hwloc writes a set without an end as 0xf...f.
        if mask.contains("...") {
            return Ok(None);
        }
        match IdSet::from_mask(mask) {
            Some(set) => Ok(Some(set)),
            None => Err(error(
                self.source,
                node,
                format!("`{name}` is not a set of CPUs"),
            )),
        }
    }

    fn os_index(&self, node: Node<'_, '_>) -> Result<u32, Diagnostic> {
        if let Some(text) = node.attribute("os_index")
            && let Ok(index) = text.parse::<u32>()
            && index <= MAX_ID
        {
            return Ok(index);
        }
        let message = format!("`os_index` is missing, or is not a number up to {MAX_ID}");
        Err(error(self.source, node, message))
    }

    fn numa_domains(&self) -> Result<Vec<NumaDomain>, Diagnostic> {
        let allowed = self.set(self.machine, "allowed_nodeset")?;
        let mut domains = Vec::new();
        for node in self.machine.descendants() {
            if !is_object(node, "NUMANode") {
                continue;
            }
            let id = self.os_index(node)?;
            if allows(&allowed, id) {
                domains.push(NumaDomain {
                    id,
                    cpus: self.set(node, "cpuset")?.unwrap_or_default(),
                    memory: local_memory(node),
                });
            }
        }
        // Memory without CPUs of its own carries the set of those nearby, so it must come after
        // their own domain.
        domains.sort_by_key(|domain| domain.cpus.len());
        Ok(domains)
    }

    fn cores(
        &self,
        domains: &[NumaDomain],
        allowed: &Option<IdSet>,
        online: &Option<IdSet>,
    ) -> Result<Vec<Core>, Diagnostic> {
        let mut cores: Vec<Core> = Vec::new();
        let mut positions = HashMap::new();
        let mut seen = HashSet::new();
        for unit in self.machine.descendants() {
            if !is_object(unit, "PU") {
                continue;
            }
            let cpu = self.os_index(unit)?;
            if !seen.insert(cpu) || seen.len() > MAX_HWTHREADS as usize {
                let message =
                    format!("CPU {cpu} is listed twice, or the node has more than {MAX_HWTHREADS}");
                return Err(error(self.source, unit, message));
            }
            if !allows(allowed, cpu) || !allows(online, cpu) {
                continue;
            }
            let core_id = ancestor_id(unit, is_core).unwrap_or(unit.id().get());
            let position = *positions.entry(core_id).or_insert(cores.len());
            if position == cores.len() {
                let socket = ancestor_id(unit, is_socket).unwrap_or(0);
                let domain = domains.iter().find(|domain| domain.cpus.contains(cpu));
                cores.push(Core {
                    cpus: IdSet::default(),
                    socket,
                    l3: ancestor_id(unit, is_l3_cache).unwrap_or(socket),
                    numa: domain.map(|domain| domain.id),
                });
            }
            cores[position].cpus = cores[position].cpus.iter().chain([cpu]).collect();
        }
        if cores.is_empty() {
            return Err(error(
                self.source,
                self.machine,
                "the topology has no usable CPU",
            ));
        }
        Ok(cores)
    }

    fn gpus(&self) -> Result<Vec<Gpu>, Diagnostic> {
        let mut bus = Vec::new();
        // A device is near the CPUs of the closest object around it that has any.
        let mut holders = HashMap::new();
        for node in self.machine.descendants() {
            let Some(device) = pci_device(node) else {
                continue;
            };
            let holder = node.ancestors().find(|node| node.has_attribute("cpuset"));
            holders.insert(device.address.clone(), holder.unwrap_or(self.machine));
            bus.push(device);
        }
        // Drivers number devices by bus id, not by their place in the tree.
        bus.sort_by(|a, b| a.address.cmp(&b.address));
        let Some(chosen) = for_computing(&bus, None) else {
            return Ok(Vec::new());
        };
        let mut gpus = Vec::new();
        for (device, is_given_out) in chosen.devices {
            if is_given_out {
                let near = self.set(holders[&device.address], "cpuset")?;
                gpus.push(Gpu {
                    index: gpus.len() as u32,
                    near: near.unwrap_or_default(),
                    vendor: chosen.vendor,
                });
            }
        }
        if gpus.len() > MAX_GPUS as usize {
            let message = format!("the node has more GPUs than the limit of {MAX_GPUS}");
            return Err(error(self.source, self.machine, message));
        }
        Ok(gpus)
    }
}

/// A GPU's memory may show as a NUMA domain, but no rank can allocate from it as from the node's.
fn local_memory(node: Node<'_, '_>) -> u64 {
    if node.attribute("subtype") == Some("GPUMemory") {
        return 0;
    }
    node.attribute("local_memory")
        .and_then(|bytes| bytes.parse().ok())
        .unwrap_or(0)
}

fn hex(digits: &str) -> Option<u16> {
    u16::from_str_radix(digits, 16).ok()
}

fn pci_device(node: Node<'_, '_>) -> Option<PciDevice> {
    if !is_object(node, "PCIDev") {
        return None;
    }
    // `pci_type` holds the class, the vendor and the model, as in `0302 [10de:1db1] ...`.
    let (class, ids) = node.attribute("pci_type")?.split_once(" [")?;
    Some(PciDevice {
        address: node.attribute("pci_busid").unwrap_or_default().into(),
        class: hex(class)?,
        vendor: hex(ids.get(..4)?)?,
        model: ids.get(5..9).and_then(hex).unwrap_or(0),
        driver: None,
    })
}
