//! The side of the store that hands jobs to a login node through ssh. It keeps only where each is, and its last state.

use std::io::Write;
use std::path::PathBuf;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Cause, Diagnostic};
use jobtile_core::job::{Key, Sweep};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::records::client_files::ClientFiles;
use jobtile_runtime::records::credentials::Credentials;
use jobtile_runtime::records::events::{FinalState, State, grace, now};
use jobtile_runtime::records::manifest::RunContext;
use jobtile_schedulers::submission::Control;
use serde::de::DeserializeOwned;

use super::records::{CachedRemoteStatus, RemoteJob, SubmitRecord};
use super::stored::StoredJob;
use super::{JobStore, Store, failed_dependency, note_ended};
use crate::api::batch_script;
use crate::api::id::JobId;
use crate::api::job::Job;
use crate::api::job::jobs::without_repeats;
use crate::api::plan::Plan;
use crate::api::poll::{Detail, Poll, PollFailure};
use crate::api::status::Status;
use crate::remote::mirror::{Mirror, MirrorOptions, RemoteCopy};
use crate::remote::staging::StagedFiles;
use crate::remote::{Load, Outcome, Planned, Polled, Rpc, SshConnection, Submitted};

/// The store that `host` keeps for ours.
pub struct RemoteStore<'a> {
    /// Our own store.
    pub store: &'a Store,
    /// The login node, as ssh knows it.
    pub host: &'a str,
}

/// The files that have been sent ahead of a job.
struct SentFiles {
    /// The copy of the directory that the job is submitted from.
    mirror: Option<RemoteCopy>,
    client_files: Option<ClientFiles>,
}

impl SentFiles {
    fn directory(&self) -> Option<PathBuf> {
        self.mirror.as_ref().map(|copy| copy.directory.clone())
    }
}

/// The jobs that a new one comes after, as far as the remote store must know of them.
#[derive(Default)]
struct RemoteDependencies {
    /// For `after` and for `after_any`, the jobs that are still active there.
    active: Vec<(Key, Vec<String>)>,
    /// Why the job can never start.
    failure: Option<String>,
}

impl JobStore for RemoteStore<'_> {
    fn submit(&self, job: &Job, tell: Tell<'_>) -> Result<JobId> {
        // The remote side finds the same faults, but cannot point at the user's lines.
        let tell = &without_repeats(tell);
        match job.script_for_its_cluster() {
            Some(script) => batch_script::require_no_errors(script, tell)?,
            None => drop(job.prepare_submission(false, tell)?),
        }
        if let Some(error) = job.file_in_the_way(&RunContext::new(false)?, None) {
            return Err(Error::refused(error));
        }
        let connection = self.connect()?;
        let dependencies = self.dependencies(job, tell)?;
        let remote = self.describe(job)?;
        if let Some(reason) = dependencies.failure {
            return self.store_and_send(job.name(), &remote, |stored| {
                cancel_unsent(stored, &reason, tell)
            });
        }

        let mut sent = job.with(|draft| {
            for (key, ids) in dependencies.active {
                draft.table.remove(key.name());
                if !ids.is_empty() {
                    draft.table.set(key.name(), ids);
                }
            }
        })?;
        sent.resolved.cluster.ssh = None;
        let model = job.model();
        let options = MirrorOptions {
            job_file: unneeded_file_of(job),
            follows: [&model.after[..], &model.after_any].concat(),
            ..MirrorOptions::default()
        };
        let files = self.send_files(&remote, options, &connection, tell)?;
        self.store_and_send(job.name(), &remote, |stored| {
            let rpc = Rpc::Submit {
                id: stored.id,
                manifest: Box::new(sent.manifest(RunContext::default())),
                load: Load {
                    down: job.cluster().down.clone(),
                    busy: job.cluster().busy.clone(),
                },
                directory: files.directory(),
                client_files: files.client_files.clone(),
                credentials: Credentials::of_job(&model.draft),
            };
            connection.call(&rpc, tell)
        })
    }

    /// What the user has mended here since goes along.
    fn resubmit(&self, old: &StoredJob, set: &[String], tell: Tell<'_>) -> Result<JobId> {
        let mut remote = old
            .record
            .remote
            .clone()
            .expect("only a remote job is handed to this side");
        let connection = self.connect()?;
        // Its results must have come before the next attempt's can take their place.
        self.store.status(&[old.id.to_string()], tell)?;
        if let Some(staged) = &mut remote.staged {
            staged.unfinished.load_from(&old.directory);
        }
        let options = MirrorOptions {
            follows: vec![old.id.to_string()],
            ..MirrorOptions::default()
        };
        let files = self.send_files(&remote, options, &connection, tell)?;
        self.store_and_send(&old.record.name, &remote, |new| {
            let rpc = Rpc::Resubmit {
                id: new.id,
                old: old.id,
                set: set.to_vec(),
                directory: files.directory(),
                client_files: files.client_files.clone(),
            };
            connection.call(&rpc, tell)
        })
    }

    fn poll(&self, jobs: &[&StoredJob], detail: Detail, tell: Tell<'_>) -> Poll {
        let rpc = Rpc::Status {
            ids: jobs.iter().map(|job| job.id).collect(),
            detail,
            overdue: jobs
                .iter()
                .filter(|job| is_overdue(job))
                .map(|job| job.id)
                .collect(),
        };
        let answer: Polled = match self.call(&rpc, &|_| {}) {
            Ok(answer) => answer,
            Err(error) => return self.last_known(jobs, &error),
        };
        let mut poll = Poll {
            statuses: Vec::new(),
            failures: answer.failures,
        };
        for (job, status) in jobs.iter().zip(answer.statuses) {
            let status = match status {
                Some(status) => self.bring_back(job, status, &mut poll.failures, tell),
                None => self.absent(job),
            };
            poll.statuses.push(status);
        }
        poll
    }

    fn control(&self, job: &StoredJob, control: Control, tell: Tell<'_>) -> Result<()> {
        if let Some(status) = job.ended() {
            note_ended(&status, tell);
            return Ok(());
        }
        self.call(&Rpc::Control(job.id, control), tell)
    }

    fn logs(
        &self,
        job: &StoredJob,
        follow: bool,
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> Result<bool> {
        self.connect()?
            .receive(&Rpc::Logs { id: job.id, follow }, stdout, stderr)
    }

    fn plan(&self, job: &StoredJob) -> Result<Plan> {
        let Planned { plan, remarks } = self.call(&Rpc::Plan(job.id), &|_| {})?;
        Ok(Plan {
            name: job.record.name.clone(),
            model: plan.into(),
            remarks,
            left_open: None,
        })
    }
}

impl RemoteStore<'_> {
    fn connect(&self) -> Result<SshConnection> {
        self.store.directory.connect(self.host)
    }

    fn call<T: DeserializeOwned>(&self, rpc: &Rpc, tell: Tell<'_>) -> Result<T> {
        self.connect()?.call(rpc, tell).result()
    }

    /// The record of where the job will be.
    fn describe(&self, job: &Job) -> Result<RemoteJob> {
        let mirrored = if runs_in_an_absolute_directory(job) {
            None
        } else {
            Some((
                files::absolute(".")?,
                job.cluster().shared_directory.clone(),
            ))
        };
        let members = match job.script_for_its_cluster() {
            Some(script) => {
                let last = script
                    .header
                    .array
                    .as_ref()
                    .and_then(|array| array.value.indices().max());
                last.map(|last| last as u32)
            }
            None => job.model().sweep.as_ref().map(Sweep::members),
        };
        Ok(RemoteJob {
            host: self.host.into(),
            members,
            mirrored,
            staged: StagedFiles::of(&job.resolved)?,
        })
    }

    /// Stores the job's place first, so that a connection that breaks cannot lose it.
    fn store_and_send(
        &self,
        name: &str,
        remote: &RemoteJob,
        send: impl Fn(&StoredJob) -> Outcome<Submitted>,
    ) -> Result<JobId> {
        let mut floor = 0;
        loop {
            let (id, directory) = self.store.directory.new_job(floor)?;
            let record = SubmitRecord {
                remote: Some(remote.clone()),
                ..SubmitRecord::new(name, SchedulerName::Local, directory.clone())
            };
            let stored = StoredJob::create(id, directory, record)?;
            match send(&stored) {
                Outcome::Done(Submitted::Taken) => return Ok(id),
                Outcome::Done(Submitted::IdInUse(last)) => {
                    stored.discard();
                    floor = last;
                }
                Outcome::Failed(error) => {
                    stored.discard();
                    return Err(error);
                }
                Outcome::Unsure(error) => return Err(may_be_queued(error, id)),
            }
        }
    }

    /// The remote store knows only its own jobs, so any other must have ended.
    fn dependencies(&self, job: &Job, tell: Tell<'_>) -> Result<RemoteDependencies> {
        let model = job.model();
        let mut dependencies = RemoteDependencies::default();
        for (key, ids) in [
            (Key::After, &model.after),
            (Key::AfterAny, &model.after_any),
        ] {
            if ids.is_empty() {
                continue;
            }
            let mut active = Vec::new();
            for status in self.store.status(ids, tell)?.0 {
                if status.state.has_ended() {
                    if key == Key::After && status.state != State::Succeeded {
                        dependencies
                            .failure
                            .get_or_insert(failed_dependency(&status.id));
                    }
                } else if self.store.directory.job(&status.id)?.remote_host() == Some(self.host) {
                    active.push(status.id);
                } else {
                    let error = Diagnostic::error(format!(
                        "{} is not on {}, so the job cannot wait for it",
                        status.id, self.host
                    ))
                    .at(model.draft.span(key))
                    .hint("wait for it with `jobtile wait` first");
                    return Err(Error::refused(error));
                }
            }
            dependencies.active.push((key, active));
        }
        Ok(dependencies)
    }

    fn send_files(
        &self,
        remote: &RemoteJob,
        mut options: MirrorOptions,
        connection: &SshConnection,
        tell: Tell<'_>,
    ) -> Result<SentFiles> {
        if let Some(staged) = &remote.staged {
            options.excluded = staged.sources.clone();
            options.included = staged.in_place.clone();
        }
        let mut files = SentFiles {
            mirror: None,
            client_files: None,
        };
        if let Some((directory, shared)) = &remote.mirrored
            && directory.is_dir()
        {
            let home = &self.store.directory.home;
            files.mirror = Some(Mirror::send(
                directory,
                shared.clone(),
                options,
                home,
                connection,
                tell,
            )?);
        }
        if let Some(staged) = &remote.staged {
            files.client_files = Some(staged.send(connection, tell)?);
        }
        Ok(files)
    }

    /// The status of a job that the remote store does not have.
    fn absent(&self, job: &StoredJob) -> Status {
        let host = self.host;
        match job.cached_status() {
            Some(earlier) if earlier.state.has_ended() => earlier,
            Some(_) => job.status(FinalState::of(
                State::Lost,
                format!("its folder on {host} is gone"),
            )),
            None => job.status(FinalState::of(
                State::Submitting,
                format!("{host} does not have it yet"),
            )),
        }
    }

    /// The states of jobs whose host does not answer.
    fn last_known(&self, jobs: &[&StoredJob], error: &Error) -> Poll {
        let mut statuses = Vec::new();
        for job in jobs {
            let status = job
                .cached_status()
                .unwrap_or_else(|| job.status(FinalState::of(State::Submitting, None)));
            statuses.push(Status {
                stale: !status.state.has_ended(),
                ..status
            });
        }
        Poll {
            statuses,
            failures: failures_of(error, jobs),
        }
    }

    /// A job that has ended there is not over until its results are here. Until then its state is not kept.
    fn bring_back(
        &self,
        job: &StoredJob,
        status: Status,
        failures: &mut Vec<PollFailure>,
        tell: Tell<'_>,
    ) -> Status {
        let has_just_ended = status.state.has_ended() && job.ended().is_none();
        let staged = job
            .record
            .remote
            .as_ref()
            .and_then(|remote| remote.staged.as_ref());
        let (true, Some(staged)) = (has_just_ended, staged) else {
            return cache(job, status);
        };
        let id = job.id.whole();
        let fetched = self
            .connect()
            .and_then(|connection| staged.fetch(id, &job.record.work, &connection, tell));
        match fetched {
            Ok(None) => cache(job, status),
            Ok(Some(obstacle)) => Status {
                state: if status.state == State::Succeeded {
                    State::Failed
                } else {
                    status.state
                },
                reason: Some(format!(
                    "{obstacle}; it is kept on {}, and `jobtile status {id}` tries again",
                    self.host
                )),
                stale: true,
                exit_code: status.exit_code.filter(|code| *code != 0),
                ..status
            },
            Err(error) => {
                failures.extend(failures_of(&error, &[job]));
                let reason = "its results have not all come".to_owned();
                Status {
                    stale: true,
                    ..job.status(FinalState::of(State::Running, reason))
                }
            }
        }
    }
}

fn failures_of(error: &Error, jobs: &[&StoredJob]) -> Vec<PollFailure> {
    let mut failures = Vec::new();
    for message in &error.messages().0 {
        failures.push(PollFailure::new(
            message.clone(),
            jobs.iter().map(|job| job.id),
        ));
    }
    failures
}

/// Whether a job has been on its way for so long that it must never arrive.
fn is_overdue(job: &StoredJob) -> bool {
    job.id.member.is_none()
        && job.cached_status().is_none()
        && now() >= job.record.created + grace()
}

/// Keeps what the remote store has said, for the times when it cannot be reached.
fn cache(job: &StoredJob, status: Status) -> Status {
    let status = Status {
        name: job.record.name.clone(),
        ..status
    };
    let kept = Status {
        members: Vec::new(),
        ..status.clone()
    };
    if job.id.member.is_none() && !status.stale && job.cached_status().as_ref() != Some(&kept) {
        let _ = job.put(&CachedRemoteStatus { status: kept });
    }
    status
}

/// Ends a job that can never start, without sending it.
fn cancel_unsent(job: &StoredJob, reason: &str, tell: Tell<'_>) -> Outcome<Submitted> {
    emit(
        tell,
        [Diagnostic::warning(format!(
            "{} is cancelled: {reason}",
            job.id
        ))],
    );
    let status = job.status(FinalState::of(State::Cancelled, reason.to_owned()));
    match job.put(&CachedRemoteStatus { status }) {
        Ok(()) => Outcome::Done(Submitted::Taken),
        Err(error) => Outcome::Failed(error),
    }
}

/// Adds that the job may exist, unless the remote side has said so itself.
fn may_be_queued(error: Error, id: JobId) -> Error {
    if error.has_cause(Cause::MayBeQueued) {
        return error;
    }
    let note = Diagnostic::advice(format!(
        "the job may have been taken, and is stored as {id}"
    ))
    .hint(format!(
        "`jobtile status {id}` finds out; do not submit again before that"
    ))
    .caused_by(Cause::MayBeQueued);
    let mut messages = error.messages().0.clone();
    messages.push(note);
    Error::new(error.kind(), messages)
}

/// Whether the job names a directory on the cluster. A file system's variable counts as an absolute path.
fn runs_in_an_absolute_directory(job: &Job) -> bool {
    let Some(directory) = &job.model().directory else {
        return false;
    };
    let filled = directory.fill(|name| {
        if name.starts_with('$') {
            "/".into()
        } else {
            "x".into()
        }
    });
    filled.starts_with('/')
}

/// The file that the job was read from, unless the job itself names it.
fn unneeded_file_of(job: &Job) -> Option<PathBuf> {
    let table = &job.model().draft.table;
    let path = table
        .iter()
        .filter_map(|entry| files::absolute(&entry.item.span.as_ref()?.source.name).ok())
        .find(|path| path.is_file())?;
    let text = serde_json::json!(table).to_string();
    if text.contains(&*path.file_name()?.to_string_lossy()) {
        None
    } else {
        Some(path)
    }
}
