//! The side of the store that keeps its jobs itself, and hands them to the scheduler here or runs them in the background.

mod control;
mod dependencies;
mod identity;
pub mod logs;
mod packed;
mod process;
mod query;
pub mod resubmit;
mod send;
pub mod step;
mod stopping;
pub mod submit;
mod user_script;

use std::io::Write;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::files;
use jobtile_runtime::records::manifest::RunContext;
use jobtile_runtime::records::{journal, plan};
use jobtile_schedulers::submission::Control;

pub use self::identity::LocalCluster;
pub use self::send::OUTER_VARIABLES;
use super::stored::StoredJob;
use super::{JobStore, Store};
use crate::api::id::JobId;
use crate::api::job::Job;
use crate::api::plan::Plan;
use crate::api::poll::{Detail, Poll};

/// The jobs of a store that are not reached through ssh.
pub struct LocalStore<'a> {
    store: &'a Store,
    cluster: LocalCluster,
}

impl<'a> LocalStore<'a> {
    /// The local side of `store`.
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            cluster: LocalCluster::default(),
        }
    }
}

impl JobStore for LocalStore<'_> {
    fn submit(&self, job: &Job, tell: Tell<'_>) -> Result<JobId> {
        submit::submit(self.store, job, RunContext::new(false)?, None, tell)
    }

    fn resubmit(&self, old: &StoredJob, set: &[String], tell: Tell<'_>) -> Result<JobId> {
        resubmit::resubmit(self.store, old, set, None, None, tell)
    }

    fn poll(&self, jobs: &[&StoredJob], detail: Detail, _: Tell<'_>) -> Poll {
        query::poll(jobs, detail, &self.cluster)
    }

    fn control(&self, job: &StoredJob, control: Control, tell: Tell<'_>) -> Result<()> {
        control::control(job, control, &self.cluster, tell)
    }

    fn logs(
        &self,
        job: &StoredJob,
        follow: bool,
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> Result<bool> {
        logs::write(self.store, job, follow, stdout, stderr)
    }

    fn plan(&self, job: &StoredJob) -> Result<Plan> {
        let id = job.id;
        if job.record.user_script.is_some() {
            let error = Diagnostic::error(format!(
                "{id} is a script that was sent as it stands, so its ranks were not seen"
            ));
            return Err(Error::refused(
                error.hint("`jobtile plan SCRIPT` shows where they would land"),
            ));
        }
        if let Some(first) = job.members().first() {
            let error = Diagnostic::error(format!("{id} is a sweep"));
            return Err(Error::bad_input(
                error.hint(format!("name one of its members, such as {}", first.id)),
            ));
        }
        if let Some(index) = job.packed_index()
            && let Some(mut runs) = journal::read_usage(job.root(), Some(index)).remove(&index)
            && let Some((model, _)) = runs.pop()
        {
            return Ok(Plan {
                name: job.record.name.clone(),
                model,
                remarks: Vec::new(),
                left_open: None,
            });
        }
        let runs = job.record.work.join("runs");
        let Some(last_run) = files::numbered(&runs, "").pop() else {
            let error = Diagnostic::error(format!("{id} has no plan, as it has not started"));
            return Err(Error::refused(
                error.hint("`jobtile plan JOB` previews one"),
            ));
        };
        let (model, silent_hosts) = plan::as_run(&runs.join(last_run.to_string()))?;
        let mut remarks = Vec::new();
        if !silent_hosts.is_empty() {
            let warning =
                format!("no rank has started on {silent_hosts}, so its CPUs are only a preview");
            remarks.push(Diagnostic::warning(warning));
        }
        Ok(Plan {
            name: job.record.name.clone(),
            model,
            remarks,
            left_open: None,
        })
    }
}
