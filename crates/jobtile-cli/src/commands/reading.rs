//! Finds the cluster and reads the jobs, as the options that several commands share say.

use std::path::Path;

use jobtile::internal::toml_text;
use jobtile::{Cluster, Error, Job, JobOptions, Jobs};

use crate::args::{Inline, Reading, Site};
use crate::output::tell;

impl Site {
    /// The cluster that is named, or else the one that is configured or found here.
    pub fn find(&self) -> Result<Cluster, Error> {
        Cluster::find(self.cluster.as_deref(), &tell)
    }
}

impl Reading {
    /// These options as the library takes them.
    pub fn options(&self) -> JobOptions {
        let mut options = JobOptions::default();
        options.set = self.set.clone();
        options.waive = self.waive.clone();
        options.ignore = self.ignore.clone();
        options.cpu_means = self.cpu_means.clone();
        options.strict = self.strict;
        options.pick = self.pick;
        options.command = self.program.clone();
        options
    }

    /// Adds the setting that `--record` stands for, if that is given.
    pub fn recording_in(mut self, directory: Option<String>) -> Self {
        if let Some(directory) = directory {
            // The quotes keep a directory named 2 from being read as a number.
            self.set.push(format!("record={}", toml_text(&directory)));
        }
        self
    }

    /// Adds what `-n`, `-t` and `-- PROGRAM` say.
    pub fn with(mut self, inline: Inline) -> Self {
        if let Some(count) = inline.processes {
            self.set.push(format!("processes={count}"));
        }
        if let Some(count) = inline.threads {
            self.set.push(format!("threads_per_process={count}"));
        }
        self.program = inline.command;
        self
    }

    /// Reads a file that may hold several jobs. Without one, the options are the whole job.
    pub fn jobs(&self, path: Option<&Path>) -> Result<Jobs, Error> {
        self.jobs_on(path, &self.site.find()?)
    }

    /// The same for a cluster that has been found.
    pub fn jobs_on(&self, path: Option<&Path>, cluster: &Cluster) -> Result<Jobs, Error> {
        match path {
            Some(path) => Jobs::read(path, cluster, &self.options()),
            None => Jobs::without_a_file(cluster, &self.options()),
        }
    }

    /// Reads what must be one job.
    pub fn job(&self, path: Option<&Path>) -> Result<Job, Error> {
        self.jobs(path)?.only(&tell)
    }
}
