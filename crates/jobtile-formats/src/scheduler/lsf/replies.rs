//! LSF's hosts and job states.

use std::collections::{BTreeSet, HashMap};

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::units::Bytes;

use crate::command::{CommandLine, Reply, World};
use crate::scheduler::by_host::{Reported, add_hosts};
use crate::scheduler::{Observation, Phase};

fn rows(reply: &Reply) -> impl Iterator<Item = Vec<&str>> {
    reply
        .stdout
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|words| !words.is_empty())
}

pub fn cluster(world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
    let (slots, hardware) = (
        world.ask(&["bhosts", "-w"])?,
        world.ask(&["lshosts", "-w"])?,
    );
    let hardware: HashMap<&str, Vec<&str>> =
        rows(&hardware).map(|words| (words[0], words)).collect();
    let mut hosts = Vec::new();
    for words in rows(&slots) {
        let [name, status, _, most, jobs, ..] = words[..] else {
            return Err(slots.unreadable("a line has too few columns"));
        };
        let column = |position: usize| {
            hardware
                .get(name)
                .and_then(|words| words.get(position).copied())
                .unwrap_or_default()
        };
        hosts.push(Reported {
            name: name.into(),
            // A dash is no limit on slots, which leaves the host's own CPUs.
            cpus: most.parse().or_else(|_| column(4).parse()).unwrap_or(0),
            memory: column(5).parse::<Bytes>().map_or(0, |memory| memory.0),
            is_down: status.starts_with("un") || status == "closed_Adm" || status == "closed_LIM",
            is_busy: jobs != "0",
            free_cpus: most
                .parse::<u32>()
                .ok()
                .zip(jobs.parse().ok())
                .map(|(most, used)| most.saturating_sub(used)),
            ..Reported::default()
        });
    }
    let mut cluster = Cluster::new("lsf", Some(SchedulerName::Lsf));
    if add_hosts(&mut cluster, hosts, diagnostics) {
        Ok(cluster)
    } else {
        Err(slots.unreadable("it lists no host that has slots"))
    }
}

/// Its exit code varies for jobs that it does not know, so its words decide.
pub fn bjobs(fields: &str, ids: &[&str], world: &dyn World) -> Result<Reply, Diagnostic> {
    let format = format!("{fields} delimiter='|'");
    let reply = world.run(
        &CommandLine::new(["bjobs", "-a", "-noheader", "-o", &format]).args(ids.iter().copied()),
    )?;
    let is_harmless = |line: &str| {
        line.trim().is_empty() || line.ends_with("is not found") || line.ends_with("job found")
    };
    let is_answer = reply.stderr.lines().all(is_harmless)
        && (reply.succeeded || !reply.stderr.trim().is_empty());
    if is_answer || reply.succeeded && !reply.stdout.trim().is_empty() {
        Ok(reply)
    } else {
        Err(reply.failure())
    }
}

fn ended(id: &str, code: Option<i32>, reason: Option<&str>) -> Observation {
    let phase = match reason.unwrap_or_default().split(':').next() {
        Some("TERM_RUNLIMIT") => Phase::TimedOut,
        Some("TERM_OWNER" | "TERM_ADMIN" | "TERM_FORCE_OWNER" | "TERM_FORCE_ADMIN") => {
            Phase::Cancelled
        }
        _ => Phase::Failed,
    };
    Observation {
        exit_code: code,
        ..Observation::new(id, phase, reason.map(String::from))
    }
}

fn observation(line: &str) -> Option<Observation> {
    let [id, index, state, code, reason, pending] =
        line.trim().splitn(6, '|').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let id = if ["0", "-"].contains(&index) {
        id.into()
    } else {
        format!("{id}[{index}]")
    };
    let [reason, pending] = [reason, pending]
        .map(|text| Some(text.trim_end_matches(';')).filter(|text| !["-", ""].contains(text)));
    Some(match state {
        "PEND" | "PROV" | "WAIT" => Observation::new(&id, Phase::Queued, pending.map(String::from)),
        "PSUSP" | "USUSP" | "SSUSP" => Observation::new(&id, Phase::Held, Some(state.into())),
        "RUN" => Observation::new(&id, Phase::Running, None),
        "DONE" => Observation {
            exit_code: Some(0),
            ..Observation::new(&id, Phase::Succeeded, None)
        },
        "EXIT" => ended(&id, code.parse().ok(), reason),
        other => Observation::new(&id, Phase::Unknown, Some(format!("state {other}"))),
    })
}

fn numbers(ids: &[String]) -> Vec<&str> {
    ids.iter()
        .filter_map(|id| id.split('[').next())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

/// A line that is no job's goes on from the reasons for which one waits.
pub fn states(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let reply = bjobs(
        "jobid jobindex stat exit_code exit_reason pend_reason",
        &numbers(ids),
        world,
    )?;
    match reply.stdout.lines().find(|line| !line.trim().is_empty()) {
        Some(first) if observation(first).is_none() => {
            Err(reply.unreadable(&format!("`{first}` is not a job's state")))
        }
        _ => Ok(reply.stdout.lines().filter_map(observation).collect()),
    }
}

/// `bjobs` forgets a job after an hour. `bhist` tells its story in prose, folded at any character.
pub fn history(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let reply = world.run(&CommandLine::new(["bhist", "-l", "-n", "0"]).args(numbers(ids)))?;
    let text = format!("\n{}", reply.stdout).replace(&format!("\n{:21}", ""), "");
    let end = |story: &str| {
        let (id, after) = (story.split_once('>')?.0, |words: &str| {
            story.rsplit_once(words).map(|(_, rest)| rest)
        });
        let reason = after("Completed <exit>; ")
            .and_then(|rest| rest.split([';', '\n']).next())
            .map(|text| text.trim_end_matches('.'));
        let code =
            after(": Exited with exit code ").and_then(|rest| rest.split('.').next()?.parse().ok());
        match after(": Done successfully") {
            Some(_) => Some(Observation {
                exit_code: Some(0),
                ..Observation::new(id, Phase::Succeeded, None)
            }),
            None => after(": Exited").map(|_| ended(id, code, reason)),
        }
    };
    Ok(text.split("\nJob <").skip(1).filter_map(end).collect())
}
