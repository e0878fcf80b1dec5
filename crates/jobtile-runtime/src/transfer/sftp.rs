//! Transfers to and from `scp://` and `sftp://` URLs. Both go through the user's own `sftp` and `ssh`.
//!
//! Each step is a batch of sftp commands. A batch stops at the first command that fails, unless that begins with `-`.

use std::fs::Metadata;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};
use std::process::Command;

use super::watch::{Watch, failure_reason};
use super::{Attempt, Fault, listing};
use crate::os::digest::token;
use crate::os::runner::Output;

/// The command that starts the sftp server on a host that offers a shell but no sftp subsystem.
const SERVER: &str =
    "env PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec sftp-server";
const PERMANENT_ERRORS: [&str; 4] = [
    "Permission denied",
    "Host key verification failed",
    "Could not resolve",
    "No such file",
];

/// The name of an empty directory, which is renamed to make a directory that the target lacks.
const EMPTY: &str = ".jobtile-empty";
/// Links may lead in a circle, which cannot be seen from here.
const MAX_NESTED_LINKS: u32 = 8;

/// A path on a host that is reached through ssh.
pub struct Sftp<'a> {
    /// The host as ssh takes it, perhaps with a user.
    pub destination: &'a str,
    /// The port, if it is not ssh's default for the host.
    pub port: Option<u16>,
    /// The path on that host.
    pub path: &'a str,
}

/// Quotes a path for sftp, which takes no character after a backslash for a pattern or a separator.
fn quoted(path: &Path) -> Attempt<String> {
    let Some(text) = path
        .to_str()
        .filter(|text| !text.contains(char::is_control))
    else {
        return Err(Fault::Permanent(format!(
            "sftp cannot be given the name {path:?}"
        )));
    };
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
    Ok(format!("\"{escaped}\""))
}

impl Sftp<'_> {
    fn remote_path(&self) -> &Path {
        Path::new(self.path.trim_end_matches('/'))
    }

    fn command(&self, server_options: &[&str]) -> Command {
        let mut command = Command::new("sftp");
        command
            .args(["-S", "ssh", "-b", "-"])
            .args(["-o", "ConnectTimeout=30"])
            .args(["-o", "ServerAliveInterval=15"])
            .args(server_options);
        if let Some(port) = self.port {
            command.arg("-P").arg(port.to_string());
        }
        command.args(["--", self.destination]);
        command
    }

    /// Runs a batch of commands, and fails if sftp does.
    fn batch(&self, lines: &str, download: Option<&Path>, watch: &Watch<'_>) -> Attempt<Output> {
        let mut output = watch.run(&mut self.command(&[]), lines, download)?;
        if output.stderr.contains("subsystem request failed") {
            output = watch.run(&mut self.command(&["-s", SERVER]), lines, download)?;
        }
        if output.status.success() {
            return Ok(output);
        }
        let stderr = output.stderr.as_str();
        let is_absent = stderr
            .trim_end()
            .trim_end_matches('.')
            .ends_with("\" not found");
        let is_dangling_link = stderr.contains("stat remote: No such file");
        if output.status.code() == Some(1) && (is_absent || is_dangling_link) {
            return Err(Fault::Missing);
        }
        if PERMANENT_ERRORS.iter().any(|words| stderr.contains(words)) {
            return Err(Fault::Permanent(failure_reason(&output)));
        }
        Err(Fault::Transient(failure_reason(&output)))
    }

    /// Downloads the file or the directory to `into`.
    pub fn get(&self, into: &Path, watch: &Watch<'_>) -> Attempt {
        self.get_tree(self.remote_path(), into, 0, watch)
    }

    /// sftp skips the links in a directory, but follows one that it is asked for by name. So each link that it skips
    /// is fetched by itself. `link_depth` counts the links that have led to `from`.
    fn get_tree(&self, from: &Path, into: &Path, link_depth: u32, watch: &Watch<'_>) -> Attempt {
        // sftp names what it skips by its real path, which `pwd` shows in a directory.
        let lines = format!(
            "get -pR {0} {1}\n-cd {0}\npwd\n",
            quoted(from)?,
            quoted(into)?
        );
        let output = self.batch(&lines, Some(into), watch)?;
        let real_root = output
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("Remote working directory: "));
        for name in output.stderr.lines().filter_map(skipped_name) {
            let link = Path::new(name);
            let Some(part) = real_root.and_then(|root| part_below(root, link)) else {
                return Err(Fault::Permanent(format!(
                    "{name} is neither a file nor a folder"
                )));
            };
            if link_depth == MAX_NESTED_LINKS {
                let message = format!("the links in {} lead in a circle", self.path);
                return Err(Fault::Permanent(message));
            }
            match self.get_tree(link, &into.join(part), link_depth + 1, watch) {
                Err(Fault::Missing) => watch.warn_of_empty_link(link),
                other => other?,
            }
        }
        Ok(())
    }

    /// Whether the host has anything at the path.
    pub fn exists(&self, watch: &Watch<'_>) -> Attempt<bool> {
        let line = format!("ls -1 {}\n", quoted(self.remote_path())?);
        match self.batch(&line, None, watch) {
            Ok(_) => Ok(true),
            Err(Fault::Missing) => Ok(false),
            Err(fault) => Err(fault),
        }
    }

    /// Uploads a file or a directory under a hidden name, and then renames it. A directory that exists gets its files
    /// one by one.
    pub fn put(&self, from: &Path, may_replace: bool, watch: &Watch<'_>) -> Attempt {
        let target = self.remote_path();
        let exists = self.exists(watch)?;
        if exists && !may_replace {
            return Err(Fault::Exists);
        }
        let hidden = target.with_file_name(format!(".jobtile-{}", token()));
        let entries = listing::walk(from)?;

        let mut upload = Upload::default();
        if !exists {
            upload.make_parents(target)?;
        }
        for (part, metadata) in &entries {
            let copy = quoted(&listing::below(&hidden, part))?;
            let place = quoted(&listing::below(target, part))?;
            let source = listing::below(from, part);
            if metadata.is_symlink() {
                watch.warn_of_empty_link(&source);
            }
            upload.add(&source, metadata, &copy, &place)?;
        }

        let mut lines = upload.send;
        if exists {
            lines += &upload.merge;
            lines += &upload.clean_up;
        } else {
            lines += &format!("rename {} {}\n", quoted(&hidden)?, quoted(target)?);
        }
        if let Err(fault) = self.batch(&lines, None, watch) {
            let _ = self.batch(&upload.clean_up, None, watch);
            return Err(fault);
        }
        Ok(())
    }
}

/// The sftp commands of an upload, one a line.
#[derive(Default)]
struct Upload {
    /// These make the hidden copy.
    send: String,
    /// These move the hidden copy's files into a target that exists.
    merge: String,
    /// These remove what is left of the hidden copy, each directory after its content.
    clean_up: String,
}

impl Upload {
    fn make_parents(&mut self, target: &Path) -> Attempt {
        let parents: Vec<&Path> = target.ancestors().skip(1).collect();
        for parent in parents.into_iter().rev() {
            if parent.file_name().is_some() {
                self.send += &format!("-mkdir {}\n", quoted(parent)?);
            }
        }
        Ok(())
    }

    /// Adds one local entry. `copy` is its hidden path on the host and `place` its final one, both quoted.
    fn add(&mut self, source: &Path, metadata: &Metadata, copy: &str, place: &str) -> Attempt {
        if metadata.is_dir() {
            let mode = metadata.permissions().mode() & 0o777 | 0o700;
            self.send += &format!("mkdir {copy}\nchmod {mode:o} {copy}\n");
            // Only a directory that is new takes its source's mode, and only such a one can be renamed to.
            let empty = format!("{copy}/{EMPTY}");
            self.merge += &format!("mkdir {empty}\nchmod {mode:o} {empty}\n");
            self.merge += &format!("-rename -l {empty} {place}\n-rmdir {empty}\n");
            self.clean_up.insert_str(0, &format!("-rmdir {copy}\n"));
            return Ok(());
        }
        if metadata.is_symlink() {
            self.send += &format!("ln -s {} {copy}\n", quoted(&source.read_link()?)?);
        } else {
            self.send += &format!("put -p {} {copy}\n", quoted(source)?);
        }
        self.merge += &format!("rename {copy} {place}\n");
        self.clean_up.insert_str(0, &format!("-rm {copy}\n"));
        Ok(())
    }
}

/// The path in a line with which sftp reports that it has skipped something. Versions differ in how they frame it.
fn skipped_name(line: &str) -> Option<&str> {
    let name = line.trim_end().strip_suffix(": not a regular file")?;
    let unframed = name
        .strip_prefix("download \"")
        .and_then(|rest| rest.strip_suffix('"'));
    Some(unframed.unwrap_or(name))
}

/// The part of `path` below `root`. The server chose the path, so one that could lead out of `root` gives `None`.
fn part_below<'a>(root: &str, path: &'a Path) -> Option<&'a Path> {
    let part = path.strip_prefix(root).ok()?;
    let is_plain = part
        .components()
        .all(|component| matches!(component, Component::Normal(_)));
    is_plain.then_some(part)
}
