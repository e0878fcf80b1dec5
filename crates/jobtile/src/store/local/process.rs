//! Starts and ends the jobs that run in the background on this machine.
//!
//! Such a job's native id is the process id of its supervisor, and a lock shows that it still
//! lives.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{io, thread};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::cause;
use jobtile_runtime::hidden_command::HiddenCommand;
use jobtile_runtime::launch::background::{LOCK_FILE, has_hostfile_in};
use jobtile_runtime::os::{signals, tree};
use jobtile_runtime::rank::grace::GRACE_TO_END;
use jobtile_runtime::transfer::local::is_same_file;
use jobtile_schedulers::submission::SCHEDULER_LOG;

/// Starts `program` as the supervisor of the job in `work`, without the variables `unset`, and
/// returns its process id.
pub fn start(program: &Path, work: &Path, unset: &[&str]) -> Result<String, Diagnostic> {
    match spawn_supervisor(program, work, unset) {
        Ok(child) => Ok(child.id().to_string()),
        Err(error) => Err(Diagnostic::error(format!(
            "cannot start the job: {}",
            cause(&error)
        ))),
    }
}

fn spawn_supervisor(program: &Path, work: &Path, unset: &[&str]) -> io::Result<Child> {
    // The job holds the lock as its standard input, which is empty, from before it starts until it
    // ends.
    let lock_path = work.join(LOCK_FILE);
    File::create(&lock_path)?;
    let lock = File::open(&lock_path)?;
    let log = File::create(work.join(SCHEDULER_LOG))?;
    lock.lock_shared()?;

    let mut command = Command::new(program);
    for name in unset {
        command.env_remove(name);
    }
    command
        .arg(HiddenCommand::Batch.name())
        .arg(work)
        .current_dir(work)
        .stdin(lock)
        .stdout(log.try_clone()?)
        .stderr(log);
    signals::detach(&mut command).spawn()
}

/// Ends a job. `supervisor` is the id that its first process had, which may have passed to another
/// process since.
pub fn cancel(supervisor: Option<i32>, root: &Path, work: &Path) {
    match supervisor {
        Some(pid) if is_supervisor(pid, root) => signals::send(pid, signals::SIGTERM),
        _ => end_orphans(work),
    }
}

/// Whether the process is the supervisor of the job in `root`, or one that this has forked.
fn is_supervisor(pid: i32, root: &Path) -> bool {
    let command_line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let subcommand = command_line.split(|byte| *byte == 0).nth(1);
    if subcommand != Some(HiddenCommand::Batch.name().as_bytes()) {
        return false;
    }
    fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|directory| is_same_file(&directory, root))
}

/// Ends what a job has left running because all of jobtile's own processes were killed.
pub fn end_orphans(work: &Path) {
    let start = Instant::now();
    let mut remaining = orphans(work);
    for &pid in &remaining {
        signals::send(pid, signals::SIGTERM);
    }
    while !remaining.is_empty() && start.elapsed() < GRACE_TO_END {
        thread::sleep(Duration::from_millis(200));
        remaining = orphans(work);
    }
    for pid in remaining {
        signals::send(pid, signals::SIGKILL);
    }
}

/// The job's processes that have nothing of jobtile's above them any more. They are known by the
/// job's host file, which each has inherited.
fn orphans(work: &Path) -> Vec<i32> {
    let mut orphans = Vec::new();
    for pid in tree::all() {
        // A job that this one has submitted has the variable too, but has its own supervisor.
        if has_hostfile_in(pid, work) && !is_supervised(pid) {
            orphans.push(pid);
        }
    }
    orphans
}

fn is_supervised(pid: i32) -> bool {
    tree::is_jobtile(pid) || tree::ancestors_of(pid).any(tree::is_jobtile)
}
