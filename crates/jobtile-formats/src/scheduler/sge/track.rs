//! Grid Engine's job ids and states.

use jobtile_core::diagnostic::{Diagnostic, Source};

use crate::command::{CommandLine, Reply, World};
use crate::scheduler::{Observation, Phase, SubmitFailure, task_numbers};
use crate::xml;

pub fn submitted_id(reply: &Reply) -> Result<String, SubmitFailure> {
    let id = |line: &str| {
        let id = line
            .trim()
            .strip_prefix("Your job ")
            .map_or(line.trim(), |rest| {
                rest.split(' ').next().unwrap_or_default()
            });
        // An array's id is followed by its tasks, as in 19.1-4:1.
        let id = id
            .split_once('.')
            .filter(|(_, tasks)| tasks.contains(':'))
            .map_or(id, |(number, _)| number);
        id.parse::<u64>().is_ok().then(|| id.to_owned())
    };
    let (unreachable, cut_short) = (
        ["Connection refused", "unable to contact qmaster"],
        ["commlib", "gdi", "unable to send"],
    );
    reply
        .stdout
        .lines()
        .rev()
        .find_map(id)
        .ok_or_else(|| SubmitFailure::of(reply, &unreachable, &cut_short, &["Unable to", "qsub:"]))
}

/// The numbers of these jobs or tasks, each once.
pub fn arrays_of(ids: &[String]) -> Vec<&str> {
    let numbers: std::collections::BTreeSet<&str> =
        ids.iter().filter_map(|id| id.split('.').next()).collect();
    numbers.into_iter().collect()
}

/// The records of `qstat -j`, if there are any.
fn details(jobs: &str, world: &dyn World) -> Result<Vec<String>, Diagnostic> {
    let reply = world.run(&CommandLine::new(["qstat", "-j", jobs]))?;
    if !reply.succeeded && reply.stderr.contains("do not exist") {
        return Ok(Vec::new());
    }
    Ok(reply
        .success()?
        .stdout
        .split("job_number:")
        .skip(1)
        .map(|record| record.trim_start().to_owned())
        .collect())
}

fn field<'a>(record: &'a str, name: &str) -> Option<&'a str> {
    record
        .lines()
        .find_map(|line| line.strip_prefix(name))
        .map(str::trim)
}

pub fn find(name: &str, token: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
    let is_ours = |record: &&String| {
        field(record, "context:")
            .is_some_and(|context| context.contains(&format!("jobtile={token}")))
    };
    Ok(details(name, world)?
        .iter()
        .find(is_ours)
        .and_then(|record| record.split_whitespace().next())
        .map(String::from))
}

pub fn listed(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let reply = world.ask(&["qstat", "-xml"])?;
    let source = Source::new("qstat", reply.stdout.as_str());
    let document = xml::parse(&source).map_err(|error| reply.unreadable(&error.message))?;
    let wanted = arrays_of(ids);
    let mut found = Vec::new();
    for job in document
        .descendants()
        .filter(|node| node.has_tag_name("job_list"))
    {
        let field = |name: &str| {
            xml::elements(job)
                .find(|child| child.has_tag_name(name))
                .and_then(|child| child.text())
        };
        let (id, state) = field("JB_job_number")
            .zip(field("state"))
            .ok_or_else(|| reply.unreadable("a job has no number or state"))?;
        let (phase, reason) = match state {
            _ if wanted.binary_search(&id).is_err() => continue,
            _ if state.contains('E') => (Phase::Stuck, Some(format!("state {state}"))),
            _ if state.contains(['s', 'S', 'T']) => (Phase::Held, Some("suspended".into())),
            _ if state.contains(['r', 't']) => (Phase::Running, None),
            _ if state.contains('h') => (Phase::Held, None),
            _ if state.contains(['q', 'w']) => (Phase::Queued, None),
            _ => (Phase::Unknown, Some(format!("state {state}"))),
        };
        match field("tasks") {
            None => found.push(Observation::new(id, phase, reason)),
            Some(tasks) => {
                let tasks = task_numbers(tasks)
                    .ok_or_else(|| reply.unreadable(&format!("`{tasks}` is no list of tasks")))?;
                found.extend(
                    tasks.iter().map(|task| {
                        Observation::new(&format!("{id}.{task}"), phase, reason.clone())
                    }),
                );
            }
        }
    }
    let stuck: Vec<String> = found
        .iter()
        .filter(|seen| seen.phase == Phase::Stuck)
        .map(|seen| seen.id.clone())
        .collect();
    let records = if stuck.is_empty() {
        Vec::new()
    } else {
        details(&arrays_of(&stuck).join(","), world)?
    };
    for record in &records {
        let reason = field(record, "error reason")
            .map(|reason| reason.split_once("]: ").map_or(reason, |(_, text)| text));
        let is_own = |seen: &&mut Observation| {
            seen.phase == Phase::Stuck
                && record.split_whitespace().next() == seen.id.split('.').next()
        };
        for seen in found.iter_mut().filter(is_own) {
            seen.reason = reason.map(String::from).or(seen.reason.take());
        }
    }
    Ok(found)
}

/// The last line of the scheduler's account sums it up. A site may have turned these off.
pub fn reasons(ids: &[String], world: &dyn World) -> Vec<(String, String)> {
    let records = details(&arrays_of(ids).join(","), world).unwrap_or_default();
    let reason = |record: &String| {
        let lines = record
            .split_once("scheduling info:")?
            .1
            .lines()
            .map(str::trim);
        let last = lines
            .take_while(|line| !line.is_empty() && !line.starts_with("===="))
            .last()
            .filter(|line| !line.starts_with('('))?;
        Some((
            record.split_whitespace().next()?.to_owned(),
            last.to_owned(),
        ))
    };
    records.iter().filter_map(reason).collect()
}

/// The end of a job, or of each task of an array.
pub fn accounted(id: &str, world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let reply = world.run(&CommandLine::new(["qacct", "-j", id]))?;
    if !reply.succeeded
        && ["not found", "No such file", "Permission denied"]
            .iter()
            .any(|words| reply.stderr.contains(words))
    {
        return Ok(Vec::new());
    }
    let reply = reply.success()?;
    // A parallel job has a record for each process that it started elsewhere. The script's own comes last.
    let mut last = std::collections::BTreeMap::new();
    for record in reply
        .stdout
        .split("=====\n")
        .filter(|record| field(record, "jobnumber ").is_some())
    {
        let task = field(record, "taskid ").filter(|task| *task != "undefined");
        last.insert(
            task.map_or(id.to_owned(), |task| format!("{id}.{task}")),
            record,
        );
    }
    last.iter()
        .map(|(id, record)| {
            end(id, record).ok_or_else(|| reply.unreadable("it has no `failed` or `exit_status`"))
        })
        .collect()
}

fn end(id: &str, record: &str) -> Option<Observation> {
    let number = |name: &str| {
        field(record, name)?
            .split_whitespace()
            .next()?
            .parse::<i32>()
            .ok()
    };
    let reason = field(record, "failed ")
        .and_then(|text| text.split_once(':'))
        .map(|(_, reason)| reason.trim().to_owned());
    let seen = |phase| Observation::new(id, phase, reason);
    Some(match (number("failed ")?, number("exit_status ")?) {
        (0, 0) => Observation {
            exit_code: Some(0),
            ..seen(Phase::Succeeded)
        },
        (0, status) => Observation {
            exit_code: Some(status),
            ..seen(Phase::Failed)
        },
        (37, _) => seen(Phase::TimedOut),
        (100, status @ 129..) => Observation {
            signal: Some(status - 128),
            reason: None,
            ..seen(Phase::Failed)
        },
        _ => seen(Phase::Failed),
    })
}
