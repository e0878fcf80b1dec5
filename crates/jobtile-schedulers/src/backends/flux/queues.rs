//! Reads Flux's queues from its configuration.

use std::collections::BTreeMap;

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;
use serde::Deserialize;
use serde_json::Value;

use super::time::seconds;
use crate::command::{CommandLine, World};

/// The part of an instance's configuration that is about queues.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Queues {
    queues: BTreeMap<String, Queue>,
    policy: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Queue {
    /// The properties that all its nodes have. One that begins with `^` they lack.
    requires: Vec<String>,
    policy: Value,
}

/// The name under which the limit of an instance that has no named queues is kept.
const UNNAMED_QUEUE: &str = "default";

/// Returns the longest time that a policy allows. That is 0 where it lifts the limit.
fn time_limit(policy: &Value) -> Option<u64> {
    seconds(policy["limits"]["duration"].as_str()?, 1.0)
}

impl Queue {
    fn has(&self, properties: &[String]) -> bool {
        self.requires
            .iter()
            .all(|required| match required.strip_prefix('^') {
                Some(unwanted) => !properties.iter().any(|property| property == unwanted),
                None => properties.contains(required),
            })
    }
}

impl Queues {
    /// Asks the instance that `flux` talks to.
    pub fn ask(flux: CommandLine, world: &dyn World) -> Result<Self, Diagnostic> {
        let reply = world.run(&flux.args(["config", "get"]))?.success()?;
        serde_json::from_str(&reply.stdout).map_err(|error| reply.unreadable(&error.to_string()))
    }

    /// Whether the instance has only its one queue without a name.
    pub fn are_unnamed(&self) -> bool {
        self.queues.is_empty()
    }

    /// Returns the names of the queues that a node with these properties is in.
    pub fn of_node(&self, properties: &[String]) -> Vec<String> {
        let mut names = Vec::new();
        for (name, queue) in &self.queues {
            if queue.has(properties) {
                names.push(name.clone());
            }
        }
        names
    }

    /// Gives the cluster its default queue, and the limits on time.
    pub fn describe(&self, cluster: &mut Cluster) {
        let default_queue = self.policy["jobspec"]["defaults"]["system"]["queue"].as_str();
        cluster.default_queue = default_queue.map(String::from);
        let general = time_limit(&self.policy);
        let mut limits = Vec::new();
        for (name, queue) in &self.queues {
            limits.push((name.as_str(), time_limit(&queue.policy).or(general)));
        }
        if self.are_unnamed() {
            limits.push((UNNAMED_QUEUE, general));
        }
        for (name, limit) in limits {
            if let Some(limit @ 1..) = limit {
                cluster.walltime_limits.insert(name.into(), Seconds(limit));
            }
        }
    }
}
