//! Describes the cluster from LSF's tables of hosts and GPUs.

use std::collections::HashMap;

use jobtile_core::cluster::{Cluster, NodeGroup, NodeType, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::units::Bytes;

use super::queues::{Queues, without_domain};
use crate::command::{Reply, World};
use crate::request::slots::{Reported, add_hosts};

/// A table whose first column names a host.
struct Table<'a> {
    headings: Vec<&'a str>,
    rows: Vec<&'a str>,
}

impl<'a> Table<'a> {
    /// Reads the table from its heading on, since a site's notices may come before it.
    fn of(reply: &'a Reply) -> Result<Self, Diagnostic> {
        let mut lines = reply.stdout.lines();
        let Some(heading) = lines.find(|line| line.starts_with("HOST_NAME")) else {
            return Err(reply.unreadable("it has no heading `HOST_NAME`"));
        };
        Ok(Self {
            headings: heading.split_whitespace().collect(),
            rows: lines.filter(|line| !line.trim().is_empty()).collect(),
        })
    }

    fn column(&self, name: &str, reply: &Reply) -> Result<usize, Diagnostic> {
        let position = self.headings.iter().position(|heading| *heading == name);
        position.ok_or_else(|| reply.unreadable(&format!("it has no column `{name}`")))
    }
}

/// Describes the cluster as LSF reports it now.
pub fn cluster(world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
    // Without `-X`, a condensed group of hosts takes one line.
    let bhosts = world.ask(&["bhosts", "-w", "-X"])?;
    let mut hosts = batch_hosts(&bhosts)?;
    add_hardware(&mut hosts, &world.ask(&["lshosts", "-w"])?)?;
    let gpus = gpus_by_host(world);
    for host in &mut hosts {
        host.gpus = gpus.get(without_domain(&host.name)).copied().unwrap_or(0);
    }

    let mut cluster = Cluster::new("lsf", Some(SchedulerName::Lsf));
    let queues = Queues::ask(world);
    queues.describe(&mut cluster, world);
    if !queues.assign(&mut hosts, world) {
        diagnostics.push(Diagnostic::advice(
            "`bqueues -l` and `bmgroup` do not tell the hosts of every queue, so LSF is left to choose them",
        ));
    }
    if !add_hosts(&mut cluster, hosts, diagnostics) {
        return Err(bhosts.unreadable("it lists no host that has slots"));
    }
    // LSF lists no GPU either where there is none or where the site has turned their detection off.
    if gpus.is_empty() {
        cluster = cluster.with_nodes(cluster.nodes().iter().map(with_unknown_gpus));
    }
    Ok(cluster)
}

fn with_unknown_gpus(nodes: &NodeGroup) -> NodeGroup {
    let node_type = NodeType {
        has_unknown_gpus: true,
        ..NodeType::clone(&nodes.node_type)
    };
    NodeGroup {
        node_type: node_type.into(),
        ..nodes.clone()
    }
}

/// Reads the hosts that take jobs. Those with no limit on their slots are left with no CPUs.
fn batch_hosts(bhosts: &Reply) -> Result<Vec<Reported>, Diagnostic> {
    let table = Table::of(bhosts)?;
    let status = table.column("STATUS", bhosts)?;
    let max = table.column("MAX", bhosts)?;
    let used = table.column("NJOBS", bhosts)?;
    let mut hosts = Vec::new();
    for row in &table.rows {
        let words: Vec<&str> = row.split_whitespace().collect();
        if words.len() != table.headings.len() {
            let cause = format!(
                "the line of {} does not have the heading's columns",
                words[0]
            );
            return Err(bhosts.unreadable(&cause));
        }
        let status = words[status];
        let max_slots = words[max].parse::<u32>().ok();
        if max_slots == Some(0) {
            continue;
        }
        let free_cpus = match (max_slots, words[used].parse()) {
            // A host that an exclusive job has closed still counts slots as unused.
            _ if status != "ok" => Some(0),
            (Some(max), Ok(used)) => Some(max.saturating_sub(used)),
            _ => None,
        };
        hosts.push(Reported {
            name: words[0].into(),
            cpus: max_slots.unwrap_or(0),
            is_down: status.starts_with("un") || status == "closed_Adm" || status == "closed_LIM",
            is_busy: words[used] != "0" || status != "ok",
            free_cpus,
            ..Reported::default()
        });
    }
    Ok(hosts)
}

/// Gives the hosts their memory, and their own CPUs where LSF sets no limit on slots.
fn add_hardware(hosts: &mut [Reported], lshosts: &Reply) -> Result<(), Diagnostic> {
    let table = Table::of(lshosts)?;
    let cpus = table.column("ncpus", lshosts)?;
    let memory = table.column("maxmem", lshosts)?;
    let mut rows = HashMap::new();
    for row in &table.rows {
        let words: Vec<&str> = row.split_whitespace().collect();
        rows.insert(without_domain(words[0]), words);
    }
    for host in hosts {
        let Some(words) = rows.get(without_domain(&host.name)) else {
            continue;
        };
        if host.cpus == 0
            && let Some(Ok(cpus)) = words.get(cpus).map(|word| word.parse())
        {
            host.cpus = cpus;
        }
        if let Some(Ok(Bytes(bytes))) = words.get(memory).map(|word| word.parse()) {
            host.memory = bytes;
        }
    }
    Ok(())
}

/// Returns the number of GPUs of each host that has any, from the first command that lists some.
fn gpus_by_host(world: &dyn World) -> HashMap<String, u32> {
    for program in ["lshosts", "bhosts"] {
        if let Ok(reply) = world.ask(&[program, "-gpu", "-w"])
            && let Some(gpus) = count_gpus(&reply)
            && !gpus.is_empty()
        {
            return gpus;
        }
    }
    HashMap::new()
}

/// Reads a table with a line for each GPU, in which only a host's first line has its name. Returns `None` for any other.
fn count_gpus(reply: &Reply) -> Option<HashMap<String, u32>> {
    let table = Table::of(reply).ok()?;
    let second_heading = table.headings.get(1)?.to_lowercase();
    if second_heading != "gpu_id" && second_heading != "id" {
        return None;
    }
    let mut gpus = HashMap::new();
    let mut host = None;
    for row in table.rows {
        let mut words = row.split_whitespace();
        if !row.starts_with(char::is_whitespace) {
            host = words.next().map(without_domain);
        }
        if words.next().is_some_and(|id| id.parse::<u32>().is_ok()) {
            *gpus.entry(host?.to_owned()).or_default() += 1;
        }
    }
    Some(gpus)
}
