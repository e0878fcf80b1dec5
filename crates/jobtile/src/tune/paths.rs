//! How a job spells paths, and how those are led into a trial's directory.

use std::path::{Component, Path, PathBuf};

/// A way in which a job spells a path that a trial has its own of.
pub struct Redirection {
    pub spelling: String,
    pub path: PathBuf,
}

/// Where an absolute path lies below a trial's directory.
pub fn mirrored(trial: &Path, path: &Path) -> PathBuf {
    trial.join(path.strip_prefix("/").unwrap_or(path))
}

/// Resolves the `..` in an absolute path, and the links in as much of it as exists.
pub fn resolved(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            result.pop();
        } else {
            result.push(component);
            result = result.canonicalize().unwrap_or(result);
        }
    }
    result
}

/// The folder's own path, and those that lead to it by way of a variable such as `HOME` or `SCRATCH`.
pub fn spellings(path: &Path) -> Vec<String> {
    let mut spellings = vec![path.to_string_lossy().into_owned()];
    for (name, value) in std::env::vars_os() {
        let (name, start) = (name.to_string_lossy(), PathBuf::from(value));
        if start.is_relative() {
            continue;
        }
        let Ok(real_start) = start.canonicalize() else {
            continue;
        };
        let Ok(rest) = path.strip_prefix(real_start) else {
            continue;
        };
        let whole: PathBuf = start.join(rest).components().collect();
        spellings.push(whole.to_string_lossy().into());
        // A variable that names the folder itself is given another value, and those of the shell change with each `cd`.
        if rest.as_os_str().is_empty() || name.ends_with("PWD") {
            continue;
        }
        spellings.push(format!("${name}/{}", rest.display()));
        spellings.push(format!("${{{name}}}/{}", rest.display()));
        if name == "HOME" {
            spellings.push(format!("~/{}", rest.display()));
        }
    }
    spellings
}

/// Whether a character is one that names of files commonly have.
pub fn is_part_of_a_name(character: char) -> bool {
    character.is_alphanumeric() || "_-.+".contains(character)
}

/// Leads each spelling that stands in `text` as a whole path, or as the start of one, into a trial's directory.
pub fn replace_paths(text: &str, redirections: &[Redirection], trial: &Path) -> String {
    let mut result = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        let before = &text[..text.len() - rest.len()];
        let is_here = |redirection: &&Redirection| {
            let after = rest.strip_prefix(&redirection.spelling);
            after.is_some_and(|after| !after.starts_with(is_part_of_a_name))
        };
        if may_start_a_path(before, character)
            && let Some(found) = redirections.iter().find(is_here)
        {
            result += &mirrored(trial, &found.path).to_string_lossy();
            rest = &rest[found.spelling.len()..];
        } else {
            result.push(character);
            rest = &rest[character.len_utf8()..];
        }
    }
    result
}

/// Whether an absolute path may begin with this character, after that text.
pub fn may_start_a_path(before: &str, character: char) -> bool {
    ['/', '~', '$'].contains(&character) && !ends_inside_a_path(before)
}

/// Whether a path that follows this text would only be the tail of a longer one. An option such as `-o` is no path.
fn ends_inside_a_path(text: &str) -> bool {
    let word = &text[text.trim_end_matches(is_part_of_a_name).len()..];
    text.ends_with('}') || (!word.is_empty() && !word.starts_with('-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_replaced() {
        let redirections = ["/data/run", "~/run"].map(|spelling| Redirection {
            spelling: spelling.into(),
            path: "/copy".into(),
        });
        for (text, expected) in [
            ("cd /data/run", "cd /copy"),
            ("--out=/data/run/a:~/run/b", "--out=/copy/a:/copy/b"),
            ("-o/data/run/a \"/data/run\"", "-o/copy/a \"/copy\""),
            ("/data/run2 /data/run.old", "/data/run2 /data/run.old"),
            ("/old/data/run ${X}/data/run", "/old/data/run ${X}/data/run"),
        ] {
            assert_eq!(replace_paths(text, &redirections, Path::new("/")), expected);
        }
    }
}
