//! hwloc XML, versions 1 to 3.

use std::collections::HashMap;
use std::sync::Arc;

use jobtile_core::cluster::Hardware;
use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::idset::{IdSet, MAX_ID};
use jobtile_core::topology::{Core, Gpu, MAX_GPUS, MAX_HWTHREADS, Topology};
use jobtile_core::units::Bytes;
use roxmltree::Node;

use crate::gpu::{PciDevice, for_computing};
use crate::xml;

const CURE: &str = "write the file with `lstopo node.xml` on the node";

fn is(node: &Node<'_, '_>, types: &[&str]) -> bool {
    node.has_tag_name("object")
        && node
            .attribute("type")
            .is_some_and(|own| types.contains(&own))
}

pub fn read(source: &Arc<Source>) -> Result<Hardware, Diagnostic> {
    let document = xml::parse(source)?;
    let root = document.root_element();
    let fail = |node: Node<'_, '_>, cause: String| {
        Diagnostic::error(cause)
            .at([xml::span(source, node)])
            .hint(CURE)
    };
    let machine = xml::elements(root)
        .find(|node| node.has_tag_name("object"))
        .filter(|_| root.has_tag_name("topology"));
    let machine = machine.ok_or_else(|| {
        fail(
            root,
            format!(
                "this is no hwloc topology: its root is <{}>",
                root.tag_name().name()
            ),
        )
    })?;
    let set = |node: Node<'_, '_>, name: &str| match node.attribute(name) {
        // hwloc writes a set without an end as 0xf...f.
        Some(mask) if !mask.contains("...") => IdSet::from_mask(mask)
            .map(Some)
            .ok_or_else(|| fail(node, format!("`{name}` is not a set of CPUs"))),
        _ => Ok(None),
    };
    let index = |node: Node<'_, '_>| {
        let index = node
            .attribute("os_index")
            .and_then(|index| index.parse().ok())
            .filter(|index| *index <= MAX_ID);
        index.ok_or_else(|| {
            fail(
                node,
                format!("`os_index` is missing, or is not a number up to {MAX_ID}"),
            )
        })
    };

    let (allowed, online, allowed_numa) = (
        set(machine, "allowed_cpuset")?,
        set(machine, "online_cpuset")?,
        set(machine, "allowed_nodeset")?,
    );
    let (mut domains, mut memory) = (Vec::new(), 0u64);
    for node in machine.descendants().filter(|node| is(node, &["NUMANode"])) {
        let id = index(node)?;
        if allowed_numa
            .as_ref()
            .is_none_or(|allowed| allowed.contains(id))
        {
            domains.push((id, set(node, "cpuset")?.unwrap_or_default()));
            memory = memory.saturating_add(local_memory(node));
        }
    }
    // Memory without CPUs of its own carries the set of those nearby, and comes after their own domain.
    domains.sort_by_key(|(_, cpus)| cpus.len());

    let (mut cores, mut positions, mut seen) = (
        Vec::<Core>::new(),
        HashMap::new(),
        std::collections::HashSet::new(),
    );
    for unit in machine.descendants().filter(|node| is(node, &["PU"])) {
        let cpu = index(unit)?;
        if !seen.insert(cpu) || seen.len() > MAX_HWTHREADS as usize {
            return Err(fail(
                unit,
                format!("CPU {cpu} is listed twice, or the node has more than {MAX_HWTHREADS}"),
            ));
        }
        if [&allowed, &online]
            .into_iter()
            .flatten()
            .any(|set| !set.contains(cpu))
        {
            continue;
        }
        let above = |wanted: &dyn Fn(&Node<'_, '_>) -> bool| {
            unit.ancestors()
                .find(|node| wanted(node))
                .map(|node| node.id().get())
        };
        let socket = above(&|node| is(node, &["Package", "Socket"])).unwrap_or(0);
        let l3 = above(&|node| {
            is(node, &["L3Cache"]) || is(node, &["Cache"]) && node.attribute("depth") == Some("3")
        });
        let numa = domains
            .iter()
            .find(|(_, cpus)| cpus.contains(cpu))
            .map(|(id, _)| *id);
        let position = *positions
            .entry(above(&|node| is(node, &["Core"])).unwrap_or(unit.id().get()))
            .or_insert_with(|| {
                cores.push(Core {
                    cpus: IdSet::default(),
                    socket,
                    l3: l3.unwrap_or(socket),
                    numa,
                });
                cores.len() - 1
            });
        cores[position].cpus = cores[position].cpus.iter().chain([cpu]).collect();
    }
    if cores.is_empty() {
        return Err(fail(machine, "the topology has no usable CPU".into()));
    }

    let (mut bus, mut near) = (Vec::new(), HashMap::new());
    for (node, device) in machine
        .descendants()
        .filter_map(|node| Some((node, pci_device(node)?)))
    {
        let holder = node
            .ancestors()
            .find(|node| node.has_attribute("cpuset"))
            .unwrap_or(machine);
        near.insert(device.address.clone(), holder);
        bus.push(device);
    }
    // Drivers number devices by bus id, not by their place in the tree.
    bus.sort_by(|a, b| a.address.cmp(&b.address));
    let mut gpus = Vec::new();
    if let Some(chosen) = for_computing(&bus, None) {
        for (index, (device, _)) in (0..).zip(
            chosen
                .devices
                .iter()
                .filter(|(_, is_given_out)| *is_given_out),
        ) {
            let near = set(near[&device.address], "cpuset")?.unwrap_or_default();
            gpus.push(Gpu {
                index,
                near,
                vendor: chosen.vendor,
            });
        }
    }
    if gpus.len() > MAX_GPUS as usize {
        return Err(fail(
            machine,
            format!("the node has more GPUs than the limit of {MAX_GPUS}"),
        ));
    }
    let memory = Some(Bytes(memory.max(local_memory(machine)))).filter(|memory| memory.0 > 0);
    Ok(Hardware {
        topology: Topology::new(cores, gpus, domains.len() as u32),
        memory,
    })
}

/// A GPU's memory may show as a NUMA domain, but no rank can allocate from it as from the node's.
fn local_memory(node: Node<'_, '_>) -> u64 {
    let is_gpu_memory = node.attribute("subtype") == Some("GPUMemory");
    node.attribute("local_memory")
        .filter(|_| !is_gpu_memory)
        .and_then(|bytes| bytes.parse().ok())
        .unwrap_or(0)
}

/// `pci_type` reads `0302 [10de:1db1] ...`.
fn pci_device(node: Node<'_, '_>) -> Option<PciDevice> {
    let (class, ids) = node
        .attribute("pci_type")
        .filter(|_| is(&node, &["PCIDev"]))?
        .split_once(" [")?;
    let number = |digits: Option<&str>| u16::from_str_radix(digits?, 16).ok();
    Some(PciDevice {
        address: node.attribute("pci_busid").unwrap_or_default().into(),
        class: number(Some(class))?,
        vendor: number(ids.get(..4))?,
        model: number(ids.get(5..9)).unwrap_or(0),
        driver: None,
    })
}
