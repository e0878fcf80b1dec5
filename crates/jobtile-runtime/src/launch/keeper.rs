//! The keeper is bash's parent. It passes signals on to what bash runs, and ends all of that even if the supervisor is
//! killed.

use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use crate::error::{Context, Result};
use crate::meter::{Meter, Subject};
use crate::os::files::{self, Durability};
use crate::os::signals::{self, ORPHANED, Received, SIGKILL, SIGTERM, Signals, asks_to_end};
use crate::os::tree::{self, Tree};
use crate::rank::grace::{GRACE_FOR_LEFTOVERS, GRACE_TO_END, POLL, note_leftovers};
use crate::records::exit::ExitRecord;
use crate::records::run_directory::RunDirectory;

/// The file in the run directory that says how bash has ended.
pub const EXIT_FILE: &str = "bash.json";

/// Runs bash to its end, and returns its exit code.
///
/// `follows_suspension` is for a keeper that has left the process group which a scheduler stops. It then stops and
/// continues everything below it along with its parent.
pub fn keep(
    command: &mut Command,
    run_directory: &RunDirectory,
    is_script: bool,
    follows_suspension: bool,
    subject: Option<Subject>,
) -> Result<i32> {
    let signals = Signals::hold();
    // The meter is dropped after the tree, when every process has been waited for.
    let mut meter = subject.and_then(|subject| Meter::start(run_directory, subject, None));
    let tree = Tree::adopt();
    let spawned = signals::tie(command, SIGKILL).spawn();
    let mut keeper = Keeper {
        bash: spawned.context(|| "start bash".into())?.id() as i32,
        follows_suspension,
        kill_at: None,
        is_suspended: false,
        is_told_to_end: false,
        has_seen_term: false,
    };
    let Some(status) = keeper.wait(&signals, &tree, meter.as_mut()) else {
        return Ok(128 + SIGKILL);
    };

    let name = if is_script { "the script" } else { "`setup`" };
    let mut exit = ExitRecord::of(status, name);
    if let Some(meter) = &mut meter {
        meter.explain_kill(&mut exit, name);
    }
    let path = run_directory.path.join(EXIT_FILE);
    files::save(&path, &exit, Durability::Unsynced)?;
    if is_script {
        // Steps in the background may still be saving their work.
        if keeper.is_told_to_end {
            tree.leftovers(GRACE_TO_END);
        } else if status.success() {
            note_leftovers(&tree, "the script", run_directory);
        } else {
            tree.leftovers(GRACE_FOR_LEFTOVERS);
        }
    }
    Ok(exit.code)
}

/// The keeper's state while bash runs.
struct Keeper {
    /// Bash's process id.
    bash: i32,
    follows_suspension: bool,
    /// When to give up on bash. It is set only once the supervisor, which otherwise keeps the time, has died.
    kill_at: Option<Instant>,
    is_suspended: bool,
    is_told_to_end: bool,
    has_seen_term: bool,
}

impl Keeper {
    /// Returns bash's status, or `None` if bash has outlived the supervisor for too long.
    fn wait(
        &mut self,
        signals: &Signals,
        tree: &Tree,
        mut meter: Option<&mut Meter<'_>>,
    ) -> Option<ExitStatus> {
        loop {
            while let Some((id, status)) = tree.reap() {
                if id == self.bash {
                    return Some(status);
                }
            }
            if self.kill_at.is_some_and(|time| time <= Instant::now()) {
                return None;
            }
            if self.follows_suspension {
                self.follow_suspension();
            }
            let mut timeout = match &mut meter {
                Some(meter) => meter.tick(),
                None => Duration::MAX,
            };
            if self.follows_suspension || self.kill_at.is_some() {
                timeout = timeout.min(POLL);
            }
            if let Some(received) = signals.next(timeout) {
                self.handle_signal(received);
            }
        }
    }

    /// Stops or continues all descendants if the supervisor has been stopped or continued.
    fn follow_suspension(&mut self) {
        let keeper = std::process::id() as i32;
        let is_parent_stopped = tree::parent_of(keeper).is_some_and(tree::is_stopped);
        if is_parent_stopped == self.is_suspended {
            return;
        }
        self.is_suspended = is_parent_stopped;
        let signal = if is_parent_stopped {
            libc::SIGSTOP
        } else {
            libc::SIGCONT
        };
        for id in tree::descendants_of(keeper) {
            signals::send(id, signal);
        }
    }

    fn handle_signal(&mut self, received: Received) {
        let is_orphaned = received.signal == ORPHANED;
        let signal = if is_orphaned {
            SIGTERM
        } else {
            received.signal
        };
        let is_repeated_term = signal == SIGTERM && self.has_seen_term;
        if !received.is_from_terminal && !is_repeated_term {
            self.pass_on(signal);
        }
        self.has_seen_term |= signal == SIGTERM;
        self.is_told_to_end |= asks_to_end(signal);
        if is_orphaned && self.kill_at.is_none() {
            self.kill_at = Some(Instant::now() + GRACE_TO_END);
        }
    }

    /// Signals bash and what it runs, since bash passes nothing on to the command that it is waiting for.
    fn pass_on(&self, signal: i32) {
        let mut targets = Vec::new();
        if asks_to_end(signal) {
            add_descendants(std::process::id() as i32, &mut targets);
        } else {
            targets.push(self.bash);
            if !tree::is_jobtile(self.bash) {
                targets.extend(tree::children_of(self.bash));
            }
        }
        for id in targets {
            signals::send(id, signal);
        }
    }
}

/// Adds the processes below `root`, except those below a jobtile, which passes signals on by itself.
fn add_descendants(root: i32, descendants: &mut Vec<i32>) {
    for child in tree::children_of(root) {
        descendants.push(child);
        if !tree::is_jobtile(child) {
            add_descendants(child, descendants);
        }
    }
}
