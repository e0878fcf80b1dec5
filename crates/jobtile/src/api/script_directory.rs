//! The folder of `script --out-dir`. Each script carries a checksum of itself, which shows that it is jobtile's and that
//! nobody has edited it. No other file is ever replaced or removed.

use std::io::Write;
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::os::digest::short_hash;
use jobtile_runtime::os::files;

const SEAL: &str = "# jobtile replaces this file unless it is edited. Checksum: ";

/// The seal goes after the `#!` line, which must stay the first.
fn sealed(text: &str) -> String {
    let start = if text.starts_with("#!") {
        text.find('\n').map_or(0, |end| end + 1)
    } else {
        0
    };
    format!(
        "{}{SEAL}{}\n{}",
        &text[..start],
        short_hash(text.as_bytes()),
        &text[start..]
    )
}

fn is_sealed(path: &Path) -> bool {
    let text = if path.is_symlink() {
        String::new()
    } else {
        std::fs::read_to_string(path).unwrap_or_default()
    };
    let Some((before, rest)) = text.split_once(SEAL) else {
        return false;
    };
    rest.split_once('\n')
        .is_some_and(|(_, after)| sealed(&format!("{before}{after}")) == text)
}

/// Emptying a file first makes ext4 write it out when it is closed, which costs more than all the rest.
fn overwrite(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = std::fs::File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.write_all(text.as_bytes())
        .and_then(|()| file.set_len(text.len() as u64))
}

pub struct ScriptDirectory {
    folder: PathBuf,
    ending: &'static str,
    written: Vec<PathBuf>,
    /// Scripts of a longer sweep, or for another scheduler.
    outdated: Vec<PathBuf>,
}

impl ScriptDirectory {
    /// Fails if one of the `scripts` that are to be written would replace a file of the user's.
    pub fn open(folder: &Path, ending: &'static str, scripts: u64) -> Result<Self> {
        let mut found = Vec::new();
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let Some((number, own)) = name
                .strip_prefix("job-")
                .and_then(|rest| rest.split_once('.'))
            else {
                continue;
            };
            let Some(number) = number
                .parse::<u64>()
                .ok()
                .filter(|parsed| parsed.to_string() == number)
            else {
                continue;
            };
            if ["sh", "sub"].contains(&own) {
                found.push((
                    number,
                    own == ending && (1..=scripts).contains(&number),
                    entry.path(),
                ));
            }
        }
        found.sort();
        let mut outdated = Vec::new();
        for (_, is_needed, path) in found {
            match (is_needed, is_sealed(&path)) {
                (true, false) => {
                    let error = Diagnostic::error(format!(
                        "{} is not as jobtile wrote it, and would be lost",
                        path.display()
                    ));
                    return Err(Error::refused(
                        error
                            .note("nothing was written")
                            .hint("name another folder, or remove the file"),
                    ));
                }
                (false, true) => outdated.push(path),
                _ => {}
            }
        }
        Ok(Self {
            folder: folder.into(),
            ending,
            written: Vec::new(),
            outdated,
        })
    }

    pub fn add(&mut self, text: &str) -> Result<()> {
        if self.written.is_empty() {
            files::make_directory(&self.folder)?;
        }
        let path = self
            .folder
            .join(format!("job-{}.{}", self.written.len() + 1, self.ending));
        overwrite(&path, &sealed(text)).context(|| format!("write {}", path.display()))?;
        self.written.push(path);
        Ok(())
    }

    /// Returns the paths of the new scripts.
    pub fn finish(self) -> Result<Vec<PathBuf>> {
        for path in &self.outdated {
            std::fs::remove_file(path).context(|| format!("remove {}", path.display()))?;
        }
        Ok(self.written)
    }
}
