//! Reads job ids and states from the plain `qstat -f` that both PBS and Torque have.
//!
//! Some releases of PBS write invalid JSON, so that format is not used.

use std::collections::{BTreeSet, HashMap};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;

use super::Pbs;
use crate::command::{CommandLine, Reply, World};
use crate::submission::{Observation, Phase, SubmitFailure};

const UNREACHABLE: [&str; 3] = [
    "cannot connect to server",
    "Connection refused",
    "Cannot connect to",
];
const CUT_SHORT: [&str; 3] = ["timed out", "End of File", "Premature end"];
const GONE: [&str; 3] = [
    "Unknown Job Id",
    "Job has finished",
    "not configured to maintain job history",
];

/// So many lost jobs at once mean trouble that Torque's logs will not explain.
const MAX_TRACED_JOBS: usize = 20;

/// One job of `qstat -f`.
struct Record {
    id: String,
    /// The keys are in lower case.
    attributes: HashMap<String, String>,
}

impl Record {
    fn get(&self, key: &str) -> Option<&str> {
        self.attributes.get(key).map(String::as_str)
    }
}

/// Returns `12[3].server` without its server, whose name is cut or lengthened from one command to the next.
fn without_server(id: &str) -> &str {
    id.split('.').next().unwrap_or_default()
}

/// Returns the id of a task's array, as `12[].server` for `12[3].server`. Any other id stays as it is.
fn array_id(id: &str) -> String {
    if let Some((before, _)) = id.split_once('[')
        && let Some((_, after)) = id.split_once(']')
    {
        format!("{before}[]{after}")
    } else {
        id.to_owned()
    }
}

/// Whether a command's errors say that the server no longer has the job.
pub fn is_gone(stderr: &str) -> bool {
    GONE.iter().any(|words| stderr.contains(words))
}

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

/// Parses the output of `qstat -f`. A long value goes on in lines that begin with a tab, and one may hold a raw newline.
fn records(text: &str) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    for line in text.replace("\n\t", "").lines() {
        if let Some(id) = line.trim_start().strip_prefix("Job Id:") {
            records.push(Record {
                id: id.trim().into(),
                attributes: HashMap::new(),
            });
        } else if let Some(attribute) = line.strip_prefix("    ")
            && let Some((key, value)) = attribute.split_once(" = ")
            && let Some(record) = records.last_mut()
        {
            let key = key.trim().to_ascii_lowercase();
            record
                .attributes
                .entry(key)
                .or_insert_with(|| value.trim().into());
        }
    }
    records
}

/// Runs `qstat -f`. Unknown jobs make it fail after it has printed the others, which is no error here.
fn qstat_full(options: &[&str], ids: &[String], world: &dyn World) -> Result<Reply, Diagnostic> {
    let command = CommandLine::new(["qstat", "-f"])
        .args(options.iter().copied())
        .args(ids);
    let reply = world.run(&command)?;
    let is_only_gone = !reply.stderr.trim().is_empty()
        && reply
            .stderr
            .lines()
            .all(|line| line.trim().is_empty() || is_gone(line));
    if is_only_gone {
        Ok(reply)
    } else {
        reply.success()
    }
}

/// Finds the job of this name whose record holds `mark`.
pub fn find(name: &str, mark: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
    let reply = world.ask(&["qselect", "-N", name])?;
    let ids: Vec<String> = reply.stdout.split_whitespace().map(String::from).collect();
    if ids.is_empty() {
        return Ok(None);
    }
    let text = qstat_full(&[], &ids, world)?.stdout.replace("\n\t", "");
    let Some(record) = text.split("Job Id:").find(|record| record.contains(mark)) else {
        return Ok(None);
    };
    Ok(record.split_whitespace().next().map(String::from))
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
    let reply = qstat_full(&[options, &["-t"]].concat(), &arrays, world)?;
    let records = records(&reply.stdout);
    if records.is_empty() && !reply.stdout.trim().is_empty() {
        return Err(reply.unreadable("it holds no job"));
    }
    let wanted: HashMap<&str, &String> = ids.iter().map(|id| (without_server(id), id)).collect();
    let mut observations = Vec::new();
    for record in &records {
        if let Some(id) = wanted.get(without_server(&record.id)) {
            observations.push(observation(dialect, id, record));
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

fn observation(dialect: Pbs, id: &str, record: &Record) -> Observation {
    let comment = record.get("comment").map(String::from);
    let can_never_run = comment
        .as_ref()
        .is_some_and(|comment| comment.starts_with("Can Never Run"));
    let waits_for_jobs = record.get("depend").is_some() && record.get("hold_types") == Some("s");
    let (phase, reason) = match record.get("job_state").unwrap_or_default() {
        "Q" if can_never_run => (Phase::Stuck, comment),
        "Q" | "W" | "T" | "M" => (Phase::Queued, comment),
        "H" if waits_for_jobs => (Phase::Queued, Some("waits for other jobs".into())),
        "H" => (Phase::Held, comment),
        "S" | "U" => (Phase::Held, Some("suspended".into())),
        "R" | "E" | "B" => (Phase::Running, None),
        "F" | "C" | "X" => {
            let status = record
                .get("exit_status")
                .and_then(|status| status.parse().ok());
            return final_observation(dialect, id, status, comment);
        }
        state => (Phase::Unknown, Some(format!("state {state}"))),
    };
    Observation::new(id, phase, reason)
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
    let phase = if status == 0 {
        Phase::Succeeded
    } else {
        Phase::Failed
    };
    let mut observation = Observation::new(id, phase, None);
    match status {
        ..0 => observation.reason = Some(format!("the scheduler ended it with status {status}")),
        0..=256 => observation.exit_code = Some(status),
        257.. => observation.signal = Some(status - 256),
    }
    observation
}

/// Returns a job's present time limit.
pub fn time_limit(id: &str, world: &dyn World) -> Option<Seconds> {
    let reply = qstat_full(&[], &[id.into()], world).ok()?;
    let records = records(&reply.stdout);
    records.first()?.get("resource_list.walltime")?.parse().ok()
}
