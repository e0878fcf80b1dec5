//! `scp://` and `sftp://`, both through the user's own `sftp` and `ssh`.

use std::path::Path;
use std::process::Command;

use super::{Attempt, Fault, Watch, local};

/// For a server that offers a shell but no sftp subsystem.
const SERVER: &str = "env PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec sftp-server";
const LASTING: [&str; 4] = ["Permission denied", "Host key verification failed", "Could not resolve", "No such file"];

pub struct Sftp<'a> {
    pub destination: &'a str,
    pub port: Option<u16>,
    pub path: &'a str,
}

/// sftp takes no character after a backslash for a pattern or a separator.
fn word(path: impl AsRef<Path>) -> Attempt<String> {
    let text = path.as_ref().to_str().filter(|text| !text.contains(char::is_control));
    let text = text.ok_or_else(|| Fault::Lasting(format!("sftp cannot be given the name {:?}", path.as_ref())))?;
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}

impl Sftp<'_> {
    fn batch(&self, lines: &str, made: Option<&Path>, watch: &Watch<'_>) -> Attempt {
        let run = |server: &[&str]| {
            let mut command = Command::new("sftp");
            command.args(["-S", "ssh", "-b", "-", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=15"]);
            command.args(server).args(self.port.iter().flat_map(|port| ["-P".into(), port.to_string()]));
            watch.run(command.args(["--", self.destination]), lines, made)
        };
        let ran = run(&[])?;
        let ran = if ran.stderr.contains("subsystem request failed") { run(&["-s", SERVER])? } else { ran };
        match ran.code {
            Some(0) => Ok(()),
            Some(1) if ran.stderr.trim_end().trim_end_matches('.').ends_with("\" not found") => Err(Fault::Missing),
            _ if LASTING.iter().any(|words| ran.stderr.contains(words)) => Err(Fault::Lasting(ran.last_words())),
            _ => Err(Fault::Passing(ran.last_words())),
        }
    }

    pub fn get(&self, into: &Path, watch: &Watch<'_>) -> Attempt {
        self.batch(&format!("get -pR {} {}\n", word(self.path.trim_end_matches('/'))?, word(into)?), Some(into), watch)
    }

    /// All goes under a hidden name first. A folder that exists then gets its files one by one.
    pub fn put(&self, from: &Path, may_replace: bool, watch: &Watch<'_>) -> Attempt {
        let target = Path::new(self.path.trim_end_matches('/'));
        let exists = match self.batch(&format!("ls -1 {}\n", word(target)?), None, watch) {
            Ok(()) if !may_replace => return Err(Fault::Exists),
            Err(Fault::Missing) => false,
            other => other.map(|()| true)?,
        };
        let (hidden, all) = (target.with_file_name(format!(".jobtile-{}", crate::store::token())), local::walk(from)?);
        let parents: Vec<&Path> =
            target.ancestors().skip(1).filter(|parent| parent.file_name().is_some() && !exists).collect();
        let (mut sending, mut placing, mut tidying) = (String::new(), String::new(), String::new());
        parents
            .iter()
            .rev()
            .try_for_each(|parent| word(parent).map(|parent| sending += &format!("-mkdir {parent}\n")))?;
        for (part, about) in &all {
            let (copy, place) = (word(local::below(&hidden, part))?, word(local::below(target, part))?);
            let source = local::below(from, part);
            let [send, put, tidy] = match about.file_type() {
                kind if kind.is_dir() => [format!("mkdir {copy}"), format!("-mkdir {place}"), format!("-rmdir {copy}")],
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
            (sending, placing, tidying) = (sending + &send + "\n", placing + &put + "\n", tidy + "\n" + &tidying);
        }
        let placing =
            if exists { placing + &tidying } else { format!("rename {} {}\n", word(&hidden)?, word(target)?) };
        self.batch(&(sending + &placing), None, watch).inspect_err(|_| _ = self.batch(&tidying, None, watch))
    }
}
