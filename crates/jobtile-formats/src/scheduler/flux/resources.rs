//! Flux's resource sets, which describe both a cluster and a job's part of it.

use std::collections::BTreeMap;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use serde::Deserialize;

use crate::command::{CommandLine, World};
use crate::scheduler::by_host::{Reported, add_hosts};
use crate::scheduler::{HostGrant, task_numbers};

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

/// Its `rank` numbers nodes.
#[derive(Deserialize)]
struct Entry {
    rank: String,
    children: BTreeMap<String, String>,
}

struct Host {
    name: String,
    cores: u32,
    gpus: IdSet,
    properties: Vec<String>,
}

impl Execution {
    /// The names, in the order written, pair with the ranks in rising order.
    fn hosts(&self) -> Option<Vec<Host>> {
        let mut ranks = BTreeMap::new();
        for entry in &self.entries {
            let ids = |name: &str| {
                entry
                    .children
                    .get(name)
                    .map_or(Some(IdSet::default()), |ids| ids.parse().ok())
            };
            let held = (ids("core")?.len() as u32, ids("gpu")?);
            ranks.extend(
                task_numbers(&entry.rank)?
                    .into_iter()
                    .map(|rank| (rank, (held.clone(), Vec::new()))),
            );
        }
        for (property, holders) in &self.properties {
            for rank in task_numbers(holders)? {
                ranks
                    .entry(rank)
                    .and_modify(|(_, properties)| properties.push(property.clone()));
            }
        }
        let names: HostList = if ranks.is_empty() {
            HostList::default()
        } else {
            self.nodelist.join(",").parse().ok()?
        };
        let count = ranks.len() as u64;
        let host = |(name, ((cores, gpus), properties))| Host {
            name,
            cores,
            gpus,
            properties,
        };
        (names.len() == count).then(|| names.iter().zip(ranks.into_values()).map(host).collect())
    }
}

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

pub fn cluster(world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
    let flux = super::flux(world);
    let all = hosts(flux.clone(), "all", world)?;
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
    let reported = all.into_iter().map(
        |Host {
             name,
             cores,
             gpus,
             properties,
         }| Reported {
            is_down: down.contains(&name),
            is_busy: used.contains_key(&name),
            free_cpus: used.get(&name).map(|used| cores.saturating_sub(*used)),
            name,
            cpus: cores,
            gpus: gpus.len() as u32,
            features: properties,
            ..Reported::default()
        },
    );
    let mut cluster = Cluster::new("flux", Some(SchedulerName::Flux));
    let has_nodes = add_hosts(&mut cluster, reported.collect(), diagnostics);
    has_nodes
        .then_some(cluster)
        .ok_or_else(|| Diagnostic::error("`flux resource R` lists no node that has a core"))
}

pub fn granted(world: &dyn World) -> Result<Vec<HostGrant>, Diagnostic> {
    let grant = |host: Host| HostGrant {
        host: host.name,
        slots: host.cores,
        gpus: host.gpus.iter().collect(),
        ..HostGrant::default()
    };
    Ok(hosts(CommandLine::new(["flux"]), "all", world)?
        .into_iter()
        .map(grant)
        .collect())
}
