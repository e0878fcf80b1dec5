//! Finds what a script's body takes from its scheduler in ways that renaming variables cannot
//! reach.

use std::collections::HashSet;

use jobtile_core::diagnostic::Span;
use jobtile_schedulers::directives::symbolic::JobVariable;

use crate::BatchScript;
use crate::shell::{Command, Language, names};
use crate::variables::{has_variable_prefix, meaning_of, variable_for};

const RUNS_ITS_ARGUMENTS: [&str; 10] = [
    "parallel", "xargs", "time", "timeout", "env", "nohup", "exec", "eval", "bash", "sh",
];

/// Whether a name between `before` and `after` is read as a variable, as in `$NAME` or
/// `env["NAME"]`. In `echo "SLURM_JOB_ID: $SLURM_JOB_ID"` the first name is only a label.
fn is_read_as_variable(before: &str, after: &str) -> bool {
    let is_expanded = before.ends_with(['$', '{']) && !after.starts_with('=');
    let is_quoted = before.ends_with(['"', '\'']) && after.starts_with(['"', '\'']);
    is_expanded || is_quoted
}

impl BatchScript {
    /// Returns the scheduler's variables in text that the script's own shell does not expand: in
    /// single quotes, in a quoted here-document, or in another language.
    pub(crate) fn hidden_variables(&self) -> impl Iterator<Item = Span> {
        let references = self.body.references.iter();
        let expanded: HashSet<usize> = references
            .map(|reference| reference.span.range.start)
            .collect();
        jobtile_schedulers::directives::lines::lines(&self.body.source)
            .flat_map(move |line| self.hidden_variables_in(&line, &expanded))
    }

    /// `expanded` holds the offsets of the variables that the shell does expand.
    fn hidden_variables_in(&self, line: &Span, expanded: &HashSet<usize>) -> Vec<Span> {
        let text = line.text();
        let mut hidden = Vec::new();
        if text.trim_start().starts_with('#') {
            return hidden;
        }
        for (offset, name) in names(text) {
            let start = line.range.start + offset;
            if has_variable_prefix(self.script_reader, name)
                && is_read_as_variable(&text[..offset], &text[offset + name.len()..])
                && !expanded.contains(&start)
            {
                hidden.push(line.source.span(start..start + name.len()));
            }
        }
        hidden
    }

    /// Returns the variable of an array's index, if a program may count on finding it under that
    /// name.
    pub(crate) fn inherited_index(&self) -> Option<&'static str> {
        if self.header.array.is_none() || self.script_reader.capabilities().takes_submit_file {
            return None;
        }
        let mut references = self.body.references.iter();
        let is_read_by_shell = references.any(|reference| self.is_array_index(&reference.span));
        // A script that reads the index itself is taken to pass it on to its programs.
        if is_read_by_shell
            && !self
                .hidden_variables()
                .any(|span| self.is_array_index(&span))
        {
            return None;
        }
        variable_for(self.script_reader, JobVariable::ArrayIndex)
    }

    fn is_array_index(&self, variable: &Span) -> bool {
        meaning_of(self.script_reader, variable.text()) == Some(JobVariable::ArrayIndex)
    }

    /// Returns the words that run one of the scheduler's commands, each with the command's name.
    pub(crate) fn scheduler_commands(&self) -> impl Iterator<Item = (&Span, &str)> {
        let mut found = Vec::new();
        for command in &self.body.commands {
            if self.is_scheduler_command(command.name()) && self.host_listing(command).is_none() {
                found.push((&command.words[0].span, command.name()));
            }
            if !RUNS_ITS_ARGUMENTS.contains(&command.name()) {
                continue;
            }
            for argument in &command.words[1..] {
                let name = argument.value.start().split(' ').next().unwrap_or_default();
                if self.is_scheduler_command(name) {
                    found.push((&argument.span, name));
                }
            }
        }
        found.into_iter()
    }

    /// Returns where the script asks its scheduler to unfold the list of the job's hosts.
    pub(crate) fn host_listings(&self) -> impl Iterator<Item = Span> {
        let commands = self.body.commands.iter();
        commands.filter_map(|command| self.host_listing(command))
    }

    /// Returns the words before the list, if a command is `scontrol show hostnames` with the job's own list.
    fn host_listing(&self, command: &Command) -> Option<Span> {
        let [name, verb, object, list] = &command.words[..] else {
            return None;
        };
        let variable = list.span.text().trim_matches(['"', '$', '{', '}']);
        let is_listing = self.body.language == Language::Bourne
            && self.interpreter().contains("bash")
            && self.is_scheduler_command(name.span.text())
            && verb.span.text() == "show"
            && matches!(object.span.text(), "hostname" | "hostnames")
            && list.value.is(JobVariable::HostNames)
            && meaning_of(self.script_reader, variable) == Some(JobVariable::HostNames);
        is_listing.then(|| name.span.to(&object.span))
    }

    fn is_scheduler_command(&self, name: &str) -> bool {
        self.script_reader
            .commands()
            .split(' ')
            .any(|command| command == name)
    }
}
