//! Finds the cluster and reads the jobs, as the options that several commands share say.

use std::path::Path;

use jobtile::internal::toml_text;
use jobtile::{Cluster, Error, Job, JobOptions, Jobs};

use crate::args::{Reading, Site};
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

    /// Reads a file that may hold several jobs.
    pub fn jobs(&self, path: &Path) -> Result<Jobs, Error> {
        Jobs::read(path, &self.site.find()?, &self.options())
    }

    /// Reads a file that must hold one job.
    pub fn job(&self, path: &Path) -> Result<Job, Error> {
        Job::read(path, &self.site.find()?, &self.options(), &tell)
    }
}
