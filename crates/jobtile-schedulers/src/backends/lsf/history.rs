//! Reads how jobs ended from `bhist`, since `bjobs` forgets a job after an hour.

use std::collections::BTreeMap;

use jobtile_core::diagnostic::Diagnostic;

use super::status::{exited, job_numbers, says_not_found, succeeded};
use crate::command::{CommandLine, World};
use crate::submission::Observation;

/// After one of these events a job runs or waits again, so an earlier end no longer counts.
const NEW_ATTEMPTS: [&str; 4] = ["Pending", "Dispatched", "Starting", "Running"];

/// Returns the ends of those jobs that the event logs show as ended. A host that cannot read the logs finds none.
pub fn ends(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let command = CommandLine::new(["bhist", "-l", "-n", "0"]).args(job_numbers(ids));
    let reply = world.run(&command)?;
    // `bhist` writes prose, which it folds at any character onto a line that begins with 21 spaces.
    let fold = format!("\n{:21}", "");
    let text = format!("\n{}", reply.stdout).replace(&fold, "");
    // LSF uses its numbers again in time, so the last history of each counts.
    let mut histories = BTreeMap::new();
    for history in text.split("\nJob <").skip(1) {
        histories.extend(history.split_once('>'));
    }
    if histories.is_empty() && !text.trim().lines().all(says_not_found) {
        return Err(reply.unreadable("it holds no job's history"));
    }
    Ok(histories
        .into_iter()
        .filter_map(|(id, history)| end(id, history))
        .collect())
}

/// Follows a job's events. The first line is left out, because it quotes the job's script.
fn end(id: &str, history: &str) -> Option<Observation> {
    let mut end: Option<Observation> = None;
    for line in history.lines().skip(1) {
        let Some((_time, event)) = line.split_once(": ") else {
            continue;
        };
        if event.starts_with("Done successfully") {
            end = Some(succeeded(id));
        } else if event.starts_with("Exited") {
            end = Some(Observation {
                signal: number_after("Exited by signal ", event),
                ..exited(id, number_after("Exited with exit code ", event), None)
            });
        } else if let Some(rest) = event.strip_prefix("Completed <exit>") {
            let reason =
                Some(rest.trim_matches([';', '.', ' '])).filter(|reason| !reason.is_empty());
            let (code, signal) = end.map_or((None, None), |end| (end.exit_code, end.signal));
            end = Some(Observation {
                signal,
                ..exited(id, code, reason)
            });
        } else if NEW_ATTEMPTS.iter().any(|start| event.starts_with(start)) {
            end = None;
        }
    }
    end
}

fn number_after(prefix: &str, event: &str) -> Option<i32> {
    event
        .strip_prefix(prefix)?
        .split(['.', ';'])
        .next()?
        .parse()
        .ok()
}
