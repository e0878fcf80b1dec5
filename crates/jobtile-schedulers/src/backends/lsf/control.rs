//! Cancels, holds and releases jobs.

use jobtile_core::diagnostic::Diagnostic;

use super::status::{parts_of, says_not_found};
use crate::command::{CommandLine, World};

/// Runs `bkill`, `bstop` or `bresume` once for all the ids. It is no failure that some of the jobs have ended.
fn signal(program: &str, ids: &[String], world: &dyn World) -> Result<(), Diagnostic> {
    // With no id, these commands may act on the user's latest job.
    if ids.is_empty() {
        return Ok(());
    }
    let reply = world.run(&CommandLine::new([program]).args(ids))?;
    let errors = reply.stderr.trim();
    let is_gone = |line: &str| says_not_found(line) || line.contains("already finished");
    if errors.is_empty() || !errors.lines().all(is_gone) {
        reply.success()?;
    }
    Ok(())
}

/// Returns the ids of a job, or of an array's elements, that are in one of these states.
fn in_states(id: &str, states: &[&str], world: &dyn World) -> Result<Vec<String>, Diagnostic> {
    let mut parts = parts_of(id, world)?;
    parts.retain(|part| states.contains(&part.state.as_str()));
    Ok(parts.into_iter().map(|part| part.id).collect())
}

/// Cancels jobs, arrays and elements.
pub fn cancel(ids: &[String], world: &dyn World) -> Result<(), Diagnostic> {
    signal("bkill", ids, world)
}

/// Keeps a job from starting. `bstop` would suspend one that runs, so it is given only those that wait.
pub fn hold(id: &str, world: &dyn World) -> Result<(), Diagnostic> {
    let waiting = in_states(id, &["PEND"], world)?;
    if waiting.is_empty() {
        return Ok(());
    }
    signal("bstop", &waiting, world)?;
    // One of them may have started in the meantime.
    let mut suspended = in_states(id, &["USUSP"], world)?;
    suspended.retain(|id| waiting.contains(id));
    signal("bresume", &suspended, world)
}

/// Lets a job go on that has been held or suspended by its user.
pub fn release(id: &str, world: &dyn World) -> Result<(), Diagnostic> {
    signal(
        "bresume",
        &in_states(id, &["PSUSP", "USUSP"], world)?,
        world,
    )
}
