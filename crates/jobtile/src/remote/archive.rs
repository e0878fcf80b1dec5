//! Files, folders and links as they go through the connection: a list of them, and then the files' bytes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::MIB;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::Tell;
use jobtile_runtime::transfer::listing::{below, walk};
use jobtile_runtime::transfer::local::make_directory_like;
use jobtile_runtime::transfer::{Fault, Watch};
use serde::{Deserialize, Serialize};

use super::{Rpc, SshConnection};

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    path: OsString,
    pub modified: SystemTime,
    pub mode: u32,
    pub content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Content {
    Folder,
    File { bytes: u64 },
    Link(OsString),
}

impl Entry {
    /// Nothing for what is no file, folder or link. `whole` is where it is, and `path` what it is called.
    pub fn new(whole: &Path, path: PathBuf, about: &fs::Metadata) -> io::Result<Option<Self>> {
        let content = match about.file_type() {
            kind if kind.is_dir() => Content::Folder,
            kind if kind.is_file() => Content::File { bytes: about.len() },
            kind if kind.is_symlink() => Content::Link(fs::read_link(whole)?.into()),
            _ => return Ok(None),
        };
        Ok(Some(Self {
            path: path.into(),
            modified: about.modified()?,
            mode: about.mode() & 0o777,
            content,
        }))
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.content, Content::Folder)
    }

    pub fn bytes(&self) -> u64 {
        if let Content::File { bytes } = self.content {
            bytes
        } else {
            0
        }
    }
}

/// A file, or a folder and all in it, under the path `name`.
pub fn entries(root: &Path, name: &Path) -> io::Result<Vec<Entry>> {
    let each = walk(root)?
        .into_iter()
        .map(|(part, about)| Entry::new(&below(root, &part), below(name, &part), &about));
    each.filter_map(io::Result::transpose).collect()
}

/// The files' bytes, one after another. `sent` is told of each lot.
pub fn write_contents(
    root: &Path,
    entries: &[Entry],
    out: &mut dyn Write,
    sent: &dyn Fn(u64),
) -> io::Result<()> {
    entries
        .iter()
        .filter(|entry| entry.bytes() > 0)
        .try_for_each(|entry| {
            let path = below(root, entry.path());
            let file = File::open(&path).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", path.display()))
            })?;
            let mut rest = file.take(entry.bytes());
            while let lot @ 1.. = io::copy(&mut (&mut rest).take(MIB), out)? {
                sent(lot);
            }
            (rest.limit() == 0)
                .then_some(())
                .ok_or_else(|| io::Error::other(format!("{} has changed", path.display())))
        })
}

/// Links come last, so that nothing is written through one.
pub fn unpack(root: &Path, entries: &[Entry], input: &mut dyn Read) -> io::Result<()> {
    let (links, others): (Vec<&Entry>, Vec<&Entry>) = entries
        .iter()
        .partition(|entry| matches!(entry.content, Content::Link(_)));
    others.into_iter().chain(links).try_for_each(|entry| {
        let path = below(root, entry.path());
        if entry
            .path()
            .ancestors()
            .skip(1)
            .any(|part| !part.as_os_str().is_empty() && root.join(part).is_symlink())
            && matches!(entry.content, Content::Link(_))
        {
            return Err(io::Error::other(format!(
                "{} lies behind a link",
                path.display()
            )));
        }
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| place(entry, &path, input))
    })
}

/// Sends the entries below `root` into the far side's `folder`.
pub fn upload(
    root: &Path,
    entries: &[Entry],
    folder: &Path,
    link: &SshConnection,
    tell: Tell<'_>,
) -> Result<()> {
    let (watch, sent) = (
        Watch::new(format!("copying to {}", link.host), None, tell),
        AtomicU64::new(0),
    );
    watch
        .total
        .set(Some(entries.iter().map(Entry::bytes).sum()));
    let payload = |out: &mut dyn Write| {
        write_contents(root, entries, out, &|lot| {
            _ = sent.fetch_add(lot, Ordering::Relaxed)
        })
    };
    let attempt = || {
        sent.store(0, Ordering::Relaxed);
        std::thread::scope(|scope| {
            let sending = scope.spawn(|| {
                link.send(&Rpc::Receive(folder.into(), entries.into()), &payload)
                    .map_err(upload_fault)
            });
            while !sending.is_finished() {
                watch.tick(|| Some(sent.load(Ordering::Relaxed)))?;
                std::thread::sleep(Duration::from_millis(10));
            }
            sending
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    };
    if entries.is_empty() {
        Ok(())
    } else {
        watch
            .with_retries(attempt)
            .map_err(|fault| Error::system(Diagnostic::error(fault.to_string())))
    }
}

/// By rename, so that a running job keeps the file that it has open, and none finds half of one.
fn place(entry: &Entry, path: &Path, input: &mut dyn Read) -> io::Result<()> {
    match &entry.content {
        Content::Folder => make_directory_like(path, entry.mode),
        Content::Link(target) => {
            let _ = fs::remove_file(path);
            std::os::unix::fs::symlink(target, path)
        }
        Content::File { bytes } => {
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
            if io::copy(&mut input.take(*bytes), &mut file)? < *bytes {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            file.as_file()
                .set_permissions(fs::Permissions::from_mode(entry.mode))?;
            file.as_file().set_modified(entry.modified)?;
            Ok(file.into_temp_path().persist(path)?)
        }
    }
}

/// An upload is tried again only if it was the connection that failed.
fn upload_fault(error: Error) -> Fault {
    if error.has_cause(crate::Cause::ConnectionLost) {
        Fault::Transient(error.summary())
    } else {
        Fault::Permanent(error.summary())
    }
}
