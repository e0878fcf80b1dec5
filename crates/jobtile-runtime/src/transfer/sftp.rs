//! `scp://` and `sftp://`, both through the user's own `sftp` and `ssh`.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};
use std::process::Command;

use super::watch::Ran;
use super::{Attempt, Fault, Watch, listing};

/// For a server that offers a shell but no sftp subsystem.
const SERVER: &str =
    "env PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec sftp-server";
const LASTING: [&str; 4] = [
    "Permission denied",
    "Host key verification failed",
    "Could not resolve",
    "No such file",
];

const EMPTY: &str = ".jobtile-empty";
/// Links may lead in a circle, which cannot be seen from here.
const MAX_NESTED_LINKS: u32 = 8;

pub struct Sftp<'a> {
    pub destination: &'a str,
    pub port: Option<u16>,
    pub path: &'a str,
}

/// sftp takes no character after a backslash for a pattern or a separator.
fn word(path: impl AsRef<Path>) -> Attempt<String> {
    let text = path
        .as_ref()
        .to_str()
        .filter(|text| !text.contains(char::is_control));
    let text = text.ok_or_else(|| {
        Fault::Permanent(format!("sftp cannot be given the name {:?}", path.as_ref()))
    })?;
    Ok(format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"")
    ))
}

impl Sftp<'_> {
    fn batch(&self, lines: &str, made: Option<&Path>, watch: &Watch<'_>) -> Attempt<Ran> {
        let run = |server: &[&str]| {
            let mut command = Command::new("sftp");
            command.args([
                "-S",
                "ssh",
                "-b",
                "-",
                "-o",
                "ConnectTimeout=30",
                "-o",
                "ServerAliveInterval=15",
            ]);
            command.args(server).args(
                self.port
                    .iter()
                    .flat_map(|port| ["-P".into(), port.to_string()]),
            );
            watch.run(command.args(["--", self.destination]), lines, made)
        };
        let ran = run(&[])?;
        let ran = if ran.stderr.contains("subsystem request failed") {
            run(&["-s", SERVER])?
        } else {
            ran
        };
        match ran.code {
            Some(0) => Ok(ran),
            Some(1)
                if ran
                    .stderr
                    .trim_end()
                    .trim_end_matches('.')
                    .ends_with("\" not found") =>
            {
                Err(Fault::Missing)
            }
            // It is a link that leads nowhere.
            Some(1) if ran.stderr.contains("stat remote: No such file") => Err(Fault::Missing),
            _ if LASTING.iter().any(|words| ran.stderr.contains(words)) => {
                Err(Fault::Permanent(ran.last_words()))
            }
            _ => Err(Fault::Transient(ran.last_words())),
        }
    }

    pub fn get(&self, into: &Path, watch: &Watch<'_>) -> Attempt {
        self.get_tree(Path::new(self.path.trim_end_matches('/')), into, 0, watch)
    }

    /// sftp passes over the links in a folder, but follows one that it is asked for by name.
    fn get_tree(&self, from: &Path, into: &Path, links: u32, watch: &Watch<'_>) -> Attempt {
        // sftp names what it passes over by its real path, which `pwd` shows in a folder.
        let lines = format!("get -pR {0} {1}\n-cd {0}\npwd\n", word(from)?, word(into)?);
        let ran = self.batch(&lines, Some(into), watch)?;
        let real = ran
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("Remote working directory: "));
        for line in ran.stderr.lines() {
            let Some(name) = line.trim_end().strip_suffix(": not a regular file") else {
                continue;
            };
            let name = name
                .strip_prefix("download \"")
                .and_then(|name| name.strip_suffix('"'))
                .unwrap_or(name);
            let link = Path::new(name);
            let part = real.and_then(|real| link.strip_prefix(real).ok());
            let part = part.filter(|part| {
                part.components()
                    .all(|one| matches!(one, Component::Normal(_)))
            });
            let part = part.ok_or_else(|| {
                Fault::Permanent(format!("{name} is neither a file nor a folder"))
            })?;
            if links == MAX_NESTED_LINKS {
                return Err(Fault::Permanent(format!(
                    "the links in {} lead in a circle",
                    self.path
                )));
            }
            match self.get_tree(link, &into.join(part), links + 1, watch) {
                Err(Fault::Missing) => watch.warn_of_empty_link(link),
                other => other?,
            }
        }
        Ok(())
    }

    pub fn exists(&self, watch: &Watch<'_>) -> Attempt<bool> {
        match self.batch(
            &format!("ls -1 {}\n", word(self.path.trim_end_matches('/'))?),
            None,
            watch,
        ) {
            Err(Fault::Missing) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// All goes under a hidden name first. A folder that exists then gets its files one by one.
    pub fn put(&self, from: &Path, may_replace: bool, watch: &Watch<'_>) -> Attempt {
        let target = Path::new(self.path.trim_end_matches('/'));
        let exists = self.exists(watch)?;
        if exists && !may_replace {
            return Err(Fault::Exists);
        }
        let (hidden, all) = (
            target.with_file_name(format!(".jobtile-{}", crate::os::digest::token())),
            listing::walk(from)?,
        );
        let parents: Vec<&Path> = target
            .ancestors()
            .skip(1)
            .filter(|parent| parent.file_name().is_some() && !exists)
            .collect();
        let (mut sending, mut placing, mut tidying) = (String::new(), String::new(), String::new());
        parents.iter().rev().try_for_each(|parent| {
            word(parent).map(|parent| sending += &format!("-mkdir {parent}\n"))
        })?;
        for (part, about) in &all {
            let (copy, place) = (
                word(listing::below(&hidden, part))?,
                word(listing::below(target, part))?,
            );
            let source = listing::below(from, part);
            if about.is_symlink() {
                watch.warn_of_empty_link(&source);
            }
            let [send, put, tidy] = match about.file_type() {
                kind if kind.is_dir() => {
                    let mode = about.permissions().mode() & 0o777 | 0o700;
                    // Only a folder that is new takes its source's mode, and only such a one can be renamed to.
                    let make = format!("mkdir {copy}/{EMPTY}\nchmod {mode:o} {copy}/{EMPTY}");
                    let put =
                        format!("{make}\n-rename -l {copy}/{EMPTY} {place}\n-rmdir {copy}/{EMPTY}");
                    [
                        format!("mkdir {copy}\nchmod {mode:o} {copy}"),
                        put,
                        format!("-rmdir {copy}"),
                    ]
                }
                kind if kind.is_symlink() => [
                    format!("ln -s {} {copy}", word(source.read_link()?)?),
                    format!("rename {copy} {place}"),
                    format!("-rm {copy}"),
                ],
                _ => [
                    format!("put -p {} {copy}", word(source)?),
                    format!("rename {copy} {place}"),
                    format!("-rm {copy}"),
                ],
            };
            (sending, placing, tidying) = (
                sending + &send + "\n",
                placing + &put + "\n",
                tidy + "\n" + &tidying,
            );
        }
        let placing = if exists {
            placing + &tidying
        } else {
            format!("rename {} {}\n", word(&hidden)?, word(target)?)
        };
        self.batch(&(sending + &placing), None, watch)
            .map(drop)
            .inspect_err(|_| _ = self.batch(&tidying, None, watch))
    }
}
