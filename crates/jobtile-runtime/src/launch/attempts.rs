//! Runs a launcher, and runs it again where a known fault of the launcher has kept every rank from starting.

use std::path::Path;
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::launchers::{LauncherVersion, driver};

use super::Run;
use super::clock::Clock;
use super::supervisor::{ChildKind, Supervisor, WaitOutcome};
use crate::error::Result;
use crate::message::emit;
use crate::mpi::linked::Installed;
use crate::os::{transcript, world};

/// How often a launcher is restarted. The last attempt has no timeout, in case the launcher was only slow.
const MAX_RESTARTS: u32 = 2;
/// The exit code of Open MPI 5 when one of its daemons has gone, as happens now and then while 5.0.11 starts them.
const LOST_DAEMON: i32 = 250;

impl Run<'_> {
    /// Starts `program` as the shim of every rank through the launcher, and waits for the launcher.
    pub(super) fn through_launcher(
        &self,
        launcher: &Installed,
        program: &Path,
        clock: &Clock,
    ) -> Result<WaitOutcome> {
        let name = &launcher.program;
        let is_unreliable = driver(launcher.version.launcher).starts_unreliably(launcher.version);
        let mut is_one_block = false;
        let mut restarts = 0;
        loop {
            let line = self.launcher_command(launcher, program, is_one_block)?;
            let mut supervisor = self.supervisor_for(launcher.version);
            let may_restart =
                is_unreliable && !self.hosts.is_here(self.plan) && restarts < MAX_RESTARTS;
            if may_restart {
                supervisor.expect_a_rank_within(self.first_rank_timeout());
            }
            let transcript_entry = transcript::begin(&line);
            supervisor.start(&mut world::command(&line))?;
            let outcome = supervisor.wait(clock.clone());
            transcript_entry.end(outcome.failure.unwrap_or_default(), &[]);

            let was_stopped = outcome.interrupted.is_some() || outcome.is_out_of_time;
            if was_stopped || self.run_directory.has_begun() {
                return Ok(outcome);
            }
            let exit_code = outcome.failure.and_then(|status| status.code());
            let has_several_blocks = self.plan.components.len() > 1 && !is_one_block;
            let warning;
            if may_restart && exit_code == Some(LOST_DAEMON) {
                restarts += 1;
                warning = Diagnostic::warning(format!(
                    "{name} lost a daemon before any rank had started, so it is run again"
                ));
            } else if outcome.has_stalled {
                restarts += 1;
                warning = Diagnostic::warning(format!(
                    "{name} has started no rank and seems to hang, so it is run again"
                ));
            } else if outcome.failure.is_some() && has_several_blocks && is_unreliable {
                is_one_block = true;
                let cause = format!(
                    "{name} did not start several programs, so the components are started as one"
                );
                warning = Diagnostic::warning(cause).note(
                    "all ranks have the MPI_APPNUM 0; JOBTILE_COMPONENT names a rank's component",
                );
            } else {
                return Ok(outcome);
            }
            emit(self.tell, [warning]);
            self.run_directory.clear_signals();
        }
    }

    /// Returns a supervisor that knows how signals reach the shims of this launcher.
    fn supervisor_for(&self, version: LauncherVersion) -> Supervisor<'_> {
        let kind = if driver(version.launcher).behaviour().forwards_usr1 {
            ChildKind::Launcher
        } else {
            ChildKind::RemoteShells
        };
        let mut supervisor = Supervisor::new(self.run_directory, kind);
        // Slurm sends a signal for srun to every process of the step, and USR1 would kill most programs.
        if let Some(batch) = &self.hosts.batch
            && self.native_launcher() == Some(version.launcher)
        {
            supervisor.notify_command = batch.scheduler.signal_steps(&world::System);
        }
        supervisor
    }

    /// Returns how long an unreliable launcher may take to start the first rank.
    fn first_rank_timeout(&self) -> Duration {
        world::command_timeout() + Duration::from_secs(self.plan.nodes() / 10)
    }
}
