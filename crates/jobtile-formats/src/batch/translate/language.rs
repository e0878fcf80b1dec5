//! Joins our own lines, which are bash, to a body that may be in another language.

use jobtile_core::cluster::SchedulerName;

use super::Translator;
use crate::batch::shell::Language;

/// Nothing if csh would not read the line as bash does.
fn in_csh(line: &str) -> Option<String> {
    let is_plain = |word: &str| !word.contains(['\n', '!', '(', '%', '\\']) && !word.contains(":-");
    // A builtin that fails ends a csh script.
    if let Some(change) = line
        .strip_suffix(" || exit")
        .filter(|line| line.starts_with("cd"))
    {
        return is_plain(change).then(|| change.into());
    }
    let (name, value) = line
        .strip_prefix("export ")
        .unwrap_or(line)
        .split_once('=')?;
    let is_one_word = shlex::split(value).is_some_and(|words| words.len() == 1);
    (jobtile_core::fields::is_variable(name) && is_plain(value) && is_one_word)
        .then(|| format!("setenv {name} {value}"))
}

/// The path of a shell, from what follows `#!`.
fn shell_path(interpreter: &str) -> String {
    let mut words = interpreter
        .split_whitespace()
        .filter(|word| !word.ends_with("/env") && !word.starts_with('-'));
    match words.next().unwrap_or("bash") {
        path if path.starts_with('/') => path.into(),
        name => format!("/bin/{name}"),
    }
}

pub struct Joined {
    pub code: String,
    /// As it follows `#!`.
    pub interpreter: String,
}

impl Translator<'_> {
    /// Where our lines cannot be put in the body's language, bash runs them and then the body.
    pub(super) fn join(&mut self, body: &str) -> Joined {
        let names_shell = |directive: &str| directive.starts_with("-S ");
        let own = match self.batch.body.language {
            Language::Bourne => Some(self.prelude.clone()),
            // Its body is the argument of a shell.
            _ if self.target.name() == SchedulerName::Htcondor => None,
            Language::Csh => self.prelude.iter().map(|line| in_csh(line)).collect(),
            Language::Other
                if self
                    .directives
                    .iter()
                    .any(|(directive, _)| names_shell(directive)) =>
            {
                None
            }
            Language::Other => self.prelude.is_empty().then(Vec::new),
        };
        let (mut lines, body, interpreter) = match own {
            Some(lines) => (lines, body.to_owned(), self.batch.interpreter()),
            None => {
                let exports = self
                    .prelude
                    .iter()
                    .any(|line| line.starts_with("job_"))
                    .then(|| "set -a".to_owned());
                let lines = exports
                    .into_iter()
                    .chain(self.prelude.iter().cloned())
                    .collect();
                (
                    lines,
                    self.batch.fed_to_interpreter(body),
                    "/bin/bash".into(),
                )
            }
        };
        for (directive, _) in self
            .directives
            .iter_mut()
            .filter(|(directive, _)| names_shell(directive))
        {
            *directive = format!("-S {}", shell_path(&interpreter));
        }
        lines.push(body);
        Joined {
            code: lines.join("\n"),
            interpreter,
        }
    }
}
