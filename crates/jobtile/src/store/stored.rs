//! A stored job, a member of a sweep, or one of the arrays that a sweep is sent as. Each has events of its own.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler::{self, Scheduler};

use super::events::{Accepted, Cancelled, Event, Intent, Started, Verdict};
use super::sweep::member_folder;
use crate::error::{Error, Result};
use crate::run::ending::Ending;
use crate::system::{files, world::System};
use crate::transfer::local::is_same_file;

pub struct Stored {
    pub id: String,
    folder: PathBuf,
    pub intent: Intent,
    /// For a member: its array, which shares the sweep's own folder, and its number there.
    pub task: Option<(Rc<Stored>, u32)>,
    /// An array's id, so that it is looked up once and not for every member.
    settled: OnceCell<Option<String>>,
}

impl Stored {
    fn new(id: String, folder: PathBuf, intent: Intent) -> Self {
        Self {
            id,
            folder,
            intent,
            task: None,
            settled: OnceCell::new(),
        }
    }

    pub fn create(id: String, folder: PathBuf, mut intent: Intent) -> Result<Self> {
        intent.first_folder = Some(folder.clone());
        // A scheduler that does not answer is met, and reported, when the job is sent.
        intent.cluster = scheduler::named(intent.scheduler)
            .and_then(|scheduler| scheduler.identity(&System).ok()?);
        intent.save(&folder).map(|()| Self::new(id, folder, intent))
    }

    pub fn open(id: &str, folder: PathBuf) -> Result<Self> {
        let unwritten = || {
            Error::system(Diagnostic::error(format!(
                "{id} was never sent: its submission stopped before it was stored"
            )))
        };
        let intent = Intent::load(&folder)?.ok_or_else(unwritten)?;
        let mut job = Self::new(id.into(), folder, intent);
        let has_moved =
            job.intent.work != job.folder && job.intent.work.file_name() == job.folder.file_name();
        // A job that was active when its store was copied goes on writing to the original.
        let has_ended = || {
            [Ending::FILE, Verdict::FILE]
                .iter()
                .any(|file| job.folder.join(file).exists())
        };
        if has_moved && (has_ended() || job.intent.far.is_some() || !job.is_a_copy()) {
            job.intent.moved_from =
                Some(std::mem::replace(&mut job.intent.work, job.folder.clone()));
        }
        Ok(job)
    }

    /// Whether the store that submitted the job is another, and still has it.
    pub fn is_a_copy(&self) -> bool {
        let intent = &self.intent;
        let first = intent
            .first_folder
            .as_ref()
            .or(intent.moved_from.as_ref())
            .unwrap_or(&intent.work);
        !is_same_file(first, &self.folder)
            && Intent::load(first)
                .is_ok_and(|there| there.is_some_and(|there| there.token == intent.token))
    }

    /// What the scheduler is sent: the job itself, or each array of a sweep with its offset and size.
    pub fn parts(&self) -> Vec<(Self, Option<(u32, u32)>)> {
        let Some(members) = &self.intent.members else {
            return vec![(
                Self {
                    task: self.task.clone(),
                    ..Self::new(self.id.clone(), self.folder.clone(), self.intent.clone())
                },
                None,
            )];
        };
        let array = |(offset, size)| {
            let intent = Intent {
                token: format!("{}-{offset}-", self.intent.token),
                members: None,
                ..self.intent.clone()
            };
            (
                Self::new(
                    self.id.clone(),
                    self.folder.join(format!("array-{offset}")),
                    intent,
                ),
                Some((offset, size)),
            )
        };
        members.arrays().map(array).collect()
    }

    /// None unless this is a sweep.
    pub fn members(&self) -> Vec<Self> {
        let mut all = Vec::new();
        for (array, (offset, size)) in self
            .parts()
            .into_iter()
            .filter_map(|(array, tasks)| Some((Rc::new(array), tasks?)))
        {
            let indices = (0..size).filter_map(|task| {
                Some((task, self.intent.members.as_ref()?.index(offset + task)?))
            });
            all.extend(indices.map(|(task, index)| {
                let work = member_folder(&self.intent.work, index);
                let member = Self::new(
                    format!("{}.{index}", self.id),
                    work.clone(),
                    Intent {
                        work,
                        ..array.intent.clone()
                    },
                );
                Self {
                    task: Some((Rc::clone(&array), self.task_number(task, index))),
                    ..member
                }
            }));
        }
        all
    }

    fn place_of<E: Event>(&self) -> &Path {
        if E::IS_SHARED {
            &self.intent.work
        } else {
            &self.folder
        }
    }

    /// A file that is damaged proves nothing, so it counts as absent.
    pub fn get<E: Event>(&self) -> Option<E> {
        E::load(self.place_of::<E>()).ok().flatten()
    }

    /// Why its file cannot be read, if it is there.
    pub fn damage<E: Event>(&self) -> Option<Error> {
        E::load(self.place_of::<E>()).err()
    }

    pub fn put<E: Event>(&self, event: &E) -> Result<()> {
        files::make_folder(self.place_of::<E>()).and_then(|()| event.save(self.place_of::<E>()))
    }

    pub fn retract<E: Event>(&self) {
        let _ = std::fs::remove_file(self.place_of::<E>().join(E::FILE));
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn is_cancelled(&self) -> bool {
        self.place_of::<Cancelled>().join(Cancelled::FILE).exists()
            || self
                .task
                .as_ref()
                .is_some_and(|(array, _)| array.is_cancelled())
    }

    /// The folder of the whole job, even for a member.
    pub fn root(&self) -> &Path {
        self.task
            .as_ref()
            .map_or(&self.intent.work, |(array, _)| &array.intent.work)
    }

    pub fn native_id(&self) -> Option<String> {
        let accepted = || self.get().map(|Accepted { native_id }| native_id);
        let given = match &self.task {
            _ if self.intent.members.is_some() => return self.parts().first()?.0.native_id(),
            None => self.settled.get().cloned().flatten().or_else(accepted),
            Some((array, task)) => {
                array
                    .native_id()
                    .map(|id| match scheduler::named(self.intent.scheduler) {
                        Some(scheduler) => scheduler.task_id(&id, *task),
                        None => id,
                    })
            }
        };
        given.or_else(|| self.get().map(|Started { native_id, .. }| native_id))
    }

    /// Finds out by its token whether a job whose submission was cut short has reached the scheduler.
    pub fn settle(
        &self,
        scheduler: &dyn Scheduler,
    ) -> std::result::Result<Option<String>, Diagnostic> {
        if let Some((array, _)) = &self.task {
            if array.settled.get().is_none() {
                let _ = array.settled.set(array.settle(scheduler)?);
            }
        } else if self.native_id().is_none()
            && let Some(native_id) =
                scheduler.find(&self.intent.name, &self.intent.token, &System)?
        {
            let _ = self.put(&Accepted {
                native_id: native_id.clone(),
            });
            return Ok(Some(native_id));
        }
        Ok(self.native_id())
    }

    /// For a job that the scheduler never had.
    pub fn discard(self) {
        let _ = (
            std::fs::remove_dir_all(&self.intent.work),
            std::fs::remove_dir_all(&self.folder),
        );
    }
}
