//! The far side's copy of the folder that a job is submitted from. It stays, so that one job finds another's results.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::words::count;
use serde::{Deserialize, Serialize};

use super::{Call, Compared, Link};
use crate::error::{Context, Error, Result, Tell, say};
use crate::store::{Store, short_hash};
use crate::system::files;

/// More than this is rarely meant, and better copied by a tool that can resume.
const MOST_BYTES: u64 = 1024 * MIB;
const MOST_FILES: usize = 20_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Mirror {
    name: String,
    shared_directory: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    path: OsString,
    modified: SystemTime,
    mode: u32,
    content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
enum Content {
    Folder,
    File { bytes: u64 },
    Link(OsString),
}

impl Entry {
    fn bytes(&self) -> u64 {
        if let Content::File { bytes } = self.content { bytes } else { 0 }
    }
}

/// Hidden files are left out, since keys and histories are among them.
fn list(root: &Path, below: &Path, store: &Path, entries: &mut Vec<Entry>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(below))? {
        let entry = entry?;
        if entry.file_name().as_bytes().starts_with(b".") || entry.path() == store || entries.len() > MOST_FILES {
            continue;
        }
        let (about, path) = (entry.metadata()?, below.join(entry.file_name()));
        let content = match about.file_type() {
            kind if kind.is_dir() => Content::Folder,
            kind if kind.is_file() => Content::File { bytes: about.len() },
            kind if kind.is_symlink() => Content::Link(fs::read_link(entry.path())?.into()),
            _ => continue,
        };
        entries.push(Entry {
            path: path.clone().into(),
            modified: about.modified()?,
            mode: about.mode() & 0o777,
            content,
        });
        if about.is_dir() {
            list(root, &path, store, entries)?;
        }
    }
    Ok(())
}

impl Mirror {
    /// Brings the copy of `folder` up to date.
    pub fn send(
        folder: &Path,
        shared_directory: Option<String>,
        store: &Store,
        link: &Link,
        tell: Tell<'_>,
    ) -> Result<Self> {
        let stem =
            folder.file_name().unwrap_or_default().to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let hash = short_hash(&[store.name()?.as_bytes(), folder.as_os_str().as_bytes()].concat());
        let mirror = Self { name: format!("{stem}-{}", &hash[..8]), shared_directory };
        let is_home = std::env::var_os("HOME").is_some_and(|home| Path::new(&home).starts_with(folder));
        let mut entries = Vec::new();
        if !is_home {
            list(folder, Path::new(""), store.home(), &mut entries)
                .doing(|| format!("read all of {}", folder.display()))?;
        }
        let Compared { folder: there, lacking } =
            link.call(&Call::Compare(mirror.clone(), entries.clone()), tell).result()?;
        let lacking: Vec<Entry> = lacking.iter().filter_map(|position| entries.get(*position).cloned()).collect();
        let bytes: u64 = lacking.iter().map(Entry::bytes).sum();
        if bytes > MOST_BYTES || entries.len() > MOST_FILES {
            let error = Diagnostic::error(format!(
                "{} has over {} or {MOST_FILES} files to copy to {}",
                folder.display(),
                Bytes(MOST_BYTES),
                link.host
            ));
            return Err(Error::refused(
                error.hint("submit from a smaller folder, or give `directory` as an absolute path on the cluster"),
            ));
        }
        let payload = |out: &mut dyn Write| {
            lacking.iter().filter(|entry| entry.bytes() > 0).try_for_each(|entry| {
                let path = folder.join(&entry.path);
                let sent = File::open(&path).and_then(|file| io::copy(&mut file.take(entry.bytes()), out));
                let sent =
                    sent.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?;
                (sent == entry.bytes())
                    .then_some(())
                    .ok_or_else(|| io::Error::other(format!("{} has changed", path.display())))
            })
        };
        if !lacking.is_empty() {
            link.send(&Call::Receive(mirror.clone(), lacking.clone()), &payload)?;
        }
        let copied = match lacking.iter().filter(|entry| !matches!(entry.content, Content::Folder)).count() {
            _ if is_home => "nothing is copied from a home folder".into(),
            files => format!("{} copied from this folder, hidden ones aside", count(files as u64, "new file")),
        };
        say(tell, [Diagnostic::advice(format!("the job's folder is {}:{}; {copied}", link.host, there.display()))]);
        Ok(mirror)
    }

    pub fn folder(&self, store: &Store) -> Result<PathBuf> {
        Ok(store.shared_as(self.shared_directory.as_deref())?.join("folders").join(&self.name))
    }

    /// A file that is newer there is a job's result, and stays.
    pub fn compare(&self, store: &Store, entries: &[Entry]) -> Result<Compared> {
        let folder = self.folder(store)?;
        files::make_folder(&folder)?;
        let is_lacking = |entry: &Entry| {
            folder
                .join(&entry.path)
                .symlink_metadata()
                .and_then(|about| about.modified())
                .map_or(true, |there| !matches!(entry.content, Content::Folder) && there < entry.modified)
        };
        let lacking =
            entries.iter().enumerate().filter(|(_, entry)| is_lacking(entry)).map(|(position, _)| position).collect();
        Ok(Compared { folder, lacking })
    }

    pub fn receive(&self, store: &Store, entries: &[Entry], input: &mut dyn Read) -> Result<()> {
        let folder = self.folder(store)?;
        entries.iter().try_for_each(|entry| {
            let path = folder.join(&entry.path);
            place(entry, &path, input).doing(|| format!("write {}", path.display()))
        })
    }
}

/// By rename, so that a running job keeps the file that it has open, and none finds half of one.
fn place(entry: &Entry, path: &Path, input: &mut dyn Read) -> io::Result<()> {
    match &entry.content {
        Content::Folder => fs::create_dir_all(path),
        Content::Link(target) => {
            let _ = fs::remove_file(path);
            std::os::unix::fs::symlink(target, path)
        }
        Content::File { bytes } => {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            if io::copy(&mut input.take(*bytes), &mut file)? < *bytes {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            file.as_file().set_permissions(fs::Permissions::from_mode(entry.mode))?;
            file.as_file().set_modified(entry.modified)?;
            Ok(file.into_temp_path().persist(path)?)
        }
    }
}
