//! Writes a cluster as the values of a cluster file that reads back the same.

use std::collections::BTreeMap;
use std::fmt;

use super::{
    AllocationRule, Application, Cluster, CpuMeans, MemoryScope, NodeGroup, NodeType,
    ParallelEnvironment, SchedulerName, SgeSite,
};
use crate::fields::FORMAT;
use crate::launcher::Launcher;
use crate::topology::{Core, Gpu, GpuVendor, Topology};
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

/// The items as a list, or `None` if there are none, so that the key is left out.
fn nonempty_list<T: Into<Item>>(items: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    let items: Vec<T> = items.into_iter().collect();
    if items.is_empty() { None } else { Some(items) }
}

fn nonempty_table(table: Table) -> Option<Table> {
    if table.is_empty() { None } else { Some(table) }
}

fn nonempty_map<V, T: Into<Item>>(
    values: &BTreeMap<String, V>,
    write: impl Fn(&V) -> T,
) -> Option<Table> {
    let mut table = Table::default();
    for (key, value) in values {
        table.set(key, write(value));
    }
    nonempty_table(table)
}

impl Cluster {
    /// The cluster as a cluster file's values. Keys that have their default value are left out.
    pub fn to_table(&self) -> Table {
        let version = self.scheduler_version.as_ref().map(ToString::to_string);
        let walltime_limits = nonempty_map(&self.walltime_limits, ToString::to_string);
        let nodes: Vec<Table> = self.nodes.iter().map(nodes_table).collect();
        let environments = self.parallel_environments.iter().map(environment_table);
        let applications = self.applications.iter().map(application_table);
        let mut filesystems = Table::default();
        for filesystem in &self.filesystems {
            filesystems.set(&filesystem.name, filesystem.to_table());
        }
        let mut transfers = Table::default();
        for commands in &self.transfers {
            transfers.set(&commands.scheme, commands.to_table());
        }

        let site = Table::default()
            .with("format", FORMAT)
            .with("name", self.name.as_str())
            .with_some("scheduler", self.scheduler.map(SchedulerName::key))
            .with_some("scheduler_version", version)
            .with_some("ssh", self.ssh.clone())
            .with_some("default_queue", self.default_queue.clone())
            .with_some("launcher", self.launcher.map(Launcher::key))
            .with_some("shared_directory", self.shared_directory.clone())
            .with_some("cpu_means", self.cpu_means.map(CpuMeans::key))
            .with_some("max_array_size", self.max_array_size)
            .with_some("walltime_limits", walltime_limits)
            .with_some("defaults", nonempty_table(self.defaults.clone()))
            .with_some("scripts", nonempty_table(self.scripts.to_table()))
            .with_some("sge", nonempty_table(sge_table(&self.sge)));
        self.settings
            .add_to(site)
            .with("nodes", nodes)
            .with_some("parallel_environment", nonempty_list(environments))
            .with_some("application", nonempty_list(applications))
            .with_some("filesystems", nonempty_table(filesystems))
            .with_some("transfer", nonempty_table(transfers))
    }
}

fn environment_table(environment: &ParallelEnvironment) -> Table {
    let mut table = Table::default()
        .with("name", environment.name.as_str())
        .with("allocation_rule", environment.rule.to_string())
        .with_some("queues", nonempty_list(environment.queues.clone()))
        .with_some("slots", environment.slots);
    if !environment.control_slaves {
        table.set("control_slaves", false);
    }
    table
}

fn application_table(application: &Application) -> Table {
    let environment = application.environment.iter().cloned().collect();
    Table::default()
        .with("name", application.name.as_str())
        .with_some("version", application.version.clone())
        .with("command", application.command.clone())
        .with_some("setup", nonempty_list(application.setup.clone()))
        .with_some("environment", nonempty_map(&environment, String::clone))
}

fn sge_table(sge: &SgeSite) -> Table {
    let mut table = Table::default()
        .with_some("exclusive_resource", sge.exclusive_resource.clone())
        .with_some("memory_resource", sge.memory_resource.clone());
    if sge.memory_scope != MemoryScope::Slot {
        table.set("memory_scope", sge.memory_scope.key());
    }
    let default_memory = sge.default_memory.map(|memory| memory.to_string());
    table
        .with_some("gpu_resource", sge.gpu_resource.clone())
        .with_some("default_memory", default_memory)
}

/// Describes the nodes by counts if some give exactly their topology, and else core by core.
fn nodes_table(nodes: &NodeGroup) -> Table {
    let node_type = &nodes.node_type;
    let counts = node_type.topology.counts();
    let mut table = Table::default().with("names", nodes.hosts.to_string());
    if let Some(counts) = counts {
        table.set("sockets", counts.sockets);
        table.set("cores_per_socket", counts.cores_per_socket);
        if counts.threads_per_core > 1 {
            table.set("threads_per_core", counts.threads_per_core);
        }
        if counts.numa_domains != counts.sockets {
            table.set("numa_domains", counts.numa_domains);
        }
    }
    if let Some(memory) = node_type.memory {
        table.set("memory", memory.to_string());
    }
    if node_type.has_unknown_gpus {
        table.set("gpus", super::UNKNOWN_GPUS);
    } else if let Some(counts) = counts
        && counts.gpus > 0
    {
        table.set("gpus", counts.gpus);
    }
    if let Some(gpu_type) = gpu_type_item(node_type) {
        table.set("gpu_type", gpu_type);
    }
    if !node_type.reserved_cpus.is_empty() {
        table.set("reserved_cpus", node_type.reserved_cpus.to_string());
    }
    let queue_slots = nonempty_map(&nodes.queue_slots, |slots| *slots);
    let consumables = nonempty_map(&nodes.consumables, ToString::to_string);
    table = table
        .with_some("features", nonempty_list(node_type.features.clone()))
        .with_some("queues", nonempty_list(nodes.queues.clone()))
        .with_some("slots", nodes.slots)
        .with_some("queue_slots", queue_slots)
        .with_some("consumables", consumables);
    table = nodes.facts.add_to(table);
    if counts.is_none() {
        table.set("topology", topology_table(&node_type.topology));
    }
    table
}

/// The name of the type that all the GPUs have, or else a table with the count of each type.
fn gpu_type_item(node_type: &NodeType) -> Option<Item> {
    if let [(name, count)] = &node_type.gpu_types[..]
        && *count == node_type.topology.gpu_count()
    {
        return Some(name.clone().into());
    }
    let counts = node_type.gpu_types.iter().cloned().collect();
    nonempty_map(&counts, |count| *count).map(Item::from)
}

/// Describes any node, however irregular, core by core.
pub fn topology_table(topology: &Topology) -> Table {
    let groups = topology
        .cores()
        .chunk_by(|a, b| a.socket == b.socket && a.numa == b.numa && a.l3 == b.l3)
        .map(core_group_table);
    let gpus = topology.gpus().iter().map(gpu_table);
    Table::default()
        .with("numa_domains", topology.numa_domains())
        .with_some("groups", nonempty_list(groups))
        .with_some("gpus", nonempty_list(gpus))
}

fn core_group_table(cores: &[Core]) -> Table {
    let cpus: Vec<String> = cores.iter().map(|core| core.cpus.to_string()).collect();
    Table::default()
        .with("socket", cores[0].socket)
        .with_some("numa", cores[0].numa)
        .with("l3", cores[0].l3)
        .with("cores", cpus)
}

fn gpu_table(gpu: &Gpu) -> Table {
    let vendor = match gpu.vendor {
        GpuVendor::Unknown => "unknown",
        GpuVendor::Nvidia => "nvidia",
        GpuVendor::Amd => "amd",
        GpuVendor::Intel => "intel",
    };
    Table::default()
        .with("near", gpu.near.to_string())
        .with("vendor", vendor)
}
