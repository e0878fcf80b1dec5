//! Reads LSF's hosts and job states from the replies of its commands.

use std::collections::{BTreeSet, HashMap};

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::units::Bytes;

use crate::command::{CommandLine, Reply, World};
use crate::request::slots::{Reported, add_hosts};
use crate::submission::{Observation, Phase};

/// Returns the words of each line of a table, without its heading.
fn rows(reply: &Reply) -> impl Iterator<Item = Vec<&str>> {
    reply
        .stdout
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|words| !words.is_empty())
}

/// Describes the cluster as `bhosts` and `lshosts` report it now.
pub fn cluster(world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
    // The columns of `lshosts`.
    const NCPUS: usize = 4;
    const MAXMEM: usize = 5;

    let bhosts = world.ask(&["bhosts", "-w"])?;
    let lshosts = world.ask(&["lshosts", "-w"])?;
    let hardware_by_host: HashMap<&str, Vec<&str>> =
        rows(&lshosts).map(|words| (words[0], words)).collect();
    let mut hosts = Vec::new();
    for words in rows(&bhosts) {
        let [name, status, _, max_slots, used_slots, ..] = words[..] else {
            return Err(bhosts.unreadable("a line has too few columns"));
        };
        let hardware = hardware_by_host.get(name).map_or(&[][..], Vec::as_slice);
        let cpus = hardware.get(NCPUS).copied().unwrap_or_default();
        let memory = hardware.get(MAXMEM).copied().unwrap_or_default();
        let free_cpus = match (max_slots.parse::<u32>(), used_slots.parse()) {
            (Ok(max), Ok(used)) => Some(max.saturating_sub(used)),
            _ => None,
        };
        hosts.push(Reported {
            name: name.into(),
            // A dash is no limit on slots, which leaves the host's own CPUs.
            cpus: max_slots.parse().or_else(|_| cpus.parse()).unwrap_or(0),
            memory: memory.parse::<Bytes>().map_or(0, |memory| memory.0),
            is_down: status.starts_with("un") || status == "closed_Adm" || status == "closed_LIM",
            is_busy: used_slots != "0",
            free_cpus,
            ..Reported::default()
        });
    }
    let mut cluster = Cluster::new("lsf", Some(SchedulerName::Lsf));
    if add_hosts(&mut cluster, hosts, diagnostics) {
        Ok(cluster)
    } else {
        Err(bhosts.unreadable("it lists no host that has slots"))
    }
}

/// Whether a line of the errors of `bjobs` says no more than that there is no such job.
fn is_harmless(line: &str) -> bool {
    line.trim().is_empty() || line.ends_with("is not found") || line.ends_with("job found")
}

/// Runs `bjobs` for these fields. Its exit code varies for jobs that it does not know, so its words decide.
pub fn bjobs(fields: &str, ids: &[&str], world: &dyn World) -> Result<Reply, Diagnostic> {
    let format = format!("{fields} delimiter='|'");
    let command =
        CommandLine::new(["bjobs", "-a", "-noheader", "-o", &format]).args(ids.iter().copied());
    let reply = world.run(&command)?;
    let has_only_harmless_errors = reply.stderr.lines().all(is_harmless);
    let is_answer = if reply.succeeded {
        has_only_harmless_errors || !reply.stdout.trim().is_empty()
    } else {
        has_only_harmless_errors && !reply.stderr.trim().is_empty()
    };
    if is_answer {
        Ok(reply)
    } else {
        Err(reply.failure())
    }
}

fn succeeded(id: &str) -> Observation {
    Observation {
        exit_code: Some(0),
        ..Observation::new(id, Phase::Succeeded, None)
    }
}

/// Returns a reason that `bjobs` gives, unless the column is empty or a dash.
fn stated_reason(column: &str) -> Option<&str> {
    match column.trim_end_matches(';') {
        "-" | "" => None,
        reason => Some(reason),
    }
}

/// Describes a job that ended in the state `EXIT`.
fn exited(id: &str, code: Option<i32>, reason: Option<&str>) -> Observation {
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

/// Parses a line with the fields that [`states`] asks `bjobs` for.
fn observation(line: &str) -> Option<Observation> {
    let columns: Vec<&str> = line.trim().splitn(6, '|').collect();
    let [number, index, state, code, exit_reason, pending_reason] = columns[..] else {
        return None;
    };
    let id = match index {
        "0" | "-" => number.into(),
        _ => format!("{number}[{index}]"),
    };
    Some(match state {
        "PEND" | "PROV" | "WAIT" => {
            let reason = stated_reason(pending_reason).map(String::from);
            Observation::new(&id, Phase::Queued, reason)
        }
        "PSUSP" | "USUSP" | "SSUSP" => Observation::new(&id, Phase::Held, Some(state.into())),
        "RUN" => Observation::new(&id, Phase::Running, None),
        "DONE" => succeeded(&id),
        "EXIT" => exited(&id, code.parse().ok(), stated_reason(exit_reason)),
        other => Observation::new(&id, Phase::Unknown, Some(format!("state {other}"))),
    })
}

/// Returns the job numbers of these jobs or tasks, each once.
fn job_numbers(ids: &[String]) -> Vec<&str> {
    let numbers: BTreeSet<&str> = ids.iter().filter_map(|id| id.split('[').next()).collect();
    numbers.into_iter().collect()
}

/// Returns the states of those jobs that `bjobs` still lists.
pub fn states(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let fields = "jobid jobindex stat exit_code exit_reason pend_reason";
    let reply = bjobs(fields, &job_numbers(ids), world)?;
    // Only the first line must be a job's. A later one may continue the reasons for which a job waits.
    if let Some(first) = reply.stdout.lines().find(|line| !line.trim().is_empty())
        && observation(first).is_none()
    {
        return Err(reply.unreadable(&format!("`{first}` is not a job's state")));
    }
    Ok(reply.stdout.lines().filter_map(observation).collect())
}

/// Returns how jobs ended from `bhist`, since `bjobs` forgets a job after an hour.
pub fn history(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let command = CommandLine::new(["bhist", "-l", "-n", "0"]).args(job_numbers(ids));
    let reply = world.run(&command)?;
    // `bhist` writes prose, which it folds at any character onto a line that begins with 21 spaces.
    let fold = format!("\n{:21}", "");
    let text = format!("\n{}", reply.stdout).replace(&fold, "");
    Ok(text
        .split("\nJob <")
        .skip(1)
        .filter_map(final_observation)
        .collect())
}

/// Reads how a job ended from its history, which begins with its id.
fn final_observation(history: &str) -> Option<Observation> {
    let (id, _) = history.split_once('>')?;
    if history.contains(": Done successfully") {
        Some(succeeded(id))
    } else if history.contains(": Exited") {
        Some(exited(
            id,
            last_exit_code(history),
            last_exit_reason(history),
        ))
    } else {
        None
    }
}

fn last_exit_code(history: &str) -> Option<i32> {
    let (_, rest) = history.rsplit_once(": Exited with exit code ")?;
    rest.split('.').next()?.parse().ok()
}

fn last_exit_reason(history: &str) -> Option<&str> {
    let (_, rest) = history.rsplit_once("Completed <exit>; ")?;
    let reason = rest.split([';', '\n']).next()?;
    Some(reason.trim_end_matches('.'))
}
