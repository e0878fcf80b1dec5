//! Results go to stdout and all else to stderr.

use std::io::{self, IsTerminal, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use anstream::{AutoStream, ColorChoice};
use jobtile::{Message, Messages, Severity};

const BAR_WIDTH: usize = 20;
const ERASE_LINE: &str = "\r\x1b[K";

/// A line of progress is on the terminal, and the cursor at its end.
static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);
static MAY_PAGE: AtomicBool = AtomicBool::new(true);

pub fn configure(colour: clap::ColorChoice, may_page: bool) {
    let colour = match colour {
        clap::ColorChoice::Auto => ColorChoice::Auto,
        clap::ColorChoice::Always => ColorChoice::Always,
        clap::ColorChoice::Never => ColorChoice::Never,
    };
    colour.write_global();
    MAY_PAGE.store(may_page, Ordering::Relaxed);
}

pub fn stdout_has_colour() -> bool {
    AutoStream::choice(&io::stdout()) != ColorChoice::Never
}

/// The rows and columns of a terminal on which the cursor can be moved.
fn screen(stream: impl IsTerminal + std::os::fd::AsFd) -> Option<(usize, usize)> {
    let is_able =
        stream.is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb");
    let size = rustix::termios::tcgetwinsize(stream)
        .ok()
        .filter(|size| is_able && size.ws_col > 0)?;
    Some((size.ws_row.into(), size.ws_col.into()))
}

fn show_progress(progress: &Message, columns: usize) {
    let filled = progress
        .percent
        .map(|percent| usize::from(percent) * BAR_WIDTH / 100);
    let bar = filled.map_or(String::new(), |filled| {
        format!("[{:BAR_WIDTH$}] ", "#".repeat(filled))
    });
    note(
        &(bar + &progress.text)
            .replace(char::is_control, " ")
            .chars()
            .take(columns - 1)
            .collect::<String>(),
    );
    SHOWS_PROGRESS.store(true, Ordering::Relaxed);
}

pub fn tell(messages: &Messages) {
    let progress = messages
        .iter()
        .next()
        .filter(|first| first.severity == Severity::Progress);
    match progress.and_then(|progress| Some((progress, screen(io::stderr())?))) {
        Some((progress, (_, columns))) => show_progress(&progress, columns),
        None => note(&messages.render(AutoStream::choice(&io::stderr()) != ColorChoice::Never)),
    }
}

/// There is nowhere left to report a failure to write to stderr.
pub fn note(text: &str) {
    let erase = if SHOWS_PROGRESS.swap(false, Ordering::Relaxed) {
        ERASE_LINE
    } else {
        ""
    };
    let _ = io::stderr().write_all(format!("{erase}{text}").as_bytes());
}

/// A reader that has seen enough and closed the pipe is no error.
fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Ok(())
        } else {
            Err(error)
        }
    })
}

pub fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    note("");
    let mut out = io::BufWriter::new(io::stdout().lock());
    unless_closed(write(&mut out).and_then(|()| out.flush()))
}

pub fn print(text: &str) -> io::Result<()> {
    stream(|out| out.write_all(text.as_bytes()))
}

/// Through the user's pager, if it is longer than their terminal.
pub fn page(text: &str) -> io::Result<()> {
    let is_long = MAY_PAGE.load(Ordering::Relaxed)
        && screen(io::stdout()).is_some_and(|(rows, _)| text.lines().count() >= rows);
    let pager = ["JOBTILE_PAGER", "PAGER"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok())
        .unwrap_or("less".into());
    if !is_long || pager.trim().is_empty() {
        return print(text);
    }
    let mut command = Command::new("sh");
    command
        .args(["-c", &pager])
        .stdin(Stdio::piped())
        .env("LESS", std::env::var_os("LESS").unwrap_or("FRX".into()));
    let mut child = command.spawn()?;
    let written = child
        .stdin
        .take()
        .map_or(Ok(()), |mut input| input.write_all(text.as_bytes()));
    // The shell's code for a command that is not there.
    if child.wait()?.code() == Some(127) {
        print(text)
    } else {
        unless_closed(written)
    }
}
