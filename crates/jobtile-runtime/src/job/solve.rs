//! The best plan of a job, or the refusal with its explanation.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::FORMAT;
use jobtile_core::job as model;
use jobtile_core::place::{self, Fix, Outcome, Site};
use serde_json::json;

use crate::error::{Error, ErrorKind, Result};

fn unsatisfiable(because: Vec<String>, fixes: &[Fix]) -> serde_json::Value {
    let fixes = fixes.iter().map(|Fix(changes)| {
        let set = changes.iter().map(|(path, value)| {
            (
                path.to_string(),
                value.as_ref().map_or(json!(""), |value| json!(value)),
            )
        });
        json!({"set": set.collect::<serde_json::Map<_, _>>()})
    });
    json!({"format": FORMAT, "unsatisfiable": {"because": because, "fixes": fixes.collect::<Vec<_>>()}})
}

/// The best plan, or the refusal with its explanation.
pub fn solve(job: &model::Job, site: Site<'_>) -> Result<place::Plan> {
    if !job.draft.impossible.is_empty() {
        let each = job.draft.impossible.iter();
        let errors = each.clone().map(|one| {
            let error =
                Diagnostic::error(format!("no cluster can satisfy {}: {}", one.key, one.note))
                    .at(one.span.clone());
            error.hint(format!("mend it, or go on without it: --waive {}", one.key))
        });
        return Err(
            Error::new(ErrorKind::Refused, errors.collect()).with_json(unsatisfiable(
                each.map(|one| one.key.clone()).collect(),
                &[],
            )),
        );
    }
    // A job that names several queues runs in one of them, so its plan must not take nodes from two.
    if let Some(queues) = site
        .queue(&job.geometry)
        .filter(|queues| queues.contains(',') && site.allocation.is_none())
    {
        let in_queue = |queue: &str| {
            let narrowed = job.with(site.cluster, |draft| {
                draft.table.set(model::Key::Queue.name(), queue)
            })?;
            solve(&narrowed, site)
        };
        let mut outcomes: Vec<_> = queues.split(',').map(in_queue).collect();
        return outcomes.swap_remove(outcomes.iter().position(Result::is_ok).unwrap_or(0));
    }
    match place::place(&job.geometry, &site.offer(&job.geometry)) {
        Outcome::Placed(plan) => Ok(plan),
        Outcome::Impossible => {
            let explanation = place::explain(&job.draft, site);
            let json = unsatisfiable(
                explanation
                    .because
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
                &explanation.fixes,
            );
            Err(Error::refused(explanation.diagnostic).with_json(json))
        }
        Outcome::Undecided => {
            let reason = "the search reached its step limit before it found a plan or proved that there is none";
            let error = Diagnostic::error(reason)
                .hint("give the job more room, or fewer components of different widths");
            Err(Error::refused(error)
                .with_json(json!({"format": FORMAT, "undecided": {"reason": reason}})))
        }
    }
}

/// A warning if the reading of "CPU" is what makes ranks share.
pub fn crowding(job: &model::Job, plan: &place::Plan) -> Option<Diagnostic> {
    let means = job.draft.cpu_means.filter(|_| {
        plan.runs
            .iter()
            .any(|run| run.share.rules.classes.iter().any(|class| class.share > 1))
    })?;
    let warning = Diagnostic::warning(format!(
        "ranks will share CPUs, because a CPU is read as a {}",
        means.key()
    ));
    let spans = [model::Key::TotalCores, model::Key::TotalHwthreads]
        .into_iter()
        .filter_map(|key| job.draft.span(key));
    Some(
        warning
            .at(spans)
            .hint("if the document means sockets, add --cpu-means socket"),
    )
}
