//! Finds the user's files outside the folder that a job spells out, such as `--out $SCRATCH/results`.
//!
//! Nothing says whether the job reads or writes them, so a trial gets a copy of those too. Software stays where it is,
//! since it finds its other parts by its own path.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jobtile_runtime::os::files;
use rustix::fs::{Access, access};

use super::contents::{is_compiled_program, small_text, starts_with};
use super::paths::{Redirection, is_part_of_a_name, may_start_a_path, resolved};

/// A file with one of these extensions is a program or a library, whatever its first bytes are.
const CODE_EXTENSIONS: [&str; 14] = [
    "py", "sh", "bash", "csh", "R", "r", "jl", "m", "pl", "rb", "lua", "jar", "so", "sif",
];
/// A directory that has one of these names, or holds a `bin`, is an installation.
const SOFTWARE_DIRECTORIES: [&str; 5] = ["bin", "lib", "lib64", "include", "modulefiles"];
/// These lead to what each job has for itself, or to the folder.
const OWN_VARIABLES: [&str; 4] = ["PWD", "OLDPWD", "TMPDIR", "TMP"];

/// A path in a text, as far as it is known before the job runs.
#[derive(Debug, PartialEq)]
struct Mention<'a> {
    /// As it is written.
    spelling: &'a str,
    /// With the values of its variables.
    path: String,
    /// It goes on with a pattern, or with a variable that only the job knows.
    is_partial: bool,
}

/// Returns the length of the `$NAME` or `${NAME}` that starts the text, and its value if that is known here.
fn variable(text: &str) -> Option<(usize, String)> {
    let (length, name) = match text.strip_prefix("${") {
        Some(rest) => {
            let (name, _) = rest.split_once('}')?;
            (name.len() + 3, name)
        }
        None => {
            let rest = text.strip_prefix('$')?;
            let after = rest.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || it == '_');
            let name = &rest[..rest.len() - after.len()];
            (name.len() + 1, name)
        }
    };
    if name.is_empty() || name.contains(['=', '\0']) || OWN_VARIABLES.contains(&name) {
        return None;
    }
    let value = std::env::var(name).ok()?;
    // A search path is a list, and is only read.
    (!value.contains(':')).then_some((length, value))
}

/// Reads the path at the start of the text. Returns `None` if there is none, or if the job has it for itself.
fn mention_at(text: &str) -> Option<Mention<'_>> {
    let mut path = String::new();
    let mut rest = text;
    if text.starts_with("~/") {
        path = files::with_home("~/")
            .to_string_lossy()
            .trim_end_matches('/')
            .into();
        rest = &text[1..];
    }
    while let Some(character) = rest.chars().next() {
        if let Some((length, value)) = variable(rest) {
            path += &value;
            rest = &rest[length..];
        } else if character == '/' || is_part_of_a_name(character) {
            path.push(character);
            rest = &rest[character.len_utf8()..];
        } else {
            break;
        }
    }
    let is_partial = rest.starts_with(['$', '{', '*', '?', '[', '%']);
    let unknown = rest.split(['/', ' ', '\n']).next().unwrap_or_default();
    let has_job_id = unknown.to_lowercase().replace('_', "").contains("jobid");
    if !path.starts_with('/') || (is_partial && has_job_id) {
        return None;
    }
    Some(Mention {
        spelling: &text[..text.len() - rest.len()],
        path,
        is_partial,
    })
}

/// The absolute paths in a text.
fn mentions(text: &str) -> Vec<Mention<'_>> {
    let mut found = Vec::new();
    let mut end = 0;
    for (position, character) in text.char_indices() {
        let before = &text[..position];
        if position < end
            || !may_start_a_path(before, character)
            || before.ends_with(['/', ')', '*'])
        {
            continue;
        }
        if let Some(mention) = mention_at(&text[position..]) {
            end = position + mention.spelling.len();
            found.push(mention);
        }
    }
    found
}

fn has_software_name(path: &Path) -> bool {
    SOFTWARE_DIRECTORIES.iter().any(|name| path.ends_with(name))
}

fn is_software(path: &Path) -> bool {
    if path.is_dir() {
        return has_software_name(path) || path.join("bin").is_dir();
    }
    let extension = path.extension().unwrap_or_default();
    CODE_EXTENSIONS.iter().any(|known| extension == *known)
        || path.parent().is_some_and(has_software_name)
        || is_compiled_program(path)
        || starts_with(path, b"#!")
}

/// Whether the user may change a file or a directory that is not open to all, as `/tmp` and `/dev/null` are.
fn is_users(path: &Path) -> bool {
    let is_system = path.parent().is_none()
        || ["/proc", "/sys", "/dev"]
            .iter()
            .any(|it| path.starts_with(it));
    let Ok(metadata) = path.metadata() else {
        return false;
    };
    let is_open_to_all = metadata.is_dir() && metadata.mode() & 0o002 != 0;
    !is_system && !is_open_to_all && access(path, Access::WRITE_OK).is_ok()
}

/// What a trial needs of the user's files outside the folder.
#[derive(Default)]
pub struct Outside {
    /// The files and directories that are copied.
    pub copied: BTreeSet<PathBuf>,
    /// The directories that are made empty, for the job to write into.
    pub directories: BTreeSet<PathBuf>,
    pub redirections: Vec<Redirection>,
}

impl Outside {
    /// Looks through a job's texts, and through the small text files that they name, and so on. Relative names start
    /// at `directory`. Nothing is taken that lies in `folder`, or in one of the paths in `in_place`.
    pub fn find(texts: Vec<String>, directory: &Path, folder: &Path, in_place: &[PathBuf]) -> Self {
        let mut outside = Self::default();
        let mut unread = texts;
        let mut words = BTreeSet::new();
        while let Some(text) = unread.pop() {
            for mention in mentions(&text) {
                outside.add(&mention, folder, in_place);
            }
            for word in text.split(|it| it != '/' && !is_part_of_a_name(it)) {
                // A table of numbers must not cost a parallel file system a request for each.
                let is_new = word.parse::<f64>().is_err() && words.insert(word.to_owned());
                let path = directory.join(word);
                if !is_new || !path.is_file() {
                    continue;
                }
                let path = resolved(&path);
                if path.starts_with(folder) || outside.copied.contains(&path) {
                    unread.extend(small_text(&path).ok().flatten());
                }
            }
        }
        outside
    }

    fn add(&mut self, mention: &Mention<'_>, folder: &Path, in_place: &[PathBuf]) {
        let path = resolved(Path::new(&mention.path));
        let is_whole_name = !mention.is_partial || mention.path.ends_with('/');
        let is_too_wide = folder.starts_with(&path) || path == resolved(&files::with_home("~/"));
        if path.starts_with(folder)
            || (is_whole_name && is_too_wide)
            || in_place.iter().any(|own| path.starts_with(own))
        {
            return;
        }
        if is_whole_name && path.exists() {
            if !is_users(&path) || is_software(&path) {
                return;
            }
            self.copied.insert(path.clone());
        } else {
            // It is a new file, or the beginning of the names of several, as in `gmx mdrun -deffnm`.
            let Some(parent) = path.ancestors().skip(1).find(|parent| parent.exists()) else {
                return;
            };
            if !is_users(parent) || has_software_name(parent) {
                return;
            }
            let start = path.to_string_lossy();
            for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
                if entry.path().to_string_lossy().starts_with(&*start) {
                    self.copied.insert(entry.path());
                }
            }
            self.directories.insert(parent.into());
        }
        self.redirections.push(Redirection {
            spelling: mention.spelling.trim_end_matches('/').into(),
            path,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_in_commands_and_inputs() {
        for (text, expected) in [
            ("./a --out=/data/x >/data/log 2>&1", "/data/x /data/log"),
            ("dir: \"/data/é\"\n-o/data/y", "/data/é /data/y"),
            ("/data/frame_$i.h5 /data/in.*", "/data/frame_… /data/in.…"),
            ("/data/$SLURM_JOB_ID/x /data/{{job_id}} $TMPDIR/x", ""),
            ("a/b ../c $NOT_SET/d $(pwd)/e s/f/g/", ""),
        ] {
            let mut found = Vec::new();
            for mention in mentions(text) {
                found.push(mention.path + if mention.is_partial { "…" } else { "" });
            }
            assert_eq!(found.join(" "), expected);
        }
    }
}
