//! Makes a job's plan: the best one that the solver finds, or the one that a batch script's launch line gives.

use jobtile_batch::BatchScript;
use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::FORMAT;
use jobtile_core::job::{self as model, Key, Support};
use jobtile_core::place::{self, Allocation, Site};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::job::solve::{crowding, solve};
use serde_json::json;

use super::Job;
use crate::api::plan::Plan;

/// The solver's plan on the idle cluster, or on the allocation.
pub(super) fn best(job: &Job, allocation: Option<&str>) -> Result<Plan> {
    let model = job.model();
    let allocation = parse_allocation(allocation, job.cluster())?;
    let site = Site {
        cluster: job.cluster(),
        allocation: allocation.as_ref(),
    };
    let plan = solve(model, site)?;

    let mut remarks = place::waste(&model.draft, site, &plan);
    remarks.extend(crowding(model, &plan));
    remarks.extend(job.unknown_hosts());
    remarks.extend(job.losses());
    for remark in &model.draft.remarks {
        if remark.status > Support::Approximated {
            let message = format!("the plan does not follow {}: {}", remark.key, remark.note);
            remarks.push(Diagnostic::warning(message).at(remark.span.clone()));
        }
    }
    Ok(Plan {
        name: model.name.clone(),
        model: plan,
        remarks,
        left_open: None,
    })
}

/// The plan that the script's own launch line gives.
pub(super) fn as_written(
    batch: &BatchScript,
    cluster: &Cluster,
    allocation: Option<&str>,
) -> Result<Plan> {
    let cluster = if batch.is_made_up {
        batch.cluster()
    } else {
        cluster
    };
    let allocation = parse_allocation(allocation, cluster)?;
    let written = batch
        .as_written(allocation.as_ref())
        .map_err(refusal_as_written)?;
    Ok(Plan {
        name: batch.source.name.clone(),
        model: written.plan,
        remarks: batch.findings(),
        left_open: Some(written.open),
    })
}

/// The refusal of a script, with JSON of the same shape as the solver's refusals have.
fn refusal_as_written(error: Diagnostic) -> Error {
    let unsatisfiable = json!({"because": [], "fixes": [], "reason": error.message});
    let refusal = json!({"format": FORMAT, "as_written": true, "unsatisfiable": unsatisfiable});
    Error::refused(error).with_json(refusal)
}

fn parse_allocation(text: Option<&str>, cluster: &Cluster) -> Result<Option<Allocation>> {
    let Some(text) = text else {
        return Ok(None);
    };
    match Allocation::parse(text, cluster) {
        Ok(allocation) => Ok(Some(allocation)),
        Err(error) => Err(Error::bad_input(error.about("--allocation"))),
    }
}

/// A warning if the job names hosts that the cluster does not have.
pub(super) fn unknown_hosts(job: &model::Job, cluster: &Cluster) -> Option<Diagnostic> {
    let named = job.geometry.hosts.as_ref()?;
    let known = cluster.hosts();
    let unknown = named.difference(&known);
    if unknown.is_empty() {
        return None;
    }
    let warning = Diagnostic::warning(format!("the cluster has no host {unknown}"))
        .at(job.draft.span(Key::Hosts))
        .hint(format!("it has {known}"));
    Some(warning)
}
