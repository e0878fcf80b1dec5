//! Works out where the scheduler writes the output of a script that is submitted without any
//! change.

use jobtile_schedulers::directives::header::{Header, Spanned};
use jobtile_schedulers::directives::symbolic::{JobVariable, SymbolicText};

use crate::BatchScript;

/// What is known about a job before it is submitted.
struct Submission<'a> {
    header: &'a Header,
    name: &'a str,
    home: &'a str,
    user: &'a str,
    /// What the scheduler appends to a path that the script states.
    suffix: SymbolicText,
    is_directory: &'a dyn Fn(&str) -> bool,
}

impl Submission<'_> {
    fn spell_variable(&self, variable: JobVariable) -> Option<String> {
        let text = match variable {
            JobVariable::JobName => self.name,
            JobVariable::Home => self.home,
            JobVariable::User => self.user,
            JobVariable::JobId if self.header.array.is_none() => "{{id}}",
            JobVariable::ArrayId => "{{number}}",
            JobVariable::ArrayIndex => "{{task}}",
            JobVariable::Item => "{{item}}",
            _ => return None,
        };
        Some(text.to_owned())
    }

    fn spell(&self, path: &SymbolicText) -> Option<String> {
        path.spelt(str::to_owned, |variable| self.spell_variable(variable))
    }

    /// Returns the path of one log. A stated path that is a directory gets the name `in_directory` appended.
    fn log_path(
        &self,
        directory: &str,
        stated: Option<&Spanned<SymbolicText>>,
        default: Option<SymbolicText>,
        in_directory: Option<SymbolicText>,
    ) -> Option<String> {
        let Some(stated) = stated else {
            return Some(resolve(directory, self.spell(&default?)?));
        };
        let path = resolve(directory, self.spell(&stated.value)?);
        if path.ends_with('/') || (self.is_directory)(&path) {
            let name = self.spell(&in_directory?)?;
            return Some(format!("{}/{name}", path.trim_end_matches('/')));
        }
        Some(path + &self.spell(&self.suffix)?)
    }
}

/// Puts a relative path under `directory`.
fn resolve(directory: &str, path: String) -> String {
    if path.starts_with('/') {
        path
    } else {
        format!("{directory}/{path}")
    }
}

impl BatchScript {
    /// Whether a log's relative path counts from the home directory. PBS starts its jobs there too, but brings their
    /// output back.
    pub(crate) fn writes_logs_at_home(&self) -> bool {
        self.header.starts_at_home && self.script_reader.first_lines().is_empty()
    }

    /// Returns the paths of standard output and standard error, where they can be worked out. They
    /// may hold the placeholders `{{id}}`, `{{number}}`, `{{task}}`, `{{task_id}}` and `{{item}}`.
    pub fn logs(
        &self,
        name: &str,
        submit_directory: &str,
        home: &str,
        user: &str,
        is_directory: &dyn Fn(&str) -> bool,
    ) -> [Option<String>; 2] {
        let header = &self.header;
        let submission = Submission {
            header,
            name,
            home,
            user,
            suffix: self.script_reader.log_suffix(header),
            is_directory,
        };
        let directory = if let Some(stated) = &header.directory {
            let Some(path) = submission.spell(&stated.value) else {
                return [None, None];
            };
            resolve(submit_directory, path)
        } else if self.writes_logs_at_home() {
            home.to_owned()
        } else {
            submit_directory.to_owned()
        };
        let defaults = self.script_reader.default_logs(header);
        let within = self.script_reader.logs_in_directory(header);
        let stdout = submission.log_path(
            &directory,
            header.stdout.as_ref(),
            defaults.stdout,
            within.stdout,
        );
        if header.joins_output {
            return [stdout, None];
        }
        let stderr = submission.log_path(
            &directory,
            header.stderr.as_ref(),
            defaults.stderr,
            within.stderr,
        );
        [stdout, stderr]
    }
}
