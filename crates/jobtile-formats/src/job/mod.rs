//! Job files. The format is told from the content.

mod canonical;
mod jsdl;
mod psij;
pub mod rows;
mod saga;

use std::sync::Arc;

use jobtile_core::cluster::CpuMeans;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{Draft, Key};
use jobtile_core::value::{Table, Value};

pub use canonical::{canonical, differing_keys};
pub use jsdl::write::write as write_jsdl;
pub use psij::write::write as write_psij;
pub use saga::write::write as write_saga;

/// How the formats that leave something open are read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// What "CPU" stands for.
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

/// What a file holds: one job, which may be a sweep, or in JSDL several that differ in more than a
/// sweep's values.
pub enum Contents {
    /// The file holds one job, which may be a sweep.
    One(Draft),
    /// The file is a JSDL document, which may stand for several jobs.
    Jsdl(jsdl::Document),
}

impl Contents {
    /// How many separate jobs there are.
    pub fn jobs(&self) -> u32 {
        if let Self::Jsdl(document) = self {
            document.jobs()
        } else {
            1
        }
    }

    /// `index` counts from 1. A draft may come with errors, so that its keys can still be checked
    /// in the same pass.
    pub fn draft(&self, index: u32, diagnostics: &mut Diagnostics) -> Option<Draft> {
        match self {
            Self::One(draft) => Some(draft.clone()),
            Self::Jsdl(document) => document.draft(index, diagnostics),
        }
    }
}

fn is_document(source: &Source) -> bool {
    source.text.trim_start().starts_with(['<', '{'])
}

/// Whether a file is in none of the formats of a job, as opposed to being a job with errors.
pub fn is_foreign(source: &Arc<Source>) -> bool {
    if is_document(source) || saga::is_lines(source.text.trim_start()) {
        return false;
    }
    let mut faults = Diagnostics::default();
    let table = crate::syntax::toml::read(source, &mut faults);
    faults.has_errors() && !table.iter().any(|entry| Key::named(&entry.key).is_some())
}

/// Reads a file of jobs. It gives `None` if the errors in `diagnostics` leave nothing to go on
/// with.
pub fn read(
    source: &Arc<Source>,
    options: Options,
    diagnostics: &mut Diagnostics,
) -> Option<Contents> {
    let contents = if source.text.trim_start().starts_with('<') {
        jsdl::Document::read(source, options, diagnostics).map(Contents::Jsdl)
    } else {
        read_single(source, options, diagnostics).map(Contents::One)
    };
    match contents {
        Ok(contents) => Some(contents),
        Err(error) => {
            diagnostics.push(error);
            None
        }
    }
}

/// Reads any of the formats that hold one job.
fn read_single(
    source: &Arc<Source>,
    options: Options,
    diagnostics: &mut Diagnostics,
) -> Result<Draft, Diagnostic> {
    let text = source.text.trim_start();
    let draft = if text.starts_with('{') {
        let table = crate::syntax::json::read(source)?;
        if psij::is_table(&table) {
            psij::read(&table, diagnostics)
        } else {
            from_table(table, options, diagnostics)
        }
    } else if saga::is_lines(text) {
        saga::read(
            &saga::lines(source, diagnostics),
            options.cpu_means,
            diagnostics,
        )
    } else {
        from_table(
            crate::syntax::toml::read(source, diagnostics),
            options,
            diagnostics,
        )
    };

    if draft.table.is_empty() && draft.remarks.is_empty() && !diagnostics.has_errors() {
        let error = Diagnostic::error(format!("{} is empty: it sets no key", source.name));
        diagnostics.push(error.hint("a job needs at least a `command`"));
    }
    let lists_nodes = draft
        .table
        .get("nodes")
        .is_some_and(|nodes| matches!(nodes.value, Value::List(_)));
    if lists_nodes || draft.table.has("scheduler") {
        let error = Diagnostic::error(format!("{} is a cluster file, not a job", source.name));
        return Err(error.hint("give it to --cluster"));
    }
    Ok(draft)
}

/// A table holds either SAGA's attributes or jobtile's own keys.
fn from_table(table: Table, options: Options, diagnostics: &mut Diagnostics) -> Draft {
    if saga::is_table(&table) {
        saga::read(&table, options.cpu_means, diagnostics)
    } else {
        table.into()
    }
}
