//! JSON Schemas of the job file and the cluster file, for editors. The readers check more than a
//! schema can, so a file that fits its schema may still be refused.

mod cluster;
mod job;
mod shapes;

pub use cluster::cluster;
pub use job::job;
