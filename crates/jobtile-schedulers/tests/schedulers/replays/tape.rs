//! A world that replays a bundle of commands and replies, or records one on the testbed.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_schedulers::command::{CommandLine, Exchange, NoReply, Reply, World};
use serde::{Deserialize, Serialize};

const AGAIN: &str = "If that is meant, record it again, as tests/recorded/README.md says.";

/// The part of a bundle of `doctor --bundle` that is replayed.
#[derive(Serialize, Deserialize)]
struct Bundle {
    commands: Vec<Exchange>,
}

/// The commands that are sent must be those of the bundle, all of them and in their order.
pub struct Tape {
    cluster: &'static str,
    path: String,
    is_recording: bool,
    exchanges: RefCell<Vec<Exchange>>,
    position: Cell<usize>,
}

impl Tape {
    /// Replays the bundle of this name. With `RECORD` set, it is recorded from the testbed's `cluster` instead.
    pub fn new(cluster: &'static str, name: &str) -> Self {
        let path = format!(
            "{}/tests/recorded/{cluster}/{name}.json",
            env!("CARGO_MANIFEST_DIR")
        );
        let is_recording = std::env::var_os("RECORD").is_some();
        let mut exchanges = Vec::new();
        if !is_recording {
            let text = std::fs::read_to_string(&path).unwrap();
            exchanges = serde_json::from_str::<Bundle>(&text).unwrap().commands;
        }
        Self {
            cluster,
            path,
            is_recording,
            exchanges: RefCell::new(exchanges),
            position: Cell::new(0),
        }
    }

    /// Runs a line of shell that only prepares the cluster, and so is no part of the bundle.
    pub fn prepare(&self, is_administrator: bool, code: &str) {
        if self.is_recording {
            let reply = self.on_testbed(&CommandLine::new(["sh", "-ec", code]), is_administrator);
            assert!(reply.succeeded, "{code}: {}", reply.stderr);
        }
    }

    /// Returns the first answer of `attempt`. Only the commands of that last attempt are recorded.
    #[track_caller]
    pub fn until<T>(&self, what: &str, attempt: impl Fn() -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            let recorded = self.exchanges.borrow().len();
            if let Some(answer) = attempt() {
                return answer;
            }
            let may_wait = self.is_recording && start.elapsed() < Duration::from_secs(45);
            assert!(may_wait, "the replies do not show that {what}");
            self.exchanges.borrow_mut().truncate(recorded);
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// Saves the recording, or checks that the whole of it was replayed.
    pub fn finish(self) {
        let commands = self.exchanges.into_inner();
        if self.is_recording {
            let text = serde_json::to_string_pretty(&Bundle { commands }).unwrap();
            std::fs::write(self.path, text + "\n").unwrap();
        } else if let Some(next) = commands.get(self.position.get()) {
            panic!("`{}` is no longer sent. {AGAIN}", next.command);
        }
    }

    fn on_testbed(&self, line: &CommandLine, is_administrator: bool) -> Reply {
        let mut command = Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../testbed/testbed"
        ));
        command.args(["exec", self.cluster]);
        if !is_administrator {
            command.arg("--user");
        }
        command.args(["--", "env"]);
        command.args(
            line.set
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        // Nothing of the machine that records may get into the replies.
        command.args(&line.words).current_dir("/tmp").env_clear();
        command
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("LANG", "C.UTF-8");
        command.envs(std::env::vars().filter(|(name, _)| name == "TESTBED_STATE"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(line.input.as_bytes())
            .unwrap();
        let output = child.wait_with_output().unwrap();
        Reply {
            command: line.to_string(),
            succeeded: output.status.success(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    fn exchange(&self, line: &CommandLine) -> Reply {
        if self.is_recording {
            let reply = self.on_testbed(line, false);
            self.exchanges
                .borrow_mut()
                .push(Exchange::of(line, &Ok(reply.clone())));
            return reply;
        }
        let exchanges = self.exchanges.borrow();
        let sent = line.with_variables();
        let Some(next) = exchanges.get(self.position.replace(self.position.get() + 1)) else {
            panic!("`{sent}` was not recorded. {AGAIN}");
        };
        assert_eq!(
            (&sent, &line.input),
            (&next.command, &next.input),
            "A command has changed. {AGAIN}"
        );
        Reply {
            command: line.to_string(),
            succeeded: next.succeeded,
            stdout: next.stdout.clone(),
            stderr: next.stderr.clone(),
        }
    }
}

/// The submit host, or the inside of a job. Its variables and files are read through commands, so they are recorded too.
pub struct Place<'a> {
    pub tape: &'a Tape,
    /// The words that come before each command.
    pub prefix: Vec<String>,
}

impl World for Place<'_> {
    fn run(&self, command: &CommandLine) -> Result<Reply, NoReply> {
        let mut line = command.clone();
        line.words.splice(..0, self.prefix.iter().cloned());
        Ok(self.tape.exchange(&line))
    }

    fn variable(&self, name: &str) -> Option<String> {
        Some(self.ask(&["printenv", name]).ok()?.stdout.trim_end().into())
    }

    fn variable_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn read(&self, path: &str) -> Result<String, Diagnostic> {
        Ok(self.ask(&["cat", path])?.stdout)
    }
}
