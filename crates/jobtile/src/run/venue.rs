//! The hosts that a run has: this machine, or what the batch job around it was granted.

use std::path::Path;

use jobtile_core::cluster::{self as model, Kind, Nodes, SchedulerName};
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::{Key, MixedNodes};
use jobtile_core::place::{Grant, Granted, Plan, Site};
use jobtile_core::topology::{Counts, MAX_HWTHREADS};
use jobtile_core::units::Bytes;
use jobtile_formats::command::CommandLine;
use jobtile_formats::scheduler::{Allocation, HostGrant, Scheduler, Terms};

use super::order::Setting;
use super::surroundings::{allocation, reach_all_cpus};
use crate::cluster::{Cluster, this_machine};
use crate::configuration::{Choice, choose};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::message::{Tell, say};
use crate::plan::solve;
use crate::system::{facts, machine, world::System};

pub struct Venue {
    pub cluster: model::Cluster,
    grant: Option<Grant>,
    pub batch: Option<(&'static dyn Scheduler, Allocation)>,
    /// We are in a step that is confined to a part of the job's CPUs on this host.
    pub is_in_narrow_step: bool,
}

pub fn is_forced_local(choice: Option<&Path>) -> bool {
    matches!(
        choose(choice),
        Ok(Some(Choice::Scheduler(SchedulerName::Local)))
    )
}

/// The site's settings for `run`. Only a cluster file, or the scheduler of the batch job around us, has any.
pub fn site(choice: Option<&Path>, tell: Tell<'_>) -> Result<model::Cluster> {
    let stated = if let Some(Choice::File(path)) = choose(choice)? {
        Some(Cluster::read(&path)?)
    } else {
        None
    };
    if let Some(host) = stated.as_ref().and_then(|stated| stated.0.ssh.as_ref()) {
        let error = Diagnostic::error(format!(
            "`run` starts ranks from here, and the cluster is reached through {host}"
        ));
        return Err(Error::refused(
            error.hint("use `jobtile submit --wait`, or add --cluster local"),
        ));
    }
    if let Some(Cluster(whole)) = stated
        .as_ref()
        .filter(|stated| !stated.0.nodes().is_empty())
    {
        return Ok(whole.clone());
    }
    let batch = if is_forced_local(choice) {
        None
    } else {
        allocation(None)?
    };
    let discovered = batch.and_then(|(scheduler, _)| {
        let warning = |error: Error| {
            Diagnostic::warning(format!(
                "the other hosts' shapes are unknown: {}",
                error.summary()
            ))
        };
        let mut found = Cluster::discover(scheduler, tell)
            .map_err(|error| say(tell, [warning(error)]))
            .ok()?;
        // The job around us has its queue already.
        found.0.site_chooses_queue = false;
        Some(found)
    });
    Ok(match (stated, discovered) {
        (Some(stated), Some(found)) => stated.adding_to(found)?.0,
        (stated, found) => stated.or(found).map_or_else(
            || model::Cluster::new("local", Some(SchedulerName::Local)),
            |cluster| cluster.0,
        ),
    })
}

pub fn is_same_host(a: &str, b: &str) -> bool {
    a == b || a.split('.').next() == Some(b) || b.split('.').next() == Some(a)
}

pub fn is_this_host(host: &str) -> bool {
    is_same_host(&machine::hostname(), host)
        || std::env::var("SLURMD_NODENAME").is_ok_and(|own| is_same_host(&own, host))
}

impl Venue {
    pub fn here(job: &Job, setting: &Setting, tell: Tell<'_>) -> Result<Self> {
        let batch = if setting.is_local {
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
            let cluster = job.cluster.with_nodes([Nodes {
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
        let (mut cluster, mut grant) = (job.cluster.with_nodes([]), Grant::default());
        for host in &allocation.hosts {
            let known = job
                .cluster
                .nodes_of(&host.host)
                .or_else(|| job.cluster.nodes_of(host.host.split('.').next()?));
            let nodes = known.cloned().map_or_else(|| unlisted(host, tell), Ok)?;
            let mut nodes = Nodes {
                hosts: [&host.host].into_iter().collect(),
                ..nodes
            };
            let granted = granted(host, &nodes, scheduler, &allocation, &setting.terms);
            if setting.terms.alone
                && scheduler.confines()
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
            .is_some_and(|(scheduler, _)| scheduler.confines())
            && nodes.is_some_and(|nodes| !nodes.counts_reserved_cpus())
    }

    /// The choice of hosts has been made by now, so the keys that made it no longer count.
    pub fn plan(&self, job: &Job) -> Result<Plan> {
        let mut model = job.model.clone();
        let geometry = &mut model.geometry;
        (geometry.queue, geometry.gpu_type, geometry.features) = (None, None, Vec::new());
        let mut settled = vec![Key::Queue, Key::GpuType, Key::Features];
        if self.batch.is_some() {
            geometry.mixed_nodes = if geometry.mixed_nodes == MixedNodes::Forbid {
                MixedNodes::Forbid
            } else {
                MixedNodes::Allow
            };
            geometry.hosts = geometry
                .hosts
                .take()
                .filter(|named| !named.intersection(&self.cluster.hosts()).is_empty());
            settled.extend(geometry.hosts.is_none().then_some(Key::Hosts));
        }
        settled
            .into_iter()
            .for_each(|key| model.draft.table.remove(key.name()));
        let site = Site {
            cluster: &self.cluster,
            grant: self.grant.as_ref(),
        };
        solve(&job.placeable(model, site), site)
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
fn unlisted(host: &HostGrant, tell: Tell<'_>) -> Result<Nodes> {
    if is_same_host(&host.host, &machine::hostname()) {
        let hardware = machine::hardware(true)?;
        return Ok(Nodes::new(
            Default::default(),
            Kind::new(hardware.topology, hardware.memory),
        ));
    }
    say(
        tell,
        [Diagnostic::warning(format!(
            "{} is not in the cluster, so each of its slots is taken for a core",
            host.host
        ))],
    );
    Ok(Nodes::new(
        Default::default(),
        Kind::new(
            Counts::new(1, host.slots.clamp(1, MAX_HWTHREADS), 1).topology(),
            None,
        ),
    ))
}

/// A whole node with fewer cores than the cluster says: some sites keep cores back by a default option of every job.
fn with_only(nodes: Nodes, cores: u32, slots: u32) -> Nodes {
    let topology = &nodes.kind.topology;
    let kind = (*nodes.kind)
        .clone()
        .reserving(topology.last_cores(topology.core_count() - cores));
    Nodes {
        kind: kind.into(),
        slots: Some(slots),
        ..nodes
    }
}

/// How many of the allocation's slots make a core of these nodes.
pub fn slots_a_core(nodes: &Nodes, scheduler: &dyn Scheduler, allocation: &Allocation) -> u32 {
    let usual = if scheduler.counts_hwthreads() {
        nodes.kind.topology.threads_per_core()
    } else {
        1
    };
    nodes
        .slots_a_core(allocation.queue.as_deref(), usual)
        .min(allocation.slots_a_core.unwrap_or(u32::MAX))
}

fn granted(
    host: &HostGrant,
    nodes: &Nodes,
    scheduler: &dyn Scheduler,
    allocation: &Allocation,
    terms: &Terms,
) -> Granted {
    let in_core = slots_a_core(nodes, scheduler, allocation);
    let cores = terms
        .cores_a_slot
        .map_or(host.slots.div_ceil(in_core), |each| {
            host.tasks.unwrap_or(host.slots).saturating_mul(each)
        });
    Granted {
        gpus: terms.gpus,
        memory: terms.memory_bytes.map(Bytes),
        ranks: host.tasks.filter(|_| terms.follows_tasks),
        ..Granted::cores(nodes.hosts.clone(), cores)
    }
}
