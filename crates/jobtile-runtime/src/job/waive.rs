//! Refused requirements: a job does not run with one, unless it is waived by name.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, KeyPath, Requirement, Support};
use jobtile_core::place::{self, Outcome, Site};
use jobtile_schedulers::command::World;

use super::ResolvedJob;
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Tell, emit};
use crate::os::world::System;

impl ResolvedJob {
    /// Lets the job run without the requirements that `names` name. Those are keys, or elements of the job's document.
    pub(super) fn waive(mut self, names: &[String]) -> Result<Self> {
        if names.is_empty() {
            return Ok(self);
        }
        let is_named = |name: &str| names.iter().any(|named| named.eq_ignore_ascii_case(name));
        self.waived = names.to_vec();
        for origin in &self.model.draft.origins {
            if is_named(&origin.element) && !origin.key.is_empty() {
                self.waived.push(origin.key.clone());
            }
        }
        let job = self.with(|draft| {
            let waived = draft
                .impossible
                .extract_if(.., |requirement| is_named(&requirement.key));
            draft.remarks.extend(waived);
        })?;
        if job.cluster.nodes().is_empty() {
            return Ok(job);
        }
        job.clone().placeable(Site::idle(&job.cluster))
    }

    /// The job without those waived keys that keep it from being placed.
    pub fn placeable(mut self, site: Site<'_>) -> Result<Self> {
        while let Some(path) = self.waived_obstacle(site) {
            self = self.with(|draft| {
                let span = draft.span(path.clone());
                let note = "the job cannot be placed with it";
                draft.remarks.push(Requirement::new(
                    path.to_string(),
                    Support::Refused,
                    note,
                    span,
                ));
                draft.put(&path, None);
            })?;
        }
        Ok(self)
    }

    /// The waived key that is to go next, if the job cannot be placed. One that is part of the conflict goes first.
    fn waived_obstacle(&self, site: Site<'_>) -> Option<KeyPath> {
        let job = &self.model;
        let is_waived = |path: &KeyPath| self.waives(&path.to_string());
        let first_waived = job
            .draft
            .keys()
            .into_iter()
            .find(|path| path.key.is_geometry() && is_waived(path))?;
        if !matches!(
            place::place(&job.geometry, &site.offer(&job.geometry)),
            Outcome::Impossible
        ) {
            return None;
        }
        let in_conflict = place::conflict(&job.draft, site)
            .into_iter()
            .find(is_waived);
        Some(in_conflict.unwrap_or(first_waived))
    }

    /// `limits` waives `limits.pipe_size` too.
    pub fn waives(&self, key: &str) -> bool {
        let outer = key
            .split('.')
            .next()
            .filter(|outer| *outer != Key::Component.name())
            .unwrap_or(key);
        self.waived
            .iter()
            .any(|name| name.eq_ignore_ascii_case(key) || name.eq_ignore_ascii_case(outer))
    }

    pub fn is_waived(&self, requirement: &Requirement) -> bool {
        self.waives(&requirement.key)
            || requirement
                .sets
                .as_ref()
                .is_some_and(|key| self.waives(key))
    }

    /// The `user` and the `group` that the job names, if they are not this process's, each with the cause.
    pub fn foreign_identities(&self) -> Vec<(Key, String)> {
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
    pub fn requirements(&self, mut rows: Vec<Requirement>) -> Vec<Requirement> {
        for (key, cause) in if self.cluster.ssh.is_none() {
            self.foreign_identities()
        } else {
            Vec::new()
        } {
            rows.iter_mut()
                .filter(|row| row.key == key.name())
                .for_each(|row| (row.status, row.note) = (Support::Refused, cause.clone()));
        }
        jobtile_schedulers::support::with_elements(&self.model.draft, rows)
    }

    /// Fails if a requirement is refused and not waived; warns of those that will be ignored.
    pub fn insist(&self, requirements: &[Requirement], tell: Tell<'_>) -> Result<()> {
        let with = |status| {
            requirements
                .iter()
                .filter(move |one| one.status == status && !one.is_detail && !self.is_waived(one))
        };
        let errors: Vec<Diagnostic> = with(Support::Refused)
            .map(|one| {
                let error = Diagnostic::error(format!("`{}` is refused: {}", one.key, one.note))
                    .at(one.span.clone());
                error.hint(format!("to run without it, add --waive {}", one.key))
            })
            .collect();
        if !errors.is_empty() {
            return Err(Error::new(ErrorKind::Refused, errors));
        }
        emit(
            tell,
            with(Support::Unknown).map(|one| {
                Diagnostic::warning(format!("`{}` is ignored: {}", one.key, one.note))
                    .at(one.span.clone())
            }),
        );
        Ok(())
    }

    pub fn require_runnable(&self) -> Result<()> {
        let kind = if self.model.missing_application.is_some() {
            ErrorKind::Refused
        } else {
            ErrorKind::BadInput
        };
        self.model
            .require_program()
            .map_err(|error| Error::new(kind, vec![error]))
    }

    pub fn refuse_clobbers(&self) -> Result<()> {
        Some(self.model.clobbers())
            .filter(|errors| !errors.is_empty())
            .map_or(Ok(()), |errors| Err(Error::new(ErrorKind::Refused, errors)))
    }
}
