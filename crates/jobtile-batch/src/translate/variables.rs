//! Gives the body what the old scheduler told its job, from what the new scheduler tells it.

use std::collections::HashMap;

use jobtile_formats::syntax::shell::quote;
use jobtile_schedulers::directives::header::{Array, Header, IndexRange, Spanned};
use jobtile_schedulers::directives::symbolic::{JobVariable, SymbolicText};
use jobtile_schedulers::traits::Placeholder;

use super::{Log, Translator};
use crate::launch::{Launch, LaunchKind};
use crate::rewrite::{own_variable, set_hosts};
use crate::shell::{Language, THREADS};
use crate::variables::variable_for;

/// Turns `$name` into `${name}`, so that a letter can follow it.
fn braced(code: String) -> String {
    if code.ends_with(')') {
        code
    } else {
        format!("${{{}}}", &code[1..])
    }
}

/// Writes a symbolic text as one word of shell, if it holds no job variables but the user and the home directory.
fn shell_word(value: &SymbolicText) -> Option<String> {
    if value.0.is_empty() {
        return Some("''".into());
    }
    value.spelt(
        |text| quote(text).into(),
        |variable| match variable {
            JobVariable::Home | JobVariable::User => {
                Some(format!("\"${}\"", own_variable(variable)))
            }
            _ => None,
        },
    )
}

/// Returns shell code for the task's position in `array`, counted from `origin`. `variable` holds
/// the task's index.
fn position_from(origin: u64, variable: &str, array: &Array) -> String {
    let shift = origin as i64 - array.ranges[0].first as i64;
    if shift == 0 {
        return format!("${variable}");
    }
    let sign = if shift < 0 { '-' } else { '+' };
    format!("$(({variable} {sign} {}))", shift.abs())
}

/// Returns shell code for a task's index in the `old` array, where `variable` holds its index in
/// the `new` one.
fn old_index(old: &Array, new: &Array, variable: &str) -> String {
    if old == new {
        return format!("${variable}");
    }
    match old.ranges[..] {
        [IndexRange { first, step: 1, .. }] => position_from(first, variable, new),
        [IndexRange { first, step, .. }] => {
            // The position becomes a factor within another `$((...))`.
            let position = position_from(0, variable, new)
                .replace("$((", "(")
                .replace("))", ")");
            let position = position.trim_start_matches('$');
            format!("$(({first} + {step} * {position}))")
        }
        _ => {
            let mut commands = Vec::new();
            for IndexRange { first, last, step } in &old.ranges {
                if first == last {
                    commands.push(format!("echo {first}"));
                } else {
                    commands.push(format!("seq {first} {step} {last}"));
                }
            }
            let list = commands.join("; ");
            let line = braced(position_from(1, variable, new));
            format!("$({{ {list}; }} | sed -n \"{line}p\")")
        }
    }
}

/// Shell code that tells which task of the old array is running.
struct Task {
    /// The index that the old scheduler would have given.
    index: String,
    /// The task's position among all tasks, counted from 1.
    position: String,
}

impl Translator<'_> {
    /// Returns the `OMP_NUM_THREADS` for a script that leaves it to its scheduler, if the old one sets it.
    pub(super) fn implicit_threads(&self) -> Option<u64> {
        let batch = self.batch;
        let exported = batch.script_reader.exported_threads(&batch.header)?;
        let layout = batch.layout();
        let [group] = &layout[..] else { return None };
        let is_read = batch
            .body
            .references
            .iter()
            .any(|reference| reference.span.text() == THREADS);
        if group.block.is_some_and(|block| batch.sets_threads(block)) {
            return is_read.then_some(exported.value);
        }
        Some(group.threads)
    }

    /// Has the script itself open the logs that no directive can name, or else warns that they get other names.
    pub(super) fn redirect_logs(&mut self, logs: &[Log], array: Option<&Array>) {
        let batch = self.batch;
        let title = self.target_title();
        let mut redirections = Vec::new();
        for Log { path, redirection } in logs {
            // A file that is opened twice is written from its start twice.
            if *redirection == "2>" && !redirections.is_empty() && logs[0].path.value == path.value
            {
                redirections.push("2>&1".into());
                continue;
            }
            // The old scheduler took a relative path from where the job starts, which is where the prelude ends.
            let starts_elsewhere =
                batch.header.starts_at_home && !path.value.start().starts_with('/');
            let can_open = batch.body.language == Language::Bourne
                && !self.target.capabilities().takes_submit_file
                && !starts_elsewhere;
            let word = path.value.spelt(
                |text| quote(text).into(),
                |variable| self.in_path(variable, array),
            );
            match word {
                Some(word) if can_open && !word.ends_with('/') && !word.contains(':') => {
                    redirections.push(match *redirection {
                        "&>" => format!(">{word} 2>&1"),
                        other => format!("{other}{word}"),
                    });
                }
                _ => {
                    let message = format!(
                        "{title} cannot be given this name for a log, so it uses its usual one"
                    );
                    self.rewrite.note(&path.span, message, "name the log anew");
                }
            }
        }
        if !redirections.is_empty() {
            self.prelude
                .push(format!("exec {}", redirections.join(" ")));
        }
    }

    /// Returns shell code for a job variable in a path.
    fn in_path(&self, variable: JobVariable, array: Option<&Array>) -> Option<String> {
        let target = self.target;
        let job_id = target.placeholder(Placeholder::JobId);
        let code = match variable {
            JobVariable::JobName => return Some(quote(&self.asked.job.name).into()),
            JobVariable::Home | JobVariable::User => format!("${}", own_variable(variable)),
            JobVariable::ArrayIndex => self.task(array).index,
            JobVariable::JobId if array.is_none() || target.capabilities().gives_tasks_job_ids => {
                job_id.into()
            }
            JobVariable::JobId => format!("{}.{}", self.array_id()?, self.task(array).index),
            JobVariable::ArrayId if array.is_none() => job_id.into(),
            JobVariable::ArrayId => self.array_id()?,
            _ => return None,
        };
        Some(format!("\"{code}\""))
    }

    /// Returns shell code for the id that all tasks of the new array share.
    fn array_id(&self) -> Option<String> {
        match self.target.shell_for(JobVariable::ArrayId) {
            Some(code) => Some(code.into()),
            None => {
                variable_for(self.target, JobVariable::ArrayId).map(|name| format!("${{{name}}}"))
            }
        }
    }

    /// Adds lines to the prelude for the directory, the input and the variables that the old
    /// directives gave the job.
    pub(super) fn restore_environment(&mut self) {
        let header = &self.batch.header;
        // A scheduler has first lines only if it starts its jobs in the home directory.
        let leave_home = self.target.first_lines();
        if !header.starts_at_home {
            for line in leave_home {
                self.prelude.push(format!("{line} || exit"));
            }
        } else if leave_home.is_empty() && !self.batch.changes_directory_first() {
            self.prelude.push("cd || exit".into());
        }
        self.prelude.extend_from_slice(&self.asked.job.setup);
        if let Some(directory) = &header.directory
            && let Some(word) = self.carry_over(directory)
        {
            self.prelude.push(format!("cd {word} || exit"));
        }
        if let Some(path) = &header.stdin
            && let Some(word) = self.carry_over(path)
        {
            self.prelude.push(format!("exec <{word}"));
        }
        for (name, value) in &header.environment {
            if let Some(word) = self.carry_over(value) {
                self.prelude.push(format!("export {name}={word}"));
            }
        }
        if let Some(threads) = self.implicit_threads() {
            self.prelude.push(format!("export {THREADS}={threads}"));
        } else if self.narrows_lone_program() {
            self.prelude.push(format!("unset {THREADS}"));
        }
    }

    /// Whether the new scheduler would give one slot's threads to a program that had all of a host's slots to itself,
    /// and was told no number of threads.
    fn narrows_lone_program(&self) -> bool {
        let batch = self.batch;
        let is_lone = batch.main_launch().is_some_and(|launch| {
            launch.launch_kind == LaunchKind::Nothing && launch.blocks[0].threads.is_none()
        });
        is_lone
            && batch.header.parts[0].slots() > batch.header.exact_nodes().unwrap_or(1)
            && self.target.exported_threads(&self.new_header()).is_some()
    }

    /// Replaces `scontrol show hostnames $LIST` by what splits the new list of the job's hosts, which is never folded.
    pub(super) fn replace_host_listings(&mut self) {
        if !self.changes_scheduler() {
            return;
        }
        for span in self.batch.host_listings() {
            self.rewrite.replace(span.range, "tr , '\\n' <<<".into());
        }
    }

    /// Writes a directive's value as a word of shell, or warns that it cannot be done.
    fn carry_over(&mut self, stated: &Spanned<SymbolicText>) -> Option<String> {
        let word = shell_word(&stated.value);
        if word.is_none() {
            let message = format!("`{}` is not carried over", stated.span.text());
            self.rewrite
                .note(&stated.span, message, "write it into the script's body");
        }
        word
    }

    /// Whether a job variable has the same value under the `new` header and array as under the old ones.
    fn keeps_value(&self, variable: JobVariable, new: &Header, array: Option<&Array>) -> bool {
        let old = &self.batch.header;
        match variable {
            JobVariable::Nodes | JobVariable::HostNames => true,
            JobVariable::JobName => new
                .name
                .as_ref()
                .is_some_and(|name| name.value == self.asked.job.name),
            JobVariable::ArrayIndex => array == old.array.as_ref().map(|array| &array.value),
            variable if variable.lists_hosts() => old.slots() == new.slots(),
            variable if variable.is_count() => {
                old.count(variable).is_some() && old.count(variable) == new.count(variable)
            }
            _ => true,
        }
    }

    /// Returns the new scheduler's name for a job variable, if it will hold the same as the old one.
    fn equivalent_variable(
        &self,
        mut variable: JobVariable,
        new: &Header,
        array: Option<&Array>,
    ) -> Option<&'static str> {
        if self.target.capabilities().takes_submit_file || !self.keeps_value(variable, new, array) {
            return None;
        }
        if variable == JobVariable::ArrayId && array.is_none() {
            variable = JobVariable::JobId;
        }
        if self.target.unset(variable, new).is_some() {
            return None;
        }
        variable_for(self.target, variable)
    }

    /// Returns shell code that identifies the running task, given the new scheduler's `array`.
    fn task(&self, array: Option<&Array>) -> Task {
        let Some(Spanned { value: old, .. }) = &self.batch.header.array else {
            return Task {
                index: "0".into(),
                position: "1".into(),
            };
        };
        if let Some(new) = array
            && let Some(variable) = variable_for(self.target, JobVariable::ArrayIndex)
        {
            return Task {
                index: old_index(old, new, variable),
                position: braced(position_from(1, variable, new)),
            };
        }
        // Without an array, the index is the script's first argument.
        Task {
            index: format!("${{1:-{}}}", old.ranges[0].first),
            position: "$((${1:-0} + 1))".into(),
        }
    }

    /// Returns shell code that sets the [`own_variable`] of a job variable, if its value can be had.
    fn assignment(
        &self,
        variable: JobVariable,
        new: &Header,
        array: Option<&Array>,
    ) -> Option<String> {
        let old = &self.batch.header;
        let target = self.target;
        if variable.lists_hosts() {
            let list = target.hosts_of_slots(new.slots())?;
            let allocated = new.slots().to_string();
            let wanted = old.slots().to_string();
            return Some(set_hosts(variable, &list, &allocated, &wanted));
        }
        let value = match variable {
            JobVariable::Nodes => target.placeholder(Placeholder::Nodes).into(),
            JobVariable::Slots => old.slots().to_string(),
            variable if variable.is_count() => old.count(variable)?.to_string(),
            JobVariable::JobId | JobVariable::ArrayId => target
                .shell_for(variable)
                .unwrap_or(target.placeholder(Placeholder::JobId))
                .into(),
            JobVariable::JobName => quote(&self.asked.job.name).into(),
            JobVariable::SubmitDirectory => "$PWD".into(),
            JobVariable::Queue => quote(self.asked.job.geometry.queue.as_deref()?).into(),
            JobVariable::ArrayIndex => self.task(array).index,
            JobVariable::Item => {
                let items: Vec<_> = old.items.iter().map(|item| quote(item)).collect();
                let items = items.join(" ");
                let line = self.task(array).position;
                format!("$(printf '%s\\n' {items} | sed -n \"{line}p\")")
            }
            _ => return None,
        };
        Some(format!("{}={value}", own_variable(variable)))
    }

    /// Warns if the script reads a `TMPDIR` that is no longer the job's own, since scripts go there
    /// and empty it.
    fn note_lost_tmpdir(&mut self) {
        if !self.batch.script_reader.capabilities().creates_tmpdir
            || self.target.capabilities().creates_tmpdir
        {
            return;
        }
        let mut references = self.batch.body.references.iter();
        let Some(reference) =
            references.find(|reference| !reference.is_own && reference.span.text() == "TMPDIR")
        else {
            return;
        };
        let title = self.target_title();
        let message =
            format!("`TMPDIR` was the job's own, and under {title} it may be shared or not set");
        let hint = "make one, as with `TMPDIR=$(mktemp -d)`";
        self.rewrite.note(&reference.span, message, hint);
    }

    /// Renames the old scheduler's variables in the body: to the new scheduler's where those hold
    /// the same, and else to variables that the prelude sets.
    pub(super) fn replace_variables(&mut self, replaced: &[&Launch], array: Option<&Array>) {
        let uses = self.rewrite.uses(replaced, self.changes_scheduler());
        let new = self.new_header();
        let mut names = HashMap::new();
        let mut lines = Vec::new();
        for usage in &uses {
            let variable = usage.variable;
            if names.contains_key(&variable) {
                continue;
            }
            if let Some(name) = self.equivalent_variable(variable, &new, array) {
                names.insert(variable, name.to_owned());
                continue;
            }
            let name = own_variable(variable);
            names.insert(variable, name.to_owned());
            // `HOME` and `USER` are set under any scheduler.
            if matches!(variable, JobVariable::Home | JobVariable::User) {
                continue;
            }
            if let Some(line) = self.assignment(variable, &new, array) {
                lines.push(line);
            } else {
                let title = self.target_title();
                let old_name = usage.span.text();
                let message =
                    format!("{title} has nothing for `{old_name}`, so `{name}` is not set");
                self.rewrite.note(&usage.span, message, "set it");
            }
        }
        if let Some(name) = self.batch.inherited_index() {
            let index = self.task(array).index;
            if index != format!("${name}") {
                lines.push(format!("export {name}={index}"));
            }
        }
        if self.target.capabilities().takes_submit_file
            && array.is_some()
            && let Some(name) = variable_for(self.target, JobVariable::ArrayIndex)
        {
            self.add_directives([format!("environment = \"{name}=$(Process)\"")]);
        }
        self.rewrite.rename(&uses, &names);
        self.note_lost_tmpdir();
        // These go before any `cd`, since one of them may read the directory that the job starts
        // in.
        self.prelude.splice(0..0, lines);
    }
}
