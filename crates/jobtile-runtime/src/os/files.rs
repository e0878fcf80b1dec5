//! Reads and writes files so that each is whole or absent, and finds programs and directories.
//!
//! Nothing here holds a lock, since home directories are on NFS or Lustre.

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

/// Reads a user's file, or standard input for `-`. One byte more than the limit is read, to tell that it was passed.
pub fn read_input(path: &Path) -> std::result::Result<Vec<u8>, Diagnostic> {
    read_up_to(path, MAX_FILE_BYTES + 1).map_err(|error| {
        let message = format!("cannot read {}: {}", path.display(), cause(&error));
        Diagnostic::error(message).hint("check the path")
    })
}

fn read_up_to(path: &Path, max_bytes: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path.to_str() == Some("-") {
        std::io::stdin().take(max_bytes).read_to_end(&mut bytes)?;
    } else {
        File::open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

/// Reads a user's file, or standard input for `-`, and decodes it as text.
pub fn read_source(path: &Path) -> std::result::Result<Arc<Source>, Diagnostic> {
    decode(&path.to_string_lossy(), &read_input(path)?)
}

/// Makes a directory and its parents, unless they exist.
pub fn make_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path).context(|| format!("make the folder {}", path.display()))
}

/// Makes a directory and its parents. If the directory is new, only its owner can enter it.
pub fn make_private_directory(path: &Path) -> Result<()> {
    if let Some(parent) = path.parent() {
        make_directory(parent)?;
    }
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .context(|| format!("make the folder {}", path.display()))
}

/// The path as text that can stand in a script or in a command for a scheduler.
pub fn as_text(path: &Path) -> Result<&str> {
    if let Some(text) = path.to_str()
        && !text.contains(char::is_control)
    {
        return Ok(text);
    }
    let error = Diagnostic::error(format!("the path {path:?} is not plain text"));
    Err(Error::bad_input(error.hint("choose another folder")))
}

/// Makes a path absolute, without following links.
pub fn absolute(path: impl AsRef<Path>) -> Result<PathBuf> {
    std::path::absolute(&path).context(|| format!("find the folder of {}", path.as_ref().display()))
}

/// Replaces a leading `~/` with the home directory, if `HOME` is set.
pub fn with_home(path: &str) -> PathBuf {
    if let Some(rest) = path.strip_prefix("~/")
        && let Some(home) = std::env::var_os("HOME")
    {
        return Path::new(&home).join(rest);
    }
    path.into()
}

/// Whether a file must survive a crash of the machine, which costs a wait for the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// The file is on the disk before it gets its name.
    Synced,
    /// The kernel writes the file out when it likes.
    Unsynced,
}

/// Writes a temporary file in the directory of `path`, from where a rename can put it in place.
fn write_beside(
    path: &Path,
    bytes: &[u8],
    durability: Durability,
) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    if durability == Durability::Synced {
        file.as_file().sync_all()?;
    }
    Ok(file)
}

/// Writes a file under a temporary name, and then renames it over `path`.
pub fn write(path: &Path, bytes: &[u8], durability: Durability) -> Result<()> {
    let action = || format!("write {}", path.display());
    let file = write_beside(path, bytes, durability).context(action)?;
    file.persist(path).context(action)?;
    Ok(())
}

/// Writes an executable file, which is whole or absent.
pub fn write_program(path: &Path, bytes: &[u8]) -> Result<()> {
    let action = || format!("write {}", path.display());
    let file = write_beside(path, bytes, Durability::Synced).context(action)?;
    let executable = fs::Permissions::from_mode(0o755);
    file.as_file().set_permissions(executable).context(action)?;
    // A file that is still open for writing cannot be run.
    file.into_temp_path().persist(path).context(action)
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

/// Writes a record as JSON, with the number of the format.
pub fn save(path: &Path, record: &impl Serialize, durability: Durability) -> Result<()> {
    write(path, &encoded(record)?, durability)
}

/// Saves a record unless the file exists, so that of several processes the first wins. Returns whether this one did.
pub fn save_first(path: &Path, record: &impl Serialize, durability: Durability) -> Result<bool> {
    let bytes = encoded(record)?;
    let saved =
        write_beside(path, &bytes, durability).and_then(|file| Ok(file.persist_noclobber(path)?));
    match saved {
        Ok(_) => Ok(true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error).context(|| format!("write {}", path.display())),
    }
}

/// Reads a record that [`save`] has written. Returns `None` if the file is absent.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.context(|| format!("read {}", path.display()))?,
    };
    let Version { format } = decoded(path, &bytes)?;
    if format != FORMAT {
        let error = Diagnostic::error(format!("{} has format {format}", path.display()));
        return Err(Error::system(error.hint("upgrade jobtile")));
    }
    decoded(path, &bytes).map(Some)
}

fn decoded<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        let message = format!("{} is damaged: {error}", path.display());
        Error::system(Diagnostic::error(message))
    })
}

/// Reads a record that another process, perhaps on another host, must have written.
pub fn require<T: DeserializeOwned>(path: &Path) -> Result<T> {
    if let Some(record) = load(path)? {
        return Ok(record);
    }
    let error = Diagnostic::error(format!("{} is missing", path.display()));
    let hint = "every node must see this folder; name one that they do as `shared_directory` in the cluster file";
    Err(Error::system(error.hint(hint)))
}

/// Returns `PATH.SUFFIX` for the number 1, and `PATH.SUFFIX-NUMBER` from 2 on.
pub fn suffixed(path: &Path, suffix: &str, number: u32) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(if number > 1 {
        format!(".{suffix}-{number}")
    } else {
        format!(".{suffix}")
    });
    name.into()
}

/// Renames a file or a directory to a name beside it that is free, and returns that.
pub fn move_aside(path: &Path, suffix: &str) -> std::io::Result<PathBuf> {
    let mut number = 1;
    while suffixed(path, suffix, number).symlink_metadata().is_ok() {
        number += 1;
    }
    let aside = suffixed(path, suffix, number);
    fs::rename(path, &aside)?;
    Ok(aside)
}

/// Copies what a log has gained since `position`. It is opened afresh, which is what makes NFS look again.
pub fn copy_from(path: &Path, position: &mut u64, out: &mut dyn Write) -> std::io::Result<()> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(*position))?;
    *position += std::io::copy(&mut file, out)?;
    out.flush()
}

/// Whether the path leads to a file that is marked as executable.
pub fn is_program(path: &Path) -> bool {
    fs::metadata(path)
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// The directories in `PATH`.
pub fn search_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

/// The file that a shell in `directory` would run for `name`.
pub fn find_program(name: &Path, directory: &Path) -> Option<PathBuf> {
    let places = if name.components().count() > 1 {
        vec![PathBuf::new()]
    } else {
        search_path()
    };
    places
        .iter()
        .map(|place| directory.join(place).join(name))
        .find(|path| is_program(path))
}

/// The numbers of the entries of a directory that are named `prefix` and a number, in rising order.
pub fn numbered(directory: &Path, prefix: &str) -> Vec<u64> {
    let Ok(entries) = fs::read_dir(directory) else {
        return Vec::new();
    };
    let mut numbers = Vec::new();
    for entry in entries.flatten() {
        if let Some(name) = entry.file_name().to_str()
            && let Some(digits) = name.strip_prefix(prefix)
            && let Ok(number) = digits.parse()
        {
            numbers.push(number);
        }
    }
    numbers.sort_unstable();
    numbers
}

/// Makes the first free numbered directory from `first` on. Making a directory is atomic on every file system.
pub fn next_directory(parent: &Path, prefix: &str, first: u64) -> Result<(u64, PathBuf)> {
    make_directory(parent)?;
    let mut number = first;
    loop {
        let path = parent.join(format!("{prefix}{number}"));
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            made => {
                made.context(|| format!("make the folder {}", path.display()))?;
                return Ok((number, path));
            }
        }
    }
}

/// jobtile's part of an XDG directory. `variable` is one such as `XDG_CONFIG_HOME`, and `default` is that directory's
/// usual place under the home directory.
pub fn user_directory(variable: &str, default: &str) -> Option<PathBuf> {
    let base = match absolute_path_in(variable) {
        Some(path) => path,
        None => absolute_path_in("HOME")?.join(default),
    };
    Some(base.join("jobtile"))
}

fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(variable)?);
    path.is_absolute().then_some(path)
}
