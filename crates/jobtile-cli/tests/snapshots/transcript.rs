//! A session at the terminal, written down so that it reads the same on every machine.

use std::fs;
use std::os::unix::process::CommandExt;

use crate::inputs::{SCHEDULERS, cluster, uniform_cluster};
use crate::support::{Done, Sandbox, repository};

pub struct Transcript {
    pub sandbox: Sandbox,
    text: String,
    settings: insta::Settings,
}

impl Transcript {
    /// Its folder has the cluster files `SCHEDULER.toml`, `SCHEDULER-uniform.toml`, `mixed.toml` and `gpu.toml`.
    pub fn new() -> Self {
        let sandbox = Sandbox::new();
        for scheduler in SCHEDULERS {
            sandbox.write(&format!("{scheduler}.toml"), &cluster(scheduler));
            sandbox.write(
                &format!("{scheduler}-uniform.toml"),
                &uniform_cluster(scheduler),
            );
        }
        let transcript = Self {
            sandbox,
            text: String::new(),
            settings: insta::Settings::new(),
        };
        transcript.copy("examples/mixed-cluster.toml", "mixed.toml");
        transcript.copy("examples/gpu-cluster.toml", "gpu.toml");
        transcript
    }

    /// Brings in a file of the repository without showing it.
    pub fn copy(&self, from: &str, name: &str) {
        fs::copy(repository().join(from), self.sandbox.path(name)).unwrap();
    }

    /// Writes a file and shows it.
    pub fn file(&mut self, name: &str, text: &str) -> &mut Self {
        self.sandbox.write(name, text);
        self.show(name)
    }

    /// Brings in a file of the repository under its own name, and shows it.
    pub fn sample(&mut self, from: &str) -> &mut Self {
        let name = from.rsplit('/').next().unwrap();
        self.copy(from, name);
        self.show(name)
    }

    pub fn show(&mut self, name: &str) -> &mut Self {
        self.text += &format!("$ cat {name}\n");
        self.append(&self.sandbox.read(name));
        self.text += "\n";
        self
    }

    /// Runs jobtile with the words of `line`. Only the sandbox is on `PATH`, so no MPI or scheduler is found.
    pub fn run(&mut self, line: &str) -> &mut Self {
        let words: Vec<&str> = line.split_whitespace().collect();
        let mut command = self.sandbox.command(&words);
        command.arg0("jobtile");
        command.env("PATH", self.sandbox.path("")).env("TZ", "UTC0");
        let done = Done::of(&mut command);

        self.text += &format!("$ jobtile {line}\n");
        for (stream, output) in [("stdout", &done.stdout), ("stderr", &done.stderr)] {
            if !output.is_empty() {
                self.text += &format!("--- {stream}\n");
                self.append(output);
            }
        }
        self.text += &format!("--- exit code {}\n\n", done.code);
        self
    }

    fn append(&mut self, text: &str) {
        self.text += &text.replace('\r', "␍");
        if !text.ends_with('\n') {
            self.text += "\n--- no newline at the end\n";
        }
    }

    /// Replaces what differs from run to run, by a regular expression.
    pub fn filter(&mut self, pattern: &str, replacement: &str) -> &mut Self {
        self.settings.add_filter(pattern, replacement);
        self
    }

    /// Compares all that has been shown with `expected/FOLDER/NAME.snap`.
    pub fn check(&mut self, folder: &str, name: &str) {
        let given = self.sandbox.path("").components().as_path().to_owned();
        let mut text = self.text.clone();
        for path in [given.canonicalize().unwrap(), given] {
            text = text.replace(path.to_str().unwrap(), "[folder]");
        }
        self.settings
            .set_snapshot_path(format!("expected/{folder}"));
        self.settings.set_prepend_module_to_snapshot(false);
        self.settings.set_omit_expression(true);
        self.settings.bind(|| insta::assert_snapshot!(name, text));
    }
}
