//! Keeps an eye on one transfer: shows its progress, stops it on a signal, and tries it again.

use std::cell::Cell;
use std::io::{IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Bytes;

use super::{Attempt, Fault, listing};
use crate::error::cause;
use crate::message::{Tell, emit};
use crate::os::signals::{self, Signals, asks_to_end};
use crate::os::world::scratch_file;

const FIRST_REPORT: Duration = Duration::from_secs(1);
const PAUSES: [u64; 3] = [1, 2, 4];
const POLL: Duration = Duration::from_millis(100);

pub struct Watch<'a> {
    /// As in "staging in mesh.dat".
    what: String,
    pub total: Cell<Option<u64>>,
    signals: Option<&'a Signals>,
    /// A scheduler's request to end is what a stage-out follows, so only a person at a terminal stops one.
    pub outlasts_signals: bool,
    /// The file that lists where a stored job has begun copies.
    pub journal: Option<PathBuf>,
    tell: Tell<'a>,
    start: Instant,
    next_report: Cell<Duration>,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn last_words(&self) -> String {
        let lines: Vec<&str> = self
            .stderr
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect();
        // curl says the cause first, and then where to read about it.
        let lines = lines
            .iter()
            .find(|line| line.starts_with("curl: ("))
            .map_or(&lines[..], std::slice::from_ref);
        let silent = self.code.map_or("it was killed".into(), |code| {
            format!("it exited with code {code}")
        });
        if lines.is_empty() {
            silent
        } else {
            jobtile_core::location::masked(&lines[lines.len().saturating_sub(2)..].join("; "))
        }
    }
}

fn bytes_read_by(process: u32) -> Option<u64> {
    std::fs::read_to_string(format!("/proc/{process}/io"))
        .ok()?
        .lines()
        .next()?
        .split_once(' ')?
        .1
        .parse()
        .ok()
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        emit(
            self.tell,
            (self.next_report.get() > FIRST_REPORT).then(|| Diagnostic::progress("", None)),
        );
    }
}

impl<'a> Watch<'a> {
    pub fn new(what: String, signals: Option<&'a Signals>, tell: Tell<'a>) -> Self {
        let next_report = Cell::new(FIRST_REPORT);
        Self {
            what,
            total: Cell::new(None),
            signals,
            outlasts_signals: false,
            journal: None,
            tell,
            start: Instant::now(),
            next_report,
        }
    }

    pub fn warn_of_empty_link(&self, link: &Path) {
        let cause = format!(
            "{}: {} is a link that leads to nothing that can be copied",
            self.what,
            link.display()
        );
        emit(self.tell, [Diagnostic::warning(cause)]);
    }

    fn pause(&self, time: Duration) -> Attempt {
        let Some(signals) = self.signals else {
            std::thread::sleep(time);
            return Ok(());
        };
        let stops = |next: &signals::Received| {
            asks_to_end(next.signal) && (next.is_from_terminal || !self.outlasts_signals)
        };
        signals
            .next(time)
            .filter(stops)
            .map_or(Ok(()), |next| Err(Fault::Interrupted(next.signal)))
    }

    pub fn wait_a_moment(&self) -> Attempt {
        self.tick(|| None).and_then(|()| self.pause(POLL))
    }

    /// `done` gives the bytes so far, and is asked only when they are shown.
    pub fn tick(&self, done: impl FnOnce() -> Option<u64>) -> Attempt {
        let elapsed = self.start.elapsed();
        if elapsed >= self.next_report.get() {
            let longest = Duration::from_secs(if std::io::stderr().is_terminal() {
                1
            } else {
                60
            });
            self.next_report.set(elapsed + elapsed.min(longest));
            let (done, total) = (done(), self.total.get());
            let amount = match (done, total) {
                // A command reads more than that of its own accord.
                (_, Some(..1_000_000)) => String::new(),
                (Some(done), Some(total)) => {
                    format!(
                        "{} of {}, ",
                        Bytes(done.min(total)).rounded(),
                        Bytes(total).rounded()
                    )
                }
                (Some(done), None) => format!("{}, ", Bytes(done).rounded()),
                (None, _) => String::new(),
            };
            emit(
                self.tell,
                [Diagnostic::progress(
                    format!("{}: {amount}{} s so far", self.what, elapsed.as_secs()),
                    done.zip(total),
                )],
            );
        }
        self.pause(Duration::ZERO)
    }

    pub fn with_retries<T>(&self, mut attempt: impl FnMut() -> Attempt<T>) -> Attempt<T> {
        for seconds in PAUSES {
            match attempt() {
                Err(Fault::Transient(why)) => {
                    emit(
                        self.tell,
                        [Diagnostic::warning(format!(
                            "{}: {why}; trying again in {seconds} s",
                            self.what
                        ))],
                    );
                    let again = Instant::now() + Duration::from_secs(seconds);
                    while Instant::now() < again {
                        self.pause(POLL)?;
                    }
                }
                other => return other,
            }
        }
        attempt()
    }

    /// Progress is the size of what is `made`, or else what the command has read.
    pub fn run(&self, command: &mut Command, input: &str, made: Option<&Path>) -> Attempt<Ran> {
        let [mut stdin, stdout, stderr] = [scratch_file()?, scratch_file()?, scratch_file()?];
        stdin
            .write_all(input.as_bytes())
            .and_then(|()| stdin.rewind())?;
        command
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        // Its input and its output are left out, since they may hold the transfer's credentials.
        let entry = crate::os::transcript::begin_command(command);
        let started = signals::tie(command, signals::SIGTERM).spawn();
        let mut child = started.map_err(|error| {
            Fault::Permanent(format!(
                "cannot run `{}`: {}",
                command.get_program().display(),
                cause(&error)
            ))
        })?;
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            let done = || {
                made.map_or_else(
                    || bytes_read_by(child.id()),
                    |made| Some(listing::size(made)),
                )
            };
            if let Err(fault) = self.tick(done).and_then(|()| self.pause(POLL)) {
                signals::send(child.id() as i32, signals::SIGTERM);
                return child.wait().map_err(Fault::from).and(Err(fault));
            }
        };
        self.pause(Duration::ZERO)?;
        let text = |mut file: std::fs::File| {
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.read_to_end(&mut bytes))
                .map(|_| String::from_utf8_lossy(&bytes).into_owned())
        };
        let (stdout, stderr) = (text(stdout)?, text(stderr)?);
        entry.end(status, &[]);
        Ok(Ran {
            code: status.code(),
            stdout,
            stderr,
        })
    }
}
