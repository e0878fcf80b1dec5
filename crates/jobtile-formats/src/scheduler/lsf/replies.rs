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
    let (slots, hardware) = (world.ask(&["bhosts", "-w"])?, world.ask(&["lshosts", "-w"])?);
    let hardware: HashMap<&str, Vec<&str>> = rows(&hardware).map(|words| (words[0], words)).collect();
    let mut hosts = Vec::new();
    for words in rows(&slots) {
        let [name, status, _, most, jobs, ..] = words[..] else {
            return Err(slots.unreadable("a line has too few columns"));
        };
        let column =
            |position: usize| hardware.get(name).and_then(|words| words.get(position).copied()).unwrap_or_default();
        hosts.push(Reported {
            name: name.into(),
            // A dash is no limit on slots, which leaves the host's own CPUs.
            cpus: most.parse().or_else(|_| column(4).parse()).unwrap_or(0),
            memory: column(5).parse::<Bytes>().map_or(0, |memory| memory.0),
            is_down: status.starts_with("un") || status == "closed_Adm" || status == "closed_LIM",
            is_busy: jobs != "0",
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
    let reply = world.run(&CommandLine::new(["bjobs", "-a", "-noheader", "-o", &format]).args(ids.iter().copied()))?;
    let is_harmless =
        |line: &str| line.trim().is_empty() || line.ends_with("is not found") || line.ends_with("job found");
    let is_answer = reply.stderr.lines().all(is_harmless) && (reply.succeeded || !reply.stderr.trim().is_empty());
    if is_answer || reply.succeeded && !reply.stdout.trim().is_empty() { Ok(reply) } else { Err(reply.failure()) }
}

pub fn states(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let numbers: BTreeSet<&str> = ids.iter().filter_map(|id| id.split('[').next()).collect();
    let reply = bjobs("jobid jobindex stat exit_code exit_reason", &numbers.into_iter().collect::<Vec<_>>(), world)?;
    let each = reply.stdout.lines().filter(|line| !line.trim().is_empty()).map(|line| {
        let [id, index, state, code, reason] = line.trim().splitn(5, '|').collect::<Vec<_>>()[..] else {
            return Err(reply.unreadable(&format!("`{line}` is not a job's state")));
        };
        let id = if ["0", "-"].contains(&index) { id.into() } else { format!("{id}[{index}]") };
        let said = Some(reason.to_owned()).filter(|reason| reason != "-" && !reason.is_empty());
        Ok(match state {
            "PEND" | "PROV" | "WAIT" => Observation::new(&id, Phase::Queued, None),
            "PSUSP" | "USUSP" | "SSUSP" => Observation::new(&id, Phase::Held, Some(state.into())),
            "RUN" => Observation::new(&id, Phase::Running, None),
            "DONE" => Observation { exit_code: Some(0), ..Observation::new(&id, Phase::Succeeded, None) },
            "EXIT" if reason.starts_with("TERM_RUNLIMIT") => Observation::new(&id, Phase::TimedOut, said),
            "EXIT" if reason.starts_with("TERM_OWNER") || reason.starts_with("TERM_ADMIN") => {
                Observation::new(&id, Phase::Cancelled, said)
            }
            "EXIT" => Observation { exit_code: code.parse().ok(), ..Observation::new(&id, Phase::Failed, said) },
            other => Observation::new(&id, Phase::Unknown, Some(format!("state {other}"))),
        })
    });
    each.collect()
}
