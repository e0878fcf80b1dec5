//! Opens a job's logs. No file is emptied for one: what has its name is moved aside, and its job is told where to.

use std::fs::{File, Metadata};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Template};

use super::Running;
use crate::error::{Context, Error, Result};
use crate::message::emit;
use crate::os::files;
use crate::records::named_logs::NamedLogs;
use crate::transfer::local::is_same_file;

fn is_open_as(about: &Metadata, stream: BorrowedFd<'_>) -> bool {
    let open = stream
        .try_clone_to_owned()
        .map(File::from)
        .and_then(|file| file.metadata());
    open.is_ok_and(|open| (open.dev(), open.ino()) == (about.dev(), about.ino()))
}

/// Nothing for a device, or for a file that this process writes to already.
fn file_in_the_way(path: &Path) -> Option<Metadata> {
    let about = path.metadata().ok().filter(Metadata::is_file)?;
    let is_ours = is_open_as(&about, std::io::stdout().as_fd())
        || is_open_as(&about, std::io::stderr().as_fd());
    (!is_ours).then_some(about)
}

impl Running<'_> {
    fn named_logs(&self) -> Option<NamedLogs> {
        self.shared_folder().ok().map(NamedLogs::new)
    }

    /// Whether the job's own text names this file.
    fn mentions(&self, path: &Path) -> bool {
        let job = &self.job.model;
        let arguments = job
            .commands
            .iter()
            .flatten()
            .flatten()
            .chain(job.environment.iter().map(|(_, value)| value));
        let mut texts: Vec<String> = arguments.map(|word| self.fill(word)).collect();
        texts.extend(job.script.iter().chain(&job.setup).cloned());
        let is_it =
            |word: &str| !word.is_empty() && is_same_file(&self.directory().join(word), path);
        let name = path
            .file_name()
            .map(|name| String::from_utf8_lossy(name.as_bytes()))
            .unwrap_or_default();
        let mut texts = texts.iter().filter(|text| text.contains(&*name));
        texts.any(|text| {
            is_it(text)
                || text
                    .split(|c: char| c.is_whitespace() || "=<>;|&()'\"".contains(c))
                    .any(is_it)
        })
    }

    pub(super) fn refuse_logs_that_are_inputs(&self) -> Result<()> {
        let job = &self.job.model;
        for (key, log) in [(Key::Stdout, &job.stdout), (Key::Stderr, &job.stderr)] {
            let Some(path) = self.path(log) else { continue };
            let Some(about) = file_in_the_way(&path).filter(|_| !self.context.is_repeat) else {
                continue;
            };
            let staged = job
                .stage_in
                .iter()
                .flat_map(|one| [self.remote_path(one), Some(self.own_end(one))]);
            let is_read = staged
                .chain([self.path(&job.stdin)])
                .flatten()
                .any(|input| is_same_file(&input, &path));
            // A job may well look into its own log, which is then there from its last run.
            let is_an_old_log = || {
                self.named_logs()
                    .is_some_and(|logs| logs.owner_of(&path).is_some())
            };
            if is_read || about.len() > 0 && self.mentions(&path) && !is_an_old_log() {
                return Err(Error::refused(job.log_is_an_input(key)));
            }
        }
        Ok(())
    }

    fn make_room_for(&self, path: &Path, written: &Template) -> Result<()> {
        let is_continued =
            self.context.is_repeat || self.job.model.requeue && self.stored_folder().is_none();
        let is_stream = path.exists() && file_in_the_way(path).is_none();
        if is_continued || is_stream {
            return Ok(());
        }
        let logs = self
            .named_logs()
            .filter(|_| written.placeholders().all(|name| name != "job_id"));
        let owner = logs.as_ref().and_then(|logs| logs.owner_of(path));
        let mut aside = None;
        if file_in_the_way(path).is_some_and(|about| about.len() > 0 || owner.is_some()) {
            let suffix = owner.as_ref().map_or("earlier", |owner| &owner.id);
            let moved = path
                .canonicalize()
                .and_then(|real| files::move_aside(&real, suffix));
            let moved = moved.context(|| format!("move the earlier {} aside", path.display()))?;
            emit(
                self.tell,
                [Diagnostic::advice(format!(
                    "the earlier {} is kept as {}",
                    self.fill(written),
                    moved.display()
                ))],
            );
            aside = Some(moved);
        }
        match logs {
            Some(logs) => logs.hand_over(
                path,
                aside,
                self.stored_folder().map(|folder| (self.job_id(), folder)),
            ),
            None => Ok(()),
        }
    }

    /// Points this process's own output at the job's logs, so that all below it, and its own messages, go there.
    pub(super) fn open_logs(&self) -> Result<()> {
        let (job, stored) = (&self.job.model, self.stored_folder());
        let mut opened: Vec<Option<(PathBuf, File)>> = Vec::new();
        for (written, usual) in [(&job.stdout, "stdout"), (&job.stderr, "stderr")] {
            let Some(path) = self
                .path(written)
                .or_else(|| stored.map(|folder| folder.join(usual)))
            else {
                opened.push(None);
                continue;
            };
            path.parent().map_or(Ok(()), files::make_directory)?;
            let is_joined = opened
                .iter()
                .flatten()
                .any(|(other, _)| is_same_file(other, &path));
            if let Some(written) = written.as_ref().filter(|_| !is_joined) {
                self.make_room_for(&path, written)?;
            }
            // Several processes write to it at once.
            let file = File::options().create(true).append(true).open(&path);
            opened.push(Some((
                path.clone(),
                file.context(|| format!("write {}", path.display()))?,
            )));
        }
        if let (Some(folder), [Some((stdout, _)), Some((stderr, _))]) = (stored, &opened[..]) {
            crate::records::events::note_logs(folder, stdout.clone(), stderr.clone())?;
        }
        let [out, err] = [0, 1].map(|stream| opened[stream].as_ref().map(|(_, file)| file));
        out.map_or(Ok(()), rustix::stdio::dup2_stdout)
            .and(err.map_or(Ok(()), rustix::stdio::dup2_stderr))
            .context(|| "redirect the output".into())
    }
}
