//! The hosts that a run has: this machine, or what the batch job around it was granted.

use jobtile_core::cluster::{self as model, NodeGroup, NodeType};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Key, MixedNodes};
use jobtile_core::place::{Allocation, HostAllocation, Plan, Site};
use jobtile_core::topology::{Counts, MAX_HWTHREADS};
use jobtile_core::units::Bytes;
use jobtile_schedulers::command::CommandLine;
use jobtile_schedulers::request::AllocationTerms;
use jobtile_schedulers::submission::{HostSlots, NativeAllocation};
use jobtile_schedulers::traits::Scheduler;

use super::surroundings::{allocation, reach_all_cpus};
use crate::cluster::this_machine;
use crate::error::Result;
use crate::job::ResolvedJob;
use crate::job::solve::solve;
use crate::message::{Tell, emit};
use crate::os::facts;
use crate::os::machine::{self, is_same_host, is_this_host};
use crate::os::world::System;
use crate::records::manifest::RunContext;

pub struct RunHosts {
    pub cluster: model::Cluster,
    grant: Option<Allocation>,
    pub batch: Option<(&'static dyn Scheduler, NativeAllocation)>,
    /// We are in a step that is confined to a part of the job's CPUs on this host.
    pub is_in_narrow_step: bool,
}

impl RunHosts {
    pub fn here(job: &ResolvedJob, context: &RunContext, tell: Tell<'_>) -> Result<Self> {
        let batch = if context.is_local {
            None
        } else {
            allocation(job.cluster.scheduler)?
        };
        let Some((scheduler, allocation)) = batch else {
            let (model, facts) = (
                &job.model,
                job.model
                    .needs_facts()
                    .then(facts::measured)
                    .unwrap_or_default(),
            );
            let cluster = job.cluster.with_nodes([NodeGroup {
                facts,
                ..this_machine(model.geometry.wants_gpus())?
            }]);
            return Ok(Self {
                cluster,
                grant: None,
                batch: None,
                is_in_narrow_step: false,
            });
        };
        let (mut cluster, mut grant) = (job.cluster.with_nodes([]), Allocation::default());
        for host in &allocation.hosts {
            let known = job
                .cluster
                .nodes_of(&host.host)
                .or_else(|| job.cluster.nodes_of(host.host.split('.').next()?));
            let nodes = known.cloned().map_or_else(|| unlisted(host, tell), Ok)?;
            let mut nodes = NodeGroup {
                hosts: [&host.host].into_iter().collect(),
                ..nodes
            };
            let granted = granted(host, &nodes, scheduler, &allocation, &context.terms);
            if context.terms.alone
                && scheduler.capabilities().confines
                && granted.cores < nodes.kind.usable.core_count()
            {
                nodes = with_only(nodes, granted.cores, host.slots);
            }
            grant.0.push(granted);
            cluster.add(nodes);
        }
        let is_in_narrow_step = !reach_all_cpus(scheduler, &allocation)?;
        Ok(Self {
            cluster,
            grant: Some(grant),
            batch: Some((scheduler, allocation)),
            is_in_narrow_step,
        })
    }

    /// The words that start a command on another host of the job.
    pub fn remote_shell(&self, host: &str) -> Option<CommandLine> {
        let (scheduler, _) = self.batch.as_ref()?;
        Some(scheduler.prepare_launch(scheduler.remote_shell(host, &System)?, &System))
    }

    /// Whether the scheduler itself keeps a job off the reserved CPUs of these equal hosts.
    pub fn mask_excludes_reserved(&self, hosts: &HostList) -> bool {
        let nodes = hosts
            .iter()
            .next()
            .and_then(|host| self.cluster.nodes_of(&host));
        self.batch
            .as_ref()
            .is_some_and(|(scheduler, _)| scheduler.capabilities().confines)
            && nodes.is_some_and(|nodes| !nodes.counts_reserved_cpus())
    }

    /// The choice of hosts has been made by now, so the keys that made it no longer count.
    pub fn plan(&self, job: &ResolvedJob) -> Result<Plan> {
        let geometry = &job.model.geometry;
        let has_other_hosts = geometry
            .hosts
            .as_ref()
            .is_some_and(|named| named.intersection(&self.cluster.hosts()).is_empty());
        let job = job.with(|draft| {
            for key in [Key::Queue, Key::GpuType, Key::Features] {
                draft.table.remove(key.name());
            }
            if self.batch.is_none() {
                return;
            }
            if geometry.mixed_nodes != MixedNodes::Forbid {
                draft.table.set(Key::MixedNodes.name(), "allow");
            }
            if has_other_hosts {
                draft.table.remove(Key::Hosts.name());
            }
        })?;
        let site = Site {
            cluster: &self.cluster,
            allocation: self.grant.as_ref(),
        };
        solve(&job.placeable(site)?.model, site)
    }

    /// Whether every rank of the plan is on the machine that we are on.
    pub fn is_here(&self, plan: &Plan) -> bool {
        let mut busy = plan
            .runs
            .iter()
            .filter(|run| run.share.processes() > 0)
            .flat_map(|run| run.hosts.iter());
        self.batch.is_none() || busy.all(|host| is_this_host(&host))
    }
}

/// A granted host that the cluster does not list: this machine, or one of which only the grant is known.
fn unlisted(host: &HostSlots, tell: Tell<'_>) -> Result<NodeGroup> {
    if is_same_host(&host.host, &machine::hostname()) {
        let hardware = machine::hardware(true)?;
        return Ok(NodeGroup::new(
            Default::default(),
            NodeType::new(hardware.topology, hardware.memory),
        ));
    }
    emit(
        tell,
        [Diagnostic::warning(format!(
            "{} is not in the cluster, so each of its slots is taken for a core",
            host.host
        ))],
    );
    Ok(NodeGroup::new(
        Default::default(),
        NodeType::new(
            Counts::new(1, host.slots.clamp(1, MAX_HWTHREADS), 1).topology(),
            None,
        ),
    ))
}

/// A whole node with fewer cores than the cluster says: some sites keep cores back by a default option of every job.
fn with_only(nodes: NodeGroup, cores: u32, slots: u32) -> NodeGroup {
    let topology = &nodes.kind.topology;
    let kind = (*nodes.kind)
        .clone()
        .reserving(topology.last_cores(topology.core_count() - cores));
    NodeGroup {
        kind: kind.into(),
        slots: Some(slots),
        ..nodes
    }
}

/// How many of the allocation's slots make a core of these nodes.
pub fn slots_per_core(
    nodes: &NodeGroup,
    scheduler: &dyn Scheduler,
    allocation: &NativeAllocation,
) -> u32 {
    let usual = if scheduler.capabilities().counts_hwthreads {
        nodes.kind.topology.threads_per_core()
    } else {
        1
    };
    nodes
        .slots_per_core(allocation.queue.as_deref(), usual)
        .min(allocation.slots_per_core.unwrap_or(u32::MAX))
}

fn granted(
    host: &HostSlots,
    nodes: &NodeGroup,
    scheduler: &dyn Scheduler,
    allocation: &NativeAllocation,
    terms: &AllocationTerms,
) -> HostAllocation {
    let in_core = slots_per_core(nodes, scheduler, allocation);
    let cores = terms
        .cores_per_slot
        .map_or(host.slots.div_ceil(in_core), |each| {
            host.tasks.unwrap_or(host.slots).saturating_mul(each)
        });
    HostAllocation {
        gpus: terms.gpus,
        memory: terms.memory_bytes.map(Bytes),
        ranks: host.tasks.filter(|_| terms.follows_tasks),
        ..HostAllocation::cores(nodes.hosts.clone(), cores)
    }
}
