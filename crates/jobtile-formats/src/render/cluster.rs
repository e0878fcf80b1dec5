//! Describes a cluster as a table and as JSON.

use std::fmt::Write;

use jobtile_core::cluster::{Cluster, NodeType, SchedulerName};
use jobtile_core::fields::FORMAT;
use jobtile_core::words::{count, one_line};
use serde_json::json;

use super::run_view::shape;

fn headline(cluster: &Cluster) -> String {
    let mut cores = 0;
    for nodes in cluster.nodes() {
        cores += nodes.hosts.len() * u64::from(nodes.node_type.topology.core_count());
    }
    let scheduler = match (cluster.scheduler, &cluster.scheduler_version) {
        (Some(scheduler), Some(version)) => format!(" ({} {version})", scheduler.title()),
        (Some(scheduler), None) => format!(" ({})", scheduler.title()),
        (None, _) => String::new(),
    };
    format!(
        "{}{scheduler}: {}, {}",
        one_line(&cluster.name),
        count(cluster.hosts().len(), "node"),
        count(cores, "core")
    )
}

fn gpu_cell(node_type: &NodeType) -> String {
    if node_type.has_unknown_gpus {
        return "unknown".into();
    }
    let gpus = node_type.topology.gpu_count();
    if gpus == 0 {
        return String::new();
    }
    if node_type.gpu_types.is_empty() {
        return gpus.to_string();
    }
    let types: Vec<String> = node_type
        .gpu_types
        .iter()
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    types.join(", ")
}

fn queue_cell(cluster: &Cluster, queues: &[String]) -> String {
    let mut names = Vec::new();
    for queue in queues {
        if cluster.default_queue.as_ref() == Some(queue) {
            names.push(format!("{queue} (default)"));
        } else {
            names.push(queue.clone());
        }
    }
    names.join(",")
}

fn node_table(cluster: &Cluster) -> String {
    let headings = [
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
    let mut rows = vec![headings.map(String::from).to_vec()];
    for nodes in cluster.nodes() {
        let node_type = &nodes.node_type;
        rows.push(vec![
            nodes.hosts.to_string(),
            nodes.hosts.len().to_string(),
            shape(&node_type.topology),
            node_type.topology.numa_domains().to_string(),
            node_type
                .memory
                .map_or("unknown".into(), |memory| memory.rounded()),
            gpu_cell(node_type),
            node_type.reserved_cpus.to_string(),
            node_type.features.join(","),
            queue_cell(cluster, &nodes.queues),
        ]);
    }
    super::table("", &rows)
}

fn parallel_environment_table(cluster: &Cluster) -> String {
    let headings = ["parallel environment", "rule", "queues"];
    let mut rows = vec![headings.map(String::from).to_vec()];
    for environment in &cluster.parallel_environments {
        rows.push(vec![
            environment.name.clone(),
            environment.rule.to_string(),
            environment.queues.join(","),
        ]);
    }
    super::table("", &rows)
}

/// Describes a cluster's nodes and parallel environments for a terminal.
pub fn text(cluster: &Cluster) -> String {
    let mut text = format!("{}\n\n{}", headline(cluster), node_table(cluster));
    if !cluster.parallel_environments.is_empty() {
        let _ = write!(text, "\n{}", parallel_environment_table(cluster));
    }
    if !cluster.down.is_empty() {
        let _ = writeln!(text, "\nDown or closed now: {}", cluster.down);
    }
    text
}

/// Describes a cluster as JSON, with one entry for each node type.
pub fn json(cluster: &Cluster) -> serde_json::Value {
    let nodes = cluster.node_types().into_iter().map(|(node_type, hosts)| {
        let topology = &node_type.topology;
        json!({
            "names": hosts.to_string(),
            "sockets": topology.sockets(),
            "numa_domains": topology.numa_domains(),
            "cores": topology.core_count(),
            "hwthreads": topology.hwthreads(),
            "memory_bytes": node_type.memory.map(|memory| memory.0),
            "gpus": (!node_type.has_unknown_gpus).then(|| topology.gpu_count()),
        })
    });
    let environments = cluster.parallel_environments.iter().map(|environment| {
        json!({
            "name": environment.name,
            "allocation_rule": environment.rule.to_string(),
        })
    });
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
