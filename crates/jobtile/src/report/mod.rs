//! What a job has used and wasted, why it waits or hangs, and what to ask for next time.

mod advice;
pub(crate) mod figures;
mod foreign;
mod measured;
mod model;
mod own;
mod page;
mod scaling;
mod sweep;
mod text;
mod waiting;

use std::path::Path;

use jobtile_core::fields::FORMAT;
use jobtile_runtime::error::Result;
use jobtile_runtime::message::Tell;

pub use self::model::*;
use crate::api::id::JobId;
use crate::remote::Rpc;
use crate::store::Store;
use crate::store::local::LocalCluster;
use crate::store::stored::StoredJob;

/// The forms in which [`Report::render`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ReportFormat {
    /// For a terminal.
    #[cfg_attr(feature = "clap", value(help = None))]
    Text,
    /// The JSON that the manual describes.
    #[cfg_attr(feature = "clap", value(help = None))]
    Json,
    /// A web page that needs no other file.
    #[cfg_attr(feature = "clap", value(help = None))]
    Html,
}

impl Report {
    /// Writes the report as `jobtile report` prints it.
    pub fn render(&self, format: ReportFormat) -> String {
        match format {
            ReportFormat::Text => text::write(self),
            ReportFormat::Html => page::write(self),
            ReportFormat::Json => {
                let mut json = serde_json::json!({"format": FORMAT});
                if let serde_json::Value::Object(mut fields) = serde_json::json!(self)
                    && let Some(object) = json.as_object_mut()
                {
                    fields.shift_remove("layout");
                    object.extend(fields);
                }
                format!("{json:#}\n")
            }
        }
    }
}

impl Store {
    /// Reports on a job that waits, runs or has ended. The id is jobtile's or the scheduler's, and the job need not
    /// be one that jobtile has submitted.
    pub fn report(&self, id: &str, tell: Tell<'_>) -> Result<Report> {
        self.report_on(id, None, tell)
    }

    /// As [`report`](Self::report). A job that is not in the store is looked for on `cluster`, which is named as in
    /// [`Cluster::find`](crate::Cluster::find).
    pub fn report_on(&self, id: &str, cluster: Option<&Path>, tell: Tell<'_>) -> Result<Report> {
        let is_ours = JobId::parse(id).is_some();
        match self.directory.job(id) {
            Ok(job) if is_ours || is_on_this_cluster(&job) => match job.remote_host() {
                Some(host) => self.ask(host, &Rpc::Report(job.id.to_string()), tell),
                None => own::report(self, &job, tell),
            },
            Err(error) if is_ours => Err(error),
            _ => foreign::report(self, id, cluster, tell),
        }
    }

    /// The command that sends a job again with more time or memory, if it has run out of one of those.
    pub fn cure(&self, id: &str) -> Result<Option<String>> {
        let job = self.directory.job(id)?;
        match job.remote_host() {
            Some(host) => self.ask(host, &Rpc::Cure(job.id), &|_| {}),
            None => own::cure(self, &job),
        }
    }

    fn ask<T: serde::de::DeserializeOwned>(
        &self,
        host: &str,
        rpc: &Rpc,
        tell: Tell<'_>,
    ) -> Result<T> {
        self.directory.connect(host)?.call(rpc, tell).result()
    }
}

/// Clusters that share a home directory each number their own jobs, so a scheduler's id may have another meaning here.
fn is_on_this_cluster(job: &StoredJob) -> bool {
    LocalCluster::default().require_same_name(job).is_ok()
}
