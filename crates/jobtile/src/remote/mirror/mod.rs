//! Keeps a remote copy of the directory that a job is submitted from. The copy stays, so that one
//! job finds another's results.
//!
//! The client lists its files with their digests. The remote side knows what it was last sent, and
//! so can tell a change on the client from a job's result.

mod changes;
mod listing;
mod manifest;
mod side_copy;
mod update;

use std::collections::BTreeSet;
use std::env;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::{Bytes, MIB};
use jobtile_core::words::{count, list};
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::digest::short_hash;
use jobtile_runtime::os::files;
use jobtile_runtime::records::home::Home;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::listing::Listing;
use self::update::Prepared;
pub use self::update::{ActiveJob, JobsOnCluster, SubmitDirectory};
use super::archive::{self, Entry};
use super::{Rpc, SshConnection};

/// More than this is rarely meant, and better copied by a tool that can resume.
const MAX_BYTES: u64 = 1024 * MIB;
const MAX_FILES: usize = 20_000;
/// How many paths a message names.
const MAX_NAMED: usize = 10;

/// What the client tells the remote side of its directory.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mirror {
    /// The name of the remote copy.
    name: String,
    shared_directory: Option<String>,
    /// All that the directory has to send.
    files: Vec<ListedFile>,
    /// The file that the job has been read from. No active job needs it.
    job_file: Option<PathBuf>,
    /// The jobs whose results the new one counts on.
    follows: Vec<String>,
}

/// A file, a directory or a link of the client's, with a digest of its content.
#[derive(Clone, Serialize, Deserialize)]
struct ListedFile {
    entry: Entry,
    digest: String,
}

/// What a job adds to the rules for copying its directory.
#[derive(Default)]
pub struct MirrorOptions {
    /// The paths that are not copied, since they go with the job as staged files.
    pub excluded: BTreeSet<PathBuf>,
    /// The paths that are staged to their own place, and so are sent whatever their names and
    /// sizes.
    pub included: BTreeSet<PathBuf>,
    /// The file that the job has been read from, unless the job itself needs it.
    pub job_file: Option<PathBuf>,
    /// The jobs whose results the new one counts on.
    pub follows: Vec<String>,
}

/// A copy that is up to date. No other submission from the client changes it while this value
/// lives.
pub struct RemoteCopy {
    /// The remote directory in which the job runs.
    pub directory: PathBuf,
    _lock: File,
}

impl Mirror {
    /// Brings the remote copy of `directory` up to date.
    pub fn send(
        directory: &Path,
        shared_directory: Option<String>,
        mut options: MirrorOptions,
        home: &Home,
        connection: &SshConnection,
        tell: Tell<'_>,
    ) -> Result<RemoteCopy> {
        let lock = lock_for_sending(home)?;

        let holds_home =
            env::var_os("HOME").is_some_and(|home| Path::new(&home).starts_with(directory));
        options.excluded.insert(files::absolute(&home.0)?);
        let reading = || format!("read all of {}", directory.display());
        let listing = Listing::of(directory, &options, holds_home).context(reading)?;
        if listing.is_cut_short {
            return Err(too_large(directory, connection));
        }
        let mirror = Self {
            name: name_of_copy(directory, connection),
            shared_directory,
            files: listing.with_digests().context(reading)?,
            job_file: options
                .job_file
                .as_ref()
                .and_then(|path| relative_to(directory, path)),
            follows: options.follows.clone(),
        };

        let unlimited = options
            .included
            .iter()
            .filter_map(|path| relative_to(directory, path))
            .collect();
        let rpc = Rpc::Prepare(mirror.clone(), unlimited);
        let prepared: Option<Prepared> = connection.call(&rpc, tell).result()?;
        let Some(prepared) = prepared else {
            return Err(too_large(directory, connection));
        };
        let mut lacking = Vec::new();
        for position in prepared.lacking {
            if let Some(file) = mirror.files.get(position) {
                lacking.push(file.entry.clone());
            }
        }
        archive::upload(directory, &lacking, &prepared.directory, connection, tell)?;

        let copied = if holds_home {
            "nothing is copied from a home folder".into()
        } else {
            let files = lacking.iter().filter(|entry| !entry.is_directory()).count();
            format!(
                "{} copied from this folder",
                count(files as u64, "new file")
            )
        };
        let advice = Diagnostic::advice(format!(
            "the job's folder is {}:{}; {copied}",
            connection.host,
            prepared.directory.display()
        ));
        emit(tell, [advice]);
        emit(tell, listing.omissions());
        Ok(RemoteCopy {
            directory: prepared.directory,
            _lock: lock,
        })
    }
}

/// Waits until no other submission from this store is sending.
fn lock_for_sending(home: &Home) -> Result<File> {
    let path = home.0.join("sending");
    let lock = File::create(&path).context(|| format!("write {}", path.display()))?;
    // Where there are no locks, only submissions at the very same time can meet.
    let _ = lock.lock();
    Ok(lock)
}

/// The directory's own name, and a hash that tells it from others of that name and from other
/// stores'.
fn name_of_copy(directory: &Path, connection: &SshConnection) -> String {
    let stem = directory
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let hash = short_hash(
        &[
            connection.store.as_bytes(),
            directory.as_os_str().as_bytes(),
        ]
        .concat(),
    );
    format!("{stem}-{}", &hash[..8])
}

fn relative_to(directory: &Path, path: &Path) -> Option<PathBuf> {
    path.strip_prefix(directory).ok().map(PathBuf::from)
}

fn too_large(directory: &Path, connection: &SshConnection) -> Error {
    let error = Diagnostic::error(format!(
        "{} has over {} or {MAX_FILES} files to copy to {}",
        directory.display(),
        Bytes(MAX_BYTES),
        connection.host
    ))
    .note("what its links lead to counts too")
    .hint("submit from a smaller folder, or give `directory` as an absolute path on the cluster");
    Error::refused(error)
}

/// A digest of a file's bytes or of a link's target. It is empty for anything else.
fn digest_of(path: &Path, metadata: &Metadata) -> io::Result<String> {
    let mut hasher = Sha256::new();
    if metadata.is_symlink() {
        hasher.update(b"link to ");
        hasher.update(path.read_link()?.as_os_str().as_bytes());
    } else if metadata.is_file() {
        let mut file = File::open(path)?;
        let mut chunk = vec![0; 1 << 16];
        loop {
            let length = file.read(&mut chunk)?;
            if length == 0 {
                break;
            }
            hasher.update(&chunk[..length]);
        }
    } else {
        return Ok(String::new());
    }
    let digest = hasher.finalize();
    Ok(digest[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect())
}

/// Names the first few paths for a message, as in `a, b and 3 more`.
fn list_paths(paths: &[PathBuf]) -> String {
    let mut names = Vec::new();
    for path in paths.iter().take(MAX_NAMED) {
        names.push(path.display().to_string());
    }
    if paths.len() > MAX_NAMED {
        names.push(format!("{} more", paths.len() - MAX_NAMED));
    }
    list(names)
}
