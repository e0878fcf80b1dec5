//! `jobtile run`: reads a job, and runs each of its members now.

use std::path::Path;

use jobtile_core::cluster as model;
use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{Draft, InNestedRun, Key};
use jobtile_core::value::{Table, Value};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::launch::sizing::sized_like_allocation;
use jobtile_runtime::launch::start;
use jobtile_runtime::launch::surroundings::{self, allocation};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::{files, transcript};
use jobtile_runtime::records::exit;
use jobtile_runtime::records::manifest::{JobManifest, RunContext};
use jobtile_schedulers::script::THREAD_VARIABLES;

use crate::api::cluster::Cluster;
use crate::api::job::{Job, JobOptions};
use crate::api::jobs::Jobs;
use crate::site::configuration::{Choice, choose};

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
    let outer = JobManifest::around_us()?;
    let (site, mut context) = match &outer {
        Some(order) => (
            order.cluster()?,
            RunContext {
                is_nested: true,
                ..order.context.clone()
            },
        ),
        None => (
            site(cluster, tell)?,
            RunContext::new(is_forced_local(cluster))?,
        ),
    };
    context.directory = files::absolute(".")?;
    let _kept = context.job_directory.as_deref().map(transcript::keep_in);
    let (mut code, mut is_stopped) = (0, false);
    let mut run_it = |job: &Job, tell: Tell<'_>| {
        job.resolved.refuse_clobbers()?;
        job.file_in_the_way(&context, None)
            .map_or(Ok(()), |error| Err(Error::refused(error)))?;
        emit(tell, job.losses());
        let mut context = context.clone();
        let sized = if outer.is_none() && job.origin.is_none() {
            sized_like_allocation(&job.resolved, &mut context, tell)?
        } else {
            None
        };
        let job = sized.as_ref().unwrap_or(&job.resolved);
        for index in 1..=if is_stopped { 0 } else { job.model.members() } {
            // The run of a script's step has no sweep of its own, but is part of its script's member.
            let context = RunContext {
                index: job.model.sweep.as_ref().map(|_| index).or(context.index),
                ..context.clone()
            };
            let ending = start(job, &context, index == 1, tell)?;
            let is_member = job.model.sweep.is_some();
            emit(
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
                ending.cause == exit::Cause::Interrupted,
            );
            if is_stopped {
                break;
            }
        }
        Ok(())
    };
    if let Some(path) = file {
        let vet = |job: &Job, _: Tell<'_>| {
            refuse_waiting(job).and_then(|()| job.resolved.require_runnable())
        };
        Jobs::read(path, &Cluster(site), options)?.vetted(tell, &vet, &mut |job, tell| {
            refuse_waiting(job).and_then(|()| run_it(job, tell))
        })?;
        return Ok(code);
    }
    let draft = outer
        .as_ref()
        .map(JobManifest::draft)
        .transpose()?
        .map(inherited)
        .unwrap_or_default();
    let job = Job::from_draft(draft, Diagnostics::default(), site, options, tell)?;
    if job.model().commands.iter().all(Option::is_none) && job.model().missing_application.is_none()
    {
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
        .model()
        .not_before
        .is_some_and(|moment| moment > jiff::Timestamp::now().as_second());
    let mut keys = [Key::After, Key::AfterAny]
        .into_iter()
        .chain(is_early.then_some(Key::NotBefore));
    let Some(key) = keys.find(|key| job.model().draft.table.has(key.name())) else {
        return Ok(());
    };
    let error = Diagnostic::error(format!(
        "`run` starts at once, so it cannot wait for `{}`",
        key.name()
    ));
    Err(Error::refused(
        error
            .at(job.model().draft.span(key))
            .hint("use `jobtile submit`"),
    ))
}

/// What a `jobtile run` inside a script takes from the script's job: the geometry and the way ranks are started.
/// The environment is the script's already, but thread counts that the job set must still win over the plan's.
fn inherited(mut draft: Draft) -> Draft {
    let is_kept = |key: Key| key.definition().in_nested_run == InNestedRun::Inherited;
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

fn is_forced_local(choice: Option<&Path>) -> bool {
    matches!(
        choose(choice),
        Ok(Some(Choice::Scheduler(SchedulerName::Local)))
    )
}

/// The site's settings for `run`. Only a cluster file, or the scheduler of the batch job around us, has any.
fn site(choice: Option<&Path>, tell: Tell<'_>) -> Result<model::Cluster> {
    let stated = if let Some(Choice::File(path)) = choose(choice)? {
        Some(Cluster::read(&path)?)
    } else {
        None
    };
    if let Some(host) = stated.as_ref().and_then(|stated| stated.0.ssh.as_ref()) {
        let error = Diagnostic::error(format!(
            "`run` starts ranks from here, and the cluster is reached through {host}"
        ));
        return Err(Error::refused(
            error.hint("use `jobtile submit --wait`, or add --cluster local"),
        ));
    }
    if let Some(Cluster(whole)) = stated
        .as_ref()
        .filter(|stated| !stated.0.nodes().is_empty())
    {
        return Ok(whole.clone());
    }
    let batch = if is_forced_local(choice) {
        None
    } else {
        allocation(None)?
    };
    let discovered = batch.and_then(|(scheduler, _)| {
        let warning = |error: Error| {
            Diagnostic::warning(format!(
                "the other hosts' shapes are unknown: {}",
                error.summary()
            ))
        };
        let mut found = Cluster::discover(scheduler, tell)
            .map_err(|error| emit(tell, [warning(error)]))
            .ok()?;
        // The job around us has its queue already.
        found.0.site_chooses_queue = false;
        Some(found)
    });
    Ok(match (stated, discovered) {
        (Some(stated), Some(found)) => stated.adding_to(found)?.0,
        (stated, found) => stated.or(found).map_or_else(
            || model::Cluster::new("local", Some(SchedulerName::Local)),
            |cluster| cluster.0,
        ),
    })
}
