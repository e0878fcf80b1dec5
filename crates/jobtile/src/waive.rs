//! Refused requirements: a job does not run with one, unless it is waived by name.

use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::{self as model, Geometry, Key, Requirement, Status};
use jobtile_core::place::{self, Outcome, Site};
use jobtile_formats::command::World;
use jobtile_formats::scheduler;

use crate::error::{Error, ErrorKind, Result};
use crate::job::Job;
use crate::message::{Tell, say};
use crate::system::world::System;

impl Job {
    /// `names` are keys, or elements of the job's document.
    pub(crate) fn waive(&mut self, names: &[String]) {
        let is_named = |name: &str| names.iter().any(|own| own.eq_ignore_ascii_case(name));
        let draft = &mut self.model.draft;
        let keys = draft
            .origins
            .iter()
            .filter(|origin| is_named(&origin.element) && !origin.key.is_empty());
        self.waived = names
            .iter()
            .cloned()
            .chain(keys.map(|origin| origin.key.clone()))
            .collect();
        let waived: Vec<Requirement> = draft
            .impossible
            .extract_if(.., |one| is_named(&one.key))
            .collect();
        draft.remarks.extend(waived);
        if !self.cluster.nodes().is_empty() {
            self.model = self.placeable(self.model.clone(), Site::idle(&self.cluster));
        }
    }

    /// The job without those waived keys that keep it from being placed.
    pub(crate) fn placeable(&self, mut job: model::Job, site: Site<'_>) -> model::Job {
        while job
            .draft
            .keys()
            .iter()
            .any(|path| path.key.is_geometry() && self.waives(&path.to_string()))
            && matches!(
                place::place(&job.geometry, &site.offer(&job.geometry)),
                Outcome::Impossible
            )
        {
            let conflict = place::conflict(&job.draft, site);
            let candidates = conflict.into_iter().chain(
                job.draft
                    .keys()
                    .into_iter()
                    .filter(|path| path.key.is_geometry()),
            );
            let Some(path) = candidates
                .into_iter()
                .find(|path| self.waives(&path.to_string()))
            else {
                break;
            };
            let span = job.draft.span(path.clone());
            job.draft.remarks.push(Requirement::new(
                path.to_string(),
                Status::Refused,
                "the job cannot be placed with it",
                span,
            ));
            job.draft.put(&path, None);
            job.geometry = Geometry::read(&job.draft.table, &mut Diagnostics::default());
        }
        job
    }

    /// `limits` waives `limits.pipe_size` too.
    pub(crate) fn waives(&self, key: &str) -> bool {
        let outer = key
            .split('.')
            .next()
            .filter(|outer| *outer != Key::Component.name())
            .unwrap_or(key);
        self.waived
            .iter()
            .any(|name| name.eq_ignore_ascii_case(key) || name.eq_ignore_ascii_case(outer))
    }

    pub(crate) fn is_waived(&self, requirement: &Requirement) -> bool {
        self.waives(&requirement.key)
            || requirement
                .sets
                .as_ref()
                .is_some_and(|key| self.waives(key))
    }

    /// The `user` and the `group` that the job names, if they are not this process's, each with the cause.
    pub(crate) fn foreign_identities(&self) -> Vec<(Key, String)> {
        let named = [
            (Key::User, &self.model.user, "-u"),
            (Key::Group, &self.model.group, "-g"),
        ];
        let each = named.into_iter().filter_map(|(key, wanted, option)| {
            // A static binary has no name service.
            let own = |words: &[&str]| {
                System
                    .ask(words)
                    .map(|reply| reply.stdout.trim().to_owned())
                    .unwrap_or_default()
            };
            let (wanted, name) = (wanted.as_ref()?.trim(), own(&["id", option, "-n"]));
            let cause = format!(
                "the job would run as the {} {name}, not {wanted}; jobtile changes no identity",
                key.name()
            );
            (wanted != name && wanted != own(&["id", option])).then_some((key, cause))
        });
        each.collect()
    }

    /// The rows of the job's keys, with what only this machine knows and with the document's elements.
    pub(crate) fn requirements(&self, mut rows: Vec<Requirement>) -> Vec<Requirement> {
        for (key, cause) in if self.cluster.ssh.is_none() {
            self.foreign_identities()
        } else {
            Vec::new()
        } {
            rows.iter_mut()
                .filter(|row| row.key == key.name())
                .for_each(|row| (row.status, row.note) = (Status::Refused, cause.clone()));
        }
        scheduler::with_elements(&self.model.draft, rows)
    }

    /// Fails if a requirement is refused and not waived; warns of those that will be ignored.
    pub(crate) fn insist(&self, requirements: &[Requirement], tell: Tell<'_>) -> Result<()> {
        let with = |status| {
            requirements
                .iter()
                .filter(move |one| one.status == status && !one.is_detail && !self.is_waived(one))
        };
        let errors: Vec<Diagnostic> = with(Status::Refused)
            .map(|one| {
                let error = Diagnostic::error(format!("`{}` is refused: {}", one.key, one.note))
                    .at(one.span.clone());
                error.hint(format!("to run without it, add --waive {}", one.key))
            })
            .collect();
        if !errors.is_empty() {
            return Err(Error::new(ErrorKind::Refused, errors));
        }
        say(
            tell,
            with(Status::Unknown).map(|one| {
                Diagnostic::warning(format!("`{}` is ignored: {}", one.key, one.note))
                    .at(one.span.clone())
            }),
        );
        Ok(())
    }

    pub(crate) fn require_runnable(&self) -> Result<()> {
        let kind = if self.model.missing_application.is_some() {
            ErrorKind::Refused
        } else {
            ErrorKind::BadInput
        };
        self.model
            .require_program()
            .map_err(|error| Error::new(kind, vec![error]))
    }

    pub(crate) fn refuse_clobbers(&self) -> Result<()> {
        Some(self.model.clobbers())
            .filter(|errors| !errors.is_empty())
            .map_or(Ok(()), |errors| Err(Error::new(ErrorKind::Refused, errors)))
    }
}
