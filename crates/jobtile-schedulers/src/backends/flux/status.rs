//! Reads Flux's job ids and states. Copies of one job have unrelated ids, so they go by their
//! names, `NAME[1]` and so on.

use std::collections::HashSet;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;

use crate::account::{Account, Moment};
use crate::command::{Reply, World};
use crate::submission::{Observation, Phase, SubmitFailure};

const BASE_58: &str = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
const FORMAT: &str =
    "{id}|{status}|{urgency}|{returncode}|{name}|{sched.reason_pending}|{exception.note}";

/// Writes an id as a decimal number. Flux may print it as `ƒM7Zq9AKHno`, `fM7Zq9AKHno` or a number.
pub fn decimal(id: &str) -> Option<String> {
    let number = match id.strip_prefix(['ƒ', 'f']) {
        Some(digits) if !digits.is_empty() => parse_base_58(digits)?,
        _ => id.parse().ok()?,
    };
    Some(number.to_string())
}

/// Writes a decimal id as Flux does in the names of files.
pub fn in_base_58(id: &str) -> Option<String> {
    let mut number: u64 = id.parse().ok()?;
    let mut digits = String::new();
    loop {
        digits.insert(0, BASE_58.as_bytes()[(number % 58) as usize].into());
        number /= 58;
        if number == 0 {
            return Some(format!("f{digits}"));
        }
    }
}

fn parse_base_58(digits: &str) -> Option<u64> {
    let mut number: u64 = 0;
    for digit in digits.chars() {
        let value = BASE_58.find(digit)? as u64;
        number = number.checked_mul(58)?.checked_add(value)?;
    }
    Some(number)
}

/// Finds the id of a job, or the name of an array, in the reply to a submission.
pub fn submitted_id(reply: &Reply) -> Result<String, SubmitFailure> {
    for line in reply.stdout.lines().rev() {
        if let Some(name) = line.strip_prefix("array ") {
            return Ok(name.into());
        }
        if let Some(id) = decimal(line.trim()) {
            return Ok(id);
        }
    }
    // Some copies may have been taken before one was refused.
    let refusal: &[&str] = if reply.command.contains("--cc=") {
        &[]
    } else {
        &["flux-batch:", "flux batch:"]
    };
    Err(SubmitFailure::of(
        reply,
        &["Unable to connect to Flux"],
        &["timed out", "Connection reset"],
        refusal,
    ))
}

/// A job as `flux jobs` lists it.
struct Listed {
    name: String,
    observation: Observation,
}

impl Listed {
    /// Returns the name of the array that this job is a copy in.
    fn array(&self) -> Option<&str> {
        let (array, _) = self.name.strip_suffix(']')?.rsplit_once('[')?;
        Some(array)
    }

    /// Whether `ids` hold this job's id, its name or the name of its array.
    fn is_among(&self, ids: &HashSet<&str>) -> bool {
        ids.contains(self.observation.id.as_str())
            || ids.contains(self.name.as_str())
            || self.array().is_some_and(|array| ids.contains(array))
    }
}

fn non_blank(text: &str) -> Option<String> {
    let text = text.trim();
    (!text.is_empty()).then(|| text.to_owned())
}

/// Reads a line in [`FORMAT`].
fn parse_line(line: &str) -> Option<Listed> {
    let fields: Vec<&str> = line.splitn(7, '|').collect();
    let [id, status, urgency, code, name, pending, note] = fields[..] else {
        return None;
    };
    let id = decimal(id)?;
    let (phase, reason) = match status {
        "DEPEND" | "PRIORITY" | "SCHED" | "PENDING" if urgency == "0" => {
            (Phase::Held, Some("its urgency is 0".into()))
        }
        "DEPEND" => (Phase::Queued, Some("waits for other jobs".into())),
        "PRIORITY" | "SCHED" | "PENDING" => (Phase::Queued, non_blank(pending)),
        "RUN" | "RUNNING" | "CLEANUP" => (Phase::Running, None),
        "COMPLETED" => (Phase::Succeeded, None),
        "CANCELED" => (Phase::Cancelled, non_blank(note)),
        "TIMEOUT" => (Phase::TimedOut, None),
        "FAILED" if note.contains("unsatisfiable") => (Phase::Unsatisfiable, non_blank(note)),
        "FAILED" => (Phase::Failed, non_blank(note)),
        other => (Phase::Unknown, Some(format!("state {other}"))),
    };
    let mut observation = Observation::new(&id, phase, reason);
    match (phase, code.parse::<i32>()) {
        (Phase::Succeeded, _) => observation.exit_code = Some(0),
        (Phase::Failed, Ok(code @ -127..=-1)) => observation.signal = Some(-code),
        (Phase::Failed, Ok(code @ 1..)) => observation.exit_code = Some(code),
        _ => {}
    }
    Some(Listed {
        name: name.into(),
        observation,
    })
}

/// Lists all the user's jobs. A line that is not a job's continues a note or a name of several
/// lines, and is skipped.
fn listing(world: &dyn World) -> Result<Vec<Listed>, Diagnostic> {
    let reply = world
        .run(&super::flux(world).args(["jobs", "-a", "-n", "--count=0", "-o", FORMAT]))?
        .success()?;
    let listed: Vec<Listed> = reply.stdout.lines().filter_map(parse_line).collect();
    if listed.is_empty() && !reply.stdout.trim().is_empty() {
        Err(reply.unreadable("it holds no job"))
    } else {
        Ok(listed)
    }
}

/// Returns what Flux knows of one job. It counts neither CPU time nor memory.
pub fn account(id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
    const FIELDS: &str =
        "{username}|{t_submit}|{t_run}|{runtime}|{duration}|{ncores}|{nodelist}|{sched.t_estimate}";
    let Some(number) = decimal(id) else {
        return Ok(states(&[id.into()], world)?.pop().map(Account::from));
    };
    let format = format!("{FIELDS}|{FORMAT}");
    let reply = world.run(&super::flux(world).args(["jobs", "-n", "-o", &format, &number]))?;
    if reply.stderr.contains("unknown") {
        return Ok(None);
    }
    let reply = reply.success()?;
    let line = reply.stdout.lines().next().unwrap_or_default();
    let fields: Vec<&str> = line.splitn(9, '|').collect();
    let [
        user,
        submitted,
        started,
        runtime,
        limit,
        cores,
        hosts,
        estimate,
        rest,
    ] = fields[..]
    else {
        return Err(reply.unreadable("it holds no job"));
    };
    let job = parse_line(rest).ok_or_else(|| reply.unreadable("it holds no state"))?;
    let seconds = |text: &str| match text.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 => Some(Seconds(seconds as u64)),
        _ => None,
    };
    Ok(Some(Account {
        name: Some(job.name),
        user: non_blank(user),
        submitted: Moment::epoch(submitted),
        started: Moment::epoch(started),
        expected_start: Moment::epoch(estimate),
        elapsed: seconds(runtime),
        time_limit: seconds(limit),
        hosts: non_blank(hosts),
        cpus: cores.parse().ok(),
        ..Account::from(job.observation)
    }))
}

/// Returns the script that `flux batch` has put into a job's specification.
pub fn script(id: &str, world: &dyn World) -> Option<String> {
    let command = super::flux(world).args(["job", "info", id, "jobspec"]);
    let reply = world.run(&command).ok()?.success().ok()?;
    let jobspec: serde_json::Value = serde_json::from_str(&reply.stdout).ok()?;
    let script = jobspec.pointer("/attributes/system/files/script/data")?;
    script.as_str().map(String::from)
}

/// Returns the id of the job or the array that has a name.
pub fn find(name: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
    for job in listing(world)? {
        if job.array() == Some(name) {
            return Ok(Some(name.into()));
        }
        if job.name == name {
            return Ok(Some(job.observation.id));
        }
    }
    Ok(None)
}

/// Returns the states of those jobs and copies that Flux still lists.
pub fn states(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let ids: HashSet<&String> = ids.iter().collect();
    let mut observations = Vec::new();
    for job in listing(world)? {
        if job.array().is_some() && ids.contains(&job.name) {
            observations.push(Observation {
                id: job.name,
                ..job.observation
            });
        } else if ids.contains(&job.observation.id) {
            observations.push(job.observation);
        }
    }
    Ok(observations)
}

/// Returns the states of those among these jobs, copies and arrays that have not ended, under Flux's own ids.
pub fn active(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let ids: HashSet<&str> = ids.iter().map(String::as_str).collect();
    let mut active = Vec::new();
    for job in listing(world)? {
        if !job.observation.phase.has_ended() && job.is_among(&ids) {
            active.push(job.observation);
        }
    }
    Ok(active)
}
