//! Runs a job now: on this machine, or on the hosts that the batch job around us was granted.
//!
//! The processes are: this supervisor; bash and its keeper, if there is a `setup` or a `script`; the launcher, which only
//! puts rank R on host H; and a shim for each rank, which binds it. They speak through small files in the run's folder.

mod attempts;
mod clock;
mod conditions;
pub mod ending;
mod folder;
pub mod hidden_mpi;
mod host;
mod keeper;
mod launch;
pub mod launcher;
mod limits;
mod logs;
pub mod mpi;
pub mod order;
pub mod record;
mod shell;
pub mod shim;
mod singleton;
pub mod slots;
mod spec;
pub mod staging;
mod supervise;
mod surroundings;
mod venue;

use std::path::{Path, PathBuf};

pub use launch::on_host;
pub use supervise::GRACE_TO_END;

use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Draft, Key, Template};
use jobtile_core::place::Plan;
use jobtile_core::value::{Table, Value};
use jobtile_formats::scheduler::{self, Subject};
use jobtile_formats::script::THREAD_VARIABLES;

use self::clock::Clock;
use self::ending::Ending;
use self::folder::RunFolder;
use self::order::{Order, Setting};
use self::staging::Staging;
use self::venue::Venue;
use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::internal::to_stderr;
use crate::job::{Job, JobOptions};
use crate::jobs::Jobs;
use crate::message::{Tell, say};
use crate::store::{Credentials, Store};
use crate::system::{files, transcript};

/// Everything that a launch needs.
pub struct Running<'a> {
    job: &'a Job,
    setting: &'a Setting,
    venue: &'a Venue,
    plan: &'a Plan,
    folder: &'a RunFolder,
    tell: Tell<'a>,
}

/// `jobtile run`. It takes over this process's signals and children, and returns the job's exit code.
pub fn run(
    file: Option<&Path>,
    cluster: Option<&Path>,
    options: &JobOptions,
    tell: Tell<'_>,
) -> Result<i32> {
    if surroundings::is_spare_task() {
        return Ok(0);
    }
    let outer = Order::around_us()?;
    let (site, mut setting) = match &outer {
        Some(order) => (
            order.cluster()?,
            Setting {
                is_nested: true,
                ..order.setting.clone()
            },
        ),
        None => (
            venue::site(cluster, tell)?,
            Setting::new(venue::is_forced_local(cluster))?,
        ),
    };
    setting.directory = files::absolute(".")?;
    let _kept = setting.job_folder.as_deref().map(transcript::keep_in);
    let (mut code, mut is_stopped) = (0, false);
    let mut run_it = |job: &Job, tell: Tell<'_>| {
        job.refuse_clobbers()?;
        job.file_in_the_way(&setting.directory, None)
            .map_or(Ok(()), |error| Err(Error::refused(error)))?;
        say(tell, job.losses());
        let mut setting = setting.clone();
        let sized = if outer.is_none() {
            surroundings::sized_like_allocation(job, &mut setting, tell)?
        } else {
            None
        };
        let job = sized.as_ref().unwrap_or(job);
        for index in 1..=if is_stopped { 0 } else { job.model.members() } {
            // The run of a script's step has no sweep of its own, but is part of its script's member.
            let setting = Setting {
                index: job.model.sweep.as_ref().map(|_| index).or(setting.index),
                ..setting.clone()
            };
            let ending = start(job, &setting, index == 1, tell)?;
            let is_member = job.model.sweep.is_some();
            say(
                tell,
                ending.report().map(|report| {
                    if is_member {
                        report.note(format!("in member {index}"))
                    } else {
                        report
                    }
                }),
            );
            (code, is_stopped) = (
                if code == 0 { ending.code } else { code },
                ending.cause == ending::Cause::Interrupted,
            );
            if is_stopped {
                break;
            }
        }
        Ok(())
    };
    if let Some(path) = file {
        let vet =
            |job: &Job, _: Tell<'_>| refuse_waiting(job).and_then(|()| job.require_runnable());
        Jobs::read(path, &Cluster(site), options)?.vetted(tell, &vet, &mut |job, tell| {
            refuse_waiting(job).and_then(|()| run_it(job, tell))
        })?;
        return Ok(code);
    }
    let draft = outer
        .as_ref()
        .map(Order::draft)
        .transpose()?
        .map(inherited)
        .unwrap_or_default();
    let job = Job::from_draft(draft, Diagnostics::default(), site, options, tell)?;
    if job.model.commands.iter().all(Option::is_none) && job.model.missing_application.is_none() {
        return Err(Error::bad_input(
            Diagnostic::error("there is nothing to run")
                .hint("name a job file, or a program after --"),
        ));
    }
    refuse_waiting(&job)
        .and_then(|()| run_it(&job, tell))
        .map(|()| code)
}

fn refuse_waiting(job: &Job) -> Result<()> {
    let is_early = job
        .model
        .not_before
        .is_some_and(|moment| moment > jiff::Timestamp::now().as_second());
    let mut keys = [Key::After, Key::AfterAny]
        .into_iter()
        .chain(is_early.then_some(Key::NotBefore));
    let Some(key) = keys.find(|key| job.model.draft.table.has(key.name())) else {
        return Ok(());
    };
    let error = Diagnostic::error(format!(
        "`run` starts at once, so it cannot wait for `{}`",
        key.name()
    ));
    Err(Error::refused(
        error
            .at(job.model.draft.span(key))
            .hint("use `jobtile submit`"),
    ))
}

/// What a `jobtile run` inside a script takes from the script's job: the geometry and the way ranks are started.
/// The environment is the script's already, but thread counts that the job set must still win over the plan's.
fn inherited(mut draft: Draft) -> Draft {
    let is_kept = |key: Key| {
        key.is_geometry()
            || matches!(
                key,
                Key::Component
                    | Key::Launcher
                    | Key::LauncherArgs
                    | Key::GpuVisibility
                    | Key::PinThreads
                    | Key::MemoryPolicy
                    | Key::Limits
            )
    };
    let own_threads = match draft.table.get("environment").map(|item| &item.value) {
        Some(Value::Table(variables)) => variables
            .iter()
            .filter(|entry| THREAD_VARIABLES.contains(&entry.key.as_str()))
            .filter_map(|entry| Some((entry.key.clone(), std::env::var(&entry.key).ok()?)))
            .collect(),
        _ => Vec::new(),
    };
    draft
        .table
        .retain(|entry| Key::named(&entry.key).is_some_and(is_kept));
    draft.table.set(
        "environment",
        own_threads
            .into_iter()
            .fold(Table::default(), |table, (name, value)| {
                table.with(&name, value)
            }),
    );
    draft
}

/// Plans the job on what is here, and runs it to its end. `is_unchecked` says that no `submit` has vetted it.
pub fn start(job: &Job, setting: &Setting, is_unchecked: bool, tell: Tell<'_>) -> Result<Ending> {
    let mut clock = Clock::start(
        &job.model,
        if setting.is_nested {
            0
        } else {
            setting.terms.ends_early_by
        },
    );
    job.require_runnable()?;
    let venue = Venue::here(job, setting, tell)?;
    // Only for a submitted job is `walltime` the limit that the scheduler was given.
    if let Some((scheduler, allocation)) = venue
        .batch
        .as_ref()
        .filter(|_| !is_unchecked && setting.job_id.is_some() && !setting.is_nested)
    {
        clock.follow(*scheduler, &allocation.native_id);
    }
    let plan = venue.plan(job)?;
    if is_unchecked {
        let subject = Subject {
            job: &job.model,
            cluster: &venue.cluster,
            preview: &plan,
        };
        job.insist(
            &job.requirements(scheduler::requirements(subject, None, None)),
            tell,
        )?;
        say(tell, crate::plan::crowding(&job.model, &plan));
    }
    let folder = RunFolder::create(setting, &venue, &plan)?;
    let running = Running {
        job,
        setting,
        venue: &venue,
        plan: &plan,
        folder: &folder,
        tell,
    };
    running.check_conditions()?;
    if job.model.makes_directory() {
        files::make_folder(&running.directory())?;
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
        Ending::own_failure(error.summary())
    });
    Ok(staging.finish(ending))
}

/// The launch, in the environment that `setup` has left.
pub fn after_setup(path: &Path) -> Result<i32> {
    let order: Order = files::require(&path.join(order::FILE))?;
    if order.setting.is_verbose {
        transcript::show();
    }
    let _kept = order.setting.job_folder.as_deref().map(transcript::keep_in);
    let job = Credentials::restore(Credentials::take_from(path)?, &order)?;
    let folder = RunFolder::existing(path);
    let venue = Venue::here(&job, &order.setting, &|_| {})?;
    let setting = Setting {
        is_set_up: true,
        ..order.setting
    };
    let running = Running {
        job: &job,
        setting: &setting,
        venue: &venue,
        plan: &folder.plan()?,
        folder: &folder,
        tell: &to_stderr,
    };
    let ending = running.launch(Clock::default()).unwrap_or_else(|error| {
        to_stderr(error.messages());
        Ending::own_failure(error.summary())
    });
    folder.save_ending(&ending).map(|()| ending.code)
}

impl Running<'_> {
    fn job_id(&self) -> String {
        let native = self
            .venue
            .batch
            .as_ref()
            .map(|(_, allocation)| allocation.native_id.clone());
        let member = self
            .setting
            .index
            .map_or(String::new(), |index| format!(".{index}"));
        self.setting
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
                .member_value(self.setting.index.unwrap_or(1), name)
                .unwrap_or_default(),
        }
    }

    fn directory(&self) -> PathBuf {
        let named = self
            .job
            .model
            .directory
            .as_ref()
            .map(|path| self.setting.directory.join(self.fill(path)));
        named.unwrap_or_else(|| self.setting.directory.clone())
    }

    fn path(&self, template: &Option<Template>) -> Option<PathBuf> {
        template
            .as_ref()
            .map(|path| self.directory().join(self.fill(path)))
    }

    /// The user's folder that all nodes see.
    fn shared_folder(&self) -> Result<PathBuf> {
        let jobs = self
            .setting
            .job_folder
            .as_ref()
            .and_then(|own| own.ancestors().find(|folder| folder.ends_with("jobs")));
        match jobs.and_then(Path::parent) {
            Some(shared) => Ok(shared.into()),
            None => Store::open()?.shared(&self.venue.cluster),
        }
    }

    /// The folder of the stored job, unless this is only one of its script's steps.
    fn stored_folder(&self) -> Option<&Path> {
        self.setting
            .job_folder
            .as_deref()
            .filter(|_| !self.setting.is_nested)
    }
}
