//! Learns the true topology of compute nodes, which schedulers report only as counts, through a
//! short job on each kind of node.

use std::io;

use jobtile_core::cluster::{Facts, NodeGroup, NodeType, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::topology::Topology;
use jobtile_core::value::Table;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::records::events::State;
use jobtile_schedulers::backends;
use serde::Deserialize;

use crate::api::cluster::Cluster;
use crate::api::job::{Job, JobOptions};
use crate::store::Store;

/// No more jobs than this are sent to ask hosts one by one.
const MAX_HOSTS: u64 = 256;

/// What `jobtile __describe` prints of the node that it runs on.
#[derive(Deserialize)]
struct NodeDescription {
    topology: Topology,
    facts: Facts,
}

impl Cluster {
    /// The same cluster with the CPU ids, NUMA domains, caches, GPU locality and other facts that
    /// its nodes themselves report.
    ///
    /// One host speaks for each group that the scheduler knows to be equal. It waits for the jobs,
    /// however long they queue.
    pub fn captured(&self, store: &Store, tell: Tell<'_>) -> Result<Self> {
        if self.0.scheduler == Some(SchedulerName::Local) && self.0.ssh.is_none() {
            return Ok(self.clone());
        }
        let groups = self.groups_to_capture(tell);
        let mut ids = Vec::new();
        for group in &groups {
            ids.push(self.submit_capture(group, store)?);
        }
        let submitted: Vec<String> = ids.iter().flatten().cloned().collect();
        let advice = format!(
            "waiting for a short job on each kind of node: {}",
            submitted.join(" ")
        );
        emit(tell, [Diagnostic::advice(advice)]);
        let ended = store.wait(&submitted, &|_| {})?;

        let mut captured = Vec::new();
        for (group, id) in groups.into_iter().zip(ids) {
            let Some(id) = id else {
                warn_not_captured(&group, "they are down", tell);
                captured.push(group);
                continue;
            };
            let has_succeeded = ended
                .iter()
                .any(|status| status.id == id && status.state == State::Succeeded);
            if has_succeeded && let Some(description) = read_description(store, &id)? {
                captured.push(with_description(group, description));
            } else {
                warn_not_captured(&group, &format!("see `jobtile logs {id}`"), tell);
                captured.push(group);
            }
        }
        if ended.iter().all(|status| status.state != State::Succeeded) {
            return Err(Error::system(Diagnostic::error(
                "no node could be captured",
            )));
        }
        Ok(Self(self.0.with_nodes(captured)))
    }

    /// The groups of hosts that one job each speaks for.
    ///
    /// A scheduler that reports only a count of CPUs cannot tell 16 cores from 8 with two hwthreads
    /// each, so each of its hosts is a group of its own.
    fn groups_to_capture(&self, tell: Tell<'_>) -> Vec<NodeGroup> {
        let is_from_file = !self.0.is_discovered && self.0.ssh.is_none();
        let scheduler = self.0.scheduler.and_then(backends::named);
        if is_from_file || scheduler.is_none_or(|scheduler| scheduler.capabilities().reports_shapes)
        {
            return self.0.nodes().to_vec();
        }
        if self.0.hosts().len() > MAX_HOSTS {
            let warning = Diagnostic::warning(format!(
                "there are over {MAX_HOSTS} hosts, so one speaks for all with equal CPUs and memory"
            ))
            .hint("list those that differ apart in a cluster file, and capture that");
            emit(tell, [warning]);
            return self.0.nodes().to_vec();
        }
        let mut groups = Vec::new();
        for group in self.0.nodes() {
            for host in group.hosts.iter() {
                groups.push(NodeGroup {
                    hosts: [host].into_iter().collect(),
                    ..group.clone()
                });
            }
        }
        groups
    }

    /// Submits the job that describes a host of the group, and returns its id. Returns `None` if
    /// all the hosts are down.
    fn submit_capture(&self, group: &NodeGroup, store: &Store) -> Result<Option<String>> {
        let hosts = group.hosts.difference(&self.0.down);
        if hosts.is_empty() {
            return Ok(None);
        }
        let queue = match &self.0.default_queue {
            Some(queue) if group.serves(queue) => Some(queue),
            _ => group.queues.first(),
        };
        let mut table = Table::default()
            .with("name", "jobtile-capture")
            .with("script", "jobtile __describe")
            .with("walltime", "2m")
            .with("hosts", hosts.to_string())
            .with_some("queue", queue.cloned());
        if self.0.ssh.is_some() {
            // With an absolute directory, none of the client's files are copied.
            table.set("directory", "/");
        }
        let job = Job::from_draft(
            table.into(),
            Diagnostics::default(),
            self.0.clone(),
            &JobOptions::default(),
            &|_| {},
        )?;
        store.submit(&job, &|_| {}).map(Some)
    }
}

fn read_description(store: &Store, id: &str) -> Result<Option<NodeDescription>> {
    let mut output = Vec::new();
    store.logs(id, false, &mut output, &mut io::sink())?;
    // A site's profile or `setup` may print before the description.
    let mut lines = output.split(|byte| *byte == b'\n');
    let Some(line) = lines.rfind(|line| line.starts_with(b"{")) else {
        return Ok(None);
    };
    Ok(serde_json::from_slice(line).ok())
}

/// Gives a group the topology that its node reports. The memory, the reserved CPUs and a known
/// number of GPUs stay as the scheduler has them.
fn with_description(group: NodeGroup, description: NodeDescription) -> NodeGroup {
    let old = &group.node_type;
    let gpus = old.topology.gpu_count();
    let mut topology = description.topology;
    if !old.has_unknown_gpus && topology.gpu_count() != gpus {
        topology = topology.with_even_gpus(gpus);
    }
    let mut kind = NodeType {
        gpu_types: old.gpu_types.clone(),
        features: old.features.clone(),
        ..NodeType::new(topology, old.memory)
    };
    if !old.reserved_cpus.is_empty() {
        kind = kind.reserving(old.reserved_cpus.clone());
    }
    NodeGroup {
        node_type: kind.into(),
        facts: group.facts.or(description.facts),
        ..group
    }
}

fn warn_not_captured(group: &NodeGroup, reason: &str, tell: Tell<'_>) {
    let warning = format!("{} keep the scheduler's counts: {reason}", group.hosts);
    emit(tell, [Diagnostic::warning(warning)]);
}
