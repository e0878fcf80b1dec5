//! The relay is the process that a launcher starts for a rank. It forks the shim and passes signals on to it.
//!
//! Launchers signal and kill a rank's whole process group, so the shim runs in a group of its own below the relay. The
//! shim then gets each signal once, and lives to clean up if the relay is killed.

use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;

use super::FOR_EVER;
use crate::error::{Context, Error, Result};
use crate::os::kernel;
use crate::os::program::exit_code;
use crate::os::signals::{self, ORPHANED, PASSED_TERM, SIGTERM, Signals};
use crate::os::tree::Tree;
use crate::records::exit::ExitRecord;

/// Runs the rank whose number the launcher has put in `rank_variable`, and returns its shim's exit code.
///
/// This function forks, so only a process with a single thread may call it.
pub fn relay(directory: &Path, rank_variable: &str) -> Result<i32> {
    let signals = Signals::hold();
    let Ok(rank) = std::env::var(rank_variable) else {
        let error = Diagnostic::error(format!("the launcher did not set {rank_variable}"))
            .hint("set `launcher` to the one that is installed");
        return Err(Error::system(error));
    };
    // A launcher's daemon that is killed takes none of its ranks along.
    let launcher = rustix::process::getppid();
    signals::watch_parent();
    let tree = Tree::adopt();
    let shim = signals::fork(ORPHANED, || exit_code(run_shim(directory, &rank)))
        .context(|| "start the shim".into())?;

    let status = loop {
        if let Some(status) = tree.reap_until(shim) {
            break status;
        }
        let Some(received) = signals.next(FOR_EVER) else {
            continue;
        };
        match received.signal {
            // Only the launcher's thread has ended.
            ORPHANED if rustix::process::getppid() == launcher => {}
            SIGTERM => signals::send(shim, PASSED_TERM),
            signal => signals::send(shim, signal),
        }
    };
    let code = ExitRecord::of(status, "the shim").code;
    if code != 0 && rank_variable == "PMI_RANK" {
        abort_hydra(code);
    }
    Ok(code)
}

fn run_shim(directory: &Path, rank: &str) -> Result<i32> {
    rustix::process::setpgid(None, None).context(|| "leave the launcher's process group".into())?;
    super::rank(directory, rank)
}

/// Hydra lets the other ranks run on after one fails, or wait for it for ever, unless it is told to abort.
fn abort_hydra(code: i32) {
    if let Ok(text) = std::env::var("PMI_FD")
        && let Ok(descriptor) = text.parse()
    {
        let request = format!("cmd=abort exitcode={code}\n");
        kernel::write_to(descriptor, request.as_bytes());
    }
}
