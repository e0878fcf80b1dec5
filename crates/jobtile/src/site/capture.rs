//! Learns the true topology of compute nodes, which schedulers report only as counts, through a short job on each kind.

use jobtile_core::cluster::{Facts, NodeGroup, NodeType, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::topology::Topology;
use jobtile_core::value::Table;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::records::events::State;
use jobtile_schedulers::backends;

use crate::api::cluster::Cluster;
use crate::api::job::{Job, JobOptions};
use crate::store::Store;

#[derive(serde::Deserialize)]
struct Described {
    topology: Topology,
    facts: Facts,
}

/// No more jobs than this are sent to ask hosts one by one.
const MAX_HOSTS: u64 = 256;

impl Cluster {
    /// A scheduler that reports only a count of CPUs cannot tell 16 cores from 8 with two hwthreads each.
    fn groups_to_capture(&self, tell: Tell<'_>) -> Vec<NodeGroup> {
        let scheduler = self.0.scheduler.and_then(backends::named);
        if !self.0.is_discovered && self.0.ssh.is_none()
            || scheduler.is_none_or(|scheduler| scheduler.capabilities().reports_shapes)
        {
            return self.0.nodes().to_vec();
        }
        if self.0.hosts().len() > MAX_HOSTS {
            let warning = format!(
                "there are over {MAX_HOSTS} hosts, so one speaks for all with equal CPUs and memory"
            );
            emit(
                tell,
                [Diagnostic::warning(warning)
                    .hint("list those that differ apart in a cluster file, and capture that")],
            );
            return self.0.nodes().to_vec();
        }
        let mut groups = Vec::new();
        for nodes in self.0.nodes() {
            groups.extend(nodes.hosts.iter().map(|host| NodeGroup {
                hosts: [host].into_iter().collect(),
                ..nodes.clone()
            }));
        }
        groups
    }

    /// The same cluster with the CPU ids, NUMA domains, caches, GPU locality and other facts that its nodes themselves report.
    ///
    /// One host speaks for each group that the scheduler knows to be equal. It waits for the jobs, however long they queue.
    pub fn captured(&self, store: &Store, tell: Tell<'_>) -> Result<Self> {
        if self.0.scheduler == Some(SchedulerName::Local) && self.0.ssh.is_none() {
            return Ok(self.clone());
        }
        let quiet = |_: &crate::Messages| {};
        let mut ids = Vec::new();
        let groups = self.groups_to_capture(tell);
        for nodes in &groups {
            let up = nodes.hosts.difference(&self.0.down);
            let queue = self
                .0
                .default_queue
                .clone()
                .filter(|queue| nodes.serves(queue))
                .or(nodes.queues.first().cloned());
            let table = Table::default()
                .with("name", "jobtile-capture")
                .with("script", "jobtile __describe")
                .with("walltime", "2m")
                .with("hosts", up.to_string())
                .with_some("queue", queue)
                .with_some("directory", self.0.ssh.as_ref().map(|_| "/"));
            let job = (!up.is_empty()).then(|| {
                Job::from_draft(
                    table.into(),
                    Diagnostics::default(),
                    self.0.clone(),
                    &JobOptions::default(),
                    &quiet,
                )
            });
            ids.push(job.map(|job| store.submit(&job?, &quiet)).transpose()?);
        }
        let sent: Vec<String> = ids.iter().flatten().cloned().collect();
        emit(
            tell,
            [Diagnostic::advice(format!(
                "waiting for a short job on each kind of node: {}",
                sent.join(" ")
            ))],
        );
        let ended = store.wait(&sent, &quiet)?;

        let mut all = Vec::new();
        for (nodes, id) in groups.iter().zip(&ids) {
            let mut output = Vec::new();
            if let Some(status) = ended
                .iter()
                .find(|status| Some(&status.id) == id.as_ref() && status.state == State::Succeeded)
            {
                store.logs(&status.id, false, &mut output, &mut std::io::sink())?;
            }
            // A site's profile or `setup` may print before it.
            let line = output
                .split(|byte| *byte == b'\n')
                .rfind(|line| line.starts_with(b"{"));
            let Some(Described {
                topology: found,
                facts,
            }) = line.and_then(|line| serde_json::from_slice(line).ok())
            else {
                let why = id.as_ref().map_or("they are down".into(), |id| {
                    format!("see `jobtile logs {id}`")
                });
                emit(
                    tell,
                    [Diagnostic::warning(format!(
                        "{} keep the scheduler's counts: {why}",
                        nodes.hosts
                    ))],
                );
                all.push(nodes.clone());
                continue;
            };
            let (old, gpus) = (&nodes.kind, nodes.kind.topology.gpu_count());
            let topology = if found.gpu_count() == gpus {
                found
            } else {
                found.with_even_gpus(gpus)
            };
            let kind = NodeType {
                gpu_types: old.gpu_types.clone(),
                features: old.features.clone(),
                ..NodeType::new(topology, old.memory)
            };
            let kind = if old.reserved_cpus.is_empty() {
                kind
            } else {
                kind.reserving(old.reserved_cpus.clone())
            };
            all.push(NodeGroup {
                kind: kind.into(),
                facts: nodes.facts.clone().or(facts),
                ..nodes.clone()
            });
        }
        if ended.iter().all(|status| status.state != State::Succeeded) {
            return Err(Error::system(Diagnostic::error(
                "no node could be captured",
            )));
        }
        Ok(Self(self.0.with_nodes(all)))
    }
}
