//! The far side's part: chooses the copy that a job runs in, and makes room there for what has changed on the laptop.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::words::list;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::records::home::Home;
use serde::{Deserialize, Serialize};

use super::manifest::{Manifest, Sent};
use super::{MAX_BYTES, Mirror, digest_of, named, side_copy};

#[derive(Serialize, Deserialize)]
pub struct Prepared {
    pub folder: PathBuf,
    /// Positions in the list of files.
    pub lacking: Vec<usize>,
}

/// What it takes to bring a copy up to date.
#[derive(Default)]
struct Changes {
    /// Positions in the list of files.
    lacking: Vec<usize>,
    /// They are as they were sent, and the laptop has changed or deleted them.
    outdated: Vec<PathBuf>,
    /// Both a job and the laptop have changed them.
    contested: Vec<PathBuf>,
    /// Only a job has changed them.
    results: Vec<PathBuf>,
    modes: Vec<(PathBuf, u32)>,
    /// Folders that the laptop no longer has, which go if they are empty.
    emptied: Vec<PathBuf>,
    sent: BTreeMap<PathBuf, Sent>,
}

impl Changes {
    /// The files that a job which is using the copy would see change.
    fn disturbing(&self) -> Vec<PathBuf> {
        [&self.outdated[..], &self.contested].concat()
    }

    fn apply(&self, copy: &Path, tell: Tell<'_>) -> io::Result<()> {
        for path in &self.outdated {
            fs::remove_file(copy.join(path))?;
        }
        for path in self.emptied.iter().rev() {
            let _ = fs::remove_dir(copy.join(path));
        }
        for path in &self.contested {
            let aside = files::move_aside(&copy.join(path), "earlier")?;
            let warning = Diagnostic::warning(format!(
                "{} has changed both here and on the cluster",
                path.display()
            ));
            emit(
                tell,
                [warning.note(format!(
                    "the job gets yours, and the other is kept there as {}",
                    aside.display()
                ))],
            );
        }
        for (path, mode) in &self.modes {
            fs::set_permissions(copy.join(path), fs::Permissions::from_mode(*mode))?;
        }
        if !self.results.is_empty() {
            let note = Diagnostic::advice(format!(
                "these stay as jobs have left them on the cluster: {}",
                named(&self.results)
            ));
            emit(
                tell,
                [note.hint("yours are sent again when you change them")],
            );
        }
        Ok(())
    }
}

impl Mirror {
    /// `is_busy` leaves the job file as it is.
    fn changes(&self, copy: &Path, manifest: &Manifest, is_busy: bool) -> io::Result<Changes> {
        let mut changes = Changes::default();
        // Below a folder that is yet to be made, a link of its name must not be followed.
        let mut new_folders: BTreeSet<&Path> = BTreeSet::new();
        for (position, (entry, digest)) in self.files.iter().enumerate() {
            let (path, whole) = (entry.path(), copy.join(entry.path()));
            let (earlier, mut now) = (
                manifest.sent.get(path),
                Sent {
                    digest: digest.clone(),
                    mode: entry.mode,
                },
            );
            let is_new = path
                .parent()
                .is_some_and(|parent| new_folders.contains(parent));
            let there = whole.symlink_metadata().ok().filter(|_| !is_new);
            let own = there
                .as_ref()
                .map(|about| digest_of(&whole, about))
                .transpose()?;
            let is_newer_there =
                || there.as_ref().and_then(|about| about.modified().ok()) > Some(entry.modified);
            let mut is_lacking = true;
            match (own, earlier) {
                (None, _) => {}
                (Some(own), _) if own == *digest => {
                    is_lacking = false;
                    if earlier.is_none_or(|earlier| earlier.mode != entry.mode)
                        && !whole.is_symlink()
                    {
                        changes.modes.push((
                            path.into(),
                            if entry.is_directory() {
                                entry.mode | 0o700
                            } else {
                                entry.mode
                            },
                        ));
                    }
                }
                (Some(_), Some(earlier)) if is_busy && self.job_file.as_deref() == Some(path) => {
                    (now, is_lacking) = (earlier.clone(), false);
                }
                (Some(own), Some(earlier)) if own == earlier.digest && !own.is_empty() => {
                    changes.outdated.push(path.into())
                }
                (Some(_), _)
                    if !entry.is_directory()
                        && earlier.map_or(!manifest.is_known && is_newer_there(), |earlier| {
                            earlier.digest == *digest
                        }) =>
                {
                    changes.results.push(path.into());
                    is_lacking = false;
                }
                (Some(_), _) => changes.contested.push(path.into()),
            }
            if is_lacking {
                changes.lacking.push(position);
                new_folders.extend(entry.is_directory().then_some(path));
            }
            changes.sent.insert(path.into(), now);
        }
        for (path, earlier) in manifest
            .sent
            .iter()
            .filter(|(path, _)| !changes.sent.contains_key(*path))
        {
            let whole = copy.join(path);
            let is_behind_link = path
                .ancestors()
                .skip(1)
                .any(|part| part.file_name().is_some() && copy.join(part).is_symlink());
            let is_moved = changes
                .contested
                .iter()
                .any(|folder| path.starts_with(folder));
            match whole.symlink_metadata() {
                Ok(_) if is_behind_link || is_moved => {}
                Ok(about) if about.is_dir() => changes.emptied.push(path.clone()),
                Ok(about) if digest_of(&whole, &about)? == earlier.digest => {
                    changes.outdated.push(path.clone())
                }
                _ => {}
            }
        }
        Ok(changes)
    }

    fn main_copy(&self, home: &Home) -> Result<PathBuf> {
        // The first release gave the users of a shared directory no parts of their own.
        let old = self
            .shared_directory
            .as_ref()
            .map(|named| files::with_home(named).join("folders").join(&self.name));
        if let Some(old) = old.filter(|old| old.is_dir()) {
            return files::absolute(old);
        }
        let folders = home
            .make_shared_as(self.shared_directory.as_deref())?
            .join("folders");
        files::make_private_directory(&folders)?;
        Ok(folders.join(&self.name))
    }

    /// The copy that holds the results of the jobs that this one follows, and whether it must run in that.
    fn starting_point(&self, main: &Path, store: &dyn JobsOnCluster) -> Result<(PathBuf, bool)> {
        let mut copies = BTreeSet::new();
        for id in &self.follows {
            let Some((folder, is_active)) = store.submitted_from(id) else {
                continue;
            };
            if side_copy::is_unmerged(main, &folder) || folder == main && is_active {
                copies.insert(folder);
            }
        }
        if copies.len() > 1 {
            let error = Diagnostic::error(format!(
                "{} run in different copies of this folder",
                list(&self.follows)
            ));
            return Err(Error::refused(error.hint(
                "submit the job when they have ended, and their results are in one",
            )));
        }
        Ok(copies
            .pop_first()
            .map_or((main.into(), false), |copy| (copy, true)))
    }

    /// Nothing if more would have to be sent than is allowed. What lies within `unlimited` does not count.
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
        let users_of = |copy: &Path| -> Vec<&ActiveJob> {
            active.iter().filter(|job| job.directory == copy).collect()
        };
        if users_of(&main).is_empty() {
            side_copy::merge_idle(&main, &|side| users_of(side).is_empty(), tell)?;
        }
        let (mut copy, is_bound) = self.starting_point(&main, store)?;
        let (mut manifest, users) = (Manifest::of(&copy)?, users_of(&copy));
        let mut changes = self
            .changes(&copy, &manifest, !users.is_empty())
            .context(updating)?;
        let counts = |position: &&usize| {
            !unlimited
                .iter()
                .any(|path| self.files[**position].0.path().starts_with(path))
        };
        if changes
            .lacking
            .iter()
            .filter(counts)
            .map(|position| self.files[*position].0.bytes())
            .sum::<u64>()
            > MAX_BYTES
        {
            return Ok(None);
        }
        if !users.is_empty() && !changes.disturbing().is_empty() {
            let ids = list(users.iter().map(|job| &job.id));
            let cause = format!("{} would change under {ids}", named(&changes.disturbing()));
            let refusal = |why: &str| {
                let error = Diagnostic::error(&cause)
                    .note(why)
                    .note("nothing was queued");
                Error::refused(error.hint(
                        "wait for that to end, or send the file with [[stage_in]] to a `directory` of the job's own",
                    ))
            };
            if is_bound {
                return Err(refusal(
                    "the job cannot have a copy of the folder to itself, since it follows one that uses this",
                ));
            }
            let since = users
                .iter()
                .map(|job| job.submitted)
                .min()
                .unwrap_or_default();
            let Some(side) = side_copy::make(&main, &mut manifest, since).context(updating)? else {
                return Err(refusal(
                    "the folder holds too many results for the job to have a copy to itself",
                ));
            };
            let note = Diagnostic::advice(format!(
                "{cause}, so the job gets a copy of the folder to itself"
            ));
            emit(
                tell,
                [note.note(
                    "its results join the others at the first submission after both have ended",
                )],
            );
            changes = self.changes(&side, &manifest, false).context(updating)?;
            copy = side;
        }
        changes.apply(&copy, tell).context(updating)?;
        // A file that then fails to arrive is simply absent, and is sent with the next job.
        Manifest {
            sent: changes.sent,
            ..manifest
        }
        .save(&copy)?;
        Ok(Some(Prepared {
            folder: copy,
            lacking: changes.lacking,
        }))
    }
}

/// What the update of a copy must know of the jobs that may be using it.
pub trait JobsOnCluster {
    /// The directory that a job was submitted from, and whether the job may still use it.
    fn submitted_from(&self, id: &str) -> Option<(PathBuf, bool)>;

    /// The jobs that have not ended. A job whose scheduler does not answer counts among them.
    fn active_jobs(&self) -> Vec<ActiveJob>;
}

/// A job that may be using a copy.
pub struct ActiveJob {
    pub id: String,
    /// The folder that it was submitted from.
    pub directory: PathBuf,
    /// In seconds since 1970.
    pub submitted: u64,
}
