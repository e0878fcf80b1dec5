//! Refused requirements: a job does not run with one, unless it is waived by name.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, KeyPath, Requirement, Support};
use jobtile_core::place::{self, Outcome, Site};
use jobtile_schedulers::command::World;
use jobtile_schedulers::support::with_elements;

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
            place::place(&job.geometry, &site.eligible_nodes(&job.geometry)),
            Outcome::Impossible
        ) {
            return None;
        }
        let in_conflict = place::conflict(&job.draft, site)
            .into_iter()
            .find(is_waived);
        Some(in_conflict.unwrap_or(first_waived))
    }

    /// Whether the user has waived this key. Waiving a table such as `limits` waives `limits.pipe_size` too.
    pub fn waives(&self, key: &str) -> bool {
        let table = match key.split_once('.') {
            Some((table, _)) if table != Key::Component.name() => table,
            _ => key,
        };
        self.waived
            .iter()
            .any(|name| name.eq_ignore_ascii_case(key) || name.eq_ignore_ascii_case(table))
    }

    /// Whether the user has waived the requirement, by its own name or by that of the key that it sets.
    pub fn is_waived(&self, requirement: &Requirement) -> bool {
        self.waives(&requirement.key)
            || requirement
                .sets
                .as_ref()
                .is_some_and(|key| self.waives(key))
    }

    /// The `user` and the `group` that the job names, if they are not this process's, each with the cause.
    pub fn foreign_identities(&self) -> Vec<(Key, String)> {
        let mut foreign = Vec::new();
        if let Some(user) = &self.model.user {
            foreign.extend(identity_mismatch(Key::User, user.trim(), "-u"));
        }
        if let Some(group) = &self.model.group {
            foreign.extend(identity_mismatch(Key::Group, group.trim(), "-g"));
        }
        foreign
    }

    /// The rows of the job's keys, with what only this machine knows and with the document's elements.
    pub fn requirements(&self, mut rows: Vec<Requirement>) -> Vec<Requirement> {
        // Through ssh, the job runs under the remote side's identity.
        if self.cluster.ssh.is_none() {
            for (key, cause) in self.foreign_identities() {
                for row in rows.iter_mut().filter(|row| row.key == key.name()) {
                    row.status = Support::Refused;
                    row.note = cause.clone();
                }
            }
        }
        with_elements(&self.model.draft, rows)
    }

    /// Fails if a requirement is refused and not waived; warns of those that will be ignored.
    pub fn require_no_errors(&self, requirements: &[Requirement], tell: Tell<'_>) -> Result<()> {
        let mut errors = Vec::new();
        let mut warnings = Vec::new();
        for requirement in requirements {
            if requirement.is_detail || self.is_waived(requirement) {
                continue;
            }
            let Requirement {
                key, note, span, ..
            } = requirement;
            if requirement.status == Support::Refused {
                let error = Diagnostic::error(format!("`{key}` is refused: {note}"))
                    .at(span.clone())
                    .hint(format!("to run without it, add --waive {key}"));
                errors.push(error);
            } else if requirement.status == Support::Unknown {
                let warning = Diagnostic::warning(format!("`{key}` is ignored: {note}"));
                warnings.push(warning.at(span.clone()));
            }
        }
        if !errors.is_empty() {
            return Err(Error::new(ErrorKind::Refused, errors));
        }
        emit(tell, warnings);
        Ok(())
    }

    /// Fails if the job has no program to run.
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

    /// Fails if running the job would destroy one of its files.
    pub fn refuse_clobbers(&self) -> Result<()> {
        let errors = self.model.clobbers();
        if !errors.is_empty() {
            return Err(Error::new(ErrorKind::Refused, errors));
        }
        Ok(())
    }
}

/// Compares the user or the group that a job names with this process's, by name and then by number. `option` selects
/// which of the two `id` prints.
fn identity_mismatch(key: Key, wanted: &str, option: &str) -> Option<(Key, String)> {
    let name = ask_id(&["id", option, "-n"]);
    if wanted == name || wanted == ask_id(&["id", option]) {
        return None;
    }
    let cause = format!(
        "the job would run as the {} {name}, not {wanted}; jobtile changes no identity",
        key.name()
    );
    Some((key, cause))
}

/// A static binary has no name service, so it asks the `id` command.
fn ask_id(words: &[&str]) -> String {
    match System.ask(words) {
        Ok(reply) => reply.stdout.trim().to_owned(),
        Err(_) => String::new(),
    }
}
