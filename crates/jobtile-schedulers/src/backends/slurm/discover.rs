//! Discovers Slurm's nodes and partitions, from `sinfo` and `scontrol`.

use std::collections::{BTreeMap, HashMap};

use jobtile_core::cluster::{Cluster, Facts, NodeGroup, NodeType, SchedulerName};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS, Topology};
use jobtile_core::units::{Bytes, MIB, Seconds};

use super::environment::unfiltered;
use crate::command::{Reply, World};

const FORMAT: &str = "--format=%N|%P|%T|%c|%X|%Y|%Z|%m|%G|%f|%C|%l";

/// A node's resources, as `sinfo` writes them, and what it reserves of them.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Hardware<'a> {
    cpus: &'a str,
    sockets: &'a str,
    cores: &'a str,
    threads: &'a str,
    memory: &'a str,
    gres: &'a str,
    features: &'a str,
    reserved: Reserved<'a>,
}

/// A host, gathered from the line that `sinfo` prints for each of its partitions.
struct Host<'a> {
    name: &'a str,
    hardware: Hardware<'a>,
    queues: Vec<&'a str>,
}

/// Hosts that have the same hardware and the same partitions.
struct Group<'a> {
    hosts: HostList,
    hardware: Hardware<'a>,
    queues: Vec<&'a str>,
}
/// What a node keeps for the system, which `sinfo` counts with the rest.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Reserved<'a> {
    cores: u32,
    /// The reserved CPUs in Slurm's own numbering, where the hwthreads of a core are neighbours.
    cpu_list: &'a str,
    mebibytes: u32,
}

impl Reserved<'_> {
    fn cpus(&self, topology: &Topology) -> IdSet {
        let listed: IdSet = self.cpu_list.parse().unwrap_or_default();
        if listed.is_empty() {
            return topology.last_cores(self.cores);
        }
        let mut cpus = Vec::new();
        for cpu in listed.iter() {
            let core_index = (cpu / topology.threads_per_core()) as usize;
            if let Some(core) = topology.cores().get(core_index) {
                cpus.extend(core.cpus.iter());
            }
        }
        cpus.into_iter().collect()
    }
}

/// Asks `scontrol` for a line about each node. A site may keep `scontrol` from its users, and then
/// there is no reply.
fn node_records(world: &dyn World) -> Option<Reply> {
    let command = unfiltered(["scontrol", "--oneliner", "--all", "show", "nodes"], world);
    world.run(&command).ok()?.success().ok()
}

fn value_in<'a>(record: &'a str, start: &str) -> Option<&'a str> {
    record.split_once(start)?.1.split(' ').next()
}

fn number_in(record: &str, start: &str) -> Option<u32> {
    value_in(record, start)?.parse().ok()
}

fn reserved_by_host(records: &str) -> HashMap<&str, Reserved<'_>> {
    let mut by_host = HashMap::new();
    for record in records.lines().filter(|record| record.contains("Spec")) {
        let reserved = Reserved {
            cores: number_in(record, " CoreSpecCount=").unwrap_or(0),
            cpu_list: value_in(record, " CPUSpecList=").unwrap_or_default(),
            mebibytes: number_in(record, " MemSpecLimit=").unwrap_or(0),
        };
        by_host.insert(value_in(record, "NodeName=").unwrap_or_default(), reserved);
    }
    by_host
}

/// Counts a node's idle cores. `counts` are its allocated, idle, other and total CPUs, as in `4/12/0/16`.
fn free_cores(counts: &str, threads: &str) -> Option<u32> {
    let idle_cpus: u32 = counts.split('/').nth(1)?.parse().ok()?;
    idle_cpus.checked_div(threads.parse().ok()?)
}

/// Whether a node in this state takes no job. A final `*` means that it does not respond.
fn is_down(state: &str) -> bool {
    let prefixes = ["down", "drain", "fail", "inval", "future"];
    prefixes.iter().any(|prefix| state.starts_with(prefix)) || state.ends_with('*')
}

/// Describes the cluster that Slurm's commands reach, with its present load.
pub fn cluster(world: &dyn World) -> Result<Cluster, Diagnostic> {
    // Without --all it leaves out hidden partitions, which take jobs all the same.
    let command = unfiltered(["sinfo", "--all", "--Node", "--noheader", FORMAT], world);
    let reply = world.run(&command)?.success()?;
    let records = node_records(world).unwrap_or_default();
    let reserved = reserved_by_host(&records.stdout);
    let name = world
        .variable("SLURM_CLUSTER_NAME")
        .unwrap_or("slurm".into());
    let mut cluster = Cluster::new(name, Some(SchedulerName::Slurm));
    let hosts = read_hosts(&reply, &reserved, &mut cluster)?;
    for group in group_hosts(hosts) {
        let Some((kind, slots)) = kind(group.hardware) else {
            return Err(reply.unreadable(&format!("the sizes of {} make no sense", group.hosts)));
        };
        let slots = (slots != kind.topology.hwthreads()).then_some(slots);
        cluster.add(NodeGroup {
            queues: group.queues.into_iter().map(String::from).collect(),
            slots,
            ..NodeGroup::new(group.hosts, kind)
        });
    }
    if cluster.nodes().is_empty() {
        return Err(reply.unreadable("it lists no node"));
    }
    if let Some(list) = world.variable("SBATCH_PARTITION")
        && list
            .split(',')
            .all(|queue| cluster.queues().contains(&queue))
    {
        cluster.default_queue = Some(list);
    }
    cluster.site_chooses_queue = true;
    Ok(cluster)
}

/// Reads the hosts from the reply of `sinfo`, and notes their load and their partitions in `cluster`.
fn read_hosts<'a>(
    reply: &'a Reply,
    reserved: &HashMap<&str, Reserved<'a>>,
    cluster: &mut Cluster,
) -> Result<Vec<Host<'a>>, Diagnostic> {
    let mut hosts: Vec<Host<'a>> = Vec::new();
    let mut positions: HashMap<&str, usize> = HashMap::new();
    for line in reply.stdout.lines().filter(|line| !line.trim().is_empty()) {
        let fields: Vec<&str> = line.split('|').map(str::trim).collect();
        let [
            name,
            partition,
            state,
            cpus,
            sockets,
            cores,
            threads,
            memory,
            gres,
            features,
            counts,
            limit,
        ] = fields[..]
        else {
            return Err(reply.unreadable(&format!("`{line}` does not have 12 fields")));
        };
        let queue = partition.trim_end_matches('*');
        if queue != partition {
            cluster.default_queue = Some(queue.into());
        }
        if let Some(limit) = time_limit(limit) {
            cluster.walltime_limits.insert(queue.to_owned(), limit);
        }
        if let Some(&position) = positions.get(name) {
            hosts[position].queues.push(queue);
            continue;
        }
        if is_down(state) {
            cluster.down.push(name);
        } else if !state.starts_with("idle") {
            cluster.busy.push(name);
            if state == "mixed"
                && let Some(free) = free_cores(counts, threads)
            {
                cluster.free_cores.insert(name.into(), free);
            }
        }
        let hardware = Hardware {
            cpus,
            sockets,
            cores,
            threads,
            memory,
            gres,
            features,
            reserved: reserved.get(name).copied().unwrap_or_default(),
        };
        positions.insert(name, hosts.len());
        hosts.push(Host {
            name,
            hardware,
            queues: vec![queue],
        });
    }
    Ok(hosts)
}

fn group_hosts(hosts: Vec<Host<'_>>) -> Vec<Group<'_>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for host in hosts {
        let same = groups
            .iter_mut()
            .rfind(|group| group.hardware == host.hardware && group.queues == host.queues);
        match same {
            Some(group) => group.hosts.push(host.name),
            None => groups.push(Group {
                hosts: [host.name].into_iter().collect(),
                hardware: host.hardware,
                queues: host.queues,
            }),
        }
    }
    groups
}

/// Asks `scontrol` for the architecture, the kernel and the temporary disk of each host.
pub fn facts(world: &dyn World) -> Vec<(String, Facts)> {
    let reply = node_records(world).unwrap_or_default();
    let mut by_host = Vec::new();
    for record in reply.stdout.lines() {
        let Some(host) = value_in(record, "NodeName=") else {
            continue;
        };
        let disk = match number_in(record, " TmpDisk=") {
            None | Some(0) => None,
            Some(mebibytes) => Some(Bytes(u64::from(mebibytes) * MIB)),
        };
        let facts = Facts {
            architecture: value_in(record, " Arch=").map(String::from),
            kernel: value_in(record, " OS=Linux ").map(String::from),
            disk,
            ..Facts::default()
        };
        by_host.push((host.to_owned(), facts));
    }
    by_host
}

/// Parses a positive number, to which `sinfo` may append `+`.
fn positive(text: &str) -> Option<u32> {
    let number = text.trim_end_matches('+').parse().ok()?;
    (number > 0).then_some(number)
}

/// Returns the kind of a node, and how many of Slurm's CPUs jobs may use on it.
fn kind(hardware: Hardware<'_>) -> Option<(NodeType, u32)> {
    let cpus = positive(hardware.cpus)?;
    let mut counts = Counts::new(
        positive(hardware.sockets)?,
        positive(hardware.cores)?,
        positive(hardware.threads)?,
    );
    // A site that gives only the CPUs gets a socket for each from Slurm, which says nothing of the hardware.
    if counts.cores_per_socket == 1 && counts.sockets > 8 {
        counts = Counts::new(1, counts.sockets, counts.threads_per_core);
    }
    let gpus = gpus(hardware.gres);
    counts.gpus = gpus.iter().map(|(_, count)| count).sum();
    if counts.hwthreads() > MAX_HWTHREADS.into() || counts.gpus > MAX_GPUS {
        return None;
    }
    let mut features: Vec<String> = hardware
        .features
        .split(',')
        .filter(|name| !["(null)", ""].contains(name))
        .map(String::from)
        .collect();
    features.sort();
    let kind = NodeType {
        features,
        gpu_types: gpu_types(&gpus),
        ..NodeType::new(counts.topology(), usable_memory(hardware))
    };
    let reserved_cpus = hardware.reserved.cpus(&kind.topology);
    if reserved_cpus.is_empty() || reserved_cpus == kind.topology.cpus() {
        return Some((kind, cpus));
    }
    let kind = kind.reserving(reserved_cpus);
    let slots = u64::from(cpus) * u64::from(kind.usable.core_count())
        / u64::from(kind.topology.core_count());
    Some((kind, (slots as u32).max(1)))
}

fn usable_memory(hardware: Hardware<'_>) -> Option<Bytes> {
    let mebibytes = positive(hardware.memory)?;
    let reserved = hardware.reserved.mebibytes;
    // 1 MiB is what Slurm reports of a node whose memory it was never told.
    if mebibytes <= reserved.max(1) {
        return None;
    }
    Some(Bytes(u64::from(mebibytes - reserved) * MIB))
}

/// Counts the GPUs of each type. No types are listed unless every GPU has one.
fn gpu_types(gpus: &[(Option<&str>, u32)]) -> Vec<(String, u32)> {
    let mut counts = BTreeMap::new();
    for (name, count) in gpus {
        let Some(name) = *name else { return Vec::new() };
        *counts.entry(name.to_owned()).or_default() += count;
    }
    counts.retain(|_, count| *count > 0);
    counts.into_iter().collect()
}

/// Reads the type and the count of each `gpu:a100:4(S:0,1)` or `gpu:4` in a list of generic resources.
fn gpus(gres: &str) -> Vec<(Option<&str>, u32)> {
    let mut gpus = Vec::new();
    for entry in gres.split(',') {
        let without_sockets = entry.split('(').next().unwrap_or_default();
        let parts: Vec<&str> = without_sockets.split(':').collect();
        let (name, count) = match parts[..] {
            ["gpu"] => (None, "1"),
            ["gpu", count] => (None, count),
            ["gpu", name, .., count] => (Some(name), count),
            _ => continue,
        };
        if let Ok(count) = count.parse::<u16>() {
            gpus.push((name, count.into()));
        }
    }
    gpus
}

/// Parses a time limit as `sinfo` and `squeue` print it, where `30:00` is minutes and seconds.
pub fn time_limit(text: &str) -> Option<Seconds> {
    if text.matches(':').count() == 1 {
        format!("00:{text}").parse().ok()
    } else {
        text.parse().ok()
    }
}
