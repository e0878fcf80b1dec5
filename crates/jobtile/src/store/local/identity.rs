//! Whether a job is on the cluster that is reached from here. Clusters may share a home folder, and so the store, while
//! each has its own job with the same number.

use std::cell::RefCell;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::machine;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::backends;
use jobtile_schedulers::submission::ClusterIdentity;
use jobtile_schedulers::traits::Scheduler;

use crate::store::stored::StoredJob;

type Answer<T> = std::result::Result<T, Diagnostic>;

/// Asks each scheduler only once who it is, and for each job only once.
#[derive(Default)]
pub struct LocalCluster {
    clusters: RefCell<Vec<(SchedulerName, Option<ClusterIdentity>)>>,
    jobs: RefCell<std::collections::HashMap<String, bool>>,
}

impl LocalCluster {
    fn cluster(&self, scheduler: &dyn Scheduler) -> Answer<Option<ClusterIdentity>> {
        if let Some((_, known)) = self
            .clusters
            .borrow()
            .iter()
            .find(|(name, _)| *name == scheduler.name())
        {
            return Ok(known.clone());
        }
        let found = scheduler.identity(&System)?;
        self.clusters
            .borrow_mut()
            .push((scheduler.name(), found.clone()));
        Ok(found)
    }

    pub fn has(&self, job: &StoredJob) -> Answer<bool> {
        let record = &job.record;
        let Some(scheduler) = backends::named(record.scheduler) else {
            return Ok(true);
        };
        if let Some(known) = self.jobs.borrow().get(&record.token) {
            return Ok(*known);
        }
        // The job's token proves it where the names do not.
        let is_listed = || {
            scheduler
                .find(&record.name, &record.token, &System)
                .map(|id| id.is_some())
        };
        let is_here = match record
            .cluster
            .as_ref()
            .map(|recorded| (recorded, self.cluster(scheduler)))
        {
            Some((recorded, Ok(Some(own)))) if own == *recorded => true,
            Some((recorded, Ok(Some(own)))) => own.name == recorded.name && is_listed()?,
            Some((_, Err(failure))) => return Err(failure),
            Some((_, Ok(None))) | None => record.submit_host == machine::hostname() || is_listed()?,
        };
        self.jobs.borrow_mut().insert(record.token.clone(), is_here);
        Ok(is_here)
    }

    /// Refuses a job that has ended on another cluster. No scheduler lists it, so only the name can tell.
    pub fn require_same_name(&self, job: &StoredJob) -> Result<()> {
        let Some((scheduler, recorded)) =
            backends::named(job.record.scheduler).zip(job.record.cluster.as_ref())
        else {
            return Ok(());
        };
        match self.cluster(scheduler).map_err(Error::system)? {
            Some(own) if own.name != recorded.name => Err(Error::refused(elsewhere(job))),
            _ => Ok(()),
        }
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
}

/// Where a job is that is not here, as a phrase.
pub fn whereabouts(job: &StoredJob) -> String {
    match &job.record.cluster {
        Some(ClusterIdentity { name, server }) if name.is_empty() => {
            format!("is on another cluster, that of {server}")
        }
        Some(ClusterIdentity { name, server }) => {
            format!("is on another cluster, {name} at {server}")
        }
        None => "is not known here, and may be on another cluster".into(),
    }
}

pub fn elsewhere(job: &StoredJob) -> Diagnostic {
    let id = job.id.whole();
    Diagnostic::error(format!("{id} {}", whereabouts(job))).hint(format!(
        "use jobtile on {}, where it was submitted",
        job.record.submit_host
    ))
}
