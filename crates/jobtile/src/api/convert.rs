//! The same job in another format.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::{self, FORMAT};
use jobtile_core::job::{Key, Support};
use jobtile_core::value::{Table, Value};
use jobtile_core::words::list;
use jobtile_formats::job::{canonical, write_jsdl, write_psij, write_saga};
use jobtile_formats::syntax::toml;
use jobtile_runtime::message::{Tell, emit};

use super::job::Job;

/// What [`Job::convert`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobFormat {
    /// A job file.
    Toml,
    /// The same keys in JSON.
    Json,
    /// JSDL 1.0, with its SPMD and sweep extensions.
    Jsdl,
    /// SAGA's attributes, one a line.
    Saga,
    /// PSI/J's JobSpec, in JSON.
    Psij,
}

/// A single component says nothing that the job cannot, but for its name. Returns whether it had one.
fn merge_single_component(table: &mut Table) -> bool {
    let Some(Value::List(items)) = table.get("component").map(|item| item.value.clone()) else {
        return false;
    };
    let [only] = &items[..] else { return false };
    let Some(own) = fields::table(&only.value).ok() else {
        return false;
    };
    let is_width_or_limit = |key: &str| {
        key.starts_with("processes_per_")
            || key.ends_with("s_per_process") && !key.starts_with("gpus")
    };
    if own.iter().any(|entry| {
        is_width_or_limit(&entry.key)
            && table
                .iter()
                .any(|top| is_width_or_limit(&top.key) && top != entry)
    }) {
        return false;
    }
    table.remove("component");
    table.set("processes", 1u32);
    own.iter()
        .filter(|entry| entry.key != "name")
        .for_each(|entry| table.set(&entry.key, entry.item.clone()));
    own.has("name")
}

impl Job {
    /// The same job in another format. What that cannot hold is told.
    pub fn convert(&self, to: JobFormat, tell: Tell<'_>) -> String {
        let mut has_lost_a_name = false;
        let merged = self.with(|draft| has_lost_a_name = merge_single_component(&mut draft.table));
        let (job, has_lost_a_name) = match &merged {
            Ok(merged) => (merged, has_lost_a_name),
            Err(_) => (self, false),
        };
        let (model, draft) = (job.model(), &job.model().draft);
        let unheld = draft
            .remarks
            .iter()
            .chain(&draft.impossible)
            .filter(|one| one.status > Support::Approximated);
        let mut losses: Vec<Diagnostic> = unheld
            .map(|one| {
                Diagnostic::warning(format!("{} is left out: {}", one.key, one.note))
                    .at(one.span.clone())
            })
            .collect();
        losses.extend(job.losses());
        losses.extend(
            has_lost_a_name
                .then(|| Diagnostic::warning("the name of the only component is left out")),
        );
        let mut secret: Vec<&str> = draft.credentials.keys().map(String::as_str).collect();
        secret.extend(draft.sweep_with_passwords.as_ref().map(|_| "the sweep"));
        losses.extend((!secret.is_empty()).then(|| {
            Diagnostic::warning(format!("the passwords of {} are left out", list(secret)))
                .hint("put them in ~/.netrc")
        }));
        let named = |keys: &[String]| list(keys.iter().map(|key| format!("`{key}`")));
        let table = Table::default()
            .with("format", FORMAT)
            .followed_by(canonical(&draft.table));
        let is_open = model
            .geometry
            .components
            .iter()
            .any(|part| part.processes.fixed().is_none());
        let processes = || {
            is_open
                .then(|| job.best_plan(None).ok())
                .flatten()
                .map(|plan| plan.processes())
        };
        let text = match to {
            JobFormat::Toml => toml::write(&table),
            JobFormat::Json => format!("{:#}\n", serde_json::json!(table)),
            JobFormat::Jsdl => {
                let (text, own) = write_jsdl(model, processes());
                let note = format!(
                    "only jobtile will read {} exactly, from its own namespace",
                    named(&own)
                );
                losses.extend((!own.is_empty()).then(|| Diagnostic::advice(note)));
                text
            }
            JobFormat::Saga | JobFormat::Psij => {
                let (title, (text, lost)) = if to == JobFormat::Saga {
                    ("SAGA", write_saga(model))
                } else {
                    ("PSI/J", write_psij(model, processes()))
                };
                let is_cut_short = to == JobFormat::Psij && model.walltime.is_none();
                losses.extend(is_cut_short.then(|| {
                    Diagnostic::warning(
                        "the job has no `walltime`, and PSI/J then gives it 10 minutes",
                    )
                }));
                let spans = lost.iter().filter_map(|key| draft.span(Key::named(key)?));
                losses.extend((!lost.is_empty()).then(|| {
                    Diagnostic::warning(format!(
                        "{title} cannot hold {} as the job has it",
                        named(&lost)
                    ))
                    .at(spans)
                }));
                text
            }
        };
        emit(tell, losses);
        text
    }
}
