//! Reads Slurm's job ids and states. An id is `123`, or `123;west` on another cluster of a
//! federation.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::{MAX_SECONDS, Seconds};

use super::environment::unfiltered;
use crate::command::{Reply, World};
use crate::directives::values::task_numbers;
use crate::submission::{Observation, Phase, SubmitFailure};

/// So many ids fit in one argument with room to spare.
const IDS_PER_QUERY: usize = 5000;

/// Splits an id into the job's number and the option that names its cluster, if it has one.
pub fn split(id: &str) -> (&str, Option<String>) {
    match id.split_once(';') {
        Some((number, cluster)) => (number, Some(format!("--clusters={cluster}"))),
        None => (id, None),
    }
}

/// Returns the id of the job that this process is in.
pub fn current_job_id(world: &dyn World) -> Option<String> {
    // The last task of an array has the array's own number, which would stand for all of them.
    if let Some(array) = world.variable("SLURM_ARRAY_JOB_ID")
        && let Some(task) = world.variable("SLURM_ARRAY_TASK_ID")
    {
        return Some(format!("{array}_{task}"));
    }
    world.variable("SLURM_JOB_ID")
}

/// Finds the id in the reply of `sbatch`. A site's wrapper may print notices around the id, or
/// ignore `--parsable`.
pub fn submitted_id(reply: &Reply) -> Result<String, SubmitFailure> {
    for line in reply.stdout.lines().rev() {
        let id = line
            .trim()
            .trim_start_matches("Submitted batch job ")
            .replace(" on cluster ", ";");
        let (number, _) = split(&id);
        if number.parse::<u64>().is_ok() && !id.contains(' ') {
            return Ok(id);
        }
    }
    let cut_short = [
        "timed out",
        "Zero Bytes",
        "Unable to contact",
        "Unexpected message",
        "Communication",
    ];
    Err(SubmitFailure::of(
        reply,
        &["(connect failure)"],
        &cut_short,
        &["sbatch:"],
    ))
}

/// A job that is pending for one of these reasons will not start without help.
const STUCK_REASONS: [&str; 4] = [
    "DependencyNeverSatisfied",
    "PartitionTimeLimit",
    "PartitionNodeLimit",
    "BadConstraints",
];

fn phase(state: &str, reason: &str) -> Phase {
    match state.split([' ', '+']).next().unwrap_or_default() {
        "PENDING" if reason.starts_with("JobHeld") || reason.contains("held") => Phase::Held,
        "PENDING" if STUCK_REASONS.contains(&reason) => Phase::Stuck,
        "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_FED" => Phase::Queued,
        "REQUEUE_HOLD" | "RESV_DEL_HOLD" | "SPECIAL_EXIT" | "SUSPENDED" | "STOPPED" => Phase::Held,
        "RUNNING" | "COMPLETING" | "SIGNALING" | "STAGE_OUT" | "RESIZING" => Phase::Running,
        "COMPLETED" => Phase::Succeeded,
        "FAILED" | "NODE_FAIL" | "OUT_OF_MEMORY" | "BOOT_FAIL" | "DEADLINE" | "PREEMPTED" => {
            Phase::Failed
        }
        "TIMEOUT" => Phase::TimedOut,
        "CANCELLED" | "REVOKED" => Phase::Cancelled,
        _ => Phase::Unknown,
    }
}

/// Reads a state and a reason as Slurm names them.
pub fn observation(id: &str, state: &str, reason: &str) -> Observation {
    let phase = phase(state, reason);
    let reason = match phase {
        Phase::Queued | Phase::Held | Phase::Stuck if state == "PENDING" => match reason {
            "None" | "" => None,
            _ => Some(reason),
        },
        Phase::Running | Phase::Succeeded | Phase::TimedOut => None,
        _ if state == "FAILED" => None,
        _ => Some(state),
    };
    Observation::new(id, phase, reason.map(String::from))
}

/// Returns the ids that one line of a listing stands for. Tasks that have not started share a
/// line, as in `12_[3-9%2]`.
///
/// A heterogeneous job 26 is listed as `26+0`, `26+1` and so on. Its script runs in the first part, which stands for it.
fn expand_tasks(id: &str) -> Option<Vec<String>> {
    match id.split_once('+') {
        Some((job, "0")) => return Some(vec![job.into()]),
        Some(_) => return Some(Vec::new()),
        None => {}
    }
    let Some((array, tasks)) = id.split_once("_[") else {
        return Some(vec![id.into()]);
    };
    let ranges = tasks.split(['%', ']']).next()?;
    let tasks = task_numbers(ranges)?;
    Some(tasks.iter().map(|task| format!("{array}_{task}")).collect())
}

/// Runs a query for each cluster, and gives `read` the full id and the other fields of each line.
/// A failure whose message contains `harmless_error` is not reported.
fn query(
    ids: &[String],
    world: &dyn World,
    words: &[&str],
    harmless_error: &str,
    read: impl Fn(&str, &[&str]) -> Option<Observation>,
) -> Result<Vec<Observation>, Diagnostic> {
    let mut sorted: Vec<&String> = ids.iter().collect();
    sorted.sort_by_key(|id| (split(id).1, *id));
    sorted.dedup_by_key(|id| (split(id).1, id.split(['_', ';']).next()));
    let clusters = sorted.chunk_by(|a, b| split(a).1 == split(b).1);
    let mut observations = Vec::new();
    for batch in clusters.flat_map(|ids| ids.chunks(IDS_PER_QUERY)) {
        let (first_number, cluster_option) = split(batch[0]);
        let cluster_suffix = &batch[0][first_number.len()..];
        // An array's number stands for all its tasks.
        let numbers: Vec<&str> = batch
            .iter()
            .filter_map(|id| split(id).0.split('_').next())
            .collect();
        let command = unfiltered(words.iter().copied(), world)
            .args(cluster_option)
            .args([format!("--jobs={}", numbers.join(","))]);
        // Without the variable, a long list of tasks is cut short.
        let mut reply = world.run(&command.env("SLURM_BITSTR_LEN", "0"))?;
        if !reply.stderr.contains(harmless_error) {
            reply = reply.success()?;
        }
        for line in reply.stdout.lines() {
            if line.trim().is_empty() || line.starts_with("CLUSTER:") {
                continue;
            }
            let fields: Vec<&str> = line.split('|').map(str::trim).collect();
            let unreadable = || reply.unreadable(&format!("`{line}` is not a job's state"));
            for task in expand_tasks(fields[0]).ok_or_else(unreadable)? {
                let id = task + cluster_suffix;
                observations.push(read(&id, &fields[1..]).ok_or_else(unreadable)?);
            }
        }
    }
    Ok(observations)
}

/// Asks `squeue` for the states of those jobs that it still lists.
pub fn listed(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let words = [
        "squeue",
        "--noheader",
        "--array",
        "--states=all",
        "--format=%i|%T|%r",
    ];
    query(ids, world, &words, "Invalid job id", |id, fields| {
        Some(observation(id, fields.first()?, fields.get(1)?))
    })
}

/// Asks `squeue` for a job's present time limit.
pub fn time_limit(id: &str, world: &dyn World) -> Option<Seconds> {
    let jobs = format!("--jobs={id}");
    let command = unfiltered(["squeue", "--noheader", "--format=%A|%l", &jobs], world);
    let reply = world.run(&command).ok()?;
    // The last task of an array has the array's own number, which lists them all.
    let limit = reply
        .stdout
        .lines()
        .find_map(|line| line.trim().strip_prefix(id)?.strip_prefix('|'))?;
    if limit == "UNLIMITED" {
        return Some(Seconds(MAX_SECONDS));
    }
    super::discover::time_limit(limit)
}

/// Asks `sacct` how jobs have ended. A site without accounting gives no observations.
pub fn accounted(ids: &[String], world: &dyn World) -> Result<Vec<Observation>, Diagnostic> {
    let words = [
        "sacct",
        "--noheader",
        "--parsable2",
        "--allocations",
        "--format=JobID,State,ExitCode",
    ];
    query(
        ids,
        world,
        &words,
        "accounting storage is disabled",
        accounting_record,
    )
}

/// Reads the state and the `CODE:SIGNAL` that `sacct` prints for a job.
pub fn accounting_record(id: &str, fields: &[&str]) -> Option<Observation> {
    let (code, signal) = fields.get(1)?.split_once(':')?;
    let code: i32 = code.parse().ok()?;
    let signal: i32 = signal.parse().ok()?;
    let mut record = observation(id, fields[0], "");
    // A job that was killed has the code 0, so only the state says whether it succeeded.
    if code != 0 || record.phase == Phase::Succeeded {
        record.exit_code = Some(code);
    }
    if (1..=31).contains(&signal) {
        record.signal = Some(signal);
    }
    Some(record)
}
