//! Describe an MPI or threaded job once, see where every rank will land, and run it with exactly that binding.
//!
//! ```
//! use jobtile::{Cluster, Job, JobOptions, Messages};
//!
//! let tell = |messages: &Messages| eprint!("{messages}");
//! let cluster = Cluster::parse("lab.toml", b"[[nodes]]\nnames = 'n[1-4]'\nsockets = 2\ncores_per_socket = 8")?;
//! let job = Job::parse("job.toml", b"processes = 5\nthreads_per_process = 8", &cluster, &JobOptions::default(), &tell)?;
//! assert_eq!(job.plan(None)?.nodes(), 3);
//! # Ok::<(), jobtile::Error>(())
//! ```

mod batch;
mod capture;
mod check;
mod cluster;
mod convert;
mod error;
mod far;
mod findings;
#[doc(hidden)]
pub mod internal;
mod job;
mod jobs;
mod plan;
mod request;
mod run;
mod script;
pub mod skew;
mod store;
mod system;
mod transfer;
mod waive;

pub use check::{Check, CheckFormat};
pub use cluster::{Cluster, ClusterFormat};
pub use convert::{JobFormat, convert};
pub use error::{Error, ErrorKind, Messages, Tell};
pub use job::{Job, JobOptions};
pub use jobs::Jobs;
pub use plan::{Plan, PlanFormat};
pub use store::{State, Status, Statuses, Store};
