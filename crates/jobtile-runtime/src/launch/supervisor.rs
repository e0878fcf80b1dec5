//! Watches the processes that a run has started, and passes signals on to them.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use jobtile_schedulers::command::{CommandLine, World};

use super::clock::{Alarm, Clock};
use super::keeper;
use super::remote_output::RemoteOutput;
use crate::error::{Context, Result};
use crate::meter::Subject;
use crate::os::program::exit_code;
use crate::os::signals::{
    self, ORPHANED, PASSED_TERM, Received, SIGINT, SIGKILL, SIGTERM, SIGURG, SIGUSR1, Signals,
    asks_to_end,
};
use crate::os::tree::Tree;
use crate::os::world::System;
use crate::rank::grace::{GRACE_TO_END, POLL};
use crate::rank::shim;
use crate::records::run_directory::RunDirectory;

/// How long the other ranks get to end after one rank has failed.
const GRACE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// What a supervisor's children are, which decides how a signal reaches the ranks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChildKind {
    /// Shims on the run's first host, which are signalled directly.
    Shims,
    /// Shims on a host that the run's main supervisor cannot signal. Their parent polls the run directory for the
    /// signals that it posts.
    RemoteShims,
    /// A launcher that passes SIGUSR1 on, which tells the shims to read the signal from the run directory.
    Launcher,
    /// Remote shells, or a launcher that passes on no signal. What they start polls the run directory for signals.
    RemoteShells,
    /// Bash's parent, for `setup` or a `script`.
    Keeper,
}

/// What a supervisor saw while it waited for its children.
#[derive(Default)]
pub struct WaitOutcome {
    /// The status of the first child that failed.
    pub failure: Option<ExitStatus>,
    /// The first signal from outside that asked the run to end.
    pub interrupted: Option<i32>,
    /// The job's time limit was reached.
    pub is_out_of_time: bool,
    /// The children were ended because no rank made progress.
    pub is_hung: bool,
    /// The job's `warn` signal, once it has been sent.
    pub warned_by: Option<i32>,
    /// The children were ended because no rank had started in time.
    pub has_stalled: bool,
    /// The children ended by themselves, and did not have to be killed.
    pub has_ended: bool,
}

/// Starts children of one kind, and waits for them.
pub struct Supervisor<'a> {
    run_directory: &'a RunDirectory,
    kind: ChildKind,
    signals: Signals,
    tree: Tree,
    /// The process ids of the children that have not ended yet.
    children: Vec<i32>,
    outcome: WaitOutcome,
    kill_at: Option<Instant>,
    first_rank_by: Option<Instant>,
    /// How many of the signals in the run directory have been passed on to remote shims.
    posted_signals_seen: usize,
    /// A command that tells a launcher's shims that a signal has been posted, in place of a USR1 to the launcher.
    pub notify_command: Option<CommandLine>,
    /// The output of other hosts that comes through files.
    pub remote_output: RemoteOutput,
}

impl<'a> Supervisor<'a> {
    /// Holds this process's signals back for [`Self::wait`], and adopts the orphans of its children.
    pub fn new(run_directory: &'a RunDirectory, kind: ChildKind) -> Self {
        Self {
            run_directory,
            kind,
            signals: Signals::hold(),
            tree: Tree::adopt(),
            children: Vec::new(),
            outcome: WaitOutcome::default(),
            kill_at: None,
            first_rank_by: None,
            posted_signals_seen: 0,
            notify_command: None,
            remote_output: RemoteOutput::default(),
        }
    }

    /// Makes the supervisor end its children if no rank has started within `timeout`.
    pub fn expect_a_rank_within(&mut self, timeout: Duration) {
        self.first_rank_by = Some(Instant::now() + timeout);
    }

    /// Starts a launcher or a remote shell.
    pub fn start(&mut self, command: &mut Command) -> Result<()> {
        if signals::takes_notices() {
            command.process_group(0);
        }
        if self.kind == ChildKind::Launcher {
            // Hydra would pass a TERM on, and then wait for ever for ranks that take no notice.
            signals::tie(command, SIGKILL);
            // A launcher would answer Ctrl-C by killing the ranks within a second.
            signals::shield(command, SIGINT);
        } else {
            signals::tie(command, SIGTERM);
        }
        let spawned = command.spawn();
        let child = spawned.context(|| format!("start {}", command.get_program().display()))?;
        self.children.push(child.id() as i32);
        Ok(())
    }

    /// Forks the keeper, which starts bash with `command`, and measures it if there is a `subject`.
    pub fn start_bash(
        &mut self,
        command: &mut Command,
        is_script: bool,
        subject: Option<Subject>,
    ) -> Result<()> {
        let leaves_group = signals::takes_notices();
        let keeper = signals::fork(ORPHANED, || {
            let result = keeper::keep(
                command,
                self.run_directory,
                is_script,
                leaves_group,
                subject,
            );
            exit_code(result)
        });
        self.children.push(keeper.context(|| "start bash".into())?);
        Ok(())
    }

    /// Forks a shim for each of the ranks.
    pub fn start_shims(&mut self, ranks: impl Iterator<Item = u64>) -> Result<()> {
        for rank in ranks {
            let forked = signals::fork(ORPHANED, || {
                exit_code(shim::rank(&self.run_directory.path, &rank.to_string()))
            });
            let shim = forked.context(|| format!("start the shim of rank {rank}"))?;
            self.children.push(shim);
        }
        Ok(())
    }

    /// Returns when the children have ended, and with them everything that they started.
    pub fn wait(mut self, mut clock: Clock) -> WaitOutcome {
        loop {
            self.reap();
            let now = Instant::now();
            if self.children.is_empty() || self.kill_at.is_some_and(|time| time <= now) {
                return self.finish();
            }
            self.check_first_rank(now);
            if let Some(alarm) = clock.take_due_alarm() {
                self.handle_alarm(alarm);
            }
            if self.kind == ChildKind::RemoteShims {
                self.pass_on_posted_signals();
            }
            let max_sleep = self.max_sleep(now).min(self.remote_output.copy_lines());
            if let Some(received) = clock.sleep(max_sleep, |timeout| self.signals.next(timeout)) {
                self.handle_signal(received);
            }
        }
    }

    /// Collects the children that have ended. The first one that failed ends the others.
    fn reap(&mut self) {
        while let Some((id, status)) = self.tree.reap() {
            let was_child = self.children.contains(&id);
            self.children.retain(|child| *child != id);
            if was_child && !status.success() && self.outcome.failure.is_none() {
                self.outcome.failure = Some(status);
                // Ranks that were all told to end take their own time over it.
                if self.kill_at.is_none() {
                    self.stop_children();
                }
            }
        }
    }

    /// Kills the children that are left, and notes a request to end that has come at the last moment.
    fn finish(mut self) -> WaitOutcome {
        self.send_to_children(SIGKILL);
        if self.outcome.interrupted.is_none()
            && let Some(pending) = self.signals.next(Duration::ZERO)
            && asks_to_end(pending.signal)
        {
            self.outcome.interrupted = Some(pending.signal);
        }
        self.remote_output.copy_rest();
        self.outcome.has_ended = self.children.is_empty();
        self.outcome
    }

    /// Ends the children if the time for the first rank has passed and none has started.
    fn check_first_rank(&mut self, now: Instant) {
        if self.first_rank_by.is_none_or(|deadline| now < deadline) {
            return;
        }
        self.first_rank_by = None;
        if !self.run_directory.has_begun() {
            self.outcome.has_stalled = true;
            self.stop_children();
        }
    }

    fn handle_alarm(&mut self, alarm: Alarm) {
        match alarm {
            Alarm::Warning(signal) => {
                self.outcome.warned_by = Some(signal);
                if self.kind == ChildKind::Keeper {
                    self.run_directory.announce_warning();
                }
                self.pass_on(signal);
            }
            Alarm::Limit => {
                self.outcome.is_out_of_time = true;
                self.pass_on(SIGTERM);
                self.kill_within(GRACE_TO_END);
            }
            Alarm::Hang if self.kill_at.is_some() => {}
            Alarm::Hang => {
                self.outcome.is_hung = true;
                self.pass_on(SIGTERM);
                self.kill_within(GRACE_TO_END);
            }
            Alarm::Cancellation => {
                self.outcome.interrupted.get_or_insert(SIGTERM);
                self.pass_on(SIGTERM);
                self.kill_within(GRACE_TO_END);
            }
        }
    }

    fn pass_on_posted_signals(&mut self) {
        let posted = self.run_directory.posted_signals();
        for signal in posted.into_iter().skip(self.posted_signals_seen) {
            self.posted_signals_seen += 1;
            self.pass_on(signal);
            if !asks_to_end(signal) {
                continue;
            }
            if self.run_directory.failure().is_some() {
                self.kill_within(GRACE_AFTER_FAILURE);
            } else {
                self.kill_within(GRACE_TO_END);
            }
        }
    }

    /// Returns how long the supervisor may sleep before it has something to check.
    fn max_sleep(&self, now: Instant) -> Duration {
        let mut max_sleep = if self.kind == ChildKind::RemoteShims {
            POLL
        } else {
            Duration::MAX
        };
        for deadline in [self.kill_at, self.first_rank_by].into_iter().flatten() {
            max_sleep = max_sleep.min(deadline.saturating_duration_since(now));
        }
        max_sleep
    }

    fn handle_signal(&mut self, received: Received) {
        let signal = match received.signal {
            // SIGURG tells the shims of some other step that a signal has been posted for them.
            SIGURG => return,
            signal if signal == ORPHANED => SIGTERM,
            signal => signal,
        };
        // The terminal signals the children itself, but a launcher is shielded from Ctrl-C.
        let is_shielded = signal == SIGINT && self.kind == ChildKind::Launcher;
        if !received.is_from_terminal || is_shielded {
            self.pass_on(signal);
        }
        if !asks_to_end(signal) {
            return;
        }
        // The supervisor above bash has announced that this is the job's `warn` signal, and no request to end.
        if self.kind != ChildKind::Keeper && self.run_directory.take_warning() {
            return;
        }
        let is_second_ctrl_c = signal == SIGINT
            && self.outcome.interrupted == Some(SIGINT)
            && received.is_from_terminal;
        if is_second_ctrl_c {
            self.kill_within(Duration::ZERO);
        } else {
            self.kill_within(GRACE_TO_END);
        }
        self.outcome.interrupted.get_or_insert(signal);
    }

    /// Gets a signal to the ranks. If it cannot be posted in the run directory, the children get it directly.
    fn pass_on(&self, signal: i32) {
        match self.kind {
            ChildKind::Launcher => match self.run_directory.post_signal(signal) {
                Ok(()) => self.notify_shims(),
                Err(_) => self.send_to_children(signal),
            },
            ChildKind::RemoteShells => {
                if self.run_directory.post_signal(signal).is_err() {
                    self.send_to_children(signal);
                }
            }
            ChildKind::Shims | ChildKind::RemoteShims if signal == SIGTERM => {
                self.send_to_children(PASSED_TERM);
            }
            ChildKind::Shims | ChildKind::RemoteShims | ChildKind::Keeper => {
                self.send_to_children(signal);
            }
        }
    }

    /// Tells a launcher's shims that a signal has been posted.
    fn notify_shims(&self) {
        if self.children.is_empty() {
            return;
        }
        match &self.notify_command {
            Some(command) => {
                // The command fails if the scheduler is ending the job, and has then told the ranks itself.
                let _ = System.run(command);
            }
            None => self.send_to_children(SIGUSR1),
        }
    }

    fn send_to_children(&self, signal: i32) {
        for child in &self.children {
            signals::send(*child, signal);
        }
    }

    /// Asks the children to end after a failure, and gives them a short time to do so.
    fn stop_children(&mut self) {
        self.pass_on(SIGTERM);
        let mut grace = GRACE_AFTER_FAILURE;
        if self.kind == ChildKind::RemoteShells {
            grace += 4 * POLL;
        }
        self.kill_within(grace);
    }

    /// Sets the time at which the children are killed, unless an earlier one is set.
    fn kill_within(&mut self, grace: Duration) {
        let deadline = Instant::now() + grace;
        if self.kill_at.is_none_or(|earlier| deadline < earlier) {
            self.kill_at = Some(deadline);
        }
    }
}
