//! Jobs that run in the background on this machine: whether one is alive, and how the members of a sweep take turns.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use jobtile_core::place::Site;

use crate::error::{Context, Result};
use crate::hidden_command::HiddenCommand;
use crate::job::ResolvedJob;
use crate::job::solve::solve;
use crate::os::program::own_program;
use crate::os::signals;

/// The file in a background job's directory that is locked for as long as the job runs.
pub const LOCK_FILE: &str = "alive";

/// Whether the background job that is stored in `directory` is still running.
pub fn is_alive(directory: &Path) -> bool {
    File::options()
        .write(true)
        .open(directory.join(LOCK_FILE))
        .is_ok_and(|file| file.try_lock().is_err())
}

/// Runs the members of a sweep, as many at a time as fit on the machine and as `max_running` allows.
pub fn run_members(directory: &Path, job: &ResolvedJob, member_count: u32) -> Result<i32> {
    let worker_count = max_running(job)?;
    let queue = MemberQueue {
        program: &own_program()?,
        directory,
        member_count,
        next_position: AtomicU32::new(0),
    };
    let result: io::Result<()> = std::thread::scope(|scope| {
        let mut workers = Vec::new();
        for _ in 0..worker_count {
            workers.push(scope.spawn(|| queue.run_until_empty()));
        }
        for worker in workers {
            if let Ok(result) = worker.join() {
                result?;
            }
        }
        Ok(())
    });
    result.context(|| "start a member of the sweep".into())?;
    Ok(0)
}

/// Returns how many members may run at the same time.
fn max_running(job: &ResolvedJob) -> Result<u32> {
    let machine_cores = match job.cluster.nodes().first() {
        Some(nodes) => nodes.node_type.usable.core_count(),
        None => 1,
    };
    let member_cores = solve(&job.model, Site::idle(&job.cluster))?.cores();
    let fitting = (u64::from(machine_cores) / member_cores).max(1) as u32;
    match job.model.sweep.as_ref().and_then(|sweep| sweep.max_running) {
        Some(limit) => Ok(limit.min(fitting)),
        None => Ok(fitting),
    }
}

/// The members of a sweep that have not started yet, which several threads take in turn.
struct MemberQueue<'a> {
    program: &'a Path,
    directory: &'a Path,
    member_count: u32,
    next_position: AtomicU32,
}

impl MemberQueue<'_> {
    fn run_until_empty(&self) -> io::Result<()> {
        loop {
            let position = self.next_position.fetch_add(1, Ordering::Relaxed);
            if position >= self.member_count {
                return Ok(());
            }
            let mut command = Command::new(self.program);
            command
                .arg(HiddenCommand::Batch.name())
                .arg(self.directory)
                .arg(position.to_string());
            signals::tie(&mut command, signals::SIGTERM).status()?;
        }
    }
}
