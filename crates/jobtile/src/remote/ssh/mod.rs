//! Makes calls through the user's own ssh, and puts this jobtile on the remote side if it is not
//! there.

mod answer;
mod command;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread;

use jobtile_core::diagnostic::{Cause, Diagnostic};
use jobtile_runtime::error::{Context, Error, Result, cause};
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::program::own_bytes;
use jobtile_runtime::os::transcript;
use serde::de::DeserializeOwned;

use self::answer::{LogWriters, NoAnswer};
use super::{GREETING, Rpc};

/// Where the remote side keeps its files, as its own jobtile would choose.
const REMOTE_HOME: &str = "${JOBTILE_HOME:-${XDG_STATE_HOME:-$HOME/.local/state}/jobtile}";

/// Begins the line that the remote shell prints if this jobtile is not installed there.
const MISSING: &str = "jobtile is missing on";

/// Writes the bytes that follow a call.
type Payload<'a> = &'a (dyn Fn(&mut dyn Write) -> io::Result<()> + Sync);

/// The way to a login node. Each call runs `ssh` anew.
pub struct SshConnection {
    /// The login node, as ssh knows it.
    pub host: String,
    /// The name of the remote store that belongs to the client's.
    pub store: String,
}

/// How a call ended. After a submission that failed, it matters whether the job may exist.
pub enum Outcome<T> {
    /// The call has succeeded.
    Done(T),
    /// The call has failed, and did not store a job.
    Failed(Error),
    /// The call has failed, but may have stored a job.
    Unsure(Error),
}

impl<T> Outcome<T> {
    /// The value or the error, for a caller to whom both kinds of failure are the same.
    pub fn result(self) -> Result<T> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Failed(error) | Self::Unsure(error) => Err(error),
        }
    }
}

/// What one run of `ssh` has produced.
struct Exchange<T> {
    /// What was read from its standard output.
    answer: T,
    /// A temporary file that holds its standard error.
    stderr: File,
}

impl SshConnection {
    /// A connection to the store of this name on `host`. Nothing is run yet.
    pub fn new(host: &str, store: String) -> Self {
        Self {
            host: host.into(),
            store,
        }
    }

    /// Makes a call, and passes on the remote side's messages.
    pub fn call<T: DeserializeOwned>(&self, rpc: &Rpc, tell: Tell<'_>) -> Outcome<T> {
        self.request(rpc, &|_| Ok(()), None, tell)
            .unwrap_or_else(Outcome::Failed)
    }

    /// Makes a call that is followed by the bytes that `payload` writes.
    pub fn send(&self, rpc: &Rpc, payload: Payload<'_>) -> Result<()> {
        self.request(rpc, payload, None, &|_| {})?.result()
    }

    /// Makes a call whose answer holds raw bytes, such as logs, and writes those. It is no error if
    /// the reader of `stdout` or `stderr` has closed its end.
    pub fn receive(
        &self,
        rpc: &Rpc,
        stdout: &mut dyn Write,
        stderr: &mut dyn Write,
    ) -> Result<bool> {
        let logs = LogWriters { stdout, stderr };
        self.request(rpc, &|_| Ok(()), Some(logs), &|_| {})?
            .result()
    }

    /// Makes a call. If jobtile is missing on the remote side, installs it and calls once more.
    fn request<T: DeserializeOwned>(
        &self,
        rpc: &Rpc,
        payload: Payload<'_>,
        mut logs: Option<LogWriters<'_>>,
        tell: Tell<'_>,
    ) -> Result<Outcome<T>> {
        let (program, hash) = own_bytes()?;
        let path = format!("{REMOTE_HOME}/bin/{hash}/jobtile");
        let script = format!(
            "p=\"{path}\"; test -x \"$p\" && test \"$(sha256sum <\"$p\" | cut -c -16)\" = {hash} \
             && exec \"$p\" __serve {}; echo; echo {MISSING} $(uname -sm)",
            self.store
        );
        let line = serde_json::to_string(rpc).context(|| "encode a call".into())? + "\n";

        let mut has_installed = false;
        loop {
            let Exchange { answer, stderr } = self.exchange(
                &script,
                |input| {
                    input.write_all(line.as_bytes())?;
                    payload(input)
                },
                |output| answer::read(output, &mut logs, tell),
            )?;
            match answer {
                Ok(outcome) => return Ok(outcome),
                Err(NoAnswer::NotInstalled { platform }) if !has_installed => {
                    self.install(&platform, &path, &program)?;
                    has_installed = true;
                }
                Err(NoAnswer::NotInstalled { .. } | NoAnswer::EndedBeforeGreeting) => {
                    let hint = format!("`ssh {}` must log in, and find bash there", self.host);
                    let failure = self.failure("cannot reach", stderr).hint(hint);
                    return Ok(Outcome::Failed(Error::system(failure)));
                }
                Err(NoAnswer::EndedAfterGreeting(error)) => {
                    let mut failure = self
                        .failure("the connection was lost to", stderr)
                        .caused_by(Cause::ConnectionLost);
                    if let Some(error) = error {
                        failure = failure.note(cause(&error));
                    }
                    return Ok(Outcome::Unsure(Error::system(failure)));
                }
            }
        }
    }

    /// Writes `program` to `path` on the remote side, whose `uname -sm` has printed `platform`.
    fn install(&self, platform: &str, path: &str, program: &[u8]) -> Result<()> {
        let uname = rustix::system::uname();
        let client_platform = format!("Linux {}", uname.machine().to_string_lossy());
        if platform != client_platform {
            let error = Diagnostic::error(format!(
                "{} is {platform}, and this jobtile is for {client_platform}",
                self.host
            ))
            .hint("log in, and use a jobtile that is built for it");
            return Err(Error::system(error));
        }
        let script = format!(
            "p=\"{path}\"; (umask 077; mkdir -p \"${{p%/*}}\") && head -c {size} >\"$p.$$\" \
             && test $(wc -c <\"$p.$$\") = {size} && chmod 755 \"$p.$$\" \
             && \"$p.$$\" --version >/dev/null && mv \"$p.$$\" \"$p\" \
             && echo && echo {GREETING}; rm -f \"$p.$$\"",
            size = program.len()
        );
        let Exchange {
            answer: is_installed,
            stderr,
        } = self.exchange(
            &script,
            |input| input.write_all(program),
            answer::has_greeting,
        )?;
        if is_installed {
            return Ok(());
        }
        let error = self.failure("cannot put jobtile on", stderr).hint(
            "if it lacks room, set JOBTILE_HOME there; \
             if it lacks a library, use the static build of jobtile",
        );
        Err(Error::system(error))
    }

    /// Runs a script on the remote side. `write` writes its input while `read` reads its output.
    fn exchange<T>(
        &self,
        script: &str,
        write: impl FnOnce(&mut ChildStdin) -> io::Result<()> + Send,
        read: impl FnOnce(&mut dyn BufRead) -> T,
    ) -> Result<Exchange<T>> {
        let stderr = tempfile::tempfile().context(|| "make a temporary file".into())?;
        let mut ssh = command::ssh(&self.host, script);
        let transcript_entry = transcript::begin_command(&ssh);
        let mut child = spawn_piped(&mut ssh, &stderr).context(|| "run `ssh`".into())?;
        let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
            return Err(io::ErrorKind::BrokenPipe).context(|| "run `ssh`".into());
        };
        let (answer, write_error) = thread::scope(|scope| {
            // The thread hands the input back, so that it stays open until the answer has been
            // read. Its end then tells the remote side that the client has gone.
            let writing = scope.spawn(move || write(&mut input).map(|()| input));
            let answer = read(&mut BufReader::new(output));
            let write_error = match writing.join() {
                Ok(Err(error)) => Some(error),
                _ => None,
            };
            (answer, write_error)
        });
        if let Ok(status) = child.wait() {
            transcript_entry.end(status, &[]);
        }
        if let Some(error) = write_error
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(error).context(|| format!("send to {}", self.host));
        }
        Ok(Exchange { answer, stderr })
    }

    /// An error of `phrase` and the host's name, with what ssh has written to `stderr` as a note.
    fn failure(&self, phrase: &str, mut stderr: File) -> Diagnostic {
        let mut bytes = Vec::new();
        if stderr.rewind().is_ok() {
            let _ = stderr.read_to_end(&mut bytes);
        }
        let text = String::from_utf8_lossy(&bytes);
        let error = Diagnostic::error(format!("{phrase} {}", self.host));
        if text.trim().is_empty() {
            error
        } else {
            error.note(format!("ssh said: {}", text.trim()))
        }
    }
}

fn spawn_piped(command: &mut Command, stderr: &File) -> io::Result<Child> {
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(stderr.try_clone()?)
        .spawn()
}
