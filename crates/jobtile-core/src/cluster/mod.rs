//! A cluster: its nodes, grouped by type, and what its scheduler offers.

mod facts;
mod hardware;
mod read;
mod scheduler;
mod scripts;
mod settings;
mod version;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use facts::{Facts, FileSystem, TransferCommands};
pub use hardware::{Hardware, read_topology};
pub use scheduler::{NativeKey, SchedulerName};
pub use scripts::ScriptHabits;
pub use settings::{Setting, Settings};
pub use version::Version;
pub use write::topology_table;

use crate::hostlist::HostList;
use crate::idset::IdSet;
use crate::launcher::Launcher;
use crate::named_enum::named_enum;
use crate::topology::Topology;
use crate::units::{Bytes, Seconds};
use crate::value::Table;

/// The name of a cluster whose file gives none.
pub const UNNAMED: &str = "cluster";

/// The value of `gpus` for nodes whose number of GPUs is not known.
pub const UNKNOWN_GPUS: &str = "unknown";

named_enum! {
    /// What "CPU" stands for in formats that use the word.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum CpuMeans {
        /// A CPU is a whole socket.
        Socket = "socket",
        /// A CPU is a physical core.
        #[default]
        Core = "core",
        /// A CPU is a hardware thread.
        Hwthread = "hwthread",
    }
}

/// Nodes of equal shape, memory, GPUs and features.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeType {
    /// All the hardware of a node, including its reserved CPUs.
    pub topology: Arc<Topology>,
    /// The CPUs that no rank gets.
    pub reserved_cpus: IdSet,
    /// The topology without the reserved CPUs.
    pub usable: Arc<Topology>,
    /// The memory of a node, if it is known.
    pub memory: Option<Bytes>,
    /// Each type of GPU with its number per node. The list is empty if the type is unknown.
    pub gpu_types: Vec<(String, u32)>,
    /// Whether the number of GPUs is unknown. Any that the topology has are then only assumed.
    pub has_unknown_gpus: bool,
    /// The site's labels for the nodes, which a job can ask for with `features`.
    pub features: Vec<String>,
}

impl NodeType {
    /// A node type with no reserved CPUs, no features and no known type of GPU.
    pub fn new(topology: Topology, memory: Option<Bytes>) -> Self {
        let topology = Arc::new(topology);
        let usable = Arc::clone(&topology);
        Self {
            topology,
            usable,
            reserved_cpus: IdSet::default(),
            memory,
            gpu_types: Vec::new(),
            has_unknown_gpus: false,
            features: Vec::new(),
        }
    }

    /// Whether the nodes have a feature. `wanted` may name alternatives, as in `a|b`.
    pub fn has_feature(&self, wanted: &str) -> bool {
        wanted
            .split('|')
            .any(|name| self.features.iter().any(|feature| feature == name))
    }

    /// How many GPUs of the `wanted` type a node has. A type that is unknown on either side
    /// matches any.
    pub fn gpus_of_type(&self, wanted: Option<&str>) -> u32 {
        let Some(wanted) = wanted else {
            return self.usable.gpu_count();
        };
        if self.gpu_types.is_empty() {
            return self.usable.gpu_count();
        }
        self.gpu_types
            .iter()
            .filter(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map(|(_, count)| count)
            .sum()
    }

    /// The names of the types of GPU that the nodes have.
    pub fn gpu_type_names(&self) -> impl Iterator<Item = &str> {
        self.gpu_types.iter().map(|(name, _)| name.as_str())
    }

    /// The same node type with these CPUs kept from jobs.
    pub fn reserving(self, reserved_cpus: IdSet) -> Self {
        let usable_cpus = self.topology.cpus().difference(&reserved_cpus);
        Self {
            usable: Arc::new(self.topology.restricted(&usable_cpus)),
            reserved_cpus,
            ..self
        }
    }
}

/// Hosts of one type that the scheduler treats alike too.
#[derive(Clone, Debug)]
pub struct NodeGroup {
    /// The names of the hosts.
    pub hosts: HostList,
    /// Within a cluster, equal types share one `Arc`, so they can be compared by address.
    pub node_type: Arc<NodeType>,
    /// What else is known of each host.
    pub facts: Facts,
    /// The queues that the hosts are in. If none is listed, they may be in any.
    pub queues: Vec<String>,
    /// How many CPUs or slots the scheduler counts on each host.
    pub slots: Option<u32>,
    /// The queues in which a host has another number of slots.
    pub queue_slots: BTreeMap<String, u32>,
    /// What each host holds of Grid Engine's memory consumables.
    pub consumables: BTreeMap<String, Bytes>,
}

impl NodeGroup {
    /// Hosts of one type, of which nothing else is known.
    pub fn new(hosts: HostList, node_type: NodeType) -> Self {
        Self {
            hosts,
            node_type: Arc::new(node_type),
            facts: Facts::default(),
            queues: Vec::new(),
            slots: None,
            queue_slots: BTreeMap::new(),
            consumables: BTreeMap::new(),
        }
    }

    /// The same hosts with `count` GPUs each, if their number is unknown.
    pub fn assuming_gpus(&self, count: u32) -> Self {
        let old = &self.node_type;
        if !old.has_unknown_gpus {
            return self.clone();
        }
        let node_type = NodeType {
            topology: Arc::new(Topology::clone(&old.topology).with_even_gpus(count)),
            usable: Arc::new(Topology::clone(&old.usable).with_even_gpus(count)),
            ..NodeType::clone(old)
        };
        Self {
            node_type: Arc::new(node_type),
            ..self.clone()
        }
    }

    /// Whether the hosts are in `queue`, which may name several with commas between them. Hosts
    /// that state no queue may be in any.
    pub fn serves(&self, queue: &str) -> bool {
        self.queues.is_empty()
            || queue
                .split(',')
                .any(|name| self.queues.iter().any(|served| served == name))
    }

    /// How many slots each host has in `queue`, or in general.
    pub fn slots_in(&self, queue: Option<&str>) -> Option<u32> {
        queue
            .and_then(|queue| self.queue_slots.get(queue).copied())
            .or(self.slots)
    }

    /// How many of the scheduler's slots make one core, or `usual` if the cluster does not say.
    pub fn slots_per_core(&self, queue: Option<&str>, usual: u32) -> u32 {
        let Some(slots) = self.slots_in(queue) else {
            return usual;
        };
        let mut cores = self.node_type.topology.core_count();
        if !slots.is_multiple_of(cores) {
            // The scheduler's count leaves out the reserved cores.
            cores = self.node_type.usable.core_count();
        }
        (slots / cores).max(1)
    }

    /// Whether the scheduler hands out the reserved CPUs too. It does unless its `slots` leave them
    /// out.
    pub fn counts_reserved_cpus(&self) -> bool {
        !self.node_type.reserved_cpus.is_empty()
            && self
                .slots
                .is_none_or(|slots| slots.is_multiple_of(self.node_type.topology.core_count()))
    }

    fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.node_type, &other.node_type)
            && self.facts == other.facts
            && self.queues == other.queues
            && self.slots == other.slots
            && self.queue_slots == other.queue_slots
            && self.consumables == other.consumables
    }
}

/// How a Grid Engine parallel environment spreads a job's slots over hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationRule {
    /// Each host gives exactly this many slots.
    Fixed(u32),
    /// All slots are on one host: `$pe_slots`.
    OneHost,
    /// Each host is filled before the next is used: `$fill_up`.
    FillUp,
    /// The hosts give one slot each in turn: `$round_robin`.
    RoundRobin,
}

/// A Grid Engine parallel environment, which a job names with `-pe`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParallelEnvironment {
    /// The name that `-pe` takes.
    pub name: String,
    /// How it spreads slots over hosts.
    pub rule: AllocationRule,
    /// The queues that offer it; all of them if empty.
    pub queues: Vec<String>,
    /// The maximum number of slots that it hands out at once.
    pub slots: Option<u32>,
    /// Whether a job may start processes on its other hosts.
    pub control_slaves: bool,
}

named_enum! {
    /// Whether Grid Engine's memory resource is requested per slot, per host or per job.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum MemoryScope {
        /// The requested amount is consumed for each slot.
        #[default]
        Slot = "slot",
        /// The requested amount is consumed once on each host.
        Host = "host",
        /// The requested amount is consumed once for the job.
        Job = "job",
    }
}

/// The names that a Grid Engine site has given to its resources.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SgeSite {
    /// The resource that asks for hosts with no other job on them.
    pub exclusive_resource: Option<String>,
    /// The resource that asks for memory, such as `h_vmem`.
    pub memory_resource: Option<String>,
    /// What an amount of the memory resource is counted for.
    pub memory_scope: MemoryScope,
    /// A resource map of Cluster Scheduler, whose ids are the numbers of a host's GPUs.
    pub gpu_resource: Option<String>,
    /// What a slot consumes of the memory resource when the job asks for nothing.
    pub default_memory: Option<Bytes>,
}

/// A program in the site's catalogue, which a job can name with `application`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Application {
    /// The program's name in the catalogue.
    pub name: String,
    /// The version, which a job can ask for as `name@version`.
    pub version: Option<String>,
    /// The program and its first arguments.
    pub command: Vec<String>,
    /// Shell lines that run before the job's own `setup`.
    pub setup: Vec<String>,
    /// The variables that the program needs. A job's own variables override them.
    pub environment: Vec<(String, String)>,
}

/// A site's nodes and settings, read from a cluster file or reported by the scheduler.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// The cluster's name, or [`UNNAMED`].
    pub name: String,
    /// The cluster's scheduler, if it is known.
    pub scheduler: Option<SchedulerName>,
    /// The scheduler's version, if it is known. See [`Cluster::version_of`].
    pub scheduler_version: Option<Version>,
    nodes: Vec<NodeGroup>,
    /// The queue of a job that names none.
    pub default_queue: Option<String>,
    /// The maximum number of members that the scheduler takes in one array.
    pub max_array_size: Option<u32>,
    /// The maximum walltime of each queue that has one.
    pub walltime_limits: BTreeMap<String, Seconds>,
    /// The job keys that apply where a job does not give them.
    pub defaults: Table,
    /// The site's launcher, for a job that names none.
    pub launcher: Option<Launcher>,
    /// A directory that every node sees, if the job store is not one.
    pub shared_directory: Option<String>,
    /// What "CPU" stands for in JSDL and SAGA documents.
    pub cpu_means: Option<CpuMeans>,
    /// The parallel environments of a Grid Engine site.
    pub parallel_environments: Vec<ParallelEnvironment>,
    /// The resources of a Grid Engine site.
    pub sge: SgeSite,
    /// How the site has set up any other scheduler.
    pub settings: Settings,
    /// The habits of the site that its users' scripts count on.
    pub scripts: ScriptHabits,
    /// The login node, if the scheduler is not on this machine.
    pub ssh: Option<String>,
    /// The site's catalogue of programs.
    pub applications: Vec<Application>,
    /// The file systems that the site states.
    pub filesystems: Vec<FileSystem>,
    /// The site's commands for copying URLs, by scheme.
    pub transfers: Vec<TransferCommands>,
    /// Whether the scheduler has just reported the cluster. No cluster file holds this field or
    /// those after it.
    pub is_discovered: bool,
    /// Whether the default queue is only the scheduler's, which the site's own rules may overrule
    /// for each job.
    pub site_chooses_queue: bool,
    /// The hosts that are down or closed now.
    pub down: HostList,
    /// The hosts that other jobs are using now.
    pub busy: HostList,
    /// The cores that are still free on busy hosts, where the scheduler says so.
    pub free_cores: BTreeMap<String, u32>,
}

impl Cluster {
    /// A cluster with no nodes and default settings.
    pub fn new(name: impl Into<String>, scheduler: Option<SchedulerName>) -> Self {
        Self {
            name: name.into(),
            scheduler,
            ..Self::default()
        }
    }

    /// The version of `scheduler`, unless the cluster has another scheduler. Callers take an
    /// unknown version to be the current one.
    pub fn version_of(&self, scheduler: SchedulerName) -> Option<&Version> {
        if self.scheduler.is_some_and(|actual| actual != scheduler) {
            return None;
        }
        self.scheduler_version.as_ref()
    }

    /// The longest time that any of `queues` allows, and that queue. Returns `None` if one of them
    /// has no limit.
    pub fn walltime_limit<'a>(
        &self,
        queues: impl IntoIterator<Item = &'a str>,
    ) -> Option<(Seconds, &'a str)> {
        let mut longest = None;
        for queue in queues {
            let limit = *self.walltime_limits.get(queue)?;
            longest = longest.max(Some((limit, queue)));
        }
        longest
    }

    /// The groups of alike hosts, in the order in which they were added.
    pub fn nodes(&self) -> &[NodeGroup] {
        &self.nodes
    }

    /// Adds hosts, merging them into a group that is alike if there is one.
    pub fn add(&mut self, mut nodes: NodeGroup) {
        if let Some(same) = self.nodes.iter().find(|old| {
            Arc::ptr_eq(&old.node_type, &nodes.node_type) || old.node_type == nodes.node_type
        }) {
            nodes.node_type = Arc::clone(&same.node_type);
        }
        match self.nodes.iter_mut().find(|old| old.is_like(&nodes)) {
            Some(old) => old.hosts.extend(&nodes.hosts),
            None => self.nodes.push(nodes),
        }
    }

    /// The same site with other nodes.
    pub fn with_nodes(&self, nodes: impl IntoIterator<Item = NodeGroup>) -> Self {
        let mut cluster = Self {
            nodes: Vec::new(),
            ..self.clone()
        };
        for group in nodes {
            cluster.add(group);
        }
        cluster
    }

    /// Whether the number of GPUs is unknown for any host.
    pub fn has_unknown_gpus(&self) -> bool {
        self.nodes
            .iter()
            .any(|nodes| nodes.node_type.has_unknown_gpus)
    }

    /// The same site with `count` GPUs on each host whose number is unknown.
    pub fn assuming_gpus(&self, count: u32) -> Self {
        self.with_nodes(self.nodes.iter().map(|nodes| nodes.assuming_gpus(count)))
    }

    /// Each node type, with all the hosts of that type.
    pub fn node_types(&self) -> Vec<(&Arc<NodeType>, HostList)> {
        let mut node_types: Vec<(&Arc<NodeType>, HostList)> = Vec::new();
        for nodes in &self.nodes {
            match node_types
                .iter_mut()
                .find(|(node_type, _)| Arc::ptr_eq(node_type, &nodes.node_type))
            {
                Some((_, hosts)) => hosts.extend(&nodes.hosts),
                None => node_types.push((&nodes.node_type, nodes.hosts.clone())),
            }
        }
        node_types
    }

    /// All the cluster's hosts.
    pub fn hosts(&self) -> HostList {
        let mut hosts = HostList::default();
        for nodes in &self.nodes {
            hosts.extend(&nodes.hosts);
        }
        hosts
    }

    /// The group that `host` belongs to.
    pub fn nodes_of(&self, host: &str) -> Option<&NodeGroup> {
        self.nodes.iter().find(|nodes| nodes.hosts.contains(host))
    }

    /// The names of the queues that any host is in, sorted.
    pub fn queues(&self) -> Vec<&str> {
        let mut queues: Vec<&str> = self
            .nodes
            .iter()
            .flat_map(|nodes| &nodes.queues)
            .map(String::as_str)
            .collect();
        queues.sort_unstable();
        queues.dedup();
        queues
    }
}
