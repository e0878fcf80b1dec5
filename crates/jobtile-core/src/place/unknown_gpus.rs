//! Chooses how many GPUs to assume on hosts whose number is unknown.

use super::{Outcome, Site, place};
use crate::cluster::Cluster;
use crate::job::Geometry;

/// More GPUs than any host is likely to have.
const MAX_ASSUMED: u32 = 64;

/// Returns the number of GPUs to assume on each host whose number is unknown, or `None` if the job
/// needs no such assumption.
///
/// It is the least power of two that holds the job, since a request for more than any host has
/// would wait for ever. A job that limits its ranks per node is taken to know the hosts, and gets
/// enough to fill them.
pub fn gpus_to_assume(geometry: &Geometry, cluster: &Cluster) -> Option<u32> {
    let nodes_with = |gpus| {
        let assumed = cluster.assuming_gpus(gpus);
        match place(geometry, &Site::idle(&assumed).eligible_nodes(geometry)) {
            Outcome::Placed(plan) => Some(plan.nodes()),
            _ => None,
        }
    };
    if !geometry.wants_gpus() || !cluster.has_unknown_gpus() || nodes_with(0).is_some() {
        return None;
    }
    let mut max_nodes = u64::MAX;
    if geometry.scopes().any(|limits| limits.node.is_some()) {
        max_nodes = nodes_with(MAX_ASSUMED).unwrap_or(u64::MAX);
    }
    let mut gpus = 1;
    while gpus < MAX_ASSUMED && nodes_with(gpus).is_none_or(|nodes| nodes > max_nodes) {
        gpus *= 2;
    }
    Some(gpus)
}
