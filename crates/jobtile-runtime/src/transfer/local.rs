//! Copies within this machine's file systems, and the step that puts any finished copy in its place.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jobtile_core::job::IfExists;

use super::listing::{below, walk};
use super::{Attempt, Fault, Watch};

const CHUNK: u64 = 16 << 20;

/// What is not there is no error.
pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(about) if about.is_dir() => fs::remove_dir_all(path),
        Ok(about) if about.is_file() || about.is_symlink() => fs::remove_file(path),
        _ => Ok(()),
    }
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize()
        .is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// Whether `target` holds all that `new` does.
pub fn holds(target: &Path, new: &Path) -> bool {
    let are_equal = |a: &Path, b: &Path| -> io::Result<bool> {
        let (mut files, mut chunks) = ([File::open(a)?, File::open(b)?], [Vec::new(), Vec::new()]);
        loop {
            for (file, chunk) in files.iter_mut().zip(&mut chunks) {
                chunk.clear();
                file.take(1 << 20).read_to_end(chunk)?;
            }
            if chunks[0] != chunks[1] || chunks[0].is_empty() {
                return Ok(chunks[0] == chunks[1]);
            }
        }
    };
    let is_held = |(part, about): &(PathBuf, fs::Metadata)| {
        !about.is_file() || are_equal(&below(target, part), &below(new, part)).unwrap_or(false)
    };
    walk(new).is_ok_and(|all| all.iter().all(is_held))
}

/// Its owner can always write in it, or it could be neither filled nor moved. It keeps a group that it inherits.
pub fn make_directory_like(path: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(path)?;
    let inherited = path.metadata()?.permissions().mode() & libc::S_ISGID;
    fs::set_permissions(
        path,
        fs::Permissions::from_mode(mode & 0o777 | 0o700 | inherited),
    )
}

/// Copies to a name that does not exist yet.
pub fn duplicate(from: &Path, to: &Path, watch: &Watch<'_>) -> Attempt {
    let all = walk(from).map_err(|error| {
        if error.kind() == ErrorKind::NotFound {
            Fault::Missing
        } else {
            error.into()
        }
    })?;
    let (mut done, to_itself) = (0, to.parent().and_then(|parent| parent.canonicalize().ok()));
    if to_itself.is_some_and(|parent| {
        from.canonicalize()
            .is_ok_and(|from| parent.starts_with(from))
    }) {
        return Err(Fault::Permanent(
            "a folder cannot be copied into itself".into(),
        ));
    }
    watch.total.set(Some(
        all.iter()
            .filter(|(_, about)| about.is_file())
            .map(|(_, about)| about.len())
            .sum(),
    ));
    for (part, about) in all {
        let (source, copy) = (below(from, &part), below(to, &part));
        match about.file_type() {
            kind if kind.is_dir() => make_directory_like(&copy, about.permissions().mode())?,
            kind if kind.is_symlink() => {
                watch.warn_of_empty_link(&source);
                std::os::unix::fs::symlink(fs::read_link(&source)?, &copy)?;
            }
            kind if kind.is_file() || source == Path::new("/dev/null") => {
                let (mut input, mut output) = (File::open(&source)?, File::create_new(&copy)?);
                while let copied @ 1.. = io::copy(&mut (&mut input).take(CHUNK), &mut output)? {
                    done += copied;
                    watch.tick(|| Some(done))?;
                }
                output
                    .set_permissions(about.permissions())
                    .and_then(|()| output.sync_all())?;
            }
            _ => {
                return Err(Fault::Permanent(format!(
                    "{} is neither a file nor a folder",
                    source.display()
                )));
            }
        }
    }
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
    let appended = io::copy(&mut File::open(new)?, &mut file).and_then(|_| {
        if before.is_file() {
            file.sync_all()
        } else {
            Ok(())
        }
    });
    appended.inspect_err(|_| _ = file.set_len(before.len()))
}

/// A folder that exists is merged into, so that nothing else in it is lost.
pub(super) fn put_in_place(new: &Path, target: &Path, if_exists: IfExists) -> Attempt {
    let (own, there) = (new.symlink_metadata()?, target.metadata().ok());
    match there {
        Some(there) if !there.is_file() && !there.is_dir() && own.is_file() => {
            Ok(append(new, target)?)
        }
        Some(_) if if_exists == IfExists::Fail => Err(Fault::Exists),
        Some(there) if there.is_dir() != own.is_dir() && !own.is_symlink() => {
            Err(Fault::Permanent(format!(
                "{} is a {}",
                target.display(),
                if there.is_dir() {
                    "folder; end its name with / to copy into it"
                } else {
                    "file"
                }
            )))
        }
        Some(_) if own.is_dir() => fs::read_dir(new)?.try_for_each(|entry| {
            let entry = entry?;
            put_in_place(&entry.path(), &target.join(entry.file_name()), if_exists)
        }),
        _ if if_exists == IfExists::Append && own.is_file() => Ok(append(new, target)?),
        // A link, unlike a rename, fails if another job has been quicker.
        None if if_exists == IfExists::Fail && own.is_file() => match fs::hard_link(new, target) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Err(Fault::Exists),
            linked => Ok(linked.or_else(|_| fs::rename(new, target))?),
        },
        _ => match fs::rename(new, target) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {
                put_in_place(new, target, if_exists)
            }
            renamed => Ok(renamed?),
        },
    }
}
