//! Calls through the user's own ssh, and puts this jobtile on the far side if it is not there.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Error, Result, cause};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::program::own_bytes;
use jobtile_runtime::os::world::{System, patience};
use jobtile_schedulers::command::World;
use serde::de::DeserializeOwned;

use super::{Frame, GREETING, Rpc};

/// Where the far side keeps things, as its own jobtile would choose.
const REMOTE_HOME: &str = "${JOBTILE_HOME:-${XDG_STATE_HOME:-$HOME/.local/state}/jobtile}";
const MISSING: &str = "jobtile is missing on";
/// The login shell may be csh, so the script is one line with no `!` or `'`, and bash reads the user's profile for it.
fn in_bash(script: &str) -> String {
    format!("bash -lc '{script}'")
}

pub struct SshConnection {
    pub host: String,
    /// Names the far store that belongs to ours.
    pub store: String,
}

pub enum Outcome<T> {
    Done(T),
    /// The call did not store a job.
    Failed(Error),
    /// It may have.
    Unsure(Error),
}

impl<T> Outcome<T> {
    pub fn result(self) -> Result<T> {
        match self {
            Self::Done(value) => Ok(value),
            Self::Failed(error) | Self::Unsure(error) => Err(error),
        }
    }
}

/// What goes with a call, and where the logs in its answer go.
pub struct Streams<'a> {
    pub payload: &'a (dyn Fn(&mut dyn Write) -> io::Result<()> + Sync),
    pub logs: Option<[&'a mut dyn Write; 2]>,
}

/// A folder that only this user can enter, with a path short enough for a socket.
fn socket_folder() -> Option<PathBuf> {
    let user = rustix::process::getuid().as_raw();
    let base = System
        .variable("XDG_RUNTIME_DIR")
        .filter(|base| base.len() < 30 && !base.contains(['%', ' ']));
    let folder = PathBuf::from(format!(
        "{}/jobtile-{user}",
        base.as_deref().unwrap_or("/tmp")
    ));
    let _ = std::fs::DirBuilder::new().mode(0o700).create(&folder);
    folder
        .symlink_metadata()
        .is_ok_and(|about| about.is_dir() && about.uid() == user && about.mode() & 0o077 == 0)
        .then_some(folder)
}

/// How an exchange went, short of an answer.
enum Silence {
    Missing { machine: String },
    BeforeGreeting,
    AfterGreeting(Option<io::Error>),
}

impl SshConnection {
    pub fn new(host: &str, store: String) -> Self {
        Self {
            host: host.into(),
            store,
        }
    }

    /// Options on the command line beat the user's configuration, so only those that it leaves out are given.
    fn ssh(&self, script: &str) -> Command {
        let configured = System
            .ask(&["ssh", "-G", "--", &self.host])
            .map(|reply| reply.stdout)
            .unwrap_or_default();
        let has = |start: &str| configured.lines().any(|line| line.starts_with(start));
        let mut options = vec!["RemoteCommand=none".to_owned()];
        if let Some(folder) = socket_folder().filter(|_| !has("controlpath ")) {
            options.extend([
                "ControlMaster=auto".into(),
                "ControlPersist=300".into(),
                format!("ControlPath={}/%C", folder.display()),
            ]);
        }
        options.extend(
            has("connecttimeout none")
                .then(|| format!("ConnectTimeout={}", patience().as_secs().max(1))),
        );
        options.extend(has("serveraliveinterval 0").then(|| "ServerAliveInterval=15".into()));
        let mut command = Command::new("ssh");
        command
            .arg("-T")
            .args(options.iter().flat_map(|option| ["-o", option]))
            .args(["--", &self.host, &in_bash(script)]);
        command
    }

    fn failure(&self, what: &str, mut stderr: File) -> Diagnostic {
        let mut said = Vec::new();
        let _ = stderr.rewind().and_then(|()| stderr.read_to_end(&mut said));
        let said = String::from_utf8_lossy(&said);
        let error = Diagnostic::error(format!("{what} {}", self.host));
        if said.trim().is_empty() {
            error
        } else {
            error.note(format!("ssh said: {}", said.trim()))
        }
    }

    /// Runs a script there, with `feed` writing its input while `read` reads its output.
    fn exchange<T>(
        &self,
        script: &str,
        feed: impl FnOnce(&mut ChildStdin) -> io::Result<()> + Send,
        read: impl FnOnce(&mut dyn BufRead) -> T,
    ) -> Result<(T, File)> {
        let stderr = tempfile::tempfile().context(|| "make a temporary file".into())?;
        let mut ssh = self.ssh(script);
        let entry = jobtile_runtime::os::transcript::begin_command(&ssh);
        let child = stderr.try_clone().and_then(|stderr| {
            ssh.stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(stderr)
                .spawn()
        });
        let mut child = child.context(|| "run `ssh`".into())?;
        let (mut input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)
            .context(|| "run `ssh`".into())?;
        let (answer, fed) = std::thread::scope(|scope| {
            // The input stays open after a whole call, so that its end tells the far side that we have gone.
            let feeding = scope.spawn(move || feed(&mut input).map(|()| input));
            let answer = read(&mut BufReader::new(output));
            (answer, feeding.join().map(|fed| fed.map(drop)))
        });
        if let Ok(status) = child.wait() {
            entry.end(status, &[]);
        }
        match fed {
            Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(error).context(|| format!("send to {}", self.host))
            }
            _ => Ok((answer, stderr)),
        }
    }

    fn install(&self, machine: &str, path: &str, bytes: &[u8]) -> Result<()> {
        let own = format!(
            "Linux {}",
            rustix::system::uname().machine().to_string_lossy()
        );
        if machine != own {
            let error = Diagnostic::error(format!(
                "{} is {machine}, and this jobtile is for {own}",
                self.host
            ));
            return Err(Error::system(
                error.hint("log in, and use a jobtile that is built for it"),
            ));
        }
        let script = format!(
            "p=\"{path}\"; (umask 077; mkdir -p \"${{p%/*}}\") && head -c {size} >\"$p.$$\" && test $(wc -c <\"$p.$$\") = {size} && chmod 755 \"$p.$$\" \
             && \"$p.$$\" --version >/dev/null && mv \"$p.$$\" \"$p\" && echo && echo {GREETING}; rm -f \"$p.$$\"",
            size = bytes.len()
        );
        let read = |output: &mut dyn BufRead| {
            output
                .split(b'\n')
                .map_while(io::Result::ok)
                .any(|line| line == GREETING.as_bytes())
        };
        let (is_there, stderr) = self.exchange(&script, |input| input.write_all(bytes), read)?;
        let hint = "if it lacks room, set JOBTILE_HOME there; if it lacks a library, use the static build of jobtile";
        is_there
            .then_some(())
            .ok_or_else(|| Error::system(self.failure("cannot put jobtile on", stderr).hint(hint)))
    }

    pub fn call<T: DeserializeOwned>(&self, call: &Rpc, tell: Tell<'_>) -> Outcome<T> {
        self.stream(
            call,
            Streams {
                payload: &|_| Ok(()),
                logs: None,
            },
            tell,
        )
    }

    pub fn send(
        &self,
        call: &Rpc,
        payload: &(dyn Fn(&mut dyn Write) -> io::Result<()> + Sync),
    ) -> Result<()> {
        self.stream(
            call,
            Streams {
                payload,
                logs: None,
            },
            &|_| {},
        )
        .result()
    }

    /// A reader that has closed its end of the logs is no error.
    pub fn logs(&self, call: &Rpc, [stdout, stderr]: [&mut dyn Write; 2]) -> Result<bool> {
        self.stream(
            call,
            Streams {
                payload: &|_| Ok(()),
                logs: Some([stdout, stderr]),
            },
            &|_| {},
        )
        .result()
    }

    fn stream<T: DeserializeOwned>(
        &self,
        call: &Rpc,
        mut streams: Streams<'_>,
        tell: Tell<'_>,
    ) -> Outcome<T> {
        let mut attempt = |may_install: bool| -> Result<Option<Outcome<T>>> {
            let (bytes, hash) = own_bytes()?;
            let path = format!("{REMOTE_HOME}/bin/{hash}/jobtile");
            let script = format!(
                "p=\"{path}\"; test -x \"$p\" && test \"$(sha256sum <\"$p\" | cut -c -16)\" = {hash} \
                 && exec \"$p\" __serve {}; echo; echo {MISSING} $(uname -sm)",
                self.store
            );
            let (payload, line) = (
                streams.payload,
                serde_json::to_string(call).context(|| "encode a call".into())? + "\n",
            );
            let feed = |input: &mut ChildStdin| {
                input
                    .write_all(line.as_bytes())
                    .and_then(|()| payload(input))
            };
            let (answer, stderr) = self.exchange(&script, feed, |output| {
                read_answer(output, &mut streams.logs, tell)
            })?;
            Ok(Some(match answer {
                Ok(outcome) => outcome,
                Err(Silence::Missing { machine }) if may_install => {
                    return self.install(&machine, &path, &bytes).map(|()| None);
                }
                Err(Silence::Missing { .. } | Silence::BeforeGreeting) => {
                    let hint = format!("`ssh {}` must log in, and find bash there", self.host);
                    Outcome::Failed(Error::system(
                        self.failure("cannot reach", stderr).hint(hint),
                    ))
                }
                Err(Silence::AfterGreeting(error)) => {
                    let failure = self
                        .failure("the connection was lost to", stderr)
                        .caused_by(crate::Cause::ConnectionLost);
                    Outcome::Unsure(Error::system(
                        error
                            .iter()
                            .fold(failure, |failure, error| failure.note(cause(error))),
                    ))
                }
            }))
        };
        let outcome = attempt(true)
            .transpose()
            .or_else(|| attempt(false).transpose());
        outcome
            .unwrap_or_else(|| {
                Err(Error::system(Diagnostic::error(format!(
                    "cannot reach {}",
                    self.host
                ))))
            })
            .unwrap_or_else(Outcome::Failed)
    }
}

fn read_answer<T: DeserializeOwned>(
    output: &mut dyn BufRead,
    logs: &mut Option<[&mut dyn Write; 2]>,
    tell: Tell<'_>,
) -> std::result::Result<Outcome<T>, Silence> {
    let next_line = |output: &mut dyn BufRead| {
        let mut line = Vec::new();
        output
            .read_until(b'\n', &mut line)
            .ok()
            .filter(|count| *count > 0)
            .map(|_| String::from_utf8_lossy(&line).trim_end().to_owned())
    };
    loop {
        match next_line(output).ok_or(Silence::BeforeGreeting)? {
            line if line == GREETING => break,
            ref line if let Some(machine) = line.strip_prefix(MISSING) => {
                return Err(Silence::Missing {
                    machine: machine.trim().into(),
                });
            }
            _ => {}
        }
    }
    let garbled = |error: serde_json::Error| Silence::AfterGreeting(Some(error.into()));
    loop {
        match serde_json::from_str(&next_line(output).ok_or(Silence::AfterGreeting(None))?)
            .map_err(garbled)?
        {
            Frame::Said(messages) => emit(tell, messages),
            Frame::Output { is_stdout, bytes } => {
                let out = &mut logs.as_mut().ok_or(Silence::AfterGreeting(None))?
                    [usize::from(!is_stdout)];
                match io::copy(&mut output.take(bytes), out).and_then(|_| out.flush()) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                        return serde_json::from_value(true.into())
                            .map(Outcome::Done)
                            .map_err(garbled);
                    }
                    copied => copied.map_err(|error| Silence::AfterGreeting(Some(error)))?,
                }
            }
            Frame::Done(value) => {
                return serde_json::from_value(value)
                    .map(Outcome::Done)
                    .map_err(garbled);
            }
            Frame::Failed {
                kind,
                messages,
                is_stored: false,
            } => {
                return Ok(Outcome::Failed(Error::new(kind, messages)));
            }
            Frame::Failed { kind, messages, .. } => {
                return Ok(Outcome::Unsure(Error::new(kind, messages)));
            }
        }
    }
}
