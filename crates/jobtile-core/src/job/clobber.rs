//! Finds files that a job would destroy: its own inputs, and those of other members of its sweep.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Component::CurDir;
use std::path::{Path, PathBuf};

use super::{IfExists, Job, Key, Piece, Template, Transfer};
use crate::diagnostic::{Diagnostic, Span};
use crate::location;
use crate::template::in_braces;

/// Where the members' file names must be compared one by one, that is done in several passes of
/// about this many names, so that memory does not grow with the sweep.
const NAMES_PER_PASS: u32 = 8192;
const MAX_PASSES: u32 = 16;

/// A file that a job writes.
pub struct Written {
    /// The file's path, with its placeholders.
    pub path: Template,
    /// What the file is copied from. Jobs may write the same file if they all copy it from one
    /// source, and leave it there.
    source: Option<Template>,
    /// What messages call the file.
    what: String,
    span: Option<Span>,
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

const STAGE_OUT_TARGET: &str = "`stage_out` target";

impl Written {
    /// Digests of the file's path and of its content in the member `index`, or `None` if the path
    /// holds the job's id. `unique` stands for content that is not copied from a source.
    pub fn digests(&self, job: &Job, index: u32, unique: u32) -> Option<(u64, u64)> {
        if self.path.placeholders().any(|name| name == "job_id") {
            return None;
        }
        let content = match &self.source {
            Some(source) => digest(job.fill_for_member(source, index)),
            None => unique.into(),
        };
        let path = job.fill_for_member(&self.path, index);
        let is_absolute = path.starts_with('/');
        let parts: Vec<&str> = path
            .split('/')
            .filter(|part| !["", "."].contains(part))
            .collect();
        Some((digest((is_absolute, parts)), content))
    }

    /// The error for the member `index`, called `which` in the message, overwriting this file.
    pub fn clash(&self, job: &Job, index: u32, which: &str) -> Diagnostic {
        let path = location::shown(&job.fill_for_member(&self.path, index));
        let message = format!("{which} would write over another's {}, {path}", self.what);
        let error = Diagnostic::error(message)
            .at(self.span.clone())
            .hint("put {{index}} or {{job_id}} in the name");
        if self.what != STAGE_OUT_TARGET && job.directory.is_none() {
            error.hint("or give each a folder of its own: --set 'directory=run-{{job_id}}'")
        } else {
            error
        }
    }
}

fn is_device(path: &Template) -> bool {
    path.shown().starts_with("/dev/")
}

fn is_mail(url: &Template) -> bool {
    location::scheme(&url.shown()).is_some_and(|scheme| scheme.starts_with("mail"))
}

/// The path without its `.` parts, for comparing.
fn normalized(path: &Template) -> PathBuf {
    Path::new(&path.written())
        .components()
        .filter(|part| *part != CurDir)
        .collect()
}

/// Whether a part of a path, once filled in, names the directory around it or one above that.
fn leads_up(part: &str) -> bool {
    part.trim_matches(['/', '.', ' ']).is_empty() || part.split('/').any(|step| step == "..")
}

/// Everything that decides a staged-in file's content, or `None` if jobs cannot share the file.
fn shareable_source(transfer: &Transfer) -> Option<Template> {
    if transfer.delete_after || transfer.if_exists == IfExists::Append {
        return None;
    }
    let mut pieces = Vec::new();
    if let Some(remote) = &transfer.remote {
        pieces.extend_from_slice(&remote.0);
    }
    for (_, replacement) in &transfer.replace {
        pieces.extend_from_slice(&replacement.0);
    }
    Some(Template(pieces))
}

impl Job {
    /// Fills in a template for the member `index`, leaving the placeholders that only a run can
    /// fill.
    pub fn fill_for_member(&self, template: &Template, index: u32) -> String {
        template.fill(|name| {
            self.member_value(index, name)
                .unwrap_or_else(|| in_braces(name))
        })
    }

    /// Puts the job's `directory` in front of a relative path.
    fn in_directory(&self, path: &Template) -> Template {
        let Some(directory) = &self.directory else {
            return path.clone();
        };
        let shown = path.shown();
        if shown.starts_with('/') || shown.starts_with("{{$") {
            return path.clone();
        }
        let mut pieces = directory.0.clone();
        pieces.push(Piece::Text("/".into()));
        pieces.extend_from_slice(&path.0);
        Template(pieces)
    }

    /// The files that the job is known to write: its logs and the ends of its transfers.
    pub fn written_files(&self) -> Vec<Written> {
        let mut files = Vec::new();
        let logs = [
            (Key::Stdout, &self.stdout),
            (Key::Stderr, &self.stderr),
            (Key::Record, &self.record),
        ];
        for (key, log) in logs {
            let Some(log) = log else {
                continue;
            };
            if key == Key::Stderr && self.stderr == self.stdout {
                continue;
            }
            files.push(Written {
                path: self.in_directory(log),
                source: None,
                what: format!("`{}`", key.name()),
                span: self.draft.span(key),
            });
        }
        for transfer in self.transfers() {
            self.add_files_of_transfer(transfer, &mut files);
        }
        files.retain(|file| !is_device(&file.path));
        files
    }

    fn add_files_of_transfer(&self, transfer: &Transfer, files: &mut Vec<Written>) {
        let path = self.in_directory(&transfer.file);
        if transfer.key == Key::StageIn {
            files.push(Written {
                path,
                source: shareable_source(transfer),
                what: "`stage_in` file".into(),
                span: transfer.span.clone(),
            });
            return;
        }
        // Jobs that append to one target take turns, so they do not overwrite each other.
        if let Some(remote) = &transfer.remote
            && transfer.if_exists != IfExists::Append
            && !is_mail(remote)
        {
            files.push(Written {
                path: remote.clone(),
                source: None,
                what: STAGE_OUT_TARGET.into(),
                span: transfer.span.clone(),
            });
        }
        let is_listed = files
            .iter()
            .any(|file| file.path == path && file.source.is_none());
        if !is_listed {
            files.push(Written {
                path,
                source: None,
                what: "`stage_out` file".into(),
                span: transfer.span.clone(),
            });
        }
    }

    /// An error for each file that the job would destroy.
    pub fn clobbers(&self) -> Vec<Diagnostic> {
        let mut errors = self.clashes_of_members();
        let deletion = self
            .transfers()
            .find_map(|transfer| self.deletion_of_a_parent(transfer));
        if let Some(error) = deletion {
            errors.push(error);
        }
        for (key, log) in [(Key::Stdout, &self.stdout), (Key::Stderr, &self.stderr)] {
            if let Some(log) = log
                && !is_device(log)
                && self.is_input(log)
            {
                errors.push(self.log_is_an_input(key));
            }
        }
        errors
    }

    fn is_input(&self, path: &Template) -> bool {
        let path = normalized(path);
        let staged = self.stage_in.iter().map(|transfer| &transfer.file);
        self.stdin
            .iter()
            .chain(staged)
            .any(|input| normalized(input) == path)
    }

    /// The error for a `stdout` or `stderr` that names one of the job's inputs.
    pub fn log_is_an_input(&self, key: Key) -> Diagnostic {
        Diagnostic::error(format!(
            "`{}` is also an input of the job, which would find it empty",
            key.name()
        ))
        .at(self.draft.span(key))
        .hint("give the log another name")
    }

    /// Finds a member in which `delete_after` would delete a parent directory. With an empty
    /// value, for example, `work/{{sample}}` names all of `work`.
    fn deletion_of_a_parent(&self, transfer: &Transfer) -> Option<Diagnostic> {
        if !transfer.delete_after {
            return None;
        }
        let written = transfer.file.written();
        let mut varying_parts = Vec::new();
        for part in written.split('/') {
            if let Ok(part) = part.parse::<Template>()
                && !part.is_constant()
            {
                varying_parts.push(part);
            }
        }
        if varying_parts.is_empty() {
            return None;
        }
        let index = (1..=self.members()).find(|index| {
            varying_parts
                .iter()
                .any(|part| leads_up(&self.fill_for_member(part, *index)))
        })?;
        let message = format!(
            "in member {index} of the sweep, {written} is `{}`, \
             and `delete_after` would reach other jobs' files",
            self.fill_for_member(&transfer.file, index)
        );
        let error = Diagnostic::error(message)
            .at(transfer.span.clone())
            .hint("give every member a name for its own file or folder");
        Some(error)
    }

    /// An error for each file that two members of the sweep would both write.
    fn clashes_of_members(&self) -> Vec<Diagnostic> {
        let Some(sweep) = &self.sweep else {
            return Vec::new();
        };
        let members = sweep.members();
        if members <= 1 {
            return Vec::new();
        }
        let mut errors = Vec::new();
        for file in self.written_files() {
            if !sweep.tells_members_apart(&file.path)
                && let Some(index) = self.clashing_member(&file, members)
            {
                errors.push(file.clash(self, index, &format!("member {index} of the sweep")));
            }
        }
        errors
    }

    /// The index of a member that writes other content to the path of an earlier member's `file`.
    fn clashing_member(&self, file: &Written, members: u32) -> Option<u32> {
        match &file.source {
            Some(source) if source.is_constant() => return None,
            None if file.path.is_constant() => return Some(2),
            _ => {}
        }
        let passes = u64::from(members.div_ceil(NAMES_PER_PASS).min(MAX_PASSES));
        for pass in 0..passes {
            let mut contents = HashMap::new();
            for index in 1..=members {
                let Some((path, content)) = file.digests(self, index, index) else {
                    continue;
                };
                if path % passes != pass {
                    continue;
                }
                let first_content = *contents.entry(path).or_insert(content);
                if first_content != content {
                    return Some(index);
                }
            }
        }
        None
    }
}
