//! A job that has been read for one cluster, with the requirements that its user has waived.

pub mod solve;
mod waive;

use std::ffi::OsString;

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Draft, Job};
use jobtile_core::place::gpus_to_assume;

use crate::cluster::with_facts;
use crate::error::Result;
use crate::message::{Tell, emit};

/// All that a run needs to know of its job, whichever format that was written in.
#[derive(Clone, Debug)]
pub struct ResolvedJob {
    /// The job's keys and their meaning.
    pub model: Job,
    /// The cluster that it was read for.
    pub cluster: Cluster,
    /// The keys and elements that it may run without.
    pub waived: Vec<String>,
    /// The command, if it is not all text.
    pub exact_command: Vec<OsString>,
}

impl ResolvedJob {
    /// Gives a draft its meaning. `diagnostics` holds what its reader has found.
    pub fn read(
        draft: Draft,
        mut diagnostics: Diagnostics,
        mut cluster: Cluster,
        waive: &[String],
        tell: Tell<'_>,
    ) -> Result<Self> {
        let Some(model) = Job::read(draft, &cluster, &mut diagnostics) else {
            return Err(diagnostics.into());
        };
        emit(tell, diagnostics.0);
        if model.needs_facts() {
            cluster = with_facts(cluster);
        }
        if let Some(gpus) = gpus_to_assume(&model.geometry, &cluster) {
            cluster = cluster.assuming_gpus(gpus);
            let message = format!("the hosts' GPUs are not known, so each is taken to have {gpus}");
            let hint = "state them in a cluster file, as `jobtile cluster --capture` does";
            emit(tell, [Diagnostic::advice(message).hint(hint)]);
        }
        let job = Self {
            model,
            cluster,
            waived: Vec::new(),
            exact_command: Vec::new(),
        };
        job.waive(waive)
    }

    /// The job that an edited copy of this one's draft stands for.
    pub fn with(&self, edit: impl FnOnce(&mut Draft)) -> Result<Self> {
        Ok(self.with_model(self.model.with(&self.cluster, edit)?))
    }

    fn with_model(&self, model: Job) -> Self {
        Self {
            model,
            cluster: self.cluster.clone(),
            waived: self.waived.clone(),
            exact_command: self.exact_command.clone(),
        }
    }

    /// The member `index` of the job's sweep, as a sweep of one. Any other job is its own only member.
    pub fn member(&self, index: u32) -> Result<Self> {
        match &self.model.sweep {
            Some(sweep) => self
                .with_values(&sweep.values(index))
                .map_err(|error| error.in_member(index)),
            None => Ok(self.clone()),
        }
    }

    /// The member of the job's sweep that has these values.
    pub fn with_values(&self, values: &[(String, String)]) -> Result<Self> {
        Ok(self.with_model(self.model.member(&self.cluster, values)?))
    }

    /// The allocation of a sweep that has `pack`, as a job.
    pub fn pack(&self) -> Result<Option<Self>> {
        Ok(self
            .model
            .pack(&self.cluster)?
            .map(|model| self.with_model(model)))
    }

    /// Reads a draft again, whose warnings have been shown already.
    pub fn read_again(draft: Draft, cluster: Cluster) -> Result<Self> {
        Self::read(draft, Diagnostics::default(), cluster, &[], &|_| {})
    }
}
