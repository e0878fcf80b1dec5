//! The resources and hosts that every kind of request names in the same way.

use jobtile_core::cluster::Cluster;
use jobtile_core::hostlist::HostList;
use jobtile_core::job::SchedulerKey;

use crate::request::{Directive, Request};

/// Returns the name of the resource by which jobs ask for memory at this site.
pub fn memory_resource(cluster: &Cluster) -> &str {
    cluster.sge.memory_resource.as_deref().unwrap_or("h_vmem")
}

/// Restricts a request to some hosts, unless they are all that it could get anyway.
pub fn name_hosts(request: &mut Request, cluster: &Cluster, hosts: &HostList, queue: Option<&str>) {
    if let Some(queue) = queue {
        request.add(Directive::new("-q", queue).carrying(SchedulerKey::Queue));
    }
    let mut in_queue = cluster
        .nodes()
        .iter()
        .filter(|nodes| queue.is_none_or(|queue| nodes.serves(queue)));
    if in_queue.any(|nodes| !nodes.hosts.difference(hosts).is_empty()) {
        let names: Vec<String> = hosts.iter().collect();
        request.add(Directive::new("-l hostname", names.join("|")).choosing_hosts());
    }
}
