//! Opens a job's logs. No file is emptied to make a log: a file that has the log's name is moved aside, and the job
//! that wrote it is told where it has gone.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Template};

use super::Run;
use crate::error::{Context, Error, Result};
use crate::message::emit;
use crate::os::files;
use crate::records::events::note_logs;
use crate::records::named_logs::NamedLogs;
use crate::transfer::local::is_same_file;

struct OpenLog {
    path: PathBuf,
    file: File,
}

/// Whether `stream` writes to the file that has this metadata.
fn is_open_as(metadata: &Metadata, stream: BorrowedFd<'_>) -> bool {
    let Ok(descriptor) = stream.try_clone_to_owned() else {
        return false;
    };
    let Ok(open) = File::from(descriptor).metadata() else {
        return false;
    };
    open.dev() == metadata.dev() && open.ino() == metadata.ino()
}

/// Returns the metadata of the regular file at `path`, unless this process writes to it already.
fn file_in_the_way(path: &Path) -> Option<Metadata> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file()
        || is_open_as(&metadata, io::stdout().as_fd())
        || is_open_as(&metadata, io::stderr().as_fd())
    {
        return None;
    }
    Some(metadata)
}

fn separates_shell_words(character: char) -> bool {
    character.is_whitespace() || "=<>;|&()'\"".contains(character)
}

impl Run<'_> {
    /// Refuses a job whose log would take the place of a file that it reads.
    pub(super) fn refuse_logs_that_are_inputs(&self) -> Result<()> {
        if self.context.is_repeat {
            return Ok(());
        }
        let job = &self.job.model;
        for (key, log) in [(Key::Stdout, &job.stdout), (Key::Stderr, &job.stderr)] {
            let Some(path) = self.resolve_path(log) else {
                continue;
            };
            let Some(metadata) = file_in_the_way(&path) else {
                continue;
            };
            // A job may well look into its own log, which is then there from its last run.
            if self.is_declared_input(&path)
                || (metadata.len() > 0 && self.mentions(&path) && !self.is_earlier_log(&path))
            {
                return Err(Error::refused(job.log_is_an_input(key)));
            }
        }
        Ok(())
    }

    /// Whether the file is the job's `stdin`, or either end of a stage-in.
    fn is_declared_input(&self, path: &Path) -> bool {
        let mut inputs = Vec::new();
        for transfer in &self.job.model.stage_in {
            inputs.extend(self.remote_path(transfer));
            inputs.push(self.local_path(transfer));
        }
        inputs.extend(self.resolve_path(&self.job.model.stdin));
        inputs.iter().any(|input| is_same_file(input, path))
    }

    /// Whether the job's commands, variables or shell code name this file.
    fn mentions(&self, path: &Path) -> bool {
        let job = &self.job.model;
        let mut texts = Vec::new();
        for command in job.commands.iter().flatten() {
            texts.extend(command.iter().map(|word| self.fill(word)));
        }
        for (_, value) in &job.environment {
            texts.push(self.fill(value));
        }
        texts.extend(job.script.clone());
        texts.extend_from_slice(&job.setup);

        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        for text in &texts {
            if !text.contains(&*file_name) {
                continue;
            }
            let mut words = text.split(separates_shell_words);
            if self.names_file(text, path) || words.any(|word| self.names_file(word, path)) {
                return true;
            }
        }
        false
    }

    fn names_file(&self, word: &str, path: &Path) -> bool {
        !word.is_empty() && is_same_file(&self.working_directory().join(word), path)
    }

    fn is_earlier_log(&self, path: &Path) -> bool {
        self.named_logs()
            .is_some_and(|logs| logs.owner_of(path).is_some())
    }

    fn named_logs(&self) -> Option<NamedLogs> {
        self.shared_directory().ok().map(NamedLogs::new)
    }

    /// Points this process's output at the job's logs, so that its own messages and those of its children go there.
    pub(super) fn open_logs(&self) -> Result<()> {
        let job = &self.job.model;
        let stdout = self.open_log(&job.stdout, "stdout", None)?;
        let stderr = self.open_log(&job.stderr, "stderr", stdout.as_ref())?;
        if let Some(directory) = self.stored_job_directory()
            && (stdout.is_some() || stderr.is_some())
        {
            let path = |log: &Option<OpenLog>, name| match log {
                Some(log) => log.path.clone(),
                None => directory.join(name),
            };
            note_logs(directory, path(&stdout, "stdout"), path(&stderr, "stderr"))?;
        }
        // Both streams are redirected even if the first fails.
        let stdout_result = match &stdout {
            Some(log) => rustix::stdio::dup2_stdout(&log.file),
            None => Ok(()),
        };
        let stderr_result = match &stderr {
            Some(log) => rustix::stdio::dup2_stderr(&log.file),
            None => Ok(()),
        };
        let result = stdout_result.and(stderr_result);
        result.context(|| "redirect the output".into())
    }

    /// Opens the log that the job names, or else the file `default_name` in a stored job's directory.
    ///
    /// `other_log` is the log of the other stream if that is open already, since both may be one file.
    fn open_log(
        &self,
        template: &Option<Template>,
        default_name: &str,
        other_log: Option<&OpenLog>,
    ) -> Result<Option<OpenLog>> {
        let path = if let Some(path) = self.resolve_path(template) {
            path
        } else if let Some(directory) = self.stored_job_directory()
            && !self.context.is_packed
        {
            directory.join(default_name)
        } else {
            return Ok(None);
        };
        if let Some(parent) = path.parent() {
            files::make_directory(parent)?;
        }
        let is_joined = other_log.is_some_and(|other| is_same_file(&other.path, &path));
        if !is_joined && let Some(template) = template {
            self.make_room_for(&path, template)?;
        }
        // The log is opened for appending because several processes write to it at once.
        let opened = File::options().create(true).append(true).open(&path);
        let file = opened.context(|| format!("write {}", path.display()))?;
        Ok(Some(OpenLog { path, file }))
    }

    /// Moves an earlier file at a log's `path` aside, and records that the name now belongs to this job.
    fn make_room_for(&self, path: &Path, template: &Template) -> Result<()> {
        let job_directory = self.stored_job_directory();
        let is_continued =
            self.context.is_repeat || (self.job.model.requeue && job_directory.is_none());
        let is_stream = path.exists() && file_in_the_way(path).is_none();
        if is_continued || is_stream {
            return Ok(());
        }

        // A name with the job's id in it never passes from one job to another.
        let mut logs = self.named_logs();
        if template.placeholders().any(|name| name == "job_id") {
            logs = None;
        }
        let owner = logs.as_ref().and_then(|logs| logs.owner_of(path));
        let mut moved_to = None;
        if let Some(metadata) = file_in_the_way(path)
            && (metadata.len() > 0 || owner.is_some())
        {
            let suffix = owner.as_ref().map_or("earlier", |owner| &owner.id);
            moved_to = Some(self.move_log_aside(path, template, suffix)?);
        }
        let Some(logs) = logs else {
            return Ok(());
        };
        let new_owner = job_directory.map(|directory| (self.job_id(), directory));
        logs.hand_over(path, moved_to, new_owner)
    }

    /// Renames an earlier log, tells the user, and returns the new path.
    fn move_log_aside(&self, path: &Path, template: &Template, suffix: &str) -> Result<PathBuf> {
        let new_path = path
            .canonicalize()
            .and_then(|real_path| files::move_aside(&real_path, suffix))
            .context(|| format!("move the earlier {} aside", path.display()))?;
        let note = format!(
            "the earlier {} is kept as {}",
            self.fill(template),
            new_path.display()
        );
        emit(self.tell, [Diagnostic::advice(note)]);
        Ok(new_path)
    }
}
