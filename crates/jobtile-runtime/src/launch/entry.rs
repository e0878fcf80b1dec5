//! What a submitted job does on its first host. It writes its own end record, which outlives the scheduler's memory.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::backends;
use jobtile_schedulers::submission::SLOTS_VARIABLE;

use super::{background, rendezvous};
use crate::error::{Context, Error, Result};
use crate::hidden_command::HiddenCommand;
use crate::job::ResolvedJob;
use crate::message::emit;
use crate::os::program::{OWN_FAILURE, own_program, to_stderr};
use crate::os::world::System;
use crate::os::{files, signals, transcript};
use crate::records::credentials::Credentials;
use crate::records::environment::Environment;
use crate::records::events::{
    Cancelled, FinalState, Prelude, Record, Started, grace, is_cancelled, now,
};
use crate::records::exit::{Cause, ExitRecord};
use crate::records::manifest::{self, JobManifest, RunContext};
use crate::records::sweep::member_directory;

/// A job that was given up for lost, or cancelled before its id was known, must not run after all.
fn is_called_off(work: &Path) -> bool {
    [FinalState::FILE, Cancelled::FILE]
        .iter()
        .any(|file| work.join(file).exists())
}

/// `offset` is the number of members before this array of a sweep.
pub fn run(work: &Path, offset: &str) -> Result<i32> {
    if is_called_off(work) {
        return Ok(OWN_FAILURE);
    }
    let (mut order, prelude): (JobManifest, Prelude) = (
        files::require(&work.join(manifest::FILE))?,
        files::require(&work.join(Prelude::FILE))?,
    );
    let root = work;
    let again_with = |variables: &[(OsString, OsString)]| {
        let error = Command::new(own_program()?)
            .arg(HiddenCommand::Batch.name())
            .arg(root)
            .arg(offset)
            .envs(variables.iter().cloned())
            .exec();
        Err(error).context(|| "set the job's environment".into())
    };
    if order.context.terms.gets_notices {
        signals::take_notices();
    }
    let reset = prelude
        .variables
        .iter()
        .filter(|(name, value)| std::env::var(name).ok().as_ref() != Some(value));
    let mut missing: Vec<(OsString, OsString)> = reset
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    if prelude.has_environment {
        let environment: Environment = files::require(&work.join(Environment::FILE))?;
        missing.extend(environment.missing());
        order.context.submitted_variables = environment.names();
    }
    if !missing.is_empty() {
        return again_with(&missing);
    }
    let job = Credentials::restore(Credentials::load(work)?, order.job()?)?;
    let scheduler = job
        .cluster
        .scheduler
        .filter(|_| !order.context.is_local)
        .and_then(backends::named);
    let mut work = work.to_owned();
    if let Some(members) = &prelude.members {
        let carried = std::env::var(jobtile_schedulers::submission::OFFSET_VARIABLE)
            .ok()
            .filter(|_| offset.is_empty() && scheduler.is_some());
        let Ok(offset) = carried.as_deref().unwrap_or(offset).parse::<u32>() else {
            return background::run_members(&work, &job, members.count);
        };
        let task = scheduler.map_or(Some(1), |scheduler| {
            std::env::var(scheduler.task_variable())
                .ok()?
                .parse::<u32>()
                .ok()
        });
        let index = task.and_then(|task| members.index((offset + task).checked_sub(1)?));
        let index = index.ok_or_else(|| {
            Error::system(Diagnostic::error(
                "the scheduler has not said which task of the array this is",
            ))
        })?;
        work = member_directory(&work, index);
        if is_called_off(&work) {
            return Ok(OWN_FAILURE);
        }
        files::make_directory(&work)?;
        (order.context.index, order.context.job_directory) = (Some(index), Some(work.clone()));
    }
    if std::env::var_os(SLOTS_VARIABLE).is_none()
        && let Some(slot) = scheduler.and_then(|scheduler| scheduler.slot(&System))
    {
        let slot = slot.map_err(Error::system)?;
        // That of an earlier attempt must not pass for this one's.
        let earlier = ExitRecord::load(&work).ok().flatten();
        let folder = rendezvous::meet(&work, &slot)?;
        if slot.number > 0 {
            return rendezvous::serve(&folder, &slot, || {
                ExitRecord::load(&work).is_ok_and(|ending| ending.is_some() && ending != earlier)
            });
        }
        return again_with(&[(SLOTS_VARIABLE.into(), files::as_text(&folder)?.into())]);
    }
    let _kept = transcript::keep_in(&work);
    order.context.is_repeat = work.join(Started::FILE).exists();
    let native_id = scheduler
        .and_then(|scheduler| scheduler.allocation(&System)?.ok())
        .map(|allocation| allocation.native_id);
    let started = Started {
        native_id: native_id.unwrap_or(std::process::id().to_string()),
        at: now(),
    };
    let ending = attempt(&work, &job, &order.context, &prelude, started).unwrap_or_else(|error| {
        to_stderr(error.messages());
        ExitRecord::own_failure(error.summary())
    });
    emit(&to_stderr, ending.report());
    let was_cancelled = ending.cause == Cause::Interrupted && is_cancelled(&work);
    if ending.cause != Cause::Interrupted || was_cancelled {
        for secrets in [Credentials::FILE, Environment::FILE] {
            let _ = std::fs::remove_file(work.join(secrets));
        }
    }
    ending.save(&work)?;
    if let Some(scheduler) = scheduler.filter(|_| was_cancelled) {
        scheduler.confirm_cancellation(&System);
    }
    let is_reserved = scheduler.is_some_and(|scheduler| {
        scheduler
            .capabilities()
            .reserved_exit_codes
            .contains(&ending.code)
    });
    Ok(if is_reserved { 1 } else { ending.code })
}

fn attempt(
    work: &Path,
    job: &ResolvedJob,
    context: &RunContext,
    prelude: &Prelude,
    started: Started,
) -> Result<ExitRecord> {
    for dependency in &prelude.dependencies {
        while context.is_local && background::is_alive(&dependency.root) {
            std::thread::sleep(Duration::from_millis(200));
        }
        if dependency.must_succeed && !has_succeeded(&dependency.work) {
            let reason = format!("{}, which it comes after, did not succeed", dependency.id);
            return Ok(ExitRecord {
                cause: Cause::Dependency,
                ..ExitRecord::own_failure(reason)
            });
        }
    }
    std::thread::sleep(Duration::from_secs(
        job.model
            .not_before
            .map_or(0, |moment| (moment - now() as i64).max(0) as u64),
    ));
    let started = Started {
        at: now(),
        ..started
    };
    // An earlier attempt of a requeued job has left its own.
    let _ = std::fs::remove_file(work.join(ExitRecord::FILE));
    started.save(work)?;
    super::start(job, context, false, &to_stderr)
}

fn has_succeeded(work: &Path) -> bool {
    if let Ok(Some(Prelude {
        members: Some(members),
        ..
    })) = Prelude::load(work)
    {
        return !work.join(Cancelled::FILE).exists()
            && members
                .indices()
                .all(|index| has_succeeded(&member_directory(work, index)));
    }
    for _ in 0..=grace() {
        if let Ok(Some(ending)) = ExitRecord::load(work) {
            return ending.has_succeeded() && !work.join(Cancelled::FILE).exists();
        }
        if is_called_off(work) {
            break;
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    false
}
