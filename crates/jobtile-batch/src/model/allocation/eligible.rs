//! Narrows the cluster down to the nodes that a part of the request may get.

use jobtile_core::cluster::NodeGroup;
use jobtile_core::diagnostic::{Diagnostic, Span};
use jobtile_core::words::list;
use jobtile_schedulers::directives::header::Part;

use super::Allocator;

impl Allocator<'_> {
    /// Returns the nodes that meet the part's queue, features, GPU type and hosts. The error names the first of those
    /// that leaves no node.
    pub fn eligible(&self, part: &Part) -> Result<Vec<NodeGroup>, Diagnostic> {
        let cluster_nodes = self.cluster.nodes();
        let mut eligible = cluster_nodes.to_vec();

        if self.allocation.is_none()
            && let Some(queue) = self.queue()
        {
            eligible.retain(|nodes| nodes.serves(queue));
            if eligible.is_empty() {
                let span = self.header.queue.as_ref().map(|queue| &queue.span);
                let wanted = format!("the queue {queue}");
                return Err(no_node_has(&wanted, self.cluster.queues(), span));
            }
        }

        // Features and GPU types are checked only if the cluster's description has any.
        let features: Vec<&str> = cluster_nodes
            .iter()
            .flat_map(|nodes| &nodes.node_type.features)
            .map(String::as_str)
            .collect();
        if !features.is_empty() {
            for feature in &part.features {
                eligible.retain(|nodes| nodes.node_type.has_feature(&feature.value));
                if eligible.is_empty() {
                    let wanted = format!("the feature {}", feature.value);
                    return Err(no_node_has(&wanted, features, Some(&feature.span)));
                }
            }
        }

        let gpu_types: Vec<&str> = cluster_nodes
            .iter()
            .flat_map(|nodes| nodes.node_type.gpu_type_names())
            .collect();
        if !gpu_types.is_empty()
            && let Some(gpu_type) = &part.gpu_type
        {
            eligible.retain(|nodes| {
                nodes
                    .node_type
                    .gpu_type_names()
                    .any(|name| name == gpu_type.value)
            });
            if eligible.is_empty() {
                let wanted = format!("GPUs of the type {}", gpu_type.value);
                return Err(no_node_has(&wanted, gpu_types, Some(&gpu_type.span)));
            }
        }

        self.apply_host_lists(&mut eligible)?;
        Ok(eligible)
    }

    /// Removes the hosts that the script excludes, and those outside its list if it may get no others.
    fn apply_host_lists(&self, eligible: &mut [NodeGroup]) -> Result<(), Diagnostic> {
        let header = self.header;
        for nodes in eligible.iter_mut() {
            nodes.hosts = nodes.hosts.difference(&header.excluded_hosts);
        }
        let Some(named) = &header.hosts else {
            return Ok(());
        };

        let mut missing = named.value.clone();
        for nodes in eligible.iter() {
            missing = missing.difference(&nodes.hosts);
        }
        let are_all_missing = missing.len() == named.value.len();
        if are_all_missing || (header.needs_all_hosts && !missing.is_empty()) {
            let error = Diagnostic::error(format!(
                "{missing} is not among the nodes that the job may get"
            ))
            .at([named.span.clone()])
            .hint(format!("the cluster has {}", self.cluster.hosts()));
            return Err(error);
        }
        if !header.needs_all_hosts {
            for nodes in eligible {
                nodes.hosts = nodes.hosts.intersection(&named.value);
            }
        }
        Ok(())
    }
}

fn no_node_has(wanted: &str, mut available: Vec<&str>, span: Option<&Span>) -> Diagnostic {
    available.sort_unstable();
    available.dedup();
    Diagnostic::error(format!("no node that the job may get has {wanted}"))
        .at(span.cloned())
        .hint(format!("the cluster has {}", list(available)))
}
