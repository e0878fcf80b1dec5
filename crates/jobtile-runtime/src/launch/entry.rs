//! The entry point of a submitted job on its first host. The job writes its own exit record, which lasts longer than
//! the scheduler remembers the job.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::backends;
use jobtile_schedulers::submission::{OFFSET_VARIABLE, SLOTS_VARIABLE};
use jobtile_schedulers::traits::Scheduler;

use super::{background, exit_or_report, pack, rendezvous};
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
    Cancelled, Dependency, FinalState, Prelude, Record, Started, grace, is_cancelled, now,
};
use crate::records::exit::{Cause, ExitRecord};
use crate::records::journal::Journal;
use crate::records::manifest::RunContext;
use crate::records::member_table::{MemberTable, load_manifest};
use crate::records::sweep::member_directory;

/// How often a job on this machine looks whether one that it comes after is still alive.
const DEPENDENCY_POLL: Duration = Duration::from_millis(200);

/// Runs the job that is stored in `root`, and returns the exit code for the scheduler.
///
/// For a sweep, `offset` is the number of members that come before this array.
pub fn run(root: &Path, offset: &str) -> Result<i32> {
    if is_called_off(root) {
        return Ok(OWN_FAILURE);
    }
    let (mut manifest, axis_sizes) = load_manifest(root)?;
    let prelude: Prelude = files::require(&root.join(Prelude::FILE))?;
    if manifest.context.terms.gets_notices {
        signals::take_notices();
    }

    let mut missing = reset_variables(&prelude);
    if prelude.has_environment {
        let environment: Environment = files::require(&root.join(Environment::FILE))?;
        missing.extend(environment.missing());
        manifest.context.submitted_variables = environment.names();
    }
    if !missing.is_empty() {
        return restart_with(root, offset, missing);
    }

    let table = MemberTable::open(root, &manifest, axis_sizes)?;
    let mut job = table.first.clone();
    let mut context = manifest.context;
    let scheduler = if context.is_local {
        None
    } else {
        job.cluster.scheduler.and_then(backends::named)
    };

    let mut directory = root.to_owned();
    if let Some(members) = prelude
        .members
        .as_ref()
        .filter(|members| !members.is_packed)
    {
        let task = scheduler.and_then(|scheduler| scheduler.own_task(&System));
        let task = array_offset(offset).zip(task);
        let position = task.and_then(|(offset, task)| (offset + task).checked_sub(1));
        let Some(index) = position.and_then(|position| members.index(position)) else {
            return Err(Error::system(Diagnostic::error(
                "the scheduler has not said which task of the array this is",
            )));
        };
        directory = member_directory(root, index);
        if is_called_off(&directory) {
            return Ok(OWN_FAILURE);
        }
        files::make_directory(&directory)?;
        job = table.member(index)?;
        if let Some(group) = members.groups.get(members.group_of(position.unwrap_or(0))) {
            context.terms = group.terms;
        }
        context.index = Some(index);
        context.job_directory = Some(directory.clone());
    }

    if std::env::var_os(SLOTS_VARIABLE).is_none()
        && let Some(scheduler) = scheduler
        && let Some(slot) = scheduler.slot(&System)
    {
        let slot = slot.map_err(Error::system)?;
        // A requeued job finds the exit record of its earlier attempt, which must not be taken for this one's.
        let earlier_exit = ExitRecord::load(&directory).ok().flatten();
        let meeting_place = rendezvous::meet(&directory, &slot)?;
        if slot.number > 0 {
            return rendezvous::serve(&meeting_place, &slot, || {
                ExitRecord::load(&directory)
                    .is_ok_and(|exit| exit.is_some() && exit != earlier_exit)
            });
        }
        let value = files::as_text(&meeting_place)?;
        return restart_with(root, offset, vec![(SLOTS_VARIABLE.into(), value.into())]);
    }

    run_and_record(&directory, &job, &table, context, &prelude, scheduler)
}

/// A job that was given up for lost, or cancelled before its id was known, must not run after all.
pub(super) fn is_called_off(directory: &Path) -> bool {
    directory.join(FinalState::FILE).exists() || directory.join(Cancelled::FILE).exists()
}

/// Returns the submitter's variables that the scheduler has reset or stripped.
fn reset_variables(prelude: &Prelude) -> Vec<(OsString, OsString)> {
    let mut variables = Vec::new();
    for (name, value) in &prelude.variables {
        if std::env::var(name).ok().as_ref() != Some(value) {
            variables.push((name.into(), value.into()));
        }
    }
    variables
}

/// Replaces this process with one that calls [`run`] again with more variables. It returns only if that fails.
fn restart_with(root: &Path, offset: &str, variables: Vec<(OsString, OsString)>) -> Result<i32> {
    let error = Command::new(own_program()?)
        .arg(HiddenCommand::Batch.name())
        .arg(root)
        .arg(offset)
        .envs(variables)
        .exec();
    Err(error).context(|| "set the job's environment".into())
}

/// Returns the number of members before this array.
fn array_offset(argument: &str) -> Option<u32> {
    if argument.is_empty() {
        return std::env::var(OFFSET_VARIABLE).ok()?.parse().ok();
    }
    argument.parse().ok()
}

/// Runs the job or the member that `directory` belongs to, and saves how it ended there.
fn run_and_record(
    directory: &Path,
    job: &ResolvedJob,
    table: &MemberTable,
    mut context: RunContext,
    prelude: &Prelude,
    scheduler: Option<&dyn Scheduler>,
) -> Result<i32> {
    let _transcript = transcript::keep_in(directory);
    context.is_repeat = directory.join(Started::FILE).exists();
    let result = attempt(directory, job, table, &context, prelude, scheduler);
    let exit = exit_or_report(result, &to_stderr);
    emit(&to_stderr, exit.report());

    // A job that was interrupted but not cancelled may be requeued, and then needs its secrets again.
    let was_cancelled = exit.cause == Cause::Interrupted && is_cancelled(directory);
    if exit.cause != Cause::Interrupted || was_cancelled {
        for secrets in [Credentials::FILE, Environment::FILE] {
            let _ = std::fs::remove_file(directory.join(secrets));
        }
    }
    exit.save(directory)?;

    let Some(scheduler) = scheduler else {
        return Ok(exit.code);
    };
    if was_cancelled {
        scheduler.confirm_cancellation(&System);
    }
    let reserved_codes = scheduler.capabilities().reserved_exit_codes;
    if reserved_codes.contains(&exit.code) {
        return Ok(1);
    }
    Ok(exit.code)
}

/// Waits for the job's dependencies and its earliest start, and then runs it.
fn attempt(
    directory: &Path,
    job: &ResolvedJob,
    table: &MemberTable,
    context: &RunContext,
    prelude: &Prelude,
    scheduler: Option<&dyn Scheduler>,
) -> Result<ExitRecord> {
    for dependency in &prelude.dependencies {
        while context.is_local && background::is_alive(&dependency.root) {
            std::thread::sleep(DEPENDENCY_POLL);
        }
        if dependency.must_succeed && !has_dependency_succeeded(dependency) {
            let reason = format!("{}, which it comes after, did not succeed", dependency.id);
            return Ok(ExitRecord {
                cause: Cause::Dependency,
                ..ExitRecord::own_failure(reason)
            });
        }
    }
    if let Some(earliest_start) = job.model.not_before {
        let seconds = (earliest_start - now() as i64).max(0);
        std::thread::sleep(Duration::from_secs(seconds as u64));
    }
    let allocation = scheduler.and_then(|scheduler| scheduler.allocation(&System)?.ok());
    // A requeued job finds the exit record of its earlier attempt, so remove it first.
    let _ = std::fs::remove_file(directory.join(ExitRecord::FILE));
    let mut start = Instant::now();
    let packed = prelude.members.as_ref().filter(|members| members.is_packed);
    if scheduler.is_some() || packed.is_some() {
        Started::now(allocation).save(directory)?;
    }
    // Without a scheduler the job is queued until it has its cores.
    let mut note_start = || {
        if scheduler.is_some() {
            return Ok(());
        }
        start = Instant::now();
        Started::now(None).save(directory)
    };
    let result = match packed {
        Some(members) => pack::run_stored(directory, table, members.indices(), context),
        None => super::start_and_note(job, context, false, &mut note_start, &to_stderr),
    };
    Ok(ExitRecord {
        elapsed_ms: Some(start.elapsed().as_millis() as u64),
        ..exit_or_report(result, &to_stderr)
    })
}

/// Whether a job, a sweep or a member that has ended has succeeded.
fn has_dependency_succeeded(dependency: &Dependency) -> bool {
    let Dependency { root, work, .. } = dependency;
    let members = Prelude::load(root)
        .ok()
        .flatten()
        .and_then(|prelude| prelude.members);
    let Some(members) = members.filter(|members| members.is_packed) else {
        return has_succeeded(work);
    };
    // This waits for the sweep's own exit record, which is written after all of the journal.
    let is_whole_done = has_succeeded(root);
    let Ok(journal) = Journal::read(root) else {
        return false;
    };
    let has_member_succeeded = |index| journal.exit(index).is_some_and(ExitRecord::has_succeeded);
    match members
        .indices()
        .find(|index| member_directory(root, *index) == *work)
    {
        Some(index) => has_member_succeeded(index),
        None => is_whole_done && members.indices().all(has_member_succeeded),
    }
}

/// Whether a stored job, or every member of a sweep, has succeeded. It waits a while for an exit record to appear.
fn has_succeeded(directory: &Path) -> bool {
    if let Ok(Some(prelude)) = Prelude::load(directory)
        && let Some(members) = prelude.members
        && !members.is_packed
    {
        if directory.join(Cancelled::FILE).exists() {
            return false;
        }
        return members
            .indices()
            .all(|index| has_succeeded(&member_directory(directory, index)));
    }
    for _ in 0..=grace() {
        if let Ok(Some(exit)) = ExitRecord::load(directory) {
            return exit.has_succeeded() && !directory.join(Cancelled::FILE).exists();
        }
        if is_called_off(directory) {
            break;
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    false
}
