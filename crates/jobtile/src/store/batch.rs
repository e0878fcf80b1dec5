//! What a submitted job does on its first host. It writes its own end record, which outlives the scheduler's memory.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jobtile_formats::scheduler;

use super::events::{Cancelled, Event, Logs, Prelude, Started, Verdict, now};
use super::local;
use crate::error::{Context, Result, say};
use crate::internal::{OWN_FAILURE, own_program, to_stderr};
use crate::run::ending::{Cause, Ending};
use crate::run::order::{self, Order};
use crate::system::{files, world::System};

/// How many seconds the record of an earlier job may take to show on a shared file system.
const RECORD_DELAY: u32 = 60;

pub fn note_logs(work: &Path, stdout: PathBuf, stderr: PathBuf) -> Result<()> {
    Logs { stdout, stderr }.save(work)
}

pub fn run(work: &Path) -> Result<i32> {
    // A job that was given up for lost, or cancelled before its id was known, must not run after all.
    if Verdict::load(work)?.is_some() || Cancelled::load(work)?.is_some() {
        return Ok(OWN_FAILURE);
    }
    let (order, prelude): (Order, Prelude) =
        (files::require(&work.join(order::FILE))?, files::require(&work.join(Prelude::FILE))?);
    if prelude.variables.iter().any(|(name, value)| std::env::var(name).ok().as_ref() != Some(value)) {
        let error = std::process::Command::new(own_program()?).arg("__batch").arg(work).envs(prelude.variables).exec();
        return Err(error).doing(|| "restore the submitter's environment".into());
    }
    let ending = attempt(work, &order, &prelude).unwrap_or_else(|error| {
        to_stderr(error.messages());
        Ending::own_failure(error.summary())
    });
    say(&to_stderr, ending.report());
    ending.save(work)?;
    // To Grid Engine, 99 means "run me again" and 100 "keep me in an error state".
    Ok(if matches!(ending.code, 99 | 100) { 1 } else { ending.code })
}

fn attempt(work: &Path, order: &Order, prelude: &Prelude) -> Result<Ending> {
    for dependency in &prelude.dependencies {
        while order.setting.is_local && local::is_alive(&dependency.work) {
            std::thread::sleep(Duration::from_millis(200));
        }
        if dependency.must_succeed && !has_succeeded(&dependency.work) {
            let reason = format!("{}, which it comes after, did not succeed", dependency.id);
            return Ok(Ending { cause: Cause::Dependency, ..Ending::own_failure(reason) });
        }
    }
    let job = order.job()?;
    let scheduler =
        job.cluster.scheduler.filter(|_| !order.setting.is_local).and_then(|name| scheduler::named(name).ok());
    let allocation = scheduler.and_then(|scheduler| scheduler.allocation(&System)?.ok());
    // An earlier attempt of a requeued job has left its own.
    let _ = std::fs::remove_file(work.join(Ending::FILE));
    Started {
        native_id: allocation.map_or(std::process::id().to_string(), |allocation| allocation.native_id),
        at: now(),
    }
    .save(work)?;
    crate::run::start(&job, &order.setting, false, &to_stderr)
}

fn has_succeeded(work: &Path) -> bool {
    for _ in 0..RECORD_DELAY {
        if let Ok(Some(ending)) = Ending::load(work) {
            return ending.code == 0 && !work.join(Cancelled::FILE).exists();
        }
        if [Verdict::FILE, Cancelled::FILE].iter().any(|file| work.join(file).exists()) {
            break;
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    false
}
