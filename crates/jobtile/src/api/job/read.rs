//! Reads a file of any format into drafts, and resolves a draft into a job.

use std::mem;
use std::path::Path;
use std::sync::Arc;

use jobtile_batch::plain;
use jobtile_core::cluster::{Cluster, CpuMeans};
use jobtile_core::diagnostic::{Diagnostics, Source};
use jobtile_core::fields::choice;
use jobtile_core::job::Draft;
use jobtile_core::value::{Item, Value};
use jobtile_formats::job::{self as formats, Contents, rows};
use jobtile_formats::syntax::encoding;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::job::ResolvedJob;
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::files;

use super::options::JobOptions;
use super::routing;
use crate::api::batch_script::{self, Origin};

/// A file that has been parsed, before any job is made of it.
pub(super) struct ParsedFile {
    /// The drafts of its jobs.
    pub contents: Contents,
    /// The batch script, if the file is one.
    pub origin: Option<Origin>,
    /// What was found in the file as a whole.
    pub diagnostics: Diagnostics,
}

impl ParsedFile {
    /// A file that stands for this one job.
    pub fn of(draft: Draft) -> Self {
        Self {
            contents: Contents::One(draft),
            origin: None,
            diagnostics: Diagnostics::default(),
        }
    }
}

/// What messages call the file at this path.
pub(crate) fn source_name(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        path.to_string_lossy().into()
    }
}

/// Parses a batch script or a job file. The format is told from the content.
pub(super) fn parse(
    name: &str,
    bytes: &[u8],
    cluster: &Cluster,
    options: &JobOptions,
) -> Result<ParsedFile> {
    let format_options = formats::Options {
        cpu_means: cpu_means(cluster, options)?,
        is_strict: options.strict,
    };
    let source = encoding::decode(name, bytes).map_err(Error::bad_input)?;
    let Some(batch) = batch_script::read(&source, bytes, cluster, &options.ignore)? else {
        return match plain::draft(&source, Path::new(name).is_file()) {
            Some(draft) => Ok(ParsedFile::of(draft)),
            None => parse_job_file(&source, format_options),
        };
    };
    let diagnostics = Diagnostics(batch.obscuring());
    let (draft, losses) = batch.draft();
    Ok(ParsedFile {
        contents: Contents::One(draft),
        origin: Some(Origin {
            batch,
            losses,
            is_unchanged: !options.changes_keys(),
        }),
        diagnostics,
    })
}

fn cpu_means(cluster: &Cluster, options: &JobOptions) -> Result<CpuMeans> {
    match &options.cpu_means {
        Some(name) => choice(&CpuMeans::ALL)(&Value::Text(name.clone()))
            .map_err(|error| Error::bad_input(error.about("--cpu-means"))),
        None => Ok(cluster.cpu_means.unwrap_or_default()),
    }
}

fn parse_job_file(source: &Arc<Source>, options: formats::Options) -> Result<ParsedFile> {
    let mut diagnostics = Diagnostics::default();
    let contents = formats::read(source, options, &mut diagnostics);
    if diagnostics.has_errors()
        && formats::is_foreign(source)
        && let Some(error) = jobtile_batch::not_a_job(source)
    {
        return Err(Error::bad_input(error));
    }
    let Some(contents) = contents else {
        return Err(Error::from(diagnostics));
    };
    Ok(ParsedFile {
        contents,
        origin: None,
        diagnostics,
    })
}

/// Puts the rows of a sweep's CSV file in place of its name, so that a stored job does not change with the file.
pub(super) fn load_rows(
    draft: &mut Draft,
    directory: &Path,
    diagnostics: &mut Diagnostics,
) -> Result<()> {
    if let Some(sweep) = draft.table.get_mut("sweep")
        && let Value::Table(sweep) = &mut sweep.value
        && let Some(item) = sweep.get_mut("rows")
        && let Value::Text(path) = &item.value
    {
        let rows = files::read_source(&directory.join(path))
            .and_then(|source| rows::read(&source, diagnostics))
            .map_err(|error| Error::bad_input(error.at(item.span.clone())))?;
        item.value = Item::from(rows).value;
    }
    Ok(())
}

/// Adds the site's defaults and the caller's changes to a draft, and checks its keys.
pub(super) fn resolve(
    mut draft: Draft,
    mut diagnostics: Diagnostics,
    mut cluster: Cluster,
    options: &JobOptions,
    tell: Tell<'_>,
) -> Result<ResolvedJob> {
    // The defaults come before the settings, so that `KEY=` can remove a default of the site's too.
    draft.add_defaults(&mem::take(&mut cluster.defaults));
    options.apply(&mut draft, &mut diagnostics);
    load_rows(&mut draft, Path::new(""), &mut diagnostics)?;
    let mut resolved = ResolvedJob::read(draft, diagnostics, cluster, &options.waive, tell)?;
    // A draft holds only UTF-8, so other bytes are kept beside it.
    if options.command.iter().any(|word| word.to_str().is_none()) {
        resolved.exact_command = options.command.clone();
    }
    if let Some(queue) = routing::queue_chosen_by_site(&resolved.model, &resolved.cluster) {
        resolved.cluster.default_queue = Some(queue);
    }
    Ok(resolved)
}
