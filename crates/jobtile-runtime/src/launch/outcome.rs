//! Works out how a run has ended, from what its supervisor saw and what the shims left in the run directory.

use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;

use super::Run;
use super::supervisor::WaitOutcome;
use super::watchdog::{Watchdog, group_stacks};
use crate::message::emit;
use crate::os::signals::{self, Signals};
use crate::records::exit::{Cause, ExitRecord, TIME_LIMIT};
use crate::records::manifest;
use crate::records::plan::host_file;
use crate::records::run_directory::RunDirectory;

/// How long a scheduler may take to get from one of a job's processes to the next with a signal.
const SIGNAL_LAG: Duration = Duration::from_millis(200);
/// Slurm sends CONT to every process before it sends TERM to any, so after that a longer wait is worth its time.
const SIGNAL_LAG_AFTER_CONT: Duration = Duration::from_secs(5);

impl Run<'_> {
    /// Takes back the success of a batch job that its scheduler is just ending. That signals the processes one by one,
    /// so a script may see its program die, go on, and exit with 0 before the signal has reached this process.
    pub(super) fn unless_being_ended(&self, exit: ExitRecord) -> ExitRecord {
        let is_batch_job = self.hosts.batch.is_some()
            && self.stored_job_directory().is_some()
            && !self.context.is_packed;
        if !is_batch_job || !exit.has_succeeded() {
            return exit;
        }
        let signals = Signals::hold();
        let lag = if signals.has_been_continued() {
            SIGNAL_LAG_AFTER_CONT
        } else {
            SIGNAL_LAG
        };
        if !signals.is_asked_to_end_within(lag) {
            return exit;
        }
        ExitRecord {
            cause: Cause::Interrupted,
            ..exit
        }
    }

    /// Returns how the ranks have ended. `child_name` is what messages call the supervisor's child.
    pub(super) fn exit_of_ranks(&self, outcome: &WaitOutcome, child_name: &str) -> ExitRecord {
        let silent_host = self.first_silent_host();
        let rank_failure = self.run_directory.failure();
        if outcome.is_out_of_time {
            return self.out_of_time();
        }

        if let Some(signal) = outcome.interrupted {
            let mut exit = rank_failure.or(self.run_directory.stopped());
            let has_ended_cleanly =
                outcome.failure.is_none() && silent_host.is_none() && outcome.has_ended;
            if exit.is_none() && has_ended_cleanly {
                exit = Some(ExitRecord::SUCCESS);
            }
            // Ranks that answered the signal by exiting keep their own code.
            return match exit {
                Some(exit) if exit.signal.is_none() => ExitRecord {
                    cause: Cause::Interrupted,
                    ..exit
                },
                _ => ExitRecord::interrupted(signal),
            };
        }

        if let Some(failure) = rank_failure {
            return failure;
        }
        if outcome.has_stalled {
            return self.report_own_failure(format!(
                "{child_name} seemed to hang, and began only as it was being ended"
            ));
        }
        if let Some(host) = silent_host {
            let how = outcome
                .failure
                .and_then(|status| ExitRecord::of(status, child_name).reason)
                .unwrap_or(format!("{child_name} ended"));
            return self.report_own_failure(format!("{how} before any rank had started on {host}"));
        }
        match outcome.failure {
            // MPI_Abort ends the job through the launcher, which then has the code.
            Some(status) => ExitRecord::of(status, child_name),
            None => self.run_directory.stopped().unwrap_or(ExitRecord::SUCCESS),
        }
    }

    /// Returns the first host that should hold a rank, and on which no shim has left a record.
    fn first_silent_host(&self) -> Option<String> {
        for node in self.busy_nodes() {
            let record = self.run_directory.path.join(host_file(node.number));
            if !record.exists() {
                return Some(node.host);
            }
        }
        None
    }

    fn report_own_failure(&self, reason: String) -> ExitRecord {
        emit(self.tell, [Diagnostic::error(&reason)]);
        ExitRecord::own_failure(reason)
    }

    /// Returns the exit record of a run that has reached its time limit.
    pub(super) fn out_of_time(&self) -> ExitRecord {
        ExitRecord::out_of_time(self.job.model.walltime)
    }

    /// Returns the exit record of a run that the watchdog has ended, and tells where its ranks were.
    pub(super) fn hung(&self, watchdog: &Watchdog) -> ExitRecord {
        for (ranks, stack) in group_stacks(watchdog.ranks().iter()) {
            let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
            let message = format!("{noun} {ranks} hung in {}", stack.join(" < "));
            emit(self.tell, [Diagnostic::advice(message)]);
        }
        let stall = Seconds(watchdog.stall.as_secs());
        let exit = ExitRecord {
            cause: Cause::TimeLimit,
            code: TIME_LIMIT,
            reason: Some(format!(
                "it stalled: for {stall} no rank completed an MPI call, read, wrote, or computed outside MPI"
            )),
            has_stalled: true,
            ..ExitRecord::SUCCESS
        };
        if self.context.is_nested
            && let Some(outer) = std::env::var_os(manifest::VARIABLE)
        {
            RunDirectory::existing(outer.as_ref()).save_hang_of_step(&exit);
        }
        exit
    }

    /// Adds remarks on what makes a success doubtful: processes that were left behind, and a warning signal.
    pub(super) fn with_remarks(&self, mut exit: ExitRecord, outcome: &WaitOutcome) -> ExitRecord {
        if let Some(remark) = self.run_directory.leftovers()
            && !exit.remarks.contains(&remark)
        {
            exit.remark(remark, self.tell);
        }
        if let Some(signal) = outcome.warned_by
            && exit.has_succeeded()
        {
            let signal = signals::name(signal);
            let remark = format!(
                "it ended after its warning signal {signal}, so its work may not be finished"
            );
            exit.was_warned = true;
            exit.remark(remark, self.tell);
        }
        exit
    }
}
