//! Grid Engine's job ids and states.

use jobtile_core::diagnostic::{Diagnostic, Source};

use crate::command::{CommandLine, Reply, World};
use crate::scheduler::{Observation, Phase, SubmitFailure};
use crate::xml;

pub fn submitted_id(reply: &Reply) -> Result<String, SubmitFailure> {
    let id = |line: &str| {
        let id = line
            .trim()
            .strip_prefix("Your job ")
            .map_or(line.trim(), |rest| rest.split(' ').next().unwrap_or_default());
        id.parse::<u64>().is_ok().then(|| id.to_owned())
    };
    let said = |words: &[&str]| words.iter().any(|word| reply.stderr.contains(word));
    match reply.stdout.lines().rev().find_map(id) {
        Some(id) => Ok(id),
        None if reply.succeeded => Err(SubmitFailure::Uncertain(reply.unreadable("it holds no job id"))),
        None if said(&["Connection refused", "unable to contact qmaster"]) => {
            Err(SubmitFailure::Unreachable(reply.failure()))
        }
        None if said(&["commlib", "gdi", "unable to send"]) || !said(&["Unable to", "qsub:"]) => {
            Err(SubmitFailure::Uncertain(reply.failure()))
        }
        None => Err(SubmitFailure::Rejected(reply.failure())),
    }
}

/// The records of `qstat -j`, if there are any.
fn details(jobs: &str, world: &dyn World) -> Result<Vec<String>, Diagnostic> {
    let reply = world.run(&CommandLine::new(["qstat", "-j", jobs]))?;
    if !reply.succeeded && reply.stderr.contains("do not exist") {
        return Ok(Vec::new());
    }
    Ok(reply.success()?.stdout.split("job_number:").skip(1).map(|record| record.trim_start().to_owned()).collect())
}

fn field<'a>(record: &'a str, name: &str) -> Option<&'a str> {
    record.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

pub fn find(name: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
    let is_ours = |record: &&String| {
        field(record, "context:").is_some_and(|context| context.contains(&format!("jobtile={token}")))
    };
    Ok(details(name, world)?.iter().find(is_ours).and_then(|record| record.split_whitespace().next()).map(String::from))
}

pub fn listed(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let reply = world.ask(&["qstat", "-xml"])?;
    let source = Source::new("qstat", reply.stdout.as_str());
    let document = xml::parse(&source).map_err(|error| reply.unreadable(&error.message))?;
    let wanted: std::collections::HashSet<&str> = ids.iter().map(String::as_str).collect();
    let mut found = Vec::new();
    for job in document.descendants().filter(|node| node.has_tag_name("job_list")) {
        let field =
            |name: &str| xml::elements(job).find(|child| child.has_tag_name(name)).and_then(|child| child.text());
        let (id, state) = field("JB_job_number")
            .zip(field("state"))
            .ok_or_else(|| reply.unreadable("a job has no number or state"))?;
        let (phase, reason) = match state {
            _ if !wanted.contains(id) => continue,
            _ if state.contains('E') => (Phase::Stuck, Some(format!("state {state}"))),
            _ if state.contains(['s', 'S', 'T']) => (Phase::Held, Some("suspended".into())),
            _ if state.contains(['r', 't']) => (Phase::Running, None),
            _ if state.contains('h') => (Phase::Held, None),
            _ if state.contains(['q', 'w']) => (Phase::Queued, None),
            _ => (Phase::Unknown, Some(format!("state {state}"))),
        };
        found.push(Observation::new(id, phase, reason));
    }
    let stuck: Vec<&str> =
        found.iter().filter(|seen| seen.phase == Phase::Stuck).map(|seen| seen.id.as_str()).collect();
    let records = if stuck.is_empty() { Vec::new() } else { details(&stuck.join(","), world)? };
    for record in &records {
        let reason =
            field(record, "error reason").map(|reason| reason.split_once("]: ").map_or(reason, |(_, text)| text));
        if let Some(seen) = found.iter_mut().find(|seen| record.split_whitespace().next() == Some(&seen.id)) {
            seen.reason = reason.map(String::from).or(seen.reason.take());
        }
    }
    Ok(found)
}

/// A parallel job has a record for each task too. The script's own comes last.
pub fn accounted(id: &str, world: &dyn World) -> Result<Option<Observation>, Diagnostic> {
    let reply = world.run(&CommandLine::new(["qacct", "-j", id]))?;
    if !reply.succeeded
        && ["not found", "No such file", "Permission denied"].iter().any(|words| reply.stderr.contains(words))
    {
        return Ok(None);
    }
    let reply = reply.success()?;
    let record = reply.stdout.rsplit("\nqname ").next().unwrap_or_default();
    let number = |name: &str| field(record, name)?.split_whitespace().next()?.parse::<i32>().ok();
    let (failed, status) = number("failed ")
        .zip(number("exit_status "))
        .ok_or_else(|| reply.unreadable("it has no `failed` or `exit_status`"))?;
    let reason =
        field(record, "failed ").and_then(|text| text.split_once(':')).map(|(_, reason)| reason.trim().to_owned());
    let seen = |phase| Observation::new(id, phase, reason);
    Ok(Some(match (failed, status) {
        (0, 0) => Observation { exit_code: Some(0), ..seen(Phase::Succeeded) },
        (0, _) => Observation { exit_code: Some(status), ..seen(Phase::Failed) },
        (37, _) => seen(Phase::TimedOut),
        (100, 129..) => Observation { signal: Some(status - 128), reason: None, ..seen(Phase::Failed) },
        _ => seen(Phase::Failed),
    }))
}
