//! Watches the processes that a run has started, and passes signals on.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use jobtile_schedulers::command::{CommandLine, World};

use super::clock::{Alarm, Clock};
use super::keeper;
use crate::error::{Context, Result};
use crate::os::program::exit_code;
use crate::os::signals::{
    self, ORPHANED, PASSED_TERM, SIGINT, SIGKILL, SIGTERM, SIGURG, SIGUSR1, Signals, asks_to_end,
};
use crate::os::tree::Tree;
use crate::os::world::System;
use crate::rank::grace::{GRACE_TO_END, POLL};
use crate::rank::shim;
use crate::records::run_directory::RunDirectory;

/// How long the others get to end after one rank has failed.
const GRACE_AFTER_FAILURE: Duration = Duration::from_secs(2);

/// What the children are, which decides how a signal reaches the ranks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Children {
    Shims,
    /// Shims on a host that the supervisor cannot signal, so the run's folder is watched for its word.
    RemoteShims,
    Launcher,
    /// Or a launcher that passes on no signal. What they start looks for signals in the run's folder.
    RemoteShells,
    /// Bash's parent, for `setup` or a `script`.
    Keeper,
}

#[derive(Default)]
pub struct Watched {
    /// The first child that failed.
    pub failure: Option<ExitStatus>,
    pub interrupted: Option<i32>,
    pub is_out_of_time: bool,
    /// The job's `warn` signal, once it has been sent.
    pub warned_by: Option<i32>,
    /// The children were ended because no rank had started in time.
    pub has_stalled: bool,
    /// False if the children had to be killed.
    pub has_ended: bool,
}

pub struct Supervisor<'a> {
    pub folder: &'a RunDirectory,
    pub kind: Children,
    signals: Signals,
    tree: Tree,
    children: Vec<i32>,
    watched: Watched,
    kill_at: Option<Instant>,
    first_rank_by: Option<Instant>,
    /// Tells a launcher's shims that a signal has been posted, in place of a USR1 to the launcher.
    pub bell: Option<CommandLine>,
}

impl<'a> Supervisor<'a> {
    pub fn new(folder: &'a RunDirectory, kind: Children) -> Self {
        Self {
            folder,
            kind,
            signals: Signals::hold(),
            tree: Tree::adopt(),
            children: Vec::new(),
            watched: Watched::default(),
            kill_at: None,
            first_rank_by: None,
            bell: None,
        }
    }

    pub fn expect_a_rank_within(&mut self, patience: Duration) {
        self.first_rank_by = Some(Instant::now() + patience);
    }

    pub fn start(&mut self, command: &mut Command) -> Result<()> {
        if signals::takes_notices() {
            command.process_group(0);
        }
        // Hydra would pass a TERM on, and then wait for ever for ranks that take no notice.
        let if_orphaned = if self.kind == Children::Launcher {
            SIGKILL
        } else {
            SIGTERM
        };
        signals::tie(command, if_orphaned);
        if self.kind == Children::Launcher {
            // A launcher would answer Ctrl-C by killing the ranks within a second.
            signals::shield(command, SIGINT);
        }
        let child = command.spawn();
        self.children.push(
            child
                .context(|| format!("start {}", command.get_program().display()))?
                .id() as i32,
        );
        Ok(())
    }

    pub fn start_bash(&mut self, command: &mut Command, is_script: bool) -> Result<()> {
        let leaves_group = signals::takes_notices();
        let keeper = signals::fork(ORPHANED, || {
            exit_code(keeper::keep(command, self.folder, is_script, leaves_group))
        });
        self.children.push(keeper.context(|| "start bash".into())?);
        Ok(())
    }

    pub fn start_shims(&mut self, ranks: impl Iterator<Item = u64>) -> Result<()> {
        for rank in ranks {
            let shim = signals::fork(ORPHANED, || {
                exit_code(shim::rank(&self.folder.path, &rank.to_string()))
            });
            self.children
                .push(shim.context(|| format!("start the shim of rank {rank}"))?);
        }
        Ok(())
    }

    fn pass_on(&self, signal: i32) {
        let send = |signal| {
            self.children
                .iter()
                .for_each(|child| signals::send(*child, signal))
        };
        match self.kind {
            Children::Launcher if self.folder.post_signal(signal).is_ok() => {
                match &self.bell {
                    _ if self.children.is_empty() => {}
                    // It fails if the scheduler is ending the job, and has then told the ranks itself.
                    Some(bell) => _ = System.run(bell),
                    None => send(SIGUSR1),
                }
            }
            Children::RemoteShells if self.folder.post_signal(signal).is_ok() => {}
            Children::Shims | Children::RemoteShims if signal == SIGTERM => send(PASSED_TERM),
            _ => send(signal),
        }
    }

    fn kill_within(&mut self, grace: Duration) {
        self.kill_at = self
            .kill_at
            .into_iter()
            .chain([Instant::now() + grace])
            .min();
    }

    fn stop_the_others(&mut self) {
        self.pass_on(SIGTERM);
        self.kill_within(
            GRACE_AFTER_FAILURE
                + if self.kind == Children::RemoteShells {
                    4 * POLL
                } else {
                    Duration::ZERO
                },
        );
    }

    fn reap(&mut self) {
        while let Some((id, status)) = self.tree.reap() {
            let was_ours = self.children.contains(&id);
            self.children.retain(|child| *child != id);
            if was_ours && !status.success() && self.watched.failure.is_none() {
                self.watched.failure = Some(status);
                // Ranks that were all told to end take their own time over it.
                if self.kill_at.is_none() {
                    self.stop_the_others();
                }
            }
        }
    }

    /// Returns when the children have ended, and with them everything that they started.
    pub fn wait(mut self, mut clock: Clock) -> Watched {
        let mut posted = 0;
        loop {
            self.reap();
            let now = Instant::now();
            if self.children.is_empty() || self.kill_at.is_some_and(|time| time <= now) {
                self.children
                    .iter()
                    .for_each(|child| signals::send(*child, SIGKILL));
                let pending = || {
                    self.signals
                        .next(Duration::ZERO)
                        .map(|next| next.signal)
                        .filter(|signal| asks_to_end(*signal))
                };
                self.watched.interrupted = self.watched.interrupted.or_else(pending);
                return Watched {
                    has_ended: self.children.is_empty(),
                    ..self.watched
                };
            }
            if self.first_rank_by.take_if(|time| *time <= now).is_some() && !self.folder.has_begun()
            {
                self.watched.has_stalled = true;
                self.stop_the_others();
            }
            match clock.ring() {
                Some(Alarm::Warning(signal)) => {
                    self.watched.warned_by = Some(signal);
                    if self.kind == Children::Keeper {
                        self.folder.announce_warning();
                    }
                    self.pass_on(signal);
                }
                Some(Alarm::Limit) => {
                    self.watched.is_out_of_time = true;
                    self.pass_on(SIGTERM);
                    self.kill_within(GRACE_TO_END);
                }
                None => {}
            }
            if self.kind == Children::RemoteShims {
                for signal in self.folder.posted_signals().into_iter().skip(posted) {
                    posted += 1;
                    self.pass_on(signal);
                    if asks_to_end(signal) {
                        self.kill_within(if self.folder.failure().is_some() {
                            GRACE_AFTER_FAILURE
                        } else {
                            GRACE_TO_END
                        });
                    }
                }
            }
            let poll = (self.kind == Children::RemoteShims).then(|| now + POLL);
            let next = self
                .kill_at
                .into_iter()
                .chain(poll)
                .chain(self.first_rank_by)
                .min();
            let longest = next.map_or(Duration::MAX, |time| time.saturating_duration_since(now));
            let Some(received) = clock.during(longest, |timeout| self.signals.next(timeout)) else {
                continue;
            };
            // That is the bell of some other step.
            if received.signal == SIGURG {
                continue;
            }
            let signal = if received.signal == ORPHANED {
                SIGTERM
            } else {
                received.signal
            };
            if !received.is_from_terminal || signal == SIGINT && self.kind == Children::Launcher {
                self.pass_on(signal);
            }
            if asks_to_end(signal) && (self.kind == Children::Keeper || !self.folder.take_warning())
            {
                // A second Ctrl-C does not wait.
                let is_impatient = signal == SIGINT
                    && self.watched.interrupted == Some(SIGINT)
                    && received.is_from_terminal;
                self.kill_within(if is_impatient {
                    Duration::ZERO
                } else {
                    GRACE_TO_END
                });
                self.watched.interrupted.get_or_insert(signal);
            }
        }
    }
}
