//! Chooses the copy that a job runs in, and makes room there for what has changed on the client.
//! This runs on the remote side.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::list;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::records::home::Home;
use serde::{Deserialize, Serialize};

use super::changes::Changes;
use super::manifest::Manifest;
use super::{MAX_BYTES, Mirror, list_paths, side_copy};

/// What the update of a copy must know of the jobs that may be using it.
pub trait JobsOnCluster {
    /// The directory that a job was submitted from, if the store has the job.
    fn submitted_from(&self, id: &str) -> Option<SubmitDirectory>;

    /// The jobs that have not ended. A job whose scheduler does not answer counts among them.
    fn active_jobs(&self) -> Vec<ActiveJob>;
}

/// The directory that a job was submitted from.
pub struct SubmitDirectory {
    /// Its path on the cluster.
    pub path: PathBuf,
    /// Whether the job may still use it.
    pub is_in_use: bool,
}

/// A job that may be using a copy.
pub struct ActiveJob {
    /// The job's id.
    pub id: String,
    /// The directory that it was submitted from.
    pub directory: PathBuf,
    /// When it was submitted, in seconds since 1970.
    pub submitted: u64,
}

/// A copy that is ready for the client's files.
#[derive(Serialize, Deserialize)]
pub struct Prepared {
    /// Where the copy is.
    pub directory: PathBuf,
    /// The files that the client must send, as positions in its list.
    pub lacking: Vec<usize>,
}

impl Mirror {
    /// Chooses a copy for the job, and makes it ready. Returns `None` if more would have to be sent
    /// than is allowed. What lies within `unlimited` does not count towards that.
    pub fn prepare(
        &self,
        unlimited: &[PathBuf],
        home: &Home,
        store: &dyn JobsOnCluster,
        tell: Tell<'_>,
    ) -> Result<Option<Prepared>> {
        let main = self.main_copy(home)?;
        files::make_private_directory(&main)?;
        let updating = || format!("update {}", main.display());
        let active = store.active_jobs();
        if jobs_in(&main, &active).is_empty() {
            side_copy::merge_idle(&main, &|side| jobs_in(side, &active).is_empty(), tell)?;
        }

        let required = self.required_copy(&main, store)?;
        let is_required = required.is_some();
        let mut copy = required.unwrap_or_else(|| main.clone());
        let mut manifest = Manifest::of(&copy)?;
        let jobs = jobs_in(&copy, &active);
        let mut changes =
            Changes::find(self, &copy, &manifest, !jobs.is_empty()).context(updating)?;
        if self.limited_bytes(&changes.lacking, unlimited) > MAX_BYTES {
            return Ok(None);
        }

        let disturbed = changes.disturbed_files();
        if !jobs.is_empty() && !disturbed.is_empty() {
            let ids = list(jobs.iter().map(|job| &job.id));
            let problem = format!("{} would change under {ids}", list_paths(&disturbed));
            if is_required {
                let reason = "the job cannot have a copy of the folder to itself, \
                              since it follows one that uses this";
                return Err(refusal(&problem, reason));
            }
            let since = jobs
                .iter()
                .map(|job| job.submitted)
                .min()
                .unwrap_or_default();
            let Some(side) = side_copy::make(&main, &mut manifest, since).context(updating)? else {
                let reason =
                    "the folder holds too many results for the job to have a copy to itself";
                return Err(refusal(&problem, reason));
            };
            let advice = Diagnostic::advice(format!(
                "{problem}, so the job gets a copy of the folder to itself"
            ))
            .note("its results join the others at the first submission after both have ended");
            emit(tell, [advice]);
            changes = Changes::find(self, &side, &manifest, false).context(updating)?;
            copy = side;
        }

        changes.apply(&copy, tell).context(updating)?;
        // A file that then fails to arrive is simply absent, and is sent with the next job.
        manifest.sent = changes.sent;
        manifest.save(&copy)?;
        Ok(Some(Prepared {
            directory: copy,
            lacking: changes.lacking,
        }))
    }

    /// The path of the copy that jobs run in unless they need a side copy.
    fn main_copy(&self, home: &Home) -> Result<PathBuf> {
        // The first release gave the users of a shared directory no parts of their own.
        if let Some(shared) = &self.shared_directory {
            let old = files::with_home(shared).join("folders").join(&self.name);
            if old.is_dir() {
                return files::absolute(old);
            }
        }
        let copies = home
            .make_shared_as(self.shared_directory.as_deref())?
            .join("folders");
        files::make_private_directory(&copies)?;
        Ok(copies.join(&self.name))
    }

    /// The copy that the job must run in, if only that will hold the results of the jobs it
    /// follows.
    fn required_copy(&self, main: &Path, store: &dyn JobsOnCluster) -> Result<Option<PathBuf>> {
        let mut copies = BTreeSet::new();
        for id in &self.follows {
            let Some(SubmitDirectory { path, is_in_use }) = store.submitted_from(id) else {
                continue;
            };
            if side_copy::is_unmerged(main, &path) || (path == main && is_in_use) {
                copies.insert(path);
            }
        }
        if copies.len() > 1 {
            let error = Diagnostic::error(format!(
                "{} run in different copies of this folder",
                list(&self.follows)
            ))
            .hint("submit the job when they have ended, and their results are in one");
            return Err(Error::refused(error));
        }
        Ok(copies.pop_first())
    }

    /// The size of the files at these positions, but for those within `unlimited`.
    fn limited_bytes(&self, positions: &[usize], unlimited: &[PathBuf]) -> u64 {
        let mut bytes = 0;
        for &position in positions {
            let entry = &self.files[position].entry;
            if !unlimited.iter().any(|path| entry.path().starts_with(path)) {
                bytes += entry.bytes();
            }
        }
        bytes
    }
}

fn jobs_in<'a>(copy: &Path, active: &'a [ActiveJob]) -> Vec<&'a ActiveJob> {
    active.iter().filter(|job| job.directory == copy).collect()
}

/// Refuses a job that would change an active job's files, and cannot have a side copy for `reason`.
fn refusal(problem: &str, reason: &str) -> Error {
    let error = Diagnostic::error(problem)
        .note(reason)
        .note("nothing was queued")
        .hint(
            "wait for that to end, \
         or send the file with [[stage_in]] to a `directory` of the job's own",
        );
    Error::refused(error)
}
