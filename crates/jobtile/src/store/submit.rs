//! Sends a job, so that it is neither lost nor sent twice whatever fails on the way.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::command::{CommandLine, NoReply, World};
use jobtile_formats::scheduler::{
    Array, Request, Scheduler, Start, Subject, Submission, SubmitFailure,
};
use jobtile_formats::script;

use super::awaited::Awaited;
use super::environment::Environment;
use super::events::{
    Accepted, Credentials, Dependency, Event, Intent, Prelude, Started, Verdict, now,
};
use super::identity::Here;
use super::paths::check_paths;
use super::stored::Stored;
use super::sweep::Members;
use super::{State, Store, local, pinned_program};
use crate::error::{Error, Result};
use crate::far::staging::Laptop;
use crate::job::Job;
use crate::message::{Tell, say};
use crate::request::Prepared;
use crate::run::ending::Ending;
use crate::run::order::{self, Order, Setting};
use crate::system::files::{self, Keep};
use crate::system::{claims, transcript, world::System};

/// They describe a job that the submitter is in, and must not reach the new one.
const OUTER_VARIABLES: [&str; 2] = [order::VARIABLE, claims::DEPTH_VARIABLE];

fn handing_over(job: &Job, prepared: &Prepared, program: &Path, work: &Path) -> Result<String> {
    let command = CommandLine::new([files::as_text(program)?, "__batch", files::as_text(work)?]);
    Ok(match &prepared.batch {
        Some((scheduler, request)) => script::handing_over(
            job.subject(&prepared.preview),
            *scheduler,
            request,
            &command,
        ),
        None => format!("#!/bin/bash\nexec {command}\n"),
    })
}

pub(crate) fn token() -> String {
    format!(
        "{:016x}",
        RandomState::new().hash_one((now(), std::process::id()))
    )
}

pub(super) fn prepared(job: &Job, is_submitting: bool, tell: Tell<'_>) -> Result<Prepared> {
    if job.cluster.scheduler.is_none() {
        let error = Diagnostic::error(format!(
            "the cluster file of {} names no scheduler to submit to",
            job.cluster.name
        ));
        return Err(Error::bad_input(
            error.hint("name one in it, as in `scheduler = \"slurm\"`"),
        ));
    }
    let prepared = job.prepare(job.scheduler(None)?, is_submitting, tell)?;
    if let Some((scheduler, request)) = &prepared.batch {
        if is_submitting && job.cluster.ssh.is_none() {
            job.require_srun_plugin(prepared.preview.processes())?;
            if let Some(obstacle) = scheduler.obstacle(request, &System) {
                return Err(Error::refused(obstacle.note("nothing was queued")));
            }
        }
        let severity = if request.is_sure {
            Diagnostic::advice
        } else {
            Diagnostic::warning
        };
        say(
            tell,
            [severity(format!(
                "asking {} for {}",
                scheduler.name().title(),
                request.summary
            ))],
        );
    }
    Ok(prepared)
}

impl Store {
    /// The script that [`Self::submit`] would send. Nothing is stored.
    pub fn dry_run(&self, job: &Job, tell: Tell<'_>) -> Result<String> {
        if let Some(batch) = job.script_for_its_cluster() {
            return crate::batch::insist(batch, tell).map(|()| batch.source.text.clone());
        }
        let shared = self.shared(&job.cluster)?;
        if job.cluster.ssh.is_none() {
            self.awaited(job, tell)?;
        }
        handing_over(
            job,
            &prepared(job, false, tell)?,
            &shared.join("bin/HASH/jobtile"),
            &shared.join("jobs/ID"),
        )
    }

    /// Returns the job's id. Without a scheduler, the job runs in the background on this machine.
    pub fn submit(&self, job: &Job, tell: Tell<'_>) -> Result<String> {
        match &job.cluster.ssh {
            Some(host) => self.submit_afar(host, job, tell),
            None => self.submit_from(&files::absolute(".")?, job, None, tell),
        }
    }

    /// Submits a job that has ended once more, as a new job. Of a sweep, only the members that did not succeed are sent,
    /// and they keep their indices.
    pub fn resubmit(&self, id: &str, tell: Tell<'_>) -> Result<String> {
        self.resubmit_for(id, None, None, tell)
    }

    /// `directory` takes the place of the folder that the job was submitted from.
    pub(crate) fn resubmit_for(
        &self,
        id: &str,
        laptop: Option<Laptop>,
        directory: Option<PathBuf>,
        tell: Tell<'_>,
    ) -> Result<String> {
        let old = self.job(id)?;
        if let Some(far) = &old.intent.far {
            return self.resubmit_afar(&old, far, tell);
        }
        Here::default().require_same_name(&old)?;
        let statuses = self.status(&[id.into()], tell)?;
        let refuse = |cause: &str| Err(Error::refused(Diagnostic::error(format!("{id} {cause}"))));
        if !statuses[0].state.has_ended() {
            return refuse("has not ended, and would run twice");
        }
        let ended = if old.task.is_some() {
            &statuses[..]
        } else {
            &statuses[0].members
        };
        let members = old.members();
        let all = || members.iter().chain([&old]);
        // One that has ended after its warning signal may only have saved its work.
        let warned =
            all().filter(|one| one.get::<Ending>().is_some_and(|ending| ending.was_warned));
        let warned: HashSet<&String> = warned.map(|one| &one.id).collect();
        let failed = ended
            .iter()
            .filter(|member| member.state != State::Succeeded || warned.contains(&member.id));
        let failed: Vec<u32> = failed
            .filter_map(|member| member.id.rsplit('.').next()?.parse().ok())
            .collect();
        if statuses[0].state == State::Succeeded && warned.is_empty() {
            return refuse("has succeeded, so there is nothing to send again");
        }
        if old.intent.own_script.is_some() && !ended.is_empty() {
            return refuse(
                "is a script's own array, of which only the whole can be sent; submit the script again",
            );
        }
        let order: Order = files::require(&old.root().join(order::FILE))?;
        let mut unfinished = order.setting.unfinished.clone();
        all().for_each(|one| unfinished.load_from(&one.intent.work));
        let mut job = Job {
            laptop,
            is_sent_again: true,
            unfinished,
            ..order.job()?
        };
        // Once it has started, the jobs that it came after have done their part, and may have been cleaned away.
        if all().any(|one| one.get::<Started>().is_some()) {
            (job.model.after, job.model.after_any) = Default::default();
        }
        self.submit_from(
            &directory.unwrap_or(order.setting.directory),
            &job,
            (!ended.is_empty()).then_some(failed),
            tell,
        )
    }

    pub(crate) fn submit_from(
        &self,
        directory: &Path,
        job: &Job,
        chosen: Option<Vec<u32>>,
        tell: Tell<'_>,
    ) -> Result<String> {
        if let Some(batch) = job.script_for_its_cluster() {
            return self.submit_unchanged(directory, job, batch, tell);
        }
        let awaited = self.awaited(job, tell)?;
        check_paths(job, directory, chosen.as_deref())?;
        let (prepared, shared) = (prepared(job, true, tell)?, self.make_shared(&job.cluster)?);
        let (members, program) = (members(job, &prepared, chosen)?, pinned_program(&shared)?);
        crate::skew::recorder::build_ahead(&job.model, directory, &shared, tell)?;
        let token = token();
        let (id, folder) = self.new_job()?;
        let scheduler = prepared
            .batch
            .as_ref()
            .map_or(SchedulerName::Local, |(scheduler, _)| scheduler.name());
        let work = if shared == self.home {
            folder.clone()
        } else {
            shared.join("jobs").join(format!("{id}-{token}"))
        };
        let (requeue, has_dependencies) = (job.model.requeue, !awaited.dependencies.is_empty());
        let intent = Intent {
            requeue,
            has_dependencies,
            token,
            members,
            ..Intent::new(job.name(), scheduler, work)
        };
        let stored = Stored::create(id.clone(), folder.clone(), intent)
            .inspect_err(|_| _ = std::fs::remove_dir_all(&folder))?;
        let _kept = transcript::keep_in(&folder);
        let Awaited {
            dependencies,
            native_ids,
            doom,
        } = awaited;
        if let Err(error) = write_work(job, directory, &prepared, &stored, &program, dependencies) {
            stored.discard();
            return Err(error);
        }
        if doom.is_some() {
            say(
                tell,
                doom.iter()
                    .map(|reason| Diagnostic::warning(format!("{id} is cancelled: {reason}"))),
            );
            stored.retract::<Credentials>();
            return stored
                .put(&Verdict {
                    state: State::Cancelled,
                    reason: doom,
                    exit_code: None,
                    signal: None,
                })
                .map(|()| id);
        }
        let (mut after, max_running) = (
            native_ids,
            job.model.sweep.as_ref().and_then(|sweep| sweep.max_running),
        );
        for (position, (part, tasks)) in stored.parts().into_iter().enumerate() {
            let array = tasks.map(|(offset, tasks)| Array {
                offset,
                tasks,
                max_running,
            });
            let sent = match &prepared.batch {
                Some((scheduler, request)) => send(
                    *scheduler,
                    job.subject(&prepared.preview),
                    request,
                    &part,
                    &after,
                    array,
                ),
                None => local::start(&program, &part.intent.work, &OUTER_VARIABLES)
                    .map_err(SubmitFailure::Unreachable),
            };
            let native_id = match sent {
                Ok(native_id) => native_id,
                Err(failure) => return Err(unsent(stored, failure, position > 0)),
            };
            // The throttle of one array knows nothing of the others, so they take turns.
            after = if max_running.is_some() {
                vec![native_id.clone()]
            } else {
                after
            };
            // The job exists now, so its id must be given whatever happens; its token finds it again.
            if let Err(error) = part.put(&Accepted { native_id }) {
                say(tell, [Diagnostic::warning(error.summary())]);
            }
        }
        Ok(id)
    }
}

/// How a sweep is divided into arrays that the site takes.
fn members(job: &Job, prepared: &Prepared, chosen: Option<Vec<u32>>) -> Result<Option<Members>> {
    let Some(sweep) = &job.model.sweep else {
        return Ok(None);
    };
    let count = chosen
        .as_ref()
        .map_or(sweep.members(), |chosen| chosen.len() as u32);
    let limit = match (&prepared.batch, job.cluster.max_array_size) {
        (None, _) => None,
        (Some((scheduler, request)), stated) => {
            let own = scheduler
                .max_array_size(request, &System)
                .or_else(|error| stated.map(|_| None).ok_or(Error::system(error)))?;
            let wave = sweep.max_running.filter(|_| !scheduler.throttles());
            [stated, own, wave].into_iter().flatten().min()
        }
    };
    if limit == Some(0) {
        return Err(Error::refused(
            Diagnostic::error("the site allows no job arrays")
                .hint("`jobtile script --out-dir` writes a script for each member"),
        ));
    }
    Ok(Some(Members {
        count,
        chosen,
        array_size: limit.unwrap_or(count),
    }))
}

/// A job is forgotten only if it is sure that the scheduler has none of it.
pub(super) fn unsent(stored: Stored, failure: SubmitFailure, is_partly_sent: bool) -> Error {
    let id = stored.id.clone();
    let error = match failure {
        SubmitFailure::Rejected(error) if !is_partly_sent => {
            Error::refused(error.note("nothing was queued"))
        }
        SubmitFailure::Unreachable(error) if !is_partly_sent => {
            Error::system(error.note("nothing was queued"))
        }
        SubmitFailure::Rejected(error) | SubmitFailure::Unreachable(error) => {
            let hint = format!(
                "the other members will be `lost`, and `jobtile resubmit {id}` sends them once it has ended"
            );
            return Error::system(
                error
                    .note(format!("the first part of the sweep is queued as {id}"))
                    .hint(hint),
            );
        }
        SubmitFailure::Uncertain(error) => {
            let hint = format!(
                "`jobtile status {id}` finds out once it answers; do not submit again before that"
            );
            return Error::system(
                error
                    .note(format!(
                        "the scheduler may have taken the job, which is stored as {id}"
                    ))
                    .hint(hint),
            );
        }
    };
    stored.discard();
    error
}

/// Everything that the job needs where it runs.
fn write_work(
    job: &Job,
    directory: &Path,
    prepared: &Prepared,
    stored: &Stored,
    program: &Path,
    dependencies: Vec<Dependency>,
) -> Result<()> {
    let work = &stored.intent.work;
    work.parent().map_or(Ok(()), files::make_private_folder)?;
    files::make_folder(work)?;
    let laptop = job
        .laptop
        .clone()
        .map(|laptop| laptop.moved_into(work))
        .transpose()?;
    if let Some(credentials) = Credentials::of_job(&job.model.draft) {
        credentials.save(work)?;
    }
    let setting = Setting {
        laptop,
        is_sent_again: job.is_sent_again,
        unfinished: job.unfinished.clone(),
        job_id: Some(stored.id.clone()),
        job_folder: Some(work.clone()),
        terms: prepared
            .batch
            .as_ref()
            .map(|(_, request)| request.terms)
            .unwrap_or_default(),
        directory: directory.into(),
        is_local: prepared.batch.is_none(),
        ..Setting::default()
    };
    files::save(
        &work.join(order::FILE),
        &Order::new(job, &job.cluster, setting),
        Keep::ForGood,
    )?;
    let variables = ["PATH", "LD_LIBRARY_PATH"]
        .into_iter()
        .filter_map(|name| Some((name.into(), System.variable(name)?)))
        .collect();
    let has_environment = prepared
        .batch
        .as_ref()
        .is_some_and(|(scheduler, _)| scheduler.shows_environment());
    Prelude {
        dependencies,
        variables,
        members: stored.intent.members.clone(),
        has_environment,
    }
    .save(work)?;
    files::write(
        &work.join("batch.sh"),
        handing_over(job, prepared, program, work)?.as_bytes(),
        Keep::ForGood,
    )
}

/// Nothing if the moment has passed.
fn deferred(moment: i64) -> Option<Start> {
    let minute =
        jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::from_second(moment + 59).ok()?);
    let local = format!(
        "{}:{:02}:{:02}:{:02}:{:02}",
        minute.year(),
        minute.month(),
        minute.day(),
        minute.hour(),
        minute.minute()
    );
    Some(Start {
        seconds_from_now: moment - now() as i64,
        local,
    })
    .filter(|start| start.seconds_from_now > 0)
}

fn send(
    scheduler: &dyn Scheduler,
    subject: Subject<'_>,
    request: &Request,
    stored: &Stored,
    after: &[String],
    array: Option<Array>,
) -> std::result::Result<String, SubmitFailure> {
    let folder = stored.intent.work.to_string_lossy();
    let submission = Submission {
        script: &format!("{folder}/batch.sh"),
        folder: &folder,
        token: &stored.intent.token,
        after,
        array,
        start: subject.job.not_before.and_then(deferred),
        request,
        subject,
    };
    let command = scheduler
        .submit_command(&submission, &System)
        .map_err(SubmitFailure::Unreachable)?;
    if scheduler.shows_environment() {
        let left_out = [&command.unset[..], &OUTER_VARIABLES.map(String::from)].concat();
        let saved = stored.put(&Environment::of_this_process(scheduler, request, &left_out));
        saved.map_err(|error| SubmitFailure::Unreachable(Diagnostic::error(error.summary())))?;
    }
    run_submission(scheduler, command)
}

/// Returns the scheduler's id for the job.
pub(super) fn run_submission(
    scheduler: &dyn Scheduler,
    mut command: CommandLine,
) -> std::result::Result<String, SubmitFailure> {
    command.unset.extend(OUTER_VARIABLES.map(String::from));
    match System.run(&command) {
        Ok(reply) => scheduler.submitted_id(&reply),
        Err(NoReply::NotStarted(error)) => Err(SubmitFailure::Unreachable(error)),
        Err(NoReply::TimedOut(error)) => Err(SubmitFailure::Uncertain(error)),
    }
}
