//! Job files. The format is told from the content.

mod canonical;
mod jsdl;
mod psij;
mod saga;

use std::sync::Arc;

pub use canonical::{canonical, differing_keys};
use jobtile_core::cluster::{CpuMeans, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{Draft, Key};
use jobtile_core::value::Table;
pub use jsdl::write::write as write_jsdl;
pub use psij::write::write as write_psij;
pub use saga::write::write as write_saga;

use crate::batch::Dialect;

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
        if let Self::Jsdl(document) = self {
            document.jobs()
        } else {
            1
        }
    }

    /// `index` counts from 1. A draft may come with errors, so that its keys can still be checked in the same pass.
    pub fn draft(&self, index: u32, diagnostics: &mut Diagnostics) -> Option<Draft> {
        match self {
            Self::One(draft) => Some(draft.clone()),
            Self::Jsdl(document) => document.draft(index, diagnostics),
        }
    }
}

pub fn read(
    source: &Arc<Source>,
    options: Options,
    diagnostics: &mut Diagnostics,
) -> Option<Contents> {
    let text = source.text.trim_start();
    let of_table = |table: Table, diagnostics: &mut Diagnostics| {
        if saga::is_table(&table) {
            saga::read(&table, options.cpu_means, diagnostics)
        } else {
            table.into()
        }
    };
    let read = match text.chars().next() {
        Some('<') => {
            let document = jsdl::Document::read(source, options, diagnostics);
            return document
                .map_err(|error| diagnostics.push(error))
                .ok()
                .map(Contents::Jsdl);
        }
        Some('{') => crate::json::read(source).map(|table| {
            if psij::is_table(&table) {
                psij::read(&table, diagnostics)
            } else {
                of_table(table, diagnostics)
            }
        }),
        _ if saga::is_lines(text) => Ok(saga::read(
            &saga::lines(source, diagnostics),
            options.cpu_means,
            diagnostics,
        )),
        _ => {
            let mut faults = Diagnostics::default();
            let table = crate::toml::read(source, &mut faults);
            let has_key = table.iter().any(|entry| Key::named(&entry.key).is_some());
            match (faults.has_errors() && !has_key)
                .then(|| crate::batch::no_job(source))
                .flatten()
            {
                Some(error) => Err(error),
                None => {
                    diagnostics.0.append(&mut faults.0);
                    Ok(of_table(table, diagnostics))
                }
            }
        }
    };
    let draft = read.map_err(|error| diagnostics.push(error)).ok()?;
    if draft.table.is_empty() && draft.remarks.is_empty() && !diagnostics.has_errors() {
        diagnostics.push(
            Diagnostic::error(format!("{} is empty: it sets no key", source.name))
                .hint("a job needs at least a `command`"),
        );
    }
    if draft.table.has("scheduler")
        || draft
            .table
            .get("nodes")
            .is_some_and(|nodes| nodes.value.kind() == "a list")
    {
        diagnostics.push(
            Diagnostic::error(format!("{} is a cluster file, not a job", source.name))
                .hint("give it to --cluster"),
        );
        return None;
    }
    Some(Contents::One(draft))
}

/// The scheduler whose batch script this is. A job file may quote directives in its `script`.
pub fn batch_dialect(
    source: &Arc<Source>,
    at_home: Option<SchedulerName>,
) -> Option<&'static dyn Dialect> {
    let is_document = source.text.trim_start().starts_with(['<', '{']);
    let dialect = crate::batch::scheduler_of(source, at_home).filter(|_| !is_document)?;
    let mut faults = Diagnostics::default();
    let table = (!source.text.starts_with("#!"))
        .then(|| crate::toml::read(source, &mut faults))
        .filter(|_| !faults.has_errors());
    let is_job = |key: &str| Key::named(key).is_some() && dialect.name() != SchedulerName::Htcondor;
    table
        .is_none_or(|table| !table.iter().any(|entry| is_job(&entry.key)))
        .then_some(dialect)
}
