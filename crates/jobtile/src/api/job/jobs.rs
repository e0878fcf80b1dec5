//! The jobs of one file. Only JSDL can hold several, where they differ in more than a sweep's values can say.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use jobtile_core::cluster;
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::job::Draft;
use jobtile_formats::job::Contents;
use jobtile_runtime::error::{Error, ErrorKind, Result};
use jobtile_runtime::message::{Messages, Tell, emit};
use jobtile_runtime::os::files;

use super::read::ParsedFile;
use super::script_directory::ScriptDirectory;
use super::{Job, JobOptions, read, request, script, source_name};
use crate::api::batch_script::Origin;
use crate::api::cluster::Cluster;

/// How many different messages [`without_repeats`] remembers.
const MAX_REMEMBERED: usize = 1000;

/// The jobs of one file. Each is made when it is asked for.
pub struct Jobs {
    /// What messages call the file.
    pub(crate) name: String,
    contents: Contents,
    /// The batch script, if the file is one.
    pub(crate) origin: Option<Origin>,
    /// What was found in the file as a whole.
    diagnostics: Diagnostics,
    cluster: cluster::Cluster,
    options: JobOptions,
}

impl Jobs {
    /// Reads a file, or standard input for `-`. The format is told from the content.
    pub fn read(path: &Path, cluster: &Cluster, options: &JobOptions) -> Result<Self> {
        let bytes = files::read_input(path).map_err(Error::bad_input)?;
        Self::parse(&source_name(path), &bytes, cluster, options)
    }

    /// Reads the bytes of a file. Messages call the file `name`, and a sweep's CSV file is looked for beside it.
    pub fn parse(
        name: &str,
        bytes: &[u8],
        cluster: &Cluster,
        options: &JobOptions,
    ) -> Result<Self> {
        let file = read::parse(name, bytes, &cluster.0, options)?;
        Self::of_file(name, file, cluster, options)
    }

    /// The one job that the options describe, with no file.
    pub fn without_a_file(cluster: &Cluster, options: &JobOptions) -> Result<Self> {
        let empty = ParsedFile::of(Draft::default());
        Self::of_file("the command line", empty, cluster, options)
    }

    fn of_file(
        name: &str,
        file: ParsedFile,
        cluster: &Cluster,
        options: &JobOptions,
    ) -> Result<Self> {
        let count = file.contents.jobs();
        if let Some(pick) = options.pick
            && !(1..=count).contains(&pick)
        {
            let error = Diagnostic::error(format!("{name} has no job {pick}"))
                .hint(format!("--pick counts its separate jobs from 1 to {count}"));
            return Err(Error::bad_input(error));
        }
        Ok(Self {
            name: name.into(),
            contents: file.contents,
            origin: file.origin,
            diagnostics: file.diagnostics,
            cluster: cluster.0.clone(),
            options: options.clone(),
        })
    }

    /// The file's job. It is an error if there are several, and none is [picked](JobOptions::pick).
    pub fn only(&self, tell: Tell<'_>) -> Result<Job> {
        if self.are_several() && !self.diagnostics.has_errors() {
            let count = self.contents.jobs();
            let error = Diagnostic::error(format!("{} holds {count} separate jobs", self.name))
                .hint("choose one with --pick NUMBER");
            return Err(Error::bad_input(error));
        }
        self.job(*self.indices().start(), tell)
    }

    /// Hands each job to `act`. If there are several, that is only after all have been found sound, and fit for their
    /// cluster's scheduler.
    pub fn try_each(
        &self,
        tell: Tell<'_>,
        act: &mut dyn FnMut(&Job, Tell<'_>) -> Result<()>,
    ) -> Result<()> {
        self.check_all_then(tell, &|job, tell| require_fit(job, None, tell), act)
    }

    /// Writes `job-1.sh`, `job-2.sh` and so on for all the file's jobs and their sweeps' members, and returns their
    /// paths. For HTCondor they end in `.sub`. Scripts that it has written earlier are removed, unless they have been
    /// edited.
    pub fn write_scripts(
        &self,
        scheduler: Option<&str>,
        directory: &Path,
        tell: Tell<'_>,
    ) -> Result<Vec<PathBuf>> {
        let mut count = 0;
        let mut extension = "sh";
        for index in self.indices() {
            let job = self.job(index, &|_| {})?;
            count += match job.unchanged_script() {
                Some(_) => 1,
                None => u64::from(job.model().members()),
            };
            if let Some(target) = job.scheduler(scheduler)?
                && target.capabilities().takes_submit_file
            {
                extension = "sub";
            }
        }
        let mut directory = ScriptDirectory::open(directory, extension, count)?;
        self.check_all_then(
            tell,
            &|job, tell| require_fit(job, scheduler, tell),
            &mut |job, tell| script::write_files(job, scheduler, &mut directory, tell),
        )?;
        directory.finish()
    }

    /// The numbers of the jobs that are wanted: the picked one, or else all.
    pub(crate) fn indices(&self) -> RangeInclusive<u32> {
        match self.options.pick {
            Some(pick) => pick..=pick,
            None => 1..=self.contents.jobs().max(1),
        }
    }

    /// Whether more than one job is wanted.
    pub(crate) fn are_several(&self) -> bool {
        self.indices().nth(1).is_some()
    }

    /// Makes the file's `index`th job, counted from 1.
    pub(crate) fn job(&self, index: u32, tell: Tell<'_>) -> Result<Job> {
        self.make_job(index, tell)
            .map_err(|error| self.about(index, error))
    }

    fn make_job(&self, index: u32, tell: Tell<'_>) -> Result<Job> {
        let mut diagnostics = self.diagnostics.clone();
        let Some(mut draft) = self.contents.draft(index, &mut diagnostics) else {
            return Err(Error::from(diagnostics));
        };
        let directory = Path::new(&self.name).parent().unwrap_or(Path::new(""));
        read::load_rows(&mut draft, directory, &mut diagnostics)?;
        let cluster = self.cluster.clone();
        let mut job = Job::from_draft(draft, diagnostics, cluster, &self.options, tell)?;
        job.origin = self.origin.clone();
        Ok(job)
    }

    /// Adds to an error which job it is about, if there are several.
    pub(crate) fn about(&self, index: u32, error: Error) -> Error {
        if !self.are_several() {
            return error;
        }
        let mut messages = Vec::new();
        for message in &error.messages().0 {
            messages.push(message.clone().note(format!("in job {index} of the file")));
        }
        Error::new(error.kind(), messages)
    }

    /// Hands each job to `act`. If there are several, all must first pass `check`, and no two may write the same file.
    pub(crate) fn check_all_then(
        &self,
        tell: Tell<'_>,
        check: &dyn Fn(&Job, Tell<'_>) -> Result<()>,
        act: &mut dyn FnMut(&Job, Tell<'_>) -> Result<()>,
    ) -> Result<()> {
        let tell = &without_repeats(tell);
        if self.are_several() {
            let mut written = Written::default();
            for index in self.indices() {
                let job = self.job(index, tell)?;
                check(&job, tell).map_err(|error| self.about(index, error))?;
                if let Some(clash) = written.add(&job, index) {
                    return Err(Error::new(ErrorKind::Refused, vec![clash]));
                }
            }
        }
        for index in self.indices() {
            let job = self.job(index, tell)?;
            act(&job, tell).map_err(|error| self.about(index, error))?;
        }
        Ok(())
    }
}

/// Fails unless the job can run through the named scheduler, or else the cluster's.
fn require_fit(job: &Job, scheduler: Option<&str>, tell: Tell<'_>) -> Result<()> {
    request::prepare(job, job.scheduler(scheduler)?, false, tell)?;
    Ok(())
}

/// Wraps `tell` so that a message is not repeated, as it would be for each of a file's jobs.
pub(crate) fn without_repeats(tell: Tell<'_>) -> impl Fn(&Messages) {
    let seen = RefCell::new(HashSet::new());
    move |messages: &Messages| {
        let mut seen = seen.borrow_mut();
        let mut unseen = Vec::new();
        for diagnostic in &messages.0 {
            if !seen.contains(&diagnostic.message) {
                unseen.push(diagnostic.clone());
            }
        }
        let room = MAX_REMEMBERED.saturating_sub(seen.len());
        for diagnostic in unseen.iter().take(room) {
            seen.insert(diagnostic.message.clone());
        }
        emit(tell, unseen);
    }
}

/// The files that separate jobs write. It maps the digest of each path to the digest of what is written there.
#[derive(Default)]
pub(crate) struct Written(HashMap<u64, u64>);

impl Written {
    /// Records the files of the `index`th job, or returns an error if an earlier job writes something else to one.
    pub fn add(&mut self, job: &Job, index: u32) -> Option<Diagnostic> {
        let job = job.model();
        let mut digests = Vec::new();
        for file in &job.written_files() {
            for member in 1..=job.members() {
                let Some((path, content)) = file.digests(job, member, index) else {
                    continue;
                };
                if self.0.get(&path).is_some_and(|earlier| *earlier != content) {
                    return Some(file.clash(job, member, &format!("job {index} of the file")));
                }
                digests.push((path, content));
            }
        }
        self.0.extend(digests);
        None
    }
}
