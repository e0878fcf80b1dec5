//! The hosts that a run has: this machine, or the allocation of the batch job around it.

use jobtile_core::cluster::{Cluster, NodeGroup, NodeType};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Key, MixedNodes};
use jobtile_core::place::{Allocation, HostAllocation, NodeRun, Outcome, Plan, Site, Unit, place};
use jobtile_core::topology::{Counts, MAX_HWTHREADS};
use jobtile_core::units::Bytes;
use jobtile_schedulers::command::CommandLine;
use jobtile_schedulers::request::AllocationTerms;
use jobtile_schedulers::submission::{HostSlots, NativeAllocation};
use jobtile_schedulers::traits::Scheduler;

use super::surroundings::{self, reach_all_cpus};
use crate::cluster::this_machine;
use crate::error::Result;
use crate::job::ResolvedJob;
use crate::job::solve::solve;
use crate::message::{Tell, emit};
use crate::os::machine::{self, is_same_host, is_this_host};
use crate::os::world::System;
use crate::os::{claims, facts};
use crate::records::manifest::RunContext;
use crate::records::portion::{Portion, as_allocation};
use crate::records::spec::{HostTerms, RunSpec};

/// The batch job that a run is in.
pub struct BatchJob {
    /// The scheduler that has started the job.
    pub scheduler: &'static dyn Scheduler,
    /// The job's hosts and slots, as the scheduler gives them.
    pub allocation: NativeAllocation,
}

/// The hosts that a run may place its ranks on.
pub struct RunHosts {
    /// The job's cluster, with only these hosts.
    pub cluster: Cluster,
    /// What the batch job has of each host, in the terms of the solver.
    allocation: Option<Allocation>,
    /// The batch job, or `None` if the run has only this machine.
    pub batch: Option<BatchJob>,
    /// This process is in a step that is confined to a part of the job's CPUs on this host.
    pub is_in_narrow_step: bool,
}

impl RunHosts {
    /// Finds the hosts that this process may use.
    pub fn here(job: &ResolvedJob, context: &RunContext, tell: Tell<'_>) -> Result<Self> {
        if !context.is_local
            && let Some((scheduler, mut allocation)) =
                surroundings::allocation(job.cluster.scheduler)?
        {
            if context.terms.cores_per_slot.is_none()
                && let Err(error) = scheduler.count_cpus(&mut allocation, &System)
            {
                let warning = Diagnostic::warning(
                    "the job's CPUs are not known, so each line of its node file is taken for one",
                );
                emit(tell, [warning.note(error.message)]);
            }
            let batch = BatchJob {
                scheduler,
                allocation,
            };
            let mut hosts = Self::of_batch_job(job, batch, &context.terms, tell)?;
            if !context.part.is_empty() {
                hosts.narrow_to(&context.part);
            }
            return Ok(hosts);
        }
        Self::of_this_machine(job)
    }

    /// The one host of a packed sweep's worker, whose members need nothing of the scheduler.
    pub fn of_worker(cluster: &Cluster, portion: &Portion) -> Self {
        let own = cluster.nodes_of(&portion.host).map(|nodes| NodeGroup {
            hosts: [&portion.host].into_iter().collect(),
            ..nodes.clone()
        });
        Self {
            cluster: cluster.with_nodes(own),
            allocation: Some(as_allocation(std::slice::from_ref(portion))),
            batch: None,
            is_in_narrow_step: false,
        }
    }

    /// Leaves the run only these parts of its hosts.
    pub fn narrow_to(&mut self, portions: &[Portion]) {
        self.allocation = Some(as_allocation(portions));
    }

    fn of_this_machine(job: &ResolvedJob) -> Result<Self> {
        let facts = if job.model.needs_facts() {
            facts::measured()
        } else {
            Default::default()
        };
        let nodes = NodeGroup {
            facts,
            ..this_machine(job.model.geometry.wants_gpus())?
        };
        Ok(Self {
            cluster: job.cluster.with_nodes([nodes]),
            allocation: None,
            batch: None,
            is_in_narrow_step: false,
        })
    }

    fn of_batch_job(
        job: &ResolvedJob,
        batch: BatchJob,
        terms: &AllocationTerms,
        tell: Tell<'_>,
    ) -> Result<Self> {
        let mut cluster = job.cluster.with_nodes([]);
        let mut allocation = Allocation::default();
        // Where the hosts' GPUs are unknown, each has what was requested, or else what this one has been given.
        let mut assumed_gpus = terms.gpus;
        if assumed_gpus.is_none()
            && job.model.geometry.wants_gpus()
            && job.cluster.has_unknown_gpus()
        {
            assumed_gpus = Some(this_machine(true)?.node_type.topology.gpu_count());
        }
        for slots in &batch.allocation.hosts {
            let mut nodes = match listed_nodes(&job.cluster, &slots.host) {
                Some(nodes) => nodes.assuming_gpus(assumed_gpus.unwrap_or(0)),
                None => unlisted_nodes(slots, tell)?,
            };
            nodes.hosts = [&slots.host].into_iter().collect();
            let share = host_allocation(slots, &nodes, &batch, terms);
            if terms.alone
                && batch.scheduler.capabilities().confines
                && share.cores < nodes.node_type.usable.core_count()
            {
                nodes = with_fewer_cores(nodes, share.cores, slots.slots);
            }
            allocation.0.push(share);
            cluster.add(nodes);
        }
        let is_in_narrow_step = !reach_all_cpus(batch.scheduler, &batch.allocation)?;
        Ok(Self {
            cluster,
            allocation: Some(allocation),
            batch: Some(batch),
            is_in_narrow_step,
        })
    }

    /// Returns the words that start a command on another host of the job.
    pub fn remote_shell(&self, host: &str) -> Option<CommandLine> {
        let scheduler = self.batch.as_ref()?.scheduler;
        let shell = scheduler.remote_shell(host, &System)?;
        Some(scheduler.prepare_launch(shell, &System))
    }

    /// Returns the words that start a packed sweep's worker on another host of the job.
    pub fn worker_shell(&self, host: &str) -> Option<CommandLine> {
        let scheduler = self.batch.as_ref()?.scheduler;
        let shell = scheduler.worker_shell(host, &System)?;
        Some(scheduler.prepare_launch(shell, &System))
    }

    /// Whether the scheduler's remote shell carries neither the environment nor the output.
    pub fn has_bare_remote_shell(&self) -> bool {
        self.batch
            .as_ref()
            .is_some_and(|batch| batch.scheduler.capabilities().has_bare_remote_shell)
    }

    /// Whether the scheduler itself keeps a job off the reserved CPUs of these equal hosts.
    pub fn mask_excludes_reserved(&self, hosts: &HostList) -> bool {
        if let Some(batch) = &self.batch
            && batch.scheduler.capabilities().confines
            && let Some(host) = hosts.iter().next()
            && let Some(nodes) = self.cluster.nodes_of(&host)
        {
            return !nodes.counts_reserved_cpus();
        }
        false
    }

    /// Places the job on these hosts.
    pub fn plan(&self, job: &ResolvedJob) -> Result<Plan> {
        let job = self.adapted(job)?;
        let site = Site {
            cluster: &self.cluster,
            allocation: self.allocation.as_ref(),
        };
        solve(&job.model, site)
    }

    /// Places a job from [`Self::adapted`] on a part of these hosts. It is `None` unless the job is as well off there
    /// as in its plan on all of them, since the solver would crowd ranks or leave some out to make it fit.
    pub fn plan_within(&self, job: &ResolvedJob, part: &[Portion], whole: &Plan) -> Option<Plan> {
        let cores: u64 = part.iter().map(|portion| u64::from(portion.cores)).sum();
        if cores < whole.cores() {
            return None;
        }
        let allocation = as_allocation(part);
        let site = Site {
            cluster: &self.cluster,
            allocation: Some(&allocation),
        };
        let geometry = &job.model.geometry;
        let Outcome::Placed(plan) = place(geometry, &site.eligible_nodes(geometry)) else {
            return None;
        };
        let is_as_good = plan.processes() == whole.processes()
            && plan.cores() == whole.cores()
            && plan.nodes() <= whole.nodes();
        is_as_good.then_some(plan)
    }

    /// All that the run has of each host.
    pub fn portions(&self) -> Vec<Portion> {
        let mut portions = Vec::new();
        let Some(allocation) = &self.allocation else {
            for nodes in self.cluster.nodes() {
                let all = HostAllocation::cores(nodes.hosts.clone(), u32::MAX);
                portions.extend(Portion::of_allocation(&all, nodes));
            }
            return portions;
        };
        for allocated in &allocation.0 {
            let first = allocated.hosts.iter().next().unwrap_or_default();
            if let Some(nodes) = self.cluster.nodes_of(&first) {
                portions.extend(Portion::of_allocation(allocated, nodes));
            }
        }
        portions
    }

    /// What tells the batch job around the run from all others. It is empty on a machine without one.
    pub fn allocation_id(&self, context: &RunContext) -> String {
        let Some(batch) = &self.batch else {
            return context.allocation_id.clone();
        };
        let task = std::env::var(batch.scheduler.task_variable()).unwrap_or_default();
        format!("{} {task}", batch.allocation.native_id)
    }

    /// What decides which CPUs and GPUs of a host the job may have.
    pub fn terms(&self, job: &ResolvedJob, context: &RunContext, plan: &Plan) -> HostTerms {
        HostTerms {
            depth: claims::depth(),
            is_batch_job: self.batch.is_some(),
            allocation_id: self.allocation_id(context),
            wants_gpus: job.model.geometry.wants_gpus(),
            may_share: may_share(job, plan),
        }
    }

    /// What the shims are told of some equal nodes of a plan.
    pub fn run_spec(&self, run: &NodeRun) -> RunSpec {
        RunSpec {
            max_memory_bytes: None,
            share: run.share.clone(),
            reserved_cpus: run.machine.cpus().difference(&run.topology.cpus()),
            mask_excludes_reserved: self.mask_excludes_reserved(&run.hosts),
            cores: run.machine.core_count(),
            gpus: run.machine.gpu_count(),
        }
    }

    /// The job without the keys that chose these hosts, and without the waived ones that they cannot meet.
    pub fn adapted(&self, job: &ResolvedJob) -> Result<ResolvedJob> {
        let geometry = &job.model.geometry;
        let names_only_other_hosts = match &geometry.hosts {
            Some(named) => named.intersection(&self.cluster.hosts()).is_empty(),
            None => false,
        };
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
            if names_only_other_hosts {
                draft.table.remove(Key::Hosts.name());
            }
        })?;
        let site = Site {
            cluster: &self.cluster,
            allocation: self.allocation.as_ref(),
        };
        job.placeable(site)
    }

    /// Whether every rank of the plan is on this machine.
    pub fn is_here(&self, plan: &Plan) -> bool {
        if self.batch.is_none() {
            return true;
        }
        let mut busy_runs = plan.runs.iter().filter(|run| run.share.processes() > 0);
        busy_runs.all(|run| run.hosts.iter().all(|host| is_this_host(&host)))
    }
}

/// Whether the job asks for no cores of its own: all its ranks float, and not within a stated number of cores.
fn may_share(job: &ResolvedJob, plan: &Plan) -> bool {
    const RESERVING_KEYS: [Key; 5] = [
        Key::TotalNodes,
        Key::TotalSockets,
        Key::TotalCores,
        Key::TotalHwthreads,
        Key::TileSize,
    ];
    let only_floats = plan.runs.iter().all(|run| {
        let mut classes = run.share.rules.classes.iter();
        !run.share.alone && classes.all(|class| class.unit == Unit::Floating)
    });
    let table = &job.model.draft.table;
    only_floats && !RESERVING_KEYS.iter().any(|key| table.has(key.name()))
}

/// Looks a host up in the cluster by its full name, and then by its name without the domain.
fn listed_nodes<'a>(cluster: &'a Cluster, host: &str) -> Option<&'a NodeGroup> {
    if let Some(nodes) = cluster.nodes_of(host) {
        return Some(nodes);
    }
    cluster.nodes_of(host.split('.').next()?)
}

/// Describes an allocated host that the cluster does not list. This machine is measured, and of any other only the
/// slots are known.
fn unlisted_nodes(slots: &HostSlots, tell: Tell<'_>) -> Result<NodeGroup> {
    let node_type = if is_same_host(&slots.host, &machine::hostname()) {
        let hardware = machine::hardware(true)?;
        NodeType::new(hardware.topology, hardware.memory)
    } else {
        let warning = Diagnostic::warning(format!(
            "{} is not in the cluster, so each of its slots is taken for a core",
            slots.host
        ));
        emit(tell, [warning]);
        let cores = slots.slots.clamp(1, MAX_HWTHREADS);
        NodeType::new(Counts::new(1, cores, 1).topology(), None)
    };
    Ok(NodeGroup::new(HostList::default(), node_type))
}

/// Describes a whole node that has fewer cores than the cluster says. Some sites keep cores back by a default option of
/// every job.
fn with_fewer_cores(nodes: NodeGroup, cores: u32, slots: u32) -> NodeGroup {
    let topology = &nodes.node_type.topology;
    let reserved = topology.last_cores(topology.core_count() - cores);
    let node_type = NodeType::clone(&nodes.node_type).reserving(reserved);
    NodeGroup {
        node_type: node_type.into(),
        slots: Some(slots),
        ..nodes
    }
}

/// Returns how many of the allocation's slots make a core of these nodes.
pub fn slots_per_core(
    nodes: &NodeGroup,
    scheduler: &dyn Scheduler,
    allocation: &NativeAllocation,
) -> u32 {
    let default = if scheduler.capabilities().counts_hwthreads {
        nodes.node_type.topology.threads_per_core()
    } else {
        1
    };
    let configured = nodes.slots_per_core(allocation.queue.as_deref(), default);
    match allocation.slots_per_core {
        Some(allocated) => configured.min(allocated),
        None => configured,
    }
}

/// Converts the slots that a batch job has on one host to cores, GPUs and memory.
fn host_allocation(
    slots: &HostSlots,
    nodes: &NodeGroup,
    batch: &BatchJob,
    terms: &AllocationTerms,
) -> HostAllocation {
    let slots_per_core = slots_per_core(nodes, batch.scheduler, &batch.allocation);
    let cores = match terms.cores_per_slot {
        Some(cores_per_slot) => slots
            .tasks
            .unwrap_or(slots.slots)
            .saturating_mul(cores_per_slot),
        None => slots.slots.div_ceil(slots_per_core),
    };
    HostAllocation {
        gpus: terms.gpus,
        memory: terms.memory_bytes.map(Bytes),
        ranks: if terms.follows_tasks {
            slots.tasks
        } else {
            None
        },
        ..HostAllocation::cores(nodes.hosts.clone(), cores)
    }
}
