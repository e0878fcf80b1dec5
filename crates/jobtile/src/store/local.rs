//! Jobs that run in the background on this machine. The id is the process's, and a lock shows that it still lives.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler::SCHEDULER_LOG;

use crate::error::{self, Context, cause};
use crate::internal::own_program;
use crate::job::Job;
use crate::run::GRACE_TO_END;
use crate::system::{signals, tree};
use crate::transfer::local::is_same_file;

const LOCK_FILE: &str = "alive";

pub fn start(program: &Path, work: &Path, unset: &[&str]) -> Result<String, Diagnostic> {
    let started = File::create(work.join(LOCK_FILE)).and_then(|_| {
        // The job holds the lock as its standard input, which is empty, from before it starts until it ends.
        let (lock, log) = (
            File::open(work.join(LOCK_FILE))?,
            File::create(work.join(SCHEDULER_LOG))?,
        );
        lock.lock_shared()?;
        let mut command = Command::new(program);
        unset.iter().for_each(|name| _ = command.env_remove(name));
        command
            .arg("__batch")
            .arg(work)
            .current_dir(work)
            .stdin(lock)
            .stdout(log.try_clone()?)
            .stderr(log);
        signals::detach(&mut command).spawn()
    });
    started
        .map(|child| child.id().to_string())
        .map_err(|error| Diagnostic::error(format!("cannot start the job: {}", cause(&error))))
}

pub fn is_alive(work: &Path) -> bool {
    File::options()
        .write(true)
        .open(work.join(LOCK_FILE))
        .is_ok_and(|file| file.try_lock().is_err())
}

/// Whether the process is the job's supervisor, or one that this has forked.
fn works_for(id: i32, root: &Path) -> bool {
    let line = std::fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
    let words: Vec<&[u8]> = line.split(|byte| *byte == 0).collect();
    matches!(words[..], [_, b"__batch", ..])
        && std::fs::read_link(format!("/proc/{id}/cwd"))
            .is_ok_and(|folder| is_same_file(&folder, root))
}

/// The job's processes that have nothing of jobtile's above them any more. Each has inherited the job's host file.
fn orphans(work: &Path) -> Vec<i32> {
    let mark = [b"JOBTILE_HOSTFILE=", work.join("").as_os_str().as_bytes()].concat();
    let is_the_jobs = |id: &i32| {
        let variables = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        variables
            .split(|byte| *byte == 0)
            .any(|variable| variable.starts_with(&mark))
    };
    // A job that this one has submitted has the variable too.
    let is_watched = |id: &i32| {
        std::iter::once(*id)
            .chain(tree::ancestors_of(*id))
            .any(tree::is_jobtile)
    };
    tree::all()
        .filter(is_the_jobs)
        .filter(|id| !is_watched(id))
        .collect()
}

/// Ends what a job has left running because all of jobtile's own processes were killed.
pub fn end_orphans(work: &Path) {
    let (start, mut left) = (Instant::now(), orphans(work));
    left.iter()
        .for_each(|id| signals::send(*id, signals::SIGTERM));
    while !left.is_empty() && start.elapsed() < GRACE_TO_END {
        std::thread::sleep(Duration::from_millis(200));
        left = orphans(work);
    }
    left.iter()
        .for_each(|id| signals::send(*id, signals::SIGKILL));
}

/// `supervisor` is the id that the job's first process had. It may have passed to another process since.
pub fn cancel(supervisor: Option<i32>, root: &Path, work: &Path) {
    match supervisor.filter(|id| works_for(*id, root)) {
        Some(id) => signals::send(id, signals::SIGTERM),
        None => end_orphans(work),
    }
}

/// Runs the members of a sweep, as many at a time as fit on the machine and as `max_running` allows.
pub fn run_members(work: &Path, job: &Job, members: u32) -> error::Result<i32> {
    let cores = job
        .cluster
        .nodes()
        .first()
        .map_or(1, |nodes| nodes.kind.usable.core_count());
    let fit = (u64::from(cores) / job.plan(None)?.model.cores()).max(1) as u32;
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
                    .arg("__batch")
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
    ran.doing(|| "start a member of the sweep".into())
        .map(|()| 0)
}
