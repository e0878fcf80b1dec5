//! The far side's copy of the folder that a job is submitted from. It stays, so that one job finds another's results.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::words::count;
use serde::{Deserialize, Serialize};

use super::{Call, Compared, Link};
use crate::error::{Context, Error, Result};
use crate::message::{Tell, say};
use crate::store::{Store, short_hash};
use crate::system::files;
use crate::transfer::local::{below, walk};
use crate::transfer::{Fault, Watch};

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
    /// Nothing for what is no file, folder or link. `whole` is where it is, and `path` what it is called.
    fn new(whole: &Path, path: PathBuf, about: &fs::Metadata) -> io::Result<Option<Self>> {
        let content = match about.file_type() {
            kind if kind.is_dir() => Content::Folder,
            kind if kind.is_file() => Content::File { bytes: about.len() },
            kind if kind.is_symlink() => Content::Link(fs::read_link(whole)?.into()),
            _ => return Ok(None),
        };
        Ok(Some(Self { path: path.into(), modified: about.modified()?, mode: about.mode() & 0o777, content }))
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    pub fn bytes(&self) -> u64 {
        if let Content::File { bytes } = self.content { bytes } else { 0 }
    }
}

/// A file, or a folder and all in it, under the path `name`.
pub fn entries(root: &Path, name: &Path) -> io::Result<Vec<Entry>> {
    let each = walk(root)?.into_iter().map(|(part, about)| Entry::new(&below(root, &part), below(name, &part), &about));
    each.filter_map(io::Result::transpose).collect()
}

/// Hidden files are left out, since keys and histories are among them.
fn list(root: &Path, within: &Path, left_out: &BTreeSet<PathBuf>, entries: &mut Vec<Entry>) -> io::Result<()> {
    for entry in fs::read_dir(root.join(within))? {
        let entry = entry?;
        if entry.file_name().as_bytes().starts_with(b".")
            || left_out.contains(&entry.path())
            || entries.len() > MOST_FILES
        {
            continue;
        }
        let (about, path) = (entry.metadata()?, within.join(entry.file_name()));
        entries.extend(Entry::new(&entry.path(), path.clone(), &about)?);
        if about.is_dir() {
            list(root, &path, left_out, entries)?;
        }
    }
    Ok(())
}

/// The files' bytes, one after another. `sent` is told of each lot.
pub fn write_contents(root: &Path, entries: &[Entry], out: &mut dyn Write, sent: &dyn Fn(u64)) -> io::Result<()> {
    entries.iter().filter(|entry| entry.bytes() > 0).try_for_each(|entry| {
        let path = below(root, entry.path());
        let file =
            File::open(&path).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))?;
        let mut rest = file.take(entry.bytes());
        while let lot @ 1.. = io::copy(&mut (&mut rest).take(MIB), out)? {
            sent(lot);
        }
        (rest.limit() == 0).then_some(()).ok_or_else(|| io::Error::other(format!("{} has changed", path.display())))
    })
}

/// Links come last, so that nothing is written through one.
pub fn unpack(root: &Path, entries: &[Entry], input: &mut dyn Read) -> io::Result<()> {
    let (links, others): (Vec<&Entry>, Vec<&Entry>) =
        entries.iter().partition(|entry| matches!(entry.content, Content::Link(_)));
    others.into_iter().chain(links).try_for_each(|entry| {
        let path = below(root, entry.path());
        if entry.path().ancestors().skip(1).any(|part| !part.as_os_str().is_empty() && root.join(part).is_symlink())
            && matches!(entry.content, Content::Link(_))
        {
            return Err(io::Error::other(format!("{} lies behind a link", path.display())));
        }
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| place(entry, &path, input))
    })
}

impl Mirror {
    pub fn named(name: String, shared_directory: Option<String>) -> Self {
        Self { name, shared_directory }
    }

    /// Its folder there, and those of the entries that it lacks.
    pub fn compare_with(&self, entries: &[Entry], link: &Link, tell: Tell<'_>) -> Result<(PathBuf, Vec<Entry>)> {
        let Compared { folder, lacking } = link.call(&Call::Compare(self.clone(), entries.into()), tell).result()?;
        Ok((folder, lacking.iter().filter_map(|position| entries.get(*position).cloned()).collect()))
    }

    pub fn upload(&self, root: &Path, entries: &[Entry], link: &Link, tell: Tell<'_>) -> Result<()> {
        let (watch, sent) = (Watch::new(format!("copying to {}", link.host), None, tell), AtomicU64::new(0));
        watch.total.set(Some(entries.iter().map(Entry::bytes).sum()));
        let payload =
            |out: &mut dyn Write| write_contents(root, entries, out, &|lot| _ = sent.fetch_add(lot, Ordering::Relaxed));
        let attempt = || {
            sent.store(0, Ordering::Relaxed);
            std::thread::scope(|scope| {
                let sending = scope.spawn(|| {
                    link.send(&Call::Receive(self.clone(), entries.into()), &payload).map_err(|error| error.summary())
                });
                while !sending.is_finished() {
                    watch.tick(|| Some(sent.load(Ordering::Relaxed)))?;
                    std::thread::sleep(Duration::from_millis(10));
                }
                let failed =
                    |why: String| if why.contains("connection") { Fault::Passing(why) } else { Fault::Lasting(why) };
                sending.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(failed)
            })
        };
        if entries.is_empty() {
            Ok(())
        } else {
            watch.with_retries(attempt).map_err(|fault| Error::system(Diagnostic::error(fault.to_string())))
        }
    }

    /// Brings the copy of `folder` up to date.
    pub fn send(
        folder: &Path,
        shared_directory: Option<String>,
        mut left_out: BTreeSet<PathBuf>,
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
        left_out.insert(store.home().into());
        if !is_home {
            list(folder, Path::new(""), &left_out, &mut entries)
                .doing(|| format!("read all of {}", folder.display()))?;
        }
        let (there, lacking) = mirror.compare_with(&entries, link, tell)?;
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
        mirror.upload(folder, &lacking, link, tell)?;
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
        unpack(&folder, entries, input).doing(|| format!("write in {}", folder.display()))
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
