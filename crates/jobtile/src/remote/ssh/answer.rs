//! Reads the remote side's answer: whatever the login shell prints, the greeting, and then one
//! frame on each line.

use std::io::{self, BufRead, Read, Write};

use jobtile_runtime::error::Error;
use jobtile_runtime::message::{Tell, emit};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{MISSING, Outcome};
use crate::remote::{Frame, GREETING};

/// Where the raw bytes of an answer are written.
pub struct LogWriters<'a> {
    /// Takes the bytes for the standard output.
    pub stdout: &'a mut dyn Write,
    /// Takes the bytes for the standard error.
    pub stderr: &'a mut dyn Write,
}

/// Why an exchange has brought no answer.
pub enum NoAnswer {
    /// This jobtile is not on the remote side.
    NotInstalled {
        /// What `uname -sm` prints there.
        platform: String,
    },
    /// jobtile did not start on the remote side, so the call has had no effect.
    EndedBeforeGreeting,
    /// The answer broke off or cannot be read, so the call may have had its effect.
    EndedAfterGreeting(Option<io::Error>),
}

/// Reads up to the greeting, and returns whether there was one.
pub fn has_greeting(output: &mut dyn BufRead) -> bool {
    output
        .split(b'\n')
        .map_while(io::Result::ok)
        .any(|line| line == GREETING.as_bytes())
}

/// Reads a whole answer. Its messages go to `tell`, and its raw bytes to `logs`.
pub fn read<T: DeserializeOwned>(
    output: &mut dyn BufRead,
    logs: &mut Option<LogWriters<'_>>,
    tell: Tell<'_>,
) -> Result<Outcome<T>, NoAnswer> {
    skip_to_greeting(output)?;
    loop {
        let line = next_line(output).ok_or(NoAnswer::EndedAfterGreeting(None))?;
        match serde_json::from_str(&line).map_err(garbled)? {
            Frame::Messages(messages) => emit(tell, messages),
            Frame::Output { is_stdout, bytes } => {
                let logs = logs.as_mut().ok_or(NoAnswer::EndedAfterGreeting(None))?;
                let copied = if is_stdout {
                    copy_bytes(output, bytes, logs.stdout)
                } else {
                    copy_bytes(output, bytes, logs.stderr)
                };
                match copied {
                    Ok(()) => {}
                    // The reader of the logs has seen enough, as `head` does.
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                        return done(Value::Bool(true));
                    }
                    Err(error) => return Err(NoAnswer::EndedAfterGreeting(Some(error))),
                }
            }
            Frame::Done(value) => return done(value),
            Frame::Failed {
                kind,
                messages,
                is_stored,
            } => {
                let error = Error::new(kind, messages);
                if is_stored {
                    return Ok(Outcome::Unsure(error));
                }
                return Ok(Outcome::Failed(error));
            }
        }
    }
}

fn skip_to_greeting(output: &mut dyn BufRead) -> Result<(), NoAnswer> {
    while let Some(line) = next_line(output) {
        if line == GREETING {
            return Ok(());
        }
        if let Some(platform) = line.strip_prefix(MISSING) {
            return Err(NoAnswer::NotInstalled {
                platform: platform.trim().into(),
            });
        }
    }
    Err(NoAnswer::EndedBeforeGreeting)
}

/// Returns `None` at the end of the output, and after an error.
fn next_line(output: &mut dyn BufRead) -> Option<String> {
    let mut line = Vec::new();
    if output.read_until(b'\n', &mut line).ok()? == 0 {
        return None;
    }
    Some(String::from_utf8_lossy(&line).trim_end().to_owned())
}

fn copy_bytes(from: &mut dyn BufRead, count: u64, to: &mut dyn Write) -> io::Result<()> {
    io::copy(&mut from.take(count), to)?;
    to.flush()
}

fn done<T: DeserializeOwned>(value: Value) -> Result<Outcome<T>, NoAnswer> {
    serde_json::from_value(value)
        .map(Outcome::Done)
        .map_err(garbled)
}

fn garbled(error: serde_json::Error) -> NoAnswer {
    NoAnswer::EndedAfterGreeting(Some(error.into()))
}
