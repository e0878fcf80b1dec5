//! Runs the real binary in a folder of its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .canonicalize()
        .unwrap()
}

pub struct Done {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code, code,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.stderr.contains(words),
            "`{words}` is not in:\n{}",
            self.stderr
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    /// What comes before a program on each command line.
    pub prefix: Vec<String>,
    pub program: PathBuf,
}

impl Sandbox {
    /// `JOBTILE_UNDER_TEST` names another build than Cargo's, such as the static one.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let program = std::env::var_os("JOBTILE_UNDER_TEST")
            .map_or(env!("CARGO_BIN_EXE_jobtile").into(), PathBuf::from);
        Self {
            folder,
            prefix: Vec::new(),
            program,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        match fs::read_to_string(self.path(name)) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {name}: {error}"),
        }
    }

    /// For a file that is still awaited, or that only explains a failure.
    pub fn read_or_empty(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// With none of the caller's schedulers, configuration or claims in reach, and the sandbox first on `PATH`.
    pub fn other(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(self.prefix.first().map_or(program.as_ref(), AsRef::as_ref));
        command
            .args(self.prefix.iter().skip(1))
            .args((!self.prefix.is_empty()).then_some(program));
        command
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .env_clear();
        command
            .env(
                "PATH",
                format!(
                    "{}:/usr/bin:/bin:/usr/sbin:/sbin",
                    self.folder.path().display()
                ),
            )
            .env("JOBTILE_HOME", self.path("home"));
        command.envs(std::env::vars().filter(|(name, _)| name == "TESTBED_STATE"));
        command.env("HOME", self.folder.path());
        if self.prefix.is_empty() {
            command
                .env("JOBTILE_LOCK_DIRECTORY", self.folder.path())
                .env("JOBTILE_CLUSTER", "local");
        }
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.other(&self.program);
        command.args(arguments);
        command
    }

    pub fn jobtile(&self, arguments: &[&str]) -> Done {
        Done::of(&mut self.command(arguments))
    }

    #[track_caller]
    pub fn submit(&self, job: &str) -> String {
        self.write("job.toml", job);
        self.jobtile(&["submit", "job.toml"])
            .exits(0)
            .stdout
            .trim()
            .into()
    }

    /// Runs the job here and now.
    pub fn run(&self, job: &str) -> Done {
        self.write("job.toml", job);
        self.jobtile(&["run", "job.toml"])
    }

    /// Submits the job, and waits for its end.
    pub fn complete(&self, job: &str) -> Done {
        self.write("job.toml", job);
        self.jobtile(&["submit", "job.toml", "--wait"])
    }

    /// Prepares or examines files.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Done::of(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(self.folder.path()),
        )
        .exits(0)
        .stdout
    }

    /// Whether the process whose id is in this file has ended.
    pub fn is_gone(&self, file: &str) -> bool {
        let id = self.read_or_empty(file);
        let stat = fs::read_to_string(Path::new("/proc").join(id.trim()).join("stat"));
        !id.is_empty() && stat.map_or(true, |stat| stat.contains(") Z "))
    }

    /// The state of each member of a sweep.
    pub fn member_states(&self, id: &str) -> Vec<String> {
        let status = self.status(id);
        let members = status["members"].as_array().unwrap().iter();
        members
            .map(|member| member["state"].as_str().unwrap().into())
            .collect()
    }

    pub fn status(&self, id: &str) -> Value {
        self.jobtile(&["status", id, "--format", "json"])
            .exits(0)
            .json()["jobs"][0]
            .clone()
    }
}

/// The bound is there to end a test that has failed, not to measure anything.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(120),
            "never happened: {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// For what must happen before a timer of jobtile's runs out, which a test cannot hold back.
/// `attempt` is given 1, 2, 4... units of time, and returns `None` if the machine was too slow for that many.
#[track_caller]
pub fn with_enough_time<T>(what: &str, mut attempt: impl FnMut(u64) -> Option<T>) -> T {
    for units in [1, 2, 4, 8, 16, 32] {
        if let Some(result) = attempt(units) {
            return result;
        }
    }
    panic!("never happened in time: {what}");
}

pub fn signal(id: u32, name: &str) {
    Done::of(Command::new("sh").args(["-c", &format!("kill -{name} {id}")])).exits(0);
}

/// A JSDL document with the usual prefixes. `after` follows the description.
pub fn jsdl(description: &str, after: &str) -> String {
    let (ggf, ogf) = (
        "http://schemas.ggf.org/jsdl/2005/11",
        "http://schemas.ogf.org/jsdl",
    );
    format!(
        "<JobDefinition xmlns='{ggf}/jsdl' xmlns:p='{ggf}/jsdl-posix' xmlns:s='{ogf}/2007/02/jsdl-spmd' \
         xmlns:w='{ogf}/2009/03/sweep' xmlns:f='{ogf}/2009/03/sweep/functions' xmlns:t='{ogf}/2009/03/file-sweep'>\n\
         <JobDescription>\n{description}\n</JobDescription>\n{after}</JobDefinition>\n"
    )
}

/// An assignment of a sweep, to what an XPath finds.
pub fn assignment(path: &str, function: &str) -> String {
    let binding = |prefix, last| {
        format!(
            "<w:NamespaceBinding prefix='{prefix}' ns='http://schemas.ggf.org/jsdl/2005/11/{last}'/>"
        )
    };
    let bindings = binding("j", "jsdl") + &binding("x", "jsdl-posix");
    format!(
        "<w:Assignment><w:DocumentNode>{bindings}<w:Match>{path}</w:Match></w:DocumentNode>{function}</w:Assignment>"
    )
}

pub fn values(all: &[&str]) -> String {
    format!(
        "<f:Values>{}</f:Values>",
        all.iter()
            .map(|value| format!("<f:Value>{value}</f:Value>"))
            .collect::<String>()
    )
}
