//! A further copy of the folder, for a job whose files differ from those that an active job is using.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::transfer::listing::walk_without_following;
use jobtile_runtime::transfer::local::make_directory_like;

use super::manifest::{Manifest, Version};
use super::{MAX_BYTES, MAX_FILES, digest_of, named};

fn numbered(main: &Path) -> impl Iterator<Item = PathBuf> {
    (2..).map(|number| files::suffixed(main, "copy", number))
}

fn has_existed(side: &Path) -> bool {
    side.exists() || files::suffixed(side, "json", 1).exists()
}

/// Whether the folder is a side copy whose results are still only there.
pub fn is_unmerged(main: &Path, folder: &Path) -> bool {
    let is_beside = folder
        .to_string_lossy()
        .starts_with(&*files::suffixed(main, "copy", 1).to_string_lossy());
    is_beside && Manifest::of(folder).is_ok_and(|manifest| manifest.inherited.is_some())
}

fn copy_file(from: &Path, to: &Path, about: &fs::Metadata) -> io::Result<()> {
    if about.is_symlink() {
        return std::os::unix::fs::symlink(from.read_link()?, to);
    }
    fs::copy(from, to)?;
    fs::File::open(to)?.set_modified(about.modified()?)
}

/// Copies the main copy, but for what jobs have written `since` the first of the active ones was submitted. Nothing if
/// that is too much. `manifest` becomes that of the new copy.
pub fn make(main: &Path, manifest: &mut Manifest, since: u64) -> io::Result<Option<PathBuf>> {
    let (mut all, mut results) = (Vec::new(), Vec::new());
    for (path, about) in walk_without_following(main)?.into_iter().skip(1) {
        let is_as_sent = match manifest.sent.get(&path) {
            Some(sent) => digest_of(&main.join(&path), &about)? == sent.digest,
            None => false,
        };
        let is_settled = about.mtime() <= since as i64 || about.is_dir();
        if !is_as_sent && is_settled {
            results.push(about.len());
        }
        if (is_as_sent || is_settled) && (about.is_dir() || about.is_file() || about.is_symlink()) {
            all.push((path, about));
        }
    }
    if results.len() > MAX_FILES || results.iter().sum::<u64>() > MAX_BYTES {
        return Ok(None);
    }
    let side = numbered(main)
        .find(|side| !has_existed(side))
        .unwrap_or_default();
    make_directory_like(&side, 0o700)?;
    let mut inherited = BTreeMap::new();
    for (path, about) in all {
        if about.is_dir() {
            make_directory_like(&side.join(&path), about.permissions().mode())?;
        } else {
            copy_file(&main.join(&path), &side.join(&path), &about)?;
            inherited.insert(path, Version::of(&about));
        }
    }
    manifest.inherited = Some(inherited);
    Ok(Some(side))
}

/// Returns the results that stay behind, since a job in the main copy has written a file of the same name.
fn merge(
    side: &Path,
    main: &Path,
    manifest: &Manifest,
    inherited: &BTreeMap<PathBuf, Version>,
) -> io::Result<Vec<PathBuf>> {
    let mut left = Vec::new();
    for (path, about) in walk_without_following(side)?.into_iter().skip(1) {
        let (own, target) = (side.join(&path), main.join(&path));
        if about.is_dir() {
            if target.symlink_metadata().is_err() && !manifest.sent.contains_key(&path) {
                // What it holds is named if it cannot be made.
                let _ = make_directory_like(&target, about.permissions().mode());
            }
            continue;
        }
        let is_inherited = inherited.get(&path) == Some(&Version::of(&about));
        let is_as_sent = manifest
            .sent
            .get(&path)
            .is_some_and(|sent| digest_of(&own, &about).is_ok_and(|own| own == sent.digest));
        if is_inherited && Version::at(&target) == Some(Version::of(&about)) {
            fs::remove_file(&own)?;
        }
        if is_inherited || is_as_sent {
            continue;
        }
        let has_room = target
            .parent()
            .is_some_and(|parent| fs::create_dir_all(parent).is_ok());
        match Version::at(&target) {
            Some(there) if inherited.get(&path) != Some(&there) => left.push(path),
            _ if !has_room || !about.is_file() && !about.is_symlink() => left.push(path),
            // The link keeps the job's logs where its record says that they are.
            _ => {
                fs::rename(&own, &target)?;
                std::os::unix::fs::symlink(&target, &own)?;
            }
        }
    }
    Ok(left)
}

/// Moves the results of the side copies that no job is using any more into the main one.
pub fn merge_idle(main: &Path, is_idle: &dyn Fn(&Path) -> bool, tell: Tell<'_>) -> Result<()> {
    for side in numbered(main)
        .take_while(|side| has_existed(side))
        .filter(|side| side.exists() && is_idle(side))
    {
        let mut manifest = Manifest::of(&side)?;
        let Some(inherited) = manifest.inherited.take() else {
            continue;
        };
        let left = merge(&side, main, &manifest, &inherited)
            .context(|| format!("move the results out of {}", side.display()))?;
        manifest.save(&side)?;
        if !left.is_empty() {
            let warning = Diagnostic::warning(format!(
                "jobs that ran side by side have each written {}",
                named(&left)
            ));
            emit(
                tell,
                [warning.note(format!(
                    "this job finds the first one's; the other's are in {}",
                    side.display()
                ))],
            );
        }
    }
    Ok(())
}
