//! The plan as it is stored with a job: the first stage's result, and what each host then made of its share.

use std::path::Path;
use std::sync::Arc;

use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::Distribution;
use jobtile_core::place::{Binding, NodeRun, Plan, Share};
use jobtile_core::topology::Topology;
use jobtile_core::units::Bytes;
use jobtile_formats::hardware::gpu::Devices;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::os::files;

pub const PLAN_FILE: &str = "plan.json";
pub const HOST_FILE_PREFIX: &str = "node-";

pub fn host_file(node: u64) -> String {
    format!("{HOST_FILE_PREFIX}{node}.json")
}

#[derive(Serialize, Deserialize)]
struct StoredRun {
    hosts: HostList,
    machine: Arc<Topology>,
    reserved_cpus: IdSet,
    memory_bytes: Option<u64>,
    share: Share,
    binding: Binding,
}

#[derive(Serialize, Deserialize)]
pub struct StoredPlan {
    optimal: bool,
    distribution: Distribution,
    components: Vec<String>,
    runs: Vec<StoredRun>,
}

impl From<&Plan> for StoredPlan {
    fn from(plan: &Plan) -> Self {
        let run = |run: &NodeRun| StoredRun {
            hosts: run.hosts.clone(),
            machine: Arc::clone(&run.machine),
            reserved_cpus: run.machine.cpus().difference(&run.topology.cpus()),
            memory_bytes: run.memory.map(|memory| memory.0),
            share: run.share.clone(),
            binding: run.binding.clone(),
        };
        Self {
            optimal: plan.optimal,
            distribution: plan.distribution,
            components: plan.components.clone(),
            runs: plan.runs.iter().map(run).collect(),
        }
    }
}

impl From<StoredPlan> for Plan {
    fn from(stored: StoredPlan) -> Self {
        let run = |StoredRun {
                       hosts,
                       machine,
                       reserved_cpus,
                       memory_bytes,
                       share,
                       binding,
                   }| {
            let topology = Arc::new(machine.restricted(&machine.cpus().difference(&reserved_cpus)));
            NodeRun {
                hosts,
                topology,
                machine,
                memory: memory_bytes.map(Bytes),
                share,
                binding,
            }
        };
        let StoredPlan {
            optimal,
            distribution,
            components,
            runs,
        } = stored;
        Self {
            optimal,
            distribution,
            components,
            runs: runs.into_iter().map(run).collect(),
        }
    }
}

/// Written by the first shim on a host, and followed by the others.
#[derive(Clone, Serialize, Deserialize)]
pub struct HostRecord {
    /// The host's own name for itself.
    #[serde(default)]
    pub host: String,
    pub machine: Arc<Topology>,
    pub binding: Binding,
    pub devices: Devices,
    /// False if other runs held too many cores, so that the ranks float.
    pub is_bound: bool,
}

/// The plan that really ran in a run's folder, and the hosts with ranks that left no record.
pub fn as_run(folder: &Path) -> Result<(Plan, HostList)> {
    let mut plan: Plan = files::require::<StoredPlan>(&folder.join(PLAN_FILE))?.into();
    let (planned, mut silent) = (std::mem::take(&mut plan.runs), HostList::default());
    for (node, (host, run)) in (0..).zip(
        planned
            .iter()
            .flat_map(|run| run.hosts.iter().map(move |host| (host, run))),
    ) {
        let record: Option<HostRecord> = files::load(&folder.join(host_file(node)))?;
        if record.is_none() && run.share.processes() > 0 {
            silent.push(&host);
        }
        let (topology, machine, binding) = match record {
            Some(record) => (Arc::clone(&record.machine), record.machine, record.binding),
            None => (
                Arc::clone(&run.topology),
                Arc::clone(&run.machine),
                run.binding.clone(),
            ),
        };
        match plan.runs.last_mut() {
            Some(last)
                if (&last.machine, &last.binding, &last.share)
                    == (&machine, &binding, &run.share) =>
            {
                last.hosts.push(&host)
            }
            _ => plan.runs.push(NodeRun {
                hosts: [host].into_iter().collect(),
                topology,
                machine,
                memory: run.memory,
                share: run.share.clone(),
                binding,
            }),
        }
    }
    Ok((plan, silent))
}
