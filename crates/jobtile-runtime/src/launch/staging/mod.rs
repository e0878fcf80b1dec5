//! Stage-in before the ranks start, and stage-out and deletion after they end. All of it happens on the first host.

mod deletion;
mod ends;
mod inputs;
mod results;

use std::path::PathBuf;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Key, Transfer};
use jobtile_core::location;
use jobtile_core::units::Bytes;

use super::Run;
use crate::message::emit;
use crate::os::files::{self, Durability};
use crate::os::signals::Signals;
use crate::records::events;
use crate::records::exit::{Cause, ExitRecord};
use crate::transfer::listing::{self, Snapshot, below};
use crate::transfer::{Attempt, Fault, Watch};

/// The file in a stored job's directory that lists where the job has begun copies.
pub const JOURNAL_FILE: &str = "copies";

/// The extension of the record that says that a transfer is done.
const DONE_RECORD: &str = "done";
/// The extension of the record of what was in a result's place before the job's first attempt.
const BEFORE_RECORD: &str = "before";

/// A stage-in that is done.
struct Input<'a> {
    transfer: &'a Transfer,
    /// The files that it has made, if they are to be deleted.
    made: Snapshot,
}

/// A stage-out that waits for the job's end.
struct Output<'a> {
    transfer: &'a Transfer,
    /// What was in its place before the job began.
    before: Snapshot,
}

/// The transfers of one run, between its start and its end.
pub(super) struct Staging<'a> {
    run: &'a Run<'a>,
    inputs: Vec<Input<'a>>,
    outputs: Vec<Output<'a>>,
}

impl<'a> Staging<'a> {
    /// Copies the inputs, unless a stage-out is sure to fail. The error says how the job has ended.
    pub fn begin(run: &'a Run<'a>) -> Result<Self, ExitRecord> {
        let job = &run.job.model;
        let mut staging = Self {
            run,
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        if !run.has_transfers() {
            return Ok(staging);
        }
        let signals = Signals::hold();
        for transfer in &job.stage_out {
            if run.is_skipped(transfer) {
                continue;
            }
            match staging.prepare_output(transfer, &signals) {
                Ok(before) => staging.outputs.push(Output { transfer, before }),
                Err(fault) => {
                    let note = "no rank was started".to_owned();
                    return Err(staging.report_failure(transfer, fault, Some(note)));
                }
            }
        }
        for transfer in &job.stage_in {
            if run.is_skipped(transfer) {
                continue;
            }
            match staging.stage_in(transfer, &signals) {
                Ok(made) => staging.inputs.push(Input { transfer, made }),
                Err(fault) => {
                    staging.delete_inputs(&[]);
                    return Err(staging.report_failure(transfer, fault, None));
                }
            }
        }
        Ok(staging)
    }

    /// Copies the results, and deletes what `delete_after` names. Returns how the job has ended, which a failed
    /// transfer changes only if the ranks succeeded.
    pub fn finish(self, mut exit: ExitRecord) -> ExitRecord {
        let run = self.run;
        if !run.has_transfers() {
            return exit;
        }
        let signals = Signals::hold();
        if self.may_be_requeued(&exit) {
            let note = Diagnostic::advice(
                "the job may be started again, so nothing is staged out or deleted yet",
            );
            emit(run.tell, [note]);
            return exit;
        }

        let mut first_failure = None;
        // For each output, this has the files that were copied, or `None` if it is only to be deleted.
        let mut copies = Vec::new();
        let mut kept = Vec::new();
        for output in &self.outputs {
            let transfer = output.transfer;
            if transfer.remote.is_none() {
                copies.push(None);
                continue;
            }
            kept.extend(run.remote_path(transfer));
            match self.stage_out(output, &mut exit, &signals) {
                Ok(copied) => copies.push(Some(copied)),
                Err(fault) => {
                    let is_interrupted = matches!(fault, Fault::Interrupted(_));
                    let failure = self.report_failed_output(transfer, fault);
                    if is_interrupted {
                        return ExitRecord {
                            remarks: exit.remarks,
                            ..failure
                        };
                    }
                    first_failure.get_or_insert(failure);
                    copies.push(Some(Snapshot::default()));
                    self.keep_local_files(transfer, &mut kept);
                }
            }
        }
        for transfer in &run.job.model.stage_out {
            if run.is_skipped(transfer) {
                kept.push(run.local_path(transfer));
            }
        }

        self.delete_inputs(&kept);
        for (output, copied) in self.outputs.iter().zip(&copies) {
            if output.transfer.delete_after {
                self.delete_output(output, copied.as_ref(), &kept);
            }
        }
        match first_failure {
            Some(failure) if exit.code == 0 => ExitRecord {
                remarks: exit.remarks,
                ..failure
            },
            _ => exit,
        }
    }

    fn may_be_requeued(&self, exit: &ExitRecord) -> bool {
        let Some(job_directory) = &self.run.context.job_directory else {
            return false;
        };
        !events::is_cancelled(job_directory)
            && self.run.job.model.requeue
            && exit.cause == Cause::Interrupted
    }

    /// Checks that a stage-out can succeed, and returns what is in the result's place before the job begins.
    fn prepare_output(&self, transfer: &Transfer, signals: &Signals) -> Attempt<Snapshot> {
        let mut watch = self.watch(transfer, signals);
        watch.outlasts_signals = false;
        self.run.check_target(transfer, &watch)?;

        if self.run.context.is_repeat {
            let before = self.load_record(transfer, BEFORE_RECORD);
            return Ok(before.unwrap_or_default());
        }
        let before = Snapshot::take(&self.run.local_path(transfer))?;
        if !before.is_empty()
            && let Some(path) = self.run.record_path(transfer, BEFORE_RECORD)
        {
            files::save(&path, &before, Durability::Synced)
                .map_err(|error| Fault::Permanent(error.summary()))?;
        }
        Ok(before)
    }

    /// Copies an input, unless an earlier attempt of the job has. Returns the files that are to be deleted later.
    fn stage_in(&self, transfer: &Transfer, signals: &Signals) -> Attempt<Snapshot> {
        if let Some(made) = self.load_record(transfer, DONE_RECORD)
            && self.run.local_path(transfer).exists()
        {
            return Ok(made);
        }
        let mut made = self.run.copy_in(transfer, &self.watch(transfer, signals))?;
        if !transfer.delete_after {
            made = Snapshot::default();
        }
        self.report_success(transfer, "");
        self.mark_done(transfer, &made);
        Ok(made)
    }

    /// Copies a result, and adds to `exit` what the user must know of it. Returns the files that were copied.
    fn stage_out(
        &self,
        output: &Output<'_>,
        exit: &mut ExitRecord,
        signals: &Signals,
    ) -> Attempt<Snapshot> {
        let run = self.run;
        let transfer = output.transfer;
        let found = listing::walk(&run.local_path(transfer)).unwrap_or_default();
        let suffix = run.copy_out(
            transfer,
            exit.has_succeeded(),
            &self.watch(transfer, signals),
        )?;
        self.report_success(transfer, &suffix);

        let file = run.local_name(transfer);
        if suffix.is_empty() {
            self.mark_done(transfer, &Snapshot::default());
        } else {
            let remote = self.remote_name(transfer);
            let remote = remote.trim_end_matches('/');
            let remark = format!(
                "the job did not succeed, so {file} has gone to {remote}{suffix}, beside its target"
            );
            exit.remark(remark, run.tell);
        }

        let has_files = found.iter().any(|(_, metadata)| metadata.is_file());
        let has_new_files = found.iter().any(|(part, metadata)| {
            metadata.is_file() && !output.before.has_unchanged(part, metadata)
        });
        if has_files && !has_new_files && !self.only_moves_files() {
            let remark = format!("{file} was staged out, but it is older than the job");
            exit.remark(remark, run.tell);
        }
        Ok(Snapshot::of(&found))
    }

    /// Adds every part of a result to `kept`, so that what its links point to stays too.
    fn keep_local_files(&self, transfer: &Transfer, kept: &mut Vec<PathBuf>) {
        let root = self.run.local_path(transfer);
        for (part, _) in listing::walk(&root).unwrap_or_default() {
            kept.push(below(&root, &part));
        }
    }

    /// Whether the job has no program, and so is there to move files that others have made.
    fn only_moves_files(&self) -> bool {
        let table = &self.run.job.model.draft.table;
        !["command", "application", "script", "component", "setup"]
            .iter()
            .any(|key| table.has(key))
    }

    fn load_record(&self, transfer: &Transfer, extension: &str) -> Option<Snapshot> {
        let path = self.run.record_path(transfer, extension)?;
        files::load(&path).ok()?
    }

    fn mark_done(&self, transfer: &Transfer, made: &Snapshot) {
        if let Some(path) = self.run.record_path(transfer, DONE_RECORD) {
            let _ = files::save(&path, made, Durability::Unsynced);
        }
    }

    fn watch<'s>(&'s self, transfer: &Transfer, signals: &'s Signals) -> Watch<'s> {
        let title = format!("staging {}", self.describe(transfer));
        let mut watch = Watch::new(title, Some(signals), self.run.tell);
        watch.outlasts_signals = transfer.key == Key::StageOut;
        let job_directory = self.run.stored_job_directory();
        watch.journal = job_directory.map(|directory| directory.join(JOURNAL_FILE));
        watch
    }

    fn remote_name(&self, transfer: &Transfer) -> String {
        match &transfer.remote {
            Some(remote) => location::shown(&self.run.fill(remote)),
            None => String::new(),
        }
    }

    /// Describes a transfer as in "in mesh.dat from data/mesh.dat".
    fn describe(&self, transfer: &Transfer) -> String {
        let file = self.run.local_name(transfer);
        let remote = self.remote_name(transfer);
        if transfer.key == Key::StageIn {
            format!("in {file} from {remote}")
        } else {
            format!("out {file} to {remote}")
        }
    }

    fn report_success(&self, transfer: &Transfer, suffix: &str) {
        let size = Bytes(listing::size(&self.run.local_path(transfer))).rounded();
        let note = format!("staged {}{suffix} ({size})", self.describe(transfer));
        emit(self.run.tell, [Diagnostic::advice(note)]);
    }

    /// Reports a failed stage-out, and where the result is kept.
    fn report_failed_output(&self, transfer: &Transfer, fault: Fault) -> ExitRecord {
        let path = self.run.local_path(transfer);
        let note = if path.exists() {
            Some(format!("it is kept as {}", path.display()))
        } else {
            None
        };
        self.report_failure(transfer, fault, note)
    }

    /// Reports a failed transfer, and returns the exit record of a job that ends because of it.
    fn report_failure(
        &self,
        transfer: &Transfer,
        fault: Fault,
        note: Option<String>,
    ) -> ExitRecord {
        let reason = format!("cannot stage {}: {fault}", self.describe(transfer));
        let mut error = Diagnostic::error(&reason).at(transfer.span.clone());
        if let Some(note) = note {
            error = error.note(note);
        }
        emit(self.run.tell, [error]);
        match fault {
            Fault::Interrupted(signal) => ExitRecord::interrupted(signal),
            _ => ExitRecord::own_failure(reason),
        }
    }
}
