//! What a tuning will try and what it may spend, which is all known before its first run.

use std::path::PathBuf;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Key;
use jobtile_core::units::{Bytes, Seconds};
use jobtile_core::words::{count, one_line};
use jobtile_formats::render;
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::digest::short_hash;
use serde_json::json;

use super::confine::Workplace;
use super::layouts::{Layout, candidates};
use super::model::TuneOptions;
use super::statistics::MAX_RUNS;
use super::text::core_time;
use crate::api::job::Job;
use crate::report::figures::{settings, size};
use crate::store::Store;

/// No more splits of a coupled job's cores are tried.
pub const MAX_SPLITS: usize = 8;
/// The size of a folder is spoken of from here on.
const NOTABLE_SIZE: Bytes = Bytes(10 << 20);

/// A tuning that has not begun.
pub struct Outline<'a> {
    pub job: &'a Job,
    pub options: &'a TuneOptions,
    /// The time after which each run is stopped.
    pub duration: Option<Seconds>,
    pub layouts: Vec<Layout>,
    pub workplace: Workplace,
    /// The directory of its journal and its trials. Every tuning whose runs would be the same has the same.
    pub directory: PathBuf,
}

fn require_tunable(job: &Job, options: &TuneOptions) -> Result<()> {
    job.resolved.require_runnable()?;
    let lists = [&options.threads, &options.cores, &options.nodes];
    if lists.iter().any(|list| list.contains(&0)) {
        let error = Diagnostic::error("no layout has 0 threads, cores or nodes");
        return Err(Error::bad_input(error.hint("count from 1")));
    }
    if !options.cores.is_empty() && !options.nodes.is_empty() {
        let error = Diagnostic::error("--cores and --nodes both give the sizes to try");
        return Err(Error::bad_input(error.hint("leave one out")));
    }
    if let Some(host) = &job.cluster().ssh {
        let error = Diagnostic::error(format!(
            "trials are measured where they run, and the cluster is reached through {host}"
        ));
        return Err(Error::refused(
            error.hint(format!("run `jobtile tune` on {host}")),
        ));
    }
    if job.model().sweep.is_some() {
        let error = Diagnostic::error("a sweep has many members, and only one job can be tuned")
            .at(job.model().draft.span(Key::Sweep))
            .hint("tune a typical member, in a file of its own");
        return Err(Error::refused(error));
    }
    Ok(())
}

impl<'a> Outline<'a> {
    pub fn of(
        store: &Store,
        job: &'a Job,
        options: &'a TuneOptions,
        tell: Tell<'_>,
    ) -> Result<Self> {
        let duration = options.duration.as_deref().map(str::parse::<Seconds>);
        let duration = duration
            .transpose()
            .map_err(|error| Error::bad_input(error.about("--for")))?;
        require_tunable(job, options)?;
        let home = &store.directory.home;
        let shared = home.shared(job.cluster())?;
        let workplace = Workplace::of(job, &[home.0.clone(), shared.clone()], &options.in_place)?;
        let mut found = candidates(job, options, &workplace.directory)?;
        emit(tell, job.losses());
        emit(tell, found.left_out);

        // A layout that the scheduler cannot be asked for would otherwise show only after the others have been paid for.
        let mut refusals = Vec::new();
        found.layouts.retain(|layout| {
            let Err(error) = layout.job.prepare_submission(false, &|_| {}) else {
                return true;
            };
            refusals.push((layout.name.clone(), error));
            false
        });
        if found.layouts.is_empty() {
            return Err(refusals.swap_remove(0).1);
        }
        for (name, error) in refusals {
            let message = format!("{name} is not tried: {}", error.summary());
            emit(tell, [Diagnostic::warning(message)]);
        }

        let identity = json!([
            job.model().draft.table,
            job.cluster().name,
            workplace.folder.path.to_string_lossy(),
            duration.map(|duration| duration.0)
        ]);
        Ok(Self {
            job,
            options,
            duration,
            layouts: found.layouts,
            workplace,
            directory: shared
                .join("tune")
                .join(short_hash(identity.to_string().as_bytes())),
        })
    }

    /// Whether the job has several components, between which its cores are split.
    pub fn is_coupled(&self) -> bool {
        self.job.model().geometry.components.len() > 1
    }

    /// The time limit of every run.
    pub fn limit(&self) -> Option<Seconds> {
        self.duration.or(self.job.model().walltime)
    }

    /// What the runs may cost, in one sentence.
    pub fn budget(&self) -> String {
        let mut cores: u64 = self.layouts.iter().map(|layout| layout.cores).sum();
        let mut tried = count(self.layouts.len() as u64, "layout");
        if self.is_coupled() {
            tried = format!("up to {MAX_SPLITS} splits of {}", count(cores, "core"));
            cores *= MAX_SPLITS as u64;
        }
        let Some(limit) = self.limit() else {
            return format!(
                "trying {tried}, close ones up to {MAX_RUNS} times, each to its end: without --for or a `walltime`, the cost has no bound"
            );
        };
        let once = (cores * limit.0) as f64;
        format!(
            "trying {tried} for at most {limit} each: up to {}, or {} if all are so close that they run {MAX_RUNS} times",
            core_time(once),
            core_time(once * MAX_RUNS as f64)
        )
    }

    /// Whether to copy the folder takes time and room that are worth a word.
    pub fn has_large_folder(&self) -> bool {
        self.workplace.folder.bytes >= NOTABLE_SIZE.0
    }

    /// Where the runs take place, in one sentence.
    pub fn place(&self) -> String {
        let folder = &self.workplace.folder;
        let mut text = format!("each runs in a copy of {}", folder.path.display());
        match &folder.others[..] {
            [] => {}
            [only] => text += &format!(" and {}", only.display()),
            [first, rest @ ..] => {
                let more = count(rest.len() as u64, "other path");
                text += &format!(", {} and {more}", first.display());
            }
        }
        if self.has_large_folder() {
            text += &format!(" ({})", size(folder.bytes));
        }
        text + ", and stages nothing out"
    }

    /// The layouts with their keys, and the budget.
    pub fn text(&self) -> String {
        let mut rows = vec![
            ["layout", "nodes", "cores", "keys"]
                .map(String::from)
                .to_vec(),
        ];
        for layout in &self.layouts {
            rows.push(vec![
                one_line(&layout.name),
                layout.nodes.to_string(),
                layout.cores.to_string(),
                one_line(&settings(&layout.set).join(" ")),
            ]);
        }
        let table = render::table("", &rows);
        let budget = self.budget().replacen("trying", "It would try", 1);
        format!("{table}\n{budget}; {}.\n", one_line(&self.place()))
    }
}
