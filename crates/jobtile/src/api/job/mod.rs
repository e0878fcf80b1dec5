//! A job that has been read for one cluster, and what can be made of it: a plan, a request or a script.
//!
//! The methods of [`Job`] are all here, and the child modules do the work.

mod convert;
pub mod jobs;
mod options;
pub mod parts;
pub mod paths;
mod placement;
mod program;
mod read;
pub mod request;
mod routing;
mod script;
mod script_directory;

use std::path::Path;

use jobtile_batch::BatchScript;
use jobtile_core::cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{self as model, Draft};
use jobtile_core::place;
use jobtile_runtime::error::Result;
use jobtile_runtime::job::ResolvedJob;
use jobtile_runtime::message::Tell;
use jobtile_runtime::records::manifest::{JobManifest, RunContext};
use jobtile_schedulers::directives::rule::Rule;
use jobtile_schedulers::request::{Request, RequestContext};
use jobtile_schedulers::traits::Scheduler;

pub use self::convert::JobFormat;
use self::jobs::Jobs;
pub use self::options::JobOptions;
pub(crate) use self::read::source_name;
use self::request::Prepared;
use super::batch_script::Origin;
use super::cluster::Cluster;
use super::plan::Plan;

/// A job that has been read and checked for one cluster.
#[derive(Clone, Debug)]
pub struct Job {
    /// The job's keys, its cluster and its waivers.
    pub(crate) resolved: ResolvedJob,
    /// The batch script that the job was read from, if it was.
    pub(crate) origin: Option<Origin>,
}

impl Job {
    /// Reads a file, or standard input for `-`. The format is told from the content.
    pub fn read(
        path: &Path,
        cluster: &Cluster,
        options: &JobOptions,
        tell: Tell<'_>,
    ) -> Result<Self> {
        Jobs::read(path, cluster, options)?.only(tell)
    }

    /// Reads a job from the bytes of a file. Messages call the file `name`.
    pub fn parse(
        name: &str,
        bytes: &[u8],
        cluster: &Cluster,
        options: &JobOptions,
        tell: Tell<'_>,
    ) -> Result<Self> {
        Jobs::parse(name, bytes, cluster, options)?.only(tell)
    }

    /// The job's `name`, or else its program's.
    pub fn name(&self) -> &str {
        &self.model().name
    }

    /// Plans the job on an idle cluster, or on an `allocation` such as `n8a:8,n16b:16`.
    ///
    /// The plan of a batch script shows what its own launch line does, and may break the rules of a valid plan.
    pub fn plan(&self, allocation: Option<&str>) -> Result<Plan> {
        match self.unchanged_script() {
            Some(batch) => placement::as_written(batch, self.cluster(), allocation),
            None => self.best_plan(allocation),
        }
    }

    /// Writes a batch script that needs no jobtile where it runs, for the named scheduler or else the cluster's.
    ///
    /// A job that is a batch script is translated: its body stays, and what a person should look over is told.
    pub fn script(&self, scheduler: Option<&str>, tell: Tell<'_>) -> Result<String> {
        script::text(self, scheduler, tell)
    }

    /// Writes the same job in another format, and tells what that format cannot hold.
    pub fn convert(&self, to: JobFormat, tell: Tell<'_>) -> String {
        convert::convert(self, to, tell)
    }

    /// Makes a job of a draft, with the site's defaults and the caller's changes. `diagnostics` are those that were
    /// found while the draft was read.
    pub(crate) fn from_draft(
        draft: Draft,
        diagnostics: Diagnostics,
        cluster: cluster::Cluster,
        options: &JobOptions,
        tell: Tell<'_>,
    ) -> Result<Self> {
        Ok(Self {
            resolved: read::resolve(draft, diagnostics, cluster, options, tell)?,
            origin: None,
        })
    }

    /// Reads a stored job again. Its warnings were shown when it was first read.
    pub(crate) fn from_manifest(manifest: &JobManifest) -> Result<Self> {
        let Some((name, text)) = &manifest.user_script else {
            return Ok(Self {
                resolved: manifest.job()?,
                origin: None,
            });
        };
        let options = JobOptions {
            ignore: Rule::NAMES.iter().map(|name| (*name).into()).collect(),
            ..JobOptions::default()
        };
        let cluster = Cluster(manifest.cluster()?);
        Self::parse(name, text.as_bytes(), &cluster, &options, &|_| {})
    }

    /// The job as it is stored, and handed to other processes.
    pub(crate) fn manifest(&self, context: RunContext) -> JobManifest {
        let mut manifest = JobManifest::new(&self.resolved, self.cluster(), context);
        if let Some(script) = self.script_for_its_cluster() {
            manifest.user_script = Some((script.source.name.clone(), script.source.text.clone()));
        }
        manifest
    }

    /// Makes another job from an edited copy of this one's draft.
    pub(crate) fn with(&self, edit: impl FnOnce(&mut Draft)) -> Result<Self> {
        Ok(Self {
            resolved: self.resolved.with(edit)?,
            origin: self.origin.clone(),
        })
    }

    /// Makes another job with these settings, each of which is `KEY=VALUE` as for `--set`. A batch script becomes a
    /// job like any other by that.
    pub(crate) fn changed(&self, set: &[String]) -> Result<Self> {
        if set.is_empty() {
            return Ok(self.clone());
        }
        let options = JobOptions {
            set: set.to_vec(),
            ..JobOptions::default()
        };
        let mut diagnostics = Diagnostics::default();
        let changed = self.with(|draft| options.apply(draft, &mut diagnostics));
        if diagnostics.has_errors() {
            return Err(diagnostics.into());
        }
        let mut changed = changed?;
        let swept = changed
            .model()
            .sweep
            .iter()
            .flat_map(|sweep| sweep.size_keys());
        for name in swept.map(model::Key::name) {
            if set
                .iter()
                .any(|setting| setting.split('=').next().map(str::trim) == Some(name))
            {
                let error = Diagnostic::error(format!("the sweep sets `{name}` for each member"))
                    .hint("submit the job file again with other values in [sweep]");
                return Err(jobtile_runtime::error::Error::refused(error));
            }
        }
        if let Some(origin) = &mut changed.origin {
            origin.is_unchanged = false;
        }
        Ok(changed)
    }

    /// The job's keys, as typed values.
    pub(crate) fn model(&self) -> &model::Job {
        &self.resolved.model
    }

    /// The cluster that the job was read for.
    pub(crate) fn cluster(&self) -> &cluster::Cluster {
        &self.resolved.cluster
    }

    /// The batch script that the job was read from, unless the caller has changed the job.
    pub(crate) fn unchanged_script(&self) -> Option<&BatchScript> {
        match &self.origin {
            Some(origin) if origin.is_unchanged => Some(&origin.batch),
            _ => None,
        }
    }

    /// The job's unchanged batch script, if that is written for the cluster's scheduler.
    pub(crate) fn script_for_its_cluster(&self) -> Option<&BatchScript> {
        self.unchanged_script()
            .filter(|batch| Some(batch.script_reader.name()) == self.cluster().scheduler)
    }

    /// Warnings about what the job could not take over from its batch script.
    pub(crate) fn losses(&self) -> Vec<Diagnostic> {
        let Some(origin) = &self.origin else {
            return Vec::new();
        };
        let mut losses = origin.losses.clone();
        losses.extend(origin.batch.ignored_lines());
        losses
    }

    /// Plans the job with the solver, even if it is a batch script with a launch line of its own.
    pub(crate) fn best_plan(&self, allocation: Option<&str>) -> Result<Plan> {
        placement::best(self, allocation)
    }

    /// A warning if the job names hosts that the cluster does not have.
    pub(crate) fn unknown_hosts(&self) -> Option<Diagnostic> {
        placement::unknown_hosts(self.model(), self.cluster())
    }

    /// An error if the job would write where a file is in the way. `chosen` are the members that will run.
    pub(crate) fn file_in_the_way(
        &self,
        context: &RunContext,
        chosen: Option<&[u32]>,
    ) -> Option<Diagnostic> {
        paths::file_in_the_way(self, context, chosen)
    }

    /// The scheduler that is named, or else the cluster's. `None` stands for this machine.
    pub(crate) fn scheduler(&self, named: Option<&str>) -> Result<Option<&'static dyn Scheduler>> {
        request::find_scheduler(named, self.cluster())
    }

    /// What a scheduler needs to know to write a request. `preview` is the job's plan on the idle cluster.
    pub(crate) fn context<'a>(&'a self, preview: &'a place::Plan) -> RequestContext<'a> {
        RequestContext {
            job: self.model(),
            cluster: self.cluster(),
            preview,
        }
    }

    /// Chooses what to ask the scheduler for. `is_submitting` says that the scheduler is here, even if the cluster is
    /// known from a file.
    pub(crate) fn request(
        &self,
        scheduler: &dyn Scheduler,
        preview: &place::Plan,
        is_submitting: bool,
    ) -> Result<Request> {
        request::choose(self, scheduler, preview, is_submitting)
    }

    /// Prepares the job for the cluster's own scheduler, and tells what that will be asked for.
    pub(crate) fn prepare_submission(
        &self,
        is_submitting: bool,
        tell: Tell<'_>,
    ) -> Result<Prepared> {
        request::prepare_submission(self, is_submitting, tell)
    }
}
