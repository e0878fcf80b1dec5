//! Reads a job, in any format, with the changes that the caller asks for.

use std::ffi::OsString;
use std::path::Path;

use jobtile_core::cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Source};
use jobtile_core::job::{self as model, Draft, Template};
use jobtile_core::value::{Item, Value};
use jobtile_formats::job::rows;
use jobtile_formats::syntax::toml;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::job::ResolvedJob;
use jobtile_runtime::message::Tell;
use jobtile_runtime::os::files;
use jobtile_runtime::records::manifest::{JobManifest, RunContext};
use jobtile_schedulers::directives::rule::Rule;

use super::cluster::Cluster;
use super::jobs::Jobs;

/// How a job is read. Start from the default, and set what differs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JobOptions {
    /// Each is `KEY=VALUE`, with the value as in TOML, or `KEY=` to remove the key.
    pub set: Vec<String>,
    /// The refused requirements that the job may run without.
    pub waive: Vec<String>,
    /// `socket`, `core` or `hwthread`: what "CPU" means in formats that use the word.
    pub cpu_means: Option<String>,
    /// Makes an error of each liberty that a JSDL document takes with its standard.
    pub strict: bool,
    /// Which of a file's separate jobs is read, counted from 1.
    pub pick: Option<u32>,
    /// The lint rules that are silenced in a batch script.
    pub ignore: Vec<String>,
    /// Replaces the job's program. The words are taken byte for byte, with no placeholders.
    pub command: Vec<OsString>,
}

/// A job that has been read and checked for one cluster.
#[derive(Clone, Debug)]
pub struct Job {
    pub(crate) resolved: ResolvedJob,
    /// Set if it was read from a batch script.
    pub(crate) origin: Option<super::batch_script::Origin>,
}

/// Puts the rows of a sweep's CSV file in place of its name, so that a stored job does not change with the file.
pub(crate) fn load_rows(
    draft: &mut Draft,
    folder: &Path,
    diagnostics: &mut Diagnostics,
) -> Result<()> {
    let Some(Value::Table(sweep)) = draft.table.get_mut("sweep").map(|item| &mut item.value) else {
        return Ok(());
    };
    if let Some(item) = sweep.get_mut("rows")
        && let Value::Text(path) = &item.value
    {
        let read = files::read_source(&folder.join(path))
            .and_then(|source| rows::read(&source, diagnostics));
        item.value =
            Item::from(read.map_err(|error| Error::bad_input(error.at(item.span.clone())))?).value;
    }
    Ok(())
}

impl JobOptions {
    fn apply(&self, draft: &mut Draft, diagnostics: &mut Diagnostics) {
        if !self.command.is_empty() {
            let words: Vec<String> = self
                .command
                .iter()
                .map(|word| Template::escape(&word.to_string_lossy()))
                .collect();
            ["script", "application", "arguments"]
                .into_iter()
                .for_each(|key| draft.table.remove(key));
            draft.table.set("command", words);
        }
        for setting in &self.set {
            let source = Source::new("--set", setting.as_str());
            let Some((path, value)) = setting.split_once('=') else {
                let error =
                    Diagnostic::error("a setting has no `=`").at([source.span(0..setting.len())]);
                diagnostics.push(error.hint("write KEY=VALUE, or KEY= to remove the key"));
                continue;
            };
            let is_removal =
                value.trim().is_empty() || value == "\"\"" && !path.starts_with("environment.");
            let item = (!is_removal).then(|| {
                toml::read_value(&source.span(path.len() + 1..setting.len()), path.trim())
            });
            if let Err(error) = draft.set(path.trim(), &source.span(0..path.len()), item) {
                diagnostics.push(error);
            }
        }
    }
}

impl Job {
    /// Reads a file, or standard input for `-`. The format is told from the content.
    pub fn read(
        path: &Path,
        cluster: &Cluster,
        options: &JobOptions,
        tell: Tell<'_>,
    ) -> Result<Self> {
        Self::parse(
            &name_of(path),
            &files::read_input(path).map_err(Error::bad_input)?,
            cluster,
            options,
            tell,
        )
    }

    /// `name` stands in messages.
    pub fn parse(
        name: &str,
        bytes: &[u8],
        cluster: &Cluster,
        options: &JobOptions,
        tell: Tell<'_>,
    ) -> Result<Self> {
        Jobs::parse(name, bytes, cluster, options)?.only(tell)
    }

    pub(crate) fn from_draft(
        mut draft: Draft,
        mut diagnostics: Diagnostics,
        mut cluster: cluster::Cluster,
        options: &JobOptions,
        tell: Tell<'_>,
    ) -> Result<Self> {
        // Before the settings, so that `KEY=` can remove a default of the site's too.
        draft.add_defaults(&std::mem::take(&mut cluster.defaults));
        options.apply(&mut draft, &mut diagnostics);
        load_rows(&mut draft, Path::new(""), &mut diagnostics)?;
        let mut resolved = ResolvedJob::read(draft, diagnostics, cluster, &options.waive, tell)?;
        if options.command.iter().any(|word| word.to_str().is_none()) {
            resolved.exact_command = options.command.clone();
        }
        let mut job = Self {
            resolved,
            origin: None,
        };
        job.follow_site_to_queue();
        Ok(job)
    }

    /// Reads a stored job again. Its warnings were shown when it was first read.
    pub(crate) fn from_manifest(manifest: &JobManifest) -> Result<Self> {
        let Some((name, text)) = &manifest.user_script else {
            return Ok(Self {
                resolved: manifest.job()?,
                origin: None,
            });
        };
        let options = JobOptions {
            ignore: Rule::NAMES.iter().map(|name| (*name).into()).collect(),
            ..JobOptions::default()
        };
        Self::parse(
            name,
            text.as_bytes(),
            &Cluster(manifest.cluster()?),
            &options,
            &|_| {},
        )
    }

    /// The job as it is stored, and handed to other processes.
    pub(crate) fn manifest(&self, context: RunContext) -> JobManifest {
        let mut manifest = JobManifest::new(&self.resolved, self.cluster(), context);
        if let Some(script) = self.script_for_its_cluster() {
            manifest.user_script = Some((script.source.name.clone(), script.source.text.clone()));
        }
        manifest
    }

    /// The job that an edited copy of this one's draft stands for.
    pub(crate) fn with(&self, edit: impl FnOnce(&mut Draft)) -> Result<Self> {
        Ok(Self {
            resolved: self.resolved.with(edit)?,
            origin: self.origin.clone(),
        })
    }

    pub(crate) fn model(&self) -> &model::Job {
        &self.resolved.model
    }

    pub(crate) fn cluster(&self) -> &cluster::Cluster {
        &self.resolved.cluster
    }

    /// The job's `name`, or else its program's.
    pub fn name(&self) -> &str {
        &self.model().name
    }
}

pub(crate) fn name_of(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        path.to_string_lossy().into()
    }
}
