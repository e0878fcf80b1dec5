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
    let hardware = machine::hardware(false)?;
    let allowed = machine::inherited_cpus()?;
    let cpus = hardware.topology.cpus();
    let mut gpus = Vec::new();
    if with_gpus {
        let variables = machine::gpu_variables();
        let found = machine::gpus(&cpus, &variables);
        (gpus, _) = Devices::visible(&found, &cpus, &variables, &[], false);
    }
    let mut node_type = NodeType::new(hardware.topology.with_gpus(gpus), hardware.memory);
    let withheld = cpus.difference(&allowed);
    if !withheld.is_empty() {
        node_type = node_type.reserving(withheld);
    }
    let hosts = [machine::hostname()].into_iter().collect();
    Ok(NodeGroup::new(hosts, node_type))
}

/// Adds the hosts' facts to a cluster that was discovered. Discovery leaves them out, since few jobs need them.
pub fn with_facts(cluster: model::Cluster) -> model::Cluster {
    if !cluster.is_discovered {
        return cluster;
    }
    let Some(name) = cluster.scheduler else {
        return cluster;
    };
    let found: HashMap<String, Facts> = match backends::named(name) {
        Some(scheduler) => scheduler.facts(&System).into_iter().collect(),
        None => HashMap::from([(machine::hostname(), facts::measured())]),
    };
    let groups = cluster
        .nodes()
        .iter()
        .flat_map(|group| split_by_facts(group, &found));
    cluster.with_nodes(groups)
}

/// Splits a group into those whose hosts have the same facts. The group's own facts win over those that were found.
fn split_by_facts(nodes: &NodeGroup, found: &HashMap<String, Facts>) -> Vec<NodeGroup> {
    let mut groups: Vec<NodeGroup> = Vec::new();
    for host in nodes.hosts.iter() {
        let host_facts = found.get(&host).cloned().unwrap_or_default();
        let facts = nodes.facts.clone().or(host_facts);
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
}

/// Reads a cluster's keys. Topology files are looked for in `directory`.
pub fn from_table(
    table: &Table,
    directory: &Path,
    mut diagnostics: Diagnostics,
) -> Result<model::Cluster> {
    let mut load = |path: &str| hwloc::read(&files::read_source(&directory.join(path))?);
    model::Cluster::read(table, &mut load, &mut diagnostics).ok_or_else(|| diagnostics.into())
}
