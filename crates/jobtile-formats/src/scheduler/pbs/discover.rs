//! The nodes of PBS and of Torque, from `pbsnodes`.

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};

use super::Pbs;
use crate::command::World;
use crate::scheduler::Scheduler;
use crate::scheduler::by_host::{Reported, add_hosts};

/// `740393mb`, in steps of 1024.
fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let power = "bkmgtp".find(unit.chars().next().unwrap_or('b').to_ascii_lowercase())?;
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

/// Both print a node's name, and below it indented lines of `key = value`. One host may be several of PBS's vnodes.
pub fn cluster(
    dialect: Pbs,
    world: &dyn World,
    diagnostics: &mut Diagnostics,
) -> Result<Cluster, Diagnostic> {
    let reply = world.ask(&["pbsnodes", dialect.pick("-av", "-a")])?;
    let mut records: Vec<(&str, Vec<(&str, &str)>)> = Vec::new();
    for line in reply.stdout.lines().filter(|line| !line.trim().is_empty()) {
        match (line.split_once(" = "), records.last_mut()) {
            (Some((key, value)), Some((_, fields))) => fields.push((key.trim(), value.trim())),
            _ if !line.starts_with(char::is_whitespace) => records.push((line.trim(), Vec::new())),
            _ => {}
        }
    }
    let mut hosts: Vec<Reported> = Vec::new();
    for (vnode, fields) in records {
        let field = |pro: &str, torque: &str| {
            fields
                .iter()
                .find(|(key, _)| *key == dialect.pick(pro, torque))
                .map_or("", |(_, value)| value)
        };
        let name = Some(field("resources_available.host", ""))
            .filter(|host| !host.is_empty())
            .unwrap_or(vnode);
        if hosts.iter().rev().take(64).all(|host| host.name != name) {
            hosts.push(Reported {
                name: name.into(),
                ..Reported::default()
            });
        }
        let Some(host) = hosts.iter_mut().rfind(|host| host.name == name) else {
            continue;
        };
        let (memory, state) = (
            field("resources_available.mem", "status"),
            field("state", "state"),
        );
        let memory = memory
            .split(',')
            .find_map(|item| item.strip_prefix("physmem="))
            .unwrap_or(memory);
        host.cpus += u32::from(
            field("resources_available.ncpus", "np")
                .parse::<u16>()
                .unwrap_or(0),
        );
        host.gpus += u32::from(
            field("resources_available.ngpus", "gpus")
                .parse::<u16>()
                .unwrap_or(0),
        );
        host.memory = host.memory.saturating_add(bytes(memory).unwrap_or(0));
        host.features = field("", "properties")
            .split(',')
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect();
        host.is_down |= ["down", "offline", "unknown"]
            .iter()
            .any(|word| state.contains(word));
        let [all, used] = ["resources_available.ncpus", "resources_assigned.ncpus"]
            .map(|name| field(name, "").parse::<u16>());
        if let (Ok(all), Ok(used), "free") = (all, used, state) {
            *host.free_cpus.get_or_insert(0) += u32::from(all.saturating_sub(used));
        }
        host.is_busy |= !field("jobs", "jobs").is_empty();
    }
    let mut cluster = Cluster::new(dialect.name().key(), Some(dialect.name()));
    if add_hosts(&mut cluster, hosts, diagnostics) {
        Ok(cluster)
    } else {
        Err(reply.unreadable("it lists no node that has a CPU"))
    }
}
