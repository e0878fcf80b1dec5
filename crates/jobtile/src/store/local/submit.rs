//! Sends a job, so that it is neither lost nor sent twice whatever fails on the way.

use std::path::{Path, PathBuf};

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_core::words::count;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::hidden_command::HiddenCommand;
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files::{self, Durability};
use jobtile_runtime::os::program::pinned_program;
use jobtile_runtime::os::transcript;
use jobtile_runtime::os::world::System;
use jobtile_runtime::recorder;
use jobtile_runtime::records::credentials::Credentials;
use jobtile_runtime::records::environment::Environment;
use jobtile_runtime::records::events::{
    Dependency, FinalState, Prelude, Record, Started, State, has_now, now,
};
use jobtile_runtime::records::manifest::{self, RunContext};
use jobtile_runtime::records::member_table::MemberTable;
use jobtile_runtime::records::sweep::{Group, Members, member_directory};
use jobtile_schedulers::command::{CommandLine, World};
use jobtile_schedulers::script;
use jobtile_schedulers::submission::{Array, JobView, Start, Submission, SubmitFailure};

use super::dependencies::Dependencies;
use super::{process, send, user_script};
use crate::api::batch_script;
use crate::api::id::JobId;
use crate::api::job::Job;
use crate::api::job::parts::PreparedPart;
use crate::api::job::paths::check_paths;
use crate::store::Store;
use crate::store::records::SubmitRecord;
use crate::store::stored::StoredJob;

/// The script that [`submit`] would send. Nothing is stored.
pub fn dry_run(store: &Store, job: &Job, tell: Tell<'_>) -> Result<String> {
    if let Some(script) = job.script_for_its_cluster() {
        batch_script::require_no_errors(script, tell)?;
        return Ok(script.source.text.clone());
    }
    let shared = store.directory.home.shared(job.cluster())?;
    if job.cluster().ssh.is_none() {
        Dependencies::of(store, job, tell)?;
    }
    let mut scripts = String::new();
    for part in job.prepare_parts(None, false, tell)? {
        scripts += &batch_script_text(
            &part,
            &shared.join("bin/HASH/jobtile"),
            &shared.join("jobs/ID"),
        )?;
        if let Some(sweep) = &job.model().sweep
            && !sweep.is_packed
            && part.prepared.batch.is_some()
        {
            let members = count(part.members.len() as u64, "member");
            let mut note = format!("the script would be sent as a job array, for {members}");
            if let Some(max) = sweep.max_running {
                note += &format!(" and at most {max} at a time");
            }
            emit(tell, [Diagnostic::advice(note)]);
        }
    }
    Ok(scripts)
}

/// Stores the job and sends it. `context` says where it is submitted from, and `chosen` which members of a sweep are
/// sent, if not all.
pub fn submit(
    store: &Store,
    job: &Job,
    context: RunContext,
    chosen: Option<Vec<u32>>,
    tell: Tell<'_>,
) -> Result<JobId> {
    if let Some(script) = job.script_for_its_cluster() {
        return user_script::submit(store, job, script, context.directory, tell);
    }
    let dependencies = Dependencies::of(store, job, tell)?;
    check_paths(job, &context, chosen.as_deref())?;
    let parts = job.prepare_parts(chosen.as_deref(), true, tell)?;
    let home = &store.directory.home;
    let shared = home.make_shared(job.cluster())?;
    let members = members(job, &parts, chosen)?;
    let program = pinned_program(&shared)?;
    recorder::build_ahead(job.model(), &context.directory, &shared, tell)?;

    let (id, directory) = store.directory.new_job(0)?;
    let scheduler = match &parts[0].prepared.batch {
        Some((scheduler, _)) => scheduler.name(),
        None => SchedulerName::Local,
    };
    let mut record = SubmitRecord {
        requeue: job.model().requeue,
        has_dependencies: !dependencies.active.is_empty(),
        members,
        ..SubmitRecord::new(job.name(), scheduler, directory.clone())
    };
    record.place_work(id, &shared, home);
    let stored = StoredJob::create(id, directory, record)?;
    let _transcript = transcript::keep_in(&stored.directory);

    let sender = Sender {
        job,
        parts: &parts,
        members: stored.record.members.clone(),
        program: &program,
        directory: context.directory.clone(),
    };
    if let Err(error) = sender.write_work(&stored, context, dependencies.active) {
        stored.discard();
        return Err(error);
    }
    if let Some(reason) = dependencies.failure {
        emit(
            tell,
            [Diagnostic::warning(format!("{id} is cancelled: {reason}"))],
        );
        stored.retract::<Credentials>();
        stored.put(&FinalState::of(State::Cancelled, reason))?;
        return Ok(id);
    }
    sender.send_parts(stored, dependencies.native_ids, tell)?;
    Ok(id)
}

/// The script that the scheduler gets. It only hands over to `program`, the pinned copy of jobtile.
fn batch_script_text(part: &PreparedPart, program: &Path, work: &Path) -> Result<String> {
    let PreparedPart { job, prepared, .. } = part;
    let command = CommandLine::new([
        files::as_text(program)?,
        HiddenCommand::Batch.name(),
        files::as_text(work)?,
    ]);
    Ok(match &prepared.batch {
        Some((scheduler, request)) => script::submission_script(
            job.context(&prepared.preview),
            *scheduler,
            request,
            &command,
        ),
        None => format!("#!/bin/bash\nexec {command}\n"),
    })
}

/// The name of the script of the part with this number.
fn script_name(part: usize) -> String {
    match part {
        0 => "batch.sh".into(),
        _ => format!("batch-{part}.sh"),
    }
}

/// How a sweep is divided into arrays that the site takes, unless it is packed.
fn members(
    job: &Job,
    parts: &[PreparedPart],
    mut chosen: Option<Vec<u32>>,
) -> Result<Option<Members>> {
    let Some(sweep) = &job.model().sweep else {
        return Ok(None);
    };
    let count = match &chosen {
        Some(chosen) => chosen.len() as u32,
        None => sweep.members(),
    };
    if sweep.is_packed || parts[0].prepared.batch.is_none() {
        return Ok(Some(Members::packed(count, chosen)));
    }
    let mut groups = Vec::new();
    if parts.len() > 1 {
        chosen = Some(
            parts
                .iter()
                .flat_map(|part| &part.members)
                .copied()
                .collect(),
        );
        for part in parts {
            groups.extend(part.prepared.batch.iter().map(|(_, request)| Group {
                count: part.members.len() as u32,
                terms: request.terms,
            }));
        }
    }
    let mut limits = Vec::new();
    if let Some((scheduler, request)) = &parts[0].prepared.batch {
        let stated = job.cluster().max_array_size;
        limits.extend(stated);
        match scheduler.max_array_size(request, &System) {
            Ok(limit) => limits.extend(limit),
            Err(error) if stated.is_none() => return Err(Error::system(error)),
            Err(_) => {}
        }
        // Where an array has no throttle, the sweep is sent in waves.
        if !scheduler.capabilities().throttles_arrays {
            limits.extend(sweep.max_running);
        }
    }
    let limit = limits.into_iter().min();
    if limit == Some(0) {
        let error = Diagnostic::error("the site allows no job arrays");
        return Err(Error::refused(error.hint(
            "`jobtile script --out-dir` writes a script for each member",
        )));
    }
    Ok(Some(Members {
        count,
        chosen,
        array_size: limit.unwrap_or(count),
        is_packed: false,
        groups,
    }))
}

/// The start of a job that may not begin before `moment`. It is `None` if that has passed.
fn deferred_start(moment: i64) -> Option<Start> {
    let seconds_from_now = moment - now() as i64;
    if seconds_from_now <= 0 {
        return None;
    }
    let next_minute = jiff::Timestamp::from_second(moment + 59).ok()?;
    let time = jiff::tz::TimeZone::system().to_datetime(next_minute);
    let local = format!(
        "{}:{:02}:{:02}:{:02}:{:02}",
        time.year(),
        time.month(),
        time.day(),
        time.hour(),
        time.minute()
    );
    Some(Start {
        seconds_from_now,
        local,
    })
}

/// Whether a job, or any member of one of its arrays, has left a sign of having started.
fn has_begun(part: &StoredJob, array: Option<Array>) -> bool {
    let work = &part.record.work;
    let Some(array) = array else {
        return has_now::<Started>(work);
    };
    let Ok(Some(Prelude {
        members: Some(members),
        ..
    })) = Prelude::load(work)
    else {
        return true;
    };
    let mut indices = members
        .indices()
        .skip(array.offset as usize)
        .take(array.tasks as usize);
    indices.any(|index| has_now::<Started>(&member_directory(work, index)))
}

/// A job that has passed all checks, on its way to the scheduler.
struct Sender<'a> {
    job: &'a Job,
    /// What the scheduler is asked for. There are several parts for a sweep of several sizes.
    parts: &'a [PreparedPart],
    members: Option<Members>,
    /// The pinned copy of jobtile that the nodes run.
    program: &'a Path,
    /// The directory that the job is submitted from.
    directory: PathBuf,
}

impl Sender<'_> {
    /// Writes everything that the job needs where it runs.
    fn write_work(
        &self,
        stored: &StoredJob,
        mut context: RunContext,
        dependencies: Vec<Dependency>,
    ) -> Result<()> {
        let work = &stored.record.work;
        stored.make_work_directory()?;
        if let Some(client_files) = context.client_files {
            context.client_files = Some(client_files.moved_into(work)?);
        }
        if let Some(credentials) = Credentials::of_job(&self.job.model().draft) {
            credentials.save(work)?;
        }

        context.job_id = Some(stored.id.to_string());
        context.job_directory = Some(work.clone());
        let mut has_environment = false;
        let first = &self.parts[0];
        if self
            .job
            .model()
            .sweep
            .as_ref()
            .is_some_and(|sweep| sweep.is_packed)
        {
            context.pack_seconds = first.job.model().walltime.map(|limit| limit.0);
            if first.job.model().draft.table.has(Key::TotalNodes.name()) {
                context.pack_nodes = Some(first.prepared.preview.nodes() as u32);
            }
        }
        match &first.prepared.batch {
            Some((scheduler, request)) => {
                context.terms = request.terms;
                has_environment = scheduler.capabilities().shows_environment;
            }
            None => context.is_local = true,
        }
        MemberTable::save(work, &self.job.resolved, self.job.cluster(), &context)?;
        files::save(
            &work.join(manifest::FILE),
            &self.job.manifest(context),
            Durability::Synced,
        )?;

        let mut variables = Vec::new();
        for name in ["PATH", "LD_LIBRARY_PATH"] {
            if let Some(value) = System.variable(name) {
                variables.push((name.to_owned(), value));
            }
        }
        let members = stored.record.members.clone();
        Prelude {
            dependencies,
            variables,
            members,
            has_environment,
        }
        .save(work)?;

        for (number, part) in self.parts.iter().enumerate() {
            let text = batch_script_text(part, self.program, work)?;
            files::write(
                &work.join(script_name(number)),
                text.as_bytes(),
                Durability::Synced,
            )?;
        }
        Ok(())
    }

    /// Sends the job, or each array of a sweep. `after` holds the scheduler's ids of the jobs that it waits for.
    fn send_parts(&self, stored: StoredJob, mut after: Vec<String>, tell: Tell<'_>) -> Result<()> {
        let max_running = self
            .job
            .model()
            .sweep
            .as_ref()
            .and_then(|sweep| sweep.max_running);
        for (position, part) in stored.parts().into_iter().enumerate() {
            let range = part.range.filter(|_| !stored.is_packed());
            let array = range.map(|range| Array {
                offset: range.offset,
                tasks: range.size,
                max_running,
            });
            let native_id = match self.send_after(&part.job, &after, array) {
                Ok(native_id) => native_id,
                Err(failure) => return Err(send::give_up(stored, failure, position > 0)),
            };
            // The throttle of one array knows nothing of the others, so they take turns.
            if max_running.is_some() {
                after = vec![native_id.clone()];
            }
            send::note_accepted(&part.job, native_id, tell);
        }
        Ok(())
    }

    /// Sends a job that waits for those of `after` that have not ended. If one ends at that very moment, the scheduler
    /// may refuse or drop the job, which is then sent again.
    fn send_after(
        &self,
        part: &StoredJob,
        after: &[String],
        array: Option<Array>,
    ) -> std::result::Result<String, SubmitFailure> {
        let scheduler = match &self.parts[0].prepared.batch {
            Some((scheduler, _)) if !after.is_empty() => scheduler,
            _ => return self.send(part, after, array),
        };
        let mut awaited = scheduler
            .awaitable(after, &System)
            .map_err(SubmitFailure::Unreachable)?;
        loop {
            let result = self.send(part, &awaited, array);
            let has_no_job = match &result {
                Ok(id) => {
                    !awaited.is_empty()
                        && scheduler.was_dropped(id, &System)
                        && !has_begun(part, array)
                }
                Err(SubmitFailure::Rejected(_)) => true,
                Err(_) => false,
            };
            if !has_no_job {
                return result;
            }
            match scheduler.awaitable(after, &System) {
                Ok(remaining) if remaining.len() < awaited.len() => awaited = remaining,
                _ => return result,
            }
        }
    }

    fn view(&self, part: &StoredJob) -> JobView {
        let model = self.job.model();
        let mut commands = model.commands.iter().flatten();
        let program = commands.find_map(|words| words.first());
        let directory = match &model.directory {
            Some(own) => self.directory.join(own.shown()),
            None => self.directory.clone(),
        };
        let stdout = match &model.stdout {
            Some(path) => directory.join(path.shown()),
            None if model.sweep.is_some() => part.record.work.join("members/*/stdout"),
            None => part.record.work.join("stdout"),
        };
        JobView {
            id: part.id.to_string(),
            program: program.map_or("a script".into(), |word| word.shown()),
            directory: directory.to_string_lossy().into(),
            stdout: stdout.to_string_lossy().into(),
            has_default_logs: model.stdout.is_none()
                && model.stderr.is_none()
                && model.sweep.is_none(),
        }
    }

    fn send(
        &self,
        part: &StoredJob,
        after: &[String],
        array: Option<Array>,
    ) -> std::result::Result<String, SubmitFailure> {
        let work = &part.record.work;
        let number = match (&self.members, array) {
            (Some(members), Some(array)) => members.group_of(array.offset),
            _ => 0,
        };
        let PreparedPart { job, prepared, .. } = &self.parts[number];
        let Some((scheduler, request)) = &prepared.batch else {
            // The job may use the cores of the one that submits it, which may be waiting for it.
            return process::start(self.program, work, &[manifest::VARIABLE])
                .map_err(SubmitFailure::Unreachable);
        };
        let folder = work.to_string_lossy();
        let submission = Submission {
            script: &format!("{folder}/{}", script_name(number)),
            directory: &folder,
            token: &part.record.token,
            after,
            array,
            start: self.job.model().not_before.and_then(deferred_start),
            view: Some(self.view(part)),
            request,
            context: job.context(&prepared.preview),
        };
        let command = scheduler
            .submit_command(&submission, &System)
            .map_err(SubmitFailure::Unreachable)?;
        if scheduler.capabilities().shows_environment {
            let mut left_out = command.unset.clone();
            left_out.extend(send::OUTER_VARIABLES.map(String::from));
            if let Err(error) = part.put(&Environment::of_this_process(
                *scheduler, request, &left_out,
            )) {
                return Err(SubmitFailure::Unreachable(Diagnostic::error(
                    error.summary(),
                )));
            }
        }
        send::run(*scheduler, command)
    }
}
