//! Looks at the processes of a job that jobtile has not started, from a step beside them on each of its hosts.

use std::collections::BTreeMap;
use std::io::Write;

use jobtile_core::idset::IdSet;
use serde::{Deserialize, Serialize};

use super::LAUNCHERS;
use crate::error::{Context, Result};
use crate::os::processes::{self, Process};
use crate::os::{kernel, machine, tree};
use crate::records::usage::{RankUsage, ThreadTimes};

/// The variables that give a process its rank. An MPI's own come first, since its daemons are the scheduler's tasks.
const RANK_VARIABLES: [&str; 4] = [
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];
const STEP_VARIABLE: &str = "SLURM_STEP_ID";
/// The daemons of the launchers, which are no ranks.
const DAEMONS: [&str; 4] = ["orted", "prted", "hydra_", "slurmstepd"];
/// A thread counts for the rank's mask if it has wanted a CPU for this share of its time.
const BUSY_SHARE: f64 = 0.25;

/// One rank as it is now.
#[derive(Serialize, Deserialize)]
pub struct Inspected {
    /// Its host.
    pub host: String,
    /// The CPUs that any of its threads may run on.
    pub cpus: IdSet,
    /// What its processes have used since they started. The job's script, with what it runs itself, has `is_script`.
    pub usage: RankUsage,
}

/// The step and the rank of a process that has the variable `mark`. The rank is `None` outside any step or MPI.
fn identity(id: i32, mark: &str) -> Option<(String, Option<u64>)> {
    let bytes = std::fs::read(format!("/proc/{id}/environ")).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    text.split('\0').find(|variable| *variable == mark)?;
    let value = |name: &str| {
        text.split('\0')
            .find_map(|variable| variable.strip_prefix(name)?.strip_prefix('='))
    };
    let step = value(STEP_VARIABLE);
    let known = if step.is_some() {
        &RANK_VARIABLES[..]
    } else {
        &RANK_VARIABLES[..3]
    };
    let rank = known.iter().find_map(|name| value(name)?.parse().ok());
    Some((step.unwrap_or_default().into(), rank))
}

fn add_process(rank: &mut Inspected, process: &Process, uptime: f64) {
    let usage = &mut rank.usage;
    let seconds = (uptime - process.started).max(0.01);
    usage.seconds = usage.seconds.max(seconds);
    usage.cpu_seconds += process.cpu_seconds + process.children_cpu_seconds;
    usage.peak_memory_bytes += process.peak_memory_bytes;
    if let Some(traffic) = process.traffic() {
        *usage.read_bytes.get_or_insert(0) += traffic.read;
        *usage.written_bytes.get_or_insert(0) += traffic.written;
    }
    for thread in process.threads() {
        let times = ThreadTimes(thread.running_ns / 1_000_000, thread.queued_ns / 1_000_000);
        *usage.queued_seconds.get_or_insert(0.0) += times.1 as f64 / 1000.0;
        usage.threads.push(times);
        let mask = kernel::affinity_of(thread.id).unwrap_or_default();
        if times.demand_seconds() >= BUSY_SHARE * seconds {
            usage.max_busy_threads += 1;
            usage.masks = usage.masks.iter().chain(mask.iter()).collect();
        }
        rank.cpus = rank.cpus.iter().chain(mask.iter()).collect();
    }
}

/// Prints a line of JSON for each rank on this host. The job's processes are those with `mark` in their environment.
pub fn print_ranks(mark: &str) -> Result<i32> {
    let uptime = processes::uptime().unwrap_or(0.0);
    let mut ranks: BTreeMap<(String, Option<u64>), Inspected> = BTreeMap::new();
    for id in tree::all().filter(|id| *id as u32 != std::process::id()) {
        let Some((step, rank)) = identity(id, mark) else {
            continue;
        };
        let Some(process) = Process::read(id) else {
            continue;
        };
        if LAUNCHERS
            .iter()
            .chain(&DAEMONS)
            .any(|name| process.name.starts_with(name))
        {
            continue;
        }
        let inspected = ranks.entry((step, rank)).or_insert_with(|| Inspected {
            host: machine::hostname(),
            cpus: IdSet::default(),
            usage: RankUsage {
                rank: rank.unwrap_or(0),
                is_script: rank.is_none(),
                ..RankUsage::default()
            },
        });
        add_process(inspected, &process, uptime);
    }
    for rank in ranks.values() {
        let line = serde_json::to_string(rank).context(|| "encode a rank".into())?;
        writeln!(std::io::stdout(), "{line}").context(|| "write".into())?;
    }
    Ok(0)
}
