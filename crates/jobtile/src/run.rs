//! Implements `jobtile run`, which reads a job and runs each of its members now.

use std::env;
use std::path::Path;

use jiff::Timestamp;
use jobtile_core::cluster::{self as model, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Draft, InNestedRun, Key};
use jobtile_core::value::{Table, Value};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::job::ResolvedJob;
use jobtile_runtime::launch::pack::foreground;
use jobtile_runtime::launch::sizing::sized_like_allocation;
use jobtile_runtime::launch::surroundings::{self, allocation};
use jobtile_runtime::launch::{require_that_sizes_fit, start};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::{files, transcript};
use jobtile_runtime::records::exit;
use jobtile_runtime::records::manifest::{JobManifest, RunContext};
use jobtile_schedulers::script::THREAD_VARIABLES;

use crate::api::cluster::Cluster;
use crate::api::job::jobs::Jobs;
use crate::api::job::{Job, JobOptions};
use crate::site::configuration::{Choice, choose};
use crate::store::local::step;

/// Runs the jobs in `file`, or without one the job that `options` describe, and returns the exit
/// code. It takes over this process's signals and children.
pub fn run(
    file: Option<&Path>,
    cluster: Option<&Path>,
    options: &JobOptions,
    tell: Tell<'_>,
) -> Result<i32> {
    if surroundings::is_spare_task() {
        return Ok(0);
    }
    // Inside the script of another job, the run is a step of that job.
    let outer = JobManifest::of_enclosing_job()?;
    let site = match &outer {
        Some(outer) => outer.cluster()?,
        None => find_site(cluster, tell)?,
    };
    let mut context = match &outer {
        Some(outer) => RunContext {
            is_nested: true,
            ..outer.context.clone()
        },
        None => RunContext::new(is_forced_local(cluster))?,
    };
    context.directory = files::absolute(".")?;
    let _transcript = context.job_directory.as_deref().map(transcript::keep_in);
    let mut runner = Runner {
        context: &context,
        is_nested: outer.is_some(),
        exit_code: 0,
        is_interrupted: false,
    };

    if let Some(path) = file {
        let jobs = Jobs::read(path, &Cluster(site), options)?;
        jobs.check_all_then(tell, &require_runnable_now, &mut |job, tell| {
            runner.run(job, tell)
        })?;
        return Ok(runner.exit_code);
    }

    let draft = match &outer {
        Some(outer) => inherited_settings(outer.draft()?),
        None => Draft::default(),
    };
    let job = Job::from_draft(draft, Diagnostics::default(), site, options, tell)?;
    let model = job.model();
    if model.commands.iter().all(Option::is_none) && model.missing_application.is_none() {
        let error = Diagnostic::error("there is nothing to run")
            .hint("name a job file, or a program after --");
        return Err(Error::bad_input(error));
    }
    runner.run(&job, tell)?;
    Ok(runner.exit_code)
}

/// Runs jobs one after another, and keeps how they have ended.
struct Runner<'a> {
    context: &'a RunContext,
    /// Whether this is a step in the script of another job.
    is_nested: bool,
    /// The first exit code that was not 0, if there was one.
    exit_code: i32,
    /// Whether a run has been interrupted, after which nothing more is started.
    is_interrupted: bool,
}

impl Runner<'_> {
    fn run(&mut self, job: &Job, tell: Tell<'_>) -> Result<()> {
        refuse_waiting(job)?;
        job.resolved.refuse_clobbers()?;
        if let Some(error) = job.file_in_the_way(self.context, None) {
            return Err(Error::refused(error));
        }
        emit(tell, job.losses());

        let mut context = self.context.clone();
        if foreground::is_wanted(&job.resolved, &context)? {
            if !self.is_interrupted {
                let exit_record = foreground::run(
                    &job.resolved,
                    &context,
                    &|enclosing| step::keep(job, &context, enclosing),
                    tell,
                )?;
                self.note(&exit_record, None, tell);
            }
            return Ok(());
        }
        if !self.is_nested
            && job.origin.is_none()
            && let Some(sized) = sized_like_allocation(&job.resolved, &mut context, tell)?
        {
            return self.run_members(&sized, &context, tell);
        }
        self.run_members(&job.resolved, &context, tell)
    }

    fn run_members(
        &mut self,
        job: &ResolvedJob,
        context: &RunContext,
        tell: Tell<'_>,
    ) -> Result<()> {
        let is_sweep = job.model.sweep.is_some();
        require_that_sizes_fit(job, context)?;
        for index in 1..=job.model.members() {
            if self.is_interrupted {
                break;
            }
            // A step of a script has no sweep of its own, and keeps the index of its script's
            // member.
            let mut context = context.clone();
            if is_sweep {
                context.index = Some(index);
            }
            let member = job.member(index)?;
            let exit_record = start(&member, &context, index == 1, tell)?;
            self.note(&exit_record, is_sweep.then_some(index), tell);
        }
        Ok(())
    }

    /// Tells and keeps how a run has ended.
    fn note(&mut self, exit_record: &exit::ExitRecord, member: Option<u32>, tell: Tell<'_>) {
        if let Some(mut report) = exit_record.report() {
            if let Some(index) = member {
                report = report.note(format!("in member {index}"));
            }
            emit(tell, [report]);
        }
        if self.exit_code == 0 {
            self.exit_code = exit_record.code;
        }
        self.is_interrupted = exit_record.cause == exit::Cause::Interrupted;
    }
}

fn require_runnable_now(job: &Job, _: Tell<'_>) -> Result<()> {
    refuse_waiting(job)?;
    job.resolved.require_runnable()
}

/// Refuses a job that must wait for other jobs, or for a time that has not come.
fn refuse_waiting(job: &Job) -> Result<()> {
    let model = job.model();
    let mut keys = vec![Key::After, Key::AfterAny];
    if model
        .not_before
        .is_some_and(|moment| moment > Timestamp::now().as_second())
    {
        keys.push(Key::NotBefore);
    }
    for key in keys {
        let name = key.name();
        if model.draft.table.has(name) {
            let error = Diagnostic::error(format!(
                "`run` starts at once, so it cannot wait for `{name}`"
            ))
            .at(model.draft.span(key))
            .hint("use `jobtile submit`");
            return Err(Error::refused(error));
        }
    }
    Ok(())
}

/// Keeps what a `jobtile run` inside a script takes from the script's job: the geometry and the way
/// that ranks are started.
fn inherited_settings(mut draft: Draft) -> Draft {
    // The environment is the script's already, but thread counts that the job has set must still
    // win over the plan's.
    let mut thread_counts = Table::default();
    if let Some(item) = draft.table.get("environment")
        && let Value::Table(variables) = &item.value
    {
        for variable in variables.iter() {
            if THREAD_VARIABLES.contains(&variable.key.as_str())
                && let Ok(value) = env::var(&variable.key)
            {
                thread_counts.set(&variable.key, value);
            }
        }
    }
    draft
        .table
        .retain(|entry| Key::named(&entry.key).is_some_and(is_inherited));
    draft.table.set("environment", thread_counts);
    draft
}

fn is_inherited(key: Key) -> bool {
    key.definition().in_nested_run == InNestedRun::Inherited
}

/// Whether the user has asked for this machine alone, whatever allocation it is in.
fn is_forced_local(choice: Option<&Path>) -> bool {
    matches!(
        choose(choice),
        Ok(Some(Choice::Scheduler(SchedulerName::Local)))
    )
}

/// Finds the site's settings for `run`. Only a cluster file, or the scheduler of the batch job
/// around this process, has any.
fn find_site(choice: Option<&Path>, tell: Tell<'_>) -> Result<model::Cluster> {
    let Some(Choice::File(path)) = choose(choice)? else {
        return match cluster_of_allocation(choice, tell)? {
            Some(found) => Ok(found.0),
            None => Ok(model::Cluster::new("local", Some(SchedulerName::Local))),
        };
    };
    let stated = Cluster::read(&path)?;
    if let Some(host) = &stated.0.ssh {
        let error = Diagnostic::error(format!(
            "`run` starts ranks from here, and the cluster is reached through {host}"
        ))
        .hint("use `jobtile submit --wait`, or add --cluster local");
        return Err(Error::refused(error));
    }
    if stated.0.nodes().is_empty()
        && let Some(found) = cluster_of_allocation(choice, tell)?
    {
        return Ok(stated.merged_with(found)?.0);
    }
    Ok(stated.0)
}

/// Asks the scheduler of the batch job around this process, if there is one, for its cluster. If
/// the scheduler does not answer, that is only a warning.
fn cluster_of_allocation(choice: Option<&Path>, tell: Tell<'_>) -> Result<Option<Cluster>> {
    if is_forced_local(choice) {
        return Ok(None);
    }
    let Some((scheduler, _)) = allocation(None)? else {
        return Ok(None);
    };
    match Cluster::discover(scheduler, tell) {
        Ok(mut found) => {
            // The batch job has its queue already.
            found.0.site_chooses_queue = false;
            Ok(Some(found))
        }
        Err(error) => {
            let warning = format!("the other hosts' shapes are unknown: {}", error.summary());
            emit(tell, [Diagnostic::warning(warning)]);
            Ok(None)
        }
    }
}
