//! Submits a user's own script as it stands. Its end is known from the scheduler, or else from a wrapper round its
//! shell.

use std::path::{Path, PathBuf};

use jobtile_batch::BatchScript;
use jobtile_runtime::error::Result;
use jobtile_runtime::launch::user_script;
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files::{self, Durability};
use jobtile_runtime::os::program::pinned_program;
use jobtile_runtime::os::transcript;
use jobtile_runtime::os::world::System;
use jobtile_runtime::records::manifest::{self, JobManifest, RunContext};
use jobtile_runtime::records::sweep::Members;
use jobtile_schedulers::traits::Unchanged;

use super::send;
use crate::api::batch_script;
use crate::api::id::JobId;
use crate::api::job::Job;
use crate::store::Store;
use crate::store::records::{SubmitRecord, UserScript};
use crate::store::stored::StoredJob;

/// Stores a copy of the script, and sends that from `directory`.
pub fn submit(
    store: &Store,
    job: &Job,
    script: &BatchScript,
    directory: PathBuf,
    tell: Tell<'_>,
) -> Result<JobId> {
    batch_script::require_no_errors(script, tell)?;
    let header = &script.header;
    emit(tell, script.script_reader.overridden(header, &System));

    let file_name = file_name(script);
    let name = header.name.as_ref().map_or(file_name, |name| &name.value);
    let home = std::env::var("HOME").unwrap_or_default();
    let user = std::env::var("USER").unwrap_or_default();
    let logs = script.logs(name, files::as_text(&directory)?, &home, &user, &|path| {
        Path::new(path).is_dir()
    });

    let mut shared = None;
    if script.script_reader.forgets_ends(header, &System) {
        shared = Some(store.directory.home.make_shared(job.cluster())?);
    }

    let (id, job_directory) = store.directory.new_job(0)?;
    let mut record = SubmitRecord {
        members: members(script),
        user_script: Some(UserScript {
            logs,
            items: header.items.clone().into(),
        }),
        ..SubmitRecord::new(name, script.script_reader.name(), job_directory.clone())
    };
    if let Some(shared) = &shared {
        record.place_work(id, shared, &store.directory.home);
    }
    let stored = StoredJob::create(id, job_directory, record)?;
    let _transcript = transcript::keep_in(&stored.directory);
    let manifest = job.manifest(RunContext {
        directory: directory.clone(),
        ..RunContext::default()
    });
    let written = match write_files(&stored, script, &manifest, shared.as_deref()) {
        Ok(written) => written,
        Err(error) => {
            stored.discard();
            return Err(error);
        }
    };

    let Some(part) = stored.parts().into_iter().next() else {
        return Ok(id);
    };
    let mut command = script.script_reader.send_unchanged(&Unchanged {
        path: &written.script,
        shell_wrapper: written.shell_wrapper.as_deref(),
        text: &script.source.text,
        token: &part.job.record.token,
        header,
        cluster: job.cluster(),
        world: &System,
    });
    command.directory = Some(directory);
    match send::run(script.script_reader, command) {
        Ok(native_id) => send::note_accepted(&part.job, native_id, tell),
        Err(failure) => return Err(send::give_up(stored, failure, false)),
    }
    Ok(id)
}

/// The name of the script's copy. It is the script's own if a scheduler takes that, since the names of the job and of its
/// logs follow from it.
fn file_name(script: &BatchScript) -> &str {
    match Path::new(&script.source.name)
        .file_name()
        .and_then(|name| name.to_str())
    {
        Some(name) if !name.contains(' ') && !name.starts_with(|c: char| c.is_ascii_digit()) => {
            name
        }
        _ => "job.sh",
    }
}

/// The tasks of the script's own array.
fn members(script: &BatchScript) -> Option<Members> {
    let array = script.header.array.as_ref()?;
    let chosen: Vec<u32> = array.value.indices().map(|index| index as u32).collect();
    let count = chosen.len() as u32;
    Some(Members {
        is_packed: false,
        groups: Vec::new(),
        count,
        array_size: count,
        chosen: Some(chosen),
    })
}

/// The paths that the scheduler is given.
struct Written {
    script: String,
    shell_wrapper: Option<String>,
}

/// Stores the script's copy. With a `shared` directory, it also writes the wrapper for the script's shell.
fn write_files(
    stored: &StoredJob,
    script: &BatchScript,
    manifest: &JobManifest,
    shared: Option<&Path>,
) -> Result<Written> {
    let directory = stored.directory.join("script");
    let path = directory.join(file_name(script));
    files::make_directory(&directory)?;
    files::write(&path, &script.bytes, Durability::Synced)?;
    files::save(
        &stored.directory.join(manifest::FILE),
        manifest,
        Durability::Synced,
    )?;
    let mut shell_wrapper = None;
    if let Some(shared) = shared {
        shell_wrapper = Some(write_shell_wrapper(stored, script, shared)?);
    }
    Ok(Written {
        script: path.to_string_lossy().into_owned(),
        shell_wrapper,
    })
}

fn write_shell_wrapper(stored: &StoredJob, script: &BatchScript, shared: &Path) -> Result<String> {
    let work = &stored.record.work;
    stored.make_work_directory()?;
    let text = user_script::wrapper(
        &pinned_program(shared)?,
        work,
        stored.record.scheduler,
        script.header.array.is_some(),
        script.header.shell.as_deref(),
    )?;
    let path = work.join("shell");
    files::write_program(&path, text.as_bytes())?;
    Ok(files::as_text(&path)?.into())
}
