//! The directory that `script --out-dir` writes to.
//!
//! Each script carries a checksum of itself, which shows that it is jobtile's and that nobody has edited it. No other
//! file is ever replaced or removed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Context, Error, Result};
use jobtile_runtime::os::digest::short_hash;
use jobtile_runtime::os::files;

/// The start of the line that holds a script's checksum.
const SEAL: &str = "# jobtile replaces this file unless it is edited. Checksum: ";

/// A directory that is being filled with numbered scripts.
pub(super) struct ScriptDirectory {
    path: PathBuf,
    extension: &'static str,
    written: Vec<PathBuf>,
    /// Scripts that were written earlier, for a longer sweep or for another scheduler.
    outdated: Vec<PathBuf>,
}

impl ScriptDirectory {
    /// Gets ready to write `count` scripts. Fails if one of them would replace a file of the user's.
    pub fn open(path: &Path, extension: &'static str, count: u64) -> Result<Self> {
        let mut outdated = Vec::new();
        for script in existing_scripts(path, extension, count) {
            let is_sealed = is_sealed(&script.path);
            if script.will_be_replaced && !is_sealed {
                let message = format!(
                    "{} is not as jobtile wrote it, and would be lost",
                    script.path.display()
                );
                let error = Diagnostic::error(message)
                    .note("nothing was written")
                    .hint("name another folder, or remove the file");
                return Err(Error::refused(error));
            }
            if !script.will_be_replaced && is_sealed {
                outdated.push(script.path);
            }
        }
        Ok(Self {
            path: path.into(),
            extension,
            written: Vec::new(),
            outdated,
        })
    }

    /// Writes the next script.
    pub fn add(&mut self, text: &str) -> Result<()> {
        if self.written.is_empty() {
            files::make_directory(&self.path)?;
        }
        let number = self.written.len() + 1;
        let path = self.path.join(format!("job-{number}.{}", self.extension));
        overwrite(&path, &sealed(text)).context(|| format!("write {}", path.display()))?;
        self.written.push(path);
        Ok(())
    }

    /// Removes the outdated scripts, and returns the paths of the new ones.
    pub fn finish(self) -> Result<Vec<PathBuf>> {
        for path in &self.outdated {
            fs::remove_file(path).context(|| format!("remove {}", path.display()))?;
        }
        Ok(self.written)
    }
}

/// A file that has the name of a script, whoever wrote it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ExistingScript {
    number: u64,
    will_be_replaced: bool,
    path: PathBuf,
}

/// The files that have the names of scripts, by number. `extension` and `count` describe the scripts to come.
fn existing_scripts(directory: &Path, extension: &str, count: u64) -> Vec<ExistingScript> {
    let Ok(entries) = fs::read_dir(directory) else {
        return Vec::new();
    };
    let mut scripts = Vec::new();
    for entry in entries.flatten() {
        if let Some((number, found_extension)) = parse_name(&entry.file_name().to_string_lossy()) {
            scripts.push(ExistingScript {
                number,
                will_be_replaced: found_extension == extension && (1..=count).contains(&number),
                path: entry.path(),
            });
        }
    }
    scripts.sort();
    scripts
}

/// The number and the extension in a name such as `job-3.sh`.
fn parse_name(name: &str) -> Option<(u64, &str)> {
    let (digits, extension) = name.strip_prefix("job-")?.split_once('.')?;
    let number: u64 = digits.parse().ok()?;
    // `job-03.sh` is not a name that jobtile gives.
    if number.to_string() != digits || !matches!(extension, "sh" | "sub") {
        return None;
    }
    Some((number, extension))
}

/// Adds the line with the checksum. It goes after the `#!` line, which must stay the first.
fn sealed(text: &str) -> String {
    let body_start = match text.find('\n') {
        Some(line_end) if text.starts_with("#!") => line_end + 1,
        _ => 0,
    };
    let (shebang, body) = text.split_at(body_start);
    format!("{shebang}{SEAL}{}\n{body}", short_hash(text.as_bytes()))
}

/// Whether the file is exactly as jobtile wrote it.
fn is_sealed(path: &Path) -> bool {
    if path.is_symlink() {
        return false;
    }
    let Ok(text) = fs::read_to_string(path) else {
        return false;
    };
    let Some((before, rest)) = text.split_once(SEAL) else {
        return false;
    };
    let Some((_checksum, after)) = rest.split_once('\n') else {
        return false;
    };
    sealed(&format!("{before}{after}")) == text
}

/// Writes over a file and then cuts it to length. Emptying it first would make ext4 write it out when it is closed,
/// which costs more than all the rest.
fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)
}
