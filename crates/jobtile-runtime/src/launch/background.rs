//! A job in the background on this machine: whether it lives, and how the members of a sweep take turns.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use jobtile_core::place::Site;

use crate::error::{self, Context};
use crate::hidden_command::HiddenCommand;
use crate::job::ResolvedJob;
use crate::job::solve::solve;
use crate::os::program::own_program;
use crate::os::signals;

pub const LOCK_FILE: &str = "alive";

pub fn is_alive(work: &Path) -> bool {
    File::options()
        .write(true)
        .open(work.join(LOCK_FILE))
        .is_ok_and(|file| file.try_lock().is_err())
}

/// Runs the members of a sweep, as many at a time as fit on the machine and as `max_running` allows.
pub fn run_members(work: &Path, job: &ResolvedJob, members: u32) -> error::Result<i32> {
    let cores = job
        .cluster
        .nodes()
        .first()
        .map_or(1, |nodes| nodes.kind.usable.core_count());
    let fit =
        (u64::from(cores) / solve(&job.model, Site::idle(&job.cluster))?.cores()).max(1) as u32;
    let most = job
        .model
        .sweep
        .as_ref()
        .and_then(|sweep| sweep.max_running)
        .map_or(fit, |most| most.min(fit));
    let (program, next) = (own_program()?, AtomicU32::new(0));
    let take_turns = || -> std::io::Result<()> {
        while let Some(position) =
            Some(next.fetch_add(1, Ordering::Relaxed)).filter(|position| *position < members)
        {
            signals::tie(
                Command::new(&program)
                    .arg(HiddenCommand::Batch.name())
                    .arg(work)
                    .arg(position.to_string()),
                signals::SIGTERM,
            )
            .status()?;
        }
        Ok(())
    };
    let ran = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..most).map(|_| scope.spawn(take_turns)).collect();
        workers
            .into_iter()
            .filter_map(|worker| worker.join().ok())
            .collect::<std::io::Result<()>>()
    });
    ran.context(|| "start a member of the sweep".into())
        .map(|()| 0)
}
