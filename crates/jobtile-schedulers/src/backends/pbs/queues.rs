//! Works out which nodes each queue reaches, and how long its jobs may run.

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::Diagnostic;

use super::records::{self, Record};
use crate::command::World;

/// What a node says of the queues that may use it.
pub struct Membership<'a> {
    /// The queue that a node of PBS is bound to, or empty text.
    pub queue: &'a str,
    /// The words that a queue may ask of its nodes: the `Qlist` of PBS, or the properties of Torque.
    pub labels: &'a str,
}

/// The server's settings and its queues.
pub struct Queues {
    server: Record,
    queues: Vec<Record>,
}

fn is_routing(queue: &Record) -> bool {
    let queue_type = queue.get("queue_type").unwrap_or_default();
    queue_type.eq_ignore_ascii_case("route")
}

/// Returns the label that a queue asks of its nodes.
fn label(queue: &Record) -> Option<&str> {
    queue
        .get("default_chunk.qlist")
        .or(queue.get("resources_default.neednodes"))
}

/// A queue of PBS that has nodes bound to it uses no others.
fn has_own_nodes(queue: &Record) -> bool {
    queue.get("hasnodes") == Some("True")
}

fn keeps_to_some_nodes(queue: &Record) -> bool {
    has_own_nodes(queue) || label(queue).is_some()
}

fn runs_on(queue: &Record, node: &Membership<'_>) -> bool {
    if node.queue.is_empty() == has_own_nodes(queue) {
        return false;
    }
    let is_bound_elsewhere = !node.queue.is_empty() && node.queue != queue.id;
    let has_label =
        label(queue).is_none_or(|wanted| node.labels.split(',').any(|label| label == wanted));
    !is_bound_elsewhere && has_label
}

impl Queues {
    /// Asks the server.
    pub fn ask(world: &dyn World) -> Result<Self, Diagnostic> {
        Ok(Self {
            server: records::server(world)?,
            queues: records::queues(world)?,
        })
    }

    /// Whether every queue may use every node.
    pub fn share_all_nodes(&self) -> bool {
        !self.queues.iter().any(keeps_to_some_nodes)
    }

    /// Returns the names of the queues whose jobs may run on a node.
    pub fn reaching(&self, node: &Membership<'_>) -> Vec<String> {
        let mut names = Vec::new();
        for queue in &self.queues {
            if self
                .destinations(queue)
                .iter()
                .any(|last| runs_on(last, node))
            {
                names.push(queue.id.clone());
            }
        }
        names
    }

    /// Returns the queues in which a job that is sent to `queue` may run. A job that asks for nothing special is not
    /// routed to special nodes, so queues that have those are left out if there are others.
    fn destinations<'a>(&'a self, queue: &'a Record) -> Vec<&'a Record> {
        let mut reached = vec![queue];
        let mut position = 0;
        while let Some(queue) = reached.get(position).copied() {
            position += 1;
            for name in queue
                .get("route_destinations")
                .unwrap_or_default()
                .split(',')
            {
                let name = name.split('@').next().unwrap_or_default().trim();
                if !reached.iter().any(|known| known.id == name) {
                    reached.extend(self.queues.iter().find(|next| next.id == name));
                }
            }
        }
        reached.retain(|queue| !is_routing(queue));
        if !reached.iter().all(|queue| keeps_to_some_nodes(queue)) {
            reached.retain(|queue| !keeps_to_some_nodes(queue));
        }
        reached
    }

    /// Gives the cluster its default queue, and the limits on time.
    pub fn describe(&self, cluster: &mut Cluster) {
        const LIMIT: &str = "resources_max.walltime";
        cluster.default_queue = self.server.get("default_queue").map(String::from);
        cluster.site_chooses_queue = true;
        for queue in &self.queues {
            // The limit of a routing queue says nothing of those behind it, and the server's is only their default.
            if !is_routing(queue)
                && let Some(limit) = queue.get(LIMIT).or(self.server.get(LIMIT))
                && let Ok(limit) = limit.parse()
            {
                cluster.walltime_limits.insert(queue.id.clone(), limit);
            }
        }
    }
}
