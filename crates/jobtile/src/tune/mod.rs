//! Finds the best layout of a job by running it: ranks against threads, hwthreads, numbers of nodes, or the split of
//! cores between components. [`Store::tune`] does that.
//!
//! ```no_run
//! use jobtile::tune::TuneOptions;
//! use jobtile::{Cluster, Job, JobOptions, Messages, Store};
//!
//! let tell = |messages: &Messages| eprint!("{messages}");
//! let cluster = Cluster::find(None, &tell)?;
//! let job = Job::read("job.toml".as_ref(), &cluster, &JobOptions::default(), &tell)?;
//! let mut options = TuneOptions::default();
//! options.duration = Some("30s".into());
//! println!("{}", Store::open()?.tune(&job, &options, &tell)?.best.layout);
//! # Ok::<(), jobtile::Error>(())
//! ```

mod arguments;
mod confine;
mod contents;
mod folder;
mod journal;
mod layouts;
mod measure;
mod model;
mod outline;
mod outside;
mod paths;
mod single;
mod standings;
mod statistics;
mod tail;
mod text;
mod tuner;
mod write;
mod yardstick;

use jobtile_runtime::error::Result;
use jobtile_runtime::message::Tell;

pub use self::model::{Goal, Trial, TrialState, TuneOptions, Tuning};
use self::outline::Outline;
use self::tuner::Tuner;
pub use self::write::JobFile;
use crate::api::job::Job;
use crate::store::Store;

impl Store {
    /// Submits the job in each layout that is worth trying, waits for those runs, and compares them.
    ///
    /// Each run has its own copy of the current folder. What has been measured is kept, so the same call goes on after
    /// an interruption.
    pub fn tune(&self, job: &Job, options: &TuneOptions, tell: Tell<'_>) -> Result<Tuning> {
        self.tune_while(job, options, tell, &|| true)
    }

    /// As [`tune`](Self::tune), but gives up with an error once `goes_on` is false. A run that has been submitted is
    /// left to end.
    pub fn tune_while(
        &self,
        job: &Job,
        options: &TuneOptions,
        tell: Tell<'_>,
        goes_on: &dyn Fn() -> bool,
    ) -> Result<Tuning> {
        let outline = Outline::of(self, job, options, tell)?;
        Tuner::begin(self, outline, tell, goes_on)?.run()
    }

    /// The layouts that [`tune`](Self::tune) would begin with, and what it may spend, as text. Nothing is submitted.
    pub fn tune_dry_run(&self, job: &Job, options: &TuneOptions, tell: Tell<'_>) -> Result<String> {
        Ok(Outline::of(self, job, options, tell)?.text())
    }
}
