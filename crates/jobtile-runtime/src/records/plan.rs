//! The plan as it is stored with a job: the first stage's result, and what each host then made of its share.

use std::path::Path;
use std::sync::Arc;

use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::Distribution;
use jobtile_core::place::{Binding, NodeRun, Plan, Share};
use jobtile_core::topology::Topology;
use jobtile_core::units::Bytes;
use jobtile_formats::hardware::gpu::{Devices, Inherited};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::os::files;

/// The file in a run's directory that holds its [`StoredPlan`].
pub const PLAN_FILE: &str = "plan.json";
/// The file in a run's directory that holds its [`Choice`].
pub const CHOICE_FILE: &str = "choice.json";
/// The start of the name of every [`host_file`].
pub const HOST_FILE_PREFIX: &str = "node-";

/// The file in a run's directory that holds a node's [`HostRecord`].
pub fn host_file(node: u64) -> String {
    format!("{HOST_FILE_PREFIX}{node}.json")
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredRun {
    hosts: HostList,
    machine: Arc<Topology>,
    reserved_cpus: IdSet,
    memory_bytes: Option<u64>,
    share: Share,
    binding: Binding,
}

impl StoredRun {
    fn of(run: &NodeRun) -> Self {
        Self {
            hosts: run.hosts.clone(),
            machine: Arc::clone(&run.machine),
            reserved_cpus: run.machine.cpus().difference(&run.topology.cpus()),
            memory_bytes: run.memory.map(|memory| memory.0),
            share: run.share.clone(),
            binding: run.binding.clone(),
        }
    }

    fn into_run(self) -> NodeRun {
        let usable = self.machine.cpus().difference(&self.reserved_cpus);
        NodeRun {
            hosts: self.hosts,
            topology: Arc::new(self.machine.restricted(&usable)),
            machine: self.machine,
            memory: self.memory_bytes.map(Bytes),
            share: self.share,
            binding: self.binding,
        }
    }
}

/// A [`Plan`] in the form in which it is written to disk.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoredPlan {
    optimal: bool,
    distribution: Distribution,
    components: Vec<String>,
    runs: Vec<StoredRun>,
}

impl From<&Plan> for StoredPlan {
    fn from(plan: &Plan) -> Self {
        Self {
            optimal: plan.optimal,
            distribution: plan.distribution,
            components: plan.components.clone(),
            runs: plan.runs.iter().map(StoredRun::of).collect(),
        }
    }
}

impl From<StoredPlan> for Plan {
    fn from(stored: StoredPlan) -> Self {
        Self {
            optimal: stored.optimal,
            distribution: stored.distribution,
            components: stored.components,
            runs: stored.runs.into_iter().map(StoredRun::into_run).collect(),
        }
    }
}

/// The binding of one host. The first shim on the host writes it, and the others follow it.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostRecord {
    /// The host's own name for itself.
    #[serde(default)]
    pub host: String,
    /// The hardware that the host really has.
    pub machine: Arc<Topology>,
    /// The CPUs and GPUs of the host's ranks.
    pub binding: Binding,
    /// How the host's GPUs are named in a rank's environment.
    pub devices: Devices,
    /// False if the job may share cores and found too few free, so that the ranks float over all.
    pub is_bound: bool,
}

/// The binding that the supervisor of a run on its own host has chosen and claimed, for the first shim to adopt.
#[derive(Serialize, Deserialize)]
pub struct Choice {
    /// The binding.
    pub record: HostRecord,
    /// The variables by which the GPUs were found.
    pub gpu_variables: Inherited,
}

/// The plan that really ran in a run's directory, and the hosts with ranks that left no record.
pub fn as_run(directory: &Path) -> Result<(Plan, HostList)> {
    let stored: StoredPlan = files::require(&directory.join(PLAN_FILE))?;
    let mut plan = Plan::from(stored);
    let planned_runs = std::mem::take(&mut plan.runs);
    let mut silent_hosts = HostList::default();
    let mut node = 0;
    for planned in &planned_runs {
        for host in planned.hosts.iter() {
            let record: Option<HostRecord> = files::load(&directory.join(host_file(node)))?;
            node += 1;
            if record.is_none() && planned.share.processes() > 0 {
                silent_hosts.push(&host);
            }
            add_host(&mut plan.runs, host, planned, record);
        }
    }
    Ok((plan, silent_hosts))
}

/// Adds a host as its record shows it, or else as it was planned. It joins the last run if it is like that one's hosts.
fn add_host(runs: &mut Vec<NodeRun>, host: String, planned: &NodeRun, record: Option<HostRecord>) {
    let topology;
    let machine;
    let binding;
    if let Some(record) = record {
        topology = Arc::clone(&record.machine);
        machine = record.machine;
        binding = record.binding;
    } else {
        topology = Arc::clone(&planned.topology);
        machine = Arc::clone(&planned.machine);
        binding = planned.binding.clone();
    }
    if let Some(last) = runs.last_mut()
        && last.machine == machine
        && last.binding == binding
        && last.share == planned.share
    {
        last.hosts.push(&host);
        return;
    }
    runs.push(NodeRun {
        hosts: [host].into_iter().collect(),
        topology,
        machine,
        memory: planned.memory,
        share: planned.share.clone(),
        binding,
    });
}
