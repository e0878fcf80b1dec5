//! Copies within this machine's file systems, and the step that puts any finished copy in its place.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use jobtile_core::job::IfExists;

use super::listing::{below, file_bytes, walk};
use super::{Attempt, Fault, Watch};

/// A copy looks for signals and shows its progress after this many bytes.
const COPY_CHUNK_BYTES: u64 = 16 << 20;
const COMPARE_CHUNK_BYTES: u64 = 1 << 20;

/// Removes a file, a link or a whole directory. It is no error if nothing is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(metadata) if metadata.is_file() || metadata.is_symlink() => fs::remove_file(path),
        _ => Ok(()),
    }
}

/// Whether both paths exist, and are the same once their links are resolved.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    match (a.canonicalize(), b.canonicalize()) {
        (Ok(a), Ok(b)) => a == b,
        _ => false,
    }
}

/// Whether every file of `new` is in `target` too, with the same content.
pub fn holds(target: &Path, new: &Path) -> bool {
    let Ok(listing) = walk(new) else {
        return false;
    };
    for (part, metadata) in &listing {
        if metadata.is_file()
            && !have_same_content(&below(target, part), &below(new, part)).unwrap_or(false)
        {
            return false;
        }
    }
    true
}

fn have_same_content(a: &Path, b: &Path) -> io::Result<bool> {
    let file_a = File::open(a)?;
    let file_b = File::open(b)?;
    let mut chunk_a = Vec::new();
    let mut chunk_b = Vec::new();
    loop {
        chunk_a.clear();
        chunk_b.clear();
        (&file_a)
            .take(COMPARE_CHUNK_BYTES)
            .read_to_end(&mut chunk_a)?;
        (&file_b)
            .take(COMPARE_CHUNK_BYTES)
            .read_to_end(&mut chunk_b)?;
        if chunk_a != chunk_b {
            return Ok(false);
        }
        if chunk_a.is_empty() {
            return Ok(true);
        }
    }
}

/// Makes a directory with the mode of another. Its owner can always write in it, or it could be neither filled nor
/// moved. It keeps a group that it inherits.
pub fn make_directory_like(path: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(path)?;
    let inherited = path.metadata()?.permissions().mode() & libc::S_ISGID;
    fs::set_permissions(
        path,
        fs::Permissions::from_mode(mode & 0o777 | 0o700 | inherited),
    )
}

/// Copies a file or a directory to a name that does not exist yet.
pub fn duplicate(from: &Path, to: &Path, watch: &Watch<'_>) -> Attempt {
    let listing = match walk(from) {
        Ok(listing) => listing,
        Err(error) if error.kind() == ErrorKind::NotFound => return Err(Fault::Missing),
        Err(error) => return Err(error.into()),
    };
    if is_inside(to, from) {
        return Err(Fault::Permanent(
            "a folder cannot be copied into itself".into(),
        ));
    }
    watch.total.set(Some(file_bytes(&listing)));

    let mut done = 0;
    for (part, metadata) in listing {
        let source = below(from, &part);
        let copy = below(to, &part);
        if metadata.is_dir() {
            make_directory_like(&copy, metadata.permissions().mode())?;
        } else if metadata.is_symlink() {
            watch.warn_of_empty_link(&source);
            std::os::unix::fs::symlink(fs::read_link(&source)?, &copy)?;
        } else if metadata.is_file() || source == Path::new("/dev/null") {
            copy_file(&source, &copy, &metadata, &mut done, watch)?;
        } else {
            let message = format!("{} is neither a file nor a folder", source.display());
            return Err(Fault::Permanent(message));
        }
    }
    Ok(())
}

/// Whether `path`, which need not exist, would be below `directory`.
fn is_inside(path: &Path, directory: &Path) -> bool {
    if let Some(parent) = path.parent()
        && let Ok(parent) = parent.canonicalize()
        && let Ok(directory) = directory.canonicalize()
    {
        return parent.starts_with(directory);
    }
    false
}

/// Copies one file with its permissions, and adds its bytes to `done` as it goes.
fn copy_file(
    source: &Path,
    copy: &Path,
    metadata: &Metadata,
    done: &mut u64,
    watch: &Watch<'_>,
) -> Attempt {
    let mut input = File::open(source)?;
    let mut output = File::create_new(copy)?;
    loop {
        let copied = io::copy(&mut (&mut input).take(COPY_CHUNK_BYTES), &mut output)?;
        if copied == 0 {
            break;
        }
        *done += copied;
        watch.tick(|| Some(*done))?;
    }
    output.set_permissions(metadata.permissions())?;
    output.sync_all()?;
    Ok(())
}

/// An append that fails leaves the file as it was.
fn append(new: &Path, target: &Path) -> io::Result<()> {
    let mode = new.metadata()?.permissions().mode() & 0o777;
    let mut file = File::options()
        .append(true)
        .create(true)
        .mode(mode | 0o200)
        .open(target)?;
    let before = file.metadata()?;
    let mut result = io::copy(&mut File::open(new)?, &mut file).map(drop);
    if result.is_ok() && before.is_file() {
        result = file.sync_all();
    }
    if result.is_err() {
        let _ = file.set_len(before.len());
    }
    result
}

/// Moves a finished copy to its target. A directory that exists is merged into, so that nothing else in it is lost.
pub(super) fn put_in_place(new: &Path, target: &Path, if_exists: IfExists) -> Attempt {
    let metadata = new.symlink_metadata()?;
    if let Ok(existing) = target.metadata() {
        // A device or a pipe is written to, and never replaced.
        if !existing.is_file() && !existing.is_dir() && metadata.is_file() {
            return Ok(append(new, target)?);
        }
        if if_exists == IfExists::Fail {
            return Err(Fault::Exists);
        }
        if existing.is_dir() != metadata.is_dir() && !metadata.is_symlink() {
            let kind = if existing.is_dir() {
                "folder; end its name with / to copy into it"
            } else {
                "file"
            };
            return Err(Fault::Permanent(format!(
                "{} is a {kind}",
                target.display()
            )));
        }
        if metadata.is_dir() {
            for entry in fs::read_dir(new)? {
                let entry = entry?;
                put_in_place(&entry.path(), &target.join(entry.file_name()), if_exists)?;
            }
            return Ok(());
        }
    }

    if metadata.is_file() && if_exists == IfExists::Append {
        return Ok(append(new, target)?);
    }
    if metadata.is_file() && if_exists == IfExists::Fail {
        // A link, unlike a rename, fails if another job has been quicker.
        return match fs::hard_link(new, target) {
            Ok(()) => Ok(()),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Fault::Exists),
            Err(_) => Ok(fs::rename(new, target)?),
        };
    }
    match fs::rename(new, target) {
        // Another job has made the directory in the meantime.
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
            put_in_place(new, target, if_exists)
        }
        renamed => Ok(renamed?),
    }
}
