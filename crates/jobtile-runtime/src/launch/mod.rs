//! Runs a job now: on this machine, or on the hosts that the batch job around us was granted.
//!
//! The processes are: this supervisor; bash and its keeper, if there is a `setup` or a `script`; the launcher, which only
//! puts rank R on host H; and a shim for each rank, which binds it. They speak through small files in the run's folder.

mod attempts;
pub mod background;
mod clock;
mod conditions;
mod directory;
pub mod entry;
mod hosts;
mod keeper;
pub mod launcher;
mod logs;
mod ranks;
pub mod rendezvous;
mod setup;
pub mod sizing;
pub mod staging;
mod supervisor;
pub mod surroundings;

use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Template};
use jobtile_core::place::Plan;
use jobtile_schedulers::request::RequestContext;

use self::clock::Clock;
use self::hosts::RunHosts;
use self::staging::Staging;
use crate::error::{Error, Result};
use crate::job::ResolvedJob;
use crate::message::{Tell, emit};
use crate::os::program::to_stderr;
use crate::os::{files, transcript};
use crate::records::credentials::Credentials;
use crate::records::exit::ExitRecord;
use crate::records::home::Home;
use crate::records::manifest::{self, JobManifest, RunContext};
use crate::records::run_directory::RunDirectory;

pub use self::ranks::on_host;

/// Everything that a launch needs.
pub struct Running<'a> {
    job: &'a ResolvedJob,
    context: &'a RunContext,
    hosts: &'a RunHosts,
    plan: &'a Plan,
    folder: &'a RunDirectory,
    tell: Tell<'a>,
}

/// Plans the job on what is here, and runs it to its end. `is_unchecked` says that no `submit` has vetted it.
pub fn start(
    job: &ResolvedJob,
    context: &RunContext,
    is_unchecked: bool,
    tell: Tell<'_>,
) -> Result<ExitRecord> {
    let mut clock = Clock::start(
        &job.model,
        if context.is_nested {
            0
        } else {
            context.terms.ends_early_by
        },
    );
    job.require_runnable()?;
    let hosts = RunHosts::here(job, context, tell)?;
    // Only for a submitted job is `walltime` the limit that the scheduler was given.
    if let Some((scheduler, allocation)) = hosts
        .batch
        .as_ref()
        .filter(|_| !is_unchecked && context.job_id.is_some() && !context.is_nested)
    {
        clock.follow(*scheduler, &allocation.native_id);
    }
    let plan = hosts.plan(job)?;
    if is_unchecked {
        let subject = RequestContext {
            job: &job.model,
            cluster: &hosts.cluster,
            preview: &plan,
        };
        job.insist(
            &job.requirements(jobtile_schedulers::support::requirements(
                subject, None, None,
            )),
            tell,
        )?;
        emit(tell, crate::job::solve::crowding(&job.model, &plan));
    }
    let folder = RunDirectory::create(context, &hosts, &plan)?;
    let running = Running {
        job,
        context,
        hosts: &hosts,
        plan: &plan,
        folder: &folder,
        tell,
    };
    running.check_conditions()?;
    if job.model.makes_directory() {
        files::make_directory(&running.directory())?;
    }
    if !running.directory().is_dir() {
        let error = Diagnostic::error(format!(
            "the folder {} does not exist",
            running.directory().display()
        ));
        return Err(Error::bad_input(
            error
                .at(job.model.draft.span(Key::Directory))
                .hint("make it, or change `directory`"),
        ));
    }
    running.refuse_logs_that_are_inputs()?;
    let staging = match Staging::begin(&running) {
        Ok(staging) => staging,
        Err(ending) => return Ok(ending),
    };
    // Word of the transfers must not go into a log that is being staged out itself.
    let own_streams = job.model.transfers().next().map(|_| {
        [rustix::stdio::stdout(), rustix::stdio::stderr()].map(|stream| stream.try_clone_to_owned())
    });
    let ran = running.open_logs().and_then(|()| {
        if job.model.script.is_some() || !job.model.setup.is_empty() {
            running.through_bash(clock)
        } else {
            running.launch(clock)
        }
    });
    let Some([Ok(stdout), Ok(stderr)]) = own_streams else {
        return ran.map(|ending| staging.finish(ending));
    };
    let _ = (
        rustix::stdio::dup2_stdout(stdout),
        rustix::stdio::dup2_stderr(stderr),
    );
    let ending = ran.unwrap_or_else(|error| {
        tell(error.messages());
        ExitRecord::own_failure(error.summary())
    });
    Ok(staging.finish(ending))
}

/// The launch, in the environment that `setup` has left.
pub fn after_setup(path: &Path) -> Result<i32> {
    let order: JobManifest = files::require(&path.join(manifest::FILE))?;
    if order.context.is_verbose {
        transcript::show();
    }
    let _kept = order
        .context
        .job_directory
        .as_deref()
        .map(transcript::keep_in);
    let job = Credentials::restore(Credentials::take_from(path)?, order.job()?)?;
    let folder = RunDirectory::existing(path);
    let hosts = RunHosts::here(&job, &order.context, &|_| {})?;
    let context = RunContext {
        is_set_up: true,
        ..order.context
    };
    let running = Running {
        job: &job,
        context: &context,
        hosts: &hosts,
        plan: &folder.plan()?,
        folder: &folder,
        tell: &to_stderr,
    };
    let ending = running.launch(Clock::default()).unwrap_or_else(|error| {
        to_stderr(error.messages());
        ExitRecord::own_failure(error.summary())
    });
    folder.save_ending(&ending).map(|()| ending.code)
}

impl Running<'_> {
    fn job_id(&self) -> String {
        let native = self
            .hosts
            .batch
            .as_ref()
            .map(|(_, allocation)| allocation.native_id.clone());
        let member = self
            .context
            .index
            .map_or(String::new(), |index| format!(".{index}"));
        self.context
            .job_id
            .clone()
            .or(native)
            .unwrap_or_else(|| self.folder.name())
            + &member
    }

    fn head_host(&self) -> String {
        self.plan.runs[0].hosts.iter().next().unwrap_or_default()
    }

    /// The value of the `$NAME` that a file system is at.
    fn variable(&self, placeholder: &str) -> Option<String> {
        let own = std::env::var(placeholder.trim_start_matches('$'))
            .ok()
            .filter(|value| !value.is_empty());
        own.or((placeholder == "$TMPDIR").then(|| "/tmp".into()))
    }

    fn fill(&self, template: &Template) -> String {
        template.fill(|name| self.value_of(name))
    }

    fn value_of(&self, name: &str) -> String {
        match name {
            "job_id" => self.job_id(),
            "nodes" => self.plan.nodes().to_string(),
            "head_host" => self.head_host(),
            variable if variable.starts_with('$') => self.variable(variable).unwrap_or_default(),
            _ => self
                .job
                .model
                .member_value(self.context.index.unwrap_or(1), name)
                .unwrap_or_default(),
        }
    }

    fn directory(&self) -> PathBuf {
        let named = self
            .job
            .model
            .directory
            .as_ref()
            .map(|path| self.context.directory.join(self.fill(path)));
        named.unwrap_or_else(|| self.context.directory.clone())
    }

    fn path(&self, template: &Option<Template>) -> Option<PathBuf> {
        template
            .as_ref()
            .map(|path| self.directory().join(self.fill(path)))
    }

    /// The user's folder that all nodes see.
    fn shared_folder(&self) -> Result<PathBuf> {
        let jobs = self
            .context
            .job_directory
            .as_ref()
            .and_then(|own| own.ancestors().find(|folder| folder.ends_with("jobs")));
        match jobs.and_then(Path::parent) {
            Some(shared) => Ok(shared.into()),
            None => Home::find()?.shared(&self.hosts.cluster),
        }
    }

    /// The folder of the stored job, unless this is only one of its script's steps.
    fn stored_folder(&self) -> Option<&Path> {
        self.context
            .job_directory
            .as_deref()
            .filter(|_| !self.context.is_nested)
    }
}
