//! Discovers the nodes of PBS and of Torque from `pbsnodes`.

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};

use super::Pbs;
use super::queues::{Membership, Queues};
use crate::command::World;
use crate::request::slots::{Reported, add_hosts};
use crate::traits::Scheduler;

/// Parses a size such as `740393mb`, whose units go up in steps of 1024.
fn bytes(text: &str) -> Option<u64> {
    let digits = text
        .find(|c: char| !c.is_ascii_digit())
        .unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let letter = unit.chars().next().unwrap_or('b').to_ascii_lowercase();
    let power = "bkmgtp".find(letter)?;
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// One node of `pbsnodes`. In PBS it is a vnode, and one host may be several of those.
struct Record<'a> {
    name: &'a str,
    attributes: Vec<(&'a str, &'a str)>,
}

impl<'a> Record<'a> {
    /// Returns an attribute's value, which is empty if the node has none.
    fn get(&self, key: &str) -> &'a str {
        let attribute = self
            .attributes
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(key));
        attribute.map_or("", |(_, value)| value)
    }

    fn count(&self, key: &str) -> Option<u32> {
        self.get(key).parse::<u16>().ok().map(u32::from)
    }

    fn host(&self, dialect: Pbs) -> &'a str {
        let host = self.get("resources_available.host");
        if dialect == Pbs::Pro && !host.is_empty() {
            host
        } else {
            self.name
        }
    }

    fn membership(&self, dialect: Pbs) -> Membership<'a> {
        Membership {
            queue: self.get("queue"),
            labels: self.get(dialect.pick("resources_available.qlist", "properties")),
        }
    }

    /// Adds the node's resources and state to those of its host.
    fn add_to(&self, host: &mut Reported, dialect: Pbs) {
        let cpus = self.count(dialect.pick("resources_available.ncpus", "np"));
        let gpus = self.count(dialect.pick("resources_available.ngpus", "gpus"));
        host.cpus += cpus.unwrap_or(0);
        host.gpus += gpus.unwrap_or(0);

        let memory = self.get(dialect.pick("resources_available.mem", "status"));
        let memory = memory
            .split(',')
            .find_map(|item| item.strip_prefix("physmem="))
            .unwrap_or(memory);
        host.memory = host.memory.saturating_add(bytes(memory).unwrap_or(0));

        let state = self.get("state");
        host.is_down |= ["down", "offline", "unknown"]
            .iter()
            .any(|word| state.contains(word));
        host.is_busy |= !self.get("jobs").is_empty();
        if dialect == Pbs::Torque {
            let properties = self.get("properties").split(',');
            host.features = properties
                .filter(|name| !name.is_empty())
                .map(String::from)
                .collect();
        } else if state == "free"
            && let Some(cpus) = cpus
            && let Some(used) = self.count("resources_assigned.ncpus")
        {
            *host.free_cpus.get_or_insert(0) += cpus.saturating_sub(used);
        }
    }
}

/// Parses the output of `pbsnodes`: a node's name, and below it indented lines of `key = value`.
fn records(text: &str) -> Vec<Record<'_>> {
    let mut records: Vec<Record<'_>> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        if let Some((key, value)) = line.split_once(" = ")
            && let Some(record) = records.last_mut()
        {
            record.attributes.push((key.trim(), value.trim()));
        } else if !line.starts_with(char::is_whitespace) {
            records.push(Record {
                name: line.trim(),
                attributes: Vec::new(),
            });
        }
    }
    records
}

/// Describes the cluster as `pbsnodes` reports it now.
pub fn cluster(
    dialect: Pbs,
    world: &dyn World,
    diagnostics: &mut Diagnostics,
) -> Result<Cluster, Diagnostic> {
    /// The vnodes of a host are listed close together, so only so many hosts are searched for an earlier one.
    const RECENT_HOSTS: usize = 64;

    let reply = world.ask(&["pbsnodes", dialect.pick("-av", "-a")])?;
    let queues = Queues::ask(world)?;
    let mut hosts: Vec<Reported> = Vec::new();
    for record in records(&reply.stdout) {
        let name = record.host(dialect);
        let mut served = Vec::new();
        if !queues.share_all_nodes() {
            served = queues.reaching(&record.membership(dialect));
            if served.is_empty() {
                continue;
            }
        }
        let mut recent = hosts.iter_mut().rev().take(RECENT_HOSTS);
        if let Some(host) = recent.find(|host| host.name == name) {
            record.add_to(host, dialect);
            // The first vnode of a host may hold no CPU, and be bound to no queue.
            if record.count("resources_available.ncpus") > Some(0) {
                host.queues = served;
            }
        } else {
            let mut host = Reported {
                name: name.into(),
                queues: served,
                ..Reported::default()
            };
            record.add_to(&mut host, dialect);
            hosts.push(host);
        }
    }
    let mut cluster = Cluster::new(dialect.name().key(), Some(dialect.name()));
    queues.describe(&mut cluster);
    if add_hosts(&mut cluster, hosts, diagnostics) {
        Ok(cluster)
    } else {
        Err(reply.unreadable("it lists no node that has a CPU"))
    }
}
