//! Runs a job now: on this machine, or on the hosts of the batch job that this process is in.
//!
//! A run consists of these processes, which communicate through small files in the run directory:
//!
//! - the supervisor, which is this process;
//! - bash and its parent, the keeper, if the job has a `setup` or a `script`;
//! - the launcher, which only puts rank R on host H;
//! - a shim for each rank, which binds it.

mod attempts;
pub mod background;
mod clock;
mod conditions;
mod directory;
pub mod entry;
mod hosts;
mod keeper;
pub mod launcher;
mod launcher_command;
mod logs;
mod outcome;
pub mod pack;
mod ranks;
mod remote_output;
pub mod rendezvous;
mod setup;
pub mod sizing;
pub mod staging;
mod supervisor;
pub mod surroundings;
mod turn;
pub mod user_script;
pub mod watchdog;

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Template};
use jobtile_core::place::Plan;
use jobtile_schedulers::request::RequestContext;
use jobtile_schedulers::support;

use self::clock::Clock;
use self::hosts::RunHosts;
use self::staging::Staging;
use self::turn::{Grant, Turn};
use self::watchdog::Watchdog;
use crate::error::{Error, Result};
use crate::job::ResolvedJob;
use crate::job::solve::crowding;
use crate::message::{Tell, emit};
use crate::meter;
use crate::os::files::{self, Durability};
use crate::os::program::to_stderr;
use crate::os::{machine, transcript};
use crate::records::credentials::Credentials;
use crate::records::exit::ExitRecord;
use crate::records::home::Home;
use crate::records::manifest::{self, JobManifest, RunContext};
use crate::records::plan::{CHOICE_FILE, Choice};
use crate::records::run_directory::RunDirectory;

pub use self::ranks::on_host;

/// One run of a job that has been planned. The modules below this one each add the methods of one stage.
struct Run<'a> {
    job: &'a ResolvedJob,
    context: &'a RunContext,
    hosts: &'a RunHosts,
    plan: &'a Plan,
    run_directory: &'a RunDirectory,
    tell: Tell<'a>,
}

/// Plans the job on the hosts that are available here, waits until it has its part of them, and runs it to its end.
///
/// `is_unchecked` says that no `submit` has checked the job's requirements.
pub fn start(
    job: &ResolvedJob,
    context: &RunContext,
    is_unchecked: bool,
    tell: Tell<'_>,
) -> Result<ExitRecord> {
    start_and_note(job, context, is_unchecked, &mut || Ok(()), tell)
}

/// Fails if a member of a sweep of sizes cannot be placed on the hosts that are available here.
pub fn require_that_sizes_fit(job: &ResolvedJob, context: &RunContext) -> Result<()> {
    let groups = job.model.members_by_size(None).map_err(Error::bad_input)?;
    for members in groups.iter().filter(|_| groups.len() > 1) {
        let member = job.member(members[0])?;
        let plan = RunHosts::here(&member, context, &|_| {})?.plan(&member);
        plan.map_err(|error| error.in_member(members[0]))?;
    }
    Ok(())
}

/// Does what [`start`] does, and calls `note_start` when the waiting is over.
fn start_and_note(
    job: &ResolvedJob,
    context: &RunContext,
    is_unchecked: bool,
    note_start: &mut dyn FnMut() -> Result<()>,
    tell: Tell<'_>,
) -> Result<ExitRecord> {
    let ends_early_by = if context.is_nested {
        0
    } else {
        context.terms.ends_early_by
    };
    let mut clock = Clock::start(&job.model, ends_early_by);
    job.require_runnable()?;
    let hosts = RunHosts::here(job, context, tell)?;
    let is_submitted = !is_unchecked && context.job_id.is_some() && !context.is_nested;
    if is_submitted {
        follow_batch_job(&mut clock, &hosts, context);
    }

    let plan = hosts.plan(job)?;
    if is_unchecked {
        check_requirements(job, &hosts, &plan, tell)?;
    }
    let grant = if is_submitted && hosts.batch.is_some() {
        Grant::unclaimed(plan)
    } else {
        let grant = match turn::wait(job, context, &hosts, plan, tell)? {
            Turn::Granted(grant) => grant,
            Turn::Interrupted(signal) => return Ok(ExitRecord::interrupted(signal)),
        };
        clock = Clock::start(&job.model, ends_early_by);
        *grant
    };
    note_start()?;
    run_granted(job, context, &hosts, &grant, clock, tell)
}

/// Ties the clock of a submitted job to its scheduler. Only for such a job is `walltime` the scheduler's limit.
fn follow_batch_job(clock: &mut Clock, hosts: &RunHosts, context: &RunContext) {
    let Some(batch) = &hosts.batch else {
        return;
    };
    clock.follow(
        batch.scheduler,
        &batch.allocation.native_id,
        context.terms.extra_time,
    );
    if batch.scheduler.capabilities().job_watches_for_cancel
        && let Some(directory) = &context.job_directory
    {
        clock.watch_for_cancellation(directory);
    }
}

/// Makes the checks of `submit` for a job that is run at once.
fn check_requirements(
    job: &ResolvedJob,
    hosts: &RunHosts,
    plan: &Plan,
    tell: Tell<'_>,
) -> Result<()> {
    let request = RequestContext {
        job: &job.model,
        cluster: &hosts.cluster,
        preview: plan,
    };
    let requirements = job.requirements(support::requirements(request, None, None));
    job.require_no_errors(&requirements, tell)?;
    emit(tell, crowding(&job.model, plan));
    Ok(())
}

/// Runs a job on what it has been granted.
fn run_granted(
    job: &ResolvedJob,
    context: &RunContext,
    hosts: &RunHosts,
    grant: &Grant,
    clock: Clock,
    tell: Tell<'_>,
) -> Result<ExitRecord> {
    let run_directory = RunDirectory::create(context, hosts, &grant.plan)?;
    if let Some(record) = &grant.record {
        let choice = Choice {
            record: record.clone(),
            gpu_variables: machine::gpu_variables(),
        };
        files::save(
            &run_directory.path.join(CHOICE_FILE),
            &choice,
            Durability::Unsynced,
        )?;
    }
    let run = Run {
        job,
        context,
        hosts,
        plan: &grant.plan,
        run_directory: &run_directory,
        tell,
    };
    run.check_conditions()?;
    run.prepare_working_directory()?;
    run.refuse_logs_that_are_inputs()?;
    run.execute_with_staging(clock)
}

/// Launches the ranks in the environment that `setup` has left. `path` is the run directory.
pub fn after_setup(path: &Path) -> Result<i32> {
    let manifest: JobManifest = files::require(&path.join(manifest::FILE))?;
    if manifest.context.is_verbose {
        transcript::show();
    }
    let job_directory = manifest.context.job_directory.as_deref();
    let _transcript = job_directory.map(transcript::keep_in);
    let job = Credentials::restore(Credentials::take_from(path)?, manifest.job()?)?;
    let run_directory = RunDirectory::existing(path);
    let hosts = RunHosts::here(&job, &manifest.context, &|_| {})?;
    let context = RunContext {
        is_set_up: true,
        ..manifest.context
    };
    let run = Run {
        job: &job,
        context: &context,
        hosts: &hosts,
        plan: &run_directory.plan()?,
        run_directory: &run_directory,
        tell: &to_stderr,
    };
    let exit = exit_or_report(run.launch(Clock::default()), &to_stderr);
    run_directory.save_ending(&exit)?;
    Ok(exit.code)
}

/// Returns how a run ended. An error is reported, and counts as a failure of jobtile itself.
fn exit_or_report(result: Result<ExitRecord>, tell: Tell<'_>) -> ExitRecord {
    match result {
        Ok(exit) => exit,
        Err(error) => {
            tell(error.messages());
            ExitRecord::own_failure(error.summary())
        }
    }
}

/// Returns the value of the `$NAME` in the path of a file system.
fn path_variable(placeholder: &str) -> Option<String> {
    match std::env::var(placeholder.trim_start_matches('$')) {
        Ok(value) if !value.is_empty() => Some(value),
        _ if placeholder == "$TMPDIR" => Some("/tmp".into()),
        _ => None,
    }
}

/// Copies of this process's output streams, from before they were pointed at the job's logs.
struct SavedStreams {
    stdout: OwnedFd,
    stderr: OwnedFd,
}

impl SavedStreams {
    fn save() -> Option<Self> {
        Some(Self {
            stdout: rustix::stdio::stdout().try_clone_to_owned().ok()?,
            stderr: rustix::stdio::stderr().try_clone_to_owned().ok()?,
        })
    }

    fn restore(self) {
        let _ = rustix::stdio::dup2_stdout(self.stdout);
        let _ = rustix::stdio::dup2_stderr(self.stderr);
    }
}

impl Run<'_> {
    fn prepare_working_directory(&self) -> Result<()> {
        let directory = self.working_directory();
        if self.job.model.makes_directory() {
            files::make_directory(&directory)?;
        }
        if directory.is_dir() {
            return Ok(());
        }
        let error = Diagnostic::error(format!("the folder {} does not exist", directory.display()))
            .at(self.job.model.draft.span(Key::Directory))
            .hint("make it, or change `directory`");
        Err(Error::bad_input(error))
    }

    fn execute_with_staging(&self, clock: Clock) -> Result<ExitRecord> {
        let staging = match Staging::begin(self) {
            Ok(staging) => staging,
            Err(exit) => return Ok(exit),
        };
        // Messages about the transfers must not go into a log that is itself being staged out.
        let saved_streams = if self.has_transfers() {
            SavedStreams::save()
        } else {
            None
        };
        let result = self.execute(clock);
        let exit = match saved_streams {
            Some(streams) => {
                streams.restore();
                exit_or_report(result, self.tell)
            }
            None => result?,
        };
        Ok(staging.finish(exit))
    }

    fn execute(&self, clock: Clock) -> Result<ExitRecord> {
        self.open_logs()?;
        let exit = if self.job.model.script.is_some() || !self.job.model.setup.is_empty() {
            self.through_bash(clock)?
        } else {
            self.launch(clock)?
        };
        Ok(self.unless_being_ended(exit))
    }

    fn stall(&self) -> Option<Duration> {
        self.job
            .model
            .stall
            .map(|stall| Duration::from_secs(stall.0))
    }

    /// The figures of a run outside the store are of use only to its watchdog.
    fn is_measured(&self) -> bool {
        self.stall().is_some() || (self.context.job_directory.is_some() && !meter::is_turned_off())
    }

    /// Returns a watchdog if the job has `stall`. `nodes` has the number of each node, and how many ranks it has.
    fn watchdog(&self, nodes: Vec<(u64, u32)>) -> Option<Watchdog> {
        let run = self.run_directory.path.clone();
        Some(Watchdog::new(run, self.stall()?, nodes))
    }

    fn has_transfers(&self) -> bool {
        self.job.model.transfers().next().is_some()
    }

    fn job_id(&self) -> String {
        let id = if let Some(id) = &self.context.job_id {
            id.clone()
        } else if let Some(batch) = &self.hosts.batch {
            batch.allocation.native_id.clone()
        } else {
            self.run_directory.name()
        };
        match self.context.index {
            Some(index) => format!("{id}.{index}"),
            None => id,
        }
    }

    fn head_host(&self) -> String {
        self.plan.runs[0].hosts.iter().next().unwrap_or_default()
    }

    /// Replaces the template's placeholders with their values in this run.
    fn fill(&self, template: &Template) -> String {
        template.fill(|name| self.placeholder_value(name))
    }

    fn placeholder_value(&self, name: &str) -> String {
        match name {
            "job_id" => self.job_id(),
            "nodes" => self.plan.nodes().to_string(),
            "head_host" => self.head_host(),
            variable if variable.starts_with('$') => path_variable(variable).unwrap_or_default(),
            _ => {
                let member = self.context.index.unwrap_or(1);
                let planned = self.plan.placeholder(name);
                let value = planned.or_else(|| self.job.model.member_value(member, name));
                value.unwrap_or_default()
            }
        }
    }

    /// Returns the directory that the job's programs start in.
    fn working_directory(&self) -> PathBuf {
        match &self.job.model.directory {
            Some(path) => self.context.directory.join(self.fill(path)),
            None => self.context.directory.clone(),
        }
    }

    /// Resolves one of the job's optional paths, which are relative to the working directory.
    fn resolve_path(&self, template: &Option<Template>) -> Option<PathBuf> {
        let template = template.as_ref()?;
        Some(self.working_directory().join(self.fill(template)))
    }

    /// Returns the user's directory that all nodes see.
    fn shared_directory(&self) -> Result<PathBuf> {
        if let Some(job_directory) = &self.context.job_directory
            && let Some(jobs) = job_directory
                .ancestors()
                .find(|path| path.ends_with("jobs"))
            && let Some(shared) = jobs.parent()
        {
            return Ok(shared.into());
        }
        Home::find()?.shared(&self.hosts.cluster)
    }

    /// Returns the directory of the stored job, unless this run is only a step of that job's script.
    fn stored_job_directory(&self) -> Option<&Path> {
        if self.context.is_nested {
            return None;
        }
        self.context.job_directory.as_deref()
    }
}
