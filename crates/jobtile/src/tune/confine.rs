//! Turns a job into a trial of itself, which runs in a copy of its folder and leaves nothing outside that.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Draft, Key, Template};
use jobtile_core::units::Seconds;
use jobtile_core::value::{Table, Value};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::files;
use jobtile_schedulers::directives::symbolic::JobVariable;
use rustix::process::getuid;

use super::folder::{Exceptions, Folder, Stamps, stamp};
use super::outside::Outside;
use super::paths::{mirrored, resolved};
use crate::api::job::Job;

/// A trial starts at once, runs once, keeps its output in the store, and sends nothing anywhere.
const DROPPED_KEYS: [Key; 9] = [
    Key::StageOut,
    Key::Stdout,
    Key::Stderr,
    Key::Record,
    Key::After,
    Key::AfterAny,
    Key::NotBefore,
    Key::Warn,
    Key::Requeue,
];
/// The keys that may spell out the path of a file that a trial has a copy of.
const REBASED_KEYS: [Key; 7] = [
    Key::Command,
    Key::Arguments,
    Key::Script,
    Key::Setup,
    Key::Environment,
    Key::Stdin,
    Key::Component,
];

/// Where a job runs, and what a trial must copy for that.
pub struct Workplace {
    pub folder: Folder,
    /// The folder that jobtile is called in.
    base: PathBuf,
    /// The directory that the job's programs start in.
    pub directory: PathBuf,
    /// The files outside the folder that the job names by a relative path.
    outer_files: BTreeSet<PathBuf>,
}

/// A path as it is here. What only a running job knows is the same in every trial.
fn filled(path: &Template) -> PathBuf {
    files::with_home(&path.fill(|name| match name.strip_prefix('$') {
        Some(variable) => std::env::var(variable).unwrap_or_default(),
        None => "trial".into(),
    }))
}

fn programs(job: &Job) -> impl Iterator<Item = PathBuf> {
    let commands = job.model().commands.iter().flatten();
    commands.filter_map(|words| words.first()).map(filled)
}

/// The path that a word of shell code stands for, if its variables are known here.
fn expanded(word: &str) -> Option<PathBuf> {
    let word = word.replace(['"', '\'', '{', '}'], "");
    let mut parts = Vec::new();
    for part in word.split('/') {
        match part.strip_prefix('$') {
            Some("PWD" | "OLDPWD" | "TMPDIR") => return None,
            Some(name) => parts.push(std::env::var(name).ok()?),
            None => parts.push(part.to_owned()),
        }
    }
    Some(files::with_home(&parts.join("/")))
}

/// Whether a directory holds files and is the user's own, unlike `/tmp`.
fn has_users_files(directory: &Path) -> bool {
    let Ok(metadata) = directory.metadata() else {
        return false;
    };
    let is_own = metadata.uid() == getuid().as_raw() && metadata.mode() & 0o002 == 0;
    is_own && directory.read_dir().is_ok_and(|mut it| it.next().is_some())
}

fn add_texts(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::Text(text) => texts.push(text.clone()),
        Value::List(items) => {
            for item in items {
                add_texts(&item.value, texts);
            }
        }
        Value::Table(table) => {
            for entry in table.iter() {
                add_texts(&entry.item.value, texts);
            }
        }
        _ => {}
    }
}

/// Refuses a job whose script changes to a folder of the user's that is not copied, such as one above the job's own.
/// A trial would write among real results there.
fn require_no_way_out(job: &Job, directory: &Path, folder: &Folder) -> Result<()> {
    let model = job.model();
    for code in model.setup.iter().chain(&model.script) {
        for command in code.split(['\n', ';', '&', '(']) {
            let ["cd" | "pushd", word, ..] = command.split_whitespace().collect::<Vec<_>>()[..]
            else {
                continue;
            };
            // A relative path stays below the trial's directory.
            let Some(path) = expanded(word).filter(|path| path.is_absolute()) else {
                continue;
            };
            let path = resolved(&directory.join(path));
            if !folder.has(&path) && !folder.leaves_in_place(&path) && has_users_files(&path) {
                let (path, copied) = (path.display(), folder.path.display());
                let error = Diagnostic::error(format!(
                    "the job changes to {path}, where a trial could overwrite your files"
                ))
                .note(format!("trials get a copy only of {copied}"))
                .hint(format!(
                    "call `jobtile tune` in {path}, or in a folder above it"
                ));
                return Err(Error::refused(error));
            }
        }
    }
    Ok(())
}

impl Workplace {
    /// Lists the folder that jobtile is called in, or the job's `directory` if that is another one. `left_out` are
    /// jobtile's own directories, and `in_place` the paths that trials are to use themselves.
    pub fn of(job: &Job, left_out: &[PathBuf], in_place: &[PathBuf]) -> Result<Self> {
        let model = job.model();
        let base = resolved(&files::absolute(".")?);
        let directory = match &model.directory {
            Some(own) => resolved(&base.join(filled(own))),
            None => base.clone(),
        };
        if !directory.is_dir() && !model.makes_directory() {
            let message = format!("the folder {} does not exist", directory.display());
            let error = Diagnostic::error(message).at(model.draft.span(Key::Directory));
            return Err(Error::bad_input(
                error.hint("make it, or change `directory`"),
            ));
        }
        let copied = if directory.starts_with(&base) || !directory.is_dir() {
            base.clone()
        } else {
            directory.clone()
        };
        for transfer in &model.stage_in {
            let target = filled(&transfer.file);
            if target.is_absolute() {
                let error = Diagnostic::error(
                    "a trial would stage this file in outside its copy of the folder",
                )
                .at(transfer.span.clone())
                .hint("give `to` as a path from the job's `directory`");
                return Err(Error::refused(error));
            }
        }

        let left_out: Vec<PathBuf> = left_out.iter().map(|path| resolved(path)).collect();
        let mut real_in_place = Vec::new();
        for path in in_place {
            let Ok(real) = path.canonicalize() else {
                let message = format!("--in-place names {}, which does not exist", path.display());
                return Err(Error::bad_input(Diagnostic::error(message)));
            };
            real_in_place.push(real);
        }
        let mut texts = Vec::new();
        for key in REBASED_KEYS {
            if let Some(item) = model.draft.table.get(key.name()) {
                add_texts(&item.value, &mut texts);
            }
        }
        let staying = [&left_out[..], &real_in_place].concat();
        let outside = Outside::find(texts, &directory, &copied, &staying);
        let exceptions = Exceptions {
            left_out,
            in_place: real_in_place,
        };
        let folder = Folder::list(copied, outside, exceptions)?;
        require_no_way_out(job, &directory, &folder)?;

        let mut outer_files = BTreeSet::new();
        let words = model.commands.iter().flatten().flatten();
        for word in words.chain(&model.stdin).map(filled) {
            let word = word.to_string_lossy();
            let value = word.rsplit('=').next().unwrap_or_default();
            let path = directory.join(value);
            if let (Some(parent), Some(name)) = (path.parent(), path.file_name())
                && value.starts_with("..")
                && path.is_file()
                && !folder.has(&resolved(parent).join(name))
            {
                outer_files.insert(resolved(parent).join(name));
            }
        }
        Ok(Self {
            folder,
            base,
            directory,
            outer_files,
        })
    }

    /// The stamps of the files that the job's time depends on. The job file is not among them, since its keys count.
    pub fn stamps(&self, job: &Job) -> Stamps {
        let mut stamps = self.folder.stamps.clone();
        let programs = programs(job).filter_map(|name| files::find_program(&name, &self.directory));
        for path in programs.chain(self.outer_files.clone()) {
            if let Ok(metadata) = path.metadata() {
                stamp(&mut stamps, &path, &metadata);
            }
        }
        // The log of the tuning itself may be in the folder, as `nohup.out` is.
        for stream in ["/proc/self/fd/1", "/proc/self/fd/2"] {
            if let Ok(log) = std::fs::read_link(stream) {
                stamps.remove(&*log.to_string_lossy());
            }
        }
        if job.origin.is_none()
            && let Some(span) = job.model().draft.span(Key::Command)
        {
            let job_file = self.base.join(&span.source.name);
            stamps.remove(&*resolved(&job_file).to_string_lossy());
        }
        stamps
    }

    /// Fills a trial's directory.
    pub fn copy_into(&self, trial: &Path) -> Result<()> {
        self.folder.copy_into(trial)?;
        files::make_directory(&mirrored(trial, &self.directory))?;
        for file in &self.outer_files {
            self.folder.copy_outer_file(file, trial)?;
        }
        Ok(())
    }

    /// The job as it runs in a trial's directory, within a time limit, and perhaps with its MPI calls recorded.
    pub fn confine(
        &self,
        job: &Job,
        trial: &Path,
        limit: Option<Seconds>,
        recording: Option<&Path>,
    ) -> Result<Job> {
        let literal = |path: &Path| files::as_text(path).map(Template::escape);
        let directory = literal(&mirrored(trial, &self.directory))?;
        let recording = recording.map(literal).transpose()?;

        // Scripts change to the directory that the scheduler says the job came from.
        let mut variables = self.inherited_paths(job, trial);
        variables.push(("PWD".into(), directory.clone()));
        if let Some(scheduler) = job.scheduler(None)? {
            for (name, meaning) in scheduler.script_reader().variables() {
                if *meaning == JobVariable::SubmitDirectory {
                    variables.push((name.to_string(), literal(&mirrored(trial, &self.base))?));
                }
            }
            files::make_directory(&mirrored(trial, &self.base))?;
        }

        let mut confined = job.with(|draft| {
            for key in DROPPED_KEYS {
                draft.table.remove(key.name());
            }
            for key in REBASED_KEYS {
                if let Some(item) = draft.table.get_mut(key.name()) {
                    self.rebase(&mut item.value, trial);
                }
            }
            set_variables(draft, variables);
            draft
                .table
                .set(Key::Name.name(), format!("tune-{}", job.name()));
            draft.table.set(Key::Directory.name(), directory);
            if let Some(limit) = limit {
                draft.table.set(Key::Walltime.name(), limit.to_string());
            }
            if let Some(recording) = recording {
                draft.table.set(Key::Record.name(), recording);
            }
        })?;
        // A batch script must not be sent as it stands.
        confined.origin = None;
        Ok(confined)
    }

    /// The variables that the job inherits and that lead into the folder, each with the value that leads into the copy.
    fn inherited_paths(&self, job: &Job, trial: &Path) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        for (name, value) in std::env::vars_os() {
            let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else {
                continue;
            };
            let is_set_by_job = job.model().environment.iter().any(|(own, _)| own == name);
            // Search paths are only read, and the store must stay where it is.
            let stays = name.ends_with("PATH")
                || name.starts_with("JOBTILE_")
                || name.starts_with("XDG_")
                || ["HOME", "OLDPWD", "_"].contains(&name);
            let rebased = self.folder.rebased(value, trial);
            if rebased != value && !stays && !is_set_by_job {
                variables.push((name.to_owned(), Template::escape(&rebased)));
            }
        }
        variables
    }

    fn rebase(&self, value: &mut Value, trial: &Path) {
        match value {
            Value::Text(text) => *text = self.folder.rebased(text, trial),
            Value::List(items) => {
                for item in items {
                    self.rebase(&mut item.value, trial);
                }
            }
            Value::Table(table) => {
                for (_, item) in table.parts_mut() {
                    self.rebase(&mut item.value, trial);
                }
            }
            _ => {}
        }
    }
}

fn set_variables(draft: &mut Draft, variables: Vec<(String, String)>) {
    let key = Key::Environment.name();
    let mut environment = match draft.table.get(key).map(|item| &item.value) {
        Some(Value::Table(table)) => table.clone(),
        _ => Table::default(),
    };
    for (name, value) in variables {
        environment.set(&name, value);
    }
    draft.table.set(key, environment);
}
