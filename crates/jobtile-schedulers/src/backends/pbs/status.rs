//! Reads the ids and states of jobs.

use std::collections::{BTreeSet, HashMap};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;

use super::records::{self, Record, array_id, without_server};
use super::{Pbs, dependencies};
use crate::command::{Reply, World};
use crate::request::legal_name;
use crate::submission::{Observation, Phase, SubmitFailure};

const UNREACHABLE: [&str; 3] = [
    "cannot connect to server",
    "Connection refused",
    "Cannot connect to",
];
const CUT_SHORT: [&str; 3] = ["timed out", "End of File", "Premature end"];

/// So many lost jobs at once mean trouble that Torque's logs will not explain.
const MAX_TRACED_JOBS: usize = 20;

fn is_id(line: &str) -> bool {
    let number = without_server(line).trim_end_matches("[]");
    number.parse::<u64>().is_ok() && !line.contains(' ')
}

/// Reads the new job's id from the reply of `qsub`.
pub fn submitted_id(reply: &Reply) -> Result<String, SubmitFailure> {
    match reply
        .stdout
        .lines()
        .map(str::trim)
        .rfind(|line| is_id(line))
    {
        Some(id) => Ok(id.into()),
        None => Err(SubmitFailure::of(
            reply,
            &UNREACHABLE,
            &CUT_SHORT,
            &["qsub:"],
        )),
    }
}

/// Finds the job of this name whose variables hold `mark`.
pub fn find(
    dialect: Pbs,
    name: &str,
    mark: &str,
    world: &dyn World,
) -> Result<Option<String>, Diagnostic> {
    // Torque numbers the names of an array's tasks, so there all the user's jobs are searched.
    if dialect == Pbs::Torque {
        let user = world.variable("USER");
        let selection = user.as_deref().map_or(Vec::new(), |user| vec!["-u", user]);
        return find_among(&[], &selection, mark, world);
    }
    // A user's script keeps a name that jobtile would have changed.
    for name in BTreeSet::from([name, &legal_name(name)]) {
        if let Some(id) = find_among(&[], &["-N", name], mark, world)? {
            return Ok(Some(id));
        }
        // A site that keeps no history refuses this.
        if let Ok(Some(id)) = find_among(&["-x"], &["-N", name], mark, world) {
            return Ok(Some(id));
        }
    }
    Ok(None)
}

fn find_among(
    options: &[&str],
    selection: &[&str],
    mark: &str,
    world: &dyn World,
) -> Result<Option<String>, Diagnostic> {
    let reply = world.ask(&[&["qselect"], options, selection].concat())?;
    // The tasks of an array have the same variables, so one speaks for all.
    let mut ids: Vec<String> = reply.stdout.split_whitespace().map(String::from).collect();
    ids.dedup_by_key(|id| array_id(id));
    for record in records::jobs(options, &ids, world)? {
        let variables = record.get("variable_list").unwrap_or_default();
        if variables.split(',').any(|variable| variable == mark) {
            return Ok(Some(array_id(&record.id)));
        }
    }
    Ok(None)
}

/// Returns the states of those jobs and tasks that `qstat` lists with these further options.
pub fn states(
    dialect: Pbs,
    options: &[&str],
    ids: &[String],
    world: &dyn World,
) -> Result<Vec<Observation>, Diagnostic> {
    let arrays: BTreeSet<String> = ids.iter().map(|id| array_id(id)).collect();
    let arrays = Vec::from_iter(arrays);
    let records = records::jobs(&[options, &["-t"]].concat(), &arrays, world)?;
    let deleted = match dialect {
        Pbs::Pro => dependencies::deleted(&records, world)?,
        Pbs::Torque => BTreeSet::new(),
    };
    let wanted: HashMap<&str, &String> = ids.iter().map(|id| (without_server(id), id)).collect();
    let mut observations = Vec::new();
    for record in &records {
        let Some(id) = wanted.get(without_server(&record.id)) else {
            continue;
        };
        let awaited = dependencies::awaited_by(record);
        if let Some(other) = awaited.iter().find(|other| deleted.contains(*other)) {
            let reason = format!("it waits for {other}, which was deleted");
            observations.push(Observation::new(id, Phase::Stuck, Some(reason)));
        } else {
            observations.extend(observation(dialect, id, record));
        }
    }
    Ok(observations)
}

/// Returns how jobs ended from Torque's logs, which `tracejob` searches for one job at a time.
pub fn traced(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let mut observations = Vec::new();
    for id in ids.iter().take(MAX_TRACED_JOBS) {
        let reply = world.ask(&["tracejob", "-q", "-n", "7", without_server(id)])?;
        let mut last_first = reply.stdout.split_whitespace().rev();
        if let Some(status) = last_first.find_map(|word| word.strip_prefix("Exit_status=")) {
            observations.push(final_observation(
                Pbs::Torque,
                id,
                status.parse().ok(),
                None,
            ));
        }
    }
    Ok(observations)
}

/// Returns `None` if the record says only that the job is over, and not how.
pub fn observation(dialect: Pbs, id: &str, record: &Record) -> Option<Observation> {
    let comment = record.get("comment").map(String::from);
    let status = record
        .get("exit_status")
        .and_then(|status| status.parse().ok());
    let (phase, reason) = match record.get("job_state").unwrap_or_default() {
        "Q" | "H" | "W" | "T" | "M" => waiting(record),
        "S" | "U" => (Phase::Held, Some("suspended".into())),
        "R" | "E" | "B" => (Phase::Running, None),
        // Without a history, PBS keeps no more of a task than that it is over.
        "X" if status.is_none() => return None,
        "F" | "C" | "X" => return Some(final_observation(dialect, id, status, comment)),
        state => (Phase::Unknown, Some(format!("state {state}"))),
    };
    Some(Observation::new(id, phase, reason))
}

/// Tells why a job waits. The holds say more than the state: PBS leaves the tasks of a held array `Q`, and Torque
/// throttles an array by holding its tasks.
fn waiting(record: &Record) -> (Phase, Option<String>) {
    // A task has its array's comment, which need not be about waiting.
    let comment = record
        .get("comment")
        .filter(|comment| !comment.starts_with("Job Array Began"));
    let holds = record.get("hold_types").unwrap_or_default();
    let has_dependencies = record
        .get("depend")
        .is_some_and(|list| list.contains("after"));
    if holds.contains(['u', 'o', 'p']) || (holds.contains('s') && !has_dependencies) {
        (Phase::Held, Some(comment.unwrap_or("it is on hold").into()))
    } else if holds.contains(['s', 'a']) {
        (Phase::Queued, Some("waits for other jobs".into()))
    } else if holds.contains('l') {
        (Phase::Queued, Some("waits for other members".into()))
    } else if record.get("job_state") == Some("H") {
        (Phase::Held, comment.map(String::from))
    } else if comment.is_some_and(|comment| comment.starts_with("Can Never Run")) {
        (Phase::Stuck, comment.map(String::from))
    } else {
        (Phase::Queued, comment.map(String::from))
    }
}

/// Says why the scheduler itself has ended a job with this negative status.
fn explanation(dialect: Pbs, status: i32) -> String {
    let cause = match (dialect, status) {
        (Pbs::Pro, -25 | -24) => "it used more CPUs than it had asked for",
        (Pbs::Pro, -26) => "it passed its limit on virtual memory",
        (Pbs::Pro, -27) | (Pbs::Torque, -10) => "it passed its limit on memory",
        (Pbs::Pro, -28) | (Pbs::Torque, -12) => "it passed its limit on CPU time",
        (Pbs::Torque, -9) => "its output files could not be made",
        (_, -2 | -1) | (Pbs::Torque, -8) => "it could not be started",
        _ => return format!("the scheduler ended it with status {status}"),
    };
    format!("the scheduler ended it, since {cause}")
}

/// Reads how a job ended from its exit status. A negative one is the scheduler's own, and one above 256 is a signal.
fn final_observation(
    dialect: Pbs,
    id: &str,
    status: Option<i32>,
    comment: Option<String>,
) -> Observation {
    let Some(status) = status else {
        return Observation::new(id, Phase::Cancelled, comment);
    };
    let walltime_exceeded = dialect.pick(-29, -11);
    if status == walltime_exceeded {
        return Observation::new(id, Phase::TimedOut, None);
    }
    // PBS ends its comment so only after `qdel`.
    if status > 0
        && comment
            .as_ref()
            .is_some_and(|comment| comment.contains(" and terminated"))
    {
        return Observation::new(id, Phase::Cancelled, comment);
    }
    let phase = if status == 0 {
        Phase::Succeeded
    } else {
        Phase::Failed
    };
    let mut observation = Observation::new(id, phase, None);
    match status {
        ..0 => observation.reason = Some(explanation(dialect, status)),
        0..=256 => observation.exit_code = Some(status),
        257.. => observation.signal = Some(status - 256),
    }
    observation
}

/// Returns a job's present time limit.
pub fn time_limit(id: &str, world: &dyn World) -> Option<Seconds> {
    let record = records::own_job(id, world).ok()??;
    record.get("resource_list.walltime")?.parse().ok()
}
