//! Describe an MPI or threaded job once, see where every rank will land, and run it with exactly that binding.
//!
//! A [`Job`] is read for a [`Cluster`], in any format that the `jobtile` command reads. It gives a [`Plan`] or a batch
//! script, and a [`Store`] submits and follows it. [`skew`] finds who keeps the others waiting.
//!
//! ```
//! use jobtile::{Cluster, Job, JobOptions, Messages};
//!
//! let tell = |messages: &Messages| eprint!("{messages}");
//! let cluster = Cluster::parse("lab.toml", b"[[nodes]]\nnames = 'n[1-4]'\nsockets = 2\ncores_per_socket = 8")?;
//! let text = b"command = './ocean'\nprocesses = 5\nthreads_per_process = 8";
//! let job = Job::parse("job.toml", text, &cluster, &JobOptions::default(), &tell)?;
//!
//! let plan = job.plan(None)?;
//! assert_eq!(plan.nodes(), 3);
//! assert!(plan.ranks().all(|rank| rank.cpus.len() == 8));
//! assert!(job.script(Some("slurm"), &tell)?.contains("--cpus-per-task=8"));
//! # Ok::<(), jobtile::Error>(())
//! ```
//!
//! An [`Error`] displays as the command's message does, and has its parts as values:
//!
//! ```
//! # use jobtile::{Cluster, ErrorKind, Job, JobOptions};
//! let read = Job::parse("job.toml", b"proceses = 4", &Cluster::local()?, &JobOptions::default(), &|_| {});
//! let error = read.unwrap_err();
//! let message = error.messages().iter().next().unwrap();
//! assert_eq!((error.kind(), message.line), (ErrorKind::BadInput, Some(1)));
//! assert_eq!(message.hints, ["did you mean `processes`?"]);
//! # Ok::<(), jobtile::Error>(())
//! ```
//!
//! A job runs the `jobtile` command as its shim, so [`Store::submit`] needs that on `PATH`, in this crate's version.
//!
//! The format enums parse from their names, as in `"json".parse::<PlanFormat>()`. With the feature `clap`,
//! [`PlanFormat`], [`ClusterFormat`] and [`JobFormat`] are also `clap::ValueEnum`s.

#![warn(missing_docs)]

mod api;
#[doc(hidden)]
pub mod internal;
mod remote;
pub mod report;
mod run;
mod server;
mod site;
pub mod skew;
mod store;

pub use jobtile_runtime::error::{Error, ErrorKind};
pub use jobtile_runtime::message::{Message, Messages, Severity, Tell};
pub use jobtile_runtime::records::events::State;

pub use self::api::check::{Check, CheckFormat, Fix, Requirement, Support};
pub use self::api::cluster::{Cluster, ClusterFormat};
pub use self::api::id::JobId;
pub use self::api::job::jobs::Jobs;
pub use self::api::job::{Job, JobFormat, JobOptions};
pub use self::api::plan::{Plan, PlanFormat, Rank};
pub use self::api::status::{Status, Statuses};
pub use self::report::{Report, ReportFormat};
pub use self::store::Store;
pub use jobtile_core::diagnostic::Cause;
