//! Reads what Slurm knows of one job: from `squeue` while it lists the job, and from `sacct` what the job has used.

use std::collections::HashMap;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::{Bytes, Seconds};

use super::environment::unfiltered;
use super::status::{accounting_record, observation, split};
use crate::account::{Account, Moment, binary_size, clock_seconds};
use crate::command::{CommandLine, Reply, World};
use crate::submission::Phase;

/// A job's name may hold the separator, so it comes last in both lists.
const SQUEUE_FIELDS: &str = "%i|%A|%T|%r|%u|%V|%S|%M|%l|%N|%C|%D|%j";
const SACCT_FIELDS: &str = "JobID,JobIDRaw,State,ExitCode,User,Submit,Start,ElapsedRaw,Timelimit,NodeList,\
                            AllocCPUS,AllocTRES,TotalCPU,MaxRSS,JobName";

/// The commonest of the reasons in squeue(1), by how their names begin.
const EXPLANATIONS: [(&str, &str); 13] = [
    ("Priority", "jobs of a higher priority are ahead of it"),
    (
        "Resources",
        "it is next, but too few nodes, cores or GPUs are free",
    ),
    (
        "DependencyNeverSatisfied",
        "a job that it comes after has not ended as it had to",
    ),
    ("Dependency", "it comes after a job that has not ended"),
    ("BeginTime", "its earliest start has not come"),
    ("JobHeld", "it is on hold"),
    ("JobArrayTaskLimit", "as many members run as may at once"),
    (
        "ReqNodeNotAvail",
        "nodes that it needs are down or reserved, as before a maintenance",
    ),
    ("Reservation", "its reservation has not begun, or is full"),
    ("PartitionDown", "its queue is closed"),
    ("Partition", "it asks for more than its queue allows"),
    ("Assoc", "it is over a limit of your user or your account"),
    ("QOS", "it is over a limit of its quality of service"),
];

fn query(words: &[&str], id: &str, world: &dyn World) -> Result<Reply, Diagnostic> {
    let (number, cluster) = split(id);
    let command = unfiltered(words.iter().copied(), world)
        .args(cluster)
        .args([format!("--jobs={number}")])
        .env("SLURM_TIME_FORMAT", "%s");
    let reply = world.run(&command)?;
    let harmless = ["Invalid job id", "accounting storage is disabled"];
    if harmless.iter().any(|words| reply.stderr.contains(words)) {
        return Ok(reply);
    }
    reply.success()
}

/// The lines of a reply, each with its fields by their names.
fn records<'a>(reply: &'a Reply, names: &[&'a str]) -> Vec<HashMap<&'a str, &'a str>> {
    let mut records = Vec::new();
    for line in reply.stdout.lines() {
        let fields: Vec<&str> = line.splitn(names.len(), '|').map(str::trim).collect();
        if fields.len() == names.len() {
            records.push(names.iter().copied().zip(fields).collect());
        }
    }
    records
}

fn seconds(text: &str) -> Option<Seconds> {
    clock_seconds(text).map(|seconds| Seconds(seconds as u64))
}

fn hosts(text: &str) -> Option<String> {
    (!text.is_empty() && !text.starts_with("None")).then(|| text.to_owned())
}

/// A job as `squeue` lists it.
struct Listed {
    account: Account,
    /// The job's own number, which a task of an array has too.
    number: String,
    nodes: String,
}

fn listed(id: &str, world: &dyn World) -> Result<Option<Listed>, Diagnostic> {
    let format = format!("--format={SQUEUE_FIELDS}");
    let reply = query(
        &["squeue", "--noheader", "--array", "--states=all", &format],
        id,
        world,
    )?;
    let names: Vec<&str> = SQUEUE_FIELDS.split('|').collect();
    // The number of a whole array lists all its tasks, of which the first stands for them.
    let Some(job) = records(&reply, &names).into_iter().next() else {
        return Ok(None);
    };
    let mut account = Account::from(observation(job["%i"], job["%T"], job["%r"]));
    if job["%T"] == "PENDING" {
        account.expected_start = Moment::epoch(job["%S"]);
        let known = EXPLANATIONS
            .iter()
            .find(|(name, _)| job["%r"].starts_with(name));
        account.explanation = known.map(|(_, explanation)| *explanation);
    } else if hosts(job["%N"]).is_some() {
        account.started = Moment::epoch(job["%S"]);
        account.elapsed = seconds(job["%M"]);
    }
    account.name = Some(job["%j"].into());
    account.user = Some(job["%u"].into());
    account.submitted = Moment::epoch(job["%V"]);
    account.time_limit = seconds(job["%l"]);
    account.hosts = hosts(job["%N"]);
    account.cpus = job["%C"].parse().ok();
    account.is_out_of_memory = job["%T"] == "OUT_OF_MEMORY";
    Ok(Some(Listed {
        account,
        number: job["%A"].into(),
        nodes: job["%D"].into(),
    }))
}

fn accounted(id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
    let format = format!("--format={SACCT_FIELDS}");
    let reply = query(&["sacct", "--noheader", "--parsable2", &format], id, world)?;
    let names: Vec<&str> = SACCT_FIELDS.split(',').collect();
    let records = records(&reply, &names);
    let Some(job) = records.first() else {
        return Ok(None);
    };
    let Some(observation) = accounting_record(job["JobID"], &[job["State"], job["ExitCode"]])
    else {
        return Err(reply.unreadable("it has no exit code"));
    };
    let mut account = Account::from(observation);
    account.name = Some(job["JobName"].into());
    account.user = Some(job["User"].into());
    account.submitted = Moment::epoch(job["Submit"]);
    account.hosts = hosts(job["NodeList"]);
    account.time_limit = seconds(job["Timelimit"]);
    if account.hosts.is_none() {
        return Ok(Some(account));
    }
    account.started = Moment::epoch(job["Start"]);
    account.elapsed = job["ElapsedRaw"].parse().ok().map(Seconds);
    account.cpus = job["AllocCPUS"].parse().ok();
    let mut resources = job["AllocTRES"].split(',');
    account.memory = resources.find_map(|resource| binary_size(resource.strip_prefix("mem=")?));
    // A step's time is added only at its end, and none at all at a site that gathers no usage.
    if account.observation.phase.has_ended() {
        account.cpu_seconds = clock_seconds(job["TotalCPU"]).filter(|seconds| *seconds > 0.0);
    }
    let mut peak: Option<Bytes> = None;
    for step in &records {
        if step["JobIDRaw"].split('.').next() == Some(job["JobIDRaw"]) {
            peak = peak.max(binary_size(step["MaxRSS"]));
            account.is_out_of_memory |= step["State"] == "OUT_OF_MEMORY";
        }
    }
    account.peak_memory = peak.map(|peak| (peak, "in its largest task"));
    Ok(Some(account))
}

/// The accounts lag behind the queue, so they have the last word only once they show the job's end.
pub fn read(id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
    if !id.starts_with(|first: char| first.is_ascii_digit()) {
        return Ok(None);
    }
    let Some(Listed { account, .. }) = listed(id, world)? else {
        return accounted(id, world);
    };
    if account.observation.phase.has_ended()
        && let Ok(Some(ended)) = accounted(id, world)
        && ended.observation.phase.has_ended()
    {
        return Ok(Some(ended));
    }
    Ok(Some(account))
}

/// The controller has the script until it forgets the job. The accounts have it if the site has `AccountingStoreFlags=job_script`.
pub fn script(id: &str, world: &dyn World) -> Option<String> {
    let (number, cluster) = split(id);
    let command = unfiltered(["scontrol"], world).args(cluster);
    let replies = [
        world
            .run(&command.args(["write", "batch_script", number, "-"]))
            .ok(),
        query(&["sacct", "--batch-script"], id, world).ok(),
    ];
    for reply in replies.into_iter().flatten() {
        // `sacct` puts a heading above it.
        if let Some(start) = reply.stdout.find("#!") {
            return Some(reply.stdout[start..].to_owned());
        }
    }
    None
}

/// A step that overlaps the others takes no CPU, memory or GPU from them.
pub fn inspection(id: &str, world: &dyn World) -> Option<(CommandLine, String)> {
    let job = listed(id, world).ok()??;
    if job.account.observation.phase != Phase::Running {
        return None;
    }
    let mut command = CommandLine::new([
        "srun",
        "--overlap",
        "--mpi=none",
        "--gres=none",
        "--cpu-bind=none",
    ])
    .args([
        "--job-name=jobtile-report",
        "--chdir=/",
        "--export=NONE",
        "--immediate=20",
    ])
    .args(["--ntasks-per-node=1", "--cpus-per-task=1", "--mem=0"])
    .args([
        format!("--jobid={}", job.number),
        format!("--nodes={}", job.nodes),
        format!("--ntasks={}", job.nodes),
    ]);
    // The variables of a job that this process is in itself would shape the step.
    command.unset = world.variable_names();
    command.unset.retain(|name| {
        name.starts_with("SLURM_") && !super::environment::SITE_VARIABLES.contains(&name.as_str())
    });
    Some((command, format!("SLURM_JOB_ID={}", job.number)))
}
