//! Converts a script's body into the keys of a job: a `command` where that says it all, and
//! otherwise a `script`.

mod command;
mod script;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_core::value::{Item, Table};
use jobtile_schedulers::directives::header::{Array, IndexRange, Spanned};
use jobtile_schedulers::directives::symbolic::{JobVariable, Piece, SymbolicText};

use super::request::{number, put};
use crate::BatchScript;
use crate::shell::THREADS;

/// Returns an array's indices as the values of a sweep: a range where one will do, or else a list.
fn sweep_values(array: &Array) -> Item {
    let [IndexRange { first, last, step }] = array.ranges[..] else {
        return array.indices().map(number).collect::<Vec<_>>().into();
    };
    let mut range = Table::default()
        .with("from", number(first))
        .with("to", number(last));
    if step > 1 {
        range.set("step", number(step));
    }
    range.into()
}

/// Whether each task of an array gets a path of its own from this one.
fn differs_by_task(path: &SymbolicText) -> bool {
    path.0.iter().any(|piece| {
        matches!(
            piece,
            Piece::JobVariable(
                JobVariable::ArrayIndex
                    | JobVariable::JobId
                    | JobVariable::ArrayId
                    | JobVariable::Item
            )
        )
    })
}

impl BatchScript {
    /// Adds the keys for what the script runs, its input and output, and its array.
    pub(crate) fn add_program(&self, table: &mut Table, notes: &mut Vec<Diagnostic>) {
        if let Some(launch) = self.main_launch()
            && let Some(job) = self.with_command(table.clone(), launch)
        {
            *table = job;
        } else {
            self.add_script(table, notes);
        }
        self.add_paths(table, notes);
        self.add_sweep(table);
    }

    /// Writes a symbolic text as it stands in a job file, if that can be done.
    fn template(&self, text: &SymbolicText) -> Option<String> {
        self.template_after(SymbolicText::default(), &text.0)
    }

    /// Like [`Self::template`], for a path, which may begin with the home or the submit directory.
    fn path_template(&self, path: &SymbolicText) -> Option<String> {
        match &path.0[..] {
            [Piece::JobVariable(JobVariable::Home)] => self.template_after("~/".into(), &[]),
            [Piece::JobVariable(JobVariable::Home), rest @ ..] => {
                self.template_after("~".into(), rest)
            }
            [Piece::JobVariable(JobVariable::SubmitDirectory), rest @ ..] => {
                self.template_after(".".into(), rest)
            }
            _ => self.template(path),
        }
    }

    /// Appends `pieces` to `text`, with the job variables that the header settles filled in, and writes
    /// the result as a template.
    fn template_after(&self, mut text: SymbolicText, pieces: &[Piece]) -> Option<String> {
        for piece in pieces {
            let part = match piece {
                Piece::JobVariable(JobVariable::JobName) => {
                    self.header.name.as_ref()?.value.as_str().into()
                }
                Piece::JobVariable(JobVariable::ArrayIndex) if self.header.array.is_none() => {
                    "0".into()
                }
                other => SymbolicText(vec![other.clone()]),
            };
            text.push(part);
        }
        text.template()
    }

    /// Returns the variables that the scheduler gives the job, unless one cannot be written as a
    /// template.
    fn given_variables(&self) -> Option<Table> {
        let mut variables = Table::default();
        if let Some(name) = self.inherited_index() {
            variables.set(name, "{{task}}");
        }
        for (name, Spanned { value, span }) in &self.header.environment {
            if name != THREADS {
                variables.set(name, Item::at(self.template(value)?, span.clone()));
            }
        }
        Some(variables)
    }

    fn add_sweep(&self, table: &mut Table) {
        let Some(Spanned { value: array, span }) = &self.header.array else {
            return;
        };
        let mut sweep = Table::default().with("task", sweep_values(array));
        if !self.header.items.is_empty() {
            let series = sweep.with("item", self.header.items.clone());
            sweep = Table::default().with("series", vec![series]);
        }
        if let Some(max_running) = array.max_running {
            sweep.set("max_running", number(max_running));
        }
        put(table, Key::Sweep, sweep, span);
    }

    fn add_paths(&self, table: &mut Table, notes: &mut Vec<Diagnostic>) {
        let header = &self.header;
        let stderr = if header.joins_output {
            &header.stdout
        } else {
            &header.stderr
        };
        for (key, path) in [
            (Key::Stdin, &header.stdin),
            (Key::Stdout, &header.stdout),
            (Key::Stderr, stderr),
        ] {
            let Some(Spanned { value: path, span }) = path else {
                continue;
            };
            let is_shared_log =
                header.array.is_some() && key != Key::Stdin && !differs_by_task(path);
            if !is_shared_log
                && let Some(text) = self.path_template(path)
                && !text.ends_with('/')
            {
                put(table, key, text, span);
                continue;
            }
            let message = format!(
                "this path cannot be a job's `{}`, and is left out",
                key.name()
            );
            let warning = Diagnostic::warning(message)
                .at([span.clone()])
                .hint("`jobtile logs` shows a job's output");
            notes.push(warning);
        }
    }
}
