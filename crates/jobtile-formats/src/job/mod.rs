//! Job files. The format is told from the content.

mod jsdl;
mod range_value;
mod saga;

use std::sync::Arc;

use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::Draft;

const DIRECTIVES: [&str; 6] = ["#!", "#SBATCH", "#PBS", "#BSUB", "#$ ", "# flux:"];

const NOT_CARRIED_OUT: &str = "this jobtile does not carry it out";

/// The launcher for an SPMD variation, given by its name or its URI.
fn spmd_launcher(variation: &str) -> Option<&'static str> {
    match variation.rsplit('/').next()?.to_ascii_lowercase().as_str() {
        "mpi" => Some("mpi"),
        "openmpi" => Some("openmpi"),
        "mpich2" | "mvapich2" | "intelmpi" => Some("hydra"),
        _ => None,
    }
}

/// A draft may come with errors, so that its keys can still be checked in the same pass.
pub fn read(source: &Arc<Source>, cpu_means: CpuMeans, diagnostics: &mut Diagnostics) -> Option<Draft> {
    let text = source.text.trim_start();
    let read = match text.chars().next() {
        Some('<') => jsdl::read(source, cpu_means, diagnostics),
        Some('{') => crate::json::read(source)
            .map(|table| if saga::is_json(&table) { saga::read(&table, cpu_means, diagnostics) } else { table.into() }),
        _ if DIRECTIVES.iter().any(|start| text.starts_with(start)) => {
            Err(Diagnostic::error(format!("{} is a batch script, which this jobtile does not read", source.name))
                .at([source.span_at(source.text[..source.text.len() - text.len()].matches('\n').count() + 1, 1)])
                .hint("describe the job in TOML; its shell lines can go into `script`"))
        }
        _ if saga::is_lines(text) => Ok(saga::read(&saga::lines(source, diagnostics), cpu_means, diagnostics)),
        _ => Ok(crate::toml::read(source, diagnostics).into()),
    };
    let draft = read.map_err(|error| diagnostics.push(error)).ok()?;
    if draft.table.0.is_empty() && draft.remarks.is_empty() && !text.starts_with('<') && !diagnostics.has_errors() {
        diagnostics.push(
            Diagnostic::error(format!("{} is empty: it sets no key", source.name))
                .hint("a job needs at least a `command`"),
        );
    }
    if draft.table.has("scheduler") || draft.table.get("nodes").is_some_and(|nodes| nodes.value.kind() == "a list") {
        diagnostics.push(
            Diagnostic::error(format!("{} is a cluster file, not a job", source.name)).hint("give it to --cluster"),
        );
        return None;
    }
    Some(draft)
}
