//! The directory of a store: which jobs it has, and where a new one goes.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::os::digest::token;
use jobtile_runtime::os::files::{self, Durability};
use jobtile_runtime::records::home::Home;
use serde::{Deserialize, Serialize};

use super::stored::StoredJob;
use super::{counter, index};
use crate::api::id::{self, JobId};
use crate::remote::SshConnection;

/// A job's directory, as it was found.
pub enum Entry {
    /// Its record could be read.
    Job(Box<StoredJob>),
    /// Its record is missing or damaged.
    Damaged { id: JobId, error: Error },
}

impl Entry {
    /// The id of the job, whether or not it could be read.
    pub fn id(&self) -> JobId {
        match self {
            Self::Job(job) => job.id,
            Self::Damaged { id, .. } => *id,
        }
    }
}

/// The file that tells a store from a user's others.
#[derive(Serialize, Deserialize)]
struct NameRecord {
    name: String,
}

/// Finds and makes the directories of jobs.
#[derive(Clone, Debug)]
pub struct StoreDirectory {
    /// Where the store is.
    pub home: Home,
    /// The id that the next job must have, since the store that sends it has chosen it.
    pub given_id: Option<JobId>,
}

impl StoreDirectory {
    /// The store at `home`, which chooses its own ids.
    pub fn new(home: Home) -> Self {
        Self {
            home,
            given_id: None,
        }
    }

    /// The store that is kept here for the one of this name on another machine.
    pub fn on_behalf_of(&self, name: &Path) -> Self {
        Self::new(Home(self.home.0.join("from").join(name)))
    }

    /// The directory that holds one directory for each job.
    pub fn jobs(&self) -> PathBuf {
        self.home.0.join("jobs")
    }

    /// The directory of the job, or of the sweep that it is a member of. It may not exist.
    pub fn path_of(&self, id: JobId) -> PathBuf {
        self.jobs().join(id.whole().to_string())
    }

    /// Whether the id is taken.
    pub fn has(&self, id: JobId) -> bool {
        self.path_of(id).is_dir()
    }

    fn make(&self) -> Result<()> {
        files::make_private_directory(&self.home.0)?;
        files::make_private_directory(&self.jobs())
    }

    /// A name that tells this store from a user's others that send to the same cluster.
    pub fn name(&self) -> Result<String> {
        let path = self.jobs().join("name.json");
        if !path.exists() {
            self.make()?;
            files::save_first(&path, &NameRecord { name: token() }, Durability::Synced)?;
        }
        let NameRecord { name } = files::require(&path)?;
        Ok(name.replace(|c: char| !c.is_ascii_alphanumeric(), ""))
    }

    /// A connection to the store that `host` keeps for this one.
    pub fn connect(&self, host: &str) -> Result<SshConnection> {
        Ok(SshConnection::new(host, self.name()?))
    }

    /// Takes the id, so that a job that is still on its way cannot arrive under it.
    pub fn give_up(&self, id: JobId) -> Result<()> {
        if self.has(id) {
            return Ok(());
        }
        let path = self.path_of(id);
        files::make_directory(&path)?;
        fs::File::open(&path)
            .and_then(|directory| directory.set_modified(std::time::UNIX_EPOCH))
            .context(|| format!("mark {}", path.display()))
    }

    /// The ids of all jobs, in order.
    pub fn all_ids(&self) -> Vec<JobId> {
        let numbers = files::numbered(&self.jobs(), id::PREFIX);
        numbers.into_iter().map(JobId::new).collect()
    }

    /// The greatest number of a job that is stored.
    pub fn last_number(&self) -> u64 {
        self.all_ids().pop().map_or(0, |id| id.number)
    }

    /// Makes the directory of a new job, whose number is above `floor`.
    pub fn new_job(&self, mut floor: u64) -> Result<(JobId, PathBuf)> {
        self.make()?;
        loop {
            let id = match self.given_id {
                Some(id) => id,
                None => {
                    let number = counter::next(&self.home.0, floor, &|| self.last_number())?;
                    index::forget_from(&self.jobs(), number);
                    JobId::new(number)
                }
            };
            let path = self.path_of(id);
            let made = fs::create_dir(&path);
            let is_taken = made
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::AlreadyExists);
            if is_taken && self.given_id.is_none() {
                // Jobs have been copied into the store.
                floor = self.last_number();
                continue;
            }
            made.context(|| format!("make the folder {}", path.display()))?;
            return Ok((id, path));
        }
    }

    /// The id of a whole job that the store has.
    pub fn whole_id(&self, text: &str) -> Result<JobId> {
        if let Some(id) = JobId::parse(text)
            && id.member.is_none()
            && self.has(id)
        {
            return Ok(id);
        }
        if let Some(job) = self.by_native_id(text)
            && job.id.member.is_none()
        {
            return Ok(job.id);
        }
        let error = Diagnostic::error(format!(
            "there is no job `{text}` in {}",
            self.home.0.display()
        ));
        let hint = format!(
            "ids look like {}, or are the scheduler's; `jobtile status --all` lists them",
            JobId::new(12)
        );
        Err(Error::bad_input(error.hint(hint)))
    }

    /// The job or the member with this id. It is an error if there is none, or if its record is damaged.
    pub fn job(&self, id: &str) -> Result<StoredJob> {
        match self.entry(id)? {
            Entry::Job(job) => Ok(*job),
            Entry::Damaged { error, .. } => Err(error),
        }
    }

    /// The entries of all these ids. It is an error if one does not exist.
    pub fn entries(&self, ids: &[String]) -> Result<Vec<Entry>> {
        ids.iter().map(|id| self.entry(id)).collect()
    }

    /// What the store has under this id. It is an error if it has nothing.
    pub fn entry(&self, text: &str) -> Result<Entry> {
        if let Some(job) = self.by_native_id(text) {
            return Ok(Entry::Job(Box::new(job)));
        }
        let Some((sweep, _)) = text
            .split_once('.')
            .filter(|_| text.starts_with(id::PREFIX))
        else {
            return Ok(self.open(self.whole_id(text)?));
        };
        let whole = self.job(sweep)?;
        match JobId::parse(text).and_then(|id| whole.member(id)) {
            Some(member) => Ok(Entry::Job(Box::new(member))),
            None => {
                let error = Diagnostic::error(format!("{sweep} has no member `{text}`"));
                Err(Error::bad_input(
                    error.hint(format!("`jobtile status {sweep}` lists them")),
                ))
            }
        }
    }

    /// The latest job or member that its scheduler knows by this id. A step has the id of the job around it, which
    /// counts first.
    fn by_native_id(&self, text: &str) -> Option<StoredJob> {
        if JobId::parse(text).is_some() {
            return None;
        }
        let mut step = None;
        for id in self.all_ids().into_iter().rev() {
            let Entry::Job(job) = self.open(id) else {
                continue;
            };
            if job.is_known_as(text) {
                if !job.record.is_step {
                    return Some(*job);
                }
                step.get_or_insert(*job);
            } else if let Some(member) = job.member_known_as(text) {
                return Some(member);
            }
        }
        step
    }

    /// Reads the record of a whole job.
    pub fn open(&self, id: JobId) -> Entry {
        match StoredJob::open(id, self.path_of(id)) {
            Ok(job) => Entry::Job(Box::new(job)),
            Err(error) => Entry::Damaged { id, error },
        }
    }
}
