//! Results go to stdout and all else to stderr.

use std::io::{self, Write};

use anstream::{AutoStream, ColorChoice};
use jobtile::Messages;

pub fn stdout_has_colour() -> bool {
    AutoStream::choice(&io::stdout()) != ColorChoice::Never
}

pub fn tell(messages: &Messages) {
    note(&messages.render(AutoStream::choice(&io::stderr()) != ColorChoice::Never));
}

/// There is nowhere left to report a failure to write to stderr.
pub fn note(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// A reader that has seen enough and closed the pipe is no error.
pub fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

pub fn print(text: &str) -> io::Result<()> {
    stream(|out| out.write_all(text.as_bytes()))
}
