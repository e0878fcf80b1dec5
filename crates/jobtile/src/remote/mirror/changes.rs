//! Finds what it takes to bring a copy up to date, by a three-way comparison of each file: as the
//! client has it, as it was last sent, and as the copy has it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;

use super::manifest::{Manifest, SentFile};
use super::{ListedFile, Mirror, digest_of, list_paths};

/// What it takes to bring a copy up to date. Its paths are relative to the copy.
#[derive(Default)]
pub struct Changes {
    /// The files that the client must send, as positions in its list.
    pub lacking: Vec<usize>,
    /// The files that are as they were sent, and that the client has changed or deleted.
    outdated: Vec<PathBuf>,
    /// The files that both a job and the client have changed.
    conflicts: Vec<PathBuf>,
    /// The files that only a job has changed.
    results: Vec<PathBuf>,
    /// The files that need only new permission bits.
    modes: Vec<(PathBuf, u32)>,
    /// The directories that the client no longer has, which go if they are empty.
    deleted_directories: Vec<PathBuf>,
    /// What the manifest says once the changes are made.
    pub sent: BTreeMap<PathBuf, SentFile>,
}

/// How a file in the copy stands to the client's.
enum Comparison<'a> {
    /// The copy has nothing of that name.
    Absent,
    /// Both have the same content.
    Same,
    /// It is the job file, which differs but is left as it was sent while the copy is in use.
    JobFileInUse(&'a SentFile),
    /// Only the client has changed it.
    Outdated,
    /// Only a job has changed it.
    Result,
    /// Both have changed it.
    Conflict,
}

impl Changes {
    /// Compares the client's files with `copy`. `is_in_use` says whether an active job runs there.
    pub fn find(
        mirror: &Mirror,
        copy: &Path,
        manifest: &Manifest,
        is_in_use: bool,
    ) -> io::Result<Self> {
        let mut changes = Self::default();
        // Below a directory that is yet to be made, a link of its name must not be followed.
        let mut new_directories: BTreeSet<&Path> = BTreeSet::new();
        for (position, file) in mirror.files.iter().enumerate() {
            let path = file.entry.path();
            let comparison = if path
                .parent()
                .is_some_and(|parent| new_directories.contains(parent))
            {
                Comparison::Absent
            } else {
                let is_job_file_in_use = is_in_use && mirror.job_file.as_deref() == Some(path);
                compare(file, copy, manifest, is_job_file_in_use)?
            };

            let mut sent = SentFile {
                digest: file.digest.clone(),
                mode: file.entry.mode,
            };
            match comparison {
                Comparison::Absent => {}
                Comparison::Same => changes.note_mode(file, copy, manifest),
                Comparison::JobFileInUse(earlier) => sent = earlier.clone(),
                Comparison::Outdated => changes.outdated.push(path.into()),
                Comparison::Result => changes.results.push(path.into()),
                Comparison::Conflict => changes.conflicts.push(path.into()),
            }
            changes.sent.insert(path.into(), sent);

            if matches!(
                comparison,
                Comparison::Absent | Comparison::Outdated | Comparison::Conflict
            ) {
                changes.lacking.push(position);
                if file.entry.is_directory() {
                    new_directories.insert(path);
                }
            }
        }
        changes.note_deletions(copy, manifest)?;
        Ok(changes)
    }

    /// Notes a file's permission bits if they are not those that were last sent.
    fn note_mode(&mut self, file: &ListedFile, copy: &Path, manifest: &Manifest) {
        let entry = &file.entry;
        let earlier = manifest.sent.get(entry.path());
        let is_as_sent = earlier.is_some_and(|earlier| earlier.mode == entry.mode);
        if is_as_sent || copy.join(entry.path()).is_symlink() {
            return;
        }
        let mode = if entry.is_directory() {
            entry.mode | 0o700
        } else {
            entry.mode
        };
        self.modes.push((entry.path().into(), mode));
    }

    /// Notes what the client has deleted since it last sent, unless a job has changed it.
    fn note_deletions(&mut self, copy: &Path, manifest: &Manifest) -> io::Result<()> {
        for (path, earlier) in &manifest.sent {
            if self.sent.contains_key(path) {
                continue;
            }
            let is_behind_link = path
                .ancestors()
                .skip(1)
                .any(|ancestor| ancestor.file_name().is_some() && copy.join(ancestor).is_symlink());
            let is_moved_aside = self
                .conflicts
                .iter()
                .any(|conflict| path.starts_with(conflict));
            if is_behind_link || is_moved_aside {
                continue;
            }
            let absolute = copy.join(path);
            let Ok(metadata) = absolute.symlink_metadata() else {
                continue;
            };
            if metadata.is_dir() {
                self.deleted_directories.push(path.clone());
            } else if digest_of(&absolute, &metadata)? == earlier.digest {
                self.outdated.push(path.clone());
            }
        }
        Ok(())
    }

    /// The files that a job which is using the copy would see change.
    pub fn disturbed_files(&self) -> Vec<PathBuf> {
        [&self.outdated[..], &self.conflicts].concat()
    }

    /// Makes room in the copy for the files that the client is about to send.
    pub fn apply(&self, copy: &Path, tell: Tell<'_>) -> io::Result<()> {
        for path in &self.outdated {
            fs::remove_file(copy.join(path))?;
        }
        for path in self.deleted_directories.iter().rev() {
            let _ = fs::remove_dir(copy.join(path));
        }
        for path in &self.conflicts {
            let aside = files::move_aside(&copy.join(path), "earlier")?;
            let warning = Diagnostic::warning(format!(
                "{} has changed both here and on the cluster",
                path.display()
            ))
            .note(format!(
                "the job gets yours, and the other is kept there as {}",
                aside.display()
            ));
            emit(tell, [warning]);
        }
        for (path, mode) in &self.modes {
            fs::set_permissions(copy.join(path), fs::Permissions::from_mode(*mode))?;
        }
        if !self.results.is_empty() {
            let advice = Diagnostic::advice(format!(
                "these stay as jobs have left them on the cluster: {}",
                list_paths(&self.results)
            ))
            .hint("yours are sent again when you change them");
            emit(tell, [advice]);
        }
        Ok(())
    }
}

fn compare<'a>(
    file: &ListedFile,
    copy: &Path,
    manifest: &'a Manifest,
    is_job_file_in_use: bool,
) -> io::Result<Comparison<'a>> {
    let absolute = copy.join(file.entry.path());
    let Ok(metadata) = absolute.symlink_metadata() else {
        return Ok(Comparison::Absent);
    };
    let digest_in_copy = digest_of(&absolute, &metadata)?;
    if digest_in_copy == file.digest {
        return Ok(Comparison::Same);
    }
    let has_only_job_changed = match manifest.sent.get(file.entry.path()) {
        Some(earlier) => {
            if is_job_file_in_use {
                return Ok(Comparison::JobFileInUse(earlier));
            }
            if digest_in_copy == earlier.digest && !digest_in_copy.is_empty() {
                return Ok(Comparison::Outdated);
            }
            earlier.digest == file.digest
        }
        // For a copy that has no manifest, only the times can tell.
        None => {
            !manifest.is_known
                && metadata
                    .modified()
                    .is_ok_and(|time| time > file.entry.modified)
        }
    };
    if has_only_job_changed && !file.entry.is_directory() {
        Ok(Comparison::Result)
    } else {
        Ok(Comparison::Conflict)
    }
}
