//! The job store: a folder for each job, and in it one small file for each event, put in place by rename.

mod afar;
mod awaited;
pub(crate) mod batch;
mod clean;
mod control;
mod counter;
mod environment;
mod events;
mod identity;
mod index;
mod local;
mod logs;
pub(crate) mod named_logs;
mod paths;
mod shared;
mod status;
mod stored;
mod submit;
mod survey;
mod sweep;
mod track;
mod unchanged;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(crate) use afar::ActiveJob;
pub(crate) use events::Credentials;
use jobtile_core::diagnostic::Diagnostic;
use sha2::{Digest, Sha256};
pub(crate) use shared::pinned_program;
pub use status::{State, Status, Statuses};
pub(crate) use submit::token;
pub(crate) use survey::Detail;

use self::stored::Stored;
use crate::configuration::user_folder;
use crate::error::{Context, Error, Result};
use crate::far::{Call, Planned};
use crate::internal::own_program;
use crate::plan::Plan;
use crate::run::record;
use crate::system::files;

const ID_PREFIX: &str = "j";

/// The jobs that a user has submitted.
#[derive(Clone, Debug)]
pub struct Store {
    home: PathBuf,
    /// The id that the next job must have, since the store that sends it has chosen it.
    given_id: Option<String>,
}

/// The numbers of the entries of a folder that are named `prefix` and a number, in rising order.
fn numbered(folder: &Path, prefix: &str) -> Vec<u64> {
    let names = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut numbers: Vec<u64> = names
        .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
        .collect();
    numbers.sort_unstable();
    numbers
}

/// Makes the first free numbered folder from `first` on. Making a folder is atomic on every file system.
pub(crate) fn next_folder(parent: &Path, prefix: &str, first: u64) -> Result<(u64, PathBuf)> {
    files::make_folder(parent)?;
    let mut number = first;
    loop {
        let path = parent.join(format!("{prefix}{number}"));
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            made => {
                return made
                    .doing(|| format!("make the folder {}", path.display()))
                    .map(|()| (number, path));
            }
        }
    }
}

pub(crate) fn short_hash(bytes: &[u8]) -> String {
    Sha256::digest(bytes)[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// This jobtile, and its hash.
pub(crate) fn own_bytes() -> Result<(Vec<u8>, String)> {
    let own = own_program()?;
    let bytes = fs::read(&own).doing(|| format!("read {}", own.display()))?;
    let hash = short_hash(&bytes);
    Ok((bytes, hash))
}

impl Store {
    /// The store in `$JOBTILE_HOME`, or else in the XDG state folder.
    pub fn open() -> Result<Self> {
        let chosen = std::env::var_os("JOBTILE_HOME")
            .filter(|home| !home.is_empty())
            .map(PathBuf::from);
        let homeless = || {
            Error::system(
                Diagnostic::error("there is no folder to keep jobs in, since HOME is not set")
                    .hint("set JOBTILE_HOME"),
            )
        };
        Ok(Self {
            given_id: None,
            home: files::absolute(
                chosen
                    .or_else(|| user_folder("XDG_STATE_HOME", ".local/state"))
                    .ok_or_else(homeless)?,
            )?,
        })
    }

    /// The store that is kept here for the one of this name on another machine.
    pub(crate) fn on_behalf_of(&self, name: &Path) -> Self {
        Self {
            home: self.home.join("from").join(name),
            given_id: None,
        }
    }

    pub(crate) fn giving(&self, given_id: Option<String>) -> Self {
        Self {
            given_id,
            ..self.clone()
        }
    }

    pub(crate) fn home(&self) -> &Path {
        &self.home
    }

    pub(crate) fn has(&self, id: &str) -> bool {
        self.folder_of(id).is_ok()
    }

    /// Takes the id, so that a job that is still on its way cannot arrive under it.
    pub(crate) fn give_up(&self, id: &str) -> Result<()> {
        if self.has(id) {
            return Ok(());
        }
        let folder = self.jobs().join(id);
        files::make_folder(&folder)?;
        fs::File::open(&folder)
            .and_then(|folder| folder.set_modified(std::time::UNIX_EPOCH))
            .doing(|| format!("mark {}", folder.display()))
    }

    fn jobs(&self) -> PathBuf {
        self.home.join("jobs")
    }

    /// The greatest number of a job that is stored.
    pub(crate) fn last_number(&self) -> u64 {
        numbered(&self.jobs(), ID_PREFIX).pop().unwrap_or(0)
    }

    fn new_job(&self) -> Result<(String, PathBuf)> {
        self.new_job_above(0)
    }

    fn new_job_above(&self, mut floor: u64) -> Result<(String, PathBuf)> {
        files::make_private_folder(&self.home)?;
        files::make_private_folder(&self.jobs())?;
        loop {
            let id = match &self.given_id {
                Some(id) => id.clone(),
                None => {
                    let number = counter::next(&self.home, floor, &|| self.last_number())?;
                    index::forget_from(&self.jobs(), number);
                    format!("{ID_PREFIX}{number}")
                }
            };
            let folder = self.jobs().join(&id);
            match fs::create_dir(&folder) {
                // Jobs have been copied into the store.
                Err(error)
                    if error.kind() == ErrorKind::AlreadyExists && self.given_id.is_none() =>
                {
                    floor = self.last_number()
                }
                made => {
                    return made
                        .doing(|| format!("make the folder {}", folder.display()))
                        .map(|()| (id, folder));
                }
            }
        }
    }

    fn all_ids(&self) -> Vec<String> {
        numbered(&self.jobs(), ID_PREFIX)
            .into_iter()
            .map(|number| format!("{ID_PREFIX}{number}"))
            .collect()
    }

    fn folder_of(&self, id: &str) -> Result<PathBuf> {
        let is_an_id = id
            .strip_prefix(ID_PREFIX)
            .is_some_and(|number| number.bytes().all(|byte| byte.is_ascii_digit()));
        Some(self.jobs().join(id)).filter(|folder| is_an_id && folder.is_dir()).ok_or_else(|| {
            let hint = format!("ids look like {ID_PREFIX}12, and are not the scheduler's; `jobtile status` lists them");
            Error::bad_input(Diagnostic::error(format!("there is no job `{id}` in {}", self.home.display())).hint(hint))
        })
    }

    fn job(&self, id: &str) -> Result<Stored> {
        self.look_up(id)?
    }

    /// An id that does not exist is the outer error, and a record that is damaged the inner one.
    fn look_up(&self, id: &str) -> Result<Result<Stored>> {
        let Some((sweep, index)) = id.split_once('.') else {
            return Ok(Stored::open(id, self.folder_of(id)?));
        };
        let missing = || {
            Error::bad_input(
                Diagnostic::error(format!("{sweep} has no member `{id}`"))
                    .hint(format!("`jobtile status {sweep}` lists them")),
            )
        };
        let job = self.job(sweep)?;
        if let Some(far) = &job.intent.far {
            let exists = index
                .parse()
                .is_ok_and(|index| far.members.is_some_and(|last| (0..=last).contains(&index)));
            return exists
                .then(|| Stored::open(id, job.folder().into()))
                .ok_or_else(missing);
        }
        job.members()
            .into_iter()
            .find(|member| member.id == id)
            .map(Ok)
            .ok_or_else(missing)
    }

    /// The plan that a job really ran with. For a script, that of its last `jobtile run`.
    pub fn plan(&self, id: &str) -> Result<Plan> {
        let job = self.job(id)?;
        if let Some(far) = &job.intent.far {
            let Planned { plan, remarks } = self
                .link(&far.host)?
                .call(&Call::Plan(id.into()), &|_| {})
                .result()?;
            return Ok(Plan {
                name: job.intent.name,
                model: plan.into(),
                remarks,
                left_open: None,
            });
        }
        if job.intent.own_script.is_some() {
            let error = Diagnostic::error(format!(
                "{id} is a script that was sent as it stands, so its ranks were not seen"
            ));
            return Err(Error::refused(
                error.hint("`jobtile plan SCRIPT` shows where they would land"),
            ));
        }
        if let Some(first) = job.members().first() {
            return Err(Error::bad_input(
                Diagnostic::error(format!("{id} is a sweep"))
                    .hint(format!("name one of its members, such as {}", first.id)),
            ));
        }
        let runs = job.intent.work.join("runs");
        let unstarted = || {
            Error::refused(
                Diagnostic::error(format!("{id} has no plan, as it has not started"))
                    .hint("`jobtile plan JOB` previews one"),
            )
        };
        let (model, silent) = record::as_run(
            &runs.join(numbered(&runs, "").pop().ok_or_else(unstarted)?.to_string()),
        )?;
        let warning = (!silent.is_empty()).then(|| {
            Diagnostic::warning(format!(
                "no rank has started on {silent}, so its CPUs are only a preview"
            ))
        });
        Ok(Plan {
            name: job.intent.name,
            model,
            remarks: warning.into_iter().collect(),
            left_open: None,
        })
    }
}
