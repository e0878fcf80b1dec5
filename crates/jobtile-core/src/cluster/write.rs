//! A cluster as the values of a cluster file that reads back the same.

use std::collections::BTreeMap;
use std::fmt;

use super::read::GPU_VENDORS;
use super::{AllocationRule, Cluster, CpuMeans, MemoryScope, Nodes, SchedulerName};
use crate::fields::FORMAT;
use crate::job::Launcher;
use crate::topology::Topology;
use crate::value::{Item, Table};

impl fmt::Display for AllocationRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(slots) => write!(f, "{slots}"),
            Self::OneHost => f.write_str("$pe_slots"),
            Self::FillUp => f.write_str("$fill_up"),
            Self::RoundRobin => f.write_str("$round_robin"),
        }
    }
}

fn some<T: Into<Item>>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(items.into_iter().collect::<Vec<T>>()).filter(|items| !items.is_empty())
}

fn filled(table: Table) -> Option<Table> {
    (!table.is_empty()).then_some(table)
}

fn map<V, T: Into<Item>>(values: &BTreeMap<String, V>, write: impl Fn(&V) -> T) -> Option<Table> {
    filled(values.iter().fold(Table::default(), |table, (key, value)| {
        table.with(key, write(value))
    }))
}

impl Cluster {
    pub fn to_table(&self) -> Table {
        let environments = self.parallel_environments.iter().map(|environment| {
            Table::default()
                .with("name", environment.name.as_str())
                .with("allocation_rule", environment.rule.to_string())
                .with_some("queues", some(environment.queues.clone()))
                .with_some("slots", environment.slots)
                .with_some(
                    "control_slaves",
                    (!environment.control_slaves).then_some(false),
                )
        });
        let applications = self.applications.iter().map(|application| {
            let environment = application.environment.iter().cloned().collect();
            Table::default()
                .with("name", application.name.as_str())
                .with_some("version", application.version.clone())
                .with("command", application.command.clone())
                .with_some("setup", some(application.setup.clone()))
                .with_some("environment", map(&environment, String::clone))
        });
        let scope = self.sge.memory_scope;
        let sge = Table::default()
            .with_some("exclusive_resource", self.sge.exclusive_resource.clone())
            .with_some("memory_resource", self.sge.memory_resource.clone())
            .with_some(
                "memory_scope",
                (scope != MemoryScope::Slot).then_some(MemoryScope::ALL[scope as usize].0),
            )
            .with_some("gpu_resource", self.sge.gpu_resource.clone())
            .with_some(
                "default_memory",
                self.sge.default_memory.map(|memory| memory.to_string()),
            );
        let site = Table::default()
            .with("format", FORMAT)
            .with("name", self.name.as_str())
            .with_some("scheduler", self.scheduler.map(SchedulerName::key))
            .with_some(
                "scheduler_version",
                self.scheduler_version.as_ref().map(ToString::to_string),
            )
            .with_some("ssh", self.ssh.clone())
            .with_some("default_queue", self.default_queue.clone())
            .with_some("launcher", self.launcher.map(Launcher::key))
            .with_some("shared_directory", self.shared_directory.clone())
            .with_some("cpu_means", self.cpu_means.map(CpuMeans::key))
            .with_some("max_array_size", self.max_array_size)
            .with_some(
                "walltime_limits",
                map(&self.walltime_limits, ToString::to_string),
            )
            .with_some("defaults", filled(self.defaults.clone()))
            .with_some("sge", filled(sge));
        self.settings
            .add_to(site)
            .with(
                "nodes",
                self.nodes.iter().map(nodes_table).collect::<Vec<_>>(),
            )
            .with_some("parallel_environment", some(environments))
            .with_some("application", some(applications))
            .with_some(
                "filesystems",
                filled(self.filesystems.iter().fold(Table::default(), |all, one| {
                    all.with(&one.name, one.to_table())
                })),
            )
            .with_some(
                "transfer",
                filled(self.transfers.iter().fold(Table::default(), |all, one| {
                    all.with(&one.scheme, one.to_table())
                })),
            )
    }
}

fn nodes_table(nodes: &Nodes) -> Table {
    let kind = &nodes.kind;
    let counts = kind.topology.counts();
    let gpu_type = match &kind.gpu_types[..] {
        [] => None,
        [(name, count)] if *count == kind.topology.gpu_count() => Some(Item::from(name.clone())),
        several => map(&several.iter().cloned().collect(), |count| *count).map(Item::from),
    };
    let table = Table::default()
        .with("names", nodes.hosts.to_string())
        .with_some("sockets", counts.map(|counts| counts.sockets))
        .with_some(
            "cores_per_socket",
            counts.map(|counts| counts.cores_per_socket),
        )
        .with_some(
            "threads_per_core",
            counts
                .map(|counts| counts.threads_per_core)
                .filter(|threads| *threads > 1),
        )
        .with_some(
            "numa_domains",
            counts
                .filter(|c| c.numa_domains != c.sockets)
                .map(|counts| counts.numa_domains),
        )
        .with_some("memory", kind.memory.map(|memory| memory.to_string()))
        .with_some(
            "gpus",
            counts.map(|counts| counts.gpus).filter(|gpus| *gpus > 0),
        )
        .with_some("gpu_type", gpu_type)
        .with_some(
            "reserved_cpus",
            (!kind.reserved_cpus.is_empty()).then(|| kind.reserved_cpus.to_string()),
        )
        .with_some("features", some(kind.features.clone()))
        .with_some("queues", some(nodes.queues.clone()))
        .with_some("slots", nodes.slots)
        .with_some("queue_slots", map(&nodes.queue_slots, |slots| *slots))
        .with_some("consumables", map(&nodes.consumables, ToString::to_string));
    nodes.facts.add_to(table).with_some(
        "topology",
        counts.is_none().then(|| topology_table(&kind.topology)),
    )
}

/// Any node, core by core.
pub fn topology_table(topology: &Topology) -> Table {
    let groups = topology
        .cores()
        .chunk_by(|a, b| (a.socket, a.numa, a.l3) == (b.socket, b.numa, b.l3))
        .map(|cores| {
            Table::default()
                .with("socket", cores[0].socket)
                .with_some("numa", cores[0].numa)
                .with("l3", cores[0].l3)
                .with(
                    "cores",
                    cores
                        .iter()
                        .map(|core| core.cpus.to_string())
                        .collect::<Vec<_>>(),
                )
        });
    let gpus = topology.gpus().iter().map(|gpu| {
        Table::default()
            .with("near", gpu.near.to_string())
            .with("vendor", GPU_VENDORS[gpu.vendor as usize].0)
    });
    Table::default()
        .with("numa_domains", topology.numa_domains())
        .with_some("groups", some(groups))
        .with_some("gpus", some(gpus))
}
