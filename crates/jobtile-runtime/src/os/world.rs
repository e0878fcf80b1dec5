//! Runs schedulers' commands, and never waits for one without end.

use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::command::{CommandLine, NoReply, Reply, World};

use super::{signals, transcript};
use crate::error::cause;

pub struct System;

/// A number of seconds from the environment.
pub fn seconds(variable: &str, usual: u64) -> Duration {
    Duration::from_secs(
        std::env::var(variable)
            .ok()
            .and_then(|text| text.trim().parse::<u32>().ok())
            .map_or(usual, u64::from),
    )
}

pub fn patience() -> Duration {
    seconds("JOBTILE_TIMEOUT", 30)
}

pub fn command(line: &CommandLine) -> Command {
    let mut command = Command::new(&line.words[0]);
    line.directory
        .iter()
        .for_each(|directory| _ = command.current_dir(directory));
    line.unset
        .iter()
        .for_each(|name| _ = command.env_remove(name));
    command
        .args(&line.words[1..])
        .envs(line.set.iter().map(|(name, value)| (name, value)));
    command
}

/// For a command's streams. Files, unlike pipes, neither fill up nor stay open in something that it left running.
pub fn scratch_file() -> std::io::Result<std::fs::File> {
    rustix::fs::memfd_create("reply", rustix::fs::MemfdFlags::CLOEXEC)
        .map(std::fs::File::from)
        .or_else(|_| tempfile::tempfile())
}

impl World for System {
    fn run(&self, line: &CommandLine) -> Result<Reply, NoReply> {
        let shown = match line.to_string() {
            long if long.len() > 300 => format!("{} ...", &long[..long.floor_char_boundary(300)]),
            short => short,
        };
        let failed = |error: std::io::Error| {
            Diagnostic::error(format!("cannot run `{}`: {}", line.words[0], cause(&error)))
        };
        let entry = transcript::begin(line);
        let started = scratch_file().and_then(|stdout| {
            let (stderr, mut command) = (scratch_file()?, command(line));
            let mut input = scratch_file()?;
            input
                .write_all(line.input.as_bytes())
                .and_then(|()| input.rewind())?;
            command
                .stdin(input)
                .stdout(stdout.try_clone()?)
                .stderr(stderr.try_clone()?)
                .process_group(0);
            Ok((
                signals::tie(&mut command, signals::SIGTERM).spawn()?,
                stdout,
                stderr,
            ))
        });
        let (mut child, stdout, stderr) = match started {
            Ok(started) => started,
            Err(error) => {
                entry.end_with(&cause(&error), &[]);
                return Err(NoReply::NotStarted(failed(error)));
            }
        };
        let start = Instant::now();
        let status = loop {
            if let Some(status) = child
                .try_wait()
                .map_err(|error| NoReply::TimedOut(failed(error)))?
            {
                break status;
            }
            if start.elapsed() > patience() {
                signals::send(-(child.id() as i32), signals::SIGKILL);
                let _ = child.wait();
                entry.end_with("no answer", &[]);
                let error = Diagnostic::error(format!(
                    "`{shown}` gave no answer in {} s",
                    patience().as_secs()
                ));
                return Err(NoReply::TimedOut(error.hint(
                    "the scheduler may be down; JOBTILE_TIMEOUT sets the wait, in seconds",
                )));
            }
            std::thread::sleep(
                (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)),
            );
        };
        let text = |mut file: std::fs::File| {
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.read_to_end(&mut bytes))
                .map_err(|error| NoReply::TimedOut(failed(error)))?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        let (stdout, stderr) = (text(stdout)?, text(stderr)?);
        entry.end(status, &[&stdout, &stderr]);
        Ok(Reply {
            command: shown,
            succeeded: status.success(),
            stdout,
            stderr,
        })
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
