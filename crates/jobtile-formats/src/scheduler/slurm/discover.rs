//! Slurm's nodes and partitions, from `sinfo`.

use std::collections::HashMap;

use jobtile_core::cluster::{Cluster, Facts, Kind, Nodes, SchedulerName};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS};
use jobtile_core::units::{Bytes, MIB, Seconds};

use crate::command::World;

const FORMAT: &str = "--format=%N|%P|%T|%c|%X|%Y|%Z|%m|%G|%f|%C|%l";

/// CPUs, sockets, cores, threads, memory, generic resources and features, as `sinfo` writes them.
type Hardware<'a> = [&'a str; 7];

pub fn cluster(world: &dyn World) -> Result<Cluster, Diagnostic> {
    let reply = world.ask(&["sinfo", "--Node", "--noheader", FORMAT])?;
    let mut cluster =
        Cluster::new(world.variable("SLURM_CLUSTER_NAME").unwrap_or("slurm".into()), Some(SchedulerName::Slurm));
    let (mut hosts, mut positions) = (Vec::<(&str, Hardware<'_>, Vec<&str>)>::new(), HashMap::new());
    for line in reply.stdout.lines().filter(|line| !line.trim().is_empty()) {
        let fields: Vec<&str> = line.split('|').map(str::trim).collect();
        let [host, partition, state, cpus, sockets, cores, threads, memory, gres, features, _, limit] = fields[..]
        else {
            return Err(reply.unreadable(&format!("`{line}` does not have 12 fields")));
        };
        let queue = partition.trim_end_matches('*');
        if queue != partition {
            cluster.default_queue = Some(queue.into());
        }
        cluster.walltime_limits.extend(time_limit(limit).map(|limit| (queue.to_owned(), limit)));
        let position = *positions.entry(host).or_insert_with(|| {
            if ["down", "drain", "fail", "inval", "future"].iter().any(|start| state.starts_with(start))
                || state.ends_with('*')
            {
                cluster.down.push(host);
            } else if !state.starts_with("idle") {
                cluster.busy.push(host);
            }
            hosts.push((host, [cpus, sockets, cores, threads, memory, gres, features], Vec::new()));
            hosts.len() - 1
        });
        hosts[position].2.push(queue);
    }
    let mut groups: Vec<(Hardware<'_>, Vec<&str>, HostList)> = Vec::new();
    for (host, hardware, queues) in hosts {
        match groups.iter_mut().rev().find(|group| (group.0, &group.1) == (hardware, &queues)) {
            Some(group) => group.2.push(host),
            None => groups.push((hardware, queues, [host].into_iter().collect())),
        }
    }
    for (hardware, queues, hosts) in groups {
        let (kind, slots) =
            kind(hardware).ok_or_else(|| reply.unreadable(&format!("the sizes of {hosts} make no sense")))?;
        let slots = Some(slots).filter(|slots| *slots != kind.topology.hwthreads());
        cluster.add(Nodes { queues: queues.into_iter().map(String::from).collect(), slots, ..Nodes::new(hosts, kind) });
    }
    if cluster.nodes().is_empty() {
        return Err(reply.unreadable("it lists no node"));
    }
    let chosen = world.variable("SBATCH_PARTITION").filter(|queue| cluster.queues().contains(&queue.as_str()));
    cluster.default_queue = chosen.or(cluster.default_queue.take());
    Ok(cluster)
}

/// A site may keep `scontrol` from its users, and then they stay unknown.
pub fn facts(world: &dyn World) -> Vec<(String, Facts)> {
    let Ok(reply) = world.ask(&["scontrol", "--oneliner", "show", "nodes"]) else { return Vec::new() };
    let each = reply.stdout.lines().filter_map(|line| {
        let after = |start: &str| line.split_once(start)?.1.split(' ').next().map(String::from);
        let disk = after(" TmpDisk=").and_then(|disk| disk.parse::<u32>().ok()).filter(|mebibytes| *mebibytes > 0);
        let (architecture, disk) = (after(" Arch="), disk.map(|mebibytes| Bytes(u64::from(mebibytes) * MIB)));
        Some((after("NodeName=")?, Facts { architecture, kernel: after(" OS=Linux "), disk, ..Facts::default() }))
    });
    each.collect()
}

fn kind([cpus, sockets, cores, threads, memory, gres, features]: Hardware<'_>) -> Option<(Kind, u32)> {
    let number = |text: &str| text.trim_end_matches('+').parse::<u32>().ok().filter(|number| *number > 0);
    let (cpus, mut counts) = (number(cpus)?, Counts::new(number(sockets)?, number(cores)?, number(threads)?));
    // A site that gives only the CPUs gets a socket for each from Slurm, which says nothing of the hardware.
    if counts.cores_per_socket == 1 && counts.sockets > 8 {
        counts = Counts::new(1, counts.sockets, counts.threads_per_core);
    }
    let gpus = gpus(gres);
    counts.gpus = gpus.iter().map(|(_, count)| count).sum();
    if counts.hwthreads() > MAX_HWTHREADS.into() || counts.gpus > MAX_GPUS {
        return None;
    }
    let mut features: Vec<String> =
        features.split(',').filter(|name| !["(null)", ""].contains(name)).map(String::from).collect();
    features.sort();
    // 1 MiB is what Slurm reports of a node whose memory it was never told.
    let memory = number(memory).filter(|mebibytes| *mebibytes > 1).map(|mebibytes| Bytes(u64::from(mebibytes) * MIB));
    let gpu_type = if let [(name, _)] = gpus[..] { name.map(String::from) } else { None };
    Some((Kind { features, gpu_type, ..Kind::new(counts.topology(), memory) }, cpus))
}

/// The (type, count) of each `gpu:a100:4(S:0,1)` or `gpu:4`.
fn gpus(gres: &str) -> Vec<(Option<&str>, u32)> {
    let entries =
        gres.split(',').map(|entry| entry.split('(').next().unwrap_or_default().split(':').collect::<Vec<_>>());
    let gpus = entries.filter_map(|parts| match parts[..] {
        ["gpu"] => Some((None, 1)),
        ["gpu", count] => Some((None, count.parse::<u16>().ok()?.into())),
        ["gpu", name, .., count] => Some((Some(name), count.parse::<u16>().ok()?.into())),
        _ => None,
    });
    gpus.collect()
}

/// `30:00` is minutes and seconds here.
fn time_limit(text: &str) -> Option<Seconds> {
    if text.matches(':').count() == 1 { format!("00:{text}").parse().ok() } else { text.parse().ok() }
}
