//! Stands in for the login shell of a user's own script, at a site that would forget how the script has ended.
//!
//! It starts the real shell as the scheduler would have, and records its end. It passes no signal on, since these
//! schedulers signal every process of a job.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::syntax::shell::quote;
use jobtile_schedulers::backends;
use jobtile_schedulers::command::CommandLine;
use jobtile_schedulers::traits::Scheduler;

use super::entry::is_called_off;
use crate::error::{Context, Error, Result};
use crate::hidden_command::HiddenCommand;
use crate::os::files;
use crate::os::program::OWN_FAILURE;
use crate::os::signals::{self, SIGKILL, Signals, asks_to_end};
use crate::os::world::System;
use crate::records::events::{Record, ScriptExit, Started};
use crate::records::exit::{Cause, ExitRecord, TIME_LIMIT};
use crate::records::sweep::member_directory;

/// The scheduler's clock starts a little before this process does.
const START_DELAY: Duration = Duration::from_secs(5);
const ARRAY: &str = "array";

/// Returns the text of the program that the scheduler is given as the job's shell. `shell` is the one that the script
/// names, and `program` the pinned copy of jobtile.
pub fn wrapper(
    program: &Path,
    work: &Path,
    scheduler: SchedulerName,
    is_array: bool,
    shell: Option<&str>,
) -> Result<String> {
    let command = CommandLine::new([
        files::as_text(program)?,
        HiddenCommand::Shell.name(),
        files::as_text(work)?,
        scheduler.key(),
        if is_array { ARRAY } else { "job" },
    ]);
    // A static program cannot ask the name service for the user's shell.
    let shell = match shell {
        Some(path) => quote(path),
        None => r#""$(getent passwd "$(id -u)" | cut -d: -f7)""#.into(),
    };
    Ok(format!("#!/bin/sh\nexec {command} {shell} \"$@\"\n"))
}

/// Runs the shell with the arguments that [`wrapper`] gives, and returns its exit code.
pub fn run(work: &Path, arguments: &[OsString]) -> Result<i32> {
    let [scheduler, kind, shell, shell_arguments @ ..] = arguments else {
        return Err(Error::system(Diagnostic::error(
            "the script's shell is not named",
        )));
    };
    let mut schedulers = backends::ALL.into_iter();
    let Some(scheduler) = schedulers.find(|known| scheduler == known.name().key()) else {
        return Err(Error::system(Diagnostic::error(
            "the script's scheduler is not known",
        )));
    };
    let directory: PathBuf = match scheduler.own_task(&System) {
        Some(index) if kind == ARRAY => member_directory(work, index),
        _ => work.into(),
    };
    if is_called_off(work) || is_called_off(&directory) {
        return Ok(OWN_FAILURE);
    }
    let started = Started::now(scheduler.allocation(&System).and_then(|found| found.ok()));

    // The script runs even if its records cannot be written.
    let _ = files::make_directory(&directory);
    let _ = std::fs::remove_file(directory.join(ScriptExit::FILE));
    let _ = started.save(&directory);
    let start = Instant::now();
    let (status, was_signalled) = run_login_shell(shell, shell_arguments)?;
    let mut exit = ExitRecord::of(status, "the script");
    exit.elapsed_ms = Some(start.elapsed().as_millis() as u64);
    let code = exit.code;
    if was_signalled {
        exit.cause = Cause::Interrupted;
        exit.reason = Some("it was ended from outside".into());
    }
    let _ = ScriptExit(exit).save(&directory);
    // The scheduler may kill this process before it has answered, so the record above comes first.
    if was_signalled && let Some(exit) = at_time_limit(scheduler, &started.native_id, start) {
        let _ = ScriptExit(exit).save(&directory);
    }
    Ok(code)
}

/// Returns the shell's status, and whether the job was told to end meanwhile.
fn run_login_shell(shell: &OsString, arguments: &[OsString]) -> Result<(ExitStatus, bool)> {
    let shell = Path::new(if shell.is_empty() {
        "/bin/sh".as_ref()
    } else {
        shell.as_os_str()
    });
    let mut login_name = OsString::from("-");
    login_name.push(shell.file_name().unwrap_or_default());
    let mut command = Command::new(shell);
    command.arg0(login_name).args(arguments).env("SHELL", shell);

    let signals = Signals::hold();
    let spawned = signals::tie(&mut command, SIGKILL).spawn();
    let mut child = spawned.context(|| format!("start {}", shell.display()))?;
    let mut was_signalled = false;
    loop {
        let status = child.try_wait().context(|| "wait for the script".into())?;
        // A signal that has killed the shell may be queued here behind the news of that.
        let timeout = match status {
            Some(status) if status.success() => Duration::ZERO,
            Some(_) => Duration::from_millis(100),
            None => Duration::MAX,
        };
        while let Some(received) = signals.next(timeout) {
            was_signalled |= asks_to_end(received.signal);
        }
        if let Some(status) = status {
            return Ok((status, was_signalled));
        }
    }
}

fn at_time_limit(scheduler: &dyn Scheduler, native_id: &str, start: Instant) -> Option<ExitRecord> {
    let used = start.elapsed();
    let limit = scheduler.time_limit(native_id, &System)?;
    if used + START_DELAY < Duration::from_secs(limit.0) {
        return None;
    }
    Some(ExitRecord {
        cause: Cause::TimeLimit,
        code: TIME_LIMIT,
        reason: Some(format!("the time limit of {limit} was reached")),
        elapsed_ms: Some(used.as_millis() as u64),
        ..ExitRecord::SUCCESS
    })
}
