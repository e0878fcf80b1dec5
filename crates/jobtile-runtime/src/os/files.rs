//! Files that are whole or absent. Nothing here holds a lock, since home folders are on NFS or Lustre.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::fields::FORMAT;
use jobtile_formats::syntax::encoding::{MAX_FILE_BYTES, decode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

use crate::error::{Context, Error, Result, cause};

/// A user's file, or standard input for `-`. One byte more than the limit is read, to tell that it was passed.
pub fn read_input(path: &Path) -> std::result::Result<Vec<u8>, Diagnostic> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin()
            .take(MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes),
        _ => {
            File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        }
    };
    read.map_err(|error| {
        Diagnostic::error(format!("cannot read {}: {}", path.display(), cause(&error)))
            .hint("check the path")
    })?;
    Ok(bytes)
}

pub fn read_source(path: &Path) -> std::result::Result<Arc<Source>, Diagnostic> {
    decode(&path.to_string_lossy(), &read_input(path)?)
}

pub fn make_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path).context(|| format!("make the folder {}", path.display()))
}

/// If the folder is new, only its owner can enter it.
pub fn make_private_directory(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), make_directory)?;
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .context(|| format!("make the folder {}", path.display()))
}

/// A path that can stand in a script or a command for a scheduler.
pub fn as_text(path: &Path) -> Result<&str> {
    let odd = || {
        Error::bad_input(
            Diagnostic::error(format!("the path {path:?} is not plain text"))
                .hint("choose another folder"),
        )
    };
    path.to_str()
        .filter(|text| !text.contains(char::is_control))
        .ok_or_else(odd)
}

pub fn absolute(path: impl AsRef<Path>) -> Result<PathBuf> {
    std::path::absolute(&path).context(|| format!("find the folder of {}", path.as_ref().display()))
}

pub fn with_home(path: &str) -> PathBuf {
    path.strip_prefix("~/")
        .zip(std::env::var_os("HOME"))
        .map_or(path.into(), |(rest, home)| Path::new(&home).join(rest))
}

/// Whether a file must survive a crash of the machine, which costs a wait for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Synced,
    Unsynced,
}

fn beside(path: &Path, bytes: &[u8], keep: Durability) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    if keep == Durability::Synced {
        file.as_file().sync_all()?;
    }
    Ok(file)
}

pub fn write(path: &Path, bytes: &[u8], keep: Durability) -> Result<()> {
    beside(path, bytes, keep)
        .and_then(|file| Ok(file.persist(path).map(drop)?))
        .context(|| format!("write {}", path.display()))
}

pub fn write_program(path: &Path, bytes: &[u8]) -> Result<()> {
    let placed = beside(path, bytes, Durability::Synced).and_then(|file| {
        file.as_file()
            .set_permissions(fs::Permissions::from_mode(0o755))?;
        // A file that is still open for writing cannot be run.
        Ok(file.into_temp_path().persist(path)?)
    });
    placed.context(|| format!("write {}", path.display()))
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    format: u32,
    #[serde(flatten)]
    record: &'a T,
}

#[derive(serde::Deserialize)]
struct Version {
    format: u32,
}

fn encoded(record: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Versioned {
        format: FORMAT,
        record,
    })
    .context(|| "encode a record".into())
}

pub fn save(path: &Path, record: &impl Serialize, keep: Durability) -> Result<()> {
    write(path, &encoded(record)?, keep)
}

/// Of several processes that save the same file, the first wins. Returns whether this one did.
pub fn save_first(path: &Path, record: &impl Serialize, keep: Durability) -> Result<bool> {
    match beside(path, &encoded(record)?, keep).and_then(|file| Ok(file.persist_noclobber(path)?)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        other => other
            .map(|_| true)
            .context(|| format!("write {}", path.display())),
    }
}

/// Nothing if the file is absent.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.context(|| format!("read {}", path.display()))?,
    };
    let damaged = |error| {
        Error::system(Diagnostic::error(format!(
            "{} is damaged: {error}",
            path.display()
        )))
    };
    match serde_json::from_slice::<Version>(&bytes)
        .map_err(damaged)?
        .format
    {
        FORMAT => serde_json::from_slice(&bytes).map(Some).map_err(damaged),
        newer => Err(Error::system(
            Diagnostic::error(format!("{} has format {newer}", path.display()))
                .hint("upgrade jobtile"),
        )),
    }
}

pub fn require<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let hint = "every node must see this folder; name one that they do as `shared_directory` in the cluster file";
    load(path)?.ok_or_else(|| {
        Error::system(Diagnostic::error(format!("{} is missing", path.display())).hint(hint))
    })
}

/// `NAME.SUFFIX`, or with a number after that from the second on.
pub fn suffixed(path: &Path, suffix: &str, number: u32) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(if number > 1 {
        format!(".{suffix}-{number}")
    } else {
        format!(".{suffix}")
    });
    name.into()
}

/// Renames a file or a folder to a name beside it that is free, and returns that.
pub fn move_aside(path: &Path, suffix: &str) -> std::io::Result<PathBuf> {
    let mut number = 1;
    while suffixed(path, suffix, number).symlink_metadata().is_ok() {
        number += 1;
    }
    let aside = suffixed(path, suffix, number);
    fs::rename(path, &aside).map(|()| aside)
}

/// Copies what a log has gained since `position`. It is opened afresh, which is what makes NFS look again.
pub fn copy_from(path: &Path, position: &mut u64, out: &mut dyn Write) -> std::io::Result<()> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(*position))?;
    *position += std::io::copy(&mut file, out)?;
    out.flush()
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|about| about.is_file() && about.permissions().mode() & 0o111 != 0)
}

pub fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

/// The file that a shell in `folder` would run for `name`.
pub fn find_program(name: &Path, folder: &Path) -> Option<PathBuf> {
    let places = if name.components().count() > 1 {
        vec![PathBuf::new()]
    } else {
        search_path()
    };
    places
        .iter()
        .map(|place| folder.join(place).join(name))
        .find(|path| is_program(path))
}

/// The numbers of the entries of a folder that are named `prefix` and a number, in rising order.
pub fn numbered(folder: &Path, prefix: &str) -> Vec<u64> {
    let names = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut numbers: Vec<u64> = names
        .filter_map(|name| name.strip_prefix(prefix)?.parse().ok())
        .collect();
    numbers.sort_unstable();
    numbers
}

/// Makes the first free numbered folder from `first` on. Making a folder is atomic on every file system.
pub fn next_directory(parent: &Path, prefix: &str, first: u64) -> Result<(u64, PathBuf)> {
    make_directory(parent)?;
    let mut number = first;
    loop {
        let path = parent.join(format!("{prefix}{number}"));
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            made => {
                return made
                    .context(|| format!("make the folder {}", path.display()))
                    .map(|()| (number, path));
            }
        }
    }
}

/// `$XDG_CONFIG_HOME` and its kin, with their usual place under the home folder.
pub fn user_directory(variable: &str, usual: &str) -> Option<PathBuf> {
    let from = |name: &str| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    from(variable)
        .or_else(|| Some(from("HOME")?.join(usual)))
        .map(|folder| folder.join("jobtile"))
}
