//! The user's folder, and the copies of it in which trials run.
//!
//! A copy stands at the folder's own absolute path below the trial's directory, so that even `../result` stays inside
//! that. Wherever the job or a small text file spells out the folder's path, the copy has its own instead.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Bytes;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::os::files;
use rustix::fs::{Access, access};

const MAX_BYTES: u64 = 20 << 30;
const MAX_ENTRIES: usize = 200_000;
/// A larger file is taken for data, and is not searched for the folder's path.
const MAX_REWRITTEN_BYTES: u64 = 1 << 20;

/// What stands for a file or a directory in a copy.
enum Entry {
    Directory,
    File {
        bytes: u64,
    },
    /// A link to something inside the folder, by its path there.
    InnerLink(PathBuf),
    /// A link to a file that a trial cannot change, or that is no file to be copied.
    OuterLink(PathBuf),
}

/// The size and the time of each file, by which a later tuning tells whether the folder has changed.
pub type Stamps = BTreeMap<String, (u64, i64, i64)>;

/// A folder as it was listed when the tuning began.
pub struct Folder {
    /// Its path, without links.
    pub path: PathBuf,
    /// The ways in which a job may spell that path, the longest first.
    spellings: Vec<String>,
    /// Each entry by its path inside the folder, parents first.
    entries: Vec<(PathBuf, Entry)>,
    /// What a copy takes.
    pub bytes: u64,
    pub stamps: Stamps,
}

/// Where an absolute path lies below a trial's directory.
pub fn mirrored(trial: &Path, path: &Path) -> PathBuf {
    trial.join(path.strip_prefix("/").unwrap_or(path))
}

/// Notes a file's size and time. An empty file is left out, since it may be where this command's output goes.
pub fn stamp(stamps: &mut Stamps, path: &Path, metadata: &Metadata) {
    if metadata.len() > 0 {
        let stamp = (metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        stamps.insert(path.to_string_lossy().into(), stamp);
    }
}

/// The folder's own path, and those that lead to it by way of a variable such as `HOME` or `SCRATCH`.
fn spellings(path: &Path) -> Vec<String> {
    let mut spellings = vec![path.to_string_lossy().into_owned()];
    for (name, value) in std::env::vars_os() {
        let (name, start) = (name.to_string_lossy(), PathBuf::from(value));
        if start.is_relative() {
            continue;
        }
        let Ok(real_start) = start.canonicalize() else {
            continue;
        };
        let Ok(rest) = path.strip_prefix(real_start) else {
            continue;
        };
        let whole: PathBuf = start.join(rest).components().collect();
        spellings.push(whole.to_string_lossy().into());
        // A variable that names the folder itself is given another value, and those of the shell change with each `cd`.
        if rest.as_os_str().is_empty() || name.ends_with("PWD") {
            continue;
        }
        spellings.push(format!("${name}/{}", rest.display()));
        spellings.push(format!("${{{name}}}/{}", rest.display()));
        if name == "HOME" {
            spellings.push(format!("~/{}", rest.display()));
        }
    }
    spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
    spellings
}

fn is_part_of_a_name(character: char) -> bool {
    character.is_alphanumeric() || "_-.+".contains(character)
}

/// Replaces each of the `spellings` that stands in `text` as a whole path, or as the start of one.
fn replace_paths(text: &str, spellings: &[String], new: &str) -> String {
    let mut result = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        let after = spellings
            .iter()
            .filter_map(|spelling| rest.strip_prefix(spelling.as_str()))
            .find(|after| !after.starts_with(is_part_of_a_name));
        match after {
            Some(after) if !ends_inside_a_path(&text[..text.len() - rest.len()]) => {
                result += new;
                rest = after;
            }
            _ => {
                result.push(character);
                rest = &rest[character.len_utf8()..];
            }
        }
    }
    result
}

/// Whether a path that follows this text would only be the tail of a longer one. An option such as `-o` is no path.
fn ends_inside_a_path(text: &str) -> bool {
    let word = &text[text.trim_end_matches(is_part_of_a_name).len()..];
    text.ends_with('}') || (!word.is_empty() && !word.starts_with('-'))
}

impl Folder {
    /// Lists a folder, without the directories in `left_out`.
    pub fn list(path: PathBuf, left_out: &[PathBuf]) -> Result<Self> {
        let mut folder = Self {
            spellings: spellings(&path),
            path,
            entries: Vec::new(),
            bytes: 0,
            stamps: Stamps::new(),
        };
        let mut ancestors = vec![folder.path.clone()];
        folder.add_children(Path::new(""), &mut ancestors, left_out)?;
        Ok(folder)
    }

    /// `ancestors` has the real path of `inner` and of each directory that leads to it.
    fn add_children(
        &mut self,
        inner: &Path,
        ancestors: &mut Vec<PathBuf>,
        left_out: &[PathBuf],
    ) -> Result<()> {
        let directory = self.path.join(inner);
        let action = || format!("read {}", directory.display());
        for child in directory.read_dir().context(action)? {
            let child = child.context(action)?;
            let inner = inner.join(child.file_name());
            // A link that leads nowhere is left out, since writing to it would make a file outside the copy.
            let (Ok(real), Ok(metadata)) = (child.path().canonicalize(), child.path().metadata())
            else {
                continue;
            };
            if child.file_name() == ".git" || left_out.contains(&real) {
                continue;
            }
            let entry = match real.strip_prefix(&self.path) {
                Ok(target) if target != inner => Entry::InnerLink(target.into()),
                _ if ancestors.iter().any(|ancestor| ancestor.starts_with(&real)) => continue,
                _ => entry_for(&real, &metadata),
            };
            if metadata.is_file() {
                stamp(&mut self.stamps, &child.path(), &metadata);
            }
            let is_directory = matches!(entry, Entry::Directory);
            if let Entry::File { bytes } = entry {
                self.bytes += bytes;
            }
            self.entries.push((inner.clone(), entry));
            self.require_within_limits()?;
            if is_directory {
                ancestors.push(real);
                self.add_children(&inner, ancestors, left_out)?;
                ancestors.pop();
            }
        }
        Ok(())
    }

    fn require_within_limits(&self) -> Result<()> {
        let excess = if self.bytes > MAX_BYTES {
            Bytes(MAX_BYTES).to_string()
        } else if self.entries.len() > MAX_ENTRIES {
            format!("{MAX_ENTRIES} files")
        } else {
            return Ok(());
        };
        let message = format!(
            "each trial runs in a copy of {}, which holds more than {excess}",
            self.path.display()
        );
        let hint = "tune in a folder that has only the job's inputs, or make large inputs read-only, so that they are linked";
        Err(Error::refused(Diagnostic::error(message).hint(hint)))
    }

    /// Returns the text with the path of a trial's copy wherever it had the folder's.
    pub fn rebased(&self, text: &str, trial: &Path) -> String {
        if !self.spellings.iter().any(|path| text.contains(path)) {
            return text.into();
        }
        let copy = mirrored(trial, &self.path);
        replace_paths(text, &self.spellings, &copy.to_string_lossy())
    }

    /// Makes the copy for a trial.
    pub fn copy_into(&self, trial: &Path) -> Result<()> {
        let copy = mirrored(trial, &self.path);
        files::make_directory(&copy)?;
        for (inner, entry) in &self.entries {
            let (from, to) = (self.path.join(inner), copy.join(inner));
            let result = match entry {
                Entry::Directory => fs::create_dir(&to),
                Entry::InnerLink(target) => symlink(copy.join(target), &to),
                Entry::OuterLink(target) => symlink(target, &to),
                Entry::File { .. } => self.copy_file(&from, &to, trial),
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
        let mut text = None;
        if metadata.len() <= MAX_REWRITTEN_BYTES {
            text = String::from_utf8(fs::read(from)?).ok();
        }
        match text.filter(|text| !text.contains('\0')) {
            Some(text) => fs::write(to, self.rebased(&text, trial))?,
            None => drop(fs::copy(from, to)?),
        }
        // `make` and many a restart go by the times of files.
        let copy = File::open(to)?;
        copy.set_modified(metadata.modified()?)?;
        copy.set_permissions(metadata.permissions())
    }
}

fn is_compiled_program(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x7fELF"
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_replaced() {
        let spellings = ["/data/run".to_owned(), "~/run".to_owned()];
        for (text, expected) in [
            ("cd /data/run", "cd /copy"),
            ("--out=/data/run/a:~/run/b", "--out=/copy/a:/copy/b"),
            ("-o/data/run/a \"/data/run\"", "-o/copy/a \"/copy\""),
            ("/data/run2 /data/run.old", "/data/run2 /data/run.old"),
            ("/old/data/run ${X}/data/run", "/old/data/run ${X}/data/run"),
        ] {
            assert_eq!(replace_paths(text, &spellings, "/copy"), expected);
        }
    }
}
