//! A file's jobs. Only JSDL can hold several, where they differ in more than a sweep's values can say.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use jobtile_core::cluster::{self, CpuMeans};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::fields::choice;
use jobtile_core::job::Draft;
use jobtile_core::value::Value;
use jobtile_formats::job as formats;
use jobtile_formats::job::Contents;
use jobtile_formats::syntax::encoding;
use jobtile_runtime::error::{Error, ErrorKind, Result};
use jobtile_runtime::message::{Messages, Tell, emit};
use jobtile_runtime::os::files;

use super::batch_script::{self, Origin};
use super::cluster::Cluster;
use super::job::{Job, JobOptions, load_rows, name_of};
use super::script_directory::ScriptDirectory;

/// So many different messages are remembered, so that none is told for each of a file's jobs.
const MAX_REMEMBERED: usize = 1000;

/// The jobs of one file. Each is made when it is asked for.
pub struct Jobs {
    pub(crate) name: String,
    contents: Contents,
    pub(crate) origin: Option<Origin>,
    /// What was found in the file as a whole.
    diagnostics: Diagnostics,
    cluster: cluster::Cluster,
    options: JobOptions,
}

/// Passes each message on once.
pub(crate) fn once(tell: Tell<'_>) -> impl Fn(&Messages) {
    let said = RefCell::new(HashSet::new());
    move |messages: &Messages| {
        let mut said = said.borrow_mut();
        let news = messages
            .0
            .iter()
            .filter(|one| !said.contains(&one.message))
            .cloned()
            .collect::<Vec<_>>();
        let room = MAX_REMEMBERED.saturating_sub(said.len());
        said.extend(news.iter().take(room).map(|one| one.message.clone()));
        emit(tell, news);
    }
}

impl Jobs {
    /// Reads a file, or standard input for `-`. The format is told from the content.
    pub fn read(path: &Path, cluster: &Cluster, options: &JobOptions) -> Result<Self> {
        Self::parse(
            &name_of(path),
            &files::read_input(path).map_err(Error::bad_input)?,
            cluster,
            options,
        )
    }

    /// `name` stands in messages, and a sweep's CSV file is looked for beside it.
    pub fn parse(
        name: &str,
        bytes: &[u8],
        Cluster(cluster): &Cluster,
        options: &JobOptions,
    ) -> Result<Self> {
        let chosen = options
            .cpu_means
            .as_ref()
            .map(|means| choice(&CpuMeans::ALL)(&Value::Text(means.clone())));
        let chosen = chosen
            .transpose()
            .map_err(|error| Error::bad_input(error.about("--cpu-means")))?;
        let reading = formats::Options {
            cpu_means: chosen.or(cluster.cpu_means).unwrap_or_default(),
            is_strict: options.strict,
        };
        let (source, mut diagnostics) = (
            encoding::decode(name, bytes).map_err(Error::bad_input)?,
            Diagnostics::default(),
        );
        let (contents, origin) = match batch_script::read(&source, bytes, cluster, options)? {
            Some(batch) => {
                diagnostics.0 = batch.obscuring();
                let ((draft, losses), is_unchanged) = (
                    batch.draft(),
                    options.set.is_empty() && options.command.is_empty(),
                );
                (
                    Contents::One(draft),
                    Some(Origin {
                        batch,
                        losses,
                        is_unchanged,
                    }),
                )
            }
            None => {
                let contents = formats::read(&source, reading, &mut diagnostics);
                if diagnostics.has_errors()
                    && formats::is_foreign(&source)
                    && let Some(error) = jobtile_batch::not_a_job(&source)
                {
                    return Err(Error::bad_input(error));
                }
                (
                    contents.ok_or_else(|| Error::from(diagnostics.clone()))?,
                    None,
                )
            }
        };
        if let Some(pick) = options
            .pick
            .filter(|pick| !(1..=contents.jobs()).contains(pick))
        {
            let error = Diagnostic::error(format!("{name} has no job {pick}"));
            return Err(Error::bad_input(error.hint(format!(
                "--pick counts its separate jobs from 1 to {}",
                contents.jobs()
            ))));
        }
        Ok(Self {
            name: name.into(),
            contents,
            origin,
            diagnostics,
            cluster: cluster.clone(),
            options: options.clone(),
        })
    }

    pub(crate) fn indices(&self) -> std::ops::RangeInclusive<u32> {
        self.options
            .pick
            .map_or(1..=self.contents.jobs().max(1), |pick| pick..=pick)
    }

    pub(crate) fn are_several(&self) -> bool {
        self.indices().nth(1).is_some()
    }

    fn draft(&self, index: u32) -> Result<(Draft, Diagnostics)> {
        let mut diagnostics = self.diagnostics.clone();
        let mut draft = self
            .contents
            .draft(index, &mut diagnostics)
            .ok_or_else(|| Error::from(diagnostics.clone()))?;
        load_rows(
            &mut draft,
            Path::new(&self.name).parent().unwrap_or(Path::new("")),
            &mut diagnostics,
        )?;
        Ok((draft, diagnostics))
    }

    /// Says which job an error is about, if there are several.
    pub(crate) fn about(&self, index: u32, error: Error) -> Error {
        let noted = |one: &Diagnostic| one.clone().note(format!("in job {index} of the file"));
        if self.are_several() {
            Error::new(error.kind(), error.messages().0.iter().map(noted).collect())
        } else {
            error
        }
    }

    pub(crate) fn job(&self, index: u32, tell: Tell<'_>) -> Result<Job> {
        let read = self.draft(index).and_then(|(draft, found)| {
            Job::from_draft(draft, found, self.cluster.clone(), &self.options, tell)
        });
        read.map(|job| Job {
            origin: self.origin.clone(),
            ..job
        })
        .map_err(|error| self.about(index, error))
    }

    /// The file's job. It is an error if there are several, and none is [picked](JobOptions::pick).
    pub fn only(&self, tell: Tell<'_>) -> Result<Job> {
        if self.are_several() && !self.diagnostics.has_errors() {
            let error = Diagnostic::error(format!(
                "{} holds {} separate jobs",
                self.name,
                self.contents.jobs()
            ));
            return Err(Error::bad_input(
                error.hint("choose one with --pick NUMBER"),
            ));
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
        self.vetted(
            tell,
            &|job, tell| job.prepare(job.scheduler(None)?, false, tell).map(drop),
            act,
        )
    }

    pub(crate) fn vetted(
        &self,
        tell: Tell<'_>,
        vet: &dyn Fn(&Job, Tell<'_>) -> Result<()>,
        act: &mut dyn FnMut(&Job, Tell<'_>) -> Result<()>,
    ) -> Result<()> {
        let (tell, mut files) = (&once(tell), Written::default());
        for index in self.indices().filter(|_| self.are_several()) {
            let job = self.job(index, tell)?;
            vet(&job, tell).map_err(|error| self.about(index, error))?;
            files.add(&job, index).map_or(Ok(()), |clash| {
                Err(Error::new(ErrorKind::Refused, vec![clash]))
            })?;
        }
        self.indices().try_for_each(|index| {
            act(&self.job(index, tell)?, tell).map_err(|error| self.about(index, error))
        })
    }

    /// Writes `job-1.sh`, `job-2.sh` and so on for all the file's jobs and their sweeps' members, and returns their
    /// paths. For HTCondor they end in `.sub`. Those that it has written earlier go, unless they have been edited.
    pub fn write_scripts(
        &self,
        scheduler: Option<&str>,
        folder: &Path,
        tell: Tell<'_>,
    ) -> Result<Vec<PathBuf>> {
        let (mut scripts, mut ending) = (0, "sh");
        for index in self.indices() {
            let job = self.job(index, &|_| {})?;
            scripts += u64::from(if job.own_script().is_some() {
                1
            } else {
                job.model().members()
            });
            if job
                .scheduler(scheduler)?
                .is_some_and(|scheduler| scheduler.capabilities().takes_submit_file)
            {
                ending = "sub";
            }
        }
        let mut folder = ScriptDirectory::open(folder, ending, scripts)?;
        let vet = |job: &Job, tell: Tell<'_>| {
            job.prepare(job.scheduler(scheduler)?, false, tell)
                .map(drop)
        };
        self.vetted(tell, &vet, &mut |job, tell| {
            job.add_scripts(scheduler, &mut folder, tell)
        })?;
        folder.finish()
    }
}

/// The files that separate jobs write, as digests.
#[derive(Default)]
pub(crate) struct Written(HashMap<u64, u64>);

impl Written {
    /// An error if the job, which is the file's `index`th, writes a file that an earlier one does.
    pub fn add(&mut self, job: &Job, index: u32) -> Option<Diagnostic> {
        let (job, mut own) = (job.model(), Vec::new());
        for file in &job.written_files() {
            for (member, (path, content)) in (1..=job.members())
                .filter_map(|member| Some((member, file.digests(job, member, index)?)))
            {
                if self.0.get(&path).is_some_and(|earlier| *earlier != content) {
                    return Some(file.clash(job, member, &format!("job {index} of the file")));
                }
                own.push((path, content));
            }
        }
        self.0.extend(own);
        None
    }
}
