//! The jobs that a new one comes after.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::records::events::{Dependency, State};
use jobtile_schedulers::backends;

use super::identity::LocalCluster;
use crate::api::job::Job;
use crate::store::{Store, failed_dependency};

/// What `after` and `after_any` come to at the time of a submission.
#[derive(Default)]
pub struct Dependencies {
    /// The jobs that have not ended.
    pub active: Vec<Dependency>,
    /// The scheduler's ids of those jobs, with one for each array of a sweep.
    pub native_ids: Vec<String>,
    /// Why the job can never start.
    pub failure: Option<String>,
}

impl Dependencies {
    /// Looks up the jobs that `job` names. It is an error if it cannot wait for one of them.
    pub fn of(store: &Store, job: &Job, tell: Tell<'_>) -> Result<Self> {
        let model = job.model();
        let mut dependencies = Self::default();
        for (key, ids) in [
            (Key::After, &model.after),
            (Key::AfterAny, &model.after_any),
        ] {
            if ids.is_empty() {
                continue;
            }
            let added = dependencies.add(store, job, ids, key == Key::After, tell);
            added.map_err(|error| error.at(model.draft.span(key)))?;
        }
        Ok(dependencies)
    }

    fn add(
        &mut self,
        store: &Store,
        job: &Job,
        ids: &[String],
        must_succeed: bool,
        tell: Tell<'_>,
    ) -> Result<()> {
        for status in store.status(ids, tell)?.iter() {
            let id = &status.id;
            let other = store.directory.job(id)?;
            if status.state.has_ended() {
                if must_succeed && status.state != State::Succeeded {
                    self.failure.get_or_insert(failed_dependency(id));
                }
                continue;
            }
            LocalCluster::default().require(&other)?;
            if must_succeed && other.record.user_script.is_some() {
                let error = Diagnostic::error(format!(
                    "{id} was sent as it stands, so it leaves no proof of its success"
                ));
                return Err(Error::refused(
                    error.hint("wait for it with `jobtile wait` first, or use `after_any`"),
                ));
            }
            let native_ids: Option<Vec<String>> = other
                .parts()
                .iter()
                .map(|part| part.job.native_id())
                .collect();
            match native_ids {
                Some(native_ids) if Some(other.record.scheduler) == job.cluster().scheduler => {
                    self.native_ids.extend(native_ids)
                }
                _ => {
                    let error = Diagnostic::error(format!(
                        "{id} is not known to this job's scheduler, so the job cannot wait for it"
                    ));
                    return Err(Error::refused(
                        error.hint("wait for it with `jobtile wait` first"),
                    ));
                }
            }
            if other.task.is_some()
                && let Some(scheduler) = backends::named(other.record.scheduler)
                && !scheduler.capabilities().controls_single_tasks
            {
                let title = scheduler.name().title();
                let note = format!(
                    "{title} cannot wait for one member, so the job is kept back until those sent with {id} have ended too"
                );
                emit(tell, [Diagnostic::advice(note)]);
            }
            self.active.push(Dependency {
                id: id.clone(),
                root: other.root().into(),
                work: other.record.work,
                must_succeed,
            });
        }
        Ok(())
    }
}
