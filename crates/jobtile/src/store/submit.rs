//! Sends a job, so that it is neither lost nor sent twice whatever fails on the way.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Template};
use jobtile_formats::command::{CommandLine, NoReply, World};
use jobtile_formats::scheduler::{Request, Scheduler, Submission, SubmitFailure};
use jobtile_formats::script;

use super::events::{Accepted, Dependency, Event, Intent, Prelude, Stored, Verdict, now};
use super::{State, Store, local, pinned_program};
use crate::error::{Error, Result, Tell, say};
use crate::job::Job;
use crate::request::Prepared;
use crate::run::order::{self, Order, Setting};
use crate::system::files::{self, Keep};
use crate::system::{claims, machine, world::System};

/// They describe a job that the submitter is in, and must not reach the new one.
const OUTER_VARIABLES: [&str; 2] = [order::VARIABLE, claims::DEPTH_VARIABLE];

/// The jobs that one comes after.
#[derive(Default)]
struct Awaited {
    dependencies: Vec<Dependency>,
    native_ids: Vec<String>,
    /// Why the job can never start.
    doom: Option<String>,
}

fn handing_over(job: &Job, prepared: &Prepared, program: &Path, work: &Path) -> Result<String> {
    let command = CommandLine::new([files::as_text(program)?, "__batch", files::as_text(work)?]);
    Ok(match &prepared.batch {
        Some((scheduler, request)) => {
            script::handing_over(job.subject(&prepared.preview), *scheduler, request, &command)
        }
        None => format!("#!/bin/bash\nexec {command}\n"),
    })
}

fn prepared(job: &Job, tell: Tell<'_>) -> Result<Prepared> {
    if job.cluster.scheduler.is_none() {
        let error =
            Diagnostic::error(format!("the cluster file of {} names no scheduler to submit to", job.cluster.name));
        return Err(Error::bad_input(error.hint("add `scheduler = \"slurm\"` or `scheduler = \"sge\"` to it")));
    }
    let prepared = job.prepare(job.scheduler(None)?, tell)?;
    if let Some((scheduler, request)) = &prepared.batch {
        let severity = if request.is_sure { Diagnostic::advice } else { Diagnostic::warning };
        say(tell, [severity(format!("asking {} for {}", scheduler.name().title(), request.summary))]);
    }
    Ok(prepared)
}

/// Faults that would otherwise show only after the wait in the queue.
fn check_paths(job: &Job) -> Result<()> {
    let known = |template: &Option<Template>| {
        template.as_ref().filter(|path| path.placeholders().next().is_none()).map(Template::shown)
    };
    let model = &job.model;
    if model.directory.is_some() && known(&model.directory).is_none() {
        return Ok(());
    }
    let directory = files::absolute(known(&model.directory).unwrap_or(".".into()))?;
    if !directory.is_dir() {
        let error = Diagnostic::error(format!("the folder {} does not exist", directory.display()));
        return Err(Error::bad_input(
            error.at(model.draft.span(Key::Directory)).hint("make it, or change `directory`"),
        ));
    }
    let logs = [known(&model.stdout), known(&model.stderr)].into_iter().flatten();
    logs.map(|log| directory.join(log)).try_for_each(|log| log.parent().map_or(Ok(()), files::make_folder))
}

impl Store {
    /// The script that [`Self::submit`] would send. Nothing is stored.
    pub fn dry_run(&self, job: &Job, tell: Tell<'_>) -> Result<String> {
        let shared = self.shared(&job.cluster)?;
        self.awaited(job, tell)?;
        handing_over(job, &prepared(job, tell)?, &shared.join("bin/HASH/jobtile"), &shared.join("jobs/ID"))
    }

    /// Returns the job's id. Without a scheduler, the job runs in the background on this machine.
    pub fn submit(&self, job: &Job, tell: Tell<'_>) -> Result<String> {
        let awaited = self.awaited(job, tell)?;
        check_paths(job)?;
        let (prepared, shared) = (prepared(job, tell)?, self.shared(&job.cluster)?);
        let program = pinned_program(&shared)?;
        let token = format!("{:016x}", RandomState::new().hash_one((now(), std::process::id())));
        let (id, folder) = self.new_job()?;
        let intent = Intent {
            name: job.name().into(),
            scheduler: prepared.batch.as_ref().map_or(SchedulerName::Local, |(scheduler, _)| scheduler.name()),
            created: now(),
            submit_host: machine::hostname(),
            work: if shared == self.home { folder.clone() } else { shared.join("jobs").join(format!("{id}-{token}")) },
            requeue: job.model.requeue,
            has_dependencies: !awaited.dependencies.is_empty(),
            token,
        };
        let stored =
            Stored::create(id.clone(), folder.clone(), intent).inspect_err(|_| _ = std::fs::remove_dir_all(&folder))?;
        let Awaited { dependencies, native_ids, doom } = awaited;
        if let Err(error) = write_work(job, &prepared, &stored, &program, dependencies) {
            stored.discard();
            return Err(error);
        }
        if doom.is_some() {
            say(tell, doom.iter().map(|reason| Diagnostic::warning(format!("{id} is cancelled: {reason}"))));
            return stored
                .put(&Verdict { state: State::Cancelled, reason: doom, exit_code: None, signal: None })
                .map(|()| id);
        }
        let sent = match &prepared.batch {
            Some((scheduler, request)) => send(*scheduler, request, &stored, &native_ids),
            None => local::start(&program, &stored.intent.work, &OUTER_VARIABLES).map_err(SubmitFailure::Unreachable),
        };
        let error = match sent {
            Ok(native_id) => {
                // The job exists now, so its id must be given whatever happens; its token finds it again.
                if let Err(error) = stored.put(&Accepted { native_id }) {
                    say(tell, [Diagnostic::warning(error.summary())]);
                }
                return Ok(id);
            }
            Err(SubmitFailure::Uncertain(error)) => {
                let error = error.note(format!("the scheduler may have taken the job, which is stored as {id}"));
                return Err(Error::system(error.hint(format!(
                    "`jobtile status {id}` finds out once it answers; do not submit again before that"
                ))));
            }
            Err(SubmitFailure::Rejected(error)) => Error::refused(error.note("nothing was queued")),
            Err(SubmitFailure::Unreachable(error)) => Error::system(error.note("nothing was queued")),
        };
        stored.discard();
        Err(error)
    }

    fn awaited(&self, job: &Job, tell: Tell<'_>) -> Result<Awaited> {
        let mut awaited = Awaited::default();
        for (ids, key) in [(&job.model.after, Key::After), (&job.model.after_any, Key::AfterAny)]
            .into_iter()
            .filter(|(ids, _)| !ids.is_empty())
        {
            let located = |error: Error| {
                Error::new(
                    error.kind(),
                    error.messages().0.iter().map(|one| one.clone().at(job.model.draft.span(key))).collect(),
                )
            };
            for status in self.status(ids, tell).map_err(located)?.iter() {
                let (other, must_succeed) = (self.job(&status.id)?, key == Key::After);
                if status.state.has_ended() {
                    let has_failed = must_succeed && status.state != State::Succeeded;
                    awaited.doom = awaited
                        .doom
                        .or(has_failed.then(|| format!("{}, which it comes after, did not succeed", status.id)));
                    continue;
                }
                let native_id =
                    status.native_id.clone().filter(|_| Some(other.intent.scheduler) == job.cluster.scheduler);
                let error = Diagnostic::error(format!(
                    "{} is not known to this job's scheduler, so the job cannot wait for it",
                    status.id
                ));
                awaited.native_ids.push(
                    native_id
                        .ok_or_else(|| located(Error::refused(error.hint("wait for it with `jobtile wait` first"))))?,
                );
                awaited.dependencies.push(Dependency { id: status.id.clone(), work: other.intent.work, must_succeed });
            }
        }
        Ok(awaited)
    }
}

/// Everything that the job needs where it runs.
fn write_work(
    job: &Job,
    prepared: &Prepared,
    stored: &Stored,
    program: &Path,
    dependencies: Vec<Dependency>,
) -> Result<()> {
    let work = &stored.intent.work;
    files::make_folder(work)?;
    let setting = Setting {
        job_id: Some(stored.id.clone()),
        job_folder: Some(work.clone()),
        terms: prepared.batch.as_ref().map(|(_, request)| request.terms).unwrap_or_default(),
        ..Setting::new(prepared.batch.is_none())?
    };
    files::save(&work.join(order::FILE), &Order::new(job, &job.cluster, setting), Keep::ForGood)?;
    let variables = ["PATH", "LD_LIBRARY_PATH"]
        .into_iter()
        .filter_map(|name| Some((name.into(), System.variable(name)?)))
        .collect();
    Prelude { dependencies, variables }.save(work)?;
    files::write(&work.join("batch.sh"), handing_over(job, prepared, program, work)?.as_bytes(), Keep::ForGood)
}

fn send(
    scheduler: &dyn Scheduler,
    request: &Request,
    stored: &Stored,
    after: &[String],
) -> std::result::Result<String, SubmitFailure> {
    let folder = stored.intent.work.to_string_lossy();
    let submission = Submission {
        script: &format!("{folder}/batch.sh"),
        folder: &folder,
        token: &stored.intent.token,
        after,
        request,
    };
    let mut command = scheduler.submit_command(&submission, &System);
    command.unset.extend(OUTER_VARIABLES.map(String::from));
    match System.run(&command) {
        Ok(reply) => scheduler.submitted_id(&reply),
        Err(NoReply::NotStarted(error)) => Err(SubmitFailure::Unreachable(error)),
        Err(NoReply::TimedOut(error)) => Err(SubmitFailure::Uncertain(error)),
    }
}
