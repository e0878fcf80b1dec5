//! Finds a job's output, and copies it out.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::os::{files, transcript};
use jobtile_runtime::records::events::Logs;
use jobtile_runtime::records::named_logs::NamedLogs;
use jobtile_schedulers::backends;
use jobtile_schedulers::submission::{SCHEDULER_LOG, scheduler_log_of_task};

use crate::store::Store;
use crate::store::records::UserScript;
use crate::store::stored::StoredJob;

/// The logs that a job of jobtile's own has named. If that record is damaged, they are those in the job's directory.
pub fn recorded_logs(job: &StoredJob) -> Option<Logs> {
    let work = &job.record.work;
    let mut logs = match job.get::<Logs>() {
        Some(logs) => logs,
        None => {
            // A packed member has the record only if it names a log.
            if !(job.packed_index().is_some() && work.is_dir()) {
                job.damage::<Logs>()?;
            }
            Logs {
                stdout: work.join("stdout"),
                stderr: work.join("stderr"),
            }
        }
    };
    if let Some(old) = &job.record.moved_from {
        for path in [&mut logs.stdout, &mut logs.stderr] {
            if let Ok(within) = path.strip_prefix(old) {
                *path = job.root().join(within);
            }
        }
    }
    Some(logs)
}

/// The logs of a script that was sent as it stands, whose names follow from its directives.
fn user_script_logs(job: &StoredJob, script: &UserScript) -> Option<Logs> {
    if job.record.members.is_some() {
        return None;
    }
    let native_id = match &job.task {
        Some(task) => task.array.native_id()?,
        None => job.native_id()?,
    };
    let number = native_id
        .split(|c: char| !c.is_ascii_digit())
        .next()
        .unwrap_or_default();
    let id = match backends::named(job.record.scheduler) {
        Some(scheduler) => scheduler.script_reader().id_in_log_name(&native_id),
        None => native_id.clone(),
    };
    let task_id = job.native_id()?;
    let task = job.id.member.unwrap_or(0).to_string();
    let item = job
        .id
        .member
        .and_then(|index| script.items.get(index as usize));
    let [stdout, stderr] = script.logs.clone().map(|pattern| {
        let path = pattern
            .unwrap_or_default()
            .replace("{{id}}", &id)
            .replace("{{task_id}}", &task_id)
            .replace("{{number}}", number)
            .replace("{{task}}", &task)
            .replace("{{item}}", item.map_or("", String::as_str));
        PathBuf::from(path)
    });
    if stdout.is_file() || stderr.is_file() {
        Some(Logs { stdout, stderr })
    } else {
        None
    }
}

/// The files that the job writes its output to, once it has begun to.
fn logs_of(job: &StoredJob) -> Option<Logs> {
    match &job.record.user_script {
        Some(script) => user_script_logs(job, script),
        None => recorded_logs(job),
    }
}

/// An error if the file at a log's path is now another job's output.
fn taken_over(job: &StoredJob, path: &Path) -> Option<Diagnostic> {
    let work = &job.record.work;
    if path.starts_with(work) || job.record.user_script.is_some() {
        return None;
    }
    let other = NamedLogs::around(work)?.other_owner(path, work)?;
    Some(Diagnostic::error(format!(
        "{} now holds the output of {other}, not that of {}",
        path.display(),
        job.id
    )))
}

/// The first reason for which the output that is shown is not all that the job wrote.
fn missing_output(job: &StoredJob) -> Option<Error> {
    if let Some(damage) = job.damage::<Logs>() {
        return Some(damage);
    }
    let logs = recorded_logs(job)?;
    let error = taken_over(job, &logs.stdout).or_else(|| taken_over(job, &logs.stderr))?;
    Some(Error::system(error))
}

/// How much of each log has been copied. A log may be moved aside while it is followed, so it goes by device and inode.
#[derive(Default)]
struct Offsets(HashMap<(u64, u64), u64>);

impl Offsets {
    fn copy_rest(&mut self, path: &Path, out: &mut dyn Write) -> io::Result<()> {
        if let Ok(metadata) = path.metadata()
            && metadata.is_file()
        {
            let offset = self.0.entry((metadata.dev(), metadata.ino())).or_default();
            files::copy_from(path, offset, out)?;
        }
        Ok(())
    }

    /// Copies what the job and its members have written since the last call.
    fn copy_news(
        &mut self,
        job: &StoredJob,
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> io::Result<()> {
        for part in job.members_with_files().iter().chain([job]) {
            if let Some(task) = &part.task {
                let name = scheduler_log_of_task(task.offset, task.number);
                self.copy_rest(&part.root().join(name), stderr)?;
            }
            let Some(logs) = logs_of(part) else { continue };
            if taken_over(part, &logs.stdout).is_none() {
                self.copy_rest(&logs.stdout, stdout)?;
            }
            if taken_over(part, &logs.stderr).is_none() {
                self.copy_rest(&logs.stderr, stderr)?;
            }
        }
        // A scheduler may write here before the job has named its logs.
        self.copy_rest(&job.record.work.join("stderr"), stderr)?;
        self.copy_rest(&job.record.work.join(SCHEDULER_LOG), stderr)
    }
}

/// Writes the job's output so far, and with `follow` goes on until the job ends. Returns whether it has started.
pub fn write(
    store: &Store,
    job: &StoredJob,
    follow: bool,
    stdout: &mut dyn Write,
    stderr: &mut dyn Write,
) -> Result<bool> {
    transcript::show_stored(&job.directory);
    if job.record.work != job.directory {
        transcript::show_stored(&job.record.work);
    }

    let mut offsets = Offsets::default();
    let mut reader_has_gone = false;
    let mut copy = || {
        let copied = offsets.copy_news(job, stdout, stderr);
        reader_has_gone = copied
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        copied.context(|| format!("copy the output of {}", job.id))
    };
    let copied = if follow {
        store
            .wait_while(&[job.id.to_string()], &|_| {}, &mut copy)
            .and_then(|_| copy())
    } else {
        copy()
    };
    if reader_has_gone {
        return Ok(true);
    }
    copied?;

    if job.is_packed() {
        job.refresh_journal()?;
    }
    let members = job.members_with_files();
    if let Some(error) = members.iter().chain([job]).find_map(missing_output) {
        return Err(error);
    }
    Ok(members
        .iter()
        .chain([job])
        .any(|part| logs_of(part).is_some() || part.has_started()))
}
