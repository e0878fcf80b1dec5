//! The same job in another format.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::{self, FORMAT};
use jobtile_core::job::{Draft, Key, Support};
use jobtile_core::value::{Table, Value};
use jobtile_core::words::list;
use jobtile_formats::job::{canonical, write_jsdl, write_psij, write_saga};
use jobtile_formats::syntax::toml;
use jobtile_runtime::message::{Tell, emit};

use super::Job;

/// What [`Job::convert`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum JobFormat {
    /// A job file.
    #[cfg_attr(feature = "clap", value(help = None))]
    Toml,
    /// The same keys in JSON.
    #[cfg_attr(feature = "clap", value(help = None))]
    Json,
    /// JSDL 1.0, with its SPMD and sweep extensions.
    #[cfg_attr(feature = "clap", value(help = None))]
    Jsdl,
    /// SAGA's attributes, one a line.
    #[cfg_attr(feature = "clap", value(help = None))]
    Saga,
    /// PSI/J's JobSpec, in JSON.
    #[cfg_attr(feature = "clap", value(help = None))]
    Psij,
}

/// Whether a key sets the CPUs of a process, or limits the processes in some part of a node.
fn is_width_or_limit(key: &str) -> bool {
    key.starts_with("processes_per_")
        || (key.ends_with("s_per_process") && !key.starts_with("gpus"))
}

/// Whether the job and its component both have a width or a limit, and these differ.
fn has_conflicting_geometry(job: &Table, component: &Table) -> bool {
    for entry in component
        .iter()
        .filter(|entry| is_width_or_limit(&entry.key))
    {
        if job
            .iter()
            .any(|outer| is_width_or_limit(&outer.key) && outer != entry)
        {
            return true;
        }
    }
    false
}

/// Moves the keys of a job's only component into the job itself, which can say all of them but the name. Returns
/// whether a name was lost.
fn merge_single_component(table: &mut Table) -> bool {
    let Some(Value::List(items)) = table.get("component").map(|item| item.value.clone()) else {
        return false;
    };
    let [only] = &items[..] else { return false };
    let Ok(component) = fields::table(&only.value) else {
        return false;
    };
    if has_conflicting_geometry(table, component) {
        return false;
    }
    table.remove("component");
    table.set("processes", 1u32);
    for entry in component.iter() {
        if entry.key != "name" {
            table.set(&entry.key, entry.item.clone());
        }
    }
    component.has("name")
}

fn quoted_list(keys: &[String]) -> String {
    list(keys.iter().map(|key| format!("`{key}`")))
}

/// A warning for each requirement of a document that no job file can hold.
fn unsupported_requirements(draft: &Draft) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for requirement in draft.remarks.iter().chain(&draft.impossible) {
        if requirement.status > Support::Approximated {
            let message = format!("{} is left out: {}", requirement.key, requirement.note);
            warnings.push(Diagnostic::warning(message).at(requirement.span.clone()));
        }
    }
    warnings
}

/// A warning if the job has passwords, which are never written.
fn omitted_passwords(draft: &Draft) -> Option<Diagnostic> {
    let mut holders: Vec<&str> = draft.credentials.keys().map(String::as_str).collect();
    if draft.sweep_with_passwords.is_some() {
        holders.push("the sweep");
    }
    if holders.is_empty() {
        return None;
    }
    let warning = Diagnostic::warning(format!("the passwords of {} are left out", list(holders)));
    Some(warning.hint("put them in ~/.netrc"))
}

/// A warning if there are `keys` that the format called `title` cannot hold.
fn lost_keys(draft: &Draft, title: &str, keys: &[String]) -> Option<Diagnostic> {
    if keys.is_empty() {
        return None;
    }
    let message = format!(
        "{title} cannot hold {} as the job has it",
        quoted_list(keys)
    );
    let spans = keys.iter().filter_map(|key| draft.span(Key::named(key)?));
    Some(Diagnostic::warning(message).at(spans))
}

/// Writes the job in another format, and tells what that cannot hold.
pub(super) fn convert(original: &Job, to: JobFormat, tell: Tell<'_>) -> String {
    let mut has_lost_a_name = false;
    let merged = original.with(|draft| has_lost_a_name = merge_single_component(&mut draft.table));
    let job = merged.as_ref().unwrap_or(original);
    let draft = &job.model().draft;

    let mut losses = unsupported_requirements(draft);
    losses.extend(job.losses());
    if merged.is_ok() && has_lost_a_name {
        losses.push(Diagnostic::warning(
            "the name of the only component is left out",
        ));
    }
    losses.extend(omitted_passwords(draft));
    let text = write_as(job, to, &mut losses);
    emit(tell, losses);
    text
}

/// Writes the job, and adds to `losses` what this format in particular cannot hold.
fn write_as(job: &Job, format: JobFormat, losses: &mut Vec<Diagnostic>) -> String {
    let model = job.model();
    match format {
        JobFormat::Toml => toml::write(&canonical_table(job)),
        JobFormat::Json => format!("{:#}\n", serde_json::json!(canonical_table(job))),
        JobFormat::Jsdl => {
            let (text, extensions) = write_jsdl(model, planned_processes(job));
            if !extensions.is_empty() {
                losses.push(Diagnostic::advice(format!(
                    "only jobtile will read {} exactly, from its own namespace",
                    quoted_list(&extensions)
                )));
            }
            text
        }
        JobFormat::Saga => {
            let (text, lost) = write_saga(model);
            losses.extend(lost_keys(&model.draft, "SAGA", &lost));
            text
        }
        JobFormat::Psij => {
            let (text, lost) = write_psij(model, planned_processes(job));
            if model.walltime.is_none() {
                losses.push(Diagnostic::warning(
                    "the job has no `walltime`, and PSI/J then gives it 10 minutes",
                ));
            }
            losses.extend(lost_keys(&model.draft, "PSI/J", &lost));
            text
        }
    }
}

fn canonical_table(job: &Job) -> Table {
    Table::default()
        .with("format", FORMAT)
        .followed_by(canonical(&job.model().draft.table))
}

/// The number of processes in the best plan, if the job leaves that number open and can be placed.
fn planned_processes(job: &Job) -> Option<u64> {
    let components = &job.model().geometry.components;
    if components
        .iter()
        .all(|component| component.processes.fixed().is_some())
    {
        return None;
    }
    let plan = job.best_plan(None).ok()?;
    Some(plan.processes())
}
