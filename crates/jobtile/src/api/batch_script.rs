//! A user's batch script, and the job that it stands for.

use std::path::Path;
use std::sync::Arc;

use jobtile_batch::{BatchScript, Context, LaunchKind, batch_dialect};
use jobtile_core::cluster::{self, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Severity, Source};
use jobtile_core::place::Allocation;
use jobtile_runtime::error::{Error, ErrorKind, Result};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::os::world::System;
use jobtile_schedulers::directives::rule::Rule;
use jobtile_schedulers::submission::Trial;
use jobtile_schedulers::traits::Scheduler;

use super::job::{Job, JobOptions};
use super::plan::Plan;

/// Which MPI's `mpirun` is on `PATH`, told from the names of its files alone.
fn installed_mpi() -> Option<LaunchKind> {
    let program = files::find_program(Path::new("mpirun"), Path::new(""))?
        .canonicalize()
        .ok()?;
    let beside = |name: &str| program.with_file_name(name).exists();
    let by_neighbours = [
        ("prterun", LaunchKind::OpenMpi5),
        ("orterun", LaunchKind::OpenMpi4),
        ("mpiicx", LaunchKind::Intel),
        ("mpiicc", LaunchKind::Intel),
        ("mpiexec.hydra", LaunchKind::Hydra),
    ];
    let own = program
        .file_name()
        .and_then(|name| LaunchKind::named_in(name.to_str()?));
    own.or(by_neighbours
        .into_iter()
        .find(|(name, _)| beside(name))
        .map(|(_, launch_kind)| launch_kind))
}

/// The MPI here is the cluster's only if the cluster is here.
fn site_mpi(cluster: &cluster::Cluster) -> Option<LaunchKind> {
    (cluster.is_discovered && cluster.scheduler != Some(SchedulerName::Local))
        .then(installed_mpi)
        .flatten()
}

/// Nothing if the file is no batch script.
pub(crate) fn read(
    source: &Arc<Source>,
    bytes: &[u8],
    cluster: &cluster::Cluster,
    options: &JobOptions,
) -> Result<Option<Arc<BatchScript>>> {
    let ignored = options
        .ignore
        .iter()
        .map(|name| Rule::named(name.trim()))
        .collect::<std::result::Result<Vec<_>, _>>()
        .map_err(Error::bad_input)?;
    let Some(dialect) = batch_dialect(source, cluster.scheduler) else {
        return Ok(None);
    };
    let read_for = |cluster: &cluster::Cluster| {
        let context = Context {
            cluster,
            mpi: site_mpi(cluster),
            ignored: &ignored,
        };
        BatchScript::read(source, bytes, dialect, context).map_err(Error::bad_input)
    };
    let mut batch = read_for(cluster)?;
    let can_ask = cluster.is_discovered && cluster.scheduler == Some(dialect.name());
    if !can_ask || !batch.has_error(Rule::NeverGranted) && !batch.has_error(Rule::UnknownOption) {
        return Ok(Some(Arc::new(batch)));
    }
    match dialect.try_script(&source.text, &System) {
        Some(Trial::Starts { queue, .. }) => {
            // The site's own rules may have chosen another queue than the default.
            if batch.header.queue.is_none() && queue.is_some() {
                let mut routed = cluster.clone();
                routed.default_queue = queue;
                batch = read_for(&routed)?;
            }
            batch.weigh_doubts(Severity::Warning, "would start the script all the same");
        }
        Some(Trial::Refused(words)) => {
            batch.weigh_doubts(Severity::Error, &format!("said: {words}"))
        }
        None => {}
    }
    Ok(Some(Arc::new(batch)))
}

/// A script, and what its job could not take over.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub batch: Arc<BatchScript>,
    pub losses: Vec<Diagnostic>,
    /// No key of its job has been changed.
    pub is_unchanged: bool,
}

impl Job {
    /// The batch script that the job is, unless it has been changed.
    pub(crate) fn own_script(&self) -> Option<&BatchScript> {
        self.origin
            .as_ref()
            .filter(|origin| origin.is_unchanged)
            .map(|origin| &*origin.batch)
    }

    /// That script, if the cluster's scheduler takes it as it stands.
    pub(crate) fn script_for_its_cluster(&self) -> Option<&BatchScript> {
        self.own_script()
            .filter(|batch| Some(batch.dialect.name()) == self.cluster().scheduler)
    }

    pub(crate) fn losses(&self) -> Vec<Diagnostic> {
        self.origin
            .iter()
            .flat_map(|origin| {
                origin
                    .losses
                    .clone()
                    .into_iter()
                    .chain(origin.batch.ignored_lines())
            })
            .collect()
    }
}

pub(crate) fn plan(
    name: &str,
    batch: &BatchScript,
    cluster: &cluster::Cluster,
    allocation: Option<&str>,
) -> Result<Plan> {
    let grant = allocation
        .map(|text| {
            Allocation::parse(
                text,
                if batch.is_made_up {
                    batch.cluster()
                } else {
                    cluster
                },
            )
        })
        .transpose();
    let grant = grant.map_err(|error| Error::bad_input(error.about("--allocation")))?;
    let written = batch.as_written(grant.as_ref()).map_err(|error| {
        let because = serde_json::json!({"because": [], "fixes": [], "reason": error.message});
        Error::refused(error).with_json(
            serde_json::json!({"format": jobtile_core::fields::FORMAT, "as_written": true, "unsatisfiable": because}),
        )
    })?;
    Ok(Plan {
        name: name.into(),
        model: written.plan,
        remarks: batch.findings(),
        left_open: Some(written.open),
    })
}

pub(crate) fn translate(
    batch: &BatchScript,
    target: &dyn Scheduler,
    cluster: &cluster::Cluster,
    tell: Tell<'_>,
) -> Result<String> {
    let translation = batch
        .translate(target.dialect(), cluster, site_mpi(cluster))
        .map_err(|errors| Error::new(ErrorKind::Refused, errors))?;
    emit(tell, translation.notes);
    if batch.dialect.name() != target.name() && !batch.header.passes_environment {
        emit(tell, super::script::withheld_environment(target));
    }
    Ok(translation.text)
}

/// Tells the findings, and fails if one is an error.
pub(crate) fn insist(batch: &BatchScript, tell: Tell<'_>) -> Result<()> {
    let mut findings = batch.findings();
    let Some(error) = findings
        .iter()
        .find(|finding| finding.severity == Severity::Error)
    else {
        emit(tell, findings);
        return Ok(());
    };
    let cure = format!(
        "to send it all the same, add --ignore {}",
        error.rule.unwrap_or_default()
    );
    findings.push(Diagnostic::advice("nothing was queued").hint(cure));
    Err(Error::new(ErrorKind::Refused, findings))
}
