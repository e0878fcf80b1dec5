//! Bash's parent. It passes signals on to what bash runs, and ends all of that even if the supervisor is killed.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::error::{Context, Result};
use crate::os::files::{self, Durability};
use crate::os::signals::{self, ORPHANED, SIGKILL, SIGTERM, Signals, asks_to_end};
use crate::os::tree::{self, Tree};
use crate::rank::grace::{GRACE_FOR_LEFTOVERS, GRACE_TO_END, POLL, note_leftovers};
use crate::records::exit::ExitRecord;
use crate::records::run_directory::RunDirectory;

/// How bash has ended.
pub const ENDING_FILE: &str = "bash.json";

/// All below a process, but for what is below a jobtile, which passes signals on by itself.
fn outermost(root: i32, all: &mut Vec<i32>) {
    for child in tree::children_of(root) {
        all.push(child);
        if !tree::is_jobtile(child) {
            outermost(child, all);
        }
    }
}

/// Bash passes nothing on to the command that it is waiting for.
fn pass_on(signal: i32, bash: i32) {
    let mut targets = vec![bash];
    if asks_to_end(signal) {
        targets.clear();
        outermost(std::process::id() as i32, &mut targets);
    } else if !tree::is_jobtile(bash) {
        targets.extend(tree::children_of(bash));
    }
    for id in targets {
        signals::send(id, signal);
    }
}

/// `follows_suspension` is for a keeper that has left the process group which a scheduler stops.
pub fn keep(
    command: &mut Command,
    folder: &RunDirectory,
    is_script: bool,
    follows_suspension: bool,
) -> Result<i32> {
    let (signals, tree, own) = (Signals::hold(), Tree::adopt(), std::process::id() as i32);
    let bash = signals::tie(command, SIGKILL)
        .spawn()
        .context(|| "start bash".into())?
        .id() as i32;
    let (mut kill_at, mut is_suspended) = (None::<Instant>, false);
    let (mut is_told_to_end, mut has_term) = (false, false);
    let status = loop {
        if let Some((_, status)) = std::iter::from_fn(|| tree.reap()).find(|(id, _)| *id == bash) {
            break status;
        }
        if kill_at.is_some_and(|time| time <= Instant::now()) {
            return Ok(128 + SIGKILL);
        }
        if follows_suspension && tree::parent_of(own).is_some_and(tree::is_stopped) != is_suspended
        {
            is_suspended = !is_suspended;
            for id in tree::descendants_of(own) {
                signals::send(
                    id,
                    if is_suspended {
                        libc::SIGSTOP
                    } else {
                        libc::SIGCONT
                    },
                );
            }
        }
        let longest = if follows_suspension || kill_at.is_some() {
            POLL
        } else {
            Duration::MAX
        };
        let Some(received) = signals.next(longest) else {
            continue;
        };
        let signal = if received.signal == ORPHANED {
            SIGTERM
        } else {
            received.signal
        };
        let is_repeated = signal == SIGTERM && has_term;
        if !received.is_from_terminal && !is_repeated {
            pass_on(signal, bash);
        }
        has_term |= signal == SIGTERM;
        is_told_to_end |= asks_to_end(signal);
        // Otherwise the supervisor keeps the time.
        if received.signal == ORPHANED {
            kill_at.get_or_insert(Instant::now() + GRACE_TO_END);
        }
    };
    let ending = ExitRecord::of(status, if is_script { "the script" } else { "`setup`" });
    files::save(
        &folder.path.join(ENDING_FILE),
        &ending,
        Durability::Unsynced,
    )?;
    if is_script && status.success() && !is_told_to_end {
        note_leftovers(&tree, "the script", folder);
    } else if is_script {
        // Steps in the background may still be saving their work.
        tree.leftovers(if is_told_to_end {
            GRACE_TO_END
        } else {
            GRACE_FOR_LEFTOVERS
        });
    }
    Ok(ending.code)
}
