//! Finds the best plan of a job, or refuses the job with an explanation.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::FORMAT;
use jobtile_core::job::{Job, Key, Requirement};
use jobtile_core::place::{self, Fix, Outcome, Plan, Site};
use serde_json::json;

use crate::error::{Error, ErrorKind, Result};

/// Returns the best plan for the job at this site, or the refusal with its explanation.
pub fn solve(job: &Job, site: Site<'_>) -> Result<Plan> {
    if !job.draft.impossible.is_empty() {
        return Err(refuse_impossible(&job.draft.impossible));
    }
    // A job that names several queues runs in one of them, so its plan must not take nodes from two.
    if let Some(queues) = site.queue(&job.geometry)
        && queues.contains(',')
        && site.allocation.is_none()
    {
        let mut outcomes: Vec<_> = queues
            .split(',')
            .map(|queue| solve_in_queue(job, site, queue))
            .collect();
        // The first queue that can hold the job wins. If none can, the first one's refusal is shown.
        let chosen = outcomes.iter().position(Result::is_ok).unwrap_or(0);
        return outcomes.swap_remove(chosen);
    }
    match place::place(&job.geometry, &site.eligible_nodes(&job.geometry)) {
        Outcome::Placed(plan) => Ok(plan),
        Outcome::Impossible => {
            let explanation = place::explain(&job.draft, site);
            let because = explanation
                .because
                .iter()
                .map(ToString::to_string)
                .collect();
            let json = unsatisfiable_json(because, &explanation.fixes);
            Err(Error::refused(explanation.diagnostic).with_json(json))
        }
        Outcome::Undecided => {
            let reason = "the search reached its step limit before it found a plan or proved that there is none";
            let hint = "give the job more room, or fewer components of different widths";
            let json = json!({"format": FORMAT, "undecided": {"reason": reason}});
            Err(Error::refused(Diagnostic::error(reason).hint(hint)).with_json(json))
        }
    }
}

fn solve_in_queue(job: &Job, site: Site<'_>, queue: &str) -> Result<Plan> {
    let narrowed = job.with(site.cluster, |draft| {
        draft.table.set(Key::Queue.name(), queue)
    })?;
    solve(&narrowed, site)
}

/// The refusal for requirements that no cluster could meet.
fn refuse_impossible(requirements: &[Requirement]) -> Error {
    let mut errors = Vec::new();
    let mut keys = Vec::new();
    for Requirement {
        key, note, span, ..
    } in requirements
    {
        let error = Diagnostic::error(format!("no cluster can satisfy {key}: {note}"))
            .at(span.clone())
            .hint(format!("mend it, or go on without it: --waive {key}"));
        errors.push(error);
        keys.push(key.clone());
    }
    Error::new(ErrorKind::Refused, errors).with_json(unsatisfiable_json(keys, &[]))
}

/// A refusal as JSON: the keys in conflict, and the changes that would work.
fn unsatisfiable_json(because: Vec<String>, fixes: &[Fix]) -> serde_json::Value {
    let fixes: Vec<_> = fixes.iter().map(fix_json).collect();
    json!({"format": FORMAT, "unsatisfiable": {"because": because, "fixes": fixes}})
}

/// A key that the fix removes is set to the empty string.
fn fix_json(Fix(changes): &Fix) -> serde_json::Value {
    let mut set = serde_json::Map::new();
    for (path, value) in changes {
        let value = match value {
            Some(value) => json!(value),
            None => json!(""),
        };
        set.insert(path.to_string(), value);
    }
    json!({"set": set})
}

/// Returns a warning if ranks share CPUs in a job whose document leaves the meaning of "CPU" open.
pub fn crowding(job: &Job, plan: &Plan) -> Option<Diagnostic> {
    let cpu_means = job.draft.cpu_means?;
    let mut classes = plan
        .runs
        .iter()
        .flat_map(|run| run.share.rules.classes.iter());
    if !classes.any(|class| class.share > 1) {
        return None;
    }
    let message = format!(
        "ranks will share CPUs, because a CPU is read as a {}",
        cpu_means.key()
    );
    let warning = Diagnostic::warning(message)
        .at([Key::TotalCores, Key::TotalHwthreads]
            .into_iter()
            .filter_map(|key| job.draft.span(key)))
        .hint("if the document means sockets, add --cpu-means socket");
    Some(warning)
}
