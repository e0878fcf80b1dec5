//! The real [`World`] of the schedulers' back ends. It runs their commands, and never waits for one without end.

use std::io;
use std::process::Command;
use std::time::Duration;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::command::{CommandLine, NoReply, Reply, World};

use super::runner::{self, Failure, Logging, Monitor, Options, Stopping};
use super::transcript;
use crate::error::cause;

/// A message shows at most this many bytes of a command line.
const MAX_SHOWN_BYTES: usize = 300;

/// This machine's commands, environment and files.
pub struct System;

/// Reads a number of seconds from an environment variable. Returns `default` if the variable holds none.
pub fn seconds(variable: &str, default: u64) -> Duration {
    if let Ok(text) = std::env::var(variable)
        && let Ok(seconds) = text.trim().parse::<u32>()
    {
        return Duration::from_secs(seconds.into());
    }
    Duration::from_secs(default)
}

/// How long a scheduler's command may take to answer.
pub fn command_timeout() -> Duration {
    seconds("JOBTILE_TIMEOUT", 30)
}

/// Turns a command line into a command, with its directory and variables but without its input.
pub fn command(line: &CommandLine) -> Command {
    let mut command = Command::new(&line.words[0]);
    command.args(&line.words[1..]);
    if let Some(directory) = &line.directory {
        command.current_dir(directory);
    }
    for name in &line.unset {
        command.env_remove(name);
    }
    for (name, value) in &line.set {
        command.env(name, value);
    }
    command
}

/// Gives up on a command that has run for longer than this.
struct TimeLimit(Duration);

impl Monitor for TimeLimit {
    type Stop = ();

    fn pause(&self, _process_id: u32, elapsed: Duration) -> Result<(), ()> {
        if elapsed > self.0 {
            return Err(());
        }
        // Most commands answer at once, so the polls begin fast and slow down.
        let pause = (elapsed / 8).clamp(Duration::from_millis(1), Duration::from_millis(100));
        std::thread::sleep(pause);
        Ok(())
    }
}

/// A command line as messages show it.
fn abbreviated(line: &CommandLine) -> String {
    let text = line.to_string();
    if text.len() <= MAX_SHOWN_BYTES {
        return text;
    }
    format!("{} ...", &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)])
}

fn cannot_run(line: &CommandLine, error: &io::Error) -> Diagnostic {
    Diagnostic::error(format!("cannot run `{}`: {}", line.words[0], cause(error)))
}

fn run(line: &CommandLine) -> Result<Reply, NoReply> {
    let options = Options {
        input: &line.input,
        logging: Logging::Full(line),
        stopping: Stopping::KillGroup,
    };
    let limit = command_timeout();
    match runner::run(&mut command(line), options, &TimeLimit(limit)) {
        Ok(output) => Ok(Reply {
            command: abbreviated(line),
            succeeded: output.status.success(),
            stdout: output.stdout,
            stderr: output.stderr,
        }),
        Err(Failure::NoStreams(error) | Failure::NotStarted(error)) => {
            Err(NoReply::NotStarted(cannot_run(line, &error)))
        }
        // The command may have done its work, as it may before a timeout.
        Err(Failure::Lost(error)) => Err(NoReply::TimedOut(cannot_run(line, &error))),
        Err(Failure::Stopped(())) => {
            let shown = abbreviated(line);
            let message = format!("`{shown}` gave no answer in {} s", limit.as_secs());
            let hint = "the scheduler may be down; JOBTILE_TIMEOUT sets the wait, in seconds";
            Err(NoReply::TimedOut(Diagnostic::error(message).hint(hint)))
        }
    }
}

impl World for System {
    fn run(&self, line: &CommandLine) -> Result<Reply, NoReply> {
        let result = run(line);
        transcript::add_to_collected(line, &result);
        result
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok().filter(|value| !value.is_empty())
    }

    fn variable_names(&self) -> Vec<String> {
        std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .collect()
    }

    fn read(&self, path: &str) -> Result<String, Diagnostic> {
        std::fs::read_to_string(path)
            .map_err(|error| Diagnostic::error(format!("cannot read {path}: {}", cause(&error))))
    }
}
