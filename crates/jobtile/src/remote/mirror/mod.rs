//! The far side's copy of the folder that a job is submitted from. It stays, so that one job finds another's results.
//!
//! The laptop lists its files with their digests. The far side knows what it was last sent, and so can tell a change on
//! the laptop from a job's result.

mod listing;
mod manifest;
mod side_copy;
mod update;

use std::collections::BTreeSet;
use std::fs::File;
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
use super::archive::{self, Entry};
use super::{Rpc, SshConnection};

pub use self::update::{ActiveJob, JobsOnCluster, Prepared};

/// More than this is rarely meant, and better copied by a tool that can resume.
const MAX_BYTES: u64 = 1024 * MIB;
const MAX_FILES: usize = 20_000;
const MAX_NAMED: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Mirror {
    name: String,
    shared_directory: Option<String>,
    /// All that the folder has to send, each with a digest of its content.
    files: Vec<(Entry, String)>,
    /// The job has been read from this file, which no job that is active needs.
    job_file: Option<PathBuf>,
    /// The jobs whose results the new one counts on.
    follows: Vec<String>,
}

/// What a job adds to the rules for its folder.
#[derive(Default)]
pub struct Wishes {
    /// These go with the job as staged files.
    pub left_out: BTreeSet<PathBuf>,
    /// These are staged to their own place, so they are sent whatever their names and sizes.
    pub included: BTreeSet<PathBuf>,
    pub job_file: Option<PathBuf>,
    pub follows: Vec<String>,
}

/// The folder in which the job runs. No other submission from the laptop changes it while this lives.
pub struct Sent {
    pub folder: PathBuf,
    _turn: File,
}

fn digest_of(path: &Path, about: &std::fs::Metadata) -> io::Result<String> {
    let mut hasher = Sha256::new();
    if about.is_symlink() {
        hasher.update(b"link to ");
        hasher.update(path.read_link()?.as_os_str().as_bytes());
    } else if about.is_file() {
        let (mut file, mut chunk) = (File::open(path)?, vec![0; 1 << 16]);
        while let length @ 1.. = file.read(&mut chunk)? {
            hasher.update(&chunk[..length]);
        }
    } else {
        return Ok(String::new());
    }
    Ok(hasher.finalize()[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect())
}

/// `a, b and 3 more`.
fn named(paths: &[PathBuf]) -> String {
    let names = paths
        .iter()
        .take(MAX_NAMED)
        .map(|path| path.display().to_string());
    list(
        names.chain((paths.len() > MAX_NAMED).then(|| format!("{} more", paths.len() - MAX_NAMED))),
    )
}

fn too_large(folder: &Path, link: &SshConnection) -> Error {
    let (folder, host) = (folder.display(), &link.host);
    let error = Diagnostic::error(format!(
        "{folder} has over {} or {MAX_FILES} files to copy to {host}",
        Bytes(MAX_BYTES)
    ));
    let error = error.note("what its links lead to counts too");
    Error::refused(error.hint(
        "submit from a smaller folder, or give `directory` as an absolute path on the cluster",
    ))
}

impl Mirror {
    /// Brings the copy of `folder` up to date.
    pub fn send(
        folder: &Path,
        shared_directory: Option<String>,
        mut wishes: Wishes,
        home: &Home,
        link: &SshConnection,
        tell: Tell<'_>,
    ) -> Result<Sent> {
        let stem = folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let hash = short_hash(&[link.store.as_bytes(), folder.as_os_str().as_bytes()].concat());
        let lock = home.0.join("sending");
        let turn = File::create(&lock).context(|| format!("write {}", lock.display()))?;
        // Where there are no locks, only submissions at the very same time can meet.
        let _ = turn.lock();

        let is_home =
            std::env::var_os("HOME").is_some_and(|home| Path::new(&home).starts_with(folder));
        wishes.left_out.insert(files::absolute(&home.0)?);
        let listing = Listing::of(folder, &wishes, is_home)
            .context(|| format!("read all of {}", folder.display()))?;
        if listing.is_cut_short {
            return Err(too_large(folder, link));
        }
        let mirror = Self {
            name: format!("{stem}-{}", &hash[..8]),
            shared_directory,
            files: listing
                .with_digests()
                .context(|| format!("read all of {}", folder.display()))?,
            job_file: wishes
                .job_file
                .as_ref()
                .and_then(|path| Some(path.strip_prefix(folder).ok()?.into())),
            follows: wishes.follows.clone(),
        };
        let unlimited = wishes
            .included
            .iter()
            .filter_map(|path| Some(path.strip_prefix(folder).ok()?.into()))
            .collect();
        let prepared: Option<Prepared> = link
            .call(&Rpc::Prepare(mirror.clone(), unlimited), tell)
            .result()?;
        let Prepared {
            folder: there,
            lacking,
        } = prepared.ok_or_else(|| too_large(folder, link))?;
        let lacking: Vec<Entry> = lacking
            .iter()
            .filter_map(|position| Some(mirror.files.get(*position)?.0.clone()))
            .collect();
        archive::upload(folder, &lacking, &there, link, tell)?;

        let copied = match lacking.iter().filter(|entry| !entry.is_directory()).count() {
            _ if is_home => "nothing is copied from a home folder".into(),
            files => format!(
                "{} copied from this folder",
                count(files as u64, "new file")
            ),
        };
        emit(
            tell,
            [Diagnostic::advice(format!(
                "the job's folder is {}:{}; {copied}",
                link.host,
                there.display()
            ))],
        );
        emit(tell, listing.omissions());
        Ok(Sent {
            folder: there,
            _turn: turn,
        })
    }
}
