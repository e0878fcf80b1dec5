//! Stage-in before the ranks start, and stage-out and deletion after they end. All of it happens on the first host.

mod ends;
mod inputs;
mod results;

use std::fs::Metadata;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Transfer};
use jobtile_core::location;
use jobtile_core::units::Bytes;
use jobtile_core::words::count;

use super::Running;
use crate::message::emit;
use crate::os::files::{self, Durability};
use crate::os::signals::Signals;
use crate::records::exit::{Cause, ExitRecord};
use crate::transfer::listing::{self, Snapshot, below};
use crate::transfer::{Attempt, Fault, Watch};

/// In a stored job's folder: where it has begun copies.
pub const JOURNAL_FILE: &str = "copies";

pub struct Staging<'a> {
    running: &'a Running<'a>,
    /// Each stage-in that is done, and what it has made.
    inputs: Vec<(&'a Transfer, Snapshot)>,
    /// Each stage-out, and what was in its place before the job began.
    results: Vec<(&'a Transfer, Snapshot)>,
}

impl<'a> Staging<'a> {
    /// Copies the inputs, unless a result is sure to fail. The error is the job's end.
    pub fn begin(running: &'a Running<'a>) -> Result<Self, ExitRecord> {
        let (job, mut staging) = (
            &running.job.model,
            Self {
                running,
                inputs: Vec::new(),
                results: Vec::new(),
            },
        );
        let Some(signals) = job.transfers().next().map(|_| Signals::hold()) else {
            return Ok(staging);
        };
        for one in job.stage_out.iter().filter(|one| !running.is_skipped(one)) {
            let mut watch = staging.watch(one, &signals);
            watch.outlasts_signals = false;
            let found = running
                .foresee_out(one, &watch)
                .and_then(|()| staging.found_at_start(one));
            drop(watch);
            let found = found
                .map_err(|fault| staging.fail(one, fault, Some("no rank was started".into())))?;
            staging.results.push((one, found));
        }
        for one in job.stage_in.iter().filter(|one| !running.is_skipped(one)) {
            match staging.copy_in(one, &signals) {
                Ok(made) => staging.inputs.push((one, made)),
                Err(fault) => {
                    staging.delete_inputs(&[]);
                    return Err(staging.fail(one, fault, None));
                }
            }
        }
        Ok(staging)
    }

    fn found_at_start(&self, one: &Transfer) -> Attempt<Snapshot> {
        let record = self.running.record_of(one, "before");
        if self.running.context.is_repeat {
            return Ok(record
                .and_then(|path| files::load(&path).ok()?)
                .unwrap_or_default());
        }
        let found = Snapshot::take(&self.running.own_end(one))?;
        if let Some(path) = record.filter(|_| !found.is_empty()) {
            files::save(&path, &found, Durability::Synced)
                .map_err(|error| Fault::Permanent(error.summary()))?;
        }
        Ok(found)
    }

    fn remote_name(&self, one: &Transfer) -> String {
        one.remote
            .as_ref()
            .map(|remote| location::shown(&self.running.fill(remote)))
            .unwrap_or_default()
    }

    /// As in "in mesh.dat from data/mesh.dat".
    fn describe(&self, one: &Transfer) -> String {
        let (file, remote) = (self.running.own_name(one), self.remote_name(one));
        if one.key == Key::StageIn {
            format!("in {file} from {remote}")
        } else {
            format!("out {file} to {remote}")
        }
    }

    fn watch<'s>(&'s self, one: &Transfer, signals: &'s Signals) -> Watch<'s> {
        let mut watch = Watch::new(
            format!("staging {}", self.describe(one)),
            Some(signals),
            self.running.tell,
        );
        watch.outlasts_signals = one.key == Key::StageOut;
        watch.journal = self
            .running
            .stored_folder()
            .map(|folder| folder.join(JOURNAL_FILE));
        watch
    }

    fn report(&self, one: &Transfer, suffix: &str) {
        let size = Bytes(listing::size(&self.running.own_end(one))).rounded();
        emit(
            self.running.tell,
            [Diagnostic::advice(format!(
                "staged {}{suffix} ({size})",
                self.describe(one)
            ))],
        );
    }

    fn fail(&self, one: &Transfer, fault: Fault, note: Option<String>) -> ExitRecord {
        let reason = format!("cannot stage {}: {fault}", self.describe(one));
        emit(
            self.running.tell,
            [note.into_iter().fold(
                Diagnostic::error(&reason).at(one.span.clone()),
                Diagnostic::note,
            )],
        );
        match fault {
            Fault::Interrupted(signal) => ExitRecord::interrupted(signal),
            _ => ExitRecord::own_failure(reason),
        }
    }

    fn mark_done(&self, one: &Transfer, made: &Snapshot) {
        if let Some(mark) = self.running.record_of(one, "done") {
            let _ = files::save(&mark, made, Durability::Unsynced);
        }
    }

    fn copy_in(&self, one: &Transfer, signals: &Signals) -> Attempt<Snapshot> {
        let earlier = self
            .running
            .record_of(one, "done")
            .and_then(|mark| files::load(&mark).ok()?);
        if let Some(made) = earlier.filter(|_| self.running.own_end(one).exists()) {
            return Ok(made);
        }
        let mut made = self.running.copy_in(one, &self.watch(one, signals))?;
        if !one.delete_after {
            made = Snapshot::default();
        }
        self.report(one, "");
        self.mark_done(one, &made);
        Ok(made)
    }

    /// A job with no program is there to move files that others have made.
    fn only_moves_files(&self) -> bool {
        let table = &self.running.job.model.draft.table;
        !["command", "application", "script", "component", "setup"]
            .iter()
            .any(|key| table.has(key))
    }

    /// Returns what was copied.
    fn copy_out(
        &self,
        one: &Transfer,
        before: &Snapshot,
        ending: &mut ExitRecord,
        signals: &Signals,
    ) -> Attempt<Snapshot> {
        let running = self.running;
        let found = listing::walk(&running.own_end(one)).unwrap_or_default();
        let suffix = running.copy_out(one, ending.has_succeeded(), &self.watch(one, signals))?;
        self.report(one, &suffix);
        if suffix.is_empty() {
            self.mark_done(one, &Snapshot::default());
        } else {
            let (file, remote) = (running.own_name(one), self.remote_name(one));
            let remote = remote.trim_end_matches('/');
            ending.remark(
                format!("the job did not succeed, so {file} has gone to {remote}{suffix}, beside its target"),
                running.tell,
            );
        }
        let mut files = found.iter().filter(|(_, about)| about.is_file()).peekable();
        let is_stale =
            files.peek().is_some() && files.all(|(part, about)| before.has_unchanged(part, about));
        if is_stale && !self.only_moves_files() {
            let remark = format!(
                "{} was staged out, but it is older than the job",
                running.own_name(one)
            );
            ending.remark(remark, running.tell);
        }
        Ok(Snapshot::of(&found))
    }

    /// Copies the results. Returns the job's end, which a failed transfer changes only if the ranks succeeded.
    pub fn finish(self, mut ending: ExitRecord) -> ExitRecord {
        let (running, job) = (self.running, &self.running.job.model);
        let Some(signals) = job.transfers().next().map(|_| Signals::hold()) else {
            return ending;
        };
        let is_cancelled = running
            .context
            .job_directory
            .as_deref()
            .is_none_or(crate::records::events::is_cancelled);
        if job.requeue && ending.cause == Cause::Interrupted && !is_cancelled {
            let note = Diagnostic::advice(
                "the job may be started again, so nothing is staged out or deleted yet",
            );
            emit(running.tell, [note]);
            return ending;
        }
        let (mut failure, mut copied, mut kept) = (None::<ExitRecord>, Vec::new(), Vec::new());
        for (one, before) in &self.results {
            if one.remote.is_none() {
                copied.push(None);
                continue;
            }
            kept.extend(running.remote_path(one));
            match self.copy_out(one, before, &mut ending, &signals) {
                Ok(snapshot) => copied.push(Some(snapshot)),
                Err(fault) => {
                    let (own, is_stopped) =
                        (running.own_end(one), matches!(fault, Fault::Interrupted(_)));
                    let end = self.fail(
                        one,
                        fault,
                        own.exists()
                            .then(|| format!("it is kept as {}", own.display())),
                    );
                    if is_stopped {
                        return ExitRecord {
                            remarks: ending.remarks,
                            ..end
                        };
                    }
                    failure.get_or_insert(end);
                    copied.push(Some(Snapshot::default()));
                    // What it links to must stay too.
                    for (part, _) in listing::walk(&own).unwrap_or_default() {
                        kept.push(below(&own, &part));
                    }
                }
            }
        }
        kept.extend(
            job.stage_out
                .iter()
                .filter(|one| running.is_skipped(one))
                .map(|one| running.own_end(one)),
        );
        self.delete_inputs(&kept);
        for ((one, before), copied) in self
            .results
            .iter()
            .zip(&copied)
            .filter(|((one, _), _)| one.delete_after)
        {
            let is_ours = |part: &Path, about: &Metadata| {
                let is_safe = copied.as_ref().is_none_or(|copied| {
                    if about.is_file() {
                        copied.has_unchanged(part, about)
                    } else {
                        copied.has(part)
                    }
                });
                let is_new =
                    !before.has(part) || about.is_file() && !before.has_unchanged(part, about);
                is_safe && (is_new || self.only_moves_files())
            };
            self.delete(one, &is_ours, &kept);
        }
        match failure.filter(|_| ending.code == 0) {
            Some(failure) => ExitRecord {
                remarks: ending.remarks,
                ..failure
            },
            None => ending,
        }
    }

    fn delete_inputs(&self, kept: &[PathBuf]) {
        for (one, made) in self.inputs.iter().filter(|(one, _)| one.delete_after) {
            self.delete(one, &|part, _| made.has(part), kept);
        }
    }

    /// Deletes those of a transfer's own files that `is_ours` accepts, but no source and nothing within one of `kept`.
    fn delete(&self, one: &Transfer, is_ours: &dyn Fn(&Path, &Metadata) -> bool, kept: &[PathBuf]) {
        let (running, root) = (self.running, self.running.own_end(one));
        let sources = running
            .job
            .model
            .stage_in
            .iter()
            .filter_map(|one| running.remote_path(one));
        let kept: std::collections::HashSet<PathBuf> = kept
            .iter()
            .cloned()
            .chain(sources)
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        let mut others = 0u64;
        for (part, about) in listing::walk_without_following(&root)
            .unwrap_or_default()
            .iter()
            .rev()
        {
            let path = below(&root, part);
            let is_kept = path
                .canonicalize()
                .is_ok_and(|real| real.ancestors().any(|folder| kept.contains(folder)));
            if is_kept && !about.is_symlink() {
                continue;
            }
            if !is_ours(part, about) {
                others += u64::from(!about.is_dir());
            } else if about.is_dir() {
                // One that still holds something stays.
                let _ = std::fs::remove_dir(&path);
            } else if let Err(error) = std::fs::remove_file(&path) {
                let cause = format!("cannot delete {}: {}", path.display(), Fault::from(error));
                emit(running.tell, [Diagnostic::warning(cause)]);
            }
        }
        if others > 0 {
            let maker = if one.key == Key::StageIn {
                "the stage-in"
            } else {
                "the job"
            };
            let note = format!(
                "`delete_after` leaves {} of {} that {maker} did not make",
                count(others, "file"),
                root.display()
            );
            emit(running.tell, [Diagnostic::advice(note)]);
        }
    }
}
