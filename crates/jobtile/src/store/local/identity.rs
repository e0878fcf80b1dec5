//! Tells whether a job is on the cluster that is reached from here.
//!
//! Clusters may share a home directory, and so the store, while each has its own job with the same
//! number.

use std::cell::RefCell;
use std::collections::HashMap;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::machine;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::backends;
use jobtile_schedulers::submission::ClusterIdentity;
use jobtile_schedulers::traits::Scheduler;

use crate::store::stored::StoredJob;

/// A scheduler's answer, or why it has given none.
type Answer<T> = std::result::Result<T, Diagnostic>;

/// The cluster that is reached from here. It asks each scheduler only once for its identity, and
/// only once about each job.
#[derive(Default)]
pub struct LocalCluster {
    identities: RefCell<Vec<(SchedulerName, Option<ClusterIdentity>)>>,
    /// For each job's token, whether the job is here.
    jobs: RefCell<HashMap<String, bool>>,
}

impl LocalCluster {
    /// Whether the job was submitted to this cluster.
    pub fn has(&self, job: &StoredJob) -> Answer<bool> {
        let Some(scheduler) = backends::named(job.record.scheduler) else {
            return Ok(true);
        };
        let token = &job.record.token;
        if let Some(is_here) = self.jobs.borrow().get(token) {
            return Ok(*is_here);
        }
        let is_here = self.ask_about(job, scheduler)?;
        self.jobs.borrow_mut().insert(token.clone(), is_here);
        Ok(is_here)
    }

    /// Refuses a job of another cluster.
    pub fn require(&self, job: &StoredJob) -> Result<()> {
        for part in job.parts() {
            if self.has(&part.job).map_err(Error::system)? {
                return Ok(());
            }
        }
        Err(Error::refused(elsewhere(job)))
    }

    /// Refuses a job that has ended on another cluster. No scheduler lists it, so only the
    /// cluster's name can tell.
    pub fn require_same_name(&self, job: &StoredJob) -> Result<()> {
        if let Some(scheduler) = backends::named(job.record.scheduler)
            && let Some(recorded) = &job.record.cluster
            && let Some(current) = self.identity(scheduler).map_err(Error::system)?
            && current.name != recorded.name
        {
            return Err(Error::refused(elsewhere(job)));
        }
        Ok(())
    }

    fn ask_about(&self, job: &StoredJob, scheduler: &dyn Scheduler) -> Answer<bool> {
        let record = &job.record;
        if let Some(recorded) = &record.cluster
            && let Some(current) = self.identity(scheduler)?
        {
            if current == *recorded {
                return Ok(true);
            }
            if current.name != recorded.name {
                return Ok(false);
            }
        } else if record.submit_host == machine::hostname() {
            return Ok(true);
        }
        // Where the names leave it open, the job is here if the scheduler lists its token.
        let native_id = scheduler.find(&record.name, &record.token, &System)?;
        Ok(native_id.is_some())
    }

    fn identity(&self, scheduler: &dyn Scheduler) -> Answer<Option<ClusterIdentity>> {
        for (name, identity) in self.identities.borrow().iter() {
            if *name == scheduler.name() {
                return Ok(identity.clone());
            }
        }
        let identity = scheduler.identity(&System)?;
        self.identities
            .borrow_mut()
            .push((scheduler.name(), identity.clone()));
        Ok(identity)
    }
}

/// Says where a job is that is not here, as a phrase that follows the job's id.
pub fn whereabouts(job: &StoredJob) -> String {
    let Some(ClusterIdentity { name, server }) = &job.record.cluster else {
        return "is not known here, and may be on another cluster".into();
    };
    if name.is_empty() {
        format!("is on another cluster, that of {server}")
    } else {
        format!("is on another cluster, {name} at {server}")
    }
}

/// The error for a job that is not on this cluster.
pub fn elsewhere(job: &StoredJob) -> Diagnostic {
    let id = job.id.whole();
    let host = &job.record.submit_host;
    Diagnostic::error(format!("{id} {}", whereabouts(job)))
        .hint(format!("use jobtile on {host}, where it was submitted"))
}
