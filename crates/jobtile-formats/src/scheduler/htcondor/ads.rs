//! What HTCondor says of slots and jobs, as ClassAds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::units::MIB;
use serde_json::Value;

use crate::command::{CommandLine, World};
use crate::scheduler::by_host::{Reported, add_hosts};
use crate::scheduler::{Observation, Phase};

const JOB_ATTRIBUTES: &str = "ClusterId,ProcId,JobStatus,HoldReason,HoldReasonCode,LastHoldReasonCode,RemoveReason,\
                              ExitBySignal,ExitCode,ExitSignal,JobtileWaits,LastRejMatchReason,JobMaterializeLimit";

/// From the file of `Name = value` lines that a running job is given.
pub fn attribute<'a>(ad: &'a str, name: &str) -> Option<&'a str> {
    ad.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "))
        .map(|value| value.trim().trim_matches('"'))
}

/// With nothing to list, the commands print nothing at all.
fn query(
    command: CommandLine,
    attributes: &str,
    world: &dyn World,
) -> Result<Vec<Value>, Diagnostic> {
    let reply = world
        .run(&command.args(["-json", "-attributes", attributes]))?
        .success()?;
    if reply.stdout.trim().is_empty() {
        return Ok(Vec::new());
    }
    serde_json::from_str(&reply.stdout).map_err(|error| reply.unreadable(&error.to_string()))
}

/// A job gets one slot on a host, so a host counts for as much as its largest slot can give.
pub fn cluster(world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
    let attributes = "Machine,State,SlotType,Cpus,Memory,GPUs,TotalCpus,TotalSlotCpus,TotalSlotMemory,TotalSlotGPUs";
    let (mut hosts, mut divided) = (BTreeMap::<String, Reported>::new(), BTreeSet::new());
    for slot in query(CommandLine::new(["condor_status"]), attributes, world)? {
        let Some(name) = slot["Machine"]
            .as_str()
            .filter(|_| slot["SlotType"] != "Dynamic")
        else {
            continue;
        };
        let size = |what: &str| {
            slot[format!("TotalSlot{what}")]
                .as_f64()
                .or(slot[what].as_f64())
                .unwrap_or(0.0) as u32
        };
        let host = hosts.entry(name.into()).or_insert_with(|| Reported {
            name: name.into(),
            ..Reported::default()
        });
        if size("Cpus") > host.cpus {
            (host.cpus, host.gpus, host.memory) =
                (size("Cpus"), size("GPUs"), u64::from(size("Memory")) * MIB);
        }
        host.is_down |= slot["State"] == "Drained";
        // A partitionable slot's own CPUs are those that it has not yet given out.
        let is_taken = slot["State"] == "Claimed" || slot["State"] == "Owner";
        let free = if is_taken {
            0
        } else {
            slot["Cpus"].as_f64().unwrap_or(0.0) as u32
        };
        host.free_cpus = host.free_cpus.max(Some(free));
        host.is_busy = host.free_cpus < Some(host.cpus);
        if slot["TotalCpus"]
            .as_f64()
            .is_some_and(|all| all > size("Cpus").into())
        {
            divided.insert(name.to_owned());
        }
    }
    if !divided.is_empty() {
        let divided: HostList = divided.into_iter().collect();
        diagnostics.push(Diagnostic::advice(format!(
            "a job can have only one slot of {divided}, so the largest stands for the host"
        )));
    }
    let mut cluster = Cluster::new("htcondor", Some(SchedulerName::Htcondor));
    let has_nodes = add_hosts(&mut cluster, hosts.into_values().collect(), diagnostics);
    has_nodes
        .then_some(cluster)
        .ok_or_else(|| Diagnostic::error("`condor_status` lists no slot"))
}

fn observation(id: &str, ad: &Value) -> Observation {
    let (text, number) = (
        |name: &str| ad[name].as_str().map(String::from),
        |name: &str| ad[name].as_i64().map(|number| number as i32),
    );
    let (seen, hold) = (
        |phase, reason| Observation::new(id, phase, reason),
        number("HoldReasonCode"),
    );
    match number("JobStatus") {
        Some(1) if ad["JobtileWaits"] == true => {
            seen(Phase::Queued, Some("waits for other jobs".into()))
        }
        Some(1) => seen(Phase::Queued, text("LastRejMatchReason")),
        Some(2 | 6) => seen(Phase::Running, None),
        Some(3 | 5) if matches!(hold.or(number("LastHoldReasonCode")), Some(46 | 47)) => {
            seen(Phase::TimedOut, None)
        }
        Some(3) => seen(Phase::Cancelled, text("RemoveReason")),
        Some(4) if ad["ExitBySignal"] == true => Observation {
            signal: number("ExitSignal"),
            ..seen(Phase::Failed, None)
        },
        Some(4) if number("ExitCode") == Some(0) => Observation {
            exit_code: Some(0),
            ..seen(Phase::Succeeded, None)
        },
        Some(4) => Observation {
            exit_code: number("ExitCode"),
            ..seen(Phase::Failed, None)
        },
        Some(5) => seen(
            if matches!(hold, Some(1 | 15)) {
                Phase::Held
            } else {
                Phase::Stuck
            },
            text("HoldReason"),
        ),
        Some(7) => seen(Phase::Held, Some("suspended".into())),
        _ => seen(Phase::Unknown, Some(format!("state {}", ad["JobStatus"]))),
    }
}

/// The cluster and the job within it. A cluster alone stands for its only job.
fn split(id: &str) -> Option<(u64, u64)> {
    let (cluster, job) = id.split_once('.').unwrap_or((id, "0"));
    cluster.parse().ok().zip(job.parse().ok())
}

fn by_id(ads: Vec<Value>) -> BTreeMap<(u64, u64), Value> {
    ads.into_iter()
        .filter_map(|ad| Some((ad["ClusterId"].as_u64().zip(ad["ProcId"].as_u64())?, ad)))
        .collect()
}

pub fn listed(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let clusters: BTreeSet<&str> = ids.iter().filter_map(|id| id.split('.').next()).collect();
    let ads = by_id(query(
        CommandLine::new(["condor_q"]).args(clusters),
        JOB_ATTRIBUTES,
        world,
    )?);
    // A throttled cluster lists only the jobs that it has made so far.
    let last_made: HashMap<u64, u64> = ads
        .iter()
        .filter(|(_, ad)| ad["JobMaterializeLimit"].is_u64())
        .map(|(id, _)| *id)
        .collect();
    let each = ids.iter().filter_map(|id| {
        let (cluster, job) = split(id)?;
        let unmade =
            || (job > *last_made.get(&cluster)?).then(|| Observation::new(id, Phase::Queued, None));
        ads.get(&(cluster, job))
            .map(|ad| observation(id, ad))
            .or_else(unmade)
    });
    Ok(each.collect())
}

pub fn is_throttled(cluster: &str, world: &dyn World) -> Result<bool, Diagnostic> {
    let ads = query(
        CommandLine::new(["condor_q", cluster]),
        JOB_ATTRIBUTES,
        world,
    )?;
    Ok(ads.iter().any(|ad| ad["JobMaterializeLimit"].is_u64()))
}

pub fn history(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    // Without a number to stop at, it reads the pool's whole past.
    let ids = &ids[..ids.len().min(1000)];
    let command = CommandLine::new(["condor_history", "-match", &ids.len().to_string()]).args(ids);
    let ads = by_id(query(command, JOB_ATTRIBUTES, world)?);
    Ok(ids
        .iter()
        .filter_map(|id| Some(observation(id, ads.get(&split(id)?)?)))
        .collect())
}
