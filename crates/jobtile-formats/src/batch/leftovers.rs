//! What a body takes from its scheduler in ways that no renaming reaches.

use std::collections::HashSet;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::Span;

use super::Batch;
use super::dialect::{fact_of, variable_for};
use super::phrase::Fact;
use super::shell::names;

const RUNS_ITS_ARGUMENTS: [&str; 10] = [
    "parallel", "xargs", "time", "timeout", "env", "nohup", "exec", "eval", "bash", "sh",
];

impl Batch {
    /// The scheduler's variables in text that the script's own shell does not expand: in single quotes, in a quoted
    /// here-document, or in another language.
    pub(super) fn hidden_variables(&self) -> impl Iterator<Item = Span> {
        let expanded: HashSet<usize> = self
            .body
            .references
            .iter()
            .map(|one| one.span.range.start)
            .collect();
        let code = super::lines(&self.body.source)
            .filter(|line| !line.text().trim_start().starts_with('#'));
        code.flat_map(move |line| {
            let text = line.text();
            let is_read = |(at, name): &(usize, &str)| {
                let (before, after) = (&text[..*at], &text[at + name.len()..]);
                // In `echo "SLURM_JOB_ID: $SLURM_JOB_ID"` the first is only a label.
                let is_word = before.ends_with(['$', '{']) && !after.starts_with('=')
                    || before.ends_with(['"', '\'']) && after.starts_with(['"', '\'']);
                self.dialect
                    .variable_prefixes()
                    .iter()
                    .any(|prefix| name.starts_with(prefix))
                    && is_word
                    && !expanded.contains(&(line.range.start + at))
            };
            let span = |(at, name): (usize, &str)| {
                line.source
                    .span(line.range.start + at..line.range.start + at + name.len())
            };
            names(text).filter(is_read).map(span).collect::<Vec<_>>()
        })
    }

    /// The variable of an array's index, if a program may count on finding it under that name.
    pub(super) fn inherited_index(&self) -> Option<&'static str> {
        if self.header.array.is_none() || self.dialect.name() == SchedulerName::Htcondor {
            return None;
        }
        let is_index = |span: &Span| fact_of(self.dialect, span.text()) == Some(Fact::ArrayIndex);
        let is_handed_on = self.body.references.iter().any(|one| is_index(&one.span))
            && !self.hidden_variables().any(|span| is_index(&span));
        variable_for(self.dialect, Fact::ArrayIndex).filter(|_| !is_handed_on)
    }

    /// The words that run one of the scheduler's commands, each with the command's name.
    pub(super) fn own_commands(&self) -> impl Iterator<Item = (&Span, &str)> {
        let each = self.body.commands.iter().flat_map(|command| {
            let arguments = command.words[1..]
                .iter()
                .filter(|_| RUNS_ITS_ARGUMENTS.contains(&command.name()));
            let inner = arguments
                .filter_map(|word| Some((&word.span, word.value.start().split(' ').next()?)));
            [(&command.words[0].span, command.name())]
                .into_iter()
                .chain(inner)
        });
        each.filter(|(_, name)| self.dialect.commands().split(' ').any(|own| own == *name))
    }
}
