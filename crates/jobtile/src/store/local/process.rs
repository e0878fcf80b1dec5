//! Jobs that run in the background on this machine. The id is the process's, and a lock shows that it still lives.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::cause;
use jobtile_runtime::hidden_command::HiddenCommand;
use jobtile_runtime::launch::background::LOCK_FILE;
use jobtile_runtime::os::{signals, tree};
use jobtile_runtime::rank::grace::GRACE_TO_END;
use jobtile_runtime::transfer::local::is_same_file;
use jobtile_schedulers::submission::SCHEDULER_LOG;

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
            .arg(HiddenCommand::Batch.name())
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
