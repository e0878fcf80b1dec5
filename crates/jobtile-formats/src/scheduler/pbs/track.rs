//! Job ids and states, from the plain `qstat -f` that both dialects have. Some releases of PBS write invalid JSON.

use std::collections::HashMap;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;

use super::Pbs;
use crate::command::{CommandLine, Reply, World};
use crate::scheduler::{Observation, Phase, SubmitFailure};

const UNREACHABLE: [&str; 3] = [
    "cannot connect to server",
    "Connection refused",
    "Cannot connect to",
];

/// `12[3].server` without its server, whose name is cut or lengthened from one command to the next.
fn number(id: &str) -> &str {
    id.split('.').next().unwrap_or_default()
}

pub fn is_gone(stderr: &str) -> bool {
    [
        "Unknown Job Id",
        "Job has finished",
        "not configured to maintain job history",
    ]
    .iter()
    .any(|words| stderr.contains(words))
}

pub fn submitted_id(reply: &Reply) -> Result<String, SubmitFailure> {
    let is_id = |line: &&str| {
        number(line).trim_end_matches("[]").parse::<u64>().is_ok() && !line.contains(' ')
    };
    match reply.stdout.lines().map(str::trim).rfind(is_id) {
        Some(id) => Ok(id.into()),
        None => Err(SubmitFailure::of(
            reply,
            &UNREACHABLE,
            &["timed out", "End of File", "Premature end"],
            &["qsub:"],
        )),
    }
}

/// Each job's id and attributes. A long value goes on in lines that begin with a tab, and one may hold a raw newline.
fn records(text: &str) -> Vec<(String, HashMap<String, String>)> {
    let mut records: Vec<(String, HashMap<String, String>)> = Vec::new();
    for line in text.replace("\n\t", "").lines() {
        if let Some(id) = line.trim_start().strip_prefix("Job Id:") {
            records.push((id.trim().into(), HashMap::new()));
        } else if let (Some((key, value)), Some((_, fields))) = (
            line.strip_prefix("    ")
                .and_then(|line| line.split_once(" = ")),
            records.last_mut(),
        ) {
            fields
                .entry(key.trim().to_ascii_lowercase())
                .or_insert_with(|| value.trim().into());
        }
    }
    records
}

/// Jobs that are unknown make it fail, after it has printed the others.
fn full(options: &[&str], ids: &[String], world: &dyn World) -> Result<Reply, Diagnostic> {
    let reply = world.run(
        &CommandLine::new(["qstat", "-f"])
            .args(options.iter().copied())
            .args(ids),
    )?;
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

pub fn find(name: &str, mark: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
    let ids: Vec<String> = world
        .ask(&["qselect", "-N", name])?
        .stdout
        .split_whitespace()
        .map(String::from)
        .collect();
    let text = if ids.is_empty() {
        String::new()
    } else {
        full(&[], &ids, world)?.stdout.replace("\n\t", "")
    };
    Ok(text
        .split("Job Id:")
        .find(|record| record.contains(mark))
        .and_then(|record| record.split_whitespace().next())
        .map(String::from))
}

pub fn states(
    dialect: Pbs,
    options: &[&str],
    ids: &[String],
    world: &dyn World,
) -> Result<Vec<Observation>, Diagnostic> {
    let array_of = |id: &String| {
        id.split_once('[')
            .zip(id.split_once(']'))
            .map_or(id.clone(), |((before, _), (_, after))| {
                format!("{before}[]{after}")
            })
    };
    let arrays: Vec<String> = ids
        .iter()
        .map(array_of)
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect();
    let reply = full(&[options, &["-t"]].concat(), &arrays, world)?;
    let records = records(&reply.stdout);
    if records.is_empty() && !reply.stdout.trim().is_empty() {
        return Err(reply.unreadable("it holds no job"));
    }
    let ours: HashMap<&str, &String> = ids.iter().map(|id| (number(id), id)).collect();
    Ok(records
        .iter()
        .filter_map(|(id, fields)| Some(observation(dialect, ours.get(number(id))?, fields)))
        .collect())
}

/// Torque's logs, which it searches for one job at a time. So many at once mean trouble that they will not explain.
pub fn traced(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let mut found = Vec::new();
    for id in ids.iter().take(20) {
        let reply = world.ask(&["tracejob", "-q", "-n", "7", number(id)])?;
        let status = reply
            .stdout
            .split_whitespace()
            .filter_map(|word| word.strip_prefix("Exit_status="))
            .next_back();
        let fields = |status: &str| {
            [("job_state", "C"), ("exit_status", status)]
                .map(|(key, value)| (key.into(), value.into()))
                .into()
        };
        found.extend(status.map(|status| observation(Pbs::Torque, id, &fields(status))));
    }
    Ok(found)
}

fn observation(dialect: Pbs, id: &str, fields: &HashMap<String, String>) -> Observation {
    let (state, comment) = (
        fields.get("job_state").map_or("", String::as_str),
        fields.get("comment").cloned(),
    );
    let seen = |phase, reason| Observation::new(id, phase, reason);
    match (
        state,
        fields
            .get("exit_status")
            .and_then(|status| status.parse::<i32>().ok()),
    ) {
        ("Q", _)
            if comment
                .as_ref()
                .is_some_and(|comment| comment.starts_with("Can Never Run")) =>
        {
            seen(Phase::Stuck, comment)
        }
        ("Q" | "W" | "T" | "M", _) => seen(Phase::Queued, comment),
        ("H", _)
            if fields.contains_key("depend")
                && fields.get("hold_types").is_some_and(|types| types == "s") =>
        {
            seen(Phase::Queued, Some("waits for other jobs".into()))
        }
        ("H", _) => seen(Phase::Held, comment),
        ("S" | "U", _) => seen(Phase::Held, Some("suspended".into())),
        ("R" | "E" | "B", _) => seen(Phase::Running, None),
        ("F" | "C" | "X", None) => seen(Phase::Cancelled, comment),
        ("F" | "C" | "X", Some(0)) => Observation {
            exit_code: Some(0),
            ..seen(Phase::Succeeded, None)
        },
        ("F" | "C" | "X", Some(status)) if status == dialect.pick(-29, -11) => {
            seen(Phase::TimedOut, None)
        }
        ("F" | "C" | "X", Some(status @ ..0)) => seen(
            Phase::Failed,
            Some(format!("the scheduler ended it with status {status}")),
        ),
        ("F" | "C" | "X", Some(status @ 257..)) => Observation {
            signal: Some(status - 256),
            ..seen(Phase::Failed, None)
        },
        ("F" | "C" | "X", status) => Observation {
            exit_code: status,
            ..seen(Phase::Failed, None)
        },
        _ => seen(Phase::Unknown, Some(format!("state {state}"))),
    }
}

pub fn time_limit(id: &str, world: &dyn World) -> Option<Seconds> {
    let reply = full(&[], &[id.into()], world).ok()?;
    records(&reply.stdout)
        .first()?
        .1
        .get("resource_list.walltime")?
        .parse()
        .ok()
}
