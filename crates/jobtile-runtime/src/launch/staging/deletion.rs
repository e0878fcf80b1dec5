//! Carries out `delete_after`. It deletes only what the job or its stage-in has made, and no result that is unsaved.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Transfer};
use jobtile_core::words::count;

use super::{Output, Staging};
use crate::message::emit;
use crate::transfer::Fault;
use crate::transfer::listing::{self, Snapshot, below};

/// Whether the snapshot has this part of a tree, and has it unchanged if it is a regular file.
fn is_in_snapshot(snapshot: &Snapshot, part: &Path, metadata: &Metadata) -> bool {
    if metadata.is_file() {
        snapshot.has_unchanged(part, metadata)
    } else {
        snapshot.has(part)
    }
}

/// Whether `path` leads to one of `roots`, which are canonical paths, or to something below one.
fn is_within(path: &Path, roots: &HashSet<PathBuf>) -> bool {
    let Ok(real_path) = path.canonicalize() else {
        return false;
    };
    real_path
        .ancestors()
        .any(|ancestor| roots.contains(ancestor))
}

impl Staging<'_> {
    /// Deletes what the stage-ins with `delete_after` have made, except within one of `kept`.
    pub(super) fn delete_inputs(&self, kept: &[PathBuf]) {
        for input in &self.inputs {
            if input.transfer.delete_after {
                self.delete(input.transfer, &|part, _| input.made.has(part), kept);
            }
        }
    }

    /// Deletes the files of a result that the job has made and that were `copied`, except within one of `kept`.
    ///
    /// `copied` is `None` for a result that has no target and is only deleted.
    pub(super) fn delete_output(
        &self,
        output: &Output<'_>,
        copied: Option<&Snapshot>,
        kept: &[PathBuf],
    ) {
        let may_delete = |part: &Path, metadata: &Metadata| {
            let is_saved = copied.is_none_or(|copied| is_in_snapshot(copied, part, metadata));
            let is_new = !is_in_snapshot(&output.before, part, metadata);
            is_saved && (is_new || self.only_moves_files())
        };
        self.delete(output.transfer, &may_delete, kept);
    }

    /// Deletes those of a transfer's local files that `may_delete` accepts, but no source of a stage-in and nothing
    /// within one of `kept`.
    fn delete(
        &self,
        transfer: &Transfer,
        may_delete: &dyn Fn(&Path, &Metadata) -> bool,
        kept: &[PathBuf],
    ) {
        let root = self.run.local_path(transfer);
        let protected = self.protected_paths(kept);
        let parts = listing::walk_without_following(&root).unwrap_or_default();
        let mut files_left = 0u64;
        // In reverse order a directory comes after its contents.
        for (part, metadata) in parts.iter().rev() {
            let path = below(&root, part);
            if is_within(&path, &protected) && !metadata.is_symlink() {
                continue;
            }
            if !may_delete(part, metadata) {
                if !metadata.is_dir() {
                    files_left += 1;
                }
            } else if metadata.is_dir() {
                // A directory that still holds something stays.
                let _ = fs::remove_dir(&path);
            } else if let Err(error) = fs::remove_file(&path) {
                let cause = format!("cannot delete {}: {}", path.display(), Fault::from(error));
                emit(self.run.tell, [Diagnostic::warning(cause)]);
            }
        }
        if files_left > 0 {
            let maker = if transfer.key == Key::StageIn {
                "the stage-in"
            } else {
                "the job"
            };
            let note = format!(
                "`delete_after` leaves {} of {} that {maker} did not make",
                count(files_left, "file"),
                root.display()
            );
            emit(self.run.tell, [Diagnostic::advice(note)]);
        }
    }

    /// Returns the canonical paths of `kept` and of the sources of all stage-ins.
    fn protected_paths(&self, kept: &[PathBuf]) -> HashSet<PathBuf> {
        let mut paths = kept.to_vec();
        for transfer in &self.run.job.model.stage_in {
            paths.extend(self.run.remote_path(transfer));
        }
        let real_paths = paths.iter().filter_map(|path| path.canonicalize().ok());
        real_paths.collect()
    }
}
