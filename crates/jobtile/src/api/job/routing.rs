//! Finds out which queue the site sends a job to.
//!
//! A job that names no queue and does not suit the default one may be sent elsewhere by the site's own rules, or by a
//! native option. Only the scheduler knows, so it is asked with a trial request.

use jobtile_core::cluster::Cluster;
use jobtile_core::job::{Geometry, Job, MixedNodes};
use jobtile_core::place::{Outcome, Plan, Site, place};
use jobtile_core::request::needs;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::backends;
use jobtile_schedulers::request::RequestContext;
use jobtile_schedulers::submission::Trial;
use jobtile_schedulers::traits::Scheduler;

/// The queue that the scheduler would start the job in. Returns `None` if there is no reason to ask, or no answer.
pub(super) fn queue_chosen_by_site(job: &Job, cluster: &Cluster) -> Option<String> {
    let scheduler = cluster.scheduler.and_then(backends::named)?;
    let default_queue = cluster.default_queue.as_deref()?;
    if !cluster.site_chooses_queue || job.geometry.queue.is_some() || cluster.queues().len() < 2 {
        return None;
    }
    let is_within_limit = cluster
        .walltime_limit(default_queue.split(','))
        .is_none_or(|(limit, _)| job.walltime <= Some(limit));
    let has_native_options = job.native(scheduler.name()).is_some();
    if is_within_limit && !has_native_options && place_on_idle(&job.geometry, cluster).is_some() {
        return None;
    }
    ask_for_queue(job, cluster, scheduler)
}

/// Tries a request that names no queue.
fn ask_for_queue(job: &Job, cluster: &Cluster, scheduler: &dyn Scheduler) -> Option<String> {
    let mut all_queues = cluster.clone();
    all_queues.default_queue = None;
    let preview = place_on_idle(&job.geometry, &all_queues)?;
    let any_nodes = Geometry {
        mixed_nodes: MixedNodes::Allow,
        ..job.geometry.clone()
    };
    let needs = needs(&any_nodes, &all_queues, &preview);
    let context = RequestContext {
        job,
        cluster: &all_queues,
        preview: &preview,
    };
    let request = scheduler.request(context, &needs).ok()?;
    match scheduler.try_request(&request, &System)? {
        Trial::Starts { queue, .. } => queue,
        Trial::Refused(_) => None,
    }
}

fn place_on_idle(geometry: &Geometry, cluster: &Cluster) -> Option<Plan> {
    match place(geometry, &Site::idle(cluster).eligible_nodes(geometry)) {
        Outcome::Placed(plan) => Some(plan),
        _ => None,
    }
}
