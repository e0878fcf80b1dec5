//! Jobs that a store on the far side of an ssh connection keeps for ours.

use std::path::PathBuf;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use serde::{Deserialize, Serialize};

use super::events::{Credentials, Far, Heard, Intent, Verdict, now};
use super::stored::Stored;
use super::submit::{prepared, token};
use super::track::grace;
use super::{Detail, State, Status, Store};
use crate::error::{Error, Result};
use crate::far::mirror::{Mirror, Sent, Wishes};
use crate::far::staging::{self, Laptop, Staged, Waiting};
use crate::far::{Call, Link, Load, Outcome, Submitted, Surveyed};
use crate::job::Job;
use crate::message::{Tell, say};
use crate::run::order::{self, Order, Setting};
use crate::system::files::{self, Keep};

#[derive(Serialize, Deserialize)]
struct Name {
    name: String,
}

pub(crate) struct ActiveJob {
    pub id: String,
    /// The folder that it was submitted from.
    pub directory: PathBuf,
    /// In seconds since 1970.
    pub submitted: u64,
}

/// The file that the job was read from, unless the job itself names it.
fn unneeded_file_of(job: &Job) -> Option<PathBuf> {
    let mut sources = job
        .model
        .draft
        .table
        .iter()
        .filter_map(|entry| entry.item.span.as_ref());
    let path = sources.find_map(|span| {
        files::absolute(&span.source.name)
            .ok()
            .filter(|path| path.is_file())
    })?;
    let text = serde_json::json!(job.model.draft.table).to_string();
    (!text.contains(&*path.file_name()?.to_string_lossy())).then_some(path)
}

impl Store {
    /// Tells this store from a user's others that send to the same cluster.
    pub(crate) fn name(&self) -> Result<String> {
        let path = self.jobs().join("name.json");
        if !path.exists() {
            files::make_private_folder(&self.home)?;
            files::make_private_folder(&self.jobs())?;
            files::save_first(&path, &Name { name: token() }, Keep::ForGood)?;
        }
        Ok(files::require::<Name>(&path)?
            .name
            .replace(|c: char| !c.is_ascii_alphanumeric(), ""))
    }

    pub(crate) fn link(&self, host: &str) -> Result<Link> {
        Ok(Link::new(host, self.name()?))
    }

    /// Stores the job's place first, so that a connection that breaks cannot lose it.
    fn send_afar(
        &self,
        name: &str,
        far: Far,
        send: impl Fn(&Stored) -> Outcome<Submitted>,
    ) -> Result<String> {
        let mut floor = 0;
        let (stored, outcome) = loop {
            let (id, folder) = self.new_job_above(floor)?;
            let intent = Intent {
                far: Some(far.clone()),
                ..Intent::new(name, SchedulerName::Local, folder.clone())
            };
            let stored = Stored::create(id, folder, intent)?;
            match send(&stored) {
                Outcome::Done(Submitted::IdInUse(last)) => floor = last,
                outcome => break (stored, outcome),
            }
            stored.discard();
        };
        let id = stored.id.clone();
        match outcome {
            Outcome::Done(_) => Ok(id),
            Outcome::Failed(error) => {
                stored.discard();
                Err(error)
            }
            Outcome::Unsure(error)
                if error
                    .messages()
                    .0
                    .iter()
                    .flat_map(|one| &one.notes)
                    .any(|note| note.contains(&id)) =>
            {
                Err(error)
            }
            Outcome::Unsure(error) => {
                let note = Diagnostic::advice(format!(
                    "the job may have been taken, and is stored as {id}"
                ));
                let note = note.hint(format!(
                    "`jobtile status {id}` finds out; do not submit again before that"
                ));
                Err(Error::new(
                    error.kind(),
                    [&error.messages().0[..], &[note]].concat(),
                ))
            }
        }
    }

    pub(super) fn submit_afar(&self, host: &str, job: &Job, tell: Tell<'_>) -> Result<String> {
        // The far side finds the same faults, but cannot point at the user's lines.
        let tell = crate::jobs::once(tell);
        match job.script_for_its_cluster() {
            Some(batch) => crate::batch::insist(batch, &tell)?,
            None => _ = prepared(job, false, &tell)?,
        }
        if let Some(error) = job.file_in_the_way(&files::absolute(".")?, None) {
            return Err(Error::refused(error));
        }
        let (mut sent, link) = (job.clone(), self.link(host)?);
        sent.cluster.ssh = None;
        let doom = self.leave_out_foreign_dependencies(host, &mut sent, &tell)?;
        let is_on_the_cluster = job.model.directory.as_ref().is_some_and(|path| {
            path.fill(|name| if name.starts_with('$') { "/" } else { "x" }.into())
                .starts_with('/')
        });
        let mirrored = if is_on_the_cluster {
            None
        } else {
            Some((files::absolute(".")?, job.cluster.shared_directory.clone()))
        };
        let far = Far {
            host: host.into(),
            mirrored,
            staged: Staged::of(job)?,
            members: match job.script_for_its_cluster() {
                Some(batch) => batch
                    .header
                    .array
                    .as_ref()
                    .and_then(|array| array.value.indices().max())
                    .map(|last| last as u32),
                None => job.model.sweep.as_ref().map(|sweep| sweep.members()),
            },
        };
        if let Some(reason) = doom {
            return self.send_afar(job.name(), far, |stored| {
                say(
                    &tell,
                    [Diagnostic::warning(format!(
                        "{} is cancelled: {reason}",
                        stored.id
                    ))],
                );
                let status = stored.status(Verdict::of(State::Cancelled, Some(reason.clone())));
                stored
                    .put(&Heard { status })
                    .map_or_else(Outcome::Failed, |()| Outcome::Done(Submitted::Taken))
            });
        }
        let wishes = Wishes {
            job_file: unneeded_file_of(job),
            follows: [&job.model.after[..], &job.model.after_any].concat(),
            ..Wishes::default()
        };
        let (mirror, laptop) = self.send_files(&far, wishes, &link, &tell)?;
        self.send_afar(job.name(), far, |stored| {
            let order = Box::new(Order::new(&sent, &sent.cluster, Setting::default()));
            let load = Load {
                down: job.cluster.down.clone(),
                busy: job.cluster.busy.clone(),
            };
            let (credentials, laptop) = (Credentials::of_job(&job.model.draft), laptop.clone());
            let directory = mirror.as_ref().map(|sent| sent.folder.clone());
            link.call(
                &Call::Submit {
                    id: stored.id.clone(),
                    order,
                    load,
                    directory,
                    laptop,
                    credentials,
                },
                &tell,
            )
        })
    }

    /// The far store knows only its own jobs, so any other must have ended. Returns why the job can never start.
    fn leave_out_foreign_dependencies(
        &self,
        host: &str,
        job: &mut Job,
        tell: Tell<'_>,
    ) -> Result<Option<String>> {
        let mut doom = None;
        for (ids, key) in [
            (job.model.after.clone(), Key::After),
            (job.model.after_any.clone(), Key::AfterAny),
        ] {
            let mut kept = Vec::new();
            for status in if ids.is_empty() {
                Vec::new()
            } else {
                self.status(&ids, tell)?.0
            } {
                if status.state.has_ended() {
                    let has_failed = key == Key::After && status.state != State::Succeeded;
                    doom = doom.or(has_failed
                        .then(|| format!("{}, which it comes after, did not succeed", status.id)));
                } else if self
                    .job(&status.id)?
                    .intent
                    .far
                    .is_some_and(|far| far.host == host)
                {
                    kept.push(status.id);
                } else {
                    let error = Diagnostic::error(format!(
                        "{} is not on {host}, so the job cannot wait for it",
                        status.id
                    ));
                    return Err(Error::refused(
                        error
                            .at(job.model.draft.span(key))
                            .hint("wait for it with `jobtile wait` first"),
                    ));
                }
            }
            job.model.draft.table.remove(key.name());
            if !kept.is_empty() {
                job.model.draft.table.set(key.name(), kept);
            }
        }
        Ok(doom)
    }

    fn send_files(
        &self,
        far: &Far,
        mut wishes: Wishes,
        link: &Link,
        tell: Tell<'_>,
    ) -> Result<(Option<Sent>, Option<Laptop>)> {
        if let Some(staged) = &far.staged {
            (wishes.left_out, wishes.included) = (staged.sources.clone(), staged.in_place.clone());
        }
        let mirrored = far.mirrored.as_ref().filter(|(folder, _)| folder.is_dir());
        let mirror = mirrored
            .map(|(folder, shared)| Mirror::send(folder, shared.clone(), wishes, self, link, tell))
            .transpose()?;
        Ok((
            mirror,
            far.staged
                .as_ref()
                .map(|staged| staged.send(link, tell))
                .transpose()?,
        ))
    }

    /// A job that has ended there is not over until its results are here. Until then its state is not kept.
    fn bring_back(
        &self,
        job: &Stored,
        status: Status,
        failures: &mut Vec<Diagnostic>,
        tell: Tell<'_>,
    ) -> Status {
        let is_due =
            status.state.has_ended() && !job.heard().is_some_and(|heard| heard.state.has_ended());
        let far = job.intent.far.as_ref().filter(|_| is_due);
        let Some((host, staged)) = far.and_then(|far| Some((&far.host, far.staged.as_ref()?)))
        else {
            return job.hear(status);
        };
        let id = job.id.split('.').next().unwrap_or_default();
        match self
            .link(host)
            .and_then(|link| staged.fetch(id, &job.intent.work, &link, tell))
        {
            Ok(None) => job.hear(status),
            Ok(Some(cause)) => {
                let reason = Some(format!(
                    "{cause}; it is kept on {host}, and `jobtile status {id}` tries again"
                ));
                let state = if status.state == State::Succeeded {
                    State::Failed
                } else {
                    status.state
                };
                Status {
                    state,
                    reason,
                    stale: true,
                    exit_code: status.exit_code.filter(|code| *code != 0),
                    ..status
                }
            }
            Err(error) => {
                failures.extend(error.messages().0.clone());
                Status {
                    stale: true,
                    ..job.status(Verdict::of(
                        State::Running,
                        Some("its results have not all come".into()),
                    ))
                }
            }
        }
    }

    /// What the user has mended here since goes along.
    pub(super) fn resubmit_afar(&self, old: &Stored, far: &Far, tell: Tell<'_>) -> Result<String> {
        let link = self.link(&far.host)?;
        // Its results must have come before the next attempt's can take their place.
        self.status(std::slice::from_ref(&old.id), tell)?;
        let mut far = far.clone();
        if let Some(staged) = &mut far.staged {
            staged.unfinished.load_from(old.folder());
        }
        let wishes = Wishes {
            follows: vec![old.id.clone()],
            ..Wishes::default()
        };
        let (mirror, laptop) = self.send_files(&far, wishes, &link, tell)?;
        self.send_afar(&old.intent.name, far, |new| {
            let (directory, laptop) = (
                mirror.as_ref().map(|sent| sent.folder.clone()),
                laptop.clone(),
            );
            link.call(
                &Call::Resubmit {
                    id: new.id.clone(),
                    old: old.id.clone(),
                    directory,
                    laptop,
                },
                tell,
            )
        })
    }

    /// The folder that a job was submitted from, and whether the job may still use it.
    pub(crate) fn directory_of(&self, id: &str) -> Option<(PathBuf, bool)> {
        let job = self.job(id).ok()?;
        let order: Order = files::load(&job.root().join(order::FILE)).ok()??;
        Some((order.setting.directory, job.ended().is_none()))
    }

    /// A job whose scheduler does not answer counts as active.
    pub(crate) fn active_jobs(&self) -> Vec<ActiveJob> {
        let open = self
            .survey_all(&|_| {})
            .0
            .into_iter()
            .filter(|status| !status.state.has_ended());
        let active = |id: String| {
            let (directory, submitted) = (
                self.directory_of(&id)?.0,
                self.job(&id).ok()?.intent.created,
            );
            Some(ActiveJob {
                id,
                directory,
                submitted,
            })
        };
        open.filter_map(|status| active(status.id)).collect()
    }

    /// What waits here for the store on the other side.
    pub(crate) fn parcels(&self, id: &str) -> Result<Vec<Waiting>> {
        let job = self.job(id)?;
        staging::waiting(
            job.members()
                .into_iter()
                .chain([job])
                .map(|one| (one.id, one.intent.work)),
        )
    }

    /// One call for all these jobs, which are on one host.
    pub(super) fn ask_afar(
        &self,
        host: &str,
        jobs: &[&Stored],
        detail: Detail,
        tell: Tell<'_>,
    ) -> (Vec<Status>, Vec<Diagnostic>) {
        let ids =
            |jobs: &mut dyn Iterator<Item = &&Stored>| jobs.map(|job| job.id.clone()).collect();
        let is_overdue = |job: &&&Stored| {
            job.heard().is_none() && !job.id.contains('.') && now() >= job.intent.created + grace()
        };
        let call = Call::Status {
            ids: ids(&mut jobs.iter()),
            detail,
            overdue: ids(&mut jobs.iter().filter(is_overdue)),
        };
        let unheard = |job: &Stored| {
            job.status(Verdict::of(
                State::Submitting,
                Some(format!("{host} does not have it yet")),
            ))
        };
        match self
            .link(host)
            .and_then(|link| link.call(&call, &|_| {}).result())
        {
            Ok(Surveyed {
                statuses,
                mut failures,
            }) => {
                let each =
                    jobs.iter()
                        .zip(statuses)
                        .map(|(job, status)| match (status, job.heard()) {
                            (Some(status), _) => self.bring_back(job, status, &mut failures, tell),
                            (None, Some(earlier)) if earlier.state.has_ended() => earlier,
                            (None, Some(_)) => job.status(Verdict::of(
                                State::Lost,
                                Some(format!("its folder on {host} is gone")),
                            )),
                            (None, None) => unheard(job),
                        });
                (each.collect(), failures)
            }
            Err(error) => {
                let last = jobs.iter().map(|job| {
                    job.heard().unwrap_or_else(|| Status {
                        reason: None,
                        ..unheard(job)
                    })
                });
                (
                    last.map(|status| Status {
                        stale: !status.state.has_ended(),
                        ..status
                    })
                    .collect(),
                    error.messages().0.clone(),
                )
            }
        }
    }
}

impl Stored {
    /// What the far side last said of the job. Of a sweep's members nothing is kept.
    pub(super) fn heard(&self) -> Option<Status> {
        self.get::<Heard>()
            .map(|heard| heard.status)
            .filter(|status| status.id == self.id)
    }

    fn hear(&self, status: Status) -> Status {
        let status = Status {
            name: self.intent.name.clone(),
            ..status
        };
        let kept = Status {
            members: Vec::new(),
            ..status.clone()
        };
        if !self.id.contains('.') && !status.stale && self.heard().as_ref() != Some(&kept) {
            let _ = self.put(&Heard { status: kept });
        }
        status
    }
}
