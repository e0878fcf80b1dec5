//! Reads the records of jobs, queues and the server from the plain `qstat -f` that both PBS and Torque have.
//!
//! Some releases of PBS write invalid JSON, so that format is not used.

use std::collections::HashMap;

use jobtile_core::diagnostic::Diagnostic;

use crate::command::{CommandLine, Reply, World};

/// With these words, a command says that a job has ended or that the server no longer has it.
const GONE: [&str; 5] = [
    "Unknown Job Id",
    "nonexistent job id",
    "Job has finished",
    "not configured to maintain job history",
    "invalid state for job - COMPLETE",
];

/// One job, queue or server.
pub struct Record {
    /// The job's id, or the name of the queue or the server.
    pub id: String,
    /// The keys are in lower case.
    attributes: HashMap<String, String>,
}

impl Record {
    /// Returns an attribute, whose name must be given in lower case.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.attributes.get(key).map(String::as_str)
    }
}

/// Returns `12[3].server` without its server, whose name is cut or lengthened from one command to the next.
pub fn without_server(id: &str) -> &str {
    id.split('.').next().unwrap_or_default()
}

/// Returns the id of a task's array, as `12[].server` for `12[3].server`. Any other id stays as it is.
pub fn array_id(id: &str) -> String {
    if let Some((before, _)) = id.split_once('[')
        && let Some((_, after)) = id.split_once(']')
    {
        format!("{before}[]{after}")
    } else {
        id.to_owned()
    }
}

/// Returns the reply if its command succeeded, or failed only on jobs that are gone. Such a command has dealt with the
/// other jobs.
pub fn success_but_for_gone_jobs(reply: Reply) -> Result<Reply, Diagnostic> {
    let mut errors = reply.stderr.lines().filter(|line| !line.trim().is_empty());
    let is_only_gone = !reply.stderr.trim().is_empty()
        && errors.all(|line| GONE.iter().any(|words| line.contains(words)));
    if is_only_gone {
        Ok(reply)
    } else {
        reply.success()
    }
}

/// Parses records that each begin with `heading`. A long value goes on in lines that begin with a tab, and one may hold
/// a raw newline.
fn parse(reply: &Reply, heading: &str) -> Result<Vec<Record>, Diagnostic> {
    let mut records: Vec<Record> = Vec::new();
    for line in reply.stdout.replace("\n\t", "").lines() {
        if let Some(id) = line.trim_start().strip_prefix(heading) {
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
    if records.is_empty() && !reply.stdout.trim().is_empty() {
        return Err(reply.unreadable(&format!("no line of it begins with `{heading}`")));
    }
    Ok(records)
}

/// Returns the records of those jobs that `qstat -f` lists with these further options.
pub fn jobs(
    options: &[&str],
    ids: &[String],
    world: &dyn World,
) -> Result<Vec<Record>, Diagnostic> {
    // With no id, `qstat` would list everybody's jobs.
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let command = CommandLine::new(["qstat", "-f"]).args(options.iter().copied());
    listed_by(&command.args(ids), world)
}

/// Returns the record of the job that this process is in. Until its login shell has run, a job has only the daemon's
/// search path, where `qstat` need not be.
pub fn own_job(id: &str, world: &dyn World) -> Result<Option<Record>, Diagnostic> {
    let paths = ["PBS_O_PATH", "PATH"].into_iter();
    let paths: Vec<String> = paths.filter_map(|name| world.variable(name)).collect();
    let command = CommandLine::new(["qstat", "-f", id]).env("PATH", paths.join(":"));
    Ok(listed_by(&command, world)?.into_iter().next())
}

fn listed_by(command: &CommandLine, world: &dyn World) -> Result<Vec<Record>, Diagnostic> {
    let reply = success_but_for_gone_jobs(world.run(command)?)?;
    let records = parse(&reply, "Job Id:")?;
    // A job that were passed over for a damaged record would be taken for gone.
    if let Some(record) = records.iter().find(|job| job.get("job_state").is_none()) {
        return Err(reply.unreadable(&format!("it gives {} no state", record.id)));
    }
    Ok(records)
}

/// Returns the record of one job, or `None` if it is gone.
pub fn job(id: &str, world: &dyn World) -> Result<Option<Record>, Diagnostic> {
    Ok(jobs(&[], &[id.into()], world)?.into_iter().next())
}

/// Returns the records of all queues.
pub fn queues(world: &dyn World) -> Result<Vec<Record>, Diagnostic> {
    parse(&world.ask(&["qstat", "-Q", "-f"])?, "Queue:")
}

/// Returns the server's own record.
pub fn server(world: &dyn World) -> Result<Record, Diagnostic> {
    let reply = world.ask(&["qstat", "-B", "-f"])?;
    let first = parse(&reply, "Server:")?.into_iter().next();
    first.ok_or_else(|| reply.unreadable("it is empty"))
}
