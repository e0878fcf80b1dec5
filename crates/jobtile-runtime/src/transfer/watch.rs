//! Watches one transfer: shows its progress, stops it on a signal, and tries it again.

use std::cell::Cell;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::location::masked;
use jobtile_core::units::Bytes;

use super::{Attempt, Fault, listing};
use crate::error::cause;
use crate::message::{Tell, emit};
use crate::os::runner::{self, Failure, Logging, Monitor, Options, Output, Stopping};
use crate::os::signals::{Signals, asks_to_end};

const FIRST_REPORT: Duration = Duration::from_secs(1);
const RETRY_PAUSE_SECONDS: [u64; 3] = [1, 2, 4];
const POLL: Duration = Duration::from_millis(100);

/// The progress and the signals of one transfer. Every step of the transfer that takes time goes through it.
pub struct Watch<'a> {
    /// The transfer's name in messages, as in "staging in mesh.dat".
    label: String,
    /// The size of the transfer in bytes, once that is known.
    pub total: Cell<Option<u64>>,
    signals: Option<&'a Signals>,
    /// Whether only a person at a terminal can stop it. A stage-out is like that, since it often follows a scheduler's
    /// request to end.
    pub outlasts_signals: bool,
    /// The file that lists where a stored job has begun copies.
    pub journal: Option<PathBuf>,
    tell: Tell<'a>,
    start: Instant,
    /// The time after `start` at which progress is shown next.
    next_report: Cell<Duration>,
}

impl<'a> Watch<'a> {
    /// Starts the clock of a transfer. Without `signals`, no signal stops it in an orderly way.
    pub fn new(label: String, signals: Option<&'a Signals>, tell: Tell<'a>) -> Self {
        Self {
            label,
            total: Cell::new(None),
            signals,
            outlasts_signals: false,
            journal: None,
            tell,
            start: Instant::now(),
            next_report: Cell::new(FIRST_REPORT),
        }
    }

    /// Warns of a symbolic link that has no content to copy.
    pub fn warn_of_empty_link(&self, link: &Path) {
        let message = format!(
            "{}: {} is a link that leads to nothing that can be copied",
            self.label,
            link.display()
        );
        emit(self.tell, [Diagnostic::warning(message)]);
    }

    /// Sleeps for at most `time`, and fails if a signal stops the transfer.
    fn pause(&self, time: Duration) -> Attempt {
        let Some(signals) = self.signals else {
            std::thread::sleep(time);
            return Ok(());
        };
        if let Some(received) = signals.next(time)
            && asks_to_end(received.signal)
            && (received.is_from_terminal || !self.outlasts_signals)
        {
            return Err(Fault::Interrupted(received.signal));
        }
        Ok(())
    }

    /// Waits a short time, for a loop that polls something.
    pub fn wait_a_moment(&self) -> Attempt {
        self.tick(|| None)?;
        self.pause(POLL)
    }

    /// Shows the progress if that is due, and fails if a signal has stopped the transfer.
    ///
    /// `done` gives the bytes so far, and is called only when they are shown.
    pub fn tick(&self, done: impl FnOnce() -> Option<u64>) -> Attempt {
        let elapsed = self.start.elapsed();
        if elapsed >= self.next_report.get() {
            let max_interval = if std::io::stderr().is_terminal() {
                Duration::from_secs(1)
            } else {
                Duration::from_secs(60)
            };
            self.next_report.set(elapsed + elapsed.min(max_interval));
            self.report(done(), elapsed);
        }
        self.pause(Duration::ZERO)
    }

    fn report(&self, done: Option<u64>, elapsed: Duration) {
        let total = self.total.get();
        let amount = match (done, total) {
            // A command reads more than this of its own accord, so the count would mean nothing.
            (_, Some(..1_000_000)) => String::new(),
            (Some(done), Some(total)) => {
                let done = Bytes(done.min(total)).rounded();
                format!("{done} of {}, ", Bytes(total).rounded())
            }
            (Some(done), None) => format!("{}, ", Bytes(done).rounded()),
            (None, _) => String::new(),
        };
        let message = format!("{}: {amount}{} s so far", self.label, elapsed.as_secs());
        emit(self.tell, [Diagnostic::progress(message, done.zip(total))]);
    }

    /// Calls `attempt` again after a transient fault, up to three times and with growing pauses.
    pub fn with_retries<T>(&self, mut attempt: impl FnMut() -> Attempt<T>) -> Attempt<T> {
        for seconds in RETRY_PAUSE_SECONDS {
            let reason = match attempt() {
                Err(Fault::Transient(reason)) => reason,
                other => return other,
            };
            let message = format!("{}: {reason}; trying again in {seconds} s", self.label);
            emit(self.tell, [Diagnostic::warning(message)]);
            let retry_at = Instant::now() + Duration::from_secs(seconds);
            while Instant::now() < retry_at {
                self.pause(POLL)?;
            }
        }
        attempt()
    }

    /// Runs a command of the transfer. Its progress is the size of `download`, or else what the command has read.
    pub(super) fn run(
        &self,
        command: &mut Command,
        input: &str,
        download: Option<&Path>,
    ) -> Attempt<Output> {
        let options = Options {
            input,
            logging: Logging::ArgumentsOnly,
            stopping: Stopping::Terminate,
        };
        let monitor = CommandProgress {
            watch: self,
            download,
        };
        match runner::run(command, options, &monitor) {
            Ok(output) => Ok(output),
            Err(Failure::NoStreams(error) | Failure::Lost(error)) => Err(error.into()),
            Err(Failure::NotStarted(error)) => {
                let program = command.get_program().display();
                Err(Fault::Permanent(format!(
                    "cannot run `{program}`: {}",
                    cause(&error)
                )))
            }
            Err(Failure::Stopped(fault)) => Err(fault),
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        // A progress message with no text ends those that were shown.
        let has_reported = self.next_report.get() > FIRST_REPORT;
        if has_reported {
            emit(self.tell, [Diagnostic::progress("", None)]);
        }
    }
}

/// Shows the progress of a transfer's command, and gives up on it when a signal stops the transfer.
struct CommandProgress<'a> {
    watch: &'a Watch<'a>,
    download: Option<&'a Path>,
}

impl Monitor for CommandProgress<'_> {
    type Stop = Fault;

    fn pause(&self, process_id: u32, _elapsed: Duration) -> Attempt {
        self.watch.tick(|| match self.download {
            Some(path) => Some(listing::size(path)),
            None => bytes_read_by(process_id),
        })?;
        self.watch.pause(POLL)
    }

    /// A signal to the whole process group may have ended the command, which is then no fault to try again after.
    fn after_exit(&self) -> Attempt {
        self.watch.pause(Duration::ZERO)
    }
}

fn bytes_read_by(process_id: u32) -> Option<u64> {
    let counters = std::fs::read_to_string(format!("/proc/{process_id}/io")).ok()?;
    // The first line is `rchar: BYTES`.
    let (_, bytes) = counters.lines().next()?.split_once(' ')?;
    bytes.parse().ok()
}

/// Says why a command failed, with its last two lines of errors if it printed any. Passwords in URLs are masked.
pub(super) fn failure_reason(output: &Output) -> String {
    let lines: Vec<&str> = output
        .stderr
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    if lines.is_empty() {
        return match output.status.code() {
            Some(code) => format!("it exited with code {code}"),
            None => "it was killed".into(),
        };
    }
    // curl says the cause first, and then where to read about it.
    if let Some(line) = lines.iter().find(|line| line.starts_with("curl: (")) {
        return masked(line);
    }
    let last_lines = &lines[lines.len().saturating_sub(2)..];
    masked(&last_lines.join("; "))
}
