//! Slurm's nodes and partitions, from `sinfo` and `scontrol`.

use std::collections::{BTreeMap, HashMap};

use jobtile_core::cluster::{Cluster, Facts, Kind, Nodes, SchedulerName};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::topology::{Counts, MAX_GPUS, MAX_HWTHREADS, Topology};
use jobtile_core::units::{Bytes, MIB, Seconds};

use super::environment::unfiltered;
use crate::command::{Reply, World};

const FORMAT: &str = "--format=%N|%P|%T|%c|%X|%Y|%Z|%m|%G|%f|%C|%l";

/// CPUs, sockets, cores, threads, memory, generic resources and features, as `sinfo` writes them.
type Sizes<'a> = [&'a str; 7];
type Hardware<'a> = (Sizes<'a>, Reserved<'a>);

/// What a node keeps for the system, which `sinfo` counts with the rest.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Reserved<'a> {
    cores: u32,
    /// In Slurm's own numbering, where the hwthreads of a core are neighbours.
    cpu_list: &'a str,
    mebibytes: u32,
}

impl Reserved<'_> {
    fn cpus(&self, topology: &Topology) -> IdSet {
        let Some(listed) = self
            .cpu_list
            .parse::<IdSet>()
            .ok()
            .filter(|listed| !listed.is_empty())
        else {
            return topology.last_cores(self.cores);
        };
        let cores = listed.iter().filter_map(|cpu| {
            topology
                .cores()
                .get((cpu / topology.threads_per_core()) as usize)
        });
        cores.flat_map(|core| core.cpus.iter()).collect()
    }
}

/// A site may keep `scontrol` from its users, and then there is no reply.
fn node_records(world: &dyn World) -> Option<Reply> {
    world
        .run(&unfiltered(
            ["scontrol", "--oneliner", "--all", "show", "nodes"],
            world,
        ))
        .ok()?
        .success()
        .ok()
}

fn value_in<'a>(record: &'a str, start: &str) -> Option<&'a str> {
    record.split_once(start)?.1.split(' ').next()
}

fn reserved_by_host(records: &str) -> HashMap<&str, Reserved<'_>> {
    let mut found = HashMap::new();
    for record in records.lines().filter(|record| record.contains("Spec")) {
        let number = |start: &str| {
            value_in(record, start)
                .and_then(|text| text.parse().ok())
                .unwrap_or(0)
        };
        let cpu_list = value_in(record, " CPUSpecList=").unwrap_or_default();
        let reserved = Reserved {
            cores: number(" CoreSpecCount="),
            cpu_list,
            mebibytes: number(" MemSpecLimit="),
        };
        found.insert(value_in(record, "NodeName=").unwrap_or_default(), reserved);
    }
    found
}

/// `counts` are the CPUs that are allocated, idle, other and in all, as in `4/12/0/16`.
fn free_cores(counts: &str, threads: &str) -> Option<u32> {
    counts
        .split('/')
        .nth(1)?
        .parse::<u32>()
        .ok()?
        .checked_div(threads.parse().ok()?)
}

pub fn cluster(world: &dyn World) -> Result<Cluster, Diagnostic> {
    // Without --all it leaves out hidden partitions, which take jobs all the same.
    let reply = world
        .run(&unfiltered(
            ["sinfo", "--all", "--Node", "--noheader", FORMAT],
            world,
        ))?
        .success()?;
    let records = node_records(world).unwrap_or_default();
    let reserved = reserved_by_host(&records.stdout);
    let mut cluster = Cluster::new(
        world
            .variable("SLURM_CLUSTER_NAME")
            .unwrap_or("slurm".into()),
        Some(SchedulerName::Slurm),
    );
    let (mut hosts, mut positions) = (
        Vec::<(&str, Hardware<'_>, Vec<&str>)>::new(),
        HashMap::new(),
    );
    for line in reply.stdout.lines().filter(|line| !line.trim().is_empty()) {
        let fields: Vec<&str> = line.split('|').map(str::trim).collect();
        let [
            host,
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
        cluster
            .walltime_limits
            .extend(time_limit(limit).map(|limit| (queue.to_owned(), limit)));
        let position = *positions.entry(host).or_insert_with(|| {
            if ["down", "drain", "fail", "inval", "future"]
                .iter()
                .any(|start| state.starts_with(start))
                || state.ends_with('*')
            {
                cluster.down.push(host);
            } else if !state.starts_with("idle") {
                cluster.busy.push(host);
                let free = free_cores(counts, threads).filter(|_| state == "mixed");
                cluster
                    .free_cores
                    .extend(free.map(|free| (host.into(), free)));
            }
            let sizes = [cpus, sockets, cores, threads, memory, gres, features];
            hosts.push((
                host,
                (sizes, reserved.get(host).copied().unwrap_or_default()),
                Vec::new(),
            ));
            hosts.len() - 1
        });
        hosts[position].2.push(queue);
    }
    let mut groups: Vec<(Hardware<'_>, Vec<&str>, HostList)> = Vec::new();
    for (host, hardware, queues) in hosts {
        match groups
            .iter_mut()
            .rev()
            .find(|group| (group.0, &group.1) == (hardware, &queues))
        {
            Some(group) => group.2.push(host),
            None => groups.push((hardware, queues, [host].into_iter().collect())),
        }
    }
    for (hardware, queues, hosts) in groups {
        let (kind, slots) = kind(hardware)
            .ok_or_else(|| reply.unreadable(&format!("the sizes of {hosts} make no sense")))?;
        let slots = Some(slots).filter(|slots| *slots != kind.topology.hwthreads());
        cluster.add(Nodes {
            queues: queues.into_iter().map(String::from).collect(),
            slots,
            ..Nodes::new(hosts, kind)
        });
    }
    if cluster.nodes().is_empty() {
        return Err(reply.unreadable("it lists no node"));
    }
    let chosen = world.variable("SBATCH_PARTITION").filter(|list| {
        list.split(',')
            .all(|queue| cluster.queues().contains(&queue))
    });
    cluster.site_chooses_queue = true;
    cluster.default_queue = chosen.or(cluster.default_queue.take());
    Ok(cluster)
}

pub fn facts(world: &dyn World) -> Vec<(String, Facts)> {
    let reply = node_records(world).unwrap_or_default();
    let each = reply.stdout.lines().filter_map(|line| {
        let after = |start: &str| value_in(line, start).map(String::from);
        let disk = after(" TmpDisk=")
            .and_then(|disk| disk.parse::<u32>().ok())
            .filter(|mebibytes| *mebibytes > 0);
        let (architecture, disk) = (
            after(" Arch="),
            disk.map(|mebibytes| Bytes(u64::from(mebibytes) * MIB)),
        );
        Some((
            after("NodeName=")?,
            Facts {
                architecture,
                kernel: after(" OS=Linux "),
                disk,
                ..Facts::default()
            },
        ))
    });
    each.collect()
}

fn kind(
    ([cpus, sockets, cores, threads, memory, gres, features], reserved): Hardware<'_>,
) -> Option<(Kind, u32)> {
    let number = |text: &str| {
        text.trim_end_matches('+')
            .parse::<u32>()
            .ok()
            .filter(|number| *number > 0)
    };
    let (cpus, mut counts) = (
        number(cpus)?,
        Counts::new(number(sockets)?, number(cores)?, number(threads)?),
    );
    // A site that gives only the CPUs gets a socket for each from Slurm, which says nothing of the hardware.
    if counts.cores_per_socket == 1 && counts.sockets > 8 {
        counts = Counts::new(1, counts.sockets, counts.threads_per_core);
    }
    let gpus = gpus(gres);
    counts.gpus = gpus.iter().map(|(_, count)| count).sum();
    if counts.hwthreads() > MAX_HWTHREADS.into() || counts.gpus > MAX_GPUS {
        return None;
    }
    let mut features: Vec<String> = features
        .split(',')
        .filter(|name| !["(null)", ""].contains(name))
        .map(String::from)
        .collect();
    features.sort();
    // 1 MiB is what Slurm reports of a node whose memory it was never told.
    let memory = number(memory).filter(|mebibytes| *mebibytes > reserved.mebibytes.max(1));
    let memory = memory.map(|mebibytes| Bytes(u64::from(mebibytes - reserved.mebibytes) * MIB));
    let mut gpu_types = BTreeMap::new();
    for (name, count) in gpus
        .iter()
        .filter(|_| gpus.iter().all(|(name, _)| name.is_some()))
    {
        *gpu_types
            .entry(name.unwrap_or_default().to_owned())
            .or_default() += count;
    }
    let gpu_types = gpu_types
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .collect();
    let kind = Kind {
        features,
        gpu_types,
        ..Kind::new(counts.topology(), memory)
    };
    let reserved_cpus = reserved.cpus(&kind.topology);
    if reserved_cpus.is_empty() || reserved_cpus == kind.topology.cpus() {
        return Some((kind, cpus));
    }
    let kind = kind.reserving(reserved_cpus);
    let slots = u64::from(cpus) * u64::from(kind.usable.core_count())
        / u64::from(kind.topology.core_count());
    Some((kind, (slots as u32).max(1)))
}

/// The (type, count) of each `gpu:a100:4(S:0,1)` or `gpu:4`.
fn gpus(gres: &str) -> Vec<(Option<&str>, u32)> {
    let entries = gres.split(',').map(|entry| {
        entry
            .split('(')
            .next()
            .unwrap_or_default()
            .split(':')
            .collect::<Vec<_>>()
    });
    let gpus = entries.filter_map(|parts| match parts[..] {
        ["gpu"] => Some((None, 1)),
        ["gpu", count] => Some((None, count.parse::<u16>().ok()?.into())),
        ["gpu", name, .., count] => Some((Some(name), count.parse::<u16>().ok()?.into())),
        _ => None,
    });
    gpus.collect()
}

/// `30:00` is minutes and seconds here.
pub fn time_limit(text: &str) -> Option<Seconds> {
    if text.matches(':').count() == 1 {
        format!("00:{text}").parse().ok()
    } else {
        text.parse().ok()
    }
}
