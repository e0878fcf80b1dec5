//! A stored job, a member of a sweep, or one of the arrays that a sweep is sent as. Each has records of its own.

use std::cell::{OnceCell, Ref, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::utc;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::files;
use jobtile_runtime::os::world::System;
use jobtile_runtime::records::credentials::Credentials;
use jobtile_runtime::records::environment::Environment;
use jobtile_runtime::records::events::{
    Cancelled, FinalState, Record, ScriptExit, Started, State, grace, now,
};
use jobtile_runtime::records::exit::ExitRecord;
use jobtile_runtime::records::journal::Journal;
use jobtile_runtime::records::sweep::{member_directory, members_with_files};
use jobtile_runtime::transfer::local::is_same_file;
use jobtile_schedulers::backends;
use jobtile_schedulers::traits::Scheduler;

use super::records::{Accepted, CachedRemoteStatus, LastObservation, SubmitRecord, SweepEnd};
use super::state::{self, Decision, Evidence};
use crate::api::id::JobId;
use crate::api::status::Status;

/// Where a member of a sweep is in the array that it was sent with.
#[derive(Clone)]
pub struct ArrayTask {
    /// The array, which shares the sweep's own directory.
    pub array: Rc<StoredJob>,
    /// How many members come before the array.
    pub offset: u32,
    /// The scheduler's number for the member.
    pub number: u32,
    /// The "array" is the one allocation of a packed sweep, so the scheduler knows nothing of the member.
    pub is_packed: bool,
}

/// The members of a sweep that one array holds.
#[derive(Clone, Copy)]
pub struct ArrayRange {
    /// How many members come before it.
    pub offset: u32,
    /// How many it has.
    pub size: u32,
}

/// What the scheduler is sent in one call: the job itself, or one array of a sweep.
pub struct Part {
    /// The job or the array.
    pub job: StoredJob,
    /// Set for an array.
    pub range: Option<ArrayRange>,
}

/// The handle through which a job's records are read and written.
pub struct StoredJob {
    /// The id of the job or the member. An array has that of its sweep.
    pub id: JobId,
    /// Where the records are that the nodes do not need.
    pub directory: PathBuf,
    /// What was submitted.
    pub record: SubmitRecord,
    /// Set for a member of a sweep.
    pub task: Option<ArrayTask>,
    /// An array's native id, so that it is looked up once and not for every member.
    settled: OnceCell<Option<String>>,
    /// The journal of a packed sweep, once it has been read. The sweep shares it with its members.
    journal: Rc<OnceCell<RefCell<Journal>>>,
}

impl StoredJob {
    fn new(id: JobId, directory: PathBuf, record: SubmitRecord) -> Self {
        Self {
            id,
            directory,
            record,
            task: None,
            settled: OnceCell::new(),
            journal: Rc::default(),
        }
    }

    /// Writes the record of a new job into its empty directory, which is removed if that fails.
    pub fn create(id: JobId, directory: PathBuf, mut record: SubmitRecord) -> Result<Self> {
        record.first_directory = Some(directory.clone());
        if let Some(scheduler) = backends::named(record.scheduler) {
            // A scheduler that does not answer is met, and reported, when the job is sent.
            record.cluster = scheduler.identity(&System).unwrap_or_default();
        }
        if let Err(error) = record.save(&directory) {
            let _ = std::fs::remove_dir_all(&directory);
            return Err(error);
        }
        Ok(Self::new(id, directory, record))
    }

    /// Reads the record in a job's directory.
    pub fn open(id: JobId, directory: PathBuf) -> Result<Self> {
        let Some(record) = SubmitRecord::load(&directory)? else {
            let message =
                format!("{id} was never sent: its submission stopped before it was stored");
            return Err(Error::system(Diagnostic::error(message)));
        };
        let mut job = Self::new(id, directory, record);
        let work = &job.record.work;
        let has_moved = *work != job.directory && work.file_name() == job.directory.file_name();
        if has_moved && !job.writes_to_the_original() {
            let old = std::mem::replace(&mut job.record.work, job.directory.clone());
            job.record.moved_from = Some(old);
        }
        Ok(job)
    }

    /// A job that was active when its store was copied goes on writing to the original.
    fn writes_to_the_original(&self) -> bool {
        let has_ended = [ExitRecord::FILE, FinalState::FILE]
            .iter()
            .any(|file| self.directory.join(file).exists());
        !has_ended && self.record.remote.is_none() && self.is_a_copy()
    }

    /// Whether the store that submitted the job is another, and still has it.
    pub fn is_a_copy(&self) -> bool {
        let record = &self.record;
        let first = record
            .first_directory
            .as_ref()
            .or(record.moved_from.as_ref())
            .unwrap_or(&record.work);
        if is_same_file(first, &self.directory) {
            return false;
        }
        matches!(SubmitRecord::load(first), Ok(Some(original)) if original.token == record.token)
    }

    /// The host whose store keeps the job, if that is not this one.
    pub fn remote_host(&self) -> Option<&str> {
        self.record
            .remote
            .as_ref()
            .map(|remote| remote.host.as_str())
    }

    /// What the scheduler is sent: the job itself, or each array of a sweep.
    pub fn parts(&self) -> Vec<Part> {
        let Some(members) = &self.record.members else {
            let mut job = Self::new(self.id, self.directory.clone(), self.record.clone());
            job.task = self.task.clone();
            return vec![Part { job, range: None }];
        };
        let mut parts = Vec::new();
        for (offset, size) in members.arrays() {
            let record = SubmitRecord {
                token: format!("{}-{offset}-", self.record.token),
                members: None,
                ..self.record.clone()
            };
            let directory = self.directory.join(format!("array-{offset}"));
            parts.push(Part {
                job: Self::new(self.id, directory, record),
                range: Some(ArrayRange { offset, size }),
            });
        }
        parts
    }

    /// The members of a sweep that this store keeps. Any other job has none.
    pub fn members(&self) -> Vec<Self> {
        self.members_where(|_| true)
    }

    /// The members that may have files of their own. Most of a packed sweep's have none.
    pub fn members_with_files(&self) -> Vec<Self> {
        if !self.is_packed() {
            return self.members();
        }
        let indices = members_with_files(&self.record.work);
        self.members_where(|index| indices.binary_search(&index.into()).is_ok())
    }

    fn members_where(&self, is_wanted: impl Fn(u32) -> bool) -> Vec<Self> {
        let Some(indices) = &self.record.members else {
            return Vec::new();
        };
        let mut members = Vec::new();
        for part in self.parts() {
            let Some(range) = part.range else { continue };
            let array = Rc::new(part.job);
            for position in 0..range.size {
                let Some(index) = indices
                    .index(range.offset + position)
                    .filter(|index| is_wanted(*index))
                else {
                    continue;
                };
                let work = member_directory(&self.record.work, index);
                let record = SubmitRecord {
                    work: work.clone(),
                    ..array.record.clone()
                };
                let mut member = Self::new(self.id.with_member(index), work, record);
                member.task = Some(ArrayTask {
                    array: Rc::clone(&array),
                    offset: range.offset,
                    number: self.task_number(position, index),
                    is_packed: indices.is_packed,
                });
                member.journal = Rc::clone(&self.journal);
                members.push(member);
            }
        }
        // Members of different sizes are sent in groups.
        members.sort_by_key(|member| member.id.member);
        members
    }

    /// The member with this id, if the sweep has one.
    pub fn member(&self, id: JobId) -> Option<Self> {
        let Some(remote) = &self.record.remote else {
            return self.members_where(|index| Some(index) == id.member).pop();
        };
        if id.member? > remote.members? {
            return None;
        }
        Some(Self::new(id, self.directory.clone(), self.record.clone()))
    }

    /// Whether this is a packed sweep, or a member of one.
    pub fn is_packed(&self) -> bool {
        self.record
            .members
            .as_ref()
            .is_some_and(|members| members.is_packed)
            || self.packed_index().is_some()
    }

    /// The index of a member of a packed sweep.
    pub fn packed_index(&self) -> Option<u32> {
        self.task
            .as_ref()
            .filter(|task| task.is_packed)
            .and(self.id.member)
    }

    /// The one job that the scheduler has of a packed sweep, or of the one that this is a member of.
    pub fn allocation(&self) -> Rc<Self> {
        match &self.task {
            Some(task) => Rc::clone(&task.array),
            None => Rc::new(self.parts().swap_remove(0).job),
        }
    }

    /// The journal of a packed sweep, as it was last read.
    pub fn journal(&self) -> Ref<'_, Journal> {
        let root = self.root();
        let read = || RefCell::new(Journal::read(root).unwrap_or_else(|_| Journal::new(root)));
        self.journal.get_or_init(read).borrow()
    }

    /// Reads what has been added to the journal.
    pub fn refresh_journal(&self) -> Result<()> {
        let journal = self
            .journal
            .get_or_init(|| RefCell::new(Journal::new(self.root())));
        journal.borrow_mut().refresh()
    }

    /// The record that the job has started.
    pub fn started(&self) -> Option<Started> {
        let Some(index) = self.packed_index() else {
            return self.get();
        };
        let (at, hosts) = self.journal().member(index)?.started.clone()?;
        Some(Started {
            native_id: String::new(),
            at,
            hosts,
        })
    }

    /// The job's own record of its end.
    pub fn exit(&self) -> Option<ExitRecord> {
        match self.packed_index() {
            Some(index) => self.journal().exit(index).cloned(),
            None => self.get(),
        }
    }

    /// Whether a query would find the job ended, as far as its own records tell.
    pub fn is_over(&self) -> bool {
        if !self.is_packed() {
            return self.ended().is_some();
        }
        let has_finished =
            |index| self.refresh_journal().is_ok() && self.journal().is_finished(index);
        self.packed_index().is_some_and(has_finished) || self.allocation().ended().is_some()
    }

    /// The scheduler's number for a member, which for a script's own array follows from its index.
    fn task_number(&self, position: u32, index: u32) -> u32 {
        if self.record.user_script.is_none() {
            return position + 1;
        }
        let scheduler = backends::named(self.record.scheduler);
        index + scheduler.map_or(0, |scheduler| scheduler.capabilities().task_of_index_zero)
    }

    fn place_of<R: Record>(&self) -> &Path {
        if R::IS_SHARED {
            &self.record.work
        } else {
            &self.directory
        }
    }

    /// Reads one of the job's records. A file that is damaged proves nothing, so it counts as absent.
    pub fn get<R: Record>(&self) -> Option<R> {
        R::load(self.place_of::<R>()).unwrap_or_default()
    }

    /// Why the record cannot be read, if its file is there.
    pub fn damage<R: Record>(&self) -> Option<Error> {
        R::load(self.place_of::<R>()).err()
    }

    /// Writes one of the job's records.
    pub fn put<R: Record>(&self, record: &R) -> Result<()> {
        let directory = self.place_of::<R>();
        files::make_directory(directory)?;
        record.save(directory)
    }

    /// Removes one of the job's records, if it is there.
    pub fn retract<R: Record>(&self) {
        let _ = std::fs::remove_file(self.place_of::<R>().join(R::FILE));
    }

    /// Makes the job's directory that the nodes see.
    pub fn make_work_directory(&self) -> Result<()> {
        if let Some(parent) = self.record.work.parent() {
            files::make_private_directory(parent)?;
        }
        files::make_directory(&self.record.work)
    }

    /// Removes a job that the scheduler never had.
    pub fn discard(self) {
        let _ = std::fs::remove_dir_all(&self.record.work);
        let _ = std::fs::remove_dir_all(&self.directory);
    }

    /// Whether the job, or the sweep that it is a member of, has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.place_of::<Cancelled>().join(Cancelled::FILE).exists() || self.is_sweep_cancelled()
    }

    fn is_sweep_cancelled(&self) -> bool {
        self.task
            .as_ref()
            .is_some_and(|task| task.array.is_cancelled())
    }

    /// Whether the job has written that it started.
    pub fn has_started(&self) -> bool {
        self.started().is_some()
    }

    /// The directory of the whole job that the nodes see, even for a member.
    pub fn root(&self) -> &Path {
        match &self.task {
            Some(task) => &task.array.record.work,
            None => &self.record.work,
        }
    }

    /// The scheduler's id for the job. A sweep has that of its first array.
    pub fn native_id(&self) -> Option<String> {
        if self.record.members.is_some() {
            return self.parts().first()?.job.native_id();
        }
        if self.packed_index().is_some() {
            return self.allocation().native_id();
        }
        self.accepted_id()
            .or_else(|| Some(self.get::<Started>()?.native_id))
    }

    /// Whether this is the scheduler's id for the job, or for one of the arrays that it was sent as.
    pub fn is_known_as(&self, text: &str) -> bool {
        let scheduler = backends::named(self.record.scheduler);
        let is_same = |id: String| {
            id == text || scheduler.is_some_and(|scheduler| scheduler.is_same_id(&id, text))
        };
        if let Some(status) = self.cached_status() {
            return status.native_id.is_some_and(is_same);
        }
        self.parts()
            .iter()
            .filter_map(|part| part.job.native_id())
            .any(is_same)
    }

    /// The member that the scheduler knows by this id. Such an id begins with the number of the member's array.
    pub fn member_known_as(&self, text: &str) -> Option<Self> {
        if self.is_packed() {
            return None;
        }
        let number = |id: &str| {
            id.split(|c: char| !c.is_ascii_digit())
                .next()
                .map(String::from)
        };
        let mut arrays = self.parts().into_iter().filter(|part| part.range.is_some());
        arrays.find(|part| {
            part.job
                .native_id()
                .is_some_and(|id| number(&id) == number(text))
        })?;
        self.members()
            .into_iter()
            .find(|member| member.is_known_as(text))
    }

    /// The id that the scheduler gave when it took the job.
    fn accepted_id(&self) -> Option<String> {
        if let Some(task) = &self.task {
            let array_id = task.array.native_id()?;
            return Some(match backends::named(self.record.scheduler) {
                Some(scheduler) => scheduler.task_id(&array_id, task.number),
                None => array_id,
            });
        }
        if let Some(Some(id)) = self.settled.get() {
            return Some(id.clone());
        }
        Some(self.get::<Accepted>()?.native_id)
    }

    /// The scheduler's id for the job. If its submission was cut short, the scheduler is asked for the job's token.
    pub fn settle(
        &self,
        scheduler: &dyn Scheduler,
    ) -> std::result::Result<Option<String>, Diagnostic> {
        if let Some(ArrayTask { array, .. }) = &self.task {
            if array.settled.get().is_none() {
                let _ = array.settled.set(array.settle(scheduler)?);
            }
        } else if self.native_id().is_none()
            && let Some(native_id) =
                scheduler.find(&self.record.name, &self.record.token, &System)?
        {
            let _ = self.put(&Accepted {
                native_id: native_id.clone(),
            });
            return Ok(Some(native_id));
        }
        Ok(self.native_id())
    }

    /// The job's status with this state.
    pub fn status(&self, state: FinalState) -> Status {
        self.status_as(state, self.native_id())
    }

    /// The job's status with this state, for a caller that knows the scheduler's id.
    pub fn status_as(&self, state: FinalState, native_id: Option<String>) -> Status {
        let started = self.started();
        let elapsed_seconds = match &started {
            Some(started) if state.state == State::Running => {
                Some(now().saturating_sub(started.at))
            }
            Some(_) if state.state.has_ended() => self.elapsed_ms().map(|ms| (ms + 500) / 1000),
            _ => None,
        };
        let hosts = started
            .map(|started| started.hosts)
            .filter(|hosts| !hosts.is_empty());
        Status {
            native_id,
            reason: state.reason,
            exit_code: state.exit_code,
            signal: state.signal,
            submitted: Some(utc(self.record.created as i64)),
            elapsed_seconds,
            nodes: hosts.map(|hosts| hosts.to_string()),
            ..Status::new(self.id.to_string(), self.record.name.clone(), state.state)
        }
    }

    /// For how long the job has run, if it has recorded its end.
    fn elapsed_ms(&self) -> Option<u64> {
        match self.record.user_script {
            Some(_) => self.get::<ScriptExit>()?.0.elapsed_ms,
            None => self.exit()?.elapsed_ms,
        }
    }

    /// What the remote store last said of the job. Of a sweep's members nothing is kept.
    pub fn cached_status(&self) -> Option<Status> {
        if self.id.member.is_some() {
            return None;
        }
        Some(self.get::<CachedRemoteStatus>()?.status)
    }

    /// The final status, if no scheduler is needed to tell it.
    pub fn ended(&self) -> Option<Status> {
        if self.record.remote.is_some() {
            return self
                .cached_status()
                .filter(|status| status.state.has_ended());
        }
        if self.packed_index().is_some() {
            return None;
        }
        if self.is_packed() {
            return Some(self.status(self.get::<SweepEnd>()?.0));
        }
        if let Some(exit) = self.get::<ExitRecord>() {
            // A success does not depend on it, and most jobs of a long list are spared the look.
            let is_cancelled = exit.code != 0 && self.is_cancelled();
            if let Some(end) = state::from_exit(exit, is_cancelled) {
                return Some(self.status(end));
            }
        }
        if let Some(end) = self.get::<FinalState>() {
            return Some(self.status(end));
        }
        // A sweep is concluded only when all its members have ended, and only cancelled ones leave no record.
        self.task.as_ref()?.array.get::<FinalState>()?;
        Some(self.status(FinalState::of(State::Cancelled, None)))
    }

    /// The status that the records gave when the scheduler was last heard.
    pub fn last_known(&self) -> Status {
        if let Some(last) = self.get::<LastObservation>() {
            return self.status(FinalState::of(last.state, last.reason));
        }
        let state = if self.has_started() {
            State::Running
        } else if self.native_id().is_some() {
            State::Queued
        } else {
            State::Submitting
        };
        self.status(FinalState::of(state, None))
    }

    /// The last known status, marked as one that could not be confirmed.
    pub fn stale(&self) -> Status {
        Status {
            stale: true,
            ..self.last_known()
        }
    }

    /// Reads all that the state machine needs.
    pub fn evidence(&self) -> Evidence {
        let work = &self.record.work;
        let loaded = match self.record.user_script {
            Some(_) => ScriptExit::load(work).map(|exit| exit.map(|exit| exit.0)),
            None => ExitRecord::load(work),
        };
        let (exit, exit_damage) = match loaded {
            Ok(exit) => (exit, None),
            Err(error) => (None, Some(error.summary())),
        };
        let has_scheduler = self.record.scheduler != SchedulerName::Local;
        Evidence {
            is_user_script: self.record.user_script.is_some(),
            may_requeue: self.record.requeue,
            is_cancelled: self.is_cancelled(),
            has_dependencies: self.record.has_dependencies,
            has_started: self.has_started(),
            exit,
            exit_damage,
            last_state: self.last_known().state,
            missing_since: self
                .get::<LastObservation>()
                .and_then(|last| last.missing_since),
            now: now(),
            grace: has_scheduler.then(grace),
            work: self.record.work.clone(),
        }
    }

    /// Stores a decision, and returns the status that it gives. A store that cannot be written still tells the state;
    /// it only has to ask again next time.
    pub fn apply(&self, decision: Decision) -> Status {
        match decision {
            Decision::Active { observation, stale } => {
                if self.is_news(&observation) {
                    let _ = self.put(&observation);
                }
                Status {
                    stale,
                    ..self.status(FinalState::of(observation.state, observation.reason))
                }
            }
            Decision::Ended(end) => {
                if self.task.is_none() {
                    self.retract::<Credentials>();
                    self.retract::<Environment>();
                }
                // The sweep's own record speaks for the members that were cancelled with it.
                if !(end.state == State::Cancelled && self.is_sweep_cancelled()) {
                    let _ = self.put(&end);
                }
                self.status(end)
            }
        }
    }

    fn is_news(&self, observation: &LastObservation) -> bool {
        if let Some(earlier) = self.get::<LastObservation>() {
            return earlier != *observation;
        }
        // Thousands of members may be waiting, and that they are is what would be assumed anyway.
        let waits = observation.missing_since.is_none()
            && matches!(observation.state, State::Queued | State::Held);
        !(self.task.is_some() && waits)
    }
}
