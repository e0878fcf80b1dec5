//! Finds files that a job would destroy: its own inputs, and those of other members of its sweep.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Component::CurDir;
use std::path::{Path, PathBuf};

use super::{IfExists, Job, Key, Piece, Template, Transfer};
use crate::diagnostic::{Diagnostic, Span};
use crate::location;

/// Where names must be compared one by one, that is done in passes, so that memory does not grow with the sweep.
const NAMES_A_PASS: u32 = 8192;
const MOST_PASSES: u32 = 16;

/// A file that a job writes.
pub struct Written {
    pub path: Template,
    /// Jobs may write the same file if they all copy it from one source, and leave it there.
    source: Option<Template>,
    what: String,
    span: Option<Span>,
}

fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Written {
    /// Digests of the path and of what is written there. Nothing if the path is each job's own.
    pub fn digests(&self, job: &Job, index: u32, unique: u32) -> Option<(u64, u64)> {
        let content = self
            .source
            .as_ref()
            .map_or(unique.into(), |source| digest(job.foreseen(source, index)));
        let path = job.foreseen(&self.path, index);
        let parts: Vec<&str> = path
            .split('/')
            .filter(|part| !["", "."].contains(part))
            .collect();
        self.path
            .placeholders()
            .all(|name| name != "job_id")
            .then(|| (digest((path.starts_with('/'), parts)), content))
    }

    pub fn clash(&self, job: &Job, index: u32, which: &str) -> Diagnostic {
        let path = location::shown(&job.foreseen(&self.path, index));
        let error = Diagnostic::error(format!(
            "{which} would write over another's {}, {path}",
            self.what
        ));
        let error = error
            .at(self.span.clone())
            .hint("put {{index}} or {{job_id}} in the name");
        let is_own = self.what != "`stage_out` target" && job.directory.is_none();
        if is_own {
            error.hint("or give each a folder of its own: --set 'directory=run-{{job_id}}'")
        } else {
            error
        }
    }
}

impl Job {
    /// A template in the member `index`, with the placeholders that only a run can fill left in.
    pub fn foreseen(&self, template: &Template, index: u32) -> String {
        template.fill(|name| {
            self.member_value(index, name)
                .unwrap_or_else(|| format!("{{{{{name}}}}}"))
        })
    }

    pub fn written_files(&self) -> Vec<Written> {
        let own = |path: &Template| match &self.directory {
            Some(folder) if !path.shown().starts_with('/') && !path.shown().starts_with("{{$") => {
                Template([&folder.0[..], &[Piece::Text("/".into())], &path.0].concat())
            }
            _ => path.clone(),
        };
        let logs = [
            (Key::Stdout, &self.stdout),
            (Key::Stderr, &self.stderr),
            (Key::Record, &self.record),
        ]
        .into_iter()
        .filter_map(|(key, log)| {
            let log = log
                .as_ref()
                .filter(|_| key != Key::Stderr || self.stderr != self.stdout)?;
            Some(Written {
                path: own(log),
                source: None,
                what: format!("`{}`", key.name()),
                span: self.draft.span(key),
            })
        });
        let mut all: Vec<Written> = logs.collect();
        for one in self.transfers() {
            let written = |path, source, what: &str| Written {
                path,
                source,
                what: what.into(),
                span: one.span.clone(),
            };
            let is_appended = one.if_exists == IfExists::Append;
            if one.key == Key::StageIn {
                let origin = one
                    .far
                    .iter()
                    .chain(one.replace.iter().map(|(_, new)| new))
                    .flat_map(|part| part.0.clone());
                let source =
                    (!one.delete_after && !is_appended).then(|| Template(origin.collect()));
                all.push(written(own(&one.file), source, "`stage_in` file"));
                continue;
            }
            let is_message = |far: &Template| {
                location::scheme(&far.shown()).is_some_and(|name| name.starts_with("mail"))
            };
            // Appends take turns.
            let far = one
                .far
                .clone()
                .filter(|far| !is_appended && !is_message(far));
            all.extend(far.map(|far| written(far, None, "`stage_out` target")));
            if !all
                .iter()
                .any(|known| known.path == own(&one.file) && known.source.is_none())
            {
                all.push(written(own(&one.file), None, "`stage_out` file"));
            }
        }
        all.retain(|one| !one.path.shown().starts_with("/dev/"));
        all
    }

    /// An error for each file that the job would destroy.
    pub fn clobbers(&self) -> Vec<Diagnostic> {
        let mut errors = self.clashes_of_members();
        errors.extend(
            self.transfers()
                .find_map(|one| self.deletion_of_a_parent(one)),
        );
        let parts = |path: &Template| {
            Path::new(&path.written())
                .components()
                .filter(|part| *part != CurDir)
                .collect::<PathBuf>()
        };
        for (key, log) in [(Key::Stdout, &self.stdout), (Key::Stderr, &self.stderr)] {
            let Some(log) = log.as_ref().filter(|log| !log.shown().starts_with("/dev/")) else {
                continue;
            };
            let mut inputs = self
                .stdin
                .iter()
                .chain(self.stage_in.iter().map(|one| &one.file));
            if inputs.any(|input| parts(input) == parts(log)) {
                errors.push(self.log_is_an_input(key));
            }
        }
        errors
    }

    pub fn log_is_an_input(&self, key: Key) -> Diagnostic {
        Diagnostic::error(format!(
            "`{}` is also an input of the job, which would find it empty",
            key.name()
        ))
        .at(self.draft.span(key))
        .hint("give the log another name")
    }

    /// With an empty value, `work/{{sample}}` names all of `work`.
    fn deletion_of_a_parent(&self, one: &Transfer) -> Option<Diagnostic> {
        let written = one.file.written();
        let parts: Vec<Template> = written
            .split('/')
            .filter_map(|part| part.parse().ok())
            .collect();
        let swept: Vec<&Template> = parts
            .iter()
            .filter(|part| part.placeholders().next().is_some())
            .collect();
        if !one.delete_after || swept.is_empty() {
            return None;
        }
        let leads_up = |name: String| {
            name.trim_matches(['/', '.', ' ']).is_empty()
                || name.split('/').any(|part| part == "..")
        };
        let index = (1..=self.members()).find(|index| {
            swept
                .iter()
                .any(|part| leads_up(self.foreseen(part, *index)))
        })?;
        let cause = format!(
            "in member {index} of the sweep, {written} is `{}`, and `delete_after` would reach other jobs' files",
            self.foreseen(&one.file, index)
        );
        Some(
            Diagnostic::error(cause)
                .at(one.span.clone())
                .hint("give every member a name for its own file or folder"),
        )
    }

    fn clashes_of_members(&self) -> Vec<Diagnostic> {
        let Some(sweep) = self.sweep.as_ref().filter(|sweep| sweep.members() > 1) else {
            return Vec::new();
        };
        let (members, files) = (sweep.members(), self.written_files());
        let passes = members.div_ceil(NAMES_A_PASS).min(MOST_PASSES);
        let clash_in = |file: &Written, pass: u32| {
            let mut seen = HashMap::new();
            (1..=members).find(|index| {
                let own = file
                    .digests(self, *index, *index)
                    .filter(|(path, _)| path % u64::from(passes) == pass.into());
                own.is_some_and(|(path, content)| *seen.entry(path).or_insert(content) != content)
            })
        };
        let clashes = files
            .iter()
            .filter(|file| !sweep.tells_members_apart(&file.path))
            .filter_map(|file| {
                let is_constant = |part: &Template| part.placeholders().next().is_none();
                let index = match &file.source {
                    Some(source) if is_constant(source) => None,
                    None if is_constant(&file.path) => Some(2),
                    _ => (0..passes).find_map(|pass| clash_in(file, pass)),
                };
                Some(file.clash(self, index?, &format!("member {} of the sweep", index?)))
            });
        clashes.collect()
    }
}
