//! Joins jobtile's own lines, which are bash, to a body that may be in another language.

use jobtile_core::fields::is_variable;

use super::Translator;
use crate::shell::Language;

/// The option with which `qsub` is told the shell of a script.
const SHELL_OPTION: &str = "-S";

fn means_same_in_csh(word: &str) -> bool {
    !word.contains(['\n', '!', '(', '%', '\\']) && !word.contains(":-")
}

/// Translates a `cd` or an assignment into csh. Returns `None` for any other line of bash.
fn in_csh(line: &str) -> Option<String> {
    // A builtin that fails ends a csh script, so `|| exit` is not needed.
    if let Some(command) = line.strip_suffix(" || exit")
        && command.starts_with("cd")
    {
        if !means_same_in_csh(command) {
            return None;
        }
        return Some(command.into());
    }
    let assignment = line.strip_prefix("export ").unwrap_or(line);
    let (name, value) = assignment.split_once('=')?;
    let is_one_word = shlex::split(value).is_some_and(|words| words.len() == 1);
    if !is_variable(name) || !means_same_in_csh(value) || !is_one_word {
        return None;
    }
    Some(format!("setenv {name} {value}"))
}

/// Returns the path of a shell, given what follows `#!`.
fn shell_path(interpreter: &str) -> String {
    let shell = interpreter
        .split_whitespace()
        .find(|word| !word.ends_with("/env") && !word.starts_with('-'))
        .unwrap_or("bash");
    if shell.starts_with('/') {
        shell.into()
    } else {
        format!("/bin/{shell}")
    }
}

/// The prelude and the body as one program.
pub struct Joined {
    /// The program, without a `#!` line.
    pub code: String,
    /// The program's interpreter, as it follows `#!`.
    pub interpreter: String,
}

impl Translator<'_> {
    /// Returns the prelude in the body's language, or `None` if bash must run first.
    fn prelude_in_body_language(&self) -> Option<Vec<String>> {
        let language = self.batch.body.language;
        if language == Language::Bourne {
            return Some(self.prelude.clone());
        }
        // HTCondor's body is the argument of a shell.
        if self.target.capabilities().takes_submit_file {
            return None;
        }
        if language == Language::Csh {
            return self.prelude.iter().map(|line| in_csh(line)).collect();
        }
        let needs_shell = self
            .directives
            .iter()
            .any(|directive| directive.option == SHELL_OPTION);
        if needs_shell || !self.prelude.is_empty() {
            return None;
        }
        Some(Vec::new())
    }

    /// Puts the prelude before the body, and points any `-S` directive at the interpreter. Where
    /// the prelude cannot be put in the body's language, bash runs it and then the body.
    pub(super) fn join_prelude(&mut self, body: &str) -> Joined {
        let joined = match self.prelude_in_body_language() {
            Some(mut lines) => {
                lines.push(body.to_owned());
                Joined {
                    code: lines.join("\n"),
                    interpreter: self.batch.interpreter(),
                }
            }
            None => {
                let mut lines = Vec::new();
                // The body runs in another process, so the prelude's variables must be exported.
                if self.prelude.iter().any(|line| line.starts_with("job_")) {
                    lines.push("set -a".to_owned());
                }
                lines.extend_from_slice(&self.prelude);
                lines.push(self.batch.fed_to_interpreter(body));
                Joined {
                    code: lines.join("\n"),
                    interpreter: "/bin/bash".into(),
                }
            }
        };
        for directive in &mut self.directives {
            if directive.option == SHELL_OPTION {
                directive.value = Some(shell_path(&joined.interpreter));
            }
        }
        joined
    }
}
