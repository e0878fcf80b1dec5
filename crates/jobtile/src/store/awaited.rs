//! The jobs that a new one comes after.

use super::events::Dependency;
use super::identity::Here;
use super::{State, Store};
use crate::error::{Error, Result};
use crate::job::Job;
use crate::message::Tell;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;

/// The jobs that one comes after.
#[derive(Default)]
pub struct Awaited {
    pub dependencies: Vec<Dependency>,
    pub native_ids: Vec<String>,
    /// Why the job can never start.
    pub doom: Option<String>,
}

impl Store {
    pub(super) fn awaited(&self, job: &Job, tell: Tell<'_>) -> Result<Awaited> {
        let mut awaited = Awaited::default();
        for (ids, key) in [
            (&job.model.after, Key::After),
            (&job.model.after_any, Key::AfterAny),
        ]
        .into_iter()
        .filter(|(ids, _)| !ids.is_empty())
        {
            let located = |error: Error| {
                Error::new(
                    error.kind(),
                    error
                        .messages()
                        .0
                        .iter()
                        .map(|one| one.clone().at(job.model.draft.span(key)))
                        .collect(),
                )
            };
            for status in self.status(ids, tell).map_err(located)?.iter() {
                let (other, must_succeed) = (self.job(&status.id)?, key == Key::After);
                if status.state.has_ended() {
                    let has_failed = must_succeed && status.state != State::Succeeded;
                    awaited.doom = awaited.doom.or(has_failed
                        .then(|| format!("{}, which it comes after, did not succeed", status.id)));
                    continue;
                }
                Here::default().require(&other).map_err(located)?;
                let native_ids: Option<Vec<String>> = other
                    .parts()
                    .iter()
                    .map(|(part, _)| part.native_id())
                    .collect();
                let native_id =
                    native_ids.filter(|_| Some(other.intent.scheduler) == job.cluster.scheduler);
                if must_succeed && other.intent.own_script.is_some() {
                    let error = Diagnostic::error(format!(
                        "{} was sent as it stands, so it leaves no proof of its success",
                        status.id
                    ));
                    return Err(located(Error::refused(error.hint(
                        "wait for it with `jobtile wait` first, or use `after_any`",
                    ))));
                }
                let error = Diagnostic::error(format!(
                    "{} is not known to this job's scheduler, so the job cannot wait for it",
                    status.id
                ));
                awaited.native_ids.extend(native_id.ok_or_else(|| {
                    located(Error::refused(
                        error.hint("wait for it with `jobtile wait` first"),
                    ))
                })?);
                awaited.dependencies.push(Dependency {
                    id: status.id.clone(),
                    root: other.root().into(),
                    work: other.intent.work,
                    must_succeed,
                });
            }
        }
        Ok(awaited)
    }
}
