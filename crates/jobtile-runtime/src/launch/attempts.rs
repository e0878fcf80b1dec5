//! Runs a launcher, and runs it again where a known fault of its own has kept every rank from starting.

use std::path::Path;
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::launchers::{LauncherVersion, driver};

use super::Running;
use super::clock::Clock;
use super::supervisor::{Children, Supervisor, Watched};
use crate::error::Result;
use crate::message::emit;
use crate::mpi::linked::Installed;
use crate::os::{transcript, world};

/// The last attempt gets all the time that it wants, in case the launcher was only slow.
const MAX_RESTARTS: u32 = 2;
/// The exit code of Open MPI 5 when one of its daemons has gone, as happens now and then while 5.0.11 starts them.
const LOST_DAEMON: i32 = 250;

impl Running<'_> {
    /// How long a launcher may take to start the first rank.
    fn patience(&self, version: LauncherVersion) -> Option<Duration> {
        let may_stall =
            driver(version.launcher).starts_unreliably(version) && !self.hosts.is_here(self.plan);
        may_stall.then(|| world::patience() + Duration::from_secs(self.plan.nodes() / 10))
    }

    pub(super) fn through_launcher(
        &self,
        launcher: &Installed,
        program: &Path,
        clock: &Clock,
    ) -> Result<Watched> {
        let (mut is_one_block, mut restarts) = (false, 0);
        loop {
            let line = self.launcher_command(launcher, program, is_one_block)?;
            let children = if driver(launcher.version.launcher).behaviour().forwards_usr1 {
                Children::Launcher
            } else {
                Children::RemoteShells
            };
            let mut supervisor = Supervisor::new(self.folder, children);
            // Slurm sends a signal for srun to every process of the step, and USR1 would kill most programs.
            if let Some((scheduler, _)) = &self.hosts.batch
                && scheduler.capabilities().own_launcher == Some(launcher.version.launcher)
            {
                supervisor.bell = scheduler.signal_steps(&world::System);
            }
            let patience = self
                .patience(launcher.version)
                .filter(|_| restarts < MAX_RESTARTS);
            if let Some(patience) = patience {
                supervisor.expect_a_rank_within(patience);
            }
            let entry = transcript::begin(&line);
            supervisor.start(&mut world::command(&line))?;
            let watched = supervisor.wait(clock.clone());
            entry.end(watched.failure.unwrap_or_default(), &[]);

            let was_stopped = watched.interrupted.is_some() || watched.is_out_of_time;
            if was_stopped || self.folder.has_begun() {
                return Ok(watched);
            }
            let has_blocks = self.plan.components.len() > 1 && !is_one_block;
            let may_refuse_blocks =
                has_blocks && driver(launcher.version.launcher).starts_unreliably(launcher.version);
            let has_lost_a_daemon = patience.is_some()
                && watched.failure.and_then(|status| status.code()) == Some(LOST_DAEMON);
            let warning = if has_lost_a_daemon {
                restarts += 1;
                Diagnostic::warning(format!(
                    "{} lost a daemon before any rank had started, so it is run again",
                    launcher.program
                ))
            } else if watched.has_stalled {
                restarts += 1;
                Diagnostic::warning(format!(
                    "{} has started no rank and seems to hang, so it is run again",
                    launcher.program
                ))
            } else if watched.failure.is_some() && may_refuse_blocks {
                is_one_block = true;
                let cause = format!(
                    "{} did not start several programs, so the components are started as one",
                    launcher.program
                );
                Diagnostic::warning(cause).note(
                    "all ranks have the MPI_APPNUM 0; JOBTILE_COMPONENT names a rank's component",
                )
            } else {
                return Ok(watched);
            };
            emit(self.tell, [warning]);
            self.folder.clear_signals();
        }
    }
}
