//! Whether a job is on the cluster that is reached from here. Clusters may share a home folder, and so the store, while
//! each has its own job with the same number.

use std::cell::RefCell;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler::{self, ClusterIdentity, Scheduler};

use super::stored::Stored;
use crate::error::{Error, Result};
use crate::system::{machine, world::System};

type Answer<T> = std::result::Result<T, Diagnostic>;

/// Asks each scheduler only once who it is, and for each job only once.
#[derive(Default)]
pub struct Here {
    clusters: RefCell<Vec<(SchedulerName, Option<ClusterIdentity>)>>,
    jobs: RefCell<std::collections::HashMap<String, bool>>,
}

impl Here {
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

    pub fn has(&self, job: &Stored) -> Answer<bool> {
        let intent = &job.intent;
        let Some(scheduler) = scheduler::named(intent.scheduler) else {
            return Ok(true);
        };
        if let Some(known) = self.jobs.borrow().get(&intent.token) {
            return Ok(*known);
        }
        // The job's token proves it where the names do not.
        let is_listed = || {
            scheduler
                .find(&intent.name, &intent.token, &System)
                .map(|id| id.is_some())
        };
        let is_here = match intent
            .cluster
            .as_ref()
            .map(|recorded| (recorded, self.cluster(scheduler)))
        {
            Some((recorded, Ok(Some(own)))) if own == *recorded => true,
            Some((recorded, Ok(Some(own)))) => own.name == recorded.name && is_listed()?,
            Some((_, Err(failure))) => return Err(failure),
            Some((_, Ok(None))) | None => intent.submit_host == machine::hostname() || is_listed()?,
        };
        self.jobs.borrow_mut().insert(intent.token.clone(), is_here);
        Ok(is_here)
    }

    /// Refuses a job that has ended on another cluster. No scheduler lists it, so only the name can tell.
    pub fn require_same_name(&self, job: &Stored) -> Result<()> {
        let Some((scheduler, recorded)) =
            scheduler::named(job.intent.scheduler).zip(job.intent.cluster.as_ref())
        else {
            return Ok(());
        };
        match self.cluster(scheduler).map_err(Error::system)? {
            Some(own) if own.name != recorded.name => Err(Error::refused(elsewhere(job))),
            _ => Ok(()),
        }
    }

    /// Refuses a job of another cluster.
    pub fn require(&self, job: &Stored) -> Result<()> {
        for (part, _) in job.parts() {
            if self.has(&part).map_err(Error::system)? {
                return Ok(());
            }
        }
        Err(Error::refused(elsewhere(job)))
    }
}

/// Where a job is that is not here, as a phrase.
pub fn whereabouts(job: &Stored) -> String {
    match &job.intent.cluster {
        Some(ClusterIdentity { name, server }) if name.is_empty() => {
            format!("is on another cluster, that of {server}")
        }
        Some(ClusterIdentity { name, server }) => {
            format!("is on another cluster, {name} at {server}")
        }
        None => "is not known here, and may be on another cluster".into(),
    }
}

pub fn elsewhere(job: &Stored) -> Diagnostic {
    let id = job.id.split('.').next().unwrap_or_default();
    Diagnostic::error(format!("{id} {}", whereabouts(job))).hint(format!(
        "use jobtile on {}, where it was submitted",
        job.intent.submit_host
    ))
}
