//! Converts a body into a job's `script`, with `jobtile run` in place of its launchers.

use std::collections::HashMap;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_core::value::Table;
use jobtile_formats::syntax::shell::quote;
use jobtile_schedulers::directives::symbolic::JobVariable;

use crate::BatchScript;
use crate::import::request::put;
use crate::launch::{Launch, LaunchKind};
use crate::layout::Group;
use crate::rewrite::{Rewrite, own_variable, set_hosts};
use crate::shell::Language;

/// The state of one conversion.
struct Converter<'a> {
    batch: &'a BatchScript,
    layout: Vec<Group<'a>>,
    rewrite: Rewrite<'a>,
    environment: Table,
    /// Lines of bash that come before the body.
    prelude: Vec<String>,
}

impl BatchScript {
    /// Adds `script`, with the `environment` and the `directory` that it needs.
    pub(crate) fn add_script(&self, table: &mut Table, notes: &mut Vec<Diagnostic>) {
        let mut converter = Converter {
            batch: self,
            layout: self.layout(),
            rewrite: Rewrite::new(self),
            environment: self.given_variables().unwrap_or_default(),
            prelude: Vec::new(),
        };
        let (replaced, kept): (Vec<&Launch>, Vec<&Launch>) = self
            .launches
            .iter()
            .partition(|launch| converter.can_replace(launch));
        converter.replace_variables(&replaced);
        converter.add_directory(table);
        converter.rewrite.remove_directives();
        for launch in replaced {
            converter.replace_launch(launch);
        }
        for launch in kept {
            if launch.launch_kind != LaunchKind::Nothing && !launch.command.is_dead {
                converter.rewrite.note(
                    &launch.span,
                    "this launch stays as it is, so jobtile does not bind its ranks".into(),
                    "start them with `jobtile run`",
                );
            }
        }
        converter.finish(table, notes);
    }
}

impl Converter<'_> {
    fn can_replace(&self, launch: &Launch) -> bool {
        self.batch.is_replaceable(launch) && launch.blocks.len() == 1 && self.layout.len() == 1
    }

    /// Renames the scheduler's variables that the body reads, and gives the new ones their values.
    fn replace_variables(&mut self, replaced: &[&Launch]) {
        let uses = self.rewrite.uses(replaced, true);
        let mut names = HashMap::new();
        for usage in &uses {
            let name = own_variable(usage.variable).to_owned();
            let is_first_use = names.insert(usage.variable, name).is_none();
            if is_first_use {
                self.provide(usage.variable);
            }
        }
        self.rewrite.rename(&uses, &names);
    }

    /// Sets a job variable: in the job's `environment` if possible, and else in the
    /// prelude.
    fn provide(&mut self, variable: JobVariable) {
        let batch = self.batch;
        let name = own_variable(variable);
        if let Some(count) = batch.header.count(variable) {
            self.environment.set(name, count.to_string());
            return;
        }
        if let Some(text) = batch.template(&variable.into()) {
            self.environment.set(name, text);
            return;
        }
        let line = match variable {
            JobVariable::Home | JobVariable::User => return,
            JobVariable::Slots => format!("export {name}={}", self.slots()),
            JobVariable::SubmitDirectory => format!("export {name}=$PWD"),
            variable if variable.lists_hosts() => {
                let list = "cat \"$JOBTILE_HOSTFILE\"";
                let assignment = set_hosts(variable, list, "\"$JOBTILE_NODES\"", &self.slots());
                format!("{assignment}\nexport {name}")
            }
            _ => {
                let message = format!("the script reads `{name}`, which a job is not told");
                self.rewrite
                    .note(&batch.size_span(), message, "set it in [environment]");
                return;
            }
        };
        self.prelude.push(line);
    }

    /// Returns shell code for the number of slots that the scheduler would have given.
    fn slots(&self) -> String {
        let slots = self.batch.header.slots();
        if !self.batch.fills_its_range(&self.layout) {
            return slots.to_string();
        }
        let slots_per_rank = slots / self.layout[0].processes;
        format!("$((JOBTILE_SIZE * {slots_per_rank}))")
    }

    /// Starts the body in the directory where the scheduler would have.
    fn add_directory(&mut self, table: &mut Table) {
        let batch = self.batch;
        if let Some(stated) = &batch.header.directory
            && let Some(directory) = batch.path_template(&stated.value)
        {
            // The prelude may read the submit directory from `$PWD`, so it must run before the
            // change.
            if self.prelude.is_empty() {
                put(table, Key::Directory, directory, &batch.size_span());
            } else {
                // In quotes, the shell would not take `~` for the home directory.
                let word = match directory.strip_prefix("~/") {
                    Some("") => "~".into(),
                    Some(rest) => format!("~/{}", quote(rest)),
                    None => quote(&directory).into_owned(),
                };
                self.prelude.push(format!("cd -- {word}"));
            }
        } else if batch.header.starts_at_home && !batch.changes_directory_first() {
            self.prelude.push("cd".into());
        }
    }

    fn replace_launch(&mut self, launch: &Launch) {
        let block = &launch.blocks[0];
        let mut line = "jobtile run ".to_owned();
        let mut threads = block.threads();
        if !self.batch.is_whole_job(launch, &self.layout) {
            let ranks = self.batch.ranks_of(launch).map_or(1, |ranks| ranks[0]);
            line += &format!("-n {ranks} ");
            threads = threads.or(block.cpus.known());
        }
        if let Some(threads) = threads
            && threads != self.layout[0].threads
        {
            line += &format!("-t {threads} ");
        }
        let program = self.rewrite.program(launch, block);
        let mut lines = self.rewrite.exports(launch);
        lines.push(format!("{line}-- {program}"));
        self.rewrite.lost_options(launch);
        self.rewrite.relaunch(launch, lines);
    }

    fn finish(mut self, table: &mut Table, notes: &mut Vec<Diagnostic>) {
        let (opening, code) = self.rewrite.split_body(Some(0));
        let mut body = (opening + &code).trim_matches('\n').to_owned();
        if self.batch.body.language != Language::Bourne {
            body = self.batch.fed_to_interpreter(&body);
        }
        self.prelude.push(body + "\n");
        let script = self.prelude.join("\n");
        if !script.trim().is_empty() {
            // A batch script goes on after a failure unless it says otherwise, and a job's `script`
            // does not.
            let script = format!("set +e\n{script}");
            put(table, Key::Script, script, &self.batch.size_span());
        }
        if !self.environment.is_empty() {
            table.set(Key::Environment.name(), self.environment);
        }
        notes.append(&mut self.rewrite.notes);
    }
}
