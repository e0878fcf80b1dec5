//! Runs an outside command to its end: starts it, logs it, polls it and collects what it printed.
//!
//! Schedulers' commands and transfers both come through here. They differ in their [`Options`], and in the
//! [`Monitor`] that decides when to give up on a command.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use jobtile_schedulers::command::CommandLine;
use rustix::fs::{MemfdFlags, memfd_create};

use super::signals::{self, SIGKILL, SIGTERM};
use super::transcript::{self, Entry};
use crate::error::cause;

/// How one command is run.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// The text on the command's standard input.
    pub input: &'a str,
    /// What the transcript shows of the command.
    pub logging: Logging<'a>,
    /// How the command is ended if its monitor gives up on it.
    pub stopping: Stopping,
}

/// What the transcript shows of a command.
#[derive(Clone, Copy)]
pub enum Logging<'a> {
    /// It shows this line with its variables and input, and then the command's output or why there was none.
    Full(&'a CommandLine),
    /// It shows only the arguments and the exit status, since the input and the output may hold credentials.
    ArgumentsOnly,
}

/// How a command is ended before its time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stopping {
    /// The command runs in a process group of its own, and all of that group gets KILL.
    KillGroup,
    /// The command stays in this process's group, and gets TERM so that it can clean up.
    Terminate,
}

/// Passes the time while a command runs, and decides whether to give up on it.
pub trait Monitor {
    /// The reason for giving up.
    type Stop;

    /// Waits until the command is to be polled again. An error stops the command.
    fn pause(&self, process_id: u32, elapsed: Duration) -> Result<(), Self::Stop>;

    /// Is called once the command has exited. An error discards the command's result.
    fn after_exit(&self) -> Result<(), Self::Stop> {
        Ok(())
    }
}

/// The result of a command that ran to its end.
pub struct Output {
    /// How the command ended.
    pub status: ExitStatus,
    /// Its standard output, with any bytes that are not UTF-8 replaced.
    pub stdout: String,
    /// Its standard error, in the same way.
    pub stderr: String,
}

/// Why a command has no [`Output`].
pub enum Failure<Stop> {
    /// The files for its streams could not be made, so it never began.
    NoStreams(io::Error),
    /// Its program could not be started.
    NotStarted(io::Error),
    /// It began, but its end or its output could not be read.
    Lost(io::Error),
    /// Its monitor gave up on it.
    Stopped(Stop),
}

/// Runs a command and returns what it printed. The command gets TERM if this process dies first.
pub fn run<M: Monitor>(
    command: &mut Command,
    options: Options<'_>,
    monitor: &M,
) -> Result<Output, Failure<M::Stop>> {
    let logging = options.logging;
    let streams = match Streams::attach(command, options.input) {
        Ok(streams) => streams,
        Err(error) => {
            if let Logging::Full(line) = logging {
                transcript::begin(line).end_with(&cause(&error), &[]);
            }
            return Err(Failure::NoStreams(error));
        }
    };
    if options.stopping == Stopping::KillGroup {
        command.process_group(0);
    }

    let entry = logging.begin(command);
    let mut child = match signals::tie(command, SIGTERM).spawn() {
        Ok(child) => child,
        Err(error) => {
            logging.end_without_output(entry, &cause(&error));
            return Err(Failure::NotStarted(error));
        }
    };

    let start = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait().map_err(Failure::Lost)? {
            break status;
        }
        if let Err(reason) = monitor.pause(child.id(), start.elapsed()) {
            stop(&mut child, options.stopping).map_err(Failure::Lost)?;
            logging.end_without_output(entry, "no answer");
            return Err(Failure::Stopped(reason));
        }
    };
    monitor.after_exit().map_err(Failure::Stopped)?;

    let output = Output {
        status,
        stdout: read_text(streams.stdout).map_err(Failure::Lost)?,
        stderr: read_text(streams.stderr).map_err(Failure::Lost)?,
    };
    logging.end(entry, &output);
    Ok(output)
}

/// Ends a command that still runs, and waits until it has gone.
fn stop(child: &mut Child, stopping: Stopping) -> io::Result<()> {
    let id = child.id() as i32;
    match stopping {
        Stopping::KillGroup => {
            signals::send(-id, SIGKILL);
            let _ = child.wait();
        }
        Stopping::Terminate => {
            signals::send(id, SIGTERM);
            child.wait()?;
        }
    }
    Ok(())
}

impl Logging<'_> {
    fn begin(self, command: &Command) -> Entry {
        match self {
            Self::Full(line) => transcript::begin(line),
            Self::ArgumentsOnly => transcript::begin_command(command),
        }
    }

    fn end(self, entry: Entry, output: &Output) {
        match self {
            Self::Full(_) => entry.end(output.status, &[&output.stdout, &output.stderr]),
            Self::ArgumentsOnly => entry.end(output.status, &[]),
        }
    }

    fn end_without_output(self, entry: Entry, outcome: &str) {
        if let Self::Full(_) = self {
            entry.end_with(outcome, &[]);
        }
    }
}

/// The files that a command prints to. Files, unlike pipes, neither fill up nor stay open in something that the
/// command has left running.
struct Streams {
    stdout: File,
    stderr: File,
}

impl Streams {
    /// Gives the command its three standard streams.
    fn attach(command: &mut Command, input: &str) -> io::Result<Self> {
        let mut stdin = scratch_file()?;
        let stdout = scratch_file()?;
        let stderr = scratch_file()?;
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        command
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        Ok(Self { stdout, stderr })
    }
}

/// A file with no name, which is in memory if the kernel allows that.
fn scratch_file() -> io::Result<File> {
    match memfd_create("reply", MemfdFlags::CLOEXEC) {
        Ok(descriptor) => Ok(File::from(descriptor)),
        Err(_) => tempfile::tempfile(),
    }
}

fn read_text(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
