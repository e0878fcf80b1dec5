//! A cluster: its nodes, grouped into kinds, and what its scheduler offers.

mod facts;
mod read;
mod settings;
mod version;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use facts::{Facts, FileSystem, TransferCommands};
pub use read::{Hardware, read_topology};
pub use settings::{Setting, Settings};
pub use version::Version;
pub use write::topology_table;

use crate::hostlist::HostList;
use crate::idset::IdSet;
use crate::job::Launcher;
use crate::topology::Topology;
use crate::units::{Bytes, Seconds};
use crate::value::Table;

pub const UNNAMED: &str = "cluster";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SchedulerName {
    /// This machine, with no scheduler.
    Local,
    Slurm,
    Sge,
    Pbs,
    Torque,
    Lsf,
    Flux,
    Htcondor,
}

impl SchedulerName {
    pub const ALL: [(&str, Self); 8] = [
        ("local", Self::Local),
        ("slurm", Self::Slurm),
        ("sge", Self::Sge),
        ("pbs", Self::Pbs),
        ("torque", Self::Torque),
        ("lsf", Self::Lsf),
        ("flux", Self::Flux),
        ("htcondor", Self::Htcondor),
    ];

    pub fn key(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    pub fn title(self) -> &'static str {
        [
            "this machine",
            "Slurm",
            "Grid Engine",
            "PBS",
            "Torque",
            "LSF",
            "Flux",
            "HTCondor",
        ][self as usize]
    }
}

/// What "CPU" stands for in formats that use the word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CpuMeans {
    Socket,
    #[default]
    Core,
    Hwthread,
}

impl CpuMeans {
    pub const ALL: [(&str, Self); 3] = [
        ("socket", Self::Socket),
        ("core", Self::Core),
        ("hwthread", Self::Hwthread),
    ];

    pub fn key(self) -> &'static str {
        Self::ALL[self as usize].0
    }
}

/// Nodes of equal shape, memory, GPUs and features.
#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    pub topology: Arc<Topology>,
    pub reserved_cpus: IdSet,
    /// The topology without the reserved CPUs.
    pub usable: Arc<Topology>,
    pub memory: Option<Bytes>,
    /// Each type with its number of GPUs. None are listed if the type is unknown.
    pub gpu_types: Vec<(String, u32)>,
    pub features: Vec<String>,
}

impl Kind {
    pub fn new(topology: Topology, memory: Option<Bytes>) -> Self {
        let topology = Arc::new(topology);
        let usable = Arc::clone(&topology);
        Self {
            topology,
            usable,
            reserved_cpus: IdSet::default(),
            memory,
            gpu_types: Vec::new(),
            features: Vec::new(),
        }
    }

    /// `wanted` may name several, as in `a|b`, of which one will do.
    pub fn has_feature(&self, wanted: &str) -> bool {
        wanted
            .split('|')
            .any(|name| self.features.iter().any(|own| own == name))
    }

    /// Its GPUs of a type. A type that is unknown on either side may be any.
    pub fn gpus_of_type(&self, wanted: Option<&str>) -> u32 {
        match wanted {
            Some(wanted) if !self.gpu_types.is_empty() => self
                .gpu_types
                .iter()
                .filter(|(own, _)| own.eq_ignore_ascii_case(wanted))
                .map(|(_, count)| count)
                .sum(),
            _ => self.usable.gpu_count(),
        }
    }

    pub fn gpu_type_names(&self) -> impl Iterator<Item = &str> {
        self.gpu_types.iter().map(|(name, _)| name.as_str())
    }

    pub fn reserving(self, reserved_cpus: IdSet) -> Self {
        let usable = Arc::new(
            self.topology
                .restricted(&self.topology.cpus().difference(&reserved_cpus)),
        );
        Self {
            usable,
            reserved_cpus,
            ..self
        }
    }
}

/// Hosts that are alike to the scheduler too.
#[derive(Clone, Debug)]
pub struct Nodes {
    pub hosts: HostList,
    /// Equal kinds are the same `Arc` within a cluster.
    pub kind: Arc<Kind>,
    pub facts: Facts,
    pub queues: Vec<String>,
    /// How many CPUs or slots the scheduler counts on each host.
    pub slots: Option<u32>,
    /// The queues in which a host has another number of slots.
    pub queue_slots: BTreeMap<String, u32>,
    /// What each host holds of Grid Engine's memory consumables.
    pub consumables: BTreeMap<String, Bytes>,
}

impl Nodes {
    pub fn new(hosts: HostList, kind: Kind) -> Self {
        let (facts, queue_slots, consumables) = Default::default();
        Self {
            hosts,
            kind: Arc::new(kind),
            facts,
            queues: Vec::new(),
            slots: None,
            queue_slots,
            consumables,
        }
    }

    /// `queue` may name several, with commas. Nodes that state no queue may be in any.
    pub fn serves(&self, queue: &str) -> bool {
        self.queues.is_empty()
            || queue
                .split(',')
                .any(|name| self.queues.iter().any(|own| own == name))
    }

    pub fn slots_in(&self, queue: Option<&str>) -> Option<u32> {
        queue
            .and_then(|queue| self.queue_slots.get(queue).copied())
            .or(self.slots)
    }

    /// How many of the scheduler's slots a core is. `usual` holds where the cluster does not say.
    pub fn slots_a_core(&self, queue: Option<&str>, usual: u32) -> u32 {
        let (all, usable) = (
            self.kind.topology.core_count(),
            self.kind.usable.core_count(),
        );
        self.slots_in(queue).map_or(usual, |slots| {
            (slots
                / if slots.is_multiple_of(all) {
                    all
                } else {
                    usable
                })
            .max(1)
        })
    }

    /// Whether the scheduler hands out the reserved CPUs too. It does unless its `slots` leave them out.
    pub fn counts_reserved_cpus(&self) -> bool {
        !self.kind.reserved_cpus.is_empty()
            && self
                .slots
                .is_none_or(|slots| slots.is_multiple_of(self.kind.topology.core_count()))
    }

    fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.kind, &other.kind)
            && self.facts == other.facts
            && (
                &self.queues,
                self.slots,
                &self.queue_slots,
                &self.consumables,
            ) == (
                &other.queues,
                other.slots,
                &other.queue_slots,
                &other.consumables,
            )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AllocationRule {
    Fixed(u32),
    OneHost,
    FillUp,
    RoundRobin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParallelEnvironment {
    pub name: String,
    pub rule: AllocationRule,
    /// The queues that offer it; all of them if empty.
    pub queues: Vec<String>,
    /// The most slots that it hands out at once.
    pub slots: Option<u32>,
    /// Without this, a job cannot start anything on its other hosts.
    pub control_slaves: bool,
}

/// What an amount of Grid Engine's memory resource is asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MemoryScope {
    #[default]
    Slot,
    Host,
    Job,
}

impl MemoryScope {
    pub const ALL: [(&str, Self); 3] = [
        ("slot", Self::Slot),
        ("host", Self::Host),
        ("job", Self::Job),
    ];
}

/// The names that a Grid Engine site has given to its resources.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SgeSite {
    pub exclusive_resource: Option<String>,
    pub memory_resource: Option<String>,
    pub memory_scope: MemoryScope,
    /// A resource map of Cluster Scheduler, whose ids are the numbers of a host's GPUs.
    pub gpu_resource: Option<String>,
    /// What a slot consumes of the memory resource when the job asks for nothing.
    pub default_memory: Option<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Application {
    pub name: String,
    pub version: Option<String>,
    pub command: Vec<String>,
    pub setup: Vec<String>,
    pub environment: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub name: String,
    pub scheduler: Option<SchedulerName>,
    pub scheduler_version: Option<Version>,
    nodes: Vec<Nodes>,
    pub default_queue: Option<String>,
    /// The most members that the scheduler takes in one array.
    pub max_array_size: Option<u32>,
    pub walltime_limits: BTreeMap<String, Seconds>,
    pub defaults: Table,
    pub launcher: Option<Launcher>,
    pub shared_directory: Option<String>,
    pub cpu_means: Option<CpuMeans>,
    pub parallel_environments: Vec<ParallelEnvironment>,
    pub sge: SgeSite,
    pub settings: Settings,
    /// The login node, if the scheduler is not on this machine.
    pub ssh: Option<String>,
    pub applications: Vec<Application>,
    pub filesystems: Vec<FileSystem>,
    pub transfers: Vec<TransferCommands>,
    /// Whether the scheduler here reported it just now. No file holds this or what follows.
    pub is_discovered: bool,
    /// The default queue is only the scheduler's, which a site's own rules may overrule for each job.
    pub site_chooses_queue: bool,
    pub down: HostList,
    pub busy: HostList,
    /// The cores that are still free on busy hosts, where the scheduler says so.
    pub free_cores: BTreeMap<String, u32>,
}

impl Cluster {
    pub fn new(name: impl Into<String>, scheduler: Option<SchedulerName>) -> Self {
        Self {
            name: name.into(),
            scheduler,
            ..Self::default()
        }
    }

    /// The version of that scheduler, if it is this cluster's. One that is unknown is taken to be current.
    pub fn version_of(&self, scheduler: SchedulerName) -> Option<&Version> {
        self.scheduler_version
            .as_ref()
            .filter(|_| self.scheduler.is_none_or(|own| own == scheduler))
    }

    /// The longest time that one of these queues allows, and that queue. Nothing if one of them has no limit.
    pub fn walltime_limit<'a>(
        &self,
        queues: impl IntoIterator<Item = &'a str>,
    ) -> Option<(Seconds, &'a str)> {
        let limits: Option<Vec<_>> = queues
            .into_iter()
            .map(|queue| Some((*self.walltime_limits.get(queue)?, queue)))
            .collect();
        limits?.into_iter().max()
    }

    pub fn nodes(&self) -> &[Nodes] {
        &self.nodes
    }

    pub fn add(&mut self, mut nodes: Nodes) {
        if let Some(same) = self
            .nodes
            .iter()
            .find(|old| Arc::ptr_eq(&old.kind, &nodes.kind) || old.kind == nodes.kind)
        {
            nodes.kind = Arc::clone(&same.kind);
        }
        match self.nodes.iter_mut().find(|old| old.is_like(&nodes)) {
            Some(old) => old.hosts.extend(&nodes.hosts),
            None => self.nodes.push(nodes),
        }
    }

    /// The same site with other nodes.
    pub fn with_nodes(&self, nodes: impl IntoIterator<Item = Nodes>) -> Self {
        let mut cluster = Self {
            nodes: Vec::new(),
            ..self.clone()
        };
        nodes.into_iter().for_each(|nodes| cluster.add(nodes));
        cluster
    }

    pub fn kinds(&self) -> Vec<(&Arc<Kind>, HostList)> {
        let mut kinds: Vec<(&Arc<Kind>, HostList)> = Vec::new();
        for nodes in &self.nodes {
            match kinds
                .iter_mut()
                .find(|(kind, _)| Arc::ptr_eq(kind, &nodes.kind))
            {
                Some((_, hosts)) => hosts.extend(&nodes.hosts),
                None => kinds.push((&nodes.kind, nodes.hosts.clone())),
            }
        }
        kinds
    }

    pub fn hosts(&self) -> HostList {
        let mut hosts = HostList::default();
        self.nodes
            .iter()
            .for_each(|nodes| hosts.extend(&nodes.hosts));
        hosts
    }

    pub fn nodes_of(&self, host: &str) -> Option<&Nodes> {
        self.nodes.iter().find(|nodes| nodes.hosts.contains(host))
    }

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
