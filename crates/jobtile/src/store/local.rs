//! Jobs that run in the background on this machine. The id is the process's, and a lock shows that it still lives.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_formats::scheduler::SCHEDULER_LOG;

use crate::error::cause;
use crate::system::signals;

const LOCK_FILE: &str = "alive";

pub fn start(program: &Path, work: &Path, unset: &[&str]) -> Result<String, Diagnostic> {
    let started = File::create(work.join(LOCK_FILE)).and_then(|_| {
        // The job holds the lock as its standard input, which is empty, from before it starts until it ends.
        let (lock, log) = (File::open(work.join(LOCK_FILE))?, File::create(work.join(SCHEDULER_LOG))?);
        lock.lock_shared()?;
        let mut command = Command::new(program);
        unset.iter().for_each(|name| _ = command.env_remove(name));
        command.arg("__batch").arg(work).current_dir(work).stdin(lock).stdout(log.try_clone()?).stderr(log);
        signals::detach(&mut command).spawn()
    });
    started
        .map(|child| child.id().to_string())
        .map_err(|error| Diagnostic::error(format!("cannot start the job: {}", cause(&error))))
}

pub fn is_alive(work: &Path) -> bool {
    File::options().write(true).open(work.join(LOCK_FILE)).is_ok_and(|file| file.try_lock().is_err())
}
