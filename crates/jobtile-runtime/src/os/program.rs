//! This program itself: where its file is, which jobs start as their shim, and how it reports its own failures.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use jobtile_core::diagnostic::Diagnostic;

use super::digest::short_hash;
use super::files;
use crate::error::{Context, Error, Result};
use crate::message::Messages;

/// The exit code for jobtile's own failures, where other codes are the job's.
pub const OWN_FAILURE: i32 = 125;

static IS_THE_COMMAND: OnceLock<()> = OnceLock::new();

static GIVEN_PROGRAM: OnceLock<PathBuf> = OnceLock::new();

/// Names the `jobtile` command, for a program that is not it.
pub fn use_program(path: PathBuf) {
    GIVEN_PROGRAM.get_or_init(|| path);
}

/// The `jobtile` command, which jobs run as their shim: this program, the one given, or else the one on `PATH`.
pub fn own_program() -> Result<PathBuf> {
    if IS_THE_COMMAND.get().is_some() {
        return std::env::current_exe().context(|| "find this program's own file".into());
    }
    let current_directory = files::absolute(".")?;
    if let Some(given) = GIVEN_PROGRAM.get() {
        return Ok(given.clone());
    }
    if let Some(found) = files::find_program(Path::new("jobtile"), &current_directory) {
        return Ok(found);
    }
    let error = Diagnostic::error("the `jobtile` command is not on PATH");
    Err(Error::system(
        error.hint("jobs need it to start their ranks"),
    ))
}

/// Returns if this process has the variable, and otherwise starts it anew with that. No other way to set one is safe.
pub fn restart_with((name, value): (&str, &str)) -> Result<()> {
    if std::env::var(name).is_ok_and(|present| present == value) {
        return Ok(());
    }
    let error = Command::new(own_program()?)
        .args(std::env::args_os().skip(1))
        .env(name, value)
        .exec();
    Err(error).context(|| format!("set {name}"))
}

/// Prints messages on standard error, without colours.
pub fn to_stderr(messages: &Messages) {
    let _ = std::io::stderr().write_all(messages.render(false).as_bytes());
}

/// Turns a result into an exit code. An error is printed, and gives [`OWN_FAILURE`].
pub fn exit_code(result: Result<i32>) -> i32 {
    result.unwrap_or_else(|error| {
        to_stderr(error.messages());
        OWN_FAILURE
    })
}

/// Notes that this process is the `jobtile` command, and not a program that uses the library.
pub fn mark_as_command() {
    IS_THE_COMMAND.get_or_init(|| ());
}

/// The content of the `jobtile` command's file, and a short hash of that.
pub fn own_bytes() -> Result<(Vec<u8>, String)> {
    let program = own_program()?;
    let bytes = std::fs::read(&program).context(|| format!("read {}", program.display()))?;
    let hash = short_hash(&bytes);
    Ok((bytes, hash))
}

/// A copy of this jobtile under its hash, so that an upgrade does not change a job that is queued.
pub fn pinned_program(shared: &Path) -> Result<PathBuf> {
    let (bytes, hash) = own_bytes()?;
    let directory = shared.join("bin").join(hash);
    let copy = directory.join("jobtile");
    let is_intact =
        files::is_program(&copy) && std::fs::read(&copy).is_ok_and(|copied| copied == bytes);
    if !is_intact {
        files::make_directory(&directory)?;
        files::write_program(&copy, &bytes)?;
    }
    Ok(copy)
}
