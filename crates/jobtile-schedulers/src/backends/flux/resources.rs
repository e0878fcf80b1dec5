//! Reads Flux's resource sets, which describe both a cluster and a job's part of it.

use std::collections::{BTreeMap, HashSet};

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use serde::Deserialize;

use super::queues::Queues;
use crate::command::{CommandLine, World};
use crate::directives::values::task_numbers;
use crate::request::slots::{Reported, add_hosts};
use crate::submission::HostSlots;

#[derive(Deserialize)]
struct ResourceSet {
    execution: Execution,
}

#[derive(Deserialize)]
struct Execution {
    #[serde(rename = "R_lite", default)]
    entries: Vec<Entry>,
    #[serde(default)]
    nodelist: Vec<String>,
    #[serde(default)]
    properties: BTreeMap<String, String>,
}

/// The cores and GPUs that each of some nodes has. A rank here is the number of a node.
#[derive(Deserialize)]
struct Entry {
    rank: String,
    children: BTreeMap<String, String>,
}

impl Entry {
    /// Returns the ids of one type of resource, or `None` if they cannot be read.
    fn ids(&self, resource: &str) -> Option<IdSet> {
        match self.children.get(resource) {
            Some(ids) => ids.parse().ok(),
            None => Some(IdSet::default()),
        }
    }
}

#[derive(Clone)]
struct Host {
    name: String,
    cores: u32,
    gpus: IdSet,
    properties: Vec<String>,
}

impl Execution {
    /// Returns the hosts in the order of their ranks, or `None` if the set is malformed. Of several brokers on one host,
    /// only the first counts.
    fn hosts(&self) -> Option<Vec<Host>> {
        let mut by_rank = BTreeMap::new();
        for entry in &self.entries {
            let unnamed = Host {
                name: String::new(),
                cores: entry.ids("core")?.len() as u32,
                gpus: entry.ids("gpu")?,
                properties: Vec::new(),
            };
            for rank in task_numbers(&entry.rank)? {
                by_rank.insert(rank, unnamed.clone());
            }
        }
        for (property, ranks) in &self.properties {
            for rank in task_numbers(ranks)? {
                if let Some(host) = by_rank.get_mut(&rank) {
                    host.properties.push(property.clone());
                }
            }
        }
        if by_rank.is_empty() {
            return Some(Vec::new());
        }
        // The names, in the order written, pair with the ranks in rising order.
        let names: HostList = self.nodelist.join(",").parse().ok()?;
        if names.len() != by_rank.len() as u64 {
            return None;
        }
        let mut hosts = Vec::new();
        let mut seen = HashSet::new();
        for (name, host) in names.iter().zip(by_rank.into_values()) {
            if seen.insert(name.clone()) {
                hosts.push(Host { name, ..host });
            }
        }
        Some(hosts)
    }
}

/// Asks an instance for those of its hosts that are in some states.
fn hosts(flux: CommandLine, states: &str, world: &dyn World) -> Result<Vec<Host>, Diagnostic> {
    let reply = world
        .run(&flux.args(["resource", "R", "-s", states]))?
        .success()?;
    let set: ResourceSet = serde_json::from_str(&reply.stdout)
        .map_err(|error| reply.unreadable(&error.to_string()))?;
    set.execution
        .hosts()
        .ok_or_else(|| reply.unreadable("its ranks and its hosts do not pair up"))
}

/// Describes the instance that queues jobs, with its present load.
pub fn cluster(world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
    let flux = super::flux(world);
    let all_hosts = hosts(flux.clone(), "all", world)?;
    let queues = Queues::ask(flux.clone(), world)?;
    // An empty set has been printed in several ways.
    let down: HostList = hosts(flux.clone(), "down", world)
        .unwrap_or_default()
        .into_iter()
        .map(|host| host.name)
        .collect();
    let allocated = hosts(flux, "allocated", world).unwrap_or_default();
    let used: BTreeMap<String, u32> = allocated
        .into_iter()
        .map(|host| (host.name, host.cores))
        .collect();
    let mut reported = Vec::new();
    for host in all_hosts {
        let served = queues.of_node(&host.properties);
        if served.is_empty() && !queues.are_unnamed() {
            continue;
        }
        let used_cores = used.get(&host.name);
        reported.push(Reported {
            is_down: down.contains(&host.name),
            is_busy: used_cores.is_some(),
            free_cpus: used_cores.map(|used| host.cores.saturating_sub(*used)),
            name: host.name,
            cpus: host.cores,
            gpus: host.gpus.len() as u32,
            features: host.properties,
            queues: served,
            ..Reported::default()
        });
    }
    let mut cluster = Cluster::new("flux", Some(SchedulerName::Flux));
    queues.describe(&mut cluster);
    if !add_hosts(&mut cluster, reported, diagnostics) {
        return Err(Diagnostic::error(
            "`flux resource R` lists no node that has a core",
        ));
    }
    Ok(cluster)
}

/// Returns the hosts of the instance that this process is in, which are its batch job's allocation.
pub fn allocated_hosts(world: &dyn World) -> Result<Vec<HostSlots>, Diagnostic> {
    let mut allocated = Vec::new();
    for host in hosts(CommandLine::new(["flux"]), "all", world)? {
        allocated.push(HostSlots {
            host: host.name,
            slots: host.cores,
            gpus: host.gpus.iter().collect(),
            ..HostSlots::default()
        });
    }
    Ok(allocated)
}
