//! Flux's job ids and states. Copies of one job have unrelated ids, so they go by their names, `NAME[1]` and so on.

use std::collections::HashSet;

use jobtile_core::diagnostic::Diagnostic;

use crate::command::{Reply, World};
use crate::scheduler::{Observation, Phase, SubmitFailure};

const BASE_58: &str = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
const FORMAT: &str =
    "{id}|{status}|{urgency}|{returncode}|{name}|{sched.reason_pending}|{exception.note}";

/// One job is `ƒM7Zq9AKHno`, `fM7Zq9AKHno` or a number.
pub fn decimal(id: &str) -> Option<String> {
    let number = match id
        .strip_prefix(['ƒ', 'f'])
        .filter(|digits| !digits.is_empty())
    {
        Some(digits) => digits.chars().try_fold(0u64, |sum, digit| {
            sum.checked_mul(58)?
                .checked_add(BASE_58.find(digit)? as u64)
        }),
        None => id.parse().ok(),
    };
    number.map(|number| number.to_string())
}

pub fn submitted_id(reply: &Reply) -> Result<String, SubmitFailure> {
    let id = |line: &str| {
        line.strip_prefix("array ")
            .map(String::from)
            .or_else(|| decimal(line.trim()))
    };
    reply.stdout.lines().rev().find_map(id).ok_or_else(|| {
        // Some copies may have been taken before one was refused.
        let refusal: &[&str] = if reply.command.contains("--cc=") {
            &[]
        } else {
            &["flux-batch:", "flux batch:"]
        };
        SubmitFailure::of(
            reply,
            &["Unable to connect to Flux"],
            &["timed out", "Connection reset"],
            refusal,
        )
    })
}

struct Listed {
    name: String,
    seen: Observation,
}

impl Listed {
    fn array(&self) -> Option<&str> {
        Some(self.name.strip_suffix(']')?.rsplit_once('[')?.0)
    }
}

fn observation(line: &str) -> Option<Listed> {
    let [id, status, urgency, code, name, pending, note] =
        line.splitn(7, '|').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (id, said) = (decimal(id)?, |text: &str| {
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    });
    let seen = |phase, reason| Observation::new(&id, phase, reason);
    let seen = match (status, code.parse::<i32>().ok()) {
        ("DEPEND" | "PRIORITY" | "SCHED" | "PENDING", _) if urgency == "0" => {
            seen(Phase::Held, said("its urgency is 0"))
        }
        ("DEPEND", _) => seen(Phase::Queued, said("waits for other jobs")),
        ("PRIORITY" | "SCHED" | "PENDING", _) => seen(Phase::Queued, said(pending)),
        ("RUN" | "RUNNING" | "CLEANUP", _) => seen(Phase::Running, None),
        ("COMPLETED", _) => Observation {
            exit_code: Some(0),
            ..seen(Phase::Succeeded, None)
        },
        ("CANCELED", _) => seen(Phase::Cancelled, said(note)),
        ("TIMEOUT", _) => seen(Phase::TimedOut, None),
        ("FAILED", Some(code @ -127..0)) => Observation {
            signal: Some(-code),
            ..seen(Phase::Failed, said(note))
        },
        ("FAILED", code) => Observation {
            exit_code: code.filter(|code| *code > 0),
            ..seen(Phase::Failed, said(note))
        },
        (other, _) => seen(Phase::Unknown, Some(format!("state {other}"))),
    };
    Some(Listed {
        name: name.into(),
        seen,
    })
}

/// All the user's jobs. A line that is no job's goes on from a note or a name of several lines.
fn listing(world: &dyn World) -> Result<Vec<Listed>, Diagnostic> {
    let reply = world
        .run(&super::flux(world).args(["jobs", "-a", "-n", "--count=0", "-o", FORMAT]))?
        .success()?;
    let listed: Vec<Listed> = reply.stdout.lines().filter_map(observation).collect();
    if listed.is_empty() && !reply.stdout.trim().is_empty() {
        Err(reply.unreadable("it holds no job"))
    } else {
        Ok(listed)
    }
}

pub fn find(name: &str, world: &dyn World) -> Result<Option<String>, Diagnostic> {
    let id = |job: Listed| {
        if job.array() == Some(name) {
            Some(name.into())
        } else {
            (job.name == name).then_some(job.seen.id)
        }
    };
    Ok(listing(world)?.into_iter().find_map(id))
}

pub fn states(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let ids: HashSet<&String> = ids.iter().collect();
    let each = listing(world)?
        .into_iter()
        .filter_map(|job| match job.array() {
            Some(_) if ids.contains(&job.name) => Some(Observation {
                id: job.name,
                ..job.seen
            }),
            _ => ids.contains(&job.seen.id).then_some(job.seen),
        });
    Ok(each.collect())
}

/// Flux's own ids of those among these jobs, copies and sets of copies that have not ended.
pub fn active(ids: &[String], world: &dyn World) -> Result<Vec<String>, Diagnostic> {
    let listed = if ids.is_empty() {
        Vec::new()
    } else {
        listing(world)?
    };
    let is_named = |job: &Listed| {
        ids.iter()
            .any(|id| [Some(&*job.seen.id), Some(&job.name), job.array()].contains(&Some(id)))
    };
    Ok(listed
        .into_iter()
        .filter(|job| !job.seen.phase.has_ended() && is_named(job))
        .map(|job| job.seen.id)
        .collect())
}
