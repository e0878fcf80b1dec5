//! A cluster as a table and as JSON.

use std::fmt::Write;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::fields::FORMAT;
use jobtile_core::words::{count, one_line};
use serde_json::json;

use super::seating::shape;

pub fn text(cluster: &Cluster) -> String {
    let cores: u64 = cluster
        .nodes()
        .iter()
        .map(|nodes| nodes.hosts.len() * u64::from(nodes.kind.topology.core_count()))
        .sum();
    let version = cluster
        .scheduler_version
        .as_ref()
        .map_or(String::new(), |version| format!(" {version}"));
    let scheduler = cluster.scheduler.map_or(String::new(), |scheduler| {
        format!(" ({}{version})", scheduler.title())
    });
    let mut text = format!(
        "{}{scheduler}: {}, {}\n\n",
        one_line(&cluster.name),
        count(cluster.hosts().len(), "node"),
        count(cores, "core")
    );
    let heading = [
        "hosts",
        "nodes",
        "shape",
        "NUMA",
        "memory",
        "GPUs",
        "reserved CPUs",
        "features",
        "queues",
    ];
    let rows = cluster.nodes().iter().map(|nodes| {
        let (kind, topology) = (&nodes.kind, &nodes.kind.topology);
        let gpus = Some(topology.gpu_count()).filter(|gpus| *gpus > 0);
        let types: Vec<String> = kind
            .gpu_types
            .iter()
            .filter(|_| gpus.is_some())
            .map(|(name, count)| format!("{count} {name}"))
            .collect();
        let queue = |queue: &String| {
            if cluster.default_queue.as_ref() == Some(queue) {
                format!("{queue} (default)")
            } else {
                queue.clone()
            }
        };
        vec![
            nodes.hosts.to_string(),
            nodes.hosts.len().to_string(),
            shape(topology),
            topology.numa_domains().to_string(),
            kind.memory
                .map_or("unknown".into(), |memory| memory.rounded()),
            if types.is_empty() {
                gpus.map_or(String::new(), |gpus| gpus.to_string())
            } else {
                types.join(", ")
            },
            kind.reserved_cpus.to_string(),
            kind.features.join(","),
            nodes.queues.iter().map(queue).collect::<Vec<_>>().join(","),
        ]
    });
    text += &super::table(
        "",
        &std::iter::once(heading.map(String::from).to_vec())
            .chain(rows)
            .collect::<Vec<_>>(),
    );
    if !cluster.parallel_environments.is_empty() {
        let rows = cluster
            .parallel_environments
            .iter()
            .map(|one| vec![one.name.clone(), one.rule.to_string(), one.queues.join(",")]);
        let heading = ["parallel environment", "rule", "queues"]
            .map(String::from)
            .to_vec();
        let _ = write!(
            text,
            "\n{}",
            super::table(
                "",
                &std::iter::once(heading).chain(rows).collect::<Vec<_>>()
            )
        );
    }
    if !cluster.down.is_empty() {
        let _ = writeln!(text, "\nDown or closed now: {}", cluster.down);
    }
    text
}

pub fn json(cluster: &Cluster) -> serde_json::Value {
    let nodes = cluster.kinds().into_iter().map(|(kind, hosts)| {
        let topology = &kind.topology;
        json!({
            "names": hosts.to_string(),
            "sockets": topology.sockets(),
            "numa_domains": topology.numa_domains(),
            "cores": topology.core_count(),
            "hwthreads": topology.hwthreads(),
            "memory_bytes": kind.memory.map(|memory| memory.0),
            "gpus": topology.gpu_count(),
        })
    });
    let environments = cluster
        .parallel_environments
        .iter()
        .map(|one| json!({"name": one.name, "allocation_rule": one.rule.to_string()}));
    json!({
        "format": FORMAT,
        "name": cluster.name,
        "scheduler": cluster.scheduler.map(SchedulerName::key),
        "scheduler_version": cluster.scheduler_version.as_ref().map(ToString::to_string),
        "nodes": nodes.collect::<Vec<_>>(),
        "queues": cluster.queues(),
        "parallel_environments": environments.collect::<Vec<_>>(),
    })
}
