//! Job files. The format is told from the content.

mod canonical;
mod jsdl;
mod saga;

use std::sync::Arc;

pub use canonical::{canonical, differing_keys};
use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::Draft;
use jobtile_core::value::Table;
pub use jsdl::write::write as write_jsdl;
pub use saga::write::write as write_saga;

const DIRECTIVES: [&str; 6] = ["#!", "#SBATCH", "#PBS", "#BSUB", "#$ ", "# flux:"];

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub cpu_means: CpuMeans,
    /// Whether what strays from a format's standard is an error.
    pub is_strict: bool,
}

/// The launcher for an SPMD variation, given by its name or its URI.
fn spmd_launcher(variation: &str) -> Option<&'static str> {
    match variation.rsplit('/').next()?.to_ascii_lowercase().as_str() {
        "mpi" => Some("mpi"),
        "openmpi" => Some("openmpi"),
        "mpich2" | "mvapich2" => Some("hydra"),
        "intelmpi" => Some("intel"),
        "none" | "openmp" => Some("direct"),
        _ => None,
    }
}

/// What a file holds: one job, which may be a sweep, or in JSDL several that differ in more than a sweep's values.
pub enum Contents {
    One(Draft),
    Jsdl(jsdl::Document),
}

impl Contents {
    pub fn jobs(&self) -> u32 {
        if let Self::Jsdl(document) = self { document.jobs() } else { 1 }
    }

    /// `index` counts from 1. A draft may come with errors, so that its keys can still be checked in the same pass.
    pub fn draft(&self, index: u32, diagnostics: &mut Diagnostics) -> Option<Draft> {
        match self {
            Self::One(draft) => Some(draft.clone()),
            Self::Jsdl(document) => document.draft(index, diagnostics),
        }
    }
}

pub fn read(source: &Arc<Source>, options: Options, diagnostics: &mut Diagnostics) -> Option<Contents> {
    let text = source.text.trim_start();
    let of_table = |table: Table, diagnostics: &mut Diagnostics| {
        if saga::is_table(&table) { saga::read(&table, options.cpu_means, diagnostics) } else { table.into() }
    };
    let read = match text.chars().next() {
        Some('<') => {
            let document = jsdl::Document::read(source, options, diagnostics);
            return document.map_err(|error| diagnostics.push(error)).ok().map(Contents::Jsdl);
        }
        Some('{') => crate::json::read(source).map(|table| of_table(table, diagnostics)),
        _ if DIRECTIVES.iter().any(|start| text.starts_with(start)) => {
            Err(Diagnostic::error(format!("{} is a batch script, which this jobtile does not read", source.name))
                .at([source.span_at(source.text[..source.text.len() - text.len()].matches('\n').count() + 1, 1)])
                .hint("describe the job in TOML; its shell lines can go into `script`"))
        }
        _ if saga::is_lines(text) => Ok(saga::read(&saga::lines(source, diagnostics), options.cpu_means, diagnostics)),
        _ => Ok(of_table(crate::toml::read(source, diagnostics), diagnostics)),
    };
    let draft = read.map_err(|error| diagnostics.push(error)).ok()?;
    if draft.table.0.is_empty() && draft.remarks.is_empty() && !diagnostics.has_errors() {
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
    Some(Contents::One(draft))
}
