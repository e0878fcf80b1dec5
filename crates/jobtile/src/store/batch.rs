//! What a submitted job does on its first host. It writes its own end record, which outlives the scheduler's memory.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler;
use jobtile_formats::scheduler::htcondor::{self, SLOTS_VARIABLE};

use super::environment::Environment;
use super::events::{Cancelled, Credentials, Event, Logs, Prelude, Started, Verdict, now};
use super::local;
use super::sweep::member_folder;
use super::track::grace;
use crate::error::{Context, Error, Result};
use crate::internal::{OWN_FAILURE, own_program, to_stderr};
use crate::job::Job;
use crate::message::say;
use crate::run::ending::{Cause, Ending};
use crate::run::order::{self, Order, Setting};
use crate::run::slots;
use crate::system::{files, signals, transcript, world::System};

pub fn note_logs(work: &Path, stdout: PathBuf, stderr: PathBuf) -> Result<()> {
    Logs { stdout, stderr }.save(work)
}

/// For a member of a sweep, the whole may have been.
pub fn is_cancelled(work: &Path) -> bool {
    work.ancestors()
        .take(3)
        .any(|folder| folder.join(Cancelled::FILE).exists())
}

/// A job that was given up for lost, or cancelled before its id was known, must not run after all.
fn is_called_off(work: &Path) -> bool {
    [Verdict::FILE, Cancelled::FILE]
        .iter()
        .any(|file| work.join(file).exists())
}

/// `offset` is the number of members before this array of a sweep.
pub fn run(work: &Path, offset: &str) -> Result<i32> {
    if is_called_off(work) {
        return Ok(OWN_FAILURE);
    }
    let (mut order, prelude): (Order, Prelude) = (
        files::require(&work.join(order::FILE))?,
        files::require(&work.join(Prelude::FILE))?,
    );
    let root = work;
    let again_with = |variables: &[(OsString, OsString)]| {
        let error = Command::new(own_program()?)
            .arg("__batch")
            .arg(root)
            .arg(offset)
            .envs(variables.iter().cloned())
            .exec();
        Err(error).doing(|| "set the job's environment".into())
    };
    if order.setting.terms.gets_notices {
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
        order.setting.submitted_variables = environment.names();
    }
    if !missing.is_empty() {
        return again_with(&missing);
    }
    let job = Credentials::restore(Credentials::load(work)?, &order)?;
    let scheduler = job
        .cluster
        .scheduler
        .filter(|_| !order.setting.is_local)
        .and_then(scheduler::named);
    let mut work = work.to_owned();
    if let Some(members) = &prelude.members {
        let carried = std::env::var(scheduler::OFFSET_VARIABLE)
            .ok()
            .filter(|_| offset.is_empty() && scheduler.is_some());
        let Ok(offset) = carried.as_deref().unwrap_or(offset).parse::<u32>() else {
            return local::run_members(&work, &job, members.count);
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
        work = member_folder(&work, index);
        if is_called_off(&work) {
            return Ok(OWN_FAILURE);
        }
        files::make_folder(&work)?;
        (order.setting.index, order.setting.job_folder) = (Some(index), Some(work.clone()));
    }
    if let Some(slot) = htcondor::slot(&System)
        .filter(|_| scheduler.is_some() && std::env::var_os(SLOTS_VARIABLE).is_none())
    {
        let slot = slot.map_err(Error::system)?;
        // That of an earlier attempt must not pass for this one's.
        let earlier = Ending::load(&work).ok().flatten();
        let folder = slots::meet(&work, &slot)?;
        if slot.number > 0 {
            return slots::serve(&folder, &slot, || {
                Ending::load(&work).is_ok_and(|ending| ending.is_some() && ending != earlier)
            });
        }
        return again_with(&[(SLOTS_VARIABLE.into(), files::as_text(&folder)?.into())]);
    }
    let _kept = transcript::keep_in(&work);
    order.setting.is_repeat = work.join(Started::FILE).exists();
    let native_id = scheduler
        .and_then(|scheduler| scheduler.allocation(&System)?.ok())
        .map(|allocation| allocation.native_id);
    let started = Started {
        native_id: native_id.unwrap_or(std::process::id().to_string()),
        at: now(),
    };
    let ending = attempt(&work, &job, &order.setting, &prelude, started).unwrap_or_else(|error| {
        to_stderr(error.messages());
        Ending::own_failure(error.summary())
    });
    say(&to_stderr, ending.report());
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
    // To Grid Engine, 99 means "run me again" and 100 "keep me in an error state".
    Ok(if matches!(ending.code, 99 | 100) {
        1
    } else {
        ending.code
    })
}

fn attempt(
    work: &Path,
    job: &Job,
    setting: &Setting,
    prelude: &Prelude,
    started: Started,
) -> Result<Ending> {
    for dependency in &prelude.dependencies {
        while setting.is_local && local::is_alive(&dependency.root) {
            std::thread::sleep(Duration::from_millis(200));
        }
        if dependency.must_succeed && !has_succeeded(&dependency.work) {
            let reason = format!("{}, which it comes after, did not succeed", dependency.id);
            return Ok(Ending {
                cause: Cause::Dependency,
                ..Ending::own_failure(reason)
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
    let _ = std::fs::remove_file(work.join(Ending::FILE));
    started.save(work)?;
    crate::run::start(job, setting, false, &to_stderr)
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
                .all(|index| has_succeeded(&member_folder(work, index)));
    }
    for _ in 0..=grace() {
        if let Ok(Some(ending)) = Ending::load(work) {
            return ending.has_succeeded() && !work.join(Cancelled::FILE).exists();
        }
        if is_called_off(work) {
            break;
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    false
}
