//! The user's folder, and the copies of it in which trials run.
//!
//! A copy stands at the folder's own absolute path below the trial's directory, so that even `../result` stays inside
//! that. So do the copies of the user's other files that the job names. Wherever the job or a small text file spells out
//! one of those paths, the copy has its own instead.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Bytes;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::os::files;
use rustix::fs::{Access, access};

use super::contents::{MAX_REWRITTEN_BYTES, is_compiled_program, small_text};
use super::outside::Outside;
use super::paths::{Redirection, mirrored, replace_paths, spellings};

const MAX_BYTES: u64 = 20 << 30;
const MAX_ENTRIES: usize = 200_000;

/// What stands for a file or a directory in a copy.
enum Entry {
    Directory,
    File {
        bytes: u64,
    },
    /// A link to something that is copied too.
    InnerLink(PathBuf),
    /// A link to a file that a trial cannot change, or that is no file to be copied.
    OuterLink(PathBuf),
}

/// The size and the time of each file, by which a later tuning tells whether the folder has changed.
pub type Stamps = BTreeMap<String, (u64, i64, i64)>;

/// The paths that are not copied.
pub struct Exceptions {
    /// jobtile's own directories, which a trial does without.
    pub left_out: Vec<PathBuf>,
    /// Those that the user wants a trial to use themselves.
    pub in_place: Vec<PathBuf>,
}

/// A folder as it was listed when the tuning began.
pub struct Folder {
    /// Its path, without links.
    pub path: PathBuf,
    /// The files and directories outside it that are copied too.
    pub others: Vec<PathBuf>,
    /// The directories outside it that a trial has empty.
    empty_directories: Vec<PathBuf>,
    /// The longest spelling comes first.
    redirections: Vec<Redirection>,
    /// What is left out of a copy, and what a copy has only a link to.
    exceptions: Exceptions,
    /// Each entry by its absolute path, parents first.
    entries: Vec<(PathBuf, Entry)>,
    /// What a copy takes.
    pub bytes: u64,
    pub stamps: Stamps,
}

/// Notes a file's size and time. An empty file is left out, since it may be where this command's output goes.
pub fn stamp(stamps: &mut Stamps, path: &Path, metadata: &Metadata) {
    if metadata.len() > 0 {
        let stamp = (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        stamps.insert(path.to_string_lossy().into(), stamp);
    }
}

impl Folder {
    /// Lists a folder, and what a job needs from outside it.
    pub fn list(path: PathBuf, outside: Outside, exceptions: Exceptions) -> Result<Self> {
        let mut redirections = outside.redirections;
        for spelling in spellings(&path) {
            let path = path.clone();
            redirections.push(Redirection { spelling, path });
        }
        redirections.sort_by_key(|it| std::cmp::Reverse(it.spelling.len()));
        let mut folder = Self {
            path,
            others: Vec::new(),
            empty_directories: outside.directories.into_iter().collect(),
            redirections,
            exceptions,
            entries: Vec::new(),
            bytes: 0,
            stamps: Stamps::new(),
        };
        // They are sorted, so a directory comes before what it holds.
        for other in outside.copied {
            if !folder.has(&other) && !folder.path.starts_with(&other) {
                folder.others.push(other);
            }
        }
        for root in [&[folder.path.clone()], &folder.others[..]].concat() {
            folder.add(&root, &mut Vec::new())?;
        }
        Ok(folder)
    }

    /// Whether a trial has its own of this path.
    pub fn has(&self, path: &Path) -> bool {
        path.starts_with(&self.path) || self.others.iter().any(|other| path.starts_with(other))
    }

    /// Whether the user wants trials to use this path itself, or a directory that holds it.
    pub fn leaves_in_place(&self, path: &Path) -> bool {
        let in_place = &self.exceptions.in_place;
        in_place.iter().any(|own| path.starts_with(own))
    }

    /// Lists a file, or a directory with all that it holds. `ancestors` has the real path of each directory above it.
    fn add(&mut self, path: &Path, ancestors: &mut Vec<PathBuf>) -> Result<()> {
        // A link that leads nowhere is left out, since writing to it would make a file outside the copy.
        let (Ok(real), Ok(metadata)) = (path.canonicalize(), path.metadata()) else {
            return Ok(());
        };
        let is_left_out = path.ends_with(".git") || self.exceptions.left_out.contains(&real);
        let entry = if real == self.path && ancestors.is_empty() {
            Entry::Directory
        } else if is_left_out {
            return Ok(());
        } else if self.exceptions.in_place.contains(&real) {
            Entry::OuterLink(real.clone())
        } else if real != path && self.has(&real) {
            Entry::InnerLink(real.clone())
        } else if ancestors.iter().any(|ancestor| ancestor.starts_with(&real)) {
            return Ok(());
        } else {
            entry_for(&real, &metadata)
        };
        if metadata.is_file() && !self.exceptions.in_place.contains(&real) {
            stamp(&mut self.stamps, path, &metadata);
        }
        let is_directory = matches!(entry, Entry::Directory);
        if let Entry::File { bytes } = entry {
            self.bytes += bytes;
        }
        self.entries.push((path.into(), entry));
        self.require_within_limits(path)?;
        if is_directory {
            let action = || format!("read {}", path.display());
            ancestors.push(real);
            for child in path.read_dir().context(action)? {
                self.add(&child.context(action)?.path(), ancestors)?;
            }
            ancestors.pop();
        }
        Ok(())
    }

    /// `latest` is the entry that has just been listed.
    fn require_within_limits(&self, latest: &Path) -> Result<()> {
        let excess = if self.bytes > MAX_BYTES {
            Bytes(MAX_BYTES).to_string()
        } else if self.entries.len() > MAX_ENTRIES {
            format!("{MAX_ENTRIES} files")
        } else {
            return Ok(());
        };
        let error = match self.others.iter().find(|other| latest.starts_with(other)) {
            Some(other) => Diagnostic::error(format!(
                "the job names {}, and a trial's copy would hold more than {excess} with that",
                other.display()
            ))
            .hint(format!(
                "if the job only reads it, add --in-place {}",
                other.display()
            )),
            None => Diagnostic::error(format!(
                "each trial runs in a copy of {}, which holds more than {excess}",
                self.path.display()
            ))
            .hint("tune in a folder that has only the job's inputs, or name the large ones with --in-place"),
        };
        Err(Error::refused(error))
    }

    /// Returns the text with the paths of a trial's copies wherever it had the user's own.
    pub fn rebased(&self, text: &str, trial: &Path) -> String {
        replace_paths(text, &self.redirections, trial)
    }

    /// Makes the copy for a trial.
    pub fn copy_into(&self, trial: &Path) -> Result<()> {
        for root in self.others.iter().chain([&self.path]) {
            files::make_directory(&mirrored(trial, root.parent().unwrap_or(root)))?;
        }
        for directory in &self.empty_directories {
            files::make_directory(&mirrored(trial, directory))?;
        }
        for (from, entry) in &self.entries {
            let to = mirrored(trial, from);
            let result = match entry {
                Entry::Directory => fs::create_dir_all(&to),
                Entry::InnerLink(target) => symlink(mirrored(trial, target), &to),
                Entry::OuterLink(target) => symlink(target, &to),
                Entry::File { .. } => self.copy_file(from, &to, trial),
            };
            // The user may have removed a file since it was listed.
            if from.exists() {
                result.context(|| format!("copy {} to {}", from.display(), to.display()))?;
            }
        }
        Ok(())
    }

    /// Gives a trial a file from outside the folder, where the same relative path leads to it.
    pub fn copy_outer_file(&self, file: &Path, trial: &Path) -> Result<()> {
        let copy = mirrored(trial, file);
        files::make_directory(copy.parent().unwrap_or(trial))?;
        let action = || format!("copy {} to {}", file.display(), copy.display());
        // A compiled program may look for its libraries beside its real path.
        let result = match entry_for(file, &file.metadata().context(action)?) {
            Entry::File { .. } if !is_compiled_program(file) => self.copy_file(file, &copy, trial),
            _ => symlink(file, &copy),
        };
        result.context(action)
    }

    fn copy_file(&self, from: &Path, to: &Path, trial: &Path) -> std::io::Result<()> {
        let metadata = from.metadata()?;
        match small_text(from)? {
            Some(text) => fs::write(to, self.rebased(&text, trial))?,
            None => drop(fs::copy(from, to)?),
        }
        // `make` and many a restart go by the times of files.
        let copy = File::open(to)?;
        copy.set_modified(metadata.modified()?)?;
        copy.set_permissions(metadata.permissions())
    }
}

fn entry_for(real: &Path, metadata: &Metadata) -> Entry {
    let is_readable = access(real, Access::READ_OK).is_ok();
    let is_large_and_read_only =
        metadata.len() > MAX_REWRITTEN_BYTES && access(real, Access::WRITE_OK).is_err();
    if is_readable && metadata.is_dir() {
        Entry::Directory
    } else if is_readable && metadata.is_file() && !is_large_and_read_only {
        Entry::File {
            bytes: metadata.len(),
        }
    } else {
        Entry::OuterLink(real.into())
    }
}
