//! Logs each outside command with its reply and its time: to the `log` crate, and to the stored job that it concerns.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Write as _;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Instant;

use jobtile_formats::secrets::Secrets;
use jobtile_schedulers::command::{CommandLine, Exchange, NoReply, Reply};

/// The log of commands in a stored job's directory.
pub const FILE: &str = "commands.log";

/// A list of 10,000 nodes helps nobody, so only the start of a long reply is kept.
const MAX_LINES: usize = 100;
const MAX_LINE_BYTES: usize = 2000;
/// Discovery and the questions to the scheduler come before the job has a directory, so this many entries wait for one.
const MAX_WAITING: usize = 100;

#[derive(Default)]
struct Destination {
    file: Option<PathBuf>,
    waiting: VecDeque<String>,
}

thread_local! {
    static DESTINATION: RefCell<Destination> = RefCell::default();
    static COLLECTED: RefCell<Option<Vec<Exchange>>> = const { RefCell::new(None) };
}

/// Keeps every command of a scheduler with its whole reply from now on, for [`take_collected`].
pub fn collect() {
    COLLECTED.set(Some(Vec::new()));
}

/// Returns the commands since [`collect`] was called. No secret in them is masked.
pub fn take_collected() -> Vec<Exchange> {
    COLLECTED.take().unwrap_or_default()
}

/// Keeps a command and its reply, if they are being collected.
pub(super) fn add_to_collected(line: &CommandLine, result: &Result<Reply, NoReply>) {
    COLLECTED.with_borrow_mut(|collected| {
        if let Some(exchanges) = collected {
            exchanges.push(Exchange::of(line, result));
        }
    });
}

/// Prints the commands of this process on standard error from now on.
pub fn show() {
    let mut builder = env_logger::Builder::new();
    builder
        .filter_module("jobtile", log::LevelFilter::Debug)
        .format(|out, record| writeln!(out, "{}", record.args()));
    // A program that uses the library may have a logger of its own already.
    let _ = builder.try_init();
}

/// Whether commands are being printed, as under `--verbose`.
pub fn is_shown() -> bool {
    log::log_enabled!(log::Level::Debug)
}

/// Shows what a stored job has kept in `directory`.
pub fn show_stored(directory: &Path) {
    if is_shown()
        && let Ok(text) = std::fs::read_to_string(directory.join(FILE))
    {
        log::debug!("{}", text.trim_end());
    }
}

/// Appends to a job's log. Errors are ignored, since a job goes on if its log cannot be written.
fn append(path: &Path, text: &str) {
    if let Ok(mut file) = std::fs::File::options()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
    {
        let _ = file.write_all(text.as_bytes());
    }
}

/// Logs one entry, with the time in front and with secrets masked.
fn write(text: &str) {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let text = Secrets::among(variables).masked(text);
    let mut entry = format!("[{:.3}] {text}", jiff::Timestamp::now());
    log::debug!("{entry}");
    entry.push('\n');
    DESTINATION.with_borrow_mut(|destination| {
        if let Some(path) = &destination.file {
            append(path, &entry);
            return;
        }
        destination.waiting.push_back(entry);
        if destination.waiting.len() > MAX_WAITING {
            destination.waiting.pop_front();
        }
    });
}

/// While this guard lives, entries go to a job's log. It holds the log that was in use before.
pub struct Kept(Option<PathBuf>);

/// Sends entries to the log in a job's directory, beginning with those that led up to this call.
pub fn keep_in(directory: &Path) -> Kept {
    DESTINATION.with_borrow_mut(|destination| {
        let path = directory.join(FILE);
        if !destination.waiting.is_empty() {
            append(&path, &destination.waiting.drain(..).collect::<String>());
        }
        Kept(destination.file.replace(path))
    })
}

impl Drop for Kept {
    fn drop(&mut self) {
        DESTINATION.with_borrow_mut(|destination| destination.file = self.0.take());
    }
}

/// Adds the first lines of a command's input or output, each indented behind `mark`.
fn add_lines(text: &mut String, mark: char, lines: &str) {
    for line in lines.lines().take(MAX_LINES) {
        let _ = write!(
            text,
            "\n  {mark} {}",
            &line[..line.floor_char_boundary(MAX_LINE_BYTES)]
        );
    }
    let more = lines.lines().skip(MAX_LINES).count();
    if more > 0 {
        let _ = write!(text, "\n  {mark} ... and {more} more lines");
    }
}

/// A command that has been started.
pub struct Entry {
    program: String,
    start: Instant,
}

/// Logs that a command is starting, with its variables and its input.
pub fn begin(line: &CommandLine) -> Entry {
    let mut text = format!("$ {}", line.with_variables());
    add_lines(&mut text, '<', &line.input);
    write(&text);
    Entry {
        program: line.words[0].clone(),
        start: Instant::now(),
    }
}

/// Logs that a command is starting, with only its program and its arguments.
pub fn begin_command(command: &Command) -> Entry {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    begin(&CommandLine::new(words.map(|word| word.to_string_lossy())))
}

impl Entry {
    /// Logs the command's exit. `streams` are what it printed, where that did not go to the job's own output.
    pub fn end(self, status: ExitStatus, streams: &[&str]) {
        self.end_with(&status.to_string(), streams);
    }

    /// Logs the command's end, with `outcome` in place of an exit status.
    pub fn end_with(self, outcome: &str, streams: &[&str]) {
        let mut text = format!(
            "{}: {outcome}, after {:.3} s",
            self.program,
            self.start.elapsed().as_secs_f64()
        );
        for stream in streams {
            add_lines(&mut text, '|', stream);
        }
        write(&text);
    }
}
