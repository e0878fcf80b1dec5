//! Makes a further copy of the directory for a job whose files differ from those that an active job
//! is using, and later moves its results into the main copy.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::transfer::listing::walk_without_following;
use jobtile_runtime::transfer::local::make_directory_like;

use super::manifest::{Manifest, Version};
use super::{MAX_BYTES, MAX_FILES, digest_of, list_paths};

/// All the paths that the side copies of `main` may have, in the order in which they are used.
fn side_paths(main: &Path) -> impl Iterator<Item = PathBuf> {
    (2..).map(|number| files::suffixed(main, "copy", number))
}

fn has_existed(side: &Path) -> bool {
    side.exists() || Manifest::path(side).exists()
}

/// Whether the directory is a side copy of `main` whose results are still only there.
pub fn is_unmerged(main: &Path, directory: &Path) -> bool {
    let prefix = files::suffixed(main, "copy", 1);
    let is_side_copy = directory
        .to_string_lossy()
        .starts_with(&*prefix.to_string_lossy());
    is_side_copy && Manifest::of(directory).is_ok_and(|manifest| manifest.inherited.is_some())
}

/// Makes a side copy of `main`, and turns `manifest` into that of the new copy. Returns `None` if
/// there are too many results to copy.
///
/// It leaves out what jobs have written after `since`, when the first of the active ones was
/// submitted.
pub fn make(main: &Path, manifest: &mut Manifest, since: u64) -> io::Result<Option<PathBuf>> {
    let mut to_copy = Vec::new();
    let mut result_count = 0;
    let mut result_bytes = 0;
    for (path, metadata) in walk_without_following(main)?.into_iter().skip(1) {
        let is_as_sent = match manifest.sent.get(&path) {
            Some(sent) => digest_of(&main.join(&path), &metadata)? == sent.digest,
            None => false,
        };
        if !is_as_sent {
            let may_be_in_use = metadata.mtime() > since as i64 && !metadata.is_dir();
            if may_be_in_use {
                continue;
            }
            result_count += 1;
            result_bytes += metadata.len();
        }
        if metadata.is_dir() || metadata.is_file() || metadata.is_symlink() {
            to_copy.push((path, metadata));
        }
    }
    if result_count > MAX_FILES || result_bytes > MAX_BYTES {
        return Ok(None);
    }

    let side = side_paths(main)
        .find(|side| !has_existed(side))
        .unwrap_or_default();
    make_directory_like(&side, 0o700)?;
    let mut inherited = BTreeMap::new();
    for (path, metadata) in to_copy {
        if metadata.is_dir() {
            make_directory_like(&side.join(&path), metadata.permissions().mode())?;
        } else {
            copy_file(&main.join(&path), &side.join(&path), &metadata)?;
            inherited.insert(path, Version::of(&metadata));
        }
    }
    manifest.inherited = Some(inherited);
    Ok(Some(side))
}

/// Copies a link, or a file with its time.
fn copy_file(from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
    if metadata.is_symlink() {
        return symlink(from.read_link()?, to);
    }
    fs::copy(from, to)?;
    File::open(to)?.set_modified(metadata.modified()?)
}

/// Moves the results of the side copies that no job is using any more into the main copy.
pub fn merge_idle(main: &Path, is_idle: &dyn Fn(&Path) -> bool, tell: Tell<'_>) -> Result<()> {
    for side in side_paths(main) {
        if !has_existed(&side) {
            break;
        }
        if !side.exists() || !is_idle(&side) {
            continue;
        }
        let mut manifest = Manifest::of(&side)?;
        let Some(inherited) = manifest.inherited.take() else {
            continue;
        };
        let left_behind = merge(&side, main, &manifest, &inherited)
            .context(|| format!("move the results out of {}", side.display()))?;
        manifest.save(&side)?;
        if !left_behind.is_empty() {
            let warning = Diagnostic::warning(format!(
                "jobs that ran side by side have each written {}",
                list_paths(&left_behind)
            ))
            .note(format!(
                "this job finds the first one's; the other's are in {}",
                side.display()
            ));
            emit(tell, [warning]);
        }
    }
    Ok(())
}

/// Moves the results of one side copy. Returns those that stay behind, as one does if a job in the
/// main copy has written a file of the same name.
fn merge(
    side: &Path,
    main: &Path,
    manifest: &Manifest,
    inherited: &BTreeMap<PathBuf, Version>,
) -> io::Result<Vec<PathBuf>> {
    let mut left_behind = Vec::new();
    for (path, metadata) in walk_without_following(side)?.into_iter().skip(1) {
        let source = side.join(&path);
        let target = main.join(&path);
        if metadata.is_dir() {
            if target.symlink_metadata().is_err() && !manifest.sent.contains_key(&path) {
                // If the directory cannot be made, the files in it are reported as left behind.
                let _ = make_directory_like(&target, metadata.permissions().mode());
            }
            continue;
        }

        let version = Version::of(&metadata);
        let inherited_version = inherited.get(&path).copied();
        if inherited_version == Some(version) {
            // No job has changed the file, so it can go if the main copy still has the same.
            if Version::at(&target) == Some(version) {
                fs::remove_file(&source)?;
            }
            continue;
        }
        if let Some(sent) = manifest.sent.get(&path)
            && digest_of(&source, &metadata).is_ok_and(|digest| digest == sent.digest)
        {
            continue;
        }

        let has_parent = match target.parent() {
            Some(parent) => fs::create_dir_all(parent).is_ok(),
            None => false,
        };
        let main_version = Version::at(&target);
        let is_changed_in_main = main_version.is_some() && main_version != inherited_version;
        let is_movable = metadata.is_file() || metadata.is_symlink();
        if is_changed_in_main || !has_parent || !is_movable {
            left_behind.push(path);
            continue;
        }
        fs::rename(&source, &target)?;
        // The link keeps the job's logs where its record says that they are.
        symlink(&target, &source)?;
    }
    Ok(left_behind)
}
