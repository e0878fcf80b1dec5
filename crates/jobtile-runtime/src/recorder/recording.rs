//! Begins and ends a recording, which is a directory with one trace file for each rank.

use std::ffi::OsString;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::RecordSize;
use jobtile_core::words::count;
use jobtile_formats::syntax::shell::quote;
pub use jobtile_skew::trace::Activity;
use jobtile_skew::trace::STATUS_BYTES;
use serde::{Deserialize, Serialize};

use super::claim::Claim;
use crate::error::{Context, Result};
use crate::message::{Tell, emit};
use crate::os::files::{self, Durability};

/// The file in a recording that holds its [`End`].
pub const END_FILE: &str = "recording.json";
/// The variable that tells the recorder where to write.
pub const DIRECTORY_VARIABLE: &str = "JOBTILE_RECORDING";
/// The variable that tells it how many bytes a rank may write.
pub const SIZE_VARIABLE: &str = "JOBTILE_RECORDING_BYTES";
/// The variable that lists the libraries that the loader adds to a program.
pub const PRELOAD: &str = "LD_PRELOAD";

/// The record that is written when the recorded run has ended.
#[derive(Serialize, Deserialize)]
pub struct End {
    /// The time of the end, in nanoseconds since 1970.
    pub ended_ns: i64,
}

/// A recording that has begun: its directory, and the recorder that writes to it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recording {
    #[serde(rename = "folder")]
    directory: PathBuf,
    library: PathBuf,
    #[serde(default)]
    size: RecordSize,
    /// Only the process that began the recording has this.
    #[serde(skip)]
    claim: Option<Arc<Claim>>,
}

/// The trace files in a recording's directory, in the order of their ranks.
pub fn rank_files(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in directory.read_dir()?.flatten() {
        let path = entry.path();
        if rank_of(&path).is_some() {
            paths.push(path);
        }
    }
    paths.sort_by_cached_key(|path| rank_of(path));
    Ok(paths)
}

/// The number in the name `rank-N.trace`.
fn rank_of(path: &Path) -> Option<u64> {
    let name = path.file_name()?.to_str()?;
    let digits = name.strip_prefix("rank-")?.strip_suffix(".trace")?;
    digits.parse().ok()
}

/// Moves the files of an earlier recording into the first free `earlier-N` below its directory, and returns that.
fn move_earlier_aside(directory: &Path, mut paths: Vec<PathBuf>) -> Result<PathBuf> {
    let mut number = 1;
    let aside = loop {
        let candidate = directory.join(format!("earlier-{number}"));
        if !candidate.exists() {
            break candidate;
        }
        number += 1;
    };
    files::make_directory(&aside)?;
    paths.push(directory.join(END_FILE));
    for path in paths {
        if path.exists() {
            let moved = aside.join(path.file_name().unwrap_or_default());
            std::fs::rename(&path, moved).context(|| format!("move {}", path.display()))?;
        }
    }
    Ok(aside)
}

/// What a rank has done inside MPI so far, from one small read. On the rank's own host it is up to date. It gives `None`
/// until the rank has returned from `MPI_Init`.
pub fn activity(directory: &Path, rank: u32) -> Option<Activity> {
    activity_in(&directory.join(format!("rank-{rank}.trace")))
}

fn activity_in(path: &Path) -> Option<Activity> {
    let mut bytes = [0; STATUS_BYTES];
    std::fs::File::open(path)
        .ok()?
        .read_exact_at(&mut bytes, 0)
        .ok()?;
    Activity::read(&bytes)
}

/// Claims a directory, or a new one below it if another job is recording there.
fn claim(wanted: PathBuf, tell: Tell<'_>) -> Result<(PathBuf, Claim)> {
    files::make_directory(&wanted)?;
    let mut directory = wanted.clone();
    let claim = loop {
        let last_sign = || {
            Some(
                rank_files(&directory)
                    .ok()?
                    .iter()
                    .find_map(|path| activity_in(path))?
                    .seen,
            )
        };
        match Claim::of(&directory, last_sign)
            .context(|| format!("record in {}", directory.display()))?
        {
            Some(claim) => break claim,
            None => (_, directory) = files::next_directory(&wanted, "also-", 1)?,
        }
    };
    if directory != wanted {
        let message = format!(
            "another job is recording in {}, so this one is in {}",
            wanted.display(),
            directory.display()
        );
        emit(tell, [Diagnostic::warning(message)]);
    }
    Ok((directory, claim))
}

impl Recording {
    /// Prepares a directory for a recording. An earlier recording in it is moved to `earlier-1` there, and so on. If
    /// another job is still recording there, this one goes to `also-1`, and so on.
    pub fn begin(
        directory: PathBuf,
        library: PathBuf,
        size: Option<RecordSize>,
        tell: Tell<'_>,
    ) -> Result<Self> {
        let (directory, claim) = claim(directory, tell)?;
        let earlier = rank_files(&directory).context(|| format!("read {}", directory.display()))?;
        if !earlier.is_empty() {
            let aside = move_earlier_aside(&directory, earlier)?;
            let message = format!("the recording that was there is now in {}", aside.display());
            emit(tell, [Diagnostic::advice(message)]);
        }
        // A run that recorded no rank leaves only its end.
        let _ = std::fs::remove_file(directory.join(END_FILE));
        let library = super::loadable(library, &directory)?;
        Ok(Self {
            directory,
            library,
            size: size.unwrap_or_default(),
            claim: Some(Arc::new(claim)),
        })
    }

    /// The directory that the ranks write to.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// What a rank has done inside MPI so far. See [`activity`].
    pub fn activity(&self, rank: u32) -> Option<Activity> {
        activity(&self.directory, rank)
    }

    /// Makes the command load the recorder, after any libraries that it would preload anyway.
    pub fn attach(&self, command: &mut Command) {
        let preloaded = match command.get_envs().find(|(name, _)| *name == PRELOAD) {
            Some((_, value)) => value.map(OsString::from),
            None => std::env::var_os(PRELOAD),
        };
        let mut list = preloaded.unwrap_or_default();
        if !list.is_empty() {
            list.push(":");
        }
        list.push(&self.library);
        command.env(PRELOAD, list);
        command.env(DIRECTORY_VARIABLE, &self.directory);
        command.env(SIZE_VARIABLE, self.size.0.to_string());
    }

    /// Marks the recording as ended and tells the user of it. Returns whether any rank was recorded.
    pub fn end(&self, tell: Tell<'_>) -> bool {
        let paths = rank_files(&self.directory).unwrap_or_default();
        let end = End {
            ended_ns: jiff::Timestamp::now().as_nanosecond() as i64,
        };
        let end_path = self.directory.join(END_FILE);
        let _ = files::save(&end_path, &end, Durability::Synced);
        // Whoever may read the ranks' files needs the end too.
        if let Some(metadata) = paths.first().and_then(|path| path.metadata().ok()) {
            let _ = std::fs::set_permissions(&end_path, metadata.permissions());
        }
        if let Some(claim) = &self.claim {
            claim.release();
        }
        if paths.is_empty() {
            let hint = "the program must call MPI_Init, and link MPI dynamically";
            emit(
                tell,
                [Diagnostic::warning("no rank was recorded").hint(hint)],
            );
            return false;
        }
        let message = format!(
            "recorded {}; see them with: jobtile skew report {}",
            count(paths.len() as u64, "rank"),
            quote(&self.directory.to_string_lossy())
        );
        emit(tell, [Diagnostic::advice(message)]);
        true
    }
}
