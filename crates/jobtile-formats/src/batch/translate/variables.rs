//! What the old scheduler told its job, from what the new one does.

use std::collections::HashMap;

use jobtile_core::cluster::SchedulerName;

use super::Translator;
use crate::batch::dialect::variable_for;
use crate::batch::header::{Array, At, Header};
use crate::batch::launch::Launch;
use crate::batch::phrase::{Fact, Phrase};
use crate::batch::rewrite::{own_variable, set_hosts};
use crate::batch::shell::THREADS;
use crate::command::quote;

/// So that a letter can follow it.
fn braced(code: String) -> String {
    if code.ends_with(')') {
        code
    } else {
        format!("${{{}}}", &code[1..])
    }
}

impl Translator<'_> {
    fn as_shell(&self, phrase: &Phrase) -> Option<String> {
        let fact = |fact| {
            matches!(fact, Fact::Home | Fact::User).then(|| format!("\"${}\"", own_variable(fact)))
        };
        if phrase.0.is_empty() {
            Some("''".into())
        } else {
            phrase.spelt(|text| quote(text).into(), fact)
        }
    }

    /// The threads that the old scheduler gave each rank, by a variable or by its cores, where the new one might not.
    pub(super) fn unstated_threads(&self) -> Option<u64> {
        let (batch, layout) = (self.batch, self.batch.layout());
        let [only] = &layout[..] else { return None };
        let is_given = only.threads > 1 || batch.dialect.exported_threads(&batch.header).is_some();
        (is_given && !only.block.is_some_and(|block| batch.sets_threads(block)))
            .then_some(only.threads)
    }

    /// The folder, the input and the variables that the old directives gave the job.
    pub(super) fn surroundings(&mut self) {
        let (batch, header) = (self.batch, &self.batch.header);
        let mut lines: Vec<String> = self.asked.job.setup.clone();
        let mut add = |stated: &At<Phrase>, line: &dyn Fn(&str) -> String| match self
            .as_shell(&stated.value)
        {
            Some(word) => lines.push(line(&word)),
            None => self.rewrite.note(
                &stated.span,
                format!("`{}` is not carried over", stated.span.text()),
                "write it into the script's body",
            ),
        };
        header
            .directory
            .iter()
            .for_each(|directory| add(directory, &|word| format!("cd {word} || exit")));
        header
            .stdin
            .iter()
            .for_each(|path| add(path, &|word| format!("exec <{word}")));
        header
            .environment
            .iter()
            .for_each(|(name, value)| add(value, &|word| format!("export {name}={word}")));
        let starts_at_home = !self.target.first_lines().is_empty();
        match (header.starts_at_home, starts_at_home) {
            (true, false) if !batch.finds_its_folder() => lines.insert(0, "cd || exit".into()),
            (false, true) => {
                _ = lines.splice(
                    0..0,
                    self.target
                        .first_lines()
                        .iter()
                        .map(|line| format!("{line} || exit")),
                )
            }
            _ => {}
        }
        lines.extend(
            self.unstated_threads()
                .map(|threads| format!("export {THREADS}={threads}")),
        );
        self.prelude.extend(lines);
    }

    /// The new scheduler's variable for a fact, if it will hold the same.
    fn same_variable(
        &self,
        fact: Fact,
        new: &Header,
        array: Option<&Array>,
    ) -> Option<&'static str> {
        let old = &self.batch.header;
        let is_same = match fact {
            _ if self.target.name() == SchedulerName::Htcondor => false,
            Fact::Nodes => true,
            _ if fact.lists_hosts() => old.slots() == new.slots() || fact == Fact::HostNames,
            Fact::ArrayIndex => array == old.array.as_ref().map(|array| &array.value),
            _ if fact.is_count() => old.count(fact).is_some() && old.count(fact) == new.count(fact),
            _ => true,
        };
        let fact = if fact == Fact::ArrayId && array.is_none() {
            Fact::JobId
        } else {
            fact
        };
        variable_for(self.target, fact)
            .filter(|_| is_same && self.target.unset(fact, new).is_none())
    }

    /// Shell code for the script's own index, and for the position of that from 1.
    fn index(&self, array: Option<&Array>) -> (String, String) {
        let Some(At { value: old, .. }) = &self.batch.header.array else {
            return ("0".into(), "1".into());
        };
        let (Some(new), Some(variable)) = (array, variable_for(self.target, Fact::ArrayIndex))
        else {
            return (
                format!("${{1:-{}}}", old.ranges[0].0),
                "$((${1:-0} + 1))".into(),
            );
        };
        let shifted = |by: i64| match by - new.ranges[0].0 as i64 {
            0 => format!("${variable}"),
            by => format!(
                "$(({variable} {} {}))",
                if by < 0 { '-' } else { '+' },
                by.abs()
            ),
        };
        let index = match old.ranges[..] {
            _ if old == new => format!("${variable}"),
            [(first, _, 1)] => shifted(first as i64),
            [(first, _, step)] => format!(
                "$(({first} + {step} * {}))",
                shifted(0)
                    .replace("$((", "(")
                    .replace("))", ")")
                    .trim_start_matches('$')
            ),
            _ => {
                let each = old.ranges.iter().map(|(first, last, step)| {
                    if first == last {
                        format!("echo {first}")
                    } else {
                        format!("seq {first} {step} {last}")
                    }
                });
                format!(
                    "$({{ {}; }} | sed -n \"{}p\")",
                    each.collect::<Vec<_>>().join("; "),
                    braced(shifted(1))
                )
            }
        };
        (index, braced(shifted(1)))
    }

    /// Shell code that sets our own variable for a fact.
    fn setting(&self, fact: Fact, new: &Header, array: Option<&Array>) -> Option<String> {
        let (old, target) = (&self.batch.header, self.target);
        let value = match fact {
            Fact::Home | Fact::User => return Some(String::new()),
            _ if fact.lists_hosts() => {
                return Some(set_hosts(
                    fact,
                    &target.hosts_of_slots(new.slots())?,
                    &new.slots().to_string(),
                    &old.slots().to_string(),
                ));
            }
            Fact::Nodes => target.placeholder("nodes").into(),
            Fact::Slots => old.slots().to_string(),
            _ if fact.is_count() => old.count(fact)?.to_string(),
            Fact::JobId | Fact::ArrayId => target
                .shell_for(fact)
                .unwrap_or(target.placeholder("job_id"))
                .into(),
            Fact::JobName => quote(&self.asked.job.name).into(),
            Fact::SubmitFolder => "$PWD".into(),
            Fact::Queue => quote(self.asked.job.geometry.queue.as_deref()?).into(),
            Fact::ArrayIndex => self.index(array).0,
            Fact::Item => {
                let items: Vec<_> = old.items.iter().map(|item| quote(item)).collect();
                format!(
                    "$(printf '%s\\n' {} | sed -n \"{}p\")",
                    items.join(" "),
                    self.index(array).1
                )
            }
            _ => return None,
        };
        Some(format!("{}={value}", own_variable(fact)))
    }

    /// Scripts go there, and empty it.
    fn note_scratch_folder(&mut self) {
        let makes_one = |name| {
            matches!(
                name,
                SchedulerName::Sge | SchedulerName::Pbs | SchedulerName::Torque
            )
        };
        let is_lost = makes_one(self.batch.dialect.name()) && !makes_one(self.target.name());
        let mut references = self
            .batch
            .body
            .references
            .iter()
            .filter(|one| is_lost && !one.is_own);
        if let Some(one) = references.find(|one| one.span.text() == "TMPDIR") {
            let message = format!(
                "`TMPDIR` was the job's own, and under {} it may be shared or not set",
                self.title()
            );
            self.rewrite.note(
                &one.span,
                message,
                "make one, as with `TMPDIR=$(mktemp -d)`",
            );
        }
    }

    pub(super) fn variables(&mut self, replaced: &[&Launch], array: Option<Array>) {
        let (uses, new) = (
            self.rewrite.uses(replaced, self.is_moved()),
            self.new_header(),
        );
        let (mut names, mut lines) = (HashMap::new(), Vec::new());
        for one in &uses {
            if names.contains_key(&one.fact) {
                continue;
            }
            let same = self.same_variable(one.fact, &new, array.as_ref());
            match same
                .map(|_| String::new())
                .or_else(|| self.setting(one.fact, &new, array.as_ref()))
            {
                Some(line) => lines.extend(Some(line).filter(|line| !line.is_empty())),
                None => self.rewrite.note(
                    &one.span,
                    format!(
                        "{} has nothing for `{}`, so `{}` is not set",
                        self.title(),
                        one.span.text(),
                        own_variable(one.fact)
                    ),
                    "set it",
                ),
            }
            names.insert(one.fact, same.unwrap_or(own_variable(one.fact)).to_owned());
        }
        if let Some(name) = self.batch.inherited_index() {
            let index = self.index(array.as_ref()).0;
            lines.extend((index != format!("${name}")).then(|| format!("export {name}={index}")));
        }
        if let Some(name) = variable_for(self.target, Fact::ArrayIndex)
            .filter(|_| self.target.name() == SchedulerName::Htcondor && array.is_some())
        {
            self.add([format!("environment = \"{name}=$(Process)\"")]);
        }
        self.rewrite.rename(&uses, &names);
        self.note_scratch_folder();
        // Before any `cd`, since one of them may be the folder that the job starts in.
        self.prelude.splice(0..0, lines);
    }
}
