//! Clusters as a node needs them: this machine, a stored description, and the facts of the hosts.

use std::collections::HashMap;
use std::path::Path;

use jobtile_core::cluster::{self as model, Facts, NodeGroup, NodeType};
use jobtile_core::diagnostic::Diagnostics;
use jobtile_core::value::Table;
use jobtile_formats::hardware::gpu::Devices;
use jobtile_formats::hardware::hwloc;
use jobtile_schedulers::backends;

use crate::error::Result;
use crate::os::world::System;
use crate::os::{facts, files, machine};

/// The part of this machine that this process may use.
pub fn this_machine(with_gpus: bool) -> Result<NodeGroup> {
    let (hardware, allowed) = (machine::hardware(false)?, machine::inherited_cpus()?);
    let mut gpus = Vec::new();
    if with_gpus {
        let (cpus, inherited) = (hardware.topology.cpus(), machine::gpu_variables());
        (gpus, _) = Devices::visible(
            &machine::gpus(&cpus, &inherited),
            &cpus,
            &inherited,
            &[],
            false,
        );
    }
    let (withheld, topology) = (
        hardware.topology.cpus().difference(&allowed),
        hardware.topology.with_gpus(gpus),
    );
    let kind = NodeType::new(topology, hardware.memory);
    Ok(NodeGroup::new(
        [machine::hostname()].into_iter().collect(),
        if withheld.is_empty() {
            kind
        } else {
            kind.reserving(withheld)
        },
    ))
}

/// With the facts that discovery leaves out, since few jobs need them.
pub fn with_facts(cluster: model::Cluster) -> model::Cluster {
    let Some(name) = cluster.scheduler.filter(|_| cluster.is_discovered) else {
        return cluster;
    };
    let here = || vec![(machine::hostname(), facts::measured())];
    let found: HashMap<String, Facts> = backends::named(name)
        .map_or_else(here, |scheduler| scheduler.facts(&System))
        .into_iter()
        .collect();
    let each = cluster.nodes().iter().flat_map(|nodes| {
        let mut groups: Vec<NodeGroup> = Vec::new();
        for host in nodes.hosts.iter() {
            let facts = nodes
                .facts
                .clone()
                .or(found.get(&host).cloned().unwrap_or_default());
            match groups.iter_mut().find(|group| group.facts == facts) {
                Some(group) => group.hosts.push(&host),
                None => groups.push(NodeGroup {
                    hosts: [host].into_iter().collect(),
                    facts,
                    ..nodes.clone()
                }),
            }
        }
        groups
    });
    cluster.with_nodes(each)
}

/// Reads a cluster's keys. Topology files are looked for in `folder`.
pub fn from_table(
    table: &Table,
    folder: &Path,
    mut diagnostics: Diagnostics,
) -> Result<model::Cluster> {
    let mut load = |path: &str| hwloc::read(&files::read_source(&folder.join(path))?);
    model::Cluster::read(table, &mut load, &mut diagnostics).ok_or_else(|| diagnostics.into())
}
