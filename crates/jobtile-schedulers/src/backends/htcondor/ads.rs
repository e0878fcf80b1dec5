//! Reads the ClassAds in which HTCondor describes its slots and jobs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_core::hostlist::HostList;
use jobtile_core::units::{Bytes, MIB, Seconds};
use serde_json::Value;

use crate::account::{Account, Moment, file_in};
use crate::command::{CommandLine, World};
use crate::request::slots::{Reported, add_hosts};
use crate::submission::{Observation, Phase};

const JOB_ATTRIBUTES: &str = "ClusterId,ProcId,JobStatus,HoldReason,HoldReasonCode,LastHoldReasonCode,RemoveReason,\
                              ExitBySignal,ExitCode,ExitSignal,JobtileWaits,LastRejMatchReason,JobMaterializeLimit";

/// Finds an attribute in the file of `Name = value` lines that a running job is given.
pub fn attribute<'a>(ad: &'a str, name: &str) -> Option<&'a str> {
    ad.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "))
        .map(|value| value.trim().trim_matches('"'))
}

/// Runs a command that lists ads, and parses them. With nothing to list, the commands print
/// nothing at all.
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

/// Returns how much of a resource a slot has in all, including what it has given to dynamic slots.
fn slot_total(slot: &Value, resource: &str) -> u32 {
    let total = slot[format!("TotalSlot{resource}")].as_f64();
    total.or(slot[resource].as_f64()).unwrap_or(0.0) as u32
}

/// Takes one of its slots into the report of a host.
fn add_slot(host: &mut Reported, slot: &Value) {
    let cpus = slot_total(slot, "Cpus");
    if cpus > host.cpus {
        host.cpus = cpus;
        host.gpus = slot_total(slot, "GPUs");
        host.memory = u64::from(slot_total(slot, "Memory")) * MIB;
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
}

/// Describes the pool. A job gets one slot on a host, so a host counts for as much as its largest
/// slot can give.
pub fn cluster(world: &dyn World, diagnostics: &mut Diagnostics) -> Result<Cluster, Diagnostic> {
    let attributes = "Machine,State,SlotType,Cpus,Memory,GPUs,TotalCpus,TotalSlotCpus,TotalSlotMemory,TotalSlotGPUs";
    let mut hosts: BTreeMap<String, Reported> = BTreeMap::new();
    let mut divided = BTreeSet::new();
    for slot in query(CommandLine::new(["condor_status"]), attributes, world)? {
        if slot["SlotType"] == "Dynamic" {
            continue;
        }
        let Some(name) = slot["Machine"].as_str() else {
            continue;
        };
        let host = hosts.entry(name.into()).or_insert_with(|| Reported {
            name: name.into(),
            ..Reported::default()
        });
        add_slot(host, &slot);
        if let Some(host_cpus) = slot["TotalCpus"].as_f64()
            && host_cpus > slot_total(&slot, "Cpus").into()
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
    if !add_hosts(&mut cluster, hosts.into_values().collect(), diagnostics) {
        return Err(Diagnostic::error("`condor_status` lists no slot"));
    }
    Ok(cluster)
}
// These are the values of a job's `JobStatus`.
const IDLE: i32 = 1;
const RUNNING: i32 = 2;
const REMOVED: i32 = 3;
const COMPLETED: i32 = 4;
const HELD: i32 = 5;
const TRANSFERRING_OUTPUT: i32 = 6;
const SUSPENDED: i32 = 7;

// These are some values of a job's `HoldReasonCode`.
const USER_REQUEST: i32 = 1;
const SUBMITTED_ON_HOLD: i32 = 15;
const JOB_DURATION_EXCEEDED: i32 = 46;
const EXECUTE_DURATION_EXCEEDED: i32 = 47;

fn text(ad: &Value, name: &str) -> Option<String> {
    ad[name].as_str().map(String::from)
}

fn number(ad: &Value, name: &str) -> Option<i32> {
    ad[name].as_i64().map(|number| number as i32)
}

fn observation(id: &str, ad: &Value) -> Observation {
    let hold_code = number(ad, "HoldReasonCode");
    let last_hold_code = hold_code.or(number(ad, "LastHoldReasonCode"));
    let is_out_of_time = matches!(
        last_hold_code,
        Some(JOB_DURATION_EXCEEDED | EXECUTE_DURATION_EXCEEDED)
    );
    let is_held_by_user = matches!(hold_code, Some(USER_REQUEST | SUBMITTED_ON_HOLD));
    let (phase, reason) = match number(ad, "JobStatus") {
        Some(IDLE) if ad["JobtileWaits"] == true => {
            (Phase::Queued, Some("waits for other jobs".into()))
        }
        Some(IDLE) => (Phase::Queued, text(ad, "LastRejMatchReason")),
        Some(RUNNING | TRANSFERRING_OUTPUT) => (Phase::Running, None),
        Some(REMOVED | HELD) if is_out_of_time => (Phase::TimedOut, None),
        Some(REMOVED) => (Phase::Cancelled, text(ad, "RemoveReason")),
        Some(COMPLETED) => return completion(id, ad),
        Some(HELD) if is_held_by_user => (Phase::Held, text(ad, "HoldReason")),
        Some(HELD) => (Phase::Stuck, text(ad, "HoldReason")),
        Some(SUSPENDED) => (Phase::Held, Some("suspended".into())),
        _ => (Phase::Unknown, Some(format!("state {}", ad["JobStatus"]))),
    };
    Observation::new(id, phase, reason)
}

/// Reads how a completed job's program has ended.
fn completion(id: &str, ad: &Value) -> Observation {
    let mut observation = Observation::new(id, Phase::Failed, None);
    if ad["ExitBySignal"] == true {
        observation.signal = number(ad, "ExitSignal");
    } else {
        observation.exit_code = number(ad, "ExitCode");
    }
    if observation.exit_code == Some(0) {
        observation.phase = Phase::Succeeded;
    }
    observation
}

/// Splits an id into the cluster and the job within it. A cluster alone stands for its only
/// job.
fn split(id: &str) -> Option<(u64, u64)> {
    let (cluster, job) = id.split_once('.').unwrap_or((id, "0"));
    cluster.parse().ok().zip(job.parse().ok())
}

fn by_id(ads: Vec<Value>) -> BTreeMap<(u64, u64), Value> {
    let mut by_id = BTreeMap::new();
    for ad in ads {
        if let Some(cluster) = ad["ClusterId"].as_u64()
            && let Some(job) = ad["ProcId"].as_u64()
        {
            by_id.insert((cluster, job), ad);
        }
    }
    by_id
}

/// Asks `condor_q` for the states of those jobs that are still in the queue.
pub fn listed(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let clusters: BTreeSet<&str> = ids.iter().filter_map(|id| id.split('.').next()).collect();
    let command = CommandLine::new(["condor_q"]).args(clusters);
    let ads = by_id(query(command, JOB_ATTRIBUTES, world)?);
    // A throttled cluster lists only the jobs that it has made so far.
    let mut last_made = HashMap::new();
    for (&(cluster, job), ad) in &ads {
        if ad["JobMaterializeLimit"].is_u64() {
            last_made.insert(cluster, job);
        }
    }
    let mut observations = Vec::new();
    for id in ids {
        let Some((cluster, job)) = split(id) else {
            continue;
        };
        if let Some(ad) = ads.get(&(cluster, job)) {
            observations.push(observation(id, ad));
        } else if last_made.get(&cluster).is_some_and(|last| job > *last) {
            observations.push(Observation::new(id, Phase::Queued, None));
        }
    }
    Ok(observations)
}

/// Returns what the queue or the history knows of one job.
pub fn account(id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
    const USAGE_ATTRIBUTES: &str = "JobBatchName,Owner,QDate,JobCurrentStartDate,RemoteWallClockTime,RemoteHost,\
                                    LastRemoteHost,RequestCpus,MinHosts,RemoteUserCpu,RemoteSysCpu,ResidentSetSize_RAW,\
                                    Iwd,JobSubmitFile";
    let Some((cluster, job)) = split(id) else {
        return Ok(None);
    };
    let id = format!("{cluster}.{job}");
    let attributes = format!("{JOB_ATTRIBUTES},{USAGE_ATTRIBUTES}");
    let mut ads = query(CommandLine::new(["condor_q", &id]), &attributes, world)?;
    if ads.is_empty() {
        let history = CommandLine::new(["condor_history", "-match", "1", &id]);
        ads = query(history, &attributes, world)?;
    }
    let Some(ad) = ads.first() else {
        return Ok(None);
    };
    let mut account = Account::from(observation(&id, ad));
    account.name = text(ad, "JobBatchName");
    account.user = text(ad, "Owner");
    account.submitted = ad["QDate"].as_i64().map(Moment::Epoch);
    account.started = ad["JobCurrentStartDate"].as_i64().map(Moment::Epoch);
    // With `initialdir`, this is not where the description was, and a relative name leads nowhere.
    account.script_file = file_in(ad["Iwd"].as_str(), ad["JobSubmitFile"].as_str());
    // The figures of a parallel job are those of its first node.
    if ad["MinHosts"].as_u64().is_some_and(|hosts| hosts > 1) {
        return Ok(Some(account));
    }
    let slot = text(ad, "RemoteHost").or(text(ad, "LastRemoteHost"));
    account.hosts = slot.and_then(|slot| slot.rsplit('@').next().map(String::from));
    account.cpus = ad["RequestCpus"].as_u64();
    if let Some(kib @ 1..) = ad["ResidentSetSize_RAW"].as_u64() {
        account.peak_memory = Some((Bytes(kib * 1024), "in all"));
    }
    if account.observation.phase.has_ended() && account.started.is_some() {
        account.elapsed = ad["RemoteWallClockTime"]
            .as_f64()
            .map(|seconds| Seconds(seconds as u64));
        let times = ad["RemoteUserCpu"]
            .as_f64()
            .zip(ad["RemoteSysCpu"].as_f64());
        account.cpu_seconds = times.map(|(user, system)| user + system);
    }
    Ok(Some(account))
}

/// Whether a cluster of jobs has a limit on how many of them exist at once.
pub fn is_throttled(cluster: &str, world: &dyn World) -> Result<bool, Diagnostic> {
    let ads = query(
        CommandLine::new(["condor_q", cluster]),
        JOB_ATTRIBUTES,
        world,
    )?;
    Ok(ads.iter().any(|ad| ad["JobMaterializeLimit"].is_u64()))
}

/// Asks `condor_history` how jobs have ended, for at most the first 1000 ids.
pub fn history(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let ids = &ids[..ids.len().min(1000)];
    // Without a number to stop at, the command reads the pool's whole past.
    let command = CommandLine::new(["condor_history", "-match", &ids.len().to_string()]).args(ids);
    let ads = by_id(query(command, JOB_ATTRIBUTES, world)?);
    let mut observations = Vec::new();
    for id in ids {
        if let Some(key) = split(id)
            && let Some(ad) = ads.get(&key)
        {
            observations.push(observation(id, ad));
        }
    }
    Ok(observations)
}
