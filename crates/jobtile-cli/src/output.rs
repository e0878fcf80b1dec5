//! Writes results to stdout, and messages and progress to stderr.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use anstream::{AutoStream, ColorChoice};
use jobtile::{Message, Messages, Severity};

const BAR_WIDTH: usize = 20;
const ERASE_LINE: &str = "\r\x1b[K";
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
/// The shell's exit code for a command that is not there.
const NOT_FOUND: i32 = 127;

/// Whether a line of progress is on the terminal, with the cursor at its end.
static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);
static MAY_PAGE: AtomicBool = AtomicBool::new(true);

/// Applies `--color` and `--no-pager`.
pub fn configure(colour: clap::ColorChoice, may_page: bool) {
    let colour = match colour {
        clap::ColorChoice::Auto => ColorChoice::Auto,
        clap::ColorChoice::Always => ColorChoice::Always,
        clap::ColorChoice::Never => ColorChoice::Never,
    };
    colour.write_global();
    MAY_PAGE.store(may_page, Ordering::Relaxed);
}

/// Whether results may have terminal colours.
pub fn stdout_has_colour() -> bool {
    AutoStream::choice(&io::stdout()) != ColorChoice::Never
}

/// The size of a terminal, in characters.
struct Screen {
    rows: usize,
    columns: usize,
}

impl Screen {
    /// The terminal behind a stream, if it is one on which the cursor can be moved.
    fn of(stream: impl IsTerminal + AsFd) -> Option<Self> {
        if !stream.is_terminal() || std::env::var_os("TERM").is_none_or(|name| name == "dumb") {
            return None;
        }
        let size = rustix::termios::tcgetwinsize(stream).ok()?;
        if size.ws_col == 0 {
            return None;
        }
        Some(Self {
            rows: size.ws_row.into(),
            columns: size.ws_col.into(),
        })
    }
}

fn show_progress(progress: &Message, columns: usize) {
    let mut line = String::new();
    if let Some(percent) = progress.percent {
        let filled = "#".repeat(usize::from(percent) * BAR_WIDTH / 100);
        line += &format!("[{filled:BAR_WIDTH$}] ");
    }
    line += &progress.text.replace(char::is_control, " ");
    // A line that wraps could not be erased.
    let visible: String = line.chars().take(columns - 1).collect();
    note(&visible);
    SHOWS_PROGRESS.store(true, Ordering::Relaxed);
}

/// Shows the library's messages. On a terminal, progress takes one line that is written over.
pub fn tell(messages: &Messages) {
    if let Some(first) = messages.iter().next()
        && first.severity == Severity::Progress
        && let Some(screen) = Screen::of(io::stderr())
    {
        show_progress(&first, screen.columns);
        return;
    }
    let has_colour = AutoStream::choice(&io::stderr()) != ColorChoice::Never;
    note(&messages.render(has_colour));
}

/// Writes to stderr, in place of any line of progress.
pub fn note(text: &str) {
    let erase = if SHOWS_PROGRESS.swap(false, Ordering::Relaxed) {
        ERASE_LINE
    } else {
        ""
    };
    // There is nowhere left to report a failure to write to stderr.
    let _ = io::stderr().write_all(format!("{erase}{text}").as_bytes());
}

/// A reader that has seen enough and closed the pipe is no error.
fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Lets `write` write a result to stdout, through a buffer.
pub fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    // This erases any line of progress.
    note("");
    let mut out = io::BufWriter::new(io::stdout().lock());
    unless_closed(write(&mut out).and_then(|()| out.flush()))
}

/// Writes a result to stdout.
pub fn print(text: &str) -> io::Result<()> {
    stream(|out| out.write_all(text.as_bytes()))
}

/// Writes a result in place of the last on a terminal, cut to its height unless it `is_final`, and elsewhere after it.
/// Returns whether anybody still reads.
pub fn redraw(text: &str, is_final: bool) -> io::Result<bool> {
    let frame = match Screen::of(io::stdout()) {
        Some(_) if is_final => format!("{CLEAR_SCREEN}{text}"),
        Some(screen) => {
            let mut rows = 0;
            let fitting = text.split_inclusive('\n').take_while(|line| {
                rows += line.chars().count().div_ceil(screen.columns);
                rows < screen.rows
            });
            format!("{CLEAR_SCREEN}{}", fitting.collect::<String>())
        }
        None => format!("{text}\n"),
    };
    match io::stdout().write_all(frame.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// Writes a result through the user's pager if it is longer than their terminal, and else to stdout.
pub fn page(text: &str) -> io::Result<()> {
    let is_long = MAY_PAGE.load(Ordering::Relaxed)
        && Screen::of(io::stdout()).is_some_and(|screen| text.lines().count() >= screen.rows);
    let pager = std::env::var("JOBTILE_PAGER")
        .or_else(|_| std::env::var("PAGER"))
        .unwrap_or("less".into());
    if !is_long || pager.trim().is_empty() {
        return print(text);
    }
    let mut child = Command::new("sh")
        .args(["-c", &pager])
        .stdin(Stdio::piped())
        .env("LESS", std::env::var_os("LESS").unwrap_or("FRX".into()))
        .spawn()?;
    let written = match child.stdin.take() {
        Some(mut input) => input.write_all(text.as_bytes()),
        None => Ok(()),
    };
    if child.wait()?.code() == Some(NOT_FOUND) {
        return print(text);
    }
    unless_closed(written)
}
