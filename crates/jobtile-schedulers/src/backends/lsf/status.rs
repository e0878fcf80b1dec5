//! Reads what `bjobs` says of the jobs that LSF still remembers.

use std::collections::{BTreeSet, HashMap};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;
use serde::Deserialize;

use crate::command::{CommandLine, Reply, World};
use crate::directives::values;
use crate::submission::{Observation, Phase};

const STATE_FIELDS: &str = "jobid jobindex stat exit_code exit_reason pend_reason";

/// The reply of `bjobs -json`.
#[derive(Deserialize)]
struct Listing {
    #[serde(rename = "COMMAND")]
    _command: String,
    #[serde(rename = "RECORDS", default)]
    records: Vec<Record>,
}

/// The fields of a job or of an array's element, by their names in capitals.
#[derive(Deserialize)]
struct Record(HashMap<String, serde_json::Value>);

impl Record {
    /// Returns a field, unless it is missing or unset.
    fn get(&self, name: &str) -> Option<&str> {
        match self.0.get(name)?.as_str()?.trim() {
            "" | "-" => None,
            value => Some(value),
        }
    }
}

/// Whether a message of LSF says no more than that there is no such job.
pub fn says_not_found(line: &str) -> bool {
    let line = line.trim();
    line.ends_with("is not found") || line.ends_with("job found")
}

/// Runs `bjobs` for these fields. Its exit code varies for jobs that it does not know, so its words decide.
fn bjobs(
    fields: &str,
    ids: &[&str],
    world: &dyn World,
) -> Result<(Vec<Record>, Reply), Diagnostic> {
    let command =
        CommandLine::new(["bjobs", "-a", "-json", "-o", fields]).args(ids.iter().copied());
    let reply = world.run(&command)?;
    let errors = reply.stderr.trim();
    let finds_no_job = !errors.is_empty() && errors.lines().all(says_not_found);
    let is_silent = reply.stdout.trim().is_empty();
    if is_silent && finds_no_job {
        return Ok((Vec::new(), reply));
    }
    let has_failed = if is_silent {
        !reply.succeeded || !errors.is_empty()
    } else {
        !reply.succeeded && !errors.is_empty() && !finds_no_job
    };
    if has_failed {
        return Err(reply.failure());
    }

    // A site's notices may come first, and the reasons for a wait may hold line breaks that are not escaped.
    let start = reply.stdout.find('{').unwrap_or(0);
    let json = reply.stdout[start..].replace(['\n', '\t'], " ");
    let mut records = match serde_json::from_str::<Listing>(&json) {
        Ok(listing) => listing.records,
        Err(_) if !is_silent && reply.stdout.trim().lines().all(says_not_found) => Vec::new(),
        Err(error) => {
            return Err(reply.unreadable(&format!("it is not a list of jobs in JSON ({error})")));
        }
    };
    records.retain(|record| !record.get("ERROR").is_some_and(says_not_found));
    if records.iter().any(|record| record.get("ERROR").is_some()) {
        return Err(reply.failure());
    }
    Ok((records, reply))
}

/// Returns the number of a job, or of an element's array.
fn job_number(id: &str) -> &str {
    id.split('[').next().unwrap_or(id)
}

/// Returns the job numbers of these jobs or elements, each once.
pub fn job_numbers(ids: &[String]) -> Vec<&str> {
    let numbers: BTreeSet<&str> = ids.iter().map(|id| job_number(id)).collect();
    numbers.into_iter().collect()
}

/// A job or an element of an array, as `bjobs` lists it.
pub struct Listed {
    pub id: String,
    /// LSF's word for its state, such as `PEND`.
    pub state: String,
    record: Record,
}

impl Listed {
    fn observation(&self) -> Observation {
        let id = &self.id;
        match self.state.as_str() {
            "PEND" | "PROV" | "WAIT" => {
                let reason = self.record.get("PEND_REASON").map(|reasons| {
                    let words: Vec<&str> =
                        reasons.trim_end_matches(';').split_whitespace().collect();
                    words.join(" ")
                });
                Observation::new(id, Phase::Queued, reason)
            }
            "PSUSP" | "USUSP" | "SSUSP" => {
                Observation::new(id, Phase::Held, Some(self.state.clone()))
            }
            "RUN" => Observation::new(id, Phase::Running, None),
            "DONE" => succeeded(id),
            "EXIT" => {
                let code = self
                    .record
                    .get("EXIT_CODE")
                    .and_then(|code| code.parse().ok());
                exited(id, code, self.record.get("EXIT_REASON"))
            }
            other => Observation::new(id, Phase::Unknown, Some(format!("state {other}"))),
        }
    }
}

/// Returns what `bjobs` lists of these jobs, with every element of their arrays.
fn list(ids: &[String], world: &dyn World) -> Result<Vec<Listed>, Diagnostic> {
    let numbers = job_numbers(ids);
    if numbers.is_empty() {
        return Ok(Vec::new());
    }
    let (records, reply) = bjobs(STATE_FIELDS, &numbers, world)?;
    let mut jobs = Vec::new();
    for record in records {
        let number = match (record.get("JOBID"), &numbers[..]) {
            (Some(number), _) | (None, &[number]) => number,
            (None, _) => return Err(reply.unreadable("a job has no `JOBID`")),
        };
        let id = match record.get("JOBINDEX") {
            None | Some("0") => number.into(),
            Some(index) => format!("{}[{index}]", job_number(number)),
        };
        let Some(state) = record.get("STAT").map(String::from) else {
            return Err(reply.unreadable(&format!("the job {id} has no `STAT`")));
        };
        jobs.push(Listed { id, state, record });
    }
    Ok(jobs)
}

/// Returns what `bjobs` lists of a job, of one element, or of each element of an array.
pub fn parts_of(id: &str, world: &dyn World) -> Result<Vec<Listed>, Diagnostic> {
    let mut jobs = list(&[id.into()], world)?;
    jobs.retain(|job| job.id == id || job_number(&job.id) == id);
    Ok(jobs)
}

/// Returns the states of those jobs that `bjobs` still lists.
pub fn states(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    Ok(list(ids, world)?.iter().map(Listed::observation).collect())
}

/// Returns those of the jobs, arrays and elements that have not ended. LSF forgets the others in time, and refuses a
/// job that waits for one that it has forgotten.
pub fn unfinished(ids: &[String], world: &dyn World) -> Result<Vec<String>, Diagnostic> {
    let observations = states(ids, world)?;
    let mut active = BTreeSet::new();
    for observation in &observations {
        if !observation.phase.has_ended() {
            active.insert(observation.id.as_str());
            active.insert(job_number(&observation.id));
        }
    }
    Ok(ids
        .iter()
        .filter(|id| active.contains(id.as_str()))
        .cloned()
        .collect())
}

/// Returns the number of the user's job that has this description.
pub fn find(description: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
    let (records, _) = bjobs("jobid job_description", &[], world)?;
    let found = records
        .iter()
        .find(|record| record.get("JOB_DESCRIPTION") == Some(description));
    Ok(found
        .and_then(|record| record.get("JOBID"))
        .map(|id| job_number(id).into()))
}

/// Returns the run limit of a job.
pub fn time_limit(id: &str, world: &dyn World) -> Option<Seconds> {
    // The elements of an array have one number, and each may have a limit of its own.
    let own_id = match world.variable("LSB_JOBINDEX") {
        Some(index) if index != "0" && world.variable("LSB_JOBID").as_deref() == Some(id) => {
            format!("{id}[{index}]")
        }
        _ => id.into(),
    };
    let (records, _) = bjobs("jobid runtimelimit", &[&own_id], world).ok()?;
    parse_limit(records.first()?.get("RUNTIMELIMIT")?)
}

/// Parses minutes such as `90.0`, or `01:30:00` where the site has chosen that form. A host may follow after a slash.
pub fn parse_limit(text: &str) -> Option<Seconds> {
    let time = text.split('/').next()?.trim();
    let seconds = if time.matches(':').count() == 2 {
        values::clock(time, &[3600, 60, 1])?
    } else {
        let minutes = time
            .parse::<f64>()
            .ok()
            .filter(|minutes| minutes.is_finite())?;
        (minutes * 60.0).round() as u64
    };
    (seconds > 0).then_some(Seconds(seconds))
}

/// Describes a job that ended in the state `DONE`.
pub fn succeeded(id: &str) -> Observation {
    Observation {
        exit_code: Some(0),
        ..Observation::new(id, Phase::Succeeded, None)
    }
}

/// Describes a job that ended in the state `EXIT`.
pub fn exited(id: &str, code: Option<i32>, reason: Option<&str>) -> Observation {
    let phase = match reason.unwrap_or_default().split(':').next() {
        Some("TERM_RUNLIMIT") => Phase::TimedOut,
        Some(
            "TERM_OWNER" | "TERM_ADMIN" | "TERM_FORCE_OWNER" | "TERM_FORCE_ADMIN"
            | "TERM_BUCKET_KILL",
        ) => Phase::Cancelled,
        _ => Phase::Failed,
    };
    Observation {
        exit_code: code,
        ..Observation::new(id, phase, reason.map(String::from))
    }
}
