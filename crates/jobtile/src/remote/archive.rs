//! Carries files, directories and links through the connection: first a list of entries, and then
//! the files' bytes, one file after another.
//!
//! The list travels apart from the bytes, which it could not in a tar stream. So the receiver can
//! choose what it lacks, check every path and know the total size before any file is sent.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};
use std::{panic, thread};

use jobtile_core::diagnostic::{Cause, Diagnostic};
use jobtile_core::units::MIB;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::Tell;
use jobtile_runtime::transfer::listing::{below, walk};
use jobtile_runtime::transfer::local::make_directory_like;
use jobtile_runtime::transfer::{Attempt, Fault, Watch};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::{Rpc, SshConnection};

/// A file, a directory or a link, without a file's bytes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    path: OsString,
    /// When it was last written.
    pub modified: SystemTime,
    /// Its permission bits.
    pub mode: u32,
    content: Content,
}

#[derive(Clone, Serialize, Deserialize)]
enum Content {
    Directory,
    File { bytes: u64 },
    Link(OsString),
}

impl Entry {
    /// Describes what is at `source`, under the name `path`. Returns `None` if that is no file,
    /// directory or link.
    pub fn new(source: &Path, path: PathBuf, metadata: &Metadata) -> io::Result<Option<Self>> {
        let content = if metadata.is_dir() {
            Content::Directory
        } else if metadata.is_file() {
            Content::File {
                bytes: metadata.len(),
            }
        } else if metadata.is_symlink() {
            Content::Link(fs::read_link(source)?.into())
        } else {
            return Ok(None);
        };
        Ok(Some(Self {
            path: path.into(),
            modified: metadata.modified()?,
            mode: metadata.mode() & 0o777,
            content,
        }))
    }

    /// The entry's path, relative to the root of the archive.
    pub fn path(&self) -> &Path {
        Path::new(&self.path)
    }

    /// Whether the entry is a directory.
    pub fn is_directory(&self) -> bool {
        matches!(self.content, Content::Directory)
    }

    fn is_link(&self) -> bool {
        matches!(self.content, Content::Link(_))
    }

    /// How many bytes are sent for the entry. Only a file has any.
    pub fn bytes(&self) -> u64 {
        match self.content {
            Content::File { bytes } => bytes,
            Content::Directory | Content::Link(_) => 0,
        }
    }
}

/// Lists the file at `root`, or the directory there and all in it, under the path `name`.
pub fn entries(root: &Path, name: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (relative, metadata) in walk(root)? {
        let source = below(root, &relative);
        if let Some(entry) = Entry::new(&source, below(name, &relative), &metadata)? {
            entries.push(entry);
        }
    }
    Ok(entries)
}

/// Puts a path before an error's message.
pub fn error_at(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Writes the files' bytes, one file after another. `on_sent` is told the size of each chunk.
pub fn write_contents(
    root: &Path,
    entries: &[Entry],
    out: &mut dyn Write,
    on_sent: &dyn Fn(u64),
) -> io::Result<()> {
    for entry in entries {
        if entry.bytes() == 0 {
            continue;
        }
        let path = below(root, entry.path());
        let file = File::open(&path).map_err(|error| error_at(&path, &error))?;
        let mut rest = file.take(entry.bytes());
        loop {
            let copied = io::copy(&mut (&mut rest).take(MIB), out)?;
            if copied == 0 {
                break;
            }
            on_sent(copied);
        }
        if rest.limit() > 0 {
            return Err(io::Error::other(format!("{} has changed", path.display())));
        }
    }
    Ok(())
}

/// Creates the entries below `root`, with the files' bytes read from `input`.
pub fn unpack(root: &Path, entries: &[Entry], input: &mut dyn Read) -> io::Result<()> {
    for entry in entries {
        if !entry.is_link() {
            place(root, entry, input)?;
        }
    }
    // Links come last, so that nothing is written through one.
    for entry in entries {
        if !entry.is_link() {
            continue;
        }
        if is_behind_link(root, entry.path()) {
            let path = below(root, entry.path());
            return Err(io::Error::other(format!(
                "{} lies behind a link",
                path.display()
            )));
        }
        place(root, entry, input)?;
    }
    Ok(())
}

/// Whether a directory on the way from `root` to the relative `path` is a link.
fn is_behind_link(root: &Path, path: &Path) -> bool {
    path.ancestors()
        .skip(1)
        .any(|ancestor| !ancestor.as_os_str().is_empty() && root.join(ancestor).is_symlink())
}

/// Creates one entry. A file is put in place by rename, so that a running job keeps the file that
/// it has open, and no job finds half of one.
fn place(root: &Path, entry: &Entry, input: &mut dyn Read) -> io::Result<()> {
    let path = below(root, entry.path());
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    match &entry.content {
        Content::Directory => make_directory_like(&path, entry.mode),
        Content::Link(target) => {
            let _ = fs::remove_file(&path);
            symlink(target, &path)
        }
        Content::File { bytes } => {
            let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            if io::copy(&mut input.take(*bytes), &mut file)? < *bytes {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            file.as_file()
                .set_permissions(fs::Permissions::from_mode(entry.mode))?;
            file.as_file().set_modified(entry.modified)?;
            file.into_temp_path().persist(&path)?;
            Ok(())
        }
    }
}

/// Sends the entries below `root` into `directory` on the remote side, and reports the progress.
pub fn upload(
    root: &Path,
    entries: &[Entry],
    directory: &Path,
    connection: &SshConnection,
    tell: Tell<'_>,
) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let watch = Watch::new(format!("copying to {}", connection.host), None, tell);
    watch
        .total
        .set(Some(entries.iter().map(Entry::bytes).sum()));
    watch
        .with_retries(|| upload_once(root, entries, directory, connection, &watch))
        .map_err(|fault| Error::system(Diagnostic::error(fault.to_string())))
}

/// Sends on a thread of its own, while this one reports the progress.
fn upload_once(
    root: &Path,
    entries: &[Entry],
    directory: &Path,
    connection: &SshConnection,
    watch: &Watch<'_>,
) -> Attempt {
    let rpc = Rpc::Receive(directory.into(), entries.into());
    let sent = AtomicU64::new(0);
    let payload = |out: &mut dyn Write| {
        write_contents(root, entries, out, &|bytes| {
            sent.fetch_add(bytes, Ordering::Relaxed);
        })
    };
    thread::scope(|scope| {
        let sending = scope.spawn(|| connection.send(&rpc, &payload).map_err(upload_fault));
        while !sending.is_finished() {
            watch.tick(|| Some(sent.load(Ordering::Relaxed)))?;
            thread::sleep(Duration::from_millis(10));
        }
        match sending.join() {
            Ok(result) => result,
            Err(panicked) => panic::resume_unwind(panicked),
        }
    })
}

/// An upload is tried again only if it was the connection that failed.
fn upload_fault(error: Error) -> Fault {
    if error.has_cause(Cause::ConnectionLost) {
        Fault::Transient(error.summary())
    } else {
        Fault::Permanent(error.summary())
    }
}
